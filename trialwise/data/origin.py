"""Where each row came from, so that a message can point into the user's own file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.data.cells import shortened
from trialwise.errors import InputError


@dataclass(frozen=True, eq=False)
class Origin:
    prefixes: tuple[str, ...]  # one a file or part of a file, such as "rat.csv, line"
    part: np.ndarray  # each row's position in prefixes
    number: np.ndarray  # each row's line or row number

    @classmethod
    def single(cls, prefix: str, number: np.ndarray) -> "Origin":
        return cls((prefix,), np.zeros(len(number), np.int32), np.asarray(number, np.int64))

    @classmethod
    def joined(cls, origins: Sequence["Origin"]) -> "Origin":
        offsets = np.cumsum([0] + [len(origin.prefixes) for origin in origins[:-1]], dtype=np.int32)
        return cls(
            tuple(prefix for origin in origins for prefix in origin.prefixes),
            np.concatenate([origin.part + offset for origin, offset in zip(origins, offsets, strict=True)]),
            np.concatenate([origin.number for origin in origins]),
        )

    def where(self, row: int) -> str:
        return f"{self.prefixes[self.part[row]]} {self.number[row]}"

    def select(self, rows: np.ndarray) -> "Origin":
        return Origin(self.prefixes, self.part[rows], self.number[rows])

    def bad_cell(self, row: int, column: pd.Series, problem: str) -> InputError:
        value = column.iloc[row]
        shown = "an empty cell" if pd.isna(value) is True or not str(value).strip() else repr(shortened(str(value)))
        if re.fullmatch(r"\s*-?\d+,\d{3}\s*", str(value)):
            problem = "can be read in two ways. Say which is the decimal mark, with decimal= (--decimal)."
        return InputError(f"{self.where(row)}, column {column.name!r}: {shown} {problem}")


@dataclass(frozen=True, eq=False)
class RawTable:
    """Cells as they were found, before any column has a role."""

    frame: pd.DataFrame
    source: str
    origin: Origin
    notes: tuple[str, ...] = ()
    index: pd.Index | None = None  # the rows' labels in the user's own DataFrame; None for 0, 1, 2, ...
