"""The hybrids, ReCU for points, and the null test against rivals."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import trialwise as tw
from trialwise.diagnostics.curiosity.net_curiosity import net_curiosity
from trialwise.diagnostics.curiosity.null_test import check_rivals
from trialwise.inference.optimise import population_mean as searching
from trialwise.inference.optimise.population_mean import population_mean

RECU = {"alpha": 0.6, "volatility": 0.4, "beta": 4.0}
FORGETFUL = {"alpha": 0.4, "forgetting": 0.25, "beta": 4.0}
LONG = tw.tasks.blocks(trials=500, sessions=12)


def played(name, task, subjects=1, seed=1, **parameters):
    """With no schedule, which the test against rivals does not need."""
    table = tw.model(name).simulate(task, subjects, seed, **parameters)
    return table[["subject", "session", "trial", "choice", "reward"]]


def quick_fit(table, name="recu-constant", **settings):
    return tw.fit(name, table, "mle", starts=2, seed=1, **settings)


def test_the_hybrid_holds_each_of_its_learners_whole():
    table = played("q-learning", tw.tasks.blocks(trials=200), **FORGETFUL)
    rivals = {"delta_rate": 0.5, "delta_rate_unrewarded": 0.2, "forgetting": 0.1, "habit_rate": 0.3}
    hybrid = tw.model("recu-hybrid")
    np.testing.assert_allclose(
        hybrid.log_likelihood(table, **RECU, **rivals, info_weight=2, drift=0.3, delta_share=0, habit=0),
        tw.model("recu").log_likelihood(table, **RECU, info_weight=2, drift=0.3),
    )
    q = {"alpha": 0.5, "alpha_unrewarded": 0.2, "forgetting": 0.1, "kernel_rate": 0.3, "kernel_weight": 1.2, "beta": 4}
    np.testing.assert_allclose(
        hybrid.log_likelihood(table, **RECU, **rivals, info_weight=0, drift=0, delta_share=1, habit=1.2),
        tw.model("q-choice-kernel").log_likelihood(table, **q),
    )


def test_recu_points_follows_its_equations():
    table = played("rescorla-wagner", tw.tasks.points([40, 60], noise=8, trials=30), alpha=0.3, beta=3)
    mean, precision, expected = np.full(2, 0.5 - 0.1), np.full(2, 10.0), []
    for arm, reward in zip(table["choice"].cat.codes, table["reward"] / table["reward"].max(), strict=True):
        variance = 1 / precision + 0.003
        preference = 5 * mean + 1.5 * 0.5 * np.log(1 + variance / 0.01)
        expected.append(np.log(expit(preference[arm] - preference[1 - arm])))
        precision = 1 / variance
        mean[arm] += variance[arm] / (variance[arm] + 0.01) * (reward - mean[arm])
        precision[arm] += 1 / 0.01
    agent = {"volatility": 0.003, "beta": 5, "info_weight": 1.5, "drift": 0, "optimism": -0.1}
    np.testing.assert_allclose(tw.model("recu-points").log_likelihood(table, **agent), expected)


@pytest.mark.parametrize(("name", "other"), [("recu", "recu-points"), ("recu-hybrid", "recu-points-hybrid")])
def test_a_table_of_points_names_the_model_for_it(name, other):
    with pytest.raises(tw.InputError, match=f"For points, fit {other};"):
        tw.fit(name, played("rescorla-wagner", tw.tasks.points([4, 6], trials=20), alpha=0.3, beta=3))


def test_a_table_whose_choices_have_no_reward_is_refused():
    table = pd.DataFrame({"choice": ["left", None, "right", None], "reward": [None, 1, None, 0]})
    with pytest.raises(tw.InputError, match="later="):
        tw.fit("q-learning", table)
    assert np.isfinite(tw.model("biased-coin").log_likelihood(table)).all()


def test_latents_keep_the_tables_index():
    table = played("q-learning", tw.tasks.blocks(trials=30), **FORGETFUL).iloc[:4:-1]
    latents = tw.model("q-learning").latents(table, **FORGETFUL)
    in_order = tw.model("q-learning").latents(table.sort_index().reset_index(drop=True), **FORGETFUL)
    assert latents.index.equals(table.index)
    np.testing.assert_array_equal(latents["value_left"].sort_index(), in_order["value_left"])


def test_the_population_mean_agrees_with_nuts():
    stickiness = np.random.default_rng(0).normal(0.5, 0.4, (10, 1))
    trials = tw.read_trials(played("q-learning", tw.tasks.blocks(trials=300), 10, **FORGETFUL, stickiness=stickiness))
    model = tw.model("q-learning")
    found = population_mean(model, trials, np.random.default_rng(0))
    posterior = tw.fit(model, trials, seed=1, chains=2, cores=1).tree["posterior"]
    for name, mean, variance in zip(found.names, found.mean, np.diag(found.covariance), strict=True):
        draws = model.parameters()[name].link(posterior[name].to_numpy())
        assert mean == pytest.approx(draws.mean(), abs=0.6 * draws.std()), name
        assert 0.7 < np.sqrt(variance) / draws.std() < 1.8, name


def test_a_large_table_gets_the_same_population_mean_from_fewer_expansions(monkeypatch):
    trials = tw.read_trials(played("q-learning", tw.tasks.blocks(trials=2000), 10, **FORGETFUL))
    quick = population_mean(tw.model("q-learning"), trials, np.random.default_rng(0))
    monkeypatch.setattr("trialwise.inference.optimise.population_mean.LARGE_TABLE", np.inf)
    full = population_mean(tw.model("q-learning"), trials, np.random.default_rng(0))
    sds = np.sqrt(np.diag(full.covariance))
    assert 0 < np.abs((quick.mean - full.mean) / sds).max() < 0.1
    np.testing.assert_allclose(np.sqrt(np.diag(quick.covariance)), sds, rtol=0.03)


def test_forgetting_fools_the_papers_test_but_not_the_default():
    fit = quick_fit(played("q-learning", LONG, **FORGETFUL))
    assert (
        tw.null_test(fit, 39, seed=1, task=LONG, null_fit=quick_fit(fit.trials, fixed={"info_weight": 0})).p_less < 0.03
    )
    assert "rivals" not in fit.info
    test = tw.null_test(fit, seed=1)
    assert not test.survives
    assert test.p_two_sided == pytest.approx(fit.info["rivals"]["p"])
    assert fit.info["rivals"]["lower"] < 0 < fit.info["rivals"]["upper"]
    assert "does not survive" in repr(test)
    assert (test.null <= test.statistic).mean() == pytest.approx(test.p_less, abs=0.05)


@pytest.mark.parametrize("weight", [-9, 9])
def test_true_curiosity_survives(weight):
    fit = quick_fit(played("recu-constant", LONG, **RECU, info_weight=weight))
    check_rivals(fit)
    result = json.loads(json.dumps(fit.info["rivals"], allow_nan=False))
    assert result["survives"]
    assert result["lower"] < weight / RECU["beta"] < result["upper"]
    assert ("seek" if weight > 0 else "shun") in result["verdict"]


def test_curiosity_for_points_survives_in_the_fits_own_units():
    task = tw.tasks.points([45, 55], noise=10, trials=10, sessions=300)
    table = played("recu-points", task, volatility=0.003, beta=10, info_weight=5, drift=0)
    usual, raw = (
        net_curiosity(tw.model("recu-points", reward_scale=scale), tw.read_trials(table), np.random.default_rng(0))
        for scale in (table["reward"].max(), 1)
    )
    assert 0 < usual["lower"] < 0.5 < usual["upper"]
    assert raw["estimate"] == pytest.approx(usual["estimate"] * table["reward"].max())


def test_cohorts_with_no_curiosity_are_seldom_rejected():
    rng, task = np.random.default_rng(0), tw.tasks.blocks(trials=200)
    habits = [{"kernel_rate": 0.2, "kernel_weight": rng.uniform(0.5, 2, (6, 1))} for _ in range(16)]
    tables = [played("q-choice-kernel", task, 6, seed, **FORGETFUL, **each) for seed, each in enumerate(habits)]
    assert sum(net_curiosity(tw.model("recu"), tw.read_trials(each), rng)["p"] < 0.05 for each in tables) <= 2


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_the_verdict_does_not_vouch_for_contrasts():
    table = played("q-learning", tw.tasks.blocks(trials=60), **FORGETFUL).assign(laser=["on", "off"] * 30)
    fit = tw.fit("recu-constant", table, formulas=["info_weight ~ laser"], seed=1, draws=40, tune=40, repairs=0)
    assert "says nothing of differences between conditions" in repr(tw.null_test(fit))


def test_a_fit_with_no_curiosity_is_left_alone_or_refused():
    table = played("q-learning", tw.tasks.blocks(trials=60), **FORGETFUL)
    for fit in (quick_fit(table, "q-learning"), quick_fit(table, fixed={"info_weight": 0})):
        check_rivals(fit)
        assert "rivals" not in fit.info
        with pytest.raises(tw.InputError, match="has none"):
            tw.null_test(fit)
    with pytest.raises(tw.InputError, match="runs must be"):
        tw.null_test(fit, runs=10**12)


def test_people_known_to_explore_are_found_curious(shared):
    trials = tw.read_trials(shared / "data" / "people_two_arms.csv")
    assert net_curiosity(tw.model("recu-points").for_table(trials), trials, np.random.default_rng(0))["lower"] > 0


@pytest.mark.parametrize(
    ("agent", "length", "values", "poor_mode"),
    [
        ("q-learning", 2000, {"alpha": 0.3, "forgetting": 0.2, "beta": 3}, -4.0),
        ("recu-constant", 8000, {"alpha": 0.5, "volatility": 0.4, "beta": 4, "info_weight": 10}, 0.0),
    ],
)
def test_a_poor_mode_gives_way_to_a_better_one(monkeypatch, agent, length, values, poor_mode):
    """The first climb is made to end at a dislike of information that the agent lacks, or to miss its curiosity."""
    table = tw.model(agent).simulate(tw.tasks.blocks(trials=length), seed=1, **values)
    trials, climb, climbs = tw.read_trials(table), searching._mode, []

    def first_goes_astray(subjects, start):
        point, at = climb(subjects, start)
        climbs.append(start)
        if len(climbs) > 1:
            return point, at
        is_weight = np.equal([each.name for each in subjects.parameters], "info_weight")
        astray = replace(point, centre=np.where(is_weight, poor_mode, point.centre))
        return astray, subjects(astray.values)

    monkeypatch.setattr(searching, "_mode", first_goes_astray)
    monkeypatch.setattr(searching, "_mean", lambda subjects, point, at, rng: point)
    found = net_curiosity(tw.model("recu").for_table(trials), trials, np.random.default_rng(0))
    assert (found["p"] < 0.05) == ("info_weight" in values)


def test_a_finding_needs_every_mode_that_fits_as_well(monkeypatch):
    """A curious agent, and one more mode with no curiosity. It is made to fit as well, or else far worse."""
    values = {"alpha": 0.5, "volatility": 0.4, "beta": 4, "info_weight": 10}
    trials = tw.read_trials(tw.model("recu-constant").simulate(tw.tasks.blocks(trials=8000), seed=1, **values))
    climb = searching._mode

    def tested(deficit):
        climbs = []

        def last_is_incurious(subjects, start):
            climbs.append(climbs[0] if climbs else climb(subjects, start))
            point, at = climbs[0]
            if len(climbs) <= searching.FURTHER_STARTS + searching.STARTS_TO_CONFIRM:
                return point, at
            is_weight = np.equal([each.name for each in subjects.parameters], "info_weight")
            return replace(point, centre=point.centre * ~is_weight), at._replace(values=at.values - deficit)

        monkeypatch.setattr(searching, "_mode", last_is_incurious)
        return net_curiosity(tw.model("recu").for_table(trials), trials, np.random.default_rng(0))

    monkeypatch.setattr(searching, "_mean", lambda subjects, point, at, rng: point)
    tied, worse = tested(4.0), tested(40.0)
    assert (tied["modes"], worse["modes"]) == (2, 1)
    assert tied["lower"] < 0 < worse["lower"]
