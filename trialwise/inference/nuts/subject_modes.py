"""Where one subject's data can be explained in several ways: the modes of each subject's posterior.

Given the population, subjects are independent, so each evaluation of the likelihood serves all of them at once.
"""

from typing import Any

import numpy as np

from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design

STARTS, CLIMBING_STEPS, MOST_MODES = 160, 80, 32
FAINTEST = 20.0  # nats below a subject's best mode
SAME_MODE = 4.0  # a squared distance, in sds


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def independent_subjects(design: Design) -> bool:
    """Whether there are subjects, and they are independent given the population."""
    has_subjects = any(name.endswith(":offset(subject)") for name in design.blocks)
    return has_subjects and not design.paths and not design.correlated


class Subjects:
    """Each subject's values on the link scale, (subjects, parameters), within a vector of effects."""

    def __init__(self, objective: Objective) -> None:
        self.objective, design = objective, objective.design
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
        return self.centring @ effects, self.objective.cells(effects)[0][self.sd_cells]

    def values(self, effects: np.ndarray) -> np.ndarray:
        return effects[self.offsets] + self.centring @ effects

    def placed(self, effects: np.ndarray, values: np.ndarray) -> np.ndarray:
        effects = effects.copy()
        effects[self.offsets] = values - self.centring @ effects
        return effects

    def likelihood(self, effects: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals, by_slot = self.objective.by_slot(self.placed(effects, values))
        by_subject = np.bincount(self.owner, totals, len(values))
        return np.where(np.isnan(by_subject), -np.inf, by_subject), self.objective.by_effect(by_slot)[self.offsets]

    def curvature(self, effects: np.ndarray, values: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Of the likelihood, by differences of its gradient; never negative."""
        gradient = self.likelihood(effects, values)[1]
        columns = [(gradient - self.likelihood(effects, values + step)[1]) * sd / 1e-5 for step in np.diag(1e-5 * sd)]
        scaled = np.nan_to_num(np.stack(columns, axis=1))
        sizes, axes = np.linalg.eigh((scaled + scaled.swapaxes(1, 2)) / 2)
        return (axes * sizes.clip(0)[:, None]) @ axes.swapaxes(1, 2) / sd / sd[:, None]


def _climb(target: Any, values: np.ndarray, inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """BFGS for all subjects in step, from this inverse curvature. A subject that falls shortens its own stride."""
    (log_density, gradient), stride = target(values), np.ones((len(values), 1))
    for _ in range(CLIMBING_STEPS):
        step = stride * times(inverse, gradient)
        if not ((step * gradient).sum(axis=1) > 1e-3).any():
            break
        new_log_density, new_gradient = target(values + step)
        rose, change = (new_log_density > log_density)[:, None], np.nan_to_num(gradient - new_gradient)
        bend = (step * change).sum(axis=1, keepdims=True)
        share = ((rose & (bend > 1e-12)) / bend.clip(1e-12))[..., None]
        turn = np.eye(step.shape[1]) - share * step[..., None] * change[:, None]
        inverse = turn @ inverse @ turn.swapaxes(1, 2) + share * step[..., None] * step[:, None]
        values, gradient = np.where(rose, values + step, values), np.where(rose, new_gradient, gradient)
        log_density, stride = (
            np.where(rose[:, 0], new_log_density, log_density),
            np.where(rose, np.minimum(2 * stride, 1), stride / 4),
        )
    return values, log_density


class Modes:
    """Each subject's posterior as a mixture of Normals: `peak`, `root` of the precision and `log_weight`, all with
    leading axes (subjects, modes). A subject with fewer modes has weights of -inf.

    They are found by climbing from earlier draws of the effects, (draws, size), and from their population. A subject
    far from the rest would widen their sd, so the prior here is a Student's t, with heavier tails the fewer they are.
    """

    @np.errstate(all="ignore")
    def __init__(self, objective: Objective, draws: np.ndarray, rng: np.random.Generator) -> None:
        self.subjects = subjects = Subjects(objective)
        effects, picked = draws.mean(axis=0), draws[rng.integers(len(draws), size=STARTS // 4)]
        mean, sd = subjects.centring @ effects, np.mean([subjects.population(each)[1] for each in picked], axis=0)
        everyone, freedom = np.arange(len(subjects.offsets)), max(len(subjects.offsets) / 3, 2)

        def prior_precision(values: np.ndarray) -> np.ndarray:
            return (freedom + 1) / (freedom * sd**2 + (values - mean) ** 2)

        def log_density(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            log_likelihood, gradient = subjects.likelihood(effects, values)
            of_prior = prior_precision(values)
            log_prior = (freedom + 1) / 2 * np.log(of_prior).sum(axis=1)
            return log_likelihood + log_prior, gradient - of_prior * (values - mean)

        def precision(values: np.ndarray) -> np.ndarray:
            return subjects.curvature(effects, values, sd) + prior_precision(values)[:, None] * np.eye(len(sd))

        starts = [subjects.values(each) for each in picked]
        starts += [rng.normal(mean, wider * sd, starts[0].shape) for wider in np.linspace(1, 3, STARTS - len(starts))]
        inverse = np.linalg.inv(precision(starts[0]))
        peaks, log_densities = map(np.array, zip(*(_climb(log_density, each, inverse) for each in starts), strict=True))
        log_densities[~(log_densities >= log_densities.max(axis=0) - FAINTEST)] = -np.inf
        found: list[tuple[np.ndarray, ...]] = []
        while len(found) < MOST_MODES and np.isfinite(log_densities).any():
            best = log_densities.argmax(axis=0)
            root = np.linalg.cholesky(precision(peak := peaks[best, everyone]), upper=True)
            found.append((peak, root, log_densities[best, everyone]))
            log_densities[(times(root, peaks - peak) ** 2).sum(axis=-1) < SAME_MODE] = -np.inf
        self.peak, self.root, self.log_density = (np.stack(each, axis=1) for each in zip(*found, strict=True))
        self.log_weight = self.log_density - np.log(np.diagonal(self.root, axis1=-2, axis2=-1)).sum(axis=-1)

    def any_rival(self, nats: float) -> bool:
        """Whether some subject has a second mode within this much of its best."""
        return bool(((self.log_weight > self.log_weight.max(axis=1, keepdims=True) - nats).sum(axis=1) > 1).any())
