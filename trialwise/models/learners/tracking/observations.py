"""How a tracker finds what happened in a table."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from trialwise.data import Trials
from trialwise.models.inputs import Label, Number


@dataclass(frozen=True)
class BinaryInput(Label):
    """0 or 1, or the label of an arm. A table may lack it, since rewards can tell the same."""

    _: KW_ONLY
    default: int = -1

    def settled(self, trials: Trials) -> "BinaryInput":
        if not isinstance(self.levels, int):
            return self
        names_arms = self.is_in(trials) and len(trials.arms) == 2 and {*self.found_in(trials)} <= {*trials.arms}
        return replace(self, levels=trials.arms if names_arms else ("0", "1"))

    def _absent(self, trials: Trials, column: str, by: str) -> np.ndarray:
        return super()._absent(trials, column, by) if self.source else np.full(len(trials), self.default)


@dataclass(frozen=True)
class ContinuousInput(Number):
    """A number, which in a table with no column of its name is the reward."""

    def columns(self, trials: Trials) -> dict[str, str]:
        is_reward = not self.source and not trials.has(self.name) and "reward" in trials.roles
        return {self.name: trials.roles["reward"]} if is_reward else super().columns(trials)
