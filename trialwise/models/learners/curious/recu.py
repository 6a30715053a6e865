import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from trialwise.compiler.tracing.lowering import Elementwise
from trialwise.data import Trials
from trialwise.errors import unknown
from trialwise.models.agent import Agent
from trialwise.models.learners.beliefs.divergence import normal_divergence
from trialwise.models.learners.curious import information
from trialwise.models.responses.softmax import Softmax
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Positive, Real

EXPECTATIONS = {"stable": Elementwise(information.exact, 2), "paper": Elementwise(information.second_order, 2)}


class Curious(Agent):
    """An agent that weighs each arm's expected reward by `beta`, and its expected information by `info_weight`."""

    reports_curiosity = True
    hybrid = "recu-hybrid"  # the model that sets this one beside its rivals
    drifts: tuple[str, ...] = ("info_weight",)
    drift_names = {"info_weight": "drift"}

    @abstractmethod
    def expectations(self, state: State, p: Values) -> Any:
        """Each arm's expected reward, and its expected information."""

    def preference(self, state: State, p: Values) -> Any:
        reward, gain = self.expectations(state, p)
        return p.beta * reward + p.info_weight * gain

    def expected_reward(self, state: State, p: Values) -> Any:
        return self.expectations(state, p)[0]

    def beliefs(self, state: State, p: Values) -> dict[str, Any]:
        """Latents that restate the agent's state."""
        return {}

    def report(self, state: State, p: Values) -> dict[str, Any]:
        reward, gain = self.expectations(state, p)
        return {
            **vars(state),
            **self.beliefs(state, p),
            "expected_reward": reward,
            "expected_information": gain,
            "info_weight": p.info_weight,
            "curiosity": p.info_weight / p.beta,
        }

    def derived(self, trials: Trials, centres: dict[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {name: each.fixed for name, each in self.parameters(trials).items()} | centres
        return {"curiosity": values["info_weight"] / values["beta"]} if centres.keys() & {"info_weight", "beta"} else {}


class ReCU(Curious):
    """Weighs reward against information, with a curiosity that drifts."""

    name = "recu"
    equations = """
        an arm pays with probability f(w), and the agent believes w ~ N(μ, 1/p);  v = 1/p + volatility
        q = E f(w),  I = H(q) − E H(f(w)),  for w ~ N(μ, v)
        preference = beta·q + info_weight·I;  info_weight takes a random walk with steps of sd drift
        chosen arm:  μ ← μ + g·(reward − f(μ));  p ← 1/v + f(μ)(1 − f(μ)), with the new μ
        other arms:  p ← 1/v
        g = alpha·v / (1 + alpha·v/4), or alpha·v with equations="paper"
    """
    source = "Konaka & Honda (2023), Nature Computational Science, doi:10.1038/s43588-023-00439-w"
    conventions = (
        "μ starts at 0 and p at precision0. The larger of two reward levels is 1. curiosity = info_weight/beta."
    )
    defaults = {"equations": "stable"}
    binary_rewards = True
    for_points = "recu-points"

    alpha = Positive("learning rate", f"LogNormal({math.log(0.5)}, 1.5)")
    volatility = Positive(
        "variance a trial by which the agent thinks log-odds wander", f"LogNormal({math.log(0.4)}, 1)"
    )
    beta = Positive("weight of expected reward", f"LogNormal({math.log(3)}, 1)")
    info_weight = Real("weight of expected information, on the first trial", "Normal(0, 5)")
    drift = Positive("sd of info_weight's step a trial", f"LogNormal({math.log(0.2)}, 1)")
    precision0 = Positive("precision of the first belief", f"LogNormal({math.log(0.1)}, 1)", fixed=0.1)

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.options["equations"] not in EXPECTATIONS:
            raise unknown("form of the equations", self.options["equations"], EXPECTATIONS)

    def start(self, p: Values) -> State:
        return State(mean=p.each_arm(0.0), precision=p.each_arm(p.precision0))

    def expectations(self, state: State, p: Values) -> Any:
        return EXPECTATIONS[self.options["equations"]](state.mean, 1 / state.precision + p.volatility)

    def _gain(self, p: Values, variance: Any) -> Any:
        gain = p.alpha * variance
        return gain / (1 + gain / 4) if self.options["equations"] == "stable" else gain

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        variance = 1 / state.precision + p.volatility
        mean = (chosen * state.mean).sum()
        change = self._gain(p, (chosen * variance).sum()) * (reward - pt.sigmoid(mean))
        belief = pt.sigmoid(mean + change)
        return State(mean=state.mean + chosen * change, precision=1 / variance + chosen * belief * (1 - belief))

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        """Of the belief about the chosen arm's log-odds."""
        after = ReCU.learn(self, state, p, chosen, reward)
        mean, variance = (chosen * state.mean).sum(), 1 / (chosen * state.precision).sum() + p.volatility
        new_mean, new_variance = (chosen * after.mean).sum(), 1 / (chosen * after.precision).sum()
        return {
            "learning_rate": self._gain(p, variance),
            "chosen_uncertainty": pt.sqrt(variance),
            "information_gain": normal_divergence(mean, variance, new_mean, new_variance),
        }

    def beliefs(self, state: State, p: Values) -> dict[str, Any]:
        return {
            "belief": pt.sigmoid(state.mean),
            "confidence": state.precision / (pt.sigmoid(state.mean) * pt.sigmoid(-state.mean)) ** 2,
        }


class ReCUConstant(ReCU):
    """ReCU with a constant curiosity."""

    name = "recu-constant"
    drift = replace(ReCU.drift, fixed=0.0)


class ReCU2023(ReCU):
    """ReCU as published: the paper's equations and priors, a drift of 1, and no stickiness or bias."""

    name = "recu-2023"
    defaults = {"equations": "paper"}

    alpha = Positive(ReCU.alpha.meaning, "Uniform(0.04, 0.06)")
    volatility = Positive(ReCU.volatility.meaning, "Uniform(0.2, 0.7)")
    beta = Positive(ReCU.beta.meaning, "Uniform(0, 50)")
    info_weight = Real(ReCU.info_weight.meaning, "Uniform(-15, 15)")
    drift = replace(ReCU.drift, fixed=1.0)
    precision0 = replace(ReCU.precision0, fixed=0.01)
    stickiness = replace(Softmax.stickiness, fixed=0.0)
    bias = replace(Softmax.bias, fixed=0.0)


class ReCUReward(ReCUConstant):
    """The paper's other reading: curiosity is constant and positive, and the weight of reward drifts."""

    name = "recu-reward"
    conventions = ReCU.conventions + " Here ln beta takes the random walk, and reward_weight = beta/info_weight."
    drifts = ("info_weight", "beta")

    info_weight = Positive("weight of expected information", f"LogNormal({math.log(3)}, 1)")

    def report(self, state: State, p: Values) -> dict[str, Any]:
        return super().report(state, p) | {"reward_weight": p.beta / p.info_weight}
