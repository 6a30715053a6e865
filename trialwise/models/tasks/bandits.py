"""Bandits: tasks in which what each arm offers on each trial is fixed beforehand."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials, read_trials
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models.offers import OFFERED, offered_options
from trialwise.models.state import Noise, State, Values
from trialwise.models.tasks.base import Task, design_table


class Bandit(Task):
    """A task in which each arm's offer on each trial is fixed beforehand. The functions of `tw.tasks` make these.

    Parameters
    ----------
    design : Trials
        The rows to play. Its forced and missed trials stay so.
    offers : array of shape (rows, arms)
        The chance of a reward, or with no `levels` the mean payoff.
    levels : pair of float, or None
        What no reward and a reward pay.
    noise : float
        The sd of a payoff.
    baited : bool
        A reward that is set up waits until it is collected.

    Examples
    --------
    >>> tw.tasks.blocks(trials=100).offers.shape
    (100, 2)
    """

    def __init__(
        self,
        design: Trials,
        offers: np.ndarray,
        levels: tuple[float, float] | None = (0.0, 1.0),
        noise: float = 0.0,
        baited: bool = False,
    ) -> None:
        self.design, self.arms = design, design.arms
        self.levels, self.noise, self.baited = levels, noise, baited
        low, high = levels or (0.0, 0.0)
        self.values = {"offers": offers, "noise": np.array(noise), "low": np.array(low), "high": np.array(high)}

    def start(self, p: Values) -> State:
        return State(bait=p.each_arm(0.0))

    def answer(self, state: State, p: Values, chosen: Any, noise: Noise) -> State:
        if self.levels is None:
            paid = p.offers + p.noise * noise.normal(p.arms)
            return State(reward=(chosen * paid).sum(), outcomes=paid)
        armed = noise.uniform(p.arms) < p.offers
        armed = pt.maximum(armed, state.bait) if self.baited else armed
        paid = pt.switch(armed, p.high, p.low)
        return State(reward=(chosen * paid).sum(), outcomes=paid, bait=(1 - chosen) * armed)

    @property
    def offers(self) -> np.ndarray:
        return self.values["offers"]

    def reward_range(self) -> tuple[float, float]:
        return self.levels or (float(np.nanmin(self.offers) - 3 * self.noise), float(np.nanmax(self.offers)))

    def code_identity(self) -> object:
        return type(self), self.levels is None, self.baited


def _build(offers: Any, sessions: int, baited: bool = False, noise: float | None = None) -> Bandit:
    offers = np.asarray(offers, dtype=float)
    if offers.ndim != 2 or offers.shape[1] < 2 or not len(offers) or sessions < 1 or not np.isfinite(offers).all():
        raise InputError("a task needs at least one session, one trial, and a number for each of two or more arms.")
    if noise is None and ((offers < 0) | (offers > 1)).any():
        raise InputError("reward probabilities must lie between 0 and 1. For payoffs, use tasks.points.")
    trials, arms = offers.shape
    labels = ["left", "right"] if arms == 2 else [str(arm + 1) for arm in range(arms)]
    offers = np.tile(offers, (sessions, 1))
    columns = {f"{'p' if noise is None else 'payoff'}_{label}": offers[:, arm] for arm, label in enumerate(labels)}
    design = design_table(labels, trials, sessions, columns)
    return Bandit(design, offers, (0.0, 1.0) if noise is None else None, noise or 0.0, baited)


def constant(probabilities: Sequence[float], trials: int = 1000, sessions: int = 1, baited: bool = False) -> Bandit:
    """Arms whose chances of a reward never change.

    Parameters
    ----------
    probabilities : list of float
        One an arm.
    trials, sessions : int
        Trials in each session, and sessions.
    baited : bool
        A reward that is set up waits until it is collected.

    Returns
    -------
    Bandit

    Examples
    --------
    >>> task = tw.tasks.constant([0.8, 0.2], trials=500)
    """
    return _build(np.tile(probabilities, (max(trials, 0), 1)), sessions, baited)


def blocks(
    probabilities: Any = (0.8, 0.2),
    trials: int = 1000,
    block_length: int | Sequence[int] = 50,
    sessions: int = 1,
    baited: bool = False,
) -> Bandit:
    """Blocks of reward probabilities, in a cycle.

    Parameters
    ----------
    probabilities : list
        One list is rotated from block to block; a list of lists gives each block.
    trials, sessions : int
        Trials in each session, and sessions.
    block_length : int or list of int
        A list is cycled through.
    baited : bool
        A reward that is set up waits until it is collected.

    Returns
    -------
    Bandit

    Examples
    --------
    >>> tw.tasks.blocks([0.8, 0.2], trials=4, block_length=2).offers[:, 0].tolist()
    [0.8, 0.8, 0.2, 0.2]
    """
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
) -> Bandit:
    """Reward probabilities that swing around one half, evenly out of phase.

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, and sessions.
    period : float
        In trials.
    amplitude : float
        Up to 0.5.
    arms : int
    baited : bool
        A reward that is set up waits until it is collected.

    Returns
    -------
    Bandit

    Examples
    --------
    >>> task = tw.tasks.cosine(period=200, arms=3)
    """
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
) -> Bandit:
    """Reward probabilities whose log-odds start at zero and take a random walk.

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, and sessions.
    pull : float
        The share of the log-odds that is drawn back to zero each trial.
    noise : float
        The sd of a step.
    arms : int
    seed : int
        Of the walk, which is the same in every session.
    baited : bool
        A reward that is set up waits until it is collected.

    Returns
    -------
    Bandit

    Examples
    --------
    >>> task = tw.tasks.wandering(noise=0.1, seed=3)
    """
    from scipy.signal import lfilter

    steps = noise * np.random.default_rng(seed).normal(size=(trials, arms))
    return _build(1 / (1 + np.exp(-lfilter([0, 1], [1, pull - 1], steps, axis=0))), sessions, baited)


def points(means: Any, noise: float = 1.0, trials: int = 1000, sessions: int = 1) -> Bandit:
    """Arms with Normal payoffs.

    Parameters
    ----------
    means : array
        One an arm; or one row a trial, which then sets the number of trials.
    noise : float
        The sd of a payoff.
    trials, sessions : int
        Trials in each session, and sessions.

    Returns
    -------
    Bandit

    Examples
    --------
    >>> task = tw.tasks.points([60, 40], noise=10)
    """
    return _build(np.tile(means, (trials, 1)) if np.ndim(means) == 1 else means, sessions, noise=noise)


def pairs(
    probabilities: Mapping[str, float] | None = None,
    paired: Sequence[Sequence[str]] | None = None,
    trials: int = 240,
    transfer: int = 0,
    sessions: int = 1,
    seed: Any = 0,
) -> Bandit:
    """Options that are offered two at a time, on random sides. By default, Frank's probabilistic selection.

    Parameters
    ----------
    probabilities : dict, optional
        Each option's chance of a reward.
    paired : list of pairs, optional
        The pairs that are learned. By default the first option with the second, the third with the fourth, and so on.
    trials : int
        Of learning, in each session.
    transfer : int
        Further trials, on which any two options meet and there is no feedback.
    sessions : int
    seed : int
        Of the order and the sides.

    Returns
    -------
    Bandit

    Examples
    --------
    >>> task = tw.tasks.pairs({"A": 0.8, "B": 0.2, "C": 0.7, "D": 0.3}, trials=120, transfer=60)
    """
    chances = dict(probabilities or {"A": 0.8, "B": 0.2, "C": 0.7, "D": 0.3, "E": 0.6, "F": 0.4})
    learned = list(itertools.batched(chances, 2) if paired is None else paired)
    if not learned or any(len({*pair}) != 2 or len(pair) != 2 for pair in learned):
        raise InputError(
            "every pair needs two different options. Give an even number of them, or list them in paired=."
        )
    for option in {option for pair in learned for option in pair} - chances.keys():
        raise unknown("option", option, chances, "paired")
    if not all(0 <= chance <= 1 for chance in chances.values()):
        raise InputError("reward probabilities must lie between 0 and 1.")
    length = whole_number("trials", trials, 1) + whole_number("transfer", transfer, 0)
    rng, every_pair = np.random.default_rng(seed), list(itertools.combinations(chances, 2))

    def shuffled(among: Sequence[Sequence[str]], count: int) -> np.ndarray:
        evenly = rng.permutation(np.resize(rng.permutation(len(among)), count))
        return rng.permuted(np.array(among)[evenly], axis=1)

    whole_number("sessions", sessions, 1)
    offered = np.vstack(
        [np.vstack([shuffled(learned, trials), shuffled(every_pair, transfer)]) for _ in range(sessions)]
    )
    offers = np.vectorize({str(option): float(chance) for option, chance in chances.items()}.get)(offered.astype(str))
    is_transfer = np.tile(np.arange(length) >= trials, sessions)
    columns = {OFFERED: offered, "p": offers, "phase": np.where(is_transfer, "transfer", "learning")}
    columns["reward"] = np.where(is_transfer, np.nan, 0.0)
    return Bandit(design_table(["left", "right"], length, sessions, columns), offers)


def from_trials(
    trials: Any, baited: bool | None = None, payoffs: Sequence[str] | None = None, noise: float = 0.0
) -> Bandit:
    """A table's own sessions and schedule.

    Parameters
    ----------
    trials : table
        With a column of reward probabilities for each arm, such as `p_left` and `p_right`.
    baited : bool, optional
        By default this is read from the rewards.
    payoffs : list of str, optional
        For points: the column that holds what each arm offers.
    noise : float
        The sd of a payoff around that.

    Returns
    -------
    Bandit

    Examples
    --------
    >>> task = tw.tasks.from_trials("rat.csv")  # doctest: +SKIP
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
    options = offered_options(trials)
    available = np.ones(offers.shape, bool) if options is None else options >= 0
    if (gaps := (np.isnan(offers) & available).any(axis=1) & (trials.choice >= 0)).any():
        raise InputError(f"{trials.where(int(gaps.argmax()))}: the schedule is empty. Give every arm's value.")
    if payoffs is not None:
        return Bandit(trials, offers, None, noise)
    levels = np.unique(trials.reward[~np.isnan(trials.reward)])
    if len(levels) > 2:
        raise InputError(f"{trials.source} has over two reward levels. Name each arm's payoff column in payoffs=.")
    low, high = levels if len(levels) == 2 else (min(levels.min(initial=0), 0), levels.max(initial=0) or 1.0)
    task = Bandit(trials, offers, (float(low), float(high)))
    if baited and options is not None:
        raise InputError(f"{trials.source} has options on offer, and a bait would wait at an arm. Leave baited out.")
    task.baited = options is None and _looks_baited(task) if baited is None else baited
    return task


def _looks_baited(task: Bandit) -> bool:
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
