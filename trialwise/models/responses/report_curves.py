"""What is drawn of a continuous report in predictive checks."""

from collections.abc import Iterator

import numpy as np

from trialwise.data import Trials
from trialwise.data.groups import summing
from trialwise.data.sequences import Sequences, dense, nested, sorting
from trialwise.models.inputs import Played
from trialwise.models.statistics import Statistic

STRETCHES = 10  # of a learning curve
MOST_STIMULI = 4  # that get a curve each
LAGS = 5


def means_by(groups: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """(players, count), from one group a row and values of shape (rows, players) with gaps. NaN for an empty group."""
    members = summing(groups, count)
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return ((members @ np.where(known, values, 0)) / (members @ known.astype(float))).T


def _stimuli(trials: Trials) -> tuple[np.ndarray, list[str]]:
    """Each row's stimulus, and their labels."""
    name = "stimulus" if trials.has("stimulus") else "context"
    if not trials.has(name):
        return np.zeros(len(trials), int), [""]
    codes, labels = trials.column(name).factorize(sort=True, use_na_sentinel=False)
    return codes, [f" to {label}" for label in labels]


def _presentations(trials: Trials) -> Sequences:
    """The rows of each stimulus in each sequence, in order of time."""
    sequences = trials.sequences()
    own = dense(nested(sequences.numbers, _stimuli(trials)[0][sequences.rows]))
    return Sequences(sequences.rows[sorting(own)], np.concatenate([[0], np.cumsum(np.bincount(own))]))


def acquisition(trials: Trials, played: Played) -> Iterator[Statistic]:
    """The learning curve: the mean report by how often its stimulus has been shown."""
    presentations = _presentations(trials)
    longest = int(presentations.lengths.max())
    width = -(-longest // STRETCHES)
    stretch = presentations.by_row(presentations.steps) // width
    firsts = list(range(1, longest + 1, width))
    codes, labels = _stimuli(trials)
    if len(labels) > MOST_STIMULI:
        codes, labels = np.zeros_like(codes), [""]
    for code, label in enumerate(labels):
        means = means_by(stretch[codes == code], len(firsts), played["report"][codes == code])
        yield Statistic(f"reports{label} over time", "from presentation", "mean report", firsts, means)


def after_outcomes(trials: Trials, played: Played) -> Iterator[Statistic]:
    """How much higher the report is after a large outcome of the same stimulus than after a small one, by lag."""
    if np.isnan(trials.reward).all():
        return
    presentations = _presentations(trials)
    outcome = played["reward"][presentations.rows]
    report = played["report"][presentations.rows]
    middle = np.nanmean(trials.reward)
    differences = []
    for lag in range(1, LAGS + 1):
        later = np.flatnonzero(presentations.steps >= lag)
        after_large, after_small = (
            means_by(np.zeros_like(later), 1, np.where(kind, report[later], np.nan))
            for kind in (outcome[later - lag] > middle, outcome[later - lag] <= middle)
        )
        differences.append(after_large - after_small)
    titles = "lag", "after large − after small"
    yield Statistic("reports after outcomes", *titles, range(1, LAGS + 1), np.hstack(differences))
