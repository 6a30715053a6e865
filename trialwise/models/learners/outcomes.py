"""Bases for agents that need more of the outcomes than the chosen arm's reward."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models import tasks
from trialwise.models.agent import Agent
from trialwise.models.learners.options import listed
from trialwise.parameters.declarations import Draws

FLOOR = "reward_floor is −1 if the table has a negative reward, else 0, and a fit keeps it."


class KnowsRange(Agent):
    """Its scaled rewards lie between `p.reward_floor` and 1."""

    defaults = {"reward_floor": None}

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.options["reward_floor"] not in (None, 0, -1):
            raise InputError(f"{self.name}: reward_floor must be 0 or -1, not {self.options['reward_floor']!r}.")

    def _floor(self, negative: Any) -> int:
        given = self.options["reward_floor"]
        return -int(negative and not self.binary_rewards) if given is None else given

    def columns(self, trials: Trials) -> Mapping[str, Any]:
        return {"reward_floor": self._floor((trials.reward < 0).any())}

    def for_table(self, trials: Trials) -> Any:
        fitted = super().for_table(trials)
        fitted.options["reward_floor"] = self._floor((trials.reward < 0).any())
        return fitted

    def simulate(self, task: Any, /, subjects: int = 1, seed: Any = None, **parameters: Any) -> pd.DataFrame:
        task = self.as_task(task)
        # No reward has been paid yet, so the range is that of what the task can pay.
        settled = self.settled(reward_floor=self._floor(task.reward_range()[0] < 0))
        return Agent.simulate(settled, task, subjects, seed, **parameters)


class SeesOutcomes(KnowsRange):
    """With the option `outcomes`, `p.outcomes` holds what each arm paid, and NaN where that was not shown.

    outcomes: one column an arm, or with two arms one column for whichever was not chosen.
    not_shown: a number that stands for an empty cell in those columns.
    """

    defaults = {"outcomes": None, "not_shown": None}

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.outcome_columns = [str(each) for each in listed(self.options["outcomes"])]
        if not isinstance(self.options["not_shown"], Real | None):
            raise InputError(f"{self.name}: not_shown must be a number, not {self.options['not_shown']!r}.")

    def columns(self, trials: Trials) -> Mapping[str, Any]:
        if not self.outcome_columns:
            return super().columns(trials)
        names = self.outcome_columns * (2 if len(self.outcome_columns) == 1 else 1)
        if len(names) != len(trials.arms):
            raise InputError(
                f"{self.name}: outcomes needs one column for each of the arms {', '.join(trials.arms)}, in that order."
            )
        paid = [trials.numbers(name) for name in names]
        paid = [np.where(each == self.options["not_shown"], np.nan, each) for each in paid]
        settled = self.for_table(trials)
        seen = np.column_stack([settled.rewards(replace(trials, reward=each)) for each in paid])
        return {**super().columns(trials), "outcomes": seen}

    def play(
        self, trials: Trials, draws: Draws, rng: np.random.Generator, task: tasks.Task | None = None
    ) -> dict[str, np.ndarray]:
        played = super().play(trials, draws, rng, task)
        return played | self._written_back(played, trials, played["choice"])

    def simulate(self, task: Any, /, subjects: int = 1, seed: Any = None, **parameters: Any) -> pd.DataFrame:
        task = self.as_task(task)
        # A task without the columns shows every outcome. Any value marks one as shown; the simulation replaces it.
        absent = [name for name in self.outcome_columns if not task.design.has(name)]
        shown = dict.fromkeys(absent, float(self.options["not_shown"] == 0))
        design = replace(task.design, table=task.design.table.assign(**shown))
        table = super().simulate(task.on(design), subjects, seed, **parameters)
        return table.assign(**self._written_back(table, design, table["choice"].cat.codes))

    def _written_back(self, played: Any, trials: Trials, choice: Any) -> dict[str, Any]:
        """Take the simulated outcomes out of `played`, and return them under the names that the agent reads."""
        paid = [played.pop(f"outcome_{arm}") for arm in trials.arms if self.outcome_columns]
        if len(self.outcome_columns) == 1:
            paid = [np.where(choice == 0, paid[1], paid[0])]
        return {str(trials.column(name).name): each for name, each in zip(self.outcome_columns, paid, strict=True)}
