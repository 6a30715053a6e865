"""Learners, responses and tasks written as a user would, outside the package, and combined with built-in ones."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import plain_agents
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import expit, log_softmax

import trialwise as tw

pytestmark = pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")
SHORT = {"seed": 1, "draws": 300, "tune": 200, "chains": 2, "repairs": 0}


class Timed(tw.Response):
    """A softmax choice, made the sooner the further apart the two arms are."""

    rt = tw.Number("reaction time in seconds", lower=0)
    slowest = tw.Positive("median time at a tie", "LogNormal(0, 1)")
    haste = tw.Real("fall in log time for a unit of log-odds")
    jitter = tw.Positive("sd of log time", "LogNormal(-1, 1)")

    def log_median(self, logits, p):
        return pt.log(p.slowest) - p.haste * abs(logits[1] - logits[0])

    def probabilities(self, logits, p):
        return pt.special.softmax(logits)

    def log_density(self, logits, p, chosen):
        z = (pt.log(p.rt) - self.log_median(logits, p)) / p.jitter
        time = -(z**2) / 2 - pt.log(p.rt * p.jitter * np.sqrt(2 * np.pi))
        return (chosen * pt.special.log_softmax(logits)).sum() + time

    def sample(self, logits, p, noise):
        time = pt.exp(self.log_median(logits, p) + p.jitter * noise.normal())
        return tw.State(choice=noise.category(self.probabilities(logits, p)), rt=time)


class Depleting(tw.Task):
    """An arm pays less each time that it is taken, and recovers while it is left."""

    def start(self, p):
        return tw.State(chance=p.each_arm(0.9))

    def answer(self, state, p, chosen, noise):
        reward = noise.uniform() < (chosen * state.chance).sum()
        return tw.State(reward=reward, chance=pt.switch(chosen, 0.7 * state.chance, 0.9))


class TwoStepTask(tw.Task):
    def start(self, p):
        return tw.State(place=0.0, chances=np.array([[0.8, 0.4], [0.2, 0.5]]))

    def answer(self, state, p, chosen, noise):
        if p.stage == "choice":
            place = pt.switch(noise.uniform() < 0.7, chosen[1], chosen[0])
            return tw.State(place=place, planet=place)
        chances = pt.switch(state.place, state.chances[1], state.chances[0])
        moved = pt.clip(state.chances + 0.05 * noise.normal(4).reshape((2, 2)), 0.1, 0.9)
        return tw.State(reward=noise.uniform() < (chosen * chances).sum(), chances=moved)


class Planner(tw.Agent):
    stages = tw.Stage("choice", learn=None), tw.Stage("alien", preference="second_preference")
    planet = tw.Label("where the first choice led", 2, after="choice")
    alien = tw.Label("the second choice", 2)
    alpha = tw.Rate("learning rate")
    beta = tw.Positive("inverse temperature")

    def start(self, p):
        return tw.State(value=pt.zeros((2, 2)))

    def preference(self, state, p):
        return p.beta * np.array([[0.7, 0.3], [0.3, 0.7]]) @ state.value.max(axis=1)

    def second_preference(self, state, p):
        return p.beta * p.planet @ state.value

    def learn(self, state, p, chosen, reward):
        return tw.State(value=state.value + p.alpha * pt.outer(p.planet, chosen) * (reward - state.value))


Q = {"alpha": 0.4, "beta": 4.0, "forgetting": 0.1}
TIMES = {"slowest": 0.9, "haste": 0.3, "jitter": 0.25}


def assert_recovered(fit, truth):
    summary = fit.summary().set_index("parameter").loc[list(truth)]
    assert ((summary["mean"] - pd.Series(truth)).abs() < 3.5 * summary["sd"]).all()
    assert (summary["sd"] < 0.3 * pd.Series(truth)).all()


@pytest.fixture(scope="module")
def timed():
    return tw.model("q-learning", response=Timed).simulate(Depleting(trials=1500), seed=1, **Q, **TIMES)


def test_a_new_response_in_a_new_task_is_simulated_fitted_and_checked(timed):
    fit = tw.fit("q-learning", timed[["choice", "reward", "rt"]], response=Timed, **SHORT)
    assert_recovered(fit, Q | TIMES)
    checks = tw.predictive_checks(fit, task=Depleting(trials=1500)).summary()
    assert "rt when choosing left" in checks.index
    assert not checks["missed"].any()
    with pytest.raises(tw.InputError, match="choice\\+rt and choice"):
        tw.compare({"timed": fit, "plain": tw.fit("q-learning", fit.trials, **SHORT)})


def test_the_task_answers_what_was_chosen(timed):
    run = timed.groupby((timed["choice"] != timed["choice"].shift()).cumsum()).cumcount()
    np.testing.assert_allclose(timed.groupby(run)["reward"].mean()[:3], 0.9 * 0.7 ** np.arange(3), atol=0.07)


def test_the_joint_density_and_a_trial_with_no_time(timed):
    table = timed.assign(rt=timed["rt"].mask(timed.index % 5 == 0), session=0, forced=False)
    lead = 4 * (timed["value_right"] - timed["value_left"]).abs()
    times = stats.lognorm.logpdf(table["rt"], 0.25, scale=0.9 * np.exp(-0.3 * lead))
    expected = plain_agents.q_learning(table, 0.4, 0.1, 4.0) + np.nan_to_num(times)
    np.testing.assert_allclose(tw.model("q-learning", response=Timed).log_likelihood(table, **Q, **TIMES), expected)


def test_a_response_serves_drift_and_recovery():
    model = tw.model("recu-constant", response=Timed, fixed={"alpha": 0.5, "volatility": 0.4, "bias": 0})
    truth = {"beta": "Uniform(1, 8)", "info_weight": "Uniform(-5, 5)"} | TIMES
    table = tw.recover_parameters(model, Depleting(trials=3000), runs=8, truth=truth, method="mle").table
    found = table[table["parameter"] == "beta"]
    assert found["true"].corr(found["estimate"]) > 0.9
    drifting = tw.model("q-learning", response=Timed, drifting=["slowest"])
    played = drifting.simulate(Depleting(trials=400), seed=1, **Q, **TIMES, drift_slowest=0.05)
    assert drifting.latents(played, **Q, **TIMES, drift_slowest=0.05)["slowest"].corr(played["slowest"]) > 0.8


def test_a_saved_fit_of_ones_own_response_opens_and_runs_no_file(timed, tmp_path):
    fit = tw.fit("q-learning", timed[:200], "mle", response=Timed, seed=1)
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(tw.load_fit(tmp_path / "fit").summary(), fit.summary(), check_dtype=False)
    again = tw.load_fit(tmp_path / "fit", model=tw.model("q-learning", response=Timed))
    assert sum(each.sum() for _, each in again.pointwise()) == pytest.approx(fit.log_likelihood)
    with pytest.raises(tw.InputError, match="unknown response"):
        tw.model("q-learning", response="mine.py:Timed")


@pytest.fixture(scope="module")
def two_step():
    return Planner().simulate(TwoStepTask(trials=400), subjects=4, seed=1, alpha=0.4, beta=5.0)


def test_two_stages_against_a_plain_loop(two_step):
    table = two_step[:400].assign(planet=lambda own: own["planet"].map({"1": "moon", "2": "sun"}))
    table.loc[7, ["alien", "reward"]] = None
    value, expected = np.zeros((2, 2)), []
    for row in table.itertuples():
        first = log_softmax(5 * np.array([[0.7, 0.3], [0.3, 0.7]]) @ value.max(axis=1))[int(row.choice == "right")]
        if pd.isna(row.alien):
            expected.append(first)
            continue
        planet, alien = int(row.planet == "sun"), int(row.alien) - 1
        expected.append(first + log_softmax(5 * value[planet])[alien])
        value[planet, alien] += 0.4 * (row.reward - value[planet, alien])
    np.testing.assert_allclose(Planner().log_likelihood(table, alpha=0.4, beta=5.0), expected)


def test_second_states_follow_the_simulated_choice(two_step):
    fit = tw.fit(Planner, two_step, formulas=["alpha ~ 1", "beta ~ 1"], fixed={"stickiness": 0, "bias": 0}, **SHORT)
    assert_recovered(fit, {"alpha": 0.4, "beta": 5.0})
    again = next(fit.model.replicate(fit.trials, fit.draws(1), np.random.default_rng(0), TwoStepTask(trials=400))).table
    for table in (two_step, again):
        assert ((table["choice"] == "right") == (table["planet"] == "2")).mean() == pytest.approx(0.7, abs=0.03)
    with pytest.raises(tw.InputError, match="'planet' depends on what is chosen"):
        Planner().simulate(tw.tasks.blocks(), alpha=0.4, beta=5.0)


class Undeclared(tw.models.QLearning):
    def columns(self, trials):
        return {"planet": trials.numbers("planet") - 1}

    def learn(self, state, p, chosen, reward):
        return super().learn(state, p, pt.stack([1 - p.planet, p.planet]), reward)


class Cued(tw.models.QLearning):
    def columns(self, trials):
        return {"cue": trials.numbers("cue")}

    def preference(self, state, p):
        return super().preference(state, p) + 2 * p.cue * np.array([0, 1])


def test_a_computed_column_that_the_choices_caused_is_not_replayed(two_step):
    table = two_step[:200].assign(p_left=0.5, p_right=0.5, planet=lambda own: own["planet"].astype(int))
    with pytest.raises(tw.InputError, match="'planet' follows from the choices"):
        Undeclared().simulate(table, **Q)
    with pytest.raises(tw.InputError, match="'cue' follows from the choices"):
        Cued().simulate(table.assign(cue=table["planet"].shift(fill_value=1)), **Q)


@pytest.mark.parametrize("kind", ["at random", "in blocks", "wandering"])
def test_but_one_that_caused_the_choices_is(kind):
    rng = np.random.default_rng(0)
    cues = {
        "at random": rng.choice([-1, 1], 3000),
        "in blocks": np.repeat(rng.choice([-1, 1], 100), 30),
        "wandering": np.sin(np.cumsum(rng.normal(0, 0.2, 3000))),
    }
    table = pd.DataFrame({"cue": cues[kind], "p_left": 0.5, "p_right": 0.5, "reward": rng.integers(2, size=3000)})
    table["choice"] = np.where(rng.random(3000) < expit(2 * table["cue"]), "right", "left")
    played = Cued().simulate(table, seed=1, **Q)
    assert (played["choice"] == "right").corr(played["cue"]) > 0.3


class Signal(tw.Response):
    dopamine = tw.Number("the signal at the outcome")
    gain = tw.Real("signal for a unit of prediction")

    def log_density(self, logits, p, chosen):
        return -((p.dopamine - p.gain * logits[0]) ** 2) / 2 - np.log(2 * np.pi) / 2

    def sample(self, logits, p, noise):
        return tw.State(dopamine=p.gain * logits[0] + noise.normal())


class Recorded(tw.models.QLearning):
    stages = tw.Stage(), tw.Stage(None, "error", learn=None, response=Signal())

    def start(self, p):
        return tw.State(value=p.each_arm(0.0), error=0.0)

    def learn(self, state, p, chosen, reward):
        return tw.State(
            value=super().learn(state, p, chosen, reward).value, error=reward - (chosen * state.value).sum()
        )

    def error(self, state, p):
        return state.error


def test_a_stage_with_no_choice_scores_a_signal():
    table = Recorded().simulate(tw.tasks.blocks(trials=500), seed=1, **Q, gain=2.0).assign(forced=False)
    error = table["reward"] - table["value_right"].where(table["choice"] == "right", table["value_left"])
    assert (table["dopamine"] - 2 * error).std() == pytest.approx(1, abs=0.1)
    expected = plain_agents.q_learning(table, 0.4, 0.1, 4.0) + stats.norm.logpdf(table["dopamine"], 2 * error)
    np.testing.assert_allclose(Recorded().log_likelihood(table, **Q, gain=2.0), expected)


class Staircase(tw.Task):
    def start(self, p):
        return tw.State(level=0.0)

    def show(self, state, p, noise):
        return tw.State(cue=state.level)

    def answer(self, state, p, chosen, noise):
        return tw.State(level=state.level + 0.1 * (chosen[0] - chosen[1]))


class Detector(tw.Agent):
    needs_rewards = False
    cue = tw.Number("stimulus strength", after="last trial")

    def preference(self, state, p):
        return 3 * p.cue * np.array([0, 1])


def test_a_task_shows_an_input_that_follows_from_earlier_trials():
    table = Detector().simulate(Staircase(trials=2000), seed=1, bias=1.5)
    np.testing.assert_allclose(np.diff(table["cue"]), np.where(table["choice"] == "left", 0.1, -0.1)[:-1])
    assert table["cue"].mean() == pytest.approx(-0.5, abs=0.06)


class Peeking(Planner):
    def preference(self, state, p):
        return p.planet


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (Planner(), {"planet": None}, "needs a column 'planet'"),
        (Planner(), {"planet": ["a", "b", "c", "a"]}, "2 labels are expected"),
        (Planner(), {"planet": ["a", "b", None, "a"]}, "row 2, column 'planet': empty"),
        (Planner(labels={"planet": ["a", "b"]}), {"planet": ["a", "b", "c", "a"]}, "'c' is none of a, b"),
        (Peeking(), {}, "unknown parameter 'planet'"),
    ],
)
def test_bad_inputs_are_named(two_step, model, change, message):
    table = two_step[:4].assign(**change).dropna(axis=1, how="all")
    with pytest.raises(tw.InputError, match=message):
        model.log_likelihood(table, alpha=0.4, beta=5.0)


def test_an_input_may_stand_in_a_column_of_another_name(two_step):
    renamed = two_step.rename(columns={"planet": "state2"})
    found = Planner(inputs={"planet": "state2"}).log_likelihood(renamed, alpha=0.4, beta=5.0)
    np.testing.assert_array_equal(found, Planner().log_likelihood(two_step, alpha=0.4, beta=5.0))


def test_a_drifting_curiosity_on_too_many_arms_is_refused_at_once():
    table = pd.DataFrame({"choice": np.arange(500) % 50, "reward": np.arange(500) % 2})
    with pytest.raises(tw.InputError, match="up to 24 arms"):
        tw.fit("recu", tw.read_trials(table, arms=list(range(50))))


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "writing-a-model.md").read_text("utf-8")
    names = {"__name__": "manual"}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        if "load_fit" not in code:
            exec(code, names)
    table = names["table"]
    assert ((table["choice"] == "right") == (table["planet"] == "2")).mean() == pytest.approx(0.7, abs=0.04)
    played = names["Cued"](response=names["Timed"]).simulate(
        Depleting(trials=500, cue=np.resize([1, -1], 500)), seed=1, **Q, cue_weight=3.0, slowest=1.0, jitter=0.1
    )
    assert (played["choice"] == "right").corr(played["cue"]) > 0.6
    assert played["rt"].between(0.05, 1.5).all()
