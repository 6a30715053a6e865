import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statespace_oracles import assert_gradient

from trialwise.data import read_trials
from trialwise.models.statespace import Markov
from trialwise.parameters.declarations import Draws


def every_sequence(length, initial, transition):
    """Each sequence of at least this length, with its probability."""
    order, levels = initial.ndim, transition.shape[-1]
    sequences = list(itertools.product(range(levels), repeat=max(length, order)))
    moves = [[transition[each[t - order : t + 1]] for t in range(order, length)] for each in sequences]
    return np.array(sequences)[:, :length], np.array([initial[each[:order]] for each in sequences]) * np.prod(
        moves, axis=1
    )


def example(seed, order, length, levels=3):
    rng = np.random.default_rng(seed)
    initial = rng.dirichlet(np.ones(levels**order)).reshape((levels,) * order)
    symbols = np.where(rng.random(length) < 0.4, np.nan, rng.integers(levels, size=length))
    parameters = {"initial": initial, "transition": rng.dirichlet(np.ones(levels), (levels,) * order)}
    return read_trials(pd.DataFrame({"trial": range(length), "y": symbols})), symbols, parameters


@settings(max_examples=80)
@given(seed=st.integers(0, 10**6), order=st.integers(0, 3), length=st.integers(1, 6))
def test_agrees_with_every_way_to_fill_the_gaps(seed, order, length):
    trials, symbols, parameters = example(seed, order, length)
    sequences, chances = every_sequence(length, *parameters.values())
    agreeing = chances[:, None] * ((sequences == symbols) | np.isnan(symbols)).cumprod(axis=1)
    weights, indicator, model = agreeing / agreeing.sum(axis=0), np.eye(3)[sequences], Markov(order=order)
    pairs = np.einsum("s,stj,stk->tjk", weights[:, -1], indicator[:, :-1], indicator[:, 1:])
    for result, expected in (
        (model.log_likelihood(trials, **parameters), np.diff(np.log(agreeing.sum(axis=0)), prepend=0)),
        (model.filter(trials, **parameters), np.einsum("st,stk->tk", weights, indicator)),
        (model.smooth(trials, **parameters), np.einsum("s,stk->tk", weights[:, -1], indicator)),
        (model.pair_posteriors(trials, **parameters)[1:], pairs),
    ):
        np.testing.assert_allclose(result, expected, atol=1e-12)
    if length >= order:
        np.testing.assert_array_equal(model.viterbi(trials, **parameters), sequences[weights[:, -1].argmax()])


def test_draws_simulations_and_forecasts_follow_the_chain():
    trials, symbols, parameters = example(5, 2, 5, levels=2)
    model, (sequences, chances) = Markov(order=2), every_sequence(5, *parameters.values())
    assert 2 <= np.isnan(symbols).sum() < 5
    posterior = chances * ((sequences == symbols) | np.isnan(symbols)).all(axis=1)
    for paths, expected in (
        (model.draw_paths(trials, draws=20_000, seed=0, **parameters), posterior / posterior.sum()),
        (model.simulate([5] * 20_000, seed=0, **parameters).y.to_numpy().reshape(-1, 5), chances),
    ):
        shares = np.bincount(np.ravel_multi_index(paths.T, (2,) * 5), minlength=32) / len(paths)
        assert (abs(shares - expected) <= 4.5 * np.sqrt(expected / len(paths))).all()
    longer, chances = every_sequence(7, *parameters.values())
    weights = chances * ((longer[:, :5] == symbols) | np.isnan(symbols)).all(axis=1)
    np.testing.assert_allclose(
        model.forecast(trials, steps=2, **parameters).probability_1, weights @ longer[:, 5:] / weights.sum()
    )
    before = np.hstack(
        [np.ones((len(longer), 1)), ((longer[:, :4] == symbols[:4]) | np.isnan(symbols[:4])).cumprod(axis=1)]
    )
    expected = chances @ (before * longer[:, :5]) / (chances @ before)
    predicted = Markov(order=2, fixed=parameters).predict(trials, Draws.of({}, 20_000), np.random.default_rng(0))
    np.testing.assert_allclose(predicted.mean(axis=1), expected, atol=0.015)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("initial", ["free", "stationary"])
def test_gradient(order, initial):
    trials, model = example(0, order, 80)[0], Markov(order=order, initial=initial)
    assert_gradient(model, trials, np.random.default_rng(0), per_trial=list(model.free_parameters(trials))[-1:])


def test_the_maximum_of_complete_data_is_the_table_of_counts():
    table = pd.DataFrame({"choice": np.random.default_rng(0).choice(["left", "right"], 500, p=[0.3, 0.7])})
    counts = pd.crosstab([table.choice.shift(2), table.choice.shift(1)], table.choice).to_numpy()
    best = Markov(order=2).maximise(read_trials(table), np.random.default_rng(0))
    assert best.log_likelihood == pytest.approx((counts * np.log(counts / counts.sum(axis=1, keepdims=True))).sum())


@pytest.mark.parametrize("arms", [["right", "left"], [0, 1, 2]])
@pytest.mark.parametrize("subjects", [1, 2])
def test_a_simulation_keeps_how_its_table_was_read(arms, subjects):
    table = {"side": arms * 2, "ses": np.arange(2 * len(arms)) % 2}
    trials = read_trials(table, choice="side", arms=arms, session=False)
    first_arm, onwards = np.eye(len(arms))[0], np.roll(np.eye(len(arms)), 1, axis=1)
    simulated = Markov().simulate(trials, subjects=subjects, initial=first_arm, transition=onwards)
    assert simulated["choice"].tolist() == arms * 2 * subjects
