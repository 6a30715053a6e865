"""The two-step, go/no-go, working-memory and Iowa models: by hand, against their authors, and in their tasks."""

from math import exp, log

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit, log_softmax, softmax

import trialwise as tw
from trialwise.models.learners.battery.two_step import TwoStep

STEPS = {"alpha": 0.5, "eligibility": 0.6, "beta_mb": 3.0, "beta_mf": 2.0, "beta2": 4.0}
GOING = {"alpha": 0.2, "beta": 5.0, "pavlovian": 0.5, "bias": 0.4, "lapse": 0.1}
MEMORY = {"alpha": 0.05, "reliance": 0.9, "capacity": 3.0, "forgetting": 0.1, "perseveration": 0.01, "lapse": 0.03}
PVL = {"curvature": 0.5, "loss_aversion": 2.0, "beta": 1.5}
TWO_STEPS = pd.DataFrame(
    {"choice": [1, 1, 2, 1], "state": [2, 2, 1, 2], "choice2": [1, 1, None, 1], "reward": [1, 0, None, 1]}
)


def statistics(name, table):
    model, trials = tw.model(name), tw.read_trials(table)
    played = {key: each[:, None] for key, each in model.recorded(trials).items()}
    return {each.name: each.values[0] for each in model.statistics(trials, played)}


def test_two_step_by_hand():
    # Q2(2, 1): 0.5, 0.25. Q1(1): 0.3, then 0.3 + 0.5·(0.2 − 0.6·0.5) = 0.25. The third trial teaches nothing.
    found = tw.model("two-step").log_likelihood(TWO_STEPS, **STEPS, stickiness=0.7)
    lead = 3 * (0.3 - 0.7) * 0.25 + 2 * 0.25
    np.testing.assert_allclose(found[2:], [log_expit(-lead - 0.7), log_expit(lead - 0.7) + log_expit(4 * 0.25)])


def test_go_no_go_by_hand():
    # For a: Q(go) = −0.2, Q(no-go) = 0, and V = −0.2, then −0.16.
    table = pd.DataFrame({"stimulus": list("abaa"), "choice": [1, 1, 0, 1], "reward": [-1, 1, 0, 0]})
    for trials in (table, tw.read_trials(table, context="stimulus")):
        found = tw.model("go-no-go").log_likelihood(trials, **GOING)
        assert exp(found[-1]) == pytest.approx(0.05 + 0.9 * expit(5 * (-0.2 - 0.5 * 0.16) + 0.4))
    found = tw.model("go-no-go").log_likelihood(table, **GOING, loss_weight=2)
    assert exp(found[-1]) == pytest.approx(0.05 + 0.9 * expit(10 * (-0.2 - 0.5 * 0.16) + 0.4))


def test_working_memory_by_hand():
    table = pd.DataFrame({"stimulus": ["cat", "dog", "cat"], "choice": [1, 2, 1], "reward": [1, 0, 1], "set_size": 4})
    last = np.array([0, 0.01, 0])
    fast, slow = (softmax(25 * (np.array([lead, 0, 0]) + last))[0] for lead in (0.9 * 2 / 3, 0.05 * 2 / 3))
    found = tw.model("working-memory").log_likelihood(tw.read_trials(table, arms=[1, 2, 3]), **MEMORY)
    assert exp(found[-1]) == pytest.approx(0.01 + 0.97 * (0.675 * fast + 0.325 * slow))


ORL = {"alpha_gain": 0.5, "alpha_loss": 0.3, "frequency_weight": 2, "perseverance_weight": 3}
# F after the gain: 0.5, −0.1, −0.1, −0.1. After the loss: 5/12, −0.37, 7/60, 7/60. Then a card of 0.
FREQUENCY = np.array([5 / 12 * 0.7, -0.37 * 0.7, 7 / 60 * 0.5, 7 / 60 * 0.7])


@pytest.mark.parametrize(
    ("name", "parameters", "logits"),
    [
        ("pvl-delta", PVL | {"alpha": 0.3}, 1.5 * 0.3 * np.array([0.8, -3, 0, 0])),
        ("pvl-decay", PVL | {"retention": 0.5}, 1.5 * np.array([0.8 / 4, -3 / 2, 0, 0])),
        (
            "orl",
            ORL | {"perseverance_retention": 0.5},
            np.array([0.32, -0.675, 0, 0]) + 2 * FREQUENCY + 3 * np.array([1 / 8, 1 / 4, 1 / 2, 0]),
        ),
    ],
)
def test_iowa_by_hand(name, parameters, logits):
    table = pd.DataFrame({"choice": list("ABCD"), "gain": [64, 100, 50, 50], "loss": [0, -325, -50, 0]})
    assert tw.model(name).log_likelihood(table, **parameters)[-1] == pytest.approx(log_softmax(logits)[3])


def test_two_step_latents_at_the_outcome():
    found = tw.model("two-step").latents(TWO_STEPS.assign(reward=10 * TWO_STEPS.reward), **STEPS)
    expected = {"chosen_value": [0, 5, np.nan, 2.5], "prediction_error": [10, -5, np.nan, 7.5]}
    expected |= {"first_chosen_value": [0, 3, 0, 2.5], "first_prediction_error": [0, 2, np.nan, 0]}
    np.testing.assert_allclose(found[list(expected)], pd.DataFrame(expected), atol=1e-12)


CARDS = {"choice": list("AABCB"), "reward": [64, -225, np.nan, 0, 0]}
CUES = {"stimulus": list("abaa"), "choice": [1, 0, 1, 0], "reward": [-1, 0, 0, 1]}


@pytest.mark.parametrize(
    ("name", "table", "parameters", "expected"),
    [
        (
            "go-no-go",
            CUES,
            GOING | {"loss_weight": 2},
            {"prediction_error": [-2, 0, 0.4, 1], "stimulus_prediction_error": [-2, 0, 0.4, 1.32]},
        ),
        (
            "working-memory",
            CUES | {"reward": [1, 0, 0, 1], "set_size": 2},
            MEMORY,
            {"prediction_error": [0.5, -0.5, -0.525, 0.5], "memory_prediction_error": [0.5, -0.5, -0.95, 0.5]},
        ),
        (
            "pvl-delta",
            CARDS,
            PVL | {"alpha": 0.5},
            {"chosen_value": [0, 0.4, 0, 0], "prediction_error": [0.8, -3.4, np.nan, 0]},
        ),
        ("pvl-decay", CARDS, PVL | {"retention": 0.75}, {"prediction_error": [0.8, -3.2, np.nan, 0]}),
        (
            "orl",
            CARDS,
            ORL | {"perseverance_retention": 0.5},
            {"prediction_error": [64, -257, np.nan, 0], "frequency_prediction_error": [1, -1.5, np.nan, -0.175]},
        ),
    ],
)
def test_latents_at_the_outcome_by_hand(name, table, parameters, expected):
    found = tw.model(name).latents(pd.DataFrame(table), **parameters)[:4]
    np.testing.assert_allclose(found[list(expected)], pd.DataFrame(expected), atol=1e-12)


def real(shared, name):
    return [pd.read_csv(shared / "data" / "tasks" / f"{name}{end}.csv.gz") for end in ("", "_fits")]


def by_row(fits, table):
    return fits.set_index("subject").loc[table.subject].reset_index(drop=True)


def assert_totals(values, table, fits):
    totals = pd.Series(values).groupby(table.subject.to_numpy()).sum()
    np.testing.assert_allclose(totals[fits.subject], fits.loglik, rtol=0, atol=1e-6)


class WithKeys(TwoStep):
    same_key = tw.Number("+1 if the second option stands on the side pressed last, −1 if the first")
    key_stickiness = tw.Real("pull toward that side")

    def preference(self, state, p):
        return super().preference(state, p) + p.key_stickiness * p.same_key * np.array([0, 1])


def test_kools_twelve_models(shared):
    table, fits = real(shared, "two_step")
    table = table.query("missed == 0").reset_index(drop=True)
    pressed_left = np.sign((table.choice1 == table.left1) - 0.5).groupby(table.subject).shift(fill_value=0)
    table["same_key"] = pressed_left * np.where(table.left1 == 2, 1, -1)
    evidence = np.sign((table.state2 == table.choice1) - 0.5)
    common = 0.5 + 0.2 * np.sign(evidence.groupby(table.subject).cumsum() - evidence)
    trials, model = tw.read_trials(table, choice="choice1", state="state2"), WithKeys()
    assert fits.model.nunique() == 12
    for _, own in fits.groupby("model"):
        p = by_row(own, table)
        weights = {"beta_mb": p.w, "beta_mf": 1 - p.w, "beta2": 1, "stickiness": p.stick, "key_stickiness": p.key_stick}
        weights = {name: p.beta * each for name, each in weights.items()}
        found = model.log_likelihood(trials, alpha=p.alpha, eligibility=p["lambda"], common=common, **weights)
        assert_totals(found, table, own)


def test_the_authors_go_no_go_likelihoods(shared):
    table, fits = real(shared, "go_no_go")
    p = by_row(fits, table)
    parameters = {"alpha": p.alpha, "beta": p.rho, "pavlovian": p.pavlovian, "bias": p.go_bias, "lapse": p.lapse}
    model, trials = tw.model("go-no-go"), tw.read_trials(table, choice="go", context="stimulus")
    assert_totals(model.log_likelihood(trials, **parameters), table, fits)
    task = model.task_of(trials)
    np.testing.assert_array_equal(task.values["should_go"], table.go == table.correct)


def test_the_authors_working_memory_likelihoods(shared):
    table, fits = real(shared, "working_memory")
    table = table.query("rt > 0.15")
    p = by_row(fits, table).rename(
        columns={"rho": "reliance", "forget": "forgetting", "stick": "perseveration", "epsilon": "lapse"}
    )
    assert_totals(tw.model("working-memory").log_likelihood(table, **p[list(MEMORY)]), table, fits)


@pytest.mark.parametrize(("beta_mb", "beta_mf"), [(8, 0), (0, 8)])
def test_two_step_agents_show_their_signatures(beta_mb, beta_mf):
    parameters = STEPS | {"beta_mb": beta_mb, "beta_mf": beta_mf, "eligibility": 1}
    table = tw.model("two-step").simulate(tw.tasks.two_step(trials=200, sessions=200), seed=1, **parameters)
    common = table.choice == table.state
    assert common.mean() == pytest.approx(0.7, abs=0.007)
    assert table.filter(regex="^p[12]{2}$").stack().between(0.25, 0.75).all()
    stayed = (table.choice == table.choice.shift(-1))[table.trial < 200]
    expected = stayed.groupby([table.reward, common]).mean().to_numpy()[::-1]
    found = statistics("two-step", table)
    np.testing.assert_allclose(found["stay probability by reward and transition"], expected)
    reward, interaction = found["effects on staying"]
    present, absent = (interaction, reward) if beta_mb else (reward, interaction)
    assert present > 0.15
    assert abs(absent) < 0.04


def test_a_model_free_fit_of_planners_misses_the_check_and_the_true_model_does_not():
    table = tw.model("two-step").simulate(tw.tasks.two_step(sessions=30), seed=1, **STEPS)
    table = table[["session", "trial", "choice", "state", "choice2", "reward"]]
    for fixed in ({}, {"beta_mb": 0}):
        checks = tw.predictive_checks(tw.fit("two-step", table, "mle", seed=1, starts=2, fixed=fixed)).summary()
        assert checks.missed["stay probability by reward and transition"] == bool(fixed)
        assert "run lengths" not in checks.index


def test_go_no_go_conditions_are_read_from_counterbalanced_stimuli():
    table = tw.model("go-no-go").simulate(tw.tasks.go_no_go(), subjects=40, seed=1, **GOING)
    order = ["go to win", "go to avoid", "no-go to win", "no-go to avoid"]
    expected = (table.choice == "1").groupby(table.context).mean()[order].to_numpy()
    assert expected[0] > expected[1] > 1 - expected[2] < 1 - expected[3]  # the Pavlovian pull
    hidden = table.assign(stimulus=(table.context.map(order.index).astype(int) + table.subject) % 4)
    hidden = hidden.drop(columns="context")
    np.testing.assert_allclose(statistics("go-no-go", hidden)["go rate by condition"], expected, rtol=1e-6)
    task = tw.model("go-no-go").task_of(tw.read_trials(hidden))
    assert task.values["reliability"] == pytest.approx(0.8, abs=0.015)
    laid = tw.tasks.go_no_go(seed=5).on(tw.read_trials(hidden))
    np.testing.assert_array_equal(laid.values["should_go"], table.context.str.startswith("go"))


def test_larger_sets_are_learned_more_slowly_whatever_the_stimuli_are_called():
    model = tw.model("working-memory")
    table = model.simulate(tw.tasks.working_memory(), subjects=20, seed=1, **MEMORY)
    named = table.assign(stimulus=table.session.astype(str) + "-" + (7 - table.stimulus).astype(str) + ".png")
    np.testing.assert_allclose(model.log_likelihood(named, **MEMORY), model.log_likelihood(table, **MEMORY))
    found, showing = statistics("working-memory", named), table.groupby(["subject", "session", "stimulus"]).cumcount()
    expected = table.reward.groupby([table.set_size, showing]).mean()
    np.testing.assert_allclose(found["learning at set size 6"], expected[6][:9], rtol=1e-6)
    assert expected[2][3:].mean() > expected[6][3:].mean() + 0.05
    offers = model.task_of(tw.read_trials(named)).offers
    assert (offers.argmax(axis=1) + 1 == table.correct_action).mean() > 0.99


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_tables_own_decks_are_played_again(shuffled):
    model, parameters = tw.model("pvl-delta"), PVL | {"alpha": 0.1, "beta": 0.1}
    table = model.simulate(tw.tasks.iowa(trials=200, shuffled=shuffled), subjects=100, seed=1, **parameters)
    again = model.simulate(table[["subject", "trial", "choice", "reward"]], seed=2, **parameters)
    for each in (table, again):
        np.testing.assert_allclose(each.groupby("choice").reward.mean(), [-25, -25, 25, 25], atol=22)
        first_cards = each.groupby(["subject", "choice"]).reward.first()
        assert (first_cards < 0).any() == shuffled
    expected = (table.choice == "B").groupby((table.trial - 1) // 20).mean()
    np.testing.assert_allclose(statistics("pvl-delta", table)["deck B by block"], expected, rtol=1e-6)


BLOCK = pd.DataFrame({"stimulus": [1, 2, 3], "choice": [1, 2, 1], "reward": [1, 0, 1], "set_size": 3})
REVERSED = pd.DataFrame({"choice": [1, 2] * 8, "state": ["red", "blue"] * 8, "choice2": 1, "reward": 1})


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("two-step", TWO_STEPS.assign(choice=[1, None, 2, 1]), "row 1, column 'choice2'.*no first"),
        ("two-step", TWO_STEPS.assign(state=[2, None, 1, 2]), "row 1, column 'choice2'.*no state"),
        ("two-step", TWO_STEPS.drop(columns="state"), "needs a column 'state'"),
        ("two-step", REVERSED, r"labels=\{'state': \['red', 'blue'\]\}"),
        ("go-no-go", BLOCK.drop(columns="stimulus"), "context="),
        ("go-no-go", BLOCK.assign(stimulus=[1, None, 2]), "row 1, column 'stimulus': empty"),
        ("go-no-go", BLOCK.assign(choice=["go", "wait", "go"]), r"arms=\['wait', 'go'\]"),
        ("working-memory", BLOCK.assign(set_size=2), "row 2: the set size is 2"),
        ("working-memory", BLOCK.assign(set_size=[3, 0, 3]), "row 1, column 'set_size'"),
        ("working-memory", BLOCK.assign(context=[1, 2, 3]), "share one memory"),
        ("orl", BLOCK, "reward_scale="),
    ],
)
def test_bad_input_is_named(name, table, message):
    with pytest.raises(tw.InputError, match=message):
        tw.fit(name, table, "mle")


def test_the_way_out_of_reversed_states_works():
    found = tw.model("two-step", labels={"state": ["red", "blue"]}).log_likelihood(REVERSED, **STEPS)
    assert found[0] == pytest.approx(log(1 / 4))


def test_a_chance_outside_its_range_is_named():
    table = TWO_STEPS.assign(p11=0.5, p12=[0.5, 50, 0.5, 0.5], p21=0.5, p22=0.5)
    with pytest.raises(tw.InputError, match=r"row 1, column 'p12'.*no probability"):
        tw.model("two-step").simulate(table, **STEPS)


def test_plot_session_shows_the_stimulus_asked_for():
    table = tw.model("go-no-go").simulate(tw.tasks.go_no_go(), seed=1, **GOING)
    figure = tw.plot_session(tw.fit("go-no-go", table, "mle", seed=1, starts=1), context="no-go to win")
    assert "context no-go to win" in figure.get_suptitle()
    assert len(figure.axes[1].lines[0].get_xdata()) == 60
