"""The two-step task: a first choice leads to one of two states, where a second choice may pay."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, whole_number
from trialwise.models.rewards import reward_levels
from trialwise.models.state import Noise, State, Values
from trialwise.models.tasks.base import Task, design_table

CHANCES = ("p11", "p12", "p21", "p22")  # by state, then by second choice
LOWEST, HIGHEST, STEP_SD = 0.25, 0.75, 0.025


class TwoStepTask(Task):
    """`chances` is (rows, 4), in the order of `CHANCES`."""

    def __init__(self, design: Trials, chances: np.ndarray, common: float, low: float = 0, high: float = 1) -> None:
        self.design, self.arms = design, design.arms
        self.levels = (low, high)
        self.values = {"chances": chances, "common": np.array(common), "low": np.array(low), "high": np.array(high)}

    def start(self, p: Values) -> State:
        return State(place=0.0)

    def answer(self, state: State, p: Values, chosen: Any, noise: Noise) -> State:
        if p.stage == "choice":
            place = pt.switch(noise.uniform() < p.common, chosen[1], chosen[0])
            return State(place=place, state=place)
        chance = pt.switch(state.place, p.chances[2:], p.chances[:2]) @ chosen
        return State(reward=pt.switch(noise.uniform() < chance, p.high, p.low))

    def code_identity(self) -> object:
        return type(self)


def _walks(sequences: Sequences, step_sd: float, seed: Any) -> np.ndarray:
    """Each sequence's own four walks, reflected at the bounds."""
    rng, width = np.random.default_rng(seed), HIGHEST - LOWEST
    steps = step_sd * rng.normal(size=(len(sequences.rows), 4))
    steps[sequences.starts[:-1]] = rng.uniform(0, 2 * width, (len(sequences), 4))
    return sequences.by_row(LOWEST + np.abs(steps.cumsum(axis=0) % (2 * width) - width))


def two_step(trials: int = 200, sessions: int = 1, common: float = 0.7, noise: float = STEP_SD, seed: Any = 0) -> Task:
    """The two-step task of Daw et al. (2011). Four chances of a reward wander between 0.25 and 0.75.

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, and sessions.
    common : float
        The chance that the first arm leads to the first state, and the second to the second.
    noise : float
        The sd of a step in each chance.
    seed : int
        Of the walks, which differ between sessions and are the same for every subject.

    Returns
    -------
    Task

    Examples
    --------
    >>> task = tw.tasks.two_step(trials=200)
    """
    whole_number("trials", trials, 1)
    whole_number("sessions", sessions, 1)
    if not (0.5 <= common <= 1 and 0 <= noise < np.inf):
        raise InputError(f"common must lie between 0.5 and 1, and noise be 0 or more; got {common} and {noise}.")
    chances = _walks(Sequences.of_lengths(np.full(sessions, trials)), noise, seed)
    design = design_table(("1", "2"), trials, sessions, dict(zip(CHANCES, chances.T, strict=True)))
    return TwoStepTask(design, chances, common)


def from_trials(trials: Trials, common: float) -> Task:
    """With the table's own chances, or with Daw's walk if it has none."""
    levels = reward_levels(trials)
    if not np.isin(trials.reward[~np.isnan(trials.reward)], levels).all():
        raise InputError(f"{trials.source} has over two reward levels. Pass task= a tw.Task that pays them.")
    if not any(map(trials.has, CHANCES)):
        return TwoStepTask(trials, _walks(trials.sequences(), STEP_SD, seed=0), common, *levels)
    chances = np.column_stack([trials.numbers(name) for name in CHANCES])
    wrong = ~((chances >= 0) & (chances <= 1)) & (trials.choice >= 0)[:, None]
    if wrong.any():
        row, place = np.argwhere(wrong)[0]
        raise trials.origin.bad_cell(row, trials.column(CHANCES[place]), "is no probability. Give it between 0 and 1.")
    return TwoStepTask(trials, chances, common, *levels)
