"""The log posterior in the sampler's coordinates, as one compiled function that serves every model and table.

The design, the coordinates and the addresses of the likelihood and priors are its data, so a new model or table
compiles none of it. The prior is that of `parameters/hierarchy.py`, and the coordinates are those of
`laplace.Coordinates`, each with its gradient written out.
"""

import ctypes
import math
from typing import Any

import numba
import numpy as np
from numba import types
from scipy import sparse

from trialwise.compiler.machine.native import (
    CACHE_LINE,
    FLOAT,
    Arguments,
    address,
    address_of,
    call,
    floats,
    inner,
    integers,
    jit,
    sum_of,
)
from trialwise.inference.density.laplace import WARP_DIVISOR, WARP_RATE, Coordinates
from trialwise.inference.density.matrices import (
    PARTS,
    add_runs,
    dot,
    has_loose_entries,
    matrix_at,
    parts_of,
    spread,
    spread_runs,
)
from trialwise.inference.density.priors import MOST_ARGUMENTS, compiled_priors
from trialwise.inference.objective import Objective, natural

_FLOATS, _TABLE = types.CPointer(types.float64), types.CPointer(types.int64)
DENSITY_SIGNATURE = types.int64(types.uint64, _FLOATS, _FLOATS, _FLOATS, _TABLE)
EXPAND_SIGNATURE = types.int64(types.uint64, types.uint64, _FLOATS, _FLOATS, _TABLE)
_CORRELATE_SIGNATURE = types.void(_TABLE, _FLOATS, _FLOATS, _FLOATS, _FLOATS, _FLOATS)
_CALL = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5)
NOT_FINITE = 3  # a positive status makes the sampler count a divergence and go on
NO_SD = -1  # the scale cell of an effect that has a prior of its own

# Positions in the table of arguments.
LIKELIHOOD, LOWER, UPPER, SLOT_CELL, SCALE_CELL = range(5)
SEGMENTS, BASE, WIDTH, KNOWN, TYPICAL_SD, WARPED = range(5, 11)
PRIORS, PRIOR_ARGUMENTS, CORRELATE, CORRELATED_STARTS, LOADING_STARTS, SUBJECTS, EXPONENT = range(11, 18)
DENSITY = 18
REGRESSION, CELLS, SD_CELLS = range(19, 19 + 3 * PARTS, PARTS)
# Within LIKELIHOOD.
FUNCTION, ITS_ARGUMENTS, SEQUENCES, SCRATCH = range(4)
# What `_effects` keeps of each effect for the gradient. With r and σ as in `Coordinates`, for an effect with an sd:
KEPT = 5
STRETCH = 0  # √r. With no sd, the derivative of the warp
LOG_CHANGE = 1  # d ln r / d ln σ. With no sd, the derivative of the log of STRETCH
INVERSE_SD = 2  # 1/σ. With no sd, 0
LOG_SD_BY_PREDICTOR = 3  # the derivative of ln σ by its linear predictor
MEAN = 4  # what the regression on earlier effects gives


class Density:
    def __init__(self, objective: Objective, coordinates: Coordinates, prior_only: bool = False) -> None:
        design, likelihood = objective.design, objective.likelihood
        self.objective = objective
        self.size = design.size
        self.function = address_of(_density, DENSITY_SIGNATURE)
        priors, prior_arguments = compiled_priors(design)
        function = 0 if prior_only else likelihood.function
        bounds, segment = _segments(coordinates, objective.scale_cell)
        cells = np.arange(len(objective.lower))
        sd_cells = sparse.diags_array(np.isin(cells, objective.scale_cell), dtype=float) @ objective.matrix
        arrays = {
            LIKELIHOOD: _whole(
                [function, likelihood.arguments.address, len(likelihood.total_rows), likelihood.scratch]
            ),
            LOWER: objective.lower,
            UPPER: objective.upper,
            SLOT_CELL: objective.slot_cell,
            SCALE_CELL: _whole(objective.scale_cell),
            SEGMENTS: bounds,
            BASE: coordinates.centre - coordinates.regression @ coordinates.centre,
            WIDTH: coordinates.width,
            KNOWN: coordinates.known,
            TYPICAL_SD: coordinates.sd,
            WARPED: _whole(coordinates.warped),
            PRIORS: priors,
            PRIOR_ARGUMENTS: prior_arguments,
            CORRELATE: _whole([address_of(_correlate, _CORRELATE_SIGNATURE) if design.correlated else 0]),
            CORRELATED_STARTS: _whole([block.span.start for block in design.correlated]),
            LOADING_STARTS: _whole([0, *(block.span.start for block in design.loadings)]),  # the first row has none
            SUBJECTS: _whole([block.size for block in design.correlated[:1]]),
            EXPONENT: np.array([design.correlation_exponent]),
            DENSITY: _whole([self.function]),
            **dict(enumerate(parts_of(coordinates.regression, segment), REGRESSION)),
            **dict(enumerate(parts_of(objective.matrix, np.zeros_like(cells)), CELLS)),
            # With a segment a row, these have no runs.
            **dict(enumerate(parts_of(sd_cells, cells), SD_CELLS)),
        }
        self.arguments = Arguments(*(arrays[position] for position in range(len(arrays))))
        self.expand = address_of(_expand, EXPAND_SIGNATURE)
        self._call = _CALL(self.function)

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density up to a constant, and its gradient."""
        memory = np.empty(2 * self.size + 1)  # the point, the gradient and the value
        memory[: self.size] = x
        point = address(memory)
        gradient = point + FLOAT * self.size
        self._call(self.size, point, gradient, gradient + FLOAT * self.size, self.arguments.address)
        return memory[-1], memory[self.size : -1]

    def effects(self, x: np.ndarray) -> np.ndarray:
        x = np.array(x, float).reshape(self.size)
        effects = np.empty(self.size)
        _CALL(self.expand)(self.size, self.size, x.ctypes.data, effects.ctypes.data, self.arguments.address)
        return effects

    def at_each(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and the effects at each row of `points`."""
        points = np.ascontiguousarray(points, float)
        values, effects = np.empty(len(points)), np.empty_like(points)
        addresses = points.ctypes.data, values.ctypes.data, effects.ctypes.data
        _at_each(self.function, self.expand, self.arguments.address, *points.shape, *addresses)
        return values, effects


@jit(_nrt=False)
def _at_each(
    density: int, expand: int, table: int, rows: int, size: int, points: int, values: int, effects: int
) -> None:
    """All but `rows` and `size` are addresses."""
    for row in range(rows):
        point, out = points + FLOAT * size * row, effects + FLOAT * size * row
        call(density, (size, point, out, values + FLOAT * row, table))
        call(expand, (size, size, point, out, table))


def _whole(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def _segments(coordinates: Coordinates, scale_cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranges of effects that share an sd and do not depend on one another, so that they can be computed together.

    Gives the start and end of each, in the coordinates' order, and the number of each effect's.
    """
    order = _whole(coordinates.order)
    cell = scale_cell[order]
    is_first = np.r_[True, (np.diff(order) != 1) | (np.diff(cell) != 0)] | (cell == NO_SD)
    segment = np.empty_like(order)
    segment[order] = np.cumsum(is_first) - 1
    effects, regressors = coordinates.regression.nonzero()
    is_first |= np.isin(order, effects[segment[effects] == segment[regressors]])
    segment[order] = np.cumsum(is_first) - 1
    starts = order[is_first]
    return np.column_stack([starts, starts + np.bincount(segment)]), segment


@inner(forceinline=True)
def _warp(shift: float) -> tuple[float, float, float]:
    """The warped shift, its derivative, and the derivative of the log of that."""
    scaled = 1 + WARP_RATE * shift
    softplus = (scaled if scaled > 0 else 0.0) + math.log1p(math.exp(-abs(scaled)))
    sigmoid = 1 / (1 + math.exp(-scaled))
    derivative = WARP_RATE * sigmoid / softplus
    return math.log(softplus / WARP_DIVISOR), derivative, WARP_RATE * (1 - sigmoid) - derivative


@inner(_nrt=False)
def _effects(table: Any, x: np.ndarray, effects: np.ndarray, kept: np.ndarray) -> float:
    """Fill `effects` and `kept`. Returns the log Jacobian less the sum of ln σ, up to a constant."""
    base, width = floats(table, BASE), floats(table, WIDTH)
    known, typical_sd = floats(table, KNOWN), floats(table, TYPICAL_SD)
    segments, scale_cell, warped = integers(table, SEGMENTS), integers(table, SCALE_CELL), integers(table, WARPED)
    regression, sd_cells = matrix_at(table, REGRESSION), matrix_at(table, SD_CELLS)
    stretch, log_change, mean = kept[STRETCH], kept[LOG_CHANGE], kept[MEAN]
    current_cell = NO_SD
    variance_ratio = inverse_sd = sd_derivative = 1.0
    total = 0.0
    product = 1.0  # of the factors not yet in the total, since logarithms are expensive
    for segment in range(len(segments) // 2):
        first, end = np.uint64(segments[2 * segment]), np.uint64(segments[2 * segment + 1])
        for j in range(first, end):
            mean[j] = base[j]
        for j in range(first, end if has_loose_entries(regression, first, end) else first):
            mean[j] += dot(regression, j, effects)
        cell = scale_cell[first]
        if cell == NO_SD:  # such an effect is a segment by itself
            shift = width[first] * x[first]
            stretch[first], log_change[first] = 1.0, 0.0
            if warped[first]:
                shift, stretch[first], log_change[first] = _warp(shift)
                total += math.log(stretch[first])
            effects[first] = mean[first] + shift
            continue
        add_runs(regression, segment, effects, mean)
        if cell != current_cell:
            current_cell = cell
            linear = dot(sd_cells, np.uint64(cell), effects)
            sd, sd_derivative = natural(linear, floats(table, LOWER)[cell], floats(table, UPPER)[cell])
            variance_ratio = sd * sd / (typical_sd[first] * typical_sd[first])
            inverse_sd = 1 / sd
        kept[LOG_SD_BY_PREDICTOR, first] = sd_derivative * inverse_sd
        for j in range(first, end):
            share = 1 / (known[j] * variance_ratio + 1 - known[j])
            stretch[j] = math.sqrt(variance_ratio * share)
            log_change[j] = 2 * (1 - known[j]) * share
        for j in range(first, end):
            effects[j] = stretch[j] * (stretch[j] * mean[j] + width[j] * x[j])
            kept[INVERSE_SD, j] = inverse_sd
        for j in range(first, end):
            product *= stretch[j] * inverse_sd
            if not 1e-100 < product < 1e100:
                total += math.log(product)
                product = 1.0
    return total + math.log(product)


def _correlate(table: Any, effects: Any, standard: Any, by_standard: Any, gradient: Any, change: Any) -> None:
    """Replace the independent Normal prior of the standardised subject offsets by the correlated one.

    It is called by its address, with pointers, so that only a model with correlations waits for it to compile.
    """
    offsets, loadings = integers(table, CORRELATED_STARTS), integers(table, LOADING_STARTS)
    subjects = integers(table, SUBJECTS)[0]
    power = subjects - floats(table, EXPONENT)[0]  # of each row's norm: from the subjects' Jacobians, and the LKJ prior
    count = len(offsets)
    work = np.empty((4, count))
    norms, by_norm, innovation, by_innovation = work[0], work[1], work[2], work[3]
    total = 0.0
    for row in range(count):
        norms[row] = 1.0
        for j in range(loadings[row], loadings[row] + row):
            norms[row] += effects[j] * effects[j]
        norms[row] = math.sqrt(norms[row])
        total += power * math.log(norms[row])
        by_norm[row] = power / norms[row]
    for subject in range(subjects):
        for row in range(count):
            offset = standard[offsets[row] + subject]
            innovation[row] = norms[row] * offset
            for column in range(row):
                innovation[row] -= effects[loadings[row] + column] * innovation[column]
            total += 0.5 * (offset * offset - innovation[row] * innovation[row])
            by_innovation[row] = -innovation[row]
        for row in range(count - 1, -1, -1):
            by_standard[offsets[row] + subject] = by_innovation[row] * norms[row]
            by_norm[row] += by_innovation[row] * standard[offsets[row] + subject]
            for column in range(row):
                gradient[loadings[row] + column] -= by_innovation[row] * innovation[column]
                by_innovation[column] -= by_innovation[row] * effects[loadings[row] + column]
    for row in range(count):
        for j in range(loadings[row], loadings[row] + row):
            gradient[j] += by_norm[row] * effects[j] / norms[row]
    change[0] = total


@inner
def _likelihood(table: Any, effects: np.ndarray, gradient: np.ndarray) -> float:
    """The log-likelihood. Its gradient by the effects is added to `gradient`."""
    likelihood = integers(table, LIKELIHOOD)
    slot_cell, cells = integers(table, SLOT_CELL), matrix_at(table, CELLS)
    lower, upper = floats(table, LOWER), floats(table, UPPER)
    per_cell = np.zeros((3, len(lower)))
    values, derivatives, by_value = per_cell[0], per_cell[1], per_cell[2]
    loose_cells = len(lower) if has_loose_entries(cells, 0, len(lower)) else 0
    for cell in range(loose_cells):
        values[cell] = dot(cells, np.uint64(cell), effects)
    add_runs(cells, 0, effects, values)
    for cell in range(len(lower)):
        values[cell], derivatives[cell] = natural(values[cell], lower[cell], upper[cell])

    slots = len(slot_cell)
    totals_at = 2 * slots  # after the slots' values and their gradient
    scratch_at = totals_at + likelihood[SEQUENCES]
    memory = np.empty(scratch_at + likelihood[SCRATCH] + CACHE_LINE // FLOAT)
    for slot in range(slots):
        memory[slot] = values[np.uint64(slot_cell[slot])]
    start = np.int64(memory.ctypes.data)
    scratch = (start + FLOAT * scratch_at + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
    addresses = start, start + FLOAT * slots, start + FLOAT * totals_at, likelihood[ITS_ARGUMENTS], scratch
    call(likelihood[FUNCTION], addresses)

    for slot in range(slots):
        by_value[np.uint64(slot_cell[slot])] += memory[slots + slot]
    for cell in range(len(lower)):
        by_value[cell] *= derivatives[cell]
    for cell in range(loose_cells):
        spread(cells, np.uint64(cell), by_value[cell], gradient)
    spread_runs(cells, 0, by_value, gradient)
    return sum_of(memory[totals_at:scratch_at])


@inner(_nrt=False, forceinline=True)
def _to_coordinates(
    table: Any,
    effects: np.ndarray,
    standard: np.ndarray,
    kept: np.ndarray,
    gradient: np.ndarray,
    by_standard: np.ndarray,
    out: np.ndarray,
) -> None:
    """The gradient by x. An effect depends only on those before it, so going backwards its own is whole in time."""
    segments, scale_cell = integers(table, SEGMENTS), integers(table, SCALE_CELL)
    regression, sd_cells = matrix_at(table, REGRESSION), matrix_at(table, SD_CELLS)
    width = floats(table, WIDTH)
    for segment in range(len(segments) // 2 - 1, -1, -1):
        first, end = np.uint64(segments[2 * segment]), np.uint64(segments[2 * segment + 1])
        if scale_cell[first] == NO_SD:
            out[first] = (gradient[first] * kept[STRETCH, first] + kept[LOG_CHANGE, first]) * width[first]
            spread(regression, first, gradient[first], gradient)
            continue
        for j in range(first, end):
            by_effect = gradient[j] + by_standard[j] * kept[INVERSE_SD, j]
            stretch = kept[STRETCH, j]
            by_log_r = 0.5 + 0.5 * by_effect * (effects[j] + stretch * stretch * kept[MEAN, j])
            by_standard[j] = kept[LOG_CHANGE, j] * by_log_r - by_standard[j] * standard[j] - 1  # now by ln σ
            out[j] = by_effect * stretch * width[j]
            gradient[j] = by_effect * stretch * stretch  # from here on, by the effect's mean
        by_log_sd = sum_of(by_standard[first:end])
        for j in range(first, end if has_loose_entries(regression, first, end) else first):
            spread(regression, j, gradient[j], gradient)
        spread_runs(regression, segment, gradient, gradient)
        spread(sd_cells, np.uint64(scale_cell[first]), by_log_sd * kept[LOG_SD_BY_PREDICTOR, first], gradient)


def _density(size: Any, point: Any, gradient_out: Any, value_out: Any, table: Any) -> int:
    """With no place for the value, it writes the effects in the gradient's. So they are compiled only once."""
    size = np.int64(size)
    out = numba.carray(gradient_out, size)
    work = np.zeros((KEPT + 5, size + 1))  # one allocation; the spare column gives `prior` room for two numbers
    kept = work[:KEPT]
    effects, gradient = work[KEPT], work[KEPT + 1]
    standard, by_standard = work[KEPT + 2], work[KEPT + 3]  # each effect over its sd, and the gradient by that
    prior = work[KEPT + 4]

    value = _effects(table, numba.carray(point, size), effects, kept)
    if not numba.carray(value_out, 1).ctypes.data:
        for j in range(size):
            out[j] = effects[j]
        return 0
    if integers(table, LIKELIHOOD)[FUNCTION]:
        value += _likelihood(table, effects, gradient)
    priors = integers(table, PRIORS)
    prior_arguments = np.int64(floats(table, PRIOR_ARGUMENTS).ctypes.data)
    for j in range(size):
        if priors[j]:
            effect = np.int64(effects.ctypes.data) + FLOAT * j
            call(priors[j], (effect, prior_arguments + FLOAT * MOST_ARGUMENTS * j, np.int64(prior.ctypes.data)))
            value += prior[0]
            gradient[j] += prior[1]
    for j in range(size):
        standard[j] = effects[j] * kept[INVERSE_SD, j]
        by_standard[j] = -standard[j]
        out[j] = standard[j] * standard[j]
    value -= 0.5 * sum_of(out)
    correlate = integers(table, CORRELATE)[0]
    if correlate:
        inputs = table, effects.ctypes.data, standard.ctypes.data
        outputs = by_standard.ctypes.data, gradient.ctypes.data, prior.ctypes.data
        call(correlate, inputs + outputs)
        value += prior[0]
    _to_coordinates(table, effects, standard, kept, gradient, by_standard, out)
    value_out[0] = value
    return 0 if math.isfinite(value + sum_of(out)) else NOT_FINITE


def _expand(size: Any, expanded: Any, point: Any, out: Any, table: Any) -> int:
    call(integers(table, DENSITY)[0], (size, point, out, 0, table))
    return 0
