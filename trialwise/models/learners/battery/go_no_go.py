from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Sequences, Trials
from trialwise.data.cells import squeezed
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.inputs import Played
from trialwise.models.learners.battery import go_no_go_task
from trialwise.models.learners.battery.counting import shares_by_group
from trialwise.models.learners.battery.go_no_go_task import CONDITIONS, by_stimulus
from trialwise.models.state import State, Values
from trialwise.models.statistics import Statistic
from trialwise.models.tasks import Task
from trialwise.parameters.declarations import Positive, Rate, Real

WORDS_FOR_GO = {"go", "press", "pressed", "lick", "respond", "approach"}
BINS = 6  # of a learning curve


class GoNoGo(Agent):
    """Instrumental values, a bias to go, and a Pavlovian pull to go for gains and hold back from losses."""

    name = "go-no-go"
    equations = """
        preference(go) − preference(no-go) = beta·(Q(go) − Q(no-go) + pavlovian·V)
        V += alpha·(outcome − V), and so does the chosen Q;  outcome = reward, times loss_weight if it is below 0
    """
    source = "Guitart-Masip, Huys, Fuentemilla, Dayan, Duzel & Dolan (2012), NeuroImage 62:154"
    conventions = "The arms are no-go, then go. Each stimulus is learned apart, with Q and V from 0."
    two_arms = True
    bandit_checks = False
    usual_task = "go_no_go"

    alpha = Rate("learning rate")
    beta = Positive("inverse temperature: how much value drives choice", "LogNormal(1.6, 1)")
    pavlovian = Real("pull of the stimulus's value toward going", "Normal(0, 0.7)")
    loss_weight = Positive("weight of a loss against a gain", "LogNormal(0, 0.7)", fixed=1.0)
    stickiness = Real("pull toward the last response to this stimulus", fixed=0.0)
    bias = Real("pull toward going")
    lapse = Rate("share of choices made at random", "LogitNormal(-3, 1.2)")

    def start(self, p: Values) -> State:
        return State(value=p.each_arm(0.0), stimulus_value=0.0)

    def preference(self, state: State, p: Values) -> Any:
        return p.beta * (state.value + pt.stack([0.0, p.pavlovian * state.stimulus_value]))

    def outcome(self, p: Values, reward: Any) -> Any:
        return pt.switch(reward < 0, p.loss_weight * reward, reward)

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        outcome = self.outcome(p, reward)
        return State(
            value=state.value + p.alpha * chosen * (outcome - state.value),
            stimulus_value=state.stimulus_value + p.alpha * chosen.sum() * (outcome - state.stimulus_value),
        )

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        outcome = self.outcome(p, reward)
        return {
            "prediction_error": p.reward_unit * (outcome - chosen @ state.value),
            "stimulus_prediction_error": p.reward_unit * (outcome - state.stimulus_value),
        }

    def suits(self, trials: Trials) -> bool:
        return "context" in trials.roles or trials.has("stimulus")

    def scored(self, trials: Trials) -> np.ndarray:
        scored = super().scored(trials)
        if squeezed(trials.arms[0]) in WORDS_FOR_GO:
            raise InputError(
                f"{trials.source}: {self.name} takes the arms as no-go, then go. Read the table with "
                f"arms={list(trials.arms[::-1])} (--arms)."
            )
        return scored

    def sequences(self, trials: Trials) -> Sequences:
        return super().sequences(by_stimulus(trials))

    def task_of(self, trials: Trials) -> Task:
        return go_no_go_task.from_trials(trials)

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        yield from super().statistics(trials, played)
        trials = by_stimulus(trials)
        condition, went = go_no_go_task.conditions_of(trials), played["choice"] == 1
        rates = shares_by_group(went, condition, len(CONDITIONS), trials)
        yield Statistic("go rate by condition", "", "P(go)", CONDITIONS, rates)
        sequences = trials.sequences()
        width = -(-int(sequences.lengths.max()) // BINS)
        stretch = sequences.by_row(sequences.steps) // width
        ends = list(width * np.arange(1, BINS + 1))
        for index, name in enumerate(CONDITIONS):
            rates = shares_by_group(went, np.where(condition == index, stretch, -1), BINS, trials)
            yield Statistic(f"learning: {name}", "showings up to", "P(go)", ends, rates)
