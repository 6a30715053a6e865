"""Each method against quadrature, known truths and the reference posteriors."""

import numpy as np
import pandas as pd
import plain_agents
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import trialwise as tw
from trialwise.errors import ConvergenceWarning

Q = {"alpha": 0.3, "forgetting": 0.1, "beta": 3.0}
TWO_FREE = {"forgetting": 0.1, "stickiness": 0, "bias": 0}
QUICK = {"draws": 400, "tune": 200, "seed": 1}


@pytest.fixture(scope="module")
def small():
    """A short session, with its posterior of (alpha, beta) and its evidence by quadrature."""
    table = (
        tw.model("q-learning").simulate(tw.tasks.blocks(trials=60, block_length=20), seed=1, **Q).assign(forced=False)
    )
    x, y = np.meshgrid(np.linspace(-6, 4, 25), np.linspace(-2, 4, 31))
    likelihood = np.vectorize(lambda a, b: plain_agents.q_learning(table, expit(a), 0.1, np.exp(b)).sum())(x, y)
    joint = likelihood + stats.norm(-1, 1.2).logpdf(x) + stats.norm(1.1, 1).logpdf(y)
    values, weights = np.stack([expit(x).ravel(), np.exp(y).ravel()]), np.exp(joint - logsumexp(joint)).ravel()
    return (
        table,
        values @ weights,
        np.sqrt(np.cov(values, aweights=weights, ddof=0).diagonal()),
        logsumexp(joint) + np.log(10 / 24 * 0.2),
    )


@pytest.mark.parametrize(
    ("method", "options"), [("nuts", {}), ("smc", {"draws": 800, "chains": 2}), ("particle", {"particles": 20_000})]
)
def test_each_method_matches_quadrature(small, method, options):
    table, mean, sd, evidence = small
    fit = tw.fit("q-learning", table, method, seed=1, fixed=TWO_FREE, **options)
    summary = fit.summary()
    assert fit.converged
    np.testing.assert_allclose((summary["mean"] - mean) / sd, 0, atol=0.12)
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.15)
    assert fit.log_evidence == (None if method == "nuts" else pytest.approx(evidence, abs=0.15))


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_pymcs_own_smc_runs_on_the_model_in_parallel(small):
    import pymc as pm

    table, mean, sd, _ = small
    model = tw.model("q-learning", fixed=TWO_FREE).to_pymc(table)
    trace = pm.sample_smc(800, model=model, chains=2, cores=2, random_seed=1, progressbar=False)
    np.testing.assert_allclose(([trace.posterior[name].mean() for name in ("alpha", "beta")] - mean) / sd, 0, atol=0.12)


@pytest.mark.parametrize(
    "model",
    [
        tw.model("q-learning", fixed={"alpha": 0.3, "forgetting": 0.1, "stickiness": 0.4, "bias": 0}),
        tw.model("biased-coin", drifting=["bias"], fixed={"drift_bias": 0.2}),
    ],
    ids=["no walk", "a walk and no other state"],
)
def test_the_filter_starts_each_session_afresh_and_keeps_the_parameters(model, monkeypatch):
    """Rejuvenation is made frequent, so that it too must restart the state at each session."""
    monkeypatch.setattr("trialwise.inference.particle.swarm.REPLAY_BELOW", 0.5)
    monkeypatch.setattr("trialwise.inference.particle.swarm.EVIDENCE_GAP", (np.inf, np.inf))
    table = tw.model("q-learning").simulate(tw.tasks.blocks(trials=13, sessions=9), seed=2, **Q)
    ((name, parameter),) = model.free_parameters(tw.read_trials(table)).items()
    values = parameter.link.inverse(parameter.prior.quantile(np.arange(0.5, 200) / 200))
    levels = np.array([model.log_likelihood(table, **{name: each}).sum() for each in values])
    fit = tw.fit(model, table, "particle", seed=1, particles=20_000)
    assert fit.log_evidence == pytest.approx(logsumexp(levels) - np.log(len(values)), abs=0.15)
    mean = np.average(values, weights=np.exp(levels - levels.max()))
    assert fit.summary()["mean"].item() == pytest.approx(mean, abs=0.15 * fit.summary()["sd"].item())


def test_smc_gets_a_cohorts_evidence(small):
    """With stickiness alone free, the evidence is an integral over its mean and sd of one over each subject's value."""
    fixed = {"alpha": 0.3, "beta": 2.0, "forgetting": 0.1, "bias": 0.0}
    model, values = tw.model("q-learning", fixed=fixed), np.linspace(-6, 6, 241)
    table = model.simulate(tw.tasks.blocks(trials=40), 3, 1, stickiness=[[-1.0], [0.3], [1.2]]).assign(forced=False)
    by_value = [model.log_likelihood(table, stickiness=each).reshape(3, -1).sum(axis=1) for each in values]
    mean, sd = np.mgrid[-4:4:81j, 0.025:2.975:60j].reshape(2, -1)
    spread = stats.norm.pdf(values, mean[:, None], sd[:, None])
    joint = np.prod(spread / spread.sum(axis=1, keepdims=True) @ np.exp(by_value), axis=1)
    joint *= stats.norm.pdf(mean) * stats.halfnorm.pdf(sd, scale=0.5) * 0.1 * 0.05
    fit = tw.fit(model, table, "smc", seed=1)
    assert fit.log_evidence == pytest.approx(np.log(joint.sum()), abs=0.1)
    np.testing.assert_allclose(fit.summary()["mean"], np.average([mean, sd], axis=1, weights=joint), atol=0.03)


def test_maximum_likelihood_matches_a_plain_optimiser_and_marks_bounds(small):
    stubborn = small[0].assign(subject=2, choice=lambda own: own["choice"].iloc[0], reward=1.0)
    estimates = tw.fit("q-learning", pd.concat([small[0], stubborn]), "mle", seed=1, fixed=TWO_FREE).estimates()
    best = optimize.minimize(
        lambda v: -plain_agents.q_learning(small[0], v[0], 0.1, v[1]).sum(), [0.3, 3], bounds=[(0, 1), (0, 50)]
    )
    first = estimates.iloc[0]
    np.testing.assert_allclose([first["alpha"], first["beta"]], best.x, rtol=1e-3)
    assert first["log_likelihood"] == pytest.approx(-best.fun, abs=1e-6)
    assert first["bic"] == pytest.approx(2 * best.fun + 2 * np.log(60), abs=1e-5)
    assert first["at_bound"] == ""
    assert estimates["log_likelihood"].iloc[1] == pytest.approx(np.log(0.5), abs=1e-3)
    assert "beta" in estimates["at_bound"].iloc[1]


def test_the_same_seed_gives_the_same_numbers_on_any_number_of_cores(small):
    first, second = (tw.fit("q-learning", small[0], seed=3, cores=cores) for cores in (1, 2))
    pd.testing.assert_frame_equal(first.summary(), second.summary(), check_exact=True)
    pd.testing.assert_frame_equal(first.latents(), second.latents(), check_exact=True)


def test_threads_within_a_chain_change_no_draw(monkeypatch):
    monkeypatch.setattr("trialwise.inference.nuts.nutpie_run.SHARE", 1e-9)
    table = tw.model("q-learning").simulate(tw.tasks.blocks(trials=20, sessions=12), 4, 1, **Q)
    with pytest.warns(ConvergenceWarning):
        fits = [tw.fit("q-learning", table, seed=1, chains=1, tune=20, draws=20, repairs=0, cores=n) for n in (1, 3)]
    np.testing.assert_array_equal(fits[0].effects(), fits[1].effects())


def test_a_short_run_repairs_itself_and_a_hopeless_one_says_so(small):
    repaired = tw.fit("q-learning", small[0], seed=1, fixed=TWO_FREE, draws=75)
    assert repaired.converged
    assert repaired.info["attempts"][0]["smallest_ess"] < 400 < repaired.info["attempts"][-1]["smallest_ess"]
    with pytest.warns(ConvergenceWarning, match="Poorly sampled: .*(alpha|beta)"):
        hopeless = tw.fit("q-learning", small[0], seed=1, fixed=TWO_FREE, draws=8)
    assert not hopeless.converged
    assert hopeless.draw_count == 4 * 32


def test_a_group_effect_its_contrast_and_the_subjects_are_recovered():
    rng, dosed = np.random.default_rng(0), np.arange(24) % 2
    beta = np.exp(1.0 + 0.7 * dosed + 0.2 * rng.normal(size=24))
    table = tw.model("q-learning").simulate(tw.tasks.blocks(trials=200), 24, 1, **Q | {"beta": beta[:, None]})
    table["drug"] = np.where(dosed[table["subject"] - 1], "zolpidem", "vehicle")
    fit = tw.fit("q-learning", table, formulas=["beta ~ drug + (1|subject)"], **QUICK)
    effect, contrast = fit.summary().set_index("parameter").loc["beta:drug[zolpidem]"], fit.contrasts().iloc[0]
    assert fit.converged
    assert 0 < effect["lower"] < 0.7 < effect["upper"]
    assert contrast["lower"] < np.exp(1.7) - np.exp(1.0) < contrast["upper"]
    assert (contrast["level"], contrast["reference"], contrast["p_direction"]) == ("zolpidem", "vehicle", 1.0)
    estimates = fit.estimates()
    assert np.corrcoef(estimates["beta"], beta)[0, 1] > 0.85
    assert ((estimates["beta_lower"] < beta) & (beta < estimates["beta_upper"])).mean() > 0.8


def test_sticky_agents_are_not_found_incurious():
    values = {"alpha": 0.4, "volatility": 0.4, "beta": 3, "info_weight": 0, "stickiness": 1.0}
    table = tw.model("recu-constant").simulate(tw.tasks.blocks(trials=200), subjects=8, seed=2, **values)
    right, naive = (
        tw.fit("recu-constant", table, fixed=fixed, **QUICK).summary().set_index("parameter").loc["info_weight"]
        for fixed in ({}, {"stickiness": 0})
    )
    assert right["lower"] < 0 < right["upper"]
    assert naive["upper"] < 0


@pytest.mark.parametrize(("method", "options"), [("nuts", QUICK), ("particle", {"particles": 20_000, "seed": 1})])
def test_a_drifting_inverse_temperature_is_recovered(method, options):
    model = tw.model("q-learning", drifting=["beta"], fixed={"alpha": 0.4, "drift_beta": 0.08, **TWO_FREE})
    table = model.simulate(tw.tasks.blocks(trials=400, block_length=25), seed=4, beta=3)
    latents = tw.fit(model, table, method, **options).latents(100)
    assert ((latents["beta_lower"] < table["beta"]) & (table["beta"] < latents["beta_upper"])).mean() > 0.85
    assert np.corrcoef(np.log(latents["beta_mean"]), np.log(table["beta"]))[0, 1] > 0.6
    assert (latents["beta_sd"] / latents["beta_mean"]).mean() < (
        latents["beta_filtered_sd"] / latents["beta_filtered_mean"]
    ).mean()


def test_a_filter_that_collapses_says_so():
    table = tw.model("q-learning").simulate(tw.tasks.blocks(trials=300), seed=1, **Q | {"beta": 0.1})
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        fit = tw.fit("q-learning", table, "particle", seed=1, particles=1000, fixed={"beta": 300})
    assert not fit.converged


@pytest.mark.parametrize(("name", "method"), [("recu", "nuts"), ("recu-2023", "nuts"), ("recu-2023", "particle")])
def test_the_rats_posterior_and_path(shared, name, method):
    fit = tw.fit(name, shared / "data" / "rat.csv", method, seed=1)
    assert fit.converged
    for row in pd.read_csv(shared / "reference" / "rat_posterior.csv").query("model == @name").itertuples():
        draws = fit.tree["posterior"][row.parameter].to_numpy()
        draws, mean, sd = (
            (draws, row.mean, row.sd) if np.isnan(row.log_sd) else (np.log(draws), row.log_mean, row.log_sd)
        )
        assert draws.mean() == pytest.approx(mean, abs=(0.2 if method == "nuts" else 0.3) * sd)
        assert draws.std() == pytest.approx(sd, rel=0.2)
    path, latents = pd.read_csv(shared / "reference" / "rat_info_weight.csv"), fit.latents()
    errors = (latents["info_weight_mean"] - path[f"{name}_mean"]) / path[f"{name}_sd"]
    if method == "particle":
        assert np.sqrt((errors**2).mean()) < 0.25
        assert fit.log_evidence == pytest.approx(-260.8, abs=0.3)
    else:
        assert errors.abs().max() < 0.2
        np.testing.assert_allclose(latents["info_weight_sd"], path[f"{name}_sd"], rtol=0.2)
        assert fit.info["grid_check"]["corrected"] == (name == "recu-2023")


def test_session_maxima_are_as_good_as_trepkas(shared):
    mice = pd.read_csv(shared / "data" / "mice.csv.gz").query("session <= 3")
    model = tw.model("q-learning", free=["alpha_unrewarded"], fixed={"value0": 0.5, "stickiness": 0, "bias": 0})
    ours = tw.fit(model, mice, "mle", per="session", seed=1).estimates()
    both = ours.merge(pd.read_csv(shared / "reference" / "mice_session_fits.csv"), on=["subject", "session"])
    assert len(both) > 40
    assert (both["log_likelihood_x"] > both["log_likelihood_y"] - 1e-3).all()
