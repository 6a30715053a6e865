"""A formula applied to a table. Rows with the same covariates and groups form one cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.formulas import Formula, columns_of, complete_column, is_numeric


@dataclass(frozen=True, eq=False)
class Group:
    """One offset for each level of a factor, times a column."""

    label: str  # "subject", or "dose|subject" for a slope
    factor: str
    levels: list[str]
    codes: np.ndarray  # by cell
    column: np.ndarray
    spread: float


@dataclass(frozen=True, eq=False)
class Layout:
    cell: np.ndarray  # by row
    common: np.ndarray  # (cells, columns), the intercept first
    spreads: dict[str, float]  # each further column's unit for its prior: its sd, or 1 for an indicator
    groups: list[Group]
    conditions: dict[str, list]  # each covariate's levels; for a continuous one, its mean and one sd above
    common_at: Callable[[pd.DataFrame], np.ndarray]  # `common`, for other values of the covariates


def _codes(trials: Trials, name: str, column: pd.Series) -> np.ndarray:
    if column.name == trials.roles.get("subject"):
        return trials.subject
    if name == "session" and "session" in trials.roles:
        # In the table's own order of sessions, which is not the order of their labels as text.
        first = np.unique(trials.session, return_index=True)[1]
        return pd.factorize(column.iloc[first])[0][trials.session]
    return pd.factorize(column, sort=True)[0]


def _combined(codes: Sequence[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """One code for each combination that occurs, in sorted order, and a row that has it."""
    combined = np.zeros(rows, np.int64)
    for each in codes:
        combined = pd.factorize(combined * (int(each.max()) + 1) + each, sort=True)[0]
    example = np.empty(combined.max() + 1, np.int64)
    example[combined] = np.arange(rows)
    return combined, example


def _labels(columns: Sequence[pd.Series], rows: np.ndarray) -> list[str]:
    return [":".join(map(str, parts)) for parts in zip(*(each.iloc[rows] for each in columns), strict=True)] or ["all"]


def factor_codes(trials: Trials, roles: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's subject or session, and their labels."""
    codes, example = _combined([getattr(trials, role) for role in roles], len(trials))
    return codes, _labels([trials.column(role) for role in roles], example)


def lay_out(formula: Formula, trials: Trials, needed: np.ndarray) -> Layout:
    names = dict.fromkeys([*(name for group in formula.groups for name in group.factors), *formula.covariates])
    columns = {name: complete_column(trials, name, needed, formula) for name in names}
    codes = {name: _codes(trials, name, column) for name, column in columns.items()}
    cell, example = _combined(list(codes.values()), len(trials))
    weights = np.bincount(cell, needed)
    cells, conditions, centres = pd.DataFrame(index=range(len(example))), {}, {}
    for name in formula.covariates:
        values = columns[name].iloc[example].reset_index(drop=True)
        if values[weights > 0].nunique() < 2:
            raise InputError(f"formula {formula.text!r}: {name!r} is the same on every trial. Drop the term.")
        if is_numeric(values):
            values = values.astype(float) if values.dtype == bool else values
            mean, sd = _moments(values.to_numpy(float), weights)
            levels = sorted(values.unique())
            conditions[name] = levels if len(levels) == 2 or name in formula.categorical else [mean, mean + sd]
            centres[name] = mean if name in formula.bare and not set(levels) <= {0, 1} else 0
        else:
            levels = list(values.iloc[np.unique(codes[name][example], return_index=True)[1]])
            values, conditions[name] = pd.Categorical(values, levels, ordered=True), levels
        cells[name] = values

    def centred(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**{name: frame[name] - centre for name, centre in centres.items() if centre})

    common, common_at = columns_of(formula.common, centred(cells), formula)
    _refuse_confounds(common[weights > 0], formula)
    groups = []
    for term in formula.groups:
        factor = ":".join(term.factors)
        level, first = _combined([codes[name][example] for name in term.factors], len(example))
        if len(first) < 2:
            raise InputError(f"formula {formula.text!r}: {trials.source} has a single {factor}. Drop (...|{factor}).")
        labels = _labels([columns[name] for name in term.factors], example[first])
        for name, column in columns_of(term.terms, centred(cells), formula)[0].items():
            label = factor if name == "Intercept" else f"{name}|{factor}"
            groups.append(Group(label, factor, labels, level, column.to_numpy(), _spread(column, weights)))
    spreads = {name: _spread(column, weights) for name, column in common.items() if name != "Intercept"}
    return Layout(cell, common.to_numpy(), spreads, groups, conditions, lambda frame: common_at(centred(frame)))


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    mean = np.average(values, weights=weights)
    return float(mean), float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))


def _spread(column: pd.Series, weights: np.ndarray) -> float:
    return 1.0 if column.isin([0, 1]).all() else _moments(column.to_numpy(), weights)[1] or 1.0


def _refuse_confounds(columns: pd.DataFrame, formula: Formula) -> None:
    matrix = columns.to_numpy() / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    triangle = np.linalg.qr(matrix, mode="r")
    for index, name in enumerate(columns):
        if index < len(triangle) and abs(triangle[index, index]) > 1e-7:
            continue
        weights = np.linalg.lstsq(triangle[:index, :index], triangle[:index, index])[0]
        others = ", ".join(columns.columns[:index][np.abs(weights) > 1e-7]).replace("Intercept", "the intercept")
        cause = f"is confounded with {others}" if others else "occurs on no trial"
        raise InputError(f"formula {formula.text!r}: {name} {cause}, so its effect cannot be told. Drop a term.")
