"""The observed columns of a table: reading them as numbers, and writing simulated ones back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials
from trialwise.data.cells import Labels, label, listed, natural, number
from trialwise.errors import InputError

MAX_LEVELS = 1000


def names_of(option: str, given: Any) -> list[str]:
    """A list, or text such as "a,b"."""
    if isinstance(given, str):
        given = given.split(",")
    elif not isinstance(given, list | tuple | pd.Index):
        given = [] if given is None else [given]
    names = [str(each).strip() for each in given]
    if len(set(names)) < len(names):
        raise InputError(f"{option} names a column twice: {listed(names)}.")
    return names


def default_observed(trials: Trials, model: str, covariates: Sequence[str]) -> str:
    others = [name for name in trials.table.columns if name not in {*trials.roles.values(), trials.block, *covariates}]
    if "choice" not in trials.roles and len(others) != 1:
        raise InputError(
            f"{trials.source}: which of {listed(others or trials.table.columns, 20)} should {model} explain? "
            "Name it with observed= (--option observed=NAME)."
        )
    return "choice" if "choice" in trials.roles else others[0]


def is_choice(trials: Trials, name: str) -> bool:
    return "choice" in trials.roles and trials.has(name) and trials.column(name).name == trials.roles["choice"]


def _labels(trials: Trials, name: str) -> Labels:
    if is_choice(trials, name):  # a forced choice says nothing of the chooser
        return Labels(np.where(trials.forced, -1, trials.choice), [*trials.arms, ""])
    return Labels.of(trials.column(name))


def find_levels(trials: Trials | None, name: str, count: int | None) -> list[str]:
    """In order. Where a parameter has more levels (`count`) than the column shows, whole numbers are positions."""
    texts = [text for text in _labels(trials, name).texts if text] if trials is not None and trials.has(name) else []
    if len(texts) > MAX_LEVELS:
        raise InputError(
            f"column {name!r} has {len(texts):,} distinct values, past the limit of {MAX_LEVELS:,} levels. "
            "Bin it, or use an emission for numbers."
        )
    for first in (0, 1):
        positions = [str(level + first) for level in range(count or 2)]
        if set(texts) < set(positions):
            return positions
    return texts if trials is not None and is_choice(trials, name) else sorted(texts, key=natural)


@dataclass(frozen=True)
class Column:
    name: str
    levels: tuple[str, ...] = ()  # if it has any, its values are positions among them
    counts: bool = False

    def read(self, trials: Trials) -> np.ndarray:
        """NaN where it is missing."""
        if self.levels:
            labels, known = _labels(trials, self.name), {label(level): at for at, level in enumerate(self.levels)}
            values = labels.spread([known.get(text, -1 if text else np.nan) for text in labels.texts], float)
            problem = f"is not among the model's levels, {listed(self.levels)}. Correct it, or list them with levels=."
        else:
            values = trials.numbers(self.name)
            problem = "is no count. Give whole numbers from 0 up, or choose another emission."
        if (self.levels or self.counts) and (wrong := (values < 0) | (values % 1 > 0)).any():
            raise trials.origin.bad_cell(int(wrong.argmax()), trials.column(self.name), problem)
        return values

    @property
    def level_values(self) -> np.ndarray | None:
        """The levels as numbers, if that is what they are."""
        values = [number(level) for level in self.levels]
        return None if None in values else np.array(values)

    def written(self, values: np.ndarray) -> Any:
        if self.levels:
            codes = np.nan_to_num(values, nan=-1).astype(np.int64)
            if (numbers := self.level_values) is None:
                return pd.Categorical.from_codes(codes, self.levels)
            values = np.append(numbers, np.nan)[codes]
        return values.astype(np.int64) if (self.levels or self.counts) and (values % 1 == 0).all() else values


def with_observed(trials: Trials, columns: Sequence[Column], values: np.ndarray) -> Trials:
    """The same design with other observations. What was missing or forced stays as it was."""
    table = trials.table.copy()
    changes: dict[str, Any] = {}
    for column, new in zip(columns, values.T, strict=True):
        name, absent = trials.column(column.name).name, np.isnan(column.read(trials))
        if is_choice(trials, column.name) and column.levels:
            changes["arms"] = column.levels
            kept = Labels(trials.choice, [*trials.arms, ""])
            new = np.where(absent, kept.spread([[*column.levels, text].index(text) for text in kept.texts], int), new)
            absent = new == len(column.levels)
            changes["choice"] = np.where(absent, -1, new).astype(trials.choice.dtype)
        table[name] = column.written(np.where(absent, np.nan, new))
        if name == trials.roles.get("reward"):
            changes["reward"] = table[name].to_numpy(float)
    return replace(trials, table=table, **changes)


class Scale(NamedTuple):
    """What default priors and starting points take from a column; or, in arrays, from several."""

    centre: Any = 0.0
    spread: Any = 1.0
    noise: Any = 1.0  # the typical change in a step, which outliers and shifts of level leave alone
    floor: Any = 1e-6  # an sd this small has collapsed


def scale_of(values: np.ndarray, sequences: Sequences) -> Scale:
    seen = values[sequences.rows]
    seen = seen[~np.isnan(seen)]
    gaps = np.diff(np.unique(seen))
    if not len(gaps):
        size = float(np.abs(seen).max(initial=0)) or 1.0
        return Scale(float(seen.max()) if len(seen) else 0.0, size, size, 1e-6 * size)
    changes = np.abs(np.diff(seen))
    typical = np.median(changes[changes > 0]), 1e-3 * np.median(gaps)
    return Scale(float(seen.mean()), float(seen.std()), *map(float, typical))
