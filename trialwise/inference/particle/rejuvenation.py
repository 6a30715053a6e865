"""Fresh parameter values for particles whose own have thinned out under resampling."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.step import Step
from trialwise.inference.metropolis import Student, moves, root
from trialwise.models.drift.walks import covariance_name
from trialwise.models.play.player import Player
from trialwise.models.trial.scope import flag
from trialwise.models.trial.wiring import Trial
from trialwise.parameters.declarations import Parameter

BANDWIDTH = 0.15  # of the jitter, in posterior sds
MOST_MOVES, MOVED_SHARE = 16, 0.7
TOTAL, FIRST = "total log likelihood", "starts a sequence"
IMPOSSIBLE = -1e6  # the log-likelihood of a trial that the state rules out, which leaves a particle no weight


def jitter(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Liu and West's move: shrink toward the mean and add noise, which keeps the mean and covariance of the rows."""
    mean = values.mean(axis=1, keepdims=True)
    noise = root(np.atleast_2d(np.cov(values))) @ rng.standard_normal(values.shape)
    return mean + np.sqrt(1 - BANDWIDTH**2) * (values - mean) + BANDWIDTH * noise


def summing_step(trial: Trial, outputs: Sequence[str] = ()) -> Step:
    """Over all of a subject's sequences, with the log-likelihood so far as the last state. It shows the `outputs`."""
    shown = {name: ex.symbol(name) for name in outputs}
    step = trial.step({TOTAL: trial.log_likelihood()} | shown).keeping([TOTAL, *shown]).restarting(flag(FIRST))
    total = ex.symbol(TOTAL) + ex.maximum(IMPOSSIBLE, step.outputs[TOTAL])
    return Step({**step.start, TOTAL: ex.ZERO}, {**step.following, TOTAL: total}, {n: step.outputs[n] for n in outputs})


def trial_inputs(player: Player, rows: np.ndarray) -> dict[str, Any]:
    """What `summing_step` reads of the table on these rows, which are whole sequences."""
    data = {name: each[rows, None].astype(float) if np.ndim(each) else each for name, each in player.data.items()}
    return data | {FIRST: player.starts_sequence[rows, None]}


class Replay:
    """Metropolis moves that run the history again with the walks integrated out, so they can follow a posterior that
    shifts as trials come in, which jitter cannot."""

    def __init__(self, player: Player, parameters: Sequence[Parameter], data: Mapping[str, Any], steps: int) -> None:
        self.player, self.parameters, self.steps = player, parameters, steps
        self.data = {name: each[:steps] if np.ndim(each) else each for name, each in data.items()}
        self.forward = player.built("replay", player.modes, lambda trial: Forward(summing_step(trial)))

    def _run(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log posterior, and the state after the last trial."""
        values = {each.name: each.link.inverse(row) for each, row in zip(self.parameters, x, strict=True)}
        total = np.sum([each.prior.log_density(row) for each, row in zip(self.parameters, x, strict=True)], axis=0)
        state = self.forward(self.data | values, self.steps, x.shape[1])[1]
        return np.nan_to_num(total + state[-1], nan=-np.inf), state

    def log_evidence(self, x: np.ndarray, count: int, rng: np.random.Generator) -> float:
        """By importance sampling from a Student's t fitted to these draws. It owes nothing to the filter's path."""
        fitted = Student(x)
        drawn = fitted.draw(count, rng)
        weights = self._run(drawn)[0] - fitted.log_density(drawn)
        return float(
            np.logaddexp.reduce(weights) - math.log(count) - sum(each.prior.log_mass for each in self.parameters)
        )

    def move(
        self, x: np.ndarray, rng: np.random.Generator, fewest: int = 2
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Moved parameters and the state that goes with them."""
        moving, moved = moves(self._run, x, *self._run(x), rng, walk_every=2), np.zeros(x.shape[1], bool)
        for count in range(1, MOST_MOVES + 1):
            x, state, taken = next(moving)
            moved |= taken
            if count >= fewest and moved.mean() > MOVED_SHARE:
                break
        return x, dict(zip(self.forward.step.start, state, strict=True))

    def walks(
        self, state: dict[str, np.ndarray], copies: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """A draw of the walks for each of the `copies`, from the moments in its state."""
        if not (walks := self.player.walks):
            return {}
        roots = root(np.transpose([[state[covariance_name(a, b)] for a in walks] for b in walks]))[copies]
        noise = np.einsum("nij,jn->in", roots, rng.standard_normal((len(walks), len(roots))))
        return {walk.value: state[walk.value][copies] + each for walk, each in zip(walks, noise, strict=True)}
