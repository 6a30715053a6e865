"""iFEP's backward smoother, on the filter's mean and covariance of the walks and the static parameters.

The static parameters do not move, so smoothing them all together is the same as drawing those first and then
smoothing the walks given them. The beliefs stay out of it: going backwards would invert their contraction.
"""

import itertools

import numpy as np
import xarray as xr

from trialwise.compiler.machine.native import jit
from trialwise.models.agent import Agent
from trialwise.models.drift.walks import covariance_name, smooth
from trialwise.models.play.player import MOST_LANES, Player
from trialwise.parameters.design import Design


class Record:
    """For each trial, the filter's weighted products of (1, static parameters, walks)."""

    def __init__(self, player: Player, statics: int) -> None:
        self.walks, size = len(player.walks), 1 + statics + len(player.walks)
        self.products = np.zeros((len(player.trials), size, size))

    def add(self, rows: np.ndarray, weights: np.ndarray, walks: tuple, statics: np.ndarray, family: np.ndarray) -> None:
        """Weights and walks are (rows, particles); `statics` has a column for each family."""
        self.products[rows] = _products(weights, walks, statics, family)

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


@jit
def _products(weights: np.ndarray, walks: tuple, statics: np.ndarray, family: np.ndarray) -> np.ndarray:
    given, families = 1 + len(statics), family[-1] + 1
    result, terms = np.zeros((len(weights), given + len(walks), given + len(walks))), np.ones((given, families))
    terms[1:] = statics[:, :families]
    sums = np.empty((2, families))
    for step in range(len(weights)):
        own, products = weights[step], result[step]
        for at in range(len(walks)):
            walk = walks[at][step]
            products[given + at, given + at] = _family_sums(own, walk, family, sums)
            for row in range(given):
                products[given + at, row] = _triple(sums[1], terms[row], terms[0])
            for other in range(at):
                products[given + at, given + other] = _triple(own, walk, walks[other][step])
        for row in range(len(products)):
            for column in range(row + 1):
                if row < given:
                    products[row, column] = _triple(sums[0], terms[row], terms[column])
                products[column, row] = products[row, column]
    return result


@jit(fastmath=False)  # a fused multiply-add would double the wait for each sum
def _family_sums(weights: np.ndarray, walk: np.ndarray, family: np.ndarray, sums: np.ndarray) -> float:
    """Fill in each family's Σ weight and Σ weight × walk, and return Σ weight × walk² over all.

    As differences of running sums, they have no branch to mispredict.
    """
    total = moment = square = 0.0
    for i in range(len(weights)):
        term, own = weights[i] * walk[i], np.uint64(family[i])
        total, moment, square = total + weights[i], moment + term, square + term * walk[i]
        sums[0, own], sums[1, own] = total, moment
    for row in sums:
        for j in range(len(row) - 1, 0, -1):
            row[j] -= row[j - 1]
    return square


@jit(fastmath={"contract", "reassoc"})
def _triple(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i] * c[i]
    return total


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
