from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from trialwise.models.learners.beliefs.kalman import Kalman, kalman_latents, kalman_update
from trialwise.models.learners.curious.recu import Curious, ReCU
from trialwise.models.learners.outcomes import FLOOR, KnowsRange
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Positive, Real


class ReCUPoints(Curious, KnowsRange):
    """ReCU for rewards of any size, such as points.

    Examples
    --------
    >>> tw.fit("recu-points", "people.csv", formulas=["info_weight ~ horizon"])  # doctest: +SKIP
    """

    name = "recu-points"
    equations = """
        an arm pays N(w, noise_variance), and the agent believes w ~ N(μ, 1/p);  v = 1/p + volatility
        q = μ,  I = ½ ln(1 + v/noise_variance)
        preference = beta·q + info_weight·I;  info_weight takes a random walk with steps of sd drift
        chosen arm:  μ ← μ + v/(v + noise_variance)·(reward − μ);  p ← 1/v + 1/noise_variance
        other arms:  p ← 1/v
    """
    source = "This project's form of Konaka & Honda (2023), with the learner of kalman"
    conventions = (
        "Rewards are divided by the table's largest absolute reward. μ starts at optimism above the middle of their "
        f"range, (1 + reward_floor)/2, and p at precision0. {FLOOR} Choices hardly tell optimism from curiosity, so "
        "freeing it hides curiosity. Only the ratios of the variances shape learning and I. "
        "curiosity = info_weight/beta."
    )
    hybrid = "recu-points-hybrid"

    volatility = Kalman.diffusion_variance
    beta = replace(Kalman.beta, fixed=None)
    info_weight = ReCU.info_weight
    drift = ReCU.drift
    optimism = Real("how much more than a middling payoff is expected at first", "Normal(0, 0.5)", fixed=0.0)
    noise_variance = Kalman.noise_variance
    precision0 = Positive(ReCU.precision0.meaning, "LogNormal(2.3, 1)", fixed=10.0)

    def start(self, p: Values) -> State:
        return State(mean=p.each_arm((1 + p.reward_floor) / 2 + p.optimism), precision=p.each_arm(p.precision0))

    def expectations(self, state: State, p: Values) -> Any:
        variance = 1 / state.precision + p.volatility
        return state.mean, 0.5 * pt.log(1 + variance / p.noise_variance)

    def _belief(self, state: State, p: Values) -> State:
        return State(value=state.mean, variance=1 / state.precision + p.volatility)

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        after = kalman_update(self._belief(state, p), p.noise_variance, chosen, reward)
        return State(mean=after.value, precision=1 / after.variance)

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        return kalman_latents(self._belief(state, p), p, chosen, reward)
