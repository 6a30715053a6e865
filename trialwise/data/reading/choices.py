"""From a column of choices to arms and misses. A miss is never taken for an arm: in doubt, the user is asked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.data import limits
from trialwise.data.cells import (
    Labels,
    identity,
    is_miss,
    label,
    listed,
    natural,
    number,
    parse_numbers,
    several,
    squeezed,
)
from trialwise.data.origin import RawTable
from trialwise.data.roles import schedule_columns
from trialwise.errors import InputError, counted, unknown

_OTHER_PLACES = {"center", "centre", "middle", "mid", "c", "m", "up", "down", "top", "bottom", "u", "d", "forward"}
_PAIRS = [
    *(("left", "right"), ("Left", "Right"), ("LEFT", "RIGHT"), ("l", "r"), ("L", "R")),
    *(("0", "1"), ("1", "2"), ("-1", "1"), ("False", "True")),
]
_SIDE_EVENT = re.compile(r"(Left|Right)[A-Z]|Pellet")  # A feeder logs LeftWithPellet and the like.
_ACCURACY = re.compile(r"(.*?)(?:is)?(?:corr|correct|acc|accuracy)")
_RESPONSES = ("keys", "resp", "response", "keypress", "key", "choice")
_RESPONSE_TIMES = ("rt", "responsetime", "reactiontime")
_USUAL_MISS_CODES = {9, 88, 99, 255, 999, 9999}


@dataclass(frozen=True, eq=False)
class Choices:
    arms: tuple[str, ...]
    choice: np.ndarray
    codes: tuple[str, ...]  # how the file writes each arm
    notes: list[str]

    def position(self, arm: object, where: str) -> int:
        """Of an arm that the caller gave by its name or its code."""
        for names in (self.arms, self.codes):
            identities = [identity(name) for name in names]
            if identity(arm) in identities:
                return identities.index(identity(arm))
        raise unknown("arm", arm, self.arms, where)

    def as_column(self) -> np.ndarray | pd.Categorical:
        values = [number(arm) for arm in self.arms]
        if None in values:
            return pd.Categorical.from_codes(self.choice, pd.Index(self.arms), validate=False)
        numbers = np.array([*values, np.nan])
        whole = self.choice.min() >= 0 and (numbers[:-1] % 1 == 0).all()
        return (numbers[:-1].astype(np.int64) if whole else numbers).take(self.choice)


def read_choices(raw: RawTable, name: str, arms: object, missed: object) -> Choices:
    column = raw.frame[name]
    labels = Labels.of(column)
    if len(labels.texts) > 10 * limits.MAX_ARMS:
        raise _too_many(raw, name, len(labels.texts))
    declared_misses = {identity(value) for value in several(missed)} if missed is not None else set()

    def spellings(texts: Iterable[str]) -> dict[str, str]:
        # Sorted, so that the spelling that names an arm does not depend on the order of the rows.
        kept = (text for text in texts if not is_miss(text) and identity(text) not in declared_misses)
        return {
            identity(text): text
            for text in sorted(kept, key=lambda text: (text.isalnum() and text.isascii(), len(text), text))
        }

    seen = spellings(labels.texts)
    notes: list[str] = []
    if arms is not None:
        names, codes = _declared_arms(raw, arms, declared_misses)
        others = [text for key, text in seen.items() if key not in map(identity, codes)]
        unseen = [code for code in codes if identity(code) not in map(identity, labels.texts)]
        if others and (unseen or missed is not None):
            problem = f"is none of the arms {listed(codes)}. Add it to arms= (--arms) or to missed= (--missed)."
            raise raw.origin.bad_cell(labels.first_row(others[0]), column, problem)
    else:
        if isinstance(column.dtype, pd.CategoricalDtype):
            seen = spellings(map(label, column.dtype.categories))
        scheduled = _scheduled_arms(raw.frame.columns, seen)
        if len(scheduled) > 1 and seen.keys() <= scheduled.keys():
            codes = in_arm_order(spellings((scheduled | seen).values()).values())
        else:
            codes = in_arm_order(seen.values())
            if len(codes) > limits.MAX_ARMS:
                raise _too_many(raw, name, len(codes))
            if missed is None and (suspect := _suspect(codes)) is not None:
                where = raw.origin.where(labels.first_row(suspect)) if suspect in labels.texts else raw.source
                raise miss_or_arm(where, name, suspect, codes)
            if len(codes) < 2:
                codes = _evident_pair(raw, name, codes)
        names = [identity(code) if "e" in code.lower() and number(code) is not None else code for code in codes]
    if len(names) > limits.MAX_ARMS:
        raise _too_many(raw, name, len(names))
    positions = {identity(code): position for position, code in enumerate(codes)}
    misses = [text for text in labels.texts if text and identity(text) not in positions]
    if misses:
        notes.append(f"Read as missed: {listed(map(repr, sorted(misses)))}.")
    choice = labels.spread((positions.get(identity(text), -1) for text in labels.texts), np.int8)
    if missed is None or several(missed):
        choice[_misses_scored_as_errors(raw, name, labels, notes)] = -1
    return Choices(tuple(names), choice, tuple(codes), notes)


def _misses_scored_as_errors(raw: RawTable, name: str, scores: Labels, notes: list[str]) -> np.ndarray:
    """PsychoPy, E-Prime, jsPsych and Gorilla score no response as an error. The response's own column tells."""
    none = np.zeros(len(raw.frame), bool)
    accuracy = _ACCURACY.fullmatch(squeezed(name))
    if not accuracy:
        return none
    columns = {squeezed(column): column for column in raw.frame.columns}
    candidates = [accuracy[1] + ending for ending in (*_RESPONSES, *_RESPONSE_TIMES)]
    witness = next((key for key in candidates if key in columns), None)
    if witness is None:
        return none
    if witness.endswith(_RESPONSE_TIMES):
        times, wrong = parse_numbers(raw.frame[columns[witness]])
        silent = ~(times > 0) & ~wrong
    else:
        responses = Labels.of(raw.frame[columns[witness]])
        silent = responses.spread(map(is_miss, responses.texts), bool)
    errors = scores.spread((identity(text) in ("0", "false", "incorrect") for text in scores.texts), bool)
    hits = scores.spread((identity(text) in ("1", "true", "correct") for text in scores.texts), bool)
    misses = silent & errors
    if not misses.any():
        return none
    if (silent & hits).any():  # As in go/no-go, where not to respond is a choice.
        notes.append(f"Trials with no {columns[witness]!r} are not read as missed, as some are scored correct.")
        return none
    notes.append(
        f"Read as missed: {counted(misses.sum(), 'trial')} that {name!r} scores as errors, "
        f"with no {columns[witness]!r}."
    )
    return misses


def in_arm_order(names: Iterable[str]) -> list[str]:
    ordered = sorted(names, key=lambda name: natural({"l": "left", "r": "right"}.get(identity(name)) or name))
    # Like 1 after 0, go follows no-go, so that a bias is a go bias.
    return ordered[::-1] if [squeezed(name) for name in ordered] == ["go", "nogo"] else ordered


def _declared_arms(raw: RawTable, arms: object, misses: set[str]) -> tuple[list[str], list[str]]:
    if isinstance(arms, Mapping):
        code_of = {label(name): label(code) for code, name in arms.items()}
        names = in_arm_order(code_of)
        codes = [code_of[name] for name in names]
    else:
        names = codes = [label(arm) for arm in several(arms)]
    distinct = {identity(code) for code in codes} - {""}
    if len(distinct) < max(2, len(several(arms))):
        raise InputError(f"{raw.source}: arms= (--arms) needs two or more different arms; it has {listed(codes)}.")
    if distinct & misses:
        raise InputError(f"{raw.source}: {listed(sorted(distinct & misses))} is both an arm and a miss. Keep one.")
    return names, codes


def _scheduled_arms(columns: Iterable[str], seen: dict[str, str]) -> dict[str, str]:
    """The arms that the schedule names. A column such as p_value is told by being unlike the arms that were chosen."""
    names = {key: column[2:] for key, column in schedule_columns(columns).items()}

    def kind(key: str) -> object:
        return "number" if number(key) is not None else len(key) == 1 or key in _OTHER_PLACES

    kinds = {kind(key) for key in seen or names}
    return {key: name for key, name in names.items() if key in seen or (kind(key) and kind(key) in kinds)}


def miss_or_arm(where: str, name: str, suspect: str, arms: Sequence[str], reason: str = "") -> InputError:
    shown = [arm if number(arm) is not None else repr(arm) for arm in arms]
    code = shown[arms.index(suspect)]
    in_a_log = (
        " If its rows are no trials, pick those that are with keep= (--keep); "
        "the reward may then come from later= (--later) or reward_event= (--reward-event)."
    )
    return InputError(
        f"{where}, column {name!r}: {code} may be an arm or the code for a missed trial{reason}. If a miss, give "
        f"missed={code} (--missed={code}); if an arm, arms=[{listed(shown, 12)}] (--arms={','.join(shown[:12])})."
        + (in_a_log if reason or number(suspect) is None else "")
    )


def _suspect(arms: list[str]) -> str | None:
    values = {value: arm for arm in arms if (value := number(arm)) is not None}
    words = [arm for arm in arms if number(arm) is None]
    if values and words:  # The odd one out is a code, or a slip of the keyboard.
        return words[0] if len(words) <= len(values) else next(iter(values.values()))
    if words:
        others = [word for word in words if identity(word) not in {"l", "r"} | _OTHER_PLACES]
        has_sides = {"l", "r"} <= set(map(identity, words))
        return others[0] if has_sides and others and (len(words) < 6 or any(map(_SIDE_EVENT.match, others))) else None
    for value in values:
        if (value in _USUAL_MISS_CODES and value - 1 not in values) or -value in _USUAL_MISS_CODES:
            return values[value]
    if len(values) < 2 or values.keys() in ({0, 1}, {-1, 1}):
        return None
    ordered = sorted(values)
    if ordered[0] <= 0 and (len(values) > 2 or 0 in values):
        return values[ordered[0]]
    return values[ordered[-1]] if len(values) > 2 and ordered[-1] > 3 * ordered[-2] else None


def _evident_pair(raw: RawTable, name: str, arms: list[str]) -> list[str]:
    for pair in _PAIRS:
        if arms and arms[0] in pair:
            return list(pair)
    found = f"only the choice {listed(arms)}" if arms else "no choice at all"
    raise InputError(f"{raw.source}: column {name!r} holds {found}. Name the arms with arms= (--arms).")


def _too_many(raw: RawTable, name: str, count: int) -> InputError:
    return InputError(
        f"{raw.source}: column {name!r} has {count:,} different choices, past the limit of {limits.MAX_ARMS} arms. "
        "Name the right column with choice= (--column choice=COLUMN), or none with choice=False (--column choice=)."
    )
