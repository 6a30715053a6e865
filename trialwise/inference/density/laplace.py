"""A quick Normal approximation of the posterior, which tells the sampler its coordinates.

Newton steps on the effects alternate with updates of the group sds, which maximise their marginal posterior: the
joint maximum would put every sd at zero. An update takes the offsets for the peak given their sd, so they climb to it
first. Otherwise an offset that overshot widens its sd, which lets it go further still.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from trialwise.inference.chains import thinned
from trialwise.inference.density.curvature import Curvature, Factors
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design

MOST_SD_UPDATES = 12
MOST_NEWTON_STEPS = 12  # between two updates of the sds
LARGEST_SD_STEP = 0.7  # on the link scale
SETTLED = 0.01  # the squared distance to the peak, in posterior sds, for each effect
SECANT_ROUNDS = 3
AVERAGED = 24  # draws over which the curvature is averaged
BARELY_KNOWN = 0.1
# The warp is ln(softplus(1 + WARP_RATE·shift) / WARP_DIVISOR), which is the identity near zero.
WARP_DIVISOR = math.log1p(math.e)
WARP_RATE = WARP_DIVISOR * (1 + 1 / math.e)
MOST_IN_A_SEQUENCE = 48  # a block with more effects than this in one sequence has only its widest in the Hessian


@dataclass(frozen=True)
class Coordinates:
    """Effects from standard x, one after another in `order`, the population first:

        effect = r·(centre + regression @ (effects − centre)) + √r·width·x

    For an effect with an sd σ, r = ρ/(known·ρ + 1 − known) with ρ = (σ/sd)²; for the others r = 1. That is how the mean
    and variance of a Normal offset follow σ: centred where the data fix it (known = 1), non-centred where they do not.

    The log of an sd has a long tail toward zero and a cliff on the other side, so there x is `warped` first.
    """

    order: np.ndarray
    centre: np.ndarray
    regression: Any
    width: np.ndarray
    known: np.ndarray
    sd: np.ndarray
    warped: np.ndarray

    @classmethod
    def without_fit(cls, objective: Objective) -> "Coordinates":
        """The effects themselves, but offsets centred only as far as their trials are likely to fix them."""
        design = objective.design
        known, typical, zeros = np.zeros((3, design.size))
        for block in design.blocks.values():
            known[block.span], typical[block.span] = block.centring, block.prior.centre if block.prior else 0
        sd, regression = objective.cells(typical)[0][objective.scale_cell], sparse.csr_array((design.size, design.size))
        return cls(np.arange(design.size), zeros, regression, zeros + 1, known, sd, zeros.astype(bool))

    def position(self, objective: Objective, effects: np.ndarray) -> np.ndarray:
        """The x that gives these effects."""
        cell = objective.scale_cell
        r = _response(np.where(cell < 0, 1.0, objective.cells(effects)[0][cell] / self.sd) ** 2, self.known)
        shift = (effects - r * (self.centre + self.regression @ (effects - self.centre))) / np.sqrt(r)
        softplus = WARP_DIVISOR * np.exp(shift[self.warped])
        shift[self.warped] = (softplus + np.log(-np.expm1(-softplus)) - 1) / WARP_RATE
        return shift / self.width


def _response(ratio: np.ndarray, known: np.ndarray) -> np.ndarray:
    return ratio / (known * ratio + 1 - known)


class Laplace:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.design = objective, objective.design
        self.grouped = objective.scale_cell >= 0
        # The intercept of each sd. Like the correlations, these are left out of the Newton steps.
        scales = objective.matrix[np.maximum(objective.scale_cell, 0)]
        lowest = np.minimum.reduceat(np.append(scales.indices, self.design.size), scales.indptr[:-1])
        self.governor = np.where(self.grouped & (np.diff(scales.indptr) > 0), lowest, -1)
        self.curvature = Curvature(objective, np.flatnonzero(self._included()))
        # From the population down: whole blocks, those whose effects reach furthest first, and paths last.
        included = self.curvature.included
        reach, block_reach, level = np.zeros((3, self.design.size))
        reach[included] = self.curvature.reach
        for block in self.design.blocks.values():
            block_reach[block.span] = reach[block.span].mean()
            level[block.span] = bool(block.scale) + (block.kind == "path")
        self.order = np.lexsort((-block_reach, level))
        self.moved = self.order[np.isin(self.order, included)][::-1]
        self.among_included = np.searchsorted(included, self.moved)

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
            elif block.kind == "contrast" and block.parameter in self.design.per_trial:
                # Any two levels may meet in a sequence, so each sequence's Hessian would span them all.
                included[block.span] = block.size <= MOST_IN_A_SEQUENCE
        return included

    def _prior(self, effects: np.ndarray, sd: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log prior with the sds held still, its gradient, and a positive precision."""
        value = -0.5 * np.sum((effects / sd)[self.grouped] ** 2)
        gradient, precision = -effects / sd**2, 1 / sd**2
        for block in self.design.blocks.values():
            if block.prior:
                step = 1e-3 * block.prior.scale
                low, middle, high = block.prior.log_density(effects[block.span] + step * np.arange(-1, 2)[:, None])
                value += middle.sum()
                gradient[block.span] = (high - low) / (2 * step)
                precision[block.span] = np.fmax((2 * middle - low - high) / step**2, 1 / block.prior.scale**2)
        return value, gradient, precision

    def _sds(self, effects: np.ndarray) -> np.ndarray:
        sd = np.where(self.grouped, self.objective.cells(effects)[0][self.objective.scale_cell], 0.3)
        for block in self.design.blocks.values():
            if block.prior:
                sd[block.span] = block.prior.scale
        return sd

    @np.errstate(all="ignore")
    def __call__(self, effects: np.ndarray) -> Coordinates:
        """The approximation at the optimum found from these effects."""
        limit, previous = np.full(len(effects), LARGEST_SD_STEP), np.zeros(len(effects))
        for _ in range(MOST_SD_UPDATES):
            sd = self._sds(effects)
            peak, factors, settled = self._climb(effects, sd)
            known = self._known_given_population(factors, sd)
            updated, widths = self._update_sds(peak, sd, known)
            change = updated - peak
            if settled and (np.abs(change) < 0.5 * widths).all():
                break
            # An sd that turns back has overshot.
            limit = np.where(change * previous < 0, limit / 2, limit)
            previous = np.clip(change, -limit, limit)
            effects = self._follow_sds(peak + previous, sd, known)
        if not settled:
            factors = self._secant_factors(peak, sd, factors)
        return self._coordinates(peak, factors, widths, sd)

    def _climb(self, effects: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, Factors, bool]:
        """Newton steps with the sds held still: the point reached, the precision there, and whether it is a peak."""
        for remaining in reversed(range(MOST_NEWTON_STEPS)):
            totals, by_slot = self.objective.by_slot(effects)
            log_prior, gradient, prior_precision = self._prior(effects, sd)
            factors = self._factors(self.curvature(effects, by_slot, sd), prior_precision)
            gradient = np.nan_to_num(gradient + self.objective.by_effect(by_slot), posinf=0, neginf=0)[self.moved]
            step = factors.solve(gradient)
            settled = bool(step @ gradient < SETTLED * len(step))
            if settled or not remaining:
                break
            higher = self._line_search(effects, step, sd, totals.sum() + log_prior)
            if higher is None:
                break
            effects = higher
        return effects, factors, settled

    def _log_density(self, effects: np.ndarray, sd: np.ndarray) -> float:
        value = self.objective.by_slot(effects)[0].sum() + self._prior(effects, sd)[0]
        return value if np.isfinite(value) else -np.inf

    def _line_search(
        self, effects: np.ndarray, step: np.ndarray, sd: np.ndarray, log_density: float
    ) -> np.ndarray | None:
        """A point along the step that is higher than `log_density`, if there is one."""
        excess = np.maximum(np.abs(step) / (2 * sd[self.moved]), 1)
        # Cutting each long step alone lets the rest go on; cutting all alike is sure to lead uphill.
        for shares in (1 / excess, *(0.4**cuts / excess.max() for cuts in range(8))):
            trial = effects.copy()
            trial[self.moved] += shares * step
            if self._log_density(trial, sd) > log_density:
                return trial
        return None

    def _follow_sds(self, effects: np.ndarray, old_sd: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Offsets rescaled for their new sds, unless the likelihood is too far from Normal for that to help."""
        sd = self._sds(effects)
        rescaled = effects * np.where(self.grouped, _response((sd / old_sd) ** 2, known), 1)
        return rescaled if self._log_density(rescaled, sd) > self._log_density(effects, sd) else effects

    def _secant_factors(self, effects: np.ndarray, sd: np.ndarray, factors: Factors) -> Factors:
        """For a peak on a kink, where only a difference across the posterior's width means much."""
        by_slot = self.objective.by_slot(effects)[1]
        prior_precision = self._prior(effects, sd)[2]
        for _ in range(SECANT_ROUNDS):
            span = sd.copy()
            span[self.moved] = np.minimum(np.sqrt(factors.variances.sum(axis=1)), sd[self.moved])
            both = sum(self.curvature(effects, by_slot, span, step) for step in (-0.5, 0.5)) / 2
            factors = self._factors(both, prior_precision)
        return factors

    @np.errstate(all="ignore")
    def around(self, draws: np.ndarray) -> Coordinates:
        """The approximation at the mean of some draws, (draws, size), with the curvature averaged over them."""
        effects = draws.mean(axis=0)
        some = thinned(draws, AVERAGED)
        sd, span = self._sds(effects), draws.std(axis=0) + 1e-9
        _, gradient, prior_precision = self._prior(effects, sd)
        each = (
            self.curvature(one, self.objective.by_slot(one)[1], span, 0.3 * (-1) ** i) for i, one in enumerate(some)
        )
        factors = self._factors(sum(each) / len(some), prior_precision)
        known = self._known_given_population(factors, sd)
        # The mean of an offset that the data hardly touch is all noise, which a growing sd would magnify.
        gradient = np.nan_to_num(gradient + self.objective.by_effect(self.objective.by_slot(effects)[1]))
        effects = np.where(self.grouped & (known < BARELY_KNOWN), effects + (1 - known) * sd**2 * gradient, effects)
        return self._coordinates(effects, factors, span, sd)

    def _coordinates(self, effects: np.ndarray, factors: Factors, widths: np.ndarray, sd: np.ndarray) -> Coordinates:
        moved = self.moved
        widths[moved] = factors.sds
        links = factors.regression.tocoo()
        regression = sparse.csr_array((links.data, (moved[links.row], moved[links.col])), shape=(len(sd), len(sd)))
        warped = np.isin(np.arange(len(sd)), [b.span.start for b in self.design.blocks.values() if b.kind == "sd"])
        return Coordinates(self.order, effects, regression, widths, self._known(factors.sds**2, sd), sd, warped)

    def _factors(self, likelihood: Any, prior: np.ndarray) -> Factors:
        return Factors(likelihood[self.among_included][:, self.among_included] + sparse.diags_array(prior[self.moved]))

    def _known(self, variance: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """The share of each offset's prior variance that the data take away."""
        known = np.zeros(len(sd))
        known[self.moved] = np.clip(1 - variance / sd[self.moved] ** 2, 0, 1 - 1e-9)
        return known * self.grouped

    def _known_given_population(self, factors: Factors, sd: np.ndarray) -> np.ndarray:
        return self._known(factors.variances @ self.grouped[self.moved].astype(float), sd)

    def _update_sds(self, effects: np.ndarray, sd: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sd at its posterior mean, taking every offset as one noisy measurement; and each effect's width."""
        effects, widths = effects.copy(), sd.copy()
        shifts = np.linspace(-3, 3, 241)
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
