"""Maximum likelihood for each subject or session."""

import numpy as np
import xarray as xr

from trialwise.errors import InputError, whole_number
from trialwise.inference.optimise.edges import find_edges, names_by_unit
from trialwise.inference.optimise.units import Units, natural_values, stacked
from trialwise.parameters.design import Design
from trialwise.progress import track
from trialwise.results import posterior
from trialwise.results.fit import Fit

ROWS_AT_ONCE = 400_000
MOST_STARTS = 1000
SCREENED = 12  # points tried for each start that is climbed


def fit_mle(design: Design, rng: np.random.Generator, progress: bool, *, starts: int = 16) -> Fit:
    whole_number("starts", starts, 1, MOST_STARTS)
    model, trials, unit = design.model, design.trials, design.unit
    if sampled := model.sampled_paths(trials):
        names = ", ".join(name.partition(":")[0] for name in sampled)
        raise InputError(f"the drift of {names} has no smooth likelihood to maximise. Use method 'nuts' or 'particle'.")
    x, log_likelihood, settled = _own_maxima(design, rng, progress) or _search(design, rng, progress, starts)
    points = np.bincount(unit, design.scored)
    free = model.degrees_of_freedom(trials)
    x[points == 0] = np.nan
    settled[points == 0] = True
    natural = natural_values(design.parameters.values(), x[points > 0].T)
    if (order := model.relabelling(trials, natural)) is not None:
        x[points > 0] = np.take_along_axis(x[points > 0], order, axis=1)
    edges = find_edges(design, x)
    statistics = {
        "log_likelihood": log_likelihood,
        "trials": points.astype(int),
        "aic": 2 * free - 2 * log_likelihood,
        "bic": free * np.log(np.maximum(points, 1)) - 2 * log_likelihood,
        "at_bound": names_by_unit(design, edges.at_bound),
        "not_estimated": names_by_unit(design, edges.untouched),
        "converged": settled,
    }
    problems = []
    if not settled.all():
        names = ", ".join(":".join(map(str, key)) for key in design.unit_keys[~settled].head(5).itertuples(index=False))
        problems.append(
            f"The search did not settle for {(~settled).sum()} of {len(settled)} ({names}). Fix a parameter."
        )
    groups = {
        "posterior": posterior.as_dataset(design, x.T.reshape(1, 1, -1)),
        "maxima": xr.Dataset({name: ("unit", each) for name, each in statistics.items()}),
    }
    details = {name: float(statistics[name][points > 0].sum()) for name in ("log_likelihood", "aic", "bic")}
    floored = [name for name, held in zip(design.parameters, edges.floored.any(axis=0), strict=True) if held]
    return Fit.of(design, "mle", groups, problems, details | {"floored": floored})


def _own_maxima(design: Design, rng: np.random.Generator, progress: bool) -> tuple[np.ndarray, ...] | None:
    """By the model's own way to a maximum, such as EM, if it has one."""
    order = np.argsort(design.unit, kind="stable")
    found = []
    units = np.split(order, np.cumsum(np.bincount(design.unit))[:-1])
    for rows in track(units, "Maximising", progress):
        if not design.scored[rows].any():
            found.append(([np.nan] * len(design.parameters), 0.0, True))
        elif (maximum := design.model.maximise(design.trials.select(rows), rng)) is None:
            return None
        else:
            natural = {name: np.full((1, 1), value) for name, value in maximum.values.items()}
            found.append((design.effects_from(natural)[0, 0], maximum.log_likelihood, maximum.converged))
    return tuple(np.array(each) for each in zip(*found, strict=True))


def _search(design: Design, rng: np.random.Generator, progress: bool, starts: int) -> tuple[np.ndarray, ...]:
    """Climb roughly from every start, many at once on copies of the table, and then precisely from the best."""
    trials = design.trials
    count = int(design.unit.max()) + 1
    copies = int(np.clip(ROWS_AT_ONCE // len(trials), 1, starts))
    unit = (design.unit + count * np.arange(copies)[:, None]).ravel()
    units = Units(design.model, stacked(trials, copies), unit)
    results = []
    centre = np.array([each.prior.centre for each in units.parameters])
    for _ in track(range(-(-starts // copies)), "Maximising", progress):
        # Wider than the priors, since a maximum owes them nothing; every other start is the best of several.
        shape = SCREENED, units.count, len(centre)
        points = np.clip(centre + 1.5 * units.scale * rng.normal(size=shape), units.low, units.high)
        with np.errstate(all="ignore"):
            best = np.argmax([units(each)[0] for each in points], axis=0) * rng.integers(2, size=units.count)
        results.append(units.climb(points[best, np.arange(units.count)], tolerance=1e-3))
    x, log_likelihood, _ = (np.concatenate(each) for each in zip(*results, strict=True))
    best = x.reshape(-1, count, len(centre))[log_likelihood.reshape(-1, count).argmax(axis=0), np.arange(count)]
    return Units(design.model, trials, design.unit).climb(best)
