"""Where one subject's data can be explained in several ways: the modes of each subject's posterior.

Given the population, subjects are independent, so each evaluation of the likelihood serves all of them at once.
"""

import functools
from typing import Any

import numpy as np

from trialwise.inference.objective import Objective
from trialwise.inference.optimise.newton import climb, measured_curvature, times
from trialwise.parameters.design import Design

# A quarter of the starts are earlier draws, and the rest are from the population, made up to three times as wide.
FEWEST_STARTS, MOST_STARTS = 24, 160
CLIMBS = 8000  # of all subjects: the more they are, the less a rare mode of one can move the population
SEARCH_WORK = 5e9  # the same for an expensive likelihood: its `work`, times the starts
MOST_ITERATIONS = 50
GAIN_TOLERANCE = 1e-3
MOST_MODES = 32
FAINTEST = 20.0  # nats below a subject's best mode
HIGHER = 1.0  # nats, well past where a climb stops
SAME_MODE = 4.0  # a squared distance, in sds


def independent_subjects(design: Design) -> bool:
    """Whether there are subjects, and they are independent given the population."""
    has_subjects = any(name.endswith(":offset(subject)") for name in design.blocks)
    return has_subjects and not design.paths and not design.correlated


def only_subjects_vary(design: Design) -> bool:
    """Whether each offset is a subject's own value of a parameter, so that jumps move them all."""
    groups = (name for name, block in design.blocks.items() if block.kind == "group")
    return independent_subjects(design) and all(name.endswith(":offset(subject)") for name in groups)


class Subjects:
    """Each subject's values on the link scale, (subjects, parameters), within a vector of effects."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        design = objective.design
        own = [b for b in design.blocks.values() if b.kind == "group" and b.name.endswith(":offset(subject)")]
        self.offsets = np.array([np.arange(design.size)[block.span] for block in own]).T
        self.centres = np.array([design.blocks[block.parameter].span.start for block in own])
        self.sds = np.array([design.blocks[str(block.scale)].span.start for block in own])
        self.sd_cells = objective.scale_cell[self.offsets[0]]
        # Only its ratio to a reference gives a weight meaning, so values are taken against theirs.
        self.centring = (self.centres[:, None] == np.arange(design.size)).astype(float)
        references = design.model.references(design.trials)
        for row, block in zip(self.centring, own, strict=True):
            if block.parameter in references:
                row[design.blocks[references[block.parameter]].span] = -1
        self.owner = objective.trials.subject[objective.likelihood.total_rows]

    def population(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sd of each parameter's values."""
        return self.centring @ effects, self.objective.cells(effects)[0][self.sd_cells]

    def values(self, effects: np.ndarray) -> np.ndarray:
        return effects[self.offsets] + self.centring @ effects

    def placed(self, effects: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The effects, with the offsets that give these values."""
        effects = effects.copy()
        effects[self.offsets] = values - self.centring @ effects
        return effects

    def likelihood(self, effects: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's log-likelihood, and its gradient."""
        totals, by_slot = self.objective.by_slot(self.placed(effects, values))
        return self._by_subject(totals), self.objective.by_effect(by_slot)[self.offsets]

    def log_likelihoods(self, effects: np.ndarray, moved: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Of each subject at each of its points, (subjects, points, moved). Other parameters stay as in `effects`."""
        objective, values = self.objective, self.values(effects)
        result = np.empty(points.shape[:2])
        for index in range(points.shape[1]):
            values[:, moved] = points[:, index]
            cells = objective.cells(self.placed(effects, values))[0]
            result[:, index] = self._by_subject(objective.likelihood.totals(cells[objective.slot_cell]))
        return result

    def _by_subject(self, totals: np.ndarray) -> np.ndarray:
        by_subject = np.bincount(self.owner, totals, len(self.offsets))
        return np.where(np.isnan(by_subject), -np.inf, by_subject)


class _SubjectPosteriors:
    """Each subject's log posterior given a typical population.

    A subject far from the rest would widen their sd, so the prior is a Student's t, with heavier tails the fewer
    they are.
    """

    def __init__(self, subjects: Subjects, effects: np.ndarray, sd: np.ndarray) -> None:
        self.effects = effects
        self.likelihood = functools.partial(subjects.likelihood, effects)
        self.mean, self.sd = subjects.centring @ effects, sd
        self.freedom = max(len(subjects.offsets) / 3, 2)

    def _prior_precision(self, values: np.ndarray, which: Any = ...) -> np.ndarray:
        return (self.freedom + 1) / (self.freedom * self.sd[which] ** 2 + (values - self.mean[which]) ** 2)

    def log_prior(self, values: np.ndarray, which: Any = ...) -> np.ndarray:
        """`which` are the parameters along the last axis."""
        return (self.freedom + 1) / 2 * np.log(self._prior_precision(values, which)).sum(axis=-1)

    def __call__(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_likelihood, gradient = self.likelihood(values)
        return log_likelihood + self.log_prior(values), gradient - self._prior_precision(values) * (values - self.mean)

    def precision(self, values: np.ndarray) -> np.ndarray:
        """The prior's, and the likelihood's curvature wherever that is positive."""
        sizes, axes = np.linalg.eigh(measured_curvature(self.likelihood, values, self.likelihood(values)[1], self.sd))
        of_likelihood = (axes * sizes.clip(0)[:, None]) @ axes.swapaxes(1, 2) / np.outer(self.sd, self.sd)
        return of_likelihood + self._prior_precision(values)[:, None] * np.eye(len(self.sd))


class Modes:
    """Each subject's posterior as a mixture of Normals: `peak`, `root` of the precision and `log_weight`, all with
    leading axes (subjects, modes). A subject with fewer modes has weights of -inf.

    They are found by climbing from earlier draws of the effects, (draws, size), and from their population. A `rough`
    copy of the objective serves the climbs, but not the curvature.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, objective: Objective, draws: np.ndarray, rng: np.random.Generator, rough: Objective | None = None
    ) -> None:
        subjects = Subjects(objective)
        affordable = min(CLIMBS / len(subjects.offsets), SEARCH_WORK / max(objective.likelihood.work, 1))
        count = int(np.clip(affordable, FEWEST_STARTS, MOST_STARTS))
        picked = draws[rng.integers(len(draws), size=count // 4)]
        sd = np.mean([subjects.population(each)[1] for each in picked], axis=0)
        self.posteriors = posteriors = _SubjectPosteriors(subjects, draws.mean(axis=0), sd)

        starts = [subjects.values(each) for each in picked]
        for widening in np.linspace(1, 3, count - len(picked)):
            starts.append(rng.normal(posteriors.mean, widening * sd, subjects.offsets.shape))
        guess = posteriors.precision(starts[0]) * np.outer(sd, sd)
        target = _SubjectPosteriors(Subjects(rough), posteriors.effects, sd) if rough else posteriors
        maxima = [
            climb(target, start, sd, tolerance=GAIN_TOLERANCE, iterations=MOST_ITERATIONS, guess=guess)
            for start in starts
        ]
        peaks = np.array([each.points for each in maxima])
        remaining = np.array([each.log_density for each in maxima])
        # How far the mode that the draws are in lies below the best.
        self.shortfall = np.nanmax(remaining, axis=0) - np.nanmedian(remaining[: len(picked)], axis=0)
        remaining[~(remaining >= remaining.max(axis=0) - FAINTEST)] = -np.inf

        # Take each subject's highest peak that remains, and strike out those that are the same mode.
        everyone = np.arange(len(subjects.offsets))
        found: list[tuple[np.ndarray, ...]] = []
        while len(found) < MOST_MODES and np.isfinite(remaining).any():
            best = remaining.argmax(axis=0)
            peak = peaks[best, everyone]
            root = np.linalg.cholesky(posteriors.precision(peak), upper=True)
            found.append((peak, root, remaining[best, everyone]))
            squared_distance = (times(root, peaks - peak) ** 2).sum(axis=-1)
            remaining[squared_distance < SAME_MODE] = -np.inf
        self.peak, self.root, self.log_density = (np.stack(each, axis=1) for each in zip(*found, strict=True))
        self.log_weight = self.log_density - np.log(np.diagonal(self.root, axis1=-2, axis2=-1)).sum(axis=-1)

    def any_rival(self, nats: float) -> bool:
        """Whether some subject has a second mode within this much of its best, or a higher one than the draws' own."""
        near_best = self.log_weight > self.log_weight.max(axis=1, keepdims=True) - nats
        return bool((near_best.sum(axis=1) > 1).any() or (self.shortfall > HIGHER).any())
