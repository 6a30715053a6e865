"""Models by name, from a user's file, and from the record in a saved fit."""

import contextlib
import importlib
import inspect
import json
from typing import Any

import numpy as np

from trialwise.data import Trials
from trialwise.errors import InputError, unknown
from trialwise.models.base import Model
from trialwise.models.own import Absent, from_file

# Name -> module and class, so that only the model in use is imported.
MODELS = {
    "recu": "learners.curious.recu:ReCU",
    "recu-constant": "learners.curious.recu:ReCUConstant",
    "recu-2023": "learners.curious.recu:ReCU2023",
    "recu-reward": "learners.curious.recu:ReCUReward",
    "recu-hybrid": "learners.curious.recu_hybrid:ReCUHybrid",
    "recu-points": "learners.curious.recu_points:ReCUPoints",
    "recu-points-hybrid": "learners.curious.recu_hybrid:ReCUPointsHybrid",
    "biased-coin": "learners.baselines:BiasedCoin",
    "win-stay-lose-shift": "learners.baselines:WinStayLoseShift",
    "lagged-regression": "learners.baselines:LaggedRegression",
    "q-learning": "learners.values.q_learning:QLearning",
    "q-drift": "learners.values.q_learning:QDrift",
    "rescorla-wagner": "learners.values.q_presets:RescorlaWagner",
    "q-asymmetric": "learners.values.q_presets:QAsymmetric",
    "q-sensitivity": "learners.values.q_sensitivity:QSensitivity",
    "choice-kernel": "learners.values.choice_kernel:ChoiceKernel",
    "q-choice-kernel": "learners.values.choice_kernel:QChoiceKernel",
    "q-counterfactual": "learners.values.q_counterfactual:QCounterfactual",
    "pearce-hall": "learners.values.pearce_hall:PearceHall",
    "ewa": "learners.values.ewa:ExperienceWeighted",
    "rflr": "learners.rflr:RecursiveLogistic",
    "reversal-belief": "learners.beliefs.reversal_belief:ReversalBelief",
    "beta-bernoulli": "learners.beliefs.beta_bernoulli:BetaBernoulli",
    "kalman": "learners.beliefs.kalman:Kalman",
    "agent-mixture": "learners.mixture:AgentMixture",
    "markov": "statespace:Markov",
    "hmm": "statespace:HiddenMarkov",
    "lds": "statespace:LinearDynamical",
}
AGENTS = [name for name, place in MODELS.items() if place.startswith("learners.")]


def built_in(name: str) -> Any:
    """The class of one of ours. No name makes this run a user's file."""
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    module, _, attribute = MODELS[name].partition(":")
    return getattr(importlib.import_module(f"trialwise.models.{module}"), attribute)


def model_class(name: str) -> type[Model]:
    """By name, or as `their_file.py:TheirAgent`, which runs that file."""
    if name.endswith(".py"):
        return from_file(name, "")
    path, _, attribute = name.rpartition(":")
    return from_file(path, attribute) if path else built_in(name)


def model(which: str | type[Model] | Model, /, **settings: Any) -> Model:
    """A model from its name, its class, or `their_file.py:TheirAgent`.

    Settings are its options, and `fixed`, `free`, `priors`, `formulas` and `correlated`.
    """
    if isinstance(which, Model):
        return which.with_settings(**settings) if settings else which
    kind = model_class(which) if isinstance(which, str) else which
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise InputError(f"{which!r} is no model. Give a name, such as 'recu', or a subclass of trialwise.Agent.")
    if inspect.isabstract(kind):
        raise InputError(f"{kind.name} is incomplete. Define {', '.join(sorted(kind.__abstractmethods__))}.")
    return kind(**settings)


def describe(model: Model) -> dict[str, Any]:
    """How a saved fit records its model. `own` marks one that needs the user's code to be built again."""
    settings, saved = model.settings(), {}
    for name, value in settings.items():
        # An option that is code, such as a class, is left for the user's model to supply again.
        with contextlib.suppress(TypeError, AttributeError):
            saved[name] = json.loads(json.dumps(value, default=lambda array: array.tolist()))
    record = {"name": model.name, "settings": saved}
    ours = model.name in MODELS and type(model) is built_in(model.name) and len(saved) == len(settings)
    return record if ours else record | {"own": True}


def restore(record: dict[str, Any]) -> Model:
    """The model of a saved fit. It never runs a user's file: such a model comes back as `Absent`."""
    if record.get("own"):
        return Absent(record["name"], record["settings"])
    return built_in(record["name"])(**record["settings"])


def suited(trials: Trials) -> str:
    """A sentence that names the agents that can take this table."""
    binary = len(np.unique(trials.reward[~np.isnan(trials.reward)])) <= 2
    names = [
        each.name
        for each in map(built_in, AGENTS)
        if (binary or not each.binary_rewards)
        and (len(trials.arms) == 2 or not each.two_arms)
        and ("reward" in trials.roles or not each.needs_rewards)
    ]
    return f"Models that fit this table: {', '.join(names)}."
