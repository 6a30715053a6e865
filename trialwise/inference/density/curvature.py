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
MOST_ENTRIES_INTERPRETED = 1000  # so small an inverse takes far less time than compiling for it


class Curvature:
    """Sequences are independent, so effects that share no sequence can be nudged together: they share a colour.

    Sequences that the same effects touch form a unit, whose small Hessian is made positive semi-definite.
    """

    def __init__(self, objective: Objective, included: np.ndarray) -> None:
        self.objective = objective
        self.included = included
        sequences = objective.design.model.sequences(objective.trials)
        # An entry for each pair of a slot and an effect that moves it.
        entries = objective.matrix[:, included][objective.slot_cell].tocoo()
        sequence = sequences.by_row(sequences.numbers)[objective.slot_row[entries.row]]
        touches = sparse.csr_array((np.ones(len(sequence)), (sequence, entries.col)), (len(sequences), len(included)))
        touches.data[:] = 1
        # A sum of random numbers, one for each effect, tells sets of effects apart.
        signatures = touches @ np.random.default_rng(0).integers(2**36, size=len(included))
        _, examples, unit = np.unique(signatures, return_index=True, return_inverse=True)
        touches = touches[examples].tocsc()  # now (units, effects)

        self.reach = np.diff(touches.indptr)  # how many units each effect touches
        self.colour = _colours(touches)
        self.units = len(examples)
        self.colours = int(self.colour.max(initial=0)) + 1
        # From the gradient by slot to each unit's gradient by its effect of each colour.
        place = unit[sequence] * self.colours + self.colour[entries.col]
        shape = self.units * self.colours, entries.shape[0]
        self.by_unit = sparse.csr_array((entries.data, (place, entries.row)), shape)
        pairs = touches.tocoo()
        self.effect = np.full((self.units, self.colours), -1)  # -1 where a unit has none of that colour
        self.effect[pairs.row, self.colour[pairs.col]] = pairs.col

    def __call__(self, effects: np.ndarray, by_slot: np.ndarray, scales: np.ndarray, step: float = STEP) -> Any:
        """Minus the Hessian among the included effects, given the gradient by slot here, over `step` × `scales`."""
        hessians = np.empty((self.units, self.colours, self.colours))
        for colour in range(self.colours):
            members = self.included[self.colour == colour]
            nudged = effects.copy()
            nudged[members] += step * scales[members]
            change = by_slot - self.objective.by_slot(nudged)[1]
            hessians[:, :, colour] = (self.by_unit @ change).reshape(self.units, self.colours) / step

        # Negative eigenvalues are dropped in units of each effect's scale.
        present = self.effect >= 0
        scale = np.where(present, scales[self.included][self.effect], 1.0)
        hessians = np.nan_to_num(hessians * scale[:, :, None], posinf=0, neginf=0)
        values, vectors = np.linalg.eigh((hessians + hessians.transpose(0, 2, 1)) / 2)
        vectors /= scale[:, :, None]
        hessians = (vectors * np.maximum(values, 0)[:, None, :]) @ vectors.transpose(0, 2, 1)

        unit, row, column = np.nonzero(present[:, :, None] & present[:, None, :])
        size = len(self.included)
        places = self.effect[unit, row], self.effect[unit, column]
        return sparse.csc_array((hessians[unit, row, column], places), shape=(size, size))


def _colours(touches: Any) -> np.ndarray:
    """Greedily, the widest effects first. Each unit keeps the colours that it has seen as the bits of an integer."""
    starts = touches.indptr
    seen = [0] * touches.shape[0]
    colours = np.empty(touches.shape[1], np.int64)
    for effect in np.argsort(-np.diff(starts), kind="stable"):
        units = touches.indices[starts[effect] : starts[effect + 1]].tolist()
        taken = 0
        for unit in units:
            taken |= seen[unit]
        lowest_free = ~taken & (taken + 1)
        colours[effect] = lowest_free.bit_length() - 1
        for unit in units:
            seen[unit] |= lowest_free
    return colours


class Factors:
    """precision = L D Lᵀ. With narrow effects ordered first, L is as sparse as their nesting."""

    def __init__(self, precision: Any) -> None:
        precision = precision + sparse.diags_array(JITTER * precision.diagonal())
        found = splu(precision.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        self.solve = found.solve
        lower = found.L.tocsc()
        sds = 1 / np.sqrt(found.U.diagonal())
        place = found.perm_c  # SuperLU may renumber the elimination tree
        invert = _invert if lower.nnz > MOST_ENTRIES_INTERPRETED else _invert.py_func
        starts, columns, values = invert(lower.indptr.astype(np.int64), lower.indices.astype(np.int64), lower.data)
        # Given all later effects, each has this sd, and a mean of this regression on them.
        self.sds = sds[place]
        self.regression = sparse.csr_array(-sparse.tril(lower, -1).T)[place][:, place]
        # How much of each effect's variance comes from each one's own noise.
        self.variances = sparse.csr_array(((values * sds[columns]) ** 2, columns, starts), lower.shape)[place][:, place]


@jit
def _invert(starts: np.ndarray, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns of the inverse of a unit lower-triangular matrix, visiting only what is not zero."""
    size = len(starts) - 1
    solution = np.zeros(size)
    queued = np.zeros(size, np.bool_)
    ends = np.zeros(size + 1, np.int64)
    places = [0][:0]  # empty, and of a type that Numba can tell
    found = [0.0][:0]
    for column in range(size):
        solution[column] = 1.0
        queue = [column]
        while queue:
            row = heapq.heappop(queue)
            value = solution[row]
            solution[row] = 0.0
            queued[row] = False
            places.append(row)
            found.append(value)
            for entry in range(starts[row], starts[row + 1]):
                below = rows[entry]
                if below > row:
                    solution[below] -= values[entry] * value
                    if not queued[below]:
                        queued[below] = True
                        heapq.heappush(queue, below)
        ends[column + 1] = len(places)
    return ends, np.array(places), np.array(found)
