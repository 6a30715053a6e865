"""Some sequences of a table side by side in the lanes, for several draws."""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialwise.compiler.loops.forward import Forward
from trialwise.models.trial.signalled import HAS_SIGNAL
from trialwise.models.trial.wiring import SCORED
from trialwise.parameters.declarations import Draws

CHUNK = 2**19  # rows × lanes computed at a time


@dataclass(frozen=True)
class Batch:
    """Lanes run over sequences, then draws, then copies of a draw. Past its end a sequence repeats a row, unscored."""

    rows: np.ndarray  # (steps, sequences)
    present: np.ndarray
    data: Mapping[str, Any]
    draws: Draws
    copies: int

    @property
    def lanes(self) -> int:
        return self.rows.shape[1] * self.draws.count * self.copies

    def windows(self, forward: Forward, steps: int | None = None) -> Iterator[slice]:
        # Outputs that outgrow the cache are slow, and so is fresh memory from the system for each window.
        steps = steps or max(CHUNK // self.lanes // max(len(forward.step.outputs) // 2, 1), 16)
        return (slice(first, min(first + steps, len(self.rows))) for first in range(0, len(self.rows), steps))

    def spread(self, array: np.ndarray) -> np.ndarray:
        """From (steps or 1, sequences or 1, draws or 1) to (steps or 1, lanes or 1)."""
        if array.shape[1:] == (1, 1):
            return array[:, 0]
        shape = len(array), self.rows.shape[1], self.draws.count, self.copies
        return np.broadcast_to(array[..., None], shape).reshape(len(array), -1)

    @functools.cached_property
    def _steady(self) -> dict[str, np.ndarray]:
        values = {name: self.spread(value[None])[0] for name, value in self.draws.at(self.rows[0]).items()}
        numbers = np.arange(self.draws.count * self.copies, dtype=float)
        return values | {"lane number": np.tile(numbers, self.rows.shape[1])}

    def inputs(self, names: Collection[str], window: slice) -> dict[str, Any]:
        rows, values = self.rows[window], dict(self._steady)
        if self.draws.per_trial & {*names}:
            for name, value in self.draws.at(rows.ravel()).items():
                if name in self.draws.per_trial:
                    values[name] = self.spread(value.reshape(*rows.shape, -1) if len(value) > 1 else value[None])
        for name in names:
            if name not in values and name in self.data:
                value = self.data[name]
                if np.ndim(value):
                    value = self.spread(
                        (value[rows] & self.present[window] if name in (SCORED, HAS_SIGNAL) else value[rows])[..., None]
                    )
                values[name] = value
        return values

    def run(
        self, forward: Forward, extra: Mapping[str, np.ndarray] | None = None, steps: int | None = None
    ) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
        """The outputs, window by window. `extra` inputs have shape (steps, lanes)."""
        state = None
        for window in self.windows(forward, steps):
            inputs = self.inputs(forward.inputs, window) | {name: each[window] for name, each in (extra or {}).items()}
            outputs, state = forward(inputs, window.stop - window.start, self.lanes, state)
            yield window, outputs

    def run_whole(self, forward: Forward, extra: Mapping[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
        return next(self.run(forward, extra, len(self.rows)))[1]

    def table_rows(self, window: slice) -> np.ndarray:
        return self.rows[window][self.present[window]]

    def by_row(self, array: np.ndarray, window: slice) -> np.ndarray:
        """From (window's steps, lanes) to (table rows, lanes of one sequence)."""
        if self.rows.shape[1] == 1:
            return array
        return array.reshape(len(array), self.rows.shape[1], -1)[self.present[window]]
