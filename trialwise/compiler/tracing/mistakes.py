"""Mistakes in a user's step, as one line that says where they are and what to write."""

import contextlib
import numbers
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.errors import InputError

LIBRARIES = {"trialwise", "pytensor", "pymc", "numpy", "scipy", "pandas", *sys.stdlib_module_names}
USE_PYTENSOR = "Use the function of that name in pytensor.tensor, such as pt.exp, pt.maximum or pt.stack."
# By a phrase of the error that Python, NumPy or PyTensor raises.
ADVICE = {
    "Python boolean": "Python's if, and, or, not, max and min cannot see a value that changes from trial to trial. "
    "Use pt.switch(condition, a, b), &, |, pt.maximum or pt.minimum.",
    "Python float": f"math and float() need a plain number. {USE_PYTENSOR}",
    "Python integer": "a list, range or int() needs a plain number. Index a tensor: pt.stack(items)[arm].",
    "item assignment": "a tensor cannot be changed in place. Use x = x[arm].set(value), or arithmetic with chosen.",
    "has no len()": "a tensor has no len(). The number of arms is p.arms.",
    "ndex must be integer": "an index must be a whole number. The chosen arm's value is (chosen * x).sum().",
    "ufunc": f"NumPy and SciPy cannot compute on a step's values. {USE_PYTENSOR}",
    "with a sequence": f"NumPy cannot hold a step's values. {USE_PYTENSOR}",
}
_patching = threading.RLock()


def _is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARIES


def one_line(error: BaseException, fallback: str) -> str:
    """The error with the last place in the user's own code that it came through, or else `fallback`."""
    text = next(iter(str(error).strip().splitlines()), "")
    places = [
        f"{frame.f_code.co_filename}, line {line}" + f", in {frame.f_code.co_name}" * (frame.f_code.co_name[0] != "<")
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_users(frame)
    ]
    plain = text if isinstance(error, InputError) or text.startswith("unknown") else f"{type(error).__name__}: {text}"
    if not places:
        return f"{fallback} ({plain})"
    return f"{places[-1]}: {next((advice for phrase, advice in ADVICE.items() if phrase in text), plain)}"


def _comparison(compare: Callable[..., Any]) -> Callable[..., Any]:
    def method(tensor: Any, other: Any) -> Any:
        numeric = isinstance(other, pt.TensorVariable | numbers.Number | np.ndarray | np.bool_ | list | tuple)
        return compare(tensor, other) if numeric and _is_users(sys._getframe(1)) else NotImplemented

    return method


def _numpy_function(tensor: Any, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    if _is_users(sys._getframe(1)):
        raise InputError(f"NumPy's {function.__name__} cannot compute on a step's values. {USE_PYTENSOR}")
    return function._implementation(*arguments, **keywords)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Run a step's Python code.

    Left alone, `reward == 1` is plain False and `np.argmax(value)` plain 0, with no error. So for as long as this
    lasts, and only where the user's code is the caller, the first compares elements and the second is refused.
    """
    methods = {"__eq__": _comparison(pt.eq), "__ne__": _comparison(pt.neq), "__array_function__": _numpy_function}
    with _patching:
        added = methods.keys() - vars(pt.TensorVariable).keys()
        for name in added:
            setattr(pt.TensorVariable, name, methods[name])
        try:
            yield
        except Exception as error:
            if isinstance(error, InputError) and not any(
                _is_users(frame) for frame, _ in traceback.walk_tb(error.__traceback__)
            ):
                raise
            returned = "start and learn must return State(name=value, ...), and preference one value an arm"
            raise InputError(one_line(error, returned)) from error
        finally:
            for name in added:
                delattr(pt.TensorVariable, name)
