"""Forecast tables, from mixtures over draws and states whose moments and quantiles are computed, not sampled.

A column's distribution is an array, keyed by its position and the function that summarises it. For `of_levels` it has
shape (draws, rows, levels); for `of_normals` and `of_counts`, (draws, rows, components, 3), with each component's
weight, mean and sd.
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

Summary = dict[str, np.ndarray]  # columns of the forecast table
MAX_ROWS = 1_000_000
MOST_BISECTIONS = 60
STATES = -1, "states"  # the key of the states' probabilities


def components(weight: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(weight, mean, sd), axis=-1)


def extended(sequences: Sequences, steps: int) -> tuple[np.ndarray, Sequences, np.ndarray]:
    """Sequences that run on, repeating their last row: their table rows, themselves, and where the new steps are."""
    longer = Sequences.of_lengths(sequences.lengths + steps)
    first, last = (np.repeat(each, longer.lengths) for each in (sequences.starts[:-1], sequences.starts[1:] - 1))
    rows = sequences.rows[np.minimum(first + longer.steps, last)]
    return rows, longer, longer.starts[1:, None] + np.arange(-steps, 0)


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


def of_levels(column: Column, probabilities: np.ndarray, tails: Sequence[float]) -> Summary:
    weight = probabilities.mean(axis=0)
    values = np.arange(len(column.levels), dtype=float) if column.level_values is None else column.level_values
    rising = np.argsort(values)
    cumulative = weight[:, rising].cumsum(axis=1)
    limits = [values[rising][(cumulative >= tail).argmax(axis=1)] for tail in tails]
    by_level = {f"probability_{level}": weight[:, at] for at, level in enumerate(column.levels)}
    return _summary(weight, values, np.zeros(1), limits) | by_level


def of_normals(column: Column, parts: np.ndarray, tails: Sequence[float]) -> Summary:
    weight, mean, sd = _pooled(parts)

    def quantile(share: float) -> np.ndarray:
        """By bisection between the components' own quantiles, which enclose the mixture's."""
        own = mean + ndtri(share) * sd
        low = np.where(weight > 0, own, np.inf).min(axis=1)
        high = np.where(weight > 0, own, -np.inf).max(axis=1)
        for _ in range(MOST_BISECTIONS):
            if not (high - low > 1e-10 * sd.min(axis=1)).any():
                break
            middle = (low + high) / 2
            reached = (weight * ndtr((middle[:, None] - mean) / sd.clip(1e-300))).sum(axis=1) >= share
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    return _summary(weight, mean, sd, [quantile(tail) for tail in tails])


def of_counts(column: Column, parts: np.ndarray, tails: Sequence[float]) -> Summary:
    weight, mean, sd = _pooled(parts)

    def quantile(share: float) -> np.ndarray:
        """By bisection among whole numbers."""
        low = np.full(len(mean), -1.0)
        high = np.ceil((mean + 10 * sd + 40).max(axis=1))
        for _ in range(MOST_BISECTIONS):
            if not (high - low > 1).any():
                break
            middle = np.ceil((low + high) / 2)
            reached = (weight * pdtr(middle[:, None], mean)).sum(axis=1) >= share
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    return _summary(weight, mean, sd, [quantile(tail) for tail in tails])


def _pooled(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weight, mean and sd of the components of all draws, each (rows, components)."""
    weight, mean, sd = parts.transpose(3, 1, 0, 2).reshape(3, parts.shape[1], -1)
    return weight / weight.sum(axis=1, keepdims=True), mean, sd


def _summary(weight: np.ndarray, mean: np.ndarray, sd: np.ndarray, limits: Sequence[np.ndarray]) -> Summary:
    centre = (weight * mean).sum(axis=1)
    spread = np.sqrt((weight * (sd**2 + (mean - centre[:, None]) ** 2)).sum(axis=1))
    lower, upper = limits
    return {"mean": centre, "sd": spread, "lower": lower, "upper": upper}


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
                **summarise(columns[at], results[at, summarise], [0.5 - level / 2, 0.5 + level / 2]),
                **states,
            )
            for at, summarise in sorted(results.keys() - {STATES})
        ]
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
