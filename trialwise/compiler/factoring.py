"""The same values by fewer instructions, once nothing is left to differentiate.

A kernel's time follows its number of instructions, and differentiation leaves many to spare:

    a·b + a·c              →  a·(b + c)
    a·(1/b)                →  a/b
    x + if(c, y − a·x)     →  if(c, y + (1 − a)·x, else x), where a is the same on every step
    if(c, if(d, x))        →  if(c and d, x)

Sums and products keep their order otherwise, so that a floor such as `(1 − p) + 1e-300` stays one.
"""

import functools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, ZERO, Expr

ROUNDS = 2  # a product that two terms shared has one use once they are joined, and can be taken apart in its turn


def factored(roots: list[Expr], known: Collection[str], steady: Collection[str]) -> list[Expr]:
    """The `known` symbols are columns of the table, and the `steady` ones are the same on every step."""
    for _ in range(ROUNDS):
        roots = _Round(_with_single_guards(roots), known, steady).factored()
    return _with_single_guards(roots)


def _opened(select: Expr, otherwise: Expr = ZERO) -> tuple[Expr, Expr]:
    """When it gives something other than `otherwise`, and what."""
    condition, yes, no = select.args
    return (condition, yes) if no is otherwise else (ex.apply("not", condition), no)


def _conjuncts(condition: Expr) -> set[Expr]:
    return set().union(*map(_conjuncts, condition.args)) if condition.op == "and" else {condition}


def _with_single_guards(roots: list[Expr]) -> list[Expr]:
    new: dict[Expr, Expr] = {}
    for node in ex.in_order(roots):
        new[node] = _with_single_guard(ex.rebuilt(node, [new[each] for each in node.args]))
    return [new[root] for root in roots]


def _with_single_guard(node: Expr) -> Expr:
    for neutral in ZERO, ONE:  # of a sum, and of a product
        value, conditions = node, set()
        while value.op == "select" and neutral in value.args[1:]:
            condition, value = _opened(value, neutral)
            conditions |= _conjuncts(condition)
        if len(conditions) > 1:
            every = functools.reduce(functools.partial(ex.apply, "and"), sorted(conditions, key=lambda each: each.key))
            return ex.apply("select", every, value, neutral)
    return node


class _Product(NamedTuple):
    """A term that equals own_sign × left × right. In its sum, left × right has the `sign`."""

    sign: int
    own_sign: int
    left: Expr
    right: Expr

    def without(self, factor: Expr) -> Expr:
        return self.left if factor is self.right else self.right


class _Round:
    """A sum is a tree of additions and negations whose inner values nothing else uses."""

    def __init__(self, roots: list[Expr], known: Collection[str], steady: Collection[str]) -> None:
        self.roots = roots
        self.known, self.steady = ex.computed_from(roots, known), steady
        self.nodes = ex.in_order(roots)
        self.uses = Counter([*roots, *(each for node in self.nodes for each in node.args)])
        self.new: dict[Expr, Expr] = {}

    def _is_own(self, part: Expr, *ops: str) -> bool:
        """Whether it is such an operation, and serves nothing else."""
        return part.op in ops and self.uses[part] == 1

    def factored(self) -> list[Expr]:
        for node in self.nodes:
            self.new[node] = ex.rebuilt(node, [self.new[each] for each in node.args])
            if node.op == "multiply":
                self.new[node] = self._quotient(node)
            elif node in self.whole_sums:
                self.new[node] = self._summed(node, self._joined(dict(self._products(node))))
            if node.op == "add":
                self.new[node] = self._decayed(node)
        return [self.new[root] for root in self.roots]

    @functools.cached_property
    def whole_sums(self) -> set[Expr]:
        sums = {node for node in self.nodes if node.op in ("add", "negate")}
        return sums - {part for node in sums for part in node.args if self._is_own(part, "add", "negate")}

    def _quotient(self, product: Expr) -> Expr:
        for inverse, other in product.args, product.args[::-1]:
            # The inverse of a root has a quicker way, and that of a parameter is computed once.
            if self._is_own(inverse, "reciprocal") and inverse.args[0].op not in ("sqrt", "symbol"):
                return ex.apply("divide", self.new[other], self.new[inverse.args[0]])
        return self.new[product]

    def _decayed(self, total: Expr) -> Expr:
        for value, guard in total.args, total.args[::-1]:
            if not (value.op == "symbol" and self._is_own(guard, "select") and guard.args[2] is ZERO):
                continue
            condition, change, _ = guard.args
            for term, product in self._products(change) if self._is_own(change, "add") else ():
                rate = product.without(value)
                if value in (product.left, product.right) and ex.symbols_in([rate]) <= set(self.steady):
                    kept = (1 + product.sign * rate) * value
                    return ex.apply("select", self.new[condition], self._summed(change, {term: ZERO}) + kept, value)
        return self.new[total]

    def _products(self, node: Expr, sign: int = 1) -> Iterator[tuple[Expr, _Product]]:
        """The terms that are products and serve nothing else. A guard with a known condition counts as one."""
        sign = -sign if node.op == "negate" else sign
        for part in node.args:
            if self._is_own(part, "add", "negate"):
                yield from self._products(part, sign)
            elif self._is_own(part, "multiply"):
                yield part, _Product(sign, 1, *(self.new[each] for each in part.args))
            elif self._is_own(part, "select") and ex.is_guard(part) and part.args[0] in self.known:
                condition, value = _opened(self.new[part])
                own_sign = -1 if value.op == "negate" else 1
                yield part, _Product(sign * own_sign, own_sign, value * own_sign, ex.apply("select", condition, 1, 0))

    def _joined(self, products: dict[Expr, _Product]) -> dict[Expr, Expr]:
        """Of the terms with a common factor, the first becomes their sum and the others zero."""
        joined: dict[Expr, Expr] = {}
        factors = Counter(factor for each in products.values() for factor in (each.left, each.right))
        for factor in (factor for factor, count in factors.most_common() if count > 1):
            sharing = [term for term, each in products.items() if factor in (each.left, each.right)]
            rests = {term: products[term].without(factor) for term in sharing if term not in joined}
            if len(rests) < 2:
                continue
            # In a fixed order and sign, so that a difference which several sums need is found to be the same.
            first, *others = sorted(rests, key=lambda term: rests[term].key)
            total = sum((rests[each] * (products[each].sign * products[first].sign) for each in others), rests[first])
            joined |= {first: factor * total * products[first].own_sign} | dict.fromkeys(others, ZERO)
        return joined

    def _summed(self, node: Expr, replacements: dict[Expr, Expr]) -> Expr:
        parts = [
            self._summed(part, replacements)
            if self._is_own(part, "add", "negate")
            else replacements.get(part, self.new[part])
            for part in node.args
        ]
        return -parts[0] if node.op == "negate" else parts[0] + parts[1]
