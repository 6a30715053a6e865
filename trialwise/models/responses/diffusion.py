"""Ratcliff's diffusion between two bounds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, ZERO, Expr
from trialwise.models.responses import wiener
from trialwise.models.responses.passage import SHORTEST_TIME, Density, gauss_legendre

START_NODES = 5
TIME_NODES = 10
# A distribution function is far smoother than a density, and far more expensive.
DEADLINE_START_NODES = 3
DEADLINE_TIME_NODES = 2
NORMAL_NODES = 0.45 * (np.arange(24) - 11.5)
NORMAL_WEIGHTS = np.exp(-(NORMAL_NODES**2) / 2) / np.exp(-(NORMAL_NODES**2) / 2).sum()
type Nodes = list[tuple[Expr, float]]


def _across(centre: Expr, width: Expr, count: int) -> Nodes:
    """For the mean over a uniform range. One that is fixed at 0 costs nothing."""
    if width is ZERO:
        return [(centre, 1.0)]
    return [(centre + (node - 0.5) * width, weight) for node, weight in gauss_legendre(count)]


@dataclass(frozen=True)
class Diffusion:
    """The upper bound is the second arm. A range is narrowed where it would cross a bound, or zero time."""

    drift_rate: Expr
    drift_variance: Expr
    boundary: Expr
    start_point: Expr
    non_decision: Expr
    start_range: Expr
    non_decision_range: Expr

    @property
    def _start_width(self) -> Expr:
        room = 2 * ex.minimum(self.start_point, 1 - self.start_point)
        return ZERO if self.start_range is ZERO else ex.minimum(self.start_range, room)

    @property
    def _delay_width(self) -> Expr:
        if self.non_decision_range is ZERO:
            return ZERO
        return ex.maximum(ex.minimum(self.non_decision_range, 2 * self.non_decision), 1e-6)

    @property
    def _variance(self) -> Expr:
        return self.drift_variance * self.boundary**2

    def _drift_toward(self, choice: Expr) -> Expr:
        return ex.select(choice, self.drift_rate, -self.drift_rate) * self.boundary

    def _distances(self, choice: Expr, count: int = START_NODES) -> Nodes:
        return _across(ex.select(choice, 1 - self.start_point, self.start_point), self._start_width, count)

    def _scaled(self, decision_time: Expr) -> Expr:
        return ex.maximum(decision_time, SHORTEST_TIME) * self.boundary**-2

    def density(self, choice: Expr, time: Expr) -> Density:
        drift = self._drift_toward(choice)
        parts = []
        for distance, start_weight in self._distances(choice):
            for scaled_time, time_weight in self._decision_times(time, distance):
                factor, exponent = wiener.density(scaled_time, distance, drift, self._variance)
                parts.append(Density(factor * (start_weight * time_weight * self.boundary**-2), exponent))
        return parts[0] if len(parts) == 1 else Density(sum((part.value() for part in parts), ZERO), ZERO)

    def _decision_times(self, time: Expr, distance: Expr) -> list[tuple[Expr, Expr]]:
        """Nodes over the range of non-decision times. They are spread in log time, and skip the empty start."""
        centre, width = time - self.non_decision, self._delay_width
        if width is ZERO:
            return [(self._scaled(centre), ONE)]
        longest = self._scaled(centre + width * 0.5)
        shortest = ex.maximum(self._scaled(centre - width * 0.5), 1 / (1 / longest + 40 / distance**2))
        span = ex.log(longest / shortest)
        times = [(shortest * ex.exp(node * span), weight) for node, weight in gauss_legendre(TIME_NODES)]
        return [(each, each * (span * self.boundary**2 / width) * weight) for each, weight in times]

    def finished(self, time: Expr | None) -> list[Expr]:
        if time is None:
            return [self._ever(choice) for choice in (ZERO, ONE)]
        return [self._by(time, choice) for choice in (ZERO, ONE)]

    def _ever(self, choice: Expr) -> Expr:
        drifts = [(self._drift_toward(choice), 1.0)]
        if self._variance is not ZERO:
            sd = ex.sqrt(self._variance)
            drifts = [(drifts[0][0] + sd * z, weight) for z, weight in zip(NORMAL_NODES, NORMAL_WEIGHTS, strict=True)]
        parts = (
            wiener.probability(distance, drift) * (start_weight * drift_weight)
            for distance, start_weight in self._distances(choice)
            for drift, drift_weight in drifts
        )
        return sum(parts, ZERO)

    def _by(self, time: Expr, choice: Expr) -> Expr:
        drift = self._drift_toward(choice)
        parts = (
            wiener.distribution(self._scaled(time - delay), distance, drift, self._variance) * (weight * delay_weight)
            for distance, weight in self._distances(choice, DEADLINE_START_NODES)
            for delay, delay_weight in _across(self.non_decision, self._delay_width, DEADLINE_TIME_NODES)
        )
        return sum(parts, ZERO)

    def unfinished(self, time: Expr) -> Expr:
        return ex.maximum(1 - sum(self.finished(time), ZERO), 1e-12)

    def sample(self, uniform: Sequence[Expr], normal: Sequence[Expr]) -> tuple[Expr, Expr]:
        for_choice, for_time, for_start, for_delay = uniform
        drift = (self.drift_rate + ex.sqrt(self.drift_variance) * normal[0]) * self.boundary
        start = self.start_point + self._start_width * (for_start - 0.5)
        choice = ex.less(for_choice, wiener.probability(1 - start, drift))
        decision_time = wiener.quantile(for_time, ex.select(choice, 1 - start, start), drift) * self.boundary**2
        return choice, self.non_decision + self._delay_width * (for_delay - 0.5) + decision_time
