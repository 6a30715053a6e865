"""The check of assumed-density filtering against the exact grid, and the correction of the draws where it matters."""

from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from trialwise.models.protocols import HasPlayer
from trialwise.parameters.design import Design

TOLERATED_SHIFT = 0.1  # posterior sds
MARGIN = 0.6  # the shift is itself estimated, so correct from this share of the tolerance
LINEAR_UP_TO = 2.0  # posterior sds; a cohort's correction is of first order
CHECKED_DRAWS, COHORT_DRAWS = 200, 64


def corrected(design: Design, effects: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
    """The effects, (chain, draw, size), as the exact likelihood would have them; and what was found."""
    if not isinstance(design.model, HasPlayer):
        return effects, {}
    from trialwise.models.play import grid

    if not grid.applies(design.model.player(design.trials), design.draws(effects[0, :1])):
        return effects, {}
    alone = len(design.trials.subjects) == 1
    effects, found = _reweighted(design, effects, rng) if alone else _shifted(design, effects)
    return effects, {"trials_checked": len(design.trials)} | found


def _evenly(draws: np.ndarray, count: int) -> np.ndarray:
    return draws[np.linspace(0, len(draws) - 1, min(count, len(draws))).astype(int)]


def _errors(design: Design[Any], draws: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each sequence's rows, and for each draw its exact log-likelihood less the approximate one."""
    from trialwise.models.play import grid

    pairs = grid.by_sequence(design.model.player(design.trials), design.draws(draws))
    return [(rows, exact - approximate) for rows, (exact, approximate) in pairs]


def _reweighted(design: Design, effects: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
    """One subject's draws are resampled by their importance weights. `kept` says which, for each chain."""
    from trialwise.models.play.particles import systematic

    def log_weights(draws: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.sum([each for _, each in _errors(design, draws)], axis=0), nan=-np.inf)

    flat = effects.reshape(-1, design.size)
    some = _evenly(flat, CHECKED_DRAWS)
    errors = log_weights(some)
    natural = [block.link.inverse(some[:, block.span]) for block in design.blocks.values() if block.prior]
    values = np.concatenate([*natural, some], axis=1)
    shift = np.abs((softmax(errors) - 1 / len(some)) @ values / np.maximum(values.std(axis=0), 1e-300)).max()
    matters = bool(shift > MARGIN * TOLERATED_SHIFT)
    kept = None
    if matters:
        errors = log_weights(flat)
        kept = np.empty(effects.shape[:2], np.int64)
        # Resampling in order keeps a repeated draw beside itself, so the effective sample size stays honest.
        for chain, weights in enumerate(softmax(errors.reshape(kept.shape), axis=1)):
            systematic(weights, rng.random(), kept[chain])
        effects = np.take_along_axis(effects, kept[..., None], axis=1)
    log_ratio = float(logsumexp(errors) - np.log(len(errors)))
    return effects, {"largest_shift": float(shift), "corrected": matters, "log_ratio": log_ratio, "kept": kept}


def _shifted(design: Design, effects: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """A cohort's weights would rest on a few draws. Instead all are moved by their covariance with the error.

    That is exact for a Normal posterior and an error linear in the parameters.
    """
    flat = effects.reshape(-1, design.size)
    centred = flat - flat.mean(axis=0)
    some = _evenly(flat, COHORT_DRAWS)
    errors = _errors(design, some)
    change = centred.T @ (centred @ _error_gradient(design, some, errors)) / len(flat)
    # Only the population's effects are watched: among thousands of offsets some would move by chance.
    in_sds = np.abs(change) / np.maximum(flat.std(axis=0), 1e-300)
    shift = max(float(in_sds[block.span].max()) for block in design.blocks.values() if block.prior)
    found: dict[str, Any] = {"largest_shift": shift, "corrected": shift > MARGIN * TOLERATED_SHIFT}
    if shift > LINEAR_UP_TO:
        found["note"] = (
            f"The Normal approximation of the walk moved a posterior mean by {shift:.1f} sd. The draws were moved "
            "back, but only roughly at that distance; a subject fitted alone is corrected exactly."
        )
    return effects + change if found["corrected"] else effects, found


def _error_gradient(design: Design, draws: np.ndarray, errors: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """By the effects. A sequence's error depends on few numbers, its own parameters, so it is regressed on those."""
    predictors = [design.predictors[name] for name in design.parameters]
    linear = [each.matrix @ draws.T for each in predictors]
    by_cell = [np.zeros(len(each)) for each in linear]
    for rows, error in errors:
        usable = np.isfinite(error)
        if usable.sum() < 2 * len(predictors):
            continue
        shares = [np.unique(each.cell[rows], return_counts=True) for each in predictors]
        means = [counts @ values[cells] / len(rows) for values, (cells, counts) in zip(linear, shares, strict=True)]
        regressors = np.column_stack([*means, np.ones(len(draws))])
        coefficients = np.linalg.lstsq(regressors[usable], error[usable])[0][:-1]
        for gradient, coefficient, (cells, counts) in zip(by_cell, coefficients, shares, strict=True):
            gradient[cells] += coefficient * counts / len(rows)
    return np.sum([each.matrix.T @ gradient for each, gradient in zip(predictors, by_cell, strict=True)], axis=0)
