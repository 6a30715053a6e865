"""trialwise demo"""

import dataclasses
import itertools
from pathlib import Path

import click

from trialwise.cli import options
from trialwise.cli.fit import NOT_CONVERGED, finish, run


@click.command("demo")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="[default: demo, or demo-2, ... if taken]")
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@options.overwrite
def command(out: Path | None, seed: int, overwrite: bool) -> int:
    """Simulate an agent whose curiosity drifts, decode it from the choices, and draw truth against decode."""
    from trialwise.data import read_trials
    from trialwise.diagnostics.curiosity.demo import curious_agent, plot_decode
    from trialwise.results.storage.folders import Destination

    names = (Path("demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    out = out or next(name for name in names if overwrite or not name.exists())
    destination = Destination(out, overwrite)
    table = curious_agent(seed)
    seen = read_trials(table[["trial", "choice", "reward", "p_left", "p_right"]])
    fit = run("recu", dataclasses.replace(seen, source="a simulated agent"), seed=seed)
    truth = table["curiosity"]
    status = finish(fit, destination, {"decode": lambda fit: plot_decode(fit, truth.to_numpy())})
    if status in (0, NOT_CONVERGED):
        agreement = truth.corr(fit.latents()["curiosity_mean"])
        click.echo(f"Decoded and true curiosity correlate at r = {agreement:.2f}: see {out / 'decode.png'}.")
    return status
