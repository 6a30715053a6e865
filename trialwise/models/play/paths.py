"""Smoothed draws of an agent's walks alone, without the latents that follow from them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trialwise.data import Trials
from trialwise.models.play.latents import give_units, given_paths, normal_paths, walk_draws
from trialwise.parameters.declarations import Draws


def smoothed_walks(
    agent: Any, trials: Trials, draws: Draws, rng: np.random.Generator, at_mean: bool = False
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Chunks of the rows that happened, with each drifting parameter's walk on its link scale, (rows, draws)."""
    player, whole = agent.player(trials), slice(None)
    give_units(player)
    for batch in player.batches(draws, int(rng.integers(2**52))):
        given = given_paths(batch)
        if player.sampled and not given:
            walks = walk_draws(player, batch, rng)[1]
        else:
            walks = normal_paths(player, batch, given, noise=0.0 if at_mean else 1.0)[1] | given
        yield batch.table_rows(whole), {walk.parameter: batch.by_row(walks[walk.value], whole) for walk in player.walks}
