"""A formula's components as columns, in two codings.

`contrasts` carry the priors. They are centred and exchangeable, so they owe nothing to a reference level, a unit or an
origin. `shown` columns are the user's own coding, to which effects are converted for display.
"""

import contextlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from trialwise.data import Sequences
from trialwise.errors import InputError
from trialwise.parameters.formulas.parsing import NUMPY_FUNCTIONS, Component, Formula
from trialwise.parameters.formulas.wavelets import haar_basis


@dataclass(frozen=True, eq=False)
class Levels:
    """A factor, or a number that takes two values. The difference between any two levels has unit length."""

    name: str
    levels: list[Any]
    codes: Callable[[pd.DataFrame], np.ndarray]
    encoding: np.ndarray  # (levels, shown columns)
    labels: list[str]
    is_numeric: bool

    def contrasts(self, frame: pd.DataFrame, earlier: Sequence["Coding"] = ()) -> Any:
        # Any orthonormal basis would give the same prior. Haar's is sparse, which matters with many levels.
        count = len(self.levels)
        basis = haar_basis(Sequences.of_lengths(np.array([count])), count)[0][:, 1:]
        return (basis * -np.sqrt(0.5))[self.codes(frame)]

    def shown(self, frame: pd.DataFrame) -> Any:
        return sparse.csr_array(self.encoding)[self.codes(frame)]

    def unit(self, earlier: Sequence["Coding"] = ()) -> float:
        """With one column: how far the shown one moves for a unit of the contrast."""
        return float(self.encoding[1, 0] - self.encoding[0, 0])


@dataclass(frozen=True, eq=False)
class Numbers:
    """One or more continuous columns. Their contrasts are uncorrelated over the trials, with an sd of 1."""

    name: str
    centred: Callable[[pd.DataFrame], np.ndarray]
    on_trials: np.ndarray
    labels: list[str]
    is_numeric = True

    def _root(self, earlier: Sequence[Any]) -> np.ndarray:
        columns = np.hstack([each.on_trials for each in [*earlier, self]])
        root = np.linalg.qr(columns / np.sqrt(len(columns)), mode="r")
        return root * np.sign(np.diag(root))[:, None]

    def contrasts(self, frame: pd.DataFrame, earlier: Sequence[Any] = ()) -> Any:
        """What these columns add to `earlier` ones of the same covariate, as x² adds to x."""
        columns = np.hstack([each.centred(frame) for each in [*earlier, self]])
        whitened = linalg.solve_triangular(self._root(earlier), columns.T, trans="T", check_finite=False).T
        return sparse.csr_array(whitened[:, -len(self.labels) :])

    def shown(self, frame: pd.DataFrame) -> Any:
        return sparse.csr_array(self.centred(frame))

    def unit(self, earlier: Sequence[Any] = ()) -> float:
        return float(self._root(earlier)[-1, -1])


type Coding = Levels | Numbers


def coding_of(component: Component, frame: pd.DataFrame, formula: Formula) -> Coding:
    """`frame` has one row for each trial that was not missed; functions such as `scale` take their statistics there."""

    def inputs(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({f"x{index}": rows[name].array for index, name in enumerate(component.covariates)})

    is_factor = component.code.startswith("C(") or (component.is_column and frame[component.name].dtype == "category")
    rows = frame[list(component.covariates)].drop_duplicates() if is_factor else frame
    evaluated = _evaluated(component, inputs(rows), formula)

    def at(rows: pd.DataFrame) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(evaluated.eval_new_data(inputs(rows)), float).reshape(len(rows), -1)

    if evaluated.kind == "categoric":
        return _factor(component, evaluated, at, formula)
    values = at(frame)
    if not np.isfinite(values).all():
        raise InputError(f"formula {formula.text!r}: {component.name} is not finite on every row. Change the term.")
    if not np.ptp(values, axis=0).all():
        raise InputError(f"formula {formula.text!r}: {component.name} is the same on every trial. Drop the term.")
    mean = values.mean(axis=0)
    if values.shape[1] == 1 and len(levels := np.unique(values)) == 2:
        origin = 0.0 if list(levels) == [0, 1] else mean

        def codes(rows: pd.DataFrame) -> np.ndarray:
            return (at(rows)[:, 0] > levels.mean()).astype(int)

        return Levels(component.name, list(levels), codes, levels[:, None] - origin, [component.name], True)
    labels = [f"{component.name}[{index}]" for index in range(len(mean))] if len(mean) > 1 else [component.name]
    return Numbers(component.name, lambda rows: at(rows) - mean, values - mean, labels)


def _evaluated(component: Component, inputs: pd.DataFrame, formula: Formula) -> Any:
    """formulae's own component, set up on these values."""
    from formulae import design_matrices
    from formulae.environment import Environment

    try:
        with np.errstate(all="ignore"), contextlib.redirect_stdout(io.StringIO()):  # it prints as it raises
            matrices = design_matrices(component.code, inputs, na_action="error", env=Environment([NUMPY_FUNCTIONS]))
    except Exception as error:  # formulae has no base class for its errors
        raise InputError(
            f"formula {formula.text!r}: {component.text} cannot be applied to the table ({error}). Change the term."
        ) from None
    return list(matrices.common.terms.values())[-1].components[0]


def _factor(component: Component, evaluated: Any, at: Callable[[pd.DataFrame], np.ndarray], formula: Formula) -> Levels:
    encoding = np.asarray(evaluated.contrast_matrix.matrix, float)
    if len(encoding) < 2:
        raise InputError(f"formula {formula.text!r}: {component.name} is the same on every trial. Drop the term.")
    # formulae gives a level's row of the encoding, not its number, so each row gets a signature.
    weights = np.arange(1.0, encoding.shape[1] + 1)
    signatures = pd.Index(encoding @ weights)

    def codes(rows: pd.DataFrame) -> np.ndarray:
        own = rows[list(component.covariates)]
        distinct = own.groupby(list(own), sort=False, observed=True).ngroup().to_numpy()
        return signatures.get_indexer(at(own.drop_duplicates()) @ weights)[distinct]

    labels = [f"{component.name}[{label}]" for label in evaluated.contrast_matrix.labels]
    return Levels(component.name, list(evaluated.levels), codes, encoding, labels, False)


def product(factors: Sequence[Any], rows: int) -> Any:
    """Every product of one column from each sparse matrix, the last one's changing fastest."""
    result = sparse.csr_array(np.ones((rows, 1)))
    for each in factors:
        left, right = result.tocoo(), sparse.csr_array(each)
        paired = right[left.row].tocoo()  # one row for each entry on the left
        places = left.row[paired.row], left.col[paired.row].astype(np.int64) * right.shape[1] + paired.col
        result = sparse.csr_array((left.data[paired.row] * paired.data, places), (rows, left.shape[1] * right.shape[1]))
    return result
