import itertools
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
from trialwise.models.inputs import Input, Played
from trialwise.models.learners import mixture_states
from trialwise.models.learners.baselines import BiasedCoin
from trialwise.models.learners.mixture_parts import entries_of, linear_weights, make_parts, own_options
from trialwise.models.learners.outcomes import SeesOutcomes
from trialwise.models.responses.base import CHOICE_RULE
from trialwise.models.stage import Stage
from trialwise.models.state import State, Values, prefixed, unprefixed
from trialwise.models.statistics import Statistic
from trialwise.models.tasks import Task
from trialwise.parameters.declarations import Draws, Parameter, Positive, Real, family_of

WEIGHT_SD = 5.0
VALUE_LATENTS = ("chosen_value", "unchosen_value", "prediction_error")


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
        "drifts there is only the second. two-step and psychometric have each of their own weights once a state. "
        "chosen_value and prediction_error are those of the first agent that has values."
    )
    defaults = {"agents": ("q-learning", "choice-kernel"), "states": 2, "reward_levels": None}

    def __init__(self, **settings: Any) -> None:
        self.parts = make_parts(self.default_options() | settings)
        parts = self.parts.values()
        self.binary_rewards = any(part.binary_rewards for part in parts)
        self.needs_rewards = any(part.needs_rewards for part in parts)
        self.learns_when_missed = any(part.learns_when_missed for part in parts)
        self.bandit_checks = all(part.bandit_checks for part in parts)
        # The task and any second choice are those of the agent that asks most of the table.
        self.leader = max(self.parts, key=lambda label: _demands(self.parts[label]))
        leader = self.parts[self.leader]
        self.usual_task = leader.usual_task
        scales = [settings.get("reward_scale"), *(part.options["reward_scale"] for part in parts if part.needs_rewards)]
        settings["reward_scale"] = next((each for each in scales if each is not None), None)
        if len(leader.stages) > 1:
            self.stages = Stage(learn=None), replace(leader.stages[1], preference="second_preference")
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
            if isinstance(part, BiasedCoin):
                arms = [f",{arm}" for arm in trials.arms[1:]] if trials and len(trials.arms) > 2 else [""]
                own |= {f"{label}_weight[{z}{arm}]": Real(f"bias in state {z}") for z in self.states for arm in arms}
                shared["bias"] = replace(shared["bias"], fixed=0.0)
            else:
                own |= prefixed(label, self._of_part(label, trials))
        for z, j in itertools.permutations(self.states, 2):
            own[f"switch_odds[{z},{j}]"] = Positive(f"odds of moving from state {z} to {j}", "LogNormal(-3.5, 1)")
        for z in self.states:
            own[f"start_weight[{z}]"] = Positive(f"relative chance of starting in {z}", "LogNormal(0, 1)", fixed=1.0)
        return own | shared

    def _of_part(self, label: str, trials: Trials | None) -> dict[str, Parameter]:
        """An agent's weights in each state, then its other parameters."""
        part = self.parts[label]
        inner = {name: each for name, each in part.own_parameters(trials).items() if family_of(name) not in CHOICE_RULE}
        linear = {name: inner.pop(name) for name in list(inner) if family_of(name) in linear_weights(part)}
        if "weight" in map(family_of, inner):
            raise InputError(f"{self.name}: {label}_weight is the mixture's. Rename {part.name}'s own weight.")
        held = {name: value for name, value in part.unit_scale.items() if name in inner and not linear}
        own = {}
        for z in self.states:
            for name, each in linear.items():
                own[mixture_states.in_state(name, z)] = replace(each, meaning=f"{each.meaning}, in state {z}")
            if not linear:
                # Where no parameter is known to scale the agent's preference, its first weight sets the scale.
                fixed = 1.0 if z == 1 and inner and not held else None
                meaning = f"weight of {part.name} in state {z}"
                own[f"weight[{z}]"] = Real(meaning, f"Normal(0, {WEIGHT_SD})", fixed=fixed)
        for name, each in inner.items():
            follows = each.follows and f"{label}_{each.follows}"
            own[name] = replace(each, fixed=held.get(name, each.fixed), follows=follows)
        return own

    def own_inputs(self) -> dict[str, Input]:
        theirs = {name: each for part in self.parts.values() for name, each in part.own_inputs().items()}
        return theirs | super().own_inputs()

    # The step.

    def start(self, p: Values) -> State:
        starts = self._of_parts(State(), p, lambda part, _, values: vars(part.start(values)))
        return State(hidden=p.start_weight / p.start_weight.sum(), **starts)

    def preference(self, state: State, p: Values) -> Any:
        total = pt.zeros((len(self.states), p.arms))
        for label, part in self.parts.items():
            if linear_weights(part):
                total += pt.stack([self._in_state(z, label, state, p) for z in self.states])
                continue
            weight = getattr(p, f"{label}_weight").reshape((len(self.states), -1))
            if isinstance(part, BiasedCoin):
                total = total[:, 1:].inc(weight)
            else:
                total += weight * part.preference(*self._seen_by(label, state, p))
        return pt.specify_shape(total, (len(self.states), p.arms))

    def _in_state(self, z: int, label: str, state: State, p: Values) -> Any:
        """The preference of an agent whose own weights differ by state."""
        part = self.parts[label]
        own_state, values = self._seen_by(label, state, p)
        weights = {name: getattr(values, name).reshape((len(self.states), -1))[z - 1] for name in linear_weights(part)}
        return part.preference(own_state, Values(**vars(values) | weights))

    def second_preference(self, state: State, p: Values) -> Any:
        leader = self.parts[self.leader]
        return getattr(leader, leader.stages[1].preference)(*self._seen_by(self.leader, state, p))

    def mixture(self, state: State, p: Values) -> Any:
        return state.hidden

    def reweigh(self, state: State, p: Values, posterior: Any) -> State:
        odds = pt.eye(len(self.states))
        if len(self.states) > 1:
            odds = odds[np.nonzero(1 - np.eye(len(self.states)))].set(p.switch_odds)
        return State(hidden=posterior @ (odds / odds.sum(axis=1, keepdims=True)))

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        def learned(part: Agent, before: State, values: Values) -> dict[str, Any]:
            after = vars(part.learn(before, values, self._chosen_by(part, p, chosen), reward))
            if part.learns_when_missed or not self.learns_when_missed:
                return after
            return {name: pt.switch(p.responded, value, getattr(before, name)) for name, value in after.items()}

        return State(**self._of_parts(state, p, learned))

    def _chosen_by(self, part: Agent, p: Values, chosen: Any) -> Any:
        """An agent of one stage credits the first choice with the reward that followed the second."""
        return chosen if len(part.stages) == len(self.stages) else p.choice * chosen.sum()

    def _valuer(self, state: State, p: Values) -> str | None:
        """The agent whose values stand for the mixture's: the first that has any, among those that see its choice."""
        for label, part in self.parts.items():
            has_values = _says_expectation(part) or "value" in vars(self._seen_by(label, state, p)[0])
            if has_values and len(part.stages) == len(self.stages):
                return label
        return None

    def expected_reward(self, state: State, p: Values) -> Any:
        label = self._valuer(state, p)
        if label is None:
            return p.each_arm(np.nan if self.needs_rewards else 0.0)
        part, (own_state, values) = self.parts[label], self._seen_by(label, state, p)
        return part.expected_reward(own_state, values) if _says_expectation(part) else own_state.value

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        own = self._of_parts(
            state, p, lambda part, *seen: part.report_outcome(*seen, self._chosen_by(part, p, chosen), reward)
        )
        label = self._valuer(state, p) or self.leader
        return {name: own.pop(f"{label}_{name}") for name in VALUE_LATENTS if f"{label}_{name}" in own} | own

    def report(self, state: State, p: Values) -> dict[str, Any]:
        predicted = {f"predicted_state_{z}": state.hidden[z - 1] for z in self.states}
        return predicted | self._of_parts(state, p, lambda part, *seen: part.report(*seen))

    def _seen_by(self, label: str, state: State, p: Values) -> tuple[State, Values]:
        return State(**unprefixed(label, vars(state))), Values(**unprefixed(label, vars(p)) | vars(p))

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
        theirs: dict[str, Any] = {}
        for part in self.parts.values():
            theirs |= {**part.table_constants(trials), **part.columns(trials)}
        responded = {"responded": trials.choice >= 0} if self.learns_when_missed else {}
        return theirs | responded | dict(super().columns(trials))

    def for_table(self, trials: Trials) -> Any:
        """What an agent with inputs takes from the table goes into its entry, so that a fit keeps it."""
        model = super().for_table(trials)
        entries = entries_of(self.options["agents"])
        for entry, part in zip(entries, self.parts.values(), strict=True):
            if part.own_inputs():
                settled = part.for_table(trials).options
                entry |= {name: settled[name] for name in sorted(own_options(type(part))) if settled[name] is not None}
            elif part.needs_rewards and part.options["reward_scale"]:
                part.with_settings(reward_scale=self.options["reward_scale"]).for_table(trials)  # may refuse the unit
        return model.settled(agents=entries) if self.own_inputs() else model

    def task_of(self, trials: Trials) -> Task:
        leader = self.parts[self.leader]
        return leader.task_of(trials) if _has_own_task(leader) else super().task_of(trials)

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        theirs = (each for part in self.parts.values() for each in part.statistics(trials, played))
        yield from {each.name: each for each in (*super().statistics(trials, played), *theirs)}.values()

    def code_identity(self) -> object:
        return super().code_identity(), *(part.code_identity() for part in self.parts.values())

    def starting_values(self, trials: Trials, rng: np.random.Generator) -> dict[str, float]:
        """States that start alike stay alike, and an agent of no weight has no gradient."""
        return {
            name: rng.uniform(1, 4) / mixture_states.state_of(name) * each.prior.scale / WEIGHT_SD
            for name, each in self.free_parameters(trials).items()
            if family_of(name) in self._weights() and not name.startswith("biased_coin")
        }

    def _weights(self) -> list[str]:
        return [f"{label}_{name}" for label, part in self.parts.items() for name in linear_weights(part) or ["weight"]]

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


def _has_own_task(part: Agent) -> bool:
    return type(part).task_of is not Agent.task_of


def _says_expectation(part: Agent) -> bool:
    return type(part).expected_reward is not Agent.expected_reward


def _demands(part: Agent) -> tuple[int, ...]:
    return len(part.stages), part.needs_rewards and _has_own_task(part), _has_own_task(part), len(part.own_inputs())
