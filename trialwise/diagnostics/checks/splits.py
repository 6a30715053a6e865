"""A table's rows divided by the levels of some columns, as `by=` asks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.parameters.formulas.covariates import combined, is_numeric, level_codes

MOST_VALUES = 8  # a numeric column with more is continuous, and is cut into thirds
MOST_LEVELS = 24
MOST_FIGURES = 17  # these tell any two floats apart

type By = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Split:
    """With no columns, the whole table is one level whose label is empty."""

    columns: tuple[str, ...]
    codes: np.ndarray  # each row's level; -1 where a column is empty
    labels: list[str]

    @classmethod
    def of(cls, trials: Trials, by: By) -> "Split":
        columns = column_names(by)
        if not columns:
            return cls((), np.zeros(len(trials), int), [""])
        parts = [_levels(trials, name) for name in columns]
        known = np.all([codes >= 0 for codes, _ in parts], axis=0)
        if not known.any():
            raise InputError(f"by: no row of {trials.source} has a value in {' and '.join(columns)}. Choose another.")
        codes = np.full(len(trials), -1)
        codes[known], examples = combined([own[known] for own, _ in parts], int(known.sum()))
        if len(examples) > MOST_LEVELS:
            raise InputError(
                f"by: {' × '.join(columns)} has {len(examples):,} levels, and at most {MOST_LEVELS} can be shown. "
                "Add a coarser column to the table."
            )
        labels = [", ".join(names[own[row]] for own, names in parts) for row in np.flatnonzero(known)[examples]]
        return cls(columns, codes, labels)

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each level's label, and a mask of its rows."""
        return ((label, self.codes == code) for code, label in enumerate(self.labels))


def column_names(by: By) -> tuple[str, ...]:
    names = [] if by is None else [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"by takes a column's name or a list of them, such as ['group', 'drug'], not {by!r:.60}.")
    return tuple(dict.fromkeys(names))


def is_continuous(column: pd.Series) -> bool:
    return is_numeric(column) and column.nunique() > MOST_VALUES


def _levels(trials: Trials, name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's code, and each code's label. A bare number would not say what it counts, so it has the name."""
    column = trials.column(name)
    if is_continuous(column) and column.name != trials.roles.get("subject"):
        return _thirds(name, column.astype(float))
    codes = level_codes(trials, name, column)
    values = column[codes >= 0].groupby(codes[codes >= 0]).first()
    if pd.api.types.is_float_dtype(column):
        figures = _figures_to_tell_apart(values, fewest=6)
        return codes, [f"{name} {value:.{figures}g}" for value in values]
    return codes, [f"{name} {value}" if is_numeric(column) else str(value) for value in values]


def _thirds(name: str, column: pd.Series) -> tuple[np.ndarray, list[str]]:
    known = np.isfinite(column.to_numpy())
    codes = np.full(len(column), -1)
    edges = np.unique(np.quantile(column[known], [1 / 3, 2 / 3], method="lower"))
    codes[known] = np.unique(np.searchsorted(edges, column[known]), return_inverse=True)[1]
    ranges = column[known].groupby(codes[known]).agg(["min", "max"])
    figures = _figures_to_tell_apart(ranges["min"], fewest=4)
    return codes, [f"{name} {low:.{figures}g} to {high:.{figures}g}" for low, high in ranges.to_numpy()]


def _figures_to_tell_apart(values: pd.Series, fewest: int) -> int:
    """Levels are known by their labels, so two must never share one, as dates such as 20240101.0 would."""
    for figures in range(fewest, MOST_FIGURES):
        if len({f"{value:.{figures}g}" for value in values}) == len(values):
            return figures
    return MOST_FIGURES
