"""A step's summed output and its gradient, compiled and laid over many sequences at once.

Sequences of like length form a group, one a lane. Everything that changes from step to step is stored in tiles of
TILE numbers: one step of 16 sequences, two steps of 8, or 16 steps of one.
"""

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.likelihood import SIGNATURE, Likelihood, slots_for
from trialwise.compiler.loops.differentiation import PRESENT, Loop, Plan, plan_gradient
from trialwise.compiler.loops.memory import Banks
from trialwise.compiler.loops.packing import Packing
from trialwise.compiler.machine.lanes import INDEX, Lanes
from trialwise.compiler.machine.linking import function_address
from trialwise.compiler.machine.native import Arguments, aligned
from trialwise.compiler.step import Memory, Step
from trialwise.data import Sequences

TILE = 16
# The measured cost of one step of a group, by its number of lanes.
COSTS = {1: 0.55, 8: 1.0, 16: 1.75}
# A running product goes into the total when a lane leaves this range, well before it could overflow.
SMALLEST, LARGEST = 1e-60, 1e60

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


def _quickest_width(lengths: np.ndarray) -> int:
    falling = np.sort(lengths)[::-1]

    def cost(width: int) -> float:
        steps_in_tile = TILE // width
        tiles = np.ceil(falling[::width] / steps_in_tile).sum()  # a group is as long as its first sequence
        return COSTS[width] * tiles * steps_in_tile

    return min(COSTS, key=cost)


def _tiled(columns: Iterable[np.ndarray], into: np.ndarray) -> np.ndarray:
    """Fill (tiles, columns, TILE) from columns of shape (steps, lanes)."""
    for position, column in enumerate(columns):
        into[:, position] = column.reshape(-1, TILE)
    return into


class Gradient:
    """The sum of a step's one output over each sequence."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.inputs = step.inputs()
        self._compiled: dict[tuple[_Inputs, int], tuple[int, int]] = {}

    def _compile(self, inputs: _Inputs, width: int) -> tuple[int, int]:
        """The function, and the length of its tape for one step."""
        if (inputs, width) not in self._compiled:
            changing = *inputs.by_trial, *inputs.codes, *inputs.floats
            plan = plan_gradient(self.step, (*inputs.by_sequence, *inputs.by_trial), changing, split=width == 1)
            identity = "gradient", self.step.identity(), inputs, width
            function = function_address(
                identity, lambda name: _Emitter(name, plan, inputs, self.step.memory, width).emit()
            )
            self._compiled[inputs, width] = function, len(plan.tape)
        return self._compiled[inputs, width]

    def bind(
        self, sequences: Sequences, data: Mapping[str, Any], free: Sequence[str], per_trial: Collection[str]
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
        width = _quickest_width(sequences.lengths)
        function, tape_length = self._compile(inputs, width)

        packing = Packing(sequences, width, whole_steps=TILE // width)
        tile_counts = packing.steps * width // TILE
        tiles_before = packing.steps_before * width // TILE
        all_tiles = int(tile_counts.sum())

        def column(name: str) -> np.ndarray:
            return packing.present if name == PRESENT else used[name][packing.rows]

        codes = _tiled(map(column, inputs.codes), np.empty((all_tiles, len(inputs.codes), TILE), np.int8))
        floats = _tiled(map(column, inputs.floats), aligned((all_tiles, len(inputs.floats), TILE)))
        constants = np.array([used[name] for name in inputs.constants], dtype=float)

        slots = slots_for(inputs.by_sequence, packing.first_rows, first=0)
        after_sequences = len(inputs.by_sequence) * packing.first_rows.size
        slots |= slots_for(inputs.by_trial, packing.rows.reshape(-1, TILE), first=after_sequences)

        def parts(threads: int) -> list[Arguments]:
            """Runs of groups, with about as many tiles in each."""
            firsts = np.searchsorted(tiles_before, np.arange(threads) * all_tiles / threads)
            edges = np.unique([*firsts, len(tile_counts)])
            shares = [np.array([first, end - first, tiles_before[first]]) for first, end in itertools.pairwise(edges)]
            return [Arguments(tile_counts, codes, floats, constants, share) for share in shares]

        return Likelihood(
            function,
            parts(1)[0],
            {name: slots[name] for name in free},
            total_rows=packing.first_rows.ravel(),
            scratch=(self.step.memory.length + int(tile_counts.max()) * tape_length) * TILE,
            parts=parts,
        )


Known = dict[Expr, Any]


class _Emitter:
    """A position is a tile and an offset in it. `group`, `tiles` and `first` describe the group being emitted."""

    def __init__(self, name: str, plan: Plan, inputs: _Inputs, memory: Memory, width: int) -> None:
        self.plan = plan
        self.memory = memory
        self.inputs = inputs
        self.code = code = Lanes(name, len(SIGNATURE.args), width)
        self.values, self.gradient, self.totals, self.arguments, self.scratch = code.function.args
        # The tape follows the memory, which each loop in turn uses for its own banks.
        self.tape = code.builder.gep(self.scratch, [INDEX(8 * memory.length * TILE)])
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
        with code.loop(groups) as count:
            self.group = builder.add(first_group, count)
            self.tiles = code.load(tile_counts, self.group, INDEX)
            self.first = builder.load(tiles_done)
            for loop in self.plan.loops:
                self._loop(loop, code.with_width(TILE) if loop.order == "any" else code)
            self._add_gradient_through_start()
            builder.store(builder.add(self.first, self.tiles), tiles_done)
        return code.finish()

    def _add_gradient_through_start(self) -> None:
        code = self.code
        known = self._inputs(code, INDEX(0), 0) | self._loaded(self.state)
        for node, place in [*self._sequence_places(), *self._trial_places(INDEX(0), 0)]:
            (derivative,) = code.evaluate([self.plan.derivatives.through_start[node]], known)
            code.store(code.builder.fadd(code.load(self.gradient, place), derivative), self.gradient, place)

    def _loaded(self, variables: Known) -> Known:
        return {node: self.code.builder.load(variable) for node, variable in variables.items()}

    def _places(self, items: Sequence[Any], tile: Any, offset: Any, size: int = TILE) -> list[tuple[Expr, Any]]:
        """Where each name or node lies in an array of shape (tiles, items, size)."""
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
        return known | {node: code.tiled(self.code.load(self.values, place)) for node, place in self._sequence_places()}

    def _inputs(self, code: Lanes, tile: Any, offset: Any, steady: Known | None = None) -> Known:
        places = functools.partial(self._places, tile=code.index(self.first, tile), offset=offset)
        return (
            (self._steady(code) if steady is None else steady)
            | {node: code.load(self.values, place) for node, place in self._trial_places(tile, offset)}
            | {node: code.load_bytes(self.codes, place) for node, place in places(self.inputs.codes)}
            | {node: code.load(self.floats, place) for node, place in places(self.inputs.floats)}
        )

    def _loop(self, loop: Loop, code: Lanes) -> None:
        builder = code.builder
        steady = self._steady(code)
        per_tile = INDEX(TILE // code.width)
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
                for node, place in self._trial_places(tile, offset):
                    code.store(code.evaluate([self.plan.derivatives.of_step[node]], known)[0], self.gradient, place)
                sums.add(known)
        self.state |= state
        if sums:
            sums.take_log()
            code.store(self.code.folded(builder.load(sums.total)), self.totals, (self.group, self.code.width))
            for node, place in self._sequence_places():
                code.store(self.code.folded(builder.load(sums.derivatives[node])), self.gradient, place)


class _Sums:
    """The running total, and the derivatives of the parameters that a sequence has one of."""

    def __init__(self, code: Lanes, plan: Plan, inputs: _Inputs) -> None:
        self.code = code
        self.plan = plan
        self.total = code.variable(code.constant(0.0))
        self.product = code.variable(code.constant(1.0))
        self.derivatives = {ex.symbol(name): code.variable(code.constant(0.0)) for name in inputs.by_sequence}

    def _increase(self, variable: Any, value: Any) -> None:
        builder = self.code.builder
        builder.store(builder.fadd(builder.load(variable), value, flags=("contract",)), variable)

    def add(self, known: Known) -> None:
        code, builder = self.code, self.code.builder
        self._increase(self.total, code.evaluate([self.plan.plain], known)[0])
        for node, variable in self.derivatives.items():
            self._increase(variable, code.evaluate([self.plan.derivatives.of_step[node]], known)[0])
        grown = builder.fmul(builder.load(self.product), code.evaluate([self.plan.factor], known)[0])
        builder.store(grown, self.product)
        with builder.if_then(code.any_outside(grown, SMALLEST, LARGEST), likely=False):
            self.take_log()

    def take_log(self) -> None:
        builder = self.code.builder
        self._increase(self.total, builder.fneg(self.code.log(builder.load(self.product))))
        builder.store(self.code.constant(1.0), self.product)
