"""trialwise report"""

from pathlib import Path
from typing import Any

import click

from trialwise.cli import saved
from trialwise.cli.compare import METHODS


@click.command("report")
@saved.folders
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The page.  [default: DIR/report.html for one fit, ./report.html for several]",
)
@click.option("--method", help=f"How to compare several fits: {METHODS}")
@click.option(
    "--figures", type=click.Path(path_type=Path), metavar="DIR", help="A new folder for each figure as a PDF."
)
@saved.own_models
def command(
    folders: tuple[Path, ...], out: Path | None, method: str | None, figures: Path | None, own: dict[str, Any]
) -> None:
    """Write one HTML page about saved fits of one table: findings, estimates, checks, comparison and methods."""
    from trialwise.data.files import check_writable
    from trialwise.report.page import write_report

    out = out or (folders[0] if len(folders) == 1 else Path()) / "report.html"
    check_writable(out)
    click.echo(f"Wrote {write_report(saved.load(folders, own), out, method, figures=figures)}.")
