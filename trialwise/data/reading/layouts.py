"""hBayesDM's files, each known by its columns. A layout says what a user would otherwise give as keywords."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data.cells import parse_numbers, squeezed
from trialwise.data.origin import RawTable
from trialwise.data.roles import match_column

type Numbers = dict[str, np.ndarray]  # a layout's columns, under its own spelling of them


@dataclass(frozen=True)
class Reading:
    """Keywords of `read_trials`, in which a column may be one of the new `columns`."""

    keywords: dict[str, Any]
    columns: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Layout:
    task: str
    choice: str
    codes: Mapping[str, tuple[float, ...] | None]  # its columns, with the values that each may hold, or None for any
    read: Callable[[Numbers, pd.DataFrame], Reading]


def _risk(numbers: Numbers, frame: pd.DataFrame) -> Reading:
    keywords: dict[str, Any] = {"amount": {0: "cert", 1: "gain"}, "chance": {1: 0.5}, "otherwise": {1: "loss"}}
    if not match_column("outcome", frame.columns):
        keywords["reward"] = False  # The gain less the loss was never paid.
    if not (numbers["loss"] > 0).any():
        return Reading(keywords)
    return Reading(keywords | {"otherwise": {1: "signed_loss"}}, {"signed_loss": -np.abs(numbers["loss"])})


def _delay(numbers: Numbers, frame: pd.DataFrame) -> Reading:
    return Reading({name: {0: f"{name}_sooner", 1: f"{name}_later"} for name in ("amount", "delay")})


def _two_step(numbers: Numbers, frame: pd.DataFrame) -> Reading:
    """The second choice counts from 1 to 4 through both states."""
    state, choice2 = np.divmod(numbers["level2_choice"] - 1, 2)
    chances = {"p11": "A1prob", "p12": "A2prob", "p21": "B1prob", "p22": "B2prob"}
    present = {name: column for name, column in chances.items() if match_column(column, frame.columns)}
    return Reading(present, {"state": state + 1, "choice2": choice2 + 1})


def _go_no_go(numbers: Numbers, frame: pd.DataFrame) -> Reading:
    return Reading({"context": "cue"})


def _selection(numbers: Numbers, frame: pd.DataFrame) -> Reading:
    """`type` 34 is options 3 and 4, and choice 1 takes the first. The odd option of a pair is the better."""
    first, second = np.divmod(numbers["type"], 10)
    better_is_first = bool(((first % 2 == 1) & (second == first + 1)).all())
    return Reading({"accuracy_coded": better_is_first}, {"offered_0": second, "offered_1": first})


def _timed_selection(numbers: Numbers, frame: pd.DataFrame) -> Reading:
    """Choice 1 is the better option. It goes second, which is a diffusion's upper bound."""
    keywords = {"context": "cond", "arms": [2, 1], "accuracy_coded": True}
    return Reading(keywords, {"p_1": numbers["prob"], "p_2": 1 - numbers["prob"]})


def _tracking(numbers: Numbers, frame: pd.DataFrame) -> Reading:
    return Reading({"input": "u"})


_PAIRS = tuple(10 * first + second for first in range(1, 7) for second in range(1, 7) if first != second)
_DELAYS = dict.fromkeys(("delay_later", "amount_later", "delay_sooner", "amount_sooner"))
LAYOUTS = (
    Layout("risk aversion", "gamble", {"gamble": (0, 1), "gain": None, "loss": None, "cert": None}, _risk),
    Layout("delay discounting", "choice", {"choice": (0, 1), **_DELAYS}, _delay),
    Layout("two-step", "level1_choice", {"level1_choice": (1, 2), "level2_choice": (1, 2, 3, 4)}, _two_step),
    Layout("go/no-go", "keyPressed", {"keyPressed": (0, 1), "cue": None, "outcome": None}, _go_no_go),
    Layout("selection", "choice", {"subjID": None, "choice": (0, 1), "type": _PAIRS, "reward": None}, _selection),
    Layout(
        "timed selection",
        "choice",
        {"choice": (1, 2), **dict.fromkeys(("subjID", "cond", "prob", "RT", "feedback"))},
        _timed_selection,
    ),
    Layout("HGF", "y", {"trialNum": None, "u": (0, 1), "y": (0, 1)}, _tracking),
)


def with_layout(raw: RawTable, said: Mapping[str, Any]) -> tuple[RawTable, dict[str, Any]]:
    """The table with any columns that its layout derives, and the caller's keywords with the layout's for the rest."""
    spellings = {squeezed(column): column for column in raw.frame.columns}
    for layout in LAYOUTS:
        own = {name: spellings.get(squeezed(name), "") for name in layout.codes}
        if not all(own.values()):
            continue
        if said["choice"] is not None and not match_column(said["choice"], [own[layout.choice]]):
            continue
        numbers = {name: parse_numbers(raw.frame[column])[0] for name, column in own.items()}
        if all(codes is None or _holds_only(numbers[name], codes) for name, codes in layout.codes.items()):
            reading = layout.read(numbers, raw.frame)
            keywords = _respelled({"choice": layout.choice} | reading.keywords, own)
            added = {name: each for name, each in reading.columns.items() if squeezed(name) not in spellings}
            note = f"Read as hBayesDM's {layout.task} file" + (f", which gives {', '.join(added)}." if added else ".")
            raw = replace(raw, frame=raw.frame.assign(**added), notes=(*raw.notes, note))
            return raw, {**said, **{name: value for name, value in keywords.items() if said.get(name) is None}}
    return raw, dict(said)


def _holds_only(values: np.ndarray, codes: tuple[float, ...]) -> bool:
    known = values[~np.isnan(values)]
    return bool(len(known) and np.isin(known, codes).all())


def _respelled(value: Any, spellings: Mapping[str, str]) -> Any:
    """hBayesDM ignores case and underscores in columns' names."""
    if isinstance(value, dict):
        return {key: _respelled(each, spellings) for key, each in value.items()}
    return spellings.get(value, value) if isinstance(value, str) else value
