import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from trialwise.parameters.declarations import Draws

Q = {"alpha": 0.3, "forgetting": 0.1, "beta": 3.0, "stickiness": 0.5}
COIN = Q | {"beta": 0, "stickiness": 0}


def test_simulated_choices_follow_the_likelihoods_probabilities():
    model, values = (
        tw.model("recu"),
        {"alpha": 0.5, "volatility": 0.4, "beta": 4, "info_weight": 2, "drift": 0.4, "bias": 0.3},
    )
    table = model.simulate(tw.tasks.wandering(200), subjects=300, seed=1, **values)
    chosen, right = np.exp(model.log_likelihood(table, **values)), (table["choice"] == "right").to_numpy()
    bins = pd.DataFrame({"predicted": np.where(right, chosen, 1 - chosen), "right": right})
    means = bins.groupby(pd.qcut(bins["predicted"], 8)).mean()
    np.testing.assert_allclose(means["right"], means["predicted"], atol=0.02)
    assert table.groupby("subject")["info_weight"].diff().std() == pytest.approx(0.4, rel=0.02)


def test_baited_arms_pay_what_has_gathered_and_are_recognised():
    task = tw.tasks.constant([0.3, 0.1], 2000, baited=True)
    table = tw.model("q-learning").simulate(task, subjects=30, seed=2, **COIN)
    waited = table.groupby(["subject", "choice"])["trial"].diff()
    rates = table[table["choice"] == "left"].groupby(waited)["reward"].mean()
    np.testing.assert_allclose(rates[[1.0, 2.0, 3.0]], 1 - 0.7 ** np.arange(1, 4), atol=0.025)
    assert tw.tasks.from_trials(table).baited
    plain = tw.model("q-learning").simulate(tw.tasks.constant([0.3, 0.1], 2000), seed=2, **COIN)
    assert not tw.tasks.from_trials(plain).baited


def test_schedules():
    np.testing.assert_array_equal(
        tw.tasks.blocks([0.9, 0.1], 7, [2, 3]).offers[:, 0], [0.9, 0.9, 0.1, 0.1, 0.1, 0.9, 0.9]
    )
    np.testing.assert_allclose(tw.tasks.cosine(100, period=50).offers.sum(axis=1), 1)
    odds = np.log(1 / tw.tasks.wandering(20_000).offers[:, 0] - 1)
    assert np.std(odds[1:] - 0.99 * odds[:-1]) == pytest.approx(0.15, rel=0.03)


def test_points_are_paid_in_the_tasks_units():
    table = tw.model("q-learning").simulate(tw.tasks.points([10, 50, 90], noise=4, trials=3000), seed=1, **COIN)
    paid = table.groupby("choice")["reward"]
    np.testing.assert_allclose(paid.mean(), [10, 50, 90], atol=0.5)
    np.testing.assert_allclose(paid.std(), 4, rtol=0.1)


def test_a_tables_own_task_keeps_its_forced_and_missed_trials_and_reward_levels():
    model = tw.model("q-learning")
    table = model.simulate(tw.tasks.blocks(trials=60, sessions=2), subjects=2, seed=3, **Q)
    table = table.assign(forced=table["trial"] % 5 == 0, reward=table["reward"] * 2 - 1)
    table.loc[table["trial"] == 7, "choice"] = np.nan
    trials = tw.read_trials(table)
    (again,) = model.replicate(trials, Draws.single(COIN | {"bias": 0}), np.random.default_rng(0))
    kept = trials.forced | (trials.choice < 0)
    np.testing.assert_array_equal(again.choice[kept], trials.choice[kept])
    assert 0.3 < (again.choice != trials.choice)[~kept].mean() < 0.7
    assert set(again.reward[again.choice >= 0]) == {-1, 1}


def test_the_same_seed_gives_the_same_table_and_subjects_may_differ():
    values = COIN | {"bias": [[-30], [30]]}
    first, second = (tw.model("q-learning").simulate(tw.tasks.blocks(trials=40), 2, 5, **values) for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert list(first["choice"]) == ["left"] * 40 + ["right"] * 40


def test_a_late_subject_is_paid_as_an_early_one():
    played = tw.model("biased-coin").simulate(tw.tasks.constant([0.5, 0.5], 1000, sessions=1100), seed=1).tail(40_000)
    assert (played["choice"] == "left").mean() == pytest.approx(0.5, abs=0.01)
    assert played.groupby("choice")["reward"].mean().to_numpy() == pytest.approx(0.5, abs=0.015)


def test_points_are_scaled_alike_in_simulation_and_in_a_fit():
    model, agent = tw.model("rescorla-wagner"), {"alpha": 0.3, "beta": 4.0}
    played = model.simulate(tw.tasks.points([1, -1], noise=5, trials=200, sessions=10), seed=1, **agent)
    chance = np.where(
        played["choice"] == "right", played["choice_probability_right"], 1 - played["choice_probability_right"]
    )
    np.testing.assert_allclose(np.exp(model.log_likelihood(played, **agent)), chance)
