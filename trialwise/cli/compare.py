"""trialwise compare"""

import warnings
from pathlib import Path
from typing import Any

import click

from trialwise.cli import options, saved
from trialwise.cli.fit import NOT_CONVERGED
from trialwise.errors import ConvergenceWarning

METHODS = "loo, waic, sessions, subjects, future or evidence; for maximum likelihood, aic or bic."


@click.command("compare")
@saved.folders
@click.option("--method", help=f"{METHODS}  [default: loo, or bic if all fits are by maximum likelihood]")
@click.option("--folds", default=5, show_default=True, help="Refits of each model, for sessions, subjects and future.")
@click.option("--seed", default=0, show_default=True, help="For the folds and their refits.")
@click.option(
    "--choices-only", is_flag=True, help="Score the choices alone, so that models with and without times can meet."
)
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="Also write the table as a CSV file.")
@options.overwrite
@saved.own_models
def command(
    folders: tuple[Path, ...],
    method: str | None,
    folds: int,
    seed: int,
    choices_only: bool,
    out: Path | None,
    overwrite: bool,
    own: dict[str, Any],
) -> int:
    """Rank saved fits of one table by how well they predict trials they have not seen."""
    if out:
        options.new_file(out, overwrite)
    from trialwise.data.writing import write_csv
    from trialwise.diagnostics.comparison.ranking import compare, usual_method
    from trialwise.report.verdicts import best_model

    fits = saved.load(folders, own)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        table = compare(fits, method or usual_method(fits), folds=folds, seed=seed, choices_only=choices_only)
    shown = table.drop(columns="warning").dropna(axis=1, how="all").reset_index()
    click.echo(
        shown.astype({"rank": "string"} if "rank" in shown else {})
        .fillna({"rank": ""})
        .to_string(index=False, float_format="{:.2f}".format, na_rep="")
    )
    for finding in best_model(table):
        click.echo(f"\n{finding.text}")
    if out:
        write_csv(table.reset_index(), out)
    return 0 if table["converged"].all() else NOT_CONVERGED
