"""A trial that ends with its model's signal, which follows the latents of all that came before."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, ZERO, Expr, symbol
from trialwise.compiler.step import Step
from trialwise.data import Trials
from trialwise.errors import unknown
from trialwise.models.learner import Learner
from trialwise.models.responses.choice_rule import one_hot
from trialwise.models.responses.signal import SIGNAL, Signal
from trialwise.models.state import Noise
from trialwise.models.trial.latents import LEARNERS_UNITS, all_latents
from trialwise.models.trial.scope import flag
from trialwise.models.trial.wiring import MADE, Named, Passage, Trial

HAS_SIGNAL, STARTS_SESSION = "has a signal", "starts a session"
FILTER = "signal's "  # before the names of its state


def signal_data(agent: Learner, trials: Trials, scored: np.ndarray) -> dict[str, np.ndarray]:
    """What a `SignalledTrial` reads of each row."""
    if not agent.signal:
        return {}
    sequences = agent.sequences(trials).where(agent.happened(trials))
    starts = np.zeros(len(trials), bool)
    starts[sequences.rows] = (sequences.steps == 0) | (np.diff(trials.session[sequences.rows], prepend=-1) != 0)
    return {HAS_SIGNAL: scored & agent.has_signal(trials), STARTS_SESSION: starts}


@dataclass(frozen=True)
class Reading:
    """One trial's signal."""

    value: Expr
    counts: Expr  # 0 where it, or a latent that it follows, is missing
    mean: Expr
    log_density: Expr  # 0 where it does not count
    following: Named  # the filter's state on the next trial


class SignalledTrial(Trial):
    """For a model with no signal it is the plain trial."""

    def _filter_start(self, is_drawn: bool = False) -> Named:
        signal = self.agent.signal
        start = self.scope.call(lambda _, p: signal.at_session_start(p, is_drawn)) if signal else {}
        return {name: each.item() for name, each in start.items()}

    def _followed(self, signal: Signal, passage: Passage) -> tuple[np.ndarray, Expr]:
        """The latents that the signal follows, each 0 where this trial lacks it; and whether it has them all."""
        known = all_latents(self, self.labels, passage, LEARNERS_UNITS)
        known = {name: each for name, each in known.items() if not _is_always_nan(each)}
        for name in {*signal.latents} - known.keys():
            raise unknown("latent", name, known, f"{self.agent.name}, signal")
        present = {name: ex.equal(known[name], known[name]) for name in signal.latents}
        latents = [ex.select(is_present, known[name], 0) for name, is_present in present.items()]
        return np.array(latents), math.prod(present.values(), start=ONE)

    def _reading(self, signal: Signal, passage: Passage, noise: Noise | None = None) -> Reading:
        """Of the table's signal, or with `noise` of one that is drawn."""
        scope, reward = passage.scope, passage.outcome.reward
        latents, counts = self._followed(signal, passage)
        chosen = np.array(one_hot(passage.actions[0].chosen, self.arms * self.agent.has_choice))
        state = {
            name: ex.select(flag(STARTS_SESSION), start, symbol(FILTER + name))
            for name, start in self._filter_start(is_drawn=bool(noise)).items()
        }
        predicted = scope.call(signal.predicted, state, latents=latents, chosen=chosen, reward=reward)
        mean, variance = predicted["mean"].item(), predicted["variance"].item()
        if noise:
            value = mean + ex.sqrt(variance) * scope.call(lambda *_: noise.normal())[""].item()
        else:
            value = scope.values[SIGNAL].item()
            counts *= flag(HAS_SIGNAL)
        error = value - mean
        log_density = -(error * error / variance + ex.log(2 * math.pi * variance)) / 2
        after = scope.call(signal.filtered, state, error=error, variance=variance, counts=counts, reward=reward)
        following = {FILTER + name: each.item() for name, each in after.items()}
        return Reading(value, counts, mean, ex.select(counts, log_density, 0), following)

    @functools.cached_property
    def _recorded_reading(self) -> Reading:
        if not self.agent.signal:
            return Reading(ZERO, ZERO, ZERO, ZERO, {})
        return self._reading(self.agent.signal, self.recorded)

    def beyond_first_response(self) -> list[Expr]:
        return [*super().beyond_first_response(), self._recorded_reading.log_density]

    def log_likelihood_without_signal(self) -> Expr:
        return super().log_likelihood()

    def log_likelihood(self) -> Expr:
        return super().log_likelihood() + self._recorded_reading.log_density

    def weight(self) -> Expr:
        return super().weight() * ex.exp(self._recorded_reading.log_density)

    def signal_latents(self) -> Named:
        """The signal's prediction and its own log-likelihood, given the trial's events and the signal so far."""
        reading = self._recorded_reading
        named = {"signal_prediction": reading.mean, "signal_log_likelihood": reading.log_density}
        # By this flag `play.latents` knows what not to fill in on a missed trial.
        counts = reading.counts * flag(MADE)
        return {name: ex.select(counts, each, math.nan) for name, each in named.items()} if self.agent.signal else {}

    def drawn_signal(self, passage: Passage, noise: Noise) -> tuple[Named, Named]:
        """The signal under its name, and the filter's state after it."""
        if not self.agent.signal:
            return {}, {}
        reading = self._reading(self.agent.signal, passage, noise)
        return {SIGNAL: ex.select(reading.counts, reading.value, math.nan)}, reading.following

    def step(self, outputs: Named, passage: Passage | None = None) -> Step:
        step = super().step(outputs, passage)
        start = {FILTER + name: each for name, each in self._filter_start().items()}
        following = self._recorded_reading.following
        return replace(step, start={**step.start, **start}, following={**step.following, **following})


def _is_always_nan(root: Expr) -> bool:
    """As the prediction error is, of a learner that does not say what it expects."""
    is_nan: dict[Expr, bool] = {}
    for node in ex.in_order([root]):
        if node.op == "constant":
            is_nan[node] = math.isnan(node.detail)
        elif node.op == "select":
            is_nan[node] = all(is_nan[branch] for branch in node.args[1:])
        else:
            is_nan[node] = any(is_nan[each] for each in ex.operands(node))
    return is_nan[root]
