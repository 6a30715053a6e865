"""Metropolis moves for a whole population of points at once, with proposals fitted to that population."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

TAIL_FREEDOM = 4
# From points, (dimensions, count): the log density of each, and rows of whatever else is to travel with them.
Target = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def root(covariance: np.ndarray) -> np.ndarray:
    """A square root that also exists where the covariance is singular."""
    sizes, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(sizes, 1e-24))[..., None, :]


class Student:
    """A Student's t with the mean and scale of some draws, (dimensions, draws). Its heavy tails cover theirs."""

    def __init__(self, x: np.ndarray) -> None:
        self.mean, self.root = x.mean(axis=1, keepdims=True), root(np.atleast_2d(np.cov(x)))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((len(self.root), count)) / np.sqrt(rng.chisquare(TAIL_FREEDOM, count) / TAIL_FREEDOM)
        return self.mean + self.root @ z

    def log_density(self, x: np.ndarray) -> np.ndarray:
        power, z = (TAIL_FREEDOM + len(x)) / 2, np.linalg.inv(self.root) @ (x - self.mean)
        constant = math.lgamma(power) - math.lgamma(TAIL_FREEDOM / 2) - len(x) / 2 * math.log(TAIL_FREEDOM * math.pi)
        return constant - np.linalg.slogdet(self.root)[1] - power * np.log1p((z**2).sum(axis=0) / TAIL_FREEDOM)


def moves(
    target: Target, x: np.ndarray, value: np.ndarray, carried: np.ndarray, rng: np.random.Generator, walk_every: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """After each move, without end: the points, what they carry, and which of them moved.

    Proposals are fresh draws from a distribution fitted to the points, with a random-walk step now and then.
    """
    for count in itertools.count(1):
        fitted = Student(x)
        if count % walk_every:
            proposed = fitted.draw(x.shape[1], rng)
            gain = fitted.log_density(x) - fitted.log_density(proposed) - value
        else:
            proposed, gain = x + 2 / np.sqrt(len(x)) * fitted.root @ rng.standard_normal(x.shape), -value
        new_value, new_carried = target(proposed)
        taken = gain + new_value > -rng.standard_exponential(len(gain))
        x, carried = np.where(taken, proposed, x), np.where(taken, new_carried, carried)
        value = np.where(taken, new_value, value)
        yield x, carried, taken
