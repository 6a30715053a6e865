from typing import Any

import pytensor.tensor as pt

from trialwise.models.agent import Agent
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Positive


class RecursiveLogistic(Agent):
    """A logistic regression on the last choice and on all past rewards, whose weights fade exponentially."""

    name = "rflr"
    equations = """
        preference = E
        every arm:  E ← exp(−1/tau)·E + beta·[the arm was chosen]·reward
    """
    source = "Beron et al. (2022), PNAS 119:e2113961119"
    conventions = (
        "E starts at 0. The larger of two reward levels is 1, and the other 0. The paper's α is stickiness, and its φ "
        "is the difference between the two arms' E."
    )
    binary_rewards = True

    beta = Positive("evidence that one reward adds", "LogNormal(0.5, 1)")
    tau = Positive("trials over which evidence fades to 1/e", "LogNormal(0.7, 1)")

    def start(self, p: Values) -> State:
        return State(evidence=p.each_arm(0.0))

    def preference(self, state: State, p: Values) -> Any:
        return state.evidence

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return State(evidence=pt.exp(-1 / p.tau) * state.evidence + chosen * p.beta * reward)

    def expected_reward(self, state: State, p: Values) -> Any:
        """E as a running average of rewards: the value of the Q-learner that makes the same choices."""
        return state.evidence * (1 - pt.exp(-1 / p.tau)) / p.beta
