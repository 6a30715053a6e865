"""The reduced Bayesian learner of the helicopter task."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.inputs import Input, Number
from trialwise.models.learners.tracking.trackers import ContinuousTracker, where
from trialwise.models.responses.normal import known_values
from trialwise.models.responses.update import Update
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Parameter, Positive, Rate, Real


class ChangePoint(ContinuousTracker):
    """Moves its report toward each outcome, and the further the likelier it is that the mean has jumped."""

    name = "change-point"
    equations = """
        e = input − report;  n = noise_sd²;  h = hazard;  s = surprise_sensitivity;  R = outcome_range
        change probability:  Ω = h·R^−s / (h·R^−s + (1 − h)·N(e; 0, n + variance)^s)
        step = clip(Ω + τ − Ω·τ + reward_bias·high_value, 0, 1)·e;  the next prediction is report + step
        if visible:  k = variance/(variance + cue_sd²);  step ← (1 − k)·step + k·(true_mean − report)
                     τ ← k·cue_sd²/(k·cue_sd² + n)
        variance ← (Ω·n + (1 − Ω)·τ·n + Ω(1 − Ω)(e(1 − τ))²)/exp(underestimation);  τ ← variance/(variance + n)
    """
    source = "Nassar, Wilson, Heasly & Gold (2010), Journal of Neuroscience 30:12366; as in Bruckner et al. (2020)"
    conventions = ContinuousTracker.conventions + (
        " So is the first of a new_block, where τ restarts at 1/2 and the variance at (R/30)². R is by default the "
        "range of the table's inputs. Where the report is empty, the agent steps from its own prediction."
    )
    defaults = {"response": "update", "outcome_range": None}

    noise_sd = Number("sd of an outcome about its mean, which the agent knows", lower=1e-100)
    new_block = Number("1 on the first trial of a block", default=0, lower=0, upper=1)
    high_value = Number("1 where the outcome is worth more", default=0, lower=0, upper=1)
    visible = Number("1 where the mean is shown with the outcome", default=0, lower=0, upper=1)
    true_mean = Number("the mean, where it is visible", default=math.nan, may_be_empty=True)

    hazard = Rate("assumed chance a trial that the mean jumps", "LogitNormal(-1.5, 1.2)")
    surprise_sensitivity = Rate("weight of an outcome's evidence for a jump; 1 is Bayes", "LogitNormal(0, 1.2)")
    underestimation = Real("log of the factor by which uncertainty is underestimated", "Normal(0, 2)")
    reward_bias = Real("added to the learning rate for an outcome of high value", "Normal(0, 0.1)", fixed=0.0)

    def in_units(self, units: Mapping[str, float]) -> dict[str, Parameter]:
        prior = f"LogNormal({math.log(units['input_noise'])}, 1)"
        own = {"cue_sd": Positive("assumed sd of the visible mean", prior)}
        if isinstance(self.responses[0], Update):
            own["reach"] = Positive(Update.reach.meaning, f"LogNormal({math.log(units['input_spread'] / 4)}, 1.2)")
        return own

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        own = super().own_parameters(trials)
        if trials is not None and not self.inputs()["visible"].is_in(trials):
            own["cue_sd"] = replace(own["cue_sd"], fixed=1.0)
        return own

    def from_table(self, trials: Trials, inputs: Mapping[str, Input]) -> Mapping[str, float]:
        outcomes = known_values(inputs["input"], trials)
        span = np.ptp(outcomes) if len(outcomes) else 0
        return {**super().from_table(trials, inputs), "outcome_range": span or 1.0}

    def begins(self, trials: Trials) -> np.ndarray:
        return super().begins(trials) | (self.inputs()["new_block"].recorded(trials, self.name)["new_block"] > 0)

    def scored(self, trials: Trials) -> np.ndarray:
        inputs = self.inputs()
        visible, mean = (inputs[name].recorded(trials, self.name)[name] for name in ("visible", "true_mean"))
        if (unknown := (visible > 0) & np.isnan(mean)).any():
            raise InputError(
                f"{trials.where(int(unknown.argmax()))}, column 'true_mean': empty or absent, though the mean was "
                "visible. Give it, or set visible to 0."
            )
        return super().scored(trials)

    def start(self, p: Values) -> State:
        variance = (p.outcome_range / 30) ** 2
        return State(mean=p.input_centre, last_report=p.input_centre, variance=variance, relative_uncertainty=0.5)

    def prediction(self, state: State, p: Values) -> Any:
        return pt.stack([state.mean, state.last_report])

    def at_report(self, state: State, p: Values) -> State:
        """The belief once the report is made, which then stands for the mean."""
        state = where(p.new_block, self.start(p), state)
        position = pt.switch(p.report_measured, p.report, state.mean)
        return State(**vars(state) | {"mean": position, "last_report": position})

    def rates(self, state: State, p: Values, seen: Any) -> tuple[Any, Any]:
        """The probability of a jump, and the learning rate."""
        total = p.noise_sd**2 + state.variance
        surprise = ((seen - state.mean) ** 2 / total + pt.log(2 * math.pi * total / p.outcome_range**2)) / 2
        change = pt.sigmoid(pt.log(p.hazard / (1 - p.hazard)) + p.surprise_sensitivity * surprise)
        rate = change + (1 - change) * state.relative_uncertainty + p.reward_bias * p.high_value
        return change, pt.clip(rate, 0, 1)

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        return super().learn(self.at_report(state, p), p, chosen, reward)

    def update(self, state: State, p: Values, seen: Any) -> State:
        error, noise = seen - state.mean, p.noise_sd**2
        change, rate = self.rates(state, p, seen)
        trust = p.visible * state.variance / (state.variance + p.cue_sd**2)
        step = (1 - trust) * rate * error + trust * pt.switch(p.visible, p.true_mean - state.mean, 0)
        with_cue = trust * p.cue_sd**2
        relative = pt.switch(p.visible, with_cue / (with_cue + noise), state.relative_uncertainty)
        variance = change * noise + (1 - change) * (relative * noise + change * (error * (1 - relative)) ** 2)
        variance = variance * pt.exp(-p.underestimation)
        return State(
            mean=state.mean + step,
            last_report=state.last_report,
            variance=variance,
            relative_uncertainty=variance / (variance + noise),
        )

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        held = self.at_report(state, p)
        return {
            "chosen_value": held.mean,
            "prediction_error": p.input - held.mean,
            "chosen_uncertainty": pt.sqrt(held.variance),
        }

    def report(self, state: State, p: Values) -> Mapping[str, Any]:
        held = self.at_report(state, p)
        change, rate = self.rates(held, p, p.input)
        return {
            "prediction": state.mean,
            "variance": held.variance,
            "relative_uncertainty": held.relative_uncertainty,
            "change_probability": change,
            "learning_rate": rate,
        }
