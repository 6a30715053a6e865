"""What a model reads of a table beside the choice and the reward. Reading, errors and simulation work from this."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.compiler import expression as ex
from trialwise.data import Trials
from trialwise.data.cells import Labels, listed
from trialwise.data.limits import MAX_ARMS
from trialwise.errors import InputError

LAST_TRIAL = "last trial"  # for `after`: the input follows from what was done on earlier trials
type Played = Mapping[str, np.ndarray]  # by name, (rows,) or (rows, players); a label is its level's index, or -1


@dataclass(frozen=True)
class Input:
    meaning: str
    _: KW_ONLY
    per_arm: bool = False
    after: str | None = None
    may_be_empty: bool = False
    name: str = ""
    source: str | Mapping[str, str] | None = None  # the user's column, or one an arm, where it has another name
    on_every_row: bool = False  # whether it is read on rows with no choice too

    def _needed(self, trials: Trials) -> np.ndarray:
        return (trials.choice >= 0) | self.on_every_row

    def columns(self, trials: Trials) -> dict[str, str]:
        """The table's column for each of this input's names in `Played`."""
        if not self.per_arm:
            return {self.name: str(self.source or self.name)}
        given = {str(arm): column for arm, column in self.source.items()} if isinstance(self.source, Mapping) else {}
        prefix = self.source if isinstance(self.source, str) else self.name
        return {f"{self.name}_{arm}": given.get(arm, f"{prefix}_{arm}") for arm in trials.arms}

    def is_in(self, trials: Trials) -> bool:
        return all(map(trials.has, self.columns(trials).values()))

    def settled(self, trials: Trials) -> "Input":
        """With whatever it takes from the table, so that it reads any part of the table alike."""
        return self

    def recorded(self, trials: Trials, by: str) -> dict[str, np.ndarray]:
        """The table's values, as `Played`. `by` names the model in errors."""
        found = {}
        for key, column in self.columns(trials).items():
            found[key] = self._read(trials, column) if trials.has(column) else self._absent(trials, column, by)
            empty = self._is_empty(found[key]) & self._needed(trials)
            if empty.any() and not self.may_be_empty:
                raise InputError(
                    f"{trials.where(int(empty.argmax()))}, column {column!r}: empty, but {by} needs it "
                    f"({self.meaning}). Fill the cell, or remove the row."
                )
        return found

    def _absent(self, trials: Trials, column: str, by: str) -> np.ndarray:
        example = f"{{{trials.arms[0]!r}: COLUMN, ...}}" if self.per_arm else "COLUMN"
        raise InputError(
            f"{trials.source}: {by} needs a column {column!r} ({self.meaning}), and the table has "
            f"{listed(trials.table.columns, 20)}. Rename one, or pass inputs={{{self.name!r}: {example}}}."
        )

    def seen(self, played: Played, trials: Trials) -> np.ndarray:
        """As the step sees it, with a first axis of rows."""
        values = [self._encoded(played[key]) for key in self.columns(trials)]
        return np.stack(values, axis=1) if self.per_arm else values[0]

    def blank(self, trials: Trials) -> np.ndarray:
        """What stands in for `seen` where a simulation will supply the values."""
        return self.seen(dict.fromkeys(self.columns(trials), np.zeros(len(trials))), trials)

    def written(self, played: Played, trials: Trials) -> dict[str, Any]:
        """Simulated values under the table's own column names."""
        written = {}
        for key, column in self.columns(trials).items():
            if trials.has(column):
                written[str(trials.column(column).name)] = self._column(played[key] / trials.unit(self.name, column))
            else:
                written[column] = self._column(played[key])
        return written

    def _read(self, trials: Trials, column: str) -> np.ndarray:
        return trials.numbers(column)

    def _is_empty(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values)

    def _encoded(self, values: np.ndarray) -> np.ndarray:
        return values

    def _column(self, values: np.ndarray) -> Any:
        return values

    def from_drawn(self, value: np.ndarray) -> np.ndarray:
        """`seen`'s form of what a task or response returned, both as arrays of expressions."""
        return value


@dataclass(frozen=True)
class Number(Input):
    """Declare an input that is a number. The step sees it as `p.NAME`.

    Parameters
    ----------
    meaning : str
        What it is, for messages and for `trialwise models`.
    per_arm : bool
        One value an arm, from the columns `NAME_<arm>`.
    after : str, optional
        The choice that it answers, such as "choice"; or "last trial". In simulation it then comes from the task.
    may_be_empty : bool
        An empty cell is then NaN, and otherwise an error.
    default : float, optional
        Its value where the table has no such column.
    lower, upper : float
        Values outside are an error.

    Examples
    --------
    >>> class Cued(tw.models.QLearning):
    ...     cue = tw.Number("+1 if the second arm is cued, else -1")
    """

    _: KW_ONLY
    default: float | None = None
    lower: float = -np.inf
    upper: float = np.inf

    def _absent(self, trials: Trials, column: str, by: str) -> np.ndarray:
        if self.default is None or self.source:
            return super()._absent(trials, column, by)
        return np.full(len(trials), float(self.default))

    def _read(self, trials: Trials, column: str) -> np.ndarray:
        values = super()._read(trials, column) * trials.unit(self.name, column)
        outside = ((values < self.lower) | (values > self.upper)) & self._needed(trials)
        if outside.any():
            problem = f"is outside {self.lower:g} to {self.upper:g} ({self.meaning}). Correct it."
            raise trials.origin.bad_cell(int(outside.argmax()), trials.column(column), problem)
        return values


@dataclass(frozen=True)
class Label(Input):
    """Declare an input that is one of a few labels. `p.NAME` is 1 for that level and 0 for the others.

    Parameters
    ----------
    meaning : str
        What it is, for messages and for `trialwise models`.
    levels : int or sequence
        How many labels there are, which are then in sorted order; or the labels themselves.
    per_arm, after, may_be_empty
        As for `Number`. An empty cell is 0 for every level.

    Examples
    --------
    >>> class TwoStep(tw.Agent):
    ...     state = tw.Label("where the first choice led", 2, after="choice")
    """

    levels: int | Sequence[Any] = 2

    @property
    def labels(self) -> list[str]:
        if isinstance(self.levels, int):
            return [str(number + 1) for number in range(self.levels)]
        return Labels.of(pd.Series(list(self.levels))).texts

    def found_in(self, trials: Trials) -> tuple[str, ...]:
        """The table's own labels: numbers by size, then words."""
        columns = [trials.column(column)[self._needed(trials)] for column in self.columns(trials).values()]
        texts = sorted({text for column in columns for text in Labels.of(column).texts} - {""})
        return tuple(pd.to_numeric(pd.Series(texts, texts), errors="coerce").sort_values(kind="stable").index)

    def settled(self, trials: Trials) -> "Label":
        if not (isinstance(self.levels, int) and self.is_in(trials)):
            return self
        columns, found = list(self.columns(trials).values()), self.found_in(trials)
        if {*found} <= {*self.labels}:
            return replace(self, levels=tuple(self.labels))
        if len(found) != self.levels:
            raise InputError(
                f"{trials.source}, column {columns[0]!r} ({self.meaning}): {self.levels} labels are expected, and "
                f"it has {listed(found)}. Leave a missing value empty, or pass labels={{{self.name!r}: [...]}}."
            )
        return replace(self, levels=found)

    def _read(self, trials: Trials, column: str) -> np.ndarray:
        own, place = Labels.of(trials.column(column)), {label: index for index, label in enumerate(self.labels)}
        codes = own.spread([place.get(text, -2 if text else -1) for text in own.texts], np.int64)
        if (stray := (codes == -2) & self._needed(trials)).any():
            problem = f"is none of {listed(self.labels)} ({self.meaning}). Correct it, or leave it empty."
            raise trials.origin.bad_cell(int(stray.argmax()), trials.column(column), problem)
        return np.maximum(codes, -1)

    def _is_empty(self, values: np.ndarray) -> np.ndarray:
        return values < 0

    def _encoded(self, values: np.ndarray) -> np.ndarray:
        return values[:, None] == np.arange(len(self.labels))

    def _column(self, values: np.ndarray) -> Any:
        return pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), self.labels)

    def from_drawn(self, value: np.ndarray) -> np.ndarray:
        rows = [[ex.equal(index, level) for level in range(len(self.labels))] for index in value.flat]
        return np.array(rows).reshape(*value.shape, -1)


@dataclass(frozen=True)
class Stimulus(Label):
    """What was shown, where it takes the place of the choice. A table with no such column has one stimulus."""

    levels: int | Sequence[Any] = 1

    def _absent(self, trials: Trials, column: str, by: str) -> np.ndarray:
        if self.source or len(self.labels) > 1:
            return super()._absent(trials, column, by)
        return np.zeros(len(trials), np.int64)

    def settled(self, trials: Trials) -> "Stimulus":
        if not (isinstance(self.levels, int) and self.is_in(trials)):
            return self
        found = self.found_in(trials)
        if len(found) > MAX_ARMS:
            raise InputError(
                f"{trials.source}, column {self.source or self.name!r} has {len(found):,} stimuli, past the limit of "
                f"{MAX_ARMS}. Name it as the context (context=), so that each stimulus is learned on its own."
            )
        return replace(self, levels=found or self.levels)
