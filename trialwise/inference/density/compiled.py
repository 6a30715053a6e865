"""The log posterior in the sampler's coordinates, as one compiled function that serves every model and table.

The design, the coordinates and the addresses of the likelihood and priors are its data, so a new model or table
compiles none of it. `models/pymc_model.py` states the same density in PyMC; a test holds the two equal.
"""

import ctypes
import functools
import math
from typing import Any

import numba
import numpy as np
from numba import types

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import push_forward
from trialwise.compiler.machine.lanes import Lanes
from trialwise.compiler.machine.linking import function_address
from trialwise.compiler.machine.native import Arguments, address_of, call, floats, integers, jit
from trialwise.inference.density.laplace import WARP_DIVISOR, WARP_RATE, Coordinates
from trialwise.inference.objective import Objective, natural
from trialwise.parameters.design import Design
from trialwise.parameters.priors import Link, Prior

_FLOATS, _TABLE = types.CPointer(types.float64), types.CPointer(types.int64)
DENSITY_SIGNATURE = types.int64(types.uint64, _FLOATS, _FLOATS, _FLOATS, _TABLE)
EXPAND_SIGNATURE = types.int64(types.uint64, types.uint64, _FLOATS, _FLOATS, _TABLE)
_CALL = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5)
NOT_FINITE = 3  # a positive status makes the sampler count a divergence and go on
# Positions in the table of arguments. A sparse matrix takes three: row starts, columns, values.
HEADER, ORDER, BASE, WIDTH, KNOWN, SD, SCALE_CELL, LOWER, UPPER, SLOT_CELL = range(10)
PRIOR, PRIOR_ARGUMENTS, CORRELATED, EXPONENT, WARPED = range(10, 15)
REGRESSION, CELLS = 15, 18
Matrix = tuple[np.ndarray, np.ndarray, np.ndarray]


@functools.cache
def _prior_function(family: str, link: Link, count: int) -> int:
    """f(x, arguments, out) writes the log density and its derivative."""
    x, arguments = ex.symbol("x"), [ex.symbol(f"argument {index}") for index in range(count)]
    value = Prior(family, (link.lower, link.upper), link).log_density(x, ex, arguments)

    def emit(name: str) -> str:
        code = Lanes(name, 3, 1)
        point, given, out = code.function.args
        known = {x: code.load(point, 0)} | {each: code.load(given, index) for index, each in enumerate(arguments)}
        for index, result in enumerate(code.evaluate([value, *push_forward([value], x)], known)):
            code.store(result, out, index)
        return code.finish()

    return function_address(("prior", value.key), emit)


def compiled_priors(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """For each effect, the address of its `_prior_function`, or 0, and three places for that function's arguments."""
    priors, arguments = np.zeros(design.size, np.int64), np.zeros((design.size, 3))
    for block in design.blocks.values():
        if prior := block.prior:
            priors[block.span] = _prior_function(prior.family, prior.link, len(prior.arguments))
            arguments[block.span, : len(prior.arguments)] = prior.arguments
    return priors, arguments


class Density:
    def __init__(self, objective: Objective, coordinates: Coordinates, prior_only: bool = False) -> None:
        design, likelihood = objective.design, objective.likelihood
        self.objective, self.size = objective, design.size
        priors, arguments = compiled_priors(design)
        loadings = [block.span.start for block in design.blocks.values() if block.kind == "correlation"]
        correlated = (
            [design.correlated[0].size, loadings[0], *(b.span.start for b in design.correlated)] if loadings else []
        )
        header = (
            0 if prior_only else likelihood.function,
            likelihood.arguments.address,
            len(likelihood.total_rows),
            likelihood.scratch,
        )
        self.arguments = Arguments(
            np.array(header, np.int64),
            *(coordinates.order.astype(np.int64), coordinates.centre - coordinates.regression @ coordinates.centre),
            *(coordinates.width, coordinates.known, coordinates.sd, objective.scale_cell.astype(np.int64)),
            *(objective.lower, objective.upper, objective.slot_cell, priors, arguments),
            *(np.array(correlated, np.int64), np.array([design.correlation_exponent])),
            coordinates.warped.astype(np.int64),
            *(part for matrix in (coordinates.regression, objective.matrix) for part in _parts(matrix)),
        )
        self.function = address_of(_density, DENSITY_SIGNATURE)
        self.expand = address_of(_expand, EXPAND_SIGNATURE)
        self._call = _CALL(self.function)

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density up to a constant, and its gradient."""
        memory = np.empty(2 * self.size + 1)
        memory[: self.size], at = x, memory.ctypes.data
        self._call(self.size, at, at + 8 * self.size, at + 16 * self.size, self.arguments.address)
        return memory[-1], memory[self.size : -1]

    def effects(self, x: np.ndarray) -> np.ndarray:
        x, effects = np.array(x, float).reshape(self.size), np.empty(self.size)
        _CALL(self.expand)(self.size, self.size, x.ctypes.data, effects.ctypes.data, self.arguments.address)
        return effects

    def at_each(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and the effects at each row of `points`."""
        return _at_each(self.function, self.expand, self.arguments.address, np.ascontiguousarray(points))


@jit
def _at_each(density: int, expand: int, table: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size, values, effects = points.shape[1], np.empty(len(points)), np.empty_like(points)
    for row in range(len(points)):
        point, out = np.int64(points[row].ctypes.data), np.int64(effects[row].ctypes.data)
        call(density, (size, point, out, np.int64(values[row:].ctypes.data), table))
        call(expand, (size, size, point, out, table))
    return values, effects


def _parts(matrix: Any) -> Matrix:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(float)


@jit
def _matrix(table: Any, position: int) -> Matrix:
    return integers(table, position), integers(table, position + 1), floats(table, position + 2)


@jit(forceinline=True)
def _dot(matrix: Matrix, row: int, vector: np.ndarray) -> float:
    (starts, columns, values), total = matrix, 0.0
    for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        total += values[entry] * vector[np.uint64(columns[entry])]
    return total


@jit(forceinline=True)
def _spread(matrix: Matrix, row: int, weight: float, to: np.ndarray) -> None:
    starts, columns, values = matrix
    for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        to[np.uint64(columns[entry])] += values[entry] * weight


@jit
def _effects(table: Any, x: np.ndarray, effects: np.ndarray, kept: np.ndarray) -> float:
    """Fill the effects, and keep √r, d ln r/d ln σ, 1/σ, d ln σ/d predictor and the regression's mean.

    For an effect with no sd, the first two are the derivative of its warp and that of the log of this.
    Returns the log Jacobian less the sum of ln σ, up to a constant.
    """
    base, width, known, typical = floats(table, BASE), floats(table, WIDTH), floats(table, KNOWN), floats(table, SD)
    scale_cell, regression, cells = integers(table, SCALE_CELL), _matrix(table, REGRESSION), _matrix(table, CELLS)
    warped = integers(table, WARPED)
    current, ratio, inverse, derivative, total, product = -1, 1.0, 1.0, 1.0, 0.0, 1.0
    for j in integers(table, ORDER):
        mean, cell = base[j] + _dot(regression, j, effects), scale_cell[j]
        if cell < 0:
            shift, kept[0, j], kept[1, j] = width[j] * x[j], 1.0, 0.0
            if warped[j]:
                inner = 1 + WARP_RATE * shift
                softplus, rise = max(inner, 0.0) + math.log1p(math.exp(-abs(inner))), 1 / (1 + math.exp(-inner))
                shift, kept[0, j] = math.log(softplus / WARP_DIVISOR), WARP_RATE * rise / softplus
                total, kept[1, j] = total + math.log(kept[0, j]), WARP_RATE * (1 - rise) - kept[0, j]
            effects[j] = mean + shift
            continue
        if cell != current:
            sd, derivative = natural(_dot(cells, cell, effects), floats(table, LOWER)[cell], floats(table, UPPER)[cell])
            current, ratio, inverse = cell, (sd / typical[j]) ** 2, 1 / sd
        share = 1 / (known[j] * ratio + 1 - known[j])
        stretch = math.sqrt(ratio * share)
        effects[j] = stretch * (stretch * mean + width[j] * x[j])
        kept[0, j], kept[1, j], kept[2, j] = stretch, 2 * (1 - known[j]) * share, inverse
        kept[3, j], kept[4, j] = derivative * inverse, mean
        product *= stretch * inverse
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@jit
def _correlate(
    table: Any, effects: np.ndarray, standard: np.ndarray, by_standard: np.ndarray, gradient: np.ndarray
) -> float:
    """Replace the independent Normal prior of the standardised subject offsets by the correlated one."""
    places, exponent = integers(table, CORRELATED), floats(table, EXPONENT)[0]
    subjects, count, total = places[0], len(places) - 2, 0.0
    norms, by_norm, free, by_free = np.ones(count), np.zeros(count), np.empty(count), np.empty(count)
    for i in range(count):
        first = places[1] + i * (i - 1) // 2
        for k in range(i):
            norms[i] += effects[first + k] ** 2
        norms[i] = math.sqrt(norms[i])
        total += (subjects - exponent) * math.log(norms[i])
        by_norm[i] = (subjects - exponent) / norms[i]
    for subject in range(subjects):
        for i in range(count):
            z = standard[places[2 + i] + subject]
            free[i] = norms[i] * z
            for k in range(i):
                free[i] -= effects[places[1] + i * (i - 1) // 2 + k] * free[k]
            total += 0.5 * (z * z - free[i] ** 2)
            by_free[i] = -free[i]
        for i in range(count - 1, -1, -1):
            by_standard[places[2 + i] + subject] = by_free[i] * norms[i]
            by_norm[i] += by_free[i] * standard[places[2 + i] + subject]
            for k in range(i):
                gradient[places[1] + i * (i - 1) // 2 + k] -= by_free[i] * free[k]
                by_free[k] -= by_free[i] * effects[places[1] + i * (i - 1) // 2 + k]
    for i in range(count):
        for j in range(places[1] + i * (i - 1) // 2, places[1] + i * (i + 1) // 2):
            gradient[j] += by_norm[i] * effects[j] / norms[i]
    return total


@jit
def _likelihood(table: Any, effects: np.ndarray, gradient: np.ndarray) -> float:
    header, slot_cell, lower, upper = (
        integers(table, HEADER),
        integers(table, SLOT_CELL),
        floats(table, LOWER),
        floats(table, UPPER),
    )
    cells = _matrix(table, CELLS)
    slots, by_cell = len(slot_cell), np.zeros((3, len(lower)))
    for cell in range(len(lower)):
        linear = _dot(cells, cell, effects)
        by_cell[0, cell], by_cell[1, cell] = natural(linear, lower[cell], upper[cell])
    memory = np.empty(2 * slots + header[2] + header[3] + 8)
    for slot in range(slots):
        memory[slot] = by_cell[0, np.uint64(slot_cell[slot])]
    at = np.int64(memory.ctypes.data)
    scratch = (at + 8 * (2 * slots + header[2]) + 63) // 64 * 64
    call(header[0], (at, at + 8 * slots, at + 16 * slots, header[1], scratch))
    for slot in range(slots):
        by_cell[2, np.uint64(slot_cell[slot])] += memory[slots + slot]
    for cell in range(len(lower)):
        _spread(cells, cell, by_cell[2, cell] * by_cell[1, cell], gradient)
    total = 0.0
    for sequence in range(header[2]):
        total += memory[2 * slots + sequence]
    return total


def _density(size: Any, point: Any, gradient_out: Any, value_out: Any, table: Any) -> int:
    size = np.int64(size)
    x, out, work = numba.carray(point, size), numba.carray(gradient_out, size), np.zeros((10, size + 1))
    effects, gradient, standard, by_standard, result, kept = work[0], work[1], work[2], work[3], work[4], work[5:]
    order, width, scale_cell = integers(table, ORDER), floats(table, WIDTH), integers(table, SCALE_CELL)
    priors, regression = integers(table, PRIOR), _matrix(table, REGRESSION)
    cells = _matrix(table, CELLS)

    value = _effects(table, x, effects, kept)
    if integers(table, HEADER)[0]:
        value += _likelihood(table, effects, gradient)
    for j in range(size):
        if priors[j]:
            at = np.int64(effects.ctypes.data) + 8 * j
            call(priors[j], (at, table[2 * PRIOR_ARGUMENTS] + 24 * j, np.int64(result.ctypes.data)))
            value, gradient[j] = value + result[0], gradient[j] + result[1]
        standard[j] = effects[j] * kept[2, j]
        value, by_standard[j] = value - 0.5 * standard[j] ** 2, -standard[j]
    if len(integers(table, CORRELATED)):
        value += _correlate(table, effects, standard, by_standard, gradient)

    # An effect depends only on those before it in the order, so going backwards its gradient is whole in time.
    by_log_sd = 0.0
    for place in range(size - 1, -1, -1):
        j = order[place]
        by_effect, stretch = gradient[j] + by_standard[j] * kept[2, j], kept[0, j]
        if scale_cell[j] < 0:
            out[j] = (by_effect * stretch + kept[1, j]) * width[j]
            _spread(regression, j, by_effect, gradient)
            continue
        by_log_r = 0.5 + 0.5 * by_effect * (effects[j] + stretch * stretch * kept[4, j])
        by_log_sd += kept[1, j] * by_log_r - by_standard[j] * standard[j] - 1
        if scale_cell[order[place - 1]] != scale_cell[j]:
            _spread(cells, scale_cell[j], by_log_sd * kept[3, j], gradient)
            by_log_sd = 0.0
        out[j] = by_effect * stretch * width[j]
        _spread(regression, j, by_effect * stretch * stretch, gradient)
    value_out[0] = checked = value
    for j in range(size):
        checked += out[j]
    return 0 if math.isfinite(checked) else NOT_FINITE


def _expand(size: Any, expanded: Any, point: Any, out: Any, table: Any) -> int:
    size = np.int64(size)
    _effects(table, numba.carray(point, size), numba.carray(out, size), np.empty((5, size)))
    return 0
