"""trialwise demo"""

import dataclasses
import itertools
from pathlib import Path

import click

from trialwise.cli import options
from trialwise.cli.fit import finish, run


@click.command("demo")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="[default: demo, or demo-2, ... if taken]")
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@options.overwrite
def command(out: Path | None, seed: int, overwrite: bool) -> int:
    """Simulate an agent whose curiosity drifts, decode it from the choices, and draw truth against decode."""
    from trialwise.data import read_trials
    from trialwise.diagnostics.demo import curious_agent, plot_decode
    from trialwise.inference import folders

    names = (Path("demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    out = out or next(name for name in names if overwrite or not name.exists())
    folders.check(out, overwrite)
    table = curious_agent(seed)
    seen = read_trials(table[["trial", "choice", "reward", "p_left", "p_right"]])
    fit = run("recu", dataclasses.replace(seen, source="a simulated agent"), seed=seed)
    status = finish(fit, out, overwrite, {"decode": plot_decode(fit, table["curiosity"].to_numpy())})
    agreement = table["curiosity"].corr(fit.latents()["curiosity_mean"])
    click.echo(f"Decoded and true curiosity correlate at r = {agreement:.2f}: see {out / 'decode.png'}.")
    return status
