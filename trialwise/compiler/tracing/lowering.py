"""From a PyTensor graph on small arrays to scalar expressions."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RNGConsumerOp

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import block
from trialwise.compiler.expression import Expr
from trialwise.compiler.tracing import arrays
from trialwise.compiler.tracing.arrays import each, expressions, reduced
from trialwise.compiler.tracing.mistakes import explained
from trialwise.compiler.tracing.scalars import scalar_function
from trialwise.errors import InputError

# Operations that only move elements about, with how many of their first inputs are moved.
MOVES = {
    **dict.fromkeys(["DimShuffle", "Reshape", "Alloc", "SpecifyShape", "ExtractDiag", "Split", "Repeat"], 1),
    **dict.fromkeys(["TensorFromScalar", "ScalarFromTensor", "CheckAndRaise", "Assert", "JoinDims", "SplitDims"], 1),
    **dict.fromkeys(["Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"], 1),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"], 2),
    **dict.fromkeys(["MakeVector", "Join"], None),
}
# Operations with one result, as functions of the operation and its inputs.
FUNCTIONS: dict[str, Any] = {
    "Argmax": lambda op, x: reduced(arrays.argmax, x, op.axis),
    "LogSumExp": lambda op, x: reduced(arrays.log_sum_exp, x, op.axis),
    "LogAddExp": lambda op, *terms: each(lambda *values: arrays.log_sum_exp(list(values)), terms),
    "LogSoftmax": lambda op, x: x - reduced(arrays.log_sum_exp, x, op.axis, keepdims=True),
    "Softmax": lambda op, x: arrays.softmax(x, op.axis),
    "CumOp": lambda op, x: (np.cumsum if op.mode == "add" else np.cumprod)(x, axis=op.axis),
    "SortOp": lambda op, x, *axis: arrays.sorted_with_order(x, _axis(op, axis))[0],
    "ArgSortOp": lambda op, x, *axis: arrays.sorted_with_order(x, _axis(op, axis))[1],
    "Dot": lambda op, a, b: np.matmul(a, b),
    "ZeroGrad": lambda op, x: each(arrays.held_constant, [x]),
    "DisconnectedGrad": lambda op, x: each(arrays.held_constant, [x]),
}
ON_ONE_MATRIX: dict[str, Callable[..., Any]] = {
    "MatrixInverse": lambda matrix: arrays.solve(matrix, np.eye(len(matrix)))[0],
    "Solve": lambda matrix, right: arrays.solve(matrix, right)[0],
    "Det": lambda matrix: arrays.solve(matrix, np.zeros(len(matrix)))[1],
}
MOST_CASES = 1024  # of the values that the computed indices of one operation can take together


class Elementwise(Op):
    """A function written on expressions, for use inside a step. It is compiled as one `block`."""

    __props__ = ("function", "outputs")

    def __init__(self, function: Callable[..., Sequence[Expr]], outputs: int) -> None:
        self.function, self.outputs = function, outputs

    def make_node(self, *inputs: Any) -> Any:
        tensors = pt.broadcast_arrays(*map(pt.as_tensor, inputs))
        return Apply(self, list(tensors), [pt.tensor(shape=tensors[0].type.shape) for _ in range(self.outputs)])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        results = each(lambda *values: tuple(self.function(*values)), inputs, self.outputs)
        for storage, result in zip(output_storage, results, strict=True):
            storage[0] = _numbers(result, "float64")


class _OnExpressions(Op):
    __props__ = ("function", "shape")

    def __init__(self, function: Callable[..., Any], shape: tuple[int, ...]) -> None:
        self.function, self.shape = function, shape

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, list(map(pt.as_tensor, inputs)), [pt.tensor(shape=self.shape, dtype="float64")])

    def lowered(self, inputs: Sequence[Any]) -> np.ndarray:
        return expressions(self.function(*(expressions(one).tolist() for one in inputs)))

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = _numbers(self.lowered(inputs), "float64")


def on_expressions(function: Callable[..., Any], *inputs: Any, shape: tuple[int, ...] = ()) -> Any:
    """Inside a step, call a function that is written on expressions and lists of them. Its result has this shape."""
    return _OnExpressions(function, shape)(*inputs)


def _symbolic(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.hasobject


def _known(array: Any) -> bool:
    return not _symbolic(array) or all(one.op == "constant" for one in array.flat)


def _numbers(array: Any, dtype: str | None) -> Any:
    if not _symbolic(array):
        return array
    return np.array([one.detail for one in array.flat]).reshape(array.shape).astype(dtype or float)


def _axis(op: Any, given: Sequence[np.ndarray]) -> int:
    return int(_numbers(given[0], "int64")) if given else op.axis


def _place(node: Any) -> str:
    """Where PyTensor saw the operation written."""
    stacks = getattr(node.outputs[0].tag, "trace", None)
    return "{}, line {}, in {}: ".format(*stacks[0][-1]) if stacks and stacks[0] else ""


def _refusal(node: Any, detail: str = "") -> InputError:
    op = getattr(node.op, "core_op", node.op)
    name = type(getattr(op, "scalar_op", op)).__name__
    return InputError(
        f"{_place(node)}the operation {name}{detail} cannot be compiled in a step. Use arithmetic, pt.switch, "
        "reductions and indexing, on arrays of a fixed size; the chosen arm's value is (chosen * x).sum()."
    )


def _perform(node: Any, inputs: Sequence[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    with np.errstate(all="ignore"):
        node.op.perform(node, list(inputs), storage)
    return [np.asarray(one[0]) for one in storage]


def _as_numbers(variables: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    return [_numbers(value, getattr(one.type, "dtype", None)) for one, value in zip(variables, values, strict=True)]


def _move(node: Any, moved: list[np.ndarray], settings: list[Any]) -> list[np.ndarray]:
    """Let the operation itself move the elements' numbers, then put the elements where those went."""
    if not getattr(node.op, "set_instead_of_inc", True):
        target, added = moved
        for unit, term in zip(np.eye(added.size), added.flat, strict=True):
            (times,) = _perform(node, [np.zeros(target.shape), unit.reshape(added.shape), *settings])
            target = each(lambda old, count, term: old + count * term, [target, times, term])
        return [target]
    table = np.array([element for array in moved for element in array.flat], dtype=object)
    if type(node.op).__name__ in ("MakeVector", "TensorFromScalar", "ScalarFromTensor"):
        return [table.reshape((-1,) * node.outputs[0].type.ndim)]
    firsts = np.cumsum([0, *(array.size for array in moved)])
    numbered = [
        np.arange(a.size, dtype=float).reshape(a.shape) + first for a, first in zip(moved, firsts, strict=False)
    ]
    return [np.asarray(table[one.astype(int)], dtype=object) for one in _perform(node, [*numbered, *settings])]


def _index(node: Any, moved: list[np.ndarray], indices: list[np.ndarray]) -> np.ndarray:
    """Indexing by computed values: the result for each value that they can take, selected as the step runs."""
    variables, size = node.inputs[len(moved) :], max(moved[0].shape)
    plain = not any(isinstance(entry, slice) for entry in getattr(node.op, "idx_list", ()))
    if plain and len(moved) == len(indices) == moved[0].ndim == 1 and variables[0].dtype != "bool":
        return each(lambda index: arrays.pick(moved[0].tolist(), index), indices)
    ranges = {
        element: range(2) if variable.dtype == "bool" else range(-size, size)
        for variable, index in zip(variables, indices, strict=True)
        for element in index.flat
        if element.op != "constant"
    }
    if math.prod(map(len, ranges.values())) > MOST_CASES:
        raise _refusal(node, " with so many computed indices")
    result = None
    for values in itertools.product(*ranges.values()):
        case = dict(zip(ranges, map(ex.wrap, values), strict=True))
        settings = _as_numbers(variables, [each(lambda one, case=case: case.get(one, one), [i]) for i in indices])
        try:
            (candidate,) = _move(node, moved, settings)
        except IndexError:
            continue
        except ValueError:
            candidate = None
        if candidate is None or (result is not None and candidate.shape != result.shape):
            raise _refusal(node, " with a mask or slice of computed size")
        holds = math.prod(ex.equal(element, value) for element, value in case.items())
        result = each(ex.select, [holds, candidate, math.nan if result is None else result])
    if result is None:
        raise IndexError("an index is out of range")
    return result


def _lower_node(node: Any, inputs: list[Any]) -> list[Any]:
    op = getattr(node.op, "core_op", node.op)
    name = type(op).__name__
    if name in ("Shape", "Shape_i"):
        return _perform(node, [np.empty(np.shape(inputs[0]))])
    if isinstance(op, Elementwise):
        return each(lambda *values: tuple(block(op.function, *values)), inputs, op.outputs)
    if isinstance(op, _OnExpressions):
        return [op.lowered(inputs)]
    if name == "IfElse":
        branches = zip(inputs[1 : 1 + op.n_outs], inputs[1 + op.n_outs :], strict=True)
        return [each(ex.select, [inputs[0], *pair]) for pair in branches]
    if name in FUNCTIONS:
        return [expressions(FUNCTIONS[name](op, *map(expressions, inputs)))]
    if hasattr(op, "inner_inputs") and name != "Scan" and op is node.op:
        return lower(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
    if all(map(_known, inputs)) and name != "Scan":
        return _perform(node, _as_numbers(node.inputs, inputs))
    if hasattr(op, "scalar_op"):
        if (function := scalar_function(type(op.scalar_op).__name__, node.outputs[0].dtype)) is None:
            raise _refusal(node)
        if name == "Elemwise":
            return [each(function, inputs)]
        return [reduced(lambda values: functools.reduce(function, values), inputs[0], op.axis)]
    if name in ON_ONE_MATRIX and inputs[0].ndim == 2:
        return [expressions(ON_ONE_MATRIX[name](*map(expressions, inputs)))]
    if name in MOVES and op is node.op:
        moved = list(map(expressions, inputs[: MOVES[name]]))
        settings = inputs[len(moved) :]
        if all(map(_known, settings)):
            return _move(node, moved, _as_numbers(node.inputs[len(moved) :], settings))
        if "Subtensor" in name:
            return [_index(node, moved, list(map(expressions, settings)))]
        raise _refusal(node, " with a computed size or condition")
    raise _refusal(node)


def lower(outputs: Sequence[Any], givens: Mapping[Any, Any]) -> list[np.ndarray]:
    """Each output as an array of expressions, given such arrays for the graph's inputs."""
    values = dict(givens)

    def value_of(variable: Any) -> Any:
        if isinstance(variable, Constant) and variable not in values:
            return np.asarray(variable.data) if hasattr(variable.type, "dtype") else variable.data
        if variable not in values:
            raise InputError(
                f"a step cannot read the outside variable {variable}. Make it a number, a parameter or a column."
            )
        return values[variable]

    for node in toposort(outputs, blockers=givens):
        if isinstance(node.op, RNGConsumerOp):
            raise InputError(f"{_place(node)}a step cannot draw random numbers ({node.op}). Use drifting= for noise.")
        inputs = list(map(value_of, node.inputs))
        try:
            values.update(zip(node.outputs, _lower_node(node, inputs), strict=True))
        except InputError:
            raise
        except (IndexError, ValueError, AssertionError, NotImplementedError) as error:
            reason = next(iter(str(error).splitlines()), type(error).__name__)
            raise InputError(f"{_place(node)}the operation {node.op} failed: {reason}") from error
    return [expressions(value_of(output)) for output in outputs]


def trace(function: Callable[..., Any], *arguments: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Call a function of PyTensor variables on named arrays of expressions. It returns its results by name."""
    givens, named = {}, []
    for group in arguments:
        variables = {name: pt.tensor(name, shape=np.shape(value), dtype="float64") for name, value in group.items()}
        givens.update({variables[name]: expressions(value) for name, value in group.items()})
        named.append(variables)
    with explained():
        results = function(*named)
        # NumPy wraps tensors that it is handed in an array of objects.
        tensors = [pt.as_tensor(one.tolist() if isinstance(one, np.ndarray) else one) for one in results.values()]
    return dict(zip(results, lower(tensors, givens), strict=True))
