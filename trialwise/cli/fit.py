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
    from trialwise.report.outputs import Plots
    from trialwise.results.fit import Fit
    from trialwise.results.storage.folders import Destination
    from trialwise.results.storage.saving import SavedFit

FAILED = 1
NOT_CONVERGED = 3
INTERRUPTED = 130


@click.command("fit")
@reading_options
@options.model
@options.response
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="A new folder for the results."
)
@click.option("--method", default="nuts", show_default=True, help="nuts, smc, particle or mle.")
@click.option("--effects", metavar="TERMS", help="Conditions that may shift every parameter, such as 'phase * group'.")
@click.option("--signal", metavar="FORMULA", help="A column to fit with the choices, as 'dopamine ~ prediction_error'.")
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
    response: dict[str, Any],
    out: Path,
    method: str,
    effects: str | None,
    signal: str | None,
    settings: dict[str, Any],
    seed: int | None,
    overwrite: bool,
    **model_settings: Any,
) -> int:
    """Fit a model to a table of trials, and write its estimates, latents, figures and report."""
    from trialwise.results.storage.folders import Destination

    destination = Destination(out, overwrite)
    trials = read()
    for name in settings.keys() & {
        *model_settings,
        "effects",
        "signal",
        "response",
        "seed",
        "method",
        "model",
        "trials",
    }:
        raise InputError(f"{name} has a flag of its own, so --option does not take it. See trialwise fit --help.")
    model_settings |= {name: text for name, text in (("effects", effects), ("signal", signal)) if text is not None}
    result = run(model_name, trials, method=method, seed=seed, **settings, **model_settings, **response)
    return finish(result, destination)


def run(model: Any, trials: "Trials", **settings: Any) -> "Fit":
    import arviz_base  # noqa: F401  (nutpie needs it, and its import takes longer the more modules are loaded)

    from trialwise.errors import ConvergenceWarning
    from trialwise.inference.fitting import fit

    click.echo(trials.describe())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(model, trials, **settings)


def finish(fit: "Fit", destination: "Destination", further_plots: "Plots | None" = None) -> int:
    """Save the draws, then print the fit and add its tables, figures and report. Gives the exit status."""
    from trialwise.results.storage.saving import SavedFit

    saved = SavedFit(fit, destination)
    try:
        failures = _complete(saved, further_plots or {})
    except KeyboardInterrupt:
        _warn(f"interrupted. The draws are saved in {saved.folder}, and open with tw.load_fit or `trialwise report`.")
        return INTERRUPTED
    for step, error in failures.items():
        _warn(f"the {step} failed ({type(error).__name__}: {error}).")
    if not fit.converged:
        _warn(" ".join(["the fit did not converge.", *fit.problems]))
    if saved.displaced:
        _warn(f"{saved.displaced}. The fit is saved in {saved.folder} instead.")
    elif failures:
        _warn(f"the draws are saved in {saved.folder}, and open with tw.load_fit or `trialwise report`.")
    if failures or saved.displaced:
        return FAILED
    click.echo(f"\nWrote {saved.folder}; start with {saved.folder / 'report.html'}.")
    return 0 if fit.converged else NOT_CONVERGED


def _complete(saved: "SavedFit", further_plots: "Plots") -> dict[str, Exception]:
    from trialwise.report.outputs import report_steps
    from trialwise.results.storage.saving import attempt

    failures = attempt({"test against rivals": lambda: _test_rivals(saved.fit), "printing": lambda: _show(saved.fit)})
    return failures | saved.complete(report_steps(saved, further_plots))


def _test_rivals(fit: "Fit") -> None:
    from trialwise.diagnostics.curiosity.null_test import check_rivals

    try:
        check_rivals(fit)
    except InputError as reason:
        click.echo(f"\nCuriosity was not tested against its rivals: {reason}")


def _show(fit: "Fit") -> None:
    from trialwise.models.catalogue import reward_note
    from trialwise.report.effect_findings import effects

    click.echo(f"\n{fit!r}")
    if len(contrasts := fit.contrasts()):
        click.echo("\n" + contrasts.to_string(index=False, max_rows=40, float_format="{:.3g}".format))
    if fit.converged:
        for finding in effects(fit):
            click.echo(f"\n{finding.text}")
    if fit.log_evidence is not None:
        click.echo(f"log evidence {fit.log_evidence:.2f}")
    if note := reward_note(fit.model):
        click.echo(note)


def _warn(message: str) -> None:
    click.echo(f"trialwise: {' '.join(message.splitlines())}", err=True)
