"""The arguments that say which table to read and how, shared by every command that reads one."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from trialwise.errors import InputError, unknown

if TYPE_CHECKING:
    from trialwise.data import Trials

_PARAMETERS = [
    click.argument("files", metavar="FILE...", nargs=-1, required=True),
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="ROLE=COLUMN",
        help="The column for a role: subject, session, trial, choice, reward, forced, free or context. "
        "reward:ARM=COLUMN gives one arm's rewards; ROLE= says that there is no such column.",
    ),
    click.option("--arms", metavar="A,B", help="The choices that are arms, or CODE=NAME,...; others are misses."),
    click.option("--missed", multiple=True, metavar="CODE,...", help="The choices that mean a missed trial."),
    click.option("--rewarded", multiple=True, metavar="CODE,...", help="The reward codes that mean a reward."),
    click.option("--pattern", help="Take columns from file names, as in '{subject}_day{session}.csv'."),
    click.option("--covariates", metavar="FILE", help="A table with one row a subject, whose columns are added."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook, or the variable of a .mat or .npz file."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where 1,234 could be either."),
]


def reading_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add FILE... and the options for reading it. The command receives `read`, which returns the Trials."""

    @functools.wraps(function)
    def with_reader(*arguments: Any, files: tuple[str, ...], columns: tuple[str, ...], **others: Any) -> Any:
        options = {name: others.pop(name) for name in ("pattern", "covariates", "sheet", "decimal")}
        options |= {name: _split(",".join(others.pop(name))) for name in ("missed", "rewarded")}
        arms = others.pop("arms")

        def read() -> "Trials":
            from trialwise.data import read_trials

            return read_trials(
                list(files) if len(files) > 1 else files[0], arms=_arms(arms), **_roles(columns), **options
            )

        return function(*arguments, read=read, **others)

    for parameter in reversed(_PARAMETERS):
        with_reader = parameter(with_reader)
    return with_reader


def _split(text: str | None) -> list[str] | None:
    return [part.strip() for part in text.split(",")] if text else None


def _arms(text: str | None) -> list[str] | dict[str, str] | None:
    parts = _split(text)
    if parts and all("=" in part for part in parts):
        return dict(part.split("=", 1) for part in parts)
    return parts


def _roles(columns: tuple[str, ...]) -> dict[str, Any]:
    from trialwise.data.roles import USUAL_NAMES

    roles: dict[str, Any] = {}
    for pair in columns:
        key, equals, column = pair.partition("=")
        role, _, arm = key.strip().partition(":")
        role = role.lower()
        if not equals or (arm and role != "reward"):
            raise InputError(f"--column takes ROLE=COLUMN, as in --column subject=Mouse; got {pair!r}.")
        if role not in USUAL_NAMES:
            raise unknown("role", role, USUAL_NAMES, "--column")
        if role in roles and not (arm and isinstance(roles[role], dict) and arm not in roles[role]):
            raise InputError(f"--column names the {role} twice. Keep one.")
        roles[role] = roles.get(role, {}) | {arm: column} if arm else column or False
    return roles
