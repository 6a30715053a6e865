"""Curiosity beside its rivals: forgetting, uneven learning rates and habit, each of which also shuns an idle arm."""

from dataclasses import replace
from typing import Any

from trialwise.models.learners.curious.recu import Curious, ReCU
from trialwise.models.learners.curious.recu_points import ReCUPoints
from trialwise.models.learners.values.choice_kernel import kernel_update
from trialwise.models.learners.values.q_learning import QLearning, delta_update
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Rate, Real

EQUATIONS = """
    preference = beta·((1 − delta_share)·q + delta_share·Q) + info_weight·I + habit·K
    q, I and the drift as in {}
    Q as in q-learning, with delta_rate, delta_rate_unrewarded and forgetting
    every arm:  K ← K + habit_rate·([the arm was chosen] − K)
"""


class WithRivals(Curious):
    """Sets a whole Q-learner and a habit beside the curious agent that follows it among a class's bases."""

    source = "This project's union of Konaka & Honda (2023) with q-asymmetric and choice-kernel"

    delta_share = Rate("share of the expected reward that comes from the Q-learner", "Beta(1, 1)")
    delta_rate = Rate("the Q-learner's learning rate after a reward")
    delta_rate_unrewarded = Rate("the Q-learner's learning rate after none")
    forgetting = QLearning.forgetting
    habit = Real("pull toward the arms chosen lately", "Normal(0, 1.5)")
    habit_rate = Rate("how fast the habit follows the choices", "Uniform(0.02, 0.4)")
    value0 = replace(QLearning.value0, meaning="the Q-learner's value of every arm at the start")

    def start(self, p: Values) -> State:
        return State(**vars(super().start(p)), value=p.each_arm(p.value0), kernel=p.each_arm(0.0))

    def expected_reward(self, state: State, p: Values) -> Any:
        reward = self.expectations(state, p)[0]
        return reward + p.delta_share * (state.value - reward)

    def preference(self, state: State, p: Values) -> Any:
        gain = self.expectations(state, p)[1]
        return p.beta * self.expected_reward(state, p) + p.info_weight * gain + p.habit * state.kernel

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return State(
            **vars(super().learn(state, p, chosen, reward)),
            value=delta_update(state.value, p.delta_rate, p.delta_rate_unrewarded, p.forgetting, chosen, reward),
            kernel=kernel_update(state.kernel, p.habit_rate, chosen),
        )


class ReCUHybrid(WithRivals, ReCU):
    """ReCU beside a Q-learner and a habit, so that its curiosity is net of theirs.

    Examples
    --------
    >>> tw.fit("recu-hybrid", "mice.csv").summary()  # doctest: +SKIP
    """

    name = "recu-hybrid"
    equations = EQUATIONS.format("recu")
    conventions = f"{ReCU.conventions} Q starts at value0 and K at 0. Subjects share alpha and volatility."
    for_points = "recu-points-hybrid"

    alpha = replace(ReCU.alpha, by_subject=False)
    volatility = replace(ReCU.volatility, by_subject=False)


class ReCUPointsHybrid(WithRivals, ReCUPoints):
    """The same hybrid for rewards of any size.

    Examples
    --------
    >>> tw.fit("recu-points-hybrid", "people.csv").summary()  # doctest: +SKIP
    """

    name = "recu-points-hybrid"
    equations = EQUATIONS.format("recu-points")
    conventions = f"{ReCUPoints.conventions} Q starts at value0 and K at 0. Subjects share volatility."

    volatility = replace(ReCUPoints.volatility, by_subject=False)
