"""Agents that play a task themselves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.parameters import Draws
from trialwise.models.play.player import Player
from trialwise.models.play.wiring import CHOICE, REWARD, Trial
from trialwise.models.rewards import largest_reward
from trialwise.models.tasks import Task
from trialwise.recursion.forward import Forward

MOST_REPLAYS = 8


def play(
    player: Player, task: Task, draws: Draws, rng: np.random.Generator, latents: bool = False
) -> dict[str, np.ndarray]:
    """Arrays of shape (rows, draws): `choice`, `reward`, what the agent was shown, and if asked the latents."""
    design, agent, points = player.trials, player.agent, task.levels is None
    if points and agent.binary_rewards:
        raise InputError(f"{agent.name} needs two reward levels, but this task pays points. Use a task of chances.")
    shown = ~np.isnan(agent.columns(design).get("outcomes", np.empty((len(design), 0))))
    paid_names = [f"paid {arm}" for arm in range(len(design.arms))]
    reported = paid_names[: shown.shape[1]]

    def build(trial: Trial) -> Forward:
        step = trial.simulation(design.arms, task.baited, points)
        names = [name for name in step.outputs if name not in paid_names] if latents else [CHOICE, REWARD]
        return Forward(step.keeping([*names, *reported]))

    forward = player.built(
        ("simulation", design.arms, task.baited, points, latents), player.every_walk("random"), build
    )
    given_scale = agent.options["reward_scale"]
    scale = given_scale or np.nanmax(np.abs(task.offers if task.levels is None else task.levels)) or 1.0
    low, high = (0, 1) if agent.binary_rewards or task.levels is None else np.divide(task.levels, scale)
    player.data |= {f"offer {arm}": offers for arm, offers in enumerate(task.offers.T)}
    player.data |= {"payoff noise": task.noise, "reward scale": scale, "low reward": low, "high reward": high}
    player.data |= dict(zip(("low payout", "high payout"), task.levels or (), strict=False))

    seed = int(rng.integers(2**52))
    result = _run(player, forward, draws, seed, shown)
    # A fit divides points by the largest that was paid, which is known only after playing. So the same luck is played
    # again at that scale, until the two agree.
    for _ in range(MOST_REPLAYS if points and not given_scale else 0):
        scale = largest_reward(result["reward"])
        if scale == player.data["reward scale"]:
            break
        player.data["reward scale"] = scale
        result = _run(player, forward, draws, seed, shown)
    return result


def _run(player: Player, forward: Forward, draws: Draws, seed: int, shown: np.ndarray) -> dict[str, np.ndarray]:
    """`shown` says on which rows the agent sees what each arm paid."""
    design = player.trials
    shape = len(design), draws.count
    result: dict[str, np.ndarray] = {"choice": np.full(shape, -1, np.int8), "reward": np.empty(shape)}
    for batch in player.batches(draws, seed):
        for window, outputs in batch.run(forward):
            rows, values = batch.table_rows(window), {n: batch.by_row(each, window) for n, each in outputs.items()}
            values["choice"], values["reward"] = values.pop(CHOICE).astype(np.int8), values.pop(REWARD)
            for arm, label in enumerate(design.arms[: shown.shape[1]]):
                values[f"outcome_{label}"] = np.where(shown[rows, arm, None], values.pop(f"paid {arm}"), np.nan)
            for name, each in values.items():
                if name not in result:
                    result[name] = np.full(shape, np.nan)
                result[name][rows] = each
    result["reward"][np.isnan(design.reward) | (design.choice < 0)] = np.nan
    return result


def _columns(design: Trials, played: dict[str, np.ndarray]) -> dict[str, object]:
    columns = dict(played)
    columns[design.roles["choice"]] = pd.Categorical.from_codes(columns.pop("choice"), design.arms)
    columns[design.roles.get("reward", "reward")] = columns.pop("reward")
    return dict(columns)


def as_table(design: Trials, played: dict[str, np.ndarray]) -> pd.DataFrame:
    """One copy of the design for each draw, as further subjects, with roles under their own names."""
    copies = played["choice"].shape[1]
    table = design.table.iloc[np.tile(np.arange(len(design)), copies)].reset_index(drop=True)
    table = table.assign(**_columns(design, {name: each.T.ravel() for name, each in played.items()}))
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


def as_trials(design: Trials, played: dict[str, np.ndarray]) -> Iterator[Trials]:
    for draw in range(played["choice"].shape[1]):
        own = {name: np.ascontiguousarray(each[:, draw]) for name, each in played.items()}
        table = design.table.assign(**_columns(design, own))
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
    return as_table(task.design, play(player, task, Draws.of(arrays, subjects), rng, latents=True))
