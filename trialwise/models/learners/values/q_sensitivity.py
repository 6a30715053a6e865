from typing import Any

import pytensor.tensor as pt

from trialwise.models.learners.outcomes import FLOOR, KnowsRange
from trialwise.models.learners.values.q_learning import QLearning
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Positive, Rate


class QSensitivity(KnowsRange):
    """Learns what each arm gives and what it costs, and weighs the two separately."""

    name = "q-sensitivity"
    equations = """
        preference = reward_sensitivity·G − punishment_sensitivity·L
        chosen arm:  G ← G + alpha·(gain − G);  L ← L + alpha_punishment·(loss − L)
        other arms:  G ← (1 − forgetting)·G;  L ← (1 − forgetting_punishment)·L
        gain = max(reward, 0);  loss = max(−reward, 0) if reward_floor is −1, else 1 − reward
    """
    source = "Seymour et al. (2012), Journal of Neuroscience 32:5833"
    conventions = (
        "G and L start at 0. Rewards are divided by the table's largest absolute reward. Where none is negative, the "
        "punishment is falling short of the largest, so 0/1 and −1/1 agree. The sensitivities take the place of beta. "
        + FLOOR
    )
    unit_scale = {"reward_sensitivity": 1.0}

    alpha = QLearning.alpha
    alpha_punishment = Rate("learning rate of losses", follows="alpha")
    forgetting = QLearning.forgetting
    forgetting_punishment = Rate("the same for its expected loss", follows="forgetting")
    reward_sensitivity = Positive("how much expected gain attracts")
    punishment_sensitivity = Positive("how much expected loss repels", "LogNormal(0, 1.2)")

    def start(self, p: Values) -> State:
        return State(gain=p.each_arm(0.0), loss=p.each_arm(0.0))

    def preference(self, state: State, p: Values) -> Any:
        return p.reward_sensitivity * state.gain - p.punishment_sensitivity * state.loss

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        def moved(value: Any, outcome: Any, rate: Any, forgetting: Any) -> Any:
            return value + chosen * rate * (outcome - value) - (1 - chosen) * forgetting * value

        gain, loss = pt.maximum(reward, 0), pt.maximum(1 + p.reward_floor - reward, 0)
        return State(
            gain=moved(state.gain, gain, p.alpha, p.forgetting),
            loss=moved(state.loss, loss, p.alpha_punishment, p.forgetting_punishment),
        )

    def expected_reward(self, state: State, p: Values) -> Any:
        return state.gain + p.reward_floor * state.loss
