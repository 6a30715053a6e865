"""Draws of an agent's hidden quantities, filtered and smoothed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.compiler.expression import symbols_in
from trialwise.compiler.loops.forward import Forward
from trialwise.models.base import Latents
from trialwise.models.categories import draw_categories
from trialwise.models.drift.walks import Walk, smooth
from trialwise.models.play import grid, particles
from trialwise.models.play.batch import Batch
from trialwise.models.play.player import Player
from trialwise.models.trial.latents import HAS_REWARD, REWARD_ORIGIN, REWARD_SCALE
from trialwise.models.trial.wiring import MADE
from trialwise.parameters.declarations import Draws

GRID_BUDGET = 4_000_000  # trials × draws; past it, and for a cohort, paths come from the Normal approximation
MOST_MOMENTS_AT_ONCE = 2**20  # trials × draws
Paths = dict[str, np.ndarray]


def latent_draws(player: Player, draws: Draws, rng: np.random.Generator) -> Iterator[Latents]:
    """A missed trial shows what the agent held at that moment: the values of the next trial, or the final ones.

    Where options are on offer those are other options' values, so it shows none. Nor has it any at the outcome.
    """
    give_units(player)
    everything = player.agent.sequences(player.trials)
    computed = player.happened.copy()
    computed[everything.rows[everything.starts[1:] - 1]] = True
    ends = np.flatnonzero(computed[everything.rows]) + 1
    end, served = np.zeros((2, len(computed)), dtype=int)
    end[everything.rows[ends - 1]], served[everything.rows[ends - 1]] = ends, np.diff(ends, prepend=0)

    forward = player.forward("all latents", player.every_walk("values"))
    moving = _moving(forward, player.walks)
    blank_on_misses = [
        name for name, each in forward.step.outputs.items() if player.shape.offering or MADE in symbols_in([each])
    ]
    for batch in player.batches(draws, int(rng.integers(2**52)), sequences=everything.where(computed)):
        filtered, smoothed = walk_draws(player, batch, rng)
        if player.sampled:
            early: Iterator[Paths] = (
                {name: filtered[name][window] for name in moving} for window in batch.windows(forward)
            )
        else:
            early = (outputs for _, outputs in batch.run(forward, filtered))
        for window, outputs in batch.run(forward, smoothed):
            rows, so_far = batch.table_rows(window), next(early) if moving else {}
            parts = [outputs, {name: so_far[name] for name in moving}]
            parts = [{name: batch.by_row(each, window) for name, each in part.items()} for part in parts]
            if (served[rows] > 1).any():
                source = np.repeat(np.arange(len(rows)), served[rows])
                rows = everything.rows[end[rows][source] - (np.cumsum(served[rows])[source] - np.arange(len(source)))]
                parts = [{name: each[source] for name, each in part.items()} for part in parts]
            missed = np.flatnonzero(~player.happened[rows])
            for part in parts:
                for name in part.keys() & blank_on_misses:
                    part[name][missed] = np.nan
            yield Latents(rows, *parts)


def give_units(player: Player) -> None:
    """The latents at the outcome are in the table's own units."""
    origin, scale = player.agent.reward_units(player.trials)
    player.data |= {REWARD_ORIGIN: origin, REWARD_SCALE: scale, HAS_REWARD: ~np.isnan(player.trials.reward)}


def _moving(forward: Forward, walks: list[Walk]) -> list[str]:
    """The latents that depend on a walk. The others are fixed by the past, so smoothing changes nothing."""
    names = {walk.value for walk in walks}
    return [name for name in forward.step.outputs if names & {*forward.step.keeping([name]).inputs()}] if walks else []


def walk_draws(player: Player, batch: Batch, rng: np.random.Generator) -> tuple[Paths, Paths]:
    """Filtered and smoothed values of each walk, (steps, lanes). Where a walk is sampled, the first are the latents.

    So call `give_units` before the batch is made.
    """
    if not player.walks:
        return {}, {}
    given = given_paths(batch)
    if player.sampled:
        filtered, numbers = _particle_latents(player, batch, rng)
        if not given:
            forward = player.forward("walks", player.every_walk("random"))
            return filtered, batch.run_whole(forward, {"lane number": numbers})
    elif exact(player, batch.draws):
        filtered, smoothed = ({player.walks[0].value: each} for each in grid.paths(player, batch, rng))
        return filtered, given or smoothed
    drawn, smoothed = normal_paths(player, batch, given)
    return filtered if player.sampled else drawn, smoothed | {name: given[name] for name in smoothed.keys() & given}


def normal_paths(player: Player, batch: Batch, steps: Paths, noise: float = 1.0) -> tuple[Paths, Paths]:
    """Filtered and smoothed walks under the Normal approximation, given the steps of those that are sampled."""
    forward = player.forward("walks", player.modes)
    if not player.integrated:
        moments = batch.run_whole(forward, steps)
        values = {walk.value: moments[walk.value] for walk in player.walks}
        return values, values

    def run(window: slice, state: np.ndarray | None) -> tuple[Paths, np.ndarray]:
        inputs = batch.inputs(forward.inputs, window) | {name: each[window] for name, each in steps.items()}
        return forward(inputs, window.stop - window.start, batch.lanes, None if state is None else state.copy())

    # All the moments of a long sequence take gigabytes, so each window's are computed again on the way back.
    is_short = len(batch.rows) * batch.lanes <= MOST_MOMENTS_AT_ONCE
    windows = list(batch.windows(forward, len(batch.rows) if is_short else None))
    states: list[np.ndarray | None] = [None]
    for window in windows[:-1]:
        states.append(run(window, states[-1])[1])
    shape = len(batch.rows), batch.lanes
    filtered = {walk.value: np.empty(shape) for walk in player.integrated}
    smoothed = {walk.value: np.empty(shape) for walk in player.walks}
    following = None
    for window, state in zip(windows[::-1], states[::-1], strict=True):
        moments = run(window, state)[0]
        inputs = batch.inputs(("row number", "random seed"), window) | moments
        so_far, given_all = smooth(player.integrated, inputs, window.stop - window.start, batch.lanes, noise, following)
        following = {name: each[0] for name, each in given_all.items()}
        for name, path in filtered.items():
            path[window] = so_far[name]
        for name, path in smoothed.items():
            path[window] = given_all.get(name, moments[name])
    return filtered, smoothed


def exact(player: Player, draws: Draws) -> bool:
    small = len(player.trials.subjects) == 1 and len(player.trials) * draws.count <= GRID_BUDGET
    return small and grid.applies(player, draws)


def given_paths(batch: Batch) -> Paths:
    paths: Paths = {}
    for sequence in range(batch.rows.shape[1] if batch.draws.paths else 0):
        assert batch.draws.paths
        rows = batch.rows[batch.present[:, sequence], sequence]
        for name, path in batch.draws.paths(rows).items():
            if name not in paths:
                paths[name] = np.zeros((*batch.rows.shape, batch.draws.count))
            paths[name][: len(rows), sequence] = path
    return {name: each.reshape(len(each), -1) for name, each in paths.items()}


def _particle_latents(player: Player, batch: Batch, rng: np.random.Generator) -> tuple[Paths, np.ndarray]:
    """A filtered draw of every latent, and the lane numbers that retrace one smoothed path."""
    swarm = replace(batch, copies=min(particles.count(player, batch.draws.count), 256))
    forward = player.forward("weight and latents", player.every_walk("random"))
    filtered: Paths = {name: np.empty((len(batch.rows), batch.lanes)) for name in forward.step.outputs}
    history = []
    for window, outputs, weights, ancestors in particles.run(swarm, forward, rng):
        picked = draw_categories(weights[1:], rng)[..., None]
        for name, values in outputs.items():
            filtered[name][window] = np.take_along_axis(values, picked, axis=-1)[..., 0]
        history.append((window, (ancestors % swarm.copies).astype(np.uint8)))
    return filtered, particles.lineages(swarm, history, rng)


def expected_latents(player: Player, draws: Draws) -> pd.DataFrame:
    """For one set of parameters. Means and sds over a walk come from seeded path draws."""
    size = len(player.trials)
    count = int(np.clip(GRID_BUDGET // size, 100, 256 if player.sampled else 4000)) if player.walks else 1
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.empty(size))
    for chunk in latent_draws(player, replace(draws, count=count), np.random.default_rng(0)):
        for name, smoothed in chunk.smoothed.items():
            if name not in chunk.filtered:
                columns[name][chunk.rows] = smoothed[:, 0]
                continue
            for label, values in ((name, smoothed), (f"{name}_filtered", chunk.filtered[name])):
                columns[label][chunk.rows], columns[f"{label}_sd"][chunk.rows] = values.mean(axis=1), values.std(axis=1)
    return player.trials.keyed(columns)
