"""The maps of docs/other-packages.md against plain loops over those packages' equations, and the docs' examples."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import trialwise as tw

DOCS = Path(__file__).parents[2] / "docs"
rates = st.floats(0.02, 0.98)
few = settings(max_examples=5)


def classes_in(page):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    namespace = {"__name__": "example"}
    exec("\n".join(block for block in blocks if re.search("^(class|def) ", block, re.M)), namespace)
    return namespace


TIED = classes_in("other-packages.md")


def history(arms, outcomes):
    rng = np.random.default_rng(arms)
    return pd.DataFrame({"choice": rng.integers(arms, size=40), "outcome": rng.choice(outcomes, 40)})


def check(model, table, state, chances, update, prepare=None, **parameters):
    """Their agent is a starting state, its choice probabilities, and an update of the state in place.

    It gets the table as it is. Ours gets it after the page's recipe, `prepare`.
    """
    expected = []
    for arm, outcome in table[["choice", "outcome"]].itertuples(index=False):
        expected.append(np.log(chances(state)[arm]))
        update(state, arm, outcome)
    trials = tw.read_trials(prepare(table) if prepare else table, arms=sorted({*table.choice}))
    found = tw.model(model, reward_scale=1).log_likelihood(trials, **parameters)
    np.testing.assert_allclose(found, expected, atol=1e-9)


@few
@given(rates, rates, rates, rates)
@pytest.mark.parametrize("variant", ["lapse_decay", "lapse", "singleA_lapse"])
def test_hbayesdm_bandits_with_sensitivities(variant, a_rew, a_pun, xi, d):
    learning = np.array([a_rew, a_rew if variant == "singleA_lapse" else a_pun])

    def update(q, arm, outcome):
        learned = q[arm] + learning * ([4 * max(outcome, 0), 2.5 * min(outcome, 0)] - q[arm])
        q *= 1 - (d if variant == "lapse_decay" else learning)
        q[arm] = learned

    model, own = {
        "lapse_decay": ("q-sensitivity", {"alpha_punishment": a_pun, "forgetting": d}),
        "lapse": (TIED["Seymour"], {"alpha_punishment": a_pun}),
        "singleA_lapse": (TIED["SeymourOneRate"], {}),
    }[variant]
    own |= {"alpha": a_rew, "reward_sensitivity": 4, "punishment_sensitivity": 2.5, "lapse": xi}
    table = history(4, [-1, 0, 1])
    check(model, table, np.zeros((4, 2)), lambda q: (1 - xi) * softmax(q.sum(axis=1)) + xi / 4, update, **own)


@few
@given(rates, rates)
def test_hbayesdm_kalman_filter(retained, beta):
    def update(belief, arm, outcome):
        mean, variance = belief
        precision = 1 / variance[arm] + 1 / 16
        mean[arm], variance[arm] = (mean[arm] / variance[arm] + outcome / 16) / precision, 1 / precision
        belief[:] = retained * mean + (1 - retained) * 45, retained**2 * variance + 3**2

    own = {"decay": 1 - retained, "decay_centre": 45, "value0": 60, "prior_variance": 7**2, "diffusion_variance": 3**2}
    start, table = np.outer([60.0, 49.0], np.ones(4)), history(4, range(1, 101))
    check("kalman", table, start, lambda belief: softmax(beta * belief[0]), update, beta=beta, noise_variance=16, **own)


def from_the_sign(update):
    """hBayesDM hands its prl models the outcome's sign, before any of their equations."""
    return lambda state, arm, outcome: update(state, arm, (outcome > 0) - (outcome < 0))


@few
@given(rates, rates, st.floats(-1, 1))
@pytest.mark.parametrize("two_rates", [False, True])
def test_hbayesdm_fictitious(two_rates, eta_pos, eta_neg, indecision):
    @from_the_sign
    def update(value, arm, outcome):
        rate = eta_neg if two_rates and outcome < value[arm] else eta_pos
        value += rate * (np.where(np.arange(2) == arm, outcome, -outcome) - value)

    def chances(value):
        first = 1 / (1 + np.exp(3 * (indecision - value[0] + value[1])))
        return first, 1 - first

    model, own = (TIED["FictitiousTwoRates"], {"alpha_unrewarded": eta_neg}) if two_rates else ("q-counterfactual", {})
    own |= {"alpha": eta_pos, "beta": 3, "bias": 3 * indecision}
    check(model, history(2, [-25, 25, 50]), np.zeros(2), chances, update, TIED["for_prl"], **own)


@few
@given(rates, rates)
def test_hbayesdm_reversal_learners(first, second):
    @from_the_sign
    def experience_weighted(state, arm, outcome):
        value, weight = state[arm]
        state[arm] = (first * weight * value + outcome) / (second * weight + 1), second * weight + 1

    @from_the_sign
    def two_rates(value, arm, outcome):
        value[arm] += (first if outcome > 0 else second) * (outcome - value[arm])

    table, recipe = history(2, [-25, 0, 25, 50]), TIED["for_prl"]
    own = {"value_retention": first, "experience_retention": second, "beta": 2}
    check("ewa", table, np.zeros((2, 2)), lambda state: softmax(2 * state[:, 0]), experience_weighted, recipe, **own)
    own = {"alpha": first, "alpha_unrewarded": second, "forgetting": 0, "beta": 2}
    check("q-asymmetric", table, np.zeros(2), lambda value: softmax(2 * value), two_rates, recipe, **own)


@few
@given(rates, rates, rates, rates)
@pytest.mark.parametrize("kernel", ["one_step", "full"])
def test_allen_q_learning(kernel, learn_rate, forget_rate, step_size, relative_weight):
    def update(state, arm, outcome):
        state[0, arm] += learn_rate * (outcome - state[0, arm])
        state[0, 1 - arm] *= 1 - forget_rate
        state[1] += (step_size if kernel == "full" else 1) * (np.eye(2)[arm] - state[1])

    def chances(state):
        return softmax(5 * (state[0] + relative_weight * state[1]) + [0.4, 0])

    model, own = {
        "one_step": ("q-learning", {"stickiness": 5 * relative_weight}),
        "full": ("q-choice-kernel", {"kernel_rate": step_size, "kernel_weight": 5 * relative_weight}),
    }[kernel]
    own |= {"alpha": learn_rate, "forgetting": forget_rate, "beta": 5, "bias": -0.4}
    check(model, history(2, [0, 1]), np.zeros((2, 2)), chances, update, **own)


def test_allen_epsilon_greedy():
    def update(value, arm, outcome):
        value[arm] += 0.3 * (outcome - value[arm])

    def chances(value):
        return 0.1 + 0.8 * np.eye(2)[int(value[1] > value[0] + 0.05)]

    own = {"alpha": 0.3, "beta": 1e6, "lapse": 0.2, "bias": -1e6 * 0.05}
    check("rescorla-wagner", history(2, [0, 1]), np.zeros(2), chances, update, **own)


def test_the_examples_of_writing_a_model():
    examples = classes_in("writing-a-model.md")
    table = pd.DataFrame({"choice": [1, 1, 1, 0, 0], "reward": [1, 0, 0, 0, 0], "cue": [1, -1, 1, 1, -1]})
    found = tw.model(examples["LossCounter"]).log_likelihood(table, patience=3, sharpness=1)
    np.testing.assert_allclose(found, -np.log1p(np.exp([0, -3, -2, 1, -2])))
    values = {"alpha": 0.3, "forgetting": 0.1, "beta": 2}
    np.testing.assert_allclose(
        tw.model(examples["Cued"]).log_likelihood(table, cue_weight=0.7, **values),
        tw.model("q-learning").log_likelihood(table, bias=0.7 * table.cue, **values),
    )


def test_hbayesdm_risk_and_delay_files():
    rng = np.random.default_rng(0)
    gain, loss, cert, wait = rng.uniform(1, 9, (4, 30))
    taken = rng.integers(2, size=30)

    def check_leads(model, table, lead, **parameters):
        found = model.with_settings(reward_scale=1).log_likelihood(table | {"subjID": 1}, **parameters)
        np.testing.assert_allclose(np.exp(found), expit(np.where(taken, lead, -lead)))

    table = {"gain": gain, "loss": loss, "cert": cert, "gamble": taken}
    lead = 1.2 * (0.5 * (gain**0.8 - 1.7 * loss**0.8) - cert**0.8)
    check_leads(tw.model("prospect"), table, lead, curvature=0.8, loss_aversion=1.7, beta=1.2)
    table = {"delay_later": wait + 2, "amount_later": gain, "delay_sooner": 2, "amount_sooner": cert, "choice": taken}
    lead = 0.6 * (gain / (1 + 0.1 * (wait + 2)) - cert / 1.2)
    check_leads(tw.model("discounting"), table, lead, discount_rate=0.1, beta=0.6)
    lead = 0.6 * (gain * np.exp(-0.1 * (wait + 2)) - cert * np.exp(-0.2))
    check_leads(tw.model("discounting", form="exponential"), table, lead, discount_rate=0.1, beta=0.6)


def test_hbayesdm_selection_file():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"subjID": 1, "type": rng.choice([12, 34, 56, 13, 62], 60)})
    table["choice"], table["reward"] = rng.integers(2, size=(2, 60))
    value, expected = np.zeros(7), []
    for row in table.itertuples():
        taken, other = divmod(row.type, 10)[:: 1 if row.choice else -1]
        expected.append(expit(3 * (value[taken] - value[other])))
        error = row.reward - value[taken]
        value[taken] += (0.4 if error >= 0 else 0.1) * error
    found = tw.model("q-asymmetric").log_likelihood(table, alpha=0.4, alpha_unrewarded=0.1, forgetting=0, beta=3)
    np.testing.assert_allclose(np.exp(found), expected)


def test_hbayesdm_timed_selection_file():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"subjID": 1, "cond": rng.integers(1, 4, 40), "prob": 0.7, "choice": rng.integers(1, 3, 40)})
    table = table.assign(RT=rng.uniform(0.5, 2, 40), feedback=rng.integers(2, size=40))
    value, terms, expected = np.full((4, 3), 0.5), np.arange(1, 200) * np.pi, []
    for row in table.itertuples():
        toward, time = 2.5 * (value[row.cond, row.choice] - value[row.cond, 3 - row.choice]), row.RT - 0.3
        series = (terms * np.exp(-(terms**2) * time / 2 / 1.6**2) * np.sin(terms / 2)).sum() / 1.6**2
        expected.append(np.log(series) + toward * 0.8 - toward**2 * time / 2)
        value[row.cond, row.choice] += 0.2 * (row.feedback - value[row.cond, row.choice])
    model = tw.model("rescorla-wagner", response="ddm", fixed={"value0": 0.5, "lapse": 0})
    np.testing.assert_allclose(
        model.log_likelihood(table, alpha=0.2, beta=2.5, boundary=1.6, non_decision=0.3), expected
    )


@few
@given(rates, rates, rates, rates)
def test_hbayesdm_two_step_file(a1, a2, w, trace):
    rng = np.random.default_rng(0)
    first = rng.integers(2, size=60)
    second = 2 * (first ^ (rng.random(60) < 0.3)) + rng.integers(2, size=60)
    table = pd.DataFrame({"subjID": 1, "level1_choice": first + 1, "level2_choice": second + 1})
    table["reward"] = rng.integers(2, size=60)
    rockets, aliens, last, expected = np.zeros(2), np.zeros(4), np.zeros(2), []
    for rocket, alien, reward in zip(first, second, table["reward"], strict=True):
        planets = aliens.reshape(2, 2)
        planned = np.array([[0.7, 0.3], [0.3, 0.7]]) @ planets.max(axis=1)
        at_first = softmax(3 * (w * planned + (1 - w) * rockets) + 0.4 * last)[rocket]
        expected.append(np.log(at_first * softmax(2 * planets[alien // 2])[alien % 2]))
        rockets[rocket] += a1 * (aliens[alien] - rockets[rocket])
        aliens[alien] += a2 * (reward - aliens[alien])
        rockets[rocket] += trace * a1 * (reward - aliens[alien])
        last = np.eye(2)[rocket]
    own = {"alpha": a1, "alpha2": a2, "eligibility": trace * (1 - a2), "beta_mb": 3 * w, "beta_mf": 3 * (1 - w)}
    np.testing.assert_allclose(tw.model("two-step").log_likelihood(table, **own, beta2=2, stickiness=0.4), expected)


def test_hbayesdm_go_no_go_file():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"subjID": 1, "cue": rng.integers(1, 5, 80), "keyPressed": rng.integers(2, size=80)})
    table["outcome"] = rng.integers(-1, 2, 80)
    actions, cues, expected = np.zeros((5, 2)), np.zeros(5), []
    for _, cue, pressed, outcome in table.itertuples(index=False):
        go = 0.9 * expit(actions[cue, 1] + 0.5 + 0.3 * cues[cue] - actions[cue, 0]) + 0.05
        expected.append(go if pressed else 1 - go)
        felt = outcome * (4 if outcome >= 0 else 6)
        cues[cue] += 0.2 * (felt - cues[cue])
        actions[cue, pressed] += 0.2 * (felt - actions[cue, pressed])
    own = {"alpha": 0.2, "beta": 4, "loss_weight": 6 / 4, "lapse": 0.1, "bias": 0.5, "pavlovian": 0.3}
    np.testing.assert_allclose(np.exp(tw.model("go-no-go").log_likelihood(table, **own)), expected)


def test_hbayesdm_iowa_file():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"subjID": 1, "choice": rng.integers(1, 5, 60), "gain": rng.choice([50, 100], 60)})
    table["loss"] = rng.choice([0, 0, -50, -250], 60)
    delta, decay, value, frequency, last = np.zeros((5, 4))
    expected = []
    for deck, net in zip(table["choice"] - 1, (table["gain"] + table["loss"]) / 100, strict=True):
        logits = (3**0.8 - 1) * delta, (3**0.8 - 1) * decay, value + 1.5 * frequency - 0.7 * last
        expected.append([softmax(each)[deck] for each in logits])
        utility = net**0.6 if net >= 0 else -1.4 * (-net) ** 0.6
        delta[deck] += 0.3 * (utility - delta[deck])
        decay *= 0.3
        decay[deck] += utility
        own_rate, other_rate = (0.4, 0.1) if net >= 0 else (0.1, 0.4)
        value[deck] += own_rate * (net - value[deck])
        own_frequency = frequency[deck] + own_rate * (np.sign(net) - frequency[deck])
        frequency += other_rate * (-np.sign(net) / 3 - frequency)
        frequency[deck], last[deck] = own_frequency, 1
        last /= 3**0.5
    valence = {"curvature": 0.6, "loss_aversion": 1.4, "beta": 3**0.8 - 1}
    orl = {"alpha_gain": 0.4, "alpha_loss": 0.1, "frequency_weight": 1.5, "perseverance_weight": -0.7}
    found = [
        tw.model("pvl-delta").log_likelihood(table, **valence, alpha=0.3),
        tw.model("pvl-decay").log_likelihood(table, **valence, retention=0.3),
        tw.model("orl").log_likelihood(table, **orl, perseverance_retention=3**-0.5),
    ]
    np.testing.assert_allclose(np.exp(found).T, expected)
