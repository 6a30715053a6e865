from typing import Any

import pytensor.tensor as pt

from trialwise.models.agent import Agent
from trialwise.models.parameters import Positive, Rate
from trialwise.models.play.state import State, Values


class ReversalBelief(Agent):
    """Believes that one of two arms is the good one, and that they sometimes swap."""

    name = "reversal-belief"
    equations = """
        b is the belief that an arm is the good one;  preference = beta·b
        the good arm pays with chance_good and the other with chance_bad, and b follows the outcome by Bayes' rule
        then:  b ← (1 − reversal)·b + reversal·(1 − b)
    """
    source = "Hampton, Bossaerts & O'Doherty (2006), Journal of Neuroscience 26:8360"
    conventions = (
        "b starts at 1/2. The larger of two reward levels is a reward. The chances are those that the agent assumes; "
        "fix them at the task's for an ideal observer."
    )
    binary_rewards = True
    two_arms = True

    reversal = Rate("assumed chance a trial that the arms swap", "LogitNormal(-2.5, 1)")
    chance_good = Rate("assumed chance that the good arm pays", "LogitNormal(1, 1)")
    chance_bad = Rate("assumed chance that the other arm pays", "LogitNormal(-1.5, 1)")
    beta = Positive("inverse temperature: how much belief drives choice", "LogNormal(0.7, 1)")

    def start(self, p: Values) -> State:
        return State(belief=p.each_arm(0.5))

    def preference(self, state: State, p: Values) -> Any:
        return p.beta * state.belief

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        if_good = pt.switch(reward, p.chance_good, 1 - p.chance_good)
        if_bad = pt.switch(reward, p.chance_bad, 1 - p.chance_bad)
        # With an empty reward no arm is chosen, and the same factor for both leaves the belief as it is.
        joint = state.belief * pt.switch(chosen, if_good, pt.switch(chosen.sum(), if_bad, 1))
        # An outcome that the agent holds impossible teaches it nothing.
        belief = pt.switch(joint.sum() > 0, joint / joint.sum(), state.belief)
        return State(belief=p.reversal + (1 - 2 * p.reversal) * belief)
