from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.models.agent import Agent
from trialwise.models.responses.base import Response
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Parameter, Real


class PlainDiffusion(Agent):
    """The drift-diffusion model of choices and their times, with no learning."""

    name = "ddm"
    equations = """
        evidence starts at start_point·boundary, and moves at drift_rate with unit noise
        it ends at 0 (the first arm) or at boundary (the second); rt = that time + non_decision
    """
    source = "Ratcliff (1978), Psychological Review 85:59; Ratcliff & Tuerlinckx (2002), Psychon. Bull. Rev. 9:438"
    conventions = (
        "Rewards are not read. boundary is the whole separation. Conditions enter by formulas. In a race of three arms "
        "or more, each arm but the first has its own drift_rate."
    )
    defaults = {"response": "ddm"}
    needs_rewards = False

    drift_rate = Real("evidence a second toward the second arm", "Normal(0, 2)")
    stickiness = replace(Response.stickiness, fixed=0.0)
    bias = replace(Response.bias, fixed=0.0)

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        own = super().own_parameters(trials)
        if trials is None or len(trials.arms) <= 2:
            return own
        lead = replace(own.pop("drift_rate"), meaning="lead of this arm's rate over the first's")
        return {f"drift_rate[{arm}]": lead for arm in trials.arms[1:]} | own

    def preference(self, state: State, p: Values) -> Any:
        return pt.zeros(p.arms)[1:].inc(p.drift_rate)
