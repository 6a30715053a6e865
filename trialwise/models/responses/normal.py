"""A continuous report, with no choice: a prediction, a rating, a lick rate."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import unknown
from trialwise.models.inputs import Input, Number, Played
from trialwise.models.responses.base import QUANTILES, Response, quantiles
from trialwise.models.responses.report_curves import acquisition, after_outcomes
from trialwise.models.state import Noise, State, Values
from trialwise.models.statistics import Statistic
from trialwise.parameters.declarations import Parameter, Positive, Real
from trialwise.parameters.priors import Link, Prior

NOISES = ("normal", "student-t")


class Normal(Response):
    """report = intercept + slope·prediction + report_sd·noise, where the noise is Normal or Student's t.

    The priors are in units of the table's own reports, so that one set serves ratings, pixels and licks.
    """

    has_choice = False
    defaults = {"noise": "normal", "report_centre": None, "report_spread": None, "report_resolution": None}

    report = Number("the continuous response, made before the trial's outcome")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.options["noise"] not in NOISES:
            raise unknown("noise", self.options["noise"], NOISES)
        self.heavy_tails = self.options["noise"] == "student-t"

    def from_table(self, trials: Trials, inputs: Mapping[str, Input]) -> Mapping[str, float]:
        reports = known_values(inputs["report"], trials)
        gaps = np.diff(np.unique(reports))
        if not len(gaps):
            return {"report_centre": 0.0, "report_spread": 1.0, "report_resolution": 1.0}
        return {"report_centre": reports.mean(), "report_spread": reports.std(), "report_resolution": gaps.min()}

    def noise_parameter(self, typical: float, log_sd: float) -> Parameter:
        """`report_sd`, whose prior starts where a rounded report that is predicted exactly would be certain.

        Below that, such reports would raise the likelihood without limit.
        """
        certain = (self.options["report_resolution"] or 0.0) / math.sqrt(2 * math.pi)
        least = min(certain, (self.options["report_spread"] or 1.0) / 10)
        prior = Prior.of("LogNormal", math.log(typical), log_sd).within(Link(least))
        return Positive("scale of the report's noise", prior)

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        centre = self.options["report_centre"] or 0.0
        spread = self.options["report_spread"] or 1.0
        own = super().own_parameters(trials) | {
            "intercept": Real("report at a prediction of 0", f"Normal({centre}, {3 * spread})"),
            "slope": Real("report for a unit of prediction", f"Normal(0, {5 * spread})"),
            "report_sd": self.noise_parameter(spread / 2, 1.0),
        }
        if self.heavy_tails:
            own["tail_freedom"] = Positive("degrees of freedom of the noise", "LogNormal(1.6, 0.8)", by_subject=False)
        return own

    def mean(self, logits: Any, p: Values) -> Any:
        return p.intercept + p.slope * logits[0]

    def scale(self, logits: Any, p: Values) -> Any:
        return p.report_sd

    def log_density(self, logits: Any, p: Values, chosen: Any) -> Any:
        scale = self.scale(logits, p)
        square = ((p.report - self.mean(logits, p)) / scale) ** 2
        if not self.heavy_tails:
            return -square / 2 - pt.log(scale) - math.log(2 * math.pi) / 2
        freedom = p.tail_freedom
        constant = pt.gammaln((freedom + 1) / 2) - pt.gammaln(freedom / 2) - pt.log(freedom * math.pi) / 2
        return constant - pt.log(scale) - (freedom + 1) / 2 * pt.log(1 + square / freedom)

    def sample(self, logits: Any, p: Values, noise: Noise) -> State:
        error = _student_t(p.tail_freedom, noise) if self.heavy_tails else noise.normal()
        return State(report=self.mean(logits, p) + self.scale(logits, p) * error)

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        yield Statistic("reports", "quantile", "report", QUANTILES, quantiles(played["report"]))
        yield from acquisition(trials, played)
        yield from after_outcomes(trials, played)


def known_values(declared: Input, trials: Trials) -> np.ndarray:
    """An input's values without its empty cells; none where the table lacks it, as a task's does."""
    if not declared.is_in(trials):
        return np.empty(0)
    (values,) = declared.recorded(trials, "the model").values()
    return values[~np.isnan(values)]


def _student_t(freedom: Any, noise: Noise) -> Any:
    """Bailey's (1994) polar form, which needs no rejection."""
    radius = pt.sqrt(freedom * (pt.exp(-2 * pt.log(noise.uniform()) / freedom) - 1))
    return radius * pt.cos(2 * math.pi * noise.uniform())
