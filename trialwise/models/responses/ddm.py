"""The drift-diffusion response."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import push_forward
from trialwise.compiler.expression import Expr
from trialwise.models.responses.diffusion import Diffusion
from trialwise.models.responses.timed import WITH_LAPSES, TimedResponse, WithLapses
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Positive, Rate

SHARED_IF_FREED: dict[str, Any] = {"fixed": 0.0, "by_subject": False}


class DriftDiffusion(TimedResponse):
    """Evidence with unit noise drifts between 0 and `boundary`, at the second arm's logit less the first's."""

    description = (
        "evidence with unit noise started at start_point of the way from 0 to boundary, and drifted at the second "
        "arm's logit less the first's (Ratcliff 1978)."
    ) + WITH_LAPSES
    two_arms = True
    integrates_walks = True
    for_more_arms = "Use response='race' or 'lba', which take any number."
    unless_given: ClassVar[dict[str, float]] = TimedResponse.unless_given | {"start_point": 0.5}

    boundary = replace(TimedResponse.boundary, meaning="separation of the two bounds")
    start_point = Rate("where evidence starts, as a share of the way to the second arm's bound", "LogitNormal(0, 0.5)")
    # One subject's trials say too little of these three, whose sds between subjects then mix very slowly.
    drift_rate_sd = Positive("sd of the drift rate between trials", "LogNormal(-0.5, 0.8)", **SHARED_IF_FREED)
    start_range = Rate("width of start_point's range between trials", "LogitNormal(-1.5, 1)", **SHARED_IF_FREED)
    non_decision_range = Positive(
        "width of non_decision's range between trials", "LogNormal(-2.3, 0.7)", **SHARED_IF_FREED
    )

    def process(self, logits: Sequence[Expr], available: Sequence[Expr], p: Values) -> Diffusion:
        return Diffusion(
            drift_rate=logits[1] - logits[0],
            drift_variance=p.drift_rate_sd**2,
            boundary=p.boundary,
            start_point=p.start_point,
            non_decision=p.non_decision,
            start_range=p.start_range,
            non_decision_range=p.non_decision_range,
        )

    def random_numbers(self, arms: int) -> tuple[int, int]:
        return 4, 1

    def averaged(self, logits: Any, spread: Any, p: Values, chosen: Any) -> State:
        observed = p.chosen_arm, p.rt, p.rt_measured, chosen.sum()
        found = self._traced(_averaged, logits, p, spread[1] - spread[0], *observed, shape=(3,))
        return State(log_density=found[0], mean=found[1], variance=found[2])

    def averaged_probabilities(self, logits: Any, spread: Any, p: Values) -> Any:
        lead = spread[1] - spread[0]
        return self._traced(lambda trial, sd: _widened(trial, sd)[0].probabilities(), logits, p, lead, shape=(2,))


def _widened(trial: WithLapses, spread: Expr) -> tuple[WithLapses, Expr]:
    """A walk's uncertainty acts as more of drift_rate_sd. Also gives the drift rate, as a node to differentiate by."""
    process = cast(Diffusion, trial.process)
    drift_rate = ex.sealed(process.drift_rate, "drift rate")
    widened = replace(process, drift_rate=drift_rate, drift_variance=process.drift_variance + spread**2)
    return replace(trial, process=widened), drift_rate


def _averaged(trial: WithLapses, spread: Expr, choice: Expr, time: Expr, measured: Expr, made: Expr) -> list[Expr]:
    """The moments follow from the derivatives by the drift rate, by Stein's identity."""
    widened, drift_rate = _widened(trial, spread)
    first, second = widened.probabilities()
    log_density = ex.select(measured, widened.log_density(choice, time), ex.log(ex.select(choice, second, first)))
    if trial.deadline is not None:
        log_density = ex.select(made, log_density, widened.log_missed())
    (gradient,) = push_forward([log_density], drift_rate)
    (curvature,) = push_forward([gradient], drift_rate)
    return [log_density, spread * gradient, ex.maximum(1 + spread**2 * curvature, 1e-3)]
