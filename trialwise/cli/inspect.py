"""trialwise inspect"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from trialwise.cli.reading import reading_options

if TYPE_CHECKING:
    from trialwise.data import Trials


@click.command("inspect")
@reading_options
def command(read: Callable[[], "Trials"]) -> None:
    """Say how a table is understood: roles, arms, rewards, misses and anything odd."""
    click.echo(read().describe())
