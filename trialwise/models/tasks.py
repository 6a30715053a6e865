"""Tasks for simulated agents: what each arm offers on each trial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Trials, read_trials
from trialwise.errors import InputError


@dataclass(frozen=True, eq=False)
class Task:
    design: Trials  # the rows to play; its forced and missed trials stay so
    offers: np.ndarray  # (rows, arms): the chance of a reward, or the mean payoff
    levels: tuple[float, float] | None = (0.0, 1.0)  # what no reward and a reward pay; None where offers are payoffs
    noise: float = 0.0  # the sd of a payoff
    baited: bool = False  # a reward that is set up waits until it is collected

    def __len__(self) -> int:
        return len(self.design)


def _build(offers: Any, sessions: int, baited: bool = False, noise: float | None = None) -> Task:
    offers = np.asarray(offers, dtype=float)
    if offers.ndim != 2 or offers.shape[1] < 2 or not len(offers) or sessions < 1 or not np.isfinite(offers).all():
        raise InputError("a task needs at least one session, one trial, and a number for each of two or more arms.")
    if noise is None and ((offers < 0) | (offers > 1)).any():
        raise InputError("reward probabilities must lie between 0 and 1. For payoffs, use tasks.points.")
    trials, arms = offers.shape
    labels = ["left", "right"] if arms == 2 else [str(arm + 1) for arm in range(arms)]
    offers = np.tile(offers, (sessions, 1))
    table = pd.DataFrame(
        {
            "session": np.repeat(np.arange(sessions) + 1, trials),
            "trial": np.tile(np.arange(trials) + 1, sessions),
            "choice": pd.Categorical.from_codes(np.zeros(len(offers), int), labels),
            "reward": 0.0,
            **{f"{'p' if noise is None else 'payoff'}_{label}": offers[:, arm] for arm, label in enumerate(labels)},
        }
    )
    return Task(read_trials(table), offers, (0.0, 1.0) if noise is None else None, noise or 0.0, baited)


def constant(probabilities: Sequence[float], trials: int = 1000, sessions: int = 1, baited: bool = False) -> Task:
    return _build(np.tile(probabilities, (max(trials, 0), 1)), sessions, baited)


def blocks(
    probabilities: Any = (0.8, 0.2),
    trials: int = 1000,
    block_length: int | Sequence[int] = 50,
    sessions: int = 1,
    baited: bool = False,
) -> Task:
    """Blocks in a cycle. One list of probabilities is rotated from block to block; a list of lists gives each block."""
    table = np.asarray(probabilities, dtype=float)
    if table.ndim == 1:
        table = np.array([np.roll(table, shift) for shift in range(len(table))])
    if np.min(block_length) < 1:
        raise InputError("block_length must be at least 1.")
    ends = np.cumsum(np.resize(block_length, trials // np.min(block_length) + 1))
    return _build(table[np.searchsorted(ends, np.arange(trials), side="right") % len(table)], sessions, baited)


def cosine(
    trials: int = 1000,
    period: float = 500,
    amplitude: float = 0.4,
    arms: int = 2,
    sessions: int = 1,
    baited: bool = False,
) -> Task:
    """Probabilities that swing around one half, evenly out of phase."""
    phase = 2 * np.pi * (np.arange(trials)[:, None] / period + np.arange(arms) / arms)
    return _build(0.5 + amplitude * np.cos(phase), sessions, baited)


def wandering(
    trials: int = 1000,
    pull: float = 0.01,
    noise: float = 0.15,
    arms: int = 2,
    seed: Any = 0,
    sessions: int = 1,
    baited: bool = False,
) -> Task:
    """Log-odds that start at zero and take Normal steps of sd `noise`, with a share `pull` drawn back each trial."""
    from scipy.signal import lfilter

    steps = noise * np.random.default_rng(seed).normal(size=(trials, arms))
    return _build(1 / (1 + np.exp(-lfilter([0, 1], [1, pull - 1], steps, axis=0))), sessions, baited)


def points(means: Any, noise: float = 1.0, trials: int = 1000, sessions: int = 1) -> Task:
    """Normal payoffs around one mean an arm, or around one row of means a trial."""
    return _build(np.tile(means, (trials, 1)) if np.ndim(means) == 1 else means, sessions, noise=noise)


def from_trials(
    trials: Any, baited: bool | None = None, payoffs: Sequence[str] | None = None, noise: float = 0.0
) -> Task:
    """The table's own sessions and schedule, from columns such as `p_left` and `p_right`.

    Whether arms are baited is read from the rewards unless given. For points, name one column an arm in `payoffs`.
    """
    trials = read_trials(trials)
    trials.require("choice", "reward", by="a task")
    if payoffs is not None and len(payoffs) != len(trials.arms):
        raise InputError(f"payoffs needs one column for each of the arms {', '.join(trials.arms)}.")
    offers = trials.schedule() if payoffs is None else np.column_stack([trials.numbers(name) for name in payoffs])
    if offers is None:
        raise InputError(
            f"{trials.source} has no reward schedule, so simulated agents cannot play its task. Add the columns "
            f"{', '.join(f'p_{arm}' for arm in trials.arms)} with each arm's reward probability, or pass task= "
            "one from trialwise.tasks."
        )
    if (gaps := np.isnan(offers).any(axis=1) & (trials.choice >= 0)).any():
        raise InputError(f"{trials.where(int(gaps.argmax()))}: the schedule is empty. Give every arm's value.")
    if payoffs is not None:
        return Task(trials, offers, None, noise)
    levels = np.unique(trials.reward[~np.isnan(trials.reward)])
    if len(levels) > 2:
        raise InputError(f"{trials.source} has over two reward levels. Name each arm's payoff column in payoffs=.")
    low, high = levels if len(levels) == 2 else (min(levels.min(initial=0), 0), levels.max(initial=0) or 1.0)
    task = Task(trials, offers, (float(low), float(high)))
    return replace(task, baited=_looks_baited(task) if baited is None else baited)


def on_table(task: Task | None, trials: Trials) -> Task:
    """A task laid over a table's own rows: its own schedule, or one given for every row or for each session."""
    if task is None:
        return from_trials(trials)
    if task.offers.shape[1] != len(trials.arms):
        raise InputError(f"the task has {task.offers.shape[1]} arms and {trials.source} has {len(trials.arms)}.")
    if len(task) == len(trials):
        return replace(task, design=trials)
    sequences = trials.sequences()
    if sequences.lengths.max() > len(task):
        raise InputError(f"the task has {len(task)} trials; {trials.source} needs {sequences.lengths.max()}.")
    return replace(task, design=trials, offers=task.offers[sequences.by_row(sequences.steps)])


def _looks_baited(task: Task) -> bool:
    """Whether the rewards are at least a thousand times likelier if unchosen arms collect them."""
    trials = task.design
    sequences = trials.sequences().where(trials.choice >= 0)
    rows, chance = sequences.rows, np.clip(task.offers[sequences.rows], 1e-3, 1 - 1e-3)
    choice, index = trials.choice[rows], np.arange(len(rows))
    begins, log_empty = np.repeat(sequences.starts[:-1], sequences.lengths), np.zeros(len(rows))
    for arm in range(len(trials.arms)):
        running = np.concatenate([[0], np.cumsum(np.log1p(-chance[:, arm]))])
        since = np.maximum(begins, np.maximum.accumulate(np.where(np.roll(choice, 1) == arm, index, 0)))
        log_empty[choice == arm] = np.maximum(running[index + 1] - running[since], np.log(1e-3))[choice == arm]
    plain, rewarded = chance[index, choice], trials.reward[rows] == (task.levels or (0, 1))[1]
    gain = np.where(rewarded, np.log(-np.expm1(log_empty) / plain), log_empty - np.log1p(-plain))
    return bool(gain[~np.isnan(trials.reward[rows])].sum() > np.log(1000))
