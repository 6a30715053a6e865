"""iFEP's backward smoother, on the filter's mean and covariance of the walks and the static parameters.

The static parameters do not move, so smoothing them all together is the same as drawing those first and then
smoothing the walks given them. The beliefs stay out of it: going backwards would invert their contraction.
"""

import itertools

import numpy as np
import xarray as xr

from trialwise.models.agent import Agent
from trialwise.models.design import Design
from trialwise.models.play.player import MOST_LANES, Player
from trialwise.models.play.walks import covariance_name, smooth
from trialwise.recursion.native import jit

TILE = 512  # particles whose values stay in the first-level cache


class Record:
    """For each trial, the filter's weighted products of (1, static parameters, walks)."""

    def __init__(self, player: Player, statics: int) -> None:
        self.walks, size = len(player.walks), 1 + statics + len(player.walks)
        self.products = np.zeros((len(player.trials), size, size))

    def add(self, rows: np.ndarray, weights: np.ndarray, walks: list[np.ndarray], statics: np.ndarray) -> None:
        self.products[rows] = _products(weights, statics, tuple(walks))

    def as_dataset(self) -> xr.Dataset:
        """The walks given the static parameters: mean = regression @ (1, statics), and a covariance."""
        products, given = self.products / np.maximum(self.products[:, :1, :1], 1e-300), slice(-self.walks)
        across = products[:, -self.walks :, given]
        regression = across @ np.linalg.pinv(products[:, given, given], rcond=1e-13, hermitian=True)
        covariance = products[:, -self.walks :, -self.walks :] - regression @ across.transpose(0, 2, 1)
        return xr.Dataset(
            {
                "regression": (("table_row", "walk", "term"), regression),
                "covariance": (("table_row", "walk", "other_walk"), covariance),
            }
        )


@jit(fastmath={"contract", "reassoc"})
def _products(weights: np.ndarray, statics: np.ndarray, walks: tuple) -> np.ndarray:
    size = 1 + len(statics) + len(walks)
    result, tile, weighted = np.zeros((len(weights), size, size)), np.ones((size, TILE)), np.empty(TILE)
    for first in range(0, weights.shape[1], TILE):
        count = min(TILE, weights.shape[1] - first)
        for step in range(len(weights)):
            for row in range(1 if step == 0 else 1 + len(statics), size):
                source = (
                    statics[row - 1, first:] if row <= len(statics) else walks[row - 1 - len(statics)][step, first:]
                )
                for i in range(count):
                    tile[row, i] = source[i]
            own = weights[step, first:]
            for row in range(size):
                for i in range(count):
                    weighted[i] = own[i] * tile[row, i]
                for column in range(row + 1):
                    total = 0.0
                    for i in range(count):
                        total += weighted[i] * tile[column, i]
                    result[step, row, column] += total
                    result[step, column, row] = result[step, row, column]
    return result


class Paths:
    """Smoothed paths of the walks for each draw of the static parameters, one sequence at a time."""

    def __init__(self, design: Design, record: xr.Dataset, effects: np.ndarray, seed: int) -> None:
        assert isinstance(design.model, Agent)
        self.design, self.player, self.seed = design, design.model.player(design.trials), seed
        self.regression, self.covariance = record["regression"].to_numpy(), record["covariance"].to_numpy()
        self.statics, self.draws = effects.reshape(len(effects), len(design.parameters), -1), design.draws(effects)

    def __call__(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        walks, count = self.player.walks, len(self.statics)
        # A missed last trial has no record of its own.
        own = rows if self.design.trials.choice[rows[-1]] >= 0 or len(rows) == 1 else np.append(rows[:-1], rows[-2])
        terms = np.vstack([np.ones(count), self.statics[:, :, self.design.unit[rows[0]]].T])
        values = self.player.data | self.draws.at(rows[:1])
        inputs = {
            "row number": rows[:, None] * float(MOST_LANES),
            "lane number": np.arange(count),
            "random seed": self.seed % 2**52,
        }
        for (i, walk), (j, other) in itertools.product(enumerate(walks), repeat=2):
            inputs[covariance_name(walk, other)] = self.covariance[own, i, j, None]
        for i, walk in enumerate(walks):
            inputs[walk.value], inputs[f"sd {walk.value}"] = self.regression[own, i] @ terms, values[walk.sd]
            inputs[f"keep {walk.value}"] = 1 - values[walk.reversion] if walk.reversion else 1.0
        return smooth(walks, inputs, len(rows), count)[1]
