"""The autoregressive emission: a Gaussian whose mean follows earlier rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from trialwise.data import Sequences
from trialwise.errors import InputError, counted
from trialwise.models.categories import draw_categories
from trialwise.models.statespace import m_step
from trialwise.models.statespace.arrays import Arrays, ArraySpec
from trialwise.models.statespace.centring import Centring
from trialwise.models.statespace.chains.normal_emissions import Gaussian
from trialwise.models.statespace.kernels.markov.walk import autoregress
from trialwise.models.statespace.series import Series

FORECAST_PATHS = 4000


class Autoregressive(Gaussian):
    """A row whose `lags` predecessors are not all there is conditioned on: it is no evidence, and is not scored."""

    parameters = ("intercept", "covariance", "coefficients")

    @property
    def lags(self) -> int:
        return self.model.options["lags"]

    def specs(self) -> list[ArraySpec]:
        axes = {"state": range(self.states), "lag": range(1, self.lags + 1)}
        axes |= self.column_axis("column") | self.column_axis("earlier_column")  # type: ignore[arg-type]
        scale = self.scale
        prior = "Normal", 0.0, 0.7 * np.squeeze(scale.spread[:, None] / scale.spread)
        coefficients = ArraySpec(f"coefficients{self.suffix}", "weight of an earlier row", dict(axes), prior)
        return [self._intercept(coefficients), super().specs()[1], coefficients.holding(self.model.fixed)]

    def _intercept(self, coefficients: ArraySpec) -> ArraySpec:
        scale = self.scale
        spec = ArraySpec(f"intercept{self.suffix}", "mean, but for the effect of earlier rows", self.axes, ())
        spec = spec.holding(self.model.fixed)
        owners = np.arange(self.states * self.size).reshape(self.states, 1, self.size, 1)
        means = np.tile(scale.centre, (self.lags, 1, 1))
        spec = spec.centred(Centring(np.array(True), coefficients.name, owners, means), self.model)
        assert spec.centring
        centred = spec.centring.entries
        spread = np.where(centred, scale.spread, np.hypot(scale.spread, scale.centre))
        return replace(spec, prior=("Normal", centred * scale.centre, 2 * spread))

    def encode(self, values: np.ndarray, sequences: Sequences) -> np.ndarray:
        own, encoded = values[sequences.rows][:, self.positions], np.empty((len(values), self.encoded_size))
        encoded[sequences.rows] = np.hstack([np.roll(own, lag, axis=0) for lag in range(self.lags + 1)])
        unknown = np.isnan(encoded[:, self.size :]).any(axis=1) | (sequences.by_row(sequences.steps) < self.lags)
        encoded[unknown] = np.where(np.arange(self.encoded_size) < self.size, np.nan, 0.0)
        return encoded

    def _square(self, coefficients: np.ndarray, *leading: int) -> np.ndarray:
        return coefficients.reshape(*leading, self.lags, self.size, self.size)

    def _as_regression(self, arrays: Arrays) -> np.ndarray:
        lagged = self._square(arrays["coefficients"], -1).swapaxes(1, 2).reshape(self.states, self.size, -1)
        return np.concatenate([super()._as_regression(arrays), lagged], axis=-1)

    def _from_regression(self, array: np.ndarray) -> Arrays:
        lagged = array[..., 1:].reshape(self.states, self.size, self.lags, self.size).swapaxes(1, 2)
        return super()._from_regression(array) | {"coefficients": lagged.reshape(self.spec("coefficients").shape)}

    def guess(self, series: Series, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        guess, data = super().guess(series, weights, rng), self.data(series)
        whole = ~np.isnan(data).any(axis=1)
        inputs, fitted, variances = np.column_stack([np.ones(len(data)), data[:, self.size :]])[whole], [], []
        for root in np.sqrt(weights[whole].T)[..., None]:
            fitted.append(np.linalg.lstsq(root * inputs, root * data[whole, : self.size])[0].T)
            residuals = data[whole, : self.size] - inputs @ fitted[-1].T
            variances.append((root**2 * residuals**2).sum(axis=0) / ((root**2).sum() + 1e-9))
        for name, array in self._from_regression(np.array(fitted)).items():
            guess[name] = self.spec(name).filled(array)
        variance = np.maximum(variances, (0.1 * self.scale.noise) ** 2).reshape(self.spec("intercept").shape)
        return guess | {"covariance": m_step.first_covariance(self.spec("covariance"), variance)}

    def _from_earlier(self, coefficients: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        return np.einsum("...lij,...lj->...i", coefficients, earlier)

    def sample(self, series: Series, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        earlier = self.data(series)[:, self.size :].reshape(len(series), self.lags, self.size)
        coefficients = self._square(taken["coefficients"], -1, len(series))
        return super().sample(series, taken, rng) + self._from_earlier(coefficients, earlier)

    def generate(self, series: Series, arrays: Arrays, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The first rows of a sequence keep their real values, where they have any."""
        taken = {name: series.taken(each, states[None]) for name, each in arrays.items()}
        values = super().sample(series, taken, rng)[0]
        real, running, coefficients = series.values[:, self.positions], series.step >= self.lags, arrays["coefficients"]
        values = np.ascontiguousarray(np.where(running[:, None] | np.isnan(real), values, real))
        which = series.place(coefficients) * self.states + states
        autoregress(values, self._square(coefficients[0], -1).copy(), which, running)
        return values

    def forecast(
        self, series: Series, arrays: Arrays, rows: np.ndarray, states: np.ndarray, draws: int, rng: np.random.Generator
    ) -> dict[Any, np.ndarray]:
        """The first step is exact. Later ones mix over simulated paths, with the arrays of each sequence's last row."""
        paths = -(-FORECAST_PATHS // draws)
        transition = series.by_row(arrays["transition"], rows[:, 0])
        arrays = {name: series.by_row(array, rows[:, 0]) for name, array in self.own(arrays).items()}
        first = states[:, rows[:, 0]]
        draws, sequences, _ = first.shape
        window = series.values[(rows[:, :1] - np.arange(1, self.lags + 1)).clip(0)][..., self.positions]
        if np.isnan(window).any() or (series.step[rows[:, 0]] < self.lags).any():
            raise InputError(
                f"an autoregressive forecast needs the last {counted(self.lags, 'row')} of each sequence. "
                "Drop empty rows at the end."
            )
        lead = draws, sequences, paths
        window = np.broadcast_to(window[:, None], (*lead, self.lags, self.size))
        chances = np.broadcast_to(first[:, :, None], (*lead, self.states))
        intercept = arrays["intercept"].reshape(draws, -1, 1, self.states, self.size)
        coefficients = self._square(arrays["coefficients"], draws, -1, 1, self.states)
        covariance = np.broadcast_to(arrays["covariance"], (draws, sequences, *arrays["covariance"].shape[2:]))
        transition = np.broadcast_to(transition, (draws, sequences, self.states, self.states))
        index, steps = np.ogrid[:draws, :sequences, :paths], []
        for _ in range(rows.shape[1]):
            mean = intercept + self._from_earlier(coefficients, window[:, :, :, None])
            every = np.broadcast_to(covariance[:, :, None], (*lead, *covariance.shape[2:]))
            steps.append(self._mixtures(chances.reshape(draws, sequences, -1), mean, every))
            state = draw_categories(chances, rng)
            noise = self._noise(every[(*index, state)].reshape(draws, sequences * paths, *covariance.shape[3:]), rng)
            newest = mean[(*index, state)] + noise.reshape(*lead, self.size)
            window = np.concatenate([newest[..., None, :], window[..., :-1, :]], axis=-2)
            chances = transition[(*index[:2], state)]
        return {
            key: np.stack([each[key] for each in steps], axis=2).reshape(draws, rows.size, -1, 3) for key in steps[0]
        }
