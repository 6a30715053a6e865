"""The table of trials as the models see it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from trialwise.data import times
from trialwise.data.cells import Labels, identity, listed, parse_numbers
from trialwise.data.origin import Origin
from trialwise.data.roles import find_column, how_to_keep, how_to_map, match_column, schedule_columns
from trialwise.data.sequences import Sequences, dense, nested, sorting
from trialwise.errors import InputError, counted


@dataclass(frozen=True, eq=False)
class TrialTable:
    """The contents of `Trials`. Each array has one entry a row, in the user's order."""

    table: pd.DataFrame  # its rows count from 0, whatever `index` is
    roles: dict[str, str]  # role -> column, for the roles present
    source: str
    arms: tuple[str, ...]
    choice: np.ndarray  # position in arms; -1 is a miss
    reward: np.ndarray  # in the user's units; NaN where empty or missed
    forced: np.ndarray
    subject: np.ndarray  # position in subjects
    subjects: tuple[str, ...]
    session: np.ndarray  # 0, 1, 2, ... across subjects, by subject and then by time
    context: np.ndarray  # codes of the interleaved problems
    time: np.ndarray  # grows with time within a session and context
    origin: Origin
    block: str | None = None  # the column within which trial numbers restart, if that is not the session
    unknown_session_order: str | None = None  # why the sessions cannot be put in order, if they cannot
    notes: tuple[str, ...] = ()  # what reading decided
    index: pd.Index | None = None  # each row's label in the user's own table; None for 0, 1, 2, ...
    inputs: dict[str, str] = field(default_factory=dict)  # a name that models may declare -> column; "" for none
    accuracy_coded: bool = False  # the choices say whether they were correct, so an arm is no place
    _sequences: dict[bool, Sequences] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.choice)

    def __repr__(self) -> str:
        arms = f", arms {listed(self.arms)}" if self.arms else ""
        return f"<Trials from {self.source}: {len(self):,} rows, {counted(len(self.subjects), 'subject')}{arms}>"

    def sequences(self, carry_over: bool = False) -> Sequences:
        """By subject, session and context. With `carry_over`, a subject's sessions run on into one another."""
        if carry_over not in self._sequences:
            if carry_over and self.unknown_session_order:
                raise InputError(
                    f"{self.source}: carry_over needs the sessions' order, but {self.unknown_session_order}"
                )
            sequence = nested(self.subject if carry_over else self.session, self.context)
            sequence = dense(sequence) if self.context.any() else sequence
            moment = dense(nested(self.session, self.time)) if carry_over else self.time
            rows = sorting(nested(sequence, moment))
            self._sequences[carry_over] = Sequences(rows, np.concatenate([[0], np.cumsum(np.bincount(sequence))]))
        return self._sequences[carry_over]

    def column(self, name: str) -> pd.Series:
        """A column, by its role, by the input that it holds, or by its name."""
        mapped = self.roles.get(name) or self.inputs.get(name)
        return self.table[mapped or find_column(name, self.table.columns, self.source)]

    def has(self, name: str) -> bool:
        if name in self.inputs:
            return bool(self.inputs[name])
        return name in self.roles or match_column(name, self.table.columns) is not None

    def numbers(self, name: str) -> np.ndarray:
        """A column as floats, with NaN for empty cells."""
        column = self.column(name)
        values, wrong = parse_numbers(column)
        if wrong.any():
            raise self.origin.bad_cell(int(np.argmax(wrong)), column, "is no number. Correct it, or leave it empty.")
        return values.copy()

    def unit(self, name: str, column: str) -> float:
        """The factor from a column's numbers to what a model sees as the input `name`. Times are seen in seconds.

        The table keeps the user's own units, for formulas and for models that take any column as it is.
        """
        if name != "rt" or not self.has(column):
            return 1.0
        values = self.numbers(column)
        if self.arms:
            values[self.choice < 0] = np.nan
        times.refuse_negative_times(values, self.column(column), self.origin)
        times.refuse_mixed_units(values, self.session, self.column(column), self.origin)
        return times.seconds_per_unit(values)

    @property
    def rt(self) -> np.ndarray:
        """Reaction times in seconds."""
        return self.numbers("rt") * self.unit("rt", "rt")

    def require(self, *roles: str, by: str) -> None:
        for role in roles:
            if role not in self.roles:
                raise InputError(
                    f"{self.source}: {by} needs a {role} column, and none of {listed(self.table.columns, 20)} "
                    f"is known as one. Name it with {how_to_map(role)}."
                    + (" If it is an event in a log, give reward_event= (--reward-event)." if role == "reward" else "")
                )

    def require_rewards(self, by: str) -> None:
        """Refuse choices of which none has a reward: `by`, which learns from rewards, would learn nothing."""
        self.require("choice", "reward", by=by)
        if problem := self.absent_rewards():
            raise InputError(f"{self.source}: {by} learns from rewards. {problem}")

    def absent_rewards(self) -> str | None:
        """If no choice has a reward: a message that says so, with the likely way in."""
        chosen = self.choice >= 0
        if "reward" not in self.roles or not chosen.any() or not np.isnan(self.reward[chosen]).all():
            return None
        keep = how_to_keep(self.roles["choice"], None)
        for name in self.table.columns.drop(list(self.roles.values()))[::-1]:
            labels = Labels.of(self.table[name])
            code = labels.codes[np.argmax(chosen)]
            marked = labels.codes == code
            if labels.texts[code] and marked[chosen].all() and 2 * marked[~chosen].sum() < (~chosen).sum():
                keep = how_to_keep(name, labels.texts[code])
        reward = self.roles["reward"]
        return (
            f"None of the {chosen.sum():,} choices has a reward in column {reward!r}. If each stands on a later row, "
            f"give {keep} and later={reward!r} (--later {reward})."
        )

    def keyed(self, columns: Mapping[str, Any] | pd.DataFrame) -> pd.DataFrame:
        """The keys, then `columns`, which are taken by position. The result has the index of the user's table."""
        keys = self.keys()
        values = pd.DataFrame(columns).reset_index(drop=True)
        return self._with_index(pd.concat([keys.reset_index(drop=True), values], axis=1))

    def _with_index(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.index is None:
            return frame
        # pandas refuses to group or merge by a name that is both a column and a level of the index.
        names = [None if name in frame.columns else name for name in self.index.names]
        return frame.set_axis(self.index.set_names(names))

    def keys(self) -> pd.DataFrame:
        """The columns that identify a row, under their own names, with the index of the user's table.

        Without a trial column, trials count from 1.
        """
        names = [*map(self.roles.get, ("subject", "session", "context")), self.block, self.roles.get("trial")]
        keys = self.table[[name for name in names if name is not None]].copy()
        if "trial" not in self.roles:
            keys["trial" if "trial" not in keys else "trial_number"] = keys.groupby(self.session).cumcount() + 1
        return self._with_index(keys)

    def where(self, row: int) -> str:
        """The row's place in the user's file, such as "rat.csv, line 17"."""
        return self.origin.where(row)

    def select(self, rows: np.ndarray) -> Self:
        """The rows of a mask, or at some positions. The arms stay; subjects and sessions are numbered anew."""
        rows = np.arange(len(self))[np.asarray(rows) if len(rows) else slice(0)]
        return replace(
            self,
            table=self.table.iloc[rows].reset_index(drop=True),
            subject=dense(self.subject[rows]),
            subjects=tuple(self.subjects[code] for code in np.unique(self.subject[rows])),
            session=dense(self.session[rows]),
            origin=self.origin.select(rows),
            index=pd.Index(rows) if self.index is None else self.index[rows],
            **{name: getattr(self, name)[rows] for name in ("choice", "reward", "forced", "context", "time")},
        )

    def schedule(self) -> np.ndarray | None:
        """Each arm's reward probability on each row, from columns such as p_left, or None if an arm has none."""
        columns = schedule_columns(self.table.columns)
        names = [columns.get(identity(arm), "") for arm in self.arms]
        if not all(names) and len(self.arms) == 2:
            names = [columns.get("l", ""), columns.get("r", "")]
        if not names or not all(names):
            return None
        schedule = np.column_stack([self.numbers(name) for name in names])
        outside = (schedule < 0) | (schedule > 1)
        if outside.any():
            row, arm = np.argwhere(outside)[0]
            raise self.origin.bad_cell(row, self.table[names[arm]], "is no probability. Give it between 0 and 1.")
        return schedule

    def fingerprint(self) -> str:
        """Equal for two tables that have the same keys, choices and rewards in the same rows."""
        digest = hashlib.sha256(repr(self.arms).encode())
        for _, column in self.keys().items():
            labels = Labels.of(column)
            digest.update(repr(labels.texts).encode() + labels.codes.astype("<i8").tobytes())
        # Adding 0 turns -0 into 0, and NaN has many bit patterns.
        reward = np.where(np.isnan(self.reward), np.inf, self.reward + 0.0)
        for values in (self.choice, reward.astype("<f8"), self.forced):
            digest.update(values.tobytes())
        return digest.hexdigest()
