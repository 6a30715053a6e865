"""Trials with no choice: a report alone, a miss that teaches or is censored, and a task that pays nothing."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats

import trialwise as tw


class Report(tw.Response):
    has_choice = False
    defaults = {"spread": None}
    report = tw.Number("a rating")

    def from_table(self, trials, inputs):
        return {"spread": np.nanstd(trials.numbers("report")) if trials.has("report") else 1.0}

    def log_density(self, logits, p, chosen):
        return -(((p.report - logits[0]) / p.spread) ** 2) / 2 - pt.log(p.spread * np.sqrt(2 * np.pi))

    def sample(self, logits, p, noise):
        return tw.State(report=logits[0] + p.spread * noise.normal())


class Watcher(tw.Agent):
    needs_rewards = False
    learns_when_missed = True
    light = tw.Number("what happened")
    alpha = tw.Rate("learning rate")

    def start(self, p):
        return tw.State(mean=0.0)

    def preference(self, state, p):
        return state.mean * pt.as_tensor([0, 1])

    def learn(self, state, p, chosen, reward):
        return tw.State(mean=state.mean + p.alpha * (p.light - state.mean))


class Hesitant(tw.Response):
    miss = tw.Rate("share of trials with no choice")

    def censors(self):
        return True

    def probabilities(self, logits, p):
        return (1 - p.miss) * pt.special.softmax(logits)

    def log_missed(self, logits, p):
        return pt.log(p.miss)

    def sample(self, logits, p, noise):
        return tw.State(choice=pt.switch(noise.uniform() < p.miss, -1, noise.category(pt.special.softmax(logits))))


class Unpaid(tw.Task):
    pays = False

    def answer(self, state, p, chosen, noise):
        return tw.State()


def test_a_value_learner_predicts_a_report_from_the_stimulus():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"stimulus": rng.choice(list("abc"), 60), "reward": rng.integers(2, size=60)})
    table["report"] = np.where(np.arange(60) == 4, np.nan, rng.normal(size=60))
    values, predictions = dict.fromkeys("abc", 0.0), []
    for row in table.itertuples():
        predictions.append(values[row.stimulus])
        values[row.stimulus] += 0.3 * (row.reward - values[row.stimulus])
    model = tw.model("q-learning", response=Report)
    expected = np.nan_to_num(stats.norm.logpdf(table["report"], predictions, np.nanstd(table["report"])))
    assert list(model.free_parameters()) == ["alpha"]
    assert list(tw.model("kalman", response=Report).free_parameters()) == ["diffusion_variance"]
    assert model.log_likelihood(table, alpha=0.3) == pytest.approx(expected)
    assert model.latents(table, alpha=0.3)["prediction"].tolist() == pytest.approx(predictions)
    assert model.for_table(tw.read_trials(table)).options["spread"] == np.nanstd(table["report"])
    simulated = model.with_settings(spread=1e-3).simulate(table, seed=0, alpha=0.3)
    assert "choice" not in simulated and simulated["report"].isna().sum() == 1
    assert np.nanmax(np.abs(simulated["report"] - predictions)) < 0.01


@pytest.mark.parametrize("name", ["go-no-go", "prospect", "agent-mixture"])
def test_a_model_of_choices_refuses_a_response_with_none(name):
    with pytest.raises(tw.InputError, match="explains choices"):
        tw.model(name, response=Report)


def test_a_miss_teaches_and_leaves_the_last_choice():
    table = pd.DataFrame({"choice": ["right", None, "left"], "light": [1.0, 1.0, 0.0]})
    found = Watcher().log_likelihood(table, alpha=0.5, stickiness=2.0)
    assert found == pytest.approx([np.log(0.5), 0, -np.log1p(np.exp(0.75 + 2))])
    simulated = Watcher().simulate(table, seed=0, alpha=0.5)
    assert simulated["choice"].isna().tolist() == [False, True, False]
    assert simulated["mean"].tolist() == [0, 0.5, 0.75] and "reward" not in simulated


def test_a_censored_trial_is_scored_and_teaches_nothing():
    model, values = (
        tw.model("q-learning", response=Hesitant),
        {"alpha": 0.4, "forgetting": 0.2, "beta": 3, "stickiness": 1},
    )
    table = model.simulate(tw.tasks.blocks(trials=400), seed=0, miss=0.25, **values)
    missed = table["choice"].isna()
    assert 70 < missed.sum() < 130 and (table["reward"].isna() == missed).all()
    plain = tw.model("q-learning")
    expected = plain.log_likelihood(table, **values) + np.log(np.where(missed, 0.25, 0.75))
    assert model.log_likelihood(table, miss=0.25, **values) == pytest.approx(expected)
    assert table["value_left"].tolist() == pytest.approx(plain.latents(table, **values)["value_left"].tolist())
    again = model.simulate(table, seed=1, miss=1e-9, **values)
    assert again["reward"].notna().all()


def test_a_task_that_pays_nothing_has_no_reward_column():
    task = Unpaid(trials=4, sessions=2, light=[0, 1, 0, 1], size=np.arange(8).reshape(4, 2), context=[1, 2, 1, 2])
    table = Watcher().simulate(task, seed=0, alpha=0.5)
    assert "reward" not in table
    assert table["size_right"].tolist() == [1, 3, 5, 7] * 2
    assert table["mean"].tolist() == [0, 0, 0, 0.5] * 2
    found = tw.recover_parameters(Watcher(), Unpaid(50, light=np.arange(50) % 3), runs=1, method="mle", progress=False)
    assert "alpha" in found.table["parameter"].tolist()


def test_a_scale_that_the_response_replaces_does_not_drift():
    free = tw.model("q-drift", response="normal").free_parameters()
    assert "drift_alpha" in free
    assert not {"beta", "drift_beta"} & free.keys()
