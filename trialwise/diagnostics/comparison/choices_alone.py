"""Leave-one-out scores of the choices alone, on which a model of times or signals and a model of choices can meet."""

import copy
from dataclasses import replace

import numpy as np

from trialwise.diagnostics.comparison import scores
from trialwise.diagnostics.comparison.scores import Score
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.results.fit import Fit


def measure_columns(fit: Fit) -> list[str]:
    """The table's columns that a fit explains and that are no choice."""
    if not isinstance(fit.model, Agent):
        return []
    inputs = fit.model.inputs(fit.trials)
    measures = [inputs[name] for response in fit.model.responses for name in response.measures()]
    return [str(fit.trials.column(name).name) for each in measures for name in each.columns(fit.trials).values()]


def chosen_rows(fit: Fit) -> np.ndarray:
    """The rows whose choice is scored. A deadline's misses are not, nor a forced trial that is there for its signal."""
    rows = scores.scored_rows(fit)
    counts = fit.model.responds(fit.trials) if isinstance(fit.model, Agent) else True
    return rows[((fit.trials.choice >= 0) & counts)[rows]]


def loo(fit: Fit, draws: int | None = None) -> Score:
    """Each trial is left out whole, so that its own time cannot tell on its choice; then only the choice is scored."""
    if "choice" not in fit.model.observed_columns():
        raise InputError("it explains no choices. Compare it without choices_only.")
    if not isinstance(fit.model, Agent) and fit.model.observed_columns() != ["choice"]:
        raise InputError("its saved scores are of more than choices. Open it with its model, as load_fit(model=).")
    if not (columns := measure_columns(fit)):
        return scores.loo(fit, draws)
    unmeasured = copy.copy(fit)
    unmeasured.design = fit.design
    unmeasured.trials = replace(fit.trials, table=fit.trials.table.assign(**dict.fromkeys(columns, np.nan)))
    score = scores.loo(fit, draws, unmeasured)
    score.values[np.setdiff1d(np.arange(len(fit.trials)), chosen_rows(fit))] = np.nan
    return score
