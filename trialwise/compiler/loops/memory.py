"""The code that brings a step's state from memory and puts it back, each lane at addresses of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.machine.lanes import Lanes
from trialwise.compiler.step import Memory


@dataclass(frozen=True)
class Banks:
    """They lie in `array` from `offset` on, with the shape (banks, memory.size, stride). Each has a cell an address."""

    code: Lanes
    memory: Memory
    banks: Sequence[Sequence[Expr]]
    array: Any
    offset: Any
    stride: Any

    @property
    def cells(self) -> set[Expr]:
        return {cell for bank in self.banks for cell in bank}

    def places(self, inputs: Mapping[Expr, Any]) -> dict[Expr, list[Any]]:
        """For each cell, where each lane's value lies on the step that has these inputs."""
        index, places = self.code.index, {}
        for number, bank in enumerate(self.banks):
            first = index(self.offset, (number * self.memory.size, self.stride))
            for cell, address in zip(bank, self.memory.addresses, strict=True):
                rows = self.code.whole_numbers(inputs[ex.symbol(address)])
                places[cell] = [index(first, (row, self.stride), lane) for lane, row in enumerate(rows)]
        return places

    def load(self, places: Mapping[Expr, list[Any]]) -> dict[Expr, Any]:
        return {cell: self.code.gather(self.array, own) for cell, own in places.items()}

    def store(self, values: Mapping[Expr, Any], places: Mapping[Expr, list[Any]]) -> None:
        for cell, own in places.items():
            self.code.scatter(values[cell], self.array, own)

    def clear(self) -> None:
        if self.banks:
            code = self.code
            with code.loop(code.index(len(self.banks) * self.memory.size)) as row:
                code.store(code.constant(0.0), self.array, code.index(self.offset, (row, self.stride)))
