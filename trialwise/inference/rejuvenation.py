"""Fresh parameter values for particles whose own have thinned out under resampling."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trialwise.models.parameters import Parameter
from trialwise.models.play.player import Player
from trialwise.models.play.walks import covariance_name
from trialwise.models.play.wiring import CHOICE, REWARD, Trial, flag
from trialwise.recursion import expression as ex
from trialwise.recursion.forward import Forward
from trialwise.recursion.step import Step

BANDWIDTH = 0.15  # of the jitter, in posterior sds
MOST_MOVES, MOVED_SHARE = 16, 0.7
TAIL_FREEDOM = 4
TOTAL, FIRST = "total log likelihood", "starts a sequence"
IMPOSSIBLE = -1e6  # the log-likelihood of a trial that the state rules out, which leaves a particle no weight


def _root(covariance: np.ndarray) -> np.ndarray:
    sizes, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(sizes, 1e-24))[..., None, :]


def jitter(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Liu and West's move: shrink toward the mean and add noise, which keeps the mean and covariance of the rows."""
    mean = values.mean(axis=1, keepdims=True)
    noise = _root(np.atleast_2d(np.cov(values))) @ rng.standard_normal(values.shape)
    return mean + np.sqrt(1 - BANDWIDTH**2) * (values - mean) + BANDWIDTH * noise


class _Student:
    """A Student's t with the mean and scale of some draws, (dimensions, draws). Its heavy tails cover theirs."""

    def __init__(self, x: np.ndarray) -> None:
        self.mean, self.root = x.mean(axis=1, keepdims=True), _root(np.atleast_2d(np.cov(x)))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((len(self.root), count)) / np.sqrt(rng.chisquare(TAIL_FREEDOM, count) / TAIL_FREEDOM)
        return self.mean + self.root @ z

    def log_density(self, x: np.ndarray) -> np.ndarray:
        power, z = (TAIL_FREEDOM + len(x)) / 2, np.linalg.inv(self.root) @ (x - self.mean)
        constant = math.lgamma(power) - math.lgamma(TAIL_FREEDOM / 2) - len(x) / 2 * math.log(TAIL_FREEDOM * math.pi)
        return constant - np.linalg.slogdet(self.root)[1] - power * np.log1p((z**2).sum(axis=0) / TAIL_FREEDOM)


def summing_step(trial: Trial, outputs: Sequence[str] = ()) -> Step:
    """Over all of a subject's sequences, with the log-likelihood so far as the last state. It shows the `outputs`."""
    shown = {name: ex.symbol(name) for name in outputs}
    step = trial.step(ex.symbol(CHOICE), ex.symbol(REWARD), lambda score, _: {TOTAL: score} | shown)
    step = step.restarting(flag(FIRST))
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
        fitted = _Student(x)
        drawn = fitted.draw(count, rng)
        weights = self._run(drawn)[0] - fitted.log_density(drawn)
        return float(
            np.logaddexp.reduce(weights) - math.log(count) - sum(each.prior.log_mass for each in self.parameters)
        )

    def move(
        self, x: np.ndarray, rng: np.random.Generator, fewest: int = 2
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Moved parameters and the state that goes with them."""
        value, state = self._run(x)
        moved = np.zeros(x.shape[1], bool)
        for count in range(MOST_MOVES):
            if count >= fewest and moved.mean() > MOVED_SHARE:
                break
            # Fresh draws from a distribution fitted to the particles alternate with random-walk steps.
            fitted = _Student(x)
            if count % 2:
                proposed, gain = x + 2 / np.sqrt(len(x)) * fitted.root @ rng.standard_normal(x.shape), -value
            else:
                proposed = fitted.draw(x.shape[1], rng)
                gain = fitted.log_density(x) - fitted.log_density(proposed) - value
            new_value, new_state = self._run(proposed)
            taken = gain + new_value > -rng.standard_exponential(len(gain))
            x, state = np.where(taken, proposed, x), np.where(taken, new_state, state)
            value, moved = np.where(taken, new_value, value), moved | taken
        return x, dict(zip(self.forward.step.start, state, strict=True))

    def walks(
        self, state: dict[str, np.ndarray], copies: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """A draw of the walks for each of the `copies`, from the moments in its state."""
        if not (walks := self.player.walks):
            return {}
        roots = _root(np.transpose([[state[covariance_name(a, b)] for a in walks] for b in walks]))[copies]
        noise = np.einsum("nij,jn->in", roots, rng.standard_normal((len(walks), len(roots))))
        return {walk.value: state[walk.value][copies] + each for walk, each in zip(walks, noise, strict=True)}
