"""trialwise events"""

from pathlib import Path
from typing import Any

import click

from trialwise.cli import options, saved
from trialwise.errors import InputError, counted


@click.command("events")
@saved.folder
@options.assignments("--onset", "onsets", "An event and the column of its onsets in seconds, as outcome=feedback_time.")
@options.assignments("--duration", "durations", "An event and its seconds, or their column, as cue=rt.  [default: 0]")
@click.option("--task", required=True, help="The task's name in the data set.")
@click.option("--latent", "latents", multiple=True, metavar="NAME", help="Repeat it for several.  [default: all]")
@click.option("--run", metavar="COLUMN", help="The column of the runs' numbers.  [default: one called run]")
@click.option("--table", metavar="FILE", help="Another table than the fitted one.")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="FOLDER", help="For the sub-* folders.")
@options.overwrite
@saved.own_models
def command(
    folder: Path,
    onsets: dict[str, Any],
    durations: dict[str, Any],
    latents: tuple[str, ...],
    out: Path,
    own: dict[str, Any],
    **keywords: Any,
) -> None:
    """Write a saved fit's latents as BIDS events files, for an fMRI design."""
    if not onsets:
        raise InputError("Name an event and the column of its onsets, as in --onset outcome=feedback_time.")
    fit = saved.load_one(folder, own)
    written = fit.write_events(out, onsets, duration=durations, latents=latents or None, **keywords)
    click.echo(f"Wrote {counted(len(written), 'events file')} in {out}.")
