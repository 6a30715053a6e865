from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.data.cells import Labels
from trialwise.data.groups import earlier_in_group
from trialwise.data.sequences import dense, nested
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.inputs import Label, Number, Played
from trialwise.models.learners.battery import working_memory_task
from trialwise.models.learners.battery.counting import shares_by_group
from trialwise.models.state import State, Values
from trialwise.models.statistics import Statistic
from trialwise.models.tasks import Task
from trialwise.parameters.declarations import Positive, Rate, Real
from trialwise.parameters.priors import Prior

LARGEST_SET = 20
SHOWINGS = 9  # of a learning curve


@dataclass(frozen=True)
class Stimulus(Label):
    """Any label. Each block has new ones, so a level is a place among that block's own."""

    def settled(self, trials: Trials) -> "Stimulus":
        if not self.is_in(trials):
            return self
        places = self._read(trials, self.columns(trials)[self.name])
        return replace(self, levels=int(places.max(initial=0)) + 1)

    def _read(self, trials: Trials, column: str) -> np.ndarray:
        labels = Labels.of(trials.column(column))
        named = labels.spread([bool(text) for text in labels.texts], bool)
        session = trials.session[named]
        item = dense(nested(session, labels.codes[named]))
        first = np.full(trials.session.max() + 1, len(item))
        np.minimum.at(first, session, item)
        places = np.full(len(trials), -1)
        places[named] = item - first[session]
        return places


class WorkingMemory(Agent):
    """A fast store that fades and holds few stimuli, mixed with a slow learner by the set size."""

    name = "working-memory"
    equations = """
        m = reliance·min(1, capacity/set_size);  policy(X) = softmax(beta·(X(stimulus, ·) + perseveration·last action))
        P = m·policy(W) + (1 − m)·policy(Q), before lapses
        every W += forgetting·(1/arms − W);  then, only if rewarded, the chosen W = 1 and Q += alpha·(1 − Q)
    """
    source = "Collins & Frank (2012), European Journal of Neuroscience 35:1024"
    conventions = (
        "Each block is a session with new stimuli. Q and W start at 1/arms, and fade on no missed trial. chosen_value "
        "and prediction_error are those of Q."
    )
    binary_rewards = True
    bandit_checks = False
    usual_task = "working_memory"

    stimulus = Stimulus("what was shown; a block has as many as its set size", 6)
    set_size = Number("how many stimuli the block has", lower=1, upper=LARGEST_SET)

    alpha = Rate("learning rate of the slow learner", "LogitNormal(-2.5, 1.2)")
    # Near 1, choices hardly tell subjects apart, and an sd that may vanish is then sampled ten times as slowly.
    reliance = Rate(
        "weight of working memory within its capacity", "LogitNormal(1.5, 1.2)", spread=Prior.of("Gamma", 8, 10)
    )
    capacity = Positive("stimuli that working memory holds", "LogNormal(1.2, 0.4)")
    forgetting = Rate("share of working memory lost a trial", "LogitNormal(-2, 1.2)")
    perseveration = Real("value added to the last action, in both systems", "Normal(0, 0.05)")
    beta = Positive("inverse temperature of both systems", "LogNormal(3, 0.7)", fixed=25.0)
    stickiness = Real("pull toward the last choice, after the two are mixed", fixed=0.0)
    bias = Real("pull toward an arm, against the first", fixed=0.0)
    lapse = Rate("share of choices made at random", "LogitNormal(-3, 1.2)")

    @property
    def unit_scale(self) -> dict[str, float]:
        return {}  # beta acts within the two systems

    def start(self, p: Values) -> State:
        even = pt.outer(pt.ones_like(p.stimulus), p.each_arm(1 / p.arms))
        return State(value=even, memory=even, last=p.each_arm(0.0))

    def report(self, state: State, p: Values) -> dict[str, Any]:
        return {
            "value": p.stimulus @ state.value,
            "memory": p.stimulus @ state.memory,
            "memory_weight": p.reliance * pt.minimum(1, p.capacity / p.set_size),
        }

    def preference(self, state: State, p: Values) -> Any:
        now = State(**self.report(state, p))
        slow, fast = (pt.special.softmax(p.beta * (x + p.perseveration * state.last)) for x in (now.value, now.memory))
        return pt.log(now.memory_weight * fast + (1 - now.memory_weight) * slow)

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        rewarded = pt.outer(p.stimulus, chosen * reward) > 0
        faded = state.memory + p.forgetting * (1 / p.arms - state.memory)
        return State(
            value=pt.switch(rewarded, state.value + p.alpha * (1 - state.value), state.value),
            memory=pt.switch(rewarded, 1, faded),
            last=chosen,
        )

    def expected_reward(self, state: State, p: Values) -> Any:
        return p.stimulus @ state.value

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        return {"memory_prediction_error": p.reward_unit * (reward - p.stimulus @ state.memory @ chosen)}

    def scored(self, trials: Trials) -> np.ndarray:
        if self.options["carry_over"] or trials.context.any():
            raise InputError(
                f"{self.name} starts afresh in each block, whose stimuli share one memory. Leave out carry_over and "
                "context=, and name the block as the session."
            )
        stimulus, set_size = self._shown(trials)
        if (beyond := (stimulus >= set_size) & (trials.choice >= 0)).any():
            row = int(beyond.argmax())
            raise InputError(
                f"{trials.where(row)}: the set size is {set_size[row]:g}, but this session has more stimuli. "
                "Name the column of blocks with session= (--session), or correct the set size."
            )
        return super().scored(trials)

    def _shown(self, trials: Trials) -> tuple[np.ndarray, ...]:
        inputs = self.inputs(trials)
        return tuple(inputs[name].recorded(trials, self.name)[name] for name in ("stimulus", "set_size"))

    def task_of(self, trials: Trials) -> Task:
        return working_memory_task.from_trials(trials, self.inputs()["stimulus"].columns(trials)["stimulus"])

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        yield from super().statistics(trials, played)
        stimulus, set_size = self._shown(trials)
        showing = earlier_in_group(trials, nested(trials.session, stimulus + 1))
        won = played["reward"] > np.nanmin(trials.reward)
        size = np.where(np.isnan(trials.reward), 0, set_size).astype(int)
        sizes = np.unique(size[size > 0])
        shares = shares_by_group(won, size, LARGEST_SET + 1, trials)[:, sizes]
        yield Statistic("accuracy by set size", "set size", "P(rewarded)", list(sizes), shares)
        for each in sizes:
            shares = shares_by_group(won, np.where(size == each, showing, -1), SHOWINGS, trials)
            yield Statistic(f"learning at set size {each}", "showing", "P(rewarded)", range(1, SHOWINGS + 1), shares)
