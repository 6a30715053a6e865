"""The pieces of a design: blocks of effects, and the linear predictors that read them."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from trialwise.parameters.formulas.layout import Layout
from trialwise.parameters.priors import REAL, Link, Prior

TRIALS_TO_HALF_CENTRE = 50  # an offset that bears on this many trials is about as well known as its group's sd


@dataclass(frozen=True, eq=False)
class Block:
    """One variable of the posterior. It has a `prior`, or is Normal around zero with an sd from `scale`."""

    name: str
    parameter: str
    kind: Literal["centre", "contrast", "contrast sd", "effect", "sd", "correlation", "group", "path"]
    span: slice
    prior: Prior | None = None
    dimension: str | None = None
    labels: Any = None
    scale: str | None = None  # the predictor that gives the sd
    scale_cells: Any = None  # and its cell, for each effect
    trials_each: Any = None  # how many trials each effect bears on

    @property
    def link(self) -> Link:
        return self.prior.link if self.prior else REAL

    @property
    def centring(self) -> Any:
        """A guess at how far the data fix each effect, from 0 to 1, before any fit."""
        if self.trials_each is None or self.kind == "path":
            return 0.0
        return self.trials_each / (self.trials_each + TRIALS_TO_HALF_CENTRE)

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these positions among all effects are this block's, and where those stand within it."""
        inside = (self.span.start <= positions) & (positions < self.span.stop)
        return inside, positions[inside] - self.span.start


@dataclass(frozen=True, eq=False)
class Predictor:
    """value[row] = link.inverse(matrix @ effects)[cell[row]]; rows that are alike share a cell."""

    link: Link
    cell: np.ndarray
    matrix: Any
    layout: Layout | None = None
    common: np.ndarray | None = None  # where the intercept and the layout's common columns stand among the effects

    def values(self, effects: np.ndarray, cells: np.ndarray | None = None) -> np.ndarray:
        """(cells, draws), from effects of shape (size, draws)."""
        return self.link.inverse((self.matrix if cells is None else self.matrix[cells]) @ effects)

    def at(self, conditions: pd.DataFrame, effects: np.ndarray) -> np.ndarray:
        """The same for other values of the covariates, with every group's offset at zero."""
        assert self.layout and self.common is not None
        return self.link.inverse(effects[self.common[0]] + self.layout.common_at(conditions) @ effects[self.common[1:]])


@dataclass(frozen=True, eq=False)
class ShownEffects:
    """One parameter's effects in the user's coding: `matrix @ effects[positions]`."""

    names: list[str]
    positions: np.ndarray
    matrix: np.ndarray
    scales: np.ndarray  # of the prior that the contrasts give each

    @functools.cached_property
    def sparse_matrix(self) -> sparse.csr_array:
        """A difference between two of a factor's levels takes only a few of its contrasts."""
        return sparse.csr_array(self.matrix)


def picking(positions: np.ndarray) -> Any:
    """The sparse matrix whose rows each take one effect."""
    return sparse.csr_array((np.ones(len(positions)), positions, np.arange(len(positions) + 1)))
