"""The guard against replaying a column that the choices caused.

A declared input says whether it depends on the choice. One from `columns` does not, so the table is asked.
"""

from collections.abc import Collection, Mapping

import numpy as np

from trialwise.data import Trials
from trialwise.errors import InputError

LAGS, MOST_LEVELS, MOST_ROWS = 2, 8, 20_000
SMALLEST_Z, SMALLEST_CORRELATION = 3.0, 0.15


def refuse_dependent_columns(
    name: str, trials: Trials, columns: Mapping[str, np.ndarray], early: Collection[str]
) -> None:
    """Refuse a column that the choices or rewards before it predict, beyond what the columns' own past does.

    An `early` column is used before the choice, and may cause it, so it is set against the last trial's.
    """
    sequences = trials.sequences().where(trials.choice >= 0)
    places = np.flatnonzero(sequences.steps >= LAGS)[:MOST_ROWS]
    by_row = {key: np.nan_to_num(each.reshape(len(each), -1)) for key, each in columns.items() if each.ndim}
    if not by_row or len(places) < 20:
        return
    rows = [sequences.rows[places - lag] for lag in range(LAGS + 1)]
    actions = np.column_stack([trials.choice[:, None] == np.arange(1, len(trials.arms)), np.nan_to_num(trials.reward)])
    past = [_features(values[own]) for values in by_row.values() for own in rows[1:]]
    for key, values in by_row.items():
        known = [] if key in early else [_features(by_row[other][rows[0]]) for other in by_row if other in early]
        given = np.column_stack([np.ones(len(places)), *past, *known])
        before = actions[rows[1]] if key in early else np.hstack([actions[rows[0]], actions[rows[1]]])
        correlation = np.abs(_residuals(_features(values[rows[0]]), given).T @ _residuals(before, given)).max()
        if correlation > max(SMALLEST_CORRELATION, SMALLEST_Z / np.sqrt(len(places))):
            raise InputError(
                f"{name}'s input {key!r} follows from the choices in {trials.source} (r = {correlation:.2f}), so a "
                "simulation that replayed it would be wrong. Declare it as tw.Number or tw.Label with after=, and "
                "pass a tw.Task that supplies it. If no choice affects it, declare it without after=."
            )


def _features(values: np.ndarray) -> np.ndarray:
    """Each column as it is, or as indicators if it has few values."""
    levels = [np.unique(column) for column in values.T]
    return np.column_stack(
        [
            column[:, None] == own if len(own) <= MOST_LEVELS else column
            for column, own in zip(values.T, levels, strict=True)
        ]
    ).astype(float)


def _residuals(values: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Scaled to length one, or zero where `given` leaves nothing."""
    residuals = values - given @ np.linalg.lstsq(given, values, rcond=1e-10)[0]
    lengths = np.linalg.norm(residuals, axis=0)
    return residuals / np.where(lengths > 1e-6 * np.linalg.norm(values, axis=0), lengths, np.inf)
