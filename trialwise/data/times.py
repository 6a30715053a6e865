"""The unit of a column of reaction times, which tables give in seconds or in milliseconds."""

import numpy as np
import pandas as pd

from trialwise.data.origin import Origin
from trialwise.errors import InputError

MILLISECOND = 0.001
# No task's usual response takes this many seconds, or as few milliseconds.
_LONGEST_MEDIAN = 40


def seconds_per_unit(times: np.ndarray) -> float:
    positive = times[times > 0]
    return MILLISECOND if len(positive) and np.median(positive) > _LONGEST_MEDIAN else 1.0


def refuse_negative_times(times: np.ndarray, column: pd.Series, origin: Origin) -> None:
    if (times < 0).any():
        problem = "is a negative time. Leave a missing time empty; if the sign codes the choice, drop the sign."
        raise origin.bad_cell(int(np.argmax(times < 0)), column, problem)


def refuse_mixed_units(times: np.ndarray, session: np.ndarray, column: pd.Series, origin: Origin) -> None:
    by_session = pd.Series(times)[times > 0].groupby(session[times > 0])
    medians = by_session.median()
    if medians.min() <= _LONGEST_MEDIAN < medians.max() and medians.max() > 100 * medians.min():
        fast, slow = (by_session.get_group(each).index[0] for each in (medians.idxmin(), medians.idxmax()))
        raise InputError(
            f"{origin.where(slow)}, column {column.name!r}: times here look like milliseconds (median "
            f"{medians.max():g}), and those from {origin.where(fast)} like seconds (median {medians.min():g}). "
            "Give them all in one unit."
        )
