import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError, whole_number
from trialwise.models.agent import Agent
from trialwise.models.base import Latents
from trialwise.models.learners import mixture_states
from trialwise.models.learners.baselines import BiasedCoin
from trialwise.models.learners.options import listed
from trialwise.models.learners.outcomes import SeesOutcomes
from trialwise.models.registry import built_in
from trialwise.models.responses.base import CHOICE_RULE
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Draws, Parameter, Positive, Real, family_of

MOST_AGENTS = 8


class AgentMixture(SeesOutcomes):
    """A hidden state switches among weightings of several agents, all of which learn on every trial."""

    name = "agent-mixture"
    equations = """
        in state z:  preference = Σ over agents of AGENT_weight[z]·(that agent's preference)
        P(choice) = Σ over z of P(z | the choices so far)·P(choice | z)
        the state moves from z to j with odds switch_odds[z,j] against staying
    """
    source = "Venditto, Miller, Brody & Daw (2024), eLife 13:RP97612"
    conventions = (
        'agents holds names, or entries such as {"model": "kalman", "rule": "ucb"}. An agent\'s parameters carry its '
        "name, and the one that scales its preference is held fixed, since the weights do that. Stickiness, bias and "
        "lapse are shared by the states; biased-coin gives each state its own bias. If one agent needs two reward "
        "levels, all see 0/1. States are numbered by the first agent's weight, largest first. The latent "
        "state_z is P(z) given the whole sequence, and predicted_state_z given the earlier trials; where a parameter "
        "drifts there is only the second."
    )
    defaults = {"agents": ("q-learning", "choice-kernel"), "states": 2, "reward_levels": None}

    def __init__(self, **settings: Any) -> None:
        self.parts = _parts((self.default_options() | settings)["agents"])
        self.binary_rewards = any(part.binary_rewards for part in self.parts.values())
        self.needs_rewards = any(part.needs_rewards for part in self.parts.values())
        self.drifts = tuple(f"{label}_{name}" for label, part in self.parts.items() for name in part.drifts)
        self.drift_names = {
            f"{label}_{name}": f"{label}_{sd}"
            for label, part in self.parts.items()
            for name, sd in part.drift_names.items()
        }
        self.option_axes = {"hidden": None} | {
            f"{label}_{name}": axis for label, part in self.parts.items() for name, axis in part.option_axes.items()
        }
        super().__init__(**settings)

    @property
    def states(self) -> range:
        return range(1, whole_number(f"{self.name}: states", self.options["states"], 1, 6) + 1)

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        own: dict[str, Parameter] = {}
        shared = super().own_parameters(trials)
        for label, part in self.parts.items():
            inner = {name: each for name, each in part.own_parameters(trials).items() if name not in CHOICE_RULE}
            if "weight" in map(family_of, inner):
                raise InputError(f"{self.name}: {label}_weight is the mixture's. Rename {part.name}'s own weight.")
            held = {name: value for name, value in part.unit_scale.items() if name in inner}
            if isinstance(part, BiasedCoin):
                arms = [f",{arm}" for arm in trials.arms[1:]] if trials and len(trials.arms) > 2 else [""]
                own |= {f"{label}_weight[{z}{arm}]": Real(f"bias in state {z}") for z in self.states for arm in arms}
                shared["bias"] = replace(shared["bias"], fixed=0.0)
                continue
            for z in self.states:
                # Where no parameter is known to scale the agent's preference, its first weight sets the scale.
                fixed = 1.0 if z == 1 and inner and not held else None
                own[f"{label}_weight[{z}]"] = Real(f"weight of {part.name} in state {z}", "Normal(0, 5)", fixed=fixed)
            for name, each in inner.items():
                follows = each.follows and f"{label}_{each.follows}"
                own[f"{label}_{name}"] = replace(each, fixed=held.get(name, each.fixed), follows=follows)
        for z, j in itertools.permutations(self.states, 2):
            own[f"switch_odds[{z},{j}]"] = Positive(f"odds of moving from state {z} to {j}", "LogNormal(-3.5, 1)")
        for z in self.states:
            own[f"start_weight[{z}]"] = Positive(f"relative chance of starting in {z}", "LogNormal(0, 1)", fixed=1.0)
        return own | shared

    # The step.

    def start(self, p: Values) -> State:
        starts = self._of_parts(State(), p, lambda part, _, values: vars(part.start(values)))
        return State(hidden=p.start_weight / p.start_weight.sum(), **starts)

    def preference(self, state: State, p: Values) -> Any:
        total = pt.zeros((len(self.states), p.arms))
        for label, part in self.parts.items():
            weight = getattr(p, f"{label}_weight").reshape((len(self.states), -1))
            if isinstance(part, BiasedCoin):
                total = total[:, 1:].inc(weight)
            else:
                total += weight * part.preference(*self._seen_by(label, state, p))
        return pt.specify_shape(total, (len(self.states), p.arms))

    def mixture(self, state: State, p: Values) -> Any:
        return state.hidden

    def reweigh(self, state: State, p: Values, posterior: Any) -> State:
        odds = pt.eye(len(self.states))
        if len(self.states) > 1:
            odds = odds[np.nonzero(1 - np.eye(len(self.states)))].set(p.switch_odds)
        return State(hidden=posterior @ (odds / odds.sum(axis=1, keepdims=True)))

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return State(**self._of_parts(state, p, lambda part, *seen: vars(part.learn(*seen, chosen, reward))))

    def report(self, state: State, p: Values) -> dict[str, Any]:
        predicted = {f"predicted_state_{z}": state.hidden[z - 1] for z in self.states}
        return predicted | self._of_parts(state, p, lambda part, *seen: part.report(*seen))

    def _seen_by(self, label: str, state: State, p: Values) -> tuple[State, Values]:
        def own(record: Any) -> dict[str, Any]:
            return {name.removeprefix(f"{label}_"): value for name, value in vars(record).items()}

        return State(**own(state)), Values(**vars(p) | {n: v for n, v in own(p).items() if n not in vars(p)})

    def _of_parts(self, state: State, p: Values, ask: Any) -> dict[str, Any]:
        return {
            f"{label}_{name}": value
            for label, part in self.parts.items()
            for name, value in ask(part, *self._seen_by(label, state, p)).items()
        }

    # The table, and the fit.

    def scored(self, trials: Trials) -> np.ndarray:
        for part in self.parts.values():
            part.scored(trials)
        return super().scored(trials)

    def columns(self, trials: Trials) -> Mapping[str, Any]:
        theirs = {name: value for part in self.parts.values() for name, value in part.columns(trials).items()}
        return theirs | dict(super().columns(trials))

    def code_identity(self) -> object:
        return super().code_identity(), *(part.code_identity() for part in self.parts.values())

    def starting_values(self, trials: Trials, rng: np.random.Generator) -> dict[str, float]:
        """States that start alike stay alike, and an agent of no weight has no gradient."""
        names = [name for name in self.free_parameters(trials) if family_of(name) in self._weights()]
        return {
            name: rng.uniform(1, 4) / mixture_states.state_of(name)
            for name in names
            if not name.startswith("biased_coin")
        }

    def _weights(self) -> list[str]:
        return [f"{label}_weight" for label in self.parts]

    def relabelling(self, trials: Trials, centres: dict[str, np.ndarray]) -> np.ndarray | None:
        by_state = dict.fromkeys([*self._weights(), "start_weight"], 1) | {"switch_odds": 2}
        free = self.free_parameters(trials)
        weights = [name for name in self.parameters(trials) if family_of(name) in self._weights()]
        settings = [*self.fixed, *self.free, *self.priors, *self.formulas, *self.options["drifting"]]
        singled_out = any("[" in name and family_of(name) in by_state for name in settings)
        if singled_out or len(self.states) == 1 or not set(weights) <= free.keys():
            return None
        return mixture_states.relabelling({name: centres[name] for name in free}, by_state, self.states)

    def latent_draws(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> Iterator[Latents]:
        chunks, player = super().latent_draws(trials, draws, rng), self.player(trials)
        return chunks if player.walks else mixture_states.with_states(chunks, player, draws, self.states)

    def latents(self, trials: Any, /, **parameters: Any) -> pd.DataFrame:
        table = super().latents(trials, **parameters)
        player, draws = self._at(trials, parameters)
        if player.walks:
            return table
        predicted = {name: table[[name]].to_numpy() for name in table.filter(regex="^predicted_state_")}
        whole = Latents(np.arange(len(table)), predicted, {})
        (whole,) = mixture_states.with_states(iter([whole]), player, draws, self.states)
        for name, filtered in whole.filtered.items():
            table[name], table[f"{name}_filtered"] = whole.smoothed[name][:, 0], filtered[:, 0]
        return table


def _parts(entries: Any) -> dict[str, Agent]:
    """The agents, by their parameters' prefix. Text names only built-in models, so saved settings run no file."""
    parts: dict[str, Agent] = {}
    if not 1 <= len(listed(entries)) <= MOST_AGENTS:
        raise InputError(
            f"agent-mixture: agents must name 1 to {MOST_AGENTS} agents, such as q-learning,choice-kernel."
        )
    for entry in listed(entries):
        options = dict(entry) if isinstance(entry, Mapping) else {"model": entry}
        which = options.pop("model", "")
        kind = built_in(which) if isinstance(which, str) else which
        if not (isinstance(kind, type) and issubclass(kind, Agent)) or kind.mixture is not Agent.mixture:
            raise InputError(f"agent-mixture: {which!r} cannot be mixed. Give the name or class of a single agent.")
        for option in options.keys() - (kind.default_options().keys() - SeesOutcomes.default_options().keys()):
            raise InputError(f"agent-mixture: {kind.name} takes no {option!r} here. Give it to the mixture itself.")
        label = re.sub(r"\W", "_", kind.name).lower()
        while label in parts:
            label += "2"
        parts[label] = kind(**options)
        if not can_be_mixed(parts[label]):
            raise InputError(
                f"agent-mixture: {kind.name} cannot be mixed, as it reads the table in a way of its own. Mix agents "
                "that need only choices and rewards, such as q-learning."
            )
    return parts


def can_be_mixed(agent: Agent) -> bool:
    """The mixture reads the table for all its agents, so an agent's own way of doing that would be lost."""
    return (
        agent.bandit_checks
        and len(agent.stages) == 1
        and not agent.inputs()
        and not agent.runs_without_choice()
        and agent.options["reward_scale"] is None
        and type(agent).sequences is Agent.sequences
    )
