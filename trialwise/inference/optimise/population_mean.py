"""A population's parameters without sampling: a nonlinear mixed model, fitted by Fisher scoring.

The population's centre and every subject's offsets are first taken to their joint mode. That mode overfits, the more
so the more subjects there are, so it is then moved until the gradient is zero on average over the Normal around it
(a variational approximation). All is in units of each prior's sd on the link scale, from that prior's centre.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trialwise.data import Trials
from trialwise.inference.optimise.units import Units
from trialwise.models.agent import Agent
from trialwise.models.play.scoring import choice_probabilities
from trialwise.parameters.declarations import Draws

NUDGE = 1e-6
TOLERANCE = 0.1  # nats a subject left to gain, at which the mode is near enough
MOST_ITERATIONS = 60
FURTHER_STARTS, STARTS_TO_CONFIRM, START_SD = 4, 6, 0.7
CLEARLY_WORSE = 8.0  # nats of mass: twice the standard error that such a difference has between like trials
FEWEST_SUBJECTS = 5  # whose differences give that standard error instead, if it is larger
SAME_MODE = 2.0  # the squared distance of two centres, in posterior sds, for each parameter
ROUNDS, AVERAGED_ROUNDS = 18, 12  # of the variational steps
RATE = 0.5  # the share of such a step that is taken
MEMORY = 0.7  # the share of the Fisher information that is kept from earlier rounds
LARGE_TABLE = 20_000  # trials, from which a compiled gradient repays its compiling
RENEWAL = 5  # there, the Fisher information is computed in every so many rounds
NEARLY_NORMAL = 1000  # degrees of freedom, where no sd is estimated
PRIOR_SUBJECTS = 3  # how many subjects the prior of an sd between subjects is worth
PRIOR_SPREAD = 0.4  # that sd: the mean of the HalfNormal(1/2) that a fit gives it


@dataclass(frozen=True)
class PopulationMean:
    """The population's centre on the link scale; for one subject, that subject's parameters."""

    names: list[str]
    mean: np.ndarray
    covariance: np.ndarray
    degrees_of_freedom: int  # of the t distribution that allows for the sds being estimated
    modes: int = 1  # of the posterior, that the mean and covariance span


class Expansion(NamedTuple):
    """The log-likelihood to second order, with each subject's value, gradient and Fisher information."""

    values: np.ndarray
    gradient: np.ndarray
    information: np.ndarray


class Subjects:
    """Gives the expansion at values of shape (subjects, parameters), from nudged copies side by side in the lanes."""

    def __init__(self, agent: Agent, trials: Trials) -> None:
        self.trials = trials
        self.player = agent.player(trials)
        self.scored = agent.scored(trials)
        self.parameters = list(agent.free_parameters(trials).values())
        self.origin = np.array([each.prior.centre for each in self.parameters])
        self.scale = np.array([each.prior.scale for each in self.parameters])
        self.units = Units(agent, trials, trials.subject) if len(trials) >= LARGE_TABLE else None

    def _draws(self, x: np.ndarray) -> Draws:
        nudges = NUDGE * np.eye(x.shape[1] + 1)[1:]  # the first copy is left as it is
        values = {
            each.name: each.link.inverse(self.origin[i] + self.scale[i] * (x[:, i, None] + nudges[i]))
            for i, each in enumerate(self.parameters)
        }
        subject = self.trials.subject
        return Draws(x.shape[1] + 1, lambda rows: {name: each[subject[rows]] for name, each in values.items()})

    def __call__(self, x: np.ndarray) -> Expansion:
        values = np.zeros(len(x))
        gradient = np.zeros(x.shape)
        information = np.zeros((*x.shape, x.shape[1]))
        for rows, chances in choice_probabilities(self.player, self._draws(x)):
            owner = np.where(self.scored[rows], self.trials.subject[rows], -1)
            for subject in np.unique(owner[owner >= 0]):
                own = np.flatnonzero(owner == subject)
                # (arms, rows, copies). It is large, so it is gathered once and then changed in place.
                changes = chances.transpose(2, 0, 1).take(own, axis=1)
                root = np.sqrt(changes[..., 0])
                changes -= changes[..., :1].copy()
                changes *= 1 / (NUDGE * root[..., None])
                weighted = changes.reshape(-1, changes.shape[-1])
                is_chosen = self.trials.choice[rows[own]] == np.arange(len(root))[:, None]
                values[subject] += 2 * np.log(root[is_chosen]).sum()
                gradient[subject] += ((is_chosen / root).ravel() @ weighted)[1:]
                information[subject] += (weighted.T @ weighted)[1:, 1:]
        return Expansion(values, gradient, information)

    def in_round(self, number: int, x: np.ndarray, information: np.ndarray) -> Expansion:
        """On a large table most rounds keep the `information` so far, which costs as much as thirty gradients."""
        if self.units is None or number % RENEWAL == 0:
            return self(x)
        values, gradient = self.units(self.origin + self.scale * x)
        return Expansion(values, gradient * self.scale, information)


@dataclass(frozen=True)
class Point:
    """The centre, each subject's standard offsets, and the sds between subjects."""

    centre: np.ndarray
    offsets: np.ndarray
    spread: np.ndarray  # 0 for a parameter that subjects share

    @property
    def values(self) -> np.ndarray:
        return self.centre + self.spread * self.offsets

    @property
    def log_prior(self) -> float:
        return -(self.centre @ self.centre + (self.offsets**2).sum()) / 2

    def moved(self, centre: np.ndarray, offsets: np.ndarray, by: float = 1.0) -> "Point":
        return replace(self, centre=self.centre + by * centre, offsets=self.offsets + by * offsets)


class Normal:
    """The Normal posterior that an expansion at a point implies, with the offsets eliminated subject by subject."""

    def __init__(self, point: Point, at: Expansion, damping: float = 0.0) -> None:
        prior = (1 + damping) * np.eye(len(point.centre))
        coupling = point.spread[:, None] * at.information
        self.offset_covariance = np.linalg.inv(coupling * point.spread + prior)  # given the centre
        self.response = self.offset_covariance @ coupling  # how far the offsets give way as the centre moves
        taken_up = np.tensordot(coupling, self.response, axes=([0, 1], [0, 1]))
        self.covariance = np.linalg.inv(at.information.sum(axis=0) - taken_up + prior)

        by_offsets = at.gradient * point.spread - point.offsets
        by_centre = at.gradient.sum(axis=0) - point.centre
        centre = self.covariance @ (by_centre - np.einsum("ski,sk->i", self.response, by_offsets))
        offsets = np.einsum("sij,sj->si", self.offset_covariance, by_offsets) - self.response @ centre
        self.step = centre, offsets
        self.gain = (centre @ by_centre + (offsets * by_offsets).sum()) / 2

    def deviation(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A draw of the centre and the offsets, less their means."""
        centre = np.linalg.cholesky(self.covariance) @ rng.normal(size=len(self.covariance))
        noise = rng.normal(size=self.response.shape[:2])
        offsets = np.einsum("sij,sj->si", np.linalg.cholesky(self.offset_covariance), noise)
        return centre, offsets - self.response @ centre

    def respread(self, point: Point) -> Point:
        """The same values, after one EM step on the sds between subjects."""
        inherited = (self.response @ self.covariance * self.response).sum(axis=(0, 2))
        variances = np.einsum("sii->i", self.offset_covariance) + inherited
        squares = point.spread**2 * ((point.offsets**2).sum(axis=0) + variances)
        spread = np.sqrt((squares + PRIOR_SUBJECTS * PRIOR_SPREAD**2) / (len(point.offsets) + PRIOR_SUBJECTS))
        return Point(point.centre, point.offsets * point.spread / spread, spread * (point.spread > 0))


type Mode = tuple[Point, Expansion]


def _mode(subjects: Subjects, point: Point) -> Mode:
    """By Levenberg and Marquardt's method."""
    at = subjects(point.values)
    damping = 10.0
    for _ in range(MOST_ITERATIONS):
        damped = Normal(point, at, damping)
        trial = point.moved(*damped.step)
        there = subjects(trial.values)
        gained = (there.values - at.values).sum() + trial.log_prior - point.log_prior
        if gained > 0:
            point, at = trial, there
        if gained > damped.gain / 2:
            damping /= 4
        elif not gained > damped.gain / 5:
            damping = 4 * damping + 1
        normal = Normal(point, at)
        if min(normal.gain, 10 * damped.gain) < TOLERANCE * len(point.offsets):
            break
        point = normal.respread(point)
    return point, at


def _mean(subjects: Subjects, point: Point, at: Expansion, rng: np.random.Generator) -> Point:
    """Each round takes the gradient at two opposite draws, whose first-order noise cancels."""
    normal = Normal(point, at)
    information = at.information
    visited = []
    for number in range(ROUNDS):
        deviation = normal.deviation(rng)
        up, down = (subjects.in_round(number, point.moved(*deviation, by=sign).values, information) for sign in (1, -1))
        information = MEMORY * information + (1 - MEMORY) * (up.information + down.information) / 2
        normal = Normal(point, Expansion(up.values, (up.gradient + down.gradient) / 2, information))
        point = normal.respread(point.moved(*normal.step, by=RATE / max(np.abs(normal.step[0]).max(), 1)))
        visited.append(point)
    kept = visited[-AVERAGED_ROUNDS:]
    return Point(
        np.mean([each.centre for each in kept], axis=0), np.mean([each.offsets for each in kept], axis=0), point.spread
    )


@np.errstate(all="ignore")
def population_mean(
    agent: Agent,
    trials: Trials,
    rng: np.random.Generator,
    is_a_finding: Callable[[PopulationMean], bool] = lambda _: False,
) -> PopulationMean:
    """Priors are taken as Normal on the link scale, and a parameter varies between subjects if it does by default.

    The posterior may have several modes. They are expensive to find, so a finding alone gets the longer search.
    """
    subjects = Subjects(agent, trials)
    count = len(trials.subjects)
    varies = np.array([each.by_subject and count > 1 for each in subjects.parameters])
    start = Point(np.zeros(len(varies)), np.zeros((count, len(varies))), PRIOR_SPREAD * varies)

    def from_elsewhere(starts: int) -> list[Mode]:
        return [_mode(subjects, replace(start, centre=each)) for each in rng.normal(0, START_SD, (starts, len(varies)))]

    modes = [_mode(subjects, start), *from_elsewhere(FURTHER_STARTS)]
    found = _spanning(subjects, modes, rng)
    return _spanning(subjects, modes + from_elsewhere(STARTS_TO_CONFIRM), rng) if is_a_finding(found) else found


def _spanning(subjects: Subjects, modes: list[Mode], rng: np.random.Generator) -> PopulationMean:
    """Over all the modes that are not clearly worse than the best, alike: other subjects might rank them otherwise."""
    best, *others = sorted(modes, key=_log_mass, reverse=True)
    kept = [best]
    for mode in others:
        if _holds_its_own(mode, best) and not any(_is_same(mode, each) for each in kept):
            kept.append(mode)
    found = [_around(subjects, mode, rng) for mode in kept]
    means = np.array([each.mean for each in found])
    covariance = np.mean([each.covariance for each in found], axis=0) + np.cov(means.T, ddof=0)
    return replace(found[0], mean=means.mean(axis=0), covariance=covariance, modes=len(found))


def _holds_its_own(mode: Mode, best: Mode) -> bool:
    differences = best[1].values - mode[1].values
    error = differences.std(ddof=1) * np.sqrt(len(differences)) if len(differences) >= FEWEST_SUBJECTS else 0.0
    return bool(_log_mass(best) - _log_mass(mode) < np.fmax(CLEARLY_WORSE, 2 * error))


def _is_same(mode: Mode, other: Mode) -> bool:
    shift = mode[0].centre - other[0].centre
    return bool(shift @ np.linalg.solve(Normal(*other).covariance, shift) < SAME_MODE * len(shift))


def _log_mass(mode: Mode) -> float:
    """By Laplace's approximation, up to a constant."""
    point, at = mode
    normal = Normal(point, at)
    log_volume = np.linalg.slogdet(normal.covariance)[1] + np.linalg.slogdet(normal.offset_covariance)[1].sum()
    return float(np.nan_to_num(at.values.sum() + point.log_prior + log_volume / 2, nan=-np.inf))


def _around(subjects: Subjects, mode: Mode, rng: np.random.Generator) -> PopulationMean:
    count = len(subjects.trials.subjects)
    point = _mean(subjects, *mode, rng)
    covariance = Normal(point, subjects(point.values)).covariance
    if not (np.diag(covariance) > 0).all():
        raise np.linalg.LinAlgError("The curvature is not finite and positive")
    return PopulationMean(
        names=[each.name for each in subjects.parameters],
        mean=subjects.origin + subjects.scale * point.centre,
        covariance=covariance * np.outer(subjects.scale, subjects.scale),
        degrees_of_freedom=count - 1 + PRIOR_SUBJECTS if count > 1 else NEARLY_NORMAL,
    )
