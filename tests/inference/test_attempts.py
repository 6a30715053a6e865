"""The choice of each repair, and what the samplers refuse or report."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import trialwise as tw
from trialwise.errors import ConvergenceWarning
from trialwise.inference.density.compiled import Density
from trialwise.inference.density.curvature import Factors
from trialwise.inference.density.laplace import Laplace
from trialwise.inference.density.start import starting_points
from trialwise.inference.nuts import attempts, nutpie_run
from trialwise.inference.nuts import fitting as nuts
from trialwise.inference.nuts.attempts import Attempt, Limits, Outcome, next_attempt
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design

FIRST = Attempt(draws=1000, tune=400, target_accept=0.8)
COHORT = Limits(asked_draws=1000, storable_draws=100_000, subjects_can_jump=True)
SOUND = Outcome(draws=1000, divergences=(0, 0, 0, 0))
Q = {"alpha": 0.3, "forgetting": 0.1, "beta": 3.0}


def after(**faults):
    return next_attempt(FIRST, dataclasses.replace(SOUND, **faults), COHORT)


@pytest.fixture(scope="module")
def table():
    return tw.model("q-learning").simulate(tw.tasks.blocks(trials=60, block_length=20), seed=1, **Q)


def test_a_single_divergence_costs_one_chain_and_many_cost_all():
    one, many = after(divergences=(0, 1, 0, 0)), after(divergences=(0, 40, 0, 0))
    assert (one.kept_chains, one.draws) == ((0, 2, 3), 1000)
    assert many.kept_chains == ()
    assert min(one.target_accept, many.target_accept) > 0.9


def test_a_rare_divergence_ends_no_run_early_and_costs_jumps_no_smaller_steps():
    first = dataclasses.replace(FIRST, stops_early=True)
    one, five = (Outcome(50, (count, 0, 0, 0), smallest_ess=100, unmixed=True) for count in (1, 5))
    assert [attempts.failing(first, each, COHORT) for each in (one, five)] == [False, True]
    following = [next_attempt(first, dataclasses.replace(each, expensive=True), COHORT) for each in (one, five)]
    assert [(each.subject_jumps, each.target_accept) for each in following] == [(True, 0.8), (True, 0.95)]


def test_the_subjects_jumps_are_tried_and_renewed_before_chains_count_as_in_rival_peaks():
    apart = Outcome(1000, (0, 0, 0, 0), largest_r_hat=1.7, smallest_ess=7, unmixed=True, rival_peaks=True)
    assert next_attempt(FIRST, apart, COHORT).peak_jumps
    attempt, peak_jumps = FIRST, []
    for _ in range(3):
        attempt = next_attempt(attempt, dataclasses.replace(apart, subjects_have_states=True), COHORT)
        assert (attempt.subject_jumps, attempt.draws) == (True, FIRST.draws)
        peak_jumps.append(attempt.peak_jumps)
    assert peak_jumps == [False, False, True]


def test_a_barely_missed_r_hat_adds_draws_and_a_large_one_starts_again():
    barely, badly = (after(largest_r_hat=each, smallest_ess=900, unmixed=True) for each in (1.011, 1.08))
    assert (barely.kept_chains, barely.draws, barely.with_jumps) == ((0, 1, 2, 3), 1500, False)
    assert badly.kept_chains == ()


def test_a_slow_cohort_with_session_offsets_gets_longer_trajectories_before_more_draws():
    slow, ridged = (
        Outcome(1000, (0, 0, 0, 0), largest_r_hat=1.2, smallest_ess=15, unmixed=True),
        dataclasses.replace(COHORT, has_ridges=True),
    )
    second = next_attempt(FIRST, slow, ridged)
    assert (second.draws, second.lengthening > 1, next_attempt(FIRST, slow, COHORT).lengthening) == (1000, True, 1)
    third = next_attempt(
        second, Outcome(1000, (0, 0, 0, 0), largest_r_hat=1.02, smallest_ess=400, unmixed=True), ridged
    )
    assert (third.draws, third.lengthening, third.kept_chains) == (2500, second.lengthening, (0, 1, 2, 3))


outcomes = st.builds(
    Outcome,
    draws=st.just(1000),
    divergences=st.tuples(*[st.sampled_from([0, 0, 0, 1, 30])] * 4),
    saturated=st.sampled_from([0.0, 0.0, 0.5]),
    largest_r_hat=st.floats(1, 2),
    smallest_ess=st.floats(4, 3000),
    unmixed=st.booleans(),
    imprecise=st.booleans(),
    rival_peaks=st.booleans(),
    rival_subject_modes=st.booleans(),
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(outcomes, min_size=1, max_size=4), st.integers(1000, 20_000), st.booleans())
def test_every_fault_is_answered_within_the_limits(history, storable, stops_early):
    last = dataclasses.replace(FIRST, stops_early=stops_early)
    limits = dataclasses.replace(COHORT, storable_draws=storable)
    for outcome in history:
        following = next_attempt(last, outcome, limits)
        assert (following is None) == (dataclasses.replace(outcome, largest_r_hat=1.0, smallest_ess=np.inf) == SOUND)
        if following is None:
            return
        assert last.draws <= following.draws <= min(storable, 12_000)
        assert not any(outcome.divergences[chain] for chain in following.kept_chains)
        assert following.double_precision or not outcome.imprecise
        assert following.peak_jumps == (last.peak_jumps or outcome.rival_peaks)
        if following.peak_jumps != last.peak_jumps or outcome.saturated or outcome.imprecise:
            assert following.kept_chains == ()
        last = following


def test_a_repair_keeps_the_draws_of_the_chains_that_did_not_diverge(table, monkeypatch):
    first = tw.fit("q-learning", table, seed=1, cores=1, draws=1000)
    sample, calls = nutpie_run.sample, []

    def second_chain_diverges(*arguments):
        for chain in sample(*arguments):
            calls.append(chain)
            chain.statistics["diverging"] = (np.arange(1000) == 7) & (len(calls) == 2)
            yield chain

    monkeypatch.setattr(nutpie_run, "sample", second_chain_diverges)
    repaired = tw.fit("q-learning", table, seed=1, cores=1, draws=1000)
    same = (first.tree["posterior"]["alpha"] == repaired.tree["posterior"]["alpha"]).all("draw")
    assert same.to_numpy().tolist() == [True, False, True, True]
    assert repaired.converged
    assert len(calls) == 5


def test_a_fit_that_stops_early_has_the_first_draws_of_a_longer_one(table):
    stopped, whole = (tw.fit("q-learning", table, seed=2, draws=each) for each in (None, 1000))
    length = stopped.info["attempts"][0]["draws"]
    assert 250 <= length < 1000 == whole.tree["posterior"].sizes["draw"]
    np.testing.assert_array_equal(stopped.tree["posterior"]["beta"], whole.tree["posterior"]["beta"][:, :length])
    summary = stopped.summary()
    assert summary["r_hat"].max() <= 1.01
    assert summary["ess_bulk"].min() >= 500


@pytest.mark.parametrize("seed", range(4))
def test_a_normal_posterior_gets_its_sd(seed, monkeypatch):
    """Integrated exactly, it accepts every step size, and a chain must not merely mirror its start."""
    monkeypatch.setattr(nutpie_run, "FEW_UNKNOWNS", 0)
    values = np.random.default_rng(0).normal(size=50)
    model = tw.model("hmm", states=1, observed="y", fixed={"sd": 1}, priors={"mean": "Normal(0, 1)"})
    fit = tw.fit(model, pd.DataFrame({"y": values}), seed=seed, repairs=0)
    assert fit.converged
    assert fit.summary()["sd"].iloc[0] == pytest.approx(51**-0.5, rel=0.12)


def test_draws_that_fall_short_once_reweighted_are_added_to(table, monkeypatch):
    def thinned(design, effects, rng):
        return np.repeat(effects[:, ::4], 4, axis=1)[:, : effects.shape[1]], {}

    monkeypatch.setattr(nuts, "corrected", thinned)
    fit = tw.fit("q-learning", table, seed=1)
    first, second, *_ = fit.info["attempts"]
    assert second["draws"] >= 2 * first["draws"]
    assert fit.converged


def test_with_no_repair_left_a_fault_that_draws_cannot_mend_adds_none(table, monkeypatch):
    monkeypatch.setattr(attempts, "MOST_SATURATED", -1.0)
    assert tw.fit("q-learning", table, seed=2, repairs=0).info["attempts"][0]["draws"] < 1000


def test_an_attempt_that_is_failing_ends_at_its_first_look(table, monkeypatch):
    monkeypatch.setattr(nuts, "Attempt", functools.partial(attempts.Attempt, max_tree_depth=2))
    repaired = tw.fit("q-learning", table, seed=1)
    assert repaired.info["attempts"][0]["draws"] == 50
    assert repaired.converged


def test_draws_that_fail_the_check_of_single_precision_are_drawn_again_in_double(monkeypatch):
    table = tw.model("q-learning").simulate(tw.tasks.blocks(trials=200), subjects=32, seed=1, **Q)
    errors = iter([(0.0, 0.0), (1.0, 0.0)])  # at the peak, then where the chains went
    monkeypatch.setattr(Objective, "errors_of", lambda *_: next(errors))
    first, second, *_ = tw.fit("q-learning", table, seed=1).info["attempts"]
    assert (first["precision"], second["precision"], second["kept_chains"]) == ("single", "double", [])


def test_trees_cut_short_are_a_problem_until_repaired(table, monkeypatch):
    monkeypatch.setattr(nuts, "Attempt", functools.partial(attempts.Attempt, max_tree_depth=2))
    with pytest.warns(ConvergenceWarning, match="tree depth"):
        cut = tw.fit("q-learning", table, seed=1, cores=1, repairs=0)
    statistics = cut.tree["sample_stats"]
    assert statistics["reached_max_treedepth"].mean() > 0.1
    assert statistics["tree_depth"].max() == 2
    assert 0.5 < statistics["acceptance_rate"].mean() < 1
    assert tw.fit("q-learning", table, seed=1, cores=1).converged


def test_reweighted_draws_keep_their_own_statistics(table, monkeypatch):
    def fit():
        return tw.fit("recu", table, seed=1, cores=1, repairs=0).tree

    monkeypatch.setattr("trialwise.results.correction.MARGIN", np.inf)
    plain = fit()
    monkeypatch.setattr("trialwise.results.correction.MARGIN", 0.0)
    monkeypatch.setattr("trialwise.results.correction._errors", lambda _, draws: [(None, np.sin(50 * draws[:, 0]) / 2)])
    reweighted = fit()

    def pairs(tree):
        return set(zip(tree["posterior"]["beta"].values.flat, tree["sample_stats"]["energy"].values.flat, strict=True))

    assert pairs(reweighted) < pairs(plain)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("nuts", {"draws": 10**7}),
        ("nuts", {"tune": 10**9}),
        ("nuts", {"chains": 10**5, "draws": 4}),
        ("smc", {"draws": 10**9}),
        ("smc", {"chains": 10**5, "draws": 4}),
    ],
)
def test_absurd_sizes_are_refused(table, method, options):
    with pytest.raises(tw.InputError, match=next(iter(options))):
        tw.fit("q-learning", table, method, **options)


def test_a_precision_that_rounding_makes_singular_is_factorised():
    factors = Factors(sparse.csc_array(1e20 * np.ones((3, 3)) + np.eye(3)))
    assert np.isfinite(factors.sds).all()
    assert (factors.sds > 0).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_approximation_of_a_full_model_stays_near_the_truth(seed):
    """Sessions differ widely, so that the first Newton steps overshoot."""
    rng, task = np.random.default_rng(seed), tw.tasks.blocks(trials=150, sessions=6)
    session = np.arange(900) // 150

    def varying(centre, sd):
        return centre + rng.normal(0, sd, (8, 1)) + rng.normal(0, sd, (8, 6))[:, session]

    values = {name: 1 / (1 + np.exp(-varying(-0.5, 1))) for name in ("alpha", "forgetting")}
    values |= {"beta": np.exp(varying(2, 0.5)), "stickiness": varying(0, 1), "bias": varying(0, 0.5)}
    table = tw.model("q-learning").simulate(task, 8, seed, **values)
    trials = tw.read_trials(table.assign(x=table["session"] % 2))
    objective = Objective(Design(tw.model("q-learning", effects="x").for_table(trials), trials))
    coordinates = Laplace(objective)(starting_points(objective, rng)[0])
    assert coordinates.centre[objective.design.blocks["beta"].span] == pytest.approx(2, abs=0.7)
    assert np.abs(coordinates.centre).max() < 6
    assert np.isfinite(Density(objective, coordinates)(np.zeros(objective.design.size))[0])
