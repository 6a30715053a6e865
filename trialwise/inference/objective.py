"""The likelihood as a function of a design's effects."""

import math

import numpy as np
from scipy import sparse

from trialwise.compiler.machine.native import jit
from trialwise.parameters.design import Design


class Objective:
    """The cells of all predictors stand in one list: the slots of the likelihood and the sds both point into it.

    With `training`, only those rows enter the likelihood, and effects that no such row touches keep their prior.
    """

    def __init__(self, design: Design, training: np.ndarray | None = None) -> None:
        self.design = design
        rows = np.arange(len(design.trials)) if training is None else np.flatnonzero(training)
        self.trials = design.trials if training is None else design.trials.select(rows)
        self.likelihood = design.model.likelihood(self.trials, design.per_trial)
        predictors = design.predictors
        self.matrix = sparse.vstack([each.matrix for each in predictors.values()], format="csr")
        self._transposed = self.matrix.T
        counts = [each.matrix.shape[0] for each in predictors.values()]
        self.first_cell = dict(zip(predictors, np.cumsum([0, *counts[:-1]]), strict=True))
        self.lower = np.repeat([each.link.lower for each in predictors.values()], counts).astype(float)
        self.upper = np.repeat([each.link.upper for each in predictors.values()], counts).astype(float)
        self.slot_cell, self.slot_row = np.empty((2, self.likelihood.size), np.int64)
        for name, slots in self.likelihood.slots.items():
            self.slot_row[slots.positions] = slots.rows
            self.slot_cell[slots.positions] = self.first_cell[name] + predictors[name].cell[rows[slots.rows]]
        # For each effect, the cell that is its sd; -1 where it has a prior of its own.
        self.scale_cell = np.full(design.size, -1)
        for block in design.blocks.values():
            if block.scale:
                self.scale_cell[block.span] = self.first_cell[block.scale] + block.scale_cells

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


@jit
def natural(x: float, lower: float, upper: float) -> tuple[float, float]:
    """`Link.inverse` and its derivative, for compiled loops, where each cell has a range of its own."""
    if lower > -np.inf and upper < np.inf:
        share = 1 / (1 + math.exp(-x))
        return lower + (upper - lower) * share, (upper - lower) * share * (1 - share)
    if lower > -np.inf or upper < np.inf:
        distance = math.exp(x if lower > -np.inf else -x)
        return (lower + distance if lower > -np.inf else upper - distance), distance
    return x, 1.0


@jit
def naturals(linear: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, derivatives = np.empty(len(linear)), np.empty(len(linear))
    for cell in range(len(linear)):
        values[cell], derivatives[cell] = natural(linear[cell], lower[cell], upper[cell])
    return values, derivatives
