import math
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.learners.beliefs.divergence import normal_divergence
from trialwise.models.learners.options import one_of
from trialwise.models.learners.values.q_learning import QLearning
from trialwise.models.registry import suited
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Parameter, Positive, Rate, Real

# The weights that each rule fits. The others are 0 unless freed.
RULES = {
    "softmax": ("beta",),
    "ucb": ("beta", "uncertainty_weight"),
    "thompson": ("thompson_weight",),
    "hybrid": ("thompson_weight", "uncertainty_weight"),
}


def kalman_update(belief: State, noise_variance: Any, chosen: Any, reward: Any) -> State:
    """Each arm's `value` and `variance` once the chosen arm's payoff is seen."""
    gain = chosen * belief.variance / ((chosen * belief.variance).sum() + noise_variance)
    return State(value=belief.value + gain * (reward - belief.value), variance=(1 - gain) * belief.variance)


def kalman_latents(belief: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
    """What the chosen arm's payoff does to the belief about it."""
    before = State(value=(chosen * belief.value).sum(), variance=(chosen * belief.variance).sum())
    after = kalman_update(before, p.noise_variance, 1, reward)
    return {
        "learning_rate": before.variance / (before.variance + p.noise_variance),
        "chosen_uncertainty": p.reward_unit * pt.sqrt(before.variance),
        "information_gain": normal_divergence(before.value, before.variance, after.value, after.variance),
    }


class Kalman(Agent):
    """Tracks each arm's mean payoff and its own uncertainty, and may explore by that uncertainty."""

    name = "kalman"
    equations = """
        the belief about an arm's mean payoff is N(m, v)
        preference = beta·m + uncertainty_weight·√v + thompson_weight·m/√(v₁ + v₂)
        rule="softmax" fits the first weight, "ucb" the first two, "thompson" the last, and "hybrid" the last two
        chosen arm:  k = v/(v + noise_variance);  m ← m + k·(reward − m);  v ← (1 − k)·v
        then every arm:  m ← m + decay·(decay_centre − m);  v ← (1 − decay)²·v + diffusion_variance
    """
    source = "Gershman (2018), Cognition 173:34; decay and diffusion as in Daw et al. (2006), Nature 441:876"
    conventions = (
        "m starts at value0 and v at prior_variance. Rewards are divided by the table's largest absolute reward; with "
        "reward_scale=1, means and variances are in the table's own units. Only the ratios of the variances shape "
        "learning, and the defaults have Gershman's 100 to 10. Fix diffusion_variance at 0 for his constant arms. "
        'thompson and hybrid are for two arms, as is link="probit", which gives his P = Φ(difference of preferences); '
        "under it, thompson_weight = 1 is exact Thompson sampling."
    )
    defaults = {"rule": "softmax", "link": "logit"}

    beta = Positive("weight of the expected reward", "LogNormal(1.6, 1.2)", fixed=0.0)
    uncertainty_weight = Real("pull toward an uncertain arm: directed exploration", "Normal(0, 10)", fixed=0.0)
    thompson_weight = Positive("weight of expected reward over total uncertainty", "LogNormal(0.5, 1)", fixed=0.0)
    diffusion_variance = Positive("variance a trial by which the agent thinks payoffs wander", "LogNormal(-6, 2)")
    noise_variance = Positive("assumed variance of a payoff around its mean", "LogNormal(-4.6, 1)", fixed=0.01)
    prior_variance = Positive("variance of the first belief", "LogNormal(-2.3, 1)", fixed=0.1)
    value0 = QLearning.value0
    decay = Rate("share of the way to decay_centre that a mean goes a trial", "LogitNormal(-3, 1.2)", fixed=0.0)
    decay_centre = replace(value0, meaning="where means decay to", fixed=None, follows="value0")

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        one_of(self, "link", ("logit", "probit"))
        own = super().own_parameters(trials)
        return own | {name: replace(own[name], fixed=None) for name in RULES[one_of(self, "rule", RULES)]}

    @property
    def unit_scale(self) -> dict[str, float]:
        return {RULES[self.options["rule"]][0]: 1.0}

    def scored(self, trials: Trials) -> np.ndarray:
        for option in ("rule", "link"):
            if len(trials.arms) > 2 and self.options[option] in ("thompson", "hybrid", "probit"):
                raise InputError(
                    f"{self.name} with {option}={self.options[option]} is for two arms, and {trials.source} has "
                    f"{len(trials.arms)}. Use rule=softmax or rule=ucb, with link=logit. {suited(trials)}"
                )
        return super().scored(trials)

    def start(self, p: Values) -> State:
        return State(value=p.each_arm(p.value0), variance=p.each_arm(p.prior_variance))

    def preference(self, state: State, p: Values) -> Any:
        weight = p.beta + p.thompson_weight / pt.sqrt(state.variance.sum())
        preference = weight * state.value + p.uncertainty_weight * pt.sqrt(state.variance)
        if self.options["link"] == "logit":
            return preference
        # The log-odds of Φ(difference), in a form that holds far into the tails.
        lead = (preference[1] - preference[0]) / math.sqrt(2)
        size = lead**2 + pt.log(2 / pt.erfcx(abs(lead)) - pt.exp(-(lead**2)))
        return pt.stack([0, pt.switch(lead < 0, -size, size)])

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        seen = kalman_update(state, p.noise_variance, chosen, reward)
        return State(
            value=seen.value + p.decay * (p.decay_centre - seen.value),
            variance=(1 - p.decay) ** 2 * seen.variance + p.diffusion_variance,
        )

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        return kalman_latents(state, p, chosen, reward)
