"""The models with no learning, against arithmetic done by hand and against their own simulations."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import trialwise as tw
from trialwise.cli import main
from trialwise.models.registry import agents_for

GAMBLES = pd.DataFrame(
    {"choice": [1, 0, 1, 1], "amount_0": [0, 4, -2, 0], "amount_1": [9, 16, -8, 5], "chance_1": [0.5, 0.25, 0, 1]}
).assign(otherwise_1=[-4, 0, 1, -1])
DELAYS = pd.DataFrame({"choice": [1, 0], "amount_0": [10, 5], "amount_1": [20, 8], "delay_1": [30, 10]})
PROSPECT = {"curvature": 0.5, "loss_aversion": 2.0, "beta": 4.0}


def log_chance(lead):
    return np.log(expit(np.array(lead)))


def test_prospect_by_hand():
    # Amounts are divided by 16, so beta·u(x) is √x, or −2√−x.
    leads = [0.5 * 3 - 0.5 * 2 * 2, 2 - 0.25 * 4, 1 + 2 * math.sqrt(2), math.sqrt(5)]
    model = tw.model("prospect")
    np.testing.assert_allclose(model.log_likelihood(GAMBLES, **PROSPECT), log_chance(leads))
    half, quarter = (math.exp(-math.sqrt(math.log(odds))) for odds in (2, 4))
    distorted = [half * 3 - (1 - half) * 4, 2 - quarter * 4, *leads[2:]]
    np.testing.assert_allclose(model.log_likelihood(GAMBLES, **PROSPECT, distortion=0.5), log_chance(distorted))
    unscaled = model.with_settings(reward_scale=1).log_likelihood(GAMBLES, **PROSPECT | {"beta": 1.0})
    np.testing.assert_allclose(unscaled, log_chance(leads))


@pytest.mark.parametrize(
    ("form", "leads"),
    [("hyperbolic", [20 / 4 - 10, 5 - 8 / 2]), ("exponential", [20 / math.e**3 - 10, 5 - 8 / math.e])],
)
def test_discounting_by_hand(form, leads):
    found = tw.model("discounting", form=form).log_likelihood(DELAYS, discount_rate=0.1, beta=20)
    np.testing.assert_allclose(found, log_chance(leads))


def test_psychometric_by_hand():
    table = {"choice": ["right", "left", "left"], "tone": [1.0, 100, -100], "light": [2, 0, 0]}
    model = tw.model("psychometric", covariates=["tone", "light"])
    found = model.log_likelihood(table, weight=[2.0, -0.5], bias=0.5, lapse=[0.2, 0.1])
    np.testing.assert_allclose(np.exp(found), [0.05 + 0.85 * expit(1.5), 0.1, 0.95])
    assert model.log_likelihood(table, weight=[2.0, -0.5])[0] == pytest.approx(log_chance(1))


def test_priors_follow_the_tables_units_and_stay_with_the_fit():
    days, seconds = (
        tw.model("discounting").for_table(tw.read_trials(DELAYS.assign(delay_1=DELAYS["delay_1"] * factor)))
        for factor in (1, 100_000)
    )
    centres = [each.parameters()["discount_rate"].prior.centre for each in (days, seconds)]
    np.testing.assert_allclose(np.exp(centres), [1 / 20, 1 / 2e6])


def test_drifting_weights_are_followed_through_sessions():
    model = tw.model("psychometric", drifting=["weight", "bias"])
    truth = {"weight": 0.5, "drift_weight_stimulus": 0.02, "drift_bias": 0.03}
    table = model.simulate(tw.tasks.psychometric(trials=100, sessions=30), seed=1, **truth)
    paths = model.latents(table[["session", "trial", "choice", "stimulus"]], **truth)
    for name in ("weight[stimulus]", "bias"):
        assert table[name].diff().abs().max() < 0.2
        assert 0.5 < ((paths[name] - table[name]) / paths[f"{name}_sd"])[10:].std() < 1.5
        assert paths[name].corr(table[name]) > 0.7


def test_the_psychometric_check_finds_lapses_that_a_model_lacks():
    table = tw.model("psychometric").simulate(tw.tasks.psychometric(4000), seed=1, weight=2.5, lapse=[0.3, 0.05])
    for fixed, missed in (({}, False), ({"lapse": 0}, True)):
        checks = tw.predictive_checks(tw.fit("psychometric", table, "mle", fixed=fixed, starts=2, seed=1))
        assert checks.summary().loc["psychometric curve of stimulus", "missed"] == missed
    observed = checks.table().query("check == 'psychometric curve of stimulus'")["observed"]
    np.testing.assert_allclose(observed, (table["choice"] == "right").groupby(table["stimulus"]).mean())


def test_the_curves_follow_the_option_whichever_arm_it_stands_at():
    table = pd.DataFrame({"choice": [1, 0, 1], "amount_0": [5, 9, 9], "amount_1": [9, 5, 5]})
    trials = tw.read_trials(table.assign(delay_0=[0, 7, 30], delay_1=[7, 0, 0]))
    by_delay, _ = tw.model("discounting").statistics(trials, {"choice": trials.choice[:, None]})
    assert (by_delay.points, by_delay.values.tolist()) == ([7, 30], [[1, 0]])
    trials = tw.read_trials(table.assign(chance_0=[1, 0.5, 0.25], chance_1=[0.5, 1, 1]))
    (gains,) = tw.model("prospect").statistics(trials, {"choice": trials.choice[:, None]})
    assert (gains.points, gains.values.tolist()) == ([-2.75, -0.5], [[0, 1]])


def test_the_last_choice_as_a_covariate_is_not_replayed():
    table = tw.model("psychometric").simulate(tw.tasks.psychometric(), seed=1, weight=1.0)
    table["last"] = (table["choice"] == "right").shift(fill_value=False) * 1.0
    with pytest.raises(tw.InputError, match="follows from the choices"):
        tw.model("psychometric", covariates=["stimulus", "last"]).simulate(table, weight=1.0)


def test_recovery_needs_no_reward_column():
    truth = {"discount_rate": "LogNormal(-4, 1)", "beta": 15}
    table = tw.recover_parameters("discounting", tw.tasks.delays(), runs=8, truth=truth, method="mle", seed=1).table
    found = table[table["parameter"] == "discount_rate"]
    assert np.log(found["true"]).corr(np.log(found["estimate"])) > 0.95


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("discounting", DELAYS.assign(delay_1=[3, -1]), "row 1, column 'delay_1': '-1' is outside 0 to inf.*Correct"),
        ("prospect", GAMBLES.assign(chance_1=50), "row 0, column 'chance_1': '50' is outside 0 to 1.*Correct"),
        ("prospect", GAMBLES.drop(columns="amount_0"), "needs a column 'amount_0'"),
        ("prospect", GAMBLES.assign(amount_1=[1, None, 2, 3]), "row 1, column 'amount_1': empty"),
        ("prospect", GAMBLES.drop(columns="chance_1"), "needs a chance for at least one arm"),
        ("discounting", DELAYS.drop(columns="delay_1"), "needs a delay for at least one arm"),
        ("psychometric", DELAYS, "needs a column 'stimulus'"),
    ],
)
def test_bad_input_is_named(name, table, message):
    with pytest.raises(tw.InputError, match=message):
        tw.fit(name, table, "mle")


@pytest.mark.parametrize(
    ("name", "options"),
    [("prospect", []), ("discounting", []), ("psychometric", ["--option", "covariates=stimulus,b"])],
)
def test_the_command_plays_a_models_own_task_and_lists_it_for_the_table(name, options, tmp_path, capsys):
    path = str(tmp_path / "trials.csv")
    assert main(["simulate", "--model", name, *options, "--trials", "30", "--out", path]) == 0
    assert "reward" not in pd.read_csv(path)
    assert main(["inspect", path]) == 0
    listed = capsys.readouterr().out.partition("Models:")[2]
    assert [each for each in ("prospect", "discounting", "psychometric", "q-learning") if each in listed] == [name]


def test_a_stimulus_in_words_suits_no_psychometric_curve():
    assert "psychometric" not in agents_for(tw.read_trials({"choice": [0, 1], "stimulus": ["face", "house"]}))


def test_psytracks_paths_at_its_own_steps(shared):
    folder = shared / "data" / "tasks"
    theirs = pd.read_csv(folder / "rat_sounds_psytrack.csv.gz")
    model = tw.model("psychometric", covariates=["s1", "s2"], drifting=["weight", "bias"])
    steps = {"drift_bias": 0.01777, "drift_weight_s1": 0.00323, "drift_weight_s2": 0.00288}
    start = {"bias": theirs["bias"][0], "weight": [theirs["s1"][0], theirs["s2"][0]]}
    paths = model.latents(folder / "rat_sounds.csv.gz", **steps, **start)
    for ours, name in (("bias", "bias"), ("weight[s1]", "s1"), ("weight[s2]", "s2")):
        assert ((paths[ours] - theirs[name]) / paths[f"{ours}_sd"])[10:].pow(2).mean() < 0.25**2


@pytest.mark.parametrize(
    ("name", "columns", "parameters", "worth"),
    [
        ("discounting", {"delay_1": 3}, {"discount_rate": 1}, 25),
        ("prospect", {"chance_1": 0.5}, {"curvature": 1, "loss_aversion": 2}, 50),
        ("prospect", {"chance_1": 0.5, "otherwise_1": -4}, {"curvature": 1, "loss_aversion": 2}, 46),
    ],
)
def test_the_chosen_value_is_in_the_amounts_unit(name, columns, parameters, worth):
    table = pd.DataFrame({"choice": [1, 0, None], "reward": [100, None, None], "amount_0": 20, "amount_1": 100})
    found = tw.model(name).latents(table.assign(**columns), beta=1, **parameters)
    expected = [[worth, 20, 100 - worth], [20, worth, np.nan], [np.nan] * 3]
    np.testing.assert_allclose(found[["chosen_value", "unchosen_value", "prediction_error"]], expected)
