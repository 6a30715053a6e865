"""Where each subject may jump to: a fresh point from a fitted mixture, or the same place in another of its modes.

Both kinds give `candidates`: points for each subject, (subjects, points, parameters moved), its own first, and their
log weights before the likelihood and the prior.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from trialwise.inference.density.laplace import BARELY_KNOWN
from trialwise.inference.nuts.mixture import FREEDOM, Mixture
from trialwise.inference.nuts.subject_modes import Modes, Subjects
from trialwise.inference.optimise.newton import times
from trialwise.models.categories import draw_categories

FRESH_POINTS, FRESH_POINTS_IF_EXPENSIVE = 8, 4
CANDIDATES = 12  # modes tried for each subject, its present one among them
SPARE_WEIGHT, WIDENING = 0.2, 2.0  # of the components that may grow to cover what the modes leave out
FAR_OUT = 1.0  # sds of the population
# Effective draws a proposal, for all but the worst tenth of the subjects. Real bandit cohorts have 0.3 and more.
LEAST_EFFICIENCY = 0.15


class FreshPoints:
    """Nearly independent draws of each subject, where the mixture fits well: with up to about ten parameters."""

    @np.errstate(all="ignore")
    def __init__(self, modes: Modes, subjects: Subjects, rng: np.random.Generator) -> None:
        posteriors = modes.posteriors
        self.count = FRESH_POINTS_IF_EXPENSIVE if subjects.objective.is_expensive else FRESH_POINTS
        inverse_root = np.linalg.inv(modes.root)
        covariance = inverse_root @ inverse_root.swapaxes(-1, -2)
        known = 1 - (np.diagonal(covariance[:, 0], axis1=1, axis2=2) / posteriors.sd**2).mean(axis=0)
        # An offset that the data hardly touch must follow its sd, which trajectories do better.
        self.moved = moved = np.flatnonzero(known >= min(BARELY_KNOWN, known.max()))

        def log_posterior(points: np.ndarray) -> np.ndarray:
            return subjects.log_likelihoods(posteriors.effects, moved, points) + posteriors.log_prior(points, moved)

        # The components: each subject's modes, a widened copy of its highest, the population, and a plateau.
        mean, covariance = modes.peak[..., moved], covariance[..., moved[:, None], moved]
        centre, sd = posteriors.mean[moved], posteriors.sd[moved]
        spares = [
            (mean[:, 0], WIDENING**2 * covariance[:, 0]),
            (np.broadcast_to(centre, mean[:, 0].shape), np.broadcast_to(np.diag(sd**2), covariance[:, 0].shape)),
            _plateau(mean[:, 0], covariance[:, 0], centre, sd, log_posterior),
        ]
        spare_means, spare_covariances = (np.stack(each, axis=1) for each in zip(*spares, strict=True))
        weight = np.column_stack([softmax(modes.log_weight, axis=1), np.full((len(mean), len(spares)), SPARE_WEIGHT)])
        first = Mixture.of(
            np.hstack([mean, spare_means]), np.hstack([covariance, spare_covariances]), weight, weight > 0
        )
        self.mixture, efficiency = first.refitted(log_posterior, rng)
        self.are_efficient = bool(np.quantile(efficiency, 0.1) >= LEAST_EFFICIENCY)

    def candidates(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        points = np.concatenate([values[:, None], self.mixture.draw(self.count, rng)], axis=1)
        return points, -self.mixture.log_density(points)


def _plateau(
    peak: np.ndarray,
    covariance: np.ndarray,
    centre: np.ndarray,
    sd: np.ndarray,
    log_posterior: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of a component for where one parameter has ceased to matter, as a rate does near 1.

    Each parameter in turn is set far out in the population. The plateau is where the peak least foretells the result.
    """
    parameters = np.tile(np.arange(len(sd)), 2)
    is_set = parameters[:, None] == np.arange(len(sd))
    probes = np.where(is_set, centre + FAR_OUT * np.repeat([-1, 1], len(sd))[:, None] * sd, peak[:, None])
    distances = np.einsum("spi,sij,spj->sp", probes - peak[:, None], np.linalg.inv(covariance), probes - peak[:, None])
    best = np.argmax(log_posterior(probes) + (FREEDOM + len(sd)) / 2 * np.log1p(distances / FREEDOM), axis=1)
    held = ~is_set[best]
    of_others = WIDENING**2 * covariance * held[:, :, None] * held[:, None]
    return probes[np.arange(len(peak)), best], of_others + np.diag(sd**2) * is_set[best][:, None]


class OtherModes:
    """Keeping the place cancels much of the error of the modes' Normals, so it serves with many parameters too."""

    def __init__(self, modes: Modes) -> None:
        self.modes = modes
        self.moved = np.arange(modes.peak.shape[-1])
        self.inverse_root = np.linalg.inv(modes.root)
        self.count = min(CANDIDATES, modes.log_density.shape[1])
        # Each mode has a stretch of the line from 0 to `count`, as long as its chance of being a candidate.
        self.chances = _chances(modes.log_weight / 2, self.count)
        self.ends = self.chances.cumsum(axis=1)
        self.log_weight = modes.log_weight - np.log(self.chances.clip(1e-300))

    def _places(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (subjects, points, parameters): the place within each mode, and each mode's log density."""
        places = (values[:, None] - self.modes.peak[:, :, None]) @ self.modes.root.swapaxes(-1, -2)
        return places, self.modes.log_density[..., None] - 0.5 * np.einsum("smpd,smpd->smp", places, places)

    def candidates(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        everyone = np.arange(len(values))[:, None]
        places, log_densities = self._places(values[:, None])
        present = draw_categories(softmax(log_densities[..., 0], axis=1), rng)[:, None]
        place = places[everyone, present, 0]

        # A systematic sample through the present mode, which would be as likely through any other that it holds.
        first = self.ends[everyone, present] - rng.random(present.shape) * self.chances[everyone, present]
        marks = (first + np.arange(self.count)) % self.count
        picked = (self.ends[:, None, :-1] <= marks[..., None]).sum(axis=-1)
        exists = marks < self.ends[:, -1:]  # a subject may have fewer modes than there are candidates
        points = self.modes.peak[everyone, picked] + times(self.inverse_root[everyone, picked], place)
        points[:, 0] = values

        _, log_densities = self._places(points)
        largest = log_densities.max(axis=1)
        log_mixture = largest + np.log(np.exp(log_densities - largest[:, None]).sum(axis=1))
        return points, np.where(exists, self.log_weight[everyone, picked] - log_mixture, -np.inf)


def _chances(log_weight: np.ndarray, count: int) -> np.ndarray:
    """Of being among `count` that are picked: in proportion to the weight, but at most 1."""
    weight = np.exp(log_weight - log_weight.max(axis=1, keepdims=True))
    certain = np.zeros(weight.shape, bool)
    for _ in range(count + 1):
        open_places = count - certain.sum(axis=1, keepdims=True)
        open_weight = (weight * ~certain).sum(axis=1, keepdims=True).clip(1e-300)
        chances = np.where(certain, 1.0, open_places * weight / open_weight)
        certain |= chances >= 1
    return chances
