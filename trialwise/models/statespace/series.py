"""The observed time series of a table, ready for the compiled passes."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from trialwise.compiler.loops.packing import Packing
from trialwise.data import Sequences, Trials
from trialwise.models.statespace.arrays import Arrays
from trialwise.models.statespace.kernels.passes import Program


@dataclass(frozen=True, eq=False)
class Series:
    values: np.ndarray  # (rows, columns): the observed columns, then any covariates
    sequences: Sequences
    encoded: np.ndarray  # (rows, columns), as the passes read them
    scored: np.ndarray
    width: int
    extra: Any = None  # whatever else a model prepares
    idle: dict[str, Program] = field(default_factory=dict)  # programs to run again; a thread takes one out to use it

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.sequences, self.width, cutting=True)

    @cached_property
    def packed(self) -> np.ndarray:
        return self.packing.data(self.encoded)

    @cached_property
    def unscored(self) -> np.ndarray:
        return np.flatnonzero(~self.scored)

    @cached_property
    def last_rows(self) -> np.ndarray:
        return self.sequences.rows[self.sequences.starts[1:] - 1]

    @cached_property
    def step(self) -> np.ndarray:
        return self.sequences.by_row(self.sequences.steps)

    @cached_property
    def sequence(self) -> np.ndarray:
        return self.sequences.by_row(self.sequences.numbers)

    def place(self, array: np.ndarray) -> np.ndarray:
        """Each row's position on the second axis of a parameter."""
        if array.shape[1] == 1:
            return np.zeros(len(self), np.int64)
        return np.arange(len(self)) if array.shape[1] == len(self) else self.sequence

    def by_row(self, array: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """A parameter, so that it broadcasts against (draws, rows)."""
        return array if array.shape[1] == 1 else array[:, self.place(array)[rows]]

    def taken(self, array: np.ndarray, states: np.ndarray) -> np.ndarray:
        """A parameter of the state that each draw is in on each row."""
        return array[np.arange(len(array))[:, None], self.place(array), states]

    def program(self, arrays: Arrays) -> tuple[Program, dict[str, int]]:
        program = Program(self.packing, self.packed, draw_count(arrays))
        return program, {name: program.parameter(array) for name, array in arrays.items()}


def draw_count(arrays: Arrays) -> int:
    return max(map(len, arrays.values()))


_prepared: weakref.WeakKeyDictionary[Trials, tuple[Hashable, dict[str, Any], Any]] = weakref.WeakKeyDictionary()


def _same(kept: tuple[Any, Any], column: Any) -> bool:
    """`kept` is the column as it was, and a copy. Under copy-on-write, holding the first makes any edit move it."""
    held, now = kept[0].values, column.values
    if type(held) is type(now) is np.ndarray and not now.flags.writeable and now.ctypes.data == held.ctypes.data:
        return now.shape == held.shape
    return kept[1].equals(column)


def remembered(trials: Trials, key: Hashable, prepare: Callable[[], tuple[list[str], Any]]) -> Any:
    """What was last prepared from this table, if under the same key and from columns that nobody has edited since."""
    old_key, columns, result = _prepared.get(trials, (None, {}, None))
    if old_key != key or not all(_same(kept, trials.column(name)) for name, kept in columns.items()):
        names, result = prepare()
        _prepared[trials] = key, {name: (trials.column(name), trials.column(name).copy()) for name in names}, result
    return result
