"""A step's summed output and its gradient, compiled and laid over many sequences at once."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trialwise.compiler.likelihood import Likelihood, slots_for
from trialwise.compiler.loops.differentiation import PRESENT, Plan, plan_gradient
from trialwise.compiler.loops.emitter import Emitter, Inputs, tile_size_for
from trialwise.compiler.loops.packing import Packing
from trialwise.compiler.loops.streamlining import Columns, streamlined
from trialwise.compiler.machine.linking import function_address
from trialwise.compiler.machine.native import FLOAT, Arguments, aligned
from trialwise.compiler.machine.precision import DOUBLE, SINGLE, Precision
from trialwise.compiler.step import Step
from trialwise.data import Sequences

# The measured cost of one step of a group, by its number of lanes.
COSTS = {DOUBLE: {1: 0.55, 8: 1.0, 16: 1.75}, SINGLE: {1: 0.45, 16: 1.0, 32: 1.75}}
MOST_IN_REGISTERS, OPERATIONS_A_SPILL = 40, 15  # both measured, on 32 models


@dataclass(frozen=True)
class _Kernel:
    function: int
    inputs: Inputs
    tape_length: int  # for one step
    operations: int  # likewise
    columns: Columns | None  # those among its inputs that the table does not have


def _gains_by_width(plan: Plan) -> bool:
    """Whether two vectors side by side are quicker than one after the other: each has work while the other waits.

    Not where loops already run side by side, nor where a short step's values would no longer fit the registers.
    """
    first, *others = plan.loops
    carried = len(first.following) + len(plan.sums)
    is_crowded = not others and carried <= MOST_IN_REGISTERS and plan.operations < OPERATIONS_A_SPILL * carried
    return not (is_crowded or any(loop.order == "forwards" for loop in others))


def _quickest_width(lengths: np.ndarray, precision: Precision, may_be_widest: bool) -> int:
    falling = np.sort(lengths)[::-1]
    costs = COSTS[precision]

    def cost(width: int) -> float:
        steps_in_tile = tile_size_for(precision, width) // width
        tiles = np.ceil(falling[::width] / steps_in_tile).sum()  # a group is as long as its first sequence
        return costs[width] * tiles * steps_in_tile

    return min(costs if may_be_widest else sorted(costs)[:2], key=cost)


class Gradient:
    """The sum of a step's one output over each sequence."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.inputs = step.inputs()
        self._gains_by_width: dict[Inputs, bool] = {}
        self._kernels: dict[tuple[Inputs, int, Precision, bool], _Kernel] = {}

    def _width(self, inputs: Inputs, lengths: np.ndarray, precision: Precision) -> int:
        if (width := _quickest_width(lengths, precision, may_be_widest=True)) == 1:
            return width
        if inputs not in self._gains_by_width:
            parameters, changing = (*inputs.by_sequence, *inputs.by_trial), (*inputs.by_trial, *inputs.table)
            self._gains_by_width[inputs] = _gains_by_width(plan_gradient(self.step, parameters, changing, split=False))
        return _quickest_width(lengths, precision, self._gains_by_width[inputs])

    def _kernel(self, inputs: Inputs, width: int, precision: Precision, with_gradient: bool) -> _Kernel:
        key = inputs, width, precision, with_gradient
        if key in self._kernels:
            return self._kernels[key]
        identity = "gradient", self.step.identity(), inputs, width, precision.name, with_gradient
        parameters = (*inputs.by_sequence, *inputs.by_trial) if with_gradient else ()
        columns = None
        if precision is SINGLE and width > 1:
            plan, columns = streamlined(self.step, parameters, inputs.by_trial, inputs.table)
            inputs = inputs.with_columns(columns, needed={*plan.inputs(), *self.step.memory.addresses})
        else:
            plan = plan_gradient(self.step, parameters, (*inputs.by_trial, *inputs.table), split=width == 1)
        function = function_address(
            identity, lambda name: Emitter(name, plan, inputs, self.step.memory, width, precision).emit()
        )
        self._kernels[key] = _Kernel(function, inputs, len(plan.tape), plan.operations, columns)
        return self._kernels[key]

    def bind(
        self,
        sequences: Sequences,
        data: Mapping[str, Any],
        free: Sequence[str],
        per_trial: Collection[str],
        precision: Precision = DOUBLE,
    ) -> Likelihood:
        """`data` has a number, or one value a table row, for each input that is not `free`."""
        used = {name: np.asarray(data[name]) for name in self.inputs if name not in free}
        inputs = Inputs(
            by_sequence=tuple(name for name in free if name not in per_trial),
            by_trial=tuple(name for name in free if name in per_trial),
            codes=(PRESENT, *(name for name, each in used.items() if each.ndim and each.itemsize == 1)),
            floats=tuple(name for name, each in used.items() if each.ndim and each.itemsize > 1),
            constants=tuple(name for name, each in used.items() if not each.ndim),
        )
        width = self._width(inputs, sequences.lengths, precision)
        tile_size = tile_size_for(precision, width)

        packing = Packing(sequences, width, whole_steps=tile_size // width)
        tile_counts = packing.steps * width // tile_size
        tiles_before = packing.steps_before * width // tile_size
        all_tiles = int(tile_counts.sum())

        def column(name: str) -> np.ndarray:
            return packing.present if name == PRESENT else used[name][packing.rows]

        constants = np.array([used[name] for name in inputs.constants], dtype=float)

        slots = slots_for(inputs.by_sequence, packing.first_rows, first=0)
        after_sequences = len(inputs.by_sequence) * packing.first_rows.size
        slots |= slots_for(inputs.by_trial, packing.rows.reshape(-1, tile_size), first=after_sequences)

        def tiled(kernel: _Kernel) -> tuple[np.ndarray, np.ndarray]:
            codes = np.empty((all_tiles, len(kernel.inputs.codes), tile_size), np.int8)
            floats = aligned((all_tiles, len(kernel.inputs.floats), tile_size), precision.dtype)
            with np.errstate(over="ignore"):  # what single precision cannot hold is infinite, and fails the check
                new = kernel.columns.computed(packing, column) if kernel.columns else {}
                for names, into in (kernel.inputs.codes, codes), (kernel.inputs.floats, floats):
                    for position, name in enumerate(names):
                        into[:, position] = (new[name] if name in new else column(name)).reshape(-1, tile_size)
            return codes, floats

        def likelihood(with_gradient: bool) -> Likelihood:
            kernel = self._kernel(inputs, width, precision, with_gradient)
            codes, floats = tiled(kernel)
            scratch_tiles = self.step.memory.length + int(tile_counts.max()) * kernel.tape_length

            def parts(threads: int) -> list[Arguments]:
                """Runs of groups, with about as many tiles in each."""
                firsts = np.searchsorted(tiles_before, np.arange(threads) * all_tiles / threads)
                edges = itertools.pairwise(np.unique([*firsts, len(tile_counts)]))
                shares = [np.array([first, end - first, tiles_before[first]]) for first, end in edges]
                return [Arguments(tile_counts, codes, floats, constants, share) for share in shares]

            return Likelihood(
                kernel.function,
                parts(1)[0],
                {name: slots[name] for name in free},
                total_rows=first_rows,
                scratch=scratch_tiles * tile_size * precision.dtype.itemsize // FLOAT,
                work=kernel.operations * len(sequences.rows),
                parts=parts,
                precision=precision.name,
                in_single=functools.partial(self.bind, sequences, data, free, per_trial, SINGLE),
            )

        first_rows = packing.first_rows.ravel()
        return replace(likelihood(with_gradient=True), without_gradient=lambda: likelihood(with_gradient=False))
