"""trialwise null-test"""

import json
from pathlib import Path

import click

from trialwise.cli import options


@click.command("null-test")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--runs", type=click.IntRange(1), default=1000, show_default=True)
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="STEM", help="Write STEM.png and STEM.json.  [default: DIR-null]"
)
@options.seed
@options.overwrite
def command(folder: Path, runs: int, out: Path | None, seed: int | None, overwrite: bool) -> None:
    """Test a ReCU fit's curiosity against agents with none who play the same task."""
    from trialwise.diagnostics.null_test import null_test
    from trialwise.inference.storage import load_fit

    picture, numbers = (Path(f"{out or f'{folder.resolve()}-null'}.{ending}") for ending in ("png", "json"))
    for path in (picture, numbers):
        options.new_file(path, overwrite)
    result = null_test(load_fit(folder), runs, seed)
    result.plot().savefig(picture)
    record = {name: getattr(result, name) for name in ("statistic", "p_less", "p_greater", "p_two_sided")}
    numbers.write_text(json.dumps(record | {"null": result.null.tolist()}), "utf-8")
    click.echo(f"{result!r}\nWrote {picture} and {numbers.name}.")
