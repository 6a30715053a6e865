"""Jumps of each subject to another point, together with the population that suits them.

The likelihood is evaluated at a few proposals for each subject. Which of those it holds, or its present point, is then
sampled in turn with the population's means and sds, many times over and with no more likelihoods: Neal's ensemble
MCMC. So an sd can widen to let a subject in, which a jump on its own would wait long for. The weights make this exact,
however rough the proposals are.
"""

import math
from typing import NamedTuple

import numpy as np

from trialwise.compiler.machine.native import call, inner, jit
from trialwise.inference.density.priors import compiled_priors
from trialwise.inference.nuts.proposals import FreshPoints, OtherModes
from trialwise.inference.nuts.subject_modes import Subjects
from trialwise.inference.objective import natural

SWEEPS = 2000  # in all, of subjects: the more they are, the less any one of them moves the population
FEWEST_SWEEPS = 6
SD_STEP = 1.6  # of a proposed sd on its link scale, over the root of the number of subjects
RANDOM_EVERY = 5  # sweeps
MEAN, SD = 0, 1  # the rows of a population, whose columns are the parameters


class Priors(NamedTuple):
    """Of the population: each one's compiled function and the address of its arguments, and the range of each sd."""

    functions: np.ndarray
    arguments: np.ndarray
    sd_lower: np.ndarray
    sd_upper: np.ndarray


class Jumps:
    def __init__(self, subjects: Subjects, proposals: FreshPoints | OtherModes) -> None:
        self.subjects = subjects
        self.proposals = proposals
        self.moved = proposals.moved
        objective = subjects.objective
        self.population = np.array([self.subjects.centres, self.subjects.sds])[:, self.moved]
        functions, self._arguments = compiled_priors(objective.design)  # kept, since their addresses are
        addresses = self._arguments.ctypes.data + self._arguments.strides[0] * self.population
        sds = self.subjects.sd_cells[self.moved]
        self.priors = Priors(functions[self.population], addresses, objective.lower[sds], objective.upper[sds])

    def __call__(self, effects: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """The new effects, and how many subjects have jumped."""
        subjects = self.subjects
        values = subjects.values(effects)
        points, log_weights = self.proposals.candidates(values[:, self.moved], rng)
        log_weights += subjects.log_likelihoods(effects, self.moved, points)
        log_weights[np.isnan(log_weights)] = -np.inf

        population = effects[self.population]
        references = population[MEAN] - (subjects.centring @ effects)[self.moved]
        sweeps = max(math.ceil(SWEEPS / len(points)), FEWEST_SWEEPS)
        uniforms = rng.random((sweeps, len(points)))
        normals = rng.normal(size=(sweeps, *population.shape))
        exponentials = rng.exponential(size=normals.shape)
        held = _sweeps(points + references, log_weights, population, self.priors, uniforms, normals, exponentials)

        effects = effects.copy()
        effects[self.population] = population
        values[:, self.moved] = points[np.arange(len(held)), held]
        return subjects.placed(effects, values), int(np.count_nonzero(held))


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

            # The sd is mirrored about the subjects' own, which carries it twice as far as a fresh draw would. Now and
            # then it takes a random step instead, or it would never change its distance.
            lower, upper = priors.sd_lower[j], priors.sd_upper[j]
            proposed = linear_sd + SD_STEP / math.sqrt(count) * normals[sweep, SD, j]
            if sweep % RANDOM_EVERY and squares > 0:
                proposed = 2 * _linear(math.sqrt(squares / count), lower, upper) - linear_sd
            new_sd = natural(proposed, lower, upper)[0]
            of_offsets = count * math.log(sd / new_sd) + squares / 2 * (sd**-2 - new_sd**-2)
            if _log_prior_ratio(priors, SD, j, proposed, linear_sd, scratch) + of_offsets > -exponentials[sweep, SD, j]:
                population[SD, j] = proposed
                sd = new_sd
            precision[j] = sd**-2

        for subject in range(count):
            uniform = uniforms[sweep, subject]
            held[subject] = _choose(points[subject], log_weights[subject], population[MEAN], precision, uniform, odds)
    return held


@inner
def _linear(sd: float, lower: float, upper: float) -> float:
    """On its link scale. Outside its range that is NaN, and so a proposal that is refused."""
    return np.log((sd - lower) / (upper - sd) if upper < np.inf else sd - lower)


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
