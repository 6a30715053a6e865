"""Decode what went on inside an animal from its table of trials."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trialwise import models as models
    from trialwise.data import Trials as Trials
    from trialwise.data import datasets as datasets
    from trialwise.data import read_trials as read_trials
    from trialwise.diagnostics.checks.predictive import predictive_checks as predictive_checks
    from trialwise.diagnostics.checks.predictive import prior_checks as prior_checks
    from trialwise.diagnostics.checks.sensitivity import prior_sensitivity as prior_sensitivity
    from trialwise.diagnostics.comparison.group_selection import select_models as select_models
    from trialwise.diagnostics.comparison.ranking import compare as compare
    from trialwise.diagnostics.comparison.ranking import pointwise_scores as pointwise_scores
    from trialwise.diagnostics.curiosity import paper as paper
    from trialwise.diagnostics.curiosity.following import what_curiosity_follows as what_curiosity_follows
    from trialwise.diagnostics.curiosity.null_test import null_test as null_test
    from trialwise.diagnostics.recovery.calibration import calibrate as calibrate
    from trialwise.diagnostics.recovery.power import power as power
    from trialwise.diagnostics.recovery.recovering import recover_models as recover_models
    from trialwise.diagnostics.recovery.recovering import recover_parameters as recover_parameters
    from trialwise.diagnostics.signals.plotting import plot_regression as plot_regression
    from trialwise.diagnostics.signals.regression import regress as regress
    from trialwise.errors import ConvergenceWarning as ConvergenceWarning
    from trialwise.errors import InputError as InputError
    from trialwise.inference.fitting import fit as fit
    from trialwise.models import tasks as tasks
    from trialwise.models.agent import Agent as Agent
    from trialwise.models.inputs import Label as Label
    from trialwise.models.inputs import Number as Number
    from trialwise.models.registry import model as model
    from trialwise.models.responses.base import Response as Response
    from trialwise.models.stage import Stage as Stage
    from trialwise.models.state import State as State
    from trialwise.models.tasks import Task as Task
    from trialwise.parameters.declarations import Positive as Positive
    from trialwise.parameters.declarations import Rate as Rate
    from trialwise.parameters.declarations import Real as Real
    from trialwise.report.figures.courses import plot_latent as plot_latent
    from trialwise.report.figures.courses import plot_learning as plot_learning
    from trialwise.report.figures.effect import plot_effect as plot_effect
    from trialwise.report.figures.forest import plot_forest as plot_forest
    from trialwise.report.figures.session import plot_session as plot_session
    from trialwise.report.methods.text import methods_text as methods_text
    from trialwise.report.page import write_report as write_report
    from trialwise.results.fit import Fit as Fit
    from trialwise.results.loading import load_fit as load_fit

# Each public name is imported on first use, so that the command line starts quickly.
_MODULES = {
    "datasets": "data.datasets",
    "models": "models",
    "paper": "diagnostics.curiosity.paper",
    "tasks": "models.tasks",
}
_HOMES = {
    "data": ["Trials", "read_trials"],
    "errors": ["ConvergenceWarning", "InputError"],
    "models.agent": ["Agent"],
    "parameters.declarations": ["Positive", "Rate", "Real"],
    "models.state": ["State"],
    "models.inputs": ["Label", "Number"],
    "models.responses.base": ["Response"],
    "models.stage": ["Stage"],
    "models.tasks": ["Task"],
    "models.registry": ["model"],
    "inference.fitting": ["fit"],
    "results.fit": ["Fit"],
    "results.loading": ["load_fit"],
    "diagnostics.comparison.ranking": ["compare", "pointwise_scores"],
    "diagnostics.comparison.group_selection": ["select_models"],
    "diagnostics.checks.predictive": ["predictive_checks", "prior_checks"],
    "diagnostics.checks.sensitivity": ["prior_sensitivity"],
    "diagnostics.recovery.recovering": ["recover_parameters", "recover_models"],
    "diagnostics.recovery.power": ["power"],
    "diagnostics.recovery.calibration": ["calibrate"],
    "diagnostics.signals.regression": ["regress"],
    "diagnostics.signals.plotting": ["plot_regression"],
    "report.page": ["write_report"],
    "report.methods.text": ["methods_text"],
    "diagnostics.curiosity.null_test": ["null_test"],
    "diagnostics.curiosity.following": ["what_curiosity_follows"],
    "report.figures.session": ["plot_session"],
    "report.figures.forest": ["plot_forest"],
    "report.figures.effect": ["plot_effect"],
    "report.figures.courses": ["plot_latent", "plot_learning"],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted([*_MODULES, *_HOME_OF])


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_MODULES.get(name) or _HOME_OF[name]}")
    return module if name in _MODULES else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
