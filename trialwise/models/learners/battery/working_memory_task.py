"""Blocks in which each of a few stimuli has one action that always pays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Trials, read_trials
from trialwise.data.cells import Labels
from trialwise.data.sequences import dense, nested
from trialwise.errors import InputError, whole_number
from trialwise.models.rewards import reward_levels
from trialwise.models.tasks import bandits

SHOWINGS = 10  # of each stimulus, by default


class Associations(bandits.Bandit):
    def on(self, trials: Trials) -> Any:
        """A table's stimuli come in their own order, so they keep their own right actions."""
        return from_trials(trials, "stimulus")


def working_memory(
    trials: int | None = None,
    sessions: int = 15,
    set_sizes: Sequence[int] = (2, 3, 4, 5, 6),
    arms: int = 3,
    seed: Any = 0,
) -> bandits.Bandit:
    """The task of Collins & Frank (2012). Each session is a block with new stimuli, in random order.

    Parameters
    ----------
    trials : int, optional
        In each block. By default ten for each of its stimuli.
    sessions : int
        How many blocks.
    set_sizes : list of int
        The blocks take these in turn.
    arms : int
        How many actions.
    seed : int
        Of the order, and of which action is right.

    Returns
    -------
    Bandit

    Examples
    --------
    >>> task = tw.tasks.working_memory(set_sizes=[3, 6], sessions=10)
    """
    whole_number("trials", 1 if trials is None else trials, 1)
    whole_number("sessions", sessions, 1)
    whole_number("arms", arms, 2)
    for size in list(set_sizes) or [0]:
        whole_number("each of set_sizes", size, 1)
    rng, sizes = np.random.default_rng(seed), np.resize(set_sizes, sessions)
    shown = [rng.permutation(np.arange(trials or SHOWINGS * size) % size) for size in sizes]
    block = np.repeat(np.arange(sessions), [len(each) for each in shown])
    stimulus = np.concatenate(shown)
    correct = rng.integers(arms, size=(sessions, sizes.max()))[block, stimulus]
    table = {
        "session": block + 1,
        "trial": np.concatenate([np.arange(len(each)) + 1 for each in shown]),
        "choice": pd.Categorical.from_codes(np.zeros(len(block), int), [str(arm + 1) for arm in range(arms)]),
        "reward": 0.0,
        "set_size": sizes[block],
        "stimulus": stimulus + 1,
        "correct_action": correct + 1,
    }
    return Associations(read_trials(pd.DataFrame(table)), np.eye(arms)[correct])


def from_trials(trials: Trials, column: str) -> bandits.Bandit:
    """`column` names the stimuli. The right action for each is the one that paid, or else one not tried."""
    if trials.schedule() is not None:
        return bandits.from_trials(trials, baited=False)
    item = dense(nested(trials.session, Labels.of(trials.column(column)).codes))
    low, high = reward_levels(trials)
    known, won = ~np.isnan(trials.reward), trials.reward == high
    evidence = np.zeros((item.max() + 1, len(trials.arms)))
    np.add.at(evidence, (item[known], trials.choice[known]), np.where(won[known], 1, -1))
    correct = evidence.argmax(axis=1)[item]
    if (against := known & (won != (trials.choice == correct))).any():
        raise InputError(
            f"{trials.where(int(against.argmax()))}: this stimulus has no one action that always pays. Add the columns "
            f"{', '.join(f'p_{arm}' for arm in trials.arms)} with each action's chance of a reward."
        )
    return Associations(trials, np.eye(len(trials.arms))[correct], (low, high))
