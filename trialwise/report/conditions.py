"""The conditions and groups that a fit compares, by which its figures are split unless the user says otherwise."""

import math

import numpy as np

from trialwise.data import Trials
from trialwise.diagnostics.checks.splits import is_continuous
from trialwise.results.fit import Fit

MOST_LEVELS = 6  # that one panel can tell apart


def covariates(fit: Fit) -> list[str]:
    """The columns that its formulas name. The saved contrasts decide, since the model's code may not be loaded."""
    return [name for name in dict.fromkeys(fit.contrasts()["covariate"]) if fit.trials.has(name)]


def is_between_subjects(trials: Trials, name: str) -> bool:
    return bool(np.all(trials.column(name).groupby(trials.subject).nunique() <= 1))


def factors(fit: Fit, between_subjects: bool = False) -> list[str]:
    """As many of the covariates with levels as can be crossed in one panel, those between subjects first."""
    trials = fit.trials
    counts: dict[str, int] = {}
    for name in sorted(covariates(fit), key=lambda name: not is_between_subjects(trials, name)):
        column = trials.column(name)
        is_wanted = not is_continuous(column) and (is_between_subjects(trials, name) or not between_subjects)
        if is_wanted and math.prod(counts.values()) * column.nunique() <= MOST_LEVELS:
            counts[name] = column.nunique()
    return list(counts)
