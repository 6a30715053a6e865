"""What the processes that accumulate evidence share, on the compiler's expressions."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.tracing.scalars import ELEMENTWISE

SHORTEST_TIME = 1e-9  # stands in for a decision time of zero or less, where every density has vanished


class Density(NamedTuple):
    """factor·exp(exponent), kept apart so that its log is exact where the density itself underflows."""

    factor: Expr
    exponent: Expr

    def value(self) -> Expr:
        return self.factor * ex.exp(self.exponent)


class Process(Protocol):
    """One trial's accumulation of evidence. Times include the non-decision time."""

    def density(self, choice: Expr, time: Expr) -> Density:
        """Of this arm's being chosen at this time."""

    def finished(self, time: Expr | None) -> list[Expr]:
        """For each arm, the probability that it has been chosen by this time, or with None ever."""

    def unfinished(self, time: Expr) -> Expr:
        """The probability that no arm has been chosen by this time."""

    def sample(self, uniform: Sequence[Expr], normal: Sequence[Expr]) -> tuple[Expr, Expr]:
        """A choice and its time, from random numbers."""


def scaled_erfc(exponent: Expr, x: Expr) -> Expr:
    """exp(exponent + x²)·erfc(x), with no overflow wherever the result is in range."""
    tail = ex.exp(exponent) * ELEMENTWISE["Erfcx"](abs(x))
    negative = ex.less(x, 0)
    return ex.select(negative, 2 * ex.exp(exponent + negative * x * x) - tail, tail)


def wald_time(distance: Expr, rate: Expr, score: float) -> Expr:
    """When a diffusion with a rate of 0 or more is expected to be `score` sds short of this distance."""
    root = 2 * distance / (score + ex.sqrt(score**2 + 4 * rate * distance + 1e-9))
    return root * root


@functools.cache
def gauss_legendre(count: int) -> list[tuple[float, float]]:
    """Nodes and weights for the mean over 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))
