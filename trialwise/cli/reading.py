"""The arguments that say which table to read and how, shared by every command that reads one."""

import csv
import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from trialwise.errors import InputError

if TYPE_CHECKING:
    from trialwise.data import Trials

_PARAMETERS = [
    click.argument("files", metavar="FILE...", nargs=-1, required=True),
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="ROLE=COLUMN",
        help="The column for a role: subject, session, trial, choice, reward, forced, free, context, rt, state, "
        "choice2, stimulus, report, or any input of the model. ROLE:ARM=COLUMN gives one arm's, as for reward, offered "
        "or amount; ROLE= says that there is no such column.",
    ),
    click.option(
        "--accuracy-coded/--place-coded",
        default=None,
        help="Whether the choices say 'correct', or name a place. By default their names tell.",
    ),
    click.option("--arms", metavar="A,B", help="The choices that are arms, or CODE=NAME,...; others are misses."),
    click.option("--missed", multiple=True, metavar="CODE,...", help="The choices that mean a missed trial."),
    click.option("--rewarded", multiple=True, metavar="CODE,...", help="The reward codes that mean a reward."),
    click.option("--unknown-reward", multiple=True, metavar="CODE,...", help="The codes for an unrecorded reward."),
    click.option(
        "--keep",
        multiple=True,
        metavar="COLUMN=VALUE,...",
        help="The rows that are trials. COLUMN alone keeps those in which it is filled. Repeat it to ask for more.",
    ),
    click.option(
        "--later",
        multiple=True,
        metavar="COLUMN",
        help="Take this column from the rows after each trial. COLUMN:OTHER=VALUE takes it from certain rows only.",
    ),
    click.option(
        "--reward-event", multiple=True, metavar="COLUMN=VALUE,...", help="A trial is rewarded if such a row follows."
    ),
    click.option("--pattern", help="Take columns from file names, as in '{subject}_day{session}.csv'."),
    click.option("--covariates", metavar="FILE", help="A table with one row a subject, whose columns are added."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook, or the variable of a .mat or .npz file."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where 1,234 could be either."),
    click.option("--encoding", metavar="NAME", help="Of text files that are not UTF-8, UTF-16 or Windows-1252."),
]


def reading_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add FILE... and the options for reading it. The command receives `read`, which returns the Trials.

    With no option given, `read(like=trials)` reads them as those were read.
    """

    @functools.wraps(function)
    def with_reader(*arguments: Any, files: tuple[str, ...], columns: tuple[str, ...], **others: Any) -> Any:
        options = {name: others.pop(name) for name in ("pattern", "covariates", "sheet", "decimal", "encoding")}
        options |= {name: _codes(others.pop(name)) for name in ("missed", "rewarded", "unknown_reward")}
        options |= {name: _conditions(others.pop(name)) for name in ("keep", "reward_event")}
        options["later"] = _later(others.pop("later"))
        options["accuracy_coded"] = others.pop("accuracy_coded")
        arms = others.pop("arms")

        def read(like: "Trials | None" = None) -> "Trials":
            from trialwise.data import read_trials
            from trialwise.data.reading.alike import read_like

            source = list(files) if len(files) > 1 else files[0]
            if like is not None and not columns and all(each is None for each in (arms, *options.values())):
                return read_like(like, source)
            roles = _roles(columns)
            for name in roles.keys() & {"arms", *options}:
                raise InputError(f"--column: {name} is no role. Give it as --{name.replace('_', '-')}.")
            return read_trials(source, arms=_arms(arms), **roles, **options)

        return function(*arguments, read=read, **others)

    for parameter in reversed(_PARAMETERS):
        with_reader = parameter(with_reader)
    return with_reader


def _split(text: str | None) -> list[str] | None:
    return [part.strip() for part in text.split(",")] if text else None


def _codes(texts: tuple[str, ...]) -> list[str] | None:
    """An option that is given empty says that there are no such codes."""
    return (_split(",".join(texts)) or []) if texts else None


def _conditions(texts: Iterable[str]) -> dict[str, Any] | None:
    values: dict[str, list[str]] = {}
    for text in texts:
        column, equals, listed = text.partition("=")
        # As a line of CSV, so that a value in double quotes may hold a comma.
        values.setdefault(column, []).extend((next(csv.reader([listed.replace("\n", " ")])) or [""]) if equals else [])
    return {column: each or ... for column, each in values.items()} or None


def _later(texts: tuple[str, ...]) -> dict[str, Any] | None:
    conditions: dict[str, list[str]] = {}
    for text in texts:
        column, _, condition = text.partition(":") if "=" in text else (text, "", "")
        conditions.setdefault(column, []).extend([condition] if condition else [])
    return {column: _conditions(each) for column, each in conditions.items()} or None


def _arms(text: str | None) -> list[str] | dict[str, str] | None:
    parts = _split(text)
    if parts and all("=" in part for part in parts):
        return dict(part.split("=", 1) for part in parts)
    return parts


def _roles(columns: tuple[str, ...]) -> dict[str, Any]:
    from trialwise.data.roles import INPUT_NAMES, USUAL_NAMES

    roles: dict[str, Any] = {}
    for pair in columns:
        key, equals, column = pair.partition("=")
        role, _, arm = key.strip().partition(":")
        if role.lower() in (*USUAL_NAMES, *INPUT_NAMES):
            role = role.lower()
        if not equals or (arm and role in USUAL_NAMES and role != "reward"):
            raise InputError(f"--column takes ROLE=COLUMN, as in --column subject=Mouse; got {pair!r}.")
        if role in roles and not (arm and isinstance(roles[role], dict) and arm not in roles[role]):
            raise InputError(f"--column names the {role} twice. Keep one.")
        roles[role] = roles.get(role, {}) | {arm: column} if arm else column or False
    return roles
