"""One step of a recursion, as expressions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.errors import InputError

MOST_SLOTS_AS_STATE = 64


@dataclass(frozen=True)
class Memory:
    """State that lives in banks of `size` slots, of which a step sees a few. So its cost does not grow with `size`.

    A bank names one state for each of the `addresses`. Those are inputs, which say which slots the states stand for on
    a step, and must differ from one another. Every slot starts at zero.
    """

    banks: tuple[tuple[str, ...], ...] = ()
    addresses: tuple[str, ...] = ()
    size: int = 0

    @property
    def length(self) -> int:
        return len(self.banks) * self.size

    def with_banks(self, names: Iterable[str]) -> set[str]:
        """These states, and all that share a bank with one, since each may later hold what another did."""
        names = set(names)
        return names.union(*(bank for bank in self.banks if names.intersection(bank)))


@dataclass(frozen=True, eq=False)
class Step:
    """`start` and `following` have the same names: those of the state's symbols. Every other symbol is an input."""

    start: Mapping[str, Expr] = field(default_factory=dict)
    following: Mapping[str, Expr] = field(default_factory=dict)
    outputs: Mapping[str, Expr] = field(default_factory=dict)
    memory: Memory = Memory()

    def keeping(self, outputs: Iterable[str], state: Iterable[str] = ()) -> "Step":
        """Only these outputs, and only the state that they need."""
        kept = {name: self.outputs[name] for name in outputs}
        needed = self.memory.with_banks(state)
        pending = [*kept.values(), *(self.following[name] for name in needed)]
        while found := self.memory.with_banks(ex.symbols_in(pending) & self.start.keys()) - needed:
            needed |= found
            pending = [self.following[name] for name in found]
        names = [name for name in self.start if name in needed]
        start = {name: self.start[name] for name in names}
        following = {name: self.following[name] for name in names}
        banks = tuple(bank for bank in self.memory.banks if bank[0] in needed)
        return Step(start, following, kept, replace(self.memory, banks=banks) if banks else Memory())

    def replacing(self, replacements: Mapping[Expr, Expr]) -> "Step":
        """With other expressions in the place of some. It can be run, but not differentiated."""
        new = ex.replaced(self._roots(), replacements)
        parts = self.start, self.following, self.outputs
        start, following, outputs = ({name: new[value] for name, value in part.items()} for part in parts)
        return Step(start, following, outputs, self.memory)

    def without_memory(self) -> "Step":
        """With a state for every slot, for code that handles the state by name. Its cost grows with their number."""
        if not self.memory.banks:
            return self
        if self.memory.size > MOST_SLOTS_AS_STATE:
            most = MOST_SLOTS_AS_STATE - len(self.memory.addresses)
            raise InputError(f"this method takes up to {most} options in a session. Use the default, method='nuts'.")
        start, following, recalled = dict(self.start), dict(self.following), {}
        for bank in self.memory.banks:
            slots = [f"slot {number} of {bank[0]}" for number in range(self.memory.size)]
            start |= dict.fromkeys(slots, ex.ZERO)
            following |= {slot: ex.symbol(slot) for slot in slots}
            for cell, address in zip(bank, self.memory.addresses, strict=True):
                del start[cell], following[cell]
                value = ex.ZERO
                for number, slot in enumerate(slots):
                    is_here = ex.equal(ex.symbol(address), number)
                    value = ex.select(is_here, ex.symbol(slot), value)
                    following[slot] = ex.select(is_here, self.following[cell], following[slot])
                recalled[ex.symbol(cell)] = value
        return Step(start, following, self.outputs).replacing(recalled)

    def restarting(self, first: Expr) -> "Step":
        """Starting afresh on each step where `first` holds, so that one run can cover several sequences."""
        step = self.without_memory()
        return step.replacing({ex.symbol(n): ex.select(first, value, ex.symbol(n)) for n, value in step.start.items()})

    def _roots(self) -> list[Expr]:
        return [*self.start.values(), *self.following.values(), *self.outputs.values()]

    def inputs(self) -> list[str]:
        return sorted({*ex.symbols_in(self._roots()), *self.memory.addresses} - self.start.keys())

    def identity(self) -> object:
        parts = (self.start, self.following, self.outputs)
        return [[(name, value.key) for name, value in part.items()] for part in parts], self.memory
