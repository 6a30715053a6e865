"""What the field draws of a tracker's responses."""

from collections.abc import Iterator

import numpy as np

from trialwise.data import Sequences, Trials
from trialwise.models.responses.report_curves import means_by
from trialwise.models.statistics import Statistic

LONGEST_RUN = 5
ERROR_QUANTILES = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95)  # finer where changes of the mean lie


def after_runs(trials: Trials, inputs: np.ndarray, predicted: np.ndarray) -> Statistic:
    """The mean response by how many inputs in a row have been alike: negative for 0s, positive for 1s."""
    sequences = trials.sequences()
    seen = inputs[sequences.rows]
    index = np.arange(len(seen))
    begins = (sequences.steps == 0) | (seen != np.roll(seen, 1))
    length = np.minimum(index - np.maximum.accumulate(index * begins) + 1, LONGEST_RUN)
    place = np.where(seen == 1, LONGEST_RUN - 1 + length, LONGEST_RUN - length)
    later = index[(sequences.steps > 0) & (np.roll(seen, 1) >= 0) & ~trials.forced[sequences.rows]]
    means = means_by(place[later - 1], 2 * LONGEST_RUN, predicted[sequences.rows[later]])
    runs = [*range(-LONGEST_RUN, 0), *range(1, LONGEST_RUN + 1)]
    return Statistic("predictions after runs", "run of 0s (−) or 1s (+)", "mean prediction", runs, means)


def by_error(sequences: Sequences, inputs: np.ndarray, reports: np.ndarray) -> Iterator[Statistic]:
    """The learning rate, and how often the report stays, by the size of the prediction error (Nassar et al. 2010)."""
    later = np.flatnonzero(sequences.steps > 0)
    now, before = sequences.rows[later], sequences.rows[later - 1]
    # The bins come from the inputs alone, so that data and simulations share them.
    changes = np.abs(inputs[now] - inputs[before])
    if np.isnan(changes).all():
        return
    edges = np.unique(np.nanquantile(changes, ERROR_QUANTILES))
    edges[0] = 0
    errors = inputs[before, None] - reports[before]
    updates = reports[now] - reports[before]
    rates, stays = [], []
    for error, update in zip(errors.T, updates.T, strict=True):
        known = ~np.isnan(error + update)
        error, update = error[known], update[known]
        bins = np.searchsorted(edges, np.abs(error), side="right") - 1
        toward, size, stayed, count = (
            np.bincount(bins, each, len(edges)) for each in (update * np.sign(error), np.abs(error), update == 0, None)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            rates.append(toward / size)
            stays.append(stayed / count)
    yield Statistic("learning rate by error", "error of at least", "update / error", list(edges), np.array(rates))
    yield Statistic("staying by error", "error of at least", "P(same report)", list(edges), np.array(stays))
