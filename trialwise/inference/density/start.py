"""Where the search for the posterior's peaks begins."""

import numpy as np

from trialwise.data import Trials
from trialwise.inference.objective import Objective
from trialwise.inference.optimise.units import Units, stacked
from trialwise.models.base import Model
from trialwise.parameters.declarations import Draws

STARTS = 16
TRIALS = 4000  # about this many are searched
MOST_POINTS = 5
# Pooling distorts a peak's height, and by more on a larger table. Lower than this, a peak is not worth climbing.
FAINTEST, FAINTEST_PER_TRIAL = 20.0, 0.01  # nats
SAME_PREDICTIONS = 4.0  # a squared distance, in posterior sds
# A start at the very edge of a range leaves no gradient to follow.
LIMITS = {"logit": 8.0, "log": 300.0, "none": np.inf}


@np.errstate(all="ignore")
def starting_points(objective: Objective, rng: np.random.Generator) -> list[np.ndarray]:
    """The model's own suggestion if it has one, then other peaks with all subjects pooled, the highest first."""
    design, model = objective.design, objective.design.model
    given = model.starting_values(objective.trials, rng)
    suggested = _with_values(objective, given)
    if design.paths:
        return [suggested]
    centres = [design.blocks[name].span.start for name in design.parameters]
    trials = objective.trials
    trials = trials.select(model.sequences(trials).where(model.scored(trials) | trials.forced).sample(TRIALS, rng))
    points = np.tile(suggested, (STARTS, 1))
    points[:, centres] = _pooled_peaks(model, trials, suggested[centres], rng)

    heights = np.array([objective.by_slot(point)[0].sum() for point in points])
    values = {}
    for (name, parameter), column in zip(design.parameters.items(), points[:, centres].T, strict=True):
        heights += parameter.prior.log_density(column)
        values[name] = parameter.link.inverse(column)[None]
    heights = np.nan_to_num(heights, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    order = np.argsort(-heights, kind="stable")
    order = order[heights[order] >= heights.max() - FAINTEST - FAINTEST_PER_TRIAL * len(objective.trials)]
    if given:
        # The model's own stands for the peak that it led to: it saw the whole table, and has the usual labels.
        order = np.append(0, order[order != 0])
        points[0] = suggested
    distances = prediction_distances(model, trials, Draws.of(values, STARTS))
    return list(points[distinct(order, distances < SAME_PREDICTIONS)[:MOST_POINTS]])


def prediction_distances(model: Model, trials: Trials, draws: Draws) -> np.ndarray:
    """For each pair of draws, the sum over trials of the squared difference in log-likelihood.

    Near a peak that is their squared distance in posterior sds. It is zero between copies of one explanation, such as
    states under other labels or a latent with its sign turned.
    """
    distances = np.zeros((draws.count, draws.count))
    for _, values in model.pointwise(trials, draws):
        for index in range(draws.count):
            distances[index] += ((values - values[:, [index]]) ** 2).sum(axis=0)
    return distances


def distinct(order: np.ndarray, alike: np.ndarray) -> list[int]:
    """Those in `order` that are like none kept before them."""
    kept: list[int] = []
    for index in order:
        if not alike[index, kept].any():
            kept.append(int(index))
    return kept


def _with_values(objective: Objective, given: dict[str, float]) -> np.ndarray:
    """Effects with these natural values, and otherwise at the centre of the prior."""
    effects = np.zeros(objective.design.size)
    for name, block in objective.design.blocks.items():
        if block.prior:
            start = block.link(given[name]) if name in given else np.nan
            limit = LIMITS[block.link.name]
            effects[block.span] = block.prior.centre if np.isnan(start) else np.clip(start, -limit, limit)
    return effects


def _pooled_peaks(model: Model, trials: Trials, suggested: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(starts, parameters) on the link scale. The first is climbed from `suggested`, the others from around it."""
    units = Units(model, stacked(trials, STARTS), np.repeat(np.arange(STARTS), len(trials)), with_prior=True)
    widths = np.linspace(0.5, 2, STARTS)[:, None] * units.scale
    starts = rng.normal(suggested, widths)
    starts[0] = suggested
    return units.climb(starts, tolerance=0.3, iterations=25).points
