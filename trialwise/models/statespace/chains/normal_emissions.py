"""Gaussian emissions: plain and mixed."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from trialwise.data import Sequences
from trialwise.models.categories import draw_categories
from trialwise.models.statespace import m_step
from trialwise.models.statespace.arrays import Arrays, ArraySpec, Axes
from trialwise.models.statespace.chains.emissions import Emission
from trialwise.models.statespace.columns import Scale
from trialwise.models.statespace.covariance import Covariance
from trialwise.models.statespace.forecasts import components, of_normals
from trialwise.models.statespace.kernels.markov import densities
from trialwise.models.statespace.kernels.markov.chain import EVIDENCE
from trialwise.models.statespace.kernels.passes import Program
from trialwise.models.statespace.series import Series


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

    def specs(self) -> list[ArraySpec]:
        scale, suffix = self.scale, self.suffix
        mean = ArraySpec(
            self.parameters[0] + suffix, "centre of a state", self.axes, ("Normal", scale.centre, 2 * scale.spread)
        )
        axes = self.axes | (self.column_axis("other_column") if self.full else {})
        prior = "LogNormal", np.log(scale.noise), 1.5
        noise = Covariance(
            f"covariance{suffix}", "sd within a state", axes, prior, sd=f"sd{suffix}", full=self.full, definite=True
        )
        return [each.holding(self.model.fixed) for each in (mean, noise)]

    def encode(self, values: np.ndarray, sequences: Sequences) -> np.ndarray:
        return values[:, self.positions]

    def _add_normal(self, program: Program, slots: dict[str, int], region: int) -> Callable[[], int]:
        if self.full:
            function, spare = densities.correlated_normal, program.region(self.size, self.size + 3)
        else:
            function, spare = densities.independent_normal, program.region(self.weight_count * self.size, 2)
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
        return {self.parameters[0]: array[..., 0].reshape(self.spec(self.parameters[0]).shape)}

    @property
    def regression(self) -> tuple[int, int, int, bool]:
        """Independent columns are regressions of their own."""
        return 1 if self.full else self.size, 1 + self.size * self.lags, self.size - 1, True

    def improve(self, arrays: Arrays, gradients: Arrays, moments: np.ndarray) -> Arrays:
        spec, (cells, groups) = self.spec("covariance"), moments.shape[:2]
        together = self.size // groups
        free = self._as_regression({name: self.spec(name).free for name in self.parameters})
        gradient, free = (each.reshape(cells, groups, together, -1) for each in (self._as_regression(gradients), free))
        noise_gradient, noise = (
            each["covariance"].reshape(cells, groups, together, together) for each in (gradients, arrays)
        )
        change, noise = m_step.regress(gradient, noise_gradient, noise, moments, moments[..., 0, 0], free)
        new = self._from_regression(self._as_regression(arrays) + change.reshape(cells, self.size, -1))
        return new | {
            "covariance": m_step.admissible(spec, noise.reshape(spec.shape), arrays["covariance"], self.scale.floor)
        }

    def guess(self, series: Series, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        values, scale = series.values[:, self.positions], self.scale
        present, centred = ~np.isnan(values), np.nan_to_num(values - scale.centre)
        count = weights.T @ present + 1e-9
        mean = weights.T @ centred / count
        squares = [each @ ((centred - own) * present) ** 2 for each, own in zip(weights.T, mean, strict=True)]
        variance = np.array(squares) / count
        spec, noise = self.spec(self.parameters[0]), self.spec("covariance")
        mean = spec.filled((mean + scale.centre).reshape(spec.shape))
        variance = np.maximum(variance, (0.3 * scale.noise) ** 2).reshape(spec.shape)
        return {self.parameters[0]: mean, "covariance": m_step.first_covariance(noise, variance)}

    def floors(self) -> dict[str, float]:
        spec = self.spec("covariance")
        floor = np.broadcast_to(self.scale.floor, spec.shape)
        return {
            name: at for name, at in zip(spec.constraint.names, floor.ravel(), strict=True) if name.startswith(spec.sd)
        }

    def widened(self, arrays: Arrays) -> Arrays:
        noise = arrays["covariance"]
        free = self.spec("covariance").free
        floor, ordinary = self.scale.floor, self.scale.noise**2
        if self.full:
            collapsed = m_step.has_collapsed(noise, floor)[..., None, None]
            return {"covariance": noise + collapsed * free * np.diag(ordinary)}
        return {"covariance": np.where(free & (noise < 1.01 * floor**2), ordinary, noise)}

    def _noise(self, covariance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`covariance` has two leading axes."""
        unit = rng.standard_normal((*covariance.shape[:2], self.size))
        if self.full:
            return (np.linalg.cholesky(covariance) @ unit[..., None])[..., 0]
        return np.sqrt(covariance).reshape(unit.shape) * unit

    def sample(self, series: Series, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        return taken[self.parameters[0]].reshape(-1, len(series), self.size) + self._noise(taken["covariance"], rng)

    def _mixtures(self, weights: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> dict[Any, np.ndarray]:
        sd = np.sqrt(self.spec("covariance").variances(covariance))
        mean, sd = (each.reshape(*each.shape[:2], -1, self.size) for each in (mean, sd))
        return {(at, of_normals): components(weights, mean[..., i], sd[..., i]) for i, at in enumerate(self.positions)}

    def ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        return self._mixtures(states, arrays["mean"], arrays["covariance"])


class Mixture(Gaussian):
    parameters = ("mean", "covariance", "proportions")
    has_components = True

    @property
    def parts(self) -> int:
        return self.model.options["components"]

    @property
    def weight_count(self) -> int:
        return self.states * self.parts

    @property
    def axes(self) -> Axes:
        return {"state": range(self.states), f"component{self.suffix}": range(self.parts)} | self.column_axis("column")

    def specs(self) -> list[ArraySpec]:
        axes = dict(list(self.axes.items())[:2])
        proportions = self.model._probabilities(f"proportions{self.suffix}", "weight of a component", axes)
        return [*super().specs(), proportions]

    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        shares = program.region(self.weight_count)
        normal = self._add_normal(program, slots, shares)
        mixing = self._add_pass(program, densities.mixture, self.size, self.parts, slots["proportions"], shares)
        return lambda: (mixing(), normal())[1]

    def improve(self, arrays: Arrays, gradients: Arrays, moments: np.ndarray) -> Arrays:
        proportions = self.spec("proportions").from_counts(gradients["proportions"], arrays["proportions"])
        return super().improve(arrays, gradients, moments) | {"proportions": proportions}

    def guess(self, series: Series, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        guess, spec = super().guess(series, np.repeat(weights, self.parts, axis=1), rng), self.spec("proportions")
        sd = np.sqrt(self.spec("covariance").variances(guess["covariance"]))
        guess["mean"] += self.spec("mean").free * rng.normal(0, 0.7 * sd)
        return guess | {"proportions": spec.from_counts(np.ones(spec.shape), spec.template)}

    def sample(self, series: Series, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        part = draw_categories(taken["proportions"], rng)
        index = np.arange(len(part))[:, None], np.arange(len(series)), part
        return super().sample(series, {name: each[index] for name, each in taken.items()}, rng)

    def ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        weights = (states[..., None] * arrays["proportions"]).reshape(*states.shape[:2], -1)
        return super().ahead(series, arrays, rows, weights)

    def order_key(self, arrays: Arrays) -> np.ndarray:
        return (arrays["proportions"] * arrays["mean"].reshape(self.states, self.parts, -1)[..., 0]).sum(axis=1)
