"""Expected reward and expected information for a Normal belief about an arm's log-odds."""

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import push_forward
from trialwise.compiler.expression import Expr

# The logistic function as a mixture of normal CDFs, and its entropy as a mixture of Gaussians of the same widths.
# Both convolve with a Normal in closed form. Fitted by minimax to the exact integrals: q to 6e-5, I to 1.5e-4.
WIDTHS = (1.10197421, 1.73186391, 2.74846728)
CDF_WEIGHTS = (0.25295824, 0.58502847, 0.16201329)
ENTROPY_WEIGHTS = (0.1237092, 0.69692248, 0.49082813)
# The normal tail beyond z is exp(−z²/2) times this cubic in 1/(1 + TAIL_RATE·z), to 1.1e-5.
TAIL_RATE, TAIL = 0.33269293, (0.17397682, -0.04779765, 0.37382083)


def _entropy(p: Expr) -> Expr:
    log_p, log_rest = ex.log(p), ex.log(1 - p)
    return ex.with_derivatives(-p * log_p - (1 - p) * log_rest, {p: log_rest - log_p})


def _bell_and_tail(z: Expr) -> list[Expr]:
    bell, t = ex.exp(-0.5 * z * z), 1 / (1 + TAIL_RATE * z)
    values = [bell, bell * t * (TAIL[0] + t * (TAIL[1] + t * TAIL[2]))]
    # Taken by z once, these derivatives serve both the mean and the variance.
    return [
        ex.with_derivatives(value, {z: derivative})
        for value, derivative in zip(values, push_forward(values, z), strict=True)
    ]


def exact(mean: Expr, variance: Expr) -> tuple[Expr, Expr]:
    """q = E f(w) and I = H(q) − E H(f(w)), for w ~ N(mean, variance)."""
    tail, noise_entropy = ex.wrap(1e-300), ex.ZERO
    for width, cdf_weight, entropy_weight in zip(WIDTHS, CDF_WEIGHTS, ENTROPY_WEIGHTS, strict=True):
        root = 1 / ex.sqrt(width**2 + variance)
        precision = ex.with_derivatives(root, {variance: -0.5 * root * root * root})
        bell, beyond = _bell_and_tail(abs(mean) * precision)
        tail += cdf_weight * beyond
        noise_entropy += entropy_weight * precision * bell
    return ex.select(ex.less(mean, 0), tail, 1 - tail), ex.maximum(_entropy(tail) - noise_entropy, 0)


def second_order(mean: Expr, variance: Expr) -> tuple[Expr, Expr]:
    """The same two by the paper's expansion around the mean, which holds only while the variance is small."""
    mean = ex.maximum(mean, -600)  # the paper's step can run away, and ln f must stay finite
    f = ex.sigmoid(mean)
    curvature = 0.5 * f * (1 - f) * variance
    reward = ex.clip(f + curvature * (1 - 2 * f), 1e-9, 1 - 1e-9)
    noise_entropy = (1 - f) * mean - ex.log(f) - curvature * (1 + (1 - 2 * f) * mean)
    return reward, _entropy(reward) - noise_entropy
