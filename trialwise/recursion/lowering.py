"""From a PyTensor graph on small arrays to scalar expressions."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op

from trialwise.errors import InputError
from trialwise.recursion import expression as ex
from trialwise.recursion.derivatives import block, library
from trialwise.recursion.expression import Expr


def _chain(function: Callable[[Any, Any], Expr]) -> Callable[..., Expr]:
    return lambda *operands: functools.reduce(function, operands)


def _floor(x: Expr) -> Expr:
    return ex.apply("floor", x)


def _log1p(x: Expr) -> Expr:
    rounded = 1 + x
    return ex.with_slopes(ex.select(ex.equal(rounded, 1), x, ex.log(rounded) * x / (rounded - 1)), {x: 1 / rounded})


def _truncate(x: Expr) -> Expr:
    return ex.select(ex.less(x, 0), -_floor(-x), _floor(x))


# By the name of PyTensor's scalar operation.
ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    "Add": _chain(operator.add),
    "Mul": _chain(operator.mul),
    "Sub": operator.sub,
    "TrueDiv": operator.truediv,
    "Pow": operator.pow,
    "Neg": operator.neg,
    "Abs": abs,
    "Reciprocal": lambda x: 1 / x,
    "Sqr": lambda x: x * x,
    "Sqrt": ex.sqrt,
    "Exp": ex.exp,
    "Exp2": lambda x: ex.exp(x * math.log(2)),
    "Log": ex.log,
    "Log2": lambda x: ex.log(x) / math.log(2),
    "Log10": lambda x: ex.log(x) / math.log(10),
    "Log1p": _log1p,
    "Sigmoid": ex.sigmoid,
    "Softplus": ex.softplus,
    "Tanh": lambda x: 2 * ex.sigmoid(2 * x) - 1,
    "Cosh": lambda x: (ex.exp(x) + ex.exp(-x)) / 2,
    "Sinh": lambda x: (ex.exp(x) - ex.exp(-x)) / 2,
    "Maximum": _chain(ex.maximum),
    "Minimum": _chain(ex.minimum),
    "Clip": ex.clip,
    "Switch": ex.select,
    "Sign": lambda x: ex.less(0, x) - ex.less(x, 0),
    "Floor": _floor,
    "Ceil": lambda x: -_floor(-x),
    "Trunc": _truncate,
    "LT": ex.less,
    "GT": lambda a, b: ex.less(b, a),
    "LE": lambda a, b: 1 - ex.less(b, a),
    "GE": lambda a, b: 1 - ex.less(a, b),
    "EQ": ex.equal,
    "NEQ": lambda a, b: 1 - ex.equal(a, b),
    "IsNan": lambda x: 1 - ex.equal(x, x),
    "Identity": lambda x: x,
    "Second": lambda _, x: x,
    **{
        name: functools.partial(library, function)
        for name, function in [
            *[(each, each.lower()) for each in ("Erf", "Erfc", "Sin", "Cos", "Expm1")],
            ("ArcTan", "atan"),
            ("GammaLn", "lgamma"),
        ]
    },
}
LOGICAL: dict[str, Callable[..., Expr]] = {
    "AND": _chain(operator.mul),
    "OR": _chain(lambda a, b: ex.select(a, 1, b)),
    "XOR": _chain(lambda a, b: 1 - ex.equal(a, b)),
    "Invert": lambda x: 1 - x,
}
# Operations that only move elements about, with which of their inputs are moved.
MOVES = {
    **dict.fromkeys(
        ["DimShuffle", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Reshape", "Alloc", "SpecifyShape"]
        + ["ExtractDiag", "Split", "Repeat", "TensorFromScalar", "ScalarFromTensor", "CheckAndRaise", "Assert"]
        + ["JoinDims", "SplitDims"],
        slice(1),
    ),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"], slice(2)),
    **dict.fromkeys(["MakeVector", "Join"], slice(None)),
}


class Elementwise(Op):
    """A function written on expressions, for use inside a step. It is compiled as one `block`."""

    __props__ = ("function", "outputs")

    def __init__(self, function: Callable[..., Sequence[Expr]], outputs: int) -> None:
        self.function, self.outputs = function, outputs

    def make_node(self, *inputs: Any) -> Any:
        tensors = pt.broadcast_arrays(*map(pt.as_tensor, inputs))
        return Apply(self, list(tensors), [pt.tensor(shape=tensors[0].type.shape) for _ in range(self.outputs)])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        results = _each(lambda *values: tuple(self.function(*values)), inputs, self.outputs)
        for storage, result in zip(output_storage, results, strict=True):
            storage[0] = _numbers(result, "float64")


def _each(function: Callable[..., Any], arrays: Sequence[Any], outputs: int = 1) -> Any:
    with np.errstate(all="ignore"):
        result = np.frompyfunc(lambda *values: function(*map(ex.wrap, values)), len(arrays), outputs)(*arrays)
    return np.asarray(result, dtype=object) if outputs == 1 else [np.asarray(each, dtype=object) for each in result]


def expressions(values: Any) -> np.ndarray:
    return _each(lambda value: value, [np.asarray(values)])


def _known(array: Any) -> bool:
    return getattr(array, "dtype", None) != object or all(each.op == "constant" for each in array.flat)


def _numbers(array: Any, dtype: str | None) -> Any:
    if getattr(array, "dtype", None) != object:
        return array
    return np.array([each.detail for each in array.flat]).reshape(array.shape).astype(dtype or float)


def _refusal(op: Any) -> InputError:
    return InputError(
        f"the operation {op} cannot be compiled in a step. Use arithmetic, comparisons, pt.switch, exp, log, sqrt, "
        "sums and fixed indices; pick the chosen arm with (chosen * x).sum()."
    )


def _perform(node: Any, inputs: Sequence[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(inputs), storage)
    return [np.asarray(each[0]) for each in storage]


def _move(node: Any, inputs: list[Any], moved: slice) -> list[np.ndarray]:
    """Let the operation itself move the elements' numbers, then put the elements where those went."""
    if not getattr(node.op, "set_instead_of_inc", True):
        raise _refusal(node.op)
    elements: list[Expr] = []
    numbered = []
    for index, (value, variable) in enumerate(zip(inputs, node.inputs, strict=True)):
        if index in range(len(inputs))[moved]:
            numbered.append(np.arange(value.size, dtype=float).reshape(value.shape) + len(elements))
            elements.extend(expressions(value).flat)
        elif _known(value):
            numbered.append(_numbers(value, getattr(variable.type, "dtype", None)))
        else:
            raise _refusal(f"{node.op} with a computed index")
    if type(node.op).__name__ in ("MakeVector", "TensorFromScalar", "ScalarFromTensor"):
        return [np.array(elements, dtype=object).reshape((-1,) * node.outputs[0].type.ndim)]
    table = np.array(elements, dtype=object)
    return [np.asarray(table[each.astype(int)], dtype=object) for each in _perform(node, numbered)]


def _scalar_function(node: Any) -> Callable[..., Expr]:
    name, dtype = type(node.op.scalar_op).__name__, node.outputs[0].dtype
    if name == "Cast":
        whole = _truncate if dtype.startswith(("int", "uint")) else lambda x: x
        return (lambda x: ex.select(x, 1, 0)) if dtype == "bool" else whole
    table = ELEMENTWISE | LOGICAL if dtype == "bool" else ELEMENTWISE
    if name not in table:
        raise _refusal(node.op.scalar_op)
    return table[name]


def _lower_node(node: Any, inputs: list[Any]) -> list[Any]:
    op, name = node.op, type(node.op).__name__
    if name in ("Shape", "Shape_i"):
        return _perform(node, [np.empty(np.shape(inputs[0]))])
    if isinstance(op, Elementwise):
        return _each(lambda *values: tuple(block(op.function, *values)), inputs, op.outputs)
    if hasattr(op, "scalar_op") and name != "Elemwise" and hasattr(op, "axis"):
        combine, array = np.frompyfunc(_scalar_function(node), 2, 1), expressions(inputs[0])
        for axis in sorted(range(array.ndim) if op.axis is None else op.axis, reverse=True):
            array = np.asarray(combine.reduce(array, axis) if array.shape[axis] else op.scalar_op.identity)
        return [expressions(array)]
    if all(map(_known, inputs)) and not hasattr(op, "fgraph"):
        dtypes = [getattr(each.type, "dtype", None) for each in node.inputs]
        return _perform(node, [_numbers(value, dtype) for value, dtype in zip(inputs, dtypes, strict=True)])
    if name == "Elemwise":
        return [_each(_scalar_function(node), inputs)]
    if name in MOVES:
        return _move(node, inputs, MOVES[name])
    if name == "Dot" or type(getattr(op, "core_op", None)).__name__ == "Dot":
        return [expressions(np.matmul(*map(expressions, inputs)))]
    if name == "CumOp":
        return [(np.cumsum if op.mode == "add" else np.cumprod)(inputs[0], axis=op.axis)]
    if hasattr(op, "inner_inputs") and name != "Scan":
        return lower(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
    raise _refusal(op)


def lower(outputs: Sequence[Any], givens: Mapping[Any, Any]) -> list[np.ndarray]:
    """Each output as an array of expressions, given such arrays for the graph's inputs."""
    values = dict(givens)

    def value_of(variable: Any) -> Any:
        if variable not in values:
            if isinstance(variable, Constant):
                return np.asarray(variable.data) if hasattr(variable.type, "dtype") else variable.data
            if variable.owner is None:
                raise _refusal(f"that reads the outside variable {variable}")
            node = variable.owner
            values.update(zip(node.outputs, _lower_node(node, list(map(value_of, node.inputs))), strict=True))
        return values[variable]

    return [expressions(value_of(output)) for output in outputs]


def trace(function: Callable[..., Any], *arguments: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Call a function of PyTensor variables on named arrays of expressions. It returns its results by name."""
    givens, named = {}, []
    for group in arguments:
        variables = {name: pt.tensor(name, shape=np.shape(value), dtype="float64") for name, value in group.items()}
        givens.update({variables[name]: expressions(value) for name, value in group.items()})
        named.append(variables)
    results = function(*named)
    return dict(zip(results, lower([pt.as_tensor(each) for each in results.values()], givens), strict=True))
