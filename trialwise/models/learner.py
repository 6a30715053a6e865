"""A learner laid over a table: what it reads there, which rows it scores, and the task that the table describes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError
from trialwise.models import tasks
from trialwise.models.definition import STIMULUS, Definition
from trialwise.models.inputs import Label, Played
from trialwise.models.offers import OFFERED, offered_options
from trialwise.models.registry import suited
from trialwise.models.responses.signal import SIGNAL
from trialwise.models.rewards import as_binary, largest_reward, reward_levels
from trialwise.models.statistics import Statistic
from trialwise.models.tasks.base import Replay


class Learner(Definition):
    """The engine in `play` knows an agent only through this."""

    def happened(self, trials: Trials) -> np.ndarray:
        """The rows that the agent lives through. The others leave no trace."""
        return (trials.choice >= 0) | self.runs_without_choice()

    def arms(self, trials: Trials) -> tuple[str, ...]:
        """The labels of what `p.arms` counts."""
        stimulus = self.inputs(trials)[STIMULUS] if self.takes_stimulus else None
        return tuple(stimulus.labels) if isinstance(stimulus, Label) else trials.arms if self.has_choice else ()

    def suits(self, trials: Trials) -> bool:
        """Whether to suggest this model for a table that has all its inputs."""
        return True

    def task_of(self, trials: Trials) -> tasks.Task:
        """The task that a table itself describes."""
        # The checks of a bandit look at rewards, even where the agent does not.
        unpaid = not self.needs_rewards and not ("reward" in trials.roles and self.bandit_checks)
        if unpaid or not self.has_choice:
            return Replay(trials, pays=not self.has_choice and "reward" in trials.roles)
        return tasks.from_trials(trials)

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        """For predictive checks, beside those of every agent. Each of `played` is (rows, players)."""
        terms = [term for formula in self.formulas_for(trials).values() for term in formula.common]
        named = {name for term in terms for component in term for name in component.covariates}
        columns = sorted(filter(trials.has, named))
        for response in self.responses:
            yield from response.statistics(trials, played)
            yield from response.statistics_by(trials, played, columns)

    def recorded(self, trials: Trials) -> dict[str, np.ndarray]:
        """The table in the form that a simulation gives: `choice`, `reward` and every declared input, by row."""
        recorded = {"choice": trials.choice, "reward": trials.reward}
        for each in self.inputs(trials).values():
            recorded |= each.recorded(trials, self.name)
        return recorded

    def for_table(self, trials: Trials) -> Any:
        self.scored(trials)
        self._require_rewards(trials)
        settled: dict[str, Any] = {"reward_scale": self.options["reward_scale"] or largest_reward(trials.reward)}
        if self.binary_rewards:
            settled = {"reward_levels": self.options["reward_levels"] or reward_levels(trials)}
        labels = {name: each.labels for name, each in self.inputs(trials).items() if isinstance(each, Label)}
        return self.settled(**settled, **self.table_constants(trials), labels=labels or None)

    def table_constants(self, trials: Trials) -> dict[str, float]:
        """What the learner and its responses take from the table, unless an option already says."""
        inputs, constants = self.inputs(trials), {}
        for from_table in (self.from_table, *(response.from_table for response in self.responses)):
            for name, value in from_table(trials, inputs).items():
                constants[name] = float(value) if self.options.get(name) is None else self.options[name]
        return constants

    def settled(self, **settings: Any) -> Any:
        """With settings that come from the data, and so leave the code and its traced steps as they are."""
        model = self.with_settings(**settings)
        model._instance = self._instance
        return model

    def _require_rewards(self, trials: Trials) -> None:
        if self.needs_rewards and self.has_choice:
            trials.require_rewards(by=self.name)

    def rewards(self, trials: Trials) -> np.ndarray:
        """As the agent sees them."""
        if self.binary_rewards:
            return as_binary(trials, self.options["reward_levels"] or reward_levels(trials), self.name, self.for_points)
        return trials.reward / self.reward_units(trials)[1]

    def reward_units(self, trials: Trials) -> tuple[float, float]:
        """The table's reward where the agent sees 0, and how much more it is where the agent sees 1."""
        if self.binary_rewards:
            low, high = self.options["reward_levels"] or reward_levels(trials)
            return low, high - low
        return 0.0, self.options["reward_scale"] or largest_reward(trials.reward)

    def scored(self, trials: Trials) -> np.ndarray:
        return self.responds(trials) | self.has_signal(trials)

    def has_signal(self, trials: Trials) -> np.ndarray:
        """The rows whose signal is scored, forced trials among them: those that have it, a choice and an outcome."""
        if not (self.signal and (declared := self.inputs(trials)[SIGNAL]).is_in(trials)):
            return np.zeros(len(trials), bool)
        measured = ~np.isnan(declared.recorded(trials, self.name)[SIGNAL])
        return measured & ~(self.has_choice & (trials.choice < 0)) & ~(self.needs_rewards & np.isnan(trials.reward))

    def responds(self, trials: Trials) -> np.ndarray:
        """The rows on which the subject's own responses are scored."""
        trials.require(*["choice"] * self.has_choice, *["reward"] * self.needs_rewards, by=self.name)
        if not self.has_choice:
            return self._measured(trials)
        if len(trials.arms) < 2:
            raise InputError(f"{trials.source} shows fewer than two arms. Name them all with arms= (--arms).")
        if self.two_arms and len(trials.arms) > 2:
            raise InputError(
                f"{self.name} is for two arms, and {trials.source} has {len(trials.arms)}. {suited(trials)}"
            )
        if self.responses[0].two_arms and len(trials.arms) > 2:
            raise InputError(
                f"{self.name}'s response is for two arms, and {trials.source} has {len(trials.arms)}. "
                + self.responses[0].for_more_arms
            )
        self._refuse_choices_with_no_first(trials)
        scored = ((trials.choice >= 0) | self.responses[0].censors()) & ~trials.forced
        options = self.offered(trials)
        # A lone option leaves nothing to choose, as on a forced trial.
        return scored if options is None else scored & ((options >= 0).sum(axis=1) > 1)

    def _refuse_choices_with_no_first(self, trials: Trials) -> None:
        for name in (stage.choice for stage in self.stages[1:] if stage.choice):
            later = self.inputs(trials)[name]
            if not later.is_in(trials):
                continue
            stray = (later.recorded(trials, self.name)[name] >= 0) & (trials.choice < 0)
            if stray.any():
                first = trials.roles["choice"]
                problem = f"is a second choice with no first. Fill in column {first!r}, or leave both empty."
                raise trials.origin.bad_cell(int(stray.argmax()), trials.column(later.columns(trials)[name]), problem)

    def offered(self, trials: Trials) -> np.ndarray | None:
        """A number for the option at each arm, (rows, arms), and -1 for none; or None, where arms are the options."""
        options = offered_options(trials) if self.has_choice and OFFERED not in self.own_inputs() else None
        if options is None:
            return None
        if any(stage.choice for stage in self.stages[1:]):
            raise InputError(
                f"{self.name} makes several choices a trial, and cannot keep its state by the options on offer in "
                f"{trials.source}. Let the choice column name the option, and give offered=False."
            )
        available = (options >= 0).sum(axis=1)
        partial = (available > 1) & (available < len(trials.arms))
        if partial.any() and not self.responses[0].reads_available:
            raise InputError(
                f"{trials.where(int(partial.argmax()))}: an arm is not available, and the response "
                f"{type(self.responses[0]).__name__} would give it some probability. Use response='softmax'."
            )
        return options

    def _measured(self, trials: Trials) -> np.ndarray:
        """The rows that have some measure; all of them in a task's table, which has none yet."""
        inputs, count = self.inputs(trials), len(self.arms(trials))
        if self.takes_stimulus and self.two_arms and count != 2:
            raise InputError(f"{self.name} is for two stimuli, and {trials.source} has {count}. Try q-learning.")
        measures = [inputs[name] for name in self.responded() if inputs[name].is_in(trials)]
        values = [column for each in measures for column in each.recorded(trials, self.name).values()]
        return ~np.isnan(values).all(axis=0) if values else np.ones(len(trials), bool)

    def observed_names(self) -> list[str]:
        """What is predicted, by its names in `recorded`."""
        return [*["choice"] * self.has_choice, *self.responded()]

    def observed(self, trials: Trials) -> np.ndarray:
        if not self.responded():
            return trials.choice.astype(np.int64)
        recorded = self.recorded(trials)
        return np.column_stack([recorded[name] for name in self.observed_names()]).astype(float)

    def observed_columns(self) -> list[str]:
        inputs = self.inputs()
        return [*["choice"] * self.has_choice, *(str(inputs[name].source or name) for name in self.responded())]

    def sequences(self, trials: Trials) -> Sequences:
        return trials.sequences(bool(self.options["carry_over"]))

    def code_identity(self) -> object:
        options = {name: value for name, value in self.options.items() if not name.startswith(("reward_", "signal_"))}
        return type(self), self._instance, repr(options)
