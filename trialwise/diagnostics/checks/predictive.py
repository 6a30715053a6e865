"""Predictive checks: could the fitted model, or its priors, have produced these data?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from trialwise.cores import one_blas_thread
from trialwise.data import read_trials
from trialwise.diagnostics.checks import behaviour, measures
from trialwise.diagnostics.checks.series import beyond_simulation, series_curves
from trialwise.diagnostics.checks.splits import By, Split
from trialwise.diagnostics.curves import FREE_RUNNING, ONE_STEP, Curve, joined
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models import registry, tasks
from trialwise.models.agent import Agent
from trialwise.models.given import as_list
from trialwise.models.protocols import PlaysTask
from trialwise.parameters.design import Design
from trialwise.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from trialwise.diagnostics.style import Width

MISSED_AT = 0.01
FEWEST_RUNS = 100  # with fewer, no p could reach MISSED_AT
FILTERED_DRAWS = 25  # where each draw's predictions cost a particle filter


@dataclass(frozen=True)
class Checks:
    curves: list[Curve]
    skipped: dict[str, str]  # what does not apply, and why
    levels: Sequence[str] = ("",)  # of `by`

    def summary(self) -> pd.DataFrame:
        """One row a check: its p, whether the model missed it, and where data and model are furthest apart."""
        rows = [(each.name, each.kind, *each.verdict()) for each in self.curves]
        table = pd.DataFrame(rows, columns=["check", "kind", "p", "furthest"]).set_index("check")
        table.insert(2, "missed", table["p"] <= MISSED_AT)
        return table

    def table(self) -> pd.DataFrame:
        """One row a point of each check and `level`: what was observed, and the simulations' median and 95% range."""
        return pd.concat([each.table() for each in self.curves], ignore_index=True)

    def plot(self, checks: str | Sequence[str] | None = None, width: "Width" = None) -> "Figure":
        """All checks or those named, at a `width` of "single" or "double" column, or in millimetres."""
        from trialwise.diagnostics.check_plots import plot_checks

        curves = {each.name: each for each in self.curves}
        for name in set(as_list(checks)) - curves.keys():
            raise unknown("check", name, curves)
        shown = [curves[name] for name in as_list(checks) or curves]
        return plot_checks(shown, self.summary()["missed"], self.levels, width)

    def __repr__(self) -> str:
        lines = [f"Not checked, {name}: {why}" for name, why in self.skipped.items()]
        return "\n".join([self.summary().to_string(float_format="{:.3f}".format), *lines])


def predictive_checks(
    fit: Fit, task: tasks.Task | None = None, runs: int = 200, seed: int = 0, by: By = None
) -> Checks:
    """Set the data against simulations from a fit's posterior.

    Parameters
    ----------
    fit : Fit
    task : Task, optional
        What agents play; by default the table's own schedule. With neither, only one-step predictions are checked.
    runs, seed : int
        How many posterior draws are simulated, and their seed.
    by : str or list of str, optional
        Columns of the table, in the model or not. Every check is made at each of their levels, and judged over all.

    Returns
    -------
    Checks
        With `summary()` (one row a check), `table()` (one row a point), `skipped` and `plot()`.

    Examples
    --------
    >>> tw.predictive_checks(fit).summary().query("missed")  # doctest: +SKIP
    >>> tw.predictive_checks(fit, by="group").plot("run lengths").savefig("runs.pdf")  # doctest: +SKIP
    """
    whole_number("runs", runs, FEWEST_RUNS)
    with one_blas_thread():
        return _checks(fit.design, fit.effects(runs), task, by, np.random.default_rng(seed), fitted=True)


def prior_checks(
    model: Any, trials: Any, task: tasks.Task | None = None, runs: int = 200, seed: int = 0, by: By = None
) -> Checks:
    """Set the data against simulations from a model's priors. A miss means that the priors rule out the data.

    Parameters
    ----------
    model : str or model
    trials : table
    task, runs, seed, by
        As in `predictive_checks`.

    Returns
    -------
    Checks
        With `summary()` (one row a check), `table()` (one row a point), `skipped` and `plot()`.

    Examples
    --------
    >>> tw.prior_checks("q-learning", "rat.csv").plot()  # doctest: +SKIP
    """
    whole_number("runs", runs, FEWEST_RUNS)
    trials, rng = read_trials(trials), np.random.default_rng(seed)
    design = Design(registry.model(model).for_table(trials), trials)
    with one_blas_thread():
        return _checks(design, design.draw_prior(runs, rng), task, by, rng, fitted=False)


def _checks(
    design: Design, effects: np.ndarray, task: tasks.Task | None, by: By, rng: np.random.Generator, fitted: bool
) -> Checks:
    model = design.model
    split = Split.of(design.trials, by)
    curves: list[Curve] = []
    skipped: dict[str, str] = {}
    effects = np.nan_to_num(effects)  # a maximum-likelihood fit has no values for a subject with no scored trial
    if isinstance(model, PlaysTask):
        agent = cast(Agent, model)
        try:
            curves = behaviour.free_running(agent, design, effects, model.task_on(design.trials, task), split, rng)
        except InputError as error:
            if task is not None:
                raise
            skipped[f"{FREE_RUNNING} play"] = str(error)
            curves = behaviour.one_step_measures(agent, design, effects, split, rng)
        if not agent.has_choice and agent.draws_latents(design.trials):
            skipped[f"{ONE_STEP} predictions"] = "with a drifting parameter, only choices are drawn one step ahead."
        elif not agent.has_choice and (fitted or skipped):
            curves += measures.one_step(agent, design, effects, split, rng)
        elif fitted or skipped:
            some = effects[:: len(effects) // FILTERED_DRAWS] if agent.sampled_paths(design.trials) else effects
            curves += behaviour.one_step(agent, design, some, len(effects), split, rng)
    elif task is not None:
        raise InputError(f"{model.name} plays no task. Leave task out.")
    else:
        curves += series_curves(design, effects, fitted, split, rng)
        skipped |= beyond_simulation(design)
    curves = joined(curves)
    skipped |= {each.name: "the table has no such trials." for each in curves if not each.usable().any()}
    return Checks([each for each in curves if each.name not in skipped], skipped, split.labels)
