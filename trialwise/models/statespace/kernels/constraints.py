"""From independent scalars to probabilities and covariances, and gradients back.

The gradient of a probability is always taken with respect to its log: it is an expected count.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trialwise.compiler.likelihood import Likelihood, Slots
from trialwise.models.statespace.kernels.passes import GRADIENT, STEPS, TOTALS, VALUES, Program, integers_at
from trialwise.models.statespace.kernels.vectors import array, kernel, like, matrix, maximum, sqrt, where, wide

PLAIN, SIMPLEX, COVARIANCE = range(3)
_CONSTANT, _BY_SEQUENCE, _BY_STEP = range(3)


@kernel
def _normalise(raw: Any, natural: Any, slope: Any, sources: Any, size: int, backward: bool) -> None:
    """Free entries are weights, which share what the fixed probabilities leave."""
    weight, left, count = 0.0, 1.0, 0.0
    for i in range(size):
        if sources[i] == _CONSTANT:
            left -= raw[i]
        else:
            weight += raw[i]
            if backward:
                count += slope[i]
    share = (count if backward else left) / weight
    for i in range(size):
        if backward:
            slope[i] = slope[i] / raw[i] - share
        elif sources[i] == _CONSTANT:
            natural[i] = raw[i]
        else:
            natural[i] = raw[i] * share


@kernel
def _factor(raw: Any, factor: Any, sources: Any, size: int) -> None:
    """The Cholesky factor, from sds on the diagonal and partial correlations (or fixed covariances) below it."""
    for i in range(size):
        rest = raw[i, i] * raw[i, i]
        for j in range(i):
            if sources[i * size + j] == _CONSTANT:
                excess = raw[i, j]
                for k in range(j):
                    excess -= factor[i, k] * factor[j, k]
                factor[i, j] = where(factor[j, j] == 0.0, 0.0, excess / factor[j, j])
            else:
                factor[i, j] = raw[i, j] * sqrt(rest)
            rest -= factor[i, j] * factor[i, j]
            rest = where(rest > -1e-9 * raw[i, i] * raw[i, i], maximum(rest, 0.0), rest)
        factor[i, i] = sqrt(rest)


@kernel
def _covariance(natural: Any, factor: Any, size: int) -> None:
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(j + 1):
                total += factor[i, k] * factor[j, k]
            natural[i, j] = natural[j, i] = total


@kernel
def _through_factor(raw: Any, slope: Any, factor: Any, pull: Any, sources: Any, size: int) -> None:
    for i in range(size):
        for k in range(i + 1):
            total = 0.0
            for j in range(k, size):
                total += (slope[i, j] + slope[j, i]) * factor[j, k]
            pull[i, k] = total
    for i in range(size - 1, -1, -1):
        rest = factor[i, i] * factor[i, i]
        rest_pull = where(rest > 0.0, 0.5 * pull[i, i] / factor[i, i], 0.0)
        for j in range(i - 1, -1, -1):
            rest += factor[i, j] * factor[i, j]
            entry_pull = pull[i, j] - 2.0 * rest_pull * factor[i, j]
            if sources[i * size + j] == _CONSTANT:
                excess_pull = where(factor[j, j] > 0.0, entry_pull / factor[j, j], 0.0)
                pull[j, j] -= excess_pull * factor[i, j]
                for k in range(j):
                    pull[i, k] -= excess_pull * factor[j, k]
                    pull[j, k] -= excess_pull * factor[i, k]
            else:
                slope[i, j] = entry_pull * sqrt(rest)
                rest_pull += where(rest > 0.0, 0.5 * entry_pull * factor[i, j] / rest, 0.0)
        slope[i, i] = 2.0 * rest_pull * raw[i, i]


@kernel
def _constrain(job: Any, settings: Any, raw: Any) -> None:
    """Fill one array from the flat values or, `backward`, hand its gradient to theirs."""
    natural, slope = like(raw, array(job, settings[1])), like(raw, array(job, settings[1] + 1))
    work, backward, kind, size, inner = (
        like(raw, array(job, settings[2])),
        settings[3],
        settings[4],
        settings[5],
        settings[6],
    )
    sources, columns, constants = settings[7], integers_at(settings[8]), array(job, settings[9])
    by_sequence = like(raw, array(job, settings[10] + backward))
    by_step = like(raw, array(job, settings[11] + backward))
    source = integers_at(sources)
    for t in range(job[STEPS] if natural.stride else 1):
        for at in range(size):
            if source[at] == _CONSTANT:
                raw[at] = constants[at]
            else:
                raw[at] = like(raw, array(job, settings[9 + source[at]]))[t, columns[at]]
        if kind == SIMPLEX:
            for at in range(0, size, inner):
                row, row_slope = matrix(matrix(natural, t, 1), at, 1), matrix(matrix(slope, t, 1), at, 1)
                _normalise(
                    matrix(matrix(raw, 0, 1), at, 1), row, row_slope, integers_at(sources + 8 * at), inner, backward
                )
        elif kind == COVARIANCE:
            for at in range(0, size, inner * inner):
                square, marks = matrix(matrix(raw, 0, 1), at, inner), integers_at(sources + 8 * at)
                factor = matrix(work, 0, inner)
                _factor(square, factor, marks, inner)
                if backward:
                    square_slope = matrix(matrix(slope, t, 1), at, inner)
                    _through_factor(square, square_slope, factor, matrix(work, 1, inner), marks, inner)
                else:
                    _covariance(matrix(matrix(natural, t, 1), at, inner), factor, inner)
        elif not backward:
            for at in range(size):
                natural[t, at] = raw[at]
        for at in range(size):
            if not backward:
                slope[t, at] = 0.0
            elif source[at] == _BY_STEP:
                by_step[t, columns[at]] = slope[t, at]
            elif source[at] == _BY_SEQUENCE:
                by_sequence[columns[at]] = by_sequence[columns[at]] + slope[t, at] if t else slope[t, at]


def _constrain_wide(job: Any, settings: Any) -> None:
    _constrain(job, settings, wide(array(job, settings[0])))


def _constrain_narrow(job: Any, settings: Any) -> None:
    _constrain(job, settings, array(job, settings[0]))


@dataclass(frozen=True)
class Constraint:
    """How an array, flattened, comes from scalars: each entry has the name of a free one, or else a constant."""

    kind: int
    inner: int  # the length of a row of probabilities, or the side of a covariance
    names: list[str]
    constants: np.ndarray

    def _settings(self, program: Program, sources: np.ndarray, slot: int, values: tuple[int, int]) -> list[Any]:
        size = len(self.names)
        columns = np.where(sources == _BY_STEP, np.cumsum(sources == _BY_STEP), np.cumsum(sources == _BY_SEQUENCE)) - 1
        raw, work = program.region(size, 1), program.region(self.inner**2 if self.kind == COVARIANCE else 1, 2)
        constants = program.table(self.constants[None, None], "all")
        return [raw, slot, work, False, self.kind, size, self.inner, sources, columns, constants, *values]

    def apply(self, free: np.ndarray) -> np.ndarray:
        """From free scalars of shape (count, free) to entries of shape (count, size)."""
        program = Program.bare(len(free))
        result = np.empty((1, len(free), len(self.names)))
        slot, values = program.table(result, "step"), program.table(free[None], "step")
        program.region(len(self.names), slot=slot + 1, varying=False)
        sources = np.array([_BY_STEP if name else _CONSTANT for name in self.names])
        program.add(_constrain_narrow, *self._settings(program, sources, slot, (values, values)))
        program.run()
        return result[0]


class FreeValues:
    """Turns a program into a `Likelihood` of free scalars: `add` each array, add the passes, and `finish`."""

    def __init__(self, program: Program, per_trial: Any) -> None:
        self.program, self.per_trial = program, per_trial
        self.slots: dict[str, Slots] = {}
        self.size = 0
        self.returning: list[list[Any]] = []
        self.function = _constrain_wide if program.width > 1 else _constrain_narrow
        self.first_rows = program.plan.sequences.first_rows[program.plan.owner]

    def _reserve(self, names: list[str], rows: np.ndarray, by: str) -> int:
        positions = self.size + np.arange(len(names) * rows.size).reshape(len(rows), len(names), rows.shape[1])
        self.slots |= {name: Slots(positions[:, at].ravel(), rows.ravel()) for at, name in enumerate(names)}
        floats = len(names) * self.program.width
        slot = self.program.place(VALUES, 8 * self.size, floats, by)
        self.program.place(GRADIENT, 8 * self.size, floats, by, slot + 1)
        self.size += positions.size
        return slot

    def add(self, constraint: Constraint) -> int:
        """The slot of the array; its gradient is in the next."""
        program, names = self.program, constraint.names
        sources = np.array(
            [_BY_STEP if name in self.per_trial else _BY_SEQUENCE if name else _CONSTANT for name in names]
        )
        by_sequence, by_step = (
            [names[at] for at in np.flatnonzero(sources == each)] for each in (_BY_SEQUENCE, _BY_STEP)
        )
        values = self._reserve(by_sequence, self.first_rows, "group"), self._reserve(by_step, program.plan.rows, "step")
        slot = program.region(len(names), varying=bool(by_step))
        program.region(len(names), slot=slot + 1, varying=bool(by_step))
        settings = constraint._settings(program, sources, slot, values)
        program.add(self.function, *settings)
        if by_sequence or by_step:
            self.returning.append([*settings[:3], True, *settings[4:]])
        return slot

    def finish(self) -> Likelihood:
        program = self.program
        for settings in self.returning:
            program.add(self.function, *settings)
        program.add_totals(program.place(TOTALS, 0, program.width, "group"))
        return program.likelihood(self.slots, self.first_rows.ravel())
