"""A step's summed output and its gradient, compiled and laid over many sequences at once.

Sequences of like length form a group, one a lane. Everything that changes from step to step is stored in tiles: one
step of a group, or a vector's worth of steps of a sequence that runs alone.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.likelihood import SIGNATURE, Likelihood, slots_for
from trialwise.compiler.loops.differentiation import PRESENT, Loop, Plan, plan_gradient, waits_on_itself
from trialwise.compiler.loops.memory import Banks
from trialwise.compiler.loops.packing import Packing
from trialwise.compiler.loops.streamlining import Columns, streamlined
from trialwise.compiler.machine.lanes import FUSE, INDEX, Lanes
from trialwise.compiler.machine.linking import function_address
from trialwise.compiler.machine.native import FLOAT, Arguments, aligned
from trialwise.compiler.machine.precision import DOUBLE, SINGLE, Precision
from trialwise.compiler.step import Memory, Step
from trialwise.data import Sequences

TILE_BYTES = 128  # at most
# The measured cost of one step of a group, by its number of lanes.
COSTS = {DOUBLE: {1: 0.55, 8: 1.0, 16: 1.75}, SINGLE: {1: 0.45, 16: 1.0, 32: 1.75}}
SUBTOTAL_STEPS = 16, 32, 64  # a longer one would round away what a step adds

# The arrays behind the function's `arguments`. SHARE is a thread's: its first group, how many, and the tiles before.
TILE_COUNTS, CODES, FLOATS, CONSTANTS, SHARE = range(5)


@dataclass(frozen=True)
class _Inputs:
    """The names of a step's inputs, by how they arrive."""

    by_sequence: tuple[str, ...]  # parameters
    by_trial: tuple[str, ...]  # parameters
    codes: tuple[str, ...]  # columns of one byte a row
    floats: tuple[str, ...]  # other columns
    constants: tuple[str, ...]

    def with_columns(self, computed: Columns, needed: Collection[str]) -> "_Inputs":
        numbers = computed.step.outputs.keys() - computed.masks
        codes, floats = (*self.codes, *sorted(computed.masks)), (*self.floats, *sorted(numbers))
        codes, floats = (tuple(name for name in names if name in needed) for names in (codes, floats))
        return replace(self, codes=codes, floats=floats)


@dataclass(frozen=True)
class _Kernel:
    function: int
    inputs: _Inputs
    tape_length: int  # for one step
    operations: int  # likewise
    columns: Columns | None  # those among its inputs that the table does not have


def _tile_size(precision: Precision, width: int) -> int:
    return width if width > 1 else TILE_BYTES // precision.dtype.itemsize


def _quickest_width(lengths: np.ndarray, precision: Precision, waits: bool) -> int:
    """The widest pays only for a step that `waits` on itself. Any other would just run out of registers."""
    falling = np.sort(lengths)[::-1]
    costs = COSTS[precision]

    def cost(width: int) -> float:
        steps_in_tile = _tile_size(precision, width) // width
        tiles = np.ceil(falling[::width] / steps_in_tile).sum()  # a group is as long as its first sequence
        return costs[width] * tiles * steps_in_tile

    return min(costs if waits else sorted(costs)[:2], key=cost)


class Gradient:
    """The sum of a step's one output over each sequence."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.inputs = step.inputs()
        self._waits = waits_on_itself(step)
        self._kernels: dict[tuple[_Inputs, int, Precision, bool], _Kernel] = {}

    def _kernel(self, inputs: _Inputs, width: int, precision: Precision, with_gradient: bool) -> _Kernel:
        key = inputs, width, precision, with_gradient
        if key in self._kernels:
            return self._kernels[key]
        identity = "gradient", self.step.identity(), inputs, width, precision.name, with_gradient
        parameters = (*inputs.by_sequence, *inputs.by_trial) if with_gradient else ()
        table = *inputs.codes, *inputs.floats
        columns = None
        if precision is SINGLE and width > 1:
            plan, columns = streamlined(self.step, parameters, inputs.by_trial, table)
            inputs = inputs.with_columns(columns, needed={*plan.inputs(), *self.step.memory.addresses})
        else:
            plan = plan_gradient(self.step, parameters, (*inputs.by_trial, *table), split=width == 1)
        function = function_address(
            identity, lambda name: _Emitter(name, plan, inputs, self.step.memory, width, precision).emit()
        )
        operations = sum(len(ex.in_order(plan.computed_in(loop), set(loop.reads))) for loop in plan.loops)
        self._kernels[key] = _Kernel(function, inputs, len(plan.tape), operations, columns)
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
        inputs = _Inputs(
            by_sequence=tuple(name for name in free if name not in per_trial),
            by_trial=tuple(name for name in free if name in per_trial),
            codes=(PRESENT, *(name for name, each in used.items() if each.ndim and each.itemsize == 1)),
            floats=tuple(name for name, each in used.items() if each.ndim and each.itemsize > 1),
            constants=tuple(name for name, each in used.items() if not each.ndim),
        )
        width = _quickest_width(sequences.lengths, precision, self._waits)
        tile_size = _tile_size(precision, width)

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


Known = dict[Expr, Any]


class _Emitter:
    """A position is a tile and an offset in it. `group`, `tiles` and `first` describe the group being emitted."""

    def __init__(
        self, name: str, plan: Plan, inputs: _Inputs, memory: Memory, width: int, precision: Precision
    ) -> None:
        self.plan = plan
        self.memory = memory
        self.inputs = inputs
        self.tile_size = _tile_size(precision, width)
        self.code = code = Lanes(name, len(SIGNATURE.args), width, precision)
        self.values, self.gradient, self.totals, self.arguments, self.scratch = code.function.args
        # The tape follows the memory, which each loop in turn uses for its own banks.
        self.tape = code.builder.gep(self.scratch, [INDEX(memory.length * self.tile_size * precision.dtype.itemsize)])
        self.codes = code.array(self.arguments, CODES)
        self.floats = code.array(self.arguments, FLOATS)
        self.constants = code.array(self.arguments, CONSTANTS)
        all_groups = code.array_size(self.arguments, TILE_COUNTS)
        self.after_sequences = code.index((all_groups, len(inputs.by_sequence), width))
        self.state: Known = {}

    def emit(self) -> str:
        code, builder = self.code, self.code.builder
        tile_counts = code.array(self.arguments, TILE_COUNTS)
        share = code.array(self.arguments, SHARE)
        first_group, groups, tiles_before = (code.load(share, index, INDEX) for index in range(3))
        tiles_done = code.variable(tiles_before)
        with code.without_subnormals(), code.loop(groups) as count:
            self.group = builder.add(first_group, count)
            self.tiles = code.load(tile_counts, self.group, INDEX)
            self.first = builder.load(tiles_done)
            for _, loops in itertools.groupby(self.plan.loops, key=lambda loop: loop.order == "backwards"):
                self._run(list(loops))
            self._add_gradient_through_start()
            builder.store(builder.add(self.first, self.tiles), tiles_done)
        return code.finish()

    def _add_gradient_through_start(self) -> None:
        code = self.code
        known = self._inputs(code, INDEX(0), 0) | self._loaded(self.state)
        for node, place in self._differentiated([*self._sequence_places(), *self._trial_places(INDEX(0), 0)]):
            (derivative,) = code.evaluate([self.plan.derivatives.through_start[node]], known)
            whole = code.builder.fadd(code.load_doubles(self.gradient, place), derivative)
            code.store_doubles(whole, self.gradient, place)

    def _differentiated(self, places: list[tuple[Expr, Any]]) -> list[tuple[Expr, Any]]:
        return [(node, place) for node, place in places if node in self.plan.derivatives.of_step]

    def _loaded(self, variables: Known) -> Known:
        return {node: self.code.builder.load(variable) for node, variable in variables.items()}

    def _places(self, items: Sequence[Any], tile: Any, offset: Any, size: int | None = None) -> list[tuple[Expr, Any]]:
        """Where each name or node lies in an array of shape (tiles, items, size). By default, of whole tiles."""
        size = size or self.tile_size
        nodes = [ex.symbol(item) if isinstance(item, str) else item for item in items]
        return [
            (node, self.code.index((tile, len(items) * size), index * size, offset)) for index, node in enumerate(nodes)
        ]

    def _sequence_places(self) -> list[tuple[Expr, Any]]:
        return self._places(self.inputs.by_sequence, self.group, 0, self.code.width)

    def _trial_places(self, tile: Any, offset: Any) -> list[tuple[Expr, Any]]:
        index = self.code.index
        return self._places(self.inputs.by_trial, index(self.first, tile), index(self.after_sequences, offset))

    def _steady(self, code: Lanes) -> Known:
        """The inputs that are the same on every step of the group."""
        known = {ex.symbol(name): code.load_shared(self.constants, i) for i, name in enumerate(self.inputs.constants)}
        for node, place in self._sequence_places():
            known[node] = code.tiled(self.code.load_doubles(self.values, place))
        return known

    def _inputs(self, code: Lanes, tile: Any, offset: Any, steady: Known | None = None) -> Known:
        places = functools.partial(self._places, tile=code.index(self.first, tile), offset=offset)
        return (
            (self._steady(code) if steady is None else steady)
            | {node: code.load_doubles(self.values, place) for node, place in self._trial_places(tile, offset)}
            | {node: code.load_bytes(self.codes, place) for node, place in places(self.inputs.codes)}
            | {node: code.load(self.floats, place) for node, place in places(self.inputs.floats)}
        )

    def _run(self, loops: list[Loop]) -> None:
        """In one pass, each loop just behind the one before. So the processor has one's work while another waits."""
        builder = self.code.builder
        per_tile = self.tile_size // self.code.width
        steps: list[tuple[Callable[[Any], None], int, int]] = []
        lag = 0
        for loop in loops:
            stride = per_tile if loop.order == "any" else 1
            code = self.code.with_width(self.code.width * stride)
            sums = _Sums(code, self.plan, self.inputs) if loop is self.plan.loops[-1] else None
            lag += stride if steps else 0
            steps.append((self._started(loop, code, sums), lag, stride))
        count = builder.mul(self.tiles, INDEX(per_tile))
        with code.loop(builder.add(count, INDEX(lag))) as turn:
            for step, lag, stride in steps:
                time = builder.sub(turn, INDEX(lag))
                starts_stride = builder.icmp_unsigned("==", builder.urem(time, INDEX(stride)), INDEX(0))
                with builder.if_then(builder.and_(builder.icmp_unsigned("<", time, count), starts_stride)):
                    step(builder.udiv(time, INDEX(stride)))
        if sums:
            sums.add_to_total()
            code.store(self.code.folded(builder.load(sums.total)), self.totals, (self.group, self.code.width))
            for node, place in self._differentiated(self._sequence_places()):
                self.code.store_doubles(self.code.folded(builder.load(sums.derivatives[node])), self.gradient, place)

    def _started(self, loop: Loop, code: Lanes, sums: "_Sums | None") -> Callable[[Any], None]:
        """Emit the loop's start. The result emits one of its steps, given how many came before."""
        builder = code.builder
        steady = self._steady(code)
        per_tile = INDEX(self.tile_size // code.width)
        banks = Banks(code, self.memory, loop.banks(self.memory), self.scratch, offset=0, stride=code.width)
        banks.clear()
        start = {node: value for node, value in loop.start.items() if node not in banks.cells}
        starts = code.evaluate(start.values(), self._inputs(code, INDEX(0), 0, steady))
        state = dict(zip(start, map(code.variable, starts), strict=True))
        self.state |= state
        wanted = self.plan.computed_in(loop)

        def step(time: Any) -> None:
            if loop.order == "backwards":
                time = builder.sub(code.index((self.tiles, per_tile), -1), time)
            tile = builder.udiv(time, per_tile)
            offset = code.index((builder.urem(time, per_tile), code.width))
            taped = dict(self._places(self.plan.tape, tile, offset))
            known = self._inputs(code, tile, offset, steady) | self._loaded(state)
            slots = banks.places(known)
            known |= banks.load(slots)
            known |= {node: code.load(self.tape, taped[node]) for node in loop.reads}
            values = dict(zip(wanted, code.evaluate(wanted, known), strict=True))
            for node, value in loop.writes.items():
                code.store(values[value], self.tape, taped[node])
            following = {node: values[value] for node, value in loop.following.items()}
            for node, variable in state.items():
                builder.store(following[node], variable)
            banks.store(following, slots)
            if sums:
                for node, place in self._differentiated(self._trial_places(tile, offset)):
                    code.store_doubles(values[self.plan.derivatives.of_step[node]], self.gradient, place)
                sums.add(values, time)

        return step


class _Sums:
    """The running total, and the derivatives of the parameters that a sequence has one of.

    The total is a double. Steps go first into a subtotal and a product, so that one logarithm serves many.
    """

    def __init__(self, code: Lanes, plan: Plan, inputs: _Inputs) -> None:
        self.code = code
        self.plan = plan
        self.total = code.variable(code.in_double().constant(0.0))
        self.subtotal = code.variable(code.constant(0.0))
        self.product = code.variable(code.constant(1.0))
        room = 2 * math.log(code.precision.largest_product)
        periods = [each for each in SUBTOTAL_STEPS if each * math.log(plan.factor_bound) < room]
        self.needs_watching = not periods
        self.period = max(periods or SUBTOTAL_STEPS)
        summed = [node for node in plan.derivatives.of_step if node.detail in inputs.by_sequence]
        self.derivatives = {node: code.variable(code.constant(0.0)) for node in summed}

    def _increase(self, variable: Any, value: Any) -> None:
        builder = self.code.builder
        builder.store(builder.fadd(builder.load(variable), value, flags=FUSE), variable)

    def add(self, values: Known, time: Any) -> None:
        code, builder = self.code, self.code.builder
        self._increase(self.subtotal, values[self.plan.plain])
        for node, variable in self.derivatives.items():
            self._increase(variable, values[self.plan.derivatives.of_step[node]])
        grown = builder.fmul(builder.load(self.product), values[self.plan.factor])
        builder.store(grown, self.product)
        is_due = builder.icmp_unsigned("==", builder.urem(time, INDEX(self.period)), INDEX(0))
        if self.needs_watching:
            largest = code.precision.largest_product
            is_due = builder.or_(is_due, code.any_outside(grown, 1 / largest, largest))
        with builder.if_then(is_due, likely=False):
            self.add_to_total()

    def add_to_total(self) -> None:
        code, builder = self.code, self.code.builder
        gained = builder.fsub(builder.load(self.subtotal), code.log(builder.load(self.product)))
        self._increase(self.total, code.in_double().converted(gained))
        builder.store(code.constant(0.0), self.subtotal)
        builder.store(code.constant(1.0), self.product)
