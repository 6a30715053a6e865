"""Fresh parameter values for particles whose own have thinned out under resampling."""

from collections.abc import Sequence

import numpy as np

from trialwise.models.parameters import Parameter
from trialwise.models.play.player import Player
from trialwise.models.play.walks import covariance_name
from trialwise.models.play.wiring import CHOICE, REWARD, Trial
from trialwise.recursion import expression as ex
from trialwise.recursion.forward import Forward
from trialwise.recursion.step import Step

BANDWIDTH = 0.15  # of the jitter, in posterior sds
FEWEST_MOVES, MOST_MOVES, MOVED_SHARE = 2, 12, 0.7
TOTAL = "total log likelihood"


def _root(covariance: np.ndarray) -> np.ndarray:
    sizes, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(sizes, 1e-24))[..., None, :]


def jitter(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Liu and West's move: shrink toward the mean and add noise, which keeps the mean and covariance of the rows."""
    mean = values.mean(axis=1, keepdims=True)
    noise = _root(np.atleast_2d(np.cov(values))) @ rng.standard_normal(values.shape)
    return mean + np.sqrt(1 - BANDWIDTH**2) * (values - mean) + BANDWIDTH * noise


def _summing_step(trial: Trial) -> Forward:
    step = trial.step(ex.symbol(CHOICE), ex.symbol(REWARD), lambda score, _: {TOTAL: score})
    return Forward(
        Step({**step.start, TOTAL: ex.ZERO}, {**step.following, TOTAL: ex.symbol(TOTAL) + step.outputs[TOTAL]})
    )


class Replay:
    """Metropolis moves that run the history again with the walks integrated out, so they can follow a posterior that
    shifts as trials come in, which jitter cannot."""

    def __init__(self, player: Player, parameters: Sequence[Parameter], history: Sequence[np.ndarray]) -> None:
        self.player, self.parameters, self.history = player, parameters, history
        self.forward = player.built("replay", player.modes, _summing_step)

    def _run(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log posterior, and the state after the last trial."""
        values = {each.name: each.link.inverse(row) for each, row in zip(self.parameters, x, strict=True)}
        total = sum(each.prior.log_density(row) for each, row in zip(self.parameters, x, strict=True))
        for rows in self.history:
            data = {name: each[rows, None] if np.ndim(each) else each for name, each in self.player.data.items()}
            state = self.forward(data | values, len(rows), x.shape[1])[1]
            total = total + state[-1]
        return np.nan_to_num(total, nan=-np.inf), state

    def move(
        self, x: np.ndarray, copies: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Moved parameters and the state that goes with them, as `copies` picks them. Each copy draws its own walks."""
        value, state = self._run(x)
        moved = np.zeros(x.shape[1], bool)
        for count in range(MOST_MOVES):
            if count >= FEWEST_MOVES and moved.mean() > MOVED_SHARE:
                break
            # Fresh draws from a Normal fitted to the particles alternate with small steps; each leaves it invariant.
            mean, root = x.mean(axis=1, keepdims=True), 1.1 * _root(np.atleast_2d(np.cov(x)))
            keep, here = (0.0, 0.8)[count % 2], np.linalg.solve(root, x - mean)
            there = keep * here + np.sqrt(1 - keep**2) * rng.standard_normal(x.shape)
            proposed = mean + root @ there
            new_value, new_state = self._run(proposed)
            gain = new_value - value + 0.5 * ((there**2).sum(axis=0) - (here**2).sum(axis=0))
            taken = gain > -rng.standard_exponential(len(gain))
            x, state = np.where(taken, proposed, x), np.where(taken, new_state, state)
            value, moved = np.where(taken, new_value, value), moved | taken
        named, walks = dict(zip(self.forward.step.start, state, strict=True)), self.player.walks
        result = {name: each[copies] for name, each in named.items()}
        if walks:
            roots = _root(np.transpose([[named[covariance_name(a, b)] for a in walks] for b in walks]))[copies]
            for walk, noise in zip(
                walks, np.einsum("nij,jn->in", roots, rng.standard_normal((len(walks), len(copies)))), strict=True
            ):
                result[walk.value] += noise
        return x[:, copies], result
