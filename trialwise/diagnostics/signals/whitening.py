"""One stretch of a recording, freed of its baseline and filtered so that its noise is close to white."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

SETTLING_TRIALS = np.array([2.0, 8.0, 32.0, 128.0])  # time constants, which between them match any smooth settling
# The noise is a sum of first-order autoregressions with these coefficients: from alternation to a random walk.
PERSISTENCES = np.array([-0.5, 0.0, 0.5, 0.8, 0.95, 0.999])
SPECTRUM_STEPS = 25
POISSON_STEPS = 25
POISSON_RIDGE = 0.01  # keeps a rate finite where a neuron never fires
RANK_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Whitened:
    signal: np.ndarray
    columns: np.ndarray  # (trials, regressors)
    lengths: np.ndarray  # of the filtered columns, before the baseline was taken out of them
    baseline: np.ndarray  # an orthonormal basis of what was taken out
    unfiltered_baseline: np.ndarray  # the same before the filter
    scale: np.ndarray  # each trial's weight
    gain: np.ndarray  # the filter's, at each frequency

    def with_first(self, count: int) -> "Whitened":
        """With only so many of its columns."""
        return replace(self, columns=self.columns[:, :count], lengths=self.lengths[:count])

    def on_trials(self, weights: np.ndarray) -> np.ndarray:
        """Weights on the whitened trials, as weights on the trials as they were measured."""
        return self.scale[:, None] * _filtered(weights, self.gain)

    def unfiltered(self, columns: np.ndarray) -> np.ndarray:
        return _without(_filtered(columns, 1 / self.gain), self.unfiltered_baseline)


def baseline_columns(session: np.ndarray, place: np.ndarray, with_time: bool) -> np.ndarray:
    """Each session's own level; then a trend and a settling from the session's start, which latents have too."""
    levels = session[:, None] == np.unique(session)
    if not with_time:
        return levels.astype(float)
    constants = SETTLING_TRIALS[place.max() / 2 > SETTLING_TRIALS]
    return np.column_stack([levels, place / max(place.max(), 1), np.exp(-place[:, None] / constants)])


def whitened(signal: np.ndarray, columns: np.ndarray, baseline: np.ndarray, log_link: bool) -> Whitened:
    scale = np.ones(len(signal))
    basis = orthonormal(np.hstack([baseline, columns]))
    if log_link:
        # One step of a generalised estimating equation, from the Poisson fit that takes the trials as independent.
        log_rate = _poisson_log_rate(signal, basis)
        # The weights follow the baseline alone. With the regressors in them, the filtered baseline would hold those.
        scale = np.exp(_poisson_log_rate(signal, orthonormal(baseline)) / 2)
        signal = log_rate + signal * np.exp(-log_rate) - 1
        basis = orthonormal(scale[:, None] * basis)
    scaled = scale[:, None] * np.column_stack([signal, columns, baseline])
    gain = noise_spectrum(scaled[:, 0], basis) ** -0.5
    filtered, filtered_baseline = np.hsplit(_filtered(scaled, gain), [1 + columns.shape[1]])
    taken_out = orthonormal(filtered_baseline)
    left = _without(filtered, taken_out)
    lengths = np.linalg.norm(filtered[:, 1:], axis=0)
    return Whitened(left[:, 0], left[:, 1:], lengths, taken_out, orthonormal(scale[:, None] * baseline), scale, gain)


def noise_spectrum(signal: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The power at each frequency of the cosine transform, by Whittle's likelihood of the residuals.

    The orthonormal columns `fitted` take their share of the noise with them, most of it slow, and that is allowed for.
    """
    transformed = fft.dct(np.column_stack([_without(signal, fitted), fitted]), axis=0, norm="ortho") ** 2
    power = transformed[:, 0] + 1e-200
    kept = np.maximum(1 - transformed[:, 1:].sum(axis=1), 0)
    cosines = np.cos(np.pi * np.arange(len(power)) / len(power))[:, None]
    shapes = 1 / (1 + PERSISTENCES**2 - 2 * PERSISTENCES * cosines)
    weights = power.mean() / shapes[len(power) // 2] / len(PERSISTENCES)
    for _ in range(SPECTRUM_STEPS):
        spectrum = shapes @ weights
        weights *= (power / spectrum / spectrum) @ shapes / ((kept / spectrum) @ shapes + 1e-200)
    return shapes @ weights


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the columns' span."""
    lengths = np.linalg.norm(columns, axis=0)
    basis, sizes, _ = np.linalg.svd(columns[:, lengths > 0] / lengths[lengths > 0], full_matrices=False)
    return basis[:, sizes > RANK_TOLERANCE]


def _without(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return values - basis @ (basis.T @ values)


def _filtered(columns: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The cosine transform does not join a drifting signal's end to its start, as Fourier's would."""
    return fft.idct(fft.dct(columns, axis=0, norm="ortho") * gain[:, None], axis=0, norm="ortho")


def _poisson_log_rate(counts: np.ndarray, basis: np.ndarray) -> np.ndarray:
    columns = basis * np.sqrt(len(counts))
    weights = np.zeros(columns.shape[1])
    log_rate = np.full(len(counts), np.log(counts.mean()))
    for _ in range(POISSON_STEPS):
        rate = np.exp(log_rate)
        precision = (columns.T * rate) @ columns + POISSON_RIDGE * np.eye(len(weights))
        step = np.linalg.solve(precision, columns.T @ (counts - rate) - POISSON_RIDGE * weights)
        step /= max(1.0, (columns @ step).max() / 2)
        weights += step
        log_rate += columns @ step
        if np.abs(step).max() < 1e-4:
            break
    return log_rate
