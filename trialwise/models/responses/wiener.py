"""When a diffusion first reaches one of two bounds, by series of fixed length.

Everything is scaled so that the bounds are 1 apart and the noise is 1. `distance` is from the start to the bound in
question, `drift` is toward that bound, and `variance` is the drift's between trials.
"""

import math

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, ZERO, Expr
from trialwise.models.responses.passage import Density, scaled_erfc, wald_time

DENSITY_SWITCH = 0.4  # the time at which the series for short times hands over to that for long ones
DISTRIBUTION_SWITCH = 0.25
LATEST = 4.5  # under 1e-9 of paths last longer
NEGLIGIBLE = -40.0  # a floor for exponents, since products that underflow are slow
HALVINGS = 10


def _sine_and_cosine(distance: Expr) -> tuple[Expr, Expr]:
    """Of π·distance, by Taylor's series about one half, since the C library's are not vectorised."""
    angle = math.pi * (0.5 - distance)
    sine = cosine = ONE
    for order in range(18, 0, -2):
        sine = 1 - sine * (angle * angle) * (1 / (order * (order - 1)))
        cosine = 1 - cosine * (angle * angle) * (1 / (order * (order + 1)))
    cosine = cosine * angle
    return ex.with_derivatives(sine, {angle: -cosine}), ex.with_derivatives(cosine, {angle: sine})


def density(time: Expr, distance: Expr, drift: Expr, variance: Expr) -> Density:
    """Navarro & Fuss (2009). Each series is divided by its first term, which leaves powers of two exponentials."""
    early = ex.less(time, DENSITY_SWITCH)
    inverse = 1 / time
    long_exponent = -(math.pi**2) / 2 * time
    ratio = ex.exp(ex.maximum(ex.select(early, 2 * (distance - 1) * inverse, long_exponent), NEGLIGIBLE))
    mirror = ex.exp(ex.maximum(-4 * distance * inverse, NEGLIGIBLE))

    near_images = distance - 2 + (distance + 2) * mirror
    far_images = mirror * (distance - 4 + (distance + 4) * mirror**2)
    short = (distance + ratio * near_images + ratio**4 * far_images) * inverse * ex.sqrt(inverse * (0.5 / math.pi))
    sine, cosine = _sine_and_cosine(distance)
    long = math.pi * sine * (1 + 4 * cosine * ratio**3 + (12 * cosine**2 - 3) * ratio**8)

    exponent = ex.select(early, -0.5 * distance**2 * inverse, long_exponent)
    factor = ex.select(early, short, long)
    return Density(factor / ex.sqrt(1 + variance * time), exponent + _drift_exponent(time, distance, drift, variance))


def _drift_exponent(time: Expr, distance: Expr, drift: Expr, variance: Expr) -> Expr:
    return (variance * distance**2 + drift * (2 * distance - drift * time)) / (1 + variance * time) * 0.5


def probability(distance: Expr, drift: Expr) -> Expr:
    """That this bound is reached first."""
    speed = ex.sqrt(drift**2 + 1e-10)  # the formula is 0/0 with no drift
    return ex.exp((drift - speed) * distance) * (1 - ex.exp(-2 * speed * (1 - distance))) / (1 - ex.exp(-2 * speed))


def _by_images(time: Expr, distance: Expr, drift: Expr, variance: Expr, terms: int) -> Expr:
    """The distribution function's series for short times (Blurton, Kesselmeier & Gondan 2017)."""
    shared = _drift_exponent(time, distance, drift, variance)
    widening = 1 + variance * time
    scale = 1 / ex.sqrt(2 * time * widening)
    travelled = (drift + variance * distance) * time
    total = ZERO
    for term in range(terms):
        image = term + (1 - distance if term % 2 else distance)
        exponent = shared - 0.5 * image**2 / time
        for shift in (travelled, -travelled):
            total += (-1) ** term * 0.5 * scaled_erfc(exponent, (image * widening + shift) * scale)
    return total


def _still_to_come(time: Expr, distance: Expr, drift: Expr, terms: int) -> Expr:
    """The probability of reaching this bound later, by the series for long times."""
    sine, cosine = _sine_and_cosine(distance)
    previous, total = ZERO, ZERO
    for term in range(1, terms + 1):
        decay = ((term * math.pi) ** 2 + drift**2) * 0.5
        total += term * math.pi * sine * ex.exp(drift * distance - decay * time) / decay
        previous, sine = sine, 2 * cosine * sine - previous
    return total


def distribution(time: Expr, distance: Expr, drift: Expr, variance: Expr = ZERO, terms: int = 4) -> Expr:
    """The probability that this bound has been reached, and first, by this time."""
    if variance is not ZERO:  # the series for long times then has no closed form
        return _by_images(ex.minimum(time, LATEST), distance, drift, variance, 12)
    short = _by_images(ex.minimum(time, DISTRIBUTION_SWITCH), distance, drift, ZERO, terms)
    long = probability(distance, drift) - _still_to_come(ex.maximum(time, DISTRIBUTION_SWITCH), distance, drift, terms)
    return ex.select(ex.less(time, DISTRIBUTION_SWITCH), short, long)


def quantile(share: Expr, distance: Expr, drift: Expr) -> Expr:
    """Of the times of the paths that end at this bound: a bracket of log time is halved, then interpolated."""
    speed = abs(drift)  # given the bound, the drift's sign does not matter
    total = probability(distance, speed)
    target = share * total
    low = ex.log(wald_time(distance, speed, 6.5))
    width = ex.log(ex.minimum(wald_time(distance, speed, -6.5), LATEST)) - low
    below, above = ZERO, total
    for _ in range(HALVINGS):
        width = width * 0.5
        reached = distribution(ex.exp(low + width), distance, speed, terms=3)
        later = ex.less(reached, target)
        low = ex.select(later, low + width, low)
        below = ex.select(later, reached, below)
        above = ex.select(later, above, reached)
    return ex.exp(low + width * (target - below) / (above - below))
