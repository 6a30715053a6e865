"""trialwise null-test"""

import json
from pathlib import Path

import click

from trialwise.cli import options, saved


@click.command("null-test")
@saved.folder
@click.option("--runs", type=click.IntRange(1), default=1000, show_default=True)
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="STEM", help="Write STEM.png and STEM.json.  [default: DIR-null]"
)
@click.option(
    "--rivals/--no-rivals",
    default=True,
    show_default=True,
    help="Hold against forgetting, habit and other learners, or ask the paper's question.",
)
@options.seed
@options.overwrite
def command(folder: Path, runs: int, out: Path | None, rivals: bool, seed: int | None, overwrite: bool) -> None:
    """Test a ReCU fit's curiosity against agents with none."""
    from trialwise.data.files import write_whole
    from trialwise.diagnostics.curiosity.null_test import RivalsTest, null_test
    from trialwise.report.page import png
    from trialwise.results.loading import load_fit

    picture, numbers = (Path(f"{out or f'{folder.resolve()}-null'}.{ending}") for ending in ("png", "json"))
    for path in (picture, numbers):
        options.new_file(path, overwrite)
    result = null_test(load_fit(folder), runs, seed, rivals=rivals)
    click.echo(repr(result))
    record = {name: getattr(result, name) for name in ("statistic", "p_less", "p_greater", "p_two_sided")}
    if isinstance(result, RivalsTest):
        record["rivals"] = result.result
    write_whole(numbers, json.dumps(record | {"null": result.null.tolist()}))
    write_whole(picture, png(result.plot()))
    click.echo(f"Wrote {picture} and {numbers.name}.")
