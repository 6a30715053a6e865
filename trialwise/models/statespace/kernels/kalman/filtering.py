"""The Kalman filter, taking the elements of an observation one at a time, so that any may be missing.

Correlated observation noise joins the state, which leaves the elements independent. A diffuse start is exact:
the covariance is P + κ·D with κ → ∞, and an element that D makes unpredictable is conditioned on, not scored
(Durbin and Koopman, Time Series Analysis by State Space Methods, 2012, chapters 5 and 6).

Covariances do not depend on the data. Once they repeat to rounding, later steps borrow them from SOURCE.
"""

import math
from typing import Any

from trialwise.compiler.machine.native import call
from trialwise.models.statespace.kernels.kalman.algebra import (
    add_outer,
    add_scaled,
    alike,
    copy,
    dot,
    product,
    row,
    symmetrise,
    zero,
)
from trialwise.models.statespace.kernels.passes import DATA, FIRST_SLOT, NOTE, POINTWISE, STEPS
from trialwise.models.statespace.kernels.vectors import address, array, kernel, matrix, part

# The parameters, each followed by its gradient.
PARAMETERS = range(FIRST_SLOT, FIRST_SLOT + 16, 2)
START_MEAN, START_NOISE, DYNAMICS, STATE_OFFSET, STATE_NOISE, LOADINGS, OBSERVED_OFFSET, OBSERVED_NOISE = PARAMETERS
# Padded matrices of the step at hand. With a diffuse start they have twice the size, and D's part is the second.
SQUARES = range(PARAMETERS.stop, PARAMETERS.stop + 12)
FORWARD, BACKWARD, COVARIANCE, DIFFUSE, PREDICTED, CARRIED = SQUARES[:6]
VECTORS, ADJOINT, OTHER_ADJOINT, SPARE, SPARE_TOO, LAST = SQUARES[6:]
# A row for each element of the observation: its loadings c, gain K, covariance with the state P·c, and record.
BY_ELEMENT = range(SQUARES.stop, SQUARES.stop + 4)
LOADING, GAIN, LINK, RECORD = BY_ELEMENT
# A row for each step.
MEANS, COVARIANCES, DIFFUSES, SOURCE, UNKNOWN, SMOOTHED_MEANS, SMOOTHED_COVARIANCES, LAGGED = range(
    BY_ELEMENT.stop, BY_ELEMENT.stop + 8
)
KIND, VARIANCE, DIFFUSE_VARIANCE, PRECISION, PEAK, SURPRISE, RECORD_SIZE = range(7)
MISSING, SCORED, CONDITIONED, CERTAIN = range(4)
# Settings: SIZE includes any noise that has joined the state, and HALF is SIZE padded.
STATES, ELEMENTS, SIZE, HALF, IS_DIFFUSE, COVARIANCE_STEP, WITH_COVARIANCES = range(7)
VECTOR_ROWS = 8
CANCELLED, DIFFUSE_CANCELLED = 1e-14, 1e-11  # a variance this small a part of its terms is rounding


@kernel
def stored(job: Any, settings: Any, slot: int, t: int) -> Any:
    return matrix(array(job, slot), t, (settings[STATES] + 3) & -4)


@kernel
def source_of(job: Any, t: int) -> int:
    return int(array(job, SOURCE)[t, 0])


@kernel
def unknown_before(job: Any, settings: Any, t: int) -> int:
    """How many directions of the state are still diffuse when step t begins."""
    return int(array(job, UNKNOWN)[t - 1, 0]) if t else settings[STATES] * settings[IS_DIFFUSE]


@kernel
def varying(job: Any) -> bool:
    strides = array(job, DYNAMICS).stride + array(job, STATE_NOISE).stride
    return strides + array(job, LOADINGS).stride + array(job, OBSERVED_NOISE).stride > 0


@kernel
def load(job: Any, settings: Any, t: int) -> None:
    states, dynamics = settings[STATES], array(job, DYNAMICS)
    forward, backward, loading = array(job, FORWARD), array(job, BACKWARD), array(job, LOADING)
    for corner in range(0, settings[HALF] * (1 + settings[IS_DIFFUSE]), settings[HALF]):
        for i in range(states):
            for j in range(states):
                forward[corner + i, corner + j] = backward[corner + j, corner + i] = dynamics[t, i * states + j]
    for i in range(settings[ELEMENTS]):
        for j in range(states):
            loading[i, j] = array(job, LOADINGS)[t, i * states + j]
        if settings[SIZE] > states:
            loading[i, states + i] = 1.0


@kernel
def _drop_cancelled(covariance: Any, scales: Any, tolerance: float, size: int) -> int:
    """Zero the variables whose variance is rounding left from `scales`. Returns how many others there are."""
    left = size
    for i in range(size):
        if covariance[i, i] <= tolerance * scales[i]:
            left -= 1
            for j in range(size):
                covariance[i, j] = covariance[j, i] = 0.0
    return left


@kernel
def _uncorrelated(weights: Any, covariance: Any, size: int) -> float:
    """The variance of a weighted sum if its terms were independent: a scale by which to judge what has cancelled."""
    total = 0.0
    for j in range(size):
        total += weights[j] * weights[j] * covariance[j, j]
    return total


@kernel
def _predict_diffuse(job: Any, settings: Any, t: int) -> bool:
    states, diffuse, scales = settings[STATES], array(job, DIFFUSE), row(array(job, VECTORS), 1)
    zero(diffuse, settings[SIZE], settings[SIZE])
    if t == 0:
        for i in range(states):
            diffuse[i, i] = 1.0
        return True
    before, carried = stored(job, settings, DIFFUSES, t - 1), row(array(job, CARRIED), settings[HALF])
    product(carried, array(job, FORWARD), before, states, states, states)
    product(diffuse, carried, array(job, BACKWARD), states, states, states)
    for i in range(states):
        scales[i] = _uncorrelated(row(array(job, FORWARD), i), before, states)
    return _drop_cancelled(diffuse, scales, DIFFUSE_CANCELLED, states) > 0


@kernel
def _predict_covariance(job: Any, settings: Any, t: int) -> None:
    states, size, covariance = settings[STATES], settings[SIZE], array(job, COVARIANCE)
    noise = matrix(array(job, STATE_NOISE if t else START_NOISE), t, states)
    zero(covariance, size, size)
    if t:
        before = stored(job, settings, COVARIANCES, source_of(job, t - 1))
        product(array(job, CARRIED), array(job, FORWARD), before, states, states, states)
        product(covariance, array(job, CARRIED), array(job, BACKWARD), states, states, states)
        symmetrise(covariance, states)
    for i in range(states):
        for j in range(states):
            covariance[i, j] += noise[i, j]
    for i in range(size - states):
        for j in range(size - states):
            covariance[states + i, states + j] = array(job, OBSERVED_NOISE)[t, i * (size - states) + j]
    copy(array(job, PREDICTED), covariance, size, size)


def covariance_step(job: Any, settings: Any) -> None:
    """For the step in NOTE: fill in its gains and records, its filtered covariance, and its row of UNKNOWN."""
    t = job[NOTE]
    states, elements, size = settings[STATES], settings[ELEMENTS], settings[SIZE]
    covariance, diffuse, spare = array(job, COVARIANCE), array(job, DIFFUSE), row(array(job, VECTORS), 1)
    _predict_covariance(job, settings, t)
    unknown = unknown_before(job, settings, t)
    if unknown:
        unknown *= _predict_diffuse(job, settings, t)
        copy(part(array(job, PREDICTED), (0, settings[HALF])), diffuse, size, size)
    for i in range(elements):
        loading, gain, link = row(array(job, LOADING), i), row(array(job, GAIN), i), row(array(job, LINK), i)
        record = row(array(job, RECORD), i)
        if math.isnan(array(job, DATA)[t, i]):
            record[KIND] = MISSING
            continue
        noise = 0.0 if size > states else array(job, OBSERVED_NOISE)[t, i * elements + i]
        product(link, loading, covariance, 1, size, size)
        record[KIND], record[VARIANCE] = SCORED, dot(link, loading, size) + noise
        if unknown:
            product(gain, loading, diffuse, 1, size, size)
            record[DIFFUSE_VARIANCE] = dot(gain, loading, size)
            if record[DIFFUSE_VARIANCE] > DIFFUSE_CANCELLED * _uncorrelated(loading, diffuse, states):
                record[KIND] = CONDITIONED
        if record[KIND] == CONDITIONED:
            for j in range(size):
                gain[j] /= record[DIFFUSE_VARIANCE]
                spare[j] = diffuse[j, j]
            add_outer(diffuse, -record[DIFFUSE_VARIANCE], gain, gain, size)
            unknown = min(unknown - 1, _drop_cancelled(diffuse, spare, DIFFUSE_CANCELLED, states))
        elif noise == 0.0 and record[VARIANCE] <= CANCELLED * _uncorrelated(loading, array(job, PREDICTED), size):
            record[KIND] = CERTAIN
            continue
        else:
            record[PRECISION], record[PEAK] = 1.0 / record[VARIANCE], -0.5 * math.log(math.tau * record[VARIANCE])
            zero(gain, 1, size)
            add_scaled(gain, record[PRECISION], link, size)
        # Joseph's form: the second correction is zero for a scored element, but for the rounding of the first.
        add_outer(covariance, -1.0, link, gain, size)
        product(spare, loading, covariance, 1, size, size)
        add_scaled(spare, -noise, gain, size)
        add_outer(covariance, -1.0, gain, spare, size)
    if _is_exact(job, settings, t):
        for i in range(states):
            spare[i] = array(job, PREDICTED)[i, i]
        _drop_cancelled(covariance, spare, 0.04 * CANCELLED, states)
    array(job, UNKNOWN)[t, 0] = unknown


@kernel
def advance_covariance(job: Any, settings: Any, t: int) -> int:
    """Returns how many directions are still diffuse. Three passes need it, so it is called and not inlined."""
    job[NOTE] = t
    call(settings[COVARIANCE_STEP], (address(job), address(settings)))
    return unknown_before(job, settings, t + 1)


@kernel
def _is_exact(job: Any, settings: Any, t: int) -> bool:
    """Whether some element is observed without noise."""
    exact = False
    for i in range(settings[ELEMENTS]):
        exact |= array(job, OBSERVED_NOISE)[t, i * (settings[ELEMENTS] + 1)] == 0.0
    return exact


@kernel
def advance_mean(job: Any, settings: Any, t: int) -> float:
    """Leave step t's filtered mean in the first of VECTORS. Returns the step's log-likelihood."""
    states, size, mean = settings[STATES], settings[SIZE], array(job, VECTORS)
    offset, total = row(array(job, STATE_OFFSET if t else START_MEAN), t), 0.0
    for i in range(states):
        mean[i] = offset[i] + dot(row(array(job, FORWARD), i), row(array(job, MEANS), t - 1), states if t else 0)
    for i in range(states, size):
        mean[i] = 0.0
    for i in range(settings[ELEMENTS]):
        record, gain = row(array(job, RECORD), i), row(array(job, GAIN), i)
        if record[KIND] == MISSING:
            continue
        observed, expected = array(job, DATA)[t, i], dot(row(array(job, LOADING), i), mean, size)
        record[SURPRISE] = surprise = observed - array(job, OBSERVED_OFFSET)[t, i] - expected
        if record[KIND] == CERTAIN:
            total += 0.0 if abs(surprise) <= 1e-9 * (abs(observed) + abs(expected)) else -math.inf
            continue
        if record[KIND] == SCORED:
            total += record[PEAK] - 0.5 * surprise * surprise * record[PRECISION]
        for j in range(size):
            mean[j] += gain[j] * surprise
    return total


def kalman_filter(job: Any, settings: Any) -> None:
    states, data, changing = settings[STATES], array(job, DATA), varying(job)
    for slot in range(FORWARD, RECORD):
        cells = array(job, slot)
        zero(cells, settings[ELEMENTS] if slot >= LOADING else max(cells.stride, VECTOR_ROWS), cells.stride)
    source, settled = 0, False
    for t in range(job[STEPS]):
        for i in range(settings[ELEMENTS] * settled):
            settled = settled and math.isnan(data[t, i]) == math.isnan(data[t - 1, i])
        unknown = 0
        if not settled:
            if changing or t == 0:
                load(job, settings, t)
            unknown, filtered = advance_covariance(job, settings, t), stored(job, settings, COVARIANCES, t)
            copy(filtered, array(job, COVARIANCE), states, states)
            if unknown:
                copy(stored(job, settings, DIFFUSES, t), array(job, DIFFUSE), states, states)
            if t and not changing and not unknown_before(job, settings, t):
                settled = alike(filtered, stored(job, settings, COVARIANCES, source), states)
            source = t
        array(job, SOURCE)[t, 0], array(job, UNKNOWN)[t, 0] = source, unknown
        array(job, POINTWISE)[t, 0] = advance_mean(job, settings, t)
        for i in range(states):
            array(job, MEANS)[t, i] = array(job, VECTORS)[i]


@kernel
def replay(job: Any, settings: Any, t: int, loaded: int) -> int:
    """Going backwards, bring back the working matrices of step t. `loaded` is what the last call returned."""
    source = source_of(job, t)
    if source != loaded:
        if varying(job):
            load(job, settings, t)
        advance_covariance(job, settings, source)
    advance_mean(job, settings, t)
    return source


@kernel
def mark_unknown(mean: Any, covariance: Any, i: int, states: int) -> None:
    mean[i] = math.nan
    for j in range(states):
        covariance[i, j] = covariance[j, i] = math.inf if i == j else math.nan


def finish_filter(job: Any, settings: Any) -> None:
    """Give each step its own filtered covariance, and mark the states that are still diffuse."""
    states = settings[STATES]
    for t in range(job[STEPS]):
        covariance = stored(job, settings, COVARIANCES, t)
        if settings[WITH_COVARIANCES]:
            copy(covariance, stored(job, settings, COVARIANCES, source_of(job, t)), states, states)
        for i in range(states if array(job, UNKNOWN)[t, 0] else 0):
            if stored(job, settings, DIFFUSES, t)[i, i] > 0.0:
                mark_unknown(row(array(job, MEANS), t), covariance, i, states)
