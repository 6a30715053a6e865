"""What the commands that open saved fits share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trialwise.cli import options
from trialwise.cli.fit import NOT_CONVERGED
from trialwise.errors import InputError, unknown

if TYPE_CHECKING:
    from trialwise.results.fit import Fit

folder = click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
folders = click.argument("folders", nargs=-1, required=True, metavar="DIR...", type=click.Path(path_type=Path))
own_models = options.assignments(
    "--own", "own", "The code of a fit of your own model or response, as DIR=their_file.py:TheirClass."
)


def load(places: tuple[Path, ...], own: dict[str, Any]) -> dict[str, "Fit"]:
    """Each fit under its folder's name, or its whole path where names repeat."""
    from trialwise.results.loading import load_fit

    models = {Path(place).resolve(): model for place, model in own.items()}
    resolved = [place.resolve() for place in places]
    for place in models.keys() - {*resolved}:
        raise unknown("folder", place, places, "--own")
    if len({*resolved}) < len(places):
        raise InputError(f"{max(resolved, key=resolved.count)} is given twice. Name each folder once.")
    distinct = len({place.name for place in resolved}) == len(places)
    return {
        whole.name if distinct else str(place): load_fit(place, models.get(whole))
        for place, whole in zip(places, resolved, strict=True)
    }


def load_one(place: Path, own: dict[str, Any]) -> "Fit":
    (fit,) = load((place,), own).values()
    return fit


def status_of(problems: Sequence[str]) -> int:
    """Print why the draws are in doubt, and give the exit status."""
    for problem in problems:
        click.echo(f"NOT CONVERGED. {problem}")
    return NOT_CONVERGED if problems else 0
