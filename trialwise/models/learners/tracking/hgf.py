"""The hierarchical Gaussian filter: a belief about a quantity, and above it a belief about how fast that changes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from trialwise.models.learners.tracking.trackers import BinaryTracker, ContinuousTracker
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Parameter, Positive, Real

# The published filter has a cliff: its volatility runs away, and the top level's precision then turns negative.
# Both are held back shortly before that, and smoothly, so that a sampler meets a slope.
EXACT_PRECISION_LOSS = 0.5  # the share of its predicted precision that the top level may lose on a trial
EXACT_LOG_VOLATILITY = 0.0  # of the log-odds
LEEWAY = 0.25  # how far either may pass its limit
# Past its limits the filter is chaotic, so its prediction must fade faster than its gradient grows.
STRAIN_RATE = 0.3
LARGEST_LOG_VOLATILITY = 100.0  # keeps its exponential, and that one's square, in range
FAILURE = (
    "The equations are exact while the latent `strain` is 0. Where the top level would lose over half its precision "
    "on a trial, the loss is held below three quarters; strain then grows, and the prediction fades by exp(−strain)."
)


def held_back(value: Any, limit: float) -> tuple[Any, Any]:
    """The value, which past the limit levels off within the leeway; and the strain of holding it there."""
    excess = pt.maximum(value - limit, 0)
    return pt.minimum(value, limit) + excess / (1 + excess / LEEWAY), STRAIN_RATE * (excess / (1 + excess)) ** 2


def top_level(state: State, omega: Any, weight: Any, error: Any) -> State:
    """The belief about log volatility, from the volatility's `weight` in the level below and that level's `error`."""
    predicted = state.volatility_variance + pt.exp(omega)
    loss, strain = held_back(-predicted / 2 * weight * (weight + (2 * weight - 1) * error), EXACT_PRECISION_LOSS)
    variance = predicted / (1 - loss)
    return State(
        volatility=state.volatility + variance * weight * error / 2,
        volatility_variance=variance,
        strain=state.strain + strain,
    )


class HGF(BinaryTracker):
    """Tracks the log-odds of a binary input, and how fast they change."""

    name = "hgf"
    equations = """
        mean and variance are μ2 and σ2;  volatility and volatility_variance are μ3 and σ3;  f is the logistic function
        preference for predicting 1 = beta·μ2
        for an input u:  m = f(μ2);  v = exp(μ3 + omega2);  s = σ2 + v
        σ2 ← 1/(1/s + m(1 − m));  move = σ2·(u − m);  μ2 ← μ2 + move
        w = v/s;  d = (σ2 + move²)/s − 1
        σ3 ← 1/(1/(σ3 + exp omega3) + w·(w + (2w − 1)·d)/2);  μ3 ← μ3 + σ3·w·d/2
    """
    source = "Mathys, Daunizeau, Friston & Stephan (2011), Frontiers in Human Neuroscience 5:39"
    conventions = f"{BinaryTracker.conventions} {FAILURE} Likewise, a v above 1 is held below 1.28."

    omega2 = Real("tonic log volatility of the log-odds", "Normal(-3, 1.5)")
    omega3 = Real("tonic log volatility of the volatility", "Normal(-6, 1)")
    mean0 = Real("log-odds at the start", fixed=0.0)
    variance0 = Positive("their variance at the start", "LogNormal(0, 1)", fixed=1.0)
    volatility0 = Real("phasic log volatility at the start", "Normal(1, 1)", fixed=1.0)
    volatility_variance0 = Positive("its variance at the start", "LogNormal(0, 1)", fixed=1.0)

    def start(self, p: Values) -> State:
        return State(
            mean=p.mean0,
            variance=p.variance0,
            volatility=p.volatility0,
            volatility_variance=p.volatility_variance0,
            strain=0.0,
        )

    def log_odds(self, state: State) -> Any:
        return state.mean * pt.exp(-state.strain)

    def update(self, state: State, p: Values, seen: Any) -> State:
        expected = pt.sigmoid(state.mean)
        log_step, strain = held_back(state.volatility + p.omega2, EXACT_LOG_VOLATILITY)
        step = pt.exp(log_step)
        predicted = state.variance + step
        precision = 1 / predicted
        variance = predicted / (1 + predicted * expected * (1 - expected))
        move = variance * (seen - expected)
        top = top_level(state, p.omega3, step * precision, (variance + move**2) * precision - 1)
        return State(**vars(top) | {"mean": state.mean + move, "variance": variance, "strain": top.strain + strain})


class ContinuousHGF(ContinuousTracker):
    """Tracks the mean of a continuous input, and how fast it changes."""

    name = "hgf-continuous"
    equations = """
        mean and variance are μ1 and σ1;  volatility and volatility_variance are μ2 and σ2;  the prediction is μ1
        for an input u:  v = exp(μ2 + omega1);  s = σ1 + v
        σ1 ← 1/(1/s + 1/noise_variance);  move = σ1·(u − μ1)/noise_variance;  μ1 ← μ1 + move
        w = v/s;  d = (σ1 + move²)/s − 1
        σ2 ← 1/(1/(σ2 + exp omega2) + w·(w + (2w − 1)·d)/2);  μ2 ← μ2 + σ2·w·d/2
    """
    source = HGF.source
    conventions = f"{ContinuousTracker.conventions} {FAILURE}"

    omega1 = Real("tonic log volatility of the mean")
    omega2 = Real("tonic log volatility of the volatility", "Normal(-5, 1.5)")
    volatility0 = HGF.volatility0
    volatility_variance0 = replace(HGF.volatility_variance0, fixed=0.1)

    start = HGF.start

    def in_units(self, units: Mapping[str, float]) -> dict[str, Parameter]:
        centre = math.log(units["input_noise"] ** 2) - 2
        return super().in_units(units) | {"omega1": Real(self.omega1.meaning, f"Normal({centre}, 2)")}

    def preference(self, state: State, p: Values) -> Any:
        return p.mean0 + (state.mean - p.mean0) * pt.exp(-state.strain)

    def update(self, state: State, p: Values, seen: Any) -> State:
        step = pt.exp(pt.minimum(state.volatility + p.omega1, LARGEST_LOG_VOLATILITY))
        precision = 1 / (state.variance + step)
        variance = 1 / (precision + 1 / p.noise_variance)
        move = variance * (seen - state.mean) / p.noise_variance
        top = top_level(state, p.omega2, step * precision, (variance + move**2) * precision - 1)
        return State(mean=state.mean + move, variance=variance, **vars(top))
