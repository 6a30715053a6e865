"""Fresh parameter values for particles whose own have thinned out under resampling."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.step import Step
from trialwise.inference.metropolis import Student, moves, root
from trialwise.inference.optimise.units import natural_values
from trialwise.models.drift.walks import covariance_name
from trialwise.models.play.player import Player
from trialwise.models.trial.scope import flag
from trialwise.models.trial.wiring import Trial
from trialwise.parameters.declarations import Parameter

BANDWIDTH = 0.15  # of the jitter, in posterior sds
MOST_MOVES = 16
MOVED_SHARE = 0.7  # of the particles; once so many have moved, that is enough
# Names in the compiled step.
TOTAL = "total log likelihood"
FIRST = "starts a sequence"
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
    start = {**step.start, TOTAL: ex.ZERO}
    following = {**step.following, TOTAL: total}
    return Step(start, following, {name: step.outputs[name] for name in outputs})


def trial_inputs(player: Player, rows: np.ndarray) -> dict[str, Any]:
    """What `summing_step` reads of the table on these rows, which are whole sequences."""
    data = {name: each[rows, None].astype(float) if np.ndim(each) else each for name, each in player.data.items()}
    return data | {FIRST: player.starts_sequence[rows, None]}


class Replay:
    """Metropolis moves that run the history again with the walks integrated out, so they can follow a posterior that
    shifts as trials come in, which jitter cannot."""

    def __init__(self, player: Player, parameters: Sequence[Parameter], data: Mapping[str, Any], steps: int) -> None:
        self.player = player
        self.parameters = parameters
        self.steps = steps
        self.data = {name: each[:steps] if np.ndim(each) else each for name, each in data.items()}
        self.forward = player.built("replay", player.modes, lambda trial: Forward(summing_step(trial)))

    def _log_posterior(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At link-scale values, (parameters, points); and the state after the last trial."""
        log_prior = np.sum([each.prior.log_density(row) for each, row in zip(self.parameters, x, strict=True)], axis=0)
        _, state = self.forward(self.data | natural_values(self.parameters, x), self.steps, x.shape[1])
        log_likelihood = state[-1]
        return np.nan_to_num(log_prior + log_likelihood, nan=-np.inf), state

    def log_evidence(self, x: np.ndarray, count: int, rng: np.random.Generator) -> float:
        """By importance sampling from a Student's t fitted to these draws. It owes nothing to the filter's path."""
        fitted = Student(x)
        drawn = fitted.draw(count, rng)
        log_weights = self._log_posterior(drawn)[0] - fitted.log_density(drawn)
        log_prior_mass = sum(each.prior.log_mass for each in self.parameters)
        return float(np.logaddexp.reduce(log_weights) - math.log(count) - log_prior_mass)

    def move(
        self, x: np.ndarray, rng: np.random.Generator, fewest: int = 2
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Moved parameters and the state that goes with them."""
        log_density, state = self._log_posterior(x)
        moving = moves(self._log_posterior, x, log_density, state, rng, walk_every=2)
        moved = np.zeros(x.shape[1], bool)
        for count in range(1, MOST_MOVES + 1):
            x, state, accepted = next(moving)
            moved |= accepted
            if count >= fewest and moved.mean() > MOVED_SHARE:
                break
        return x, dict(zip(self.forward.step.start, state, strict=True))

    def draw_walks(
        self, state: dict[str, np.ndarray], copies: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """A draw of the walks for each of the `copies`, from the moments in its state."""
        if not (walks := self.player.walks):
            return {}
        covariances = np.transpose([[state[covariance_name(a, b)] for a in walks] for b in walks])
        roots = root(covariances)[copies]
        noise = np.einsum("nij,jn->in", roots, rng.standard_normal((len(walks), len(roots))))
        return {walk.value: state[walk.value][copies] + each for walk, each in zip(walks, noise, strict=True)}
