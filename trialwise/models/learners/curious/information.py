"""Expected reward and expected information for a Normal belief about an arm's log-odds."""

import numpy as np
from numpy.polynomial import Polynomial

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr

# The logistic function as a mixture of normal CDFs, and its entropy as a mixture of Gaussians of the same widths.
# Both convolve with a Normal in closed form. Fitted by minimax to the exact integrals: q to 6e-5, I to 1.5e-4.
WIDTHS = (1.10197421, 1.73186391, 2.74846728)
CDF_WEIGHTS = (0.25295824, 0.58502847, 0.16201329)
ENTROPY_WEIGHTS = (0.1237092, 0.69692248, 0.49082813)
# The normal tail beyond z is exp(−z²/2) times this cubic in 1/(1 + TAIL_RATE·z), to 1.1e-5.
TAIL_RATE, TAIL = 0.33269293, (0.17397682, -0.04779765, 0.37382083)
_T, _CUBIC = Polynomial([0, 1]), Polynomial([0, *TAIL])
# That tail's derivative is −exp(−z²/2) times this quartic, since z = (1/t − 1)/TAIL_RATE.
TAIL_DENSITY = (1 - _T) * Polynomial(TAIL) / TAIL_RATE + TAIL_RATE * _T**2 * _CUBIC.deriv()


def _entropy(p: Expr) -> Expr:
    log_p, log_rest = ex.log(p), ex.log(1 - p)
    return ex.with_derivatives(-p * log_p - (1 - p) * log_rest, {p: log_rest - log_p})


def exact(mean: Expr, variance: Expr) -> tuple[Expr, Expr]:
    """q = E f(w) and I = H(q) − E H(f(w)), for w ~ N(mean, variance).

    This is half of ReCU's cost, so the derivatives are written out, as sums that the mean and the variance share.
    """
    distance = abs(mean)
    tail = ex.wrap(1e-300)
    half_square = 0.5 * distance * distance
    density = density_by_precision = noise_entropy = noise_by_precision = noise_by_its_square = ex.ZERO
    for width, cdf_weight, entropy_weight in zip(WIDTHS, CDF_WEIGHTS, ENTROPY_WEIGHTS, strict=True):
        inverse_sd = 1 / ex.sqrt(width**2 + variance)
        precision = inverse_sd * inverse_sd
        bell = ex.exp(np.log(entropy_weight) - half_square * precision)
        own_entropy = bell * inverse_sd
        by_precision = own_entropy * precision
        noise_entropy += own_entropy
        noise_by_precision += by_precision
        noise_by_its_square += by_precision * precision

        t = 1 / (1 + TAIL_RATE * distance * inverse_sd)
        weight = cdf_weight / entropy_weight  # since the bell has the latter already
        tail += bell * t * ex.polynomial(t, np.multiply(weight, TAIL))
        steepness = ex.polynomial(t, np.multiply(weight, TAIL_DENSITY.coef))
        density += own_entropy * steepness
        density_by_precision += by_precision * steepness

    tail = ex.with_derivatives(tail, {distance: -density, variance: 0.5 * distance * density_by_precision})
    noise_entropy = ex.with_derivatives(
        noise_entropy,
        {
            distance: -distance * noise_by_precision,
            variance: half_square * noise_by_its_square - 0.5 * noise_by_precision,
        },
    )
    return ex.select(ex.less(mean, 0), tail, 1 - tail), ex.maximum(_entropy(tail) - noise_entropy, 0)


def second_order(mean: Expr, variance: Expr) -> tuple[Expr, Expr]:
    """The same two by the paper's expansion around the mean, which holds only while the variance is small."""
    mean = ex.maximum(mean, -600)  # the paper's step can run away, and ln f must stay finite
    f = ex.sigmoid(mean)
    curvature = 0.5 * f * (1 - f) * variance
    reward = ex.clip(f + curvature * (1 - 2 * f), 1e-9, 1 - 1e-9)
    noise_entropy = (1 - f) * mean - ex.log(f) - curvature * (1 + (1 - 2 * f) * mean)
    return reward, _entropy(reward) - noise_entropy
