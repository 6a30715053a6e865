"""One trial as a `Step`: the learner's stages, each stage's response, and the walks, put together."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import push_forward
from trialwise.compiler.expression import ONE, ZERO, Expr, symbol
from trialwise.compiler.step import Memory, Step
from trialwise.compiler.tracing.arrays import each as elementwise
from trialwise.errors import InputError
from trialwise.models.definition import STIMULUS
from trialwise.models.drift import walks
from trialwise.models.drift.walks import Mode, Walk
from trialwise.models.learner import Learner
from trialwise.models.responses import choice_rule
from trialwise.models.stage import Stage
from trialwise.models.state import State
from trialwise.models.trial.offering import Offering
from trialwise.models.trial.prediction import Prediction
from trialwise.models.trial.scope import Arrays, Scope, by_family, flag, symbols
from trialwise.parameters.declarations import family_of
from trialwise.parameters.priors import Link

CHOICE, REWARD, SCORED, TAUGHT, LAST_CHOICE = "the choice", "the reward", "is scored", "is taught", "last choice"
MADE = "a choice is made"
LOG_LIKELIHOOD = "log likelihood"
type Named = dict[str, Expr]


@dataclass(frozen=True)
class Shape:
    """All that the compiled step depends on, beyond the agent's own code and options."""

    arms: int
    labels: tuple[str, ...]  # of the arms, where a signal names latents by them
    sources: tuple[tuple[str, str | float], ...]  # each parameter: its own name, the one it follows, or a constant
    walks: tuple[tuple[Walk, Link], ...]
    columns: tuple[tuple[str, tuple[int, ...]], ...]
    gaps: frozenset[str] = frozenset()  # the measures that are empty on some trial
    offering: Offering | None = None


def is_measured(name: str) -> str:
    return f"{name} is measured"


@dataclass(frozen=True)
class Action:
    """What happened at one stage."""

    chosen: Expr  # the option's index
    made: Expr  # 0 where the choice was missed
    reward: Expr
    revealed: Arrays  # the inputs that became known, where they are not the table's


class Recorded:
    """The source of what happens on a trial: here the table. A simulation puts the agent and a task in its place."""

    def shown(self) -> Arrays:
        return {}

    def act(self, stage: Stage, prediction: Prediction, is_first: bool) -> Action:
        if stage.choice is None:
            return Action(ZERO, ONE, symbol(REWARD), {})
        if is_first:
            return Action(symbol(CHOICE), prediction.made, symbol(REWARD), {})
        one_hot = prediction.scope.values[stage.choice]
        return Action(np.arange(len(one_hot)) @ one_hot, ex.less(0, one_hot.sum()), symbol(REWARD), {})


@dataclass(frozen=True)
class Outcome:
    """What the learner has before it when the reward comes, which is at the last stage with a choice."""

    stage: int
    state: Arrays
    scope: Scope
    chosen: np.ndarray  # 1 for the option chosen, or the stimulus shown, even where the reward is empty
    made: Expr
    reward: Expr


@dataclass(frozen=True)
class Passage:
    """A whole trial gone through: each stage's prediction and action, then the state and all that is known."""

    predictions: list[Prediction]
    actions: list[Action]
    learned: Arrays
    scope: Scope
    outcome: Outcome


class Trial:
    """`modes` says how each walk is treated. `recorded` is the passage through a table's own trial."""

    state: Arrays  # at the trial's start, as the learner sees it

    def __init__(self, agent: Learner, shape: Shape, modes: Mapping[str, Mode]) -> None:
        self.agent, self.arms, self.modes, self._gaps = agent, shape.arms, modes, shape.gaps
        self.labels = shape.labels
        self.walks = [walk for walk, _ in shape.walks]
        self.integrated = [walk for walk in self.walks if modes[walk.parameter] == "integrated"]
        self.values = _parameter_values(shape, drifted=True)
        columns = {name: symbols(f"column {name}", size) for name, size in shape.columns}
        measured = {
            f"{name}_measured": flag(is_measured(name)) if name in shape.gaps else ONE for name in agent.responded()
        }
        self.scope = Scope(by_family(self.values) | columns | measured, {"arms": self.arms})
        self.offering = shape.offering
        if self.offering:
            values = {**self.scope.values, "available": self.offering.available}
            self.scope = Scope(values, {"arms": self.arms, "has_offers": True})
        at_start = self.scope.with_values(by_family(_parameter_values(shape, drifted=False)))
        self.start = _as_state(at_start.call(lambda _, p: agent.start(p) or State()), agent, "start")
        if self.start and not agent.learns():
            raise InputError(f"{agent.name}: nothing changes its state. Define learn(self, state, p, chosen, reward).")
        self._settle_shapes()
        self._places, self._memory = self.state, Memory()
        if self.offering:
            axes = self.offering.axes(agent, self.start)
            self._memory = self.offering.memory(self._places, axes)
            self.state = self.offering.recalled(self._places, self.start, axes)
        self.recorded = self.through(Recorded())
        self.first = self.recorded.predictions[0]

    def _settle_shapes(self) -> None:
        """A number that learning turns into one value an arm starts as that number for every arm."""
        for _ in range(len(self.start) + 1):
            self.state = {name: symbols(f"state {name}", value.shape) for name, value in self.start.items()}
            learned, scope = self.state, self._with_first_choice(self.scope, symbols("first", (self.arms,)))
            for number in range(len(self.agent.stages)):
                options = self._options(number)
                learned = self.learn(number, scope, learned, symbols("chosen", (options,)), symbol(REWARD))
            grown = {name: value.shape for name, value in learned.items() if value.shape != self.start[name].shape}
            if not grown:
                return
            for name, shape in grown.items():
                if self.start[name].ndim:
                    raise InputError(
                        f"{self.agent.name}: {name} starts with shape {self.start[name].shape}, then has {shape}."
                    )
                self.start[name] = np.broadcast_to(self.start[name], shape)

    def _options(self, number: int) -> int:
        """How many there are to choose among at this stage."""
        name = self.agent.stages[number].choice
        return self.arms if not number else 0 if name is None else len(self.scope.values[name])

    def _with_first_choice(self, scope: Scope, chosen: np.ndarray) -> Scope:
        """Later stages see it as `p.choice`."""
        return scope.with_values({"choice": chosen}) if len(self.agent.stages) > 1 else scope

    def learn(self, number: int, scope: Scope, state: Arrays, chosen: np.ndarray, reward: Expr) -> Arrays:
        stage, scope = self.agent.stages[number], scope.without(self.agent.unknown_before(number + 1))
        if stage.learn is None:
            return state
        method = getattr(self.agent, stage.learn)
        learned = scope.call(lambda s, p, seen, paid: method(s, p, seen, paid) or s, state, seen=chosen, paid=reward)
        for name in _as_state(learned, self.agent, stage.learn).keys() - state.keys():
            raise InputError(f"{self.agent.name}: learn returns {name!r}, which start does not. Give it a start.")
        return state | learned

    def through(self, source: Recorded) -> Passage:
        """Predict, respond and learn, stage by stage."""
        agent, state, scope = self.agent, self.state, self.scope.with_values(source.shown())
        rewarded = max(number for number, stage in enumerate(agent.stages) if stage.choice or not number)
        predictions, actions = [], []
        for number, stage in enumerate(agent.stages):
            prediction = self._predict(number, scope, state)
            action = source.act(stage, prediction, is_first=number == 0)
            chosen = np.array(
                [action.made * each for each in choice_rule.one_hot(action.chosen, self._options(number))]
            )
            chosen = scope.values[STIMULUS] if agent.takes_stimulus and not number else chosen
            scope = (scope if number else self._with_first_choice(scope, chosen)).with_values(action.revealed)
            prediction = replace(prediction, scope=prediction.scope.with_values(action.revealed))
            if prediction.weights is not None:
                state = state | self._reweigh(prediction, action, state)
            if number == rewarded:
                known = scope.without(agent.unknown_before(number + 1))
                outcome = Outcome(number, state, known, chosen, action.made, action.reward)
                state = self.learn(number, scope, state, chosen * flag(TAUGHT), action.reward)
            else:
                state = self.learn(number, scope, state, chosen, ZERO)
            predictions.append(prediction)
            actions.append(action)
        if not agent.learns_when_missed:
            state = _where(actions[0].made, state, self.state)
        return Passage(predictions, actions, state, scope, outcome)

    def _predict(self, number: int, scope: Scope, state: Arrays) -> Prediction:
        agent = self.agent
        stage, response = agent.stages[number], agent.responses[number]
        before = scope.without(agent.unknown_before(number))
        preference = before.call(getattr(agent, stage.preference), state).get("", np.empty(0))
        gaps = [flag(is_measured(name)) for name in response.measures() if name in self._gaps]
        measured = np.prod([ONE, *gaps])
        if stage.choice is None:
            if agent.takes_stimulus and not number:
                preference = self._of_stimulus(preference, scope)
            return Prediction(response, scope, preference.reshape(1, -1), has_choice=False, measured=measured)
        options = self._options(number)
        if preference.ndim > (1 if number else 2) or preference.shape[-1:] != (options,):
            raise InputError(
                f"{agent.name}: {stage.preference} must give one value an arm, not shape {preference.shape}."
            )
        if number:
            return Prediction(
                response, replace(scope, constants={"arms": options}), preference[None], measured=measured
            )
        last_choice = self.offering.arm_of(symbol(LAST_CHOICE)) if self.offering else symbol(LAST_CHOICE)
        with_last = scope.with_values({"last_choice": last_choice})
        logits = [
            with_last.call(lambda _, p, row: response.logits(row, p), row=row)[""] for row in np.atleast_2d(preference)
        ]
        if self.offering:
            logits = list(map(self.offering.masked, logits))
        weights = before.call(agent.mixture, state)[""] if preference.ndim == 2 else None
        made = flag(MADE) if agent.runs_without_choice() else ONE
        return Prediction(
            response, with_last, np.array(logits), weights, measured=measured, made=made, offering=self.offering
        )

    def _of_stimulus(self, preference: np.ndarray, scope: Scope) -> np.ndarray:
        if preference.shape != (self.arms,):
            raise InputError(
                f"{self.agent.name} has no one value for each stimulus, so it cannot predict a response with no "
                "choice. Take a value learner such as q-learning, or define prediction(self, state, p)."
            )
        return np.array([(scope.values[STIMULUS] * preference).sum()])

    def _reweigh(self, prediction: Prediction, action: Action, state: Arrays) -> Arrays:
        joint, weights = prediction.densities(action.chosen), prediction.weights
        posterior = weights + (joint / joint.sum() - weights) * flag(SCORED)
        return prediction.scope.call(lambda s, p, after: self.agent.reweigh(s, p, after), state, after=posterior)

    def linear_walks(self) -> list[Walk]:
        """The walks that can be integrated out: they move a softmax's logits in proportion, and nothing else."""
        if not self.first.response.integrates_walks or self.first.weights is not None:
            return []
        learned = [each for value in self.recorded.learned.values() for each in value.flat]
        of_response = self.first.response.own_parameters(None).keys() - {"stickiness", "bias"}
        beside_logits = [value for name, value in self.values.items() if family_of(name) in of_response]
        elsewhere = ex.symbols_in([*learned, *self.beyond_first_response(), *beside_logits])
        chosen: list[Walk] = []
        for walk in self.walks:
            derivatives = self._logits_by(walk)
            others = elsewhere | ex.symbols_in(derivatives)
            linear = set(derivatives) != {ZERO} and not others & {each.value for each in [*chosen, walk]}
            if linear and (self.arms == 2 or not chosen):
                chosen.append(walk)
        return chosen

    def _logits_by(self, walk: Walk) -> list[Expr]:
        """The first response's logits, differentiated by the walk."""
        return push_forward(list(self.first.logits[0]), symbol(walk.value))

    def beyond_first_response(self) -> list[Expr]:
        """The log densities of whatever else is scored."""
        return [self._later_stages(self.recorded)]

    def inputs_to_first_choice(self) -> set[str]:
        """The columns that bear on the first preference of their own trial."""
        used = ex.symbols_in(self.first.logits.flat)
        return {name.removeprefix("column ").rpartition(" ")[0] for name in used if name.startswith("column ")}

    def lead_derivatives(self, chosen: Expr) -> np.ndarray:
        """Of each other arm's lead over the chosen one, by each integrated walk."""
        return np.array([choice_rule.leads(each, chosen) for each in map(self._logits_by, self.integrated)])

    def spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the logits and of the integrated walks."""
        return walks.spread_of(self.integrated, np.array([self._logits_by(walk) for walk in self.integrated]))

    @functools.cached_property
    def averaged(self) -> tuple[Expr, Named]:
        """The first response's log density with the integrated walks summed out, and their moments after it."""
        spread, loading = self.spread()
        log_density, shift, variance = self.first.averaged(spread, symbol(CHOICE))
        return log_density, walks.condition(self.integrated, loading, shift, variance, flag(SCORED))

    def _later_stages(self, passage: Passage) -> Expr:
        later = zip(passage.predictions[1:], passage.actions[1:], strict=True)
        return sum((action.made * prediction.log_density(action.chosen) for prediction, action in later), ZERO)

    def log_likelihood(self) -> Expr:
        chosen = symbol(CHOICE)
        first = self.averaged[0] if self.integrated else self.first.log_density(chosen)
        return flag(SCORED) * (first + self._later_stages(self.recorded))

    def weight(self) -> Expr:
        """The likelihood with the walks at their values, as a particle filter needs it."""
        density = self.first.densities(symbol(CHOICE)).sum() * ex.exp(self._later_stages(self.recorded))
        return ex.select(flag(SCORED), density, 1)

    def moments(self) -> Named:
        """Of the integrated walks, once the choice is known."""
        return self.averaged[1] if self.integrated else {}

    def keep(self, walk: Walk) -> Expr:
        return 1 - self.values[walk.reversion] if walk.reversion else ONE

    def step(self, outputs: Named, passage: Passage | None = None) -> Step:
        """The recursion that these outputs need."""
        passage = passage or self.recorded
        action = passage.actions[0]
        chosen = self.offering.option_at(action.chosen) if self.offering else action.chosen
        start = {LAST_CHOICE: -ONE}
        following = {LAST_CHOICE: ex.select(action.made, chosen, symbol(LAST_CHOICE))}
        start |= flattened(self._places, self.start)
        start |= {cell: ZERO for bank in self._memory.banks for cell in bank}
        following |= flattened(self._places, passage.learned)
        if self.integrated:
            sds = [self.values[walk.sd] for walk in self.integrated]
            following |= walks.diffuse(self.integrated, self.moments(), list(map(self.keep, self.integrated)), sds)
        for stream, walk in enumerate(self.walks):
            if (mode := self.modes[walk.parameter]) in ("steps", "random"):
                change = symbol(walk.steps) if mode == "steps" else self.values[walk.sd] * walks.normal(stream)
                following[walk.value] = self.keep(walk) * symbol(walk.value) + change
        return Step(dict.fromkeys(following, ZERO) | start, following, outputs, self._memory)


def flattened(places: Arrays, values: Arrays) -> Named:
    """Each element's value, under the name of the symbol that stands in its place."""
    return {
        place.detail: value
        for name in places
        for place, value in zip(places[name].flat, values[name].flat, strict=True)
    }


def _where(condition: Expr, state: Arrays, otherwise: Arrays) -> Arrays:
    pick = functools.partial(ex.select, condition)
    return {name: elementwise(pick, [value, otherwise[name]]) for name, value in state.items()}


def _as_state(returned: Arrays, agent: Learner, method: str) -> Arrays:
    if "" in returned:
        raise InputError(f"{agent.name}: {method} must return State(name=value, ...).")
    return returned


def _parameter_values(shape: Shape, drifted: bool) -> Named:
    sources, links = dict(shape.sources), {walk.parameter: (walk, link) for walk, link in shape.walks if drifted}

    def value(name: str) -> Expr:
        source = sources[name]
        base = ex.wrap(source) if isinstance(source, float) else symbol(name) if source == name else value(source)
        if name not in links:
            return base
        walk, link = links[name]
        return link.inverse(link(base, ex) + symbol(walk.value), ex)

    return {name: value(name) for name in sources}
