"""Logs with several rows a trial: pick the rows that are trials, and fetch what the rows after them say."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data.cells import EMPTY, NO_NUMBER, Labels, identity, label, listed, several
from trialwise.data.formats.frames import from_frame
from trialwise.data.origin import RawTable
from trialwise.data.roles import USUAL_NAMES, find_column, find_roles, how_to_keep, match_column
from trialwise.errors import InputError

# Which rows: each column with the values that it may hold, or with None for any value.
type Conditions = dict[str, list[str] | None]


@dataclass(frozen=True)
class Log:
    """How a log's rows make trials."""

    keep: Conditions
    later: dict[str, Conditions]  # a column, and the rows that it is taken from
    reward_event: Conditions

    @classmethod
    def of(cls, keep: Any, later: Any, reward_event: Any) -> "Log":
        """From the keywords of `read_trials`."""
        if not isinstance(later, Mapping):
            later = {} if later is None else dict.fromkeys(several(later))
        log = cls(
            _conditions(keep, "keep"),
            {str(name): _conditions(rows, "later") for name, rows in later.items()},
            _conditions(reward_event, "reward_event"),
        )
        if (log.later or log.reward_event) and not log.keep:
            raise InputError(f"later= and reward_event= need to know which rows are trials. Add {how_to_keep()}.")
        return log


def _conditions(given: Any, keyword: str) -> Conditions:
    if isinstance(given, str) or (isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)):
        given = dict.fromkeys(several(given), ...)
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{keyword}= takes {{column: value}}, {{column: [values]}} or the name of a column.")
    return {
        str(name): None if values is ... else [label(value) for value in several(values)]
        for name, values in (given or {}).items()
    }


def pick_trials(raw: RawTable, log: Log, given: Mapping[str, object]) -> RawTable:
    """One row a trial. `given` holds the roles that the caller named."""
    kept = np.ones(len(raw.frame), bool)
    left_out = []
    for name, values in log.keep.items():
        column = _column(raw, name, given)
        meets = _meets(raw, column, values, "keep")
        if (kept & ~meets).any():
            left_out.append(f"{column.name} {_tally(column[kept & ~meets])}")
        kept &= meets
    rows = np.flatnonzero(kept)
    if not len(rows):
        raise InputError(f"{raw.source}: no row meets all that keep= (--keep) asks of {listed(log.keep)}. Ask less.")
    notes = [f"Kept {len(rows):,} of {len(kept):,} rows. Left out: {'; '.join(left_out) or 'none'}."]
    frame = raw.frame.iloc[rows].reset_index(drop=True)
    for name, conditions in log.later.items():
        column = _column(raw, name, given)
        trial_before = _trial_before(raw, log, kept, conditions, given)
        sources = _rows_of_values(raw, column, np.where(_all_met(raw, conditions, given, "later"), trial_before, -1))
        values = from_frame(column.iloc[sources].to_frame(), raw.source).frame[column.name]
        frame[column.name] = values.set_axis(trial_before[sources])
        notes.append(f"{column.name!r} is from a later row, which {len(sources):,} of {len(rows):,} trials have.")
    if log.reward_event:
        is_event = _all_met(raw, log.reward_event, given, "reward_event")
        if (is_event & kept).any():
            raise InputError(
                f"{raw.origin.where(int(np.argmax(is_event & kept)))}: this row is both a trial and the reward_event= "
                "(--reward-event). Leave the events out with keep=, or name a reward column and give rewarded=."
            )
        trials = _trial_before(raw, log, kept, log.reward_event, given)[is_event]
        rewarded = np.isin(np.arange(len(rows)), trials)
        frame = frame.rename(columns={"reward": "reward_in_file"}).assign(reward=rewarded.astype(float))
        notes.append(f"{rewarded.sum():,} trials are rewarded: one or more of the {len(trials):,} events follow them.")
    for name in frame.select_dtypes("category"):  # The left-out rows' categories would count as arms.
        frame[name] = frame[name].cat.remove_unused_categories()
    return replace(
        from_frame(frame, raw.source, raw.origin.select(rows)),
        notes=(*raw.notes, *notes),
        index=pd.Index(rows) if raw.index is None else raw.index[rows],
    )


def _role_column(raw: RawTable, role: str, given: Mapping[str, object]) -> str | None:
    others = dict.fromkeys(USUAL_NAMES, False)
    return find_roles(raw.frame, others | {role: given.get(role)}, raw.source).get(role)


def _column(raw: RawTable, name: str, given: Mapping[str, object]) -> pd.Series:
    """By its name, or else by its role."""
    if name in USUAL_NAMES and match_column(name, raw.frame.columns) is None:
        name = _role_column(raw, name, given) or name
    return raw.frame[find_column(name, raw.frame.columns, raw.source)]


def _code(text: str) -> str:
    return "" if text.casefold() in EMPTY else identity(text)


def _meets(raw: RawTable, column: pd.Series, values: list[str] | None, keyword: str) -> np.ndarray:
    labels = Labels.of(column)
    codes = [_code(text) for text in labels.texts]
    if values is None:
        return labels.spread(map(bool, codes), bool)
    wanted = {_code(value) for value in values}
    others = [text for text, code in zip(labels.texts, codes, strict=True) if code not in wanted]
    for value in values:
        # One of several values may well be absent, as an arm that was never chosen. A misspelt one loses trials.
        misspelt = not any(map(str.isdigit, value)) and get_close_matches(value, others[:1000], cutoff=0.8)
        if _code(value) not in codes and (misspelt or wanted.isdisjoint(codes)):
            raise InputError(
                f"{raw.source}: column {column.name!r} never holds {value!r}, given in {keyword}= "
                f"(--{keyword.replace('_', '-')}). It holds {_tally(column)}."
            )
    return labels.spread((code in wanted for code in codes), bool)


def _all_met(raw: RawTable, conditions: Conditions, given: Mapping[str, object], keyword: str) -> np.ndarray:
    met = np.ones(len(raw.frame), bool)
    for name, values in conditions.items():
        met &= _meets(raw, _column(raw, name, given), values, keyword)
    return met


def _tally(column: pd.Series) -> str:
    labels = Labels.of(column)
    counts = np.bincount(labels.codes, minlength=len(labels.texts))
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return listed(f"{labels.texts[code][:40] or 'empty'} ({counts[code]:,})" for code in commonest)


def _trial_before(
    raw: RawTable, log: Log, kept: np.ndarray, sought: Conditions, given: Mapping[str, object]
) -> np.ndarray:
    """For each left-out row, the trial that it follows in the same file, subject and session. Otherwise -1."""
    changes = np.diff(raw.origin.part, prepend=0) != 0
    # A column that tells trials from the sought rows also shows the trials that were left out, such as practice.
    kinds = {name: values for name, values in log.keep.items() if name in sought and values != sought[name]}
    if kinds:
        changes |= _all_met(raw, kinds, given, "keep")
    for role in ("subject", "session"):
        if (name := _role_column(raw, role, given)) is not None:
            labels = Labels.of(raw.frame[name])
            filled = np.flatnonzero(labels.spread(map(_code, labels.texts), object) != "")
            changes[filled[1:]] |= np.diff(labels.codes[filled]) != 0
    stretch = np.cumsum(changes)
    trial = np.cumsum(kept) - 1
    return np.where(~kept & (stretch == stretch[kept][trial]), trial, -1)


def _rows_of_values(raw: RawTable, column: pd.Series, trial_before: np.ndarray) -> np.ndarray:
    """For each trial after which the column is filled, the first such row. Further ones must agree with it."""
    labels = Labels.of(column)
    filled = labels.spread((text.casefold() not in NO_NUMBER for text in labels.texts), bool)
    rows = np.flatnonzero(filled & (trial_before >= 0))
    same_trial = np.diff(trial_before[rows], prepend=-1) == 0
    disagrees = same_trial & (np.diff(labels.codes[rows], prepend=-1) != 0)
    if disagrees.any():
        raise raw.origin.bad_cell(
            int(rows[np.argmax(disagrees)]),
            column,
            f"is a second value after one trial. Say which rows count, as in later={{{column.name!r}: "
            f"{{'COLUMN': 'VALUE'}}}} (--later {column.name}:COLUMN=VALUE).",
        )
    return rows[~same_trial]
