"""The psychometric function, whose two asymptotes may differ."""

from typing import Any

import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.models.responses.base import Response
from trialwise.models.responses.softmax import Softmax
from trialwise.models.state import Values
from trialwise.parameters.declarations import Parameter, Rate


class SideLapses(Response):
    """P(arm) = lapse[arm]/2 + (1 − the mean lapse)·softmax(logits). With equal lapses it is the usual softmax."""

    two_arms = True

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        arms = ("left", "right") if trials is None else trials.arms
        lapses = {f"lapse[{arm}]": Rate(f"twice the share of lapses to {arm}", Softmax.lapse.prior) for arm in arms}
        return super().own_parameters(trials) | lapses

    def probabilities(self, logits: Any, p: Values) -> Any:
        return p.lapse / 2 + (1 - p.lapse.mean()) * pt.sigmoid(logits - logits[::-1])

    def log_density(self, logits: Any, p: Values, chosen: Any) -> Any:
        lead = (chosen * (logits - logits[::-1])).sum()
        attentive = (1 - p.lapse.mean()) * pt.sigmoid(lead)
        return pt.log(pt.maximum((chosen * p.lapse).sum() / 2 + attentive, 1e-300))
