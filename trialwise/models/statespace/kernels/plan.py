"""Sequences dealt into groups of lanes."""

import numpy as np

from trialwise.compiler.machine.native import aligned
from trialwise.data import Sequences

ALWAYS_CUT, NEVER_CUT = 8192, 256


class Plan:
    """Where each row of a table lies among groups of `width` lanes.

    A sequence that would leave most lanes idle is cut into one piece a lane and has a group to itself.
    """

    def __init__(self, sequences: Sequences, width: int) -> None:
        self.sequences, self.width = sequences, width
        lengths = sequences.lengths
        order = np.argsort(-lengths, kind="stable")
        falling = lengths[order]
        before = np.concatenate([[0], np.cumsum(falling)])
        filled = before[np.minimum(np.arange(len(order)) + width, len(order))] - before[:-1]
        wasteful = (falling >= ALWAYS_CUT) | ((falling >= NEVER_CUT) & (2 * filled < width * falling))
        cut = 0 if width == 1 else int(np.argmin(np.append(wasteful, False)))
        whole = np.append(order[cut:], np.full(-(len(order) - cut) % width, -1)).reshape(-1, width)
        owner = np.concatenate([np.repeat(order[:cut, None], width, axis=1), whole])
        is_cut = np.arange(len(owner)) < cut
        steps = np.where(is_cut, -(-lengths[owner[:, 0]] // width), lengths[owner[:, 0]])
        skipped = np.outer(steps * is_cut, np.arange(width))
        self.owner = np.where(owner < 0, owner[:, :1], owner)  # an idle lane borrows a sequence's parameters
        self.groups = np.column_stack([np.cumsum(steps) - steps, steps, is_cut])
        self.longest, self.has_cuts = int(steps.max()), cut > 0
        self.remaining = np.where(owner < 0, 0.0, lengths[owner] - skipped)
        self.in_order = bool((sequences.rows == np.arange(len(sequences.rows))).all())
        self.fresh = (skipped == 0).astype(float)
        self.first = sequences.starts[self.owner] + skipped
        group = np.repeat(np.arange(len(steps)), steps)
        step = (np.arange(len(group)) - self.groups[group, 0])[:, None]
        self.live = step < self.remaining[group]
        self.rows = sequences.rows[np.where(self.live, self.first[group] + step, sequences.starts[self.owner[group]])]

    def in_lanes(self, values: np.ndarray, index: np.ndarray) -> np.ndarray:
        """From (repeats, places, columns) to (repeats, len(index), columns, lanes)."""
        packed = aligned((len(values), len(index), values.shape[2], self.width))
        packed[...] = values[:, index].swapaxes(2, 3)
        return packed

    def data(self, by_row: np.ndarray) -> np.ndarray:
        """Columns of the table in lanes, with NaN past the end of a sequence."""
        packed = self.in_lanes(by_row[None], self.rows)
        packed[0].swapaxes(1, 2)[~self.live] = np.nan
        return packed
