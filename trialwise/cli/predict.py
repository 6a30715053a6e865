"""trialwise predict"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from trialwise.cli import options, saved
from trialwise.cli.reading import reading_options
from trialwise.errors import ConvergenceWarning, InputError

FILES = ("predictions.csv", "latents.csv", "estimates.csv")


@click.command("predict")
@saved.folder
@reading_options
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="FOLDER", help="For the three tables.")
@options.overwrite
@saved.own_models
def command(folder: Path, read: Callable[..., Any], out: Path, overwrite: bool, own: dict[str, Any]) -> int:
    """Apply a saved fit to new sessions or subjects: their predictions, latents and estimates, with no refit.

    With no option for reading, FILE is read with the fitted table's arms and columns.
    """
    from trialwise.data.files import check_writable
    from trialwise.data.writing import write_csv
    from trialwise.results.latent_table import without_repeats
    from trialwise.results.storage.record import MANIFEST

    if (out / MANIFEST).exists() or out.is_file():
        raise InputError(f"{out} holds a fit, or is a file. Choose another folder.")
    for path in (out / name for name in FILES):
        if path.exists():
            options.new_file(path, overwrite)
        check_writable(path)
    fit = saved.load_one(folder, own)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        applied = fit.applied_to(read(like=fit.trials))
    predictions = applied.predict()
    tables = predictions, without_repeats(applied.latents()), applied.estimates()
    out.mkdir(parents=True, exist_ok=True)
    for name, table in zip(FILES, tables, strict=True):
        write_csv(table, out / name)
    for in_sample, scores in predictions.dropna(subset="log_score").groupby("in_sample")["log_score"]:
        kind = "trials that were fitted, and so score too well" if in_sample else "new trials"
        click.echo(f"Mean log score {scores.mean():.4f} on {len(scores):,} {kind}.")
    click.echo(f"Wrote {', '.join(FILES)} in {out}.")
    return saved.status_of([*fit.problems, *applied.problems])
