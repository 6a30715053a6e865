"""Parameter values and names as a caller gives them, to `log_likelihood`, `latents`, `simulate` or `observe`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trialwise.errors import InputError, unknown
from trialwise.parameters.declarations import Parameter, family_of, setting_for


def values_by_parameter(
    model: str,
    parameters: Mapping[str, Parameter],
    given: Mapping[str, Any],
    unless_given: Mapping[str, float],
    shape_of: Callable[[Any], tuple[int, ...]] = np.shape,
) -> dict[str, Any]:
    """A value for each parameter that is free or was given one. A family takes one for all, or one an element."""
    for name in given.keys() - {*parameters, *map(family_of, parameters)}:
        raise unknown("parameter", name, parameters, model)
    values, missing = {}, []
    for name, each in parameters.items():
        value = setting_for(name, given)
        siblings = [other for other in parameters if family_of(other) == family_of(name)]
        if value is not None and name not in given and shape_of(value) == (len(siblings),):
            value = value[siblings.index(name)]
        is_free = each.fixed is None and not each.follows
        if value is None and is_free:
            value = unless_given.get(family_of(name))
        if value is not None:
            values[name] = value
        elif is_free:
            missing.append(name)
    if missing:
        raise InputError(f"{model} needs a value for {', '.join(missing)}. Pass each as a keyword.")
    return values


def require_one_or_one_a_row(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape not in ((), (rows,)):
        raise InputError(
            f"{name} has shape {shape}. Give a number, or one for each of {rows} rows: "
            f"for one a subject, {name}[trials.subject]."
        )


def checked(parameter: Parameter, value: Any) -> np.ndarray:
    """The value as floats, if all of it lies in the parameter's domain."""
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{parameter.name} must be a number, not {value!r}.") from None
    low, high = parameter.domain.lower, parameter.domain.upper
    if (outside := ~(np.isfinite(array) & (array >= low) & (array <= high))).any():
        raise InputError(f"{parameter.name} must be finite and within [{low:g}, {high:g}], not {array[outside][0]:g}.")
    return array


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
