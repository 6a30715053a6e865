"""A formula applied to a table. Rows with the same covariates and groups form one cell."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.parameters.formulas.covariates import (
    combined,
    complete_column,
    covariate_frame,
    level_codes,
    level_labels,
)
from trialwise.parameters.formulas.grouping import called_for
from trialwise.parameters.formulas.parsing import Formula, GroupTerm, spelled
from trialwise.parameters.formulas.terms import Terms


@dataclass(frozen=True, eq=False)
class Group:
    """For each level of a factor, one offset on each of some columns. They share an sd."""

    label: str  # "subject", or "dose|subject" for a slope
    factor: str
    levels: list[str]
    codes: np.ndarray  # by cell
    columns: sparse.csr_array  # (cells, columns)
    spread: float  # the columns' unit for the sd's prior
    factor_columns: tuple[str, ...]  # the table's columns that the factor crosses
    columns_at: Callable[[pd.DataFrame], sparse.csr_array]  # `columns`, for other values of the covariates

    @property
    def matrix(self) -> sparse.csr_array:
        """(cells, offsets), level after level."""
        entries, width = self.columns.tocoo(), self.columns.shape[1]
        places = entries.row, self.codes[entries.row] * width + entries.col
        return sparse.csr_array((entries.data, places), (len(self.codes), len(self.levels) * width))


@dataclass(frozen=True, eq=False)
class Layout:
    """`common` has contrasts, which `to_effects` converts for display; or else the effects themselves."""

    cell: np.ndarray  # by row
    common: sparse.csr_array  # (cells, columns), without the intercept
    common_at: Callable[[pd.DataFrame], sparse.csr_array]  # the same, for other values of the covariates
    spreads: dict[str, float]  # each effect's name, and its column's unit for a prior
    groups: list[Group]
    conditions: dict[str, list]  # each covariate's levels, the reference first, or two values of a continuous one
    interactions: list[tuple[str, ...]]  # the covariates of each common term
    terms: dict[str, slice]  # each common term's name and columns
    to_effects: np.ndarray | None = None
    added: tuple[str, ...] = ()  # the terms that the user did not write

    def as_effects(self) -> "Layout":
        """With the shown effects as the columns, so that each can take a prior. The intercept stays the centre."""
        if self.to_effects is None:
            return self
        from_effects = sparse.csr_array(np.linalg.inv(self.to_effects))
        return replace(
            self,
            common=self.common @ from_effects,
            common_at=lambda frame: self.common_at(frame) @ from_effects,
            to_effects=None,
        )


@dataclass(frozen=True, eq=False)
class Factor:
    """The levels of one or more columns, crossed."""

    name: str
    codes: np.ndarray  # by row
    levels: list[str]

    @classmethod
    def found(cls, names: tuple[str, ...], trials: Trials, needed: np.ndarray, formula: Formula) -> "Factor":
        columns = [complete_column(trials, name, needed, formula) for name in names]
        parts = [level_codes(trials, name, column) for name, column in zip(names, columns, strict=True)]
        codes, example = combined(parts, len(trials))
        return cls(":".join(names), codes, level_labels(columns, example))

    @classmethod
    def of(cls, names: tuple[str, ...], trials: Trials, needed: np.ndarray, formula: Formula) -> "Factor":
        """To be fitted, which takes several levels."""
        factor = cls.found(names, trials, needed, formula)
        if len(factor.levels) < 2:
            name = factor.name
            raise InputError(f"formula {formula.text!r}: {trials.source} has a single {name}. Drop (...|{name}).")
        return factor

    def groups_like(self, other: "Factor") -> bool:
        crossed = len(combined([self.codes, other.codes], len(self.codes))[1])
        return crossed == len(self.levels) == len(other.levels)


def lay_out(formula: Formula, trials: Trials, needed: np.ndarray, add_groups: bool) -> Layout:
    """`needed` marks the rows that are not missed."""
    frame, codes = covariate_frame(formula, trials, needed)
    terms = Terms(formula, frame[needed])
    condition, example = combined(codes, len(trials))
    occurs = np.bincount(condition, needed) > 0
    to_effects = terms.to_effects(frame.iloc[example[occurs]])

    suggested = called_for(terms, frame[needed], trials, needed) if add_groups else []
    factors = dict.fromkeys(group.factors for group in [*formula.groups, *suggested])
    by_names = {names: Factor.of(names, trials, needed, formula) for names in factors}

    def is_written(group: GroupTerm) -> bool:
        alike = (each for each in formula.groups if {*each.term} == {*group.term})
        return any(by_names[each.factors].groups_like(by_names[group.factors]) for each in alike)

    added = [group for group in suggested if not is_written(group)]
    cell, example = combined([*(factor.codes for factor in by_names.values()), condition], len(trials))
    cells = frame.iloc[example]
    return Layout(
        cell=cell,
        common=terms.common_contrasts(cells),
        common_at=terms.common_contrasts,
        spreads=dict(zip(to_effects.index, 1 / np.linalg.norm(to_effects, axis=1), strict=True)),
        groups=[_group(each, by_names[each.factors], terms, cells, example) for each in [*formula.groups, *added]],
        conditions=terms.conditions(frame[needed]),
        interactions=[tuple(name for each in term for name in each.covariates) for term in terms.common],
        terms=terms.spans(),
        to_effects=to_effects.to_numpy() if terms.common else None,
        added=(*map(spelled, terms.added), *map(str, added)),
    )


def _group(group: GroupTerm, factor: Factor, terms: Terms, cells: pd.DataFrame, example: np.ndarray) -> Group:
    """A single slope is in the user's unit. Several share the sd of a difference between two levels."""
    single = terms.size(group.term) == 1
    unit = terms.unit(group.term) if single else 1.0
    name = terms.labels(group.term)[0] if single else terms.name(group.term)
    label = f"{name}|{factor.name}" if group.term else factor.name

    def columns_at(frame: pd.DataFrame) -> sparse.csr_array:
        return terms.contrasts(group.term, frame) * unit

    codes = factor.codes[example]
    return Group(label, factor.name, factor.levels, codes, columns_at(cells), abs(unit), group.factors, columns_at)
