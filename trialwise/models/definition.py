"""A learner as it is declared: its parameters and inputs, what it prefers and how it learns."""

import math
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from trialwise.data import Trials
from trialwise.errors import InputError, unknown
from trialwise.models.base import Model
from trialwise.models.drift.declaring import Drift
from trialwise.models.drift.walks import Walk
from trialwise.models.given import as_list
from trialwise.models.inputs import LAST_TRIAL, Input, Label, Stimulus
from trialwise.models.responses import response_class
from trialwise.models.responses.base import CHOICE_RULE, Response
from trialwise.models.responses.signal import SIGNAL, Signal
from trialwise.models.stage import Stage
from trialwise.models.state import State, Values, attributes_of
from trialwise.parameters.declarations import Parameter

STIMULUS = "stimulus"
# Where the choice says "correct", an arm is no place, and a pull toward one would hand the agent the answer.
HELD_BY_ACCURACY = {"bias": 0.0, "start_point": 0.5}


class Definition(Model):
    """What the subclasses of `Agent` write, and the stages, inputs and parameters that follow from it."""

    defaults = {
        "response": "softmax",
        "drifting": (),
        "mean_reverting": False,
        "carry_over": False,
        "reward_scale": None,
        "inputs": None,
        "labels": None,
        SIGNAL: None,
    }
    stages: Sequence[Stage] = (Stage(),)
    observed_name = "choice"
    binary_rewards: bool = False  # the agent sees 1 for the larger of two reward levels, else 0
    for_points: str = ""  # the model that does such an agent's job where rewards have any size
    two_arms: bool = False
    needs_rewards: bool = True
    learns_when_missed: bool = False  # `learn` runs on a missed trial too, with `chosen` all 0
    bandit_checks: bool = True  # False where staying, runs and past wins say nothing, and `statistics` is the check
    usual_task: str = "blocks"  # the name in `tw.tasks` of what `trialwise simulate` plays
    # With options on offer, a state with an axis as long as the arms is kept by option. This names another, or None.
    option_axes: Mapping[str, int | None] = {}
    drifts: tuple[str, ...] = ()  # parameters that drift whatever the options
    drift_names: dict[str, str] = {}  # where a step's sd is not called drift_<parameter>

    def __init__(self, **settings: Any) -> None:
        kind = response_class(settings.get("response", self.default_options()["response"]))
        response = kind(**{name: settings.pop(name) for name in kind.defaults if name in settings})
        has_signal = settings.get(SIGNAL) is not None
        of_signal = {name: settings.pop(name) for name in Signal.defaults if name in settings}
        super().__init__(**settings)
        self.options |= response.options
        first, *later = self.stages
        self.takes_stimulus = False  # in the place of the choice
        if first.choice and not (first.response or response).has_choice:
            self.takes_stimulus = type(self).prediction is Definition.prediction
            method = first.preference if self.takes_stimulus else "prediction"
            self.stages = replace(first, choice=None, preference=method), *later
        self.has_choice = self.stages[0].choice is not None
        self.observed_name = "choice" if self.has_choice else "observed"  # type: ignore[misc]
        softmax = response_class("softmax")()
        self.responses: list[Response] = [
            stage.response or (softmax if number else response) for number, stage in enumerate(self.stages)
        ]
        self.signal = Signal(self.has_choice, self.needs_rewards, **of_signal) if has_signal else None
        if self.signal:
            self.responses.append(self.signal)  # after the stages' own
            self.options |= self.signal.options
        self.options["drifting"] = tuple(
            n.strip() for each in as_list(self.options["drifting"]) for n in each.split(",")
        )
        scale = self.options["reward_scale"]
        if scale is not None and not (isinstance(scale, int | float) and 0 < scale < math.inf):
            raise InputError(f"reward_scale must be a positive number, not {scale!r}.")
        for name in ("mean_reverting", "carry_over"):
            if self.options[name] not in (True, False):
                raise InputError(f"{name} must be true or false, not {self.options[name]!r}.")
        # A user's class may read globals that change between two uses, so only ours share traced steps.
        ours = all(type(each).__module__.startswith("trialwise.") for each in (self, *self.responses))
        self._instance = None if ours else uuid.uuid4().hex
        self.parameters()
        self._check_stages()

    def _check_stages(self) -> None:
        inputs, (first, *later) = self.inputs(), self.stages
        if first.choice not in ("choice", None) or (not first.choice and any(stage.choice for stage in later)):
            raise InputError(f"{self.name}: the first stage must be the table's choice, Stage('choice').")
        if not first.choice and not self.responses[0].measures():
            raise InputError(f"{self.name} makes no choice, so it needs a response such as response='normal'.")
        is_mixture = type(self).mixture is not Definition.mixture
        needs_arms = not self.bandit_checks or any(each.per_arm for each in inputs.values())
        if (is_mixture and not first.choice) or (needs_arms and self.takes_stimulus):
            raise InputError(
                f"{self.name} explains choices, and this response has none. Take a value learner such as q-learning, "
                "or another response."
            )
        for stage in later:
            if stage.choice and not isinstance(inputs.get(stage.choice), Label):
                raise InputError(f"{self.name}: declare the choice {stage.choice!r} as {stage.choice} = tw.Label(...).")
        for method in {name for stage in self.stages for name in (stage.preference, stage.learn) if name}:
            if not callable(getattr(self, method, None)):
                raise InputError(f"{self.name}: a stage names the method {method!r}. Define it.")
        moments = [*(stage.choice for stage in self.stages if stage.choice), LAST_TRIAL]
        for name, each in inputs.items():
            if each.after and each.after not in moments:
                raise unknown("choice for after=", each.after, moments, f"{self.name}, {name}")

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        return super().default_options() | ({"reward_levels": None} if cls.binary_rewards else {})

    @property
    def unit_scale(self) -> Mapping[str, float]:
        """The values at which the preference has no scale of its own, for where a mixture or a response gives one."""
        return {"beta": 1.0}

    # What an agent writes.

    def start(self, p: Values) -> State:
        return State()

    @abstractmethod
    def preference(self, state: State, p: Values) -> Any:
        """One value an arm. A mixture gives one such row for each of its components."""

    def prediction(self, state: State, p: Values) -> Any:
        """For a response that has no choice. Without it, that is the preference for the table's `stimulus`."""

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        """`chosen` is 1 for the chosen arm and 0 for the others, or all 0 where the reward is empty."""
        return State()

    def report(self, state: State, p: Values) -> Mapping[str, Any]:
        """The latents before the outcome, each a number or one value an arm."""
        return vars(state)

    def expected_reward(self, state: State, p: Values) -> Any:
        """What each arm is expected to pay, as `learn` sees rewards. It gives `chosen_value` and `prediction_error`.

        Without it, that is the state named `value`, or else the one state that follows a delta rule.
        """

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> Mapping[str, Any]:
        """Further latents, such as a learning rate, from the state before learning. An empty reward is NaN.

        They are reported as they are, and replace any of the same name. `p.reward_unit` turns a difference of rewards
        into the table's units.
        """
        return {}

    def mixture(self, state: State, p: Values) -> Any:
        """For a mixture: the probability of each component before the choice."""
        raise InputError(f"{self.name}: preference gives several rows, so the agent needs mixture and reweigh.")

    def reweigh(self, state: State, p: Values, posterior: Any) -> State:
        """For a mixture: update on the components' probabilities given the choice. It runs before `learn`."""
        return State()

    def columns(self, trials: Trials) -> Mapping[str, Any]:
        """Inputs that are computed, not declared, seen as `p.NAME`: a number, one value a row, or (rows, arms).

        In simulation, the entries of one named `outcomes` that are not NaN become what the task's arms paid.
        """
        return {}

    def from_table(self, trials: Trials, inputs: Mapping[str, Input]) -> Mapping[str, float]:
        """Values for options that the user left at None. A fit keeps them, and the step sees each as `p.NAME`."""
        return {}

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        """The class attributes. Elements named `weight[1]`, `weight[2]`, ... reach the step as one vector."""
        own: dict[str, Parameter] = {}
        for number, response in reversed(list(enumerate(self.responses))):
            theirs = response.own_parameters(trials)
            # Stickiness and bias bear on the first choice alone.
            unused = ("stickiness", "bias") if number or not self.has_choice else ()
            own |= {name: each for name, each in theirs.items() if name not in unused}
        declared = attributes_of(self, Parameter)
        return {
            name: each for name, each in (declared | own | declared).items() if name in own or name not in CHOICE_RULE
        }

    def own_inputs(self) -> dict[str, Input]:
        """The class attributes."""
        return attributes_of(self, Input)

    def runs_without_choice(self) -> bool:
        return not self.has_choice or self.learns_when_missed or self.responses[0].censors()

    # Stages and inputs.

    def learns(self) -> bool:
        methods = [*(stage.learn for stage in self.stages if stage.learn), "reweigh"]
        return any(getattr(type(self), name) is not getattr(Definition, name, None) for name in methods)

    def responded(self, first_stage: int = 0) -> list[str]:
        """The inputs that hold what the subject did from this stage on: later choices, and measures."""
        pairs = list(zip_longest((stage.choice for stage in self.stages), self.responses))[first_stage:]
        names = [name for choice, response in pairs for name in (choice, *response.measures())]
        return [name for name in names if name and name != "choice"]

    def unknown_before(self, stage: int) -> set[str]:
        """The inputs that a function which runs before this stage's response cannot see."""
        choices = {each.choice for each in self.stages[stage:] if each.choice}
        return {*self.responded(stage), *(name for name, each in self.inputs().items() if each.after in choices)}

    def inputs(self, trials: Trials | None = None) -> dict[str, Input]:
        """Every declared input under the user's settings, and with a table's own labels if one is given."""
        declared = self.own_inputs() | {name: each for own in self.responses for name, each in own.measures().items()}
        if self.takes_stimulus:
            declared[STIMULUS] = Stimulus("what was shown")
        sources, labels = self._by_input("inputs", declared), self._by_input("labels", declared)
        inputs = {}
        for name, each in declared.items():
            each = replace(each, name=name, source=sources.get(name, each.source))
            each = replace(each, on_every_row=True) if self.runs_without_choice() and not each.after else each
            if name in self.responded():
                each = replace(each, may_be_empty=True, on_every_row=not self.has_choice)
            each = replace(each, levels=tuple(labels[name])) if name in labels and isinstance(each, Label) else each
            inputs[name] = each if trials is None else each.settled(trials)
        return inputs

    def _by_input(self, option: str, declared: Mapping[str, Input]) -> Mapping[str, Any]:
        given = self.options[option] or {}
        if not isinstance(given, Mapping):
            raise InputError(f"{option} takes a value for each input by its name, as a dict; got {given!r}.")
        for name in given.keys() - declared.keys():
            raise unknown("input", name, declared, f"{self.name}, {option}")
        return given

    # Parameters.

    def _held(self, trials: Trials | None) -> Mapping[str, float]:
        """Parameters that this response or table gives no meaning to, with the values that they have unless freed."""
        if self.takes_stimulus:
            # The response has a scale of its own, and what is not shown does not fade.
            return {**self.unit_scale, "forgetting": 0.0}
        return HELD_BY_ACCURACY if trials is not None and trials.accuracy_coded else {}

    def declared(self, trials: Trials | None) -> list[Parameter]:
        own = self.own_parameters(trials)
        held = self._held(trials)
        for name, value in held.items():
            if name in own and own[name].fixed is None:
                own[name] = replace(own[name], fixed=value, follows=None)
        names = sorted(own, key=lambda name: CHOICE_RULE.index(name) if name in CHOICE_RULE else -1)
        for drift in self._drifts():
            if drift.parameter not in own:
                raise unknown("parameter", drift.parameter, own, f"{self.name}, drifting")
            own |= drift.parameters(own, self.priors.get(drift.parameter), self.options["mean_reverting"])
            if self.takes_stimulus and drift.parameter in held and not drift.asked:
                own[drift.sd] = replace(own[drift.sd], fixed=0.0)
        declared = []
        for name in dict.fromkeys([*names, *own]):
            several = name == "bias" and trials is not None and len(trials.arms) > 2
            elements = [f"bias[{arm}]" for arm in trials.arms[1:]] if trials and several else [name]
            declared += [replace(own[name], name=element) for element in elements]
        return declared

    def _drifts(self) -> Iterator[Drift]:
        asked = self.options["drifting"]
        for name in dict.fromkeys([*self.drifts, *asked]):
            yield Drift(name, self._sd_name(name), name in asked)

    def _sd_name(self, name: str) -> str:
        return self.drift_names.get(name, f"drift_{name}".replace("[", "_").replace("]", ""))

    def walks(self, parameters: Mapping[str, Parameter]) -> list[Walk]:
        return [walk for drift in self._drifts() for walk in drift.walks(parameters)]

    def draws_latents(self, trials: Trials) -> bool:
        return bool(self.walks(self.parameters(trials)))
