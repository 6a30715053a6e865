"""Counts that the tasks and their checks share."""

import numpy as np
from scipy import sparse

from trialwise.data import Trials


def share(hit: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each player, from (rows, players). NaN where nothing is counted."""
    with np.errstate(invalid="ignore"):
        return (hit & counted).sum(axis=0) / counted.sum(axis=0)


def shares_by_group(hit: np.ndarray, group: np.ndarray, groups: int, trials: Trials) -> np.ndarray:
    """(players, groups), over the free choices. A row whose group is out of range is left out."""
    rows = np.flatnonzero((trials.choice >= 0) & ~trials.forced & (group >= 0) & (group < groups))
    members = sparse.csr_array((np.ones(len(rows), np.float32), (group[rows], rows)), shape=(groups, len(group)))
    with np.errstate(invalid="ignore"):
        return (members @ hit).T / np.bincount(group[rows], minlength=groups)
