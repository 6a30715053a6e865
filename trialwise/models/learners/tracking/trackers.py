"""What the trackers share: they learn from what happened, whatever the response was."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.data.roles import how_to_map
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.inputs import Input, Played
from trialwise.models.learners.tracking import curves
from trialwise.models.learners.tracking.observations import BinaryInput, ContinuousInput
from trialwise.models.learners.tracking.tasks import Guessing
from trialwise.models.responses.normal import Normal
from trialwise.models.state import State, Values
from trialwise.models.statistics import Statistic
from trialwise.models.tasks import Task
from trialwise.parameters.declarations import Parameter, Positive, Real

TYPICAL_UNITS = {"input_centre": 0.0, "input_spread": 1.0, "input_noise": 1.0}  # where there is no table


def where(condition: Any, new: State, old: State) -> State:
    return State(**{name: pt.switch(condition, value, getattr(old, name)) for name, value in vars(new).items()})


def changes(before: State, after: State) -> dict[str, Any]:
    """The precision-weighted prediction errors."""
    return {"mean_update": after.mean - before.mean, "volatility_update": after.volatility - before.volatility}


def mixes_stimuli(trials: Trials) -> bool:
    return not trials.context.any() and trials.has("stimulus") and trials.column("stimulus").nunique() > 1


def refuse_stimuli(agent: Agent, trials: Trials) -> None:
    """A tracker has one belief, which must not run together what several stimuli taught."""
    if not agent.has_choice and mixes_stimuli(trials):
        column = str(trials.column("stimulus").name)
        raise InputError(
            f"{trials.source}, column {column!r}: {agent.name} tracks one quantity, and there are several stimuli. "
            f"Give {how_to_map('context', column)} to track each on its own, or stimulus=False if they do not matter."
        )


class BinaryTracker(Agent):
    """Predicts which of two things will happen, by a choice or by a report."""

    conventions = (
        "The input is 0 or 1, where 1 is the second arm; or it names the arm that was right. It is learned from on "
        "missed trials too, and an empty one teaches nothing. With no input column, a rewarded arm was right and an "
        "unrewarded one wrong. With response='normal' the prediction is the probability of 1."
    )
    needs_rewards = False
    learns_when_missed = True
    binary_rewards = True
    two_arms = True
    usual_task = "volatile"

    input = BinaryInput("what happened; for any number, fit the model's -continuous form", may_be_empty=True)
    beta = Positive("inverse temperature: how much the log-odds drive choice", "LogNormal(0.5, 1)")

    @abstractmethod
    def update(self, state: State, p: Values, seen: Any) -> State:
        """The belief after an input of 0 or 1."""

    def log_odds(self, state: State) -> Any:
        return state.mean

    def preference(self, state: State, p: Values) -> Any:
        return pt.stack([0, p.beta * self.log_odds(state)])

    def prediction(self, state: State, p: Values) -> Any:
        return pt.sigmoid(self.log_odds(state))

    def seen(self, p: Values, chosen: Any, reward: Any) -> tuple[Any, Any]:
        """The input, and whether there was one."""
        by_reward = pt.eq(chosen[1], reward) if self.has_choice else reward
        return pt.switch(p.reward_tells, by_reward, p.input[1]), p.reward_tells + p.input.sum()

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        seen, is_shown = self.seen(p, chosen, reward)
        return where(is_shown, self.update(state, p, seen), state)

    def expected_reward(self, state: State, p: Values) -> Any:
        chance = self.prediction(state, p)
        return pt.stack([1 - chance, chance]) if self.has_choice else chance

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        seen, is_shown = self.seen(p, chosen, reward)
        seen = pt.switch(is_shown, seen, np.nan)
        error = seen - self.prediction(state, p)
        updates = changes(state, self.update(state, p, seen))
        # A chosen arm gains by an input that proves it right.
        side = pt.switch(chosen.sum(), chosen[1] - chosen[0], np.nan) if self.has_choice else 1
        return updates | {
            "prediction_error": p.reward_unit * side * error,
            "input_prediction_error": error,
            "learning_rate": updates["mean_update"] / (seen - pt.sigmoid(state.mean)),
        }

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        own = super().own_parameters(trials)
        return {name: each for name, each in own.items() if self.has_choice or name != "beta"}

    def has_input(self, trials: Trials) -> bool:
        return trials.has("input") or "input" in (self.options["inputs"] or {})

    def columns(self, trials: Trials) -> Mapping[str, Any]:
        return {"reward_tells": 0 if self.has_input(trials) else ~np.isnan(trials.reward)}

    def rewards(self, trials: Trials) -> np.ndarray:
        return np.zeros(len(trials)) if self.has_input(trials) else super().rewards(trials)

    def suits(self, trials: Trials) -> bool:
        return self.has_input(trials) or not np.isnan(trials.reward).all()

    def scored(self, trials: Trials) -> np.ndarray:
        if not self.suits(trials):
            raise InputError(
                f"{trials.source}: {self.name} needs a column 'input' (what happened, as 0 or 1), or else rewards. "
                "Rename one, or pass inputs={'input': COLUMN}."
            )
        refuse_stimuli(self, trials)
        return super().scored(trials)

    def task_of(self, trials: Trials) -> Task:
        if self.has_choice and self.has_input(trials):
            return Guessing(trials, self.recorded(trials)["input"])
        return super().task_of(trials)

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        yield from super().statistics(trials, played)
        if self.has_input(trials):
            predicted = (
                np.where(played["choice"] < 0, np.nan, played["choice"]) if self.has_choice else played["report"]
            )
            yield curves.after_runs(trials, played["input"][:, 0], predicted)


class ContinuousTracker(Agent):
    """Reports where it expects the next input."""

    conventions = (
        "The input is the column `input`, or else the reward, in its own units; an empty one teaches nothing. The "
        "report is in those units too, so intercept and slope are 0 and 1 unless freed. A sequence's first report "
        "comes before any input, and is not scored."
    )
    defaults = {"response": "normal", "input_centre": None, "input_spread": None, "input_noise": None}
    needs_rewards = False
    learns_when_missed = True
    bandit_checks = False
    usual_task = "helicopter"

    input = ContinuousInput("the outcome that is tracked", may_be_empty=True)

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.has_choice:
            raise InputError(f"{self.name} predicts a continuous report, not a choice. Give response='normal'.")

    @abstractmethod
    def update(self, state: State, p: Values, seen: Any) -> State:
        """The belief after this input."""

    def preference(self, state: State, p: Values) -> Any:
        return state.mean

    def prediction(self, state: State, p: Values) -> Any:
        return self.preference(state, p)

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        empty = pt.isnan(p.input)
        return where(~empty, self.update(state, p, pt.switch(empty, p.input_centre, p.input)), state)

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        after, prediction = self.update(state, p, p.input), self.prediction(state, p)
        return changes(state, after) | {
            "chosen_value": prediction,
            "prediction_error": p.input - prediction,
            "learning_rate": after.variance / p.noise_variance,
            "chosen_uncertainty": pt.sqrt(state.variance),
        }

    def from_table(self, trials: Trials, inputs: Mapping[str, Input]) -> Mapping[str, float]:
        values = inputs["input"].recorded(trials, self.name)["input"][trials.sequences().rows]
        values = values[~np.isnan(values)]
        if len(np.unique(values)) < 2:
            return TYPICAL_UNITS | {"input_centre": values[0] if len(values) else 0.0}
        # Neighbours differ by noise alone, unless the mean has moved; the median leaves its jumps out.
        steps = np.abs(np.diff(values))
        noise = np.median(steps) or steps.mean()
        return {"input_centre": values.mean(), "input_spread": values.std(), "input_noise": noise}

    def in_units(self, units: Mapping[str, float]) -> dict[str, Parameter]:
        """The parameters whose priors or values are in the input's units."""
        centre, spread = units["input_centre"], units["input_spread"]
        log_noise = math.log(units["input_noise"])
        return {
            "noise_variance": Positive("assumed variance of an input about its mean", f"LogNormal({2 * log_noise}, 1)"),
            "mean0": Real("mean at the start", f"Normal({centre}, {spread})", fixed=centre),
            "variance0": Positive("its variance", f"LogNormal({2 * math.log(spread)}, 1)", fixed=spread**2),
        }

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        units = {name: self.options[name] or typical for name, typical in TYPICAL_UNITS.items()}
        units = units if trials is None else self.table_constants(trials)
        own = super().own_parameters(trials) | self.in_units(units)
        response = self.responses[0]
        if not isinstance(response, Normal):
            return own
        return own | {
            "intercept": Real(own["intercept"].meaning, f"Normal(0, {units['input_spread']})", fixed=0.0),
            "slope": Real(own["slope"].meaning, "Normal(1, 0.5)", fixed=1.0),
            "report_sd": response.noise_parameter(units["input_noise"] / 3, 1.2),
        }

    def suits(self, trials: Trials) -> bool:
        return not mixes_stimuli(trials)

    def begins(self, trials: Trials) -> np.ndarray:
        """The rows before which nothing has been seen."""
        return np.bincount(self.sequences(trials).first_rows, minlength=len(trials)) > 0

    def scored(self, trials: Trials) -> np.ndarray:
        refuse_stimuli(self, trials)
        return super().scored(trials) & ~self.begins(trials)

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        reports = np.where(self.begins(trials)[:, None], np.nan, played["report"])
        yield from curves.by_error(self.sequences(trials), played["input"][:, 0], reports)
