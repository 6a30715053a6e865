"""The hierarchical prior over a design's effects.

`Hierarchy.generate` states it, and both prior draws and the PyMC model are made by running that. The compiled density
has the same prior with its gradient written out, for speed; a test holds it equal to the PyMC model's.
"""

from typing import Any, Protocol

import numpy as np

from trialwise.errors import InputError
from trialwise.parameters.blocks import Block, Predictor

LKJ_SHAPE = 2.0


class Source(Protocol):
    """Makes a block's effects, as random numbers or as random variables. Effects run along the first axis."""

    def from_prior(self, block: Block) -> Any:
        """From the block's own prior, on its link scale."""

    def student(self, block: Block, freedom: float) -> Any:
        """A multivariate Student's t around zero, whose scale matrix is the identity over `freedom`."""

    def normal(self, block: Block, mean: Any, sd: Any) -> Any: ...

    def cells(self, predictor: Predictor, earlier: list[Any]) -> Any:
        """The predictor's natural values, from the blocks made so far."""


class Hierarchy:
    """Blocks of effects in one vector, each after those that its prior depends on."""

    def __init__(self) -> None:
        self.blocks: dict[str, Block] = {}
        self.predictors: dict[str, Predictor] = {}
        self.correlated: list[Block] = []  # offsets by subject, in the order of their correlation matrix
        self.size = 0

    def add(self, name: str, parameter: str, kind: Any, size: int = 1, **details: Any) -> Block:
        if name in self.blocks:
            raise InputError(f"two of the model's variables would be called {name!r}. Rename that column.")
        self.blocks[name] = Block(name, parameter, kind, slice(self.size, self.size + size), **details)
        self.size += size
        return self.blocks[name]

    def generate(self, source: Source) -> list[Any]:
        """Every block's effects, in order."""
        made: dict[str, Any] = {}
        innovations: list[Any] = []  # the independent standard Normals behind the correlated offsets so far
        for name, block in self.blocks.items():
            if block.prior:
                made[name] = source.from_prior(block)
            elif block.scale is None:
                made[name] = source.student(block, self.correlation_exponent - block.size)
            else:
                mean = 0.0
                sd = source.cells(self.predictors[block.scale], list(made.values()))[block.scale_cells]
                if block in self.correlated[1:]:
                    loadings = made[self.loadings[len(innovations) - 1].name]
                    sd = sd / (1 + (loadings**2).sum(axis=0)) ** 0.5
                    mean = sd * sum(loadings[index] * each for index, each in enumerate(innovations))
                made[name] = source.normal(block, mean, sd)
                if block in self.correlated:
                    innovations.append((made[name] - mean) / sd)
        return list(made.values())

    def draw_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Effects of shape (count, size)."""
        return np.ascontiguousarray(np.concatenate(self.generate(_RandomNumbers(self.size, count, rng))).T)

    @property
    def loadings(self) -> list[Block]:
        """For each correlated block but the first, its weights on the innovations of those before it."""
        return [block for block in self.blocks.values() if block.kind == "correlation"]

    @property
    def correlation_exponent(self) -> float:
        """The LKJ prior gives each row y of loadings the density (1 + |y|²) to the power of minus half this."""
        return len(self.correlated) + 2 * LKJ_SHAPE - 1

    def correlation_factor(self, effects: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the correlation between subject effects: rows of (loadings, 1), normalised."""
        factor = np.tile(np.eye(len(self.correlated)), (*effects.shape[:-1], 1, 1))
        for row, block in enumerate(self.loadings, 1):
            factor[..., row, :row] = effects[..., block.span]
        return factor / np.linalg.norm(factor, axis=-1, keepdims=True)

    def offset_sds(self, positions: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """The prior sds of the offsets at these positions, for each of some effects of shape (draws, size)."""
        sd = np.zeros((len(effects), len(positions)))
        for block in self.blocks.values():
            inside, index = block.locate(positions)
            if block.scale and inside.any():
                sd[:, inside] = self.predictors[block.scale].values(effects.T)[block.scale_cells[index]].T
        return sd

    def offset_covariance(self, positions: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Their covariance, (draws, positions, positions)."""
        sd = self.offset_sds(positions, effects)
        correlation = np.eye(len(positions))
        if self.correlated:
            row = np.zeros(len(positions), int)
            subject = np.full(len(positions), np.nan)  # which equals no other
            for number, block in enumerate(self.correlated):
                inside, index = block.locate(positions)
                row[inside], subject[inside] = number, index
            factor = self.correlation_factor(effects)
            between = (factor @ factor.swapaxes(1, 2))[:, row[:, None], row]
            correlation = np.where(subject[:, None] == subject, between, correlation)
        return sd[:, :, None] * correlation * sd[:, None, :]


class _RandomNumbers:
    """A `Source` of arrays of shape (effects, draws)."""

    def __init__(self, size: int, count: int, rng: np.random.Generator) -> None:
        self.count = count
        self.rng = rng
        self.standard = rng.normal(size=(count, size)).T

    def from_prior(self, block: Block) -> np.ndarray:
        assert block.prior
        return block.prior.quantile(self.rng.random((self.count, block.size))).T

    def student(self, block: Block, freedom: float) -> np.ndarray:
        return self.standard[block.span] / np.sqrt(self.rng.chisquare(freedom, self.count))

    def normal(self, block: Block, mean: Any, sd: Any) -> np.ndarray:
        return mean + sd * self.standard[block.span]

    def cells(self, predictor: Predictor, earlier: list[Any]) -> np.ndarray:
        effects = np.concatenate(earlier)
        return predictor.link.inverse(predictor.matrix[:, : len(effects)] @ effects)
