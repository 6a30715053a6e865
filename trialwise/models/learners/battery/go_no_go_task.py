"""The go/no-go task in which action and valence are crossed."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.data.cells import Labels
from trialwise.errors import InputError, whole_number
from trialwise.models.state import Noise, State, Values
from trialwise.models.tasks.base import Task, design_table

CONDITIONS = ("go to win", "go to avoid", "no-go to win", "no-go to avoid")


class GoNoGoTask(Task):
    """`condition` is each row's place in `CONDITIONS`."""

    levels = None

    def __init__(self, design: Trials, condition: np.ndarray, reliability: float, gain: float, loss: float) -> None:
        self.design, self.arms = design, design.arms
        avoid = condition % 2 == 1
        self.values = {
            "should_go": condition < 2,
            "better": np.where(avoid, 0.0, gain),
            "worse": np.where(avoid, loss, 0.0),
            "reliability": np.array(reliability),
        }

    def answer(self, state: State, p: Values, chosen: Any, noise: Noise) -> State:
        chance = pt.switch(pt.eq(chosen[1], p.should_go), p.reliability, 1 - p.reliability)
        return State(reward=pt.switch(noise.uniform() < chance, p.better, p.worse))

    def reward_range(self) -> tuple[float, float]:
        return float(self.values["worse"].min()), float(self.values["better"].max())

    def on(self, trials: Trials) -> Self:
        """A table's stimuli come in their own order, so they keep their own conditions."""
        loss, gain = self.reward_range()
        return type(self)(trials, conditions_of(trials), float(self.values["reliability"]), gain, loss)

    def code_identity(self) -> object:
        return type(self)


def go_no_go(trials: int = 240, sessions: int = 1, reliability: float = 0.8, seed: Any = 0) -> Task:
    """The task of Guitart-Masip et al. (2012): four stimuli, for going or not, to win 1 or to avoid losing 1.

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, which the stimuli share evenly, and sessions.
    reliability : float
        The chance of the better outcome after the right response, and of the worse after the wrong one.
    seed : int
        Of the stimuli's order.

    Returns
    -------
    Task

    Examples
    --------
    >>> task = tw.tasks.go_no_go(trials=240)
    """
    whole_number("trials", trials, 1)
    whole_number("sessions", sessions, 1)
    if not 0.5 <= reliability <= 1:
        raise InputError(f"reliability must lie between 0.5 and 1, not {reliability}.")
    ordered = np.tile(np.arange(trials) % len(CONDITIONS), (sessions, 1))
    condition = np.random.default_rng(seed).permuted(ordered, axis=1).ravel()
    design = design_table(("0", "1"), trials, sessions, {"context": np.take(CONDITIONS, condition)})
    return GoNoGoTask(design, condition, reliability, gain=1.0, loss=-1.0)


def by_stimulus(trials: Trials) -> Trials:
    """With each stimulus as a context."""
    if "context" in trials.roles:
        return trials
    if not trials.has("stimulus"):
        raise InputError(
            f"{trials.source}: go-no-go learns each stimulus apart. Name its column with context= (--context)."
        )
    column = trials.column("stimulus")
    labels = Labels.of(column)
    if (empty := labels.spread([not text for text in labels.texts], bool) & (trials.choice >= 0)).any():
        raise InputError(f"{trials.where(int(empty.argmax()))}, column {column.name!r}: empty. Name the stimulus.")
    return replace(trials, context=labels.codes)


def conditions_of(trials: Trials) -> np.ndarray:
    """Each row's place in `CONDITIONS`, read from what its stimulus paid in that session, so counterbalanced or not."""
    trials = by_stimulus(trials)
    sequences = trials.sequences()
    sequence, reward = sequences.by_row(sequences.numbers), np.nan_to_num(trials.reward)
    gained, lost = (np.bincount(sequence, paid)[sequence] > 0 for paid in (reward > 0, reward < 0))
    if (both := gained & lost).any():
        raise InputError(
            f"{trials.where(int(both.argmax()))}: this stimulus brings both gains and losses, so it is in none of the "
            "task's four conditions. Check which column is the context."
        )
    # One that never paid anything is taken to be what it is in the other sessions.
    avoid = lost | (~gained & (np.bincount(trials.context, reward)[trials.context] < 0))
    should_go = np.bincount(sequence, _speaks_for_going(trials, avoid))[sequence] >= 0
    return 2 * ~should_go + avoid


def _speaks_for_going(trials: Trials, avoid: np.ndarray) -> np.ndarray:
    """+1 where going ended well or holding back ended badly, −1 for the reverse, and 0 with no outcome."""
    ended_well = np.where(avoid, trials.reward == 0, trials.reward > 0)
    return np.where(ended_well == (trials.choice == 1), 1, -1) * ~np.isnan(trials.reward)


def from_trials(trials: Trials) -> Task:
    """With the reliability and the stakes that the table shows."""
    paid = trials.reward[~np.isnan(trials.reward)]
    gain, loss = paid.max(initial=0), paid.min(initial=0)
    if not np.isin(paid, [loss, 0, gain]).all():
        raise InputError(f"{trials.source} has gains or losses of several sizes. Pass task= a tw.Task that pays them.")
    condition = conditions_of(trials)
    agreement = _speaks_for_going(trials, condition % 2 == 1) * np.where(condition < 2, 1, -1)
    return GoNoGoTask(trials, condition, (agreement > 0).sum() / max(len(paid), 1), gain, loss)
