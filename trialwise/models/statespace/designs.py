"""The rows that a simulation fills."""

from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials, read_trials
from trialwise.data.limits import check_shape
from trialwise.data.roles import USUAL_NAMES
from trialwise.errors import whole_number
from trialwise.models.tasks import Task


def design_of(task: Any, subjects: int) -> Trials:
    """One copy of the task for each subject, one after the other, with roles under their own names."""
    is_list = isinstance(task, list | tuple | np.ndarray)
    if isinstance(task, int | float | np.number) or (is_list and not any(isinstance(each, str) for each in task)):
        given = np.atleast_1d(task).tolist() or [task]
        lengths = np.array([whole_number("a sequence's length", each, 1, 1e9) for each in given])
        check_shape("the simulation", int(lengths.sum()) * subjects, 3)
        sequences = Sequences.of_lengths(lengths)
        table = pd.DataFrame({"session": sequences.numbers + 1, "trial": sequences.steps + 1})
        return read_trials(_copies(table, subjects))
    trials = task.design if isinstance(task, Task) else read_trials(task)
    if subjects == 1 and all(role == column for role, column in trials.roles.items()):
        return trials
    check_shape("the simulation", len(trials) * subjects, trials.table.shape[1])
    table = trials.table.assign(**{role: trials.table[column] for role, column in trials.roles.items()})
    keys = [column for role, column in trials.roles.items() if role not in ("choice", "reward")]
    table = table.drop(columns=[column for column in keys if column not in trials.roles])
    # What the first reading settled must not be guessed again.
    roles: dict[str, Any] = {role: role if role in trials.roles else False for role in USUAL_NAMES}
    roles["subject"] = "subject"
    return read_trials(_copies(table, subjects), **roles, arms=trials.arms or None, unknown_reward=[])


def _copies(table: pd.DataFrame, subjects: int) -> pd.DataFrame:
    copy = np.repeat(np.arange(subjects) + 1, len(table))
    table = table.iloc[np.tile(np.arange(len(table)), subjects)].reset_index(drop=True)
    if "subject" not in table:
        table.insert(0, "subject", copy)
    elif subjects > 1:
        table["subject"] = table["subject"].astype(str) + "-" + copy.astype(str)
    return table
