"""Many small maximisations in step, by damped Newton steps. Each unit, such as a subject, has one of its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MOST_ITERATIONS = 150
GAIN_TOLERANCE = 1e-7
# These are in units of each parameter's scale.
NUDGE = 1e-5
LONGEST_STEP = 2.0
LEAST_DAMPING, SLIGHT_DAMPING, MOST_DAMPING = 1e-9, 1e-3, 1e10
# From points, (units, parameters): each unit's log density, and its gradient.
Target = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
# The gain that a Newton step promises each unit, and the steps to try in turn.
Proposal = tuple[np.ndarray, list[np.ndarray]]


class Maxima(NamedTuple):
    points: np.ndarray
    log_density: np.ndarray
    settled: np.ndarray


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def measured_curvature(target: Target, x: np.ndarray, gradient: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Minus each unit's Hessian at x, in units of `scale`, by differences from the gradient there."""
    changes = [gradient - target(x + nudge)[1] for nudge in np.diag(NUDGE * scale)]
    curvature = np.nan_to_num(np.stack(changes, axis=1) * scale / NUDGE)
    return (curvature + curvature.swapaxes(1, 2)) / 2


@np.errstate(all="ignore")
def climb(
    target: Target,
    start: np.ndarray,
    scale: np.ndarray,
    bounds: tuple[np.ndarray | float, np.ndarray | float] = (-np.inf, np.inf),
    tolerance: float = GAIN_TOLERANCE,
    iterations: int = MOST_ITERATIONS,
    guess: np.ndarray | None = None,
) -> Maxima:
    """Climb until a Newton step promises less than `tolerance`.

    The curvature is measured at each iteration, for one gradient a parameter. Given a positive definite `guess` of
    it, BFGS updates that instead, which is cheaper and finds a maximum less precisely.
    """
    low, high = bounds
    x = np.clip(start, low, high)
    log_density, gradient = target(x)
    damping = np.ones(len(x))
    settled = np.zeros(len(x), bool)
    newton_steps = _steps_by_axes if guess is None else _steps_by_solving
    for _ in range(iterations):
        curvature = measured_curvature(target, x, gradient, scale) if guess is None else guess
        active = np.flatnonzero(~settled)
        held_at_bound = ((x <= low) & (gradient < 0)) | ((x >= high) & (gradient > 0))
        free = ~held_at_bound[active]
        among_free = curvature[active] * free[:, :, None] * free[:, None, :]
        promised, steps = newton_steps(among_free, gradient[active] * scale * free, damping[active])
        settled[active] = (promised < tolerance) | (damping[active] > MOST_DAMPING)
        waiting = ~settled
        for step in steps:
            if not waiting.any():
                break
            proposed = x.copy()
            proposed[active] = np.clip(x[active] + step * scale, low, high)
            new_log_density, new_gradient = target(proposed)
            gain = new_log_density - log_density
            rose = waiting & (gain > 0)
            settled |= rose & (gain < tolerance / 100) & (damping < SLIGHT_DAMPING)
            if guess is not None:
                guess = _updated(guess, (proposed - x) / scale, (gradient - new_gradient) * scale, waiting)
            x[rose] = proposed[rose]
            log_density[rose] = new_log_density[rose]
            gradient[rose] = new_gradient[rose]
            waiting &= ~rose
            damping[rose] = np.maximum(damping[rose] / 6, LEAST_DAMPING)
            damping[waiting] = _raised(damping[waiting])
        if settled.all():
            break
    return Maxima(x, log_density, settled & np.isfinite(log_density))


def _raised(damping: np.ndarray) -> np.ndarray:
    return np.maximum(12 * damping, SLIGHT_DAMPING)


def _steps_by_axes(curvature: np.ndarray, gradient: np.ndarray, damping: np.ndarray) -> Proposal:
    """For a measured curvature, which may be a saddle's and is expensive to renew: a unit that falls tries again."""
    sizes, axes = np.linalg.eigh(curvature)
    sizes = np.abs(sizes)  # which leads away from saddles
    along_axes = times(axes.swapaxes(1, 2), gradient)
    lengths = (along_axes / (sizes + each[:, None]) for each in (damping, _raised(damping)))
    steps = [times(axes, each.clip(-LONGEST_STEP, LONGEST_STEP)) for each in lengths]
    return (along_axes**2 / (sizes + 1e-7)).sum(axis=1), steps


def _steps_by_solving(curvature: np.ndarray, gradient: np.ndarray, damping: np.ndarray) -> Proposal:
    """For a positive definite curvature, whose eigenvectors would cost as much as a small likelihood."""
    damping = damping + 1e-12 * np.einsum("sii->s", curvature)  # or a huge curvature would round it away
    damped = curvature + damping[:, None, None] * np.eye(gradient.shape[1])
    step = np.linalg.solve(damped, gradient[..., None])[..., 0]
    excess = np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP
    return (step * gradient).sum(axis=1), [step / np.maximum(excess, 1)]


def _updated(curvature: np.ndarray, step: np.ndarray, change: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """BFGS, from a step and the fall of the gradient over it, for the units where it stays positive definite."""

    def rank_one(vector: np.ndarray) -> np.ndarray:
        return vector[:, :, None] * vector[:, None] / (step * vector).sum(axis=1)[:, None, None]

    updated = curvature + rank_one(change) - rank_one(times(curvature, step))
    usable = moved & ((step * change).sum(axis=1) > 1e-12) & np.isfinite(updated).all(axis=(1, 2))
    return np.where(usable[:, None, None], updated, curvature)
