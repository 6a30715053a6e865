"""Sums and counts over groups of rows."""

import numpy as np
import pandas as pd
from scipy import sparse

from trialwise.data.trials import Trials


def summing(group: np.ndarray, groups: int | None = None, weights: np.ndarray | None = None) -> sparse.csr_array:
    """The matrix that sums rows by their group. A row of group -1 is left out."""
    rows = np.flatnonzero(group >= 0)
    entries = np.ones(len(rows)) if weights is None else weights[rows]
    return sparse.csr_array((entries, (group[rows], rows)), (group.max() + 1 if groups is None else groups, len(group)))


def earlier_in_group(trials: Trials, group: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
    """For each row, how many of its group's `counted` rows come before it in time."""
    order = np.lexsort((trials.time, trials.session))
    counts = np.broadcast_to(counted, len(trials))[order]
    earlier = np.empty(len(trials), int)
    earlier[order] = pd.Series(counts).groupby(group[order]).cumsum() - counts
    return earlier
