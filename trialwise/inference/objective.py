"""The likelihood as a function of a design's effects."""

import copy
import functools

import numpy as np
from scipy import sparse

from trialwise.compiler.likelihood import Likelihood
from trialwise.compiler.machine import inline
from trialwise.compiler.machine.native import inner, jit
from trialwise.parameters.design import Design

FEWEST_TRIALS_IN_SINGLE = 5000  # below this, compiling a second kernel takes about as long as it saves
MUCH_WORK = 1e8  # operations in a gradient: about a third of a millisecond
# An error in the log-likelihood whose sd over the posterior is s moves no mean by more than about s posterior sds.
LARGEST_ERROR_SD = 0.01
# Of the change in log-likelihood that the gradient predicts across the posterior. It can only lower the acceptance.
LARGEST_GRADIENT_ERROR = 0.05


class Objective:
    """The cells of all predictors stand in one list: the slots of the likelihood and the sds both point into it.

    With `training`, only those rows enter the likelihood, and effects that no such row touches keep their prior.
    """

    def __init__(self, design: Design, training: np.ndarray | None = None) -> None:
        self.design = design
        rows = np.arange(len(design.trials)) if training is None else np.flatnonzero(training)
        self.trials = design.trials if training is None else design.trials.select(rows)
        self._rows = rows
        predictors = design.predictors
        self.matrix = sparse.vstack([each.matrix for each in predictors.values()], format="csr")
        self._transposed = self.matrix.T
        counts = [each.matrix.shape[0] for each in predictors.values()]
        self.first_cell = dict(zip(predictors, np.cumsum([0, *counts[:-1]]), strict=True))
        self.lower = np.repeat([each.link.lower for each in predictors.values()], counts).astype(float)
        self.upper = np.repeat([each.link.upper for each in predictors.values()], counts).astype(float)
        self._use(design.model.likelihood(self.trials, design.per_trial))
        # For each effect, the cell that is its sd; -1 where it has a prior of its own.
        self.scale_cell = np.full(design.size, -1)
        for block in design.blocks.values():
            if block.scale:
                self.scale_cell[block.span] = self.first_cell[block.scale] + block.scale_cells

    def _use(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self.slot_cell, self.slot_row = np.empty((2, likelihood.size), np.int64)
        for name, slots in likelihood.slots.items():
            cells = self.design.predictors[name].cell[self._rows[slots.rows]]
            self.slot_row[slots.positions] = slots.rows
            self.slot_cell[slots.positions] = self.first_cell[name] + cells

    @property
    def precision(self) -> str:
        return self.likelihood.precision

    @property
    def is_expensive(self) -> bool:
        """Whether a sampler's time goes on little but the likelihood."""
        return self.likelihood.work > MUCH_WORK

    @functools.cached_property
    def _in_single(self) -> "Objective | None":
        if self.likelihood.in_single is None or len(self.trials) < FEWEST_TRIALS_IN_SINGLE:
            return None
        single = copy.copy(self)
        single._use(self.likelihood.in_single())
        return single

    def for_sampling(self, typical_effects: np.ndarray) -> "Objective":
        """The same in single precision, with slots of its own, if that is quicker and safe. Otherwise itself.

        `typical_effects` has a dozen or more rows, which are spread as the posterior is.
        """
        single = self._in_single
        if single is None:
            return self
        error_sd, gradient_error = self.errors_of(single, np.asarray(typical_effects))
        is_safe = error_sd < LARGEST_ERROR_SD and gradient_error < LARGEST_GRADIENT_ERROR
        return single if is_safe else self

    def errors_of(self, other: "Objective", points: np.ndarray) -> tuple[float, float]:
        """In nats: the sd of another's error over the points, and the size of its gradient's along a move among them.

        Either is NaN where a value is not finite.
        """
        errors, along_moves = [], []
        with np.errstate(all="ignore"):
            for point, move in zip(points, points - points.mean(axis=0), strict=True):
                totals, gradient = self.by_slot(point)
                other_totals, other_gradient = other.by_slot(point)
                errors.append(other_totals.sum() - totals.sum())
                along_moves.append((other.by_effect(other_gradient) - self.by_effect(gradient)) @ move)
            return float(np.std(errors, ddof=1)), float(np.sqrt(np.mean(np.square(along_moves))))

    def cells(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's natural value, and its derivative by the linear predictor."""
        return naturals(self.matrix @ effects, self.lower, self.upper)

    def by_slot(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sequence's log-likelihood, and the gradient by each slot's linear predictor."""
        values, derivatives = self.cells(effects)
        totals, gradient = self.likelihood(values[self.slot_cell])
        return totals, gradient * derivatives[self.slot_cell]

    def by_effect(self, by_slot: np.ndarray) -> np.ndarray:
        return self._transposed @ np.bincount(self.slot_cell, by_slot, self.matrix.shape[0])


@inner(forceinline=True)
def natural(x: float, lower: float, upper: float) -> tuple[float, float]:
    """`Link.inverse` and its derivative, for compiled loops, where each cell has a range of its own."""
    has_lower, has_upper = lower > -np.inf, upper < np.inf
    distance = inline.exp(-x if has_upper else x)
    if has_lower & has_upper:
        share = 1 / (1 + distance)
        return lower + (upper - lower) * share, (upper - lower) * share * (1 - share)
    if has_lower | has_upper:
        return (lower + distance if has_lower else upper - distance), distance
    return x, 1.0


def naturals(linear: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, derivatives = np.empty(len(linear)), np.empty(len(linear))
    _fill_naturals(linear, lower, upper, values, derivatives)
    return values, derivatives


@jit(_nrt=False)
def _fill_naturals(
    linear: np.ndarray, lower: np.ndarray, upper: np.ndarray, values: np.ndarray, derivatives: np.ndarray
) -> None:
    for cell in range(len(linear)):
        values[cell], derivatives[cell] = natural(linear[cell], lower[cell], upper[cell])
