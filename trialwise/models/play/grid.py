"""The exact filter and path draws for one walk, on a grid that follows its probability."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trialwise.compiler.machine.native import jit
from trialwise.models.categories import category_at
from trialwise.models.play.batch import Batch
from trialwise.models.play.player import Player
from trialwise.models.trial.wiring import LOG_LIKELIHOOD, SCORED
from trialwise.parameters.declarations import Draws

NEGLIGIBLE = 1e-13  # the grid ends where a point's probability is below this
MOST_SUBDIVISIONS = 3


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


@jit
def _kernel(sd: float) -> np.ndarray:
    """One step of the walk, with its sd in grid points. Below one point only its variance can be matched."""
    reach = 1 if sd < 0.9 else math.ceil(5.5 * sd)
    kernel = np.empty(2 * reach + 1)
    for i in range(2 * reach + 1):
        kernel[i] = math.exp(-0.5 * ((i - reach) / sd) ** 2) if reach > 1 else 1 - sd * sd if i == 1 else sd * sd / 2
    return kernel / kernel.sum()


@jit
def _add_exponentials(to: np.ndarray, first: float, step: float) -> None:
    """Add exp(first + step × i), by multiplication wherever that cannot overflow."""
    if max(abs(first), abs(first + step * len(to))) < 600:
        term, ratio = math.exp(first), math.exp(step)
        for i in range(len(to)):
            to[i], term = to[i] + term, term * ratio
    else:
        for i in range(len(to)):
            to[i] += math.exp(min(first + step * i, 600.0))


@jit(fastmath={"contract", "reassoc"})
def _filter(
    lead: np.ndarray, slope: np.ndarray, lapse: np.ndarray, scored: np.ndarray, sd: float, uniforms: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log-likelihood, and a filtered and a smoothed path for each of `uniforms`' (2, steps, paths).

    Each other arm's logit less the chosen one's is `lead` + `slope` × the walk.
    `slope`, `sd` and the paths count in grid points.
    """
    steps, others = lead.shape
    kernel = _kernel(sd)
    reach = len(kernel) // 2
    mass, first, total = np.ones(1), 0, 0.0
    kept, firsts = [mass], np.zeros(steps, np.int64)
    for t in range(steps):
        if scored[t]:
            odds = np.ones(len(mass))
            for arm in range(others):
                _add_exponentials(odds, lead[t, arm] + slope[t, arm] * first, slope[t, arm])
            guess, attention = lapse[t] / (others + 1), 1 - lapse[t]
            for i in range(len(mass)):
                mass[i] *= guess + attention / odds[i]
            evidence = 0.0
            for i in range(len(mass)):
                evidence += mass[i]
            total += math.log(evidence)
            for i in range(len(mass)):
                mass[i] *= 1 / evidence
        low, high = 0, len(mass)
        while mass[low] < NEGLIGIBLE:
            low += 1
        while mass[high - 1] < NEGLIGIBLE:
            high -= 1
        trimmed, firsts[t] = mass[low:high], first + low
        if uniforms.size:
            kept.append(trimmed)
        mass, first = np.zeros(len(trimmed) + 2 * reach), firsts[t] - reach
        for k in range(len(kernel)):
            target, weight = mass[k:], kernel[k]
            for i in range(len(trimmed)):
                target[i] += weight * trimmed[i]

    paths, weights = np.zeros(uniforms.shape), np.empty(len(kernel))
    for t in range(steps - 1 if uniforms.size else -1, -1, -1):
        mass = kept[t + 1]
        whole = mass.sum()
        for path in range(uniforms.shape[2]):
            paths[0, t, path] = paths[1, t, path] = firsts[t] + category_at(mass, uniforms[0, t, path] * whole)
            if t < steps - 1:
                lowest = int(paths[1, t + 1, path]) - reach - firsts[t]
                for k in range(len(kernel)):
                    weights[k] = kernel[k] * mass[lowest + k] if 0 <= lowest + k < len(mass) else 0.0
                paths[1, t, path] = firsts[t] + lowest + category_at(weights, uniforms[1, t, path] * weights.sum())
    return total, paths


def _lanes(player: Player, batch: Batch) -> Iterator[tuple[float, float, tuple]]:
    """For each lane: the approximate log-likelihood, the grid's spacing, and the arguments of `_filter`."""
    outputs = batch.run_whole(player.forward("grid", player.modes))
    others = range(player.shape.arms - 1)
    for lane in range(batch.lanes):
        sequence = lane // batch.draws.count
        rows = batch.rows[batch.present[:, sequence], sequence]
        own = {name: each[: len(rows), lane] for name, each in outputs.items()}
        lead, slope = (np.column_stack([own[f"{part} {i}"] for i in others]) for part in ("lead", "slope"))
        sd, steepest = own["sd"][0], np.abs(slope).max() + 1e-12
        # Fine enough for the walk's step and for the sharpest choice, unless the walk is far wider than its step.
        fine = sd / min(math.ceil(sd * steepest / 2 + 1e-9), MOST_SUBDIVISIONS)
        # The first trial's variance is zero only to rounding, and may be all that a sequence has.
        width = math.sqrt(max(own["variance"].mean(), 0.0))
        spacing = max(fine, min(width / 10, 0.2 / steepest), 1e-100)
        arguments = lead, slope * spacing, own["lapse"].copy(), player.data[SCORED][rows], sd / spacing
        yield own[LOG_LIKELIHOOD].sum(), spacing, arguments


def by_sequence(player: Player, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each sequence's rows, and its log-likelihood of shape (2, draws): exact, and as the recursion approximates it."""
    no_paths = np.empty((2, 0, 0))
    for batch in player.batches(draws):
        pairs = [(_filter(*arguments, no_paths)[0], approximate) for approximate, _, arguments in _lanes(player, batch)]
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
    for index, (_, spacing, arguments) in enumerate(_lanes(player, distinct)):
        steps = len(arguments[0])
        drawn = _filter(*arguments, rng.random((2, steps, every)))[1]
        result[:, :steps, index * every : (index + 1) * every] = spacing * drawn
    return result
