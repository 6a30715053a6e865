"""A fit's latents: as a table of summaries, or draw by draw."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.data import Trials
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models.base import Latents
from trialwise.models.given import as_list
from trialwise.models.trial.latents import AT_OUTCOME
from trialwise.results import posterior
from trialwise.results.sample import Sample

MOST_DRAWS = 1_000_000
MOST_VALUES = 200_000_000  # of one latent in one sequence: trials × draws
MOST_KEPT = 1_000_000_000  # latents × trials × draws, which is 8 GB
FILTERED = "_filtered"
PARTS = ("mean", "sd", "lower", "upper")
SD_DIGITS = 4


def latents(fit: Sample, count: int | None = None) -> pd.DataFrame:
    trials = fit.trials
    count = _usual_count(fit) if count is None else _checked_count(fit, count, least=2)
    columns: dict[str, np.ndarray] = {}
    names: dict[str, bool] = {}
    for chunk in _chunks(fit, count):
        names = {name: name in chunk.filtered for name in chunk.smoothed}
        for name, draws in (chunk.smoothed | {name + FILTERED: each for name, each in chunk.filtered.items()}).items():
            for part, values in _described(draws).items():
                if f"{name}_{part}" not in columns:
                    columns[f"{name}_{part}"] = np.full(len(trials), np.nan)
                columns[f"{name}_{part}"][chunk.rows] = values
    ordered = {
        f"{name}{kind}_{part}": columns[f"{name}{kind if has_own_filtered else ''}_{part}"]
        for name, has_own_filtered in names.items()
        for kind in ("", FILTERED)
        for part in PARTS
    }
    return trials.keyed(ordered)


@np.errstate(all="ignore")
def _described(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The sd and the band end at the sd's fourth digit. Further ones are noise, and would double latents.csv.

    So single precision serves for the deviations from the mean, and they sort twice as fast.
    """
    mean = draws.mean(axis=1)
    deviations = np.subtract(draws, mean[:, None], out=np.empty(draws.shape, np.float32))
    found = posterior.describe(deviations)
    if (np.isfinite(mean) & ~np.isfinite(found["sd"])).any():  # too large for single precision
        found = posterior.describe(draws - mean[:, None])
    sd = found["sd"].astype(float)
    scale = 10 ** (SD_DIGITS - 1 - np.floor(np.log10(sd)))
    described = {"mean": mean}
    for part, values in {"sd": sd, "lower": mean + found["lower"], "upper": mean + found["upper"]}.items():
        rounded = np.round(values * scale) / scale
        described[part] = np.where(np.isfinite(rounded), rounded, values)
    return described


def means(values: pd.DataFrame) -> pd.DataFrame:
    """From the table of summaries without its keys: each latent's smoothed mean, under the latent's own name."""
    return values.iloc[:, :: 2 * len(PARTS)].rename(columns=lambda name: name.removesuffix("_mean"))


def without_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """For latents.csv, where a latent at the outcome has filtered columns only if they differ from the smoothed."""
    repeats: list[str] = []
    for name in AT_OUTCOME:
        pairs = {f"{name}{FILTERED}_{part}": f"{name}_{part}" for part in PARTS}
        if all(filtered in table and table[filtered].equals(table[smoothed]) for filtered, smoothed in pairs.items()):
            repeats += pairs
    return table.drop(columns=repeats)


def with_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """The inverse of `without_repeats`."""
    columns = {}
    for column, values in table.items():
        columns[column] = values
        name = str(column).removesuffix(f"_{PARTS[-1]}")
        if name in AT_OUTCOME and f"{name}{FILTERED}_mean" not in table:
            columns |= {f"{name}{FILTERED}_{part}": table[f"{name}_{part}"] for part in PARTS}
    return pd.DataFrame(columns)


def latent_names(fit: Sample) -> list[str]:
    return list(next(_chunks(fit, 2)).smoothed)


def latent_draws(fit: Sample, names: str | Sequence[str] | None, count: int) -> dict[str, np.ndarray]:
    """Each of shape (rows, draws)."""
    names = latent_names(fit) if names is None else as_list(names)
    count = _checked_count(fit, count, least=1)
    if len(names) * len(fit.trials) * count > MOST_KEPT:
        raise InputError(
            f"{len(names)} latents on {len(fit.trials):,} trials with {count:,} draws are past the limit of "
            f"{MOST_KEPT:,} values. Ask for fewer latents or draws at a time."
        )
    values = {name: np.empty((len(fit.trials), count)) for name in names}
    for chunk in _chunks(fit, count):
        found = chunk.smoothed | {name + FILTERED: each for name, each in (chunk.smoothed | chunk.filtered).items()}
        for name, each in values.items():
            if name not in found:
                raise unknown("latent", name, chunk.smoothed, fit.model.name)
            each[chunk.rows] = found[name]
    return values


def as_dataset(trials: Trials, values: dict[str, np.ndarray], count: int) -> xr.Dataset:
    """On the user's index, with the keys beside it. The labels of a MultiIndex are tuples."""
    keys = trials.keys()
    coordinates: dict[str, Any] = {str(name): ("row", each.to_numpy()) for name, each in keys.items()}
    coordinates = {name: each for name, each in coordinates.items() if name not in values}
    coordinates |= {"draw": np.arange(count), "row": keys.index.to_flat_index().to_numpy()}
    return xr.Dataset({name: (("draw", "row"), each.T) for name, each in values.items()}, coordinates)


def _chunks(fit: Sample, count: int) -> Iterator[Latents]:
    return fit.model.latent_draws(fit.trials, fit.draws(count), np.random.default_rng(fit.info["seed"]))


def _usual_count(fit: Sample) -> int:
    """Work stays near 8e7 values a latent, and one sequence's paths near 2e7."""
    affordable = min(8e7 / len(fit.trials), 2e7 / fit.model.sequences(fit.trials).lengths.max())
    count = int(np.clip(affordable, 128, 400 if fit.by_particles or fit.draw_count == 1 else 1008)) // 16 * 16
    return count if fit.model.draws_latents(fit.trials) else min(count, max(fit.draw_count, 2))


def _checked_count(fit: Sample, count: int, least: int) -> int:
    longest = fit.model.sequences(fit.trials).lengths.max()
    return whole_number("the latents' draws", count, least, min(MOST_DRAWS, max(MOST_VALUES // longest, 1008)))
