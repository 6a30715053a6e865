"""The part of a trial that keeps a learner's state by option, and shows it only the options on offer."""

from dataclasses import dataclass

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, Expr
from trialwise.compiler.step import Memory
from trialwise.compiler.tracing.arrays import each
from trialwise.errors import InputError
from trialwise.models.learner import Learner
from trialwise.models.offers import Slots
from trialwise.models.trial.scope import Arrays, by_symbol, flag, symbols

SLOT, IS_NEW, IS_AVAILABLE = "slot", "option is new", "arm is available"
FAR_BELOW = 1e4  # of a logit: its exponential is 0, and differences keep twelve digits


def offering_data(slots: Slots, available: np.ndarray) -> dict[str, np.ndarray]:
    return by_symbol(SLOT, slots.number) | by_symbol(IS_NEW, slots.is_new) | by_symbol(IS_AVAILABLE, available)


@dataclass(frozen=True)
class Offering:
    arms: int
    slots: int
    has_gaps: bool  # whether an arm is ever not available

    @property
    def available(self) -> np.ndarray:
        return np.array([flag(f"{IS_AVAILABLE} {arm}") if self.has_gaps else ONE for arm in range(self.arms)])

    def option_at(self, arm: Expr) -> Expr:
        return sum((ex.equal(arm, index) * slot for index, slot in enumerate(symbols(SLOT, (self.arms,)))), ex.ZERO)

    def arm_of(self, option: Expr) -> Expr:
        """-1 if it is not on offer."""
        return sum((ex.equal(option, slot) * (arm + 1) for arm, slot in enumerate(symbols(SLOT, (self.arms,)))), -ONE)

    def axes(self, agent: Learner, state: Arrays) -> dict[str, int]:
        """For the state that is kept by option, the axis that runs over the arms."""
        axes = {}
        for name, value in state.items():
            fitting = [axis for axis, length in enumerate(value.shape) if length == self.arms]
            if len(fitting) > 1 and name not in agent.option_axes:
                raise InputError(
                    f"{agent.name}: {name} has shape {value.shape}, so it is unclear which axis runs over the options "
                    f"on offer. Set the class attribute option_axes = {{{name!r}: AXIS}}, with None if none does."
                )
            axis = agent.option_axes.get(name, fitting[0] if fitting else None)
            if axis is not None:
                axes[name] = axis
        if state and not axes and not agent.option_axes:
            raise InputError(
                f"{agent.name} remembers nothing by arm, so it cannot follow the options on offer. Mark each fixed "
                "pair with a context column and give offered=False, or take a learner such as q-learning."
            )
        return axes

    def memory(self, places: Arrays, axes: dict[str, int]) -> Memory:
        lines = [line for name in axes for line in np.moveaxis(places[name], axes[name], -1).reshape(-1, self.arms)]
        banks = tuple(tuple(cell.detail for cell in line) for line in lines)
        return Memory(banks, tuple(slot.detail for slot in symbols(SLOT, (self.arms,))), self.slots)

    def recalled(self, places: Arrays, start: Arrays, axes: dict[str, int]) -> Arrays:
        """The state as the learner sees it: an option that is offered for the first time has the start."""
        is_new = np.array([flag(f"{IS_NEW} {arm}") for arm in range(self.arms)])
        state = dict(places)
        for name, axis in axes.items():
            along_axis = np.moveaxis(np.array(is_new, ndmin=places[name].ndim), -1, axis)
            state[name] = each(ex.select, [along_axis, start[name], places[name]])
        return state

    def masked(self, logits: np.ndarray) -> np.ndarray:
        """With no chance for an arm that is not available. Of two arms that leaves no choice, and nothing to score."""
        if self.arms == 2 or not self.has_gaps:
            return logits
        mean = (self.available * logits).sum() / ex.maximum(self.available.sum(), 1)
        return each(ex.select, [self.available, logits, np.array(mean - FAR_BELOW)])

    def unless_alone(self, probabilities: np.ndarray) -> np.ndarray:
        """An arm that alone is available is chosen for sure, whatever the response."""
        return each(ex.select, [np.array(ex.less(self.available.sum(), 2)), self.available, probabilities])

    def blanked(self, by_arm: np.ndarray) -> np.ndarray:
        return each(ex.select, [self.available, by_arm, np.array(np.nan)])
