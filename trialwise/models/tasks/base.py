"""What every task offers: the trials to play, and how the world answers."""

import copy
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials, read_trials
from trialwise.errors import InputError, whole_number
from trialwise.models.offers import OFFERED, offered_options
from trialwise.models.rewards import reward_levels
from trialwise.models.state import Noise, State, Values


class Task(ABC):
    """What the world shows, and how it answers a choice. Write `answer`, and `start` if it has a state.

    Parameters
    ----------
    trials : int
        In each session. The state starts afresh whenever the learner's does.
    sessions : int
    **columns
        A number, or one value for each of a session's trials or of all rows. Each becomes a column of the simulated
        table, which the learner may read, and the task's own functions see it as `p.NAME`. An array of shape
        (trials, arms) becomes the columns `NAME_<arm>`, and one named `context` marks interleaved problems.

    Examples
    --------
    >>> class Depleting(tw.Task):
    ...     def start(self, p):
    ...         return tw.State(chance=p.each_arm(0.8))
    ...
    ...     def answer(self, state, p, chosen, noise):
    ...         reward = noise.uniform() < (chosen * state.chance).sum()
    ...         return tw.State(reward=reward, chance=pt.switch(chosen, 0.8 * state.chance, 0.8))
    >>> table = tw.model("q-learning").simulate(Depleting(trials=500), alpha=0.3, beta=4, forgetting=0.1)
    """

    arms: Sequence[str] = ("left", "right")  # none where nothing is chosen
    pays: bool = True  # if not, its tables have no reward column
    levels: tuple[float, float] | None = (0.0, 1.0)  # what no reward and a reward pay; None for rewards of any size

    def __init__(self, trials: int = 1000, sessions: int = 1, **columns: Any) -> None:
        whole_number("trials", trials, 1)
        whole_number("sessions", sessions, 1)
        by_row = {name: self._by_row(name, np.asarray(each), trials, sessions) for name, each in columns.items()}
        self.design = design_table(self.arms, trials, sessions, by_row, self.pays)
        self.values: dict[str, np.ndarray] = {name: each for name, each in by_row.items() if each.dtype.kind in "biuf"}

    def _by_row(self, name: str, values: np.ndarray, trials: int, sessions: int) -> np.ndarray:
        values = np.atleast_1d(values)
        if len(values) not in (1, trials, trials * sessions) or values.shape[1:] not in ((), (len(self.arms),)):
            raise InputError(
                f"{name} must be a number, or {trials} of them, or have shape ({trials}, {len(self.arms)}) for one "
                f"an arm. Its shape is {values.shape}."
            )
        return values[np.arange(trials * sessions) % len(values)]

    def __len__(self) -> int:
        return len(self.design)

    def start(self, p: Values) -> State:
        return State()

    def show(self, state: State, p: Values, noise: Noise) -> State:
        """Before the trial: the learner's inputs that follow from earlier trials, and any change of state."""
        return State()

    @abstractmethod
    def answer(self, state: State, p: Values, chosen: Any, noise: Noise) -> State:
        """After each choice, whose name is `p.stage`: the `reward`, the inputs that follow, and any change of state.

        `chosen` is 1 for the chosen option and 0 for the others. A label is answered as its level's index.
        """

    def reward_range(self) -> tuple[float, float]:
        """About the least and the most that it pays, which set a learner's scale before any reward has been seen."""
        return self.levels or (0.0, 1.0)

    @property
    def offers(self) -> np.ndarray | None:
        """Each arm's expected reward, (rows, arms), where that is fixed beforehand."""
        return None

    def code_identity(self) -> object:
        """Equal for tasks whose functions trace alike. A user's may read anything, so it is traced anew."""
        return uuid.uuid4().hex

    def on(self, trials: Trials) -> Self:
        """Laid over a table's own rows: all of them in turn, or else each of its sequences from the start."""
        if len(self.design.arms) != len(trials.arms):
            raise InputError(f"the task has {len(self.design.arms)} arms and {trials.source} has {len(trials.arms)}.")
        options = offered_options(self.design)
        if options is not None and not np.array_equal(options, np.asarray(offered_options(trials))):
            raise InputError(
                f"the task puts other options on offer than {trials.source} does. Give the table each arm's reward "
                f"probability, in {', '.join(f'p_{arm}' for arm in trials.arms)}, and leave the task out."
            )
        laid = copy.copy(self)
        laid.design = trials
        if len(self) != len(trials):
            sequences = trials.sequences()
            if sequences.lengths.max() > len(self):
                raise InputError(f"the task has {len(self)} trials; {trials.source} needs {sequences.lengths.max()}.")
            steps = sequences.by_row(sequences.steps)
            laid.values = {name: each[steps] if each.ndim else each for name, each in self.values.items()}
        return laid


class Replay(Task):
    """A table's own rows, in which nothing depends on the response. If it `pays`, the table's outcomes come again."""

    def __init__(self, design: Trials, pays: bool = False) -> None:
        self.design, self.arms, self.pays = design, design.arms, pays
        self.values = {"outcome": np.nan_to_num(design.reward)} if pays else {}
        if pays:
            low, high = reward_levels(design)
            self.levels = (low, high) if (np.isin(design.reward, (low, high)) | np.isnan(design.reward)).all() else None

    def answer(self, state: State, p: Values, chosen: Any, noise: Noise) -> State:
        return State(reward=p.outcome) if self.pays else State()

    def reward_range(self) -> tuple[float, float]:
        return self.levels or (float(self.values["outcome"].min()), float(self.values["outcome"].max()))

    def code_identity(self) -> object:
        return type(self), self.pays


def design_table(
    arms: Sequence[str], trials: int, sessions: int, columns: Mapping[str, Any], pays: bool = True
) -> Trials:
    """Rows to be played, whose choices and rewards only hold their places. A column may have one value an arm."""
    sequences = Sequences.of_lengths(np.full(sessions, trials))
    table: dict[str, Any] = {"session": sequences.numbers + 1, "trial": sequences.steps + 1}
    if arms:
        offered = pd.DataFrame(columns.get(OFFERED, np.zeros((sessions * trials, 1))))
        first_available = (offered.notna() & (offered != "")).to_numpy().argmax(axis=1)
        table["choice"] = pd.Categorical.from_codes(first_available, list(arms))
    if pays:
        table["reward"] = 0.0
    for name, values in columns.items():
        per_arm = np.ndim(values) == 2
        table |= {f"{name}_{arm}": values[:, index] for index, arm in enumerate(arms)} if per_arm else {name: values}
    return read_trials(pd.DataFrame(table), reward=None if pays else False)
