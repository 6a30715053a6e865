"""Agents that play a task themselves."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.compiler.loops.forward import Forward
from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.learner import Learner
from trialwise.models.offers import OFFERED
from trialwise.models.play.player import Player
from trialwise.models.play.replay import refuse_dependent_columns
from trialwise.models.rewards import largest_reward
from trialwise.models.tasks import Task
from trialwise.models.trial.latents import AT_OUTCOME, HAS_REWARD, REWARD_ORIGIN, REWARD_SCALE
from trialwise.models.trial.live import HIGH_REWARD, OUTCOMES, live_step
from trialwise.models.trial.scope import by_symbol
from trialwise.models.trial.wiring import MADE, SCORED, TAUGHT, Trial
from trialwise.parameters.declarations import Draws

MOST_REPLAYS = 8


def play(
    player: Player, task: Task, draws: Draws, rng: np.random.Generator, latents: bool = False
) -> dict[str, np.ndarray]:
    """Arrays of shape (rows, draws): `choice`, `reward`, the inputs that were drawn, and if asked the latents."""
    agent, pays_points = player.agent, task.levels is None
    if pays_points and agent.binary_rewards:
        raise InputError(f"{agent.name} needs two reward levels, but this task pays points. Use a task of chances.")
    _refuse_replays(player)
    shapes = tuple((name, value.shape[1:]) for name, value in task.values.items())
    forward = player.built(
        ("simulation", task.code_identity(), shapes, player.arms, latents),
        player.every_walk("random"),
        lambda trial: Forward(live_step(trial, task, player.inputs, latents)),
    )
    for name, value in task.values.items():
        player.data |= by_symbol(f"task {name}", value.astype(float))
    given_scale = agent.options["reward_scale"]
    low, high = task.reward_range()
    if agent.binary_rewards:
        player.data |= {REWARD_ORIGIN: low, REWARD_SCALE: high - low, HIGH_REWARD: high}
    else:
        player.data |= {REWARD_ORIGIN: 0.0, REWARD_SCALE: given_scale or max(abs(low), abs(high)) or 1.0}
    player.data[HAS_REWARD] = ~_stays_unrewarded(player) & task.pays
    seed = int(rng.integers(2**52))
    result = _run(player, forward, draws, seed)
    # A fit divides points by the largest that was paid, which is known only after playing. So the same luck is played
    # again at that scale, until the two agree.
    for _ in range(MOST_REPLAYS if pays_points and not given_scale else 0):
        scale = largest_reward(result["reward"])
        if scale == player.data[REWARD_SCALE]:
            break
        player.data[REWARD_SCALE] = scale
        result = _run(player, forward, draws, seed)
    paid = result["reward"][~np.isnan(result["reward"])]
    if task.levels and agent.needs_rewards and not np.isin(paid, task.levels).all():
        raise InputError(
            f"{type(task).__name__} pays other rewards than its levels, {task.levels}. Set the class attribute "
            "levels to the two that it pays, or to None for rewards of any size."
        )
    return result


def _stays_unrewarded(player: Player) -> np.ndarray:
    """An empty reward stays so, unless it is that of a miss which the simulation may answer."""
    return np.isnan(player.trials.reward) & (player.data[MADE] | ~player.data[TAUGHT])


def _refuse_replays(player: Player) -> None:
    computed = {name: each for name, each in player.computed.items() if each.ndim and name != OUTCOMES}
    if computed:
        early = player.built("early inputs", player.every_walk("values"), Trial.inputs_to_first_choice)
        refuse_dependent_columns(player.agent.name, player.trials, computed, early)


def _run(player: Player, forward: Forward, draws: Draws, seed: int) -> dict[str, np.ndarray]:
    design = player.trials
    shape = len(design), draws.count
    result = {name: np.full(shape, np.nan) for name in ("reward", *forward.step.outputs) if name != "choice"}
    result["choice"] = np.full(shape, -1, np.int8)
    for batch in player.batches(draws, seed):
        for window, outputs in batch.run(forward):
            rows = batch.table_rows(window)
            for name, values in outputs.items():
                result[name][rows] = batch.by_row(values, window)
    result["reward"][_stays_unrewarded(player)] = np.nan
    if player.agent.has_choice and player.agent.runs_without_choice():
        for name in ("reward", *player.agent.responded()):
            result[name][result["choice"] < 0] = np.nan
    if not player.agent.has_choice:
        for name in player.agent.responded():
            result[name][~player.data[SCORED]] = np.nan
    return result


def _columns(agent: Learner, design: Trials, played: dict[str, np.ndarray]) -> dict[str, Any]:
    """What was played, under the table's own names and labels."""
    rest = dict(played)
    choice, reward = rest.pop("choice"), rest.pop("reward")
    columns = {design.roles["choice"]: pd.Categorical.from_codes(choice, design.arms)} if agent.has_choice else {}
    if "reward" in design.roles:
        columns[design.roles["reward"]] = reward
    for each in agent.inputs(design).values():
        if (keys := each.columns(design).keys()) <= rest.keys():
            columns |= each.written({key: rest.pop(key) for key in keys}, design)
    return rest | columns


def as_table(agent: Learner, design: Trials, played: dict[str, np.ndarray]) -> pd.DataFrame:
    """One copy of the design for each draw, as further subjects, with roles under their own names."""
    copies = played["choice"].shape[1]
    table = design.table.iloc[np.tile(np.arange(len(design)), copies)].reset_index(drop=True)
    table = pd.DataFrame({**table, **_columns(agent, design, {name: each.T.ravel() for name, each in played.items()})})
    # So that the table reads again as it is, the inputs that the agent reads also go by their own names.
    read = {key for each in agent.inputs(design).values() for key in each.columns(design)}
    read |= {f"{OFFERED}_{arm}" for arm in design.arms}
    table = table.assign(**{name: table[column] for name, column in design.inputs.items() if column and name in read})
    renamed = {column: role for role, column in design.roles.items() if column != role}
    table = table.drop(columns=[role for role in renamed.values() if role in table and role not in renamed])
    table, copy = table.rename(columns=renamed), np.repeat(np.arange(copies) + 1, len(design))
    if "subject" not in table:
        table.insert(0, "subject", copy)
    elif copies > 1:
        table["subject"] = table["subject"].astype(str) + "-" + copy.astype(str)
    if "forced" in table:
        table["forced"] = np.tile(design.forced, copies)
    return table


def as_trials(agent: Learner, design: Trials, played: dict[str, np.ndarray]) -> Iterator[Trials]:
    for draw in range(played["choice"].shape[1]):
        own = {name: np.ascontiguousarray(each[:, draw]) for name, each in played.items()}
        table = design.table.assign(**_columns(agent, design, own))
        yield replace(design, table=table, choice=own["choice"], reward=own["reward"])


def simulate(
    player: Player, task: Task, values: dict[str, np.ndarray], subjects: int, rng: np.random.Generator
) -> pd.DataFrame:
    if subjects < 1:
        raise InputError("subjects must be at least 1.")
    rows, arrays = len(task), {}
    for name, value in values.items():
        if value.ndim == 1 and len(value) != rows and len(value) in (subjects, subjects * rows):
            value = value.reshape(subjects, -1)
        arrays[name] = array = np.atleast_2d(value).T
        if array.ndim != 2 or array.shape[0] not in (1, rows) or array.shape[1] not in (1, subjects):
            raise InputError(
                f"{name} has shape {value.shape}. Give a number, one value for each of {rows} trials, "
                f"or one a subject with shape ({subjects}, 1)."
            )
    played = play(player, task, Draws.of(arrays, subjects), rng, latents=True)
    # A task that pays nothing, for one, leaves no prediction error.
    played = {name: each for name, each in played.items() if not (name in AT_OUTCOME and np.isnan(each).all())}
    table = as_table(player.agent, task.design, played)
    return table.drop(columns="reward") if "reward" in task.design.roles and not task.pays else table
