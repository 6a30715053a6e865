"""A mixture of Student-t distributions for each subject, fitted to that subject's posterior.

It starts from the subject's modes, and is refitted to its own draws under their importance weights (population Monte
Carlo). So it also follows a skewed posterior, such as a peak with a long plateau on one side.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from trialwise.compiler.machine.native import jit
from trialwise.models.categories import category_at

ROUNDS = 4
DRAWS_A_PARAMETER = 30  # in each round
FREEDOM = 10  # with the tails of a Normal, a subject that is far out would stay there for long
INERTIA = 1.0  # draws a parameter that a component's earlier shape counts for
EVEN_SHARE = 0.05  # of the proposals, spread evenly over the components so that none is lost
TEMPERING = 0.7  # lesser modes are proposed more often than they are held, since the population may come to suit them


class Mixture(NamedTuple):
    """Leading axes are (subjects, components). A subject with fewer components has shares of zero."""

    mean: np.ndarray
    factor: np.ndarray  # the lower Cholesky factor of the scale matrix
    whitening: np.ndarray  # its inverse
    share: np.ndarray
    height: np.ndarray  # of the component's density at its mean, times its share; against the subject's highest

    @classmethod
    def of(cls, mean: np.ndarray, covariance: np.ndarray, weight: np.ndarray, exists: np.ndarray) -> "Mixture":
        tempered = (weight / weight.sum(axis=1, keepdims=True)) ** TEMPERING
        share = exists * (tempered + EVEN_SHARE / exists.sum(axis=1, keepdims=True))
        factor = np.linalg.cholesky(covariance)
        with np.errstate(divide="ignore"):
            log_height = np.log(share) - np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
        share, height = share / share.sum(axis=1, keepdims=True), softmax(log_height, axis=1)
        return cls(np.ascontiguousarray(mean), factor, np.linalg.inv(factor), share, height)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(subjects, count, parameters)."""
        subjects, _, parameters = self.mean.shape
        stretch = np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (subjects, count, 1)))
        standard = stretch * rng.standard_normal((subjects, count, parameters))
        return _placed(self, rng.random((subjects, count)), standard)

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
            mixture = Mixture.of(mixture.mean + shift, covariance, counts + 1e-9, self.share > 0)
        return mixture, weights.mean(axis=1)


@jit
def _placed(mixture: Mixture, uniforms: np.ndarray, standard: np.ndarray) -> np.ndarray:
    points = np.empty_like(standard)
    for subject in range(len(points)):
        for index, uniform in enumerate(uniforms[subject]):
            component = category_at(mixture.share[subject], uniform)
            for row in range(points.shape[2]):
                value = mixture.mean[subject, component, row]
                for column in range(row + 1):
                    value += mixture.factor[subject, component, row, column] * standard[subject, index, column]
                points[subject, index, row] = value
    return points


@jit(forceinline=True)
def _densities(mixture: Mixture, subject: int, point: np.ndarray, out: np.ndarray) -> float:
    """Fill `out` with each component's part of the density at a point. Returns their sum."""
    total = 0.0
    for component in range(len(out)):
        out[component] = 0.0
        if not mixture.share[subject, component] > 0:
            continue
        squared_distance = 0.0
        for row in range(len(point)):
            standard = 0.0
            for column in range(row + 1):
                distance = point[column] - mixture.mean[subject, component, column]
                standard += mixture.whitening[subject, component, row, column] * distance
            squared_distance += standard * standard
        falloff = math.sqrt(FREEDOM / (FREEDOM + squared_distance)) ** (FREEDOM + len(point))
        out[component] = mixture.height[subject, component] * falloff
        total += out[component]
    return total


@jit
def _log_density(mixture: Mixture, points: np.ndarray) -> np.ndarray:
    result, parts = np.empty(points.shape[:2]), np.empty(mixture.mean.shape[1])
    for subject in range(len(points)):
        for index in range(points.shape[1]):
            result[subject, index] = math.log(_densities(mixture, subject, points[subject, index], parts))
    return result


@jit
def _moments(mixture: Mixture, points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each component's weighted sums of 1, of the distance from its mean, and of that distance's outer product."""
    counts, shifts = np.zeros(mixture.share.shape), np.zeros(mixture.mean.shape)
    scatter = np.zeros(mixture.factor.shape)
    distance, parts = np.empty(points.shape[2]), np.empty(mixture.mean.shape[1])
    for subject in range(len(points)):
        for index, point in enumerate(points[subject]):
            density = _densities(mixture, subject, point, parts)
            for component, part in enumerate(parts):
                weight = weights[subject, index] * part / density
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
