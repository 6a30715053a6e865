from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from trialwise.models.learners.outcomes import FLOOR, SeesOutcomes
from trialwise.models.learners.values.q_learning import QLearning
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Rate


class QCounterfactual(SeesOutcomes, QLearning):
    """Q-learning that also learns about the arms it did not choose, from shown or imagined outcomes."""

    name = "q-counterfactual"
    equations = """
        preference = beta·Q;  the chosen arm learns as in q-learning
        other arms:  Q ← Q + rate·(o − Q), where rate is alpha_unchosen if o > 0, else alpha_unchosen_unrewarded
        o is the arm's shown outcome if outcomes are named, else the opposite of the reward, 1 + reward_floor − reward
        an arm with no o:  Q ← (1 − forgetting)·Q
    """
    source = "Gläscher et al. (2009), Cerebral Cortex 19:483; Palminteri et al. (2017), PLoS Comput Biol 13:e1005684"
    conventions = (
        f"{QLearning.conventions} The opposite of a reward r is 1 − r for 0/1, and −r for −1/1. {FLOOR} "
        "outcomes names one column an arm, or with two arms one column for whichever was not chosen. An empty cell, "
        "or the number not_shown, is an outcome that was not shown."
    )

    forgetting = replace(QLearning.forgetting, fixed=0.0)
    alpha_unchosen = Rate("learning rate of an unchosen arm", follows="alpha")
    alpha_unchosen_unrewarded = Rate("the same when its outcome is no reward", follows="alpha_unchosen")

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        if hasattr(p, "outcomes"):
            known, outcome = 1 - pt.isnan(p.outcomes), pt.switch(pt.isnan(p.outcomes), 0, p.outcomes)
        else:
            known, outcome = chosen.sum(), 1 + p.reward_floor - reward
        rate = pt.switch(outcome > 0, p.alpha_unchosen, p.alpha_unchosen_unrewarded)
        factual = super().learn(state, p, chosen, reward).value
        return State(value=pt.switch(known * (1 - chosen), state.value + rate * (outcome - state.value), factual))
