"""A design as an ordinary PyMC model."""

import functools
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.tensor.random.op import RandomVariable

from trialwise.compiler.op import Pointwise, Total
from trialwise.data import Trials, read_trials
from trialwise.models.base import Model
from trialwise.parameters.declarations import Draws
from trialwise.parameters.design import Design, Predictor, storable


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


class _Bridge:
    """The model's own methods, for the flat vector of values that the Ops carry."""

    def __init__(self, model: Model, trials: Trials, per_trial: frozenset[str], scored: np.ndarray) -> None:
        self.model, self.trials, self.per_trial, self.scored = model, trials, per_trial, scored
        self.total = Total(functools.partial(model.likelihood, trials, per_trial))

    def _draws(self, values: np.ndarray) -> Draws:
        sequences, by_row = self.model.sequences(self.trials), {}
        for name in self.model.free_parameters(self.trials):
            slots, column = self.total.likelihood.slots[name], np.full(len(self.trials), np.nan)
            column[slots.rows] = values[slots.positions]
            if name not in self.per_trial:
                each = np.fmax.reduceat(column[sequences.rows], sequences.starts[:-1])
                column[sequences.rows] = np.repeat(each, sequences.lengths)
            by_row[name] = np.where(np.isnan(column), values[slots.positions[0]], column)
        return Draws.single(by_row)

    def pointwise(self, values: np.ndarray) -> np.ndarray:
        result = np.zeros(len(self.trials))
        for rows, chunk in self.model.pointwise(self.trials, self._draws(values)):
            result[rows] = chunk[:, 0]
        return result[self.scored]

    def random(self, values: np.ndarray, rng: np.random.Generator, size: Any = None) -> np.ndarray:
        flat = values.reshape(-1, values.shape[-1])
        if size is not None:
            flat = np.broadcast_to(values, (*size, values.shape[-1])).reshape(-1, values.shape[-1])
        drawn = np.stack([self.model.predict(self.trials, self._draws(each), rng)[self.scored, 0] for each in flat])
        return drawn.reshape(*(values.shape[:-1] if size is None else size), *drawn.shape[1:])


class _OneStepAhead(RandomVariable):
    """The scored rows, each drawn and scored given the real history."""

    __props__ = (*RandomVariable.__props__, "bridge", "pointwise", "shape")

    def __init__(self, bridge: _Bridge, pointwise: Pointwise, shape: tuple[int, ...], dtype: str, **rest: Any) -> None:
        self.bridge, self.pointwise, self.shape = bridge, pointwise, shape
        signature = "(values)->(row)" if len(shape) == 1 else "(values)->(row,column)"
        super().__init__(**({"name": "one_step_ahead", "signature": signature} | rest), dtype=dtype)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[int, ...]:
        return self.shape

    def rng_fn(self, rng: np.random.Generator, values: np.ndarray, size: Any) -> np.ndarray:
        return self.bridge.random(values, rng, size)


@_logprob.register(_OneStepAhead)
def _one_step_ahead_logprob(op: _OneStepAhead, observed: Any, rng: Any, size: Any, values: Any, **_: Any) -> Any:
    return op.pointwise(values)


def _linear(predictor: Predictor, effects: Any) -> Any:
    """The natural value of each cell."""
    matrix = predictor.matrix.tocoo()
    return predictor.link.inverse(pt.zeros(matrix.shape[0])[matrix.row].inc(matrix.data * effects[matrix.col]), pt)


def _variables(design: Design) -> Any:
    """Declare every block, and return the vector of effects."""
    parts: dict[str, Any] = {}
    standard: list[Any] = []
    for block in design.blocks.values():
        if block.prior:
            parts[block.name] = block.link(block.prior.to_pymc(storable(block.name)), pt)[None]
        elif block.kind == "correlation":
            freedom, eye = design.correlation_exponent - block.size, np.eye(block.size)
            parts[block.name] = pm.MvStudentT(
                block.name, freedom, mu=0 * eye[0], scale=eye / freedom, dims=block.dimension
            )
        else:
            assert block.scale
            sd = _linear(design.predictors[block.scale], pt.concatenate(list(parts.values())))[block.scale_cells]
            mean, own = 0.0, 1.0
            if block in design.correlated[1:]:
                loadings = parts[f"{block.parameter}:loadings"]
                own = 1 / pt.sqrt(1 + (loadings**2).sum())
                mean = sd * own * (loadings @ pt.stack(standard))
            transform = PartlyCentred(np.ones(block.size) - block.centring)
            parts[block.name] = pm.Normal(
                storable(block.name), mean, sd * own, dims=storable(block.dimension or ""), default_transform=transform
            )
            if block in design.correlated:
                standard.append((parts[block.name] - mean) / (sd * own))
    effects = pt.concatenate(list(parts.values()))
    for shown in design.shown.values():
        for name, weights in zip(shown.names, shown.matrix, strict=True):
            pm.Deterministic(storable(name), effects[shown.positions] @ weights)
    return effects


def build(model: Model, table: Any) -> Any:
    trials = read_trials(table)
    design = Design(model.for_table(trials), trials)
    bridge = _Bridge(design.model, trials, design.per_trial, design.scored)
    observed = design.model.observed(trials)[design.scored]
    coords = {storable(block.dimension): block.labels for block in design.blocks.values() if block.dimension}
    coords["row"] = np.flatnonzero(design.scored)
    if observed.ndim > 1:
        coords["column"] = np.arange(observed.shape[1])
    with pm.Model(coords=coords) as built:
        effects, slots = _variables(design), bridge.total.likelihood.slots
        by_name = [
            _linear(design.predictors[name], effects)[design.predictors[name].cell[each.rows]]
            for name, each in slots.items()
        ]
        values = pt.concatenate(by_name)[np.argsort(np.concatenate([each.positions for each in slots.values()]))]
        pointwise = Pointwise(bridge.total, bridge.pointwise, len(observed))
        op = _OneStepAhead(bridge, pointwise, observed.shape, observed.dtype.name)
        _, variable = op(values, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
        # The Ops hold the data, gaps and all. PyMC would impute a gap, so it is shown a zero there.
        dims = ("row", "column")[: observed.ndim]
        built.register_rv(variable, design.model.observed_name, observed=np.nan_to_num(observed), dims=dims)
    return built
