"""How the observed columns of a hidden Markov model depend on its state: the interface, and discrete families."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, gammaln

from trialwise.data import Sequences
from trialwise.errors import InputError
from trialwise.models.categories import draw_categories
from trialwise.models.statespace.arrays import SMALLEST, Arrays, ArraySpec, Axes, Index, numbers
from trialwise.models.statespace.centring import Centring
from trialwise.models.statespace.chains.discrete import DiscreteStates
from trialwise.models.statespace.columns import Column
from trialwise.models.statespace.forecasts import components, of_counts, of_levels
from trialwise.models.statespace.kernels.markov import densities
from trialwise.models.statespace.kernels.markov.chain import EVIDENCE
from trialwise.models.statespace.kernels.passes import Program
from trialwise.models.statespace.series import Series
from trialwise.parameters.declarations import Parameter
from trialwise.parameters.priors import POSITIVE, Prior


@dataclass
class Emission(ABC):
    """Some columns of one family. Its methods see arrays under their plain names, without `suffix`."""

    model: DiscreteStates
    columns: list[Column]
    positions: list[int]  # of the columns among the observed ones
    suffix: str = ""  # tells its parameters from another emission's of the same name
    first: int = 0  # its first encoded column
    parameters: ClassVar[tuple[str, ...]]
    one_column: ClassVar[bool] = False  # it takes a single column, which has levels
    takes_counts: ClassVar[bool] = False
    tells_little: ClassVar[bool] = False  # of the state, in one observation
    has_components: ClassVar[bool] = False  # hidden ones, so that even a single state has several maxima

    @classmethod
    def level_count(cls, column: str, given: Mapping[str, Any]) -> int | None:
        """How many levels a column has, if the shapes of the `given` parameters tell."""
        return None

    @property
    def states(self) -> int:
        return self.model.options["states"]

    @property
    def axes(self) -> Axes:
        return {"state": range(self.states)} | self.column_axis("column")

    def column_axis(self, name: str) -> Axes:
        return {name + self.suffix: [each.name for each in self.columns]} if len(self.columns) > 1 else {}

    def spec(self, name: str) -> Any:
        return self.model.specs[name + self.suffix]

    def own(self, named: dict[str, Any]) -> dict[str, Any]:
        return {name: named[name + self.suffix] for name in self.parameters}

    def suffixed(self, own: Arrays) -> Arrays:
        """Its arrays under the model's names for them: the reverse of `own`."""
        return {name + self.suffix: array for name, array in own.items()}

    def data(self, series: Series) -> np.ndarray:
        return series.encoded[:, self.first : self.first + self.encoded_size]

    @property
    @abstractmethod
    def encoded_size(self) -> int: ...

    @abstractmethod
    def specs(self) -> list[ArraySpec]: ...

    @abstractmethod
    def encode(self, values: np.ndarray, sequences: Sequences) -> np.ndarray:
        """What the density's pass reads. It begins with one column for each observed one, NaN where that is missing."""

    @abstractmethod
    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        """Add the density. Returns a function that adds its gradient, and gives the slot of the weights it used."""

    @property
    def weight_count(self) -> int:
        return self.states

    @property
    def regression(self) -> tuple[int, int, int, bool]:
        """How many groups the columns form; and of the regressors: how many, where they start, if the first is 1."""
        return len(self.columns), 1, 0, True

    def add_moments(self, program: Program, weights: int) -> Callable[[], np.ndarray]:
        """Returns a function that reads them once the program has run."""
        groups, size, start, has_one = self.regression
        sums = np.zeros((1, 1, self.weight_count, groups, size, size, program.width))
        settings = groups, len(self.columns) // groups, program.table(sums, "all"), size, start, has_one
        program.add(densities.moments, True, weights, self.weight_count, self.first, *settings)
        return lambda: (lower := sums[0, 0].sum(axis=-1)) + np.tril(lower, -1).swapaxes(-1, -2)

    @abstractmethod
    def improve(self, arrays: Arrays, gradients: Arrays, moments: np.ndarray) -> Arrays:
        """The M-step. `moments` is (states, groups of columns, regressors, regressors)."""

    @abstractmethod
    def guess(self, series: Series, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        """Roughly what suits the rows that each column of `weights` favours."""

    def floors(self) -> dict[str, float]:
        """The smallest value that a fit gives to each of its sds."""
        return {}

    def widened(self, arrays: Arrays) -> Arrays:
        """Its variances, with an ordinary one in the place of any that has collapsed onto its observations."""
        return {}

    @abstractmethod
    def sample(self, series: Series, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        """(draws, rows, columns), given the real history and the parameters of each row's state."""

    def generate(self, series: Series, arrays: Arrays, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(rows, columns), free-running along a path."""
        return self.sample(series, {name: series.taken(each, states[None]) for name, each in arrays.items()}, rng)[0]

    def forecast(
        self, series: Series, arrays: Arrays, rows: np.ndarray, states: np.ndarray, draws: int, rng: np.random.Generator
    ) -> dict[Any, np.ndarray]:
        """Predictive distributions for `rows` (sequences, steps), from all the model's arrays.

        `states` has the states' probabilities on every row. These draws are some of `draws` in all.
        """
        own = {name: series.by_row(array, rows.ravel()) for name, array in self.own(arrays).items()}
        return self.ahead(series, own, rows, states[:, rows.ravel()])

    @abstractmethod
    def ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        """The same, given the states' probabilities (draws, rows, states) and its own arrays on those rows alone."""

    def order_key(self, arrays: Arrays) -> np.ndarray:
        """What states are sorted by."""
        return arrays[self.parameters[0]].reshape(self.states, -1)[:, 0]

    def _add_pass(self, program: Program, function: Any, *settings: int) -> Callable[[], int]:
        def add(backward: bool = True) -> int:
            program.add(function, backward, EVIDENCE, self.states, self.first, *settings)
            return EVIDENCE

        if self.first == 0:
            program.clear(EVIDENCE, self.states)
        add(backward=False)
        return add


class Categorical(Emission):
    parameters = ("probabilities",)
    one_column = True
    encoded_size = 1

    @classmethod
    def level_count(cls, column: str, given: Mapping[str, Any]) -> int | None:
        shape = numbers("probabilities", given.get(f"probabilities_{column}", given.get("probabilities", 0))).shape
        return shape[-1] if shape else None

    def specs(self) -> list[ArraySpec]:
        axes = self.axes | {f"level{self.suffix}": self.columns[0].levels}
        return [self.model._probabilities(f"probabilities{self.suffix}", "weight of a level", axes, reference="first")]

    def encode(self, values: np.ndarray, sequences: Sequences) -> np.ndarray:
        return values[:, self.positions]

    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        levels = len(self.columns[0].levels)
        return self._add_pass(program, densities.categorical, levels, slots["probabilities"], program.region(1, 1))

    def improve(self, arrays: Arrays, gradients: Arrays, moments: np.ndarray) -> Arrays:
        return {
            "probabilities": self.spec("probabilities").from_counts(gradients["probabilities"], arrays["probabilities"])
        }

    def guess(self, series: Series, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        spec, levels = self.spec("probabilities"), np.nan_to_num(self.data(series)[:, 0], nan=-1).astype(int) + 1
        counts = np.array([np.bincount(levels, each, spec.inner + 1)[1:] for each in weights.T])
        return {"probabilities": spec.from_counts((counts + 1) * rng.gamma(8.0, size=counts.shape), spec.template)}

    def sample(self, series: Series, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        return draw_categories(taken["probabilities"], rng)[..., None]

    def ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        return {(self.positions[0], of_levels): (states[..., None] * arrays["probabilities"]).sum(axis=2)}

    def order_key(self, arrays: Arrays) -> np.ndarray:
        return arrays["probabilities"] @ np.arange(len(self.columns[0].levels))


class Rates(ArraySpec):
    def comparable(self, array: np.ndarray) -> np.ndarray:
        """The root of a count has about the same variance at any rate."""
        return np.sqrt(array)


class Poisson(Emission):
    parameters = ("rate",)
    takes_counts = True

    @property
    def encoded_size(self) -> int:
        return 2 * len(self.columns)

    def specs(self) -> list[ArraySpec]:
        centre = np.maximum(self.model._scale(*(each.name for each in self.columns)).centre, 0.01)
        prior = "LogNormal", np.log(centre), 1.5
        return [Rates(f"rate{self.suffix}", "mean count", self.axes, prior, POSITIVE).holding(self.model.fixed)]

    def encode(self, values: np.ndarray, sequences: Sequences) -> np.ndarray:
        return np.hstack([values[:, self.positions], gammaln(values[:, self.positions] + 1)])

    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        return self._add_pass(program, densities.poisson, len(self.columns), slots["rate"])

    def improve(self, arrays: Arrays, gradients: Arrays, moments: np.ndarray) -> Arrays:
        spec, rate = self.spec("rate"), arrays["rate"]
        exposure = moments.reshape(spec.shape)
        new = np.maximum(rate + rate * gradients["rate"] / exposure, SMALLEST)
        return {"rate": np.where(spec.free & (exposure > 1e-100) & (rate > 0), new, rate)}

    def guess(self, series: Series, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        spec, counts = self.spec("rate"), series.values[:, self.positions]
        rate = (weights.T @ np.nan_to_num(counts) + 0.1) / (weights.T @ ~np.isnan(counts) + 0.1)
        return {"rate": spec.filled(rate.reshape(spec.shape))}

    def sample(self, series: Series, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(taken["rate"]).reshape(-1, len(series), len(self.columns))

    def ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        rate = arrays["rate"].reshape(*arrays["rate"].shape[:3], -1)
        return {
            (at, of_counts): components(states, rate[..., i], rate[..., i] ** 0.5)
            for i, at in enumerate(self.positions)
        }


class Weights(ArraySpec):
    """Their sds between subjects stay clear of zero.

    A choice says so little that a subject's states can be matched to the others' in several ways. An sd near zero
    locks all subjects into one matching, and makes a mode of its own that no sampler leaves.
    """

    def scalar(self, index: Index) -> Parameter:
        scalar = super().scalar(index)
        return replace(scalar, spread=Prior.of("LogNormal", np.log(scalar.prior.arguments[1] / 5), 0.4))


class Logistic(Emission):
    """The second level's log odds are the state's weights times (1, covariates): the GLM-HMM."""

    parameters = ("weights",)
    one_column = True
    tells_little = True

    @property
    def encoded_size(self) -> int:
        return 1 + len(self.model.options["covariates"])

    def specs(self) -> list[ArraySpec]:
        column, covariates = self.columns[0], self.model.options["covariates"]
        if len(column.levels) != 2:
            raise InputError(
                f"a logistic emission needs two levels, and {column.name!r} has {len(column.levels)}. "
                "Merge some, or use emission='categorical'."
            )
        prior = "Normal", 0.0, 2.0 / np.append(1.0, self.model._scale(*covariates).spread)
        axes = self.axes | {"covariate": ["intercept", *covariates]}
        spec = Weights(f"weights{self.suffix}", "change in log odds", axes, prior).holding(self.model.fixed)
        is_intercept = np.arange(self.encoded_size) == 0
        owners = np.arange(self.states)[:, None] * self.encoded_size
        centring = Centring(is_intercept & bool(covariates), spec.name, owners, self._means)
        return [spec.centred(centring, self.model)]

    @property
    def _means(self) -> np.ndarray:
        """Of the covariates, after a zero for the intercept."""
        return np.append(0.0, self.model._scale(*self.model.options["covariates"]).centre)

    def design(self, values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(values)), values[:, len(self.model.options["observed"]) :]])

    def encode(self, values: np.ndarray, sequences: Sequences) -> np.ndarray:
        return (2 * values[:, self.positions] - 1) * self.design(values)

    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        is_alone = len(self.model.options["observed"]) == 1
        settings = self.encoded_size, slots["weights"], program.region(self.states), is_alone
        return self._add_pass(program, densities.logistic, *settings)

    @property
    def regression(self) -> tuple[int, int, int, bool]:
        return 1, self.encoded_size, 0, False

    def _ascend(self, old: np.ndarray, gradient: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """The logistic's curvature is at most 1/4, so this step cannot overshoot."""
        new = old.copy()
        for k, free in enumerate(self.spec("weights").free):
            curvature = moments[k][np.ix_(free, free)] / 4
            unit = np.diag(curvature).clip(1e-200) ** -0.5
            new[k, free] += unit * np.linalg.solve(
                curvature * unit * unit[:, None] + 1e-10 * np.eye(len(unit)), unit * gradient[k, free]
            )
        return new

    def improve(self, arrays: Arrays, gradients: Arrays, moments: np.ndarray) -> Arrays:
        return {"weights": self._ascend(arrays["weights"], gradients["weights"], moments[:, 0])}

    def guess(self, series: Series, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        spec, signed = self.spec("weights"), np.nan_to_num(self.data(series))
        shared, even = np.nan_to_num(spec.template), np.stack([signed.T @ signed] * self.states)
        for _ in range(3):
            shared = self._ascend(shared, expit(-shared @ signed.T) @ signed, even)
        noise = spec.free * rng.normal(0, 0.2 * spec.prior[2], spec.shape)
        noise[:, 0] -= noise @ self._means  # so that a change of slope turns the line about the data
        varied = shared * rng.gamma(4.0, 0.25, (self.states, 1)) + noise
        return {"weights": spec.filled(varied)}

    def sample(self, series: Series, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        chance = expit(np.einsum("drc,rc->dr", taken["weights"], self.design(series.values)))
        return (rng.random(chance.shape) < chance)[..., None]

    def ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        """Without the future's covariates, average over those of the sequence so far."""
        design, weights = self.design(series.values), arrays["weights"]
        known = ~np.isnan(design).any(axis=1)
        chance = expit((weights * design[rows.ravel(), None]).sum(axis=-1))
        for number, own in enumerate(series.sequences if not known[rows].all() else ()):
            past = design[own[known[own]] if known[own].any() else known]
            last = weights[:, min((number + 1) * rows.shape[1], weights.shape[1]) - 1]
            chance[:, number * rows.shape[1] :][:, : rows.shape[1]] = np.array(
                [expit(each @ past.T).mean(axis=-1) for each in last]
            )[:, None]
        second = (states * chance).sum(axis=-1)
        return {(self.positions[0], of_levels): np.stack([1 - second, second], axis=-1)}

    def order_key(self, arrays: Arrays) -> np.ndarray:
        return arrays["weights"][:, min(1, self.encoded_size - 1)]
