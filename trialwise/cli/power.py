"""trialwise power"""

import warnings
from pathlib import Path
from typing import Any

import click

from trialwise.cli import options
from trialwise.cli.simulate import task_named, task_options
from trialwise.errors import ConvergenceWarning, InputError


def _sizes(_context: Any, parameter: Any, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(each) for each in text.split(",")]
    except ValueError:
        raise InputError(f"--{parameter.name} takes whole numbers, as in 10,20,40; got {text!r}.") from None


def _levels(factors: dict[str, Any]) -> dict[str, Any]:
    return {
        name: [each.strip() for each in text.split(",")] if isinstance(text, str) else text
        for name, text in factors.items()
    }


def _truth(values: dict[str, Any]) -> dict[str, Any]:
    """control:0.3,lesion:0.45 gives a value for each level."""
    truth = dict(values)
    for name, text in values.items():
        if isinstance(text, str) and ":" in text:
            try:
                truth[name] = {
                    level.strip(): float(value) for level, value in (each.split(":") for each in text.split(","))
                }
            except ValueError:
                raise InputError(f"--truth {name}: write a value for each level as control:0.3,lesion:0.45.") from None
    return truth


@click.command("power")
@options.model
@options.response
@task_options
@click.option(
    "--subjects", default="20", show_default=True, callback=_sizes, help="Of all groups; or several, as 10,20."
)
@click.option("--trials", callback=_sizes, help="Trials a session; or several, as 200,400.  [default: the task's own]")
@options.assignments(
    "--truth", "truth", "Such as stickiness=0.3, 'alpha:sd(subject)=0.5' or alpha=control:0.3,lesion:0.45."
)
@options.assignments("--between", "between", "Groups of subjects, as group=control,lesion.")
@options.assignments("--within", "within", "Conditions that every subject has, as drug=vehicle,muscimol.")
@options.assignments("--against", "against", "The value that an interval must exclude, where that is not 0.")
@click.option(
    "--formula", "formulas", multiple=True, help="Such as 'alpha ~ drug'.  [default: all parameters may differ]"
)
@options.assignments("--fix", "fixed", "Hold a parameter at a value, in the simulation and in the fit.")
@options.assignments("--option", "settings", "An option of the model or of its fits, such as draws=500.")
@click.option("--runs", type=click.IntRange(1), default=100, show_default=True, help="Studies of each size.")
@click.option(
    "--folder", type=click.Path(path_type=Path), metavar="DIR", help="Keep the runs here, and resume from it."
)
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE.csv", help="Write the table too.")
@options.seed
@options.overwrite
def command(
    model_name: str,
    response: dict[str, Any],
    task: str | None,
    task_settings: dict[str, Any],
    subjects: list[int],
    trials: list[int] | None,
    truth: dict[str, Any],
    between: dict[str, Any],
    within: dict[str, Any],
    against: dict[str, Any],
    formulas: tuple[str, ...],
    fixed: dict[str, Any],
    settings: dict[str, Any],
    runs: int,
    folder: Path | None,
    out: Path | None,
    seed: int | None,
    overwrite: bool,
) -> None:
    """How many animals and trials? Simulate and fit a planned study, and count how often it finds the effect."""
    from trialwise.data.writing import write_csv
    from trialwise.diagnostics.recovery.power import agent_of, power
    from trialwise.inference.fitting import method_options
    from trialwise.models import registry

    if out:
        options.new_file(out, overwrite)
    for name in settings.keys() & {"fixed", "formulas", "response"}:
        raise InputError(f"{name} has a flag of its own, so --option does not take it. See trialwise power --help.")
    of_fits = {name: settings.pop(name) for name in method_options("nuts") if name in settings}
    model = agent_of(registry.model(model_name, fixed=fixed, formulas=formulas, **settings, **response))
    is_table = task is not None and Path(task).is_file()  # whose sessions are cut short, not made
    played = task_named(model, task, ({"trials": max(trials)} if trials and not is_table else {}) | task_settings)
    plan: dict[str, Any] = {
        "trials": trials,
        "between": _levels(between),
        "within": _levels(within),
        "against": against,
    }
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        table = power(
            model, played, subjects, _truth(truth), runs=runs, folder=folder, seed=seed or 0, **plan, **of_fits
        )
    click.echo(table.to_string(index=False, float_format="{:.3g}".format, na_rep=""))
    assumed = (
        f"{name} = {each if isinstance(each, str) else format(each, '.3g')}"
        for name, each in table.attrs["truth"].items()
        if each
    )
    click.echo(f"\nAssumed: {', '.join(assumed)}. All else is 0.")
    if out:
        write_csv(table, out)
