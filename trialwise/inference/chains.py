"""What the samplers' chains have in common: their limits and their record."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trialwise.errors import InputError, whole_number

MOST_CHAINS = 128
MOST_TUNE = 100_000
MOST_DRAWS = 4_000_000  # of all chains together
MOST_STORED = 400_000_000  # unknowns × draws, at eight bytes each


def most_draws(unknowns: int, chains: int) -> int:
    """That one chain may have."""
    return min(MOST_DRAWS, MOST_STORED // unknowns) // chains


def refuse_too_many(unknowns: int, draws: int, chains: int, tune: int = 1) -> None:
    whole_number("chains", chains, 1, MOST_CHAINS)
    whole_number("tune", tune, 1, MOST_TUNE)
    total = int(draws) * int(chains)
    if total > MOST_DRAWS:
        raise InputError(f"{chains:,} × {draws:,} draws are past the limit of {MOST_DRAWS:,}. Ask for fewer.")
    if unknowns * total > MOST_STORED:
        raise InputError(
            f"{unknowns:,} unknowns × {total:,} draws is past the limit of {MOST_STORED:,} stored values. "
            "Ask for fewer draws, fit fewer sessions, or for drifting parameters use method='particle'."
        )


def thinned(draws: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced along the first axis."""
    return draws[:: math.ceil(len(draws) / most)]


@dataclass(frozen=True, eq=False)
class Chain:
    """Draws of the effects, (draws, size), and the sampler's statistics of each under ArviZ's names."""

    effects: np.ndarray
    statistics: dict[str, np.ndarray]

    def first(self, count: int) -> "Chain":
        return Chain(self.effects[:count], {name: each[:count] for name, each in self.statistics.items()})

    def followed_by(self, more: "Chain") -> "Chain":
        statistics = {name: np.concatenate([each, more.statistics[name]]) for name, each in self.statistics.items()}
        return Chain(np.concatenate([self.effects, more.effects]), statistics)


@dataclass(frozen=True)
class Run:
    """What one chain is to do, and its ties to the other threads."""

    lengths: Sequence[int]  # at each of which it hands over its draws so far, and waits
    tune: int
    target_accept: float
    max_tree_depth: int
    rng: np.random.Generator
    stopped: threading.Event
    advance: Callable[[int], None]  # tells the progress bar of this many more iterations
