"""Answers by brute force, which share nothing with the recursions."""

import itertools

import numpy as np
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import logsumexp


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, float))


class Paths:
    """Every path of a hidden chain. `transition` may have one matrix a step."""

    def __init__(self, initial, transition, evidence):
        steps, self.states = evidence.shape
        moves = np.broadcast_to(log(transition), (steps, self.states, self.states))
        self.paths = paths = np.array(list(itertools.product(range(self.states), repeat=steps)))
        time = np.arange(steps)
        self.prior = log(initial)[paths[:, 0]] + moves[time[1:], paths[:, :-1], paths[:, 1:]].sum(axis=1)
        self.so_far = self.prior[:, None] + evidence[time, paths].cumsum(axis=1)
        totals = logsumexp(self.so_far, axis=0)
        self.pointwise = np.diff(totals, prepend=0.0)
        weights, indicator = np.exp(self.so_far - totals), np.eye(self.states)[paths]
        self.posterior = weights[:, -1]
        self.filtered = np.einsum("pt,ptk->tk", weights, indicator)
        self.smoothed = np.einsum("p,ptk->tk", self.posterior, indicator)
        self.pairs = np.zeros((steps, self.states, self.states))
        self.pairs[1:] = np.einsum("p,ptj,ptk->tjk", self.posterior, indicator[:, :-1], indicator[:, 1:])

    def probability(self, path):
        return self.posterior[np.ravel_multi_index(path, (self.states,) * len(path))]


def log_forward_backward(initial, transition, evidence):
    """For sequences too long to enumerate: the total, the smoothed probabilities, and the best path's log joint."""
    forward, backward, moves = np.empty_like(evidence), np.zeros_like(evidence), log(transition)
    forward[0] = best = log(initial) + evidence[0]
    for t in range(1, len(evidence)):
        forward[t] = np.logaddexp.reduce(forward[t - 1][:, None] + moves, axis=0) + evidence[t]
        backward[-t - 1] = np.logaddexp.reduce(moves + evidence[-t] + backward[-t], axis=1)
        best = (best[:, None] + moves).max(axis=0) + evidence[t]
    total = logsumexp(forward[-1])
    return total, np.exp(forward + backward - total), best.max()


def normal_density(values, mean, covariance):
    """Of the elements that are not NaN."""
    seen = ~np.isnan(values)
    return (
        stats.multivariate_normal.logpdf(values[seen], mean[seen], covariance[np.ix_(seen, seen)])
        if seen.any()
        else 0.0
    )


class Joint:
    """A linear system as one Gaussian over all states and observations. Without `initial_mean` the start is flat."""

    def __init__(self, values, **p):
        steps, (columns, states) = len(values), np.shape(p["emission"])[-2:]
        self.values, self.shape, self.flat = values, (steps, states), "initial_mean" not in p

        def each(name, *shape):
            return np.broadcast_to(p.get(name, 0.0), (steps, *shape))

        dynamics = block_diag(np.zeros((states, 0)), *each("transition", states, states)[1:], np.zeros((0, states)))
        spread = np.linalg.inv(np.eye(steps * states) - dynamics)
        shocks = [each("initial_covariance", states, states)[0] + self.flat * np.eye(states)]
        self.covariance = spread @ block_diag(*shocks, *each("transition_covariance", states, states)[1:]) @ spread.T
        self.mean = spread @ np.append(each("initial_mean", states)[0], each("transition_offset", states)[1:])
        self.start = spread[:, : states * self.flat]
        self.loadings, self.offset = (
            block_diag(*each("emission", columns, states)),
            each("emission_offset", columns).ravel(),
        )
        self.noise = block_diag(*each("emission_covariance", columns, columns))

    def given(self, elements):
        """The states' mean and covariance, and the log density of the data, given the first elements."""
        values = self.values.ravel()
        seen = ~np.isnan(values) & (np.arange(len(values)) < elements)
        loadings = self.loadings[seen]
        total = loadings @ self.covariance @ loadings.T + self.noise[np.ix_(seen, seen)]
        precision, design = np.linalg.inv(total), loadings @ self.start
        residual = values[seen] - self.offset[seen] - loadings @ self.mean
        information = design.T @ precision @ design
        start = np.linalg.solve(information, design.T @ precision @ residual)
        residual, gain = residual - design @ start, np.linalg.solve(total, loadings @ self.covariance).T
        left = self.start - gain @ design
        covariance = self.covariance - gain @ loadings @ self.covariance + left @ np.linalg.solve(information, left.T)
        logdet = np.linalg.slogdet(2 * np.pi * total)[1] + np.linalg.slogdet(information / (2 * np.pi))[1]
        mean = self.mean + self.start @ start + gain @ residual
        return (
            mean.reshape(self.shape),
            covariance.reshape(self.shape * 2),
            -0.5 * (logdet + residual @ precision @ residual),
        )


def assert_gradient(model, trials, rng, per_trial=()):
    """The sampler's likelihood equals the plain one, and its gradient equals finite differences."""
    model = model.for_table(trials)
    values = {}
    for name, each in model.free_parameters(trials).items():
        size = len(trials) if name in per_trial else None
        values[name] = each.link.inverse(each.prior.quantile(rng.uniform(0.3, 0.7, size)))
    likelihood = model.likelihood(trials, per_trial)
    flat = likelihood.pack(values)
    totals, gradient = likelihood(flat)
    np.testing.assert_array_equal(likelihood.totals(flat), totals)
    np.testing.assert_allclose(totals.sum(), model.log_likelihood(trials, **values).sum(), rtol=1e-10)
    for name, slots in likelihood.slots.items():
        step = likelihood.pack(dict.fromkeys(values, 0.0) | {name: 1e-6 * rng.uniform(0.5, 1, np.shape(values[name]))})
        difference = (likelihood(flat + step)[0].sum() - likelihood(flat - step)[0].sum()) / 2
        expected = gradient[slots.positions] @ step[slots.positions]
        np.testing.assert_allclose(difference, expected, rtol=2e-5, atol=1e-13 * abs(totals.sum()), err_msg=name)
