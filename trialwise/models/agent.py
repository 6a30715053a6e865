"""An agent: how it starts, what it prefers and how it learns. Everything else is derived from those."""

import math
import uuid
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials, read_trials
from trialwise.errors import InputError, unknown
from trialwise.models import tasks
from trialwise.models.base import Latents, Model, as_list, checked
from trialwise.models.parameters import Draws, Parameter, Positive, Rate, Real, family_of, setting_for
from trialwise.models.play.state import State, Values
from trialwise.models.play.walks import Walk
from trialwise.models.priors import Prior
from trialwise.models.rewards import as_binary, reward_levels, reward_scale

if TYPE_CHECKING:
    from trialwise.models.play.player import Player
    from trialwise.recursion.likelihood import Likelihood

CHOICE_RULE = ("stickiness", "bias", "lapse")


class Agent(Model):
    """Declare parameters as class attributes, and write `start`, `preference` and `learn` in PyTensor arithmetic.

    Options. drifting: parameters that take a random walk on their link scale. mean_reverting: pull every walk back
    to zero. carry_over: keep the state between a subject's sessions. reward_scale: what rewards are divided by.
    """

    defaults = {"drifting": (), "mean_reverting": False, "carry_over": False, "reward_scale": None}
    observed_name = "choice"
    binary_rewards: bool = False  # the agent sees 1 for the larger of two reward levels, else 0
    for_points: str = ""  # the model that does such an agent's job where rewards have any size
    two_arms: bool = False
    needs_rewards: bool = True
    drifts: tuple[str, ...] = ()  # parameters that drift whatever the options
    drift_names: dict[str, str] = {}  # where a step's sd is not called drift_<parameter>

    stickiness = Real("pull toward the last choice")
    bias = Real("pull toward an arm, against the first")
    lapse = Rate("share of choices made at random", "LogitNormal(-3, 1.2)", fixed=0.0)

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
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
        self._instance = None if type(self).__module__.startswith("trialwise.") else uuid.uuid4().hex
        self.parameters()

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        return super().default_options() | ({"reward_levels": None} if cls.binary_rewards else {})

    # What an agent writes.

    def start(self, p: Values) -> State:
        return State()

    @abstractmethod
    def preference(self, state: State, p: Values) -> Any:
        """One value an arm. A mixture gives one such row for each of its components."""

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
        """Further inputs, seen as `p.NAME`: a number, one value a row, or (rows, arms).

        In simulation, the entries of one named `outcomes` that are not NaN become what the task's arms paid.
        """
        return {}

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        """The class attributes. Elements named `weight[1]`, `weight[2]`, ... reach the step as one vector."""
        attributes = {name: value for base in type(self).__mro__[::-1] for name, value in vars(base).items()}
        return {name: value for name, value in attributes.items() if isinstance(value, Parameter)}

    # Parameters.

    def declared(self, trials: Trials | None) -> list[Parameter]:
        own = self.own_parameters(trials)
        names = sorted(own, key=lambda name: name in CHOICE_RULE)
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

    def sampled_paths(self, trials: Trials) -> dict[str, str]:
        return {walk.steps: walk.sd for walk in self.player(trials).sampled} if self.draws_latents(trials) else {}

    def _given(self, trials: Trials, given: Mapping[str, Any]) -> tuple[dict[str, Parameter], dict[str, np.ndarray]]:
        """The parameters when these values override the settings, and the values of those left free."""
        parameters, values = self.parameters(trials), {}
        for name in given.keys() - {*parameters, *map(family_of, parameters)}:
            raise unknown("parameter", name, parameters, self.name)
        for name, each in parameters.items():
            value = setting_for(name, given)
            siblings = [other for other in parameters if family_of(other) == family_of(name)]
            if name not in given and "[" in name and np.shape(value) == (len(siblings),):
                value = value[siblings.index(name)]
            if value is None and each.fixed is None and not each.follows and family_of(name) in CHOICE_RULE:
                value = 0.0
            if value is not None:
                values[name] = checked(each, value)
                absent = name.startswith(("drift", "lapse")) and not values[name].any()
                parameters[name] = replace(each, fixed=0.0 if absent else None, follows=None)
        missing = [n for n, each in parameters.items() if n not in values and each.fixed is None and not each.follows]
        if missing:
            raise InputError(f"{self.name} needs a value for {', '.join(missing)}. Pass each as a keyword.")
        return parameters, values

    # The table.

    def for_table(self, trials: Trials) -> Any:
        self.scored(trials)
        self._require_rewards(trials)
        if self.binary_rewards:
            fitted = self.with_settings(reward_levels=self.options["reward_levels"] or reward_levels(trials))
        else:
            fitted = self.with_settings(reward_scale=self.options["reward_scale"] or reward_scale(trials))
        fitted._instance = self._instance
        return fitted

    def _require_rewards(self, trials: Trials) -> None:
        if self.needs_rewards:
            trials.require_rewards(by=self.name)

    def rewards(self, trials: Trials) -> np.ndarray:
        """As the agent sees them."""
        if self.binary_rewards:
            return as_binary(trials, self.options["reward_levels"] or reward_levels(trials), self)
        return trials.reward / (self.options["reward_scale"] or reward_scale(trials))

    def scored(self, trials: Trials) -> np.ndarray:
        trials.require("choice", *["reward"] * self.needs_rewards, by=self.name)
        if len(trials.arms) < 2:
            raise InputError(f"{trials.source} shows fewer than two arms. Name them all with arms= (--arms).")
        if self.two_arms and len(trials.arms) > 2:
            from trialwise.models.registry import suited

            raise InputError(
                f"{self.name} is for two arms, and {trials.source} has {len(trials.arms)}. {suited(trials)}"
            )
        return (trials.choice >= 0) & ~trials.forced

    def observed(self, trials: Trials) -> np.ndarray:
        return trials.choice.astype(np.int64)

    def sequences(self, trials: Trials) -> Sequences:
        return trials.sequences(bool(self.options["carry_over"]))

    def code_identity(self) -> object:
        options = {name: value for name, value in self.options.items() if not name.startswith("reward_")}
        return type(self), self._instance, repr(options)

    def player(self, trials: Trials, parameters: Mapping[str, Parameter] | None = None) -> "Player":
        from trialwise.models.play.player import Player

        return Player(self, trials, parameters)

    # What is derived.

    def likelihood(self, trials: Trials, per_trial: Collection[str] = ()) -> "Likelihood":
        return self.player(trials).likelihood(per_trial)

    def pointwise(self, trials: Trials, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        from trialwise.models.play import scoring

        return scoring.pointwise(self.player(trials), draws)

    def choice_probabilities(self, trials: Trials, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of rows with each arm's one-step-ahead probability, (rows, draws, arms). Misses are left out."""
        from trialwise.models.play import scoring

        return scoring.choice_probabilities(self.player(trials), draws)

    def predict(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        choices = np.full((len(trials), draws.count), -1)
        for rows, chances in self.choice_probabilities(trials, draws):
            choices[rows] = (chances[..., :-1].cumsum(axis=-1) < rng.random((len(rows), draws.count, 1))).sum(axis=-1)
        return choices

    def latent_draws(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> Iterator[Latents]:
        from trialwise.models.play.latents import latent_draws

        return latent_draws(self.player(trials), draws, rng)

    def play(
        self, trials: Trials, draws: Draws, rng: np.random.Generator, task: tasks.Task | None = None
    ) -> dict[str, np.ndarray]:
        """Each draw plays the table's task, or this one: `choice` and `reward`, each (rows, draws)."""
        from trialwise.models.play.simulation import play

        return play(self.player(trials), tasks.on_table(task, trials), draws, rng)

    def replicate(
        self, trials: Trials, draws: Draws, rng: np.random.Generator, task: tasks.Task | None = None
    ) -> Iterator[Trials]:
        from trialwise.models.play.simulation import as_trials

        return as_trials(trials, self.play(trials, draws, rng, task))

    def _at(self, trials: Any, given: Mapping[str, Any]) -> tuple["Player", Draws]:
        trials = read_trials(trials)
        self._require_rewards(trials)
        parameters, values = self._given(trials, given)
        for name, value in values.items():
            if value.shape not in ((), (len(trials),)):
                raise InputError(
                    f"{name} has shape {value.shape}. Give a number, or one for each of {len(trials)} rows."
                )
        return self.player(trials, parameters), Draws.single(values)

    def log_likelihood(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """One-step-ahead, one value a row. Stickiness and bias are 0 unless given."""
        from trialwise.models.play import scoring

        player, draws = self._at(trials, parameters)
        result = np.zeros(len(player.trials))
        for rows, values in scoring.pointwise(player, draws):
            result[rows] = values[:, 0]
        return result

    def latents(self, trials: Any, /, **parameters: Any) -> pd.DataFrame:
        """One row a trial. What depends on a walk is its smoothed mean, with `_sd`, `_filtered` and `_filtered_sd`."""
        from trialwise.models.play.latents import expected_latents

        return expected_latents(*self._at(trials, parameters))

    def simulate(self, task: Any, /, subjects: int = 1, seed: Any = None, **parameters: Any) -> pd.DataFrame:
        """Agents play the task. A parameter is a number, one value a trial, or one a subject as (subjects, 1).

        The table also holds the true latents.
        """
        from trialwise.models.play.simulation import simulate

        task = task if isinstance(task, tasks.Task) else tasks.from_trials(task)
        resolved, values = self._given(task.design, parameters)
        return simulate(self.player(task.design, resolved), task, values, subjects, np.random.default_rng(seed))
