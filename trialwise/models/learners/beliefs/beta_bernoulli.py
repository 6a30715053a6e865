from typing import Any

import pytensor.tensor as pt

from trialwise.models.agent import Agent
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Positive, Rate, Real


class BetaBernoulli(Agent):
    """Counts each arm's wins and losses, and lets the counts fade."""

    name = "beta-bernoulli"
    equations = """
        the belief about an arm's chance of paying is Beta(wins0 + W, losses0 + L)
        preference = beta·(its mean) + uncertainty_weight·(its sd)
        every arm:  W ← (1 − decay)·W + [chosen and rewarded];  L ← (1 − decay)·L + [chosen and not rewarded]
    """
    source = "Raj & Kalyani (2017), arXiv:1707.09727"
    conventions = (
        "W and L start at 0, so a neglected arm returns to the first belief. The larger of two reward levels is a win. "
        "With decay = 0 the belief is the exact posterior for a constant arm."
    )
    binary_rewards = True

    decay = Rate("share of the counts lost a trial", "LogitNormal(-1.5, 1.2)")
    beta = Positive("inverse temperature: how much the mean drives choice", "LogNormal(1.6, 1)")
    uncertainty_weight = Real("pull toward an uncertain arm", "Normal(0, 5)", fixed=0.0)
    wins0 = Positive("wins in the first belief", "LogNormal(0, 1)", fixed=1.0)
    losses0 = Positive("losses in the first belief", "LogNormal(0, 1)", fixed=1.0)

    def start(self, p: Values) -> State:
        return State(wins=p.each_arm(0.0), losses=p.each_arm(0.0))

    def report(self, state: State, p: Values) -> dict[str, Any]:
        total = p.wins0 + p.losses0 + state.wins + state.losses
        mean = (p.wins0 + state.wins) / total
        return {**vars(state), "belief": mean, "uncertainty": pt.sqrt(mean * (1 - mean) / (total + 1))}

    def preference(self, state: State, p: Values) -> Any:
        held = self.report(state, p)
        return p.beta * held["belief"] + p.uncertainty_weight * held["uncertainty"]

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        kept = 1 - p.decay
        return State(wins=kept * state.wins + chosen * reward, losses=kept * state.losses + chosen * (1 - reward))

    def expected_reward(self, state: State, p: Values) -> Any:
        return self.report(state, p)["belief"]

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        wins = p.wins0 + (chosen * state.wins).sum()
        total = wins + p.losses0 + (chosen * state.losses).sum()
        alike = reward * wins + (1 - reward) * (total - wins)  # the count of outcomes such as this one
        return {
            "learning_rate": 1 / (total + 1),
            "chosen_uncertainty": p.reward_unit * (chosen * self.report(state, p)["uncertainty"]).sum(),
            "information_gain": pt.psi(alike + 1) - pt.psi(total + 1) - pt.log(alike / total),
        }
