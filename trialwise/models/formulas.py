"""Formulas such as `alpha ~ drug + (1|subject)`, and the columns that their terms stand for."""

import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.errors import InputError, unknown

# A formula is stored in a saved fit, so it may call nothing but these.
NUMPY_FUNCTIONS = {"log": np.log, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs}
FUNCTIONS = ["C", "Treatment", "Sum", "I", "center", "scale", "poly", "bs", *NUMPY_FUNCTIONS]
EXAMPLE = "'alpha ~ drug + (1|subject)'"


@dataclass(frozen=True)
class GroupTerm:
    """`(1 + slopes | factors)`, as formula text and column names."""

    factors: tuple[str, ...]
    terms: str


@dataclass(frozen=True)
class Formula:
    text: str
    parameter: str
    common: str  # the terms that all groups share, intercept included
    groups: tuple[GroupTerm, ...]
    covariates: tuple[str, ...]
    bare: frozenset[str] = frozenset()  # covariates that stand in no function call
    categorical: frozenset[str] = frozenset()  # those that stand in C()

    @classmethod
    def default(cls, parameter: str, by_subject: bool) -> "Formula":
        groups = (GroupTerm(("subject",), "1"),) if by_subject else ()
        return cls(f"{parameter} ~ {'(1|subject)' if by_subject else 1}", parameter, "1", groups, ())


@functools.lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    from formulae import model_description
    from formulae.scanner import Scanner
    from formulae.terms import Intercept, Variable

    parameter, tilde, right = (part.strip() for part in str(text).partition("~"))
    if not (parameter and tilde and right):
        raise InputError(f"formula {text!r} needs a parameter, ~ and terms, like {EXAMPLE}.")
    try:
        tokens = Scanner(right).scan()
        description = model_description(right)
    except Exception as error:  # formulae has no base class for its errors
        raise InputError(f"formula {text!r} cannot be read ({error}). Write it like {EXAMPLE}.") from None
    for token, following in itertools.pairwise(tokens):
        if (token.kind, following.kind) == ("IDENTIFIER", "LEFT_PAREN") and token.lexeme not in FUNCTIONS:
            raise unknown("function", token.lexeme, FUNCTIONS, f"formula {text!r}")
    if description.response or not any(isinstance(term, Intercept) for term in description.common_terms):
        raise InputError(f"formula {text!r} needs one ~ and its intercept, which carries the prior. Drop 0 or -1.")

    def spell(term: Any) -> str:
        if isinstance(term, Intercept):
            return "1"
        return ":".join(f"`{part.name}`" if isinstance(part, Variable) else part.name for part in term.components)

    grouped: dict[tuple[str, ...], list[str]] = {}
    for term in description.group_terms:
        if not all(isinstance(part, Variable) for part in term.factor.components):
            raise InputError(f"formula {text!r}: only column names may follow |.")
        grouped.setdefault(tuple(part.name for part in term.factor.components), []).append(spell(term.expr))
    terms = [*description.common_terms, *(term.expr for term in description.group_terms)]
    parts = [part for term in terms for part in getattr(term, "components", ())]
    called = {name for part in parts if not isinstance(part, Variable) for name in part.var_names}
    covariates = sorted({name for part in parts for name in part.var_names} - {""})
    return Formula(
        text=f"{parameter} ~ {right}",
        parameter=parameter,
        common=" + ".join(map(spell, description.common_terms)),
        groups=tuple(
            GroupTerm(factors, " + ".join(each if "1" in each else ["0", *each])) for factors, each in grouped.items()
        ),
        covariates=tuple(covariates),
        bare=frozenset(covariates) - called,
        categorical=frozenset(name for part in parts if part.name.startswith("C(") for name in part.var_names),
    )


def complete_column(trials: Trials, name: str, needed: np.ndarray, formula: Formula) -> pd.Series:
    """A column with no gap. A row that is not needed (a missed trial) borrows from its neighbour."""
    if not trials.has(name):
        if name == "subject":
            raise InputError(
                f"formula {formula.text!r}: {trials.source} has no subject column, so it is one subject. "
                "Drop the term, or name the column with subject= (--column subject=NAME)."
            )
        raise unknown(
            "column", name, dict.fromkeys([*trials.roles, *trials.table.columns]), f"formula {formula.text!r}"
        )
    column = trials.column(name)
    empty = (~np.isfinite(column.astype(float)) if is_numeric(column) else column.isna()).to_numpy()
    if (empty & needed).any():
        raise InputError(
            f"{trials.where(int((empty & needed).argmax()))}, column {name!r}: empty, but formula {formula.text!r} "
            "needs it. Fill the cell, or remove the row or the term."
        )
    if empty.any():
        order = trials.sequences().rows
        column = column.mask(empty).iloc[order].groupby(trials.session[order]).bfill().ffill().bfill().sort_index()
    return column


def is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def columns_of(
    terms: str, cells: pd.DataFrame, formula: Formula
) -> tuple[pd.DataFrame, Callable[[pd.DataFrame], np.ndarray]]:
    """The design matrix of some terms, with columns named like `drug[zolpidem]`, and the same for other cells."""
    if terms == "1":
        return pd.DataFrame({"Intercept": np.ones(len(cells))}), lambda others: np.ones((len(others), 1))
    from formulae import design_matrices
    from formulae.environment import Environment

    try:
        with np.errstate(all="ignore"):
            matrix = design_matrices(terms, cells, na_action="error", env=Environment([NUMPY_FUNCTIONS])).common
        columns = matrix.as_dataframe().astype(float)
    except Exception as error:
        raise InputError(f"formula {formula.text!r} cannot be applied to the table: {error}") from None
    if len(broken := columns.columns[~np.isfinite(columns).all()]):
        raise InputError(f"formula {formula.text!r}: {broken[0]} is not finite on every row. Change the term.")
    # C(drug, Treatment('vehicle'))[zolpidem] reads better as drug[zolpidem].
    columns = columns.rename(columns=lambda name: re.sub(r"\bC\(([^,()]+)(,[^\[]*)?\)\[", r"\1[", name))
    return columns, lambda others: np.asarray(matrix.evaluate_new_data(others).design_matrix, dtype=float)
