"""How well one fit predicts each trial, from its own draws: PSIS-LOO and WAIC, a chunk of trials at a time.

ArviZ smooths one trial's weights at a time and wants every value in memory. This is the same estimator (Vehtari et
al. 2024; the Pareto fit of Zhang & Stephens 2009) over many trials at once, and is tested against ArviZ's.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from trialwise.cores import in_threads
from trialwise.errors import InputError, counted
from trialwise.results.fit import Fit
from trialwise.results.pointwise import log_mean_exp, scoring_chunks

PARTICLE_DRAWS = 256  # where each draw costs a particle filter, or two
FEWEST_DRAWS = 30  # a fifth of them are the tail, and a Pareto fit needs six
VALUES_AT_ONCE = 2**17  # so that the work stays in the processor's cache
LARGEST_WAIC_VARIANCE = 0.4


@dataclass
class Score:
    """A fit's log predictive density, as one value a table row: NaN where the row is no data point."""

    values: np.ndarray
    # What `values` truly resolves: a subject's score is spread evenly over its rows, and so is a single total.
    grain: str = "trial"
    columns: dict[str, float] = field(default_factory=dict)  # further columns of the comparison
    pareto_k: np.ndarray | None = None
    doubts: list[str] = field(default_factory=list)
    converged: bool = True  # of any refits


def scored_rows(fit: Fit) -> np.ndarray:
    return fit.tree["observed_data"]["row"].to_numpy()


def _chunks(fit: Fit, draws: int | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if fit.draw_count < FEWEST_DRAWS:
        raise InputError(f"it has {fit.draw_count} draws, and needs {FEWEST_DRAWS}. Fit again with more.")
    try:
        count = draws or (PARTICLE_DRAWS if fit.by_particles else fit.draw_count)
        chunks = scoring_chunks(fit, min(count, fit.draw_count))
        chunks = itertools.chain([next(chunks)], chunks)
    except InputError:  # a user's model, opened without its file, has only what was saved
        if "log_likelihood" not in fit.tree:
            raise
        (stored,) = fit.tree["log_likelihood"].data_vars.values()
        chunks = iter([(scored_rows(fit), stored.to_numpy().reshape(fit.draw_count, -1).T)])
    for rows, values in chunks:
        size = max(VALUES_AT_ONCE // values.shape[1], 1)
        for first in range(0, len(rows), size):
            yield rows[first : first + size], values[first : first + size].copy()  # threads outlive the source's buffer


def loo(fit: Fit, draws: int | None = None, part: Fit | None = None) -> Score:
    """`part` is the same fit on a table with some measures emptied: what remains of each trial is then scored."""
    values, shapes, within = np.full((3, len(fit.trials)), np.nan)

    def score(rows: np.ndarray, chunk: np.ndarray) -> int:
        (values[rows], shapes[rows]), within[rows] = smoothed_loo(chunk), log_mean_exp(chunk)
        return chunk.shape[1]

    def score_part(rows: np.ndarray, chunk: np.ndarray, own: np.ndarray) -> int:
        (values[rows], shapes[rows]), within[rows] = smoothed_loo_of_part(chunk, own), log_mean_exp(own)
        return chunk.shape[1]

    if part is None:
        counts = in_threads(score, _chunks(fit, draws))
    else:
        pairs = zip(_chunks(fit, draws), _chunks(part, draws), strict=True)
        counts = in_threads(score_part, ((rows, chunk, own) for (rows, chunk), (_, own) in pairs))
    limit = min(1 - 1 / np.log10(max(counts)), 0.7)
    high = int((shapes > limit).sum())
    columns = {"p": np.nansum(within) - np.nansum(values), "pareto_k": np.fmax.reduce(shapes), "high_k": high}
    doubt = f"Pareto k is over {limit:.2g} on {counted(high, 'trial')}, so LOO may flatter it; "
    doubt += "'sessions' or 'future' refit."
    return Score(values, columns=columns, pareto_k=shapes, doubts=[doubt] * bool(high))


def waic(fit: Fit, draws: int | None = None) -> Score:
    values, variances = np.full((2, len(fit.trials)), np.nan)
    for rows, chunk in _chunks(fit, draws):
        with np.errstate(invalid="ignore"):
            variances[rows] = np.nan_to_num(chunk.var(axis=1, ddof=1), nan=np.inf)
        values[rows] = log_mean_exp(chunk) - variances[rows]
    high = int((variances > LARGEST_WAIC_VARIANCE).sum())
    doubt = f"The log-likelihood of {counted(high, 'trial')} varies too much for WAIC; use 'loo'."
    return Score(values, columns={"p": np.nansum(variances)}, doubts=[doubt] * bool(high))


def smoothed_loo(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's leave-one-out score and Pareto k, from log-likelihoods of shape (rows, draws).

    k is NaN where the largest weights are tied, as on a first trial that no parameter bears on.
    """
    count = values.shape[1]
    size = _tail_size(count)
    with np.errstate(all="ignore"):
        lowest = values.min(axis=1)
        logs = lowest[:, None] - values  # of the weights, the largest being 1
        logs.partition(count - size - 1, axis=1)
        body, tail = np.exp(logs[:, :-size]), np.sort(logs[:, -size:], axis=1)
        weights, shape = _smoothed_tail(np.exp(tail), body[:, -1:])
        # A raw weight times its likelihood is the same for every draw.
        products = count - size + np.where(weights > 0, np.exp(np.log(weights) - tail), 1).sum(axis=1)
        total = body.sum(axis=1) + weights.sum(axis=1)
        scores = lowest + np.log(products / total)
    impossible = ~np.isfinite(scores)
    collapsed = impossible | (np.isnan(shape[:, 0]) & (total < size))
    return np.where(impossible, lowest, scores), np.where(collapsed, np.inf, shape[:, 0])


def smoothed_loo_of_part(values: np.ndarray, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `smoothed_loo`, with the weights from the whole trial's log-likelihoods and the score from those of a part."""
    size, order = _tail_size(values.shape[1]), np.argsort(-values, axis=1)
    values, part = (np.take_along_axis(each, order, axis=1) for each in (values, part))
    with np.errstate(all="ignore"):
        weights = np.exp(values[:, -1:] - values)
        weights[:, -size:], shape = _smoothed_tail(weights[:, -size:], weights[:, [-size - 1]])
        return log_mean_exp(np.log(weights) + part) - np.log(weights.mean(axis=1)), shape[:, 0]


def _tail_size(count: int) -> int:
    return int(min(3 * count**0.5, count / 5))


def _smoothed_tail(raw: np.ndarray, cutoff: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest weights, sorted, as a Pareto distribution expects them; and its shape."""
    size = raw.shape[1]
    shape, scale = _pareto_fit(raw - cutoff)
    expected = cutoff + scale * np.expm1(-shape * np.log1p(-np.arange(0.5, size) / size)) / shape
    return np.where(np.isfinite(expected), np.minimum(expected, 1), raw), shape


def _pareto_fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale, each (rows, 1), of a generalised Pareto distribution for each sorted row."""
    size, quartile = excess.shape[1], excess[:, [int(excess.shape[1] / 4 - 0.5)]]
    points = 30 + int(size**0.5)
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile)
    terms = -grid[:, :, None] * excess[:, None, :]
    shapes = np.log1p(terms, out=terms).mean(axis=2)
    profile = size * (np.log(-grid / shapes) - shapes)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (grid * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    shape = np.where(quartile > excess[:, :1], np.log1p(-rate * excess).mean(axis=1, keepdims=True), np.nan)
    return (size * shape + 5) / (size + 10), -shape / rate  # a weak prior pulls the shape toward one half


def _spread(fit: Fit, unit: np.ndarray, totals: np.ndarray) -> np.ndarray:
    rows, values = scored_rows(fit), np.full(len(fit.trials), np.nan)
    values[rows] = totals[unit[rows]] / np.bincount(unit[rows])[unit[rows]]
    return values


def evidence(fit: Fit) -> Score:
    if fit.log_evidence is None:
        raise InputError(f"{fit.method} gives no evidence. Fit with method 'smc' or 'particle', or compare by 'loo'.")
    columns = {"monte_carlo_se": fit.info.get("log_evidence_se", np.nan)}
    if "filter" in fit.tree:
        totals = fit.tree["filter"]["log_evidence"].to_numpy()
        return Score(_spread(fit, fit.trials.subject, totals), "subject", columns)
    return Score(_spread(fit, np.zeros(len(fit.trials), int), np.array([fit.log_evidence])), "all", columns)


def criterion(fit: Fit, name: str) -> Score:
    """Minus half of AIC or BIC, which puts them on the scale of a log density."""
    if fit.method != "mle":
        raise InputError(f"{name} is for maximum-likelihood fits, and this is by {fit.method}. Compare by 'loo'.")
    unit = fit.design.unit
    values = np.zeros(len(fit.trials))
    for rows, chunk in fit.pointwise(1):
        values[rows] = chunk[:, 0]
    # Each trial has its own likelihood, and an even share of its unit's penalty.
    values += _spread(fit, unit, -fit.tree["maxima"][name].to_numpy() / 2 - np.bincount(unit, values))
    return Score(values, doubts=floor_doubts(fit))


def floor_doubts(fit: Fit) -> list[str]:
    floored = ", ".join(fit.info.get("floored", ()))
    return [f"The likelihood still rises where {floored} was stopped, so it depends on that limit."] * bool(floored)
