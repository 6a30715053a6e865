"""An agent set to one table: its compiled steps, and the table cut into batches of lanes."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError
from trialwise.models.parameters import Draws, Parameter
from trialwise.models.play import choice
from trialwise.models.play.walks import Mode, Walk
from trialwise.models.play.wiring import CHOICE, LOG_LIKELIHOOD, REWARD, SCORED, TAUGHT, Shape, Trial, flag
from trialwise.recursion import expression as ex
from trialwise.recursion.forward import Forward
from trialwise.recursion.gradient import Gradient
from trialwise.recursion.likelihood import Likelihood
from trialwise.recursion.mistakes import explained
from trialwise.recursion.step import Step

if TYPE_CHECKING:
    from trialwise.models.agent import Agent

CHUNK = 2**19  # rows × lanes computed at a time
MOST_LANES = 2**24  # of one sequence; it spaces the rows' random numbers
_built: dict[Any, Any] = {}


class Player:
    def __init__(self, agent: "Agent", trials: Trials, parameters: Mapping[str, Parameter] | None = None) -> None:
        self.agent, self.trials = agent, trials
        self.parameters = agent.parameters(trials) if parameters is None else parameters
        with explained():
            columns = {name: np.asarray(value, dtype=float) for name, value in agent.columns(trials).items()}
        self.data: dict[str, Any] = {
            CHOICE: np.maximum(trials.choice, 0),
            REWARD: np.nan_to_num(agent.rewards(trials)),
            SCORED: agent.scored(trials),
            TAUGHT: (trials.choice >= 0) & ~(np.isnan(trials.reward) & agent.needs_rewards),
            **{name: each.fixed for name, each in self.parameters.items() if each.fixed is not None},
        }
        for name, array in columns.items():
            if array.ndim and len(array) != len(trials):
                raise InputError(f"{agent.name}: column {name!r} has {len(array)} values for {len(trials)} rows.")
            parts = array.reshape(len(trials), -1).T if array.ndim else [array]
            self.data |= {f"column {name} {index}": part for index, part in enumerate(parts)}
        self.walks = agent.walks(self.parameters)
        self.shape = Shape(
            arms=len(trials.arms),
            sources=tuple(
                (name, float(each.fixed) if each.fixed == 0 else each.follows or name)
                for name, each in self.parameters.items()
            ),
            # A walk roams the parameter's whole domain, however narrow the prior of its start.
            walks=tuple((walk, self.parameters[walk.parameter].domain) for walk in self.walks),
            columns=tuple((name, array.shape[1:]) for name, array in columns.items()),
        )

    @functools.cached_property
    def sequences(self) -> Sequences:
        return self.agent.sequences(self.trials).where(self.trials.choice >= 0)

    @functools.cached_property
    def starts_sequence(self) -> np.ndarray:
        return np.bincount(self.sequences.first_rows, minlength=len(self.trials)).astype(float)

    def built(self, purpose: Any, modes: Mapping[str, Mode], build: Callable[[Trial], Any]) -> Any:
        """What `build` makes of the traced trial, made once for each purpose."""
        key = self.agent.code_identity(), self.shape, tuple(modes.items()), purpose
        if key not in _built:
            if len(_built) > 256:
                _built.clear()
            _built[key] = build(Trial(self.agent, self.shape, modes))
        return _built[key]

    def every_walk(self, mode: Mode) -> dict[str, Mode]:
        return {walk.parameter: mode for walk in self.walks}

    @functools.cached_property
    def integrated(self) -> list[Walk]:
        return self.built("linear", self.every_walk("values"), Trial.linear_walks) if self.walks else []

    @property
    def sampled(self) -> list[Walk]:
        return [walk for walk in self.walks if walk not in self.integrated]

    @property
    def modes(self) -> dict[str, Mode]:
        return {walk.parameter: "integrated" if walk in self.integrated else "steps" for walk in self.walks}

    def likelihood(self, per_trial: Collection[str]) -> Likelihood:
        steps = [walk.steps for walk in self.sampled]
        free = [name for name, each in self.parameters.items() if each.fixed is None and not each.follows]
        gradient = self.built("gradient", self.modes, lambda trial: Gradient(_step(trial, _log_likelihood)))
        return gradient.bind(self.sequences, self.data, [*free, *steps], {*per_trial, *steps})

    def forward(self, outputs: str, modes: Mapping[str, Mode]) -> Forward:
        """The compiled loop for one of `OUTPUTS`."""
        build = functools.partial(OUTPUTS[outputs], labels=self.trials.arms)
        return self.built((outputs, self.trials.arms), modes, lambda trial: Forward(_step(trial, build)))

    def batches(
        self, draws: Draws, seed: int = 0, copies: int = 1, sequences: Sequences | None = None
    ) -> Iterator["Batch"]:
        """Sequences of like length side by side, as many as it takes to fill the lanes."""
        sequences = self.sequences if sequences is None else sequences
        lengths, lanes = sequences.lengths, draws.count * copies
        numbers = np.zeros(len(self.trials))
        numbers[sequences.rows] = (np.cumsum(self.trials.choice[sequences.rows] >= 0) - 1) * float(MOST_LANES)
        numbers[self.trials.choice < 0] += MOST_LANES * 1.5
        data = self.data | {"row number": numbers, "random seed": float(seed)}
        order = np.argsort(-lengths, kind="stable")
        descending, first = -lengths[order], 0
        while first < len(order):
            steps = -descending[first]
            room = 1 if lanes >= 64 and steps * lanes >= CHUNK // 16 else max(CHUNK // (steps * lanes), 16 // lanes, 1)
            members = order[first : min(first + room, np.searchsorted(descending, -steps / 2, side="right"))]
            time = np.arange(steps)[:, None]
            rows = sequences.rows[sequences.starts[members] + np.minimum(time, lengths[members] - 1)]
            yield Batch(rows, time < lengths[members], data, draws, copies)
            first += len(members)


@dataclass(frozen=True)
class Batch:
    """Lanes run over sequences, then draws, then copies of a draw. Past its end a sequence repeats a row, unscored."""

    rows: np.ndarray  # (steps, sequences)
    present: np.ndarray
    data: Mapping[str, Any]
    draws: Draws
    copies: int

    @property
    def lanes(self) -> int:
        return self.rows.shape[1] * self.draws.count * self.copies

    def windows(self, forward: Forward, steps: int | None = None) -> Iterator[slice]:
        # Outputs that outgrow the cache are slow, and so is fresh memory from the system for each window.
        steps = steps or max(CHUNK // self.lanes // max(len(forward.step.outputs) // 2, 1), 16)
        return (slice(first, min(first + steps, len(self.rows))) for first in range(0, len(self.rows), steps))

    def spread(self, array: np.ndarray) -> np.ndarray:
        """From (steps or 1, sequences or 1, draws or 1) to (steps or 1, lanes or 1)."""
        if array.shape[1:] == (1, 1):
            return array[:, 0]
        shape = len(array), self.rows.shape[1], self.draws.count, self.copies
        return np.broadcast_to(array[..., None], shape).reshape(len(array), -1)

    @functools.cached_property
    def _steady(self) -> dict[str, np.ndarray]:
        values = {name: self.spread(value[None])[0] for name, value in self.draws.at(self.rows[0]).items()}
        numbers = np.arange(self.draws.count * self.copies, dtype=float)
        return values | {"lane number": np.tile(numbers, self.rows.shape[1])}

    def inputs(self, names: Collection[str], window: slice) -> dict[str, Any]:
        rows, values = self.rows[window], dict(self._steady)
        if self.draws.per_trial & {*names}:
            for name, value in self.draws.at(rows.ravel()).items():
                if name in self.draws.per_trial:
                    values[name] = self.spread(value.reshape(*rows.shape, -1) if len(value) > 1 else value[None])
        for name in names:
            if name not in values and name in self.data:
                value = self.data[name]
                if np.ndim(value):
                    value = self.spread(
                        (value[rows] & self.present[window] if name == SCORED else value[rows])[..., None]
                    )
                values[name] = value
        return values

    def run(
        self, forward: Forward, extra: Mapping[str, np.ndarray] | None = None, steps: int | None = None
    ) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
        """The outputs, window by window. `extra` inputs have shape (steps, lanes)."""
        state = None
        for window in self.windows(forward, steps):
            inputs = self.inputs(forward.inputs, window) | {name: each[window] for name, each in (extra or {}).items()}
            outputs, state = forward(inputs, window.stop - window.start, self.lanes, state)
            yield window, outputs

    def run_whole(self, forward: Forward, extra: Mapping[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
        return next(self.run(forward, extra, len(self.rows)))[1]

    def table_rows(self, window: slice) -> np.ndarray:
        return self.rows[window][self.present[window]]

    def by_row(self, array: np.ndarray, window: slice) -> np.ndarray:
        """From (window's steps, lanes) to (table rows, lanes of one sequence)."""
        if self.rows.shape[1] == 1:
            return array
        return array.reshape(len(array), self.rows.shape[1], -1)[self.present[window]]


Moments = dict[str, ex.Expr]


def _step(trial: Trial, outputs: Callable[..., Moments]) -> Step:
    return trial.step(ex.symbol(CHOICE), ex.symbol(REWARD), functools.partial(outputs, trial))


def _log_likelihood(trial: Trial, log_likelihood: ex.Expr, moments: Moments, labels: Any = ()) -> Moments:
    return {LOG_LIKELIHOOD: log_likelihood}


def _weight(trial: Trial, *_: Any, labels: Any = ()) -> Moments:
    return {"weight": ex.select(flag(SCORED), trial.probabilities(ex.symbol(CHOICE)).sum(), 1)}


def _arms(trial: Trial, *_: Any, labels: Any) -> Moments:
    averaged = (ex.exp(trial.score(ex.wrap(arm))[0]) for arm in range(trial.arms))
    return {f"arm {arm}": each for arm, each in enumerate(averaged if trial.integrated else trial.arm_probabilities())}


def _latents(trial: Trial, *_: Any, labels: Any) -> Moments:
    return trial.latents(labels)


def _walks(trial: Trial, log_likelihood: ex.Expr, moments: Moments, labels: Any) -> Moments:
    """Each walk's value, or for an integrated one its moments after the choice and how it moves on."""
    outputs = {walk.value: ex.symbol(walk.value) for walk in trial.walks} | moments
    for walk in trial.integrated:
        outputs |= {f"keep {walk.value}": trial.keep(walk), f"sd {walk.value}": trial.values[walk.sd]}
    return outputs


def _grid(trial: Trial, log_likelihood: ex.Expr, moments: Moments, labels: Any) -> Moments:
    """What the exact filter of one walk needs: the leads where the walk is zero, and their slopes."""
    (walk,), chosen = trial.integrated, ex.symbol(CHOICE)
    slopes = trial.slopes(chosen)[0]
    leads = np.array(choice.leads(trial.logits[0], chosen)) - slopes * ex.symbol(walk.value)
    outputs = {LOG_LIKELIHOOD: log_likelihood, "lapse": trial.values["lapse"], "sd": trial.values[walk.sd]}
    outputs["variance"] = list(moments.values())[-1]
    return (
        outputs | {f"lead {i}": each for i, each in enumerate(leads)} | {f"slope {i}": s for i, s in enumerate(slopes)}
    )


def _with_weight(outputs: Callable[..., Moments]) -> Callable[..., Moments]:
    return lambda trial, *rest, labels: _weight(trial) | outputs(trial, *rest, labels=labels)


OUTPUTS: dict[str, Callable[..., Moments]] = {
    "log likelihood": _log_likelihood,
    "arms": _arms,
    "latents": _latents,
    "walks": _walks,
    "grid": _grid,
    "weight": _weight,
    "weight and arms": _with_weight(_arms),
    "weight and latents": _with_weight(_latents),
    "weight and walks": _with_weight(_walks),
}
