"""An agent set to one table: its data, its compiled steps, and its batches."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from trialwise.compiler.likelihood import Likelihood
from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.loops.gradient import Gradient
from trialwise.compiler.tracing.mistakes import explained
from trialwise.data import Sequences, Trials
from trialwise.errors import InputError
from trialwise.models.drift.walks import Mode, Walk
from trialwise.models.learner import Learner
from trialwise.models.offers import Slots
from trialwise.models.play.batch import CHUNK, Batch
from trialwise.models.trial.offering import Offering, offering_data
from trialwise.models.trial.outputs import step_with
from trialwise.models.trial.scope import by_symbol
from trialwise.models.trial.signalled import SignalledTrial, signal_data
from trialwise.models.trial.wiring import CHOICE, MADE, REWARD, SCORED, TAUGHT, Shape, Trial, is_measured
from trialwise.parameters.declarations import Draws, Parameter

MOST_LANES = 2**24  # of one sequence; it spaces the rows' random numbers
MOST_ARMS_WITH_A_WALK = 24  # integrating a walk out takes 16 nodes an arm, and past this compiling takes minutes
_built: dict[Any, tuple[SignalledTrial, dict[Any, Any]]] = {}


def check_lanes(lanes: int) -> None:
    if lanes > MOST_LANES:
        raise InputError(
            f"{lanes:,} agents, draws or particles at once is past the limit of {MOST_LANES:,}. Use fewer."
        )


def _fill_gaps(columns: dict[str, np.ndarray], measures: Collection[str], made: np.ndarray) -> dict[str, np.ndarray]:
    """Give empty measures a harmless value, in place. Returns, for each that had a gap, where it was measured."""
    gaps: dict[str, np.ndarray] = {}
    for name in measures:
        empty = np.isnan(columns[name])
        if empty.any():
            columns[name] = np.where(empty, 1.0 if empty.all() else np.nanmedian(columns[name]), columns[name])
            gaps |= {name: ~empty} if empty[made].any() else {}
    return gaps


class Player:
    """If `simulated`, the inputs that a response or a task will supply are not read from the table."""

    def __init__(
        self, agent: Learner, trials: Trials, parameters: Mapping[str, Parameter] | None = None, simulated: bool = False
    ) -> None:
        self.agent, self.trials = agent, trials
        self.parameters = agent.parameters(trials) if parameters is None else parameters
        with explained():
            self.computed = {name: np.asarray(value, dtype=float) for name, value in agent.columns(trials).items()}
        self.inputs = agent.inputs(trials)
        supplied = (
            {*agent.responded(), *(name for name, each in self.inputs.items() if each.after)} if simulated else ()
        )
        self.arms, self.happened = agent.arms(trials), agent.happened(trials)
        constants = {name: np.asarray(value, dtype=float) for name, value in agent.table_constants(trials).items()}
        columns = (
            self.computed
            | constants
            | {
                name: each.blank(trials) if name in supplied else each.seen(each.recorded(trials, agent.name), trials)
                for name, each in self.inputs.items()
            }
        )
        made = trials.choice >= 0 if agent.has_choice else self.happened
        gaps = _fill_gaps(columns, agent.responded(), made)
        scored = agent.scored(trials)
        if simulated and not agent.has_choice and not scored.all():
            gaps = dict.fromkeys(agent.responded(), scored)
        # A simulation under a deadline has misses of its own, and may answer where the subject did not.
        answered_anew = ~made & (simulated and agent.responses[0].censors())
        self.data: dict[str, Any] = {
            CHOICE: np.maximum(trials.choice, 0),
            REWARD: np.nan_to_num(agent.rewards(trials)),
            SCORED: scored & agent.responds(trials) if agent.signal else scored,
            MADE: made,
            TAUGHT: (made & ~(np.isnan(trials.reward) & agent.needs_rewards)) | answered_anew,
            **{name: each.fixed for name, each in self.parameters.items() if each.fixed is not None},
            **{is_measured(name): measured for name, measured in gaps.items()},
        }
        self.data |= signal_data(agent, trials, scored)
        for name, array in columns.items():
            if array.ndim and len(array) != len(trials):
                raise InputError(f"{agent.name}: column {name!r} has {len(array)} values for {len(trials)} rows.")
            self.data |= by_symbol(f"column {name}", array)
        offering, options = None, agent.offered(trials)
        if options is not None:
            slots = Slots.of(trials, options, self.sequences)
            offering = Offering(len(self.arms), slots.size, has_gaps=bool((options < 0).any()))
            self.data |= offering_data(slots, available=options >= 0)
        self.walks = agent.walks(self.parameters)
        self.shape = Shape(
            arms=len(self.arms),
            labels=self.arms if agent.signal else (),
            sources=tuple(
                (name, float(each.fixed) if each.fixed == 0 else each.follows or name)
                for name, each in self.parameters.items()
            ),
            # A walk roams the parameter's whole domain, however narrow the prior of its start.
            walks=tuple((walk, self.parameters[walk.parameter].domain) for walk in self.walks),
            columns=tuple((name, array.shape[1:]) for name, array in columns.items()),
            gaps=frozenset(gaps),
            offering=offering,
        )

    @functools.cached_property
    def sequences(self) -> Sequences:
        return self.agent.sequences(self.trials).where(self.happened)

    @functools.cached_property
    def starts_sequence(self) -> np.ndarray:
        return np.bincount(self.sequences.first_rows, minlength=len(self.trials)).astype(float)

    def built(self, purpose: Any, modes: Mapping[str, Mode], build: Callable[[SignalledTrial], Any]) -> Any:
        """What `build` makes of the traced trial, made once for each purpose."""
        key = self.agent.code_identity(), self.shape, tuple(modes.items())
        if key not in _built:
            if len(_built) > 64:
                _built.clear()
            _built[key] = SignalledTrial(self.agent, self.shape, modes), {}
        trial, made = _built[key]
        if purpose not in made:
            made[purpose] = build(trial)
        return made[purpose]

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
        if self.integrated and self.shape.arms > MOST_ARMS_WITH_A_WALK:
            walk = self.integrated[0]
            raise InputError(
                f"{self.agent.name} lets {walk.parameter} drift, which takes up to {MOST_ARMS_WITH_A_WALK} arms, and "
                f"{self.trials.source} has {self.shape.arms}. Fix {walk.sd} at 0, as recu-constant does."
            )
        return {walk.parameter: "integrated" if walk in self.integrated else "steps" for walk in self.walks}

    def likelihood(self, per_trial: Collection[str]) -> Likelihood:
        steps = [walk.steps for walk in self.sampled]
        free = [name for name, each in self.parameters.items() if each.fixed is None and not each.follows]
        gradient = self.built("gradient", self.modes, lambda trial: Gradient(step_with(trial, "log likelihood")))
        return gradient.bind(self.sequences, self.data, [*free, *steps], {*per_trial, *steps})

    def forward(self, outputs: str, modes: Mapping[str, Mode]) -> Forward:
        """The compiled loop for one of `OUTPUTS`."""
        labels = self.arms
        return self.built((outputs, labels), modes, lambda trial: Forward(step_with(trial, outputs, labels)))

    def batches(
        self, draws: Draws, seed: int = 0, copies: int = 1, sequences: Sequences | None = None
    ) -> Iterator["Batch"]:
        """Sequences of like length side by side, as many as it takes to fill the lanes."""
        sequences = self.sequences if sequences is None else sequences
        lengths, lanes = sequences.lengths, draws.count * copies
        check_lanes(lanes)
        numbers = np.zeros(len(self.trials))
        numbers[sequences.rows] = (np.cumsum(self.happened[sequences.rows]) - 1) * float(MOST_LANES)
        numbers[~self.happened] += MOST_LANES * 1.5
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
