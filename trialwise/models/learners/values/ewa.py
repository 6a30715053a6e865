from typing import Any

from trialwise.models.agent import Agent
from trialwise.models.learners.values.q_learning import QLearning
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Positive, Rate


class ExperienceWeighted(Agent):
    """Experience-weighted attraction: the more an arm has been tried, the less one outcome moves it."""

    name = "ewa"
    equations = """
        preference = beta·Q
        chosen arm:  N′ = experience_retention·N + 1;  Q ← (value_retention·N·Q + reward)/N′;  N ← N′
    """
    source = "Camerer & Ho (1999), Econometrica 67:827, in the form of den Ouden et al. (2013), Neuron 80:1090"
    conventions = f"{QLearning.conventions} N starts at experience0. Unchosen arms do not change."

    value_retention = Rate("φ: share of past payoffs kept at a choice", "LogitNormal(0.5, 1.2)")
    experience_retention = Rate("ρ: share of experience kept at a choice", "LogitNormal(0, 1.2)")
    beta = QLearning.beta
    value0 = QLearning.value0
    experience0 = Positive("experience of every arm at the start", "LogNormal(0, 1)", fixed=0.0)

    def start(self, p: Values) -> State:
        return State(value=p.each_arm(p.value0), experience=p.each_arm(p.experience0))

    def preference(self, state: State, p: Values) -> Any:
        return p.beta * state.value

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        before = (chosen * state.experience).sum()
        after = p.experience_retention * before + 1
        value = (p.value_retention * before * (chosen * state.value).sum() + reward) / after
        return State(
            value=chosen * value + (1 - chosen) * state.value,
            experience=chosen * after + (1 - chosen) * state.experience,
        )

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        return {"learning_rate": 1 / (p.experience_retention * (chosen * state.experience).sum() + 1)}
