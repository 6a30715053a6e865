"""One subject's particles, in families: the copies of one set of parameters, which share the agent's state."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.loops.families import Families
from trialwise.compiler.loops.forward import WIDTH
from trialwise.compiler.machine.native import jit
from trialwise.compiler.step import Step
from trialwise.inference.optimise.units import natural_values
from trialwise.inference.particle.rejuvenation import MOST_MOVES, TOTAL, Replay, jitter, summing_step, trial_inputs
from trialwise.models.play.particles import systematic
from trialwise.models.play.player import MOST_LANES, Player, check_lanes
from trialwise.models.trial.wiring import Trial
from trialwise.parameters.declarations import Parameter
from trialwise.results.smoother import Moments

WINDOW = 6  # trials between looks at the weights
FIRST_TRIALS = 4 * WINDOW  # these change the weights most, so each is looked at
WINDOW_SHARE = 1 / 32  # of the trials so far; with no walk, weights change ever more slowly
LONGEST_WINDOW = 4096
RESAMPLE_BELOW = 0.5  # of the particles, in effective number
COPIES = 16  # particles that share one replayed set of parameters
# Shares of the particles, in distinct parameter values.
REPLAY_BELOW = 0.25 / COPIES
JITTER_BELOW = 0.05
CHECKED = 2048  # draws for the independent estimate of the evidence
EVIDENCE_GAP = (0.3, 1.5)  # nats allowed between the two, without walks and with their Normal approximation


def _families(trial: Trial, parameters: Sequence[str], recording: bool) -> Families:
    """The compiled step. When `recording`, it shows each particle's weight and walks on every trial."""
    step = summing_step(trial, [walk.value for walk in trial.walks] if recording else [])
    if recording:
        weight = ex.exp(ex.symbol("log weight") + step.following[TOTAL])
        step = Step(step.start, step.following, {"weight": weight, **step.outputs})
    return Families(step, ["lane number", "log weight"], parameters)


@functools.lru_cache(maxsize=1)
def _quantiles(parameters: tuple[Parameter, ...], count: int) -> list[np.ndarray]:
    """Every subject starts from the same evenly spread values of each prior."""
    return [each.prior.quantile((np.arange(count) + 0.5) / count) for each in parameters]


def _windows(trials: int, has_walks: bool) -> Iterator[slice]:
    """The stretches of trials that are run between looks at the weights."""
    seen = 0
    while seen < trials:
        if seen < FIRST_TRIALS:
            length = 1
        elif has_walks:
            length = WINDOW
        else:
            length = min(max(int(WINDOW_SHARE * seen), WINDOW), LONGEST_WINDOW)
        yield slice(seen, min(seen + length, trials))
        seen += length


class Swarm:
    """With a column for each family: `statics`, the parameters on their link scale, and `common`, the shared state.

    With one for each particle: its `family`, its `log_weights`, and `own`, the state that depends on its walks.
    """

    def __init__(
        self, player: Player, parameters: Sequence[Parameter], rows: np.ndarray, count: int, rng: np.random.Generator
    ) -> None:
        check_lanes(count)
        self.player = player
        self.parameters = parameters
        self.rng = rng
        self.rows = rows
        self.data = trial_inputs(player, rows)
        self.count = math.ceil(count / WIDTH) * WIDTH
        shuffled = [rng.permutation(each) for each in _quantiles(tuple(parameters), self.count)]
        self.statics = np.reshape(shuffled, (-1, self.count))
        self.family = np.arange(self.count)
        self.log_weights = np.zeros(self.count)
        self.log_evidence = 0.0
        self.smallest_ess = float(self.count)

    def run(self, moments: Moments | None) -> None:
        """The subject's sequences in turn: the state and walks start afresh, and the parameters and weights go on."""
        names = tuple(each.name for each in self.parameters)
        build = functools.partial(_families, parameters=names, recording=bool(moments))
        self.step = self.player.built(("particles", names, bool(moments)), self.player.every_walk("random"), build)
        self.common = np.zeros((len(self.step.common.step.start), self.count))
        self.own = np.zeros((len(self.step.own.step.start), self.count))
        data = self.data | {"row number": np.arange(len(self.rows))[:, None] * float(MOST_LANES)}
        by_row = {name: each for name, each in data.items() if np.ndim(each)}
        by_particle = {
            "lane number": np.arange(float(self.count)),
            "random seed": float(self.rng.integers(2**52)),
            "log weight": self.log_weights,  # which changes only in place
        }
        values = natural_values(self.parameters, self.statics)
        for window in _windows(len(self.rows), bool(self.player.walks)):
            inputs = data | {name: each[window] for name, each in by_row.items()} | by_particle | values
            outputs = self.step(inputs, window.stop - window.start, self.family, self.common, self.own)
            if moments:
                weights = outputs.pop("weight")
                moments.add(self.rows[window], weights, tuple(outputs.values()), self.statics, self.family)
            weights, ess = self._reweigh()
            self.smallest_ess = min(self.smallest_ess, ess)
            if not ess >= RESAMPLE_BELOW * self.count:
                self._resample(weights, seen=window.stop)
                values = natural_values(self.parameters, self.statics)

    def _reweigh(self) -> tuple[np.ndarray, float]:
        """Take up the window's log-likelihood, which is the last state. Returns weights and their effective number."""
        if len(self.own):
            self.log_weights += self.own[-1]
            self.own[-1] = 0
        else:
            self.log_weights += self.common[-1][self.family]
            self.common[-1] = 0
        largest = self.log_weights.max()
        self.log_weights -= largest
        weights = np.exp(self.log_weights)
        total = weights.sum()
        log_mean = np.log(total / self.count)
        self.log_weights -= log_mean
        self.log_evidence += largest + log_mean
        return weights, total**2 / np.einsum("i,i", weights, weights)

    def _pick(self, weights: np.ndarray, count: int) -> np.ndarray:
        picked = np.empty(count, np.int64)
        systematic(weights, self.rng.random(), picked)
        return picked

    def _resample(self, weights: np.ndarray, seen: int) -> None:
        ancestors = self._pick(weights, self.count)
        self.own = self.own.take(ancestors, axis=1)
        self.log_weights[:] = 0
        self.family, survivors, distinct = _renumbered(self.family, ancestors, WIDTH)
        self.statics = self.statics.take(survivors, axis=1)
        self.common = self.common.take(survivors, axis=1)
        if self.player.sampled:  # a walk that feeds the state cannot be integrated out, as a replay needs
            if distinct < JITTER_BELOW * self.count:
                self._jitter()
        elif distinct < REPLAY_BELOW * self.count:
            self._replay(seen)

    def _jitter(self) -> None:
        """Move each particle's parameters and walks a little. It becomes a family of its own."""
        walks = [list(self.step.own.step.start).index(walk.value) for walk in self.player.walks]
        moved = jitter(np.vstack([self.statics[:, self.family], self.own[walks]]), self.rng)
        self.statics, self.own[walks] = np.split(moved, [len(self.statics)])
        self.common = self.common.take(self.family, axis=1)
        self.family = np.arange(self.count)

    def _replay(self, seen: int) -> None:
        """Found new families of equal size, with parameters moved under the posterior of the trials seen."""
        replay = Replay(self.player, self.parameters, self.data, seen)
        statics, state = replay.move(self.statics[:, self.family[::COPIES]], self.rng)
        state[TOTAL][:] = 0
        particles = np.arange(self.count)
        self.family, padded, _ = _renumbered(particles // COPIES, particles, WIDTH)
        self.statics = statics.take(padded, axis=1)
        self.common = np.reshape([state[name][padded] for name in self.step.common.step.start], (-1, len(padded)))
        walks = replay.draw_walks(state, self.family, self.rng)
        for row, name in zip(self.own, self.step.own.step.start, strict=True):
            row[:] = walks[name] if name in walks else state[name][self.family]

    def verify(self) -> bool:
        """Whether the evidence agrees with an independent estimate. If not, take that one and move the particles.

        A filter can lose a mode that matters only later; its evidence then falls short, with no other sign.
        """
        if self.player.sampled or not len(self.rows):
            return True
        replay = Replay(self.player, self.parameters, self.data, len(self.rows))
        independent = replay.log_evidence(self.draw(CHECKED).T, CHECKED, self.rng)
        gap_without_walks, gap_with_walks = EVIDENCE_GAP
        if abs(independent - self.log_evidence) < (gap_with_walks if self.player.walks else gap_without_walks):
            return True
        families = max(self.count // COPIES, CHECKED)
        self.statics, _ = replay.move(self.draw(families).T, self.rng, fewest=MOST_MOVES)
        self.family = np.arange(families)
        self.log_weights = np.zeros(families)
        self.log_evidence = replay.log_evidence(self.statics, 4 * CHECKED, self.rng)
        return False

    def draw(self, count: int) -> np.ndarray:
        """Equally weighted draws of the parameters, (count, parameters)."""
        picked = self._pick(np.exp(self.log_weights), count)
        return self.statics[:, self.family[self.rng.permutation(picked)]].T


@jit
def _renumbered(family: np.ndarray, ancestors: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The offspring's families, numbered from 0; the old number of each, padded to fill the lanes; and the effective
    number of families. Resampling keeps a family's members side by side."""
    new = np.empty(len(ancestors), np.int64)
    survivors = np.empty(len(ancestors) + width, np.int64)
    number = previous = -1
    size = squared_sizes = 0
    # Arithmetic in place of branches, which could not be predicted; unsigned indices skip the check for negatives.
    for i in range(len(ancestors)):
        old = family[np.uint64(ancestors[i])]
        number += old != previous
        size = size * (old == previous) + 1
        squared_sizes += 2 * size - 1
        new[i] = number
        survivors[np.uint64(number)] = old
        previous = old
    survivors[number : number + width] = previous
    return new, survivors[: (number // width + 1) * width], len(ancestors) ** 2 / squared_sizes
