"""Models by name."""

import importlib
from typing import Any

import numpy as np

from trialwise.data import Trials
from trialwise.errors import InputError, unknown
from trialwise.models.base import Model

# Name -> module and class, so that only the model in use is imported.
MODELS = {
    "recu": "agents.recu:ReCU",
    "recu-constant": "agents.recu:ReCUConstant",
    "recu-2023": "agents.recu:ReCU2023",
    "recu-reward": "agents.recu:ReCUReward",
    "q-learning": "agents.q_learning:QLearning",
    "q-drift": "agents.q_learning:QDrift",
    "markov": "statespace:Markov",
    "hmm": "statespace:HiddenMarkov",
    "lds": "statespace:LinearDynamical",
}


def model_class(name: str) -> type[Model]:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    module, _, attribute = MODELS[name].partition(":")
    return getattr(importlib.import_module(f"trialwise.models.{module}"), attribute)


def model(which: str | type[Model] | Model, /, **settings: Any) -> Model:
    """A model from its name or class. Settings are its options, `fixed`, `free`, `priors`, `formulas`, `correlated`."""
    if isinstance(which, Model):
        return which.with_settings(**settings) if settings else which
    if isinstance(which, type) and issubclass(which, Model):
        return which(**settings)
    if not isinstance(which, str):
        raise InputError(f"{which!r} is no model. Give a name, such as 'recu', or a subclass of trialwise.Agent.")
    return model_class(which)(**settings)


def describe(model: Model) -> dict[str, Any]:
    """How a saved fit records its model."""
    return {"name": model.name, "settings": model.settings()}


def restore(record: dict[str, Any]) -> Model:
    """The model of a saved fit. It never runs a user's file."""
    return model_class(record["name"])(**record["settings"])


def suited(trials: Trials) -> str:
    """A sentence that names the agents that can take this table."""
    binary = len(np.unique(trials.reward[~np.isnan(trials.reward)])) <= 2
    agents = [model_class(name) for name, place in MODELS.items() if place.startswith("agents.")]
    names = [
        each.name
        for each in agents
        if (binary or not getattr(each, "binary_rewards")) and (len(trials.arms) == 2 or not getattr(each, "two_arms"))  # noqa: B009
    ]
    return f"Models that fit this table: {', '.join(names)}."
