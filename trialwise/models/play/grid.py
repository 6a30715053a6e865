"""The exact filter and path draws for one walk, on a grid that follows its probability."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trialwise.compiler.machine import inline
from trialwise.compiler.machine.native import aligned, inner, jit, sum_of
from trialwise.cores import in_threads
from trialwise.models.categories import category_at
from trialwise.models.play.batch import Batch
from trialwise.models.play.player import Player
from trialwise.models.trial.wiring import LOG_LIKELIHOOD, SCORED
from trialwise.parameters.declarations import Draws

NEGLIGIBLE = 1e-13  # the grid ends where a point's probability is below this
MOST_SUBDIVISIONS = 3
LARGEST_EXPONENT = 600.0  # so that no choice's probability rounds to zero
LANES_A_THREAD = 64  # at a time
BLOCK = 32  # the grid is padded with zeros to a multiple of this, so that its loops run on whole vectors


def applies(player: Player, draws: Draws) -> bool:
    """For one plain random walk that is integrated out, and whose step size is the same on every trial."""
    return (
        len(player.walks) == len(player.integrated) == 1
        and len(player.agent.stages) == 1
        and player.agent.responses[0].has_grid
        and not (player.shape.offering and player.shape.offering.has_gaps and player.shape.arms > 2)
        and not player.walks[0].reversion
        and player.walks[0].sd not in draws.per_trial
    )


class _Lane(NamedTuple):
    """One sequence under one draw. Each other arm's logit less the chosen one's is `lead` + `slope` × the walk."""

    approximate: float  # the log-likelihood by the recursion
    spacing: float  # of the grid; `slope` counts in its points
    lead: np.ndarray  # (steps, other arms)
    slope: np.ndarray
    lapse: np.ndarray
    scored: np.ndarray
    kernel: np.ndarray


def _kernel(sd: float) -> np.ndarray:
    """One step of the walk, with its sd in grid points. Below one point only its variance can be matched."""
    if not sd >= 0.9:
        return np.array([sd * sd / 2, 1 - sd * sd, sd * sd / 2])
    reach = math.ceil(5.5 * sd)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sd) ** 2)
    return kernel / kernel.sum()


@inner(_nrt=False)
def _padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


@inner(_nrt=False)
def _add_exponentials(to: np.ndarray, first: float, step: float) -> None:
    """Add exp(first + step × i)."""
    for i in range(len(to)):
        exponent = first + step * i
        to[i] += inline.exp(LARGEST_EXPONENT if exponent > LARGEST_EXPONENT else exponent)


@inner(_nrt=False)
def _fill(values: np.ndarray, value: float) -> None:
    for i in range(len(values)):
        values[i] = value


@inner(_nrt=False)
def _convolve(source: np.ndarray, kernel: np.ndarray, scale: float, to: np.ndarray) -> None:
    """to[i] = scale × Σ kernel[k] × source[i + k], for a symmetric kernel."""
    reach = len(kernel) // 2
    middle, weight = source[reach:], scale * kernel[reach]
    for i in range(len(to)):
        to[i] = weight * middle[i]
    for k in range(reach):
        left, right, weight = source[k:], source[2 * reach - k :], scale * kernel[k]
        for i in range(len(to)):
            to[i] += weight * (left[i] + right[i])


@jit(_nrt=False)
def _filter(lane: _Lane, work: np.ndarray, firsts: np.ndarray, starts: np.ndarray, kept: np.ndarray) -> float:
    """The log-likelihood. `work` has three rows, each longer than the grid can grow.

    After step t the grid starts at `firsts[t]`, and its mass is `kept[starts[t]:starts[t + 1]]` if there is room.
    """
    steps, others = lane.lead.shape
    reach = len(lane.kernel) // 2
    margin = _padded(2 * reach)  # of zeros, before the mass
    current, following = work[0], work[1]
    _fill(current[: margin + BLOCK], 0.0)
    current[margin] = 1.0
    first, size, total = 0, 1, 0.0
    starts[0] = 0
    for t in range(steps):
        mass = current[margin : margin + _padded(size)]
        evidence = 1.0
        if lane.scored[t]:
            odds = work[2, : len(mass)]
            _fill(odds, 1.0)
            for arm in range(others):
                _add_exponentials(odds, lane.lead[t, arm] + lane.slope[t, arm] * first, lane.slope[t, arm])
            guess, attention = lane.lapse[t] / (others + 1), 1 - lane.lapse[t]
            for i in range(len(mass)):
                mass[i] *= guess + attention / odds[i]
            evidence = sum_of(mass)
            total += math.log(evidence)

        low, high = 0, size
        while mass[low] < NEGLIGIBLE * evidence:
            low += 1
        while mass[high - 1] < NEGLIGIBLE * evidence:
            high -= 1
        firsts[t] = first + low
        starts[t + 1] = starts[t] + high - low
        if starts[t + 1] <= len(kept):
            for i in range(high - low):
                kept[starts[t] + i] = mass[low + i]

        first = firsts[t] - reach
        size = high - low + 2 * reach
        _fill(current[margin + low - 2 * reach : margin + low], 0.0)
        _fill(current[margin + high : margin + low + _padded(size)], 0.0)
        source = current[margin + low - 2 * reach :]
        _convolve(source, lane.kernel, 1 / evidence, following[margin : margin + _padded(size)])
        current, following = following, current
    return total


@jit(_nrt=False)
def _draw_backwards(
    kernel: np.ndarray, firsts: np.ndarray, starts: np.ndarray, kept: np.ndarray, weights: np.ndarray, paths: np.ndarray
) -> None:
    """Replace uniform numbers in `paths`, (2, steps, paths), by the grid points of filtered and of smoothed paths."""
    steps, reach = len(firsts), len(kernel) // 2
    for t in range(steps - 1, -1, -1):
        mass = kept[starts[t] : starts[t + 1]]
        whole = sum_of(mass)
        for path in range(paths.shape[2]):
            paths[0, t, path] = firsts[t] + category_at(mass, paths[0, t, path] * whole)
            if t == steps - 1:
                paths[1, t, path] = paths[0, t, path]
                continue
            lowest = np.int64(paths[1, t + 1, path]) - reach - firsts[t]
            for k in range(len(kernel)):
                weights[k] = kernel[k] * mass[lowest + k] if 0 <= lowest + k < len(mass) else 0.0
            paths[1, t, path] = firsts[t] + lowest + category_at(weights, paths[1, t, path] * sum_of(weights))


class _Filter:
    """Holds the memory that lane after lane is filtered in."""

    def __init__(self) -> None:
        self.work = aligned((3, 0))
        self.kept = np.empty(0)

    def log_likelihood(self, lane: _Lane) -> float:
        steps = len(lane.lead)
        widest = ((steps + 2) * len(lane.kernel) // BLOCK + 4) * BLOCK
        if self.work.shape[1] < widest:
            self.work = aligned((3, widest))
        self.firsts, self.starts = np.empty(steps, np.int64), np.empty(steps + 1, np.int64)
        return _filter(lane, self.work, self.firsts, self.starts, self.kept)

    def paths(self, lane: _Lane, count: int, rng: np.random.Generator) -> np.ndarray:
        """Filtered and smoothed, (2, steps, count)."""
        self.log_likelihood(lane)
        if self.starts[-1] > len(self.kept):
            self.kept = np.empty(2 * self.starts[-1])
            self.log_likelihood(lane)
        paths = rng.random((2, len(lane.lead), count))
        _draw_backwards(lane.kernel, self.firsts, self.starts, self.kept, np.empty_like(lane.kernel), paths)
        return lane.spacing * paths


def _lanes(player: Player, batch: Batch) -> Iterator[_Lane]:
    outputs = batch.run_whole(player.forward("grid", player.modes))
    others, count = range(player.shape.arms - 1), batch.draws.count
    for sequence in range(batch.rows.shape[1]):
        rows = batch.rows[batch.present[:, sequence], sequence]
        own = {name: each[: len(rows), sequence * count : (sequence + 1) * count].T for name, each in outputs.items()}
        lead, slope = (np.dstack([own[f"{part} {i}"] for i in others]).copy() for part in ("lead", "slope"))
        sd = own["sd"][:, 0]
        steepest = np.abs(slope).max(axis=(1, 2)) + 1e-12
        # Fine enough for the walk's step and for the sharpest choice, unless the walk is far wider than its step.
        fine = sd / np.fmin(np.ceil(sd * steepest / 2 + 1e-9), MOST_SUBDIVISIONS)
        # The first trial's variance is zero only to rounding, and may be all that a sequence has.
        width = np.sqrt(np.maximum(own["variance"].mean(axis=1), 0.0))
        spacing = np.fmax(np.fmax(fine, np.minimum(width / 10, 0.2 / steepest)), 1e-100)
        slope *= spacing[:, None, None]
        approximate, lapse, scored = own[LOG_LIKELIHOOD].sum(axis=1), own["lapse"].copy(), player.data[SCORED][rows]
        for draw, kernel in enumerate(map(_kernel, sd / spacing)):
            yield _Lane(approximate[draw], spacing[draw], lead[draw], slope[draw], lapse[draw], scored, kernel)


def by_sequence(player: Player, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each sequence's rows, and its log-likelihood of shape (2, draws): exact, and as the recursion approximates it."""
    exact = _Filter()
    for batch in player.batches(draws):
        pairs = [(exact.log_likelihood(lane), lane.approximate) for lane in _lanes(player, batch)]
        for sequence, own in enumerate(np.reshape(pairs, (-1, draws.count, 2))):
            yield batch.rows[batch.present[:, sequence], sequence], own.T


def log_likelihoods(player: Player, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """The same two for the whole table."""
    exact, approximate = np.sum([each for _, each in by_sequence(player, draws)], axis=0)
    return exact, approximate


def paths(player: Player, batch: Batch, rng: np.random.Generator) -> np.ndarray:
    """A filtered and a smoothed path of the walk for each lane, (2, steps, lanes)."""
    alike = all(value.shape[1] == 1 for value in batch.draws.at(batch.rows[0]).values())
    every = batch.draws.count if alike else 1
    distinct = replace(batch, draws=replace(batch.draws, count=1)) if alike else batch
    result = np.zeros((2, len(batch.rows), batch.lanes))

    def draw(lanes: tuple[tuple[int, _Lane], ...], own_rng: np.random.Generator) -> None:
        exact = _Filter()
        for index, lane in lanes:
            result[:, : len(lane.lead), index * every : (index + 1) * every] = exact.paths(lane, every, own_rng)

    shares = itertools.batched(enumerate(_lanes(player, distinct)), LANES_A_THREAD)
    list(in_threads(draw, ((lanes, rng.spawn(1)[0]) for lanes in shares)))
    return result
