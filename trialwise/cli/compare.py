"""trialwise compare"""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trialwise.cli import options
from trialwise.cli.fit import NOT_CONVERGED
from trialwise.errors import InputError, unknown

if TYPE_CHECKING:
    from trialwise.results.fit import Fit

METHODS = "loo, waic, sessions, subjects, future or evidence; for maximum likelihood, aic or bic."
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


@click.command("compare")
@folders
@click.option("--method", help=f"{METHODS}  [default: loo, or bic if all fits are by maximum likelihood]")
@click.option("--folds", default=5, show_default=True, help="Refits of each model, for sessions, subjects and future.")
@click.option("--seed", default=0, show_default=True, help="For the folds and their refits.")
@click.option(
    "--choices-only", is_flag=True, help="Score the choices alone, so that models with and without times can meet."
)
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="Also write the table as a CSV file.")
@options.overwrite
@own_models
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
    from trialwise.inference.fitting import ConvergenceWarning
    from trialwise.report.verdicts import best_model

    fits = load(folders, own)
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
