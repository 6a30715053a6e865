"""PyTensor's operations on single numbers, as expressions."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import LIBRARY_DERIVATIVES, library
from trialwise.compiler.expression import Expr


def _chain(function: Callable[[Any, Any], Expr]) -> Callable[..., Expr]:
    return lambda *operands: functools.reduce(function, operands)


def _floor(x: Expr) -> Expr:
    return ex.apply("floor", x)


def _log1p(x: Expr) -> Expr:
    rounded = 1 + x
    return ex.with_derivatives(
        ex.select(ex.equal(rounded, 1), x, ex.log(rounded) * x / (rounded - 1)), {x: 1 / rounded}
    )


def _truncate(x: Expr) -> Expr:
    return ex.select(ex.less(x, 0), -_floor(-x), _floor(x))


def _floor_divide(a: Expr, b: Expr) -> Expr:
    # Division multiplies by a reciprocal, which can land just beside a whole number; the remainder tells.
    guess = _floor(a / b)
    rest = (a - guess * b) * ex.select(ex.less(b, 0), -1, 1)
    return guess + 1 - ex.less(rest, abs(b)) - ex.less(rest, 0)


def _is_odd(x: Expr) -> Expr:
    return ex.equal(x - 2 * _floor(x / 2), 1)


def _round_to_even(x: Expr) -> Expr:
    below = _floor(x)
    return below + ex.select(ex.equal(x - below, 0.5), _is_odd(below), ex.less(0.5, x - below))


def _power(x: Expr, power: Expr) -> Expr:
    if power.op == "constant" and (power.detail % 1 or abs(power.detail) <= 64):
        return x**power
    sign = ex.select(ex.equal(power, _floor(power)), 1 - 2 * _is_odd(power), math.nan)
    return ex.select(ex.less(x, 0), sign, 1) * abs(x) ** power


@functools.cache
def _erfcx_series() -> np.ndarray:
    """(1 + 2x)·erfcx(x) for x ≥ 0 as a polynomial in (x − 4)/(x + 4), since the C library's is not vectorised."""
    from scipy.special import erfcx

    def smooth(t: Any) -> Any:
        x = 4 * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(smooth, 21))


def _erfcx_of_size(x: Expr) -> Expr:
    size = ex.minimum(abs(x), 1e150)
    return ex.polynomial((size - 4) / (size + 4), _erfcx_series()) / (1 + 2 * size)


def _erfcx(x: Expr) -> Expr:
    value = _erfcx_of_size(x)
    value = value if x.op == "abs" else ex.select(ex.less(x, 0), 2 * ex.exp(x * x) - value, value)
    return ex.with_derivatives(value, {x: 2 * x * value - 2 / math.sqrt(math.pi)})


def _erfc(x: Expr) -> Expr:
    tail = ex.exp(-x * x) * _erfcx_of_size(x)
    return ex.with_derivatives(ex.select(ex.less(x, 0), 2 - tail, tail), {x: -2 / math.sqrt(math.pi) * ex.exp(-x * x)})


# By the name of PyTensor's scalar operation.
ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    "Add": _chain(operator.add),
    "Mul": _chain(operator.mul),
    "Sub": operator.sub,
    "TrueDiv": operator.truediv,
    "IntDiv": _floor_divide,
    "Mod": lambda a, b: a - b * _floor_divide(a, b),
    "Pow": _power,
    "Neg": operator.neg,
    "Abs": abs,
    "Reciprocal": lambda x: 1 / x,
    "Sqr": lambda x: x * x,
    "Sqrt": ex.sqrt,
    "Exp": ex.exp,
    "Exp2": lambda x: ex.exp(x * math.log(2)),
    "Log": ex.log,
    "Log2": lambda x: ex.log(x) / math.log(2),
    "Log10": lambda x: ex.log(x) / math.log(10),
    "Log1p": _log1p,
    "Log1mexp": lambda x: ex.select(ex.less(x, -0.7), _log1p(-ex.exp(x)), ex.log(-library("expm1", x))),
    "Sigmoid": ex.sigmoid,
    "Softplus": ex.softplus,
    "Tanh": lambda x: 2 * ex.sigmoid(2 * x) - 1,
    "Cosh": lambda x: (ex.exp(x) + ex.exp(-x)) / 2,
    "Sinh": lambda x: (ex.exp(x) - ex.exp(-x)) / 2,
    "Tan": lambda x: library("sin", x) / library("cos", x),
    "ArcTanh": lambda x: _log1p(2 * x / (1 - x)) / 2,
    "ArcSinh": lambda x: ex.select(ex.less(x, 0), -1, 1) * ex.log(abs(x) + ex.sqrt(x * x + 1)),
    "Erf": lambda x: 1 - _erfc(x),
    "Erfc": _erfc,
    "Erfcx": _erfcx,
    "Psi": LIBRARY_DERIVATIVES["lgamma"],
    "Maximum": _chain(ex.maximum),
    "Minimum": _chain(ex.minimum),
    "Clip": ex.clip,
    "Switch": ex.select,
    "Sign": lambda x: ex.less(0, x) - ex.less(x, 0),
    "Floor": _floor,
    "Ceil": lambda x: -_floor(-x),
    "Trunc": _truncate,
    "RoundHalfToEven": _round_to_even,
    "RoundHalfAwayFromZero": lambda x: _truncate(x + ex.select(ex.less(x, 0), -0.5, 0.5)),
    "LT": ex.less,
    "GT": lambda a, b: ex.less(b, a),
    "LE": lambda a, b: 1 - ex.less(b, a),
    "GE": lambda a, b: 1 - ex.less(a, b),
    "EQ": ex.equal,
    "NEQ": lambda a, b: 1 - ex.equal(a, b),
    "IsNan": lambda x: 1 - ex.equal(x, x),
    "IsInf": lambda x: ex.equal(abs(x), math.inf),
    "Identity": lambda x: x,
    "Second": lambda _, x: x,
    **{
        name: functools.partial(library, function)
        for name, function in [
            *[(each, each.lower()) for each in ("Sin", "Cos", "Expm1")],
            ("ArcTan", "atan"),
            ("GammaLn", "lgamma"),
        ]
    },
}
LOGICAL: dict[str, Callable[..., Expr]] = {
    "AND": _chain(lambda a, b: ex.select(a, ex.select(b, 1, 0), 0)),
    **dict.fromkeys(["OR", "Add"], _chain(lambda a, b: ex.select(a, 1, ex.select(b, 1, 0)))),
    "XOR": _chain(lambda a, b: 1 - ex.equal(a, b)),
    "Invert": lambda x: 1 - x,
}


def scalar_function(name: str, dtype: str) -> Callable[..., Expr] | None:
    """The operation of this name whose result has this type, if it can be compiled."""
    if name != "Cast":
        return (ELEMENTWISE | LOGICAL if dtype == "bool" else ELEMENTWISE).get(name)
    if dtype == "bool":
        return lambda x: ex.select(x, 1, 0)
    return _truncate if dtype.startswith(("int", "uint")) else ELEMENTWISE["Identity"]
