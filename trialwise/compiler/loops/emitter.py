"""The planned loops, written as one function of a `Likelihood`.

Sequences of like length form a group, one a lane. Everything that changes from step to step is stored in tiles: one
step of a group, or a vector's worth of steps of a sequence that runs alone.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.likelihood import SIGNATURE
from trialwise.compiler.loops.differentiation import Loop, Plan
from trialwise.compiler.loops.memory import Banks
from trialwise.compiler.loops.streamlining import Columns
from trialwise.compiler.machine.arithmetic import FUSE
from trialwise.compiler.machine.lanes import Lanes
from trialwise.compiler.machine.precision import Precision
from trialwise.compiler.machine.vectors import INDEX
from trialwise.compiler.step import Memory

TILE_BYTES = 128  # of a sequence that runs alone
SUBTOTAL_STEPS = 16, 32, 64  # a longer one would round away what a step adds

# The arrays behind the function's `arguments`. SHARE is a thread's: its first group, how many, and the tiles before.
TILE_COUNTS, CODES, FLOATS, CONSTANTS, SHARE = range(5)


@dataclass(frozen=True)
class Inputs:
    """The names of a step's inputs, by how they arrive."""

    by_sequence: tuple[str, ...]  # parameters
    by_trial: tuple[str, ...]  # parameters
    codes: tuple[str, ...]  # columns of one byte a row
    floats: tuple[str, ...]  # other columns
    constants: tuple[str, ...]

    @property
    def table(self) -> tuple[str, ...]:
        return *self.codes, *self.floats

    def with_columns(self, computed: Columns, needed: Collection[str]) -> "Inputs":
        numbers = computed.step.outputs.keys() - computed.masks
        codes, floats = (*self.codes, *sorted(computed.masks)), (*self.floats, *sorted(numbers))
        codes, floats = (tuple(name for name in names if name in needed) for names in (codes, floats))
        return replace(self, codes=codes, floats=floats)


def tile_size_for(precision: Precision, width: int) -> int:
    return width if width > 1 else TILE_BYTES // precision.dtype.itemsize


Known = dict[Expr, Any]


class Emitter:
    """A position is a tile and an offset in it. `group`, `tiles` and `first` describe the group being emitted."""

    def __init__(self, name: str, plan: Plan, inputs: Inputs, memory: Memory, width: int, precision: Precision) -> None:
        self.plan = plan
        self.memory = memory
        self.inputs = inputs
        self.tile_size = tile_size_for(precision, width)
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
        # Each with its lag, and how many steps it takes at once.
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

    def __init__(self, code: Lanes, plan: Plan, inputs: Inputs) -> None:
        self.code = code
        self.plan = plan
        self.total = code.variable(code.in_double().constant(0.0))
        self.subtotal = code.variable(code.constant(0.0))
        self.product = code.variable(code.constant(1.0))
        # A product of bounded factors needs no watching if it cannot overflow between two subtotals.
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
