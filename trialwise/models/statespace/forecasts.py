"""Forecast tables, from mixtures over draws and states whose moments and quantiles are computed, not sampled.

A column's distribution is keyed (its position, kind). For "levels" it has shape (draws, rows, levels); for
"normal" and "poisson", (draws, rows, components, 3), with each component's weight, mean and sd.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, pdtr

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError
from trialwise.models.statespace.arrays import fitted_to, numbers
from trialwise.models.statespace.columns import Column

MAX_ROWS = 1_000_000
STATES = -1, "states"  # the key of the states' probabilities


def components(weight: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(weight, mean, sd), axis=-1)


def extended(sequences: Sequences, steps: int) -> tuple[np.ndarray, Sequences, np.ndarray]:
    """Sequences that run on, repeating their last row: their table rows, themselves, and where the new steps are."""
    longer = Sequences.of_lengths(sequences.lengths + steps)
    first, last = (np.repeat(each, longer.lengths) for each in (sequences.starts[:-1], sequences.starts[1:] - 1))
    return (
        sequences.rows[np.minimum(first + longer.steps, last)],
        longer,
        longer.starts[1:, None] + np.arange(-steps, 0),
    )


def future_covariates(names: Sequence[str], given: Any, steps: int) -> np.ndarray:
    """Shape (steps, covariates); NaN if none is given."""
    if given is None:
        return np.full((steps, len(names)), np.nan)
    if not names or not isinstance(given, Mapping | pd.DataFrame) or any(name not in given for name in names):
        raise InputError(
            f"covariates must give each step's {', '.join(names)}." if names else "this model has no covariates."
        )
    values = np.column_stack([fitted_to(name, numbers(name, given[name]), (steps,), {})[0] for name in names])
    if not np.isfinite(values).all():
        raise InputError(
            f"covariates: {names[int(np.isfinite(values).all(axis=0).argmin())]} must be finite on every step."
        )
    return values


def _quantile(kind: str, weight: np.ndarray, mean: np.ndarray, sd: np.ndarray, share: float) -> np.ndarray:
    """By bisection between the components' own quantiles, which enclose the mixture's."""
    if kind == "normal":
        own = mean + ndtri(share) * sd
        low, high = np.where(weight > 0, own, np.inf).min(axis=1), np.where(weight > 0, own, -np.inf).max(axis=1)
    else:
        low, high = np.full(len(mean), -1.0), np.ceil((mean + 10 * sd + 40).max(axis=1))
    for _ in range(60):
        if not (high - low > (1 if kind == "poisson" else 1e-10 * sd.min(axis=1))).any():
            break
        middle = (low + high) / 2 if kind == "normal" else np.ceil((low + high) / 2)
        below = ndtr((middle[:, None] - mean) / sd.clip(1e-300)) if kind == "normal" else pdtr(middle[:, None], mean)
        reached = (weight * below).sum(axis=1) >= share
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def _summary(column: Column, kind: str, parts: np.ndarray, tails: Sequence[float]) -> dict[str, np.ndarray]:
    more = {}
    if kind == "levels":
        weight, values = parts.mean(axis=0), column.level_values
        mean, sd = np.arange(len(column.levels), dtype=float) if values is None else values, np.zeros(1)
        rising = np.argsort(mean)
        limits = [mean[rising][(weight[:, rising].cumsum(axis=1) >= tail).argmax(axis=1)] for tail in tails]
        more = {f"probability_{level}": weight[:, at] for at, level in enumerate(column.levels)}
    else:
        weight, mean, sd = parts.transpose(3, 1, 0, 2).reshape(3, parts.shape[1], -1)
        weight = weight / weight.sum(axis=1, keepdims=True)
        limits = [_quantile(kind, weight, mean, sd, tail) for tail in tails]
    centre = (weight * mean).sum(axis=1)
    spread = np.sqrt((weight * (sd**2 + (mean - centre[:, None]) ** 2)).sum(axis=1))
    return {"mean": centre, "sd": spread, "lower": limits[0], "upper": limits[1], **more}


def table(
    trials: Trials,
    first_rows: np.ndarray,
    columns: Sequence[Column],
    results: Mapping[Any, np.ndarray],
    steps: int,
    level: float,
) -> pd.DataFrame:
    names = [trials.roles[role] for role in ("subject", "session", "context") if role in trials.roles]
    keys = trials.table[names].iloc[np.repeat(first_rows, steps)].reset_index(drop=True)
    keys["step"] = np.arange(len(keys)) % steps + 1
    states = {f"state_{k}": each for k, each in enumerate(results[STATES].mean(axis=0).T)} if STATES in results else {}
    with np.errstate(all="ignore"):
        frames = [
            keys.assign(
                column=columns[at].name,
                **_summary(columns[at], kind, results[at, kind], [0.5 - level / 2, 0.5 + level / 2]),
                **states,
            )
            for at, kind in sorted(results.keys() - {STATES})
        ]
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
