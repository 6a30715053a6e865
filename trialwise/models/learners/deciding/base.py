"""What the models with no learning share: scaled amounts and curves of choices."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.inputs import Played
from trialwise.models.learners.own_units import in_own_units
from trialwise.models.responses.softmax import Softmax
from trialwise.models.rewards import largest_reward
from trialwise.models.state import State, Values

MOST_POINTS = 11


class Decider(Agent):
    """Chooses by what this trial shows."""

    needs_rewards = False
    bandit_checks = False

    def shown(self, name: str, trials: Trials) -> np.ndarray:
        """A declared input as the step sees it, and NaN on missed trials."""
        declared = self.inputs()[name]
        values = declared.seen(declared.recorded(trials, self.name), trials).astype(float)
        values[trials.choice < 0] = np.nan
        return values


class AmountDecider(Decider):
    """Chooses between amounts, which the step divides by `p.amount_scale`."""

    amounts: tuple[str, ...] = ("amount",)  # the inputs that are in the amounts' unit
    varied: str  # the input that arms may lack, but not all of them

    stickiness = replace(Softmax.stickiness, fixed=0.0)
    bias = replace(Softmax.bias, fixed=0.0)

    @abstractmethod
    def worth(self, p: Values) -> Any:
        """Of each arm, in units of `p.amount_scale`."""

    def utility(self, amount: Any, p: Values) -> Any:
        """The worth of an amount that is sure, and paid now."""
        return amount / p.amount_scale

    def preference(self, state: State, p: Values) -> Any:
        return p.beta * self.worth(p)

    def report_outcome(self, state: State, p: Values, chosen: Any, reward: Any) -> dict[str, Any]:
        paid = pt.switch(pt.isnan(reward), np.nan, self.utility(p.reward_unit * reward, p))
        return in_own_units(p.amount_scale * self.worth(p), p, chosen, p.amount_scale * paid)

    def amount_scale(self, trials: Trials) -> float:
        return self.options["reward_scale"] or largest_reward(np.array([self.shown(n, trials) for n in self.amounts]))

    def columns(self, trials: Trials) -> Mapping[str, Any]:
        return {"amount_scale": self.amount_scale(trials)}

    def suits(self, trials: Trials) -> bool:
        return any(map(trials.has, self.inputs()[self.varied].columns(trials).values()))

    def for_table(self, trials: Trials) -> Any:
        model = super().for_table(trials).settled(reward_scale=self.amount_scale(trials))
        if not self.suits(trials):
            columns = self.inputs()[self.varied].columns(trials).values()
            raise InputError(
                f"{trials.source}: {self.name} needs a {self.varied} for at least one arm, and there is none of "
                f"{', '.join(columns)}. Add one, or name it with {self.varied}={{ARM: COLUMN}} "
                f"(--column {self.varied}:ARM=COLUMN)."
            )
        return model


def choice_curve(
    trials: Trials, played: Played, x: np.ndarray, arm: np.ndarray | int
) -> tuple[list[float], np.ndarray]:
    """Points along x, and each player's share of choices of `arm` there. A row whose x is NaN is left out.

    The points are x's own levels if those are few, and otherwise the means of equally filled bins.
    """
    rows = np.flatnonzero(np.isfinite(x) & (trials.choice >= 0) & ~trials.forced)
    values = pd.Series(x[rows])
    bins = values if values.nunique() <= MOST_POINTS else pd.qcut(values, MOST_POINTS, False, duplicates="drop")
    taken = played["choice"][rows] == np.broadcast_to(arm, len(trials))[rows, None]
    return values.groupby(bins).mean().tolist(), pd.DataFrame(taken).groupby(bins).mean().to_numpy().T


def against_the_rest(values: np.ndarray, arm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On each row, this arm's value and the largest of the others'."""
    is_own = np.arange(values.shape[1]) == arm[:, None]
    return values[is_own], np.where(is_own, -np.inf, values).max(axis=1)


def unit_of(sizes: np.ndarray, given: object, option: str) -> float:
    """What a prior is scaled by, so that it suits any unit: as given, or else the mean size to one figure."""
    if given is None:
        return float(f"{sizes.mean():.0e}") if sizes.any() else 1.0
    if not (isinstance(given, int | float) and 0 < given < np.inf):
        raise InputError(f"{option} must be a positive number, not {given!r}.")
    return float(given)
