"""One subject's particles, in families: the copies of one set of parameters, which share the agent's state."""

import functools
from collections.abc import Sequence

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.loops.families import Families
from trialwise.compiler.loops.forward import WIDTH
from trialwise.compiler.machine.native import jit
from trialwise.compiler.step import Step
from trialwise.inference.particle.rejuvenation import MOST_MOVES, TOTAL, Replay, jitter, summing_step, trial_inputs
from trialwise.models.play.particles import systematic
from trialwise.models.play.player import MOST_LANES, Player, check_lanes
from trialwise.models.trial.wiring import Trial
from trialwise.parameters.declarations import Parameter
from trialwise.results.smoother import Record

WINDOW = 6  # trials between looks at the weights, once the first few have passed
LONGEST_WINDOW, WINDOW_SHARE = 4096, 1 / 32  # with no walk, weights change ever more slowly as trials add up
RESAMPLE_BELOW = 0.5  # of the particles, in effective number
COPIES = 16  # particles that share one replayed set of parameters
REPLAY_BELOW, JITTER_BELOW = 0.25 / COPIES, 0.05  # of the particles, in distinct parameter values
CHECKED = 2048  # draws for the independent estimate of the evidence
EVIDENCE_GAP = (0.3, 1.5)  # nats allowed between the two, without walks and with their Normal approximation


def _families(trial: Trial, parameters: Sequence[str], recording: bool) -> Families:
    step = summing_step(trial, [walk.value for walk in trial.walks] if recording else [])
    if recording:
        weight = ex.exp(ex.symbol("log weight") + step.following[TOTAL])
        step = Step(step.start, step.following, {"weight": weight, **step.outputs})
    return Families(step, ["lane number", "log weight"], parameters)


@functools.lru_cache(maxsize=1)
def _quantiles(parameters: tuple[Parameter, ...], count: int) -> list[np.ndarray]:
    """Every subject starts from the same evenly spread values of each prior."""
    return [each.prior.quantile((np.arange(count) + 0.5) / count) for each in parameters]


class Swarm:
    """`statics` and `common` have a column a family; `family`, `own` and `log_weights` have one a particle."""

    def __init__(
        self, player: Player, parameters: Sequence[Parameter], rows: np.ndarray, count: int, rng: np.random.Generator
    ) -> None:
        check_lanes(count)
        self.player, self.parameters, self.rng = player, parameters, rng
        self.rows, self.data, self.count = rows, trial_inputs(player, rows), -(-count // WIDTH) * WIDTH
        self.log_evidence, self.smallest, self.log_weights = 0.0, float(self.count), np.zeros(self.count)
        self.statics = np.reshape(
            [rng.permutation(each) for each in _quantiles(tuple(parameters), self.count)], (-1, self.count)
        )
        self.family = np.arange(self.count)

    def run(self, record: Record | None) -> None:
        """The subject's sequences in turn: the state and walks start afresh, and the parameters and weights go on."""
        names, player, seen = tuple(each.name for each in self.parameters), self.player, 0
        build = functools.partial(_families, parameters=names, recording=bool(record))
        self.step = player.built(("particles", names, bool(record)), player.every_walk("random"), build)
        self.common, self.own = (
            np.zeros((len(part.step.start), self.count)) for part in (self.step.common, self.step.own)
        )
        self.inputs = {"lane number": np.arange(float(self.count)), "random seed": float(self.rng.integers(2**52))}
        self.inputs |= {"log weight": self.log_weights, **self._natural()}
        data = self.data | {"row number": np.arange(len(self.rows))[:, None] * float(MOST_LANES)}
        by_row = {name: each for name, each in data.items() if np.ndim(each)}
        while seen < len(self.rows):
            longer = 0 if player.walks else min(int(WINDOW_SHARE * seen), LONGEST_WINDOW)
            window = slice(seen, seen := min(seen + (max(WINDOW, longer) if seen >= 4 * WINDOW else 1), len(self.rows)))
            inputs = data | {name: each[window] for name, each in by_row.items()} | self.inputs
            outputs = self.step(inputs, seen - window.start, self.family, self.common, self.own)
            if record:
                record.add(self.rows[window], outputs.pop("weight"), tuple(outputs.values()), self.statics, self.family)
            if (weights := self._reweigh()) is not None:
                self._resample(weights, seen)

    def _natural(self) -> dict[str, np.ndarray]:
        return {each.name: each.link.inverse(row) for each, row in zip(self.parameters, self.statics, strict=True)}

    def _reweigh(self) -> np.ndarray | None:
        """Take up the window's log-likelihood. Returns the weights if they are uneven enough to resample."""
        gain = self.own[-1] if len(self.own) else self.common[-1]
        self.log_weights += gain if len(self.own) else gain[self.family]
        gain[:], top = 0, self.log_weights.max()
        self.log_weights -= top
        total, squares = _sums(weights := np.exp(self.log_weights))
        self.log_weights -= (level := np.log(total / self.count))
        self.log_evidence += top + level
        self.smallest = min(self.smallest, effective := total**2 / squares)
        return None if effective >= RESAMPLE_BELOW * self.count else weights

    def _resample(self, weights: np.ndarray, seen: int) -> None:
        systematic(weights, self.rng.random(), ancestors := np.empty(self.count, np.int64))
        self.own, self.log_weights[:] = self.own.take(ancestors, axis=1), 0
        self.family, survivors, distinct = _renumbered(self.family, ancestors, WIDTH)
        self.statics, self.common = self.statics.take(survivors, axis=1), self.common.take(survivors, axis=1)
        if self.player.sampled and distinct < JITTER_BELOW * self.count:
            self._jitter()
        elif not self.player.sampled and distinct < REPLAY_BELOW * self.count:
            self._replay(seen)
        self.inputs |= self._natural()

    def _jitter(self) -> None:
        walks = [list(self.step.own.step.start).index(walk.value) for walk in self.player.walks]
        moved = jitter(np.vstack([self.statics[:, self.family], self.own[walks]]), self.rng)
        self.statics, self.own[walks] = np.split(moved, [len(self.statics)])
        self.common, self.family = self.common.take(self.family, axis=1), np.arange(self.count)

    def _replay(self, seen: int) -> None:
        replay = Replay(self.player, self.parameters, self.data, seen)
        statics, state = replay.move(self.statics[:, self.family[::COPIES]], self.rng)
        self.family, padded, _ = _renumbered(np.arange(self.count) // COPIES, np.arange(self.count), WIDTH)
        state[TOTAL][:], self.statics = 0, statics.take(padded, axis=1)
        self.common = np.reshape([state[name][padded] for name in self.step.common.step.start], (-1, len(padded)))
        walks = replay.walks(state, self.family, self.rng)
        for row, name in zip(self.own, self.step.own.step.start, strict=True):
            row[:] = walks[name] if name in walks else state[name][self.family]

    def verify(self) -> bool:
        """Whether the evidence agrees with an independent estimate. If not, take that one and move the particles.

        A filter can lose a mode that matters only later; its evidence then falls short, with no other sign.
        """
        if self.player.sampled or not len(self.rows):
            return True
        replay, x = Replay(self.player, self.parameters, self.data, len(self.rows)), self.draw(CHECKED).T
        if abs(replay.log_evidence(x, CHECKED, self.rng) - self.log_evidence) < EVIDENCE_GAP[bool(self.player.walks)]:
            return True
        x = replay.move(self.draw(max(self.count // COPIES, CHECKED)).T, self.rng, fewest=MOST_MOVES)[0]
        self.statics, self.family, self.log_weights = x, np.arange(x.shape[1]), np.zeros(x.shape[1])
        self.log_evidence = replay.log_evidence(x, 4 * CHECKED, self.rng)
        return False

    def draw(self, count: int) -> np.ndarray:
        systematic(np.exp(self.log_weights), self.rng.random(), picked := np.empty(count, np.int64))
        return self.statics[:, self.family[self.rng.permutation(picked)]].T


@jit
def _renumbered(family: np.ndarray, ancestors: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The offspring's families, numbered from 0; the old number of each, padded to fill the lanes; and the effective
    number of families. Resampling keeps a family's members side by side."""
    new, survivors = np.empty(len(ancestors), np.int64), np.empty(len(ancestors) + width, np.int64)
    number, previous, size, squares = -1, -1, 0, 0
    for i in range(len(ancestors)):
        old = family[np.uint64(ancestors[i])]
        number, size, previous = number + (old != previous), size * (old == previous) + 1, old
        new[i], survivors[np.uint64(number)], squares = number, old, squares + 2 * size - 1
    survivors[number : number + width] = previous
    return new, survivors[: (number // width + 1) * width], len(ancestors) ** 2 / squares


@jit(fastmath={"contract", "reassoc"})
def _sums(weights: np.ndarray) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(len(weights)):
        total, squares = total + weights[i], squares + weights[i] ** 2
    return total, squares
