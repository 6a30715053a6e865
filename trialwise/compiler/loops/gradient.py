"""A step's summed output and its gradient, compiled and laid over many sequences at once.

Sequences of like length form a group, one a lane. Everything that changes from step to step is stored in tiles of
16 doubles: one step of 16 sequences, two steps of 8, or 16 steps of one. In single precision a tile holds 32 numbers.
"""

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.likelihood import SIGNATURE, Likelihood, slots_for
from trialwise.compiler.loops.differentiation import PRESENT, Loop, Plan, plan_gradient
from trialwise.compiler.loops.memory import Banks
from trialwise.compiler.loops.packing import Packing
from trialwise.compiler.machine.lanes import FUSE, INDEX, Lanes
from trialwise.compiler.machine.linking import function_address
from trialwise.compiler.machine.native import Arguments, aligned
from trialwise.compiler.machine.precision import DOUBLE, SINGLE, Precision
from trialwise.compiler.step import Memory, Step
from trialwise.data import Sequences

TILE_BYTES = 128
# The measured cost of one step of a group, by its number of lanes.
COSTS = {DOUBLE: {1: 0.55, 8: 1.0, 16: 1.75}, SINGLE: {1: 0.45, 16: 1.0, 32: 1.75}}
MOST_STEPS_IN_A_SUBTOTAL = 64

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


def _tile_size(precision: Precision) -> int:
    return TILE_BYTES // precision.dtype.itemsize


def _quickest_width(lengths: np.ndarray, precision: Precision) -> int:
    falling = np.sort(lengths)[::-1]
    costs = COSTS[precision]

    def cost(width: int) -> float:
        steps_in_tile = _tile_size(precision) // width
        tiles = np.ceil(falling[::width] / steps_in_tile).sum()  # a group is as long as its first sequence
        return costs[width] * tiles * steps_in_tile

    return min(costs, key=cost)


def _tiled(columns: Iterable[np.ndarray], into: np.ndarray) -> np.ndarray:
    """Fill (tiles, columns, tile size) from columns of shape (steps, lanes)."""
    for position, column in enumerate(columns):
        into[:, position] = column.reshape(-1, into.shape[2])
    return into


class Gradient:
    """The sum of a step's one output over each sequence."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.inputs = step.inputs()
        self._compiled: dict[tuple[_Inputs, int, Precision, bool], tuple[int, int]] = {}

    def _compile(self, inputs: _Inputs, width: int, precision: Precision, with_gradient: bool) -> tuple[int, int]:
        """The function, and the length of its tape for one step."""
        key = inputs, width, precision, with_gradient
        if key not in self._compiled:
            parameters = (*inputs.by_sequence, *inputs.by_trial) if with_gradient else ()
            changing = *inputs.by_trial, *inputs.codes, *inputs.floats
            plan = plan_gradient(self.step, parameters, changing, split=width == 1)
            identity = "gradient", self.step.identity(), inputs, width, precision.name, with_gradient
            function = function_address(
                identity, lambda name: _Emitter(name, plan, inputs, self.step.memory, width, precision).emit()
            )
            self._compiled[key] = function, len(plan.tape)
        return self._compiled[key]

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
        width = _quickest_width(sequences.lengths, precision)
        tile_size = _tile_size(precision)

        packing = Packing(sequences, width, whole_steps=tile_size // width)
        tile_counts = packing.steps * width // tile_size
        tiles_before = packing.steps_before * width // tile_size
        all_tiles = int(tile_counts.sum())

        def column(name: str) -> np.ndarray:
            return packing.present if name == PRESENT else used[name][packing.rows]

        codes = _tiled(map(column, inputs.codes), np.empty((all_tiles, len(inputs.codes), tile_size), np.int8))
        floats = aligned((all_tiles, len(inputs.floats), tile_size), precision.dtype)
        with np.errstate(over="ignore"):  # what single precision cannot hold is infinite, and fails the sampler's check
            _tiled(map(column, inputs.floats), floats)
        constants = np.array([used[name] for name in inputs.constants], dtype=float)

        slots = slots_for(inputs.by_sequence, packing.first_rows, first=0)
        after_sequences = len(inputs.by_sequence) * packing.first_rows.size
        slots |= slots_for(inputs.by_trial, packing.rows.reshape(-1, tile_size), first=after_sequences)

        def parts(threads: int) -> list[Arguments]:
            """Runs of groups, with about as many tiles in each."""
            firsts = np.searchsorted(tiles_before, np.arange(threads) * all_tiles / threads)
            edges = np.unique([*firsts, len(tile_counts)])
            shares = [np.array([first, end - first, tiles_before[first]]) for first, end in itertools.pairwise(edges)]
            return [Arguments(tile_counts, codes, floats, constants, share) for share in shares]

        def likelihood(with_gradient: bool) -> Likelihood:
            function, tape_length = self._compile(inputs, width, precision, with_gradient)
            return Likelihood(
                function,
                parts(1)[0],
                {name: slots[name] for name in free},
                total_rows=first_rows,
                scratch=(self.step.memory.length + int(tile_counts.max()) * tape_length) * _tile_size(DOUBLE),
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
        self.tile_size = _tile_size(precision)
        self.code = code = Lanes(name, len(SIGNATURE.args), width, precision)
        self.values, self.gradient, self.totals, self.arguments, self.scratch = code.function.args
        # The tape follows the memory, which each loop in turn uses for its own banks.
        self.tape = code.builder.gep(self.scratch, [INDEX(memory.length * TILE_BYTES)])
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
            for loop in self.plan.loops:
                self._loop(loop, code.with_width(self.tile_size) if loop.order == "any" else code)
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

    def _loop(self, loop: Loop, code: Lanes) -> None:
        builder = code.builder
        steady = self._steady(code)
        per_tile = INDEX(self.tile_size // code.width)
        banks = Banks(code, self.memory, loop.banks(self.memory), self.scratch, offset=0, stride=code.width)
        banks.clear()
        start = {node: value for node, value in loop.start.items() if node not in banks.cells}
        starts = code.evaluate(start.values(), self._inputs(code, INDEX(0), 0, steady))
        state = dict(zip(start, map(code.variable, starts), strict=True))
        sums = _Sums(code, self.plan, self.inputs) if loop is self.plan.loops[-1] else None
        count = builder.mul(self.tiles, per_tile)
        with code.loop(count) as time:
            if loop.order == "backwards":
                time = builder.sub(builder.sub(count, INDEX(1)), time)
            tile = builder.udiv(time, per_tile)
            offset = code.index((builder.urem(time, per_tile), code.width))
            taped = dict(self._places(self.plan.tape, tile, offset))
            known = self._inputs(code, tile, offset, steady) | self._loaded(state)
            slots = banks.places(known)
            known |= banks.load(slots)
            known |= {node: code.load(self.tape, taped[node]) for node in loop.reads}
            for node in loop.writes:
                code.store(code.evaluate([node], known)[0], self.tape, taped[node])
            following = dict(zip(loop.following, code.evaluate(loop.following.values(), known), strict=True))
            for node, variable in state.items():
                builder.store(following[node], variable)
            banks.store(following, slots)
            if sums:
                for node, place in self._differentiated(self._trial_places(tile, offset)):
                    (derivative,) = code.evaluate([self.plan.derivatives.of_step[node]], known)
                    code.store_doubles(derivative, self.gradient, place)
                sums.add(known, time)
        self.state |= state
        if sums:
            sums.add_to_total()
            code.store(self.code.folded(builder.load(sums.total)), self.totals, (self.group, self.code.width))
            for node, place in self._differentiated(self._sequence_places()):
                self.code.store_doubles(self.code.folded(builder.load(sums.derivatives[node])), self.gradient, place)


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
        summed = [node for node in plan.derivatives.of_step if node.detail in inputs.by_sequence]
        self.derivatives = {node: code.variable(code.constant(0.0)) for node in summed}

    def _increase(self, variable: Any, value: Any) -> None:
        builder = self.code.builder
        builder.store(builder.fadd(builder.load(variable), value, flags=FUSE), variable)

    def add(self, known: Known, time: Any) -> None:
        code, builder = self.code, self.code.builder
        self._increase(self.subtotal, code.evaluate([self.plan.plain], known)[0])
        for node, variable in self.derivatives.items():
            self._increase(variable, code.evaluate([self.plan.derivatives.of_step[node]], known)[0])
        grown = builder.fmul(builder.load(self.product), code.evaluate([self.plan.factor], known)[0])
        builder.store(grown, self.product)
        largest = code.precision.largest_product
        is_due = code.any_outside(grown, 1 / largest, largest)
        if code.precision is SINGLE:  # a long subtotal would round away what a step adds
            since_last = builder.urem(time, INDEX(MOST_STEPS_IN_A_SUBTOTAL))
            is_due = builder.or_(is_due, builder.icmp_unsigned("==", since_last, INDEX(0)))
        with builder.if_then(is_due, likely=False):
            self.add_to_total()

    def add_to_total(self) -> None:
        code, builder = self.code, self.code.builder
        gained = builder.fsub(builder.load(self.subtotal), code.log(builder.load(self.product)))
        self._increase(self.total, code.in_double().converted(gained))
        builder.store(code.constant(0.0), self.subtotal)
        builder.store(code.constant(1.0), self.product)
