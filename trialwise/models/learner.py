"""A learner as it is declared: its parameters and inputs, what it prefers and how it learns."""

import math
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, unknown
from trialwise.models import tasks
from trialwise.models.base import Model, as_list
from trialwise.models.drift.walks import Walk
from trialwise.models.inputs import LAST_TRIAL, Input, Label, Played, Stimulus
from trialwise.models.offers import OFFERED, offered_options
from trialwise.models.registry import suited
from trialwise.models.responses import response_class
from trialwise.models.responses.base import CHOICE_RULE, Response
from trialwise.models.rewards import as_binary, reward_levels, reward_scale
from trialwise.models.stage import Stage
from trialwise.models.state import State, Values, attributes_of
from trialwise.models.statistics import Statistic
from trialwise.models.tasks.base import Replay
from trialwise.parameters.declarations import Parameter, Positive, Rate, family_of
from trialwise.parameters.priors import Prior

STIMULUS = "stimulus"
# Where the choice says "correct", an arm is no place, and a pull toward one would hand the agent the answer.
HELD_BY_ACCURACY = {"bias": 0.0, "start_point": 0.5}


class Learner(Model):
    """All that `Agent`'s subclasses write or may override. The engine in `play` knows an agent only through this."""

    defaults = {
        "response": "softmax",
        "drifting": (),
        "mean_reverting": False,
        "carry_over": False,
        "reward_scale": None,
        "inputs": None,
        "labels": None,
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
        super().__init__(**settings)
        self.options |= response.options
        first, *later = self.stages
        self.takes_stimulus = False  # in the place of the choice
        if first.choice and not (first.response or response).has_choice:
            self.takes_stimulus = type(self).prediction is Learner.prediction
            method = first.preference if self.takes_stimulus else "prediction"
            self.stages = replace(first, choice=None, preference=method), *later
        self.has_choice = self.stages[0].choice is not None
        self.observed_name = "choice" if self.has_choice else "observed"  # type: ignore[misc]
        softmax = response_class("softmax")()
        self.responses: list[Response] = [
            stage.response or (softmax if number else response) for number, stage in enumerate(self.stages)
        ]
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
        is_mixture = type(self).mixture is not Learner.mixture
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
        """The latents, each a number or one value an arm."""
        return vars(state)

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

    def happened(self, trials: Trials) -> np.ndarray:
        """The rows that the agent lives through. The others leave no trace."""
        return (trials.choice >= 0) | self.runs_without_choice()

    def runs_without_choice(self) -> bool:
        return not self.has_choice or self.learns_when_missed or self.responses[0].censors()

    def arms(self, trials: Trials) -> tuple[str, ...]:
        """The labels of what `p.arms` counts."""
        stimulus = self.inputs(trials)[STIMULUS] if self.takes_stimulus else None
        return tuple(stimulus.labels) if isinstance(stimulus, Label) else trials.arms if self.has_choice else ()

    def suits(self, trials: Trials) -> bool:
        """Whether to suggest this model for a table that has all its inputs."""
        return True

    def task_of(self, trials: Trials) -> tasks.Task:
        """The task that a table itself describes."""
        # The checks of a bandit look at rewards, even where the agent does not.
        unpaid = not self.needs_rewards and not ("reward" in trials.roles and self.bandit_checks)
        if unpaid or not self.has_choice:
            return Replay(trials, pays=not self.has_choice and "reward" in trials.roles)
        return tasks.from_trials(trials)

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        """For predictive checks, beside those of every agent. Each of `played` is (rows, players)."""
        terms = [term for formula in self.formulas_for(trials).values() for term in formula.common]
        named = {name for term in terms for component in term for name in component.covariates}
        columns = sorted(filter(trials.has, named))
        for response in self.responses:
            yield from response.statistics(trials, played)
            yield from response.statistics_by(trials, played, columns)

    # Stages and inputs.

    def learns(self) -> bool:
        methods = [*(stage.learn for stage in self.stages if stage.learn), "reweigh"]
        return any(getattr(type(self), name) is not getattr(Learner, name, None) for name in methods)

    def responded(self, first_stage: int = 0) -> list[str]:
        """The inputs that hold what the subject did from this stage on: later choices, and measures."""
        pairs = list(zip(self.stages, self.responses, strict=True))[first_stage:]
        names = [name for stage, response in pairs for name in (stage.choice, *response.measures())]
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

    def recorded(self, trials: Trials) -> dict[str, np.ndarray]:
        """The table in the form that a simulation gives: `choice`, `reward` and every declared input, by row."""
        recorded = {"choice": trials.choice, "reward": trials.reward}
        for each in self.inputs(trials).values():
            recorded |= each.recorded(trials, self.name)
        return recorded

    # Parameters.

    def _held(self, trials: Trials | None) -> Mapping[str, float]:
        """Parameters that this response or table gives no meaning to, with the values that they have unless freed."""
        if self.takes_stimulus:
            # The response has a scale of its own, and what is not shown does not fade.
            return {**getattr(self, "held_in_mixture", {"beta": 1.0}), "forgetting": 0.0}
        return HELD_BY_ACCURACY if trials is not None and trials.accuracy_coded else {}

    def declared(self, trials: Trials | None) -> list[Parameter]:
        own = self.own_parameters(trials)
        for name, value in self._held(trials).items():
            if name in own and own[name].fixed is None:
                own[name] = replace(own[name], fixed=value, follows=None)
        names = sorted(own, key=lambda name: CHOICE_RULE.index(name) if name in CHOICE_RULE else -1)
        drifting = dict.fromkeys([*self.drifts, *self.options["drifting"]])
        for name in drifting:
            if name not in own:
                raise unknown("parameter", name, own, f"{self.name}, drifting")
            sd = self._sd_name(name)
            scale = self.priors.get(name, own[name].prior).within(own[name].domain).scale
            default = Positive(f"sd of {name}'s step a trial", Prior.of("LogNormal", math.log(scale / 25), 1))
            own[sd] = own.get(sd, default)
            if name in self.options["drifting"] and own[sd].fixed == 0:
                own[sd] = replace(own[sd], fixed=None)
            if name in self.options["drifting"] and (own[name].fixed == 0 or own[name].follows):
                own[name] = replace(own[name], fixed=None, follows=None)
            if self.options["mean_reverting"] and own[sd].fixed != 0:
                own[sd.replace("drift", "reversion", 1)] = Rate(
                    f"share of {name}'s walk undone a trial", "LogitNormal(-3, 1)"
                )
        declared = []
        for name in dict.fromkeys([*names, *own]):
            several = name == "bias" and trials is not None and len(trials.arms) > 2
            elements = [f"bias[{arm}]" for arm in trials.arms[1:]] if trials and several else [name]
            declared += [replace(own[name], name=element) for element in elements]
        return declared

    def _sd_name(self, name: str) -> str:
        return self.drift_names.get(name, f"drift_{name}".replace("[", "_").replace("]", ""))

    def walks(self, parameters: Mapping[str, Parameter]) -> list[Walk]:
        walks = []
        for drifting in dict.fromkeys([*self.drifts, *self.options["drifting"]]):
            sd = self._sd_name(drifting)
            reversion = sd.replace("drift", "reversion", 1)
            names = [name for name in parameters if drifting in (name, family_of(name)) and parameters[sd].fixed != 0]
            walks += [Walk(name, sd, reversion if reversion in parameters else None) for name in names]
        return walks

    def draws_latents(self, trials: Trials) -> bool:
        return bool(self.walks(self.parameters(trials)))

    # The table.

    def for_table(self, trials: Trials) -> Any:
        self.scored(trials)
        self._require_rewards(trials)
        settled: dict[str, Any] = {"reward_scale": self.options["reward_scale"] or reward_scale(trials)}
        if self.binary_rewards:
            settled = {"reward_levels": self.options["reward_levels"] or reward_levels(trials)}
        labels = {name: each.labels for name, each in self.inputs(trials).items() if isinstance(each, Label)}
        return self.settled(**settled, **self.table_constants(trials), labels=labels or None)

    def table_constants(self, trials: Trials) -> dict[str, float]:
        """What the learner and its responses take from the table, unless an option already says."""
        inputs, constants = self.inputs(trials), {}
        for from_table in (self.from_table, *(response.from_table for response in self.responses)):
            for name, value in from_table(trials, inputs).items():
                constants[name] = float(value) if self.options.get(name) is None else self.options[name]
        return constants

    def settled(self, **settings: Any) -> Any:
        """With settings that come from the data, and so leave the code and its traced steps as they are."""
        model = self.with_settings(**settings)
        model._instance = self._instance
        return model

    def _require_rewards(self, trials: Trials) -> None:
        if self.needs_rewards and self.has_choice:
            trials.require_rewards(by=self.name)

    def rewards(self, trials: Trials) -> np.ndarray:
        """As the agent sees them."""
        if self.binary_rewards:
            return as_binary(trials, self.options["reward_levels"] or reward_levels(trials), self.name, self.for_points)
        return trials.reward / (self.options["reward_scale"] or reward_scale(trials))

    def scored(self, trials: Trials) -> np.ndarray:
        trials.require(*["choice"] * self.has_choice, *["reward"] * self.needs_rewards, by=self.name)
        if not self.has_choice:
            return self._measured(trials)
        if len(trials.arms) < 2:
            raise InputError(f"{trials.source} shows fewer than two arms. Name them all with arms= (--arms).")
        if self.two_arms and len(trials.arms) > 2:
            raise InputError(
                f"{self.name} is for two arms, and {trials.source} has {len(trials.arms)}. {suited(trials)}"
            )
        if self.responses[0].two_arms and len(trials.arms) > 2:
            raise InputError(
                f"{self.name}'s response is for two arms, and {trials.source} has {len(trials.arms)}. "
                + self.responses[0].for_more_arms
            )
        self._refuse_choices_with_no_first(trials)
        scored = ((trials.choice >= 0) | self.responses[0].censors()) & ~trials.forced
        options = self.offered(trials)
        # A lone option leaves nothing to choose, as on a forced trial.
        return scored if options is None else scored & ((options >= 0).sum(axis=1) > 1)

    def _refuse_choices_with_no_first(self, trials: Trials) -> None:
        for name in (stage.choice for stage in self.stages[1:] if stage.choice):
            later = self.inputs(trials)[name]
            if not later.is_in(trials):
                continue
            stray = (later.recorded(trials, self.name)[name] >= 0) & (trials.choice < 0)
            if stray.any():
                first = trials.roles["choice"]
                problem = f"is a second choice with no first. Fill in column {first!r}, or leave both empty."
                raise trials.origin.bad_cell(int(stray.argmax()), trials.column(later.columns(trials)[name]), problem)

    def offered(self, trials: Trials) -> np.ndarray | None:
        """A number for the option at each arm, (rows, arms), and -1 for none; or None, where arms are the options."""
        options = offered_options(trials) if self.has_choice and OFFERED not in self.own_inputs() else None
        if options is None:
            return None
        if any(stage.choice for stage in self.stages[1:]):
            raise InputError(
                f"{self.name} makes several choices a trial, and cannot keep its state by the options on offer in "
                f"{trials.source}. Let the choice column name the option, and give offered=False."
            )
        available = (options >= 0).sum(axis=1)
        partial = (available > 1) & (available < len(trials.arms))
        if partial.any() and not self.responses[0].reads_available:
            raise InputError(
                f"{trials.where(int(partial.argmax()))}: an arm is not available, and the response "
                f"{type(self.responses[0]).__name__} would give it some probability. Use response='softmax'."
            )
        return options

    def _measured(self, trials: Trials) -> np.ndarray:
        """The rows that have some measure; all of them in a task's table, which has none yet."""
        inputs, count = self.inputs(trials), len(self.arms(trials))
        if self.takes_stimulus and self.two_arms and count != 2:
            raise InputError(f"{self.name} is for two stimuli, and {trials.source} has {count}. Try q-learning.")
        measures = [inputs[name] for name in self.responded() if inputs[name].is_in(trials)]
        values = [column for each in measures for column in each.recorded(trials, self.name).values()]
        return ~np.isnan(values).all(axis=0) if values else np.ones(len(trials), bool)

    def observed_names(self) -> list[str]:
        """What is predicted, by its names in `recorded`."""
        return [*["choice"] * self.has_choice, *self.responded()]

    def observed(self, trials: Trials) -> np.ndarray:
        if not self.responded():
            return trials.choice.astype(np.int64)
        recorded = self.recorded(trials)
        return np.column_stack([recorded[name] for name in self.observed_names()]).astype(float)

    def observed_columns(self) -> list[str]:
        inputs = self.inputs()
        return [*["choice"] * self.has_choice, *(str(inputs[name].source or name) for name in self.responded())]

    def sequences(self, trials: Trials) -> Sequences:
        return trials.sequences(bool(self.options["carry_over"]))

    def code_identity(self) -> object:
        options = {name: value for name, value in self.options.items() if not name.startswith("reward_")}
        return type(self), self._instance, repr(options)
