"""A learner with all that is derived from it: its likelihood, latents and simulator."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.compiler.likelihood import Likelihood
from trialwise.data import Trials, read_trials
from trialwise.models import tasks
from trialwise.models.base import Latents
from trialwise.models.categories import draw_categories
from trialwise.models.given import checked, require_one_or_one_a_row, values_by_parameter
from trialwise.models.learner import Learner
from trialwise.models.play import scoring, simulation
from trialwise.models.play.latents import expected_latents, latent_draws
from trialwise.models.play.player import Player
from trialwise.models.responses.base import CHOICE_RULE
from trialwise.parameters.declarations import Draws, Parameter


class Agent(Learner):
    """A learner: declare parameters as class attributes, and write `start`, `preference` and `learn`.

    They are in PyTensor arithmetic. Further inputs are declared with `tw.Number` and `tw.Label`, and a trial of
    several stages with `stages`.

    Parameters
    ----------
    response : str or subclass of Response
        How the preference becomes what was measured. By default "softmax".
    signal : str, optional
        A column that follows some latents, such as "dopamine ~ prediction_error". It is fitted with the choices.
    drifting : list of str
        Parameters that take a random walk on their link scale. `mean_reverting=True` pulls every walk back to zero.
    carry_over : bool
        Keep the state between a subject's sessions.
    reward_scale : float, optional
        What rewards are divided by. By default the table's largest absolute reward.
    inputs, labels : dict, optional
        For a declared input, the table's column, and a `Label`'s levels in order.
    fixed, free, priors, formulas, effects, grouping, correlated
        As for every model; see `tw.model`.

    Examples
    --------
    >>> class Delta(tw.Agent):
    ...     alpha = tw.Rate("learning rate")
    ...     beta = tw.Positive("inverse temperature")
    ...
    ...     def start(self, p):
    ...         return tw.State(value=p.each_arm(0.0))
    ...
    ...     def preference(self, state, p):
    ...         return p.beta * state.value
    ...
    ...     def learn(self, state, p, chosen, reward):
    ...         return tw.State(value=state.value + p.alpha * chosen * (reward - state.value))
    """

    def unless_given(self) -> Mapping[str, float]:
        theirs = {name: value for response in self.responses for name, value in response.unless_given.items()}
        return dict.fromkeys(CHOICE_RULE, 0.0) | theirs

    def player(self, trials: Trials, parameters: Mapping[str, Parameter] | None = None) -> Player:
        return Player(self, trials, parameters)

    def sampled_paths(self, trials: Trials) -> dict[str, str]:
        if not self.draws_latents(trials):
            return {}
        # The table may be a task's, which has nothing yet in the columns that a simulation fills.
        return {walk.steps: walk.sd for walk in Player(self, trials, simulated=True).sampled}

    def task_on(self, trials: Trials, task: tasks.Task | None = None) -> tasks.Task:
        """A task laid over the table's own rows; by default the one that the table describes."""
        return self.task_of(trials) if task is None else task.on(trials)

    def as_task(self, task: Any) -> tasks.Task:
        return task if isinstance(task, tasks.Task) else self.task_of(read_trials(task))

    def likelihood(self, trials: Trials, per_trial: Collection[str] = ()) -> Likelihood:
        return self.player(trials).likelihood(per_trial)

    def pointwise(self, trials: Trials, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return scoring.pointwise(self.player(trials), draws)

    def choice_probabilities(self, trials: Trials, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of rows with each arm's one-step-ahead probability, (rows, draws, arms). Misses are left out."""
        return scoring.choice_probabilities(self.player(trials), draws)

    def predict(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        if self.responded():
            return scoring.one_step_draws(self.player(trials), draws, rng)
        choices = np.full((len(trials), draws.count), -1)
        for rows, chances in self.choice_probabilities(trials, draws):
            choices[rows] = draw_categories(chances, rng)
        return choices

    def latent_draws(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> Iterator[Latents]:
        return latent_draws(self.player(trials), draws, rng)

    def play(
        self, trials: Trials, draws: Draws, rng: np.random.Generator, task: tasks.Task | None = None
    ) -> dict[str, np.ndarray]:
        """Each draw plays the table's task, or this one: `choice`, `reward` and the inputs drawn, (rows, draws)."""
        return simulation.play(Player(self, trials, simulated=True), self.task_on(trials, task), draws, rng)

    def replicate(
        self, trials: Trials, draws: Draws, rng: np.random.Generator, task: tasks.Task | None = None
    ) -> Iterator[Trials]:
        return simulation.as_trials(self, trials, self.play(trials, draws, rng, task))

    def _at(self, trials: Any, given: Mapping[str, Any]) -> tuple[Player, Draws]:
        trials = read_trials(trials)
        self._require_rewards(trials)
        parameters, values = self._given(trials, given)
        for name, value in values.items():
            require_one_or_one_a_row(name, value.shape, len(trials))
        return self.player(trials, parameters), Draws.single(values)

    def log_likelihood(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """One-step-ahead, one value a row. Stickiness and bias are 0 unless given."""
        player, draws = self._at(trials, parameters)
        result = np.zeros(len(player.trials))
        for rows, values in scoring.pointwise(player, draws):
            result[rows] = values[:, 0]
        return result

    def latents(self, trials: Any, /, **parameters: Any) -> pd.DataFrame:
        """One row a trial. What depends on a walk is its smoothed mean, with `_sd`, `_filtered` and `_filtered_sd`."""
        return expected_latents(*self._at(trials, parameters))

    def simulate(self, task: Any, /, subjects: int = 1, seed: Any = None, **parameters: Any) -> pd.DataFrame:
        """Agents play the task. A parameter is a number, one value a trial, or one a subject as (subjects, 1).

        The table also holds the true latents.
        """
        task = self.as_task(task)
        resolved, values = self._given(task.design, parameters)
        player = Player(self, task.design, resolved, simulated=True)
        return simulation.simulate(player, task, values, subjects, np.random.default_rng(seed))

    def _given(self, trials: Trials, given: Mapping[str, Any]) -> tuple[dict[str, Parameter], dict[str, np.ndarray]]:
        """The parameters when these values override the settings, and the values of those left free."""
        parameters, values = self.parameters(trials), {}
        for name, value in values_by_parameter(self.name, parameters, given, self.unless_given()).items():
            values[name] = checked(parameters[name], value)
            # Held at zero, a walk or a lapse is left out of the compiled step.
            absent = name.startswith(("drift", "lapse")) and not values[name].any()
            parameters[name] = replace(parameters[name], fixed=0.0 if absent else None, follows=None)
        return parameters, values
