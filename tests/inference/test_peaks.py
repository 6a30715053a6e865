"""Rival modes of the posterior are weighed as a grid weighs them, or the fit says that it has not converged."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import trialwise as tw
from trialwise.errors import ConvergenceWarning
from trialwise.inference.chains import Chain
from trialwise.inference.density.laplace import Laplace
from trialwise.inference.density.peaks import find_peaks, lost
from trialwise.inference.nuts import nutpie_run, sampling
from trialwise.inference.objective import Objective
from trialwise.inference.smc import fitting as smc
from trialwise.parameters.design import Design
from trialwise.results import posterior
from trialwise.results.relabelling import relabel

QUICK = {"cores": 1, "draws": 500, "tune": 200}
MIXTURE = tw.model(
    "hmm",
    observed="y",
    fixed={"initial": [0.5, 0.5], "transition": [[0.5, 0.5], [0.5, 0.5]], "sd": 0.5},
    priors={"mean": "Normal(0, 4)"},
)


def clusters(shift):
    """Three clusters for two states: the middle one goes with the left or with the right, as `shift` favours."""
    around = 0.3 * stats.norm.ppf(np.arange(0.5, 12) / 12)
    return pd.DataFrame({"y": np.concatenate([around - 3, around + shift, around + 3])})


def exact_share(table):
    """Of the mode in which the left cluster has a state to itself."""
    first, second = np.mgrid[-5:5:201j, -5:5:201j].reshape(2, -1)
    y = table["y"].to_numpy()[:, None]
    log_density = np.logaddexp(stats.norm.logpdf(y, first, 0.5), stats.norm.logpdf(y, second, 0.5)).sum(axis=0)
    weights = softmax(log_density + stats.norm.logpdf([first, second], 0, 4).sum(axis=0))
    return weights[np.minimum(first, second) < -2.25].sum()


def share(fit):
    return float((fit.tree["posterior"]["mean[0]"] < -2.25).mean())


@pytest.mark.parametrize(("shift", "seed"), [(0.0, 0), (0.008, 1), (-0.015, 2), (0.5, 3)])
def test_rival_modes_get_their_exact_shares(shift, seed):
    fit = tw.fit(MIXTURE, clusters(shift), seed=seed, **QUICK)
    assert fit.converged
    assert share(fit) == pytest.approx(exact_share(clusters(shift)), abs=0.04)
    assert fit.info["attempts"][-1]["peak_jumps"] == (shift < 0.5)


@pytest.mark.parametrize("chains", [1, 4])
def test_modes_that_were_not_weighed_are_a_problem(chains):
    with pytest.warns(ConvergenceWarning, match="rival modes"):
        tw.fit(MIXTURE, clusters(0.0), seed=1, chains=chains, repairs=0, cores=1)


def test_a_mode_that_jumps_cannot_reach_is_a_problem(monkeypatch):
    """The one chain stays in one mode, where it mixes well."""
    monkeypatch.setattr("trialwise.inference.nuts.peak_jumps.PeakJumps.jump", lambda self, peak, *_: peak)
    monkeypatch.setattr("trialwise.inference.nuts.peak_jumps.PeakJumps.chance_of_jump", lambda *_: 0.0)
    with pytest.warns(ConvergenceWarning, match="rival modes"):
        tw.fit(MIXTURE, clusters(0.0), seed=1, chains=1, cores=1)


def test_a_repair_keeps_a_mode_that_only_a_chain_found(monkeypatch):
    monkeypatch.setattr(sampling, "find_peaks", lambda *given: find_peaks(*given)[:1])
    dispersed, calls = nutpie_run.dispersed_position, []

    def first_start_is_mirrored(density, rng):
        calls.append(dispersed(density, rng))
        if len(calls) > 1:
            return calls[-1]
        centre = density.effects(np.zeros(2))
        by_position = np.array([density.effects(each) - centre for each in np.eye(2)]).T
        return np.linalg.solve(by_position, -centre[::-1] - centre)

    monkeypatch.setattr(nutpie_run, "dispersed_position", first_start_is_mirrored)
    fit = tw.fit(MIXTURE, clusters(0.0), seed=1, **QUICK)
    assert share(fit) == pytest.approx(0.5, abs=0.05)


def test_a_repair_keeps_a_mode_that_a_chain_has_left(monkeypatch):
    monkeypatch.setattr(sampling, "find_peaks", lambda *given: find_peaks(*given)[:1])
    sample, calls = nutpie_run.sample, []

    def first_chain_begins_mirrored(*arguments):
        for chain in sample(*arguments):
            calls.append(chain)
            mirrored = (np.arange(len(chain.effects)) < 150) & (len(calls) == 1)
            yield Chain(np.where(mirrored[:, None], -chain.effects, chain.effects), chain.statistics)

    monkeypatch.setattr(nutpie_run, "sample", first_chain_begins_mirrored)
    fit = tw.fit(MIXTURE, clusters(0.0), seed=1, **QUICK)
    assert share(fit) == pytest.approx(0.5, abs=0.05)


def cohort(shift, sd):
    """Four like subjects, who must all group their clusters alike if the sd between them is small."""
    model = MIXTURE.with_settings(priors={"mean": "Normal(0, 4)", "mean:sd(subject)": f"LogNormal({np.log(sd)}, 0.1)"})
    return model, pd.concat([clusters(shift).assign(subject=each) for each in range(4)], ignore_index=True)


@pytest.mark.parametrize(("sd", "needs_peak_jumps"), [(0.15, True), (0.5, False)])
@pytest.mark.parametrize("draws", [None, 1000])
def test_a_cohort_jumps_between_peaks_only_if_its_subjects_jumps_do_not_cross(sd, needs_peak_jumps, draws):
    fit = tw.fit(*cohort(0.0, sd), seed=1, cores=1, draws=draws)
    assert fit.converged
    assert share(fit) == pytest.approx(0.5, abs=0.06)  # by symmetry
    assert fit.info["attempts"][-1]["peak_jumps"] == needs_peak_jumps


def test_a_place_where_nuts_stuck_and_which_jumps_leave_for_good_is_no_rival(monkeypatch):
    monkeypatch.setattr(sampling, "find_peaks", lambda *given: find_peaks(*given)[:1])
    sample = nutpie_run.sample

    def in_the_faint_mode(*arguments):
        for chain in sample(*arguments):
            yield Chain(chain.effects * signs, chain.statistics)

    model, table = cohort(0.1, 0.5)
    blocks = Design(model, tw.read_trials(table)).blocks.values()
    signs = np.concatenate([np.full(block.size, 1 if block.kind == "sd" else -1) for block in blocks])
    monkeypatch.setattr(nutpie_run, "sample", in_the_faint_mode)
    fit = tw.fit(model, table, seed=1, **QUICK)
    assert fit.converged
    assert share(fit) > 0.99
    assert not fit.info["attempts"][-1]["peak_jumps"]


def test_states_under_other_labels_are_no_rival():
    table = tw.read_trials(MIXTURE.simulate(60, seed=0, mean=[-2, 2]))
    laplace = Laplace(Objective(Design(MIXTURE.for_table(table), table)))
    assert len(find_peaks(laplace, np.random.default_rng(0))) == 1


def test_smc_says_so_where_every_chain_lost_the_same_mode(monkeypatch):
    terms = smc._Tempering._terms

    def blind_to_one_mode(self, x):
        return np.where(x.min(axis=0) < -2.25, -np.inf, terms(self, x))

    monkeypatch.setattr(smc._Tempering, "_terms", blind_to_one_mode)
    with pytest.warns(ConvergenceWarning, match="particles missed"):
        tw.fit(MIXTURE, clusters(0.0), "smc", seed=1, draws=300, chains=2, cores=1)


def test_a_single_smc_chain_has_an_error_for_its_evidence():
    fit = tw.fit(MIXTURE, MIXTURE.simulate(30, seed=0, mean=[-2, 2]), "smc", seed=1, draws=1001, chains=1, cores=1)
    assert fit.draw_count == 1001
    assert 0 < fit.info["log_evidence_se"] < 0.5


def test_relabelling_carries_the_correlations_along():
    chain = {"initial": [1 / 3] * 3, "transition": (np.eye(3) + 1) / 4, "sd": 1}
    model = tw.model("hmm", states=3, observed="y", fixed=chain, correlated=True)
    trials = tw.read_trials(model.simulate(10, 4, seed=0, mean=[-3, 0, 3]))
    design, rng = Design(model.for_table(trials), trials), np.random.default_rng(0)
    effects = design.draw_prior(30, rng)
    old_label = np.array([rng.permutation(3) for _ in effects])
    effects[:, [design.blocks[f"mean[{k}]"].span.start for k in range(3)]] = 3.0 * old_label.argsort(axis=1)
    before, after = (posterior.as_dataset(design, each[None]) for each in (effects, relabel(design, effects)))

    def correlation(draws, draw, states):
        return draws[f"mean[{min(states)}]:correlation(mean[{max(states)}])"].values[0, draw]

    for draw, old in enumerate(old_label):
        for pair in ([0, 1], [0, 2], [1, 2]):
            assert correlation(after, draw, pair) == pytest.approx(correlation(before, draw, old[pair]))


def test_far_draws_of_the_same_mode_are_not_lost_and_another_mode_is():
    rng = np.random.default_rng(0)
    earlier = rng.normal(size=(32, 80))
    earlier[5, 7] = 7
    assert lost(rng.normal(size=(4, 500, 80)), earlier) == [5]
