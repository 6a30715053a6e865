"""Which rows of a table follow one another."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd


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


def dense(codes: np.ndarray) -> np.ndarray:
    """Renumber as 0, 1, 2, ... in the same order."""
    if len(codes) and codes.max() < 4 * len(codes):
        present = np.zeros(codes.max() + 1, bool)
        present[codes] = True
        return codes if present.all() else (np.cumsum(present) - 1).take(codes)
    return pd.factorize(codes, sort=True)[0]


def nested(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """One code that sorts as the pair (outer, inner) does."""
    size = int(inner.max(initial=0)) + 1
    if size == 1:
        return outer
    codes = outer * size
    codes += inner
    return codes


def sorting(keys: np.ndarray) -> np.ndarray:
    """A stable argsort. Sorting keys with their positions packed in is several times quicker, where they fit."""
    positions, bits = np.arange(len(keys)), len(keys).bit_length()
    if (keys[1:] >= keys[:-1]).all():
        return positions
    if keys.max() >= 2 ** (63 - bits):
        return np.argsort(keys, kind="stable")
    return np.sort(keys << bits | positions) & (2**bits - 1)
