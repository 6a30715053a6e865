"""trialwise reliability"""

from pathlib import Path
from typing import Any

import click

from trialwise.cli import options, saved


@click.command("reliability")
@saved.folder
@click.option("--by", default="session", show_default=True, metavar="COLUMN", help="What tells the occasions apart.")
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="Also write the table as a CSV file.")
@options.overwrite
@saved.own_models
def command(folder: Path, by: str, out: Path | None, overwrite: bool, own: dict[str, Any]) -> int:
    """The test-retest correlation of each parameter, from a saved fit that was made with --effects COLUMN."""
    if out:
        options.new_file(out, overwrite)
    from trialwise.data.writing import write_csv

    fit = saved.load_one(folder, own)
    table = fit.reliability(by)
    click.echo(table.to_string(index=False, float_format="{:.2f}".format))
    if out:
        write_csv(table, out)
    return saved.status_of(fit.problems)
