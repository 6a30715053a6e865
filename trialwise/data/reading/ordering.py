"""Whose trial each row is, and when it happened."""

import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
from dateutil.parser import parse

from trialwise.data.cells import EMPTY, Labels, listed, natural, number, parse_numbers, squeezed
from trialwise.data.origin import RawTable
from trialwise.data.roles import BLOCK_NAMES, how_to_map
from trialwise.data.sequences import dense, nested
from trialwise.errors import InputError

_LOOKS_LIKE_A_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|(?=.*\d).*(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Order:
    roles: dict[str, str]  # with the session, if a block turned out to be it
    columns: dict[str, object]  # the key columns, cleaned
    subjects: tuple[str, ...]
    subject: np.ndarray
    session: np.ndarray
    context: np.ndarray
    time: np.ndarray
    block: str | None
    unknown_session_order: str | None
    notes: list[str]


def find_order(raw: RawTable, roles: dict[str, str], block_may_be_session: bool, played: np.ndarray) -> Order:
    frame, roles = raw.frame, dict(roles)
    zeros = np.zeros(len(frame), np.int64)
    columns: dict[str, object] = {}
    notes: list[str] = []

    def key(role: str, name: str) -> Labels:
        labels = _sorted_labels(raw, role, name)
        if frame[name].dtype.kind in "Of" and not isinstance(frame[name].dtype, pd.CategoricalDtype):
            columns[name] = labels.as_column()
        return labels

    subject = key("subject", roles["subject"]) if "subject" in roles else Labels(zeros, ["1"])
    context = key("context", roles["context"]).codes if "context" in roles else zeros
    time = _trial_times(raw, roles["trial"], played) if "trial" in roles else np.arange(len(frame))
    session, doubt, block = subject.codes, None, None

    def split(name: str) -> np.ndarray:
        nonlocal doubt
        codes, doubt = _in_time_order(frame[name], key("session", name), session, context, time, notes)
        return codes

    if "session" in roles:
        session = split(roles["session"])
    clash = _first_clash(session, context, time) if "trial" in roles else None
    for name in frame.columns if clash else ():
        if squeezed(name) not in BLOCK_NAMES or name in roles.values():
            continue
        if not _restarts(dense(nested(session, context)), Labels.of(frame[name]).codes, time):
            continue
        if "session" not in roles and block_may_be_session:
            roles["session"], session = name, split(name)
            notes.append(f"{name!r} is the session, because the trial number restarts in each.")
        else:
            block, time = name, dense(nested(split(name), time))
            if doubt:
                raise InputError(doubt)
            notes.append(f"The trial number restarts in each {name!r}; a session runs on through them, in order.")
        clash = _first_clash(session, context, time)
        if not clash or block:
            break
    if clash:
        raise _duplicate(raw, roles, *clash)
    return Order(roles, columns, tuple(subject.texts), subject.codes, session, context, time, block, doubt, notes)


def _sorted_labels(raw: RawTable, role: str, name: str) -> Labels:
    labels = Labels.of(raw.frame[name])
    for text in labels.texts:
        # Among other initials, NA is somebody's initials.
        initials = text == "NA" and all(other.isalpha() for other in labels.texts)
        if text.casefold() in EMPTY and not initials:
            problem = f"names no {role}. Fill it in, or remove the row."
            raise raw.origin.bad_cell(labels.first_row(text), raw.frame[name], problem)
    texts = sorted(labels.texts, key=natural)
    positions = {text: position for position, text in enumerate(texts)}
    return Labels(labels.spread((positions[text] for text in labels.texts), np.int64), texts)


def _trial_times(raw: RawTable, name: str, played: np.ndarray) -> np.ndarray:
    column = raw.frame[name]
    values, wrong = parse_numbers(column)
    numbered = np.isfinite(values)
    if numbered.any():
        wrong = wrong | (~numbered & played)
        if wrong.any():
            raise raw.origin.bad_cell(
                int(np.argmax(wrong)), column, "is no trial number. Correct it, or remove the row."
            )
        if not numbered.all():  # Rows with neither number nor choice, such as instruction screens, go last as misses.
            values = np.where(numbered, values, np.nanmax(values) + np.cumsum(~numbered))
        if np.ptp(values) < 2**24 and (values == np.rint(values)).all():
            return (values - values.min()).astype(np.int64)
        return pd.factorize(values, sort=True)[0]
    labels = _sorted_labels(raw, "trial", name)
    readings = _date_ranks(labels.texts)
    if len(readings) > 1:
        raise InputError(f"{raw.source}: {_ambiguous_dates(name, labels)}")
    return readings[0][labels.codes] if readings else labels.codes


def _in_time_order(
    column: pd.Series, labels: Labels, outer: np.ndarray, context: np.ndarray, time: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, str | None]:
    """Session codes that grow with time within each subject, and the reason, if any, why that order is not known."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return dense(nested(outer, column.cat.codes.to_numpy(np.int64))), None
    readings = [dense(nested(outer, ranks[labels.codes])) for ranks in _date_ranks(labels.texts)]
    if readings and all(np.array_equal(readings[0], other) for other in readings[1:]):
        return readings[0], None
    codes = dense(nested(outer, labels.codes))
    stems = {re.sub(r"\d+[a-z]?", "", text.casefold()) for text in labels.texts}
    if not readings and (len(stems) == 1 or all(number(text) is not None for text in labels.texts)):
        return codes, None
    # Words such as pre and post have no order of their own. Rows that run in time order give them one.
    appearance = pd.factorize(codes)[0]
    by_rows = dense(nested(outer, appearance))
    steps = np.diff(appearance)
    in_order = (steps >= 0).all() and ((steps > 0) | (np.diff(time) > 0) | (np.diff(context) != 0)).all()
    if readings:
        agreeing = [reading for reading in readings if in_order and np.array_equal(reading, by_rows)]
        return (agreeing[0], None) if agreeing else (readings[0], _ambiguous_dates(str(column.name), labels))
    if in_order:
        return by_rows, None
    notes.append(f"The rows do not show the order of {column.name!r}, so it is taken as {listed(labels.texts)}.")
    return codes, None


def _date_ranks(texts: list[str]) -> list[np.ndarray]:
    """Each distinct order that the labels can have as dates, whichever part comes first. Empty if they are no dates."""
    if not all(_LOOKS_LIKE_A_DATE.match(text) for text in texts):
        return []
    readings: list[np.ndarray] = []
    for first in ("month", "day", "year"):
        dates = [_date(text, first) for text in texts]
        if None not in dates:
            ranks = np.argsort(np.argsort(np.array(dates, "datetime64[us]"), kind="stable"))
            if not any(np.array_equal(ranks, other) for other in readings):
                readings.append(ranks)
    return readings


def _date(text: str, first: str) -> datetime | None:
    """Read 01/02/03 with the given part first. Left to itself, dateutil would decide that anew for each label."""
    parts = re.match(r"(\d\d?)([-/.])(\d\d?)\2(\d+)", text)
    if parts:
        one, two, three = parts[1], parts[3], parts[4]
        year, month, day = {"month": (three, one, two), "day": (three, two, one), "year": (one, two, three)}[first]
        if int(month) > 12 or int(day) > 31 or (parts[2] == "." and first == "month"):
            return None
        text = f"{int(year) + 2000 * (len(year) <= 2)}-{month}-{day}{text[parts.end() :]}"
    try:
        return parse(text.replace("_", " "), ignoretz=True, default=datetime(2000, 1, 1))
    except (ValueError, OverflowError):
        return None


def _ambiguous_dates(name: str, labels: Labels) -> str:
    return (
        f"the dates in column {name!r} ({listed(labels.texts, 3)}) have no clear order: "
        "the day or the month may come first. Write them like 2024-01-31."
    )


def _first_clash(session: np.ndarray, context: np.ndarray, time: np.ndarray) -> tuple[int, int] | None:
    keys = nested(nested(session, context), time)
    if (keys[1:] > keys[:-1]).all() or np.diff(np.sort(keys)).all():
        return None
    second = int(np.argmax(pd.Series(keys).duplicated()))
    return int(np.argmax(keys == keys[second])), second


def _restarts(sequence: np.ndarray, block: np.ndarray, time: np.ndarray) -> bool:
    """Whether the trial numbers of most blocks start over, which one mistyped number cannot bring about."""
    spans = pd.Series(time).groupby([sequence, block]).agg(["min", "max"])
    by_sequence = spans.groupby(level=0)
    starts_over = spans["min"] <= by_sequence["min"].transform("min") + (spans["max"] - spans["min"]) / 2
    later_blocks = len(spans) - by_sequence.ngroups
    return later_blocks > 0 and starts_over.sum() - by_sequence.ngroups > later_blocks / 2


def _duplicate(raw: RawTable, roles: dict[str, str], first: int, second: int) -> InputError:
    present = [role for role in ("subject", "session", "context", "trial") if role in roles]
    key = listed(f"{roles[role]} {raw.frame[roles[role]].iloc[second]}" for role in present)
    absent = [role for role in ("session", "subject", "context") if role not in roles]
    way_out = f", or name the column that tells them apart, as in {how_to_map(absent[0])}" if absent else ""
    return InputError(
        f"{raw.origin.where(second)}: duplicate of {raw.origin.where(first)}; both are {key}. Remove one{way_out}."
    )
