"""Formulas as fits of formats 1 and 2 applied them, since a saved fit keeps the model that it was fitted with.

Effects and slopes stood on the user's own columns, the intercept at the reference levels, and functions took their
statistics from the distinct cells.
"""

import functools
import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from trialwise.data import Trials
from trialwise.parameters.formulas.covariates import as_covariate, combined, complete_column, is_numeric, level_codes
from trialwise.parameters.formulas.layout import Factor, Group, Layout
from trialwise.parameters.formulas.parsing import NUMPY_FUNCTIONS, Formula, Term, spelled


def lay_out_as_formerly(formula: Formula, trials: Trials, needed: np.ndarray) -> Layout:
    factors = {group.factors: Factor.of(group.factors, trials, needed, formula) for group in formula.groups}
    columns = {name: complete_column(trials, name, needed, formula) for name in formula.covariates}
    codes = {name: level_codes(trials, name, column) for name, column in columns.items()}
    cell, example = combined([*(factor.codes for factor in factors.values()), *codes.values()], len(trials))
    weights = np.bincount(cell, needed)
    frame = pd.DataFrame({name: as_covariate(columns[name], codes[name]) for name in columns}, range(len(trials)))
    cells = frame.iloc[example].reset_index(drop=True)

    calls = [component for component in formula.components if not component.is_column]
    conditions, centres = {}, {}
    for name in columns:
        conditions[name] = levels = list(cells[name].drop_duplicates().sort_values())
        if is_numeric(cells[name]):
            mean, sd = _moments(cells[name], weights)
            around = [component for component in calls if name in component.covariates]
            if len(levels) > 2 and not any(component.text.startswith("C(") for component in around):
                conditions[name] = [mean, mean + sd]
            if not around and not set(levels) <= {0, 1}:
                centres[name] = mean

    def centred(values: pd.DataFrame) -> pd.DataFrame:
        return values.assign(**{name: values[name] - centre for name, centre in centres.items()})

    def one_column(at: Callable[[pd.DataFrame], np.ndarray], index: int, values: pd.DataFrame) -> sparse.csr_array:
        return sparse.csr_array(at(centred(values))[:, [index]])

    common, common_at = _columns([(), *formula.common], centred(cells))
    groups = []
    for names, factor in factors.items():
        own = [group.term for group in formula.groups if group.factors == names]
        slopes, slopes_at = _columns(own, centred(cells))
        for index, (name, column) in enumerate(slopes.items()):
            label = factor.name if name == "Intercept" else f"{name}|{factor.name}"
            at = functools.partial(one_column, slopes_at, index)
            spread = _spread(column, weights)
            groups.append(Group(label, factor.name, factor.levels, factor.codes[example], at(cells), spread, names, at))
    return Layout(
        cell=cell,
        common=sparse.csr_array(common.to_numpy()[:, 1:]),
        common_at=lambda values: sparse.csr_array(common_at(centred(values))[:, 1:]),
        spreads={name: _spread(column, weights) for name, column in common.iloc[:, 1:].items()},
        groups=groups,
        conditions=conditions,
        interactions=[tuple(name for each in term for name in each.covariates) for term in formula.common],
        terms={name: slice(index, index + 1) for index, name in enumerate(common.columns[1:])},
    )


def _columns(terms: Sequence[Term], cells: pd.DataFrame) -> tuple[pd.DataFrame, Callable[[pd.DataFrame], np.ndarray]]:
    if not any(terms):
        return pd.DataFrame({"Intercept": np.ones(len(cells))}), lambda others: np.ones((len(others), 1))
    from formulae import design_matrices
    from formulae.environment import Environment

    text = " + ".join(["0"] * (() not in terms) + [spelled(term) for term in terms])
    matrix = design_matrices(text, cells, na_action="error", env=Environment([NUMPY_FUNCTIONS])).common
    columns = matrix.as_dataframe().astype(float)
    columns = columns.rename(columns=lambda name: re.sub(r"\bC\(([^,()]+)(,[^\[]*)?\)\[", r"\1[", name))
    return columns, lambda others: np.asarray(matrix.evaluate_new_data(others).design_matrix, dtype=float)


def _moments(values: pd.Series, weights: np.ndarray) -> tuple[float, float]:
    mean = np.average(values, weights=weights)
    return float(mean), float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))


def _spread(column: pd.Series, weights: np.ndarray) -> float:
    return 1.0 if column.isin([0, 1]).all() else _moments(column, weights)[1] or 1.0
