import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, log_expit, logsumexp
from statespace_oracles import Paths, assert_gradient, log, log_forward_backward, normal_density

from trialwise.data import read_trials
from trialwise.models.statespace import HiddenMarkov

STICKY = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
FAMILIES = ["gaussian", "correlated", "poisson", "categorical", "mixture", "autoregressive", "logistic", "several"]


def case(family, states, rows, rng):
    """Options, columns with gaps, parameters, and each row's log density in each state."""

    def gaps(values):
        return np.where(rng.random(values.shape) < 0.2, np.nan, values)

    def covariances(*shape):
        roots = rng.normal(size=(*shape, 2, 2))
        return roots @ roots.swapaxes(-1, -2) + 0.3 * np.eye(2)

    pair, each = gaps(rng.normal(size=(rows, 2))), range(states)
    two = {"observed": ["a", "b"]}, {"a": pair[:, 0], "b": pair[:, 1]}
    match family:
        case "gaussian":
            p = {"mean": rng.normal(size=states), "sd": rng.uniform(0.5, 2, states)}
            return {"observed": "a"}, {"a": pair[:, 0]}, p, np.nan_to_num(stats.norm.logpdf(pair[:, :1], *p.values()))
        case "correlated":
            p = {"mean": rng.normal(size=(states, 2)), "covariance": covariances(states)}
            return (
                *two,
                p,
                np.array([[normal_density(x, p["mean"][k], p["covariance"][k]) for k in each] for x in pair]),
            )
        case "poisson":
            counts, rate = gaps(rng.poisson(2, (rows, 2))), rng.uniform(0.5, 4, (states, 2))
            evidence = np.nansum(stats.poisson.logpmf(counts[:, None], rate), axis=2)
            return (
                {"observed": "m,n", "emission": family},
                dict(zip("mn", counts.T, strict=True)),
                {"rate": rate},
                evidence,
            )
        case "categorical":
            codes, table = rng.integers(4, size=rows), rng.dirichlet(np.ones(3), states)
            options = {"observed": "c", "emission": family, "levels": ["x", "y", "z"]}
            evidence = np.vstack([np.log(table.T), np.zeros(states)])[codes]
            return options, {"c": np.array(["x", "y", "z", None])[codes]}, {"probabilities": table}, evidence
        case "mixture":
            mean, covariance, share = (
                rng.normal(size=(states, 3, 2)),
                covariances(states, 3),
                rng.dirichlet([2] * 3, states),
            )
            parts = [[[normal_density(x, mean[k, c], covariance[k, c]) for c in range(3)] for k in each] for x in pair]
            p = {"mean": mean, "covariance": covariance, "proportions": share}
            return two[0] | {"emission": family, "components": 3}, two[1], p, logsumexp(parts + np.log(share), axis=2)
        case "autoregressive":
            pair[1:] = rng.normal(size=(rows - 1, 2))
            pair[-1, 0] = np.nan
            p = {"intercept": rng.normal(size=(states, 2)), "covariance": covariances(states)}
            p["coefficients"], evidence = rng.normal(size=(states, 2, 2, 2)), np.zeros((rows, states))
            for t, k in np.ndindex(rows, states):
                mean = p["intercept"][k] + sum(p["coefficients"][k, lag] @ pair[(t - lag - 1) % rows] for lag in (0, 1))
                if t >= 2 and np.isfinite(mean).all():
                    evidence[t, k] = normal_density(pair[t], mean, p["covariance"][k])
            return two[0] | {"emission": family, "lags": 2}, {"a": pair[:, 0], "b": pair[:, 1]}, p, evidence
        case "logistic":
            x, y, weights = rng.normal(size=rows), gaps(rng.integers(2, size=rows)), rng.normal(size=(states, 2))
            evidence = np.nan_to_num(
                stats.bernoulli.logpmf(y[:, None], expit(weights[:, 0] + x[:, None] * weights[:, 1]))
            )
            return (
                {"observed": "y", "emission": family, "covariates": "x"},
                {"x": x, "y": y},
                {"weights": weights},
                evidence,
            )
    first, second = case("gaussian", states, rows, rng), case("categorical", states, rows, rng)
    options = {"emission": {"a": "gaussian", "c": "categorical"}, "levels": {"c": ["x", "y", "z"]}}
    return options, first[1] | second[1], first[2] | second[2], first[3] + second[3]


def random_chain(states, rng, zeros=False):
    weights = rng.gamma(1, size=(states + 1, states)) * (rng.random((states + 1, states)) > 0.4 * zeros)
    weights[np.arange(states + 1), rng.integers(states, size=states + 1)] += 0.1
    weights /= weights.sum(axis=1, keepdims=True)
    return {"initial": weights[0], "transition": weights[1:]}


def assert_agrees(model, table, parameters, expected, rows=slice(None)):
    for method, answer in (
        (model.log_likelihood, expected.pointwise),
        (model.filter, expected.filtered),
        (model.smooth, expected.smoothed),
        (model.pair_posteriors, expected.pairs),
    ):
        np.testing.assert_allclose(method(table, **parameters)[rows], answer, atol=1e-10, err_msg=method.__name__)
    assert expected.probability(model.viterbi(table, **parameters)[rows]) == pytest.approx(expected.posterior.max())


@pytest.mark.parametrize("family", FAMILIES)
@given(seed=st.integers(0, 10**6), states=st.integers(1, 3), rows=st.integers(1, 6), zeros=st.booleans())
def test_agrees_with_every_path(family, seed, states, rows, zeros):
    rng = np.random.default_rng(seed)
    options, columns, emission, evidence = case(family, states, rows, rng)
    chain = random_chain(states, rng, zeros)
    trials = read_trials(pd.DataFrame(columns).assign(trial=range(rows)))
    assert_agrees(HiddenMarkov(states=states, **options), trials, chain | emission, Paths(*chain.values(), evidence))


@pytest.mark.parametrize("slope", [2.0, 90.0, 400.0])
def test_a_choice_too_unlikely_for_a_float_keeps_its_log_probability(slope):
    x, y = np.array([0.1, 3.0, -0.2, -3.0]), np.array([1, 0, 0, 0])
    weights = np.array([[0.5, slope], [-1.0, 1.01 * slope]])
    evidence = log_expit((2 * y[:, None] - 1) * (weights[:, 0] + x[:, None] * weights[:, 1]))
    model = HiddenMarkov(observed="y", emission="logistic", covariates="x")
    expected = Paths(*STICKY.values(), evidence)
    assert_agrees(model, read_trials(pd.DataFrame({"x": x, "y": y})), STICKY | {"weights": weights}, expected)


def test_ragged_shuffled_sequences_with_parameters_for_each_row():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 7, 40)
    table = pd.DataFrame(
        {"session": np.repeat(range(40), lengths), "trial": np.concatenate(list(map(np.arange, lengths)))}
    )
    table = table.assign(y=rng.normal(size=len(table))).sample(frac=1, random_state=0).reset_index(drop=True)
    transition, mean = rng.dirichlet([1, 1], (len(table), 2)), rng.normal(size=(len(table), 2))
    parameters, trials = {"initial": [0.3, 0.7], "transition": transition, "mean": mean, "sd": 1}, read_trials(table)
    for _, own in table.sort_values("trial").groupby("session"):
        expected = Paths(
            [0.3, 0.7], transition[own.index], stats.norm.logpdf(own.y.to_numpy()[:, None], mean[own.index])
        )
        assert_agrees(HiddenMarkov(), trials, parameters, expected, own.index)


def assert_exact_on_long(values, initial, transition, mean, sd=1.0):
    model, table = HiddenMarkov(states=len(mean)), read_trials(pd.DataFrame({"y": values}))
    parameters = {"initial": initial, "transition": transition, "mean": mean, "sd": sd}
    evidence = np.nan_to_num(stats.norm.logpdf(values[:, None], mean, sd))
    shift = evidence.max(axis=1, keepdims=True)
    total, smoothed, best = log_forward_backward(initial, transition, evidence - shift)
    assert (model.log_likelihood(table, **parameters) - shift[:, 0]).sum() == pytest.approx(
        total, rel=1e-10, abs=1e-15 * abs(shift).max() + 1e-8
    )
    np.testing.assert_allclose(model.smooth(table, **parameters), smoothed, atol=1e-8)
    pairs = model.pair_posteriors(table, **parameters)[1:]
    np.testing.assert_allclose([pairs.sum(axis=2), pairs.sum(axis=1)], [smoothed[:-1], smoothed[1:]], atol=1e-8)
    path = model.viterbi(table, **parameters)
    joint = log(initial)[path[0]] + log(transition)[path[:-1], path[1:]].sum()
    assert joint + (evidence - shift)[np.arange(len(path)), path].sum() == pytest.approx(best, rel=1e-12)


@given(
    seed=st.integers(0, 10**6), rows=st.integers(250, 700), zeros=st.booleans(), staying=st.sampled_from([0, 0.9999])
)
def test_a_sequence_cut_into_lanes_is_exact_however_slowly_it_forgets(seed, rows, zeros, staying):
    rng = np.random.default_rng(seed)
    chain, values = random_chain(3, rng, zeros), np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows))
    transition = staying * np.eye(3) + (1 - staying) * chain["transition"]
    assert_exact_on_long(values, chain["initial"], transition, rng.normal(size=3) * rng.choice([0.05, 2]))


@pytest.mark.parametrize("length", [20, 400])
@pytest.mark.parametrize("back", [0.0, 1e-200])
def test_left_to_right_data_that_return_to_the_first_state(length, back):
    means = np.repeat([0.0, 10, 20, 0, 0, 0, 0, 0, 0], length)
    values = np.random.default_rng(0).normal(means)
    assert_exact_on_long(values, [1, 0, 0], [[0.9, 0.1, 0], [back, 0.9, 0.1], [back, 0, 1]], [0.0, 10, 20])


@pytest.mark.parametrize("distance", [45, 1e6])
@pytest.mark.parametrize("place", [0, 30])
def test_an_outlier(distance, place):
    values = np.random.default_rng(0).normal(size=60)
    values[place] = distance
    assert_exact_on_long(values, **STICKY, mean=[0.0, 1.0])


def test_an_outlier_that_only_an_impossible_start_could_explain():
    values = np.array([100.0, 0.0, 100.0])
    assert_exact_on_long(values, [1, 0], STICKY["transition"], [0.0, 100.0])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("initial", ["free", "stationary"])
def test_gradient(family, initial):
    rng = np.random.default_rng(1)
    options, columns, _, _ = case(family, 3, 330, rng)
    trials = read_trials(pd.DataFrame(columns).assign(session=np.repeat([1, 2, 3], [300, 29, 1])))
    model = HiddenMarkov(states=3, initial=initial, fixed={"transition[0,2]": 0.1}, **options)
    names = list(model.free_parameters(trials))
    assert_gradient(model, trials, rng)
    assert_gradient(model, trials, rng, per_trial=[*names[-1::-3], "transition[1,0]"])


def test_gradient_with_zeros_and_a_partly_fixed_covariance():
    rng = np.random.default_rng(2)
    trials = read_trials(pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc")))
    fixed = {"covariance[0,c,b]": 0.05, "sd[1,a]": 2.0, "initial": [1, 0, 0]}
    assert_gradient(HiddenMarkov(states=3, observed="a,b,c", topology="left-to-right", fixed=fixed), trials, rng)


def test_drawn_paths_have_their_posterior_probabilities():
    rng = np.random.default_rng(3)
    options, columns, emission, evidence = case("gaussian", 3, 4, rng)
    chain = random_chain(3, rng, zeros=True)
    paths = HiddenMarkov(states=3, **options).draw_paths(
        pd.DataFrame(columns), draws=20_000, seed=0, **chain, **emission
    )
    shares = np.bincount(np.ravel_multi_index(paths.T, (3,) * 4), minlength=81) / len(paths)
    expected = Paths(*chain.values(), evidence).posterior
    assert (abs(shares - expected) <= 4.5 * np.sqrt(expected / len(paths))).all()


def test_paths_drawn_in_lanes_join_up():
    model, parameters = (
        HiddenMarkov(),
        {"initial": [0.5, 0.5], "transition": [[0.99, 0.01], [0.02, 0.98]], "mean": [0, 0.3], "sd": 1},
    )
    table = read_trials(model.simulate(320, seed=0, **parameters).drop(columns="state"))
    paths = model.draw_paths(table, draws=3000, seed=0, **parameters)
    moves = ((paths[:, :-1] == 0) & (paths[:, 1:] == 1)).mean(axis=0)
    np.testing.assert_allclose(moves, model.pair_posteriors(table, **parameters)[1:, 0, 1], atol=0.008)
    np.testing.assert_allclose(paths.mean(axis=0), model.smooth(table, **parameters)[:, 1], atol=0.04)


def test_a_second_viterbi_leaves_the_first_alone():
    trials, model = read_trials(pd.DataFrame({"y": [0.0, 0.0, 9.0]})), HiddenMarkov()
    first, second = (model.viterbi(trials, **STICKY, mean=np.array(mean), sd=1) for mean in ([0, 9], [9, 0]))
    assert (first.tolist(), second.tolist()) == ([0, 0, 1], [1, 1, 0])


def test_an_edited_table_is_read_again():
    trials, model = read_trials(pd.DataFrame({"y": [0.0, 1.0]})), HiddenMarkov(states=1)
    model.log_likelihood(trials, mean=0, sd=1)
    trials.table.loc[1, "y"] = 2.0
    np.testing.assert_allclose(model.log_likelihood(trials, mean=0, sd=1), stats.norm.logpdf([0, 2]))


def test_stationary_start_is_the_leading_eigenvector():
    rng = np.random.default_rng(4)
    options, columns, emission, evidence = case("gaussian", 3, 5, rng)
    transition = random_chain(3, rng)["transition"]
    expected = Paths(np.linalg.matrix_power(transition, 500)[0], transition, evidence)
    model = HiddenMarkov(states=3, initial="stationary", **options)
    assert_agrees(model, pd.DataFrame(columns), emission | {"transition": transition}, expected)
