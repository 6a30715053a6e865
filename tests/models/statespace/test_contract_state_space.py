"""The contract's clauses that apply to chains and linear systems. They have no arms, and a gap is a step in time."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import trialwise as tw
from trialwise.models.registry import AGENTS, MODELS

CHAIN = {"initial": [0.3, 0.7], "transition": [[0.9, 0.1], [0.25, 0.75]]}
LEVEL = {"transition": [[0.8]], "transition_covariance": [[0.5]], "emission_covariance": [[1.5]]}
START = {
    "initial_mean": [0.0],
    "initial_covariance": [[1.0]],
    "transition_offset": [0.0],
    "emission_offset": [0.0],
    "emission": [[1.0]],
}
# Options, true values, and a first observation with its density worked out by hand.
CASES = {
    "markov": ({}, CHAIN, [1, 0], 0.7 * 0.25),
    "hmm": (
        {"emission": "poisson"},
        CHAIN | {"rate": [1.0, 4.0]},
        [0, 0],
        0.3 / np.e * (0.9 / np.e + 0.1 / np.e**4) + 0.7 / np.e**4 * (0.25 / np.e + 0.75 / np.e**4),
    ),
    "lds": ({"fixed": START}, LEVEL, [1, 0], stats.multivariate_normal.pdf([1, 0], cov=[[2.5, 0.8], [0.8, 2.64]])),
}
every_model = pytest.mark.parametrize("name", [name for name in MODELS if name not in AGENTS])


def build(name):
    return tw.model(name, observed="x", **CASES[name][0]), CASES[name][1]


@functools.cache
def simulated(name):
    model, truth = build(name)
    return tw.read_trials(model.simulate([100] * 100, seed=1, **truth))


@every_model
def test_worked_case(name):
    (model, truth), (_, _, observed, density) = build(name), CASES[name]
    assert model.log_likelihood(pd.DataFrame({"x": observed}), **truth).sum() == pytest.approx(np.log(density))


@every_model
def test_the_gradient_equals_finite_differences(name):
    trials = simulated(name)
    model = build(name)[0].for_table(trials)
    likelihood = model.likelihood(trials)
    free = model.free_parameters(trials)
    values = likelihood.pack(
        {n: p.link.inverse(p.prior.quantile(0.4 + 0.04 * i)) for i, (n, p) in enumerate(free.items())}
    )
    change = 1e-6 * np.random.default_rng(0).normal(size=len(values))
    difference = (likelihood(values + change)[0].sum() - likelihood(values - change)[0].sum()) / 2
    assert likelihood(values)[1] @ change == pytest.approx(difference, rel=1e-4)


@every_model
def test_the_simulator_draws_what_the_likelihood_expects(name):
    # Over a model's own draws, the likelihood ratio of any other model averages 1.
    model, truth = build(name)
    other = truth | {"transition": 0.9 * np.array(truth["transition"]) + 0.05}
    table = model.simulate(3, subjects=20_000, seed=2, **truth)
    ratios = np.exp(
        (model.log_likelihood(table, **other) - model.log_likelihood(table, **truth)).reshape(-1, 3).sum(axis=1)
    )
    assert abs(ratios.mean() - 1) < 3.5 * stats.sem(ratios)


@every_model
def test_empty_rows_at_the_end_change_nothing(name):
    model, truth = build(name)
    found = model.log_likelihood(pd.DataFrame({"trial": range(5), "x": [0, 1, 1, None, None]}), **truth)
    np.testing.assert_allclose(found, [*model.log_likelihood(pd.DataFrame({"x": [0, 1, 1]}), **truth), 0, 0])


@every_model
def test_parameters_are_recovered_saved_and_loaded(name, tmp_path):
    model, truth = build(name)
    fit = tw.fit(model, simulated(name), method="mle", seed=1)
    fit.save(tmp_path / "fit")
    loaded = tw.load_fit(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert type(loaded.model) is type(model)
    for parameter in truth.keys() - {"initial"}:
        found = loaded.summary().set_index("parameter")["mean"].filter(regex=rf"^{parameter}\[")
        np.testing.assert_allclose(found, np.ravel(truth[parameter]), rtol=0.15)
