"""The slopes of one subject's signal, and how much they would vary if the noise were shifted against the regressors."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from trialwise.diagnostics.signals.whitening import RANK_TOLERANCE, Whitened

FEWEST_SPARE_TRIALS = 10  # beyond one for each slope, control and baseline


@dataclass(frozen=True)
class Slope:
    """`gain` and `leak` have one value for each of the fit's draws.

    If that draw's latents are the true ones, the estimate tends to gain × the true slope + leak, which comes from the
    other terms. The regressors are the latents' means, so that these average 1 and 0.
    """

    mean: float
    variance: float  # from the signal's noise
    freedom: float  # of that variance
    gain: np.ndarray
    leak: np.ndarray


def slopes_of(stretches: list[Whitened], draws: np.ndarray) -> dict[int, Slope]:
    """By column, for those that can be told from the others.

    `draws` are the terms' columns, (terms, trials, draws). The stretches' further columns are controls.
    """
    count = len(draws)
    lengths = np.linalg.norm([each.lengths for each in stretches], axis=0)
    lengths[lengths == 0] = 1.0
    columns = _with_distinct_controls(np.vstack([each.columns for each in stretches]) / lengths, count)
    basis, sizes, directions = np.linalg.svd(columns, full_matrices=False)
    rank = int((sizes > RANK_TOLERANCE).sum())
    basis, sizes, directions = basis[:, :rank], sizes[:rank], directions[:rank, :count]
    told = np.flatnonzero((directions**2).sum(axis=0) > 1 - RANK_TOLERANCE)
    spare = len(basis) - rank - sum(each.baseline.shape[1] for each in stretches)
    if not len(told) or spare < FEWEST_SPARE_TRIALS:
        return {}
    weights = (basis / sizes) @ directions[:, told] / lengths[told]
    signal = np.concatenate([each.signal for each in stretches])
    means = signal @ weights
    residuals = signal - basis @ (basis.T @ signal)

    ends = np.cumsum([len(each.signal) for each in stretches])[:-1]
    parts = list(zip(stretches, *(np.split(each, ends) for each in (weights, residuals, basis)), strict=True))
    sums = np.sum([_variances(own, left, np.hstack([each.baseline, fitted])) for each, own, left, fitted in parts], 0)
    shifted, by_trial, even = sums
    # A shift also parts a noisy trial from its regressor, so what that pairing adds is put back.
    variances = shifted * np.maximum(by_trial / even, 1.0)
    freedoms = np.clip(_independent_values([each.unfiltered(own) for each, own, *_ in parts]) - 1, 1, spare)

    on_trials = np.vstack([each.on_trials(own) for each, own, *_ in parts])
    responses = on_trials.T @ draws[told]  # (true term, estimate, draw)
    gains = responses[np.arange(len(told)), np.arange(len(told))]
    leaks = np.tensordot(means, responses, axes=1) - means[:, None] * gains
    return dict(zip(told.tolist(), map(Slope, means, variances, freedoms, gains, leaks), strict=True))


def _with_distinct_controls(columns: np.ndarray, terms: int) -> np.ndarray:
    """Without any control that the columns before it already hold, as prediction error and value hold the reward."""
    added = np.zeros(columns.shape[1])
    added[: min(columns.shape)] = np.abs(np.diag(np.linalg.qr(columns, mode="r")))
    return columns[:, (added > RANK_TOLERANCE) | (np.arange(len(added)) < terms)]


def _independent_values(stretches: list[np.ndarray]) -> np.ndarray:
    """Satterthwaite's count for each column: a slow regressor meets the noise at few frequencies."""
    power = np.vstack([np.abs(fft.rfft(each, axis=0, norm="ortho")) ** 2 for each in stretches])
    return 2 * power.sum(axis=0) ** 2 / (power**2).sum(axis=0)


def _variances(weights: np.ndarray, residuals: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """One stretch's share of three variances of each slope. `fitted` spans what the residuals lack.

    The first is that of weights · residuals over all circular shifts, which is the product of their spectra. The others
    take the trials as independent: with each trial's own noise, and with the noise spread evenly.
    """
    spectra = np.abs(fft.rfft(np.column_stack([residuals, weights, fitted]), axis=0, norm="ortho")) ** 2
    noise, power, absorbed = np.hsplit(spectra, [1, 1 + weights.shape[1]])
    squares = (weights**2).sum(axis=0)
    shifted = squares * (noise[:, 0] @ power) / np.maximum((1 - absorbed.sum(axis=1)) @ power, 1e-300)
    kept = np.maximum(1 - (fitted**2).sum(axis=1), 1e-6)
    by_trial = (residuals**2 / kept) @ weights**2
    even = squares * (residuals**2).sum() / kept.sum()
    return np.array([shifted, by_trial, even])
