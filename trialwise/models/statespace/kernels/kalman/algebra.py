"""Small matrix operations, four columns at a time. Rows must be padded with zeros to a multiple of four."""

from typing import Any

from trialwise.models.statespace.kernels.vectors import fours, kernel, part


@kernel
def row(grid: Any, i: int) -> Any:
    return part(grid, (i, 0))


@kernel
def dot(u: Any, v: Any, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += u[i] * v[i]
    return total


@kernel
def copy(out: Any, source: Any, rows: int, columns: int) -> None:
    for i in range(rows):
        for block in range((columns + 3) >> 2):
            fours(out)[i, block] = fours(source)[i, block]


@kernel
def zero(out: Any, rows: int, columns: int) -> None:
    for i in range(rows):
        for block in range((columns + 3) >> 2):
            fours(out)[i, block] = 0.0


@kernel
def product(out: Any, left: Any, right: Any, rows: int, inner: int, columns: int) -> None:
    for i in range(rows):
        for block in range((columns + 3) >> 2):
            total = 0.0
            for k in range(inner):
                total += left[i, k] * fours(right)[k, block]
            fours(out)[i, block] = total


@kernel
def transposed_product(out: Any, left: Any, right: Any, rows: int, inner: int, columns: int) -> None:
    """leftᵀ · right."""
    zero(out, rows, columns)
    for i in range(rows):
        for k in range(inner):
            add_scaled(row(out, i), left[k, i], row(right, k), columns)


@kernel
def add_scaled(out: Any, scale: float, vector: Any, size: int) -> None:
    for block in range((size + 3) >> 2):
        fours(out)[block] += scale * fours(vector)[block]


@kernel
def add_outer(out: Any, scale: float, u: Any, v: Any, size: int) -> None:
    for i in range(size):
        add_scaled(row(out, i), scale * u[i], v, size)


@kernel
def symmetrise(square: Any, size: int) -> None:
    for i in range(size):
        for j in range(i):
            square[i, j] = square[j, i] = 0.5 * (square[i, j] + square[j, i])


@kernel
def alike(first: Any, second: Any, size: int) -> bool:
    """Whether two covariances agree to rounding, each entry judged on its own variables' scale."""
    for i in range(size):
        for j in range(i + 1):
            if not (first[i, j] - second[i, j]) ** 2 <= 1e-29 * first[i, i] * first[j, j]:
                return False
    return True
