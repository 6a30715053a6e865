"""iFEP, the self-organising particle filter: each particle carries the agent's state, its walks and its parameters."""

import functools
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from trialwise.errors import InputError
from trialwise.inference import posterior, smoother
from trialwise.inference.progress import track
from trialwise.inference.rejuvenation import MOST_MOVES, Replay, jitter
from trialwise.inference.result import Fit
from trialwise.models.agent import Agent
from trialwise.models.design import Design
from trialwise.models.play.particles import systematic, take
from trialwise.models.play.player import MOST_LANES, Player
from trialwise.models.play.wiring import CHOICE, REWARD, Trial
from trialwise.recursion import expression as ex
from trialwise.recursion.forward import WIDTH, Forward
from trialwise.recursion.native import aligned, jit
from trialwise.recursion.step import Step

MOST_PARTICLES = 10_000_000
WINDOW = 6  # trials between looks at the weights, once the first few have passed
RESAMPLE_BELOW = 0.5  # of the particles, in effective number
COPIES = 16  # particles that share one replayed set of parameters
REPLAY_BELOW, JITTER_BELOW = 0.25 / COPIES, 0.05  # of the particles, in distinct parameter values
CHECKED = 2048  # draws for the independent estimate of the evidence
EVIDENCE_GAP = (0.3, 1.5)  # nats allowed between the two, without walks and with their Normal approximation
COLLAPSED_BELOW = 100  # effective particles
LOG_WEIGHT = "log weight"


def fit_particle(
    design: Design, rng: np.random.Generator, progress: bool, *, particles: int = 100_000, draws: int = 4000
) -> Fit:
    if not isinstance(design.model, Agent):
        raise InputError(
            f"the particle filter is for agents; {design.model.name} has an exact one. Use 'nuts' or 'smc'."
        )
    if particles > MOST_PARTICLES:
        raise InputError(f"{particles:,} particles is past the limit of {MOST_PARTICLES:,}. Use fewer.")
    player = design.model.player(design.trials)
    sequences, subjects = player.sequences, design.trials.subjects
    # One Normal cannot hold a walk that feeds the beliefs, or one whose width is itself unknown. For those, `latents`
    # smooths given each draw of the parameters: by particle ancestry, or exactly.
    normal = player.walks and not player.sampled and not any(walk.sd in design.parameters for walk in player.walks)
    record = smoother.Record(player, len(design.parameters)) if normal else None
    owner = design.trials.subject[sequences.first_rows]
    effects = np.empty((draws, len(design.parameters), len(subjects)))
    repaired: list[str] = []
    evidence, smallest = np.zeros((2, len(subjects)))
    for subject in track(range(len(subjects)), "Filtering", progress):
        swarm = Swarm(player, design, -(-particles // WIDTH) * WIDTH, rng, record)
        for index in np.flatnonzero(owner == subject):
            swarm.run(sequences.rows[sequences.starts[index] : sequences.starts[index + 1]])
        if not swarm.verify():
            record, repaired = None, [*repaired, subjects[subject]]
        effects[:, :, subject], evidence[subject], smallest[subject] = (
            swarm.draw(draws),
            swarm.log_evidence,
            swarm.smallest,
        )
    problems = []
    if smallest.min() < COLLAPSED_BELOW:
        problems.append(
            f"The filter's weights collapsed onto {smallest.min():.0f} effective particle(s) for subject "
            f"{subjects[smallest.argmin()]}, so its intervals and evidence are not to be trusted. The priors likely "
            "leave out the values that the data need: widen them, use more particles, or use method='nuts'."
        )
    groups = {
        "posterior": posterior.as_dataset(design, effects.reshape(1, draws, -1)),
        "filter": xr.Dataset(
            {"log_evidence": ("subject", evidence), "smallest_ess": ("subject", smallest)}, {"subject": list(subjects)}
        ),
    }
    if record:
        groups["smoother"] = record.as_dataset()
    return Fit.of(
        design, "particle", groups, problems, {"log_evidence": float(evidence.sum()), "repaired_subjects": repaired}
    )


def _weighted_step(trial: Trial) -> Forward:
    walks = {walk.value: ex.symbol(walk.value) for walk in trial.walks}
    step = trial.step(ex.symbol(CHOICE), ex.symbol(REWARD), lambda score, _: {"score": score} | walks)
    log_weight = ex.symbol(LOG_WEIGHT) + ex.maximum(-1e6, step.outputs["score"])  # an impossible state weighs nothing
    start, following = (
        {**step.start, LOG_WEIGHT: ex.symbol("carried weight")},
        {**step.following, LOG_WEIGHT: log_weight},
    )
    return Forward(Step(start, following, {"weight": ex.exp(log_weight), **walks}))


@dataclass(eq=False)
class Swarm:
    """One subject's particles."""

    player: Player
    design: Design
    count: int
    rng: np.random.Generator
    record: smoother.Record | None
    log_evidence: float = 0.0
    seen: int = 0
    smallest: float = field(init=False)
    history: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.forward = self.player.built("particles", self.player.every_walk("random"), _weighted_step)
        self.priors = [each.prior for each in self.design.parameters.values()]
        self.smallest, self.log_weights = self.count, np.zeros(self.count)
        # Rows: each parameter on its link scale, then on its natural scale, then which first draw it descends from.
        self.held = aligned((2 * len(self.priors) + 1, self.count))
        self.statics = self.held[: len(self.priors)]
        for row, prior in zip(self.statics, self.priors, strict=True):
            row[:] = self.rng.permutation(prior.quantile((np.arange(self.count) + 0.5) / self.count))
        self._renew(np.arange(self.count))
        self.inputs = self.player.data | dict(zip(self.design.parameters, self.held[len(self.priors) :], strict=False))
        self.inputs |= {
            "lane number": np.arange(self.count, dtype=float),
            "random seed": float(self.rng.integers(2**52)),
        }

    @functools.cached_property
    def by_row(self) -> list[str]:
        return [
            name
            for name in self.forward.inputs
            if name not in self.design.parameters and np.ndim(self.player.data.get(name, 0))
        ]

    def _renew(self, lineage: np.ndarray) -> None:
        for index, prior in enumerate(self.priors):
            self.held[len(self.priors) + index] = prior.link.inverse(self.statics[index])
        self.held[-1] = lineage

    def run(self, rows: np.ndarray) -> None:
        """One sequence: the state and walks start afresh, and the parameters and weights go on."""
        state, first, ancestors = None, 0, np.empty(self.count, np.int64)
        while first < len(rows):
            own = rows[first : first + (WINDOW if self.seen >= 4 * WINDOW else 1)]
            inputs = self.inputs | {name: self.player.data[name][own, None] for name in self.by_row}
            inputs |= {"row number": (self.seen + np.arange(len(own)))[:, None] * float(MOST_LANES)}
            outputs, state = self.forward(inputs | {"carried weight": self.log_weights}, len(own), self.count, state)
            weights, self.log_weights = outputs.pop("weight"), state[-1]
            if self.record:
                self.record.add(own, weights, list(outputs.values()), self.statics)
            first, self.seen, last = first + len(own), self.seen + len(own), weights[-1]
            total, squares = _sums(last)
            if not squares > 1e-280:
                top = self.log_weights.max()
                self.log_evidence, self.log_weights[:] = self.log_evidence + top, self.log_weights - top
                total, squares = _sums(last := np.exp(self.log_weights))
            self.log_evidence += np.log(total / self.count)
            self.smallest = min(self.smallest, effective := total**2 / squares)
            if effective >= RESAMPLE_BELOW * self.count:
                self.log_weights -= np.log(total / self.count)
                continue
            systematic(last, self.rng.random(), ancestors)
            take(state[:-1], ancestors)
            take(self.held, ancestors)
            self.log_weights[:] = 0
            if self._distinct() < (JITTER_BELOW if self.player.sampled else REPLAY_BELOW) * self.count:
                self._rejuvenate(state, rows[:first])
        self.history.append(rows)

    def _distinct(self) -> float:
        """The effective number of different parameter values. Resampling keeps copies side by side."""
        runs = np.diff(np.flatnonzero(self.held[-1, 1:] != self.held[-1, :-1]), prepend=-1, append=self.count - 1)
        return self.count**2 / float(runs @ runs)

    def _rejuvenate(self, state: np.ndarray, so_far: np.ndarray) -> None:
        names, lineage = list(self.forward.step.start), np.arange(self.count)
        if self.player.sampled:
            walks = [names.index(walk.value) for walk in self.player.walks]
            moved = jitter(np.vstack([self.statics, state[walks]]), self.rng)
            self.statics[:], state[walks] = np.split(moved, [len(self.statics)])
        else:
            replay, lineage = (
                Replay(self.player, list(self.design.parameters.values()), [*self.history, so_far]),
                lineage // COPIES,
            )
            self.statics[:], replayed = replay.move(self.statics[:, ::COPIES], lineage, self.rng)
            state[:-1] = np.reshape([replayed[name] for name in names[:-1]], (-1, self.count))
        self._renew(lineage)

    def verify(self) -> bool:
        """Whether the evidence agrees with an independent estimate. If not, take that one and move the particles.

        A filter can lose a mode that matters only later; its evidence then falls short, with no other sign.
        """
        if self.player.sampled or not self.history:
            return True
        replay, x = Replay(self.player, list(self.design.parameters.values()), self.history), self.draw(CHECKED).T
        if abs(replay.log_evidence(x, CHECKED, self.rng) - self.log_evidence) < EVIDENCE_GAP[bool(self.player.walks)]:
            return True
        x = replay.move(self.draw(max(self.count // COPIES, CHECKED)).T, slice(None), self.rng, fewest=MOST_MOVES)[0]
        self.statics, self.log_weights = x, np.zeros(x.shape[1])
        self.log_evidence = replay.log_evidence(x, 4 * CHECKED, self.rng)
        return False

    def draw(self, count: int) -> np.ndarray:
        systematic(np.exp(self.log_weights), self.rng.random(), picked := np.empty(count, np.int64))
        return self.statics[:, self.rng.permutation(picked)].T


@jit(fastmath={"contract", "reassoc"})
def _sums(weights: np.ndarray) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(len(weights)):
        total, squares = total + weights[i], squares + weights[i] ** 2
    return total, squares
