"""Passes that add each state's log density to a region of evidence or, `backward`, weigh its gradient by one.

Their settings begin alike: backward, the region's slot, its number of columns, and the first column of DATA.
A missing observation is NaN, and adds nothing.
"""

import math
from typing import Any

from trialwise.models.statespace.kernels.passes import AS_PROBABILITIES, DATA, STEPS
from trialwise.models.statespace.kernels.vectors import (
    WIDTH,
    absolute,
    anywhere,
    array,
    exp,
    kernel,
    log,
    matrix,
    maximum,
    narrow,
    part,
    where,
    wide,
)

HALF_LOG_TAU = 0.5 * math.log(math.tau)
LARGEST_PLAIN_LOGIT = 300.0  # up to this, a probability times a safe transition cannot underflow


@kernel
def _common(job: Any, settings: Any) -> Any:
    return settings[0], wide(array(job, settings[1])), settings[2], part(wide(array(job, DATA)), (0, settings[3]))


@kernel
def _with_gradient(job: Any, slot: int) -> Any:
    return wide(array(job, slot)), wide(array(job, slot + 1))


def categorical(job: Any, settings: Any) -> None:
    """Settings go on: levels, the slot of the probabilities, and of a spare cell. DATA has the level's position."""
    backward, region, states, data = _common(job, settings)
    levels, spare = settings[4], wide(array(job, settings[6]))
    probabilities, counts = array(job, settings[5]), array(job, settings[5] + 1)
    for t in range(job[STEPS]):
        for k in range(states):
            for lane in range(WIDTH):
                level = narrow(data)[t, lane]
                at = (k * levels + (int(level) if level >= 0 else 0)) * WIDTH + lane
                if not backward:
                    narrow(spare)[lane] = probabilities[t, at] if level >= 0 else 1.0
                elif level >= 0:
                    counts[t, at] += narrow(region)[t, k * WIDTH + lane]
            if not backward:
                region[t, k] += log(spare[0])


def poisson(job: Any, settings: Any) -> None:
    """Settings go on: columns, and the slot of the rates. DATA has the counts, then their log factorials."""
    backward, region, states, data = _common(job, settings)
    columns, (rates, gradient) = settings[4], _with_gradient(job, settings[5])
    for at in range(states * columns):
        k, i = divmod(at, columns)
        prepared = 0.0
        for t in range(job[STEPS]):
            rate, count = rates[t, at], data[t, i]
            if t == 0 or rates.stride:
                prepared = 1.0 / rate if backward else log(rate)
            term = where(count > 0.0, count * prepared, 0.0)
            if backward:
                gradient[t, at] += where(count >= 0.0, region[t, k] * (term - 1.0), 0.0)
            else:
                region[t, k] += where(count >= 0.0, term - rate - data[t, columns + i], 0.0)


@kernel
def _logit(weights: Any, data: Any, t: int, k: int, covariates: int) -> Any:
    logit = 0.0
    for i in range(covariates):
        logit += weights[t, k * covariates + i] * data[t, i]
    return logit


@kernel
def _logistic_probabilities(job: Any, settings: Any) -> bool:
    """Fill the region with probabilities, and say whether they are safe. If not, leave it zero."""
    _, region, states, data = _common(job, settings)
    covariates, weights, other = settings[4], wide(array(job, settings[5])), wide(array(job, settings[6]))
    largest = 0.0
    for t in range(job[STEPS]):
        present = data[t, 0] == data[t, 0]
        for k in range(states):
            logit = _logit(weights, data, t, k, covariates)
            largest = maximum(absolute(logit), largest)
            odds = exp(0.0 - logit)
            probability = 1.0 / (1.0 + odds)
            other[t, k] = odds * probability
            region[t, k] = where(present, probability, 1.0)
    if not anywhere(largest > LARGEST_PLAIN_LOGIT):
        return True
    for at in range(job[STEPS] * states):
        region[at] = 0.0
    return False


def logistic(job: Any, settings: Any) -> None:
    """Settings go on: covariates, the slot of the weights, that of a region for the other level's probability, and
    whether this is the only emission. If so, it spares the filter its exponentials, and itself the logs.

    DATA has the covariates, negated where the first level was observed. The first is the intercept's.
    """
    backward, region, states, data = _common(job, settings)
    covariates, other, is_alone = settings[4], wide(array(job, settings[6])), settings[7]
    weights, gradient = _with_gradient(job, settings[5])
    if is_alone and not backward and _logistic_probabilities(job, settings):
        job[AS_PROBABILITIES] = True
        return
    for t in range(job[STEPS]):
        present = data[t, 0] == data[t, 0]
        for k in range(states):
            if backward:
                derivative = region[t, k] * other[t, k]
                for i in range(covariates):
                    gradient[t, k * covariates + i] += where(present, derivative * data[t, i], 0.0)
            else:
                logit = _logit(weights, data, t, k, covariates)
                odds = exp(0.0 - absolute(logit))
                other[t, k] = where(logit > 0.0, odds, 1.0) / (1.0 + odds)
                region[t, k] += where(present, where(logit > 0.0, 0.0, logit) - log(1.0 + odds), 0.0)


@kernel
def _residual(data: Any, means: Any, coefficients: Any, t: int, k: int, i: int, columns: int, lags: int) -> Any:
    residual = data[t, i] - means[t, k * columns + i]
    for lag in range(lags):
        for j in range(columns):
            residual -= (
                coefficients[t, ((k * lags + lag) * columns + i) * columns + j] * data[t, (lag + 1) * columns + j]
            )
    return residual


@kernel
def _add_mean_gradient(job: Any, settings: Any, data: Any, derivative: Any, t: int, k: int, i: int) -> None:
    columns, lags = settings[4], settings[5]
    wide(array(job, settings[6] + 1))[t, k * columns + i] += derivative
    gradient = wide(array(job, settings[7] + 1))
    for lag in range(lags):
        for j in range(columns):
            earlier = data[t, (lag + 1) * columns + j]
            gradient[t, ((k * lags + lag) * columns + i) * columns + j] += where(
                derivative != 0.0, derivative * earlier, 0.0
            )


def plain_normal(job: Any, settings: Any) -> None:
    """`independent_normal` forwards, for one column with no lags and steady variances. It overwrites the region."""
    _, region, states, data = _common(job, settings)
    means, variances = wide(array(job, settings[6])), wide(array(job, settings[8]))
    terms = wide(array(job, settings[9]))
    _prepare_normal(terms, variances, 0, states)
    for top in range(0, job[STEPS], 16):  # tiles of steps stay in the fastest cache
        for k in range(states):
            curvature, peak = terms[0, k], terms[1, k]
            for t in range(top, min(top + 16, job[STEPS])):
                residual = data[t, 0] - means[t, k]
                region[t, k] = where(data[t, 0] == data[t, 0], peak + curvature * residual * residual, 0.0)


@kernel
def _prepare_normal(terms: Any, variances: Any, t: int, size: int) -> None:
    for at in range(size):
        terms[0, at], terms[1, at] = -0.5 / variances[t, at], -HALF_LOG_TAU - 0.5 * log(variances[t, at])


def independent_normal(job: Any, settings: Any) -> None:
    """Settings go on: columns, lags, and the slots of the means, the lags' coefficients, the variances, and spare rows.

    DATA has the observations, then those of each earlier step.
    """
    backward, region, states, data = _common(job, settings)
    columns, lags, (variances, gradient) = settings[4], settings[5], _with_gradient(job, settings[8])
    means, coefficients = wide(array(job, settings[6])), wide(array(job, settings[7]))
    terms = wide(array(job, settings[9]))
    for t in range(job[STEPS]):
        if t == 0 or variances.stride:
            _prepare_normal(terms, variances, t, states * columns)
        for i in range(columns):
            present = data[t, i] == data[t, i]
            for k in range(states):
                at, residual = k * columns + i, _residual(data, means, coefficients, t, k, i, columns, lags)
                half = terms[0, at] * residual  # of the derivative by the observation
                if backward:
                    gradient[t, at] += where(present, region[t, k] * (2.0 * half * half + terms[0, at]), 0.0)
                    _add_mean_gradient(job, settings, data, where(present, -2.0 * region[t, k] * half, 0.0), t, k, i)
                else:
                    region[t, k] += where(present, terms[1, at] + half * residual, 0.0)


@kernel
def _invert(covariance: Any, present: Any, precision: Any, columns: int) -> Any:
    """Invert the block of the present columns, leaving zeros elsewhere. Returns the log density at the mean."""
    for i in range(columns):
        for j in range(columns):
            precision[i, j] = where(present[i] * present[j] > 0.0, covariance[i, j], 1.0 if i == j else 0.0)
    peak = 0.0
    for n in range(columns):
        peak -= present[n] * HALF_LOG_TAU + 0.5 * log(precision[n, n])
        scale = 1.0 / precision[n, n]
        precision[n, n] = 1.0
        for j in range(columns):
            precision[n, j] *= scale
        for i in range(columns):
            if i != n:
                factor = precision[i, n]
                precision[i, n] = 0.0
                for j in range(columns):
                    precision[i, j] -= factor * precision[n, j]
    for i in range(columns):
        precision[i, i] *= present[i]
    return peak


def correlated_normal(job: Any, settings: Any) -> None:
    """As `independent_normal`, with covariances for variances; it needs `columns` + 3 spare rows."""
    backward, region, states, data = _common(job, settings)
    columns, lags, (covariances, gradient) = settings[4], settings[5], _with_gradient(job, settings[8])
    means, coefficients = wide(array(job, settings[6])), wide(array(job, settings[7]))
    precision = wide(array(job, settings[9]))
    present = part(precision, (columns, 0))
    residual = part(precision, (columns + 1, 0))
    derivative = part(precision, (columns + 2, 0))
    for k in range(states):
        peak = 0.0
        for t in range(job[STEPS]):
            stale, seen = t == 0 or covariances.stride > 0, 0.0
            for i in range(columns):
                seen = where(data[t, i] == data[t, i], 1.0, seen)
            for i in range(columns):
                now = where(data[t, i] == data[t, i], 1.0, 1.0 - seen)  # a wholly missing row needs no new inverse
                stale = stale or anywhere(now != present[i])
                present[i] = now
                residual[i] = where(now * seen > 0.0, _residual(data, means, coefficients, t, k, i, columns, lags), 0.0)
            if stale:
                peak = _invert(
                    matrix(part(covariances, (0, k * columns * columns)), t, columns), present, precision, columns
                )
            distance = 0.0
            for i in range(columns):
                total = 0.0
                for j in range(columns):
                    total += precision[i, j] * residual[j]
                derivative[i] = total
                distance += total * residual[i]
            if not backward:
                region[t, k] += seen * (peak - 0.5 * distance)
                continue
            weight = seen * region[t, k]
            for i in range(columns):
                _add_mean_gradient(job, settings, data, weight * derivative[i], t, k, i)
                for j in range(columns):
                    gradient[t, (k * columns + i) * columns + j] += (
                        0.5 * weight * (derivative[i] * derivative[j] - precision[i, j])
                    )


def mixture(job: Any, settings: Any) -> None:
    """Settings go on: columns, components, the slot of their proportions, and of a region with their log densities.

    That region is left with each component's share of its state and, `backward`, with its posterior probability.
    """
    backward, region, states, data = _common(job, settings)
    columns, components, (proportions, counts) = settings[4], settings[5], _with_gradient(job, settings[6])
    shares = wide(array(job, settings[7]))
    for t in range(job[STEPS]):
        seen = 0.0
        for i in range(columns):
            seen = where(data[t, i] == data[t, i], 1.0, seen)
        for k in range(states):
            first, last = k * components, (k + 1) * components
            if backward:
                for at in range(first, last):
                    shares[t, at] *= seen * region[t, k]
                    counts[t, at] += shares[t, at]
                continue
            top, total = -math.inf, 0.0
            for at in range(first, last):
                shares[t, at] += log(proportions[t, at])
                top = maximum(top, shares[t, at])
            for at in range(first, last):
                shares[t, at] = exp(shares[t, at] - top)
                total += shares[t, at]
            for at in range(first, last):
                shares[t, at] /= total
            region[t, k] += seen * (top + log(total))


def moments(job: Any, settings: Any) -> None:
    """Add up what an M-step needs beside the gradient: each state's Σ weight·xxᵀ where some columns are present.

    Settings go on: how many such groups of columns there are, their size, the slot of the sums, the size of x, the
    column of DATA where it starts, and whether its first element is 1 instead.
    """
    _, region, states, data = _common(job, settings)
    groups, together, sums, size = settings[4], settings[5], wide(array(job, settings[6])), settings[7]
    inputs, has_one = part(data, (0, settings[8])), settings[9]
    for t in range(job[STEPS]):
        for group in range(groups):
            seen = 0.0
            for i in range(group * together, (group + 1) * together):
                seen = where(data[t, i] == data[t, i], 1.0, seen)
            for a in range(size):
                left = seen if a < has_one else inputs[t, a]
                for b in range(a + 1):
                    both = where(seen > 0.0, left if b < has_one else left * inputs[t, b], 0.0)
                    for k in range(states):
                        sums[((k * groups + group) * size + a) * size + b] += region[t, k] * both
