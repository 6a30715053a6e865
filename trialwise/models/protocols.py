"""What a family of models can do. Code above `models` asks for one of these, never for a class or an option's name."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from trialwise.data import Trials
    from trialwise.models.play.player import Player
    from trialwise.models.tasks import Task
    from trialwise.parameters.declarations import Draws, Parameter


@runtime_checkable
class PlaysTask(Protocol):
    """It chooses, and a task answers."""

    def task_on(self, trials: "Trials", task: "Task | None" = None) -> "Task": ...

    def play(
        self, trials: "Trials", draws: "Draws", rng: "np.random.Generator", task: "Task | None" = None
    ) -> dict[str, "np.ndarray"]: ...


@runtime_checkable
class WeighsArms(Protocol):
    """If it `has_choice`, it gives each arm's probability on each trial."""

    has_choice: bool

    def choice_probabilities(self, trials: "Trials", draws: "Draws") -> Iterator[tuple["np.ndarray", "np.ndarray"]]: ...


@runtime_checkable
class HasPlayer(Protocol):
    """It runs trial by trial, so that its parameters may take walks, and particles or a grid may follow them."""

    def player(self, trials: "Trials", parameters: Mapping[str, "Parameter"] | None = None) -> "Player": ...


@runtime_checkable
class WeighsInformation(PlaysTask, HasPlayer, Protocol):
    """It sets expected information against expected reward, by the parameters `info_weight` and `beta`."""

    hybrid: str  # the model that sets it beside its rivals

    def expectations(self, state: Any, p: Any) -> Any: ...


@runtime_checkable
class Forecasts(Protocol):
    """It predicts beyond a table's last row."""

    def forecast_draws(
        self, trials: "Trials", draws: "Draws", steps: int, rng: "np.random.Generator"
    ) -> "pd.DataFrame": ...


@runtime_checkable
class HasStates(Protocol):
    """A hidden state, discrete or continuous, lies behind its observed columns."""

    @property
    def specs(self) -> Mapping[str, Any]:
        """Its arrays of parameters, among which is "transition"."""

    def observed_levels(self) -> dict[str, list[Any]]: ...

    def covariate_columns(self) -> list[str]: ...

    def viterbi_draws(self, trials: "Trials", draws: "Draws") -> "np.ndarray": ...


@runtime_checkable
class HasDiscreteStates(HasStates, Protocol):
    """Its state is one of a few, with a matrix of transitions between them."""

    def state_labels(self) -> list[Any]: ...


@runtime_checkable
class LacksCode(Protocol):
    """It stands for a user's model in a saved fit, and computes nothing."""

    def refuse(self) -> NoReturn: ...
