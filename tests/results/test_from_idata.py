"""A fit made of PyMC's draws, and priors that only PyMC knows."""

import json

import numpy as np
import plain_agents
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import trialwise as tw
from trialwise.parameters.priors import UNIT, as_prior, saved

HELD = {"forgetting": 0.1, "stickiness": 0, "bias": 0}
QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1, "cores": 1}


@pytest.fixture(scope="module")
def table():
    model = tw.model("q-learning", fixed=HELD)
    return model.simulate(tw.tasks.blocks(trials=120), seed=1, alpha=0.4, beta=3.0)[["trial", "choice", "reward"]]


@pytest.fixture(scope="module")
def sampled(table):
    """With a prior from outside the families, and extended by a variable that is tied to alpha."""
    model = tw.model("q-learning", fixed=HELD | {"beta": 3.0}, priors={"alpha": pm.Kumaraswamy.dist(6, 3)})
    with model.to_pymc(table) as built:
        pm.Normal("echo", built["alpha"], 0.5)
        pm.Normal("aside", observed=0.3)
        return model, pm.sample(1000, tune=300, chains=2, target_accept=0.9, **QUIET)


@pytest.fixture(scope="module")
def exact_mean(table):
    alpha = np.linspace(0.005, 0.995, 100)
    likelihood = np.exp(
        [plain_agents.q_learning(table.assign(session=0, forced=False), a, 0.1, 3.0).sum() for a in alpha]
    )
    return np.average(alpha, weights=likelihood * alpha**5 * (1 - alpha**6) ** 2)


def test_pymcs_draws_make_a_whole_fit(sampled, table, exact_mean, tmp_path):
    model, idata = sampled
    fit = tw.Fit.from_idata(model, table, idata)
    summary = fit.summary().set_index("parameter")
    assert fit.converged
    assert fit.info["extension"] == ["echo", "aside"]
    assert summary.loc["alpha", "mean"] == pytest.approx(exact_mean, abs=0.015)
    assert summary.loc["echo", "mean"] == pytest.approx(float(idata.posterior["echo"].mean()))
    with pytest.warns(UserWarning, match="did not converge"):
        short = tw.Fit.from_idata(model, table, idata.isel(draw=slice(0, 50)))
    assert "Poorly sampled" in short.problems[0]

    fit.save(tmp_path / "fit")
    loaded = tw.load_fit(tmp_path / "fit")
    assert loaded.model.priors == model.priors
    assert len(loaded.latents()) == len(table)
    scores = tw.compare({"pymc": loaded, "ours": tw.fit(loaded.model, table, seed=1, cores=1)})
    assert np.ptp(scores["elpd"]) < 0.2
    tw.write_report({"pymc": loaded}, tmp_path / "report.html")
    assert "Kumaraswamy(6, 3)" in (tmp_path / "report.html").read_text()


def test_the_fast_density_takes_any_prior(sampled, table, exact_mean):
    fit = tw.fit(sampled[0], table, seed=1, cores=1)
    assert fit.summary()["mean"][0] == pytest.approx(exact_mean, abs=0.01)


def test_divergences_are_a_problem(sampled, table):
    model, idata = sampled[0], sampled[1].copy(deep=True)
    idata.sample_stats["diverging"][0, 3] = True
    with pytest.warns(UserWarning, match="1 divergent"):
        assert not tw.Fit.from_idata(model, table, idata).converged


def test_other_draws_are_refused(sampled, table):
    model, idata = sampled
    with pytest.raises(tw.InputError, match="other data"):
        tw.Fit.from_idata(model, table.assign(choice=table["choice"].to_numpy()[::-1]), idata)
    with pytest.raises(tw.InputError, match="no 'beta'"):
        tw.Fit.from_idata(model.with_settings(fixed=HELD), table, idata)
    posterior = idata.posterior.to_dataset()
    for change, message in [
        ({"beta": posterior["alpha"]}, "does not estimate"),
        ({"alpha": 9 * posterior["alpha"]}, "rules"),
    ]:
        with pytest.raises(tw.InputError, match=message):
            tw.Fit.from_idata(model, table, xr.DataTree.from_dict({"posterior": posterior.assign(change)}))
    with pm.Model():
        model.observe("choice", table, alpha=pm.Beta("alpha", 2, 2) / 2)
        own = pm.sample(20, tune=20, chains=1, step=pm.Slice(compile_kwargs={"mode": "FAST_COMPILE"}), **QUIET)
    with pytest.raises(tw.InputError, match="built with observe"):
        tw.Fit.from_idata(model, table, own)


def test_subjects_are_matched_by_their_labels(table):
    cohort = table.assign(subject=np.repeat(["b", "c", "a"], 40))
    model = tw.model("q-learning", fixed=HELD | {"beta": 3.0})
    with model.to_pymc(cohort):
        drawn = pm.sample_prior_predictive(
            20,
            var_names=["alpha", "alpha:sd(subject)", "alpha:offset(subject)"],
            compile_kwargs={"mode": "FAST_COMPILE"},
        ).prior.to_dataset()
    with pytest.warns(UserWarning, match="did not converge"):
        fit = tw.Fit.from_idata(model, cohort, xr.DataTree.from_dict({"posterior": drawn.isel(subject=[2, 0, 1])}))
    np.testing.assert_allclose(fit.idata.posterior["alpha:offset(subject)"], drawn["alpha:offset(subject)"])


def two_betas(x):
    return np.log(0.3 * stats.beta.pdf(x, 2, 30) + 0.7 * stats.beta.pdf(x, 9, 3))


@pytest.mark.parametrize(
    ("distribution", "log_density", "bounds"),
    [
        (lambda: pm.Triangular.dist(-1, 3, 0.5), stats.triang(0.375, -1, 4).logpdf, (-1, 3)),
        (lambda: pm.SkewNormal.dist(mu=0.4, sigma=0.1, alpha=4), stats.skewnorm(4, 0.4, 0.1).logpdf, (-np.inf, np.inf)),
        (lambda: pm.Gumbel.dist(0.5, 2), stats.gumbel_r(0.5, 2).logpdf, (-np.inf, np.inf)),
        (lambda: pm.SkewStudentT.dist(a=2, b=3, mu=0, sigma=1), stats.jf_skew_t(2, 3).logpdf, (-np.inf, np.inf)),
        (lambda: pm.Wald.dist(1, 2), stats.invgauss(0.5, scale=2).logpdf, (0, np.inf)),
        (lambda: pm.Pareto.dist(3, 0.2), stats.pareto(3, scale=0.2).logpdf, (0.2, np.inf)),
        (lambda: pm.VonMises.dist(0.5, 2), stats.vonmises(2, 0.5).logpdf, (-np.pi, np.pi)),
        (lambda: pm.Mixture.dist([0.3, 0.7], [pm.Beta.dist(2, 30), pm.Beta.dist(9, 3)]), two_betas, (0, 1)),
        (
            lambda: pm.Truncated.dist(pm.Gumbel.dist(0, 1), upper=0.5),
            lambda x: -x - np.exp(-x) + np.exp(-0.5),
            (-np.inf, 0.5),
        ),
        (lambda: pt.exp(pm.Laplace.dist(0, 1)), stats.loglaplace(1).logpdf, (-np.inf, np.inf)),
    ],
)
def test_any_distribution_keeps_its_density_as_plain_data(distribution, log_density, bounds):
    whole = as_prior(json.loads(json.dumps(saved(as_prior(distribution(), "x")), allow_nan=False)), "x")
    assert (whole.link.lower, whole.link.upper) == pytest.approx(bounds)
    for prior in (whole, whole.within(UNIT)):
        x = prior.quantile(np.linspace(0.001, 0.999, 200))
        found = prior.log_density(x) - prior.link.log_slope(x)
        np.testing.assert_allclose(found, log_density(prior.link.inverse(x)), atol=1e-6)


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (lambda: pm.Poisson.dist(3), "continuous"),
        (lambda: pm.Normal.dist(shape=2), "one number"),
        (lambda: pm.Normal.dist(pm.Normal.dist()), "arguments are random"),
        (pm.Flat.dist, "integrate to 1"),
        (lambda: pm.Censored.dist(pm.Normal.dist(), 0, 1), "integrate to 1"),
        (lambda: 0.3, "PyMC distribution"),
    ],
)
def test_what_is_no_density_is_refused(distribution, message):
    with pytest.raises(tw.InputError, match=message):
        tw.model("q-learning", priors={"bias": distribution()})
