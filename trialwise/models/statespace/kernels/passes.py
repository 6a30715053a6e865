"""Programs of compiled passes over sequences. Each pass is compiled on its own, when a program first needs it.

Sequences are dealt into groups, one a lane. A pass sees one group through `job`, a table of the group's
arrays by slot, and takes its own sizes and slots from `settings`.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from trialwise.compiler.likelihood import SIGNATURE, Likelihood, Slots
from trialwise.compiler.loops.packing import Packing
from trialwise.compiler.machine.native import Arguments, address_of, aligned, call, integers, pointer
from trialwise.data import Sequences
from trialwise.models.statespace.kernels import vectors
from trialwise.models.statespace.kernels.vectors import array, kernel, like, unrolled, where, wide

_INTEGERS = types.CPointer(types.int64)
PASS = types.void(_INTEGERS, _INTEGERS)
# Entries of a job: the group's length, whether it is one sequence cut into lanes, its number, a pass's note, and
# whether a hidden chain's evidence is given as probabilities, not as their logs.
STEPS, CUT, GROUP, NOTE, AS_PROBABILITIES = range(5)
# Slots that every program has. REMAINING counts the steps from the top of a lane to the end of its sequence.
DATA, REMAINING, FRESH, POINTWISE, FIRST_SLOT = range(3, 8)
_NAMED_SLOTS = 64
# What an array's address counts from.
ABSOLUTE, SCRATCH, VALUES, GRADIENT, TOTALS = range(5)
# The arrays behind a program's `arguments`, and the columns of its table of places: a slot, then a `Place`.
_SIZES, _GROUPS, _PLACES, _CODE = range(4)
_SLOT, _ORIGIN, _ADDRESS, _A_REPEAT, _A_GROUP, _A_STEP, _STRIDE = range(7)


class Place(NamedTuple):
    """Where an array lies, and how far its start moves with each repeat, group and step of earlier groups."""

    origin: int
    address: int
    bytes_a_repeat: int
    bytes_a_group: int
    bytes_a_step: int
    stride: int  # floats from one step's row to the next; zero if one row serves all


@functools.cache
def compiled(function: Callable[..., None]) -> int:
    return address_of(function, SIGNATURE if function is _run else PASS)


class Program:
    """Arrays and passes, to be run on every group of a packing, `repeats` times with different parameters."""

    def __init__(self, packing: Packing, data: np.ndarray, repeats: int = 1) -> None:
        self.packing = packing
        self.repeats = repeats
        self.width = packing.width
        self.longest = int(packing.steps.max())
        self.places: dict[int, Place] = {}
        self.passes: list[tuple[int, list[int]]] = []
        self.gradient_passes = slice(0)  # those that the totals do not need
        self.kept: list[np.ndarray] = []
        self.shared: list[np.ndarray] = []
        self.outputs: dict[int, np.ndarray] = {}
        self.built: Likelihood | None = None  # once it has run
        self.totals: np.ndarray | None = None
        self.scratch, self.next_slot = 0, _NAMED_SLOTS
        self.table(data, "step", DATA)
        self.table(packing.remaining[None].astype(float), "group", REMAINING)
        self.table((packing.skipped == 0)[None].astype(float), "group", FRESH)
        self.region(1, slot=POINTWISE)

    @classmethod
    def bare(cls, steps: int, repeats: int = 1) -> "Program":
        """For a pass that works on plain arrays, with no table."""
        return cls(Packing(Sequences.of_lengths(np.array([steps])), 1), np.zeros((1, 1, 1)), repeats)

    def place(self, origin: int, address: int, floats: int, by: str, slot: int = 0, repeat: int = 0) -> int:
        """Rows of `floats` at an address: one row in all, or one a "group" or "step". Returns their slot.

        The next slot is left free, for a gradient.
        """
        if not slot:
            slot, self.next_slot = self.next_slot, self.next_slot + 2
        self.places[slot] = Place(
            origin,
            address,
            bytes_a_repeat=repeat,
            bytes_a_group=8 * floats if by == "group" else 0,
            bytes_a_step=8 * floats if by == "step" else 0,
            stride=floats if by in ("step", "work") else 0,
        )
        return slot

    def address(self, values: np.ndarray) -> int:
        self.kept.append(values := np.ascontiguousarray(values))
        return values.ctypes.data

    def table(self, packed: np.ndarray, by: str, slot: int = 0) -> int:
        """An array of shape (repeats or 1, rows, ...)."""
        repeats, rows = packed.shape[:2]
        repeat = packed.nbytes // repeats * (repeats > 1)
        return self.place(ABSOLUTE, self.address(packed), packed.size // (repeats * rows), by, slot, repeat)

    def parameter(self, values: np.ndarray) -> int:
        """Values of shape (repeats or 1, places, ...), with one place in all, a table row or a sequence."""
        packing, values = self.packing, values.reshape(*values.shape[:2], -1)
        if values.shape[1] == 1:
            self.shared.append(packed := aligned((*values.shape, self.width)))
            packed[...] = values[..., None]
            return self.table(packed, "all")
        if values.shape[1] == len(packing.sequences.rows):
            return self.table(packing.in_lanes(values, packing.rows), "step")
        return self.table(packing.in_lanes(values, packing.owner), "group")

    def region(self, columns: int, rows: int | None = None, slot: int = 0, varying: bool = True) -> int:
        """Working memory: by default a row for each step, and one before the first. If not `varying`, one for all."""
        floats = columns * self.width
        spare = floats * (rows is None and varying)
        slot = self.place(SCRATCH, 8 * (self.scratch + spare), floats, "work" if varying else "all", slot)
        self.scratch += -(-(spare + floats * ((rows or self.longest) if varying else 1)) // 8) * 8
        return slot

    def varies(self, slot: int) -> bool:
        return self.places[slot].stride > 0

    def alias(self, slot: int, other: int) -> None:
        """Let a pass find a parameter, and its gradient if it has one, in slots of its own choosing."""
        for shift in (0, 1):
            if other + shift in self.places:
                self.places[slot + shift] = self.places[other + shift]

    def add(self, function: Callable[..., None], *settings: Any) -> None:
        """Append a pass. An array among its settings arrives as its address."""
        numbers = [self.address(each) if isinstance(each, np.ndarray) else each for each in settings]
        self.passes.append((compiled(function), numbers))

    def begin_gradient(self) -> None:
        """The passes from here on serve only the gradient, but for the last, which sums POINTWISE."""
        self.gradient_passes = slice(len(self.passes), -1)

    def clear(self, slot: int, columns: int) -> None:
        self.add(_clear, slot, columns * self.width)

    def output(self, slot: int, columns: int | np.ndarray, whole: bool = False) -> np.ndarray:
        """An array of shape (repeats, table rows, columns) that `run` fills from a slot, as it stands now."""
        taken = np.arange(columns) if isinstance(columns, int) else columns.ravel()
        packing = self.packing
        result = np.empty((self.repeats, len(packing.sequences.rows), len(taken)), np.int64 if whole else np.float64)
        target = self.place(ABSOLUTE, result.ctypes.data, 0, "all", repeat=result.nbytes // self.repeats)
        self.outputs[target] = result
        where_to = taken, packing.lane_starts, packing.sequences.rows, packing.in_order
        self.add(_collect_integers if whole else _collect_floats, slot, target, len(taken), self.width, *where_to)
        return result

    def again(self, parameters: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Get ready for another run, with other values of the parameters that hold everywhere. Returns new outputs."""
        for packed, values in zip(self.shared, parameters, strict=True):
            packed[...] = values.reshape(1, 1, -1, 1)
        self.outputs = {slot: np.empty_like(old) for slot, old in self.outputs.items()}
        assert self.built
        places = self.built.arguments.arrays[_PLACES].reshape(len(self.places), -1)
        for slot, new in self.outputs.items():
            places[list(self.places).index(slot), _ADDRESS] = new.ctypes.data
        return list(self.outputs.values())

    def add_totals(self, slot: int) -> None:
        self.add(_total_wide if self.width > 1 else _total_narrow, slot)

    def total(self) -> float:
        """Run, and return the sum of POINTWISE over all repeats and sequences."""
        if self.totals is None:
            self.totals = np.empty((self.repeats, len(self.packing.steps), self.width))
            self.add_totals(self.table(self.totals, "group"))
        self.run()
        return float(self.totals.sum())

    def likelihood(self, slots: dict[str, Slots], total_rows: np.ndarray) -> Likelihood:
        """The program as one compiled function."""
        for_totals = self.passes.copy()
        del for_totals[self.gradient_passes]
        without_gradient = functools.partial(self._likelihood, for_totals, slots, total_rows)
        return dataclasses.replace(self._likelihood(self.passes, slots, total_rows), without_gradient=without_gradient)

    def _likelihood(
        self, passes: list[tuple[int, list[int]]], slots: dict[str, Slots], total_rows: np.ndarray
    ) -> Likelihood:
        places = np.array([each for slot, place in self.places.items() for each in (slot, *place)], np.int64)
        code = [each for function, settings in passes for each in (function, len(settings), *settings)]
        sizes = np.array([self.repeats, self.scratch], np.int64)
        groups = np.column_stack([self.packing.steps_before, self.packing.steps, self.packing.is_cut])
        arguments = Arguments(sizes, groups, places, np.array(code, np.int64))
        arguments.arrays += self.kept
        return Likelihood(compiled(_run), arguments, slots, total_rows, self.scratch + 2 * self.next_slot)

    def run(self) -> None:
        self.built = self.built or self._likelihood(self.passes, {}, np.empty(0))
        self.built(np.empty(0))


@kernel
def integers_at(address: int) -> Any:
    return pointer(address, np.int64)


def _run(values: Any, gradient: Any, totals: Any, arguments: Any, scratch: Any) -> None:
    repeats, working_floats = integers(arguments, _SIZES)
    groups = integers(arguments, _GROUPS).reshape(-1, 3)
    places = integers(arguments, _PLACES).reshape(-1, _STRIDE + 1)
    code = integers(arguments, _CODE)  # for each pass: its address, how many settings it has, and those
    address = vectors.address
    origins = (0, address(scratch), address(values), address(gradient), address(totals))
    job = integers_at(origins[SCRATCH] + 8 * working_floats)
    for repeat in range(repeats):
        for group in range(len(groups)):
            steps_before, job[STEPS], job[CUT] = groups[group, 0], groups[group, 1], groups[group, 2]
            job[GROUP] = group
            job[AS_PROBABILITIES] = False
            for at in range(len(places)):
                moved = repeat * places[at, _A_REPEAT] + group * places[at, _A_GROUP]
                moved += steps_before * places[at, _A_STEP]
                entry = 2 * places[at, _SLOT]
                job[entry] = origins[places[at, _ORIGIN]] + places[at, _ADDRESS] + moved
                job[entry + 1] = places[at, _STRIDE]
            at = 0
            while at < len(code):
                function, count = code[at], code[at + 1]
                call(function, (address(job), arguments[2 * _CODE] + 8 * (at + 2)))
                at += 2 + count


def _clear(job: Any, settings: Any) -> None:
    cells = array(job, settings[0])
    for at in range(settings[1] * (job[STEPS] if cells.stride else 1)):
        cells[at] = 0.0


@unrolled
def _copy_out(job: Any, settings: Any, target: Any, columns: int, in_order: bool) -> None:
    source, remaining, width = array(job, settings[0]), array(job, REMAINING), settings[3]
    taken, first, rows = integers_at(settings[4]), integers_at(settings[5]), integers_at(settings[6])
    tile = max(256 // (columns * width), 32)
    for top in range(0, job[STEPS], tile):  # in tiles, so that the lanes share what the cache has fetched
        for lane in range(width):
            start, stop = first[job[GROUP] * width + lane], min(top + tile, job[STEPS], int(remaining[lane]))
            for column in range(columns):
                cell = taken[column] * width + lane
                for t in range(top, stop):
                    target[(start + t if in_order else rows[start + t]) * columns + column] = source[t, cell]


@unrolled
def _collect(job: Any, settings: Any, target: Any) -> None:
    if settings[2] == 1 and settings[7]:  # one column of a sorted table is the commonest case, and twice as quick
        _copy_out(job, settings, target, 1, True)
    else:
        _copy_out(job, settings, target, settings[2], False)


def _collect_floats(job: Any, settings: Any) -> None:
    _collect(job, settings, array(job, settings[1]))


def _collect_integers(job: Any, settings: Any) -> None:
    _collect(job, settings, integers_at(job[2 * settings[1]]))


@kernel
def _total(job: Any, totals: Any) -> None:
    pointwise, remaining, total = like(totals, array(job, POINTWISE)), like(totals, array(job, REMAINING))[0], 0.0
    for t in range(job[STEPS]):
        total += where(remaining > t, pointwise[t, 0], 0.0)
    totals[0] = total


def _total_wide(job: Any, settings: Any) -> None:
    _total(job, wide(array(job, settings[0])))


def _total_narrow(job: Any, settings: Any) -> None:
    _total(job, array(job, settings[0]))
