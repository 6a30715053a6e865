"""From each subject's slope to the population's, with its interval and p."""

import numpy as np
from scipy import optimize, special

from trialwise.diagnostics.signals.slopes import Slope

UPPER_QUANTILE = 0.975


def pooled(slopes: list[Slope], design: np.ndarray) -> list[Slope]:
    """A random-effects regression of the units' slopes on `design`, (units, columns). Empty if they are too few.

    The variance between units is Paule and Mandel's, and the test Hartung and Knapp's. With equally precise units that
    is Student's t test of their slopes.
    """
    units, size = design.shape
    if units == size == 1:
        return slopes
    if units <= size or np.linalg.matrix_rank(design) < size:
        return []
    means = np.array([each.mean for each in slopes])
    variances = np.array([each.variance for each in slopes])

    def fitted(between: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The units' precisions, the estimator, and the scatter of the units against what is expected."""
        precisions = 1 / (variances + between)
        root = np.sqrt(precisions)
        estimator = np.linalg.pinv(design * root[:, None]) * root
        return precisions, estimator, precisions @ (means - design @ (estimator @ means)) ** 2 / (units - size)

    between = 0.0
    if fitted(between)[2] > 1:
        most = 2 * (means**2).sum()
        between = most * optimize.brentq(lambda share: fitted(share * most)[2] - 1, 0, 1)
    precisions, estimator, scatter = fitted(between)
    gain = np.average([each.gain for each in slopes], axis=0, weights=precisions)
    leaks = np.array([each.leak for each in slopes])
    return [
        Slope(row @ means, scatter * row**2 @ (1 / precisions), units - size, gain, row @ leaks) for row in estimator
    ]


def described(slope: Slope) -> dict[str, float]:
    """Doubt about a latent's scale cannot make a slope of zero into another, so it widens the interval and leaves p."""
    sd = np.sqrt(slope.variance + slope.leak.var())
    reach = special.stdtrit(slope.freedom, UPPER_QUANTILE) * sd
    relative = special.ndtri(UPPER_QUANTILE) * slope.gain.std()
    return {
        "mean": slope.mean,
        "lower": slope.mean - np.hypot(reach, relative * (slope.mean - reach)),
        "upper": slope.mean + np.hypot(reach, relative * (slope.mean + reach)),
        "p": 2 * special.stdtr(slope.freedom, -abs(slope.mean) / sd),
    }
