"""A step's summed output and its gradient, compiled and laid over many sequences at once.

Sequences of like length form a group, one a lane. Everything that changes from step to step is stored in tiles of
TILE numbers: one step of 16 sequences, two steps of 8, or 16 steps of one.
"""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.likelihood import Likelihood, Slots
from trialwise.compiler.loops.differentiation import PRESENT, Plan, Stage
from trialwise.compiler.machine.lanes import INDEX, Lanes
from trialwise.compiler.machine.linking import function_address
from trialwise.compiler.machine.native import Arguments, aligned
from trialwise.compiler.step import Step
from trialwise.data import Sequences

TILE = 16
# The measured cost of one step of a group, by its number of lanes.
COSTS = {1: 0.55, 8: 1.0, 16: 1.75}
# A running product goes into the total when a lane leaves this range, well before it could overflow.
SMALLEST, LARGEST = 1e-60, 1e60


@dataclass(frozen=True)
class _Inputs:
    """The names of a step's inputs, by how they arrive."""

    by_sequence: tuple[str, ...]
    by_trial: tuple[str, ...]
    codes: tuple[str, ...]
    floats: tuple[str, ...]
    constants: tuple[str, ...]


def _width(lengths: np.ndarray) -> int:
    return min(COSTS, key=lambda width: COSTS[width] * np.ceil(lengths[::width] * width / TILE).sum() * TILE / width)


class Gradient:
    """The sum of a step's one output over each sequence."""

    def __init__(self, step: Step) -> None:
        self.step, self.inputs = step, step.inputs()
        self._compiled: dict[tuple[_Inputs, int], tuple[int, int]] = {}

    def _compile(self, inputs: _Inputs, width: int) -> tuple[int, int]:
        """The function, and the length of its tape for one step."""
        if (inputs, width) not in self._compiled:
            changing = *inputs.by_trial, *inputs.codes, *inputs.floats
            plan = Plan(self.step, (*inputs.by_sequence, *inputs.by_trial), changing, split=width == 1)
            identity = "gradient", self.step.identity(), inputs, width
            function = function_address(identity, lambda name: _Emitter(name, plan, inputs, width).emit())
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
        longest_first = np.argsort(-sequences.lengths, kind="stable")
        width = _width(sequences.lengths[longest_first])
        function, tape = self._compile(inputs, width)

        # A lane past its sequence's end repeats the last row, masked.
        lanes = np.arange(-(-len(sequences) // width) * width).reshape(-1, width)
        members = longest_first[np.minimum(lanes, len(sequences) - 1)]
        tiles = -(-sequences.lengths[members[:, 0]].astype(np.int64) * width // TILE)
        steps = tiles * (TILE // width)
        group = np.repeat(np.arange(len(steps)), steps)
        time = (np.arange(len(group)) - (np.cumsum(steps) - steps)[group])[:, None]
        lengths = sequences.lengths[members][group]
        rows = sequences.rows[sequences.starts[members][group] + np.minimum(time, lengths - 1)].reshape(-1, TILE)
        present = ((time < lengths) & (lanes < len(sequences))[group]).reshape(-1, TILE)

        def packed(names: Sequence[str], dtype: Any) -> np.ndarray:
            array = (
                aligned((len(rows), len(names), TILE))
                if dtype is float
                else np.empty((len(rows), len(names), TILE), dtype)
            )
            for position, name in enumerate(names):
                array[:, position] = present if name == PRESENT else used[name][rows]
            return array

        slots: dict[str, Slots] = {}
        size = 0
        for names, own in ((inputs.by_sequence, sequences.first_rows[members]), (inputs.by_trial, rows)):
            positions = size + np.arange(own.size * len(names)).reshape(len(own), len(names), own.shape[1])
            slots |= {name: Slots(positions[:, index].ravel(), own.ravel()) for index, name in enumerate(names)}
            size += positions.size
        constants = np.array([used[name] for name in inputs.constants], dtype=float)
        arrays, before = (
            (tiles, packed(inputs.codes, np.int8), packed(inputs.floats, float), constants),
            tiles.cumsum() - tiles,
        )

        def parts(count: int) -> list[Arguments]:
            """Each has a run of the groups: its first, how many, and the tiles before it."""
            edges = np.unique([*np.searchsorted(before, np.arange(count) * tiles.sum() / count), len(tiles)])
            return [Arguments(*arrays, np.array([a, b - a, before[a]])) for a, b in itertools.pairwise(edges)]

        return Likelihood(
            function,
            parts(1)[0],
            {name: slots[name] for name in free},
            total_rows=sequences.first_rows[members].ravel(),
            scratch=int(tiles[0]) * tape * TILE,
            parts=parts,
        )


Known = dict[Expr, Any]


class _Emitter:
    """A position is a tile and an offset in it. `group`, `tiles` and `first` describe the group being emitted."""

    def __init__(self, name: str, plan: Plan, inputs: _Inputs, width: int) -> None:
        self.plan, self.inputs, self.code = plan, inputs, Lanes(name, 5, width)
        self.values, self.gradient, self.totals, table, self.tape = self.code.function.args
        self.lengths, self.codes, self.floats, self.constants = (self.code.array(table, each) for each in range(4))
        self.part = [self.code.load(self.code.array(table, 4), index, INDEX) for index in range(3)]
        self.after_sequences = self.code.index((self.code.load(table, 1, INDEX), len(inputs.by_sequence), width))
        self.state: Known = {}

    def emit(self) -> str:
        code, builder, plan = self.code, self.code.builder, self.plan
        done = code.variable(self.part[2])
        with code.loop(self.part[1]) as count:
            self.group = builder.add(self.part[0], count)
            self.tiles, self.first = code.load(self.lengths, self.group, INDEX), builder.load(done)
            for stage in plan.stages:
                self._stage(stage, code.with_width(TILE) if stage.order == "any" else code)
            known = self._inputs(code, INDEX(0), 0) | {each: builder.load(place) for each, place in self.state.items()}
            for node, place in [*self._sequence_places(), *self._trial_places(INDEX(0), 0)]:
                through_start = code.evaluate([plan.start_slopes[node]], known)[0]
                code.store(builder.fadd(code.load(self.gradient, place), through_start), self.gradient, place)
            builder.store(builder.add(self.first, self.tiles), done)
        return code.finish()

    def _places(self, items: Sequence[Any], tile: Any, offset: Any, size: int = TILE) -> list[tuple[Expr, Any]]:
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

    def _stage(self, stage: Stage, code: Lanes) -> None:
        builder, steady, per_tile = code.builder, self._steady(code), INDEX(TILE // code.width)
        starts = code.evaluate(stage.start.values(), self._inputs(code, INDEX(0), 0, steady))
        state = dict(zip(stage.start, map(code.variable, starts), strict=True))
        sums = _Sums(code, self.plan, self.inputs) if stage is self.plan.stages[-1] else None
        with code.loop(count := builder.mul(self.tiles, per_tile)) as time:
            if stage.order == "backwards":
                time = builder.sub(builder.sub(count, INDEX(1)), time)
            tile, offset = builder.udiv(time, per_tile), code.index((builder.urem(time, per_tile), code.width))
            taped = dict(self._places(self.plan.tape, tile, offset))
            known = self._inputs(code, tile, offset, steady) | {
                each: builder.load(place) for each, place in state.items()
            }
            known |= {node: code.load(self.tape, taped[node]) for node in stage.reads}
            for node in stage.writes:
                code.store(code.evaluate([node], known)[0], self.tape, taped[node])
            for value, each in zip(code.evaluate(stage.following.values(), known), stage.following, strict=True):
                builder.store(value, state[each])
            if sums:
                for node, place in self._trial_places(tile, offset):
                    code.store(code.evaluate([self.plan.slopes[node]], known)[0], self.gradient, place)
                sums.add(known)
        self.state |= state
        if sums:
            sums.take_log()
            code.store(self.code.folded(builder.load(sums.total)), self.totals, (self.group, self.code.width))
            for node, place in self._sequence_places():
                code.store(self.code.folded(builder.load(sums.slopes[node])), self.gradient, place)


class _Sums:
    """The running total, and the slopes of the parameters that a sequence has one of."""

    def __init__(self, code: Lanes, plan: Plan, inputs: _Inputs) -> None:
        self.code, self.plan = code, plan
        self.total, self.product = code.variable(code.constant(0.0)), code.variable(code.constant(1.0))
        self.slopes = {ex.symbol(name): code.variable(code.constant(0.0)) for name in inputs.by_sequence}

    def _increase(self, variable: Any, value: Any) -> None:
        builder = self.code.builder
        builder.store(builder.fadd(builder.load(variable), value, flags=("contract",)), variable)

    def add(self, known: Known) -> None:
        code, builder = self.code, self.code.builder
        for node, variable in [
            (self.plan.plain, self.total),
            *((self.plan.slopes[n], v) for n, v in self.slopes.items()),
        ]:
            self._increase(variable, code.evaluate([node], known)[0])
        grown = builder.fmul(builder.load(self.product), code.evaluate([self.plan.factor], known)[0])
        builder.store(grown, self.product)
        with builder.if_then(code.any_outside(grown, SMALLEST, LARGEST), likely=False):
            self.take_log()

    def take_log(self) -> None:
        builder = self.code.builder
        self._increase(self.total, builder.fneg(self.code.log(builder.load(self.product))))
        builder.store(self.code.constant(1.0), self.product)
