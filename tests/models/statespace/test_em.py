import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models.statespace.test_hmm import FAMILIES, STICKY, case, random_chain
from models.statespace.test_lds import setting, system
from scipy import stats
from statespace_oracles import Joint, Paths

import trialwise as tw


def maximum(model, table):
    trials = tw.read_trials(table)
    best = model.maximise(trials, np.random.default_rng(0))
    assert np.isfinite([*best.values.values(), best.log_likelihood]).all()
    assert model.log_likelihood(trials, **best.values).sum() == pytest.approx(best.log_likelihood, rel=1e-6, abs=1e-6)
    return best


def test_a_step_is_the_textbook_update():
    values = np.array([0.1, 2.0, np.nan, 1.7, -0.4, 0.3, 2.5])
    expected = Paths(*STICKY.values(), np.nan_to_num(stats.norm.logpdf(values[:, None], [0, 1], 1)))
    new = (
        tw.model("hmm")
        .em(pd.DataFrame({"trial": range(7), "y": values}), steps=1, **STICKY, mean=[0, 1], sd=1)
        .parameters
    )
    weights, seen, moves = (
        expected.smoothed[~np.isnan(values)],
        values[~np.isnan(values), None],
        expected.pairs.sum(axis=0),
    )
    mean = (weights * seen).sum(axis=0) / weights.sum(axis=0)
    np.testing.assert_allclose(new["mean"], mean)
    np.testing.assert_allclose(new["covariance"], (weights * (seen - mean) ** 2).sum(axis=0) / weights.sum(axis=0))
    np.testing.assert_allclose(new["transition"], moves / moves.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(new["initial"], expected.smoothed[0])


def test_a_kalman_step_is_the_textbook_update():
    rng = np.random.default_rng(0)
    values, p = (
        rng.normal(size=(12, 2)),
        system(rng, 2, 2) | {"transition_offset": np.zeros(2), "emission_offset": np.zeros(2)},
    )
    mean, covariance, _ = Joint(values, **p).given(24)
    second, time = covariance + mean[:, :, None, None] * mean, np.arange(12)
    own, lagged = second[time, :, time], second[time[1:], :, time[:-1]].sum(axis=0)
    dynamics, loadings = lagged @ np.linalg.inv(own[:-1].sum(axis=0)), values.T @ mean @ np.linalg.inv(own.sum(axis=0))
    model, trials = setting(values, 2, free=["emission"], fixed={"emission_offset": 0})
    new = model.em(trials, steps=1, **p).parameters
    for name, expected in {
        "initial_mean": mean[0],
        "initial_covariance": covariance[0, :, 0],
        "transition": dynamics,
        "transition_covariance": (own[1:].sum(axis=0) - dynamics @ lagged.T) / 11,
        "emission": loadings,
        "emission_covariance": (values.T @ values - loadings @ mean.T @ values) / 12,
    }.items():
        np.testing.assert_allclose(new[name], expected, atol=1e-8, err_msg=name)


def assert_climbs(model, trials, start):
    """Measured apart from EM's own record."""
    levels = [model.log_likelihood(trials, **start).sum()]
    for _ in range(6):
        start = model.em(trials, steps=1, **start).parameters
        levels.append(model.log_likelihood(trials, **start).sum())
    assert levels[1] > levels[0] and (np.diff(levels) > -1e-10).all()
    return start


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), stationary=st.booleans())
def test_every_step_climbs_and_zeros_stay_zero(family, seed, stationary):
    rng = np.random.default_rng(seed)
    options, columns, emission, _ = case(family, 2, 60, rng)
    chain = random_chain(2, rng, zeros=not stationary)
    model = tw.model("hmm", initial="stationary" if stationary else "free", **options)
    end = assert_climbs(model, tw.read_trials(pd.DataFrame(columns)), emission | dict(list(chain.items())[stationary:]))
    for name in chain.keys() & end.keys():
        np.testing.assert_array_equal(end[name] == 0, chain[name] == 0)


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), diffuse=st.booleans(), diagonal=st.booleans())
def test_every_kalman_step_climbs(seed, diffuse, diagonal):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((60, 3)) < 0.2, np.nan, rng.normal(size=(60, 3)))
    p = system(rng, 2, 3, correlated=not diagonal, diffuse=diffuse)
    fixed = {"transition[0,1]": p["transition"][0, 1], "transition_covariance[1,1]": p["transition_covariance"][1, 1]}
    options = {
        "free": ["emission", "transition_offset", "emission_offset"],
        "diagonal": ["emission_covariance"] * diagonal,
    }
    end = assert_climbs(*setting(values, 2, diffuse, fixed=fixed, **options), p)
    assert [end["transition"][0, 1], end["transition_covariance"][1, 1]] == list(fixed.values())


TRUTHS = {
    "gaussian": {"mean": [0, 3], "sd": [1, 0.5]},
    "poisson": {"rate": [1, 6]},
    "categorical": {"probabilities": [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]]},
    "mixture": {"mean": [[-6, 0], [3, 9]], "sd": 0.7, "proportions": [[0.3, 0.7], [0.5, 0.5]]},
    "autoregressive": {"intercept": [-1, 1], "coefficients": [0.8, -0.5], "sd": [0.5, 1]},
    "logistic": {"weights": [[1, -2], [-1, 3]]},
}


@pytest.mark.parametrize("family", TRUTHS)
def test_simulated_parameters_are_recovered(family):
    model = tw.model("hmm", emission=family, observed="y", covariates=["x"] * (family == "logistic"))
    design = pd.DataFrame({"x": np.random.default_rng(0).normal(size=4000)})
    table = model.simulate(design, seed=1, **STICKY, **TRUTHS[family])
    fit = tw.fit(model, table, method="mle", seed=0)
    gain = fit.log_likelihood - model.log_likelihood(table, **STICKY, **TRUTHS[family]).sum()
    assert fit.converged and 0 < 2 * gain < stats.chi2.ppf(0.999, len(fit.design.parameters))
    assert (fit.viterbi() == table.state).mean() > 0.8


def test_a_linear_system_is_recovered():
    truth = {
        "transition": [[0.9, -0.3], [0.3, 0.8]],
        "transition_covariance": [0.5, 0.2],
        "emission": [[1, 0], [0, 1], [2, -1]],
    }
    truth |= {
        "emission_offset": [5, 0, -5],
        "emission_covariance": [0.3, 0.5, 1],
        "initial_mean": [0, 0],
        "initial_covariance": 1,
    }
    model = tw.model("lds", states=2, observed="a,b,c", diagonal="emission_covariance")
    table = model.simulate([400] * 3, seed=0, **truth)
    best = maximum(model, table)
    assert best.converged and 0 < best.log_likelihood - model.log_likelihood(table, **truth).sum() < 25
    assert best.values["transition[0,1]"] == pytest.approx(-0.3, abs=0.05)


def test_left_to_right_with_a_largest_jump():
    values = np.random.default_rng(0).normal(np.repeat([5.0, 0, 10, 3], 40))
    model = tw.model("hmm", states=4, topology="left-to-right", largest_jump=1)
    fit = tw.fit(model, pd.DataFrame({"y": values}), method="mle", seed=0)
    transition = fit.idata.posterior["transition"].to_numpy()[0, 0]
    np.testing.assert_array_equal(transition > 0, np.eye(4) + np.eye(4, k=1) > 0)
    assert (fit.viterbi() == np.repeat(range(4), 40)).mean() > 0.98


def test_a_state_never_visited_keeps_its_parameters():
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=100)})
    climb = tw.model("hmm").em(table, **STICKY, mean=[1, 1e4], sd=1)
    assert climb.parameters["mean"] == pytest.approx([table.y.mean(), 1e4])
    assert climb.parameters["transition"][1] == pytest.approx(STICKY["transition"][1])
    assert climb.log_likelihoods[-1] == pytest.approx(
        stats.norm.logpdf(table.y, table.y.mean(), table.y.std(ddof=0)).sum()
    )


@pytest.mark.parametrize("values", [[3.0] * 30, [0.0] * 30, [3.0]])
def test_constant_data(values):
    def collapses(name):
        with warnings.catch_warnings(action="ignore"):
            return "collapsed" in " ".join(tw.fit(name, pd.DataFrame({"y": values}), "mle", seed=0).problems)

    assert collapses("hmm")
    best = maximum(tw.model("hmm"), pd.DataFrame({"y": values}))
    assert min(abs(best.values[f"mean[{k}]"] - values[0]) for k in (0, 1)) < 1e-9
    assert maximum(
        tw.model("hmm", emission="categorical"), pd.DataFrame({"y": values})
    ).log_likelihood == pytest.approx(0, abs=1e-6)
    counts = maximum(tw.model("hmm", emission="poisson"), pd.DataFrame({"y": values}))
    assert counts.log_likelihood == pytest.approx(stats.poisson.logpmf(values, values[0]).sum(), abs=1e-6)
    assert collapses("lds") == (len(values) > 1)  # one row has no step to collapse


@pytest.mark.parametrize("distance", [45, 1e6])
def test_an_outlier_leaves_the_other_states_alone(distance):
    table = tw.model("hmm").simulate(400, seed=0, **STICKY, mean=[0, 5], sd=1)[["y"]]
    table.loc[200, "y"] = distance
    best = maximum(tw.model("hmm", states=3), table)
    assert [best.values[name] for name in ("mean[0]", "mean[1]", "sd[0]", "sd[1]")] == pytest.approx(
        [0, 5, 1, 1], abs=0.2
    )


def test_the_fit_does_not_depend_on_the_unit():
    truth = {
        "transition": 0.8,
        "transition_covariance": 1,
        "emission_covariance": 0.5,
        "initial_mean": 0,
        "initial_covariance": 1,
    }
    table = tw.model("lds").simulate(200, seed=0, **truth)[["y"]]
    for name in ("lds", "hmm"):
        plain, tiny = (maximum(tw.model(name), table * factor + offset) for factor, offset in ((1, 0), (1e-6, 1e-3)))
        assert tiny.log_likelihood + 200 * np.log(1e-6) == pytest.approx(plain.log_likelihood, abs=1e-3)


def test_the_first_row_of_a_random_walk_earns_no_unbounded_density():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)).cumsum(axis=0), columns=["a", "b"])
    model = tw.model("lds", states=2, observed="a,b")
    pointwise = model.log_likelihood(table, **maximum(model, table).values)
    assert pointwise[0] < pointwise[1:].mean() + 10
