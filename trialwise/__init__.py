"""Decode what went on inside an animal from its table of trials."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trialwise import models as models
    from trialwise.data import Trials as Trials
    from trialwise.data import datasets as datasets
    from trialwise.data import read_trials as read_trials
    from trialwise.diagnostics import paper as paper
    from trialwise.diagnostics.calibration import calibrate as calibrate
    from trialwise.diagnostics.comparison import compare as compare
    from trialwise.diagnostics.comparison import pointwise_scores as pointwise_scores
    from trialwise.diagnostics.following import what_curiosity_follows as what_curiosity_follows
    from trialwise.diagnostics.forest_plot import plot_forest as plot_forest
    from trialwise.diagnostics.group_selection import select_models as select_models
    from trialwise.diagnostics.null_test import null_test as null_test
    from trialwise.diagnostics.predictive import predictive_checks as predictive_checks
    from trialwise.diagnostics.predictive import prior_checks as prior_checks
    from trialwise.diagnostics.recovery import recover_models as recover_models
    from trialwise.diagnostics.recovery import recover_parameters as recover_parameters
    from trialwise.diagnostics.report import write_report as write_report
    from trialwise.diagnostics.sensitivity import prior_sensitivity as prior_sensitivity
    from trialwise.diagnostics.session_plot import plot_session as plot_session
    from trialwise.errors import InputError as InputError
    from trialwise.inference.fitting import fit as fit
    from trialwise.inference.result import Fit as Fit
    from trialwise.inference.storage import load_fit as load_fit
    from trialwise.models import tasks as tasks
    from trialwise.models.agent import Agent as Agent
    from trialwise.models.inputs import Label as Label
    from trialwise.models.inputs import Number as Number
    from trialwise.models.parameters import Positive as Positive
    from trialwise.models.parameters import Rate as Rate
    from trialwise.models.parameters import Real as Real
    from trialwise.models.registry import model as model
    from trialwise.models.responses.base import Response as Response
    from trialwise.models.stage import Stage as Stage
    from trialwise.models.state import State as State
    from trialwise.models.tasks import Task as Task

# Each public name is imported on first use, so that the command line starts quickly.
_MODULES = {"datasets": "data.datasets", "models": "models", "paper": "diagnostics.paper", "tasks": "models.tasks"}
_HOMES = {
    "data": ["Trials", "read_trials"],
    "errors": ["InputError"],
    "models.agent": ["Agent"],
    "models.parameters": ["Positive", "Rate", "Real"],
    "models.state": ["State"],
    "models.inputs": ["Label", "Number"],
    "models.responses.base": ["Response"],
    "models.stage": ["Stage"],
    "models.tasks": ["Task"],
    "models.registry": ["model"],
    "inference.fitting": ["fit"],
    "inference.result": ["Fit"],
    "inference.storage": ["load_fit"],
    "diagnostics.comparison": ["compare", "pointwise_scores"],
    "diagnostics.group_selection": ["select_models"],
    "diagnostics.predictive": ["predictive_checks", "prior_checks"],
    "diagnostics.sensitivity": ["prior_sensitivity"],
    "diagnostics.recovery": ["recover_parameters", "recover_models"],
    "diagnostics.calibration": ["calibrate"],
    "diagnostics.report": ["write_report"],
    "diagnostics.null_test": ["null_test"],
    "diagnostics.following": ["what_curiosity_follows"],
    "diagnostics.session_plot": ["plot_session"],
    "diagnostics.forest_plot": ["plot_forest"],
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
