"""One step of a recursion, as expressions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr


@dataclass(frozen=True, eq=False)
class Step:
    """`start` and `following` have the same names: those of the state's symbols. Every other symbol is an input."""

    start: Mapping[str, Expr] = field(default_factory=dict)
    following: Mapping[str, Expr] = field(default_factory=dict)
    outputs: Mapping[str, Expr] = field(default_factory=dict)

    def keeping(self, outputs: Iterable[str], state: Iterable[str] = ()) -> "Step":
        """Only these outputs, and only the state that they need."""
        kept = {name: self.outputs[name] for name in outputs}
        needed = set(state)
        pending = [*kept.values(), *(self.following[name] for name in needed)]
        while found := (ex.symbols_in(pending) & self.start.keys()) - needed:
            needed |= found
            pending = [self.following[name] for name in found]
        names = [name for name in self.start if name in needed]
        return Step({name: self.start[name] for name in names}, {name: self.following[name] for name in names}, kept)

    def replacing(self, replacements: Mapping[Expr, Expr]) -> "Step":
        """With other expressions in the place of some. It can be run, but not differentiated."""
        new = ex.replaced(self._roots(), replacements)
        parts = self.start, self.following, self.outputs
        return Step(*({name: new[value] for name, value in part.items()} for part in parts))

    def restarting(self, first: Expr) -> "Step":
        """Starting afresh on each step where `first` holds, so that one run can cover several sequences."""
        return self.replacing({ex.symbol(n): ex.select(first, value, ex.symbol(n)) for n, value in self.start.items()})

    def _roots(self) -> list[Expr]:
        return [*self.start.values(), *self.following.values(), *self.outputs.values()]

    def inputs(self) -> list[str]:
        return sorted(ex.symbols_in(self._roots()) - self.start.keys())

    def identity(self) -> object:
        parts = (self.start, self.following, self.outputs)
        return [[(name, value.key) for name, value in part.items()] for part in parts]
