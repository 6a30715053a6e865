"""Tasks whose outcomes do not depend on the response, and so are drawn beforehand."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError, whole_number
from trialwise.models.rewards import reward_levels
from trialwise.models.state import Noise, State, Values
from trialwise.models.tasks.base import Replay, design_table


class Guessing(Replay):
    """One of two arms is right on each trial. Where the table has rewards, choosing it pays the larger."""

    def __init__(self, design: Trials, right_arm: np.ndarray) -> None:
        super().__init__(design)
        self.pays = "reward" in design.roles
        low, high = reward_levels(design)
        self.levels = low, high
        self.values = {"right_arm": right_arm, "low": np.array(low), "high": np.array(high)}

    def answer(self, state: State, p: Values, chosen: Any, noise: Noise) -> State:
        return State(reward=pt.switch(pt.eq(chosen[1], p.right_arm), p.high, p.low)) if self.pays else State()


def _shape(trials: int, sessions: int) -> tuple[int, int]:
    whole_number("trials", trials, 1)
    whole_number("sessions", sessions, 1)
    return sessions, trials


def _chances(name: str, values: Any) -> np.ndarray:
    chances = np.asarray(values, dtype=float)
    if not chances.size or not ((chances >= 0) & (chances <= 1)).all():
        raise InputError(f"{name} must lie between 0 and 1; got {values!r}.")
    return chances


def _chance(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"{name} must be one number between 0 and 1; got {value!r}.")
    return float(value)


def volatile(
    trials: int = 320,
    sessions: int = 1,
    probability: float = 0.8,
    block_lengths: Sequence[int] = (80, 20, 20, 20, 20),
    seed: Any = 0,
) -> Guessing:
    """Guess a binary input whose probability reverses, in stable and in volatile stretches (Behrens et al. 2007).

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, and sessions.
    probability : float
        Of an input of 1 in the first block, and of 0 in the next.
    block_lengths : list of int
        It is cycled through.
    seed : int
        Of the inputs, which every simulated subject shares.

    Returns
    -------
    Task
        Its arms are 0 and 1, and a right guess pays 1.

    Examples
    --------
    >>> table = tw.model("hgf").simulate(tw.tasks.volatile(), omega2=-2.5, omega3=-6, beta=3)
    """
    shape = _shape(trials, sessions)
    _chance("probability", probability)
    for length in np.ravel(block_lengths).tolist() or [0]:
        whole_number("each of block_lengths", length, 1)
    block = np.searchsorted(np.cumsum(np.resize(block_lengths, trials)), np.arange(trials), side="right")
    chance = np.broadcast_to(np.where(block % 2, 1 - probability, probability), shape).ravel()
    inputs = (np.random.default_rng(seed).random(len(chance)) < chance).astype(int)
    columns = {"input": inputs, "p_0": 1 - chance, "p_1": chance}
    return Guessing(design_table(("0", "1"), trials, sessions, columns), inputs)


def helicopter(
    trials: int = 200,
    sessions: int = 1,
    hazard: float = 0.1,
    noise_sd: float = 17.5,
    width: float = 300.0,
    seed: Any = 0,
) -> Replay:
    """Predict outcomes that scatter about a hidden mean, which now and then jumps (Nassar et al. 2010).

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, and sessions.
    hazard : float
        The chance a trial that the mean is drawn anew.
    noise_sd : float
        Of an outcome about the mean.
    width : float
        Means and outcomes lie between 0 and this.
    seed : int
        Of the outcomes, which every simulated subject shares.

    Returns
    -------
    Task
        With no choice. The outcomes are its rewards.

    Examples
    --------
    >>> task = tw.tasks.helicopter(hazard=0.125, noise_sd=10)
    """
    shape = _shape(trials, sessions)
    if not (noise_sd > 0 and width > 0):
        raise InputError("noise_sd and width must be above 0.")
    rng = np.random.default_rng(seed)
    jumps = rng.random(shape) < _chance("hazard", hazard)
    jumps[:, 0] = True
    means = rng.uniform(0, width, jumps.sum())[np.cumsum(jumps) - 1]
    outcomes = np.clip(rng.normal(means, noise_sd), 0, width)
    columns = {"reward": outcomes, "true_mean": means, "noise_sd": noise_sd, "change_point": jumps.ravel().astype(int)}
    return Replay(design_table((), trials, sessions, columns), pays=True)


def conditioning(
    probabilities: Mapping[str, Any] | None = None, trials: int = 200, sessions: int = 1, seed: Any = 0
) -> Replay:
    """Pavlovian conditioning: stimuli come in random order, and each is followed by an outcome with its own chance.

    Parameters
    ----------
    probabilities : dict, optional
        For each stimulus a chance, or a list of them for phases of equal length. By default "CS+" is acquired and
        then reversed with "CS-": {"CS+": [0.8, 0.2], "CS-": [0.2, 0.8]}.
    trials, sessions : int
        Trials in each session, and sessions.
    seed : int
        Of the stimuli and outcomes, which every simulated subject shares.

    Returns
    -------
    Task
        With no choice.

    Examples
    --------
    >>> extinction = tw.tasks.conditioning({"tone": [0.9, 0.0], "light": 0.0})
    """
    shape = _shape(trials, sessions)
    probabilities = probabilities or {"CS+": [0.8, 0.2], "CS-": [0.2, 0.8]}
    if not isinstance(probabilities, Mapping):
        raise InputError(f"probabilities takes a chance for each stimulus, as {{'tone': 0.8}}; got {probabilities!r}.")
    phases = [_chances(f"the probabilities of {name}", each).ravel() for name, each in probabilities.items()]
    schedule = np.array([each[np.arange(trials) * len(each) // trials] for each in phases])
    rng = np.random.default_rng(seed)
    shown = rng.integers(len(phases), size=shape)
    chance = schedule[shown, np.arange(trials)].ravel()
    outcomes = (rng.random(len(chance)) < chance).astype(float)
    columns = {"stimulus": np.array(list(probabilities))[shown.ravel()], "reward": outcomes}
    return Replay(design_table((), trials, sessions, columns), pays=True)
