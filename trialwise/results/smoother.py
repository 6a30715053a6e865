"""iFEP's backward smoother, on the filter's mean and covariance of the walks and the static parameters.

The static parameters do not move, so smoothing them all together is the same as drawing those first and then
smoothing the walks given them. The beliefs stay out of it: going backwards would invert their contraction.
"""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from trialwise.compiler.machine.native import jit
from trialwise.models.drift.walks import covariance_name, smooth
from trialwise.models.play.player import MOST_LANES, Player
from trialwise.parameters.design import Design


class Moments:
    """For each trial, the filter's weighted products of (1, static parameters, walks)."""

    def __init__(self, player: Player, statics: int) -> None:
        self.walks = len(player.walks)
        size = 1 + statics + self.walks
        self.products = np.zeros((len(player.trials), size, size))

    def add(self, rows: np.ndarray, weights: np.ndarray, walks: tuple, statics: np.ndarray, family: np.ndarray) -> None:
        """Weights and walks are (rows, particles); `statics` has a column for each family."""
        self.products[rows] = _products(weights, walks, statics, family)

    def as_dataset(self) -> xr.Dataset:
        """The walks given the static parameters: mean = regression @ (1, statics), and a covariance."""
        total_weight = self.products[:, :1, :1]
        means = self.products / np.maximum(total_weight, 1e-300)
        terms, walks = slice(-self.walks), slice(-self.walks, None)
        across = means[:, walks, terms]
        regression = across @ np.linalg.pinv(means[:, terms, terms], rcond=1e-13, hermitian=True)
        covariance = means[:, walks, walks] - regression @ across.transpose(0, 2, 1)
        return xr.Dataset(
            {
                "regression": (("table_row", "walk", "term"), regression),
                "covariance": (("table_row", "walk", "other_walk"), covariance),
            }
        )


@jit
def _products(weights: np.ndarray, walks: tuple, statics: np.ndarray, family: np.ndarray) -> np.ndarray:
    """A family shares its static parameters, so its weights and walks are summed before they meet those."""
    first_walk = 1 + len(statics)
    size = first_walk + len(walks)
    families = family[-1] + 1
    terms = np.ones((first_walk, families))
    terms[1:] = statics[:, :families]
    family_weight = np.empty(families)
    family_walk = np.empty(families)
    result = np.zeros((len(weights), size, size))
    for trial in range(len(weights)):
        products = result[trial]
        for index in range(len(walks)):
            walk = walks[index][trial]
            row = first_walk + index
            products[row, row] = _family_sums(weights[trial], walk, family, family_weight, family_walk)
            for term in range(first_walk):
                products[row, term] = _sum_of_products(family_walk, terms[term], terms[0])
            for other in range(index):
                products[row, first_walk + other] = _sum_of_products(weights[trial], walk, walks[other][trial])
        for row in range(size):
            for column in range(row + 1):
                if row < first_walk:
                    products[row, column] = _sum_of_products(family_weight, terms[row], terms[column])
                products[column, row] = products[row, column]
    return result


@jit(fastmath=False)  # a fused multiply-add would double the wait for each sum
def _family_sums(
    weights: np.ndarray, walk: np.ndarray, family: np.ndarray, family_weight: np.ndarray, family_walk: np.ndarray
) -> float:
    """Fill in each family's Σ weight and Σ weight × walk, and return Σ weight × walk² over all.

    As differences of running sums, they have no branch to mispredict.
    """
    total = first_moment = second_moment = 0.0
    for i in range(len(weights)):
        weighted = weights[i] * walk[i]
        total += weights[i]
        first_moment += weighted
        second_moment += weighted * walk[i]
        own = np.uint64(family[i])
        family_weight[own] = total
        family_walk[own] = first_moment
    for j in range(len(family_weight) - 1, 0, -1):
        family_weight[j] -= family_weight[j - 1]
        family_walk[j] -= family_walk[j - 1]
    return second_moment


@jit(fastmath={"contract", "reassoc"})
def _sum_of_products(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i] * c[i]
    return total


class Paths:
    """Smoothed paths of the walks for each draw of the static parameters, one sequence at a time."""

    def __init__(self, design: Design[Any], moments: xr.Dataset, effects: np.ndarray, seed: int) -> None:
        self.design = design
        self.player = design.model.player(design.trials)
        self.happened = design.model.happened(design.trials)
        self.seed = seed
        self.regression = moments["regression"].to_numpy()
        self.covariance = moments["covariance"].to_numpy()
        self.statics = effects.reshape(len(effects), len(design.parameters), -1)
        self.draws = design.draws(effects)

    def __call__(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        walks = self.player.walks
        count = len(self.statics)
        # A missed last trial has no moments of its own.
        ends_in_miss = len(rows) > 1 and not self.happened[rows[-1]]
        recorded = np.append(rows[:-1], rows[-2]) if ends_in_miss else rows
        subject = self.design.unit[rows[0]]
        terms = np.vstack([np.ones(count), self.statics[:, :, subject].T])
        values = self.player.data | self.draws.at(rows[:1])
        inputs = {
            "row number": rows[:, None] * float(MOST_LANES),
            "lane number": np.arange(count),
            "random seed": self.seed % 2**52,
        }
        for (i, walk), (j, other) in itertools.product(enumerate(walks), repeat=2):
            inputs[covariance_name(walk, other)] = self.covariance[recorded, i, j, None]
        for i, walk in enumerate(walks):
            inputs[walk.value] = self.regression[recorded, i] @ terms
            inputs[f"sd {walk.value}"] = values[walk.sd]
            inputs[f"keep {walk.value}"] = 1 - values[walk.reversion] if walk.reversion else 1.0
        _, smoothed = smooth(walks, inputs, len(rows), count)
        return smoothed
