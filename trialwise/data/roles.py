"""Which column plays which role."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from trialwise.data.cells import EMPTY, Labels, identity, parse_numbers, squeezed
from trialwise.errors import InputError, unknown


def _numbered(*stems: str) -> frozenset[str]:
    endings = ("", "id", "ids", "n", "no", "nr", "num", "number", "idx", "index", "name", "code")
    return frozenset(stem + ending for stem in stems for ending in endings)


USUAL_NAMES = {
    "subject": _numbered("subject", "subj", "sub", "participant", "mouse", "rat", "animal", "monkey", "patient"),
    "session": _numbered("session", "sess", "ses"),
    "trial": _numbered("trial"),
    "choice": frozenset({"choice", "choices", "response", "resp", "action", "chosen", "chosenarm", "chosenside"}),
    "reward": frozenset({"reward", "rewards", "rewarded", "rew", "outcome", "outcomes"}),
    "forced": frozenset({"forced", "isforced", "forcedchoice", "forcedtrial"}),
    "free": frozenset({"freechoice", "isfree", "isfreechoice"}),
    "context": frozenset({"context"}),
}
# What Gorilla, Prolific, MTurk, JATOS, psiTurk, Sona and others call a participant, the surest first.
PLATFORM_NAMES = (
    *("participantprivateid", "participantpublicid", "prolificpid", "prolificid", "workerid", "mturkid"),
    *("uniqueid", "sonaid", "surveycode", "expsubjectid", "userid"),
)
# These often mean something else, so they count only where no usual name is present, and the first goes first.
_LAST_RESORT = {
    "subject": ("id", "pid", *PLATFORM_NAMES),
    "trial": ("trials", "trialsthisn"),
    "choice": ("chosebetter", "choselater", "gambled", "deck", "go"),
    "reward": ("feedback",),
    "context": ("splitby",),
}
# What the built-in models declare, with its usual names. A model that does not declare one takes no notice of it.
INPUT_NAMES: dict[str, tuple[str, ...]] = {
    "rt": (
        *("rt", "rts", "rtms", "rtsec", "rt1", "reactiontime", "reactiontimems", "responsetime", "responsetimems"),
        *("resptime", "resprt", "responsert", "choicert", "keyresprt"),
    ),
    "state": ("state2", "secondstate", "stage2state"),
    "choice2": ("choice2", "secondchoice", "stage2choice", "action2", "response2"),
    "stimulus": ("stimulus", "stim", "stimulusid", "stimid"),
    "report": ("prediction", "rating", "expectancy"),
    **dict.fromkeys(
        ("offered", "amount", "chance", "otherwise", "delay", "gain", "loss", "set_size", "outcome", "input"), ()
    ),
}
_RESPONSES = ("rt", "choice2", "report")  # A column that is given as one of these takes no other role.
# These are the session only where the trial number restarts in each.
PART_NAMES = _numbered("block", "run", "game")
BLOCK_NAMES = PART_NAMES | _numbered("day", "date") | {"sessiondate"}


_ROLE_OF = {name: role for role, names in USUAL_NAMES.items() for name in names}


def plain_name(column: str) -> str:
    """Without case, punctuation or a unit in brackets, as in "Reward (ul)"."""
    return squeezed(re.sub(r"(?<=.)[(\[][^()\[\]]*[)\]]$", "", column))


def usual_role(column: str) -> str | None:
    """The role for which this is a usual name."""
    return _ROLE_OF.get(plain_name(column))


@dataclass(frozen=True)
class Request:
    """What the caller said about the table. It also helps to find the table within a file."""

    given: Mapping[str, object]  # role -> column; None asks to recognise it, and False says that there is none
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    picks_rows: bool = False  # whether the caller says which rows are trials

    @cached_property
    def columns(self) -> dict[str, str]:
        """The role of each column that the caller named, by its name in lower case."""
        return {
            str(name).casefold(): role
            for role, value in self.given.items()
            for name in (value.values() if isinstance(value, Mapping) else [value])
            if name is not None and name is not False
        }

    def names(self, column: str) -> bool:
        return column.casefold() in self.columns

    def finds(self, role: str, columns: Iterable[str]) -> bool:
        """Whether the role is settled, or one of these columns will take it."""
        name = self.given.get(role)
        if name is None:
            return any(usual_role(column.strip()) == role for column in columns)
        return name is False or isinstance(name, Mapping) or match_column(name, columns) is not None


def how_to_map(role: str, column: str = "COLUMN") -> str:
    return f"{role}={column!r} (--column {role}={column if column.isidentifier() else repr(column)})"


def how_to_keep(column: str = "COLUMN", value: str | None = "VALUE") -> str:
    """Without a value, for the rows in which the column is filled."""
    in_python = repr(column if value is None else {column: value})
    in_shell = column if value is None else f"{column}={value}"
    return f"keep={in_python} (--keep {in_shell if re.fullmatch(r'[\w.=-]+', in_shell) else repr(in_shell)})"


def match_column(name: object, columns: Iterable[str]) -> str | None:
    """The column of that name: exactly, or else the only one that differs in case alone."""
    columns, text = list(columns), str(name).strip()
    if text in columns:
        return text
    matches = [column for column in columns if column.casefold() == text.casefold()]
    return matches[0] if len(matches) == 1 else None


def find_column(name: object, columns: Iterable[str], source: str) -> str:
    found = match_column(name, columns)
    if found is None:
        raise unknown("column", str(name), columns, source)
    return found


def find_roles(frame: pd.DataFrame, given: Mapping[str, object], source: str) -> dict[str, str]:
    """Map roles to columns: as `given` (see Request), and otherwise by their usual names."""
    columns = list(frame.columns)
    roles: dict[str, str] = {}
    for role in (*USUAL_NAMES, *_RESPONSES):
        name = given.get(role)
        if name is not None and name is not False and not isinstance(name, Mapping):
            column = find_column(name, columns, source)
            for other in (other for other in roles if roles[other] == column):
                raise InputError(f"{source}: column {column!r} is given as both {other} and {role}. Keep one.")
            roles[role] = column
    unclaimed = {column: usual_role(column) for column in columns if column not in roles.values()}
    if "choice" not in unclaimed.values() and any(squeezed(column) == "choice2" for column in columns):
        unclaimed |= {column: "choice" for column in unclaimed if squeezed(column) == "choice1"}
    for role in USUAL_NAMES:
        rivals = ("forced", "free") if role in ("forced", "free") else (role,)
        if any(given.get(rival) is not None or rival in roles for rival in rivals):
            continue
        ranks = [[column for column in unclaimed if unclaimed[column] == role]]
        ranks += [[column for column in unclaimed if squeezed(column) == name] for name in _LAST_RESORT.get(role, ())]
        ranks = [[column for column in rank if _could_be(role, frame[column])] for rank in ranks]
        candidates = next(filter(None, ranks), [])
        if len(candidates) > 1:  # A log has the columns of all its screens, most of them empty in the trials' rows.
            candidates = [column for column in candidates if not _is_empty(frame[column])] or candidates
        if len(candidates) > 1:
            raise InputError(
                f"{source}: columns {' and '.join(map(repr, candidates))} could each be the {role}. "
                f"Say which, as in {how_to_map(role, candidates[0])}."
            )
        if candidates:
            roles[role] = candidates[0]
    return {role: roles[role] for role in USUAL_NAMES if role in roles}


def _is_empty(column: pd.Series) -> bool:
    return all(text.casefold() in EMPTY for text in Labels.of(column).texts)


def _could_be(role: str, column: pd.Series) -> bool:
    name = squeezed(str(column.name))
    if name in PLATFORM_NAMES and _is_empty(column):
        return False
    if name in ("id", "uniqueid"):  # A different id on every row numbers the rows.
        return len(column) == 1 or len(Labels.of(column).texts) < len(column)
    if role == "choice" and name != "choice":  # A response of 0.73 is a measurement.
        return not (np.modf(parse_numbers(column)[0][:1000])[0] % 1 > 0).any()
    return True


def schedule_columns(columns: Iterable[str]) -> dict[str, str]:
    """Columns such as p_left, by the identity of the arm that they would name."""
    return {identity(column[2:]): column for column in columns if re.match(r"[pP][_ ].", column)}
