"""The error for input that the user can correct, and the warning for draws that are in doubt."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import SupportsInt


class InputError(ValueError):
    """Bad input. The message is one line that names the place and the way out.

    Examples
    --------
    >>> try:
    ...     tw.read_trials("missing.csv")
    ... except tw.InputError as error:
    ...     message = str(error)
    """


class ConvergenceWarning(UserWarning):
    """The fit keeps its draws, but they should not be trusted. `fit.problems` says why.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("error", tw.ConvergenceWarning)  # doctest: +SKIP
    """


def unknown(kind: str, name: object, known: Iterable[object], where: str = "") -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = [str(each) for each in known]
    nearest = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return InputError(f"{where + ': ' if where else ''}unknown {kind} {name!r}.{hint} Choose from: {listed or 'none'}.")


def counted(count: SupportsInt, noun: str) -> str:
    """Such as "1 trial" or "1,200 trials"."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"


def whole_number(name: str, value: object, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        allowed = f"from {least} to {most:,.0f}" if most < math.inf else f"of at least {least}"
        raise InputError(f"{name} must be a whole number {allowed}, not {value!r}.")
    return int(value)
