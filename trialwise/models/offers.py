"""Options on offer. Arms are places; a table's `offered_<arm>` columns say which option stands at each."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials
from trialwise.data.cells import Labels, identity, listed
from trialwise.errors import InputError

OFFERED = "offered"
MOST_OPTIONS = 2000  # in one sequence


def offered_options(trials: Trials) -> np.ndarray | None:
    """A number for the option at each arm, (rows, arms), and -1 for none. None if the table has no such columns."""
    names = [f"{OFFERED}_{arm}" for arm in trials.arms]
    absent = [name for name in names if not trials.has(name)]
    if len(names) - len(absent) < 2:
        return None
    if absent:
        raise InputError(
            f"{trials.source} says what is on offer at some arms, but has no column {listed(map(repr, absent))}. "
            "Add it, or give offered=False."
        )
    numbers: dict[str, int] = {}
    columns = []
    for labels in (Labels.of(trials.column(name)) for name in names):
        own = [numbers.setdefault(identity(text), len(numbers)) if text else -1 for text in labels.texts]
        columns.append(labels.spread(own, np.int64))
    options = np.column_stack(columns)
    _refuse_impossible(trials, options, names)
    return options


def _refuse_impossible(trials: Trials, options: np.ndarray, names: list[str]) -> None:
    absent = (trials.choice >= 0) & (options[np.arange(len(trials)), trials.choice] < 0)
    if absent.any():
        row = int(absent.argmax())
        arm = trials.choice[row]
        raise InputError(
            f"{trials.where(row)}, column {trials.roles['choice']!r}: {trials.arms[arm]} was chosen but was not on "
            f"offer, as column {trials.column(names[arm]).name!r} is empty. Fill in the option that stood there, or "
            "leave the choice empty."
        )
    ordered = np.sort(options, axis=1)
    repeats = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
    if repeats.any():
        row, place = np.argwhere(repeats)[0]
        column = trials.column(names[np.flatnonzero(options[row] == ordered[row, place])[-1]])
        problem = "stands at two arms at once. Give each its own label, or leave one empty."
        raise trials.origin.bad_cell(int(row), column, problem)


@dataclass(frozen=True)
class Slots:
    """Where a sequence keeps each option's state. Both arrays are (rows, arms).

    The first slots, one an arm, stand in for arms that are not available, and start afresh on every trial.
    """

    number: np.ndarray
    is_new: np.ndarray
    size: int  # a power of two, so that like tables share their compiled code

    @classmethod
    def of(cls, trials: Trials, options: np.ndarray, sequences: Sequences) -> "Slots":
        arms = options.shape[1]
        step, arm = np.nonzero(options[sequences.rows] >= 0)
        rows, sequence = sequences.rows[step], sequences.numbers[step]
        # These count up in the order of first appearance, and so sequence by sequence.
        codes = pd.factorize(sequence * (options.max() + 1) + options[rows, arm])[0]
        within = codes - codes[np.searchsorted(sequence, sequence)]
        if within.max(initial=0) >= MOST_OPTIONS:
            raise InputError(
                f"{trials.where(int(rows[np.argmax(within >= MOST_OPTIONS)]))}: the options on offer pass the limit of "
                f"{MOST_OPTIONS:,} in one session. Mark sets of options that never meet with a context column."
            )
        number = np.tile(np.arange(arms, dtype=np.int16), (len(options), 1))
        number[rows, arm] = arms + within
        is_new = np.ones(options.shape, bool)
        is_new[rows, arm] = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
        return cls(number, is_new, size=1 << int(number.max()).bit_length())
