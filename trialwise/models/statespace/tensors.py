"""From arrays given as PyTensor tensors to the scalars that the compiled likelihood takes.

An array is taken apart into its entries, each a scalar or one value a row, held in a NumPy array of objects.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError, unknown
from trialwise.models.pymc.rows import is_tensor, shape_of
from trialwise.models.statespace.arrays import ROUNDING, ArraySpec, Probabilities, fitted_to, numbers
from trialwise.models.statespace.centring import AT_MEAN
from trialwise.models.statespace.covariance import Covariance
from trialwise.models.statespace.settings import ArrayModel

IMPOSSIBLE = -1.0  # no weight or sd can be this, so the density is zero there


def free_scalars(model: ArrayModel, trials: Trials, given: Mapping[str, Any]) -> tuple[ArrayModel, dict[str, Any]]:
    """See `Model.free_scalars`."""
    outlines = {name: np.broadcast_to(0.0, shape_of(each)) if is_tensor(each) else each for name, each in given.items()}
    model = model._adapted(trials, outlines).for_table(trials)
    given = model._values_among(given)
    fixed, natural = {}, {}
    for name, spec in model.specs.items():
        if whole := spec.alias_in(given):
            fixed[name], natural[name] = _from_whole(spec, whole, given[whole], len(trials))
        else:
            fixed[name] = _not_given(spec, given)
    # Intercepts stay at the user's origin, unless they are given as a fit samples them.
    at_means = any(AT_MEAN in name for name in given)
    no_terms: dict[str, Any] = {"free": [], "priors": {}, "formulas": [], "effects": None}
    if "diagonal" in model.options:  # `fixed` now has those zeros, where no whole matrix replaces them
        no_terms["diagonal"] = ()
    model = model.with_settings(fixed=fixed, coding=model.coding if at_means else "format-2", **no_terms)

    scalars = {}
    for name, spec in model.specs.items():
        for index in np.ndindex(spec.shape):
            if not (spec.free[index] and (scalar := spec.scalar_name(index))):
                continue
            entry = scalar if isinstance(spec, Covariance) or AT_MEAN in scalar else spec.entry(index)
            if (array := natural.get(name)) is not None and AT_MEAN not in scalar:
                scalars[scalar] = array[index]
            elif (key := scalar if scalar in given else entry) in given:
                scalars[scalar] = _entries(key, given[key], (), len(trials))[()]
            else:
                raise InputError(f"{model.name} needs a value for {scalar}. Pass it, or the whole of {name}.")
    for spec in model.specs.values():
        if isinstance(spec, Covariance):
            for entry in given.keys() & set(map(spec.entry, np.ndindex(spec.shape))):
                raise unknown("parameter", entry, [*spec.aliases(), *spec.free_names], f"{model.name}, observe")
    return model, scalars


def _not_given(spec: ArraySpec, given: Mapping[str, Any]) -> np.ndarray:
    """What is fixed of an array that is not given whole, with NaN for the entries that are given singly or missing."""
    template = spec.template.copy()
    for index in np.ndindex(spec.shape):
        if given.keys() & {spec.entry(index), spec.scalar_name(index)}:
            template[index] = np.nan
        elif spec.free[index] and spec.fallback is not None:
            template[index] = spec.fallback
    return template


def _from_whole(spec: ArraySpec, name: str, value: Any, rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    """What can be fixed of an array, with NaN for the rest; and the rest's scalars, in the array's shape."""
    if not is_tensor(value):
        array = spec.shaped(name, value, {rows: slice(None)})
        array = spec.checked(np.where(np.isnan(array), spec.template, array))
        if len(array) == 1:
            return array[0], None
        name, value = spec.name, array
    unfixed = np.full(spec.shape, np.nan)
    if isinstance(spec, Covariance):
        return unfixed, _sds_and_correlations(spec, name, value, rows)
    if isinstance(spec, Probabilities):
        return unfixed, _weights(spec, value, rows)
    if spec.square and not shape_of(value):
        return np.where(np.eye(spec.shape[-1]), np.nan, 0.0), _entries(name, value, spec.shape, rows)
    return unfixed, _entries(name, value, spec.shape, rows)


def _entries(name: str, value: Any, shape: tuple[int, ...], rows: int) -> np.ndarray:
    tensor = value if is_tensor(value) else pt.constant(numbers(name, value))
    given = shape_of(tensor)
    by_row = len(fitted_to(name, np.broadcast_to(0.0, given), shape, {rows: slice(None)})) > 1
    tensor = tensor[tuple(0 if length == 1 else slice(None) for length in given)] if 1 in given else tensor
    entries = np.empty(shape, object)
    for index in np.ndindex(shape):
        within = tuple(at for at, length in zip(index, shape, strict=True) if length > 1)
        entries[index] = tensor[(slice(None),) * by_row + within] if given and within else tensor
    return entries


def _weights(spec: ArraySpec, value: Any, rows: int) -> np.ndarray:
    """Probabilities are their own weights. The likelihood would normalise a row that does not sum to one."""
    given = shape_of(value)
    if len(given) > len(spec.shape) and len(set(given)) == 1 and np.prod(given) == np.prod(spec.shape):
        value = value.reshape(spec.shape)  # a history with one axis a symbol
    entries = _entries(spec.name, value, spec.shape, rows)
    for row in np.ndindex(spec.shape[:-1]):
        sums_to_one = abs(sum(entries[row]) - 1) <= ROUNDING
        entries[(*row, 0)] = pt.switch(sums_to_one, entries[(*row, 0)], IMPOSSIBLE)
    return entries


def _sds_and_correlations(spec: Covariance, name: str, value: Any, rows: int) -> np.ndarray:
    vector = spec.shape[: len(spec.shape) - spec.full]
    result = np.full(spec.shape, 0.0, object)
    if name == spec.sd or not spec.full or shape_of(value) in ((), vector):
        for index, each in np.ndenumerate(_entries(name, value, vector, rows)):
            result[(*index, index[-1]) if spec.full else index] = each if name == spec.sd else pt.sqrt(each)
        return result
    entries = _entries(name, value, spec.shape, rows)
    for matrix in np.ndindex(spec.shape[:-2]):
        result[matrix] = _partial_correlations(entries[matrix])
    return result


def _partial_correlations(covariance: np.ndarray) -> np.ndarray:
    """With the sds on the diagonal, by way of the Cholesky factor. An asymmetric matrix gets an impossible sd."""
    factor, result = np.full((2, *covariance.shape), 0.0, object)
    for row in range(len(covariance)):
        sd = pt.sqrt(covariance[row, row])
        left = covariance[row, row]  # the variance that the earlier variables do not explain
        for column in range(row):
            entry = covariance[row, column]
            explained = sum(factor[row, :column] * factor[column, :column])
            factor[row, column] = (entry - explained) / factor[column, column]
            result[row, column] = factor[row, column] / pt.sqrt(left)
            left = left - factor[row, column] ** 2
            sd = pt.switch(pt.isclose(entry, covariance[column, row]), sd, IMPOSSIBLE)
        factor[row, row] = pt.sqrt(left)
        result[row, row] = sd
    return result
