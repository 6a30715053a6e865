"""Where the search for the posterior's peak begins."""

import numpy as np

from trialwise.inference.objective import Objective
from trialwise.inference.optimise import Units, stacked

STARTS, TRIALS = 16, 4000
# A start at the very edge of a range leaves no gradient to follow.
LIMITS = {"logit": 8.0, "log": 300.0, "none": np.inf}


def starting_effects(objective: Objective, rng: np.random.Generator) -> np.ndarray:
    """The model's own suggestion, or else the best of several peaks with all subjects pooled."""
    design = objective.design
    effects, given = np.zeros(design.size), design.model.starting_values(objective.trials, rng)
    for name, block in design.blocks.items():
        if block.prior:
            with np.errstate(all="ignore"):
                start, limit = block.link(given[name]) if name in given else np.nan, LIMITS[block.link.name]
            effects[block.span] = block.prior.centre if np.isnan(start) else np.clip(start, -limit, limit)
    if given or design.paths:
        return effects
    candidates = np.tile(effects, (STARTS, 1))
    candidates[:, [design.blocks[name].span.start for name in design.parameters]], priors = _pooled_peaks(
        objective, rng
    )
    with np.errstate(all="ignore"):
        values = priors + [objective.by_slot(each)[0].sum() for each in candidates]
    return candidates[np.nan_to_num(values, nan=-np.inf).argmax()]


def _pooled_peaks(objective: Objective, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Peaks found on a sample of the sequences, and the log prior of each."""
    model, trials = objective.design.model, objective.trials
    trials = trials.select(model.sequences(trials).where(model.scored(trials) | trials.forced).sample(TRIALS, rng))
    units = Units(model, stacked(trials, STARTS), np.repeat(np.arange(STARTS), len(trials)), with_prior=True)
    offsets = 1.5 * units.scale * rng.normal(size=(STARTS, len(units.scale))) * (np.arange(STARTS) > 0)[:, None]
    peaks = units.climb([each.prior.centre for each in units.parameters] + offsets, tolerance=0.3, iterations=25)[0]
    return peaks, np.sum([each.prior.log_density(peaks[:, i]) for i, each in enumerate(units.parameters)], axis=0)
