from typing import Any

import pytensor.tensor as pt

from trialwise.models.agent import Agent
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Positive, Rate


class ReversalBelief(Agent):
    """Believes that one of two arms is the good one, and that they sometimes swap."""

    name = "reversal-belief"
    equations = """
        b is the belief that an arm is the good one;  preference = beta·b
        after a reward, the chosen arm's odds b/(1 − b) are multiplied by reliability/(1 − reliability)
        after none, they are divided by reliability_unrewarded/(1 − reliability_unrewarded)
        then:  b ← (1 − reversal)·b + reversal·(1 − b)
    """
    source = "Hampton, Bossaerts & O'Doherty (2006), Journal of Neuroscience 26:8360"
    conventions = (
        "b starts at 1/2. The larger of two reward levels is a reward. This is Bayes' rule for a good arm that pays "
        "with chance reliability, and another with 1 − reliability. For any other chances g and h, reliability is "
        "g/(g + h) and reliability_unrewarded is (1 − h)/(2 − g − h)."
    )
    binary_rewards = True
    two_arms = True

    reversal = Rate("assumed chance a trial that the arms swap", "LogitNormal(-2.5, 1)")
    # The two arms' chances themselves would lie on a narrow curved ridge with beta, where samplers crawl.
    reliability = Rate("how surely a reward points to the good arm", "Uniform(0.5, 1)")
    reliability_unrewarded = Rate("how surely no reward points to the other", "Uniform(0.5, 1)")
    beta = Positive("inverse temperature: how much belief drives choice", "LogNormal(0.7, 1)")

    def start(self, p: Values) -> State:
        return State(belief=p.each_arm(0.5))

    def preference(self, state: State, p: Values) -> Any:
        return p.beta * state.belief

    def _posterior(self, state: State, p: Values, chosen: Any, reward: Any) -> Any:
        support = pt.switch(reward, p.reliability, 1 - p.reliability_unrewarded)
        # With an empty reward no arm is chosen, and the same factor for both leaves the belief as it is.
        joint = state.belief * pt.switch(chosen, support, pt.switch(chosen.sum(), 1 - support, 1))
        # An outcome that the agent holds impossible teaches it nothing.
        return pt.switch(joint.sum() > 0, joint / joint.sum(), state.belief)

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return State(belief=p.reversal + (1 - 2 * p.reversal) * self._posterior(state, p, chosen, reward))

    def _chances(self, p: Values) -> tuple[Any, Any]:
        """That the good arm pays, and that the other does: the g and h which give the two reliabilities."""
        excess = p.reliability + p.reliability_unrewarded - 1
        total = pt.switch(excess > 0, (2 * p.reliability_unrewarded - 1) / excess, 1)
        return total * p.reliability, total * (1 - p.reliability)

    def expected_reward(self, state: State, p: Values) -> Any:
        good, other = self._chances(p)
        return other + (good - other) * state.belief

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        good, other = self._chances(p)
        posterior = self._posterior(state, p, chosen, reward)
        divergence = pt.switch(posterior > 0, posterior * pt.log(posterior / state.belief), 0).sum()
        return {
            "chosen_uncertainty": p.reward_unit * (good - other) * pt.sqrt(state.belief.prod()),
            "information_gain": pt.switch(pt.isnan(reward), reward, divergence),
        }
