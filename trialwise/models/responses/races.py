"""The responses in which one accumulator an arm races the others."""

import math
from collections.abc import Sequence

from trialwise.compiler.expression import ZERO, Expr
from trialwise.models.responses.accumulators import BallisticAccumulators, WaldAccumulators
from trialwise.models.responses.timed import WITH_LAPSES, TimedResponse
from trialwise.models.state import Values
from trialwise.parameters.declarations import Positive, Rate

# A set of ballistic rates is all negative with probability under 2**-arms, so this many fail under 1e-6 of trials.
RATES_DRAWN = 20


def _rates(logits: Sequence[Expr], available: Sequence[Expr], urgency: Expr) -> list[Expr]:
    offered = [logit * on for logit, on in zip(logits, available, strict=True)]
    mean = sum(offered, ZERO) / sum(available, ZERO)
    return [urgency + logit - mean for logit in offered]


class Race(TimedResponse):
    """Each arm's evidence diffuses from 0 to `boundary`, at `urgency` plus its logit's lead over the mean."""

    description = (
        "each arm's evidence diffused with unit noise from 0 to boundary, at urgency plus its logit's lead over the "
        "mean."
    ) + WITH_LAPSES

    urgency = Positive("rate that all arms share", "LogNormal(0.5, 0.7)")

    def process(self, logits: Sequence[Expr], available: Sequence[Expr], p: Values) -> WaldAccumulators:
        return WaldAccumulators(_rates(logits, available, p.urgency), available, p.boundary, p.non_decision)

    def random_numbers(self, arms: int) -> tuple[int, int]:
        return 2 * arms, arms


class LinearBallistic(TimedResponse):
    """The linear ballistic accumulator, with the rates of `Race`, given that at least one is positive."""

    description = (
        "each arm's evidence rose in a line from a uniform start, up to start_range of boundary, at a Normal rate with "
        "sd drift_rate_sd around urgency plus its logit's lead over the mean; at least one rate was positive (Brown & "
        "Heathcote 2008)."
    ) + WITH_LAPSES

    urgency = Race.urgency
    start_range = Rate("highest start, as a share of the boundary", "LogitNormal(0, 1)")
    drift_rate_sd = Positive("sd of each rate between trials, which sets the scale", "LogNormal(0, 0.5)", fixed=1.0)

    def process(self, logits: Sequence[Expr], available: Sequence[Expr], p: Values) -> BallisticAccumulators:
        rates = _rates(logits, available, p.urgency)
        return BallisticAccumulators(rates, available, p.boundary, p.non_decision, p.start_range, p.drift_rate_sd)

    def random_numbers(self, arms: int) -> tuple[int, int]:
        return arms, arms * math.ceil(RATES_DRAWN / arms)
