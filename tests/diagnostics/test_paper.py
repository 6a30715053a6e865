"""The null test, what curiosity follows, and the paper's example agents."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import trialwise as tw
from trialwise.diagnostics.curiosity.following import Following, _correlations
from trialwise.diagnostics.curiosity.null_test import NullTest

AGENT = {"alpha": 0.4, "volatility": 0.4, "beta": 3, "stickiness": 0.8}
TASK = tw.tasks.blocks(trials=400)


def fitted(info_weight, name="recu-constant", drop=(), task=TASK):
    table = tw.model("recu-constant").simulate(task, seed=1, **AGENT, info_weight=info_weight)
    return tw.fit(name, table.drop(columns=list(drop)), "particle", particles=4000, seed=1)


def test_the_papers_null_test_finds_curiosity_and_not_stickiness():
    task = tw.tasks.blocks(trials=1000)  # 400 trials leave this curiosity at the edge of significance
    curious, sticky = (tw.null_test(fitted(weight, task=task), runs=199, seed=1, rivals=False) for weight in (12, 0))
    assert curious.p_two_sided < 0.05 and curious.statistic > np.median(curious.null)
    assert sticky.p_two_sided > 0.05
    assert sticky.null_fit.summary().set_index("parameter").loc["stickiness", "mean"] == pytest.approx(0.8, abs=0.3)
    (panel,) = sticky.plot().axes
    assert panel.lines[0].get_xdata()[0] == sticky.statistic
    counts, middles = np.transpose([(bar.get_height(), bar.get_center()[0]) for bar in panel.containers[0]])
    assert counts.sum() == 199
    assert np.average(middles, weights=counts) == pytest.approx(sticky.null.mean(), abs=0.05 * sticky.null.std())


@pytest.mark.parametrize("runs", [1, 19, 40])
def test_p_is_uniform_when_the_animal_is_like_the_null_agents(runs):
    values = np.random.default_rng(0).normal(size=runs + 1)
    tests = [NullTest(values[animal], np.delete(values, animal), None) for animal in range(runs + 1)]
    evenly = np.linspace(0, 1, runs + 2)[1:]
    np.testing.assert_allclose([tests[each].p_less for each in np.argsort(values)], evenly)
    np.testing.assert_allclose([tests[each].p_greater for each in np.argsort(-values)], evenly)
    assert np.mean([each.p_two_sided <= 0.1 for each in tests]) == pytest.approx(0.1 * (runs > 1), abs=0.003)


def test_the_papers_null_test_needs_a_schedule_or_a_task():
    fit = fitted(0, drop=["p_left", "p_right"])
    with pytest.raises(tw.InputError, match=r"p_left, p_right .* task="):
        tw.null_test(fit, rivals=False)
    assert len(tw.null_test(fit, runs=20, seed=1, task=TASK, rivals=False).null) == 20


def test_a_positive_lag_means_that_information_leads():
    information = np.random.default_rng(0).normal(size=(300, 1))
    r = _correlations([np.arange(300)], 5, np.roll(information, 3, axis=0), information)[0, 0]
    assert r[5 + 3] == pytest.approx(1)
    assert np.abs(np.delete(r, 5 + 3)).max() < 0.25


def test_the_rats_curiosity_rises_with_information(shared):
    fit = tw.fit("recu-2023", shared / "data" / "rat.csv", "particle", particles=20_000, seed=1)
    following = tw.what_curiosity_follows(fit, lags=2, runs=20, seed=1)
    row = following.table.query("series == 'rate of change' and lag == 0").iloc[0]
    assert row["r"] == pytest.approx(0.6, abs=0.08)
    assert row["null_lower"] < row["null_upper"]


def test_the_figure_of_following_shows_each_series_under_its_own_title():
    table = pd.DataFrame({"series": ["curiosity"] * 2 + ["rate of change"] * 2, "lag": [0, 1] * 2, "r": [1, 2, 3, 4]})
    figure = Following(table.assign(null_lower=-1, null_upper=1)).plot()
    drawn = {panel.get_title(): panel.lines[0].get_ydata().tolist() for panel in figure.axes}
    assert drawn == {"curiosity": [1, 2], "curiosity's rate of change": [3, 4]}


def test_curious_example_agents_try_the_worse_arm_more():
    shares = [(tw.paper.example_agent(c, subjects=20, seed=1)["choice"] == "right").mean() for c in (-1, 1, 3)]
    assert shares == sorted(shares)


def test_with_no_curiosity_and_unit_beta_a_sure_reward_is_chosen_as_often_as_desired():
    weights = tw.paper.weights(0, 0.8, 1)
    assert weights["info_weight"] == 0
    assert softmax([weights["beta"], 0])[0] == pytest.approx(0.8)


def test_choice_maps_match_the_authors(shared):
    for arms, theirs in pd.read_csv(shared / "reference" / "choice_maps.csv").groupby(["p_left", "p_right"]):
        keys = ["curiosity", "desired_reward_probability"]
        both = tw.paper.choice_map(arms, *(theirs[key].unique() for key in keys), seed=1).merge(theirs, on=keys)
        assert len(both) == len(theirs)
        assert (both["share_right_x"] - both["share_right_y"]).abs().mean() <= 0.02
        assert both["share_right_x"].corr(both["share_right_y"]) >= 0.9
