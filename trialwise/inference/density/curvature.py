"""The likelihood's sparse Hessian from a few gradients, and its factors."""

import heapq
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from trialwise.compiler.machine.native import jit
from trialwise.inference.objective import Objective

STEP = 1e-5  # of an effect's scale
JITTER = 1e-10  # of the diagonal: more than rounding can take from a pivot, so that none is zero or negative


class Curvature:
    """Sequences are independent, so effects that share no sequence can be nudged together: they share a colour.

    Sequences that the same effects touch form a unit, whose small Hessian is made positive semi-definite.
    """

    def __init__(self, objective: Objective, included: np.ndarray) -> None:
        self.objective, self.included = objective, included
        sequences = objective.design.model.sequences(objective.trials)
        sequence = sequences.by_row(sequences.numbers)
        by_slot = objective.matrix[:, included][objective.slot_cell].tocoo()
        owner = sequence[objective.slot_row[by_slot.row]]
        touches = sparse.csr_array((np.ones(len(owner)), (owner, by_slot.col)), shape=(len(sequences), len(included)))
        touches.data[:] = 1
        signatures = touches @ np.random.default_rng(0).integers(2**36, size=len(included))
        _, example, unit = np.unique(signatures, return_index=True, return_inverse=True)
        touches = touches[example].tocsc()
        self.reach = np.diff(touches.indptr)  # how many units each effect touches
        self.colour = _colour(touches.indptr.astype(np.int64), touches.indices.astype(np.int64), len(example))
        self.shape = len(example), int(self.colour.max(initial=0)) + 1
        place = unit[owner] * self.shape[1] + self.colour[by_slot.col]
        self.local = sparse.csr_array((by_slot.data, (place, by_slot.row)), (np.prod(self.shape), by_slot.shape[0]))
        pairs = touches.tocoo()
        self.effect = np.full(self.shape, -1)
        self.effect[pairs.row, self.colour[pairs.col]] = pairs.col

    def __call__(self, effects: np.ndarray, by_slot: np.ndarray, scales: np.ndarray, step: float = STEP) -> Any:
        """Minus the Hessian among the included effects, given the gradient by slot here, over `step` × `scales`."""
        blocks = np.empty((*self.shape, self.shape[1]))
        for colour in range(self.shape[1]):
            nudged, members = effects.copy(), self.included[self.colour == colour]
            nudged[members] += step * scales[members]
            change = by_slot - self.objective.by_slot(nudged)[1]
            blocks[:, :, colour] = (self.local @ change).reshape(self.shape) / step
        present = self.effect >= 0
        scale = np.where(present, scales[self.included][self.effect], 1.0)
        blocks = np.nan_to_num(blocks * scale[:, :, None], posinf=0, neginf=0)
        values, vectors = np.linalg.eigh((blocks + blocks.transpose(0, 2, 1)) / 2)
        vectors /= scale[:, :, None]
        blocks = (vectors * np.maximum(values, 0)[:, None, :]) @ vectors.transpose(0, 2, 1)
        unit, row, column = np.nonzero(present[:, :, None] & present[:, None, :])
        size = len(self.included)
        places = self.effect[unit, row], self.effect[unit, column]
        return sparse.csc_array((blocks[unit, row, column], places), shape=(size, size))


def _colour(starts: np.ndarray, units: np.ndarray, count: int) -> np.ndarray:
    """Greedily, the widest effects first. Each unit keeps the colours that it has seen as the bits of an integer."""
    used, colours = [0] * count, np.empty(len(starts) - 1, np.int64)
    for effect in np.argsort(-np.diff(starts), kind="stable"):
        own, taken = units[starts[effect] : starts[effect + 1]].tolist(), 0
        for unit in own:
            taken |= used[unit]
        bit = ~taken & (taken + 1)
        colours[effect] = bit.bit_length() - 1
        for unit in own:
            used[unit] |= bit
    return colours


class Factors:
    """precision = L D Lᵀ. With narrow effects ordered first, L is as sparse as their nesting."""

    def __init__(self, precision: Any) -> None:
        precision = precision + sparse.diags_array(JITTER * precision.diagonal())
        found = splu(precision.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        lower, self.solve = found.L.tocsc(), found.solve
        sds, place = 1 / np.sqrt(found.U.diagonal()), found.perm_c  # SuperLU may renumber the elimination tree
        starts, columns, values = _invert(lower.indptr.astype(np.int64), lower.indices.astype(np.int64), lower.data)
        # Given all later effects, each has this sd, and a mean of this regression on them.
        self.sds = sds[place]
        self.regression = sparse.csr_array(-sparse.tril(lower, -1).T)[place][:, place]
        # How much of each effect's variance comes from each one's own noise.
        self.variances = sparse.csr_array(((values * sds[columns]) ** 2, columns, starts), lower.shape)[place][:, place]


@jit
def _invert(starts: np.ndarray, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns of the inverse of a unit lower-triangular matrix, visiting only what is not zero."""
    size = len(starts) - 1
    work, waiting = np.zeros(size), np.zeros(size, np.bool_)
    ends, places, found = np.zeros(size + 1, np.int64), [0][:0], [0.0][:0]
    for column in range(size):
        work[column], queue = 1.0, [column]
        while queue:
            row = heapq.heappop(queue)
            value, work[row], waiting[row] = work[row], 0.0, False
            places.append(row)
            found.append(value)
            for entry in range(starts[row], starts[row + 1]):
                below = rows[entry]
                if below > row:
                    work[below] -= values[entry] * value
                    if not waiting[below]:
                        waiting[below] = True
                        heapq.heappush(queue, below)
        ends[column + 1] = len(places)
    return ends, np.array(places), np.array(found)
