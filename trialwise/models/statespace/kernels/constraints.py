"""From independent scalars to probabilities and covariances, and gradients back.

The gradient of a probability is always taken with respect to its log: it is an expected count.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trialwise.compiler.likelihood import Likelihood, Slots, slots_for
from trialwise.models.statespace.kernels.passes import GRADIENT, STEPS, TOTALS, VALUES, Program, integers_at
from trialwise.models.statespace.kernels.vectors import array, kernel, like, matrix, maximum, sqrt, where, wide

PLAIN, SIMPLEX, COVARIANCE = range(3)
# Where an entry comes from.
_CONSTANT, _BY_SEQUENCE, _BY_STEP = range(3)


class _Settings(NamedTuple):
    """Of the pass. The gradient of what is in a slot is in the next."""

    raw: int  # slot: one step's scalars, each in its entry's place
    natural: int  # slot: the array
    work: int  # slot: a Cholesky factor and its gradient
    backward: bool
    kind: int
    size: int
    inner: int
    sources: np.ndarray  # for each entry
    columns: np.ndarray  # for each entry, its position among the scalars of its source
    constants: int  # slot
    by_sequence: int  # slot
    by_step: int  # slot


# Compiled code has them by position.
_RAW, _NATURAL, _WORK, _BACKWARD, _KIND, _SIZE, _INNER, _SOURCES, _COLUMNS = range(9)
_CONSTANTS, _SEQUENCE_VALUES, _STEP_VALUES = range(9, len(_Settings._fields))


@kernel
def _normalise(raw: Any, natural: Any, sources: Any, size: int) -> None:
    """Free entries are weights, which share what the fixed probabilities leave."""
    weight = 0.0
    left = 1.0
    for i in range(size):
        if sources[i] == _CONSTANT:
            left -= raw[i]
        else:
            weight += raw[i]
    share = left / weight
    for i in range(size):
        natural[i] = raw[i] if sources[i] == _CONSTANT else raw[i] * share


@kernel
def _through_normalising(raw: Any, gradient: Any, sources: Any, size: int) -> None:
    """From the gradient by log probabilities to that by the weights, in place."""
    weight = 0.0
    count = 0.0
    for i in range(size):
        if sources[i] != _CONSTANT:
            weight += raw[i]
            count += gradient[i]
    share = count / weight
    for i in range(size):
        gradient[i] = gradient[i] / raw[i] - share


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
            within_rounding = rest > -1e-9 * raw[i, i] * raw[i, i]
            rest = where(within_rounding, maximum(rest, 0.0), rest)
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
def _through_factor(raw: Any, gradient: Any, factor: Any, factor_gradient: Any, sources: Any, size: int) -> None:
    """From the gradient by a covariance to that by its scalars, in place: `_covariance` and `_factor` in reverse."""
    for i in range(size):
        for k in range(i + 1):
            total = 0.0
            for j in range(k, size):
                total += (gradient[i, j] + gradient[j, i]) * factor[j, k]
            factor_gradient[i, k] = total
    for i in range(size - 1, -1, -1):
        rest = factor[i, i] * factor[i, i]
        rest_gradient = where(rest > 0.0, 0.5 * factor_gradient[i, i] / factor[i, i], 0.0)
        for j in range(i - 1, -1, -1):
            rest += factor[i, j] * factor[i, j]
            entry_gradient = factor_gradient[i, j] - 2.0 * rest_gradient * factor[i, j]
            if sources[i * size + j] == _CONSTANT:
                excess_gradient = where(factor[j, j] > 0.0, entry_gradient / factor[j, j], 0.0)
                factor_gradient[j, j] -= excess_gradient * factor[i, j]
                for k in range(j):
                    factor_gradient[i, k] -= excess_gradient * factor[j, k]
                    factor_gradient[j, k] -= excess_gradient * factor[i, k]
            else:
                gradient[i, j] = entry_gradient * sqrt(rest)
                rest_gradient += where(rest > 0.0, 0.5 * entry_gradient * factor[i, j] / rest, 0.0)
        gradient[i, i] = 2.0 * rest_gradient * raw[i, i]


@kernel
def _gather(job: Any, settings: Any, raw: Any, t: int) -> None:
    """Put each scalar of step t in its entry's place."""
    sources, columns = integers_at(settings[_SOURCES]), integers_at(settings[_COLUMNS])
    constants = array(job, settings[_CONSTANTS])
    by_sequence = like(raw, array(job, settings[_SEQUENCE_VALUES]))
    by_step = like(raw, array(job, settings[_STEP_VALUES]))
    for at in range(settings[_SIZE]):
        if sources[at] == _CONSTANT:
            raw[at] = constants[at]
        elif sources[at] == _BY_STEP:
            raw[at] = by_step[t, columns[at]]
        else:
            raw[at] = by_sequence[columns[at]]


@kernel
def _scatter(job: Any, settings: Any, gradient: Any, t: int) -> None:
    """Hand each entry's gradient on step t to its scalar. That of a sequence's scalar is a sum over the steps."""
    sources, columns = integers_at(settings[_SOURCES]), integers_at(settings[_COLUMNS])
    by_sequence = like(gradient, array(job, settings[_SEQUENCE_VALUES] + 1))
    by_step = like(gradient, array(job, settings[_STEP_VALUES] + 1))
    for at in range(settings[_SIZE]):
        if sources[at] == _BY_STEP:
            by_step[t, columns[at]] = gradient[t, at]
        elif sources[at] == _BY_SEQUENCE:
            by_sequence[columns[at]] = by_sequence[columns[at]] + gradient[t, at] if t else gradient[t, at]


@kernel
def _piece(cells: Any, t: int, at: int, side: int) -> Any:
    """Step t's entries from `at` on, in rows of `side`."""
    return matrix(matrix(cells, t, 1), at, side)


@kernel
def _constrain(job: Any, settings: Any, raw: Any) -> None:
    """Fill one array from the flat values or, going backward, hand its gradient to theirs."""
    natural = like(raw, array(job, settings[_NATURAL]))
    gradient = like(raw, array(job, settings[_NATURAL] + 1))
    work = like(raw, array(job, settings[_WORK]))
    backward = settings[_BACKWARD]
    size, inner = settings[_SIZE], settings[_INNER]
    for t in range(job[STEPS] if natural.stride else 1):
        _gather(job, settings, raw, t)
        if settings[_KIND] == SIMPLEX:
            for at in range(0, size, inner):
                weights = _piece(raw, 0, at, 1)
                sources = integers_at(settings[_SOURCES] + 8 * at)
                if backward:
                    _through_normalising(weights, _piece(gradient, t, at, 1), sources, inner)
                else:
                    _normalise(weights, _piece(natural, t, at, 1), sources, inner)
        elif settings[_KIND] == COVARIANCE:
            factor, factor_gradient = matrix(work, 0, inner), matrix(work, 1, inner)
            for at in range(0, size, inner * inner):
                scalars = _piece(raw, 0, at, inner)
                sources = integers_at(settings[_SOURCES] + 8 * at)
                _factor(scalars, factor, sources, inner)
                if backward:
                    _through_factor(scalars, _piece(gradient, t, at, inner), factor, factor_gradient, sources, inner)
                else:
                    _covariance(_piece(natural, t, at, inner), factor, inner)
        elif not backward:
            for at in range(size):
                natural[t, at] = raw[at]
        if backward:
            _scatter(job, settings, gradient, t)
        else:
            for at in range(size):
                gradient[t, at] = 0.0  # later passes add to it


def _constrain_wide(job: Any, settings: Any) -> None:
    _constrain(job, settings, wide(array(job, settings[_RAW])))


def _constrain_narrow(job: Any, settings: Any) -> None:
    _constrain(job, settings, array(job, settings[_RAW]))


@dataclass(frozen=True)
class Constraint:
    """How an array, flattened, comes from scalars: each entry has the name of a free one, or else a constant."""

    kind: int
    inner: int  # the length of a row of probabilities, or the side of a covariance
    names: list[str]
    constants: np.ndarray

    def settings(
        self, program: Program, sources: np.ndarray, natural: int, by_sequence: int, by_step: int
    ) -> _Settings:
        size = len(self.names)
        columns = np.where(sources == _BY_STEP, np.cumsum(sources == _BY_STEP), np.cumsum(sources == _BY_SEQUENCE)) - 1
        return _Settings(
            raw=program.region(size, rows=1),
            natural=natural,
            work=program.region(self.inner**2 if self.kind == COVARIANCE else 1, rows=2),
            backward=False,
            kind=self.kind,
            size=size,
            inner=self.inner,
            sources=sources,
            columns=columns,
            constants=program.table(self.constants[None, None], "all"),
            by_sequence=by_sequence,
            by_step=by_step,
        )

    def apply(self, free: np.ndarray) -> np.ndarray:
        """From free scalars of shape (count, free) to entries of shape (count, size)."""
        program = Program.bare(len(free))
        result = np.empty((1, len(free), len(self.names)))
        slot = program.table(result, "step")
        values = program.table(free[None], "step")
        program.region(len(self.names), slot=slot + 1, varying=False)
        sources = np.array([_BY_STEP if name else _CONSTANT for name in self.names])
        program.add(_constrain_narrow, *self.settings(program, sources, slot, values, values))
        program.run()
        return result[0]


class FreeValues:
    """Turns a program into a `Likelihood` of free scalars: `add` each array, add the passes, and `finish`."""

    def __init__(self, program: Program, per_trial: Collection[str]) -> None:
        self.program = program
        self.per_trial = per_trial
        self.slots: dict[str, Slots] = {}
        self.size = 0
        self.backward_passes: list[_Settings] = []
        self.function = _constrain_wide if program.width > 1 else _constrain_narrow

    def _reserve(self, names: list[str], rows: np.ndarray, by: str) -> int:
        """Give these scalars places among the flat values. Returns their slot."""
        self.slots |= slots_for(names, rows, first=self.size)
        floats = len(names) * self.program.width
        slot = self.program.place(VALUES, 8 * self.size, floats, by)
        self.program.place(GRADIENT, 8 * self.size, floats, by, slot + 1)
        self.size += len(names) * rows.size
        return slot

    def add(self, constraint: Constraint) -> int:
        """The slot of the array; its gradient is in the next."""
        program = self.program
        names = constraint.names
        changing = [name for name in names if name in self.per_trial]
        steady = [name for name in names if name and name not in self.per_trial]
        by_sequence = self._reserve(steady, program.packing.first_rows, "group")
        by_step = self._reserve(changing, program.packing.rows, "step")
        slot = program.region(len(names), varying=bool(changing))
        program.region(len(names), slot=slot + 1, varying=bool(changing))
        sources = np.array([self._source(name) for name in names])
        settings = constraint.settings(program, sources, slot, by_sequence, by_step)
        program.add(self.function, *settings)
        if steady or changing:
            self.backward_passes.append(settings._replace(backward=True))
        return slot

    def _source(self, name: str) -> int:
        if not name:
            return _CONSTANT
        return _BY_STEP if name in self.per_trial else _BY_SEQUENCE

    def finish(self) -> Likelihood:
        program = self.program
        for settings in self.backward_passes:
            program.add(self.function, *settings)
        program.add_totals(program.place(TOTALS, 0, program.width, "group"))
        return program.likelihood(self.slots, program.packing.first_rows.ravel())
