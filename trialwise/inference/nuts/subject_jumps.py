"""Jumps between each subject's modes, together with the population that suits them.

A subject's point is carried to the same place in some of its other modes, and the likelihood is evaluated at each.
Which of those it holds is then sampled in turn with the population's means and sds, many times over and with no more
likelihoods: Neal's ensemble MCMC. So an sd can widen to let a subject in, which a jump on its own would wait long
for. The weights make this exact, however rough the modes' Normals are.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from trialwise.compiler.machine.native import call, jit
from trialwise.inference.density.compiled import compiled_priors
from trialwise.inference.nuts.subject_modes import Modes, Subjects
from trialwise.inference.objective import Objective, natural
from trialwise.inference.optimise.newton import times
from trialwise.models.categories import draw_categories

CANDIDATES = 8  # modes tried for each subject, its present one among them
SWEEPS = 2000  # in all, of subjects: the more they are, the less any one of them moves the population
SD_STEP = 1.6  # of a proposed sd on its link scale, over the root of the number of subjects
MEAN, SD = 0, 1  # the rows of a population, whose columns are the parameters


class Priors(NamedTuple):
    """Of the population: each one's compiled function and the address of its arguments, and the range of each sd."""

    functions: np.ndarray
    arguments: np.ndarray
    sd_lower: np.ndarray
    sd_upper: np.ndarray


class Jumps:
    def __init__(self, modes: Modes, objective: Objective) -> None:
        self.modes = modes
        self.subjects = Subjects(objective)
        self.inverse_root = np.linalg.inv(modes.root)
        self.count = min(CANDIDATES, modes.log_density.shape[1])
        # Each mode has a stretch of the line from 0 to `count`, as long as its chance of being a candidate.
        self.chances = _chances(modes.log_weight / 2, self.count)
        self.ends = self.chances.cumsum(axis=1)
        self.log_weight = modes.log_weight - np.log(self.chances.clip(1e-300))

        self.population = np.array([self.subjects.centres, self.subjects.sds])
        functions, self._arguments = compiled_priors(objective.design)  # kept, since their addresses are
        addresses = self._arguments.ctypes.data + self._arguments.strides[0] * self.population
        sds = self.subjects.sd_cells
        self.priors = Priors(functions[self.population], addresses, objective.lower[sds], objective.upper[sds])

    def _places(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (subjects, points, parameters): the place within each mode, and each mode's log density."""
        places = (values[:, None] - self.modes.peak[:, :, None]) @ self.modes.root.swapaxes(-1, -2)
        return places, self.modes.log_density[..., None] - 0.5 * np.einsum("smpd,smpd->smp", places, places)

    def _candidates(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points for each subject, its own first, and their log weights before the likelihood and the prior."""
        everyone = np.arange(len(values))[:, None]
        places, log_densities = self._places(values[:, None])
        present = draw_categories(softmax(log_densities[..., 0], axis=1), rng)[:, None]
        place = places[everyone, present, 0]

        # A systematic sample through the present mode, which would be as likely through any other that it holds.
        first = self.ends[everyone, present] - rng.random(present.shape) * self.chances[everyone, present]
        marks = (first + np.arange(self.count)) % self.count
        picked = (self.ends[:, None, :-1] <= marks[..., None]).sum(axis=-1)
        exists = marks < self.ends[:, -1:]  # a subject may have fewer modes than there are candidates
        points = self.modes.peak[everyone, picked] + times(self.inverse_root[everyone, picked], place)
        points[:, 0] = values

        _, log_densities = self._places(points)
        largest = log_densities.max(axis=1)
        log_mixture = largest + np.log(np.exp(log_densities - largest[:, None]).sum(axis=1))
        return points, np.where(exists, self.log_weight[everyone, picked] - log_mixture, -np.inf)

    def __call__(self, effects: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """The new effects, and how many subjects have changed mode."""
        subjects = self.subjects
        points, log_weights = self._candidates(subjects.values(effects), rng)
        for index in range(self.count):
            log_weights[:, index] += subjects.likelihood(effects, points[:, index])[0]
        log_weights[np.isnan(log_weights)] = -np.inf

        population = effects[self.population]
        references = population[MEAN] - subjects.centring @ effects
        sweeps = math.ceil(SWEEPS / len(points))
        uniforms = rng.random((sweeps, len(points)))
        normals = rng.normal(size=(sweeps, *population.shape))
        exponentials = rng.exponential(size=normals.shape)
        held = _sweeps(points + references, log_weights, population, self.priors, uniforms, normals, exponentials)

        effects = effects.copy()
        effects[self.population] = population
        return subjects.placed(effects, points[np.arange(len(held)), held]), int(np.count_nonzero(held))


def _chances(log_weight: np.ndarray, count: int) -> np.ndarray:
    """Of being among `count` that are picked: in proportion to the weight, but at most 1."""
    weight = np.exp(log_weight - log_weight.max(axis=1, keepdims=True))
    certain = np.zeros(weight.shape, bool)
    for _ in range(count + 1):
        open_places = count - certain.sum(axis=1, keepdims=True)
        open_weight = (weight * ~certain).sum(axis=1, keepdims=True).clip(1e-300)
        chances = np.where(certain, 1.0, open_places * weight / open_weight)
        certain |= chances >= 1
    return chances


@jit
def _sweeps(
    points: np.ndarray,
    log_weights: np.ndarray,
    population: np.ndarray,
    priors: Priors,
    uniforms: np.ndarray,
    normals: np.ndarray,
    exponentials: np.ndarray,
) -> np.ndarray:
    """Which point each subject ends with. `population`, the means and the sds on their link scale, moves in place."""
    count, candidates, parameters = points.shape
    held = np.zeros(count, np.int64)
    precision = np.empty(parameters)
    odds = np.empty(candidates)
    scratch = np.empty(3)
    for sweep in range(len(uniforms)):
        for j in range(parameters):
            mean, linear_sd = population[MEAN, j], population[SD, j]
            sd = natural(linear_sd, priors.sd_lower[j], priors.sd_upper[j])[0]
            total = squares = 0.0
            for subject in range(count):
                offset = points[subject, held[subject], j] - mean
                total += offset
                squares += offset * offset

            # The mean is proposed from the subjects alone, so that only its prior can refuse it.
            step = total / count + sd / math.sqrt(count) * normals[sweep, MEAN, j]
            if _log_prior_ratio(priors, MEAN, j, mean + step, mean, scratch) > -exponentials[sweep, MEAN, j]:
                population[MEAN, j] = mean + step
                squares = squares - 2 * step * total + count * step * step

            proposed = linear_sd + SD_STEP / math.sqrt(count) * normals[sweep, SD, j]
            new_sd = natural(proposed, priors.sd_lower[j], priors.sd_upper[j])[0]
            of_offsets = count * math.log(sd / new_sd) + squares / 2 * (sd**-2 - new_sd**-2)
            if _log_prior_ratio(priors, SD, j, proposed, linear_sd, scratch) + of_offsets > -exponentials[sweep, SD, j]:
                population[SD, j] = proposed
                sd = new_sd
            precision[j] = sd**-2

        for subject in range(count):
            uniform = uniforms[sweep, subject]
            held[subject] = _choose(points[subject], log_weights[subject], population[MEAN], precision, uniform, odds)
    return held


@jit
def _log_prior_ratio(priors: Priors, row: int, column: int, new: float, old: float, scratch: np.ndarray) -> float:
    """`scratch` is the memory of the compiled prior: its log density, its derivative, and the point."""
    results = np.int64(scratch.ctypes.data)
    addresses = results + 2 * scratch.itemsize, priors.arguments[row, column], results
    scratch[2] = new
    call(priors.functions[row, column], addresses)
    at_new = scratch[0]
    scratch[2] = old
    call(priors.functions[row, column], addresses)
    return at_new - scratch[0]


@jit(fastmath={"contract", "reassoc"})
def _choose(
    points: np.ndarray,
    log_weights: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    uniform: float,
    odds: np.ndarray,
) -> int:
    """A draw of one subject's point, given the population. `odds` is scratch."""
    largest = -np.inf
    for index in range(len(points)):
        distance = 0.0
        for j in range(len(mean)):
            distance += precision[j] * (points[index, j] - mean[j]) ** 2
        odds[index] = log_weights[index] - 0.5 * distance
        largest = max(largest, odds[index])
    total = 0.0
    for index in range(len(points)):
        total += math.exp(odds[index] - largest)
        odds[index] = total
    for index in range(len(points)):
        if odds[index] > uniform * odds[-1]:
            return index
    return 0
