from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.inputs import Label, Played
from trialwise.models.learners.battery import two_step_task
from trialwise.models.learners.battery.counting import share
from trialwise.models.stage import Stage
from trialwise.models.state import State, Values
from trialwise.models.statistics import Statistic
from trialwise.models.tasks import Task
from trialwise.parameters.declarations import Positive, Rate, Real

# Rare transitions outnumber common ones by this many in fewer than 1 in 25,000 subjects, if 70% are common.
REVERSED_AT = 12


class TwoStep(Agent):
    """Model-based and model-free values, mixed, in the two-step task."""

    name = "two-step"
    equations = """
        planned(a) = common·max Q2(a's state, ·) + (1 − common)·max Q2(the other state, ·)
        first choice:   preference = beta_mb·planned + beta_mf·Q1
        second choice:  preference = beta2·Q2(state, ·)
        d1 = Q2(state, choice2) − Q1(choice);  d2 = reward − Q2(state, choice2), both before any update
        Q1(choice) += alpha·(d1 + eligibility·d2);  Q2(state, choice2) += alpha2·d2
    """
    source = "Daw, Gershman, Seymour, Dayan & Dolan (2011), Neuron 69:1204"
    conventions = (
        "Values start at 0. The first arm commonly leads to the first state. A trial's likelihood is that of both "
        "choices; if the second is missed, the first is scored and nothing is learned. Simulations take the chances "
        "of a reward from the columns p11, p12, p21 and p22, or without them from Daw's random walk. "
        "prediction_error is d2, and first_prediction_error is d1."
    )
    two_arms = True
    bandit_checks = False
    linear_weights = "beta_mb", "beta_mf"
    usual_task = "two_step"
    stages = Stage("choice", learn=None), Stage("choice2", preference="second_preference")

    state = Label("the state that the first choice led to", 2, after="choice", may_be_empty=True)
    choice2 = Label("the choice made in that state", 2)

    alpha = Rate("learning rate", "LogitNormal(0, 1.2)")
    alpha2 = Rate("learning rate at the second stage", "LogitNormal(0, 1.2)", follows="alpha")
    eligibility = Rate("share of the reward's error that reaches the first choice", "LogitNormal(0, 1.2)")
    beta_mb = Real("weight of the model-based value", "Normal(0, 3)")
    beta_mf = Real("weight of the model-free value", "Normal(0, 3)")
    beta2 = Positive("inverse temperature of the second choice")
    common = Rate("believed chance of the common transition", "LogitNormal(0.85, 0.5)", fixed=0.7)

    def start(self, p: Values) -> State:
        return State(first=p.each_arm(0.0), second=pt.zeros((2, 2)))

    def planned(self, state: State, p: Values) -> Any:
        best = state.second.max(axis=1)
        return best[::-1] + p.common * (best - best[::-1])

    def preference(self, state: State, p: Values) -> Any:
        return p.beta_mb * self.planned(state, p) + p.beta_mf * state.first

    def second_preference(self, state: State, p: Values) -> Any:
        return p.beta2 * (p.state @ state.second)

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        reached = (p.state @ state.second) @ chosen
        first_error = reached - p.choice @ state.first
        second_error = reward - reached
        first_step = chosen.sum() * p.alpha * (first_error + p.eligibility * second_error)
        return State(
            first=state.first + p.choice * first_step,
            second=state.second + pt.outer(p.state, chosen) * (p.alpha2 * second_error),
        )

    def report(self, state: State, p: Values) -> dict[str, Any]:
        second = {f"value{place + 1}{option + 1}": state.second[place, option] for place, option in np.ndindex(2, 2)}
        return {"model_free": state.first, "model_based": self.planned(state, p), **second}

    def expected_reward(self, state: State, p: Values) -> Any:
        return p.state @ state.second

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        first = p.choice @ state.first
        reached = pt.switch(chosen.sum(), self.expected_reward(state, p) @ chosen, np.nan)
        return {
            "first_chosen_value": p.reward_unit * first,
            "first_prediction_error": p.reward_unit * (reached - first),
        }

    def scored(self, trials: Trials) -> np.ndarray:
        scored = super().scored(trials)
        if all(self.inputs()[name].is_in(trials) for name in ("state", "choice2")):
            recorded = self._stages(trials)
            self._refuse_second_choices_with_no_state(trials, recorded)
            self._refuse_reversed_states(trials, recorded["state"])
        return scored

    def _stages(self, trials: Trials) -> dict[str, np.ndarray]:
        inputs = self.inputs(trials)
        return inputs["state"].recorded(trials, self.name) | inputs["choice2"].recorded(trials, self.name)

    def _refuse_second_choices_with_no_state(self, trials: Trials, recorded: Played) -> None:
        if (lone := (recorded["choice2"] >= 0) & (recorded["state"] < 0)).any():
            column = trials.column(self.inputs()["choice2"].columns(trials)["choice2"])
            problem = "is a second choice with no state. Fill that in, or leave this cell empty."
            raise trials.origin.bad_cell(int(lone.argmax()), column, problem)

    def _refuse_reversed_states(self, trials: Trials, state: np.ndarray) -> None:
        """With the states the wrong way round, planning would be fitted as its opposite."""
        rare = np.where(state == trials.choice, -1, 1) * ((state >= 0) & (trials.choice >= 0))
        excess = np.bincount(trials.subject, rare)
        if max(excess.max(), excess.sum()) < REVERSED_AT:
            return
        declared = self.inputs(trials)["state"]
        assert isinstance(declared, Label)
        first, second = declared.labels
        raise InputError(
            f"{trials.source}, column {trials.column(declared.columns(trials)['state']).name!r}: {self.name} takes "
            f"arm {trials.arms[0]!r} to lead mostly to {first!r}, but for subject {trials.subjects[excess.argmax()]} "
            f"it leads mostly to {second!r}. If that holds for all, pass labels={{'state': {[second, first]}}}; "
            "if it was counterbalanced, swap the states of those subjects."
        )

    def task_of(self, trials: Trials) -> Task:
        state = self._stages(trials)["state"]
        seen = (state >= 0) & (trials.choice >= 0)
        return two_step_task.from_trials(trials, common=float(share(state == trials.choice, seen)))

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        yield from super().statistics(trials, played)
        sequences = trials.sequences().where(trials.choice >= 0)
        places = np.flatnonzero((sequences.steps > 0) & ~trials.forced[sequences.rows])
        now, before = sequences.rows[places], sequences.rows[places - 1]
        choice, state, reward = played["choice"], played["state"], played["reward"][before]
        middle = np.nanmean(trials.reward)
        outcomes = {"win": reward > middle, "loss": reward <= middle}
        transitions = {"common": state[before] == choice[before], "rare": state[before] == 1 - choice[before]}
        stayed = choice[now] == choice[before]
        stays = {
            f"{outcome}, {transition}": share(stayed, ended & went)
            for outcome, ended in outcomes.items()
            for transition, went in transitions.items()
        }
        values = np.column_stack(list(stays.values()))
        yield Statistic("stay probability by reward and transition", "after", "P(stay)", list(stays), values)
        effects = values @ np.array([[1, 1, -1, -1], [1, -1, -1, 1]]).T / 2
        yield Statistic("effects on staying", "", "change in P(stay)", ["reward", "reward × transition"], effects)
        returned = (state[now] == state[before]) & ~np.isnan(trials.reward[now, None])
        repeated = played["choice2"][now] == played["choice2"][before]
        values = np.column_stack([share(repeated, returned & ended) for ended in outcomes.values()])
        yield Statistic("staying at the second stage", "after a", "P(stay)", list(outcomes), values)
