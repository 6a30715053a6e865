"""Derivatives of expressions, forwards and backwards, from one table of local derivatives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, ZERO, Expr


def library(name: str, x: Any) -> Expr:
    """A function of the C library, which runs lane by lane."""
    return ex.apply("library", x, detail=name)


def _digamma(x: Expr) -> Expr:
    far = x + 10
    r = 1 / (far * far)
    series = ex.log(far) - 0.5 / far - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return series - sum(1 / (x + k) for k in range(10))


LIBRARY_DERIVATIVES: dict[str, Callable[[Expr], Expr]] = {
    "sin": lambda x: library("cos", x),
    "cos": lambda x: -library("sin", x),
    "atan": lambda x: 1 / (1 + x * x),
    "expm1": ex.exp,
    "lgamma": _digamma,
}


def _inputs(node: Expr) -> tuple[Expr, ...]:
    """The arguments with which a node moves smoothly."""
    if node.op == "select":
        return node.args[1:]
    if node.op in ("stated", "block"):
        return node.args[1::2]
    return () if node.op in ("floor", "uniform") else node.args


def _derivatives(node: Expr) -> Sequence[Expr]:
    """The derivative of a node by each of its `_inputs`."""
    x = node.args[0]
    match node.op:
        case "add":
            return ONE, ONE
        case "multiply":
            return node.args[::-1]
        case "negate":
            return (-ONE,)
        case "reciprocal":
            return (-(node * node),)
        case "exp":
            return (node,)
        case "log":
            return (1 / x,)
        case "sqrt":
            return (ex.select(ex.equal(x, 0), 0, 0.5 / node),)
        case "abs":
            return (ex.select(ex.less(x, 0), -1, 1),)
        case "select":
            taken = ex.apply("select", x, 1, 0)
            return taken, 1 - taken
        case "library":
            return (LIBRARY_DERIVATIVES[node.detail](x),)
        case _:
            return stated_derivatives(node)


def stated_derivatives(node: Expr) -> tuple[Expr, ...]:
    """Those that `with_derivatives` gave to a node."""
    return node.args[2::2]


def depending_on(roots: Sequence[Expr], sources: Sequence[Expr]) -> dict[Expr, None]:
    """The nodes under the roots that move smoothly with any of the sources, in order of evaluation."""
    found: dict[Expr, None] = {}
    starts = set(sources)
    for node in ex.in_order(roots, starts, _inputs):
        if node in starts or any(each in found for each in _inputs(node)):
            found[node] = None
    return found


def push_forward(outputs: Sequence[Expr], source: Expr) -> list[Expr]:
    """The derivative of each output by one source."""
    return push_along(outputs, {source: ONE})


def push_along(outputs: Sequence[Expr], direction: Mapping[Expr, Expr]) -> list[Expr]:
    """How fast each output moves when some sources move at these rates."""
    tangent = dict(direction)
    for node in depending_on(outputs, list(direction)):
        if node not in direction:
            pairs = zip(_inputs(node), _derivatives(node), strict=True)
            tangent[node] = sum((tangent[each] * derivative for each, derivative in pairs if each in tangent), ZERO)
    return [tangent.get(output, ZERO) for output in outputs]


def pull_back(weighted: Sequence[tuple[Expr, Expr]], sources: Sequence[Expr]) -> Mapping[Expr, Expr]:
    """The derivative of the sum of weight × output by each source, for pairs of (output, weight)."""
    active = depending_on([output for output, _ in weighted], sources)
    adjoint = dict.fromkeys([*active, *sources], ZERO)
    for output, weight in weighted:
        if output in active:
            adjoint[output] += weight
    for node in reversed(active):
        if node.args and node not in sources:
            for each, derivative in zip(_inputs(node), _derivatives(node), strict=True):
                if each in active:
                    adjoint[each] += adjoint[node] * derivative
    return {source: adjoint[source] for source in sources}


type Function = Callable[..., Sequence[Expr]]


def block(function: Function, *inputs: Expr, shortcut: tuple[Expr, Function] | None = None) -> list[Expr]:
    """A long computation from few inputs. Its small Jacobian is formed on the spot, so none of it is done twice.

    A `shortcut` is a condition, and a quicker function that is as good as single precision where that holds.
    """
    # Distinct stand-ins, since one input may equal or be computed from another.
    stand_ins = [each if each.op == "constant" else ex.sealed(each, index) for index, each in enumerate(inputs)]
    varying = [each for each in stand_ins if each.op != "constant"]
    rows = _with_jacobian(function(*stand_ins), varying)
    if shortcut:
        condition, quicker = shortcut
        pairs = zip(rows, _with_jacobian(quicker(*stand_ins), varying), strict=True)
        rows = [[ex.shortcut(condition, *each) for each in zip(quick, row, strict=True)] for row, quick in pairs]
    return [ex.with_derivatives(output, zip(varying, row, strict=True), op="block") for output, *row in rows]


def _with_jacobian(outputs: Sequence[Expr], inputs: Sequence[Expr]) -> list[Sequence[Expr]]:
    """Each output, followed by its derivatives."""
    if len(outputs) < len(inputs):
        return [[output, *pull_back([(output, ONE)], inputs).values()] for output in outputs]
    return list(zip(outputs, *(push_forward(outputs, each) for each in inputs), strict=True))
