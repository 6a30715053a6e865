"""Parameters that drift: the walk's own step, and the Normal that stands in for it when it is integrated out."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ZERO, Expr
from trialwise.compiler.step import Step

if TYPE_CHECKING:
    from trialwise.compiler.loops.forward import Forward

# integrated: summed out by assumed-density filtering. steps, values: given for each trial. random: drawn in the loop.
Mode = Literal["integrated", "steps", "values", "random"]
JITTER = 1e-12  # keeps square roots differentiable where a variance is zero, as on the first trial


@dataclass(frozen=True)
class Walk:
    """What is added to a parameter on its link scale: 0 on the first trial, then (1 − reversion) × itself + noise."""

    parameter: str
    sd: str
    reversion: str | None

    @property
    def value(self) -> str:
        return f"{self.parameter}:walk"

    @property
    def steps(self) -> str:
        return f"{self.parameter}:steps"


def uniform(stream: int) -> Expr:
    return ex.uniform(ex.symbol("random seed"), _counter(), 2 * stream)


def normal(stream: int) -> Expr:
    return ex.normal(ex.symbol("random seed"), _counter(), stream)


def _counter() -> Expr:
    """Numbers depend on the row and the lane alone, so results do not depend on how work is cut into batches."""
    return ex.symbol("row number") + ex.symbol("lane number")


def covariance_name(a: Walk, b: Walk) -> str:
    return "covariance of " + " and ".join(sorted((a.parameter, b.parameter)))


def _moments(walks: Sequence[Walk]) -> tuple[np.ndarray, np.ndarray]:
    mean = np.array([ex.symbol(walk.value) for walk in walks])
    return mean, np.array([[ex.symbol(covariance_name(a, b)) for b in walks] for a in walks])


def _named(walks: Sequence[Walk], mean: np.ndarray, covariance: np.ndarray) -> dict[str, Expr]:
    named = {walk.value: mean[i] for i, walk in enumerate(walks)}
    return named | {
        covariance_name(a, b): covariance[i, j] for i, a in enumerate(walks) for j, b in enumerate(walks[: i + 1])
    }


def spread_of(walks: Sequence[Walk], derivatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each logit and each walk move with one standard Normal z, from the logits' derivatives, (walks, arms).

    Either there is one walk or there are two arms, so the response depends on the walks through z alone.
    """
    covariance = _moments(walks)[1]
    if len(walks) == 1:
        sd = ex.sqrt(covariance[0, 0] + JITTER)
        return np.array([ZERO, *(derivatives[0, 1:] - derivatives[0, 0])]) * sd, np.array([sd])
    of_lead = derivatives[:, 1] - derivatives[:, 0]
    shared = covariance @ of_lead
    sd = ex.sqrt(of_lead @ shared + JITTER)
    return np.array([ZERO, sd]), shared / sd


def condition(walks: Sequence[Walk], loading: np.ndarray, shift: Expr, variance: Expr, scored: Expr) -> dict[str, Expr]:
    """The walks' moments, once the response has given z this mean and variance."""
    mean, covariance = _moments(walks)
    shrinkage = np.outer(loading, loading) * (scored * (1 - variance))
    return _named(walks, mean + loading * (scored * shift), covariance - shrinkage)


def diffuse(walks: Sequence[Walk], moments: dict[str, Expr], keep: list[Expr], sd: list[Expr]) -> dict[str, Expr]:
    mean = np.array([k * moments[walk.value] for walk, k in zip(walks, keep, strict=True)])
    covariance = np.array([[moments[covariance_name(a, b)] for b in walks] for a in walks])
    return _named(
        walks, mean, covariance * np.outer(np.array(keep), np.array(keep)) + np.diag([each * each for each in sd])
    )


def smooth(
    walks: Sequence[Walk],
    inputs: Mapping[str, Any],
    steps: int,
    lanes: int,
    noise: float = 1.0,
    following: Mapping[str, np.ndarray] | None = None,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """A filtered and a smoothed draw of each walk from the filter's moments, or with no noise their means.

    `following` has each walk's smoothed value on the trial after these, if there is one.
    """
    backward = _backward(tuple(walks))
    reverse = {name: np.atleast_2d(inputs[name])[::-1] for name in backward.inputs if name != "noise"}
    state = None
    if following:
        known = {"has next": np.ones(lanes)} | {f"next {name}": value for name, value in following.items()}
        state = np.array([known[name] for name in backward.step.start])
    drawn, _ = backward(reverse | {"noise": noise}, steps, lanes, state)
    filtered, smoothed = (
        {w.value: drawn[f"{kind} {w.value}"][::-1] for w in walks} for kind in ("filtered", "smoothed")
    )
    return filtered, smoothed


@functools.cache
def _backward(walks: tuple[Walk, ...]) -> "Forward":
    """The Rauch-Tung-Striebel pass, from the last trial to the first."""
    from trialwise.compiler.loops.forward import Forward

    noise = ex.symbol("noise")
    mean, covariance = _moments(walks)
    draw, remaining = mean, covariance
    for i in range(len(walks)):
        column = remaining[:, i] / ex.sqrt(ex.maximum(remaining[i, i], JITTER))
        draw, remaining = draw + column * (noise * normal(2 * i)), remaining - np.outer(column, column)
    outputs = {f"filtered {walk.value}": each for walk, each in zip(walks, draw, strict=True)}
    # Move the draw by what the next trial's value says beyond what the draw itself would have led to.
    for i, walk in enumerate(walks):
        keep, sd = ex.symbol(f"keep {walk.value}"), ex.symbol(f"sd {walk.value}")
        gain = covariance[:, i] * (ex.symbol("has next") * keep / (keep * keep * covariance[i, i] + sd * sd + JITTER))
        draw = draw + gain * (ex.symbol(f"next {walk.value}") - keep * draw[i] - sd * noise * normal(2 * i + 1))
        covariance = covariance - np.outer(gain, covariance[i] * keep)
    outputs |= {f"smoothed {walk.value}": each for walk, each in zip(walks, draw, strict=True)}
    following = {"has next": ex.ONE} | {f"next {walk.value}": each for walk, each in zip(walks, draw, strict=True)}
    return Forward(Step(dict.fromkeys(following, ZERO), following, outputs))
