"""trialwise simulate"""

import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from trialwise.cli import options
from trialwise.errors import InputError, unknown, whole_number

BANDITS = ("blocks", "constant", "cosine", "wandering", "points", "pairs")
USUAL_OPTIONS = {"constant": {"probabilities": [0.8, 0.2]}, "points": {"means": [1.0, 0.0]}}


def task_options(function: Callable[..., Any]) -> Any:
    """Add --task and --task-option."""
    task = click.option(
        "--task",
        help=f"One of trialwise.tasks, such as {', '.join(BANDITS)}; a table whose task to play; or FILE.py:Class.  "
        "[default: the model's own]",
    )
    examples = "Such as probabilities=[0.8,0.2], sessions=5 or baited=true."
    return task(options.assignments("--task-option", "task_settings", examples)(function))


@click.command("simulate")
@options.model
@options.response
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="FILE.csv")
@options.assignments("--fix", "values", "A parameter's value. One that is not given stands at its prior's median.")
@task_options
@click.option("--trials", type=click.IntRange(1), help="Trials a session.  [default: the task's own]")
@click.option("--subjects", type=click.IntRange(1), default=1, show_default=True)
@options.assignments("--option", "settings", "An option of the model.")
@options.seed
@options.overwrite
def command(
    model_name: str,
    response: dict[str, Any],
    out: Path,
    values: dict[str, Any],
    task: str | None,
    task_settings: dict[str, Any],
    trials: int | None,
    subjects: int,
    settings: dict[str, Any],
    seed: int | None,
    overwrite: bool,
) -> None:
    """Write a simulated table, with the true latents, that `fit` reads as it is."""
    from trialwise.data import limits
    from trialwise.data.writing import write_csv
    from trialwise.models import registry
    from trialwise.models.protocols import PlaysTask
    from trialwise.parameters.declarations import setting_for

    options.new_file(out, overwrite)
    model = registry.model(model_name, **settings | response)
    if isinstance(model, PlaysTask):
        played = task_named(model, task, task_settings | ({"trials": trials} if trials else {}))
        limits.check_shape("the task × --subjects", len(played) * subjects, 1)
        for name, each in model.free_parameters(played.design).items():
            if setting_for(name, values) is None:
                values[name] = round(float(each.link.inverse(each.prior.centre)), 4) + 0.0
                click.echo(f"{name} = {values[name]:g} (its prior's median)")
    else:
        played = trials or 1000
        limits.check_shape("--trials × --subjects", played * subjects, 1)
    table = model.simulate(played, subjects=subjects, seed=seed, **values)
    write_csv(table, out)
    click.echo(f"Wrote {len(table):,} trials to {out}.")


def _builder(model: Any, name: str, settings: dict[str, Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """What makes the task, and the arguments that it needs unless the user gives them."""
    from trialwise.models import tasks
    from trialwise.models.own import OwnFile, names_file
    from trialwise.models.registry import TASKS

    if name in (*BANDITS, *TASKS):
        build = getattr(tasks, name)
        # An option of the model that the task has too, such as the covariates, says the same of both.
        shared = inspect.signature(build).parameters.keys() & model.options.keys()
        given = {key: model.options[key] for key in shared if model.options[key] is not None}
        return build, USUAL_OPTIONS.get(name, {}) | given
    if names_file(name):
        return OwnFile(name).pick(tasks.Task), {}
    if not Path(name).exists():
        raise unknown("task or file", name, [*BANDITS, *TASKS])
    if "trials" in settings:
        raise InputError(f"{name} has its own trials. Drop --trials.")
    if settings:  # These say how a bandit's table pays.
        return tasks.from_trials, {"trials": name}
    return lambda: model.as_task(name), {}


def task_named(model: Any, name: str | None, settings: dict[str, Any]) -> Any:
    from trialwise.data import limits

    build, usual_options = _builder(model, name or model.usual_task, settings)
    accepted = inspect.signature(build).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in accepted.values()):
        for key in settings.keys() - accepted.keys():
            raise unknown("task option", key, accepted)
    if "arms" in settings:
        whole_number("arms", settings["arms"], 2, limits.MAX_ARMS)
    lengths = (whole_number(key, settings.get(key, usual), 1) for key, usual in (("trials", 1000), ("sessions", 1)))
    limits.check_shape("trials × sessions", math.prod(lengths), 1)
    try:
        return build(**usual_options | settings)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"--task-option: {error}. Give numbers, and lists as [0.8,0.2].") from None
