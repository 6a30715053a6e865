"""The volatile Kalman filter: a Kalman filter that learns its own step variance by a delta rule."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from trialwise.models.learners.tracking.trackers import BinaryTracker, ContinuousTracker
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Parameter, Positive, Rate


def kalman_gain(state: State, p: Values) -> Any:
    predicted = state.variance + state.volatility
    return predicted / (predicted + p.noise_variance)


def moved(state: State, p: Values, move: Any) -> State:
    """The whole belief, once its mean has moved this far."""
    gain = kalman_gain(state, p)
    variance = gain * p.noise_variance
    covariance = (1 - gain) * state.variance
    squared_step = move**2 + variance + state.variance - 2 * covariance
    volatility = state.volatility + p.volatility_rate * (squared_step - state.volatility)
    return State(mean=state.mean + move, variance=variance, volatility=volatility)


class VolatileKalman(BinaryTracker):
    """Tracks the log-odds of a binary input, and learns faster after they have moved."""

    name = "volatile-kalman"
    equations = """
        mean, variance and volatility are m, w and v;  preference for predicting 1 = beta·m
        for an input u:  move = √(w + v)·(u − logistic(m));  k = (w + v)/(w + v + noise_variance)
        v ← v + volatility_rate·(move² + (1 − k)(w + v) + w − 2(1 − k)·w − v)
        m ← m + move;  w ← (1 − k)(w + v), with v from before its update
    """
    source = "Piray & Daw (2020), PLoS Computational Biology 16:e1007963"
    conventions = BinaryTracker.conventions + " m starts at 0, w at noise_variance (their ω) and v at volatility0."

    volatility_rate = Rate("learning rate of the volatility (λ)", "LogitNormal(-2, 1)")
    volatility0 = Positive("volatility at the start", "LogNormal(-1, 1.2)")
    noise_variance = Positive("assumed noise of an input (ω)", "LogNormal(-1, 1.2)")

    def start(self, p: Values) -> State:
        return State(mean=0.0, variance=p.noise_variance, volatility=p.volatility0)

    def update(self, state: State, p: Values, seen: Any) -> State:
        return moved(state, p, pt.sqrt(state.variance + state.volatility) * (seen - pt.sigmoid(state.mean)))


class ContinuousVolatileKalman(ContinuousTracker):
    """Tracks the mean of a continuous input, and learns faster after it has moved."""

    name = "volatile-kalman-continuous"
    equations = """
        mean, variance and volatility are m, w and v;  the prediction is m
        for an input u:  k = (w + v)/(w + v + noise_variance);  move = k·(u − m)
        v ← v + volatility_rate·(move² + (1 − k)(w + v) + w − 2(1 − k)·w − v)
        m ← m + move;  w ← (1 − k)(w + v), with v from before its update
    """
    source = VolatileKalman.source
    conventions = ContinuousTracker.conventions + " m starts at the inputs' mean; the authors have mean0 = 0."

    volatility_rate = VolatileKalman.volatility_rate
    volatility0 = VolatileKalman.volatility0

    def in_units(self, units: Mapping[str, float]) -> dict[str, Parameter]:
        prior = f"LogNormal({math.log(units['input_noise'] ** 2) - 1}, 1.5)"
        own = super().in_units(units) | {"volatility0": Positive(self.volatility0.meaning, prior)}
        return own | {"variance0": replace(own["variance0"], fixed=None, follows="noise_variance")}

    def start(self, p: Values) -> State:
        return State(mean=p.mean0, variance=p.variance0, volatility=p.volatility0)

    def update(self, state: State, p: Values, seen: Any) -> State:
        return moved(state, p, kalman_gain(state, p) * (seen - state.mean))
