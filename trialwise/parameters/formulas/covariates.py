"""A formula's columns in a table, and the cells into which they cut its rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.data.cells import Labels, label, listed
from trialwise.errors import InputError, unknown
from trialwise.parameters.formulas.parsing import Formula, quoted


def is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def complete_column(
    trials: Trials, name: str, needed: np.ndarray, formula: Formula, only_needed_values: bool = False
) -> pd.Series:
    """A column with no gap. A row that is not needed (a missed trial) borrows from its neighbour.

    With `only_needed_values` it does so too where no needed row has its value.
    """
    column = _column(trials, name, formula)
    empty = (~np.isfinite(column.astype(float)) if is_numeric(column) else column.isna()).to_numpy()
    if (empty & needed).any():
        raise InputError(
            f"{trials.where(int((empty & needed).argmax()))}, column {name!r}: empty, but formula {formula.text!r} "
            "needs it. Fill the cell, or remove the row or the term."
        )
    if only_needed_values and not needed.all():
        empty = ~column.isin(column[needed].unique()).to_numpy()
    if not empty.any():
        return column
    order = trials.sequences().rows
    donor = pd.Series(order, order).mask(empty[order]).groupby(trials.session[order]).bfill().ffill().bfill()
    return column.iloc[donor.sort_index().astype(int)].reset_index(drop=True)


def _column(trials: Trials, name: str, formula: Formula) -> pd.Series:
    if trials.has(name):
        return trials.column(name)
    if name == "subject":
        raise InputError(
            f"formula {formula.text!r}: {trials.source} has no subject column, so it is one subject. "
            "Drop the term, or name the column with subject= (--column subject=NAME)."
        )
    for whole in map(str, trials.table.columns):
        if name in whole and whole in formula.text and quoted(whole) not in formula.text:
            raise InputError(f"formula {formula.text!r}: put the column's name in backticks, as {quoted(whole)}.")
    raise unknown("column", name, dict.fromkeys([*trials.roles, *trials.table.columns]), f"formula {formula.text!r}")


def level_codes(trials: Trials, name: str, column: pd.Series) -> np.ndarray:
    """Each row's place among the column's values: sorted, but subjects and `session` in the table's own order."""
    for role in ("subject", "session"):
        if column.name == trials.roles.get(role) and role in ("subject", name):
            order = np.argsort(getattr(trials, role), kind="stable")
            codes = np.empty(len(order), np.int64)
            codes[order] = pd.factorize(column.iloc[order])[0]
            return codes
    return pd.factorize(column, sort=True)[0]


def combined(codes: Sequence[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """One code for each combination that occurs, in sorted order, and a row that has it."""
    cell = np.zeros(rows, np.int64)
    for each in codes:
        cell = pd.factorize(cell * (int(each.max()) + 1) + each, sort=True)[0]
    example = np.empty(cell.max() + 1, np.int64)
    example[cell] = np.arange(rows)
    return cell, example


def level_labels(columns: Sequence[pd.Series], rows: np.ndarray) -> list[str]:
    return [":".join(map(str, parts)) for parts in zip(*(each.iloc[rows] for each in columns), strict=True)] or ["all"]


def factor_codes(trials: Trials, roles: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's subject or session, and their labels."""
    codes, example = combined([getattr(trials, role) for role in roles], len(trials))
    return codes, level_labels([trials.column(role) for role in roles], example)


def covariate_frame(formula: Formula, trials: Trials, needed: np.ndarray) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """The formula's covariates on every row, as numbers or ordered categories, and the codes of each."""
    columns, codes = {}, []
    for name in formula.covariates:
        column = complete_column(trials, name, needed, formula, only_needed_values=True)
        codes.append(level_codes(trials, name, column))
        if not codes[-1].any():
            raise InputError(f"formula {formula.text!r}: {name!r} is the same on every trial. Drop the term.")
        columns[name] = as_covariate(column, codes[-1])
    return pd.DataFrame(columns, range(len(trials))), codes


def covariate_frame_like(
    formula: Formula, fitted: Trials, fitted_needed: np.ndarray, trials: Trials, needed: np.ndarray
) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """`covariate_frame` for another table than the fitted one, whose levels it must keep to."""
    columns = {}
    for name, known in covariate_frame(formula, fitted, fitted_needed)[0].items():
        column = complete_column(trials, str(name), needed, formula, only_needed_values=True)
        levels = known.drop_duplicates().sort_values()
        as_factor = any(each.code.startswith("C(") and name in each.covariates for each in formula.components)
        if is_numeric(known) and len(levels) > 2 and not as_factor:
            trials.numbers(str(name))  # refuses text
            columns[name] = column.astype(float)
            continue
        own = Labels.of(column.astype(float) if is_numeric(known) and is_numeric(column) else column)
        place = {label(level): index for index, level in enumerate(levels)}
        places = own.spread((place.get(text, -1) for text in own.texts), np.int64)
        if (unseen := (places < 0) & needed).any():
            problem = f"is a level that formula {formula.text!r} was not fitted on. It knows {listed(levels)}."
            raise trials.origin.bad_cell(int(unseen.argmax()), column, f"{problem} Remove those rows, or fit anew.")
        columns[name] = levels.array[places]
    frame = pd.DataFrame(columns, range(len(trials)))
    return frame, [pd.factorize(column)[0] for _, column in frame.items()]


def as_covariate(column: pd.Series, codes: np.ndarray) -> pd.Series | pd.Categorical:
    if is_numeric(column):
        # Powers of whole numbers overflow without a sign, unless they have 64 bits.
        return column.astype(np.int64 if pd.api.types.is_integer_dtype(column) else float)
    _, first, dense = np.unique(codes, return_index=True, return_inverse=True)
    return pd.Categorical.from_codes(dense, list(column.iloc[first]), ordered=True)
