"""A table of signals, joined to the trials by their keys."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.data.cells import Labels, listed, parse_numbers, typed
from trialwise.data.formats.dispatch import read_file
from trialwise.data.formats.frames import from_frame
from trialwise.data.origin import RawTable
from trialwise.data.roles import Request, find_column, match_column
from trialwise.data.sequences import dense, nested
from trialwise.errors import InputError, unknown


@dataclass(frozen=True)
class Recording:
    """Each row of `cells` was measured on the row `trial_row` of `trials`."""

    trials: Trials
    cells: RawTable
    trial_row: np.ndarray

    def has_own(self, name: str) -> bool:
        """Whether the signals' table supplies this column. A role, such as the reward, is always the fitted one."""
        is_role = name in (*self.trials.roles, *self.trials.roles.values())
        return not is_role and match_column(name, self.cells.frame.columns) is not None

    def has(self, name: str) -> bool:
        return self.has_own(name) or self.trials.has(name)

    def column(self, name: str) -> pd.Series:
        """One value a row of the signals. A missed trial has no choice or reward, whatever code stands there."""
        if self.has_own(name):
            return typed(self._own(name))
        if not self.trials.has(name):
            raise unknown("column", name, self.names(), self.cells.source)
        column = self.trials.column(name)
        if column.name == self.trials.roles.get("reward"):
            column = pd.Series(self.trials.reward)
        elif column.name == self.trials.roles.get("choice"):
            column = typed(pd.Series([*self.trials.arms, None]).take(self.trials.choice))
        return column.take(self.trial_row).reset_index(drop=True)

    def numbers(self, name: str) -> np.ndarray:
        if not self.has_own(name):
            raise unknown("signal", name, self.cells.frame.columns, self.cells.source)
        values, wrong = parse_numbers(self._own(name))
        self.refuse(wrong, name, "is no number. Correct it, or leave it empty.")
        return values

    def refuse(self, wrong: np.ndarray, name: str, problem: str) -> None:
        if wrong.any():
            raise self.cells.origin.bad_cell(int(wrong.argmax()), self._own(name), problem)

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.cells.frame.columns, *self.trials.roles, *self.trials.table.columns]))

    def _own(self, name: str) -> pd.Series:
        return self.cells.frame[find_column(name, self.cells.frame.columns, self.cells.source)]

    def levels(self, by: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
        """Each row's signal as a number, and the columns that name those signals, in sorted order."""
        names = pd.DataFrame({name: self.column(name) for name in by}, pd.RangeIndex(len(self.trial_row)))
        level = np.zeros(len(names), np.int64)
        for name, column in names.items():
            if column.hasnans:
                where = self.cells.origin.where(int(column.isna().argmax()))
                raise InputError(f"{where}: {name!r} is empty, and by= needs it. Fill it in, or remove the row.")
            level = dense(nested(level, pd.factorize(column, sort=True)[0]))
        self._refuse_repeats(level)
        return level, names.iloc[np.unique(level, return_index=True)[1]].reset_index(drop=True)

    def _refuse_repeats(self, level: np.ndarray) -> None:
        pairs = nested(level, self.trial_row)
        repeated = pd.Series(pairs).duplicated().to_numpy()
        if repeated.any():
            first, second = np.flatnonzero(pairs == pairs[repeated.argmax()])[:2]
            keys = _spelled(self.trials.keys(), self.trial_row[first])
            raise InputError(
                f"{self.cells.origin.where(first)} and {self.cells.origin.where(second)} are both for {keys}. "
                "Name the columns that tell signals apart with by= (--by), such as by='neuron'."
            )


def joined(trials: Trials, data: Any) -> Recording:
    """With no `data`, the signals are columns of the trials' own table."""
    if data is None:
        return Recording(trials, RawTable(trials.table, trials.source, trials.origin), np.arange(len(trials)))
    cells = _read(data, trials)
    if cells.frame.empty:
        raise InputError(f"{cells.source} has no rows. Give one for each signal and trial.")
    return Recording(trials, cells, _trial_rows(trials, cells))


def _read(data: Any, trials: Trials) -> RawTable:
    if isinstance(data, str | os.PathLike):
        return read_file(Path(data), Path(data).name, Request({}))
    if not isinstance(data, pd.DataFrame):
        raise InputError(
            f"data must be a DataFrame or a file with the columns {listed(trials.keys().columns)}, not a "
            f"{type(data).__name__}: signals are never matched to trials by position."
        )
    return from_frame(data, "the signals")


def _trial_rows(trials: Trials, cells: RawTable) -> np.ndarray:
    keys = trials.keys()
    role_of = {column: role for role, column in trials.roles.items()}
    theirs = {}
    for key in keys:
        found = match_column(key, cells.frame.columns) or match_column(role_of.get(key, key), cells.frame.columns)
        if found:
            theirs[key] = cells.frame[found]
    # The trials' rows and then the signals', numbered alike.
    codes = np.zeros(len(trials) + len(cells.frame), np.int64)
    for key, column in theirs.items():
        own, other = Labels.of(keys[key]), Labels.of(column)
        both = Labels(np.concatenate([own.codes, other.codes + len(own.texts)]), [*own.texts, *other.texts])
        codes = dense(nested(codes, both.renamed(both.texts).codes))
    index = pd.Index(codes[: len(trials)])
    if not index.is_unique:
        raise InputError(
            f"{cells.source}: no column {listed(repr(key) for key in keys if key not in theirs)}. Signals are matched "
            f"to the trials of {trials.source} by {listed(keys.columns)}, never by position. Add what is missing."
        )
    rows = index.get_indexer(codes[len(trials) :])
    if (rows < 0).any():
        first = int(rows.argmin())
        raise InputError(
            f"{cells.origin.where(first)}: {trials.source} has no {_spelled(pd.DataFrame(theirs), first)} "
            f"({(rows < 0).sum():,} of {len(rows):,} rows match no trial). Its first is {_spelled(keys, 0)}. "
            "Correct the keys, or remove those rows."
        )
    return rows


def _spelled(keys: pd.DataFrame, row: int) -> str:
    return listed(f"{name} {column.iloc[row]}" for name, column in keys.items())
