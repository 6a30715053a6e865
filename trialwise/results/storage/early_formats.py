"""Formats 1 and 2 have no checksums, so their files are held against one another."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.data import Trials
from trialwise.data.writing import stream_csv
from trialwise.results import posterior
from trialwise.results.storage.record import damaged

LATENT_PARTS = ("mean", "sd", "lower", "upper", "filtered_mean", "filtered_sd", "filtered_lower", "filtered_upper")


def check_draws(path: Path, tree: xr.DataTree, summary: pd.DataFrame, per: str | None) -> None:
    """Refuse draws that no longer give the saved means, or that hold zeros. Drop a log-likelihood that holds zeros."""
    means: dict[str, list[float]] = {}  # an HMM's probabilities and their raw weights share labels
    for name, variable in tree["posterior"].data_vars.items():
        if ":offset(" not in str(name):
            # Without pooling, the summary held the mean over subjects or sessions.
            averaged = variable.mean(per) if per in variable.dims else variable
            for label, draws in posterior.elements(str(name), averaged):
                means.setdefault(label, []).append(draws.mean())
        elif _has_stray_zeros(variable):
            raise damaged(path)
    for label, saved in zip(summary["parameter"], summary["mean"], strict=True):
        if label in means and np.isfinite(saved) and not np.isclose(means[label], saved, rtol=1e-9).any():
            raise damaged(path, f"and fit.json disagree about {label}, so one was changed or damaged")
    if "log_likelihood" in tree and any(map(_has_stray_zeros, tree["log_likelihood"].data_vars.values())):
        del tree["log_likelihood"]


def _has_stray_zeros(variable: xr.DataArray) -> bool:
    zero = variable == 0
    return bool((zero.any(posterior.SAMPLE) & ~zero.all(posterior.SAMPLE)).any())


def latents_line_up(content: bytes, trials: Trials) -> bool:
    """Whether latents.csv has the table's keys in the table's order, and each latent's columns in theirs."""
    stream_csv(trials.keys(), written := io.BytesIO())
    keys = _as_text(written.getvalue())
    count = keys.shape[1]
    try:
        found = _as_text(content, usecols=range(count))
        columns = list(_as_text(content, nrows=1).iloc[0, count:])
    except ValueError:
        return False
    names = [column.removesuffix("_mean") for column in columns[:: len(LATENT_PARTS)]]
    expected = [f"{name}_{part}" for name in names for part in LATENT_PARTS]
    return content.endswith(b"\n") and b"\0" not in content and columns == expected and found.equals(keys)


def _as_text(content: bytes, **options: object) -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(content), header=None, dtype=str, na_filter=False, **options)
