"""How the observed columns of a hidden Markov model depend on its state: the interface, and discrete families."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import expit, gammaln

from trialwise.errors import InputError
from trialwise.models.statespace.arrays import SMALLEST, Arrays, Axes, Block, Index
from trialwise.models.statespace.batch import Batch
from trialwise.models.statespace.centring import Centring
from trialwise.models.statespace.chains.discrete import drawn
from trialwise.models.statespace.columns import Column
from trialwise.models.statespace.forecasts import components
from trialwise.models.statespace.kernels.markov import densities as densities
from trialwise.models.statespace.kernels.markov.chain import EVIDENCE
from trialwise.models.statespace.kernels.passes import Program
from trialwise.parameters.declarations import Parameter
from trialwise.parameters.priors import POSITIVE, Prior

if TYPE_CHECKING:
    from trialwise.data import Sequences
    from trialwise.models.statespace.chains.hmm import HiddenMarkov


@dataclass
class Emission(ABC):
    """Some columns of one family. Its methods see arrays under their plain names, without `suffix`."""

    model: "HiddenMarkov"
    columns: list[Column]
    positions: list[int]  # of the columns among the observed ones
    suffix: str = ""  # tells its parameters from another emission's of the same name
    first: int = 0  # its first encoded column
    parameters: ClassVar[tuple[str, ...]]
    one_column: ClassVar[bool] = False

    @property
    def states(self) -> int:
        return self.model.options["states"]

    @property
    def axes(self) -> Axes:
        return {"state": range(self.states)} | self.column_axis("column")

    def column_axis(self, name: str) -> Axes:
        return {name + self.suffix: [each.name for each in self.columns]} if len(self.columns) > 1 else {}

    def block(self, name: str) -> Any:
        return self.model.blocks[name + self.suffix]

    def own(self, named: dict[str, Any]) -> dict[str, Any]:
        return {name: named[name + self.suffix] for name in self.parameters}

    def data(self, batch: Batch) -> np.ndarray:
        return batch.encoded[:, self.first : self.first + self.encoded_size]

    @property
    @abstractmethod
    def encoded_size(self) -> int: ...

    @abstractmethod
    def blocks(self) -> list[Block]: ...

    @abstractmethod
    def encode(self, values: np.ndarray, sequences: "Sequences") -> np.ndarray:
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
    def improve(self, arrays: Arrays, slopes: Arrays, moments: np.ndarray) -> Arrays:
        """The M-step. `moments` is (states, groups of columns, regressors, regressors)."""

    @abstractmethod
    def guess(self, batch: Batch, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        """Roughly what suits the rows that each column of `weights` favours."""

    @abstractmethod
    def sample(self, batch: Batch, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        """(draws, rows, columns), given the real history and the parameters of each row's state."""

    def generate(self, batch: Batch, arrays: Arrays, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(rows, columns), free-running along a path."""
        return self.sample(batch, {name: batch.taken(each, states[None]) for name, each in arrays.items()}, rng)[0]

    @abstractmethod
    def ahead(self, batch: Batch, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        """Predictive distributions, given the states' probabilities (draws, rows, states) and those rows' arrays."""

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
    parameters, one_column, encoded_size = ("probabilities",), True, 1

    def blocks(self) -> list[Block]:
        axes = self.axes | {f"level{self.suffix}": self.columns[0].levels}
        return [self.model._probabilities(f"probabilities{self.suffix}", "weight of a level", axes, reference="first")]

    def encode(self, values: np.ndarray, sequences: "Sequences") -> np.ndarray:
        return values[:, self.positions]

    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        levels = len(self.columns[0].levels)
        return self._add_pass(program, densities.categorical, levels, slots["probabilities"], program.region(1, 1))

    def improve(self, arrays: Arrays, slopes: Arrays, moments: np.ndarray) -> Arrays:
        return {
            "probabilities": self.block("probabilities").from_counts(slopes["probabilities"], arrays["probabilities"])
        }

    def guess(self, batch: Batch, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        block, levels = self.block("probabilities"), np.nan_to_num(self.data(batch)[:, 0], nan=-1).astype(int) + 1
        counts = np.array([np.bincount(levels, each, block.inner + 1)[1:] for each in weights.T])
        return {"probabilities": block.from_counts((counts + 1) * rng.gamma(8.0, size=counts.shape), block.template)}

    def sample(self, batch: Batch, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        return drawn(taken["probabilities"], rng)[..., None]

    def ahead(self, batch: Batch, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        return {(self.positions[0], "levels"): (states[..., None] * arrays["probabilities"]).sum(axis=2)}

    def order_key(self, arrays: Arrays) -> np.ndarray:
        return arrays["probabilities"] @ np.arange(len(self.columns[0].levels))


class Poisson(Emission):
    parameters = ("rate",)

    @property
    def encoded_size(self) -> int:
        return 2 * len(self.columns)

    def blocks(self) -> list[Block]:
        centre = np.maximum(self.model._scale(*(each.name for each in self.columns)).centre, 0.01)
        prior = "LogNormal", np.log(centre), 1.5
        return [Block(f"rate{self.suffix}", "mean count", self.axes, prior, POSITIVE).holding(self.model.fixed)]

    def encode(self, values: np.ndarray, sequences: "Sequences") -> np.ndarray:
        return np.hstack([values[:, self.positions], gammaln(values[:, self.positions] + 1)])

    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        return self._add_pass(program, densities.poisson, len(self.columns), slots["rate"])

    def improve(self, arrays: Arrays, slopes: Arrays, moments: np.ndarray) -> Arrays:
        block, rate = self.block("rate"), arrays["rate"]
        exposure = moments.reshape(block.shape)
        new = np.maximum(rate + rate * slopes["rate"] / exposure, SMALLEST)
        return {"rate": np.where(block.free & (exposure > 1e-100) & (rate > 0), new, rate)}

    def guess(self, batch: Batch, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        block, counts = self.block("rate"), batch.values[:, self.positions]
        rate = (weights.T @ np.nan_to_num(counts) + 0.1) / (weights.T @ ~np.isnan(counts) + 0.1)
        return {"rate": np.where(block.free, rate.reshape(block.shape), block.template)}

    def sample(self, batch: Batch, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(taken["rate"]).reshape(-1, len(batch), len(self.columns))

    def ahead(self, batch: Batch, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        rate = arrays["rate"].reshape(*arrays["rate"].shape[:3], -1)
        return {
            (at, "poisson"): components(states, rate[..., i], rate[..., i] ** 0.5)
            for i, at in enumerate(self.positions)
        }


class Weights(Block):
    """Their sds between subjects stay clear of zero.

    A choice says so little that a subject's states can be matched to the others' in several ways. An sd near zero
    locks all subjects into one matching, and makes a mode of its own that no sampler leaves.
    """

    def scalar(self, index: Index) -> Parameter:
        scalar = super().scalar(index)
        return replace(scalar, spread=Prior.of("LogNormal", np.log(scalar.prior.arguments[1] / 5), 0.4))


class Logistic(Emission):
    """The second level's log odds are the state's weights times (1, covariates): the GLM-HMM."""

    parameters, one_column = ("weights",), True

    @property
    def encoded_size(self) -> int:
        return 1 + len(self.model.options["covariates"])

    def blocks(self) -> list[Block]:
        column, covariates = self.columns[0], self.model.options["covariates"]
        if len(column.levels) != 2:
            raise InputError(
                f"a logistic emission needs two levels, and {column.name!r} has {len(column.levels)}. "
                "Merge some, or use emission='categorical'."
            )
        prior = "Normal", 0.0, 2.0 / np.append(1.0, self.model._scale(*covariates).spread)
        axes = self.axes | {"covariate": ["intercept", *covariates]}
        block = Weights(f"weights{self.suffix}", "change in log odds", axes, prior).holding(self.model.fixed)
        is_intercept = np.arange(self.encoded_size) == 0
        owners = np.arange(self.states)[:, None] * self.encoded_size
        centring = Centring(is_intercept & bool(covariates), block.name, owners, self._means)
        return [block.centred(centring, self.model)]

    @property
    def _means(self) -> np.ndarray:
        """Of the covariates, after a zero for the intercept."""
        return np.append(0.0, self.model._scale(*self.model.options["covariates"]).centre)

    def design(self, values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(values)), values[:, len(self.model.options["observed"]) :]])

    def encode(self, values: np.ndarray, sequences: "Sequences") -> np.ndarray:
        return (2 * values[:, self.positions] - 1) * self.design(values)

    def add(self, program: Program, slots: dict[str, int]) -> Callable[[], int]:
        return self._add_pass(
            program, densities.logistic, self.encoded_size, slots["weights"], program.region(self.states)
        )

    @property
    def regression(self) -> tuple[int, int, int, bool]:
        return 1, self.encoded_size, 0, False

    def _ascend(self, old: np.ndarray, slope: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """The logistic's curvature is at most 1/4, so this step cannot overshoot."""
        new = old.copy()
        for k, free in enumerate(self.block("weights").free):
            curvature = moments[k][np.ix_(free, free)] / 4
            unit = np.diag(curvature).clip(1e-200) ** -0.5
            new[k, free] += unit * np.linalg.solve(
                curvature * unit * unit[:, None] + 1e-10 * np.eye(len(unit)), unit * slope[k, free]
            )
        return new

    def improve(self, arrays: Arrays, slopes: Arrays, moments: np.ndarray) -> Arrays:
        return {"weights": self._ascend(arrays["weights"], slopes["weights"], moments[:, 0])}

    def guess(self, batch: Batch, weights: np.ndarray, rng: np.random.Generator) -> Arrays:
        block, signed = self.block("weights"), np.nan_to_num(self.data(batch))
        shared, even = np.nan_to_num(block.template), np.stack([signed.T @ signed] * self.states)
        for _ in range(3):
            shared = self._ascend(shared, expit(-shared @ signed.T) @ signed, even)
        noise = block.free * rng.normal(0, 0.2 * block.prior[2], block.shape)
        noise[:, 0] -= noise @ self._means  # so that a change of slope turns the line about the data
        varied = shared * rng.gamma(4.0, 0.25, (self.states, 1)) + noise
        return {"weights": np.where(block.free, varied, block.template)}

    def sample(self, batch: Batch, taken: Arrays, rng: np.random.Generator) -> np.ndarray:
        chance = expit(np.einsum("drc,rc->dr", taken["weights"], self.design(batch.values)))
        return (rng.random(chance.shape) < chance)[..., None]

    def ahead(self, batch: Batch, arrays: Arrays, rows: np.ndarray, states: np.ndarray) -> dict[Any, np.ndarray]:
        """Without the future's covariates, average over those of the sequence so far."""
        design, weights = self.design(batch.values), arrays["weights"]
        known = ~np.isnan(design).any(axis=1)
        chance = expit((weights * design[rows.ravel(), None]).sum(axis=-1))
        for number, own in enumerate(batch.sequences if not known[rows].all() else ()):
            past = design[own[known[own]] if known[own].any() else known]
            last = weights[:, min((number + 1) * rows.shape[1], weights.shape[1]) - 1]
            chance[:, number * rows.shape[1] :][:, : rows.shape[1]] = np.array(
                [expit(each @ past.T).mean(axis=-1) for each in last]
            )[:, None]
        second = (states * chance).sum(axis=-1)
        return {(self.positions[0], "levels"): np.stack([1 - second, second], axis=-1)}

    def order_key(self, arrays: Arrays) -> np.ndarray:
        return arrays["weights"][:, min(1, self.encoded_size - 1)]
