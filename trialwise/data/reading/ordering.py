"""Whose trial each row is, and when it happened."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.data.cells import EMPTY, Labels, listed, natural, number, parse_numbers, squeezed
from trialwise.data.origin import RawTable
from trialwise.data.reading.dates import date_ranks, packed_date_ranks
from trialwise.data.roles import BLOCK_NAMES, PLATFORM_NAMES, how_to_keep, how_to_map
from trialwise.data.sequences import dense, nested
from trialwise.errors import InputError

_ABOUT_PEOPLE = re.compile(r"subj(?!ective)|participant|prolific|worker|mturk|respondent", re.IGNORECASE)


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
        codes, doubt = _in_time_order(raw, name, key("session", name), session, context, time, notes)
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
            problem = f"names no {role}. Fill it in, or leave such rows out with {how_to_keep(name, None)}."
            raise raw.origin.bad_cell(labels.first_row(text), raw.frame[name], problem)
    texts = sorted(labels.texts, key=natural)
    positions = {text: position for position, text in enumerate(texts)}
    return Labels(labels.spread((positions[text] for text in labels.texts), np.int64), texts)


def _trial_times(raw: RawTable, name: str, played: np.ndarray) -> np.ndarray:
    column = raw.frame[name]
    values, wrong = parse_numbers(column)
    numbered = np.isfinite(values)
    if numbered.any():
        if wrong.any():
            problem = f"is no trial number. Correct it, or pick the rows that are trials with {how_to_keep()}."
            raise raw.origin.bad_cell(int(np.argmax(wrong)), column, problem)
        if (~numbered & played).any():
            problem = f"is no trial number. Fill it in, or leave such rows out with {how_to_keep(name, None)}."
            raise raw.origin.bad_cell(int(np.argmax(~numbered & played)), column, problem)
        if not numbered.all():  # Rows with neither number nor choice, such as instruction screens, go last as misses.
            values = np.where(numbered, values, np.nanmax(values) + np.cumsum(~numbered))
        if np.ptp(values) < 2**24 and (values == np.rint(values)).all():
            return (values - values.min()).astype(np.int64)
        return pd.factorize(values, sort=True)[0]
    labels = _sorted_labels(raw, "trial", name)
    readings = date_ranks(labels.texts)
    if len(readings) > 1:
        raise InputError(f"{raw.source}: {_ambiguous_dates(name, labels)}")
    return readings[0][labels.codes] if readings else labels.codes


def _in_time_order(
    raw: RawTable, name: str, labels: Labels, outer: np.ndarray, context: np.ndarray, time: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, str | None]:
    """Session codes that grow with time within each subject, and the reason, if any, why that order is not known."""
    column = raw.frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return dense(nested(outer, column.cat.codes.to_numpy(np.int64))), None
    codes = dense(nested(outer, labels.codes))
    written = date_ranks(labels.texts)
    readings = [dense(nested(outer, ranks[labels.codes])) for ranks in written or packed_date_ranks(labels.texts)]
    if readings and all(np.array_equal(readings[0], other) for other in readings[1:]):
        if not written and not np.array_equal(readings[0], codes):
            notes.append(f"The digits in {name!r} are put in order as dates.")
        return readings[0], None
    stems = {re.sub(r"\d+[a-z]?", "", text.casefold()) for text in labels.texts}
    if not readings and (len(stems) == 1 or all(number(text) is not None for text in labels.texts)):
        return codes, None
    # Words such as pre and post have no order of their own. Rows that run in time order give them one.
    appearance = pd.factorize(codes)[0]
    by_rows = dense(nested(outer, appearance))
    steps = np.diff(appearance)
    in_order = (steps >= 0).all() and ((steps > 0) | (np.diff(time) > 0) | (np.diff(context) != 0)).all()
    if readings:
        # Files are read in the order of their names, and a table may have been sorted by these digits.
        if np.array_equal(by_rows, codes) and (not written or len(raw.origin.prefixes) > 1):
            in_order = False
        agreeing = [reading for reading in readings if in_order and np.array_equal(reading, by_rows)]
        return (agreeing[0], None) if agreeing else (readings[0], _ambiguous_dates(name, labels))
    if in_order:
        return by_rows, None
    notes.append(f"The rows do not show the order of {column.name!r}, so it is taken as {listed(labels.texts)}.")
    return codes, None


def _ambiguous_dates(name: str, labels: Labels) -> str:
    return (
        f"the dates in column {name!r} ({listed(labels.texts, 3)}) have no clear order: "
        "the year, the day or the month may come first. Write them like 2024-01-31."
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
        f"{raw.origin.where(second)}: duplicate of {raw.origin.where(first)}; both are {key}. Remove one{way_out}. "
        f"If a trial has several rows, pick one with {how_to_keep()}."
    )


def refuse_hidden_subjects(raw: RawTable, order: Order) -> None:
    """Stop where a column about participants shows several people in what would be read as one."""
    for name in raw.frame.columns:
        is_platforms = squeezed(name) in PLATFORM_NAMES
        is_about_people = "subject" not in order.roles and _ABOUT_PEOPLE.search(name)
        if name in order.roles.values() or not (is_platforms or is_about_people):
            continue
        labels = Labels.of(raw.frame[name])
        rows = np.flatnonzero(labels.spread((text.casefold() not in EMPTY for text in labels.texts), bool))
        people = labels.codes[rows]
        group = order.session[rows] if "subject" in order.roles else order.subject[rows]
        changes = np.flatnonzero((np.diff(people) != 0) & (np.diff(group) == 0))
        count = len(np.unique(people))
        if is_platforms or squeezed(name).endswith("id"):
            is_personal = len(rows) >= 2 * count
        else:  # What belongs to a person fills a stretch of rows. A participant's response changes back and forth.
            is_personal = len(rows) >= 5 * count and int(np.count_nonzero(np.diff(people))) < count
        if len(changes) and is_personal:
            raise raw.origin.bad_cell(
                int(rows[changes[0] + 1]),
                raw.frame[name],
                f"looks like another subject. Say which column names them, as in {how_to_map('subject', name)}, "
                "or give subject=False (--column subject=) if there is only one.",
            )
