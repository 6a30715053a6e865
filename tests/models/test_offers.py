"""Options on offer: state kept by option, arms that are not available, and stickiness toward an option."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import trialwise as tw

Q = {"alpha": 0.3, "forgetting": 0.1, "beta": 3.0, "value0": 0.4, "stickiness": 0.7, "bias": 0.3, "lapse": 0.1}


def offers_table(options, arms, lengths, gaps=0.0, seed=0):
    """Random options and choices, with some trials missed and some that have no feedback."""
    rng, size = np.random.default_rng(seed), sum(lengths)
    offered = np.array([rng.choice(options, arms, replace=False) for _ in range(size)], float)
    choice = rng.integers(arms, size=size)
    offered[(rng.random(offered.shape) < gaps) & (np.arange(arms) != choice[:, None])] = np.nan
    table = pd.DataFrame(offered, columns=[f"offered_{arm}" for arm in "abc"[:arms]])
    table["subject"] = np.repeat(np.arange(len(lengths)), lengths)
    table["choice"] = np.where(rng.random(size) < 0.05, None, np.array(list("abc"))[choice])
    table["reward"] = np.where(rng.random(size) < 0.1, np.nan, rng.integers(2, size=size))
    return table


def plain_loop(table, alpha, forgetting, beta, value0, stickiness, bias, lapse):
    """Each row's log-likelihood, and the value at the first arm."""
    result, first_values = np.zeros(len(table)), np.full(len(table), np.nan)
    for _, own in table.dropna(subset="choice").groupby("subject"):
        values, last = {}, None
        for row, trial in zip(own.index, own.to_dict("records"), strict=True):
            offered = {arm: trial[f"offered_{arm}"] for arm in "abc" if pd.notna(trial.get(f"offered_{arm}"))}
            logits = [
                beta * values.setdefault(option, value0) + stickiness * (option == last) + bias * (arm != "a")
                for arm, option in offered.items()
            ]
            chances = lapse / len(offered) + (1 - lapse) * softmax(logits)
            result[row] = np.log(chances[list(offered).index(trial["choice"])])
            first_values[row] = values.get(offered.get("a"), np.nan)
            last = offered[trial["choice"]]
            for option in offered.values():
                taught = option == last and pd.notna(trial["reward"])
                values[option] += alpha * (trial["reward"] - values[option]) if taught else -forgetting * values[option]
    return result, first_values


@pytest.mark.parametrize(
    ("options", "arms", "lengths", "gaps"),
    [(500, 2, [700], 0.0), (6, 3, range(20, 36), 0.25), (5, 2, [30, 25, 9, 31, 30], 0.2)],
)
def test_likelihood_gradient_and_latents_match_a_plain_loop(options, arms, lengths, gaps):
    table = offers_table(options, arms, lengths, gaps)
    model = tw.model("q-learning", free=["value0", "lapse"])
    expected, values = plain_loop(table, **Q)
    assert model.log_likelihood(table, **Q) == pytest.approx(expected, abs=1e-9)
    latents = model.latents(table, **Q)
    assert latents["value_a"].to_numpy() == pytest.approx(values, nan_ok=True)
    assert (latents["choice_probability_b"][table["offered_b"].isna() & table["choice"].notna()] == 0).all()

    likelihood = model.likelihood(tw.read_trials(table))
    point = likelihood.pack({name: Q[name.partition("[")[0]] for name in likelihood.slots})
    totals, gradient = likelihood(point)
    assert totals.sum() == pytest.approx(expected.sum())
    for name in ("alpha", "forgetting", "beta", "value0", "stickiness", "lapse"):
        up, down = (plain_loop(table, **Q | {name: Q[name] + change})[0].sum() for change in (1e-5, -1e-5))
        assert gradient[likelihood.slots[name].positions].sum() == pytest.approx((up - down) / 2e-5, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [("kalman", {"rule": "ucb"}), ("recu-constant", {}), ("lagged-regression", {"lags": 2}), ("reversal-belief", {})],
)
def test_fixed_pairs_are_one_context_a_pair(name, options):
    rng = np.random.default_rng(1)
    pair = rng.integers(4, size=120)
    table = pd.DataFrame({"choice": rng.choice(["left", "right"], 120), "reward": rng.integers(2, size=120)})
    model = tw.model(name, **options)
    values = {key: float(each.link.inverse(each.prior.quantile(0.6))) for key, each in model.free_parameters().items()}
    values["stickiness"] = 0
    by_option = model.log_likelihood(table.assign(offered_left=2 * pair, offered_right=2 * pair + 1), **values)
    assert by_option == pytest.approx(model.log_likelihood(table.assign(context=pair), **values))
    assert by_option != pytest.approx(model.log_likelihood(table, **values))


def test_the_choice_may_name_the_option():
    table = offers_table(6, 2, [60])
    named = table.assign(choice=table["offered_a"].where(table["choice"] == "a", table["offered_b"]))
    named.loc[table["choice"].isna(), "choice"] = np.nan
    assert tw.model("q-learning").log_likelihood(named, **Q) == pytest.approx(plain_loop(table, **Q)[0])


def test_simulated_agents_carry_what_they_learned_into_new_pairs():
    model, values = tw.model("q-learning"), {"alpha": 0.2, "forgetting": 0.0, "beta": 6.0, "stickiness": 0.3}
    table = model.simulate(tw.tasks.pairs(trials=180, transfer=60), subjects=30, seed=0, **values)
    transfer = table[table["phase"] == "transfer"]
    assert transfer["reward"].isna().all() and table["reward"].notna().sum() == 30 * 180
    assert ((transfer["choice"] == "right") == (transfer["p_right"] > transfer["p_left"])).mean() > 0.65
    found = model.latents(table, **values)
    for name in ("value_left", "choice_probability_right"):
        assert table[name].to_numpy() == pytest.approx(found[name].to_numpy())


def test_a_simulated_agent_never_takes_an_arm_that_is_not_available():
    table = offers_table(6, 3, [200], gaps=0.4)
    for arm in "abc":
        table[f"p_{arm}"] = table[f"offered_{arm}"] / 6
    played = tw.model("q-learning").simulate(table, subjects=5, seed=0, **Q | {"lapse": 0.9})
    for arm in "abc":
        assert played[f"offered_{arm}"][played["choice"] == arm].notna().all()
    assert played["choice"].value_counts().min() > 200


def test_a_simulated_table_keeps_its_columns_and_reads_again():
    table = offers_table(6, 2, [40]).rename(columns={"offered_a": "one", "offered_b": "two"})
    trials = tw.read_trials(table.assign(RT=0.5, p_a=0.3, p_b=0.6), offered={"a": "one", "b": "two"})
    played = tw.model("q-learning").simulate(trials, seed=0, **Q)
    assert {"one", "two", "RT"} <= {*played}
    assert tw.model("q-learning").log_likelihood(played, **Q) == pytest.approx(plain_loop(played, **Q)[0])


def test_a_walk_is_integrated_out_over_the_available_arms():
    table = offers_table(6, 3, [80], gaps=0.3)
    found = tw.model("q-learning", drifting="stickiness").log_likelihood(table, drift_stickiness=1e-5, **Q)
    assert found == pytest.approx(plain_loop(table, **Q)[0], abs=1e-5)


def test_particles_agree_with_a_grid():
    truth = {"forgetting": 0.0, "beta": 5.0, "stickiness": 0.0, "bias": 0.0}
    table = tw.model("q-learning").simulate(tw.tasks.pairs(trials=400), seed=0, alpha=0.2, **truth)
    model = tw.model("q-learning", fixed=truth)
    grid = expit(model.parameters()["alpha"].prior.quantile((np.arange(100) + 0.5) / 100))
    weights = softmax([model.log_likelihood(tw.read_trials(table), alpha=each).sum() for each in grid])
    found = tw.fit(model, table, method="particle", seed=0, progress=False).summary().set_index("parameter")
    assert found.loc["alpha", "mean"] == pytest.approx(weights @ grid, abs=0.01)


def test_accuracy_coding_fixes_the_bias_unless_it_is_freed():
    trials = tw.read_trials({"choice": ["correct", "error"] * 5, "reward": [1, 0] * 5})
    assert tw.model("q-learning").parameters(trials)["bias"].fixed == 0
    assert "bias" in tw.model("q-learning", free=["bias"]).free_parameters(trials)
    assert "bias" in tw.model("q-learning").free_parameters(tw.read_trials({"choice": ["l", "r"], "reward": [1, 0]}))


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (["B", None], r"row 1, column 'choice': right was chosen but was not on offer.*'offered_right'.*Fill in"),
        (["B", "A"], r"row 1, column 'offered_right'.*two arms at once"),
    ],
)
def test_impossible_offers_are_refused(right, message):
    table = pd.DataFrame({"offered_left": "A", "offered_right": right, "choice": ["left", "right"], "reward": 1})
    with pytest.raises(tw.InputError, match=message):
        tw.model("q-learning").log_likelihood(table, **Q)


def test_a_learner_with_no_state_by_arm_is_refused():
    with pytest.raises(tw.InputError, match="remembers nothing by arm"):
        tw.model("hgf").log_likelihood(offers_table(4, 2, [20]), omega2=-3, omega3=-6, beta=1)


def test_gradient_by_a_parameter_that_changes_from_trial_to_trial():
    trials, rng = tw.read_trials(offers_table(6, 2, [40])), np.random.default_rng(0)
    likelihood = tw.model("q-learning", free=["value0", "lapse"]).likelihood(trials, ["alpha", "value0"])
    point, direction = rng.uniform(0.2, 0.8, likelihood.size), rng.normal(size=likelihood.size)
    up, down = (likelihood(point + change * direction)[0].sum() for change in (1e-6, -1e-6))
    assert likelihood(point)[1] @ direction == pytest.approx((up - down) / 2e-6, rel=1e-6)


def test_too_many_options_are_refused():
    table = pd.DataFrame({"offered_left": range(1001), "offered_right": range(2000, 3001), "choice": "left"})
    with pytest.raises(tw.InputError, match=r"row 1000.*limit of 2,000"):
        tw.model("q-learning").log_likelihood(table.assign(reward=1), **Q)


def test_a_second_choice_with_no_first_is_refused():
    class Twice(tw.models.QLearning):
        stages = tw.Stage("choice", learn=None), tw.Stage("second")
        second = tw.Label("the second choice", 2)

    table = pd.DataFrame({"choice": ["left", None, "right"], "second": [1, 2, 2], "reward": 1})
    with pytest.raises(tw.InputError, match=r"row 1, column 'second'.*second choice with no first.*Fill in"):
        Twice().log_likelihood(table, **Q)


def test_real_pairs(shared):
    table = pd.read_csv(shared / "data/tasks/selection_rt.csv.gz")
    by_pair = tw.read_trials(table, choice="chose_better", context="pair")
    table = table.assign(worse=table["pair"].str[1], better=table["pair"].str[0])
    by_option = tw.read_trials(table, choice="chose_better", offered={0: "worse", 1: "better"})
    model, values = tw.model("q-learning"), Q | {"stickiness": 0.0}
    assert model.log_likelihood(by_option, **values) == pytest.approx(model.log_likelihood(by_pair, **values))

    table = pd.read_csv(shared / "data/tasks/pairs_rt.csv.gz")
    better = table["chose_better"] == 1
    table["reward"] = table["better_reward"].where(better, table["worse_reward"])
    trials = tw.read_trials(table, choice="chose_better", offered={0: "worse_option", 1: "better_option"})
    plain = table.assign(subject=trials.session, choice=np.where(better, "b", "a"))
    plain = plain.assign(offered_a=table["worse_option"], offered_b=table["better_option"])
    expected = plain_loop(plain.assign(reward=table["reward"] / table["reward"].max()), **Q)[0]
    assert model.log_likelihood(trials, **Q) == pytest.approx(expected)
    assert "bias" not in model.free_parameters(trials)
