"""One-step-ahead predictions of an agent, with every walk integrated out."""

from collections.abc import Iterator

import numpy as np

from trialwise.errors import InputError
from trialwise.models.play import particles
from trialwise.models.play.player import Player
from trialwise.models.trial.wiring import LOG_LIKELIHOOD
from trialwise.parameters.declarations import Draws

Chunks = Iterator[tuple[np.ndarray, np.ndarray]]


def _needs_particles(player: Player, draws: Draws) -> bool:
    """Whether some walk has to be integrated out by sampling. Draws that hold its steps are scored given them."""
    return any(walk.steps not in draws.per_trial for walk in player.sampled)


def pointwise(player: Player, draws: Draws) -> Chunks:
    if _needs_particles(player, draws):
        scored = player.agent.scored(player.trials)
        for rows, chances in _by_particles(player, draws, "weight"):
            yield rows, np.log(chances[..., 0]) * scored[rows, None]
        return
    forward = player.forward("log likelihood", player.modes)
    for batch in player.batches(draws):
        for window, outputs in batch.run(forward):
            yield batch.table_rows(window), batch.by_row(outputs[LOG_LIKELIHOOD], window)


def choice_probabilities(player: Player, draws: Draws) -> Chunks:
    """Chunks of shape (rows, draws, arms)."""
    if _needs_particles(player, draws):
        yield from ((rows, each[..., 1:]) for rows, each in _by_particles(player, draws, "weight and arms"))
        return
    forward = player.forward("arms", player.modes)
    for batch in player.batches(draws):
        for window, outputs in batch.run(forward):
            by_arm = np.stack([batch.by_row(each, window) for each in outputs.values()])
            yield batch.table_rows(window), by_arm.transpose(1, 2, 0)


def one_step_draws(player: Player, draws: Draws, rng: np.random.Generator) -> np.ndarray:
    """Every choice and measure, drawn given the real history: (rows, draws, columns), and NaN on a missed trial."""
    agent = player.agent
    if player.walks:
        raise InputError(
            f"{agent.name}: with a drifting parameter, only choices are drawn one step ahead. Use simulate."
        )
    names = agent.observed_names()
    result = np.full((len(player.trials), draws.count, len(names)), np.nan)
    for batch in player.batches(draws, int(rng.integers(2**52))):
        for window, outputs in batch.run(player.forward("draws", {})):
            result[batch.table_rows(window)] = np.stack(
                [batch.by_row(outputs[name], window) for name in names], axis=-1
            )
    return result


def _by_particles(player: Player, draws: Draws, outputs: str) -> Chunks:
    """The probability of the choice made, then the predicted mean of each other output. Seeded, so repeatable."""
    rng, forward = np.random.default_rng(0), player.forward(outputs, player.every_walk("random"))
    for batch in player.batches(draws, copies=particles.count(player, draws.count)):
        result = np.empty((len(batch.rows), batch.lanes // batch.copies, len(forward.step.outputs)))
        for window, values, weights, _ in particles.run(batch, forward, rng):
            totals = weights.sum(axis=-1)
            sums = [totals[1:], *(np.einsum("tdp,tdp->td", each, weights[:-1]) for each in values.values())]
            result[window] = np.stack(sums, axis=-1) / totals[:-1, :, None]
        whole = slice(None)
        yield batch.table_rows(whole), result.reshape(*batch.rows.shape, draws.count, -1)[batch.present]
