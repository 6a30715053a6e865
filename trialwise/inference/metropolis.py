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
        self.mean = x.mean(axis=1, keepdims=True)
        self.root = root(np.atleast_2d(np.cov(x)))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((len(self.root), count)) / np.sqrt(rng.chisquare(TAIL_FREEDOM, count) / TAIL_FREEDOM)
        return self.mean + self.root @ z

    def log_density(self, x: np.ndarray) -> np.ndarray:
        power = (TAIL_FREEDOM + len(x)) / 2
        z = np.linalg.inv(self.root) @ (x - self.mean)
        constant = math.lgamma(power) - math.lgamma(TAIL_FREEDOM / 2) - len(x) / 2 * math.log(TAIL_FREEDOM * math.pi)
        return constant - np.linalg.slogdet(self.root)[1] - power * np.log1p((z**2).sum(axis=0) / TAIL_FREEDOM)


def moves(
    target: Target,
    x: np.ndarray,
    log_density: np.ndarray,
    carried: np.ndarray,
    rng: np.random.Generator,
    walk_every: int,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """After each move, without end: the points, what they carry, and which of them moved.

    Proposals are fresh draws from a distribution fitted to the points, with a random-walk step now and then.
    """
    for count in itertools.count(1):
        fitted = Student(x)
        if count % walk_every:
            proposed = fitted.draw(x.shape[1], rng)
            proposal_ratio = fitted.log_density(x) - fitted.log_density(proposed)
        else:
            proposed = x + 2 / np.sqrt(len(x)) * fitted.root @ rng.standard_normal(x.shape)
            proposal_ratio = np.zeros(x.shape[1])
        new_log_density, new_carried = target(proposed)
        accepted = proposal_ratio - log_density + new_log_density > -rng.standard_exponential(x.shape[1])
        x = np.where(accepted, proposed, x)
        carried = np.where(accepted, new_carried, carried)
        log_density = np.where(accepted, new_log_density, log_density)
        yield x, carried, accepted
