"""The check of assumed-density filtering against the exact grid, and the correction of a single subject's draws."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from trialwise.models.agent import Agent
from trialwise.models.design import Design
from trialwise.models.parameters import Draws

TOLERATED_SHIFT = 0.1  # posterior sds
MARGIN = 0.6  # the shift is itself estimated, so correct from this share of the tolerance
CHECKED_TRIALS, CHECKED_DRAWS = 2000, 200


def correct(design: Design, effects: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray | None, dict[str, Any]]:
    """Which draws of each chain to keep (None for all), and what was found. Effects are (chain, draw, size)."""
    if not isinstance(design.model, Agent):
        return None, {}
    from trialwise.models.play import grid
    from trialwise.models.play.particles import systematic

    flat, trials = effects.reshape(-1, design.size), design.trials
    some = flat[np.linspace(0, len(flat) - 1, min(CHECKED_DRAWS, len(flat))).astype(int)]
    if not grid.applies(design.model.player(trials), design.draws(some[:1])):
        return None, {}
    alone = len(trials.subjects) == 1
    rows = np.arange(len(trials)) if alone else design.model.sequences(trials).sample(CHECKED_TRIALS, rng)
    player = design.model.player(trials if alone else trials.select(rows))

    def log_weights(draws: np.ndarray) -> np.ndarray:
        whole: Draws = design.draws(draws)
        exact, approximate = grid.log_likelihoods(player, replace(whole, at=lambda own: whole.at(rows[own])))
        return np.nan_to_num(exact - approximate, nan=-np.inf)

    errors = log_weights(some)
    # In a cohort, only the population's effects are watched: among thousands of offsets some would move by chance.
    watched = [b.link.inverse(some[:, b.span]) for b in design.blocks.values() if b.prior] + [some] * alone
    values = np.concatenate(watched, axis=1)
    shift = np.abs((softmax(errors) - 1 / len(some)) @ values / np.maximum(values.std(axis=0), 1e-300)).max()
    found: dict[str, Any] = {"trials_checked": len(rows), "largest_shift": float(shift), "corrected": False}
    if not alone and shift > TOLERATED_SHIFT:
        found["note"] = (
            f"On {len(rows):,} sampled trials, the Normal approximation of the walk moves a posterior mean by "
            f"{shift:.2f} sd. A cohort is not corrected for that; a subject fitted alone is."
        )
    kept = None
    if alone and shift > MARGIN * TOLERATED_SHIFT:
        errors, kept = log_weights(flat), np.empty(effects.shape[:2], np.int64)
        # Resampling in order keeps a repeated draw beside itself, so the effective sample size stays honest.
        for chain, weights in enumerate(softmax(errors.reshape(kept.shape), axis=1)):
            systematic(weights, rng.random(), kept[chain])
    return kept, found | {"corrected": kept is not None, "log_ratio": float(logsumexp(errors) - np.log(len(errors)))}
