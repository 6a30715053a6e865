from typing import Any

from trialwise.models.agent import Agent
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Positive, Rate, Real


def delta_update(
    value: Any, rate_rewarded: Any, rate_unrewarded: Any, forgetting: Any, chosen: Any, reward: Any
) -> Any:
    rate = (reward > 0) * rate_rewarded + (reward <= 0) * rate_unrewarded
    change = chosen * rate * (reward - value) - (1 - chosen) * forgetting * value
    return value + change


class QLearning(Agent):
    """Delta-rule values that fade while an arm goes unchosen."""

    name = "q-learning"
    equations = """
        preference = beta·Q
        chosen arm:  Q ← Q + rate·(reward − Q), where rate is alpha if reward > 0, else alpha_unrewarded
        other arms:  Q ← (1 − forgetting)·Q
    """
    source = "Ito & Doya (2009), Journal of Neuroscience 29:9861"
    conventions = "Q starts at value0. Rewards are divided by the table's largest absolute reward."

    alpha = Rate("learning rate")
    alpha_unrewarded = Rate("learning rate after no reward", follows="alpha")
    forgetting = Rate("share of an unchosen arm's value lost a trial")
    beta = Positive("inverse temperature: how much value drives choice")
    value0 = Real("value of every arm at the start", "Normal(0.5, 0.5)", fixed=0.0)

    def start(self, p: Values) -> State:
        return State(value=p.each_arm(p.value0))

    def preference(self, state: State, p: Values) -> Any:
        return p.beta * state.value

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return State(value=delta_update(state.value, p.alpha, p.alpha_unrewarded, p.forgetting, chosen, reward))


class QDrift(QLearning):
    """Q-learning whose learning rate and inverse temperature drift: the rival in the ReCU paper."""

    name = "q-drift"
    source = "Konaka & Honda (2023), Nature Computational Science, doi:10.1038/s43588-023-00439-w"
    conventions = QLearning.conventions + " Logit alpha and ln beta take random walks; forgetting follows alpha."
    drifts = ("alpha", "beta")

    forgetting = Rate(QLearning.forgetting.meaning, follows="alpha")
