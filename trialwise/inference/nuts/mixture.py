"""A mixture of Student-t distributions for each subject, fitted to that subject's posterior.

It starts from the subject's modes, and is refitted to its own draws under their importance weights (population Monte
Carlo). So it also follows a skewed posterior, such as a peak with a long plateau on one side.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from trialwise.compiler.machine.native import jit
from trialwise.models.categories import draw_categories

ROUNDS = 4
DRAWS_A_PARAMETER = 30  # in each round
FREEDOM = 10.0  # with the tails of a Normal, a subject that is far out would stay there for long
INERTIA = 1.0  # draws a parameter that a component's earlier shape counts for
EVEN_SHARE = 0.05  # of the proposals, spread evenly over the components so that none is lost
TEMPERING = 0.7  # lesser modes are proposed more often than they are held, since the population may come to suit them


class Mixture(NamedTuple):
    """Leading axes are (subjects, components). A subject with fewer components has log shares of -inf."""

    mean: np.ndarray
    factor: np.ndarray  # the lower Cholesky factor of the scale matrix
    log_share: np.ndarray
    log_height: np.ndarray  # of the component's density at its mean, times its share

    @classmethod
    def of(cls, mean: np.ndarray, covariance: np.ndarray, weight: np.ndarray, exists: np.ndarray) -> "Mixture":
        tempered = (weight / weight.sum(axis=1, keepdims=True)) ** TEMPERING
        share = exists * (tempered + EVEN_SHARE / exists.sum(axis=1, keepdims=True))
        factor = np.linalg.cholesky(covariance)
        with np.errstate(divide="ignore"):
            log_share = log_softmax(np.log(share), axis=1)
        log_height = log_share - np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
        return cls(np.ascontiguousarray(mean), factor, log_share, log_height)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(subjects, count, parameters)."""
        subjects, components, parameters = self.mean.shape
        shares = np.broadcast_to(np.exp(self.log_share)[:, None], (subjects, count, components))
        stretch = np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (subjects, count, 1)))
        return _placed(self, draw_categories(shares, rng), stretch * rng.standard_normal((subjects, count, parameters)))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant: (subjects, count)."""
        return _log_density(self, points)

    def refitted(
        self, log_target: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
    ) -> tuple["Mixture", np.ndarray]:
        """Also each subject's effective draws a draw in the last round. `log_target` is called like `log_density`."""
        mixture, parameters = self, self.mean.shape[-1]
        for _ in range(ROUNDS):
            points = mixture.draw(DRAWS_A_PARAMETER * parameters, rng)
            weights = softmax(np.fmax(log_target(points) - mixture.log_density(points), -1e300), axis=1)
            # Scaled to sum to their effective number, so that a few heavy draws move a component only a little.
            weights /= (weights**2).sum(axis=1, keepdims=True)
            counts, shifts, scatter = _moments(mixture, points, weights)
            total = (counts + INERTIA * parameters)[..., None]
            shift = shifts / total
            earlier = INERTIA * parameters * mixture.factor @ mixture.factor.swapaxes(-1, -2)
            covariance = (earlier + scatter) / total[..., None] - shift[..., None] * shift[..., None, :]
            mixture = Mixture.of(mixture.mean + shift, covariance, counts + 1e-9, np.isfinite(self.log_share))
        return mixture, weights.mean(axis=1)


@jit
def _placed(mixture: Mixture, picked: np.ndarray, standard: np.ndarray) -> np.ndarray:
    points = np.empty_like(standard)
    for subject in range(len(points)):
        for index, component in enumerate(picked[subject]):
            for row in range(points.shape[2]):
                value = mixture.mean[subject, component, row]
                for column in range(row + 1):
                    value += mixture.factor[subject, component, row, column] * standard[subject, index, column]
                points[subject, index, row] = value
    return points


@jit(forceinline=True)
def _memberships(mixture: Mixture, subject: int, point: np.ndarray, standard: np.ndarray, out: np.ndarray) -> float:
    """Fill `out` with each component's share in the density at a point. Returns its log. `standard` is scratch."""
    largest = -np.inf
    for component in range(len(out)):
        out[component] = mixture.log_height[subject, component]
        if out[component] == -np.inf:
            continue
        squared_distance = 0.0
        for row in range(len(point)):
            value = point[row] - mixture.mean[subject, component, row]
            for column in range(row):
                value -= mixture.factor[subject, component, row, column] * standard[column]
            standard[row] = value / mixture.factor[subject, component, row, row]
            squared_distance += standard[row] ** 2
        out[component] -= (FREEDOM + len(point)) / 2 * math.log(1 + squared_distance / FREEDOM)
        largest = max(largest, out[component])
    total = 0.0
    for component in range(len(out)):
        out[component] = math.exp(out[component] - largest) if out[component] > -np.inf else 0.0
        total += out[component]
    for component in range(len(out)):
        out[component] /= total
    return largest + math.log(total)


@jit
def _log_density(mixture: Mixture, points: np.ndarray) -> np.ndarray:
    result = np.empty(points.shape[:2])
    standard, memberships = np.empty(points.shape[2]), np.empty(mixture.mean.shape[1])
    for subject in range(len(points)):
        for index in range(points.shape[1]):
            result[subject, index] = _memberships(mixture, subject, points[subject, index], standard, memberships)
    return result


@jit
def _moments(mixture: Mixture, points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each component's weighted sums of 1, of the distance from its mean, and of that distance's outer product."""
    counts, shifts = np.zeros(mixture.log_share.shape), np.zeros(mixture.mean.shape)
    scatter = np.zeros(mixture.factor.shape)
    distance, memberships = np.empty(points.shape[2]), np.empty(mixture.mean.shape[1])
    for subject in range(len(points)):
        for index, point in enumerate(points[subject]):
            _memberships(mixture, subject, point, distance, memberships)
            for component, membership in enumerate(memberships):
                weight = weights[subject, index] * membership
                if not weight > 0:
                    continue
                counts[subject, component] += weight
                for row in range(len(point)):
                    distance[row] = point[row] - mixture.mean[subject, component, row]
                for row in range(len(point)):
                    shifts[subject, component, row] += weight * distance[row]
                    for column in range(len(point)):
                        scatter[subject, component, row, column] += weight * distance[row] * distance[column]
    return counts, shifts, scatter
