"""No answer depends on a column's unit or origin, and what the user gives stays in the user's units."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import trialwise as tw
from trialwise.parameters.declarations import Draws
from trialwise.parameters.design import Design

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")
LEVEL = {"transition": 1}
# The settings, and the recoded columns that are observed: their unit divides the density.
MODELS = {
    "logistic": ("hmm", {"observed": "pick", "covariates": "a,b"}, 0),
    "logistic, a slope held": ("hmm", {"observed": "pick", "covariates": "a,b", "fixed": {"weights[0,a]": 0}}, 0),
    "logistic, a formula": (
        "hmm",
        {"observed": "pick", "covariates": "a,b", "formulas": ["weights[0,intercept] ~ laser"]},
        0,
    ),
    "gaussian": ("hmm", {"observed": "a,b"}, 2),
    "mixture": ("hmm", {"observed": "a", "emission": "mixture"}, 1),
    "autoregressive": ("hmm", {"observed": "a,b", "emission": "autoregressive", "lags": 2}, 2),
    "autoregressive, a formula": (
        "hmm",
        {"observed": "a", "emission": "autoregressive", "formulas": ["coefficients ~ laser"]},
        1,
    ),
    "lds": ("lds", {"observed": "a,b"}, 2),
    "local level": ("lds", {"observed": "a", "fixed": LEVEL}, 1),
    "drifting level": ("lds", {"observed": "a", "fixed": LEVEL, "free": ["transition_offset"]}, 1),
    "lds with an offset": ("lds", {"observed": "a,b", "states": 2, "free": ["transition_offset"]}, 2),
}


def example(rows=40):
    rng = np.random.default_rng(0)
    columns = {"pick": rng.integers(2, size=rows), "laser": rng.integers(2, size=rows)}
    walks = {name: rng.normal(size=rows).cumsum() for name in "ab"}
    return pd.DataFrame({"subject": np.arange(rows) * 2 // rows} | columns | walks)


def design_of(name, table):
    kind, options, _ = MODELS[name]
    trials = tw.read_trials(table)
    return Design(tw.model(kind, **options).for_table(trials), trials)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=4, deadline=None)
@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(-500, 500), st.floats(-500, 500))
def test_the_same_prior_quantiles_give_the_same_likelihood_in_any_coding(name, log_a, log_b, origin_a, origin_b):
    """Prior and likelihood then agree draw by draw, and so does the posterior."""
    table = example()
    recoded = table.assign(a=(table["a"] + origin_a) * 10**log_a, b=(table["b"] + origin_b) * 10**log_b)
    totals = []
    for each in (table, recoded):
        design = design_of(name, each)
        draws = design.draws(design.draw_prior(8, np.random.default_rng(1)))
        totals.append(design.model.total_log_likelihoods(design.trials, draws))
    jacobian = design.scored.sum() * np.log(10) * sum([log_a, log_b][: MODELS[name][2]])
    # A prior's scale is rounded to four figures.
    np.testing.assert_allclose(totals[1] + jacobian, totals[0], rtol=0.02)


@pytest.mark.parametrize(
    "name", ["logistic, a formula", "autoregressive", "autoregressive, a formula", "lds with an offset"]
)
def test_the_samplers_likelihood_is_that_of_the_reported_intercepts(name):
    table = example()
    design = design_of(name, table.assign(a=table["a"] + 7, b=table["b"] - 3))
    model, trials = design.model, design.trials
    effects = design.draw_prior(1, np.random.default_rng(2))
    values = {name: each[:, 0] for name, each in design.draws(effects).at(np.arange(len(trials))).items()}
    values = {name: np.broadcast_to(each, len(trials)) for name, each in values.items()}
    reported = {name: each for name, each in values.items() if "at_mean" not in name}
    for spec in model.specs.values():
        reported |= model._intercepts(spec, values)
    likelihood = model.likelihood(trials, design.per_trial)
    flat = likelihood.pack(values)
    totals, gradient = likelihood(flat)
    assert totals.sum() == pytest.approx(model.log_likelihood(trials, **reported).sum())
    assert totals.sum() == pytest.approx(model.log_likelihood(trials, **values).sum())
    assert totals.sum() == pytest.approx(model.total_log_likelihoods(trials, design.draws(effects))[0])
    step = 1e-7 * np.abs(flat) * np.random.default_rng(3).normal(size=len(flat))
    change = likelihood(flat + step)[0].sum() - likelihood(flat - step)[0].sum()
    assert 2 * gradient @ step == pytest.approx(change, rel=1e-4)


def regression(origin):
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    return pd.DataFrame({"y": (rng.random(150) < expit(0.5 + 2.4 * x)).astype(int), "x": x + origin})


def on_a_grid(table, log_prior, intercepts):
    """The posterior means of a logistic regression's intercept and slope."""
    slope = np.linspace(-1, 6, 281)[None]
    logits = intercepts[..., None] + slope[..., None] * table["x"].to_numpy()
    logs = stats.bernoulli.logpmf(table["y"].to_numpy(), expit(logits)).sum(axis=-1) + log_prior(intercepts, slope)
    weights = np.exp(logs - logs.max())
    return [np.average(np.broadcast_to(each, logs.shape), weights=weights) for each in (intercepts, slope)]


@pytest.mark.parametrize("own_prior", [False, True])
def test_a_logistic_fit_has_the_posterior_of_a_grid(own_prior):
    table = regression(origin=3)
    centre, spread = table["x"].mean(), table["x"].std(ddof=0)

    def log_prior(intercept, slope):
        of_intercept = (
            stats.norm.logpdf(intercept, 0, 1) if own_prior else stats.norm.logpdf(intercept + centre * slope, 0, 2)
        )
        return of_intercept + stats.norm.logpdf(slope, 0, 2 / spread)

    priors = {"weights[0,intercept]": "Normal(0, 1)"} if own_prior else {}
    fit = tw.fit("hmm", table, states=1, observed="y", covariates="x", priors=priors, seed=1, cores=1, chains=2)
    found = fit.summary().set_index("parameter").loc[["weights[0,intercept]", "weights[0,x]"]]
    exact = on_a_grid(table, log_prior, np.linspace(-16, 2, 181)[:, None])
    assert (np.abs(found["mean"] - exact) < 0.15 * found["sd"]).all()


@pytest.mark.parametrize("method", ["nuts", "mle"])
def test_a_weight_survives_a_new_origin_and_direction(method):
    model = tw.model("hmm", observed="y", covariates="x")
    table = model.simulate(
        pd.DataFrame({"x": np.random.default_rng(0).normal(size=1500)}),
        seed=0,
        initial=0.5,
        transition=[[0.98, 0.02], [0.02, 0.98]],
        weights=[[1.5, 0], [0, 2.4]],
    )[["y", "x"]]
    options = {"cores": 1, "chains": 2, "repairs": 0} if method == "nuts" else {}
    plain, recoded = (
        tw.fit(model, each, method, seed=1, **options).summary().set_index("parameter")["mean"]
        for each in (table, table.assign(x=70 - table["x"]))
    )
    assert plain["weights[1,x]"] == pytest.approx(2.4, abs=0.5)
    assert -recoded["weights[0,x]"] == pytest.approx(plain["weights[1,x]"], abs=0.04)
    at_zero = recoded["weights[0,intercept]"] + 70 * recoded["weights[0,x]"]
    assert at_zero == pytest.approx(plain["weights[1,intercept]"], abs=0.04)


def test_a_fixed_intercept_is_at_the_users_origin():
    table = regression(origin=1)
    fit = tw.fit(
        "hmm", table, "mle", states=1, observed="y", covariates="x", fixed={"weights[0,intercept]": -1}, seed=1
    )
    slopes = np.linspace(0, 4, 4001)
    logs = stats.bernoulli.logpmf(table["y"].to_numpy(), expit(-1 + np.outer(slopes, table["x"]))).sum(axis=1)
    assert fit.estimates()["weights[0,x]"].item() == pytest.approx(slopes[logs.argmax()], abs=2e-3)


def test_a_scalar_at_the_mean_needs_a_model_that_has_seen_the_table():
    model = tw.model("hmm", states=1, observed="y", covariates="x")
    with pytest.raises(tw.InputError, match=r"Give weights\[0,intercept\], or use fit.model"):
        model.simulate(regression(0), **{"weights[0,at_mean]": 0, "weights[0,x]": 1})


@pytest.mark.parametrize(
    ("name", "parameter", "times"),
    [("autoregressive, a formula", "intercept[0]", 2), ("drifting level", "transition_offset[0]", 1)],
)
def test_an_earlier_fit_keeps_its_priors_and_variables(name, parameter, times):
    table = example().assign(a=lambda each: each["a"] + 50)
    design = design_of(name, table)
    restored = design.model.with_settings(coding="format-2")
    parameters = restored.free_parameters(design.trials)
    assert parameters[parameter].prior.arguments == pytest.approx((0, times * np.sqrt((table["a"] ** 2).mean())))
    values = {name: each.link.inverse(each.prior.quantile(0.51)) for name, each in parameters.items()}
    assert not any("at_mean" in name for name in values)
    total = restored.total_log_likelihoods(design.trials, Draws.single(values))[0]
    assert total == pytest.approx(tw.model(design.model.name, **MODELS[name][1]).log_likelihood(table, **values).sum())
