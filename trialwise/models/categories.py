"""Draw a category by its weight. One of zero weight is never drawn."""

import numpy as np

from trialwise.compiler.machine.native import jit


def draw_categories(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One position along the last axis of `weights`, which need not sum to one, for each place on the others."""
    cumulative = weights.cumsum(axis=-1)
    point = cumulative[..., -1:] * rng.random((*weights.shape[:-1], 1))
    return (cumulative[..., :-1] <= point).sum(axis=-1)


@jit
def category_at(weights: np.ndarray, point: float) -> int:
    """The same for compiled callers: with the weights laid end to end from zero, the one that covers `point`."""
    chosen = 0
    for category in range(len(weights)):
        if weights[category] > 0.0:
            chosen = category
            point -= weights[category]
            if point < 0.0:
                break
    return chosen
