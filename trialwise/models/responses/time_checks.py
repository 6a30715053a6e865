"""Statistics of reaction times for predictive checks. Choices and times are (rows, players), with NaN for no time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.models.responses.base import QUANTILES, quantiles
from trialwise.models.statistics import Statistic

# Fixed, since every batch of simulations must be counted in the data's own bins.
EDGES = np.r_[0, 0.1 * 2 ** (np.arange(15) / 2), np.inf]
BINS = [f"{edge:.2g}" for edge in EDGES[1:-1]] + ["more"]
MOST_LEVELS = 8
FEWEST_TIMES = 10  # for their quantiles to count


def distributions(trials: Trials, choice: np.ndarray, times: np.ndarray) -> Iterator[Statistic]:
    """For each arm, the share of all timed responses that chose it in each bin of time."""
    timed = np.maximum((~np.isnan(times)).sum(axis=0), 1)
    for index, arm in enumerate(trials.arms):
        counts = np.array(
            [np.histogram(own[made == index], EDGES)[0] for own, made in zip(times.T, choice.T, strict=True)]
        )
        yield Statistic(f"distribution of rt for {arm}", "seconds up to", "share", BINS, counts / timed[:, None])


def _levels(column: pd.Series) -> pd.Categorical:
    """A column's own values if they are few, or a number's thirds."""
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > MOST_LEVELS:
        return pd.Categorical(pd.qcut(column, 3, duplicates="drop", precision=2))
    return pd.Categorical(column)


def by_condition(trials: Trials, choice: np.ndarray, times: np.ndarray, column: str) -> Iterator[Statistic]:
    """At each level of a column: how often each arm is chosen, and the fast, median and slow times for each."""
    levels = _levels(trials.column(column))
    labels = [str(each) for each in levels.categories]
    if not 1 < len(labels) <= MOST_LEVELS:
        return
    members = [levels.codes == code for code in range(len(labels))]
    timed = ~np.isnan(times)
    for index, arm in enumerate(trials.arms):
        own = timed & (choice == index)
        counts = np.array([own[rows].sum(axis=0) for rows in members]).T
        if index or len(trials.arms) > 2:
            totals = np.array([timed[rows].sum(axis=0) for rows in members]).T
            yield Statistic(f"choosing {arm} by {column}", column, "share", labels, counts / np.maximum(totals, 1))
        values = np.stack([quantiles(np.where(own[rows], times[rows], np.nan)) for rows in members], axis=1)
        values[counts < FEWEST_TIMES] = np.nan
        points = [f"{label}: {share:.0%}" for label in labels for share in QUANTILES[::2]]
        name = f"rt for {arm} by {column}"
        yield Statistic(name, f"{column} and quantile", "rt", points, values[..., ::2].reshape(len(values), -1))
