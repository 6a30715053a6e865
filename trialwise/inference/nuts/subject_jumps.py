"""Jumps between each subject's modes, together with the population that suits them.

A subject's point is carried to the same place in some of its other modes, and the likelihood is evaluated at each.
Which of those it holds is then sampled in turn with the population's means and sds, many times over and with no more
likelihoods: Neal's ensemble MCMC. So an sd can widen to let a subject in, which a jump on its own would wait long
for. The weights make this exact, however rough the modes' Normals are.
"""

import math

import numpy as np

from trialwise.compiler.machine.native import call, jit
from trialwise.inference.density.compiled import compiled_priors
from trialwise.inference.nuts.subject_modes import Modes, times
from trialwise.inference.objective import natural

CANDIDATES = 8  # modes tried for each subject, its present one among them
SWEEPS = 2000  # in all, of subjects: the more they are, the less any one of them moves the population


class Jumps:
    def __init__(self, modes: Modes) -> None:
        self.modes, self.subjects, objective = modes, modes.subjects, modes.subjects.objective
        self.inverse_root, self.count = np.linalg.inv(modes.root), min(CANDIDATES, modes.log_density.shape[1])
        self.chances = _chances(modes.log_weight / 2, self.count)
        self.ends, self.log_weight = self.chances.cumsum(axis=1), modes.log_weight - np.log(self.chances.clip(1e-300))
        self.population = np.array([self.subjects.centres, self.subjects.sds])
        self.priors = tuple(each.take(self.population, axis=0) for each in compiled_priors(objective.design))
        self.sd_range = np.array([objective.lower, objective.upper])[:, self.subjects.sd_cells]

    def _places(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (subjects, points, parameters): the place within each mode, and each mode's log density."""
        places = (values[:, None] - self.modes.peak[:, :, None]) @ self.modes.root.swapaxes(-1, -2)
        return places, self.modes.log_density[..., None] - 0.5 * np.einsum("smpd,smpd->smp", places, places)

    def _candidates(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points for each subject, its own first, and their log weights before the likelihood and the prior."""
        modes, everyone = self.modes, np.arange(len(values))[:, None]
        places, densities = self._places(values[:, None])
        here = (densities + rng.gumbel(size=densities.shape)).argmax(axis=1)
        # A systematic sample through the present mode, which would be as likely through any other that it holds.
        first = self.ends[everyone, here] - rng.random(here.shape) * self.chances[everyone, here]
        marks = (first + np.arange(self.count)) % self.count
        picked = (self.ends[:, None, :-1] <= marks[..., None]).sum(axis=-1)
        points = modes.peak[everyone, picked] + times(self.inverse_root[everyone, picked], places[everyone, here, 0])
        points[:, 0], densities = values, self._places(points)[1]
        top = densities.max(axis=1)
        weights = self.log_weight[everyone, picked]
        weights -= top + np.log(np.exp(densities - top[:, None]).sum(axis=1))
        return points, np.where(marks < self.ends[:, -1:], weights, -np.inf)

    def __call__(self, effects: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """The new effects, and how many subjects have changed mode."""
        subjects = self.subjects
        points, weights = self._candidates(subjects.values(effects), rng)
        for index in range(self.count):
            weights[:, index] += subjects.likelihood(effects, points[:, index])[0]
        population, sweeps = effects[self.population], -(-SWEEPS // len(points))
        shifted = points + (population[0] - subjects.centring @ effects)
        shape = sweeps, *population.shape
        noise = rng.random((sweeps, len(points))), rng.normal(size=shape), rng.exponential(size=shape)
        held = _sweep(
            shifted, np.where(np.isnan(weights), -np.inf, weights), population, self.sd_range, self.priors, noise
        )
        effects = effects.copy()
        effects[self.population] = population
        return subjects.placed(effects, points[np.arange(len(held)), held]), int(np.count_nonzero(held))


def _chances(log_appeal: np.ndarray, count: int) -> np.ndarray:
    """Of being among `count` that are picked: in proportion to the appeal, but at most 1."""
    appeal, sure = np.exp(log_appeal - log_appeal.max(axis=1, keepdims=True)), np.zeros(log_appeal.shape, bool)
    for _ in range(count + 1):
        left = count - sure.sum(axis=1, keepdims=True)
        chances = np.where(sure, 1.0, left * appeal / (appeal * ~sure).sum(axis=1, keepdims=True).clip(1e-300))
        sure |= chances >= 1
    return chances


@jit
def _log_prior(priors: tuple, row: int, column: int, x: float, cell: np.ndarray) -> float:
    cell[2], at = x, np.int64(cell.ctypes.data)
    call(
        priors[0][row, column],
        (at + 16, np.int64(priors[1].ctypes.data) + 24 * (row * priors[0].shape[1] + column), at),
    )
    return cell[0]


@jit(fastmath={"contract", "reassoc"})
def _choose(
    points: np.ndarray, weights: np.ndarray, mean: np.ndarray, precision: np.ndarray, uniform: float, odds: np.ndarray
) -> int:
    top = -np.inf
    for index in range(len(points)):
        distance = 0.0
        for j in range(len(mean)):
            distance += precision[j] * (points[index, j] - mean[j]) ** 2
        odds[index] = weights[index] - 0.5 * distance
        top = max(top, odds[index])
    for index in range(len(points)):
        odds[index] = math.exp(odds[index] - top) + (odds[index - 1] if index else 0.0)
    for index in range(len(points)):
        if odds[index] > uniform * odds[-1]:
            return index
    return 0


@jit
def _sweep(
    points: np.ndarray, weights: np.ndarray, population: np.ndarray, sd_range: np.ndarray, priors: tuple, noise: tuple
) -> np.ndarray:
    """Which point each subject ends with. `population`, the means and the sds on their link scale, moves in place."""
    count, (uniforms, normals, exponentials) = len(points), noise
    held, odds, cell = np.zeros(count, np.int64), np.empty(points.shape[1]), np.empty(3)
    precision = np.empty(points.shape[2])
    for sweep in range(len(uniforms)):
        for j in range(len(precision)):
            total = squares = 0.0
            mean, x = population[0, j], population[1, j]
            for subject in range(count):
                value = points[subject, held[subject], j] - mean
                total, squares = total + value, squares + value * value
            sd = natural(x, sd_range[0, j], sd_range[1, j])[0]
            step = total / count + sd / math.sqrt(count) * normals[sweep, 0, j]
            gain = _log_prior(priors, 0, j, mean + step, cell) - _log_prior(priors, 0, j, mean, cell)
            if gain > -exponentials[sweep, 0, j]:
                population[0, j], squares = mean + step, squares - 2 * step * total + count * step * step
            other = x + 1.6 / math.sqrt(count) * normals[sweep, 1, j]
            new = natural(other, sd_range[0, j], sd_range[1, j])[0]
            gain = _log_prior(priors, 1, j, other, cell) - _log_prior(priors, 1, j, x, cell)
            if gain + count * math.log(sd / new) + squares / 2 * (sd**-2 - new**-2) > -exponentials[sweep, 1, j]:
                population[1, j], sd = other, new
            precision[j] = sd**-2
        for subject in range(count):
            held[subject] = _choose(
                points[subject], weights[subject], population[0], precision, uniforms[sweep, subject], odds
            )
    return held
