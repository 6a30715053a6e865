"""Predictive checks by condition count each level's own trials, with their true histories."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from trialwise.diagnostics.checks.behaviour import Play
from trialwise.diagnostics.checks.splits import Split


def observed(checks, name):
    return checks.table().query("check == @name").set_index(["level", "point"])["observed"]


@given(st.integers(0, 999))
def test_an_interleaved_condition_counts_its_own_trials_after_any_trial(seed):
    rng, size = np.random.default_rng(seed), 120
    table = pd.DataFrame({"session": np.arange(size) // 40, "choice": rng.integers(2, size=size)})
    table = table.assign(reward=rng.integers(2, size=size), laser=(rng.random(size) < 0.5) & (table["session"] > 0))
    trials = tw.read_trials(table)
    curves = Play(trials, table["laser"].to_numpy()).curves(trials.choice[:, None], trials.reward[:, None], [])
    found = {each.name: each.values[0] for each in curves}
    before = table.groupby("session").shift()
    stayed = table["choice"] == before["choice"]
    stays = stayed[table["laser"]].groupby(before["reward"]).mean()
    runs = table.groupby((~stayed).cumsum())["laser"].agg(["size", "last"]).query("last")["size"]
    np.testing.assert_allclose(found["win-stay and lose-shift"], [stays[1], 1 - stays[0]])
    np.testing.assert_allclose(found["run lengths"][:2], [(runs == 1).mean(), (runs == 2).mean()])
    assert found["reward rate"][0] == pytest.approx(table.query("laser")["reward"].mean())


def test_a_split_exposes_an_effect_that_pooled_checks_pass():
    task = tw.tasks.blocks(trials=300, sessions=6)
    dosed = task.design.table["session"].to_numpy() % 2
    values = {"alpha": 0.4, "forgetting": 0.1, "beta": 2.0, "stickiness": 0.8 * dosed}
    table = tw.model("q-learning").simulate(task, seed=1, **values)
    table = table.assign(drug=dosed, sham=(table["session"] > 2) & (table["session"] < 5))
    fit = tw.fit("q-learning", table, seed=1, fixed={"forgetting": 0.1})
    pooled, sham, drug = (tw.predictive_checks(fit, by=by) for by in (None, "sham", "drug"))
    assert not pooled.summary()["missed"].any() and not sham.summary()["missed"].any()
    assert drug.summary().loc[["win-stay and lose-shift", "staying"], "missed"].all()
    assert " in drug " in drug.summary().loc["staying", "furthest"]
    assert list(drug.summary().index) == list(pooled.summary().index)
    before = table.groupby("session")[["choice", "reward"]].shift()
    stays = (table["choice"] == before["choice"])[before["reward"] == 1].groupby(table["drug"]).mean()
    np.testing.assert_allclose(observed(drug, "staying").xs("a win", level="point"), stays)


def test_a_models_own_checks_are_split_too():
    table = tw.model("q-learning", response="normal").simulate(
        tw.tasks.conditioning(), subjects=2, seed=1, alpha=0.3, intercept=0.0, slope=1.0, report_sd=0.2
    )
    table["tone"] = np.random.default_rng(0).choice(["high", "low"], len(table))
    fit = tw.fit("q-learning", table, "mle", response="normal", starts=1, seed=1)
    checks = tw.predictive_checks(fit, runs=100, by="tone")
    np.testing.assert_allclose(
        observed(checks, "reports").xs(0.5, level="point"), table.groupby("tone")["report"].median()
    )
    assert (checks.table().groupby("check")["level"].nunique() == 2).all()


def test_a_series_is_checked_at_each_level():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"night": np.arange(600) // 100 % 2})
    table["y"] = np.where(rng.random(600) < 0.3 + 0.4 * table["night"], "rest", "run")
    checks = tw.predictive_checks(tw.fit("markov", table, "mle", observed="y", seed=1), runs=100, by="night")
    shares = (table["y"] == "rest").groupby(table["night"]).mean()
    np.testing.assert_allclose(observed(checks, "distribution of y").xs("rest", level="point"), shares)
    assert checks.summary().loc["distribution of y", "missed"]


@pytest.mark.parametrize("days", [2, 12], ids=["levels", "thirds"])
def test_levels_that_differ_only_in_their_last_figures_are_all_checked(days):
    table = pd.DataFrame({"date": 20240101.0 + np.arange(600) * days // 600})
    table["y"] = np.random.default_rng(0).choice(["rest", "run"], 600)
    checks = tw.prior_checks(tw.model("markov", observed="y"), table, runs=100, by="date")
    shares = (table["y"] == "rest").groupby(np.arange(600) * min(days, 3) // 600).mean()
    np.testing.assert_allclose(observed(checks, "distribution of y").xs("rest", level="point"), shares)


def test_levels_cross_leave_out_empty_cells_and_cut_a_continuous_column_into_thirds():
    table = pd.DataFrame({"choice": [0, 1] * 6, "reward": 1, "dose": np.arange(12.0), "cage": [*"bbbbbbaaaaa", None]})
    trials = tw.read_trials(table)
    split = Split.of(trials, ["cage", "dose"])
    assert split.labels == ["a, dose 4 to 7", "a, dose 8 to 11", "b, dose 0 to 3", "b, dose 4 to 7"]
    assert split.codes.tolist() == [2, 2, 2, 2, 3, 3, 0, 0, 1, 1, 1, -1]
