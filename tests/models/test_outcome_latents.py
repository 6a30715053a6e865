"""Latents at the outcome, against plain loops and numerical integrals."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plain_agents import random_table
from scipy import integrate, stats

import trialwise as tw

COMMON = ["chosen_value", "unchosen_value", "prediction_error"]


def delta_rule(table, alpha, forgetting=0.0, start=0.0, options=None):
    """In the table's own units. `options` gives what is on offer on each row; by default the arms."""
    result = np.full((len(table), 3), np.nan)
    for _, session in table.groupby("session"):
        value = {}
        for row, choice, reward in zip(session.index, session["choice"], session["reward"], strict=True):
            if pd.isna(choice):
                continue
            offered = options[row] if options else {arm: arm for arm in table["choice"].cat.categories}
            own, others = offered[choice], [option for arm, option in offered.items() if arm != choice]
            held = value.get(own, start)
            result[row] = held, np.mean([value.get(each, start) for each in others] or np.nan), reward - held
            value |= {each: value.get(each, start) * (1 - forgetting) for each in others}
            value[own] = held * (1 - forgetting) if np.isnan(reward) else held + alpha * (reward - held)
    return result


@given(st.integers(0, 1000), st.sampled_from([2, 3]), st.sampled_from([(0, 1), (0, 40), (-5, 20)]))
def test_q_learning_in_the_tables_units_with_misses_forced_trials_and_empty_rewards(seed, arms, levels):
    table = random_table(seed, (20, 15), arms, untidy=True)
    table["reward"] = levels[0] + table["reward"] * (levels[1] - levels[0])
    model, values = tw.model("q-learning"), {"alpha": 0.3, "forgetting": 0.2, "beta": 2.0, "stickiness": 0.5}
    found = model.latents(table, **values)
    assert_allclose(found[COMMON], delta_rule(table, 0.3, 0.2), atol=1e-9)
    is_free = table["choice"].notna() & ~table["forced"]
    assert_allclose(found["choice_surprise"], np.where(is_free, -model.log_likelihood(table, **values), np.nan))


def test_options_on_offer_keep_their_own_values_and_an_absent_arm_does_not_count():
    rng, table = np.random.default_rng(0), random_table(0, (60,), 3)
    options = [dict(zip("abc", rng.permutation(list("vwxyz"))[:3], strict=True)) for _ in table.index]
    for offered, choice in list(zip(options, table["choice"], strict=True))[::3]:
        del offered["a" if choice != "a" else "b"]
    table = table.join(pd.DataFrame(options).add_prefix("offered_"))
    found = tw.model("rescorla-wagner").latents(table, alpha=0.4, beta=1.0)
    assert_allclose(found[COMMON], delta_rule(table, 0.4, options=options), atol=1e-9)


def test_a_cue_with_no_choice_has_the_value_of_the_stimulus():
    table = random_table(1, (30,))
    cues = table.rename(columns={"choice": "stimulus"}).assign(report=np.linspace(0, 1, 30)).drop(columns="forced")
    model = tw.model("rescorla-wagner", response="normal")
    found = model.latents(cues, alpha=0.4, intercept=0, slope=1, report_sd=1)
    assert_allclose(found[["chosen_value", "prediction_error"]], delta_rule(table, 0.4)[:, ::2], atol=1e-9)


def test_learners_of_two_levels_speak_in_those_levels():
    table = random_table(2, (30,))
    table["reward"] = 4 * table["reward"] - 1
    found = tw.model("rflr").latents(table, beta=1.7, tau=3.0)
    rate = 1 - np.exp(-1 / 3)
    assert_allclose(found[COMMON], delta_rule(table.assign(reward=table["reward"] + 1), rate, rate) - [1, 1, 0])


class Named(tw.Agent):
    """Its value goes by another name, beside a habit and a count of wins."""

    alpha = tw.Rate("learning rate")

    def start(self, p):
        return tw.State(habit=p.each_arm(0.0), wins=p.each_arm(0.0), q=p.each_arm(0.0))

    def preference(self, state, p):
        return state.q + state.habit

    def learn(self, state, p, chosen, reward):
        q = state.q + p.alpha * chosen * (reward - state.q)
        return tw.State(habit=chosen, wins=state.wins + chosen * reward, q=q)


class Counts(Named):
    def learn(self, state, p, chosen, reward):
        return tw.State(wins=state.wins + chosen * reward, habit=state.habit + p.alpha * chosen)


class Says(Counts):
    def expected_reward(self, state, p):
        return state.wins / pt.maximum(state.habit / p.alpha, 1)

    def report_outcome(self, state, p, chosen, reward):
        return {"size": p.reward_unit * abs(reward), "tried": (chosen * state.habit).sum() / p.alpha}


def test_an_own_learners_delta_rule_is_found_and_nothing_else_is_taken_for_one():
    table = random_table(3, (30,), untidy=True)
    assert_allclose(Named().latents(table, alpha=0.3)[COMMON], delta_rule(table, 0.3), atol=1e-9)
    assert Counts().latents(table, alpha=0.3)[COMMON].isna().all(axis=None)


def test_an_own_learner_says_what_it_expects_and_reports_more():
    table = random_table(4, (30,)).assign(reward=np.arange(30.0))
    table.loc[[7, 29], ["choice", "reward"]] = np.nan
    found = Says().latents(table, alpha=0.3)
    tried = table.groupby("choice", observed=True).cumcount()
    earlier = table.groupby("choice", observed=True)["reward"].cumsum() - table["reward"]
    assert_allclose(found["chosen_value"], earlier / tried.clip(1), atol=1e-9)
    assert_allclose(found["tried"], tried)
    assert_allclose(found["size"], table["reward"])


def divergence(new, old):
    return integrate.quad(lambda x: new.pdf(x) * (new.logpdf(x) - old.logpdf(x)), *new.interval(1 - 1e-12))[0]


def one_arm(rewards):
    return tw.read_trials(pd.DataFrame({"choice": "a", "reward": rewards}), arms=["a", "b"])


def test_kalman_gain_uncertainty_and_information():
    rewards, mean, variance = [30.0, -10.0, 50.0], 0.0, 0.1 * 50**2
    found = tw.model("kalman").latents(one_arm(rewards), beta=1.0, diffusion_variance=0.02)
    for reward, row in zip(rewards, found.itertuples(), strict=True):
        gain = variance / (variance + 0.01 * 50**2)
        old, new = (
            stats.norm(mean, variance**0.5),
            stats.norm(mean + gain * (reward - mean), ((1 - gain) * variance) ** 0.5),
        )
        wanted = reward - mean, gain, old.std(), divergence(new, old)
        assert_allclose((row.prediction_error, row.learning_rate, row.chosen_uncertainty, row.information_gain), wanted)
        mean, variance = new.mean(), new.var() + 0.02 * 50**2


def test_beta_bernoulli_gain_uncertainty_and_information():
    rewards, wins, losses = [1, 1, 0, 1], 1, 1
    found = tw.model("beta-bernoulli").latents(one_arm(rewards), beta=1.0, decay=0.0)
    for reward, row in zip(rewards, found.itertuples(), strict=True):
        old = stats.beta(wins, losses)
        wins, losses = wins + reward, losses + 1 - reward
        new = stats.beta(wins, losses)
        wanted = old.mean(), (new.mean() - old.mean()) / (reward - old.mean()), old.std(), divergence(new, old)
        assert_allclose(
            (row.chosen_value, row.learning_rate, row.chosen_uncertainty, row.information_gain), wanted, 1e-6
        )


def test_reversal_belief_expects_what_its_two_arms_pay():
    good, other, rewards, belief = 0.7, 0.1, [1, 0, 0, 1], np.array([0.5, 0.5])
    reliabilities = {"reliability": good / (good + other), "reliability_unrewarded": (1 - other) / (2 - good - other)}
    found = tw.model("reversal-belief").latents(one_arm(rewards), beta=1.0, reversal=0.0, **reliabilities)
    for reward, row in zip(rewards, found.itertuples(), strict=True):
        chances = np.array([good, other])
        joint = belief * (chances if reward else 1 - chances)
        wanted = belief @ chances, np.cov(chances, aweights=belief, ddof=0) ** 0.5, stats.entropy(joint, belief)
        assert_allclose((row.chosen_value, row.chosen_uncertainty, row.information_gain), wanted)
        belief = joint / joint.sum()


@pytest.mark.parametrize("name", ["pearce-hall", "recu-points", "recu-constant"])
def test_the_learning_rate_is_the_step_that_is_taken(name):
    model, trials = tw.model(name), one_arm([1, 0, 0, 1, 1, 0])
    values = dict.fromkeys(model.free_parameters(trials), 0.3) | ({"drift": 0} if name == "recu-points" else {})
    found = model.latents(trials, **values)
    error = trials.reward - found["belief_a"] if name == "recu-constant" else found["prediction_error"]
    moved = found["value_a" if name == "pearce-hall" else "mean_a"].diff()[1:]
    assert_allclose(moved, (found["learning_rate"] * error)[:-1])


@pytest.mark.parametrize("name", ["q-learning", "beta-bernoulli", "kalman"])
def test_a_simulation_holds_the_same_latents_as_its_table_gives(name):
    model = tw.model(name)
    task = tw.tasks.blocks(trials=40) if name != "kalman" else tw.tasks.points([20, 30], noise=9, trials=40)
    values = dict.fromkeys(model.free_parameters(), 0.3)
    table = model.simulate(task, subjects=2, seed=1, **values)
    names = [*COMMON, "choice_surprise"]
    assert_allclose(table[names], model.latents(table, **values)[names], atol=1e-9)
    assert_allclose(table["chosen_value"] + table["prediction_error"], table["reward"], atol=1e-9)
