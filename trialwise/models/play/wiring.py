"""One trial of an agent as a `Step`: its three functions, the choice rule and its walks, put together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from trialwise.errors import InputError
from trialwise.models.parameters import family_of
from trialwise.models.play import choice, walks
from trialwise.models.play.state import State, Values
from trialwise.models.play.walks import Mode, Walk
from trialwise.models.priors import Link
from trialwise.recursion import expression as ex
from trialwise.recursion.derivatives import push_forward
from trialwise.recursion.expression import ONE, ZERO, Expr, symbol
from trialwise.recursion.lowering import expressions, trace
from trialwise.recursion.step import Step

if TYPE_CHECKING:
    from trialwise.models.agent import Agent

CHOICE, REWARD, SCORED, TAUGHT, LAST_CHOICE = "the choice", "the reward", "is scored", "is taught", "last choice"
LOG_LIKELIHOOD = "log likelihood"
FIRST_TASK_STREAM = 256


@dataclass(frozen=True)
class Shape:
    """All that the compiled step depends on, beyond the agent's own code and options."""

    arms: int
    sources: tuple[tuple[str, str | float], ...]  # each parameter: its own name, the one it follows, or a constant
    walks: tuple[tuple[Walk, Link], ...]
    columns: tuple[tuple[str, tuple[int, ...]], ...]


def flag(name: str) -> Expr:
    """An input known to be 0 or 1, so that multiplying by it becomes a mask."""
    return ex.less(0, symbol(name))


def symbols(name: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.array([symbol(f"{name} {index}") for index in range(int(np.prod(shape)))], dtype=object).reshape(shape)


class Trial:
    def __init__(self, agent: "Agent", shape: Shape, modes: Mapping[str, Mode]) -> None:
        self.agent, self.arms, self.modes = agent, shape.arms, modes
        self.walks = [walk for walk, _ in shape.walks]
        self.integrated = [walk for walk in self.walks if modes[walk.parameter] == "integrated"]
        self.columns = {name: symbols(f"column {name}", size) for name, size in shape.columns}
        self.values = _parameter_values(shape, drifted=True)
        self.start = self._call(lambda _, p: vars(agent.start(p) or State()), {}, _parameter_values(shape, False))
        if self.start and all(
            getattr(type(agent), each).__qualname__.startswith("Agent.") for each in ("learn", "reweigh")
        ):
            raise InputError(f"{agent.name}: nothing changes its state. Define learn(self, state, p, chosen, reward).")
        self._settle_shapes()
        preference = self._call(lambda state, p: {"": agent.preference(state, p)})[""]
        if preference.ndim > 2 or preference.shape[-1:] != (self.arms,):
            raise InputError(f"{agent.name}: preference must give one value an arm, not shape {preference.shape}.")
        bias = [value for name, value in self.values.items() if family_of(name) == "bias"]
        last, stickiness = symbol(LAST_CHOICE), self.values["stickiness"]
        self.logits = [choice.logits(row, last, stickiness, bias) for row in np.atleast_2d(preference)]
        self.mixture = self._call(lambda s, p: {"": agent.mixture(s, p)})[""] if preference.ndim == 2 else None

    def _call(
        self, function: Callable[..., Any], state: Any = None, values: Any = None, **extra: Any
    ) -> dict[str, Any]:
        families: dict[str, Any] = {}
        for name, value in (values or self.values).items():
            families[family_of(name)] = [*families.get(family_of(name), []), value] if "[" in name else value

        def call(state: dict[str, Any], values: dict[str, Any], extra: dict[str, Any]) -> Any:
            return function(State(**state), Values(arms=self.arms, **values), **extra)

        return trace(call, self.state if state is None else state, families | self.columns, extra)

    def _learn(self, state: Any, chosen: Any, reward: Expr) -> dict[str, np.ndarray]:
        def learn(state: State, p: Values, **trial: Any) -> dict[str, Any]:
            return vars(self.agent.learn(state, p, trial["chosen"], trial["reward"]) or state)

        learned = self._call(learn, state, chosen=chosen, reward=reward)
        for name in learned.keys() - state.keys():
            raise InputError(f"{self.agent.name}: learn returns {name!r}, which start does not. Give it a start.")
        return state | learned

    def _settle_shapes(self) -> None:
        """A number that learning turns into one value an arm starts as that number for every arm."""
        for _ in range(len(self.start) + 1):
            self.state = {name: symbols(f"state {name}", value.shape) for name, value in self.start.items()}
            self.learned = self._learn(self.state, symbols("chosen", (self.arms,)), symbol(REWARD))
            grown = {name: value.shape for name, value in self.learned.items() if value.shape != self.start[name].shape}
            for name, shape in grown.items():
                if self.start[name].ndim:
                    raise InputError(
                        f"{self.agent.name}: {name} starts with shape {self.start[name].shape}, then has {shape}."
                    )
                self.start[name] = np.broadcast_to(self.start[name], shape)
            if not grown:
                return

    def linear_walks(self) -> list[Walk]:
        """The walks that can be integrated out: they move the logits in proportion, and nothing else."""
        remembered = ex.symbols_in(each for value in self.learned.values() for each in value.flat)
        chosen: list[Walk] = []
        for walk in self.walks if self.mixture is None else ():
            slopes = push_forward(self.logits[0], symbol(walk.value))
            others = remembered | ex.symbols_in([*slopes, self.values["lapse"]])
            linear = set(slopes) != {ZERO} and not others & {each.value for each in [*chosen, walk]}
            if linear and (self.arms == 2 or not chosen):
                chosen.append(walk)
        return chosen

    def slopes(self, chosen: Expr) -> np.ndarray:
        """The derivative of each other arm's lead by each integrated walk."""
        by_walk = [push_forward(self.logits[0], symbol(walk.value)) for walk in self.integrated]
        return np.array([choice.leads(each, chosen) for each in by_walk])

    def probabilities(self, chosen: Expr) -> np.ndarray:
        """Of this choice under each component of a mixture, times that component's weight; walks at their values."""
        each = [choice.probability(choice.leads(row, chosen), self.values["lapse"]) for row in self.logits]
        return np.array(each) * (1 if self.mixture is None else self.mixture)

    def arm_probabilities(self) -> np.ndarray:
        """Of each arm, with the walks at their values."""
        each = np.array([choice.all_probabilities(row, self.values["lapse"]) for row in self.logits])
        return each[0] if self.mixture is None else self.mixture @ each

    def score(self, chosen: Expr) -> tuple[Expr, dict[str, Expr]]:
        """The log probability of a choice, and the integrated walks' moments after it."""
        if self.mixture is not None:
            return ex.log(self.probabilities(chosen).sum()), {}
        lead, lapse = choice.leads(self.logits[0], chosen), self.values["lapse"]
        if self.integrated:
            return walks.condition(self.integrated, lead, self.slopes(chosen), lapse, flag(SCORED))
        return choice.log_probability(lead, lapse), {}

    def keep(self, walk: Walk) -> Expr:
        return 1 - self.values[walk.reversion] if walk.reversion else ONE

    def step(self, chosen: Expr, reward: Expr, outputs: Callable[[Expr, dict[str, Expr]], dict[str, Expr]]) -> Step:
        """`outputs` is given the log-likelihood and the integrated walks' moments after the choice."""
        log_probability, moments = self.score(chosen)
        state = self.state
        if self.mixture is not None:
            joint = self.probabilities(chosen)
            posterior = self.mixture + (joint / joint.sum() - self.mixture) * flag(SCORED)
            state = state | self._call(lambda s, p, w: vars(self.agent.reweigh(s, p, w)), w=posterior)
        taught = [flag(TAUGHT) * each for each in choice.one_hot(chosen, self.arms)]
        learned = self._learn(state, taught, reward)
        start, following = {LAST_CHOICE: -ONE}, {LAST_CHOICE: chosen}
        for name, places in self.state.items():
            for place, first, then in zip(places.flat, self.start[name].flat, learned[name].flat, strict=True):
                start[place.detail], following[place.detail] = first, then
        if self.integrated:
            sds = [self.values[walk.sd] for walk in self.integrated]
            following |= walks.diffuse(self.integrated, moments, list(map(self.keep, self.integrated)), sds)
        for stream, walk in enumerate(self.walks):
            if (mode := self.modes[walk.parameter]) in ("steps", "random"):
                change = symbol(walk.steps) if mode == "steps" else self.values[walk.sd] * walks.normal(stream)
                following[walk.value] = self.keep(walk) * symbol(walk.value) + change
        named = outputs(flag(SCORED) * log_probability, moments)
        return Step(dict.fromkeys(following, ZERO) | start, following, named).keeping(named)

    def latents(self, labels: Sequence[str]) -> dict[str, Expr]:
        """The agent's report, its drifting parameters and its choice probabilities, before this trial's outcome."""
        reported = self._call(lambda state, p: dict(self.agent.report(state, p)))
        named: dict[str, Expr] = {}
        for name, value in reported.items():
            suffixes = (
                [""]
                if not value.ndim
                else [f"_{each}" for each in (labels if value.shape == (self.arms,) else range(value.size))]
            )
            named |= {name + suffix: each for suffix, each in zip(suffixes, value.flat, strict=True)}
        named |= {walk.parameter: self.values[walk.parameter] for walk in self.walks}
        for label, chance in list(zip(labels, self.arm_probabilities(), strict=True))[self.arms == 2 :]:
            named[f"choice_probability_{label}"] = chance
        return named

    def simulation(self, labels: Sequence[str], baited: bool, points: bool) -> Step:
        """The agent chooses, unless the trial is forced, and the task pays."""
        offered, stream = symbols("offer", (self.arms,)), FIRST_TASK_STREAM
        waiting = symbols("bait", (self.arms,)) if baited else expressions(np.zeros(self.arms))
        if points:
            paid = [offered[arm] + symbol("payoff noise") * walks.normal(stream + 1 + arm) for arm in range(self.arms)]
            seen = [each / symbol("reward scale") for each in paid]
        else:
            drawn = [ex.less(walks.uniform(stream + 1 + arm), offered[arm]) for arm in range(self.arms)]
            paid = [ex.maximum(new, old) for new, old in zip(drawn, waiting, strict=True)]
            seen = [ex.select(each, symbol("high reward"), symbol("low reward")) for each in paid]
        if "outcomes" in self.columns:
            shown = zip(self.columns["outcomes"], seen, strict=True)
            self.columns["outcomes"] = np.array([ex.select(ex.equal(old, old), new, old) for old, new in shown])
        cumulative = np.cumsum(self.arm_probabilities()[:-1])
        free = sum((ex.less(each, walks.uniform(stream)) for each in cumulative), ZERO)
        chosen = ex.select(flag(SCORED), free, symbol(CHOICE))
        taken = np.array(choice.one_hot(chosen, self.arms))
        payouts = paid if points else [ex.select(each, symbol("high payout"), symbol("low payout")) for each in paid]
        outputs = {CHOICE: chosen, REWARD: taken @ payouts, **self.latents(labels)}
        outputs |= {f"paid {arm}": each for arm, each in enumerate(payouts)}
        step = self.step(chosen, flag(TAUGHT) * (taken @ seen), lambda *_: outputs)
        left = {place.detail: (1 - taken[arm]) * paid[arm] for arm, place in enumerate(waiting) if baited}
        return Step({**step.start, **dict.fromkeys(left, ZERO)}, {**step.following, **left}, outputs)


def _parameter_values(shape: Shape, drifted: bool) -> dict[str, Expr]:
    sources, links = dict(shape.sources), {walk.parameter: (walk, link) for walk, link in shape.walks if drifted}

    def value(name: str) -> Expr:
        source = sources[name]
        base = ex.wrap(source) if isinstance(source, float) else symbol(name) if source == name else value(source)
        if name not in links:
            return base
        walk, link = links[name]
        return link.inverse(link(base, ex) + symbol(walk.value), ex)

    return {name: value(name) for name in sources}
