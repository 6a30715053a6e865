"""Models by name, from a user's file, and from the record in a saved fit."""

import contextlib
import json
import pkgutil
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.errors import InputError, unknown
from trialwise.models.base import Model
from trialwise.models.own import Absent, OwnFile, complete, names_file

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
    "two-step": "learners.battery.two_step:TwoStep",
    "go-no-go": "learners.battery.go_no_go:GoNoGo",
    "working-memory": "learners.battery.working_memory:WorkingMemory",
    "pvl-delta": "learners.battery.iowa:PVLDelta",
    "pvl-decay": "learners.battery.iowa:PVLDecay",
    "orl": "learners.battery.iowa:OutcomeRepresentation",
    "hgf": "learners.tracking.hgf:HGF",
    "hgf-continuous": "learners.tracking.hgf:ContinuousHGF",
    "volatile-kalman": "learners.tracking.volatile_kalman:VolatileKalman",
    "volatile-kalman-continuous": "learners.tracking.volatile_kalman:ContinuousVolatileKalman",
    "change-point": "learners.tracking.change_point:ChangePoint",
    "prospect": "learners.deciding.prospect:Prospect",
    "discounting": "learners.deciding.discounting:Discounting",
    "psychometric": "learners.deciding.psychometric:Psychometric",
    "ddm": "learners.timed.ddm:PlainDiffusion",
    "markov": "statespace:Markov",
    "hmm": "statespace:HiddenMarkov",
    "lds": "statespace:LinearDynamical",
}
# Name -> module and function of each task that stands beside its learner. `tw.tasks` offers them.
TASKS = {
    "two_step": "learners.battery.two_step_task:two_step",
    "go_no_go": "learners.battery.go_no_go_task:go_no_go",
    "working_memory": "learners.battery.working_memory_task:working_memory",
    "iowa": "learners.battery.iowa_task:iowa",
    "volatile": "learners.tracking.tasks:volatile",
    "helicopter": "learners.tracking.tasks:helicopter",
    "conditioning": "learners.tracking.tasks:conditioning",
    "gambles": "learners.deciding.prospect:gambles",
    "delays": "learners.deciding.discounting:delays",
    "psychometric": "learners.deciding.psychometric:psychometric",
}
AGENTS = [name for name, place in MODELS.items() if place.startswith("learners.")]


def built_in(name: str) -> Any:
    """The class of one of ours. No name makes this run a user's file."""
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return pkgutil.resolve_name(f"trialwise.models.{MODELS[name]}")


def model_class(name: str) -> type[Model]:
    """By name, or as `their_file.py:TheirAgent`, which runs that file."""
    return OwnFile(name).pick(Model) if names_file(name) or ":" in name else built_in(name)


def model(which: str | type[Model] | Model, /, **settings: Any) -> Model:
    """A model with your settings. It holds no data.

    Parameters
    ----------
    which : str, class or model
        A name from `trialwise models`, your own class, or "their_file.py:TheirAgent", which runs that file.
    **settings
        `fixed` holds parameters at values, and `free` fits those that are held by default. `priors` gives PyMC
        distributions, or text such as "Beta(2, 2)". `effects` gives terms for every free parameter, such as "phase *
        group", and `formulas` for one, such as "alpha ~ drug". `grouping="as-written"` adds no terms by subject or
        session to those. `correlated=True` correlates a subject's offsets. Any other keyword is an option of the model,
        such as an agent's `response` or `drifting`.

    Returns
    -------
    Model
        With `simulate`, `log_likelihood`, `latents` and `to_pymc`. Printing it shows its parameters.

    Examples
    --------
    >>> model = tw.model("q-learning", fixed={"forgetting": 0}, priors={"alpha": "Beta(2, 2)"})
    """
    if isinstance(which, Model):
        return which.with_settings(**settings) if settings else which
    kind = model_class(which) if isinstance(which, str) else which
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise InputError(f"{which!r} is no model. Give a name, such as 'recu', or a subclass of trialwise.Agent.")
    return complete(kind)(**settings)


def describe(model: Model) -> dict[str, Any]:
    """How a saved fit records its model. `own` marks one that needs the user's code to be built again."""
    settings, saved = model.settings(), {}
    for name, value in settings.items():
        # An option that is code, such as a class, is left for the user's model to supply again.
        with contextlib.suppress(TypeError, AttributeError):
            saved[name] = json.loads(json.dumps(value, default=lambda array: array.tolist()))
    record: dict[str, Any] = {"name": model.name, "settings": saved}
    built_in_class = model.name in MODELS and type(model) is built_in(model.name)
    if not built_in_class or len(saved) < len(settings):
        record["own"] = True
    if "response" in settings.keys() - saved.keys():
        record["own_response"] = settings["response"].__name__
        record["own_learner"] = not built_in_class
    return record


def restore(record: dict[str, Any], code: Any = None) -> Model:
    """The model of a saved fit. Only `code`, which the user gives, may run a file; without it theirs is `Absent`."""
    if code is None and record.get("own"):
        return Absent(record["name"], record["settings"], record.get("own_response"))
    if code is None:
        return built_in(record["name"])(**record["settings"])
    if "own_response" in record:
        return _with_own_response(record, code)
    return model(code, **record["settings"])


def _with_own_response(record: dict[str, Any], code: Any) -> Model:
    """`code` is the whole model, the response's class, or a file that holds whichever parts are the user's."""
    from trialwise.models.responses.base import Response

    learner = code
    settings = dict(record["settings"])
    wanted = record["own_response"]
    if isinstance(code, str) and names_file(code):
        file = OwnFile(code)
        named_response = file.name in file.subclasses(Response)
        settings["response"] = file.pick(Response, file.name if named_response else wanted)
        learner = file.pick(Model, "" if named_response else file.name) if record["own_learner"] else record["name"]
    elif isinstance(code, type) and issubclass(code, Response) and not record["own_learner"]:
        settings["response"] = code
        learner = record["name"]
    restored = model(learner, **settings)
    if not isinstance(restored.options.get("response"), type):
        raise InputError(
            f"this fit has your own response {wanted}, which the model given lacks. "
            f'Pass model="their_file.py:{wanted}", or model=tw.model(..., response={wanted}).'
        )
    return restored


def agents_for(trials: Trials) -> list[str]:
    """The agents whose columns this table has, under their default settings. Their cells are not checked."""
    rewards = pd.unique(trials.reward[~np.isnan(trials.reward)])
    return [name for name in AGENTS if _takes(built_in(name)(), trials, len(rewards))]


def suited(trials: Trials) -> str:
    """A sentence that names the agents that can take this table."""
    return f"Models that fit this table: {', '.join(agents_for(trials))}."


def _takes(agent: Any, trials: Trials, reward_levels: int) -> bool:
    if agent.has_choice and not trials.arms:
        return False
    if agent.needs_rewards and not reward_levels:
        return False
    if agent.binary_rewards and reward_levels > 2:
        return False
    if agent.has_choice and (agent.two_arms or agent.responses[0].two_arms) and len(trials.arms) != 2:
        return False
    if not agent.suits(trials):
        return False
    return all(each.is_in(trials) or has_default(each) for each in agent.inputs().values())


def has_default(declared: Any) -> bool:
    """Whether a table may lack this input."""
    return getattr(declared, "default", None) is not None
