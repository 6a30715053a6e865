"""The likelihood as a function of a design's effects."""

import numpy as np
from scipy import sparse

from trialwise.models.design import Design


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
        counts = [each.matrix.shape[0] for each in predictors.values()]
        self.first_cell = dict(zip(predictors, np.cumsum([0, *counts[:-1]]), strict=True))
        self._links = [(each.link, slice(self.first_cell[name], self.first_cell[name] + count))
                       for (name, each), count in zip(predictors.items(), counts, strict=True)]  # fmt: skip
        self.lower = np.repeat([each.link.lower for each in predictors.values()], counts)
        self.upper = np.repeat([each.link.upper for each in predictors.values()], counts)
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
        linear = self.matrix @ effects
        values, slopes = np.empty((2, len(linear)))
        for link, span in self._links:
            values[span], slopes[span] = link.inverse(linear[span]), np.exp(link.log_slope(linear[span]))
        return values, slopes

    def by_slot(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sequence's log-likelihood, and the gradient by each slot's linear predictor."""
        values, slopes = self.cells(effects)
        totals, gradient = self.likelihood(values[self.slot_cell])
        return totals, gradient * slopes[self.slot_cell]

    def by_effect(self, by_slot: np.ndarray) -> np.ndarray:
        return np.bincount(self.slot_cell, by_slot, self.matrix.shape[0]) @ self.matrix
