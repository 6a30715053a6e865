"""Sequences of like length side by side, one a lane."""

from functools import cached_property
from typing import Any

import numpy as np

from trialwise.compiler.machine.native import aligned
from trialwise.data import Sequences

# Lengths from which a sequence is worth cutting: always, or if its group would be more than half idle.
ALWAYS_CUT, NEVER_CUT = 8192, 256


class Packing:
    """Where each row of a table lies among groups of `width` lanes, with the longest sequences first.

    A group's steps are a multiple of `whole_steps`. With `cutting`, a sequence that would leave most lanes idle has a
    group to itself, and is cut into one piece a lane.
    """

    def __init__(self, sequences: Sequences, width: int, whole_steps: int = 1, cutting: bool = False) -> None:
        self.sequences = sequences
        self.width = width
        lengths = sequences.lengths
        longest_first = np.argsort(-lengths, kind="stable")
        cuts = _count_to_cut(lengths[longest_first], width) if cutting and width > 1 else 0
        self.has_cuts = cuts > 0

        # By group and lane. An idle lane borrows the last sequence, and has no steps of its own.
        lanes = np.concatenate([np.repeat(longest_first[:cuts], width), longest_first[cuts:]])
        numbers = np.arange(_round_up(len(lanes), width)).reshape(-1, width)
        is_idle = numbers >= len(lanes)
        self.owner = lanes[np.minimum(numbers, len(lanes) - 1)]
        self.first_rows = sequences.first_rows[self.owner]

        # By group.
        self.is_cut = np.arange(len(self.owner)) < cuts
        longest = lengths[self.owner[:, 0]].astype(np.int64)
        self.steps = _round_up(np.where(self.is_cut, _round_up(longest, width) // width, longest), whole_steps)
        self.steps_before = np.cumsum(self.steps) - self.steps

        # By group and lane: how many steps of the sequence come before the top of the lane, and how many from there on.
        self.skipped = np.outer(self.steps * self.is_cut, np.arange(width))
        self.remaining = np.where(is_idle, 0, lengths[self.owner] - self.skipped)

        # By step and lane, through all groups. Past its end, a sequence repeats its last row.
        def by_step(by_group: np.ndarray) -> np.ndarray:
            return np.repeat(by_group, self.steps, axis=0)

        self.lane_starts = sequences.starts[self.owner] + self.skipped  # among `sequences.rows`
        lane_ends = sequences.starts[self.owner + 1] - 1
        step = (np.arange(self.steps.sum()) - by_step(self.steps_before))[:, None]
        self.present = step < by_step(self.remaining)
        self.rows = sequences.rows[np.minimum(by_step(self.lane_starts) + step, by_step(lane_ends))]

    @cached_property
    def in_order(self) -> bool:
        """Whether the table has the sequences one after another."""
        return bool((self.sequences.rows == np.arange(len(self.sequences.rows))).all())

    def in_lanes(self, values: np.ndarray, index: np.ndarray) -> np.ndarray:
        """From (repeats, places, columns) to (repeats, len(index), columns, lanes)."""
        packed = aligned((len(values), len(index), values.shape[2], self.width))
        packed[...] = values[:, index].swapaxes(2, 3)
        return packed

    def data(self, by_row: np.ndarray) -> np.ndarray:
        """Columns of the table in lanes, with NaN past the end of a sequence."""
        packed = self.in_lanes(by_row[None], self.rows)
        packed[0].swapaxes(1, 2)[~self.present] = np.nan
        return packed


def _round_up(counts: Any, multiple: int) -> Any:
    return -(-counts // multiple) * multiple


def _count_to_cut(lengths: np.ndarray, width: int) -> int:
    """How many of the first sequences to cut. `lengths` fall."""
    before = np.concatenate([[0], np.cumsum(lengths)])
    group_ends = np.minimum(np.arange(len(lengths)) + width, len(lengths))
    busy_steps = before[group_ends] - before[:-1]  # of the group that each sequence would lead
    mostly_idle = 2 * busy_steps < width * lengths
    worth_cutting = (lengths >= ALWAYS_CUT) | ((lengths >= NEVER_CUT) & mostly_idle)
    return int(np.argmin(np.append(worth_cutting, False)))
