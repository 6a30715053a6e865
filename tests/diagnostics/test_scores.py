"""Each way of scoring against something that shares no code with it: quadrature, definitions, refits and ArviZ."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import trialwise as tw
from trialwise.diagnostics.comparison.held_out import folds_of
from trialwise.diagnostics.comparison.scores import smoothed_loo
from trialwise.diagnostics.comparison.unseen import Group, Population

LOGITS = np.linspace(-4, 4, 3201)
STEP = LOGITS[1] - LOGITS[0]


def coins(chances, trials, sessions=1):
    """Subjects that choose right with these chances: one each, or one a session."""
    chances = np.broadcast_to(np.reshape(chances, (len(chances), -1)), (len(chances), sessions))
    subject, session, trial = np.indices((*chances.shape, trials)).reshape(3, -1)
    right = np.random.default_rng(0).random(len(trial)) < chances[subject, session]
    choice = np.where(right, "right", "left")
    return pd.DataFrame({"subject": subject, "session": session, "trial": trial, "choice": choice})


def coin_likelihood(table):
    return (table["choice"] == "right").sum() * LOGITS - len(table) * np.logaddexp(0, LOGITS)


def pooled_evidence(table):
    return logsumexp(coin_likelihood(table) + stats.norm.logpdf(LOGITS)) + np.log(STEP)


def cohort_evidence(table):
    """bias ~ Normal(0, 1), its sd ~ HalfNormal(0.5), and each subject's own, all on grids."""
    centre, sd = np.linspace(-3, 3, 61)[:, None], np.linspace(0.025, 2.475, 50)
    total = stats.norm.logpdf(centre) + stats.halfnorm.logpdf(sd, scale=0.5) + np.log(0.1 * 0.05)
    for _, own in table.groupby("subject"):
        likelihood = coin_likelihood(own)
        near = likelihood > likelihood.max() - 15
        density = stats.norm.logpdf(LOGITS[near], centre[..., None], sd[:, None])
        total = total + logsumexp(likelihood[near] + density, axis=-1) + np.log(STEP)
    return logsumexp(total)


def test_loo_equals_refits_that_drop_one_term_and_keep_the_history():
    task, known = tw.tasks.blocks(trials=25, block_length=10), {"forgetting": 0.2, "stickiness": 0.3, "bias": 0.1}
    trials = tw.read_trials(tw.model("q-learning").simulate(task, seed=1, alpha=0.4, beta=3, **known))
    model = tw.model("q-learning", fixed=known)
    found = tw.pointwise_scores(tw.fit(model, trials, seed=1, draws=10_000))
    refitted = []
    for row in range(len(trials)):
        refit = tw.fit(model, replace(trials, forced=np.arange(len(trials)) == row), seed=row, tune=200, cores=1)
        ((_, values),) = refit.model.pointwise(trials, refit.draws())
        refitted.append(np.log(np.exp(values[row]).mean()))
    # Nearly all of the Monte Carlo error falls on the most surprising choice.
    errors = np.sort(np.abs(found["elpd"] - refitted))
    assert errors[-1] < 0.1 and errors[-2] < 0.03
    assert found["elpd"].sum() == pytest.approx(sum(refitted), abs=0.15)


def test_loo_agrees_with_arviz_on_the_fit_itself(fits):
    import arviz as az

    streamed = tw.compare(fits)
    theirs = az.compare({name: fit.idata for name, fit in fits.items()}, round_to="none")
    assert list(streamed.index) == list(theirs.index) == ["sticky", "slippery"]
    np.testing.assert_allclose(streamed[["elpd", "p"]], theirs[["elpd", "p"]], atol=0.02)
    each, ours = az.loo(fits["sticky"].idata, reff=1.0, pointwise=True), tw.pointwise_scores(fits["sticky"])
    np.testing.assert_allclose(ours["elpd"], each.elpd_i, atol=1e-8)
    np.testing.assert_allclose(ours["pareto_k"], each.pareto_k, atol=1e-6)


@given(st.integers(0, 999), st.integers(30, 900), st.floats(0.01, 6), st.floats(-2000, 5))
def test_smoothing_is_arvizs_for_light_and_heavy_tails(seed, draws, width, shift):
    from arviz_stats.base import array_stats

    values = shift + width * np.random.default_rng(seed).normal(size=(3, draws))
    weights, shapes = array_stats.psislw(values)
    scores, found = smoothed_loo(values)
    np.testing.assert_allclose(found, shapes, atol=1e-6)
    np.testing.assert_allclose(scores, logsumexp(weights + values, axis=1), atol=1e-6)


def test_a_constant_trial_keeps_its_score_and_an_impossible_one_is_flagged():
    values = np.full((2, 100), -0.7)
    values[1, 3] = -np.inf
    scores, shapes = smoothed_loo(values)
    np.testing.assert_allclose(scores, [-0.7, -np.inf])
    np.testing.assert_array_equal(shapes, [np.nan, np.inf])


def test_waic_is_its_definition_and_unscored_rows_are_no_data():
    table = coins([0.7], 40).assign(forced=lambda t: t["trial"] < 5)
    table.loc[20, "choice"] = None
    fit = tw.fit("biased-coin", table, seed=1)
    free = table[~table["forced"]].dropna()
    right = 1 / (1 + np.exp(-fit.idata["posterior"]["bias"].to_numpy().reshape(-1, 1)))
    chance = np.where(free["choice"] == "right", right, 1 - right)
    terms = np.log(chance.mean(axis=0)) - np.log(chance).var(axis=0, ddof=1)
    found = tw.compare([fit], "waic")
    assert found.attrs["trials"] == 34
    np.testing.assert_allclose(found[["elpd", "se"]].iloc[0], [terms.sum(), terms.std(ddof=1) * 34**0.5])


def test_an_unseen_subject_is_integrated_over_the_population():
    table = coins([0.3, 0.42, 0.5, 0.62, 0.75], 2000)
    fit = tw.fit("biased-coin", table, seed=1)
    found = tw.pointwise_scores(fit, "subjects").groupby("subject")["elpd"].sum()
    exact = [cohort_evidence(table) - cohort_evidence(table[table["subject"] != each]) for each in range(5)]
    np.testing.assert_allclose(found, exact, atol=0.2)


@pytest.mark.parametrize("method", ["subjects", "sessions"])
def test_a_group_far_from_a_pooled_fit_is_still_exact(method):
    """No draw comes near these groups, so the mean over draws would be tens of nats too low."""
    table = coins(
        [0.4, 0.5, 0.62] if method == "subjects" else [[0.4, 0.5, 0.62]], 2000, 1 + 2 * (method == "sessions")
    )
    key = method[:-1]
    fit = tw.fit("biased-coin", table, seed=1, formulas=["bias ~ 1"], draws=2000)
    found = tw.pointwise_scores(fit, method).groupby(key)["elpd"].sum()
    exact = [pooled_evidence(table) - pooled_evidence(table[table[key] != each]) for each in range(3)]
    np.testing.assert_allclose(found, exact, atol=1.5)


def test_the_future_is_predicted_from_the_past_alone():
    table = coins([[0.3, 0.7]], 60, sessions=2).sample(frac=1, random_state=0)
    found = tw.compare([tw.fit("biased-coin", table, seed=1)], "future", folds=3)
    assert found.attrs["trials"] == 60
    exact = pooled_evidence(table) - pooled_evidence(table[table["session"] == 0])
    assert found["elpd"].iloc[0] == pytest.approx(exact, abs=0.4)


def test_a_held_out_session_stays_in_the_history_of_an_agent_that_carries_over():
    known = {"alpha": 0.02, "forgetting": 0.01, "beta": 6.0, "stickiness": 0.3}
    model = tw.model("q-learning", carry_over=True, fixed=known)
    table = model.simulate(tw.tasks.constant([0.9, 0.2], trials=30, sessions=3), seed=2, bias=0.5)
    grid = LOGITS[::40]
    terms = pd.DataFrame(np.transpose([model.log_likelihood(table, bias=each) for each in grid]))
    terms, prior = terms.groupby(table["session"]).sum().to_numpy(), stats.norm.logpdf(grid)
    exact = logsumexp(terms.sum(axis=0) + prior) - logsumexp(terms.sum(axis=0) - terms + prior, axis=1)
    found = tw.pointwise_scores(tw.fit(model, table, seed=1), "sessions").groupby("session")["elpd"].sum()
    np.testing.assert_allclose(found, exact, atol=0.15)


@pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")
def test_correlated_and_nested_offsets_have_the_density_of_the_samplers_draws(sticky):
    """A refit draws an unseen subject from the population; weighted by our density, Normal points must match those."""
    held = {"alpha": 0.4, "forgetting": 0.1, "beta": 3.0}
    model = tw.model("q-learning", fixed=held, correlated=True, formulas=["bias ~ (1|subject) + (1|subject:session)"])
    training = sticky.subject > 0
    refit = tw.fit(model, sticky, seed=1, training=training, draws=250, repairs=0)
    group = Group(refit.design, np.flatnonzero(~training), np.ones((~training).sum(), bool))
    drawn = refit.effects()[:, group.columns] @ group.basis.T
    proposal = stats.multivariate_t(drawn.mean(axis=0), np.cov(drawn.T) / 2, df=3, seed=0)
    points = proposal.rvs(4000)
    weights = np.exp(group.log_prior(Population(refit, training))(points) - proposal.logpdf(points))
    assert weights.mean() == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(np.cov(points.T, aweights=weights), np.cov(drawn.T), atol=0.3 * drawn.var(axis=0).max())


def test_evidence_is_the_integral_for_each_subject():
    table = coins([0.3, 0.8], 50)
    fit = tw.fit("biased-coin", table, "particle", seed=1, particles=20_000)
    found = tw.pointwise_scores(fit, "evidence").groupby("subject")["elpd"].sum()
    np.testing.assert_allclose(found, [pooled_evidence(own) for _, own in table.groupby("subject")], atol=0.05)


@given(st.lists(st.integers(2, 7), min_size=2, max_size=5), st.integers(2, 6), st.sampled_from(["sessions", "future"]))
def test_folds_hold_each_trial_out_once_and_leave_every_subject_some_training(sessions, count, method):
    table = coins([0.5] * len(sessions), 4, 7)
    trials = tw.read_trials(table[table["session"] < np.array(sessions)[table["subject"]]])
    folds = folds_of(trials, np.arange(len(trials)), method, count, 0)
    times = sum(group >= 0 for _, group in folds)
    assert times.max() == 1 and times.mean() == (0.5 if method == "future" else 1)
    for training, group in folds:
        assert not training[group >= 0].any()
        assert len(set(trials.subject[training])) == len(sessions)
        if method == "future":
            assert (np.diff(training.astype(int))[np.diff(trials.subject) == 0] <= 0).all()
