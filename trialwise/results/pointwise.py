"""Each trial's log-likelihood under each draw, as scores need it: free of a particle filter's noise, and for ArviZ."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from scipy.special import softmax

from trialwise.results.sample import Sample

TIE_BREAK = 1e-10  # nats


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """Along the last axis; several times as fast as SciPy's logsumexp."""
    top = np.maximum(values.max(axis=-1, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).mean(axis=-1)) + top[..., 0]


def effective_size(log_weights: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(1 / (softmax(log_weights, axis=-1) ** 2).sum(axis=-1))


def shared_deviations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """From two noisy measurements of the same values: deviations along the last axis with the values' own variance.

    The noises are independent, so that variance is the covariance of the two.
    """
    first = first - first.mean(axis=-1, keepdims=True)
    second = second - second.mean(axis=-1, keepdims=True)
    average = (first + second) / 2
    covariance = (first * second).mean(axis=-1, keepdims=True)
    variance = (average**2).mean(axis=-1, keepdims=True)
    return average * np.sqrt(covariance.clip(0) / variance.clip(1e-300))


def scoring_chunks(fit: Sample, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As `Sample.pointwise`, but a filter's noise does not pass for uncertainty about the parameters.

    LOO and WAIC charge a trial for its variance over the draws, whatever the cause. So each draw is filtered twice,
    and only the variance that both runs show is kept. The trial's mean probability stays as it was.
    """
    if not fit.by_particles:
        yield from fit.pointwise(count)
        return
    twice = fit.design.draws(np.tile(fit.effects(count), (2, 1)))
    for rows, values in fit.model.pointwise(fit.trials, twice):
        scored = fit.design.scored[rows]
        values = values[scored]
        deviations = shared_deviations(values[:, :count], values[:, count:])
        yield rows[scored], deviations + (log_mean_exp(values) - log_mean_exp(deviations))[:, None]


def log_likelihood_group(fit: Sample) -> xr.Dataset:
    """ArviZ's `log_likelihood` group, for every draw."""
    rows = fit.tree["observed_data"]["row"].to_numpy()
    posterior = fit.tree["posterior"]
    values = np.empty((len(rows), fit.draw_count))
    for own, chunk in scoring_chunks(fit, fit.draw_count):
        values[np.searchsorted(rows, own)] = chunk
    # ArviZ refuses a trial whose smallest likelihoods are all equal, as on a first trial that no parameter bears on.
    tied = (values < values.min(axis=1, keepdims=True) + TIE_BREAK).sum(axis=1) > 1
    values[tied] += TIE_BREAK * np.linspace(-1, 1, fit.draw_count)
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], "row": rows}
    by_chain = values.T.reshape(posterior.sizes["chain"], -1, len(rows))
    return xr.Dataset({fit.model.observed_name: (tuple(coords), by_chain)}, coords)
