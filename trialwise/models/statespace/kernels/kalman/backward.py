"""What runs backwards over the Kalman filter's steps: the smoother, and the likelihood's gradient.

The smoother gives the moments of Rauch, Tung and Striebel, but carries a score r and its information N in place
of inverting a covariance, so singular noise needs no special case. While the state is diffuse, r and N have a
second half, the next term of their expansion in 1/κ, and the same formulas hold at twice the size.
"""

from typing import Any

from trialwise.models.statespace.kernels.kalman import filtering as k
from trialwise.models.statespace.kernels.kalman.algebra import (
    add_outer,
    add_scaled,
    alike,
    copy,
    dot,
    product,
    row,
    symmetrise,
    transposed_product,
    zero,
)
from trialwise.models.statespace.kernels.kalman.filtering import (
    CONDITIONED,
    DIFFUSE_VARIANCE,
    ELEMENTS,
    HALF,
    KIND,
    PRECISION,
    SCORED,
    SIZE,
    STATES,
    SURPRISE,
    VARIANCE,
    source_of,
    stored,
    unknown_before,
)
from trialwise.models.statespace.kernels.passes import STEPS
from trialwise.models.statespace.kernels.vectors import array, kernel, matrix, part


@kernel
def _vector(job: Any, number: int) -> Any:
    """The filter works in the first two."""
    return row(array(job, k.VECTORS), 2 + number)


@kernel
def _element(job: Any, i: int) -> Any:
    return (
        row(array(job, k.LOADING), i),
        row(array(job, k.GAIN), i),
        row(array(job, k.LINK), i),
        row(array(job, k.RECORD), i),
    )


@kernel
def _through_update(job: Any, gain: Any, loading: Any, size: int, informing: bool) -> None:
    """r ← Lᵀr and N ← LᵀNL, for L = I - gain·loadingᵀ."""
    score, information, spare = _vector(job, 0), array(job, k.ADJOINT), _vector(job, 1)
    add_scaled(score, -dot(gain, score, size), loading, size)
    if informing:
        product(spare, gain, information, 1, size, size)
        add_scaled(spare, -0.5 * dot(spare, gain, size), loading, size)
        add_outer(information, -1.0, loading, spare, size)
        add_outer(information, -1.0, spare, loading, size)


@kernel
def _through_dynamics(job: Any, square: Any, size: int) -> None:
    """square ← Aᵀ·square·A."""
    product(array(job, k.SPARE), square, array(job, k.FORWARD), size, size, size)
    product(square, array(job, k.BACKWARD), array(job, k.SPARE), size, size, size)
    symmetrise(square, size)


@kernel
def _through_observation(job: Any, settings: Any, size: int, informing: bool) -> None:
    score, information, half = _vector(job, 0), array(job, k.ADJOINT), settings[HALF]
    second_gain, second_loading = _vector(job, 2), _vector(job, 3)
    for i in range(settings[ELEMENTS] - 1, -1, -1):
        loading, gain, link, record = _element(job, i)
        if record[KIND] != SCORED and record[KIND] != CONDITIONED:
            continue
        scale = 1.0 / record[DIFFUSE_VARIANCE] if record[KIND] == CONDITIONED else 0.0
        if size > half:
            for j in range(half):
                second_gain[j], second_gain[half + j] = (link[j] - gain[j] * record[VARIANCE]) * scale, gain[j]
                second_loading[j], second_loading[half + j] = 0.0, loading[j]
            _through_update(job, second_gain, second_loading, size, informing)
        _through_update(job, gain, loading, size, informing)
        if record[KIND] == SCORED:
            add_scaled(score, record[SURPRISE] * record[PRECISION], loading, size)
            if informing:
                add_outer(information, record[PRECISION], loading, loading, size)
        else:
            add_scaled(score, record[SURPRISE] * scale, second_loading, size)
            for a in range(size):
                for b in range(size):
                    mixed = loading[a] * second_loading[b] + second_loading[a] * loading[b]
                    information[a, b] += scale * (
                        mixed - record[VARIANCE] * scale * second_loading[a] * second_loading[b]
                    )


@kernel
def _smooth_covariance(job: Any, settings: Any, t: int, size: int) -> None:
    """The covariance of step t - 1, and that of step t with it."""
    states, carried = settings[STATES], array(job, k.CARRIED)
    weighted, spare = array(job, k.SPARE), array(job, k.SPARE_TOO)
    covariance, lagged = stored(job, settings, k.SMOOTHED_COVARIANCES, t - 1), stored(job, settings, k.LAGGED, t)
    product(weighted, array(job, k.ADJOINT), carried, size, size, states)
    transposed_product(spare, carried, weighted, states, size, states)
    copy(covariance, stored(job, settings, k.COVARIANCES, source_of(job, t - 1)), states, states)
    for i in range(states):
        add_scaled(row(covariance, i), -1.0, row(spare, i), states)
    symmetrise(covariance, states)
    product(spare, array(job, k.PREDICTED), weighted, states, size, states)
    copy(lagged, carried, states, states)
    for i in range(states):
        add_scaled(row(lagged, i), -1.0, row(spare, i), states)
        covariance[i, i] = max(covariance[i, i], 0.0)


@kernel
def _mark_never_known(job: Any, settings: Any, t: int, last: bool) -> None:
    """Mark the states of step t that the whole sequence leaves diffuse."""
    states, half, information = settings[STATES], settings[HALF], array(job, k.ADJOINT)
    diffuse, carried = stored(job, settings, k.DIFFUSES, t), row(array(job, k.CARRIED), half)
    for i in range(states):
        left = diffuse[i, i]
        for a in range(0 if last else states):
            for b in range(states):
                left -= carried[a, i] * information[half + a, b] * carried[b, i]
        if left > 1e-7 * diffuse[i, i]:
            mean, covariance = row(array(job, k.SMOOTHED_MEANS), t), stored(job, settings, k.SMOOTHED_COVARIANCES, t)
            k.mark_unknown(mean, covariance, i, states)


def smoother(job: Any, settings: Any) -> None:
    states, last, score, spare = settings[STATES], job[STEPS] - 1, _vector(job, 0), _vector(job, 1)
    information, means, smoothed = array(job, k.ADJOINT), array(job, k.MEANS), array(job, k.SMOOTHED_MEANS)
    informing = settings[k.WITH_COVARIANCES] + settings[k.IS_DIFFUSE] > 0
    zero(score, 1, information.stride)
    zero(information, information.stride, information.stride)
    for i in range(states):
        smoothed[last, i] = means[last, i]
    covariance = stored(job, settings, k.COVARIANCES, source_of(job, last))
    copy(stored(job, settings, k.SMOOTHED_COVARIANCES, last), covariance, states, states)
    zero(stored(job, settings, k.LAGGED, 0), states, states)
    if unknown_before(job, settings, last + 1):
        _mark_never_known(job, settings, last, True)
    loaded, settled = -1, False
    for t in range(last, 0, -1):
        loaded = k.replay(job, settings, t, loaded)
        diffuse = unknown_before(job, settings, t) > 0
        size = 2 * settings[HALF] if diffuse else settings[SIZE]
        repeating = source_of(job, t - 1) == loaded
        settled = settled and repeating
        _through_observation(job, settings, size, informing and not settled)
        product(spare, score, array(job, k.CARRIED), 1, size, states)
        for i in range(states):
            smoothed[t - 1, i] = means[t - 1, i] + spare[i]
        if settled:
            covariance = stored(job, settings, k.SMOOTHED_COVARIANCES, t)
            copy(stored(job, settings, k.SMOOTHED_COVARIANCES, t - 1), covariance, states, states)
            copy(stored(job, settings, k.LAGGED, t), stored(job, settings, k.LAGGED, t + 1), states, states)
        elif informing:
            _smooth_covariance(job, settings, t, size)
            if diffuse:
                _mark_never_known(job, settings, t - 1, False)
            _through_dynamics(job, information, size)
            settled = repeating and t < last and alike(information, array(job, k.LAST), states)
            copy(array(job, k.LAST), information, states, states)
        product(spare, score, array(job, k.FORWARD), 1, size, size)
        copy(score, spare, 1, size)


@kernel
def _through_projection(
    job: Any, covariance: Any, adjoint: Any, i: int, link: Any, variance_adjoint: float, size: int
) -> None:
    """Back through link = covariance·c and variance = c·link. The link's adjoint is the second vector."""
    loading = row(array(job, k.LOADING), i)
    link_adjoint, loading_adjoint, spare = _vector(job, 1), _vector(job, 2), _vector(job, 3)
    add_scaled(link_adjoint, variance_adjoint, loading, size)
    product(spare, link_adjoint, covariance, 1, size, size)
    add_scaled(loading_adjoint, 1.0, spare, size)
    add_scaled(loading_adjoint, variance_adjoint, link, size)
    add_outer(adjoint, 0.5, link_adjoint, loading, size)
    add_outer(adjoint, 0.5, loading, link_adjoint, size)


@kernel
def _undo_element(job: Any, settings: Any, t: int, i: int) -> None:
    """Undo one element's update of the mean and covariances, and carry their adjoints back through it."""
    states, elements, size = settings[STATES], settings[ELEMENTS], settings[SIZE]
    loading, gain, link, record = _element(job, i)
    mean, covariance, adjoint = array(job, k.VECTORS), array(job, k.COVARIANCE), array(job, k.ADJOINT)
    mean_adjoint, link_adjoint, loading_adjoint = _vector(job, 0), _vector(job, 1), _vector(job, 2)
    gain_adjoint, excess = _vector(job, 4), _vector(job, 5)
    surprise, surprise_adjoint = record[SURPRISE], dot(mean_adjoint, gain, size)
    add_scaled(mean, -surprise, gain, size)
    add_outer(covariance, 1.0, gain, link, size)
    product(excess, gain, adjoint, 1, size, size)
    variance_adjoint = dot(excess, gain, size)
    zero(link_adjoint, 2, size)  # and loading_adjoint
    add_scaled(link_adjoint, -2.0, excess, size)
    if record[KIND] == SCORED:
        score = surprise * record[PRECISION]
        add_scaled(link_adjoint, score, mean_adjoint, size)
        variance_adjoint += 0.5 * (score * score - record[PRECISION]) - surprise_adjoint * score
        surprise_adjoint -= score
    else:
        for j in range(size):
            excess[j] = link[j] - record[VARIANCE] * gain[j]
        add_outer(covariance, 1.0, excess, gain, size)
        product(gain_adjoint, excess, adjoint, 1, size, size)
    _through_projection(job, covariance, adjoint, i, link, variance_adjoint, size)
    if record[KIND] == CONDITIONED:
        diffuse, diffuse_adjoint = array(job, k.DIFFUSE), array(job, k.OTHER_ADJOINT)
        variance = record[DIFFUSE_VARIANCE]
        add_outer(diffuse, variance, gain, gain, size)
        product(excess, gain, diffuse_adjoint, 1, size, size)
        diffuse_variance_adjoint = 0.0
        for j in range(size):
            share = (mean_adjoint[j] * surprise - 2.0 * gain_adjoint[j]) / variance
            diffuse_variance_adjoint += gain[j] * (excess[j] - share)
            link_adjoint[j], excess[j] = share - 2.0 * excess[j], variance * gain[j]
        _through_projection(job, diffuse, diffuse_adjoint, i, excess, diffuse_variance_adjoint, size)
    add_scaled(mean_adjoint, -surprise_adjoint, loading, size)
    for j in range(states):
        array(job, k.LOADINGS + 1)[t, i * states + j] += loading_adjoint[j] - surprise_adjoint * mean[j]
    array(job, k.OBSERVED_OFFSET + 1)[t, i] -= surprise_adjoint
    if size == states:
        array(job, k.OBSERVED_NOISE + 1)[t, i * elements + i] += variance_adjoint


@kernel
def _add_to(target: Any, scale: float, square: Any, size: int) -> None:
    for i in range(size):
        for j in range(size):
            target[i, j] += scale * square[i, j]


def gradient(job: Any, settings: Any) -> None:
    """Add the gradient to each parameter's next slot, by running the filter's arithmetic in reverse."""
    states, size, mean_adjoint, spare = settings[STATES], settings[SIZE], _vector(job, 0), _vector(job, 1)
    adjoint, diffuse_adjoint = array(job, k.ADJOINT), array(job, k.OTHER_ADJOINT)
    zero(mean_adjoint, 1, size)
    zero(adjoint, size, size)
    zero(diffuse_adjoint, size, size)
    loaded = -1
    for t in range(job[STEPS] - 1, -1, -1):
        previous, loaded = loaded, k.replay(job, settings, t, loaded)
        if previous == loaded:
            copy(array(job, k.COVARIANCE), array(job, k.LAST), size, size)
        else:
            copy(array(job, k.LAST), array(job, k.COVARIANCE), size, size)
        for i in range(settings[ELEMENTS] - 1, -1, -1):
            if array(job, k.RECORD)[i, KIND] == SCORED or array(job, k.RECORD)[i, KIND] == CONDITIONED:
                _undo_element(job, settings, t, i)
        noise_gradient = matrix(array(job, k.OBSERVED_NOISE + 1), t, size - states)
        _add_to(noise_gradient, 1.0, part(adjoint, (states, states)), size - states)
        _add_to(matrix(array(job, (k.STATE_NOISE if t else k.START_NOISE) + 1), t, states), 1.0, adjoint, states)
        for i in range(states):
            array(job, (k.STATE_OFFSET if t else k.START_MEAN) + 1)[t, i] += mean_adjoint[i]
        if t == 0:
            break
        target = matrix(array(job, k.DYNAMICS + 1), t, states)
        for i in range(states):
            for j in range(states):
                target[i, j] += mean_adjoint[i] * array(job, k.MEANS)[t - 1, j]
        product(spare, mean_adjoint, array(job, k.FORWARD), 1, states, size)
        copy(mean_adjoint, spare, 1, size)
        for half in range(1 + (unknown_before(job, settings, t) > 0)):
            square, carried = array(job, k.ADJOINT + half), row(array(job, k.CARRIED), half * settings[HALF])
            product(array(job, k.SPARE), square, carried, states, states, states)
            _add_to(target, 2.0, array(job, k.SPARE), states)
            _through_dynamics(job, square, size)
