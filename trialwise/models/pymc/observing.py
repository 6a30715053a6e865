"""A model's compiled likelihood as an observed variable of a PyMC model."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.op import RandomVariable

from trialwise.compiler.likelihood import Likelihood
from trialwise.compiler.op import Pointwise, Total
from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.pymc.rows import ByRow
from trialwise.parameters.declarations import Draws
from trialwise.parameters.declared import Declared

OTHER_DATA = (
    "this variable's likelihood is compiled for one table, and the observed value is not that table's. "
    "To score other data, build the PyMC model from a table that holds them."
)


class Observable(Declared, Protocol):
    """`models.base.Model` documents each."""

    def observed(self, trials: Trials) -> np.ndarray: ...
    def likelihood(self, trials: Trials, per_trial: Collection[str] = ()) -> Likelihood: ...
    def pointwise(self, trials: Trials, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]: ...
    def predict(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> np.ndarray: ...


class Bridge:
    """The model's own methods, for the flat vector of values that the Ops carry. A sampled walk is taken as given."""

    def __init__(self, model: Observable, trials: Trials, per_trial: Collection[str]) -> None:
        self.model = model
        self.trials = trials
        self.scored = model.scored(trials)
        self.per_trial = {*per_trial, *model.sampled_paths(trials)}
        self.total = Total(functools.partial(model.likelihood, trials, frozenset(per_trial)))
        # The Ops hold the data, gaps and all. PyMC would impute a gap, so it is shown a zero there.
        self.observed = np.nan_to_num(model.observed(trials)[self.scored])

    def register(self, name: str, at: Callable[[str, np.ndarray], Any], dims: tuple[str, str], bounded: bool) -> Any:
        """Add the observed variable to the PyMC model in context.

        `at(parameter, rows)` gives a tensor of natural values, which are `bounded` if they cannot leave their domain.
        """
        slots = self.total.likelihood.slots
        parts = {parameter: at(parameter, each.rows).astype("float64") for parameter, each in slots.items()}
        positions = np.concatenate([np.zeros(0, int), *(each.positions for each in slots.values())])
        values = pt.concatenate(list(parts.values()))[np.argsort(positions)] if parts else pt.zeros(0)
        possible = pt.constant(np.array(True))
        for parameter, each in {} if bounded else self.model.free_parameters(self.trials).items():
            possible &= ((parts[parameter] >= each.domain.lower) & (parts[parameter] <= each.domain.upper)).all()

        pymc_model = pm.modelcontext(None)
        labels = [np.flatnonzero(self.scored), *map(np.arange, self.observed.shape[1:])]
        coords = dict(zip(dims, labels, strict=False))
        pymc_model.add_coords(coords)
        op = _OneStepAhead(self, Pointwise(self.total, self.pointwise, len(self.observed)))
        _, variable = op(values, possible, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
        return pymc_model.register_rv(variable, name, observed=self.observed, dims=tuple(coords))

    def _draws(self, values: np.ndarray) -> Draws:
        sequences = self.model.sequences(self.trials)
        by_row = {}
        for name, slots in self.total.likelihood.slots.items():
            column = np.full(len(self.trials), np.nan)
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

    def random(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.model.predict(self.trials, self._draws(values), rng)[self.scored, 0]


class _OneStepAhead(RandomVariable):
    """The scored rows, each drawn and scored given the real history."""

    __props__ = (*RandomVariable.__props__, "bridge", "pointwise")

    def __init__(self, bridge: Bridge, pointwise: Pointwise, **properties: Any) -> None:
        self.bridge = bridge
        self.pointwise = pointwise
        signature = "(values),()->(row)" if bridge.observed.ndim == 1 else "(values),()->(row,column)"
        usual = {"name": "one_step_ahead", "signature": signature, "dtype": bridge.observed.dtype.name}
        super().__init__(**(usual | properties))

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[int, ...]:
        return self.bridge.observed.shape

    def rng_fn(self, rng: np.random.Generator, values: np.ndarray, possible: np.ndarray, size: Any) -> np.ndarray:
        if not np.all(possible):
            raise InputError("a parameter was drawn outside its range. Give it a prior or a link that keeps it inside.")
        size = values.shape[:-1] if size is None else tuple(size)
        values = np.broadcast_to(values, (*size, values.shape[-1]))
        drawn = [self.bridge.random(values[index], rng) for index in np.ndindex(size)]
        return np.reshape(drawn, (*size, *self.bridge.observed.shape))


@_logprob.register(_OneStepAhead)
def _log_density(op: _OneStepAhead, given: Any, rng: Any, size: Any, values: Any, possible: Any, **_: Any) -> Any:
    (value,) = given
    observed = op.bridge.observed
    if not isinstance(value, Constant):
        values = CheckAndRaise(InputError, OTHER_DATA)(values, pt.eq(value, observed).all())
    elif not np.array_equal(value.data, observed):
        raise InputError(OTHER_DATA)
    return op.pointwise(values, possible)


def observe(model: Observable, name: str, trials: Trials, tensors: Mapping[str, Any]) -> Any:
    """`tensors` has, for each free parameter, a scalar or one value a row."""
    pymc_model = pm.modelcontext(None)
    if not model.scored(trials).any():
        raise InputError(f"{trials.source} has no trial to score: all are missed, forced or empty.")
    named = pymc_model.named_vars.values()
    by_row = {parameter: ByRow(pt.as_tensor(each), named) for parameter, each in tensors.items()}
    sequences = model.sequences(trials)
    bridge = Bridge(model, trials, [parameter for parameter, each in by_row.items() if each.varies(sequences)])
    for steps, sd in model.sampled_paths(trials).items():
        standard = pm.Normal(f"{name}_{steps}", shape=len(trials))
        by_row[steps] = ByRow(standard * tensors.get(sd, model.parameters(trials)[sd].fixed), named)
    prefix = pymc_model.name_for(name)
    dims = f"{prefix}_row", f"{prefix}_column"
    return bridge.register(name, lambda parameter, rows: by_row[parameter].at(rows), dims, bounded=False)
