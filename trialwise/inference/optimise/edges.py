"""Which estimates of subjects or sessions fitted apart are no estimates: those at a bound, and those with no data."""

from dataclasses import dataclass

import numpy as np

from trialwise.inference.optimise.newton import measured_curvature
from trialwise.inference.optimise.units import Units
from trialwise.parameters.declarations import family_of
from trialwise.parameters.design import Design

SAME_LIKELIHOOD = 1e-3  # nats
FLOOR_MATTERS = 0.05  # nats that the likelihood would still gain beyond a floor
FLAT = 1e-2  # curvature of the log-likelihood, by prior sds; the standard error is then over ten of those
FAR = 2.0  # prior sds


@dataclass(frozen=True)
class Edges:
    """Each array is (units, parameters)."""

    at_bound: np.ndarray  # the edge of the range, or infinity, does as well as the estimate
    untouched: np.ndarray  # every value does as well
    floored: np.ndarray  # the likelihood still rises where the search was stopped


@np.errstate(all="ignore")
def find_edges(design: Design, maxima: np.ndarray) -> Edges:
    """From link-scale maxima of shape (units, parameters), which are NaN for a unit with no scored trial."""
    units = Units(design.model, design.trials, design.unit)
    hidden = np.array([family_of(name) in design.model.hidden() for name in design.parameters])
    centre = np.array([each.prior.centre for each in units.parameters])
    # Weights of probabilities matter only against each other. Left far below the range, one would hide the others.
    point = np.where(hidden, np.clip(maxima, units.low, units.high), maxima)
    best = units(point)[0]
    gains = np.empty((3, *point.shape))
    for gain, probe in zip(gains, (units.low, units.high, centre), strict=True):
        for index in range(len(centre)):
            moved = point.copy()
            moved[:, index] = probe[index]
            gain[:, index] = units(moved)[0] - best
    untouched = (np.abs(gains) < SAME_LIKELIHOOD).all(axis=0) | np.isnan(maxima)
    at_edge = gains[:2].max(axis=0)
    at_bound = (at_edge > -SAME_LIKELIHOOD) | _runaway(units, point, centre, np.flatnonzero(~hidden))
    reported = ~hidden & ~untouched
    return Edges(at_bound & reported, untouched, (at_edge > FLOOR_MATTERS) & reported)


def _runaway(units: Units, point: np.ndarray, centre: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Parameters that lie far out along a flat ridge, as weights do that separate the choices perfectly."""
    result = np.zeros(point.shape, bool)
    distance = np.nan_to_num(point - centre)[:, shown] / units.scale[shown]
    if not (np.abs(distance) > FAR).any():
        return result
    curvature = measured_curvature(units, point, units(point)[1], units.scale)
    curvatures, directions = np.linalg.eigh(curvature[:, shown][:, :, shown])
    along_flat = np.einsum("upk,up->uk", directions, distance) * (np.abs(curvatures) < FLAT)
    outward = np.einsum("upk,uk->up", directions, along_flat)
    largest = np.abs(outward).max(axis=1, keepdims=True)
    result[:, shown] = (largest > FAR) & (np.abs(outward) > 0.02 * largest)
    return result


def never_touched(design: Design) -> np.ndarray:
    """(units, parameters): where a unit's likelihood does not depend on a parameter, whatever the others are."""
    model, trials = design.model, design.trials
    likelihood = model.likelihood(trials)
    # Off the priors' centres, since a weight of exactly zero would hide what it multiplies.
    values = {name: each.link.inverse(each.prior.quantile(0.6)) for name, each in design.parameters.items()}
    gradient = likelihood(likelihood.pack(values | dict.fromkeys(model.sampled_paths(trials), 0.0)))[1]
    has_trials = np.bincount(design.unit, design.scored) > 0
    touched = np.empty((len(has_trials), len(values)), bool)
    for index, name in enumerate(values):
        if name in model.walk_sds(trials):  # it acts through its path, which the gradient does not see
            touched[:, index] = has_trials
        else:
            slots = likelihood.slots[name]
            touched[:, index] = np.bincount(design.unit[slots.rows], gradient[slots.positions] != 0, len(touched)) > 0
    return ~touched


def names_by_unit(design: Design, marked: np.ndarray) -> np.ndarray:
    """The marked parameters of each unit as one text, as `estimates` shows them and a saved fit keeps them."""
    names = np.array(list(design.parameters))
    return np.array([" ".join(names[each]) for each in marked], dtype=str)
