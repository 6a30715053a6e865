"""The posterior's rival modes: those that a search finds, and those that chains turn out to be in."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from trialwise.errors import InputError
from trialwise.inference.chains import thinned
from trialwise.inference.density.compiled import Density
from trialwise.inference.density.laplace import Coordinates, Laplace
from trialwise.inference.density.start import SAME_PREDICTIONS, distinct, prediction_distances, starting_points
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design

WITHIN_REACH = 7.0  # nats of mass below the best peak: a share of one in a thousand
TYPICAL_DRAWS = 200
STRETCHES, DRAWS_A_STRETCH = 8, 24
SAME_PEAK = 1.5  # sds, in every effect of the population
TAIL = 0.001  # of some draws; a point further out than this share of them is in another mode
# A slow chain's stretch is as good as one draw, and of many such draws some lie in the far tail of some effect.
STRETCH_LEEWAY = 0.25


@dataclass(frozen=True, eq=False)
class Peak:
    """A mode, with coordinates in which it is about standard Normal, and typical effects: (draws, size)."""

    coordinates: Coordinates
    draws: np.ndarray
    log_mass: float  # by Laplace's approximation, up to a constant that all peaks share

    @classmethod
    def of(cls, objective: Objective, coordinates: Coordinates, draws: np.ndarray) -> "Peak":
        height = Density(objective, coordinates)(np.zeros(objective.design.size))[0]
        return cls(coordinates, draws, float(height + np.log(coordinates.width).sum()))

    @classmethod
    def around(cls, laplace: Laplace, draws: np.ndarray) -> "Peak":
        """The mode that these draws, (draws, size), are in."""
        typical = thinned(draws, TYPICAL_DRAWS).copy()
        return cls.of(laplace.objective, laplace.around(draws), typical)


def population_effects(design: Design) -> np.ndarray:
    """The positions of the effects that the summary rests on. Modes are told apart by these."""
    spans = [block.span for block in design.blocks.values() if block.kind not in ("group", "path", "correlation")]
    return np.concatenate([np.arange(span.start, span.stop) for span in spans])


@np.errstate(all="ignore")
def find_peaks(laplace: Laplace, rng: np.random.Generator) -> list[Peak]:
    """The distinct peaks within reach of the best, which comes first."""
    objective, design = laplace.objective, laplace.design
    peaks = []
    for start in starting_points(objective, rng):
        if np.isfinite(objective.by_slot(start)[0].sum()):
            coordinates = laplace(start)
            prior = Density(objective, coordinates, prior_only=True)
            draws = prior.at_each(rng.normal(size=(TYPICAL_DRAWS, design.size)))[1]
            peaks.append(Peak.of(objective, coordinates, draws))
    peaks = [peak for peak in peaks if np.isfinite(peak.log_mass)]
    if not peaks:
        raise InputError(
            f"{design.model.name} gives {design.trials.source} no probability. Check the fixed values and priors."
        )
    lowest = max(peak.log_mass for peak in peaks) - WITHIN_REACH
    peaks = _without_copies(design, [peak for peak in peaks if peak.log_mass >= lowest])
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def _without_copies(design: Design, peaks: list[Peak]) -> list[Peak]:
    if len(peaks) == 1:
        return peaks
    centres, population = np.array([peak.coordinates.centre for peak in peaks]), population_effects(design)
    sds = np.array([peak.draws[:, population].std(axis=0) for peak in peaks])
    gaps = np.abs(centres[:, None, population] - centres[:, population])
    near = (gaps < SAME_PEAK * np.minimum(sds[:, None], sds)).all(axis=-1)
    # Each climb stops a little short of its peak in every direction.
    tolerance = SAME_PREDICTIONS + 0.05 * design.size
    equivalent = prediction_distances(design.model, design.trials, design.draws(centres)) < tolerance
    return [peaks[index] for index in distinct(np.arange(len(peaks)), near | equivalent)]


def covers(draws: np.ndarray, points: np.ndarray, leeway: float = 0.0) -> np.ndarray:
    """Whether each point is among some draws, (..., effects), in every effect, give or take a share of their range."""
    draws = draws.reshape(-1, points.shape[-1])
    low, high = np.quantile(np.ascontiguousarray(draws.T), [TAIL, 1 - TAIL], axis=1)
    # A few draws need not reach as far as their mode does.
    margin = (high - low) * max(10 / len(draws), leeway)
    return ((low - margin <= points) & (points <= high + margin)).all(axis=-1)


def nearest(design: Design, draws: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each draw, (draws, size), the nearest of the centres, in units of the draws' sds."""
    population = population_effects(design)
    sds = draws[:, population].std(axis=0) + 1e-300
    return cdist(draws[:, population] / sds, centres[:, population] / sds).argmin(axis=1)


def group_chains(draws: np.ndarray) -> list[list[int]]:
    """The chains, (chain, draw, effects), that share each mode."""
    medians, groups = np.median(draws, axis=1), list[list[int]]()
    # The widest first, so that a chain which crosses between modes holds those that do not.
    for chain in np.argsort(-np.log(draws.std(axis=1) + 1e-300).sum(axis=1), kind="stable").tolist():
        home = next((group for group in groups if covers(draws[group], medians[chain])), None)
        if home is None:
            groups.append([chain])
        else:
            home.append(chain)
    return groups


def unvisited(draws: np.ndarray, groups: list[list[int]], centres: np.ndarray) -> list[int]:
    """Which of the peaks' centres, (peaks, effects), no group of chains accounts for."""
    visited = set()
    for group in groups:
        own = draws[group].reshape(-1, draws.shape[-1])
        distances = (((centres - np.median(own, axis=0)) / (own.std(axis=0) + 1e-300)) ** 2).sum(axis=1)
        # In a large cohort a peak can lie outside the bulk of its own mode, so the nearest one counts too.
        visited |= {int(distances.argmin()), *(index for index, each in enumerate(centres) if covers(own, each))}
    return [index for index in range(len(centres)) if index not in visited]


def stretches(effects: np.ndarray) -> list[np.ndarray]:
    """Some draws from each stretch of each chain, (chain, draw, size): a record of where the chains have stayed."""
    picked = np.linspace(0, effects.shape[1] - 1, STRETCHES * DRAWS_A_STRETCH).astype(int)
    return list(effects[:, picked].reshape(-1, DRAWS_A_STRETCH, effects.shape[-1]))


def lost(draws: np.ndarray, medians: np.ndarray) -> list[int]:
    """Which earlier stretches, given by their medians, the draws no longer reach."""
    return np.flatnonzero(~covers(draws, np.asarray(medians), STRETCH_LEEWAY)).tolist() if len(medians) else []
