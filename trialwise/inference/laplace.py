"""A quick Normal approximation of the posterior, which tells the sampler its coordinates.

Newton steps on the effects alternate with updates of the group sds, which maximise their marginal posterior: the
joint maximum would put every sd at zero.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from trialwise.inference.curvature import Curvature, covariance_root
from trialwise.inference.objective import Objective
from trialwise.models.design import Design

MOST_ITERATIONS = 40
MOST_IN_A_SEQUENCE = 48  # a block with more effects than this in one sequence has only its widest in the Hessian


@dataclass(frozen=True)
class Coordinates:
    """For standard x, shift = root @ x. An effect with its own prior is centre + shift.

    One with an sd σ is r·centre + √r·shift, where r = ρ/(known·ρ + 1 − known) and ρ = (σ/sd)². That is how the mean and
    variance of a Normal offset follow σ: centred where the data fix it (known = 1), non-centred where they do not.
    """

    centre: np.ndarray
    root: Any
    known: np.ndarray
    sd: np.ndarray


def starting_effects(objective: Objective, rng: np.random.Generator) -> np.ndarray:
    design = objective.design
    effects = np.zeros(design.size)
    given = design.model.starting_values(objective.trials, rng)
    for name, block in design.blocks.items():
        if block.prior:
            with np.errstate(all="ignore"):
                start = block.link(given[name]) if name in given else np.nan
            effects[block.span] = block.prior.centre if np.isnan(start) else np.clip(start, *_range(block.link.name))
    return effects


def _range(link: str) -> tuple[float, float]:
    return {"logit": (-8.0, 8.0), "log": (-300.0, 300.0), "none": (-np.inf, np.inf)}[link]


class Laplace:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.design = objective, objective.design
        self.grouped = objective.scale_cell >= 0
        # The intercept of each sd. Like the correlations, these are left out of the Newton steps.
        scales = objective.matrix[np.maximum(objective.scale_cell, 0)]
        lowest = np.minimum.reduceat(np.append(scales.indices, self.design.size), scales.indptr[:-1])
        self.governor = np.where(self.grouped & (np.diff(scales.indptr) > 0), lowest, -1)
        self.curvature = Curvature(objective, np.flatnonzero(self._included()))
        reach, included = self.curvature.reach, self.curvature.included
        self.order = np.lexsort((reach, ~self.grouped[included]))
        self.moved = included[self.order]

    def _included(self) -> np.ndarray:
        included = np.ones(self.design.size, bool)
        included[self.governor[self.governor >= 0]] = False
        sequences = self.design.model.sequences(self.design.trials)
        for block in self.design.blocks.values():
            if block.kind == "correlation":
                included[block.span] = False
            elif block.kind == "path":
                included[block.span] = block.trials_each >= max(sequences.lengths.max() / MOST_IN_A_SEQUENCE * 2, 12)
            elif block.kind == "group" and block.parameter in self.design.per_trial:
                included[block.span] = _most_in_a_sequence(self.design, block) <= 4 * MOST_IN_A_SEQUENCE
        return included

    def _prior(self, effects: np.ndarray, sd: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log prior with the sds held still, its gradient, and a positive curvature."""
        value = -0.5 * np.sum((effects / sd)[self.grouped] ** 2)
        gradient, curvature = -effects / sd**2, 1 / sd**2
        for block in self.design.blocks.values():
            if block.prior:
                step = 1e-3 * block.prior.scale
                low, middle, high = block.prior.log_density(effects[block.span] + step * np.arange(-1, 2)[:, None])
                value += middle.sum()
                gradient[block.span] = (high - low) / (2 * step)
                curvature[block.span] = np.fmax((2 * middle - low - high) / step**2, 1 / block.prior.scale**2)
        return value, gradient, curvature

    def _sds(self, effects: np.ndarray) -> np.ndarray:
        sd = np.where(self.grouped, self.objective.cells(effects)[0][self.objective.scale_cell], 0.3)
        for block in self.design.blocks.values():
            if block.prior:
                sd[block.span] = block.prior.scale
        return sd

    def __call__(self, effects: np.ndarray, search: bool = True) -> Coordinates:
        """The approximation at the optimum found from these effects, or with `search` off, right at them."""
        effects, moved = effects.copy(), self.moved
        with np.errstate(all="ignore"):
            totals, by_slot = self.objective.by_slot(effects)
            for iteration in range(MOST_ITERATIONS):
                sd = self._sds(effects)
                prior, gradient, curvature = self._prior(effects, sd)
                precision = self.curvature(effects, by_slot, sd)[self.order][:, self.order]
                root = covariance_root(precision + sparse.diags_array(curvature[moved]))
                known = np.zeros(len(effects))
                variance = root.power(2) @ self.grouped[moved].astype(float)
                known[moved] = np.clip(1 - variance / sd[moved] ** 2, 0, 1 - 1e-9) * self.grouped[moved]
                updated, widths = self._update_sds(effects, sd, known)
                gradient = np.nan_to_num(gradient + self.objective.by_effect(by_slot), posinf=0, neginf=0)[moved]
                step = root @ (gradient @ root)
                settled = step @ gradient < 0.02 * len(moved) and (np.abs(updated - effects) < 0.3 * widths).all()
                if settled or not search or iteration == MOST_ITERATIONS - 1:
                    break
                step /= (
                    np.maximum(np.abs(step) / (2 * sd[moved]), 1)
                    if iteration % 2
                    else max(1, *np.abs(step / sd[moved]) / 2)
                )
                for share in 0.4 ** np.arange(8):
                    trial = effects.copy()
                    trial[moved] += share * step
                    outcome = self.objective.by_slot(trial)
                    if outcome[0].sum() + self._prior(trial, sd)[0] > totals.sum() + prior:
                        effects, (totals, by_slot) = trial, outcome
                        break
                if iteration >= 2:
                    effects = self._update_sds(effects, sd, known)[0]
        widths[moved] = 0
        placed = root.tocoo()
        root = sparse.csr_array((placed.data, (moved[placed.row], moved[placed.col])), shape=(len(sd), len(sd)))
        return Coordinates(effects, (root + sparse.diags_array(widths)).tocsr(), known, sd)

    def _update_sds(self, effects: np.ndarray, sd: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sd at its posterior mean, taking every offset as one noisy measurement; and each effect's width."""
        effects, widths, shifts = effects.copy(), sd.copy(), np.linspace(-3, 3, 241)
        for block in self.design.blocks.values():
            members = (self.governor == block.span.start) & (known > 1e-6)
            if not (block.prior and (self.governor == block.span.start).any()):
                continue
            here, grid = effects[block.span.start], effects[block.span.start] + shifts
            ratio = (block.link.inverse(grid) / block.link.inverse(here))[:, None] ** 2
            variance = ratio * known[members] + 1 - known[members]
            evidence = (effects[members] / sd[members]) ** 2 / known[members] / variance + np.log(variance)
            log_density = block.prior.log_density(grid) - 0.5 * evidence.sum(axis=1)
            weights = np.exp(log_density - log_density.max())
            mean = np.average(grid, weights=weights)
            effects[block.span] = mean
            widths[block.span] = np.sqrt(np.average((grid - mean) ** 2, weights=weights) + 1e-4)
        return effects, widths


def _most_in_a_sequence(design: Design, block: Any) -> int:
    predictor = design.predictors[block.parameter]
    touched = predictor.matrix[:, block.span][predictor.cell].tocoo()
    pairs = np.unique(design.trials.session[touched.row].astype(np.int64) * block.size + touched.col)
    return int(np.bincount(pairs // block.size).max(initial=0))
