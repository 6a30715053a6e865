"""The choice rule that every agent shares, and its average over a Normal walk."""

import functools
from collections.abc import Sequence

import numpy as np

from trialwise.recursion import expression as ex
from trialwise.recursion.derivatives import block
from trialwise.recursion.expression import ONE, ZERO, Expr

# A standard Normal on 16 evenly spaced points. Even spacing makes their exponentials a geometric series, and for a
# logistic integrand it is more accurate than Gauss-Hermite's.
NODES = 0.62 * (np.arange(16) - 7.5)
WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
NODES = NODES / np.sqrt(WEIGHTS @ NODES**2)
LARGEST_SPREAD = 60.0  # beyond this the series would overflow, and the logistic is a step anyway


def one_hot(choice: Expr, arms: int) -> list[Expr]:
    if arms == 2:
        return [1 - ex.equal(choice, 1), ex.equal(choice, 1)]
    return [ex.equal(choice, arm) for arm in range(arms)]


def logits(preference: Sequence[Expr], last_choice: Expr, stickiness: Expr, bias: Sequence[Expr]) -> list[Expr]:
    return [
        value + stickiness * ex.equal(last_choice, arm) + (bias[arm - 1] if arm else 0)
        for arm, value in enumerate(preference)
    ]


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


def probability(lead: Sequence[Expr], lapse: Expr) -> Expr:
    if len(lead) == 1:
        attentive = ex.sigmoid(-lead[0])
    else:
        _, own, others = _shifted(lead)
        attentive = own / sum(others, own)
    return lapse / (len(lead) + 1) + (1 - lapse) * attentive


def log_probability(lead: Sequence[Expr], lapse: Expr) -> Expr:
    if lapse is not ZERO:
        return ex.log(probability(lead, lapse))
    if len(lead) == 1:
        return -ex.softplus(lead[0])
    top, own, others = _shifted(lead)
    total = sum(others, own)
    slopes: dict[Expr, Expr] = {}
    for each, other in zip(lead, others, strict=True):
        slopes[each] = slopes.get(each, ZERO) - other / total
    return ex.with_slopes(-(top + ex.log(total)), slopes)


def _node_sums(own: Expr, *terms: Expr) -> list[Expr]:
    """Σ weight × node**(0, 1, 2) / (own + Σ other × exp(spread × node)), for the others and then their spreads."""
    denominators = [own] * len(NODES)
    for other, spread in zip(terms[: len(terms) // 2], terms[len(terms) // 2 :], strict=True):
        half = ex.exp(spread * NODES[8])
        for power, side in ((half, range(8, 16)), (1 / half, range(7, -1, -1))):
            ratio = power * power
            for index in side:
                denominators[index] += other * ex.with_slopes(power, {spread: power * NODES[index]})
                power *= ratio
    # Mirrored nodes share their weight.
    pairs = [(1 / denominators[8 + k], 1 / denominators[7 - k], WEIGHTS[8 + k], NODES[8 + k]) for k in range(8)]
    return [
        sum(((high - low if order == 1 else high + low) * (w * x**order) for high, low, w, x in pairs), ZERO)
        for order in range(3)
    ]


def averaged(lead: Sequence[Expr], spread: Sequence[Expr], lapse: Expr) -> tuple[Expr, Expr, Expr]:
    """With leads of lead + spread × z, for standard Normal z: the choice's log probability, and z's mean and
    variance given that choice."""
    softening = LARGEST_SPREAD / functools.reduce(ex.maximum, map(abs, spread), ex.wrap(LARGEST_SPREAD))
    top, own, others = _shifted([each * softening for each in lead])
    terms = own, *others, *(each * softening for each in spread)
    total, first, second = block(_node_sums, *terms) if len(lead) == 1 else _node_sums(*terms)
    if lapse is not ZERO:
        attentive, floor, top = (1 - lapse) * own, lapse / (len(lead) + 1), ZERO
        total, first, second = floor + attentive * total, attentive * first, floor + attentive * second
    mean = first / total
    return ex.log(total) - top, mean, ex.maximum(second / total - mean * mean, ONE * 1e-9)
