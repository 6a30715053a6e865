"""The choice rule that every agent shares, and its average over a Normal walk."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import block
from trialwise.compiler.expression import ONE, ZERO, Expr


class Quadrature(NamedTuple):
    """A standard Normal on evenly spaced points: the positive half of them.

    Even spacing makes their exponentials a geometric series, and for a logistic integrand it is more accurate than
    Gauss-Hermite's.
    """

    nodes: np.ndarray
    weights: np.ndarray

    @classmethod
    def by_density(cls, spacing: float, pairs: int) -> "Quadrature":
        nodes = spacing * (np.arange(pairs) + 0.5)
        weights = np.exp(-(nodes**2) / 2) / (2 * np.exp(-(nodes**2) / 2).sum())
        return cls(nodes / np.sqrt(2 * weights @ nodes**2), weights)

    @classmethod
    def by_moments(cls, spacing: float) -> "Quadrature":
        """Three pairs, which have the Normal's moments up to the fifth."""
        nodes = spacing * (np.arange(3) + 0.5)
        return cls(nodes, np.linalg.solve([nodes**0, nodes**2, nodes**4], [1 / 2, 1 / 2, 3 / 2]))


FINE, COARSE = Quadrature.by_density(0.62, pairs=8), Quadrature.by_moments(1.28)
SMALL_SPREAD = 0.8  # up to which the coarse nodes are as good, to 1e-4; in real mice, on over 99% of trials
LARGEST_SPREAD = 3.5  # that the fine nodes resolve, to 1e-4
SPREAD_SHARE = LARGEST_SPREAD**2 / (LARGEST_SPREAD**2 + np.pi**2 / 3)  # of the variance, beside the logistic's own


def one_hot(choice: Expr, arms: int) -> list[Expr]:
    if arms == 2:
        return [1 - ex.equal(choice, 1), ex.equal(choice, 1)]
    return [ex.equal(choice, arm) for arm in range(arms)]


def leads(values: Sequence[Expr], choice: Expr) -> list[Expr]:
    """How far each other arm is ahead of the chosen one."""
    chosen = one_hot(choice, len(values))
    if len(values) == 2:
        return [(chosen[0] - chosen[1]) * (values[1] - values[0])]
    own = sum(taken * value for taken, value in zip(chosen, values, strict=True))
    return [ex.select(ex.less(arm, choice), values[arm], values[arm + 1]) - own for arm in range(len(values) - 1)]


def _shifted(lead: Sequence[Expr]) -> tuple[Expr, Expr, list[Expr]]:
    """The largest of 0 and the leads, and the exponentials of the chosen arm and the others, less that."""
    top = functools.reduce(ex.maximum, lead, ZERO)
    if len(lead) == 1:
        small, behind = ex.exp(-ex.select(ex.less(0, lead[0]), lead[0], -lead[0])), ex.less(0, lead[0])
        return top, ex.select(behind, small, 1), [ex.select(behind, 1, small)]
    return top, ex.exp(-top), [ex.exp(each - top) for each in lead]


def _guess(lead: Sequence[Expr], lapse: Expr, arms: Expr | None) -> Expr:
    return lapse / (len(lead) + 1 if arms is None else arms)


def probability(lead: Sequence[Expr], lapse: Expr, arms: Expr | None = None) -> Expr:
    """A lapse is shared among so many `arms`; by default all."""
    if len(lead) == 1:
        attentive = ex.sigmoid(-lead[0])
    else:
        _, own, others = _shifted(lead)
        attentive = own / sum(others, own)
    return _guess(lead, lapse, arms) + (1 - lapse) * attentive


def all_probabilities(values: Sequence[Expr], lapse: Expr, arms: Expr | None = None) -> list[Expr]:
    """Of each arm, from one exponential an arm."""
    _, first, others = _shifted(leads(values, ZERO))
    share = (1 - lapse) / sum(others, first)
    return [_guess(others, lapse, arms) + each * share for each in (first, *others)]


def log_probability(lead: Sequence[Expr], lapse: Expr, arms: Expr | None = None) -> Expr:
    if lapse is not ZERO:
        return ex.log(probability(lead, lapse, arms))
    if len(lead) == 1:
        return -ex.softplus(lead[0])
    top, own, others = _shifted(lead)
    total = sum(others, own)
    log_total = ex.log(total, from_one_to=len(lead) + 1)
    return ex.with_derivatives(-(top + log_total), zip(lead, (-other / total for other in others), strict=True))


def _moments(mirrored: Sequence[tuple[Expr, Expr]], orders: int, rule: Quadrature) -> list[Expr]:
    """Σ weight × node**order × value, for each order, from the values at each positive node and at its mirror image."""
    parts = [(above + below, above - below) for above, below in mirrored]
    weights = [rule.weights * rule.nodes**order for order in range(orders)]
    return [
        sum((part[order % 2] * weight for part, weight in zip(parts, each, strict=True)), ZERO)
        for order, each in enumerate(weights)
    ]


def _growths(spread: Expr, rule: Quadrature) -> list[tuple[Expr, Expr]]:
    """exp(spread × node) at each positive node and its mirror image, which are the odd powers of the first."""
    first = ex.exp(spread * rule.nodes[0])
    sides = (itertools.accumulate([x, *[x * x] * (len(rule.nodes) - 1)], operator.mul) for x in (first, 1 / first))
    return list(zip(*sides, strict=True))


def _reciprocals(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """By one division, which takes far longer than three multiplications."""
    of_product = 1 / (a * b)
    return b * of_product, a * of_product


def _node_sums(lead: Sequence[Expr], spread: Sequence[Expr], rule: Quadrature) -> tuple[Expr, Expr, list[Expr]]:
    """The largest lead, exp(−that), and the first three moments of the choice's probability divided by the latter."""
    top, own, others = _shifted(lead)
    growths = [_growths(each, rule) for each in spread]

    def denominator(node: int, side: int) -> Expr:
        return sum((other * growth[node][side] for other, growth in zip(others, growths, strict=True)), own)

    shares = [_reciprocals(denominator(node, 0), denominator(node, 1)) for node in range(len(rule.nodes))]
    squares = [(above * above, below * below) for above, below in shares]
    # The derivatives by a lead and by its spread are the same sums, one order apart, so they are stated to share them.
    derivatives = [
        [-other * moment for moment in _moments((np.array(growth) * np.array(squares)).tolist(), 4, rule)]
        for other, growth in zip(others, growths, strict=True)
    ]
    sums = []
    for order, value in enumerate(_moments(shares, 3, rule)):
        by_lead = zip(lead, (each[order] for each in derivatives), strict=True)
        by_spread = zip(spread, (each[order + 1] for each in derivatives), strict=True)
        sums.append(ex.with_derivatives(value, [*by_lead, *by_spread]))
    # Any shift would give the same result, so this one counts as a constant.
    return ex.with_derivatives(top, {}), ex.with_derivatives(own, {}), sums


def _on_nodes(
    lead: Sequence[Expr], spread: Sequence[Expr], lapse: Expr, arms: Expr | None, rule: Quadrature, gain: Expr = ONE
) -> list[Expr]:
    top, own, (total, first, second) = _node_sums(lead, spread, rule)
    if lapse is not ZERO:
        attentive, floor, top = (1 - lapse) * own, _guess(lead, lapse, arms), ZERO
        total, first, second = floor + attentive * total, attentive * first, floor + attentive * second
    mean = first / total
    variance = second / total - mean * mean
    if gain is not ONE:
        variance = ex.maximum(1 + gain * gain * (variance - 1), 1e-3)
    return [ex.log(total) - top, gain * mean, variance]


def averaged(lead: Sequence[Expr], spread: Sequence[Expr], lapse: Expr, arms: Expr | None = None) -> list[Expr]:
    """With leads of lead + spread × z, for standard Normal z: the choice's log probability, and z's mean and
    variance given that choice."""
    # A logistic too steep for the nodes would make the likelihood a staircase. It is replaced by a gentler one with
    # the same ratio of lead to total noise, and z's moments are scaled back by Stein's identity.
    excess = [ex.maximum(abs(each) / LARGEST_SPREAD, 1) for each in spread]
    shrinkage = [1 / ex.sqrt(1 + (each * each - 1) * SPREAD_SHARE) for each in excess]
    gain = functools.reduce(ex.maximum, map(operator.mul, excess, shrinkage))
    gentler_lead = list(map(operator.mul, lead, shrinkage))
    gentler_spread = [ex.clip(each, -LARGEST_SPREAD, LARGEST_SPREAD) for each in spread]
    return _on_nodes(gentler_lead, gentler_spread, lapse, arms, FINE, gain)


def averaged_as_block(
    lead: Sequence[Expr], spread: Sequence[Expr], lapse: Expr, arms: Expr | None = None
) -> list[Expr]:
    """The same for a likelihood's gradient, with a shortcut where the spread is small."""
    others = len(lead)

    def by(function: Callable[..., list[Expr]]) -> Callable[..., list[Expr]]:
        return lambda own_lapse, *rest: function(rest[:others], rest[others:], own_lapse, arms)

    is_small = ex.less(functools.reduce(ex.maximum, map(abs, spread)), SMALL_SPREAD)
    coarse = functools.partial(_on_nodes, rule=COARSE)
    return block(by(averaged), lapse, *lead, *spread, shortcut=(is_small, by(coarse)))
