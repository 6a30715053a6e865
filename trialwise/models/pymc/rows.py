"""A tensor with one value a table row, computed only at the rows that the likelihood reads.

`alpha[trials.subject]` is read once a sequence. The graph has to prove that this is enough: each operation in it must
work row by row, down to constants that do not change within a sequence. Anything else is read on every row.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, indices_from_subtensor

from trialwise.data import Sequences


def is_tensor(value: Any) -> bool:
    return isinstance(value, Variable)


def as_given(value: Any) -> Any:
    """A list that holds tensors as one tensor, and anything else as it is."""
    if not isinstance(value, list | tuple):
        return value
    parts = [as_given(each) for each in value]
    return pt.stack(parts) if any(map(is_tensor, parts)) else value


def shape_of(value: Any) -> tuple[int, ...]:
    if not is_tensor(value):
        return np.shape(value)
    if None not in value.type.shape:
        return value.type.shape
    return tuple(value.shape.eval(mode="FAST_COMPILE").tolist())


class ByRow:
    """`named` are the PyMC model's own variables, which `pm.do` may replace and so must stay in the graph."""

    def __init__(self, tensor: Any, named: Collection[Any]) -> None:
        self.tensor = tensor
        self.named = set(named)

    def varies(self, sequences: Sequences) -> bool:
        """False only if every sequence is sure to have one value."""
        first_rows = np.repeat(sequences.first_rows, sequences.lengths)
        pending = [self.tensor] if self.tensor.ndim else []
        seen = set()
        while pending:
            if (variable := pending.pop()) in seen:
                continue
            seen.add(variable)
            if isinstance(variable, Constant):
                if (variable.data[sequences.rows] != variable.data[first_rows]).any():
                    return True
            elif places := self._inputs_by_row(variable):
                pending += [variable.owner.inputs[place] for place in places]
            else:
                return True
        return False

    def at(self, rows: np.ndarray) -> Any:
        """`tensor[rows]`, with the indexing moved down the graph so that the other rows are never computed."""
        if not self.tensor.ndim:
            return pt.alloc(self.tensor, len(rows))
        if len(rows) == 1:  # a length of one would broadcast
            return self.at(np.repeat(rows, 2))[:1]
        made: dict[Any, Any] = {}

        def taken(variable: Any) -> Any:
            if variable in made:
                return made[variable]
            if isinstance(variable, Constant):
                made[variable] = pt.constant(variable.data[rows], dtype=variable.dtype)
            elif places := self._inputs_by_row(variable):
                inputs = [taken(each) if place in places else each for place, each in enumerate(variable.owner.inputs)]
                made[variable] = variable.owner.op.make_node(*inputs).outputs[variable.index]
            else:
                made[variable] = variable[rows]
            return made[variable]

        return taken(self.tensor)

    def _inputs_by_row(self, variable: Any) -> list[int]:
        """The inputs whose row r gives the variable's row r, where the others bear on all rows alike. Else none."""
        node = variable.owner
        if node is None or variable in self.named:
            return []
        op, inputs = node.op, node.inputs
        if isinstance(op, Elemwise):
            return [place for place, each in enumerate(inputs) if not each.broadcastable[0]]
        if isinstance(op, DimShuffle):
            return [0] if op.new_order[0] == 0 else []
        if isinstance(getattr(op, "core_op", op), Dot):
            return [0] if inputs[0].ndim == variable.ndim == 2 else []
        if isinstance(op, Join):
            return list(range(len(inputs))) if op.axis % variable.ndim else []
        if isinstance(op, Subtensor):
            indices = indices_from_subtensor(inputs[1:], op.idx_list)
            return [0] if indices and isinstance(indices[0], slice) and indices[0] == slice(None) else []
        if isinstance(op, AdvancedSubtensor) and not isinstance(op.idx_list[0], slice):
            return _indices_by_row(inputs)
        return []


def _indices_by_row(inputs: list[Any]) -> list[int]:
    """Of `table[first, ...]`, whose rows are those of its vectors of integers."""
    vectors = [place for place, each in enumerate(inputs) if place and each.ndim]
    if any(inputs[place].ndim > 1 or inputs[place].dtype == "bool" for place in vectors):
        return []
    lengths = {inputs[place].type.shape[0] for place in vectors}
    # Indexing broadcasts a vector whose length turns out to be one.
    return vectors if len(vectors) == 1 or (len(lengths) == 1 and None not in lengths) else []
