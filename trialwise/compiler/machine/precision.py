"""The two floating-point formats that code is emitted in. Double is the reference; single serves only samplers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial


def _economised(series: list[float], low: float, high: float, degree: int) -> list[float]:
    """A long Taylor series as the polynomial of lower degree that is nearly best on an interval."""
    kept = Polynomial(series).convert(kind=Chebyshev, domain=[low, high]).cutdeg(degree).convert(kind=Polynomial)
    return [series[0], *kept.coef[1:].tolist()]


def _exp_series(degree: int) -> list[float]:
    """exp(r) for |r| ≤ ln(2)/2."""
    return _economised([1 / math.factorial(n) for n in range(18)], -0.3466, 0.3466, degree)


def _log_series(degree: int, largest: float) -> list[float]:
    """ln((1 + r)/(1 − r))/r as a function of r², up to the largest r that a mantissa gives."""
    return _economised([2 / (2 * n + 1) for n in range(14)], 0, largest**2, degree)


# 2**r for r from 0 to 1, to 2e-7.
POWER_SERIES = _economised([math.log(2) ** n / math.factorial(n) for n in range(18)], 0, 1, 5)


@dataclass(frozen=True, eq=False)
class Precision:
    name: str
    bits: int
    float_type: Any
    mantissa_bits: int
    exponent_bias: int
    exp_series: list[float]
    log_series: list[float]
    exp_limits: tuple[float, float]  # at these, the bits of the result's exponent spell zero and infinity
    constant_limits: tuple[float, float]  # of a constant's size
    largest_product: float  # that leaves room for one more large factor

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"float{self.bits}")

    def constant(self, value: float) -> Any:
        """A floor such as 1e-300 becomes one that the format can hold, and so still keeps a logarithm finite."""
        if value and math.isfinite(value):
            smallest, largest = self.constant_limits
            value = math.copysign(min(max(abs(value), smallest), largest), value)
        return self.float_type(value)


DOUBLE = Precision(
    name="double",
    bits=64,
    float_type=ir.DoubleType(),
    mantissa_bits=52,
    exponent_bias=1023,
    exp_series=_exp_series(10),  # each to about 5e-16
    log_series=_log_series(6, 0.0295**0.5),
    exp_limits=(-709.0, 710.0),
    constant_limits=(0.0, math.inf),
    largest_product=1e60,
)
SINGLE = Precision(
    name="single",
    bits=32,
    float_type=ir.FloatType(),
    mantissa_bits=23,
    exponent_bias=127,
    exp_series=_exp_series(5),  # each to about 2e-7
    log_series=_log_series(2, 0.2),
    exp_limits=(-88.0, 89.0),
    constant_limits=(1e-35, 1e35),
    largest_product=1e15,
)
