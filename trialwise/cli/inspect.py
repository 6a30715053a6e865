"""trialwise inspect"""

import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from trialwise.cli.reading import reading_options

if TYPE_CHECKING:
    from trialwise.data import Trials


@click.command("inspect")
@reading_options
def command(read: Callable[[], "Trials"]) -> None:
    """Say how a table is understood: roles, arms, rewards, misses and anything odd; and which models take it."""
    trials = read()
    click.echo(trials.describe())

    # The description is shown first, as it need not wait for the models to load.
    from trialwise.models.registry import agents_for

    names = ", ".join(agents_for(trials)) or "none as it stands (see `trialwise models`)"
    if trials.has("report") and "reward" in trials.roles and not trials.arms:
        names += "; with --response normal, value learners such as rescorla-wagner and pearce-hall"
    text = f"{names}. State-space models (markov, hmm, lds) take any column."
    click.echo(
        textwrap.fill(
            text, 116, initial_indent=f"  {'Models:':<12}", subsequent_indent=" " * 14, break_on_hyphens=False
        )
    )
