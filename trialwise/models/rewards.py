"""Rewards in the user's units, as agents see them."""

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.registry import suited


def largest_reward(rewards: np.ndarray) -> float:
    """In absolute size. Dividing by it lets one set of priors serve points, millilitres and 0/1."""
    return float(np.nanmax(np.abs(rewards), initial=0.0)) or 1.0


def reward_levels(trials: Trials) -> list[float]:
    """The unrewarded and the rewarded level: the two commonest. A lone level is a reward if it is above zero."""
    levels = sorted(pd.Series(trials.reward).value_counts().index[:2].tolist())
    if len(levels) == 2:
        return levels
    return [0.0, levels[0]] if levels and levels[0] > 0 else [levels[0] if levels else 0.0, 1.0]


def as_binary(trials: Trials, levels: list[float], model: str, for_points: str) -> np.ndarray:
    other = ~(np.isin(trials.reward, levels) | np.isnan(trials.reward))
    if other.any():
        row = int(other.argmax())
        way_out = f"For points, fit {for_points}; otherwise recode" if for_points else "Recode"
        raise InputError(
            f"{trials.where(row)}, column {trials.roles['reward']!r}: {trials.reward[row]:g} is a third reward level "
            f"beside {levels[0]:g} and {levels[1]:g}, and {model} needs two. {way_out} the rewards. " + suited(trials)
        )
    return np.where(np.isnan(trials.reward), np.nan, trials.reward == levels[1])
