"""A compiled log-likelihood with its gradient, bound to data: what every sampler and optimiser calls."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import types

from trialwise.compiler.machine.native import CACHE_LINE, FLOAT, Arguments, address

_FLOATS = types.CPointer(types.float64)
# f(values, gradient, totals, arguments, scratch). It overwrites all of `gradient` and `totals`, keeps no
# state of its own (threads call it at once), and answers impossible values with -inf or NaN, never by raising.
SIGNATURE = types.void(_FLOATS, _FLOATS, _FLOATS, types.CPointer(types.int64), _FLOATS)
_CALL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)


@dataclass(frozen=True)
class Slots:
    """Where one parameter sits in the flat `values`, and the table row whose value each place takes."""

    positions: np.ndarray
    rows: np.ndarray


def slots_for(names: Sequence[str], rows: np.ndarray, first: int) -> dict[str, Slots]:
    """From position `first`, for each line of `rows`, the values hold one such line of each parameter in turn."""
    lines, length = rows.shape
    positions = first + np.arange(rows.size * len(names)).reshape(lines, len(names), length)
    return {name: Slots(positions[:, index].ravel(), rows.ravel()) for index, name in enumerate(names)}


@dataclass(frozen=True, eq=False)
class Likelihood:
    function: int  # address of a function with SIGNATURE
    arguments: Arguments
    slots: dict[str, Slots]  # every free parameter, on its natural scale; together they cover `values`
    total_rows: np.ndarray  # for each of `totals`, a row of its sequence; padding repeats a row and totals zero
    scratch: int = 0  # floats of working memory
    work: int = 0  # about how many operations a call takes, if known: unlike a time, it is the same on every run
    parts: Callable[[int], list[Arguments]] | None = None  # arguments for up to so many threads, each doing a share
    owner: object = None  # what keeps `function` alive, if anything must
    precision: str = "double"  # of its arithmetic; values, gradient and totals are always doubles
    in_single: "Callable[[], Likelihood] | None" = None  # builds the same in single precision, with slots of its own
    # Builds one with the same slots and totals, whose function need not fill the gradient.
    without_gradient: "Callable[[], Likelihood] | None" = None

    @cached_property
    def size(self) -> int:
        return sum(len(each.positions) for each in self.slots.values())

    def __call__(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood of each sequence, and the gradient of their sum."""
        size, sequences = self.size, len(self.total_rows)
        if np.shape(values) != (size,):
            raise ValueError(f"expected {size} values, got shape {np.shape(values)}")
        memory, scratch = np.empty(2 * size + sequences + 1), np.empty(self.scratch + CACHE_LINE)
        memory[:size] = values
        start, aligned = address(memory), -(-address(scratch) // CACHE_LINE) * CACHE_LINE
        self._call(start, start + FLOAT * size, start + 2 * FLOAT * size, self.arguments.address, aligned)
        return memory[2 * size : -1], memory[size : 2 * size]

    @cached_property
    def _call(self) -> Callable[..., None]:
        return _CALL(self.function)

    @cached_property
    def _for_totals(self) -> "Likelihood | None":
        return self.without_gradient() if self.without_gradient else None

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The log-likelihood of each sequence, which alone is quicker."""
        return (self._for_totals or self)(values)[0]

    def threaded(self, threads: int, pool: Executor) -> "Likelihood":
        """The same numbers from several threads. It passes through Python, so it pays only for slow calls."""
        parts, function = self.parts(threads) if self.parts else [self.arguments], _CALL(self.function)

        @_CALL
        def shared(values: int, gradient: int, totals: int, _: int, scratch: int) -> None:
            stride = FLOAT * self.scratch
            calls = [(values, gradient, totals, each.address, scratch + stride * i) for i, each in enumerate(parts)]
            others = [pool.submit(function, *each) for each in calls[1:]]
            function(*calls[0])
            for each in others:
                each.result()

        address = ctypes.cast(shared, ctypes.c_void_p).value or 0
        return replace(self, function=address, scratch=self.scratch * len(parts), owner=shared)

    def pack(self, by_name: dict[str, float | np.ndarray]) -> np.ndarray:
        """The flat `values`, from a number or one value a row for each parameter."""
        values = np.empty(self.size)
        for name, slots in self.slots.items():
            value = np.asarray(by_name[name])
            values[slots.positions] = value[slots.rows] if value.ndim else value
        return values
