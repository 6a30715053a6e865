"""A bootstrap filter over the walks for given parameters, which integrates out paths that no formula can.

The copies of a draw are its particles.
"""

from collections.abc import Iterator

import numpy as np

from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.machine.native import jit
from trialwise.models.play.batch import Batch
from trialwise.models.play.player import Player

STEPS_BETWEEN_RESAMPLING = 4
FEWEST, MOST = 128, 16_384
PARTICLE_STEPS = 100_000_000  # about a second's work


def count(player: Player, draws: int) -> int:
    """Particles for each draw."""
    affordable = PARTICLE_STEPS // (draws * max(len(player.sequences.rows), 1))
    return int(np.clip(affordable // 16 * 16, FEWEST, MOST))


@jit
def systematic(weights: np.ndarray, uniform: float, ancestors: np.ndarray) -> None:
    """Fill `ancestors` in proportion to the weights, from one uniform number."""
    # Marking where each particle's offspring end, then summing, has no branch to mispredict.
    size, scale = len(ancestors), len(ancestors) / weights.sum()
    ancestors[:] = 0
    reached = 1 - uniform
    for i in range(len(weights) - 1):
        reached += weights[i] * scale
        if reached < size:
            ancestors[int(reached)] += 1
    for i in range(1, size):
        ancestors[i] += ancestors[i - 1]


@jit
def _resample(weights: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    ancestors = np.empty(weights.shape, np.int64)
    for block in range(len(weights)):
        systematic(weights[block], uniforms[block], ancestors[block])
        ancestors[block] += block * weights.shape[1]
    return ancestors.ravel()


def run(
    batch: Batch, forward: Forward, rng: np.random.Generator
) -> Iterator[tuple[slice, dict[str, np.ndarray], np.ndarray, np.ndarray]]:
    """For each window: the outputs and the particles' weights, and the lanes that the next window descends from.

    Outputs are (steps, draws, particles). Weights have one more step: before each trial, and after the last.
    """
    state = None
    for window in batch.windows(forward, STEPS_BETWEEN_RESAMPLING):
        steps = window.stop - window.start
        outputs, state = forward(batch.inputs(forward.inputs, window), steps, batch.lanes, state)
        outputs = {name: each.reshape(steps, -1, batch.copies) for name, each in outputs.items()}
        chances = outputs.pop("weight")
        weights = np.ones((steps + 1, *chances.shape[1:]))
        for step in range(steps):
            # The floor keeps a window's product above zero; fmax also replaces NaN.
            np.multiply(weights[step], np.fmax(chances[step], 1e-75), out=weights[step + 1])
        ancestors = _resample(weights[-1], rng.random(len(weights[-1])))
        yield window, outputs, weights, ancestors
        state = state.take(ancestors, axis=1)


def lineages(batch: Batch, history: list[tuple[slice, np.ndarray]], rng: np.random.Generator) -> np.ndarray:
    """From `run`'s ancestors within each draw: the lane numbers along one surviving path a draw, (steps, draws)."""
    blocks = np.arange(batch.lanes // batch.copies)
    particle, numbers = rng.integers(batch.copies, size=len(blocks)), np.empty((len(batch.rows), len(blocks)))
    for window, ancestors in reversed(history):
        particle = ancestors[blocks * batch.copies + particle]
        numbers[window] = blocks % batch.draws.count * batch.copies + particle
    return numbers
