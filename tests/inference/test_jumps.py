"""Jumps between a subject's modes, against posteriors that a grid can sum."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import expit, softmax

import trialwise as tw
from trialwise.inference.nuts import proposals, subject_jumps
from trialwise.inference.nuts.subject_modes import Modes, Subjects
from trialwise.inference.objective import Objective
from trialwise.parameters.declarations import Draws
from trialwise.parameters.design import Design

CHAIN = {"initial": [1 / 3] * 3, "transition": 0.7 * np.eye(3) + 0.1, "sd": 1}
QUICK = {"seed": 1, "cores": 1, "chains": 2}
pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


def jumps_for(design, effects, rng, fresh=False):
    modes, subjects = Modes(Objective(design), effects[None], rng), Subjects(Objective(design))
    kind = proposals.FreshPoints(modes, subjects, rng) if fresh else proposals.OtherModes(modes)
    return subject_jumps.Jumps(subjects, kind)


@pytest.mark.parametrize(("candidates", "fresh"), [(3, False), (8, False), (8, True)])
def test_each_of_a_subjects_modes_gets_its_exact_share(monkeypatch, candidates, fresh):
    """Priors pin the population, so a subject's posterior is a function of three means, with six labellings."""
    monkeypatch.setattr(proposals, "CANDIDATES", candidates)
    centres, sds = np.array([-0.6, 0.0, 0.5]), np.array([2.5, 1.3, 2.0])
    priors = {f"mean[{k}]": f"Normal({centres[k]}, 0.0001)" for k in range(3)}
    priors |= {f"mean[{k}]:sd(subject)": f"LogNormal({np.log(sds[k])}, 0.0001)" for k in range(3)}
    model = tw.model("hmm", states=3, observed="y", fixed=CHAIN, priors=priors)
    trials = tw.read_trials(model.simulate(40, 2, seed=0, mean=[-3, 0, 3]))
    design, rng = Design(model.for_table(trials), trials), np.random.default_rng(0)
    effects = np.zeros(design.size)
    for block in design.blocks.values():
        effects[block.span] = block.prior.centre if block.prior else 0
    jumps = jumps_for(design, effects, rng, fresh)
    grid = np.mgrid[(slice(-4, 4, 31j),) * 3]
    grid = grid.reshape(3, -1).T
    points = Draws.of({f"mean[{k}]": grid[None, :, k] for k in range(3)}, len(grid))
    chunks = model.pointwise(trials.select(trials.subject == 0), points)
    level = np.concatenate([values for _, values in chunks]).sum(axis=0)
    posterior = softmax(level + stats.norm.logpdf(grid, centres, sds).sum(axis=1))

    # Exact draws must stay exact. Jumps with wrong weights would move them toward some labelling.
    starts = grid[rng.choice(len(grid), 2000, p=posterior)]
    placed = (jumps.subjects.placed(effects, np.array([start, start])) for start in starts)
    ends = np.array([jumps.subjects.values(jumps(each, rng)[0])[0] for each in placed])
    was, labelling, exact = (each.argsort(axis=1)[:, :2] @ [3, 1] for each in (starts, ends, grid))
    assert (was != labelling).mean() > 0.3
    np.testing.assert_allclose(np.bincount(labelling) / len(ends), np.bincount(exact, posterior), atol=0.03)


def test_the_population_gets_its_exact_posterior_given_the_subjects(monkeypatch):
    monkeypatch.setattr(proposals, "CANDIDATES", 1)
    priors = {"bias": "Laplace(1, 0.5)", "bias:sd(subject)": "Uniform(0.1, 2)"}
    model = tw.model("q-learning", fixed={"alpha": 0.3, "forgetting": 0, "beta": 2, "stickiness": 0}, priors=priors)
    trials = tw.read_trials(model.simulate(tw.tasks.blocks(trials=20), 4, seed=0))
    design, rng, values = Design(model, trials), np.random.default_rng(0), np.array([-0.9, -0.2, 0.1, 0.6])
    jumps = jumps_for(design, np.zeros(design.size), rng)
    effects = jumps.subjects.placed(np.zeros(design.size), values[:, None])
    drawn = np.array([jumps.subjects.population(effects := jumps(effects, rng)[0]) for _ in range(2000)])[..., 0]
    np.testing.assert_allclose(jumps.subjects.values(effects)[:, 0], values)

    grid = np.mgrid[-3:4:400j, 0.1:2:400j].reshape(2, -1)
    exact = softmax(stats.laplace.logpdf(grid[0], 1, 0.5) + stats.norm.logpdf(values[:, None], *grid).sum(axis=0))
    np.testing.assert_allclose(drawn.mean(axis=0), grid @ exact, atol=0.03)
    np.testing.assert_allclose(drawn.var(axis=0), grid**2 @ exact - (grid @ exact) ** 2, rtol=0.15)


def test_fresh_points_give_the_posterior_of_a_long_nuts_run(monkeypatch):
    model = tw.model("q-learning", fixed={"forgetting": 0, "stickiness": 0}, formulas=["beta ~ x + (1|subject)"])
    rng = np.random.default_rng(0)
    alpha, beta = rng.uniform(0.1, 0.95, (8, 1)), rng.uniform(1, 8, (8, 1))
    table = model.simulate(tw.tasks.blocks(trials=200), 8, seed=0, alpha=alpha, beta=beta, forgetting=0)
    table = table.assign(x=table["subject"] % 2)
    reference = tw.fit(model, table, seed=1, draws=2000, tune=400, target_accept=0.95)
    monkeypatch.setattr("trialwise.inference.nuts.attempts.STUCK_BELOW", 10.0)
    monkeypatch.setattr("trialwise.results.posterior.SMALLEST_ESS", 10**6)
    monkeypatch.setattr("trialwise.inference.nuts.sampling.OtherModes", None)  # so that it cannot stand in
    jumped = tw.fit(model, table, **QUICK, draws=700, repairs=1)
    assert jumped.tree["sample_stats"]["jumps"].mean() > 4
    first, second = reference.effects(), jumped.effects()
    first, second = (each.reshape(-1, each.shape[-1]) for each in (first, second))
    assert (abs(first.mean(axis=0) - second.mean(axis=0)) < 0.15 * first.std(axis=0)).all()
    np.testing.assert_allclose(second.std(axis=0), first.std(axis=0), rtol=0.15)


def test_a_poorly_mixed_fit_is_carried_on_with_jumps(monkeypatch):
    monkeypatch.setattr("trialwise.inference.nuts.attempts.STUCK_BELOW", 1.0)
    model = tw.model("hmm", observed="y", emission="poisson")
    table = model.simulate(150, 4, seed=0, initial=0.5, transition=[[0.9, 0.1], [0.2, 0.8]], rate=[2, 9])
    plain, repaired = (tw.fit(model, table, **QUICK, draws=n, repairs=r) for n, r in ((500, 0), (100, 1)))
    assert repaired.info["attempts"][-1]["with_jumps"]
    first, second = plain.summary(), repaired.summary()
    assert (abs(first["mean"] - second["mean"]) < 0.4 * first["sd"]).all()


@pytest.mark.parametrize(("odd_one", "rival"), [([-3, 3], False), ([0.0, 1.5], True)])
def test_a_second_way_to_match_states_is_sampled_though_nuts_shows_no_sign(monkeypatch, odd_one, rival):
    """Between two population states at ±3, a subject whose own lie near 0 could have them either way round."""
    monkeypatch.setattr("trialwise.results.posterior.unmixed", lambda table: table[:0])
    fixed = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]], "sd": 0.3}
    model = tw.model("hmm", observed="y", fixed=fixed, priors={"mean:sd(subject)": "LogNormal(0.5, 0.1)"})
    table = model.simulate(60, 8, seed=0, mean=[[-3, 3]] * 7 + [odd_one])
    fit = tw.fit(model, table, **QUICK, draws=300, repairs=1)
    assert fit.info["attempts"][-1].get("with_jumps", False) == rival
    assert (fit.estimates()["mean[0]_sd"].iloc[-1] > 0.15) == rival


class Saturating(tw.Agent):
    """Its pull toward the second arm stops growing once `pull` is past about 2."""

    pull = tw.Real("lean", "Normal(0, 1)")

    def preference(self, state, p):
        return np.array([0.0, 0.5]) * pt.tanh(p.pull)


def test_a_plateau_far_from_a_subjects_peak_gets_its_exact_share(monkeypatch):
    """The data fix stickiness too well for a draw from the population to land on the plateau."""
    monkeypatch.setattr("trialwise.inference.nuts.subject_modes.MOST_MODES", 1)  # a climb may stall on it
    priors = dict.fromkeys(["pull", "stickiness"], "Normal(0, 0.0001)")
    priors |= dict.fromkeys(["pull:sd(subject)", "stickiness:sd(subject)"], f"LogNormal({np.log(100)}, 0.0001)")
    rng = np.random.default_rng(0)
    choice = rng.permutation(50_000) < 30_670
    table = pd.DataFrame({"subject": np.repeat([0, 1], len(choice)), "choice": np.tile(choice, 2), "reward": 0})
    design = Design(tw.model(Saturating, fixed={"bias": 0}, priors=priors), tw.read_trials(table.astype(int)))
    pull, stickiness = np.mgrid[1:400:40_000j, -0.05:0.05:31j]
    log_density = stats.norm.logpdf(pull, 0, 100) + stats.norm.logpdf(stickiness, 0, 100)
    for last, sign in (False, -1), (True, 1):
        after = choice[1:][choice[:-1] == last]
        log_density += stats.binom.logpmf(after.sum(), len(after), expit(0.5 * np.tanh(pull) + sign * stickiness))
    on_plateau = softmax(log_density)[pull > 3.5].sum()
    assert pull.flat[log_density.argmax()] < 2.2 and 0.02 < on_plateau < 0.3

    subjects = Subjects(Objective(design))
    effects = subjects.placed(np.r_[[0, np.log(100)] * 2, np.zeros(4)], np.array([[1.6, 0.0]] * 2))
    jumps = jumps_for(design, effects, rng, fresh=True)
    drawn = np.array([subjects.values(effects := jumps(effects, rng)[0])[:, 0] for _ in range(600)]) > 3.5
    assert drawn.mean() == pytest.approx(on_plateau, rel=0.3)
    assert (drawn[1:] < drawn[:-1]).sum() > 0.6 * drawn.sum()  # and it is soon left again


@pytest.mark.parametrize(("gradients_a_draw", "jumps"), [(0, True), (1000, False)])
def test_a_large_cohort_leaves_nuts_only_if_that_is_slow(monkeypatch, gradients_a_draw, jumps):
    monkeypatch.setattr("trialwise.inference.objective.MUCH_WORK", 0)
    monkeypatch.setattr("trialwise.inference.nuts.attempts.MOST_GRADIENTS_A_DRAW", gradients_a_draw)
    model = tw.model("q-learning", fixed={"forgetting": 0})
    table = model.simulate(tw.tasks.blocks(trials=400), 12, seed=0, alpha=np.linspace(0.2, 0.7, 12)[:, None], beta=4)
    fit, reference = tw.fit(model, table, seed=1), tw.fit(model, table, seed=2, draws=1000)
    assert fit.converged
    assert [each.info["attempts"][-1]["with_jumps"] for each in (fit, reference)] == [jumps, False]
    ours, theirs = fit.summary(), reference.summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 0.15 * theirs["sd"]).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.15)
