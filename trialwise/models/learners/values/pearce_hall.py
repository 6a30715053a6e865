from dataclasses import replace
from typing import Any

from trialwise.models.learners.outcomes import FLOOR, KnowsRange
from trialwise.models.learners.values.q_learning import QLearning
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Rate


class PearceHall(KnowsRange):
    """A delta rule that learns faster about an arm that has lately surprised it."""

    name = "pearce-hall"
    equations = """
        preference = beta·Q
        chosen arm:  δ = reward − Q;  Q ← Q + alpha·A·δ;  A ← A + associability_rate·(|δ|/(1 − reward_floor) − A)
        other arms:  Q ← (1 − forgetting)·Q
    """
    source = "Pearce & Hall (1980), Psychological Review 87:532, in the form of Li et al. (2011), Nat Neurosci 14:1250"
    conventions = (
        f"{QLearning.conventions} Each arm's associability A starts at associability0. Surprise is a share of the "
        f"rewards' range, so that no step overshoots. {FLOOR}"
    )

    alpha = Rate("learning rate at full associability", "LogitNormal(0, 1.2)")
    associability_rate = Rate("how fast associability follows surprise")
    associability0 = Rate("associability at the start", "LogitNormal(1, 1.2)", fixed=1.0)
    forgetting = replace(QLearning.forgetting, fixed=0.0)
    beta = QLearning.beta
    value0 = QLearning.value0

    def start(self, p: Values) -> State:
        return State(value=p.each_arm(p.value0), associability=p.each_arm(p.associability0))

    def preference(self, state: State, p: Values) -> Any:
        return p.beta * state.value

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        error = reward - state.value
        surprise = abs(error) / (1 - p.reward_floor)
        change = chosen * p.alpha * state.associability * error - (1 - chosen) * p.forgetting * state.value
        return State(
            value=state.value + change,
            associability=state.associability + chosen * p.associability_rate * (surprise - state.associability),
        )

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        return {"learning_rate": p.alpha * (chosen * state.associability).sum()}
