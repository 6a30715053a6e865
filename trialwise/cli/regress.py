"""trialwise regress"""

from pathlib import Path
from typing import Any

import click

from trialwise.cli import options, saved
from trialwise.cli.fit import NOT_CONVERGED


@click.command("regress")
@saved.folder
@click.argument("formula")
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The signals, with the fitted table's keys.  [default: the fitted table]",
)
@click.option("--by", multiple=True, metavar="COLUMN", help="What tells signals apart, such as neuron.")
@click.option("--family", default="normal", show_default=True, help="normal, or poisson for slopes in log rate.")
@click.option(
    "--controls",
    default="reward,choice,time",
    show_default=True,
    help="What must not pass for a latent. Add previous for the trial before, or give '' for none.",
)
@saved.own_models
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="STEM",
    help="Write STEM.csv, the figure STEM.pdf and the methods STEM.txt.  [default: DIR-regression]",
)
@options.overwrite
def command(
    folder: Path,
    formula: str,
    data: Path | None,
    by: tuple[str, ...],
    family: str,
    controls: str,
    own: dict[str, Any],
    out: Path | None,
    overwrite: bool,
) -> int:
    """Regress a signal on a fit's latents, as in "dopamine ~ prediction_error"."""
    from trialwise.data.files import replacing, write_whole
    from trialwise.data.writing import write_csv
    from trialwise.diagnostics.signals.describing import overview
    from trialwise.diagnostics.signals.plotting import plot_regression
    from trialwise.diagnostics.signals.regression import regress

    stem = out or f"{folder.resolve()}-regression"
    table, picture, methods = (Path(f"{stem}.{ending}") for ending in ("csv", "pdf", "txt"))
    for path in (table, picture, methods):
        options.new_file(path, overwrite)
    fit = saved.load_one(folder, own)
    result = regress(fit, formula, data, by, family=family, controls=controls.replace(",", " ").split())
    write_csv(result, table)
    write_whole(methods, result.attrs["methods"] + "\n")
    click.echo(overview(result))
    with replacing(picture) as partial:
        plot_regression(result).savefig(partial, format="pdf")
    click.echo(f"Wrote {table}, {picture.name} and {methods.name}.")
    return 0 if fit.converged else NOT_CONVERGED
