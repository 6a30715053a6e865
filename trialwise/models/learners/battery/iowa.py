"""Three learners of the Iowa gambling task."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.inputs import Played
from trialwise.models.learners.battery import iowa_task
from trialwise.models.learners.battery.counting import shares_by_group
from trialwise.models.learners.own_units import in_own_units
from trialwise.models.state import State, Values
from trialwise.models.statistics import Statistic
from trialwise.models.tasks import Task
from trialwise.parameters.declarations import Positive, Rate, Real

USUAL_SCALE = 100
BLOCK = 20  # trials


def sign_of(reward: Any) -> Any:
    return 1.0 * (reward > 0) - (reward < 0)


class DeckLearner(Agent):
    """What they share: the task, its check, and rewards in hundreds."""

    defaults = {"reward_scale": USUAL_SCALE}
    usual_task = "iowa"
    conventions = "The reward is a card's gain less its loss, divided by reward_scale. All values start at 0."

    stickiness = Real("pull toward the last choice", fixed=0.0)
    bias = Real("pull toward a deck, against the first", fixed=0.0)

    def suits(self, trials: Trials) -> bool:
        return len(trials.arms) == len(iowa_task.DECKS) and bool((trials.reward < 0).any())

    def for_table(self, trials: Trials) -> Any:
        model = super().for_table(trials)
        sizes = np.abs(trials.reward[np.nan_to_num(trials.reward) != 0])
        typical = np.median(sizes) if len(sizes) else USUAL_SCALE
        if self.options["reward_scale"] == USUAL_SCALE and not 0.1 <= typical / USUAL_SCALE <= 10:
            raise InputError(
                f"{trials.source}: {self.name} expects cards of about 50 to 100, and a typical one here is "
                f"{typical:g}. Pass reward_scale= what a card of the high-paying decks gains."
            )
        return model

    def task_of(self, trials: Trials) -> Task:
        return iowa_task.from_trials(trials)

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        yield from super().statistics(trials, played)
        sequences = trials.sequences()
        block = sequences.by_row(sequences.steps) // BLOCK
        blocks = int(block.max()) + 1
        for index, deck in enumerate(trials.arms):
            shares = shares_by_group(played["choice"] == index, block, blocks, trials)
            yield Statistic(f"deck {deck} by block", "block", "share chosen", range(1, blocks + 1), shares)


class ProspectValence(DeckLearner):
    """Values of a card's utility, as in prospect theory."""

    conventions = DeckLearner.conventions + " chosen_value and prediction_error are in units of utility."

    curvature = Positive("power that turns an amount into utility", "Uniform(0, 2)")
    loss_aversion = Positive("weight of a loss against a gain", "LogNormal(0, 1)")
    beta = Positive("inverse temperature: how much value drives choice", "LogNormal(0, 1)")

    def start(self, p: Values) -> State:
        return State(value=p.each_arm(0.0))

    def preference(self, state: State, p: Values) -> Any:
        return p.beta * state.value

    def utility(self, p: Values, reward: Any) -> Any:
        size = pt.switch(pt.eq(reward, 0), 1, abs(reward))  # the gradient of 0^curvature would be NaN
        return ((reward > 0) - p.loss_aversion * (reward < 0)) * pt.exp(p.curvature * pt.log(size))

    def expected_utility(self, state: State, p: Values) -> Any:
        return state.value

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        return in_own_units(self.expected_utility(state, p), p, chosen, self.utility(p, reward))


class PVLDelta(ProspectValence):
    """Prospect valence learning with the delta rule, for the Iowa gambling task."""

    name = "pvl-delta"
    equations = """
        u = reward^curvature, or −loss_aversion·(−reward)^curvature below 0
        preference = beta·V;  chosen deck: V += alpha·(u − V)
    """
    source = "Ahn, Busemeyer, Wagenmakers & Stout (2008), Cognitive Science 32:1376"

    alpha = Rate("learning rate")

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return State(value=state.value + p.alpha * chosen * (self.utility(p, reward) - state.value))


class PVLDecay(ProspectValence):
    """Prospect valence learning in which every deck's value decays, for the Iowa gambling task."""

    name = "pvl-decay"
    equations = """
        u = reward^curvature, or −loss_aversion·(−reward)^curvature below 0
        preference = beta·V;  every deck: V ← retention·V;  then the chosen deck: V += u
    """
    source = "Ahn et al. (2014), Frontiers in Psychology 5:849"

    retention = Rate("share of every value kept a trial", "LogitNormal(0.5, 1.2)")

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return State(value=p.retention * state.value + chosen * self.utility(p, reward))

    def expected_utility(self, state: State, p: Values) -> Any:
        """V is a fading sum, and this is the mean that it stands for."""
        return (1 - p.retention) * state.value


class OutcomeRepresentation(DeckLearner):
    """Learns each deck's value and how often it wins apart, and perseveres, in the Iowa gambling task."""

    name = "orl"
    equations = """
        preference = V + frequency_weight·F + perseverance_weight·S
        rate, other = alpha_gain, alpha_loss if reward ≥ 0, and else the reverse
        chosen deck:  V += rate·(reward − V);  F += rate·(sign(reward) − F);  S = 1
        other decks:  F += other·(−sign(reward)/(decks − 1) − F)
        every deck:   S ← perseverance_retention·S
    """
    source = "Haines, Vassileva & Ahn (2018), Cognitive Science 42:2534"

    alpha_gain = Rate("learning rate after a gain")
    alpha_loss = Rate("learning rate after a loss", "LogitNormal(-2, 1.2)")
    frequency_weight = Real("weight of how often a deck wins", "Normal(0, 2)")
    perseverance_weight = Real("pull toward decks chosen lately", "Normal(0, 2)")
    perseverance_retention = Rate("share of that pull kept a trial", "LogitNormal(0, 1.2)")

    def start(self, p: Values) -> State:
        return State(value=p.each_arm(0.0), frequency=p.each_arm(0.0), perseverance=p.each_arm(0.0))

    def preference(self, state: State, p: Values) -> Any:
        return state.value + p.frequency_weight * state.frequency + p.perseverance_weight * state.perseverance

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        sign = sign_of(reward)
        rate = pt.switch(reward < 0, p.alpha_loss, p.alpha_gain)
        other_rate = pt.switch(reward < 0, p.alpha_gain, p.alpha_loss) * chosen.sum()
        own_step = rate * (sign - state.frequency)
        other_step = other_rate * (-sign / (p.arms - 1) - state.frequency)
        return State(
            value=state.value + rate * chosen * (reward - state.value),
            frequency=state.frequency + pt.switch(chosen, own_step, other_step),
            perseverance=p.perseverance_retention * pt.switch(chosen, 1, state.perseverance),
        )

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        sign = pt.switch(pt.isnan(reward), np.nan, sign_of(reward))
        return {"frequency_prediction_error": sign - chosen @ state.frequency}
