"""Scalar expressions: the small language that steps are reduced to before they are differentiated and compiled.

Equal expressions are one object, so common terms are computed once. Truth values are 0.0 and 1.0.
"""

import hashlib
import operator
import weakref
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np


class Expr:
    __slots__ = ("__weakref__", "args", "detail", "key", "op")
    op: str
    args: tuple["Expr", ...]
    detail: Any  # a constant's value, a symbol's name, a library function's name, or the bound of a log's argument
    key: bytes  # a digest of the whole expression, the same in every process

    def __add__(self, other: Any) -> "Expr":
        return NotImplemented if isinstance(other, np.ndarray) else _add(self, wrap(other))

    def __sub__(self, other: Any) -> "Expr":
        return self + -other

    def __rsub__(self, other: Any) -> "Expr":
        return -self + other

    def __mul__(self, other: Any) -> "Expr":
        return NotImplemented if isinstance(other, np.ndarray) else _multiply(self, wrap(other))

    def __truediv__(self, other: Any) -> "Expr":
        return NotImplemented if isinstance(other, np.ndarray) else self * apply("reciprocal", other)

    def __rtruediv__(self, other: Any) -> "Expr":
        return apply("reciprocal", self) * other

    def __neg__(self) -> "Expr":
        if self.op == "select" and is_guard(self):
            return _node("select", self.args[0], -self.args[1], -self.args[2])
        return self.args[0] if self.op == "negate" else apply("negate", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    def __pow__(self, power: Any) -> "Expr":
        power = wrap(power)
        if power.op != "constant" or power.detail * 2 % 1 or abs(power.detail) > 64:
            return select(equal(self, 0), equal(power, 0), exp(power * log(self)))
        if power.detail < 0:
            return 1 / self**-power.detail
        if power.detail < 1:
            return sqrt(self) if power.detail else ONE
        half = self ** (power.detail // 2)
        return self * self ** (power.detail - 1) if power.detail % 2 else half * half

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it runs; use select")

    def __repr__(self) -> str:
        return f"<{self.op} {self.detail}>" if self.detail is not None else f"<{self.op}>"

    __radd__, __rmul__ = __add__, __mul__


_interned: "weakref.WeakValueDictionary[bytes, Expr]" = weakref.WeakValueDictionary()


def _node(op: str, *args: Expr, detail: Any = None) -> Expr:
    key = hashlib.blake2b(b"".join([f"{op} {detail!r}".encode(), *(a.key for a in args)]), digest_size=16).digest()
    if (node := _interned.get(key)) is None:
        node = Expr()
        node.op, node.args, node.detail, node.key = op, args, detail, key
        _interned[key] = node
    return node


def wrap(value: Any) -> Expr:
    return value if isinstance(value, Expr) else _node("constant", detail=float(value) + 0.0)


def symbol(name: str) -> Expr:
    return _node("symbol", detail=name)


ZERO, ONE = wrap(0), wrap(1)
_FOLD: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "negate": operator.neg,
    "reciprocal": np.reciprocal,
    "less": operator.lt,
    "equal": operator.eq,
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "floor")},
}


def apply(op: str, *operands: Any, detail: Any = None) -> Expr:
    args = [wrap(each) for each in operands]
    varying = [each for each in args if each.op != "constant"]
    if op in _FOLD and not varying:
        with np.errstate(all="ignore"):
            return wrap(_FOLD[op](*(np.float64(each.detail) for each in args)))
    if op in _FOLD and len(varying) == 1 and _is_indicator(chooser := varying[0]):
        branches = (apply(op, *(arm if each is chooser else each for each in args)) for arm in chooser.args[1:])
        return _select(chooser.args[0], *branches)
    if op in ("less", "equal"):
        return _node("select", _node(op, *args), ONE, ZERO)
    if op in ("add", "multiply"):
        args.sort(key=lambda each: each.key)
    return _node(op, *args, detail=detail)


def _is_indicator(node: Expr) -> bool:
    return node.op == "select" and node.args[1].op == node.args[2].op == "constant"


def is_guard(node: Expr) -> bool:
    """Whether it chooses between a value and zero."""
    return node.op == "select" and ZERO in node.args[1:]


def _add(a: Expr, b: Expr) -> Expr:
    if ZERO in (a, b):
        return b if a is ZERO else a
    if is_guard(a) and is_guard(b) and a.args[0] is b.args[0]:
        return _select(a.args[0], a.args[1] + b.args[1], a.args[2] + b.args[2])
    return apply("add", a, b)


def _multiply(a: Expr, b: Expr) -> Expr:
    for this, other in ((a, b), (b, a)):
        if this.op == "constant" and this.detail in (0, 1, -1):
            return {0: ZERO, 1: other}[this.detail] if this.detail >= 0 else -other
    for this, other in ((a, b), (b, a)):
        # Keeping the guard outermost stops an inf or NaN in the branch not taken from spreading.
        if is_guard(this):
            condition, yes, no = this.args
            return _select(condition, yes * _given(other, condition, 1), no * _given(other, condition, 2))
        if this.op == "negate":
            return -(this.args[0] * other)
    return apply("multiply", a, b)


def _given(node: Expr, condition: Expr, branch: int) -> Expr:
    return node.args[branch] if node.op == "select" and node.args[0] is condition else node


def _select(condition: Expr, yes: Expr, no: Expr) -> Expr:
    yes, no = _given(yes, condition, 1), _given(no, condition, 2)
    return yes if yes is no else _node("select", condition, yes, no)


def select(truth: Any, yes: Any, no: Any) -> Expr:
    truth, yes, no = wrap(truth), wrap(yes), wrap(no)
    if truth.op == "constant":
        return yes if truth.detail else no
    if _is_indicator(truth):
        return _select(truth.args[0], *(yes if each.detail else no for each in truth.args[1:]))
    return _select(_node("equal", truth, ZERO), no, yes)


def less(a: Any, b: Any) -> Expr:
    return apply("less", a, b)


def equal(a: Any, b: Any) -> Expr:
    return apply("equal", a, b)


def maximum(a: Any, b: Any) -> Expr:
    """NaN in `a` is kept."""
    return select(less(a, b), b, a)


def minimum(a: Any, b: Any) -> Expr:
    return select(less(b, a), b, a)


def clip(x: Any, low: Any, high: Any) -> Expr:
    return minimum(maximum(x, low), high)


def exp(x: Any) -> Expr:
    return apply("exp", x)


def log(x: Any, from_one_to: float | None = None) -> Expr:
    """Where `x` is known to lie `from_one_to` some number, a product of many need not be checked for overflow."""
    x = wrap(x)
    return x.args[0] if x.op == "exp" else apply("log", x, detail=from_one_to)


def sqrt(x: Any) -> Expr:
    return apply("sqrt", x)


def polynomial(x: Expr, coefficients: Iterable[float]) -> Expr:
    """The coefficients start with the constant's."""
    total = ZERO
    for coefficient in reversed(list(coefficients)):
        total = total * x + coefficient
    return total


def with_derivatives(
    value: Any, derivatives: Mapping[Expr, Any] | Iterable[tuple[Expr, Any]], op: str = "stated"
) -> Expr:
    """`value`, with these derivatives by some nodes in place of those of its computation.

    The node's arguments are the value, then each of those nodes followed by the derivative by it.
    """
    value = wrap(value)
    given = derivatives.items() if isinstance(derivatives, Mapping) else derivatives
    seal = sealed if op == "block" else wrap
    pairs = [each for argument, derivative in given for each in (argument, seal(derivative))]
    return value if value.op == "constant" else _node(op, value, *pairs)


def sealed(value: Any, label: Any = None) -> Expr:
    """The same value as a node of its own, which simplification does not look into."""
    return _node("stated", value, value, ONE, detail=label) if label is not None or wrap(value).args else wrap(value)


def shortcut(truth: Expr, quick: Expr, exact: Expr) -> Expr:
    """`exact`, which single precision replaces by `quick` on a step where `truth` holds in all lanes."""
    return exact if quick is exact else _node("shortcut", truth, quick, exact)


def sigmoid(x: Any) -> Expr:
    value = 1 / (1 + exp(-(x := wrap(x))))
    return with_derivatives(value, {x: value * (1 - value)})


def softplus(x: Any) -> Expr:
    small = exp(-abs(x := wrap(x)))
    derivative = select(less(x, 0), small, 1) / (1 + small)
    return with_derivatives(maximum(x, 0) + log(1 + small, from_one_to=2), {x: derivative})


def logaddexp(a: Any, b: Any) -> Expr:
    return a + softplus(b - a)


UNIFORM_STREAMS = 1024


def uniform(seed: Expr, counter: Any, stream: int) -> Expr:
    """A random number in (0, 1), fixed by two whole numbers below 2**52 and a stream below UNIFORM_STREAMS.

    The three are joined as integers, since a float would drop the stream's bits from a large counter.
    """
    return apply("uniform", seed, counter, stream)


def normal(seed: Expr, counter: Any, stream: int) -> Expr:
    """A standard normal number by Box and Muller's method, with the sine's Taylor series (to 1e-11)."""
    angle = np.pi * (uniform(seed, counter, 2 * stream) - 0.5)
    series = ONE
    for n in range(14, 0, -2):
        series = 1 - series * (angle * angle) / (n * (n + 1))
    return sqrt(-2 * log(uniform(seed, counter, 2 * stream + 1))) * angle * series


def operands(node: Expr) -> tuple[Expr, ...]:
    """What the value is computed from."""
    return node.args[:1] if node.op in ("stated", "block") else node.args


def in_order(
    roots: Iterable[Expr], stop: Container[Expr] = (), below: Callable[[Expr], Sequence[Expr]] = operands
) -> list[Expr]:
    """Every node under the roots, each after those it uses. Nodes in `stop` are listed but not entered."""
    ordered: dict[Expr, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, entered = stack.pop()
        if entered or node in stop:
            ordered[node] = None
        elif node not in ordered:
            stack.append((node, True))
            stack += [(each, False) for each in reversed(below(node)) if each not in ordered]
    return list(ordered)


def is_comparison(node: Expr) -> bool:
    return node.op in ("less", "equal", "and", "not")


def reached(roots: Iterable[Expr], sources: set[Expr]) -> set[Expr]:
    """The sources, and the nodes under the roots that are computed from any."""
    found = set(sources)
    for node in in_order(roots):
        if any(each in found for each in operands(node)):
            found.add(node)
    return found


def computed_from(roots: Collection[Expr], names: Container[str]) -> set[Expr]:
    """The nodes under the roots that need no symbols but these."""
    return set(in_order(roots)) - reached(roots, {symbol(name) for name in symbols_in(roots) if name not in names})


def replaced(roots: Iterable[Expr], replacements: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """Each node under the roots, with some nodes replaced. For values only: stated derivatives are dropped."""
    new = dict(replacements)
    for node in in_order(roots, replacements):
        if node not in new:
            new[node] = rebuilt(node, [new[each] for each in operands(node)])
    return new


def rebuilt(node: Expr, new_operands: list[Expr]) -> Expr:
    return new_operands[0] if node.op in ("stated", "block") else _node(node.op, *new_operands, detail=node.detail)


def symbols_in(roots: Iterable[Expr]) -> set[str]:
    return {node.detail for node in in_order(roots) if node.op == "symbol"}
