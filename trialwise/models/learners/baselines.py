"""Agents that learn no values: what any account of learning has to beat."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import whole_number
from trialwise.models.agent import Agent
from trialwise.models.responses.softmax import Softmax
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Parameter, Rate, Real

TEN_RULES = "Wilson & Collins (2019), eLife 8:e49547"


class BiasedCoin(Agent):
    """Chooses at random, with a fixed leaning toward an arm."""

    name = "biased-coin"
    equations = "preference = 0, so that with two arms P(second arm) = f(bias)"
    source = TEN_RULES + ", model 1"
    conventions = "Rewards are not read. With stickiness freed, the choices form a Markov chain."
    needs_rewards = False

    stickiness = replace(Softmax.stickiness, fixed=0.0)

    def preference(self, state: State, p: Values) -> Any:
        return p.each_arm(0.0)


class WinStayLoseShift(Agent):
    """Repeats a rewarded choice and leaves an unrewarded one, except on a share of trials."""

    name = "win-stay-lose-shift"
    equations = """
        the rule:  after a reward, the same arm; after none, any other arm with equal chance
        preference = ln((1 − noise)·rule + noise/arms), so that with two arms the rule is kept with 1 − noise/2
    """
    source = TEN_RULES + ", model 2"
    conventions = (
        "The larger of two reward levels is a win. On the first trial, and after an empty reward, no arm is preferred. "
        "Stickiness lets staying after a win and shifting after a loss differ in strength."
    )
    binary_rewards = True
    unit_scale = {"noise": 0.5}

    noise = Rate("share of choices that ignore the rule", "LogitNormal(0, 1.5)")

    def start(self, p: Values) -> State:
        return State(won=p.each_arm(0.0), lost=p.each_arm(0.0))

    def preference(self, state: State, p: Values) -> Any:
        arms = pt.maximum(p.available.sum(), 2) if p.has_offers else p.arms
        odds = arms * (1 - p.noise) / pt.maximum(p.noise, 1e-100)
        return state.won * pt.log(1 + odds) - state.lost * pt.log(1 + odds / (arms - 1))

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return State(won=chosen * reward, lost=chosen * (1 - reward))

    def expected_reward(self, state: State, p: Values) -> Any:
        """The last outcome again, and an even chance of an arm that was not just tried."""
        return (1 + state.won - state.lost) / 2


class LaggedRegression(Agent):
    """A logistic regression on the last few choices and their rewards."""

    name = "lagged-regression"
    equations = """
        preference = Σ over k = 1 … lags of [the arm was chosen k trials ago]·(choice_weight[k] + reward_weight[k]·r)
        where r is the reward k trials ago
    """
    source = "Lau & Glimcher (2005), Journal of the Experimental Analysis of Behavior 84:555"
    conventions = (
        "Trials before the first, and those with an empty reward, add nothing. Rewards are divided by the table's "
        "largest absolute reward. choice_weight[1] takes the place of stickiness. With options on offer, lags count "
        "the trials on which the option was offered."
    )
    defaults = {"lags": 5}
    unit_scale = {"reward_weight[1]": 1.0}
    option_axes = {"arms": 1, "rewards": 1}

    stickiness = replace(Softmax.stickiness, fixed=0.0)

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        lags = range(1, whole_number(f"{self.name}: lags", self.options["lags"], 1, 50) + 1)
        return {
            **{f"choice_weight[{k}]": Real(f"pull toward the arm chosen at lag {k}") for k in lags},
            **{f"reward_weight[{k}]": Real(f"further pull for its reward at lag {k}", "Normal(0, 2)") for k in lags},
            **super().own_parameters(trials),
        }

    def start(self, p: Values) -> State:
        # Latest first. Arms count from 1, and 0 is no choice. An option on offer has a past of its own, of 1s and 0s.
        shape = (self.options["lags"], p.arms) if p.has_offers else self.options["lags"]
        return State(arms=np.zeros(shape), rewards=np.zeros(shape))

    def preference(self, state: State, p: Values) -> Any:
        return self._weighted(state, p, p.choice_weight, p.reward_weight)

    def expected_reward(self, state: State, p: Values) -> Any:
        """An arm's late rewards, each counted by the size of its weight."""
        sizes = abs(p.reward_weight)
        return self._weighted(state, p, pt.zeros_like(sizes), sizes / pt.maximum(sizes.sum(), 1e-100))

    def _weighted(self, state: State, p: Values, choice_weight: Any, reward_weight: Any) -> Any:
        if p.has_offers:
            return choice_weight @ state.arms + reward_weight @ state.rewards
        by_lag = choice_weight + reward_weight * state.rewards
        return (pt.eq(np.arange(1, p.arms + 1)[:, None], state.arms) * by_lag).sum(axis=1)

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        arm = chosen if p.has_offers else (chosen * np.arange(1, p.arms + 1)).sum()
        reward = chosen * reward if p.has_offers else reward
        return State(
            arms=pt.concatenate([[arm], state.arms[:-1]]), rewards=pt.concatenate([[reward], state.rewards[:-1]])
        )

    def report(self, state: State, p: Values) -> dict[str, Any]:
        return {"preference": self.preference(state, p)}
