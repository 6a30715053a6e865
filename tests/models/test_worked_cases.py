"""Each agent on a short history, against arithmetic done by hand from its published equations."""

import itertools
import math
from math import exp, log, sqrt
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from contract_cases import own_cases
from scipy import integrate, stats
from scipy.special import entr, expit

import trialwise as tw
from trialwise.models.registry import AGENTS

# Right pays, right does not, left pays. The last trial's log-odds of right are what is checked.
HISTORY = pd.DataFrame({"choice": ["right", "right", "left", "right"], "reward": [1, 0, 1, 0]})
Q = {"alpha": 0.5, "beta": 2.0}


def log_odds(model, table=HISTORY, **parameters):
    chance = exp(model.log_likelihood(table, **parameters)[-1])
    return log(chance / (1 - chance))


def recu(alpha, volatility, precision0, beta, info_weight, paper=False):
    def entropy(p):
        return entr(p) + entr(1 - p)

    def utility(outcomes):
        mean, precision = 0.0, precision0
        for outcome in outcomes:
            variance = 1 / precision + volatility
            precision = 1 / variance
            if outcome is not None:
                mean += alpha * variance / (1 if paper else 1 + alpha * variance / 4) * (outcome - expit(mean))
                precision += expit(mean) * expit(-mean)
        v, f = 1 / precision + volatility, expit(mean)
        if paper:
            q = f + f * (1 - f) * (1 - 2 * f) * v / 2
            return beta * q + info_weight * (entropy(q) - entropy(f) + f * (1 - f) * (1 + (1 - 2 * f) * mean) * v / 2)
        z = np.linspace(-8, 8, 2001)
        chance = expit(mean + sqrt(v) * z)
        q, noise = (integrate.trapezoid(each * stats.norm.pdf(z), z) for each in (chance, entropy(chance)))
        return beta * q + info_weight * (entropy(q) - noise)

    return utility([1, 0, None]) - utility([None, None, 1])


RECU = {"alpha": 0.3, "volatility": 0.4, "precision0": 0.5, "beta": 2.0, "info_weight": 1.5}
# With both variances 1 the posterior is the mean of a 0 and the payoffs: N(1/3, 1/3) right, and N(1/2, 1/2) left.
KALMAN = {"noise_variance": 1, "prior_variance": 1, "diffusion_variance": 0}
LEAD, BONUS, TOTAL = 1 / 3 - 1 / 2, sqrt(1 / 3) - sqrt(1 / 2), sqrt(1 / 3 + 1 / 2)
RIVALS = {"delta_share": 0.5, "delta_rate": 0.5, "delta_rate_unrewarded": 0.5, "forgetting": 0.2, "drift": 0}
RIVALS |= {"habit": 2, "habit_rate": 0.4}
# The same two posteriors from a first belief of 1/2: N(1/2, 1/3) right, and N(3/4, 1/2) left.
POINTS = {"noise_variance": 1, "precision0": 1, "volatility": 0, "beta": 2, "info_weight": 1.5, "drift": 0}
POINTS_LEAD, POINTS_GAIN = 1 / 2 - 3 / 4, (log(4 / 3) - log(3 / 2)) / 2
CASES = [
    ("biased-coin", {}, {"bias": 0.7}, 0.7),
    ("win-stay-lose-shift", {}, {"noise": 0.2}, log(0.1 / 0.9)),
    (
        "lagged-regression",
        {"lags": 2},
        {"choice_weight": [0.5, 0.3], "reward_weight": [2.0, 7.0]},
        0.3 - (0.5 + 2.0),
    ),
    # Right: 0.5, 0.25, then forgetting. Left: 0.5.
    ("q-learning", {}, Q | {"forgetting": 0.2, "stickiness": 0.3}, 2 * (0.2 - 0.5) - 0.3),
    ("q-drift", {}, Q | {"drift_alpha": 0, "drift_beta": 0}, 2 * (0.125 - 0.5)),
    ("rescorla-wagner", {}, Q, 2 * (0.25 - 0.5)),
    ("q-asymmetric", {}, Q | {"alpha_unrewarded": 0.1, "forgetting": 0.2}, 2 * (0.5 * 0.9 * 0.8 - 0.5)),
    # One value for right, of outcomes +3 and −2: 1.5, −0.25, −0.2. Left: 1.5.
    (
        "q-sensitivity",
        {},
        {"alpha": 0.5, "forgetting": 0.2, "reward_sensitivity": 3, "punishment_sensitivity": 2},
        -0.2 - 1.5,
    ),
    # Right: 0.4, 0.64, 0.384. Left: 0.4.
    ("choice-kernel", {}, {"kernel_rate": 0.4, "kernel_weight": 3}, 3 * (0.384 - 0.4)),
    ("q-choice-kernel", {}, Q | {"forgetting": 0, "kernel_rate": 0.4, "kernel_weight": 3}, -0.5 + 3 * (0.384 - 0.4)),
    # Right: 0.5, 0.25, 0.2. Left: 0, 0.2, 0.6.
    ("q-counterfactual", {}, Q | {"alpha_unchosen": 0.2}, 2 * (0.2 - 0.6)),
    # Right, with A = 0.5: Q = 0.25 and A = 0.7, then Q = 0.25·(1 − 0.35). Left: 0.25.
    ("pearce-hall", {}, Q | {"associability_rate": 0.4, "associability0": 0.5}, 2 * (0.25 * 0.65 - 0.25)),
    # Right: N = 1 and Q = 1, then N = 1.6 and Q = 0.8/1.6. Left: 1.
    ("ewa", {}, {"value_retention": 0.8, "experience_retention": 0.6, "beta": 2}, 2 * (0.5 - 1)),
    ("rflr", {}, {"beta": 2, "tau": 1.5, "stickiness": 0.8}, -0.8 - 2 + 2 * exp(-2 / 1.5)),
    # That right is good: 0.8 and, after mixing, 0.74; 0.148/0.356 and 0.1 + 0.8 × that = 77/178; 15.4/96.2.
    (
        "reversal-belief",
        {},
        {"reversal": 0.1, "reliability": 0.8, "reliability_unrewarded": 0.8, "beta": 2},
        2 * (2 * (0.1 + 0.8 * 15.4 / 96.2) - 1),
    ),
    (
        "beta-bernoulli",
        {},
        {"decay": 0.5, "beta": 2, "uncertainty_weight": 3},
        2 * (1.25 / 2.75 - 2 / 3) + 3 * (stats.beta(1.25, 1.5).std() - stats.beta(2, 1).std()),
    ),
    ("kalman", {}, KALMAN | {"beta": 2}, 2 * LEAD),
    ("kalman", {"rule": "ucb"}, KALMAN | {"beta": 2, "uncertainty_weight": 3}, 2 * LEAD + 3 * BONUS),
    (
        "kalman",
        {"rule": "thompson", "link": "probit"},
        KALMAN | {"thompson_weight": 1},
        log(stats.norm.sf(0, LEAD, TOTAL) / stats.norm.cdf(0, LEAD, TOTAL)),
    ),
    (
        "kalman",
        {"rule": "hybrid"},
        KALMAN | {"thompson_weight": 2, "uncertainty_weight": 3},
        2 * LEAD / TOTAL + 3 * BONUS,
    ),
    # Each state is a coin. If switching has even odds, the history says nothing about the next state.
    (
        "agent-mixture",
        {"agents": "biased-coin"},
        {"biased_coin_weight": [log(9), log(1 / 3)], "switch_odds": 1},
        log(0.575 / 0.425),
    ),
    ("recu", {}, RECU | {"drift": 0}, recu(**RECU)),
    ("recu-constant", {}, RECU, recu(**RECU)),
    ("recu-2023", {}, RECU | {"drift": 0}, recu(**RECU, paper=True)),
    ("recu-reward", {}, RECU | {"drift_beta": 0}, recu(**RECU)),
    # Half of the expected reward is the Q-learner's 0.2 against 0.5, and the habit is 0.384 against 0.4.
    ("recu-hybrid", {}, RECU | RIVALS, recu(**RECU | {"beta": 1.0}) + (0.2 - 0.5) + 2 * (0.384 - 0.4)),
    ("recu-points", {}, POINTS, 2 * POINTS_LEAD + 1.5 * POINTS_GAIN),
    ("recu-points-hybrid", {}, POINTS | RIVALS | {"delta_share": 0, "habit": 0}, 2 * POINTS_LEAD + 1.5 * POINTS_GAIN),
]


def test_every_agent_has_a_case():
    elsewhere = own_cases().values()
    assert {case[0] for case in CASES} | {case.name for case in elsewhere} == set(AGENTS)
    for case in elsewhere:
        file, test = case.worked.split("::")
        assert f"def {test}(" in Path(__file__).with_name(file).read_text("utf-8"), case.worked


@pytest.mark.parametrize(("name", "options", "parameters", "expected"), CASES, ids=[case[0] for case in CASES])
def test_worked_case(name, options, parameters, expected):
    tolerance = 2e-3 if name.startswith("recu") else 1e-10
    assert log_odds(tw.model(name, **options), **parameters) == pytest.approx(expected, abs=tolerance)


SIGNED = HISTORY.assign(reward=[1, -1, 1, -1])


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("q-sensitivity", CASES[7][2], CASES[7][3]),
        # Right: 0.5, −0.25, −0.4. Left: −0.2, 0.04, 0.52.
        ("q-counterfactual", Q | {"alpha_unchosen": 0.2}, 2 * (-0.4 - 0.52)),
        # A surprise of 1 is half the range, so A stays 0.5. Right: 0.25, 0.25 − 0.25 × 1.25.
        ("pearce-hall", Q | {"associability_rate": 0.4, "associability0": 0.5}, 2 * (-0.0625 - 0.25)),
    ],
)
@pytest.mark.parametrize("unit", [1, 25])
def test_losses_are_the_other_end_of_the_range(name, parameters, expected, unit):
    table = SIGNED.assign(reward=SIGNED.reward * unit)
    assert log_odds(tw.model(name), table, **parameters) == pytest.approx(expected)


def test_a_fitted_model_keeps_the_range_on_a_part_without_losses():
    model, parameters = tw.model("q-counterfactual"), Q | {"alpha_unchosen": 0.2}
    fitted = model.for_table(tw.read_trials(SIGNED))
    part = tw.read_trials(SIGNED).select(np.array([0, 2]))
    assert fitted.log_likelihood(part, **parameters)[1] == pytest.approx(log(expit(2 * (-0.2 - 0.5))))


def test_shown_outcomes_in_either_layout():
    # Left is shown to pay 10, then is not shown; right is shown to pay nothing. Right: 0.5, 0.25, 0.2. Left: 0.2, 0.6.
    table = HISTORY.assign(reward=[10, 0, 10, 0], a=[10, None, 10, 0], b=[10, 0, 0, 0], other=[10, -9, 0, 0])
    for options in ({"outcomes": "a, b"}, {"outcomes": "other", "not_shown": -9}):
        model = tw.model("q-counterfactual", **options)
        assert log_odds(model, table, **Q, alpha_unchosen=0.2) == pytest.approx(2 * (0.2 - 0.6))


def test_kalman_decays_and_diffuses():
    # Right after one win: N(0.5, 0.5), then N(0.35, 0.425). Left: N(0.1, 0.55).
    parameters = KALMAN | {"diffusion_variance": 0.3, "decay": 0.5, "decay_centre": 0.2}
    found = log_odds(tw.model("kalman", rule="ucb"), HISTORY.iloc[[0, 2]], **parameters, beta=2, uncertainty_weight=3)
    assert -found == pytest.approx(2 * (0.35 - 0.1) + 3 * (sqrt(0.425) - sqrt(0.55)))


def test_reversal_belief_is_bayes_rule_for_any_two_chances():
    good, other = 0.4, 0.1
    if_right, if_left = good * (1 - good) * other, other * (1 - other) * good
    reliabilities = {"reliability": good / (good + other), "reliability_unrewarded": (1 - other) / (2 - good - other)}
    found = log_odds(tw.model("reversal-belief"), reversal=0, beta=1, **reliabilities)
    assert found == pytest.approx((if_right - if_left) / (if_right + if_left))


def test_lose_shift_spreads_over_the_other_arms():
    table = tw.read_trials(pd.DataFrame({"choice": [1, 1, 3, 3], "reward": [1, 0, 0, 0]}), arms=[1, 2, 3, 4])
    chances = np.exp(tw.model("win-stay-lose-shift").log_likelihood(table, noise=0.2))
    np.testing.assert_allclose(chances, [0.25, 0.85, 0.8 / 3 + 0.05, 0.05])


def test_a_choice_kernel_needs_no_rewards():
    found = log_odds(tw.model("choice-kernel"), HISTORY[["choice"]], kernel_rate=0.4, kernel_weight=3)
    assert found == pytest.approx(3 * (0.384 - 0.4))


def test_the_mixture_sums_over_every_path_of_states():
    # Before each trial, right less left: the values of the delta rule, and the kernel.
    values, kernel, right = np.array([0, 0.5, 0.25, -0.25]), np.array([0, 0.4, 0.64, -0.016]), np.array([1, 1, -1, 1])
    on_values, on_kernel, start = [4, 1, -2], [0, 2, 1], np.array([1, 2, 3])
    odds = np.array([[1, 0.1, 0.3], [0.2, 1, 0.05], [0.6, 0.4, 1]])
    moves = odds / odds.sum(axis=1, keepdims=True)
    forced, in_state = [0, 1, 0, 0], np.zeros((4, 3))
    for path in itertools.product(range(3), repeat=4):
        chances = expit(right * (np.take(on_values, path) * values + np.take(on_kernel, path) * kernel + 0.3))
        prior = start[path[0]] / 6 * math.prod(moves[step] for step in itertools.pairwise(path))
        in_state[range(4), path] += prior * np.where(forced, 1, chances).prod()
    model = tw.model("agent-mixture", agents="rescorla-wagner,choice-kernel", states=3)
    parameters = {
        "rescorla_wagner_weight": on_values,
        "rescorla_wagner_alpha": 0.5,
        "choice_kernel_weight": on_kernel,
        "choice_kernel_kernel_rate": 0.4,
        "switch_odds": odds[~np.eye(3, dtype=bool)],
        "start_weight": start,
        "bias": 0.3,
    }
    table, total = HISTORY.assign(forced=forced), in_state[0].sum()
    assert model.log_likelihood(table, **parameters).sum() == pytest.approx(log(total))
    # Among other sessions, and with a miss, which is no step.
    miss = pd.DataFrame({"forced": [0]})
    sessions = [
        table[:3].assign(session=1),
        pd.concat([table[:2], miss, table[2:]]).assign(session=2),
        miss.assign(session=3),
    ]
    latents = model.latents(pd.concat(sessions, ignore_index=True), **parameters).iloc[[3, 4, 6, 7]]
    np.testing.assert_allclose(latents[["state_1", "state_2", "state_3"]], in_state / total)
    assert latents.state_2_filtered.iloc[-1] == pytest.approx(in_state[-1, 1] / total)
