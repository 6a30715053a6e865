"""A design as an ordinary PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from trialwise.data import Trials
from trialwise.models.pymc.observing import Bridge, Observable
from trialwise.parameters.blocks import Block, Predictor
from trialwise.parameters.design import Design, storable


class PartlyCentred(Transform):
    """Samples offset / sd**power: a power of 0 suits offsets that the data fix, and 1 those they leave to the prior."""

    name = "scaled"
    ndim_supp = 0

    def __init__(self, power: np.ndarray) -> None:
        self.power = power

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / inputs[-1] ** self.power

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value * inputs[-1] ** self.power

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self.power * pt.log(inputs[-1]) + pt.zeros_like(value)


class _RandomVariables:
    """A `Source` that declares each block in the PyMC model in context."""

    def from_prior(self, block: Block) -> Any:
        assert block.prior
        return block.link(block.prior.to_pymc(storable(block.name)), pt)[None]

    def student(self, block: Block, freedom: float) -> Any:
        scale = np.eye(block.size) / freedom
        return pm.MvStudentT(storable(block.name), freedom, mu=np.zeros(block.size), scale=scale, dims=block.dimension)

    def normal(self, block: Block, mean: Any, sd: Any) -> Any:
        transform = PartlyCentred(np.ones(block.size) - block.centring)
        dimension = storable(block.dimension or "")
        return pm.Normal(storable(block.name), mean, sd, dims=dimension, default_transform=transform)

    def cells(self, predictor: Predictor, earlier: list[Any]) -> Any:
        return _cells(predictor, pt.concatenate(earlier))


def _cells(predictor: Predictor, effects: Any) -> Any:
    """The natural value of each cell."""
    matrix = predictor.matrix.tocoo()
    return predictor.link.inverse(pt.zeros(matrix.shape[0])[matrix.row].inc(matrix.data * effects[matrix.col]), pt)


def build(model: Observable, trials: Trials) -> Any:
    design = Design(model, trials)
    coords = {storable(block.dimension): block.labels for block in design.blocks.values() if block.dimension}
    with pm.Model(coords=coords) as built:
        effects = pt.concatenate(design.generate(_RandomVariables()))
        for shown in design.shown.values():
            for name, weights in zip(shown.names, shown.matrix, strict=True):
                pm.Deterministic(storable(name), effects[shown.positions] @ weights)

        def at(parameter: str, rows: np.ndarray) -> Any:
            predictor = design.predictors[parameter]
            return _cells(predictor, effects)[predictor.cell[rows]]

        Bridge(model, trials, design.per_trial).register(model.observed_name, at, ("row", "column"), bounded=True)
    return built
