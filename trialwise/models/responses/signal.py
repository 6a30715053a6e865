"""A measured signal that follows a learner's latents, as a response beside the choice."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.inputs import Input, Number, Played
from trialwise.models.responses.base import Response
from trialwise.models.responses.report_curves import LAGS, means_by
from trialwise.models.state import State, Values
from trialwise.models.statistics import Statistic
from trialwise.parameters.declarations import Parameter, Positive, Rate, Real
from trialwise.parameters.formulas.parsing import parse_formula

SIGNAL = "signal"  # the option, and the input
EXAMPLE = "'dopamine ~ prediction_error'"
STANDARD_UNITS = {"signal_centre": 0.0, "signal_spread": 1.0, "signal_typical_change": 1.0}
# The sd of a session's baseline, in sds of the whole signal. In a fit it is all but flat, or else a latent's mean would
# bear on its slope.
FITTED_BASELINE, DRAWN_BASELINE = 1000.0, 1.0


class Signal(Response):
    """signal = baseline + Σ slope·latent + what the trial's own events evoke + noise.

    The baseline starts anew in each session and takes a random walk, and the noise is autoregressive. A Kalman filter
    integrates both out. Priors are in units of the table's own signal.
    """

    has_choice = False
    defaults = dict.fromkeys([SIGNAL, *STANDARD_UNITS])
    unless_given = dict.fromkeys(
        ["signal_reward", "signal_previous_reward", "signal_choice", "signal_autocorrelation", "signal_drift"], 0.0
    )

    def __init__(self, with_choice: bool, with_reward: bool, **options: Any) -> None:
        super().__init__(**options)
        self.column, terms = _parsed(self.options[SIGNAL])
        self.latents = [name for name in terms if name not in ("reward", "choice")]
        self.with_choice, self.with_reward = with_choice, with_reward
        # These two add up to the reward.
        self.reward_has_slope = with_reward and not {"prediction_error", "chosen_value"} <= {*self.latents}
        events = [*["this and the previous trial's reward"] * with_reward, *["the choice"] * with_choice]
        self.description = (
            f"The signal {self.column} was modelled jointly, as a linear function of {' and '.join(self.latents)}"
            + (f", with {' and '.join(events)} as covariates" if events else "")
            + ". Its baseline took a random walk within each session and its noise was first-order autoregressive; "
            "a Kalman filter integrated both out."
        )

    def measures(self) -> dict[str, Input]:
        return {SIGNAL: Number("the signal measured on the trial", source=self.column)}

    def from_table(self, trials: Trials, inputs: Mapping[str, Input]) -> Mapping[str, float]:
        # A task's table has no signal yet, and part of a fitted table may have none.
        if not inputs[SIGNAL].is_in(trials) or None not in self.options.values():
            return STANDARD_UNITS
        values = inputs[SIGNAL].recorded(trials, "the model")[SIGNAL][trials.sequences().rows]
        values = values[~np.isnan(values)]
        if len(np.unique(values)) < 2:
            raise InputError(
                f"{trials.source}: the signal {self.column!r} has no two values that differ. Name another."
            )
        change = np.diff(values).std() / math.sqrt(2) or values.std()
        return {"signal_centre": values.mean(), "signal_spread": values.std(), "signal_typical_change": change}

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        unit = self.options["signal_typical_change"] or 1.0
        wide, narrow = f"Normal(0, {3 * unit})", f"Normal(0, {unit})"
        own = {f"signal_{name}": Real(f"signal for a unit of {name}", wide) for name in self.latents}
        if self.reward_has_slope:
            own["signal_reward"] = Real("signal for a unit of reward, beside that of the latents", wide)
        if self.with_reward:
            own["signal_previous_reward"] = Real("signal for a unit of the previous trial's reward", narrow)
        if self.with_choice:
            several = trials is not None and len(trials.arms) > 2
            names = [f"signal_choice[{arm}]" for arm in trials.arms[1:]] if trials and several else ["signal_choice"]
            own |= dict.fromkeys(names, Real("signal for choosing an arm, against the first", narrow))
        return own | {
            "signal_shift": Real("added to the signal; for a formula's covariates", narrow, fixed=0.0),
            "signal_sd": Positive("sd of the signal's noise", f"LogNormal({math.log(unit)}, 1)"),
            "signal_autocorrelation": Rate("of that noise from trial to trial", "LogitNormal(-1, 1.5)"),
            "signal_drift": Positive("sd of the baseline's step a trial, over signal_sd", "LogNormal(-3, 1.2)"),
        }

    # The filter. Its state has the means of the baseline and of the noise, and their covariance.

    def at_session_start(self, p: Values, is_drawn: bool) -> State:
        return State(
            baseline=p.signal_centre,
            noise=0.0,
            baseline_variance=((DRAWN_BASELINE if is_drawn else FITTED_BASELINE) * p.signal_spread) ** 2,
            covariance=0.0,
            noise_variance=p.signal_sd**2,
            reward=0.0,
        )

    def predicted(self, state: State, p: Values, latents: Any, chosen: Any, reward: Any) -> State:
        """The signal's mean and variance, given this trial's events and the signal so far."""
        mean = state.baseline + state.noise + p.signal_shift
        mean += sum(getattr(p, f"signal_{name}") * latents[index] for index, name in enumerate(self.latents))
        if self.reward_has_slope:
            mean += p.signal_reward * reward
        if self.with_reward:
            mean += p.signal_previous_reward * state.reward
        if self.with_choice:
            mean += (p.signal_choice * chosen[1:]).sum()
        return State(mean=mean, variance=state.baseline_variance + 2 * state.covariance + state.noise_variance)

    def filtered(self, state: State, p: Values, error: Any, variance: Any, counts: Any, reward: Any) -> State:
        """For the next trial. `counts` is 0 where this one's signal is not scored."""
        baseline = state.baseline + counts * error * (state.baseline_variance + state.covariance) / variance
        noise = state.noise + counts * error * (state.noise_variance + state.covariance) / variance
        # Once their sum is known, one number gives the whole covariance. This form loses no digits to a flat prior.
        left = (state.baseline_variance * state.noise_variance - state.covariance**2) / variance
        kept = p.signal_autocorrelation
        return State(
            baseline=baseline,
            noise=kept * noise,
            baseline_variance=pt.switch(counts, left, state.baseline_variance) + (p.signal_drift * p.signal_sd) ** 2,
            covariance=kept * pt.switch(counts, -left, state.covariance),
            noise_variance=kept**2 * pt.switch(counts, left, state.noise_variance) + (1 - kept**2) * p.signal_sd**2,
            reward=pt.as_tensor(reward),
        )

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        """Of the signal less its session's mean, since a simulated session has a baseline of its own."""
        sequences = trials.sequences()
        signal = played[SIGNAL] - means_by(trials.session, trials.session.max() + 1, played[SIGNAL]).T[trials.session]
        signal = signal[sequences.rows]
        lags = range(LAGS + 1)
        later = [np.flatnonzero(sequences.steps >= lag) for lag in lags]

        def mean(values: np.ndarray) -> np.ndarray:
            return means_by(np.zeros(len(values), int), 1, values)

        changes = [mean((signal[rows] - signal[rows - lag]) ** 2) ** 0.5 for lag, rows in enumerate(later) if lag]
        yield Statistic(f"changes of {self.column}", "lag", "root mean square", lags[1:], np.hstack(changes))
        if self.with_reward:
            reward = played["reward"][sequences.rows] - mean(played["reward"]).T
            products = [mean(signal[rows] * reward[rows - lag]) for lag, rows in enumerate(later)]
            yield Statistic(f"{self.column} and past rewards", "lag", "covariance", lags, np.hstack(products))


def _parsed(text: Any) -> tuple[str, list[str]]:
    """The signal's column, and the names that it follows."""
    if not (isinstance(text, str) and "~" in text):
        raise InputError(f"signal takes one formula of a column and the latents that it follows, like {EXAMPLE}.")
    formula = parse_formula(text)
    names = [term[0].name for term in formula.common if len(term) == 1 and term[0].is_column]
    if formula.groups or len(names) < len(formula.common) or not {*names} - {"reward", "choice"}:
        raise InputError(
            f"signal={text!r} must be a sum of latents, like {EXAMPLE}. Let a slope differ with a formula of its own, "
            "as in 'signal_prediction_error ~ drug', and add a covariate as in 'signal_shift ~ speed'."
        )
    return formula.parameter.strip("`"), names
