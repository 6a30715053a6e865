import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import trialwise as tw
from trialwise.diagnostics.checks.behaviour import Play
from trialwise.diagnostics.curves import Curve
from trialwise.report import verdicts


def observed(trials):
    play = Play(trials)
    curves = play.curves(
        trials.choice[:, None], trials.reward[:, None], play.around_switches(tw.tasks.from_trials(trials))
    )
    return {each.name: each.values[0] for each in curves}


def test_free_running_play_exposes_a_model_without_stickiness(fits):
    right, wrong = (tw.predictive_checks(fit).summary() for fit in fits.values())
    assert not right["missed"].any()
    assert wrong.loc[["win-stay and lose-shift", "run lengths", "regression on past losses"], "missed"].all()
    assert (wrong["kind"] == "free-running").sum() == 6


@given(st.integers(0, 999), st.integers(2, 3))
def test_statistics_of_play_equal_plain_loops(seed, arms):
    rng, size = np.random.default_rng(seed), 120
    best = np.arange(size) // 17 % arms
    table = pd.DataFrame(
        {
            "session": np.arange(size) // 60,
            "trial": np.arange(size),
            "choice": np.where(rng.random(size) < 0.1, None, rng.choice([*"abc"[:arms]], size)),
            "reward": rng.choice([-1, 1], size),
            "forced": rng.random(size) < 0.1,
            **{f"p_{name}": np.where(best == arm, 0.8, 0.2) for arm, name in enumerate("abc"[:arms])},
        }
    )
    found = observed(tw.read_trials(table.sample(frac=1, random_state=0)))
    stays, runs, after, x, y = {1: [], -1: []}, [], [], [], []
    for _, own in table.assign(best=np.array([*"abc"])[best]).dropna().groupby("session"):
        rows = list(own.itertuples())
        runs += [len(list(run)) for _, run in itertools.groupby(own["choice"])]
        for before, now in itertools.pairwise(rows):
            stays[before.reward] += [now.choice == before.choice] * (not now.forced)
            after += [now.choice == now.best] * (now.best != before.best and not now.forced)
        for at, arm in itertools.product(range(5, len(rows)), "abc" if arms == 3 else "b"):
            past = [(1 if each.choice == arm else -1, each.reward) for each in rows[at - 5 : at][::-1]]
            if not rows[at].forced:
                x.append([side * (reward == kind) for kind in (1, -1) for side, reward in past] + [1])
                y.append(rows[at].choice == arm)
    x, y = np.array(x), np.array(y)
    weights = optimize.minimize(lambda w: np.logaddexp(0, x @ w).sum() - y @ x @ w + w @ w / 18, np.zeros(11)).x
    np.testing.assert_allclose(found["win-stay and lose-shift"], [np.mean(stays[1]), 1 - np.mean(stays[-1])])
    np.testing.assert_allclose(found["run lengths"][:3], [runs.count(each) / len(runs) for each in (1, 2, 3)])
    assert found["choices around block switches"][5] == pytest.approx(np.mean(after))
    assert found["reward rate"][0] == pytest.approx(table.dropna().query("not forced")["reward"].mean())
    regression = [*found["regression on past wins"], *found["regression on past losses"]]
    np.testing.assert_allclose(regression, weights[:10], atol=1e-3)


def test_a_checks_p_is_uniform_when_the_data_are_one_more_simulation():
    rng = np.random.default_rng(0)
    curves = (Curve("", "", "", "", range(4), rng.exponential(size=(101, 4)).cumsum(axis=1)) for _ in range(150))
    assert stats.kstest([each.verdict()[0] for each in curves], "uniform").pvalue > 0.05


def test_a_table_with_no_schedule_gets_one_step_checks_and_the_reason(sticky):
    table = sticky.table.drop(columns=["p_left", "p_right"])
    fit = tw.fit("biased-coin", table, seed=1)
    checks = tw.predictive_checks(fit)
    assert "no reward schedule" in checks.skipped["free-running play"]
    assert checks.summary()["missed"].to_dict() == {"calibration": False, "staying": True}
    assert "run lengths" in tw.predictive_checks(fit, tw.tasks.constant([0.5, 0.5], 250)).summary().index


def test_calibration_misses_an_overconfident_agent(sticky):
    held = {"alpha": 0.4, "forgetting": 0.1, "beta": 9.0, "stickiness": 3.0}
    assert tw.predictive_checks(tw.fit("q-learning", sticky, "mle", fixed=held)).summary().loc["calibration", "missed"]


def test_a_series_with_memory_fails_a_model_without():
    chain = tw.model("markov").simulate(600, seed=1, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]])
    chain.loc[::50, "y"] = np.nan
    none, one = (tw.predictive_checks(tw.fit("markov", chain, seed=1, observed="y", order=n)) for n in (0, 1))
    assert not one.summary()["missed"].any()
    missed = none.summary().query("missed").index
    assert set(missed) == {"autocorrelation of y", "residual autocorrelation of y"}


def test_skewed_noise_fails_the_marginals_and_residuals_of_a_normal_model():
    values = np.random.default_rng(0).exponential(size=400)
    checks = tw.predictive_checks(tw.fit("hmm", pd.DataFrame({"y": values}), "mle", states=1, emission="gaussian"))
    assert set(checks.summary().query("missed").index) == {"distribution of y", "residuals of y"}
    points = checks.table().set_index(["check", "point"])["observed"]
    assert points["distribution of y", 50] == pytest.approx(np.median(values))
    assert points["autocorrelation of y", 2] == pytest.approx(pd.Series(values).autocorr(2), abs=0.005)


def test_prior_checks_find_priors_that_rule_out_the_data(sticky):
    alone = sticky.select(sticky.subject == 0)
    assert not tw.prior_checks("q-learning", alone).summary()["missed"].any()
    restless = tw.model("q-learning", priors={"stickiness": "Normal(-3, 0.2)", "beta": "Uniform(0, 1)"})
    assert tw.prior_checks(restless, alone).summary().loc["run lengths", "missed"]


def test_sensitivity_is_arvizs_and_finds_a_parameter_that_the_data_ignore(sticky):
    import arviz as az

    # With beta at nearly zero, alpha has no bearing on any choice.
    fit = tw.fit("q-learning", sticky.select(sticky.subject == 0), seed=1, fixed={"beta": 1e-6, "forgetting": 0.1})
    found = tw.prior_sensitivity(fit)
    assert found.loc[["alpha", "bias"], "diagnosis"].tolist() == ["mostly the prior", ""]
    assert fit.summary()["informed"].tolist() == [False, True, True]
    tree, draws = fit.idata.copy(), fit.idata["posterior"]
    logit = np.log(draws["alpha"] / (1 - draws["alpha"]))
    tree["log_prior"] = xr.Dataset(
        {"all": -(((logit + 1) / 1.2) ** 2 + draws["stickiness"] ** 2 + draws["bias"] ** 2) / 2}
    )
    theirs = az.psense_summary(tree).loc[found.index, ["prior", "likelihood"]]
    np.testing.assert_allclose(found[["prior", "likelihood"]], theirs, atol=0.01)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("model", [tw.model("lds"), tw.model("hmm", emission="autoregressive")], ids=["lds", "hmm"])
def test_priors_that_allow_explosive_dynamics_can_be_checked_on_a_long_series(model):
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=4000)})
    spread = tw.prior_checks(model, table, runs=100).table().query("check == 'distribution of y' and point == 99")
    assert spread["lower"].item() < spread["observed"].item() < 1e6 < spread["upper"].item() < np.inf


def test_a_covariate_made_from_earlier_choices_does_not_fail_the_right_model():
    rng = np.random.default_rng(0)
    stimulus = np.repeat(rng.normal(size=200), 5)  # it has a memory of its own, but owes the choices nothing
    y = np.zeros(1001, int)
    for t, x in enumerate(stimulus):
        y[t + 1] = x + 3 * (y[t] - 0.5) + rng.logistic() > 0
    table = pd.DataFrame({"y": y[1:], "last": y[:-1], "stimulus": stimulus})
    right, wrong = (
        tw.predictive_checks(tw.fit("hmm", table, "mle", states=1, observed="y", covariates=each, seed=1))
        for each in ("stimulus,last", "stimulus")
    )
    assert not right.summary()["missed"].any()
    assert "last" in right.skipped["autocorrelation of y"]
    assert wrong.summary().loc["autocorrelation of y", "missed"]


def test_passing_only_one_step_checks_is_not_called_a_match(sticky):
    table = sticky.table.drop(columns=["p_left", "p_right"])
    checks = tw.predictive_checks(tw.fit("q-learning", table, "mle", seed=1))
    finding = next(verdicts.misses(checks))
    assert finding.worrying and "largely untested" in finding.text
