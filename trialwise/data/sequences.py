"""Which rows of a table follow one another."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True, eq=False)
class Sequences:
    """Runs of trials that an agent lives through in one go: sequence i is rows[starts[i]:starts[i + 1]]."""

    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def of_lengths(cls, lengths: np.ndarray) -> "Sequences":
        """One after another, in rows that are in order of time."""
        return cls(np.arange(lengths.sum()), np.concatenate([[0], np.cumsum(lengths)]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.rows[start:stop] for start, stop in pairwise(self.starts))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def first_rows(self) -> np.ndarray:
        return self.rows[self.starts[:-1]]

    @property
    def numbers(self) -> np.ndarray:
        """For each of `rows`, the sequence that it is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def steps(self) -> np.ndarray:
        """For each of `rows`, how many come before it in its sequence."""
        return np.arange(len(self.rows)) - np.repeat(self.starts[:-1], self.lengths)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """From one value for each of `rows` to the table's order. The sequences must cover the table."""
        result = np.empty_like(values)
        result[self.rows] = values
        return result

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """The rows of random sequences, each from its start, to about this many in all."""
        order = rng.permutation(len(self))
        order = order[: np.searchsorted(np.cumsum(self.lengths[order]), size) + 1]
        return np.sort(np.concatenate([self.rows[self.starts[each] : self.starts[each + 1]][:size] for each in order]))

    def where(self, mask_by_row: np.ndarray) -> "Sequences":
        """Only the rows where the mask holds, and only the sequences that still have one."""
        kept = np.asarray(mask_by_row, bool)[self.rows]
        kept_before = np.concatenate([[0], np.cumsum(kept)])
        return Sequences(self.rows[kept], np.unique(kept_before[self.starts]))
