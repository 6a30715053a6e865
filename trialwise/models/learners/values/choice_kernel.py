from dataclasses import replace
from typing import Any

from trialwise.models.agent import Agent
from trialwise.models.learners.baselines import TEN_RULES
from trialwise.models.learners.values.q_learning import QLearning
from trialwise.models.responses.softmax import Softmax
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Rate, Real


def kernel_update(kernel: Any, rate: Any, chosen: Any) -> Any:
    return kernel + rate * (chosen - kernel)


class ChoiceKernel(Agent):
    """Habit alone: prefers the arms that it has chosen lately, whatever they paid."""

    name = "choice-kernel"
    equations = """
        preference = kernel_weight·K
        every arm:  K ← K + kernel_rate·([the arm was chosen] − K)
    """
    source = TEN_RULES + ", model 4"
    conventions = "K starts at 0. Rewards are not read. The kernel takes the place of stickiness, its case of rate 1."
    needs_rewards = False
    unit_scale = {"kernel_weight": 1.0}

    kernel_rate = Rate("how fast the kernel follows the choices")
    kernel_weight = Real("pull toward the arms chosen lately", "Normal(0, 2)")
    stickiness = replace(Softmax.stickiness, fixed=0.0)

    def start(self, p: Values) -> State:
        return State(kernel=p.each_arm(0.0))

    def preference(self, state: State, p: Values) -> Any:
        return p.kernel_weight * state.kernel

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return State(kernel=kernel_update(state.kernel, p.kernel_rate, chosen))


class QChoiceKernel(ChoiceKernel, QLearning):
    """Q-learning plus a habit."""

    name = "q-choice-kernel"
    equations = """
        preference = beta·Q + kernel_weight·K
        Q as in q-learning, and K as in choice-kernel
    """
    source = TEN_RULES + ", model 5, which has forgetting = 0"
    conventions = QLearning.conventions + " K starts at 0, and takes the place of stickiness."
    needs_rewards = True
    unit_scale = {"beta": 1.0}

    def start(self, p: Values) -> State:
        return State(**vars(QLearning.start(self, p)), **vars(super().start(p)))

    def preference(self, state: State, p: Values) -> Any:
        return QLearning.preference(self, state, p) + super().preference(state, p)

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        values = QLearning.learn(self, state, p, chosen, reward)
        return State(**vars(values), **vars(super().learn(state, p, chosen, reward)))
