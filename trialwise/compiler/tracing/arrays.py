"""Operations on small arrays of expressions. In place of branching, each branch is computed and one selected."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr

Axes = int | Sequence[int] | None


def each(function: Callable[..., Any], arrays: Sequence[Any], outputs: int = 1) -> Any:
    """The function of expressions, applied element by element with broadcasting."""
    with np.errstate(all="ignore"):
        result = np.frompyfunc(lambda *values: function(*map(ex.wrap, values)), len(arrays), outputs)(*arrays)
    return np.asarray(result, dtype=object) if outputs == 1 else [np.asarray(one, dtype=object) for one in result]


def expressions(values: Any) -> np.ndarray:
    return each(lambda value: value, [np.asarray(values)])


def reduced(function: Callable[[list[Expr]], Any], array: Any, axes: Axes, keepdims: bool = False) -> np.ndarray:
    """The function of the elements along some axes, for each place on the others."""
    array = expressions(array)
    along = sorted(np.lib.array_utils.normalize_axis_tuple(range(array.ndim) if axes is None else axes, array.ndim))
    moved = np.moveaxis(array, along, range(array.ndim - len(along), array.ndim))
    result = np.empty(moved.shape[: array.ndim - len(along)], dtype=object)
    for place in np.ndindex(result.shape):
        result[place] = ex.wrap(function(list(moved[(*place, ...)].flat)))
    return np.expand_dims(result, tuple(along)) if keepdims else result


def argmax(values: list[Expr]) -> Expr:
    best, index = values[0], ex.ZERO
    for position, value in enumerate(values[1:], 1):
        best, index = ex.maximum(best, value), ex.select(ex.less(best, value), position, index)
    return index


def held_constant(value: Expr) -> Expr:
    """The value, with no derivative."""
    return ex.with_derivatives(value, {})


def log_sum_exp(values: list[Expr]) -> Expr:
    # The shift cancels, so it needs no derivative; the limits keep infinite values from giving NaN.
    top = held_constant(ex.clip(functools.reduce(ex.maximum, values), -1e300, 1e300))
    return top + ex.log(sum(ex.exp(value - top) for value in values))


def softmax(array: np.ndarray, axes: Axes) -> np.ndarray:
    top = reduced(lambda values: held_constant(functools.reduce(ex.maximum, values)), array, axes, keepdims=True)
    weights = each(lambda value, shift: ex.exp(value - shift), [array, top])
    return weights / reduced(sum, weights, axes, keepdims=True)


def pick(values: Sequence[Any], index: Expr) -> Expr:
    """NaN where the index is out of range."""
    result = ex.wrap(math.nan)
    for position in range(-len(values), len(values)):
        result = ex.select(ex.equal(index, position), values[position], result)
    return result


def sorted_with_order(array: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable insertion sort."""
    values = list(np.moveaxis(array, axis, 0)[..., None])
    order = [expressions(np.full(row.shape, position)) for position, row in enumerate(values)]
    for last in range(1, len(values)):
        for right in range(last, 0, -1):
            swap = each(ex.less, [values[right], values[right - 1]])
            for rows in (values, order):
                rows[right - 1 : right + 1] = _swapped(swap, rows[right - 1], rows[right])
    return np.moveaxis(np.array(values)[..., 0], 0, axis), np.moveaxis(np.array(order)[..., 0], 0, axis)


def _swapped(swap: Any, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    return [each(ex.select, [swap, second, first]), each(ex.select, [swap, first, second])]


def solve(matrix: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, Expr]:
    """The solution and the matrix's determinant, by Gauss-Jordan elimination with partial pivoting."""
    size, determinant = len(matrix), ex.ONE
    rows = list(np.hstack([matrix, expressions(right).reshape(size, -1)]))
    for column in range(size):
        for other in range(column + 1, size):
            swap = ex.less(abs(rows[column][column]), abs(rows[other][column]))
            rows[column], rows[other] = _swapped(swap, rows[column], rows[other])
            determinant = ex.select(swap, -determinant, determinant)
        pivot = rows[column][column]
        determinant = ex.select(ex.equal(determinant, 0), 0, determinant * pivot)
        scaled = rows[column] / pivot
        rows = [scaled if index == column else row - scaled * row[column] for index, row in enumerate(rows)]
    return np.array(rows)[:, size:].reshape(right.shape), determinant
