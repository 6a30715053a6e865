"""Races of one independent accumulator an arm, in which the first to reach the boundary is chosen."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, ZERO, Expr
from trialwise.models.responses.choice_rule import one_hot
from trialwise.models.responses.passage import SHORTEST_TIME, Density, gauss_legendre, scaled_erfc, wald_time

NODES = 24
NEVER = 1e30
ROOT_HALF = math.sqrt(0.5)


@dataclass(frozen=True)
class Accumulators(ABC):
    """An arm that is not `available` does not run."""

    rates: Sequence[Expr]
    available: Sequence[Expr]
    boundary: Expr
    non_decision: Expr

    @abstractmethod
    def _arrival(self, rate: Expr, time: Expr) -> Density:
        """Of one accumulator's arrival at this decision time."""

    @abstractmethod
    def _survival(self, rate: Expr, time: Expr) -> Expr:
        """The probability that it has not yet arrived."""

    @abstractmethod
    def _span(self) -> tuple[Expr, Expr, Expr]:
        """The earliest, a typical and the latest decision time."""

    @abstractmethod
    def _arrivals(self, uniform: Sequence[Expr], normal: Sequence[Expr]) -> list[Expr]:
        """A draw of each accumulator's time."""

    def _endless(self) -> Expr:
        """The probability that none ever arrives. Such a race is run again."""
        return ZERO

    def _fastest(self) -> Expr:
        return functools.reduce(ex.maximum, (rate * on for rate, on in zip(self.rates, self.available, strict=True)))

    def _decision_time(self, time: Expr) -> Expr:
        return ex.maximum(time - self.non_decision, SHORTEST_TIME)

    def _survivals(self, time: Expr) -> list[Expr]:
        pairs = zip(self.rates, self.available, strict=True)
        return [ex.select(available, self._survival(rate, time), 1) for rate, available in pairs]

    def density(self, choice: Expr, time: Expr) -> Density:
        time, chosen = self._decision_time(time), one_hot(choice, len(self.rates))
        rate = sum((taken * rate for taken, rate in zip(chosen, self.rates, strict=True)), ZERO)
        factor, exponent = self._arrival(rate, time)
        for arm in range(len(self.rates) - 1):
            before = ex.less(arm, choice)
            rival = self._survival(ex.select(before, *self.rates[arm : arm + 2]), time)
            factor *= ex.select(ex.select(before, *self.available[arm : arm + 2]), rival, 1)
        return Density(factor / (1 - self._endless()), exponent)

    def unfinished(self, time: Expr) -> Expr:
        running = math.prod(self._survivals(self._decision_time(time)), start=ONE)
        return ex.maximum((running - self._endless()) / (1 - self._endless()), 1e-300)

    def finished(self, time: Expr | None) -> list[Expr]:
        """By quadrature over t/(t + a typical time), which brings a long tail into a short range."""
        earliest, typical, latest = self._span()
        if time is not None:
            latest = ex.minimum(latest, self._decision_time(time))
            earliest = ex.minimum(earliest, latest * 0.5)
        low, high = (each / (each + typical) for each in (earliest, latest))
        wins = [ex.wrap(1e-300) * available for available in self.available]
        for node, weight in gauss_legendre(NODES):
            position = low + (high - low) * node
            moment = typical * position / (1 - position)
            survivals = self._survivals(moment)
            for arm, rate in enumerate(self.rates):
                rivals = math.prod(survivals[:arm] + survivals[arm + 1 :], start=self.available[arm])
                wins[arm] += self._arrival(rate, moment).value() * rivals * (weight / (1 - position) ** 2)
        total = ONE if time is None else 1 - self.unfinished(time)
        return [each / sum(wins, ZERO) * total for each in wins]

    def sample(self, uniform: Sequence[Expr], normal: Sequence[Expr]) -> tuple[Expr, Expr]:
        choice, first = ZERO, ex.wrap(NEVER)
        for arm, arrival in enumerate(self._arrivals(uniform, normal)):
            wins = ex.less(arrival, first) * self.available[arm]
            choice = ex.select(wins, arm, choice)
            first = ex.select(wins, arrival, first)
        return choice, self.non_decision + first


@dataclass(frozen=True)
class WaldAccumulators(Accumulators):
    """Each diffuses from 0 with unit noise. One with a negative rate may never arrive."""

    def _arrival(self, rate: Expr, time: Expr) -> Density:
        factor = self.boundary / (time * ex.sqrt(2 * math.pi * time))
        return Density(factor, -0.5 * (self.boundary - rate * time) ** 2 / time)

    def _survival(self, rate: Expr, time: Expr) -> Expr:
        scale = 1 / ex.sqrt(2 * time)
        beyond = (rate * time - self.boundary) * scale
        mirrored = (rate * time + self.boundary) * scale
        return ex.maximum(0.5 * (scaled_erfc(-(beyond**2), beyond) - scaled_erfc(-(beyond**2), mirrored)), 0)

    def _span(self) -> tuple[Expr, Expr, Expr]:
        rate = self._fastest()
        typical = self.boundary**2 / (0.5 + rate * self.boundary)
        return wald_time(self.boundary, rate, 5.5), typical, wald_time(self.boundary, rate, -5.0)

    def _arrivals(self, uniform: Sequence[Expr], normal: Sequence[Expr]) -> list[Expr]:
        """Michael, Schucany & Haas (1976)."""
        arrivals = []
        for rate, score, for_root, for_arriving in zip(self.rates, normal, uniform[::2], uniform[1::2], strict=True):
            speed = abs(rate)
            root = 2 * self.boundary / (abs(score) + ex.sqrt(score**2 + 4 * speed * self.boundary))
            takes_early = ex.less(for_root * (self.boundary + speed * root**2), self.boundary)
            time = ex.select(takes_early, root, self.boundary / (speed * root)) ** 2
            arrivals.append(ex.select(ex.less(for_arriving, ex.exp(2 * rate * self.boundary)), time, NEVER))
        return arrivals


def _normal_below(z: Expr) -> Expr:
    return 0.5 * scaled_erfc(-0.5 * z**2, -ROOT_HALF * z)


def _normal_density(z: Expr) -> Expr:
    return ex.exp(-0.5 * z**2) * (1 / math.sqrt(2 * math.pi))


@dataclass(frozen=True)
class BallisticAccumulators(Accumulators):
    """Each rises in a straight line, from a uniform start and at a Normal rate (Brown & Heathcote 2008)."""

    start_range: Expr  # as a share of the boundary
    rate_sd: Expr

    @property
    def _highest_start(self) -> Expr:
        return ex.maximum(self.start_range, 1e-6) * self.boundary

    def _scores(self, rate: Expr, time: Expr) -> tuple[Expr, Expr]:
        """Of the rates that arrive at this time from the highest start and from the lowest."""
        distances = self.boundary - self._highest_start, self.boundary
        near, far = ((distance / time - rate) / self.rate_sd for distance in distances)
        return near, far

    def _arrival(self, rate: Expr, time: Expr) -> Density:
        near, far = self._scores(rate, time)
        near_tail, far_tail = _normal_below(-abs(near)), _normal_below(-abs(far))
        # From the tails, since two probabilities near 1 would cancel.
        across_zero = ex.select(ex.less(far, 0), far_tail, 1 - far_tail) - near_tail
        between = ex.select(ex.less(near, 0), across_zero, near_tail - far_tail)
        total = rate * between + self.rate_sd * (_normal_density(near) - _normal_density(far))
        return Density(ex.maximum(total, 0) / self._highest_start, ZERO)

    def _survival(self, rate: Expr, time: Expr) -> Expr:
        near, far = (
            ex.maximum(z, 0) + _normal_density(z) - abs(z) * _normal_below(-abs(z)) for z in self._scores(rate, time)
        )
        return ex.clip((far - near) * time * self.rate_sd / self._highest_start, 0, 1)

    def _endless(self) -> Expr:
        pairs = zip(self.rates, self.available, strict=True)
        return math.prod((ex.select(on, _normal_below(-rate / self.rate_sd), 1) for rate, on in pairs), start=ONE)

    def _span(self) -> tuple[Expr, Expr, Expr]:
        rate = self._fastest()
        earliest = (self.boundary - self._highest_start) / (rate + 5 * self.rate_sd)
        latest = self.boundary / ex.maximum(rate - 5 * self.rate_sd, 1e-6)
        return earliest, (self.boundary - 0.5 * self._highest_start) / (rate + self.rate_sd), latest

    def _arrivals(self, uniform: Sequence[Expr], normal: Sequence[Expr]) -> list[Expr]:
        """`normal` holds several sets of rates, and the first set with a positive one counts."""
        arms = len(self.rates)
        kept = self.rates
        for first in reversed(range(0, len(normal), arms)):
            drawn = [rate + self.rate_sd * z for rate, z in zip(self.rates, normal[first:], strict=False)]
            best = functools.reduce(ex.maximum, (rate * on for rate, on in zip(drawn, self.available, strict=True)))
            kept = [ex.select(ex.less(0, best), new, old) for new, old in zip(drawn, kept, strict=True)]
        return [
            ex.select(ex.less(0, rate), (self.boundary - self._highest_start * start) / rate, NEVER)
            for rate, start in zip(kept, uniform, strict=True)
        ]
