"""trialwise fit"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trialwise.cli import options
from trialwise.cli.reading import reading_options
from trialwise.errors import InputError

if TYPE_CHECKING:
    from trialwise.data import Trials
    from trialwise.inference.result import Fit

NOT_CONVERGED = 3


@click.command("fit")
@reading_options
@options.model
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="A new folder for the results."
)
@click.option("--method", default="nuts", show_default=True, help="nuts, smc, particle or mle.")
@click.option("--formula", "formulas", multiple=True, help="Such as 'alpha ~ drug + (1|subject)'.")
@options.assignments("--fix", "fixed", "Hold a parameter at a value.")
@click.option("--free", multiple=True, metavar="NAME", help="Fit a parameter that is fixed or follows another.")
@options.assignments("--prior", "priors", "Such as 'alpha=Beta(2, 2)'.")
@options.assignments("--option", "settings", "An option of the model or the method, such as draws=2000 or per=session.")
@options.seed
@options.overwrite
def command(
    read: Callable[[], "Trials"],
    model_name: str,
    out: Path,
    method: str,
    settings: dict[str, Any],
    seed: int | None,
    overwrite: bool,
    **model_settings: Any,
) -> int:
    """Fit a model to a table of trials, and write its estimates, latents, figures and report."""
    from trialwise.inference import folders

    folders.check(out, overwrite)
    trials = read()
    for name in settings.keys() & {*model_settings, "seed", "method", "model", "trials"}:
        raise InputError(f"{name} has a flag of its own, so --option does not take it. See trialwise fit --help.")
    result = run(model_name, trials, method=method, seed=seed, **settings, **model_settings)
    return finish(result, out, overwrite)


def run(model: Any, trials: "Trials", **settings: Any) -> "Fit":
    from trialwise.inference.fitting import ConvergenceWarning, fit

    click.echo(trials.describe())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(model, trials, **settings)


def finish(fit: "Fit", out: Path, overwrite: bool, figures: dict[str, Any] | None = None) -> int:
    """Print, save with the figures and the report, and give the exit status."""
    from trialwise.diagnostics.outputs import save_with_report

    click.echo(f"\n{fit!r}")
    if len(contrasts := fit.contrasts()):
        click.echo("\n" + contrasts.to_string(index=False, max_rows=40, float_format="{:.3g}".format))
    if fit.log_evidence is not None:
        click.echo(f"log evidence {fit.log_evidence:.2f}")
    if fit.model.options.get("reward_scale") not in (None, 1):
        click.echo(f"The agent sees rewards divided by {fit.model.options['reward_scale']:g}.")
    save_with_report(fit, out, overwrite, figures)
    click.echo(f"\nWrote {out}; start with {out / 'report.html'}.")
    if not fit.converged:
        click.echo(" ".join(["trialwise: the fit did not converge.", *fit.problems]), err=True)
    return 0 if fit.converged else NOT_CONVERGED
