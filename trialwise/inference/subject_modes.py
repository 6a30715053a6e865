"""Where one subject's data can be explained in several ways, and jumps between those ways.

Given the population, subjects are independent, so each evaluation of the likelihood serves all of them at once.
A mode is kept as a quadratic approximation of its subject's log-likelihood. With the population of the moment
those make a mixture of Normals, and a jump carries a point to the same place in another of its components.
The Metropolis test makes the jump exact, however rough the approximation is.
"""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from trialwise.inference.objective import Objective

STARTS, CLIMBING_STEPS, MOST_MODES = 120, 60, 12
FAINTEST = 12.0  # nats below a subject's best mode


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


class Subjects:
    """Each subject's values on the link scale, (subjects, parameters), within a vector of effects."""

    def __init__(self, objective: Objective) -> None:
        self.objective, design = objective, objective.design
        own = [b for b in design.blocks.values() if b.kind == "group" and b.name.endswith(":offset(subject)")]
        self.offsets = np.array([np.arange(design.size)[block.span] for block in own]).T
        self.sd_cells = objective.scale_cell[self.offsets[0]]
        # Only its ratio to a reference gives a weight meaning, so values are taken against theirs.
        self.centring, references = np.zeros((len(own), design.size)), design.model.references(design.trials)
        for row, block in zip(self.centring, own, strict=True):
            row[design.blocks[block.parameter].span] = 1
            if block.parameter in references:
                row[design.blocks[references[block.parameter]].span] = -1
        self.owner = objective.trials.subject[objective.likelihood.total_rows]

    def population(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.centring @ effects, self.objective.cells(effects)[0][self.sd_cells]

    def placed(self, effects: np.ndarray, values: np.ndarray) -> np.ndarray:
        effects = effects.copy()
        effects[self.offsets] = values - self.centring @ effects
        return effects

    def likelihood(self, effects: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals, by_slot = self.objective.by_slot(self.placed(effects, values))
        levels = np.bincount(self.owner, totals, len(values))
        return np.where(np.isnan(levels), -np.inf, levels), self.objective.by_effect(by_slot)[self.offsets]

    def curvature(self, effects: np.ndarray, values: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Of the likelihood, by differences of its gradient; never negative."""
        slope = self.likelihood(effects, values)[1]
        columns = [(slope - self.likelihood(effects, values + step)[1]) * sd / 1e-5 for step in np.diag(1e-5 * sd)]
        scaled = np.nan_to_num(np.stack(columns, axis=1))
        sizes, axes = np.linalg.eigh((scaled + scaled.swapaxes(1, 2)) / 2)
        return (axes * sizes.clip(0)[:, None]) @ axes.swapaxes(1, 2) / sd / sd[:, None]


def _climb(height: Any, values: np.ndarray, inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """BFGS for all subjects in step, from this inverse curvature. A subject that falls shortens its own stride."""
    (level, slope), stride = height(values), np.ones((len(values), 1))
    for _ in range(CLIMBING_STEPS):
        step = stride * _times(inverse, slope)
        if not ((step * slope).sum(axis=1) > 1e-3).any():
            break
        new_level, new_slope = height(values + step)
        rose, change = (new_level > level)[:, None], np.nan_to_num(slope - new_slope)
        bend = (step * change).sum(axis=1, keepdims=True)
        share = ((rose & (bend > 1e-12)) / bend.clip(1e-12))[..., None]
        turn = np.eye(step.shape[1]) - share * step[..., None] * change[:, None]
        inverse = turn @ inverse @ turn.swapaxes(1, 2) + share * step[..., None] * step[:, None]
        values, slope = np.where(rose, values + step, values), np.where(rose, new_slope, slope)
        level, stride = np.where(rose[:, 0], new_level, level), np.where(rose, np.minimum(2 * stride, 1), stride / 4)
    return values, level


class Modes:
    """Found by climbing from earlier draws of the effects, (draws, size), and from their population."""

    def __init__(self, objective: Objective, draws: np.ndarray, rng: np.random.Generator) -> None:
        self.subjects = subjects = Subjects(objective)
        effects, picked = draws.mean(axis=0), draws[rng.integers(len(draws), size=STARTS // 3)]
        mean, sd = subjects.centring @ effects, np.mean([subjects.population(each)[1] for each in picked], axis=0)

        def height(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            level, slope = subjects.likelihood(effects, values)
            return level - 0.5 * (((values - mean) / sd) ** 2).sum(axis=1), slope - (values - mean) / sd**2

        starts = [each[subjects.offsets] + subjects.centring @ each for each in picked]
        precision = subjects.curvature(effects, starts[0], sd) + np.diag(sd**-2)
        starts += list(rng.normal(mean, sd, (STARTS - len(starts), *subjects.offsets.shape)))
        inverse = np.linalg.inv(precision)
        peaks, levels = (
            np.array(each) for each in zip(*(_climb(height, each, inverse) for each in starts), strict=True)
        )
        levels[levels < levels.max(axis=0) - FAINTEST] = -np.inf
        found: list[tuple[np.ndarray, ...]] = []
        everyone = np.arange(len(subjects.offsets))
        while len(found) < MOST_MODES and np.isfinite(levels).any():
            best = levels.argmax(axis=0)
            peak, exists = peaks[best, everyone], np.isfinite(levels[best, everyone])
            (level, slope), curvature = subjects.likelihood(effects, peak), subjects.curvature(effects, peak, sd)
            found.append((peak, np.where(exists, level, -np.inf), np.nan_to_num(slope), curvature))
            levels[((peaks - peak) * _times(curvature + np.diag(sd**-2), peaks - peak)).sum(axis=-1) < 4] = -np.inf
        # Only subjects with several modes jump. Arrays are (those subjects, modes, ...).
        self.jumping = np.flatnonzero(np.sum([np.isfinite(each[1]) for each in found], axis=0) > 1)
        self.peak, self.level, self.slope, self.curvature = (
            np.stack(each, axis=1)[self.jumping] for each in zip(*found, strict=True)
        )

    def jump(self, effects: np.ndarray, tries: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """The effects after some proposals to each subject, and how many were taken."""
        subjects, jumping, everyone = self.subjects, self.jumping, np.arange(len(self.jumping))
        if not len(jumping):
            return effects, 0
        mean, sd = subjects.population(effects)
        precision, away = self.curvature + np.diag(sd**-2), (mean - self.peak) / sd
        root, pull = np.linalg.cholesky(precision).swapaxes(-1, -2), self.slope + away / sd
        shift = np.linalg.solve(precision, pull[..., None])[..., 0]
        sharpness = np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
        weight = self.level + 0.5 * (pull * shift - away**2).sum(axis=-1) - sharpness
        weight = np.where(
            np.isfinite(weight), np.maximum(weight - weight.max(axis=1, keepdims=True), -FAINTEST), -np.inf
        )
        others = np.where(np.eye(weight.shape[1], dtype=bool), -np.inf, weight[:, None])
        rest = logsumexp(others, axis=-1)  # a proposal is for any mode but the present one

        def assessed(values: np.ndarray) -> list[np.ndarray]:
            """The place in each component, each one's density, and the log ratio of the posterior to the mixture."""
            place = _times(root, values[jumping, None] - self.peak - shift)
            density = weight + sharpness - 0.5 * (place**2).sum(axis=-1)
            height = subjects.likelihood(effects, values)[0] - 0.5 * (((values - mean) / sd) ** 2).sum(axis=1)
            return [place, density, height[jumping] - np.logaddexp.reduce(density, axis=1)]

        values, taken = effects[subjects.offsets] + mean, 0
        present = assessed(values)
        for _ in range(tries):
            here = (present[1] + rng.gumbel(size=weight.shape)).argmax(axis=1)
            there = (others[everyone, here] + rng.gumbel(size=weight.shape)).argmax(axis=1)
            proposal = values.copy()
            proposal[jumping] = (self.peak + shift)[everyone, there]
            proposal[jumping] += np.linalg.solve(root[everyone, there], present[0][everyone, here, :, None])[..., 0]
            proposed = assessed(proposal)
            ratio = proposed[2] - present[2] + rest[everyone, here] - rest[everyone, there]
            accepted = -rng.exponential(size=len(ratio)) < ratio
            values[jumping[accepted]], taken = proposal[jumping[accepted]], taken + int(accepted.sum())
            for old, new in zip(present, proposed, strict=True):
                old[accepted] = new[accepted]
        return subjects.placed(effects, values), taken
