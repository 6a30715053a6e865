"""EM's step for Gaussian parts: regressions from the gradient, and covariances that stay valid."""

from typing import Any

import numpy as np

from trialwise.models.statespace.covariance import Covariance, correlations

MOST_CORRELATED = 1e-9  # the smallest eigenvalue of a fitted correlation matrix


def regress(
    gradient: np.ndarray,
    noise_gradient: np.ndarray,
    noise: np.ndarray,
    moments: np.ndarray,
    count: Any,
    free: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The M-step of y = Bx + N(0, noise): the change in the `free` entries of B, and the new noise. Batched.

    By Fisher's identity the likelihood's gradient in B and in the noise holds the residuals' expected moments,
    with missing elements filled in, and with none of the cancellation of raw sums. `moments` is Σ E[xxᵀ].
    """
    *leading, outputs, inputs = gradient.shape
    cross, count = noise @ gradient, np.asarray(count, float)[..., None, None]
    if not np.isfinite(cross.sum() + noise_gradient.sum() + moments.sum()):
        return np.zeros(gradient.shape), noise
    change = np.zeros(gradient.shape)
    if free.any():
        sd = np.sqrt(np.diagonal(noise, axis1=-2, axis2=-1))
        scale = np.where(sd > 0, 1 / sd, 0.0)
        inverse = np.linalg.pinv(correlations(noise), 1e-11, hermitian=True) if outputs > 1 else 1.0
        precision = inverse * scale[..., None] * scale[..., None, :]
        curvature = (precision[..., :, None, :, None] * moments[..., None, :, None, :]).reshape(
            *leading, outputs * inputs, -1
        )
        diagonal = np.diagonal(curvature, axis1=-2, axis2=-1)
        unit = np.where(free.reshape(*leading, -1) & (diagonal > 1e-250), diagonal**-0.5, 0.0)
        system = curvature * unit[..., None] * unit[..., None, :] + 1e-12 * np.eye(outputs * inputs)
        right_side = unit * (precision @ cross).reshape(*leading, -1)
        change = (unit * np.linalg.solve(system, right_side[..., None])[..., 0]).reshape(gradient.shape)
    step = 2 * noise @ noise_gradient @ noise + (change @ moments - 2 * cross) @ change.swapaxes(-1, -2)
    return change, noise + np.where(count > 1e-100, (step + step.swapaxes(-1, -2)) / (2 * count), 0.0)


def admissible(
    spec: Covariance, proposed: np.ndarray, old: np.ndarray, floor: np.ndarray, flattest: float = MOST_CORRELATED
) -> np.ndarray:
    """A proposed covariance with its fixed entries, and clear of singular; the old one where that cannot be.

    One that a user started below the limits is not pushed up to them.
    """
    least = np.minimum(floor**2, old)
    if not spec.full:
        return np.where(spec.free, np.maximum(proposed, least), old)
    diagonal = np.eye(spec.inner, dtype=bool)
    new = np.where(spec.free, np.where(diagonal, np.maximum(proposed, least), proposed), old)
    if spec.inner == 1 or not spec.free.any():
        return new

    def lowest(covariance: np.ndarray) -> np.ndarray:
        return np.linalg.eigvalsh(correlations(covariance))[..., :1, None]

    lacking = (lowest(old).clip(MOST_CORRELATED, flattest) - lowest(new)).clip(0)
    new = np.where(spec.free & diagonal, new * (1 + lacking), new)
    return np.where(lowest(new) > -1e-12, new, old)


def has_collapsed(covariance: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Whether, in some direction, it is no wider than a fit allows."""
    flat = np.linalg.eigvalsh(correlations(covariance))[..., 0] < 10 * MOST_CORRELATED
    return flat | (np.diagonal(covariance, axis1=-2, axis2=-1) < 10 * floor**2).any(axis=-1)


def first_covariance(spec: Covariance, variances: np.ndarray) -> np.ndarray:
    """A valid covariance to start from, with about these variances."""
    if not spec.full:
        return spec.filled(variances)
    diagonal = np.eye(spec.inner, dtype=bool)
    start = spec.filled(diagonal * variances[..., None])
    for _ in range(200):
        if np.linalg.eigvalsh(correlations(start)).min() > 0.01 * spec.variances(spec.free).all() - 1e-10:
            break
        start = np.where(spec.free, 2 * start, start)
    return start
