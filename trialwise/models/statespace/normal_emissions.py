"""Gaussian emissions: plain, mixed, and autoregressive."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from trialwise.errors import InputError
from trialwise.models.statespace import em
from trialwise.models.statespace.arrays import Arrays, Axes, Block, Covariance
from trialwise.models.statespace.batch import Batch, steps_of
from trialwise.models.statespace.columns import Scale
from trialwise.models.statespace.discrete import drawn
from trialwise.models.statespace.emissions import Emission
from trialwise.models.statespace.forecasts import components
from trialwise.recursion import chain_densities as densities
from trialwise.recursion.chain import EVIDENCE
from trialwise.recursion.chain_walk import autoregress
from trialwise.recursion.passes import Program

if TYPE_CHECKING:
    from trialwise.data import Sequences

FORECAST_PATHS = 4000


class Gaussian(Emission):
    parameters: ClassVar[tuple[str, ...]] = ("mean", "covariance")

    @property
    def lags(self) -> int:
        return 0

    @property
    def size(self) -> int:
        return len(self.columns)

    @property
    def full(self) -> bool:
        return self.size > 1 and self.model.options["covariance"] == "full"

    @property
    def encoded_size(self) -> int:
        return self.size * (1 + self.lags)

    @property
    def scale(self) -> Scale:
        return self.model._scale(*(each.name for each in self.columns))

    def blocks(self) -> list[Block]:
        scale, suffix = self.scale, self.suffix
        mean = Block(
            self.parameters[0] + suffix, "centre of a state", self.axes, ("Normal", scale.centre, 2 * scale.spread)
        )
        axes = self.axes | (self.column_axis("other_column") if self.full else {})
        prior = "LogNormal", np.log(scale.noise), 1.5
        noise = Covariance(
            f"covariance{suffix}", "sd within a state", axes, prior, sd=f"sd{suffix}", full=self.full, definite=True
        )
        return [each.holding(self.model.fixed) for each in (mean, noise)]

    def encode(self, values: np.ndarray, sequences: "Sequences") -> np.ndarray:
        return values[:, self.positions]

    def _add_normal(self, program: Program, slots: dict[str, int], region: int) -> Callable[[], int]:
        function = densities.correlated_normal if self.full else densities.independent_normal
        spare = (
            program.region(self.size, self.size + 3) if self.full else program.region(self.weight_count * self.size, 2)
        )
        mean = slots[self.parameters[0]]
        settings = self.size, self.lags, mean, slots.get("coefficients", mean), slots["covariance"], spare

        empty = self.first == 0 or region != EVIDENCE  # nothing is there yet to add to
        overwriting = empty and self.encoded_size == 1 and not program.varies(slots["covariance"])
        if empty and not overwriting:
            program.clear(region, self.weight_count)

        def add(backward: bool = True) -> int:
            own = densities.plain_normal if overwriting and not backward else function
            program.add(own, backward, region, self.weight_count, self.first, *settings)
            return region

        add(backward=False)
        return add

    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        return self._add_normal(program, slots, EVIDENCE)

    def _as_regression(self, arrays: Arrays) -> np.ndarray:
        """Shape (states, columns, regressors)."""
        return arrays[self.parameters[0]].reshape(-1, self.size, 1)

    def _from_regression(self, array: np.ndarray) -> Arrays:
        return {self.parameters[0]: array[..., 0].reshape(self.block(self.parameters[0]).shape)}

    @property
    def regression(self) -> tuple[int, int, int, bool]:
        """Independent columns are regressions of their own."""
        return 1 if self.full else self.size, 1 + self.size * self.lags, self.size - 1, True

    def improve(self, arrays: Arrays, slopes: Arrays, moments: np.ndarray) -> Arrays:
        block, (cells, groups) = self.block("covariance"), moments.shape[:2]
        together = self.size // groups
        free = self._as_regression({name: self.block(name).free for name in self.parameters})
        slope, free = (each.reshape(cells, groups, together, -1) for each in (self._as_regression(slopes), free))
        noise_slope, noise = (
            each["covariance"].reshape(cells, groups, together, together) for each in (slopes, arrays)
        )
        change, noise = em.regress(slope, noise_slope, noise, moments, moments[..., 0, 0], free)
        new = self._from_regression(self._as_regression(arrays) + change.reshape(cells, self.size, -1))
        return new | {
            "covariance": em.admissible(block, noise.reshape(block.shape), arrays["covariance"], self.scale.floor)
        }

    def guess(self, batch: Batch, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        values, scale = batch.values[:, self.positions], self.scale
        present, centred = ~np.isnan(values), np.nan_to_num(values - scale.centre)
        count = weights.T @ present + 1e-9
        mean = weights.T @ centred / count
        variance = (
            np.array([each @ ((centred - own) * present) ** 2 for each, own in zip(weights.T, mean, strict=True)])
            / count
        )
        block, noise = self.block(self.parameters[0]), self.block("covariance")
        mean = np.where(block.free, (mean + scale.centre).reshape(block.shape), block.template)
        variance = np.maximum(variance, (0.3 * scale.noise) ** 2).reshape(block.shape)
        return {self.parameters[0]: mean, "covariance": em.first_covariance(noise, variance)}

    def floors(self) -> dict[str, float]:
        block = self.block("covariance")
        floor = np.broadcast_to(self.scale.floor, block.shape)
        return {
            name: at
            for name, at in zip(block.constraint.names, floor.ravel(), strict=True)
            if name.startswith(block.sd)
        }

    def widened(self, noise: np.ndarray) -> np.ndarray:
        block, scale = self.block("covariance"), self.scale
        if not self.full:
            return np.where(block.free & (noise < 1.01 * scale.floor**2), scale.noise**2, noise)
        return noise + em.has_collapsed(noise, scale.floor)[..., None, None] * block.free * np.diag(scale.noise**2)

    def _noise(self, covariance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`covariance` has two leading axes."""
        unit = rng.standard_normal((*covariance.shape[:2], self.size))
        if self.full:
            return (np.linalg.cholesky(covariance) @ unit[..., None])[..., 0]
        return np.sqrt(covariance).reshape(unit.shape) * unit

    def sample(self, batch: Batch, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        return taken[self.parameters[0]].reshape(-1, len(batch), self.size) + self._noise(taken["covariance"], rng)

    def _mixtures(self, weights: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> dict[Any, np.ndarray]:
        sd = np.sqrt(self.block("covariance").variances(covariance))
        mean, sd = (each.reshape(*each.shape[:2], -1, self.size) for each in (mean, sd))
        return {(at, "normal"): components(weights, mean[..., i], sd[..., i]) for i, at in enumerate(self.positions)}

    def ahead(self, batch: Batch, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        return self._mixtures(states, arrays["mean"], arrays["covariance"])


class Mixture(Gaussian):
    parameters = ("mean", "covariance", "proportions")

    @property
    def parts(self) -> int:
        return self.model.options["components"]

    @property
    def weight_count(self) -> int:
        return self.states * self.parts

    @property
    def axes(self) -> Axes:
        return {"state": range(self.states), f"component{self.suffix}": range(self.parts)} | self.column_axis("column")

    def blocks(self) -> list[Block]:
        axes = dict(list(self.axes.items())[:2])
        return [
            *super().blocks(),
            self.model._probabilities(f"proportions{self.suffix}", "weight of a component", axes),
        ]

    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        shares = program.region(self.weight_count)
        normal = self._add_normal(program, slots, shares)
        mixing = self._add_pass(program, densities.mixture, self.size, self.parts, slots["proportions"], shares)
        return lambda: (mixing(), normal())[1]

    def improve(self, arrays: Arrays, slopes: Arrays, moments: np.ndarray) -> Arrays:
        proportions = self.block("proportions").from_counts(slopes["proportions"], arrays["proportions"])
        return super().improve(arrays, slopes, moments) | {"proportions": proportions}

    def guess(self, batch: Batch, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        guess, block = super().guess(batch, np.repeat(weights, self.parts, axis=1), rng), self.block("proportions")
        sd = np.sqrt(self.block("covariance").variances(guess["covariance"]))
        guess["mean"] += self.block("mean").free * rng.normal(0, 0.7 * sd)
        return guess | {"proportions": block.from_counts(np.ones(block.shape), block.template)}

    def sample(self, batch: Batch, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        part = drawn(taken["proportions"], rng)
        index = np.arange(len(part))[:, None], np.arange(len(batch)), part
        return super().sample(batch, {name: each[index] for name, each in taken.items()}, rng)

    def ahead(self, batch: Batch, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        weights = (states[..., None] * arrays["proportions"]).reshape(*states.shape[:2], -1)
        return super().ahead(batch, arrays, rows, weights)

    def order_key(self, arrays: Arrays) -> np.ndarray:
        return (arrays["proportions"] * arrays["mean"].reshape(self.states, self.parts, -1)[..., 0]).sum(axis=1)


class Autoregressive(Gaussian):
    """A row whose `lags` predecessors are not all there is conditioned on: it is no evidence, and is not scored."""

    parameters = ("intercept", "covariance", "coefficients")

    @property
    def lags(self) -> int:
        return self.model.options["lags"]

    def blocks(self) -> list[Block]:
        axes = {"state": range(self.states), "lag": range(1, self.lags + 1)}
        axes |= self.column_axis("column") | self.column_axis("earlier_column")  # type: ignore[arg-type]
        scale = self.scale
        prior = "Normal", 0.0, 0.7 * np.squeeze(scale.spread[:, None] / scale.spread)
        coefficients = Block(f"coefficients{self.suffix}", "pull of an earlier row", dict(axes), prior)
        spread = 2 * np.hypot(scale.spread, scale.centre)
        intercept = Block(f"intercept{self.suffix}", "mean after rows of zeros", self.axes, ("Normal", 0.0, spread))
        return [intercept.holding(self.model.fixed), super().blocks()[1], coefficients.holding(self.model.fixed)]

    def encode(self, values: np.ndarray, sequences: "Sequences") -> np.ndarray:
        own, encoded = values[sequences.rows][:, self.positions], np.empty((len(values), self.encoded_size))
        encoded[sequences.rows] = np.hstack([np.roll(own, lag, axis=0) for lag in range(self.lags + 1)])
        unknown = np.isnan(encoded[:, self.size :]).any(axis=1) | (steps_of(sequences) < self.lags)
        encoded[unknown] = np.where(np.arange(self.encoded_size) < self.size, np.nan, 0.0)
        return encoded

    def _square(self, coefficients: np.ndarray, *leading: int) -> np.ndarray:
        return coefficients.reshape(*leading, self.lags, self.size, self.size)

    def _as_regression(self, arrays: Arrays) -> np.ndarray:
        lagged = self._square(arrays["coefficients"], -1).swapaxes(1, 2).reshape(self.states, self.size, -1)
        return np.concatenate([super()._as_regression(arrays), lagged], axis=-1)

    def _from_regression(self, array: np.ndarray) -> Arrays:
        lagged = array[..., 1:].reshape(self.states, self.size, self.lags, self.size).swapaxes(1, 2)
        return super()._from_regression(array) | {"coefficients": lagged.reshape(self.block("coefficients").shape)}

    def guess(self, batch: Batch, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        guess, data = super().guess(batch, weights, rng), self.data(batch)
        whole = ~np.isnan(data).any(axis=1)
        inputs, fitted, variances = np.column_stack([np.ones(len(data)), data[:, self.size :]])[whole], [], []
        for root in np.sqrt(weights[whole].T)[..., None]:
            fitted.append(np.linalg.lstsq(root * inputs, root * data[whole, : self.size])[0].T)
            variances.append(
                (root**2 * (data[whole, : self.size] - inputs @ fitted[-1].T) ** 2).sum(axis=0)
                / ((root**2).sum() + 1e-9)
            )
        for name, array in self._from_regression(np.array(fitted)).items():
            guess[name] = np.where(self.block(name).free, array, self.block(name).template)
        variance = np.maximum(variances, (0.1 * self.scale.noise) ** 2).reshape(self.block("intercept").shape)
        return guess | {"covariance": em.first_covariance(self.block("covariance"), variance)}

    def _pull(self, coefficients: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        return np.einsum("...lij,...lj->...i", coefficients, earlier)

    def sample(self, batch: Batch, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        earlier = self.data(batch)[:, self.size :].reshape(len(batch), self.lags, self.size)
        return super().sample(batch, taken, rng) + self._pull(
            self._square(taken["coefficients"], -1, len(batch)), earlier
        )

    def generate(self, batch: Batch, arrays: Arrays, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The first rows of a sequence keep their real values, where they have any."""
        values = super().sample(batch, {name: batch.taken(each, states[None]) for name, each in arrays.items()}, rng)[0]
        real, running, coefficients = batch.values[:, self.positions], batch.step >= self.lags, arrays["coefficients"]
        values = np.ascontiguousarray(np.where(running[:, None] | np.isnan(real), values, real))
        autoregress(
            values, self._square(coefficients[0], -1).copy(), batch.place(coefficients) * self.states + states, running
        )
        return values

    def ahead_by_paths(
        self,
        batch: Batch,
        arrays: Arrays,
        transition: np.ndarray,
        rows: np.ndarray,
        first: np.ndarray,
        all_draws: int,
        rng: np.random.Generator,
    ) -> dict[Any, np.ndarray]:
        """The first step, with states' probabilities `first`, is exact. Later ones mix over simulated paths.

        Arrays are those of each sequence's last row.
        """
        draws, sequences, _ = first.shape
        window = batch.values[(rows[:, :1] - np.arange(1, self.lags + 1)).clip(0)][..., self.positions]
        if np.isnan(window).any() or (batch.step[rows[:, 0]] < self.lags).any():
            raise InputError(
                f"an autoregressive forecast needs the last {self.lags} row(s) of each sequence. "
                "Drop empty rows at the end."
            )
        paths = -(-FORECAST_PATHS // all_draws)
        lead = draws, sequences, paths
        window, chances = (
            np.broadcast_to(window[:, None], (*lead, self.lags, self.size)),
            np.broadcast_to(first[:, :, None], (*lead, self.states)),
        )
        intercept = arrays["intercept"].reshape(draws, -1, 1, self.states, self.size)
        coefficients = self._square(arrays["coefficients"], draws, -1, 1, self.states)
        covariance = np.broadcast_to(arrays["covariance"], (draws, sequences, *arrays["covariance"].shape[2:]))
        transition = np.broadcast_to(transition, (draws, sequences, self.states, self.states))
        index, steps = np.ogrid[:draws, :sequences, :paths], []
        for _ in range(rows.shape[1]):
            mean = intercept + self._pull(coefficients, window[:, :, :, None])
            every = np.broadcast_to(covariance[:, :, None], (*lead, *covariance.shape[2:]))
            steps.append(self._mixtures(chances.reshape(draws, sequences, -1), mean, every))
            state = drawn(chances, rng)
            noise = self._noise(every[(*index, state)].reshape(draws, sequences * paths, *covariance.shape[3:]), rng)
            newest = mean[(*index, state)] + noise.reshape(*lead, self.size)
            window, chances = (
                np.concatenate([newest[..., None, :], window[..., :-1, :]], axis=-2),
                transition[(*index[:2], state)],
            )
        return {
            key: np.stack([each[key] for each in steps], axis=2).reshape(draws, rows.size, -1, 3) for key in steps[0]
        }

    def order_key(self, arrays: Arrays) -> np.ndarray:
        return arrays["intercept"].reshape(self.states, -1)[:, 0]
