"""A compiled likelihood as PyTensor Ops."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import optdb
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.link.numba.dispatch.basic import numba_funcify
from pytensor.raise_op import Assert
from pytensor.tensor.math import Sum

from trialwise.compiler.likelihood import Likelihood
from trialwise.compiler.machine.native import CACHE_LINE, FLOAT, call


class Total(Op):
    """The summed log-likelihood and its gradient, in one pass. It pickles as the way to build the likelihood."""

    def __init__(self, build: Callable[[], Likelihood]) -> None:
        self.build = build

    @functools.cached_property
    def likelihood(self) -> Likelihood:
        return self.build()

    def __getstate__(self) -> dict[str, Any]:
        return {"build": self.build}

    def make_node(self, values: Any) -> Any:
        return Apply(self, [pt.as_tensor(values)], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        totals, output_storage[1][0] = self.likelihood(inputs[0])
        output_storage[0][0] = np.asarray(totals.sum())

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return [(), shapes[0]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("the compiled likelihood has first derivatives only")
        return [cotangents[0] * outputs[1]]


class Pointwise(Op):
    """One log-likelihood a data point, or -inf unless `possible`. Its sum, all that a sampler needs, is `total`."""

    def __init__(self, total: Total, compute: Callable[[np.ndarray], np.ndarray], size: int) -> None:
        self.total, self.compute, self.size = total, compute, size

    def make_node(self, values: Any, possible: Any) -> Any:
        inputs = [pt.as_tensor(values), pt.as_tensor(possible)]
        return Apply(self, inputs, [pt.tensor(shape=(self.size,), dtype="float64")])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        values, possible = inputs
        output_storage[0][0] = self.compute(values) if possible else np.full(self.size, -np.inf)

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return [(self.size,)]

    def connection_pattern(self, node: Any) -> Any:
        return [[True], [False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        (weights,) = cotangents
        equal = Assert("the compiled likelihood is differentiable only with equal weights on the trials")
        _, gradient = self.total(inputs[0])
        return [equal(weights[0], pt.eq(weights, weights[0]).all()) * gradient, DisconnectedType()()]


@node_rewriter([Sum])
def _sum_in_the_loop(fgraph: Any, node: Any) -> Any:
    below = node.inputs[0].owner
    if not (below and isinstance(below.op, Pointwise)):
        return None
    values, possible = below.inputs
    total, _ = below.op.total(values)
    return [pt.switch(possible, total, -np.inf)]


optdb["canonicalize"].register("trialwise_sum_in_the_loop", _sum_in_the_loop, "fast_run", "fast_compile")


# With no cache key: these functions hold addresses that are good for this process only.
@numba_funcify.register(Total)
def _compile_total(op: Total, **_: Any) -> Any:
    likelihood = op.likelihood
    function, table = likelihood.function, likelihood.arguments.address
    size = likelihood.size
    totals_at = 2 * size  # after the values and their gradient
    scratch_at = totals_at + len(likelihood.total_rows)
    scratch = likelihood.scratch

    @numba.njit
    def total(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # One array, which is read after the call, so that Numba frees no part of it too early.
        memory = np.empty(scratch_at + scratch + CACHE_LINE // FLOAT)
        memory[:size] = values
        start = np.int64(memory.ctypes.data)
        aligned = (start + FLOAT * scratch_at + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
        call(function, (start, start + FLOAT * size, start + FLOAT * totals_at, table, aligned))
        return np.asarray(memory[totals_at:scratch_at].sum()), memory[size:totals_at].copy()

    return total


@numba_funcify.register(Pointwise)
def _compile_pointwise(op: Pointwise, **_: Any) -> Any:
    compute = op.compute
    size = op.size

    @numba.njit
    def pointwise(values: np.ndarray, possible: np.ndarray) -> np.ndarray:
        if not possible.item():
            return np.full(size, -np.inf)
        with numba.objmode(result="float64[::1]"):
            result = compute(values)
        return result

    return pointwise
