"""What the responses with a reaction time share: lapses, deadlines and checks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ZERO, Expr
from trialwise.compiler.tracing.lowering import on_expressions
from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.inputs import Input, Number, Played
from trialwise.models.responses import time_checks
from trialwise.models.responses.base import Response
from trialwise.models.responses.passage import Process
from trialwise.models.state import Noise, State, Values
from trialwise.models.statistics import Statistic
from trialwise.parameters.declarations import Parameter, Positive, Rate

LONGEST_WITHOUT_TIMES = 5.0  # seconds over which lapses are spread in a task that has no times yet
FAST_GUESS = 0.3  # seconds
WITH_LAPSES = (  # ends each response's description
    " non_decision seconds were added, and the share lapse of responses was uniform over the arms and from 0 to the "
    "longest time or the deadline. No time was trimmed, and a choice with no time was scored alone."
)


@dataclass(frozen=True)
class WithLapses:
    """A process, but for a share of responses that are uniform over the arms on offer and from 0 to `longest`.

    Of those, the share `lapse_fast` end sooner, as fast guesses.
    """

    process: Process
    available: Sequence[Expr]
    lapse: Expr
    longest: Expr
    deadline: Expr | None
    lapse_missed: Expr
    lapse_fast: Expr

    @property
    def _guess(self) -> Expr:
        """The probability of a lapse to one given arm."""
        return self.lapse / sum(self.available, ZERO)

    @property
    def _longest_guess(self) -> Expr:
        return ex.minimum(self.longest, FAST_GUESS)

    def log_density(self, choice: Expr, time: Expr) -> Expr:
        factor, exponent = self.process.density(choice, time)
        if self.lapse is ZERO:
            value = exponent + ex.log(factor)
        else:
            beyond = ex.less(self.longest, time)
            kept = beyond * exponent  # with no lapses to fall back on, the density may underflow
            attentive = (1 - self.lapse) * factor * ex.exp(exponent - kept)
            slow = self._guess * (1 - self.lapse_fast) / self.longest
            fast = self._guess * self.lapse_fast / self._longest_guess * ex.less(time, self._longest_guess)
            value = kept + ex.log(attentive + ex.select(beyond, 0, slow) + fast)
        if self.deadline is None:
            return value
        return ex.select(ex.less(self.deadline, time), self.log_missed(), value + ex.log(1 - self.lapse_missed))

    def log_missed(self) -> Expr:
        late = (1 - self.lapse) * self.process.unfinished(ex.wrap(self.deadline))
        return ex.log(self.lapse_missed + (1 - self.lapse_missed) * late)

    def probabilities(self) -> list[Expr]:
        """Of each arm, given that a response came in time."""
        pairs = zip(self.process.finished(self.deadline), self.available, strict=True)
        shares = [(1 - self.lapse) * finished + self._guess * available for finished, available in pairs]
        return shares if self.deadline is None else [share / sum(shares, ZERO) for share in shares]

    def sample(self, uniform: Sequence[Expr], normal: Sequence[Expr]) -> tuple[Expr, Expr]:
        for_lapse, for_arm, for_time, for_missing, *rest = uniform
        choice, time = self.process.sample(rest, normal)
        if self.lapse is not ZERO:
            passed = np.cumsum(np.array(self.available))
            guess = sum((ex.less(each, for_arm * passed[-1]) for each in passed[:-1]), ZERO)
            lapsed = ex.less(for_lapse, self.lapse)
            choice = ex.select(lapsed, guess, choice)
            is_fast = ex.less(for_lapse, self.lapse * self.lapse_fast)
            time = ex.select(lapsed, for_time * ex.select(is_fast, self._longest_guess, self.longest), time)
        if self.deadline is None:
            return choice, time
        missed = ex.select(ex.less(self.deadline, time), 1, ex.less(for_missing, self.lapse_missed))
        return ex.select(missed, -1, choice), ex.select(missed, math.nan, time)


class TimedResponse(Response, ABC):
    """A choice and its time, from a process that accumulates evidence.

    The densities are long and run on every trial, so they are written on the compiler's own expressions.
    """

    defaults: ClassVar[dict[str, Any]] = {"deadline": None, "longest_time": None}
    unless_given: ClassVar[dict[str, float]] = {"lapse_missed": 0.0}
    reads_available = True

    rt = Number("reaction time", lower=0)
    boundary = Positive("evidence needed for a response", "LogNormal(0.4, 0.6)")
    non_decision = Positive("seconds spent on sensing and moving", "LogNormal(-1.2, 0.6)")
    lapse = Rate("share of responses made at random, at any time", "LogitNormal(-4, 1.2)")
    lapse_fast = Rate(f"share of the lapses that are guesses within {FAST_GUESS} s", "LogitNormal(0, 1.5)", fixed=0.0)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in TimedResponse.defaults:
            value = self.options[name]
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if value is not None and not (is_number and 0 < value < math.inf):
                raise InputError(f"{name} must be a positive number of seconds, not {value!r}.")

    @abstractmethod
    def process(self, logits: Sequence[Expr], available: Sequence[Expr], p: Values) -> Process:
        """With `p` holding this response's parameters as expressions."""

    @abstractmethod
    def random_numbers(self, arms: int) -> tuple[int, int]:
        """How many uniform and how many normal ones the process takes."""

    def censors(self) -> bool:
        return self.options["deadline"] is not None

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        own = super().own_parameters(trials)
        if self.censors():
            own["lapse_missed"] = replace(self.lapse, meaning="share of trials on which no response is attempted")
        return own

    def from_table(self, trials: Trials, inputs: Mapping[str, Input]) -> Mapping[str, float]:
        times = np.empty(0)
        if inputs["rt"].is_in(trials):
            times = inputs["rt"].recorded(trials, "a timed response")["rt"]
            if (times == 0).any() and not (times > 0).any():
                raise InputError(f"every reaction time in {trials.source} is 0. Name the column of times with rt=.")
            times = times[(trials.choice >= 0) & (times > 0)]
        if not self.censors():
            return {"longest_time": times.max() if len(times) else LONGEST_WITHOUT_TIMES}
        deadline = self.options["deadline"]
        if len(times) and deadline > 100 * np.median(times):
            raise InputError(
                f"deadline is {deadline:g} s, and the median time in {trials.source} is {np.median(times):.3g} s. "
                "Give the deadline in seconds."
            )
        return {"deadline": deadline}

    def _traced(
        self, function: Callable[..., Any], logits: Any, p: Values, *inputs: Any, shape: tuple[int, ...] = ()
    ) -> Any:
        """`function(trial, *inputs)` inside a step, where `trial` is this trial's `WithLapses`."""
        limit = "deadline" if self.censors() else "longest_time"
        names = [limit, *(name for name in self.own_parameters(None) if name not in ("stickiness", "bias"))]

        def on_scalars(logits: list[Expr], available: list[Expr], *values: Any) -> Any:
            own = dict(zip(names, values, strict=False))
            process = self.process(logits, available, Values(**own))
            trial = WithLapses(
                process,
                available,
                own["lapse"],
                longest=own[limit],
                deadline=own.get("deadline"),
                lapse_missed=own.get("lapse_missed", ZERO),
                lapse_fast=own["lapse_fast"],
            )
            return function(trial, *values[len(names) :])

        available = vars(p).get("available", np.ones(p.arms))
        return on_expressions(on_scalars, logits, available, *(getattr(p, n) for n in names), *inputs, shape=shape)

    def probabilities(self, logits: Any, p: Values) -> Any:
        return self._traced(WithLapses.probabilities, logits, p, shape=(p.arms,))

    def log_density(self, logits: Any, p: Values, chosen: Any) -> Any:
        return self._traced(WithLapses.log_density, logits, p, p.chosen_arm, p.rt)

    def log_missed(self, logits: Any, p: Values) -> Any:
        return self._traced(WithLapses.log_missed, logits, p)

    def sample(self, logits: Any, p: Values, noise: Noise) -> State:
        uniform, normal = self.random_numbers(p.arms)
        numbers = noise.uniform(4 + uniform), noise.normal(normal)
        drawn = self._traced(lambda trial, *each: list(trial.sample(*each)), logits, p, *numbers, shape=(2,))
        return State(choice=drawn[0], rt=drawn[1])

    def _times_in_time(self, trials: Trials, played: Played) -> np.ndarray:
        counted = ~trials.forced[:, None] & (played["choice"] >= 0)
        return np.where(counted & (played["rt"] <= (self.options["deadline"] or math.inf)), played["rt"], np.nan)

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        times = self._times_in_time(trials, played)
        yield from super().statistics(trials, {**played, "rt": times})
        yield from time_checks.distributions(trials, played["choice"], times)
        if self.censors():
            missed = (played["choice"] < 0) | (played["rt"] > self.options["deadline"])
            yield Statistic("missed deadlines", "", "share", ["missed"], missed[~trials.forced].mean(axis=0)[:, None])

    def statistics_by(self, trials: Trials, played: Played, columns: Sequence[str]) -> Iterator[Statistic]:
        times = self._times_in_time(trials, played)
        for column in columns:
            yield from time_checks.by_condition(trials, played["choice"], times, column)
