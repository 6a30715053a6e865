"""The probability of a held-out group's trials, all together, given the training trials.

Averaging the likelihood over draws from the population fails for a group with many trials, whose likelihood is far
narrower than the population: no draw lands on it. Such a group is integrated by importance sampling over the few
combinations of effects that its trials depend on, starting from where the fit of the whole table put them.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg, stats
from scipy.special import softmax

from trialwise.parameters.declarations import Draws
from trialwise.parameters.design import Design
from trialwise.results.fit import Fit
from trialwise.results.pointwise import effective_size, log_mean_exp, shared_deviations

SAMPLES, ROUNDS = 512, 8
FEWEST_COMPONENTS, MOST_COMPONENTS = 100, 1000
ENOUGH = 0.2  # the share of samples that must be effective
VALUES_AT_ONCE = 1_000_000


def _smooth_functions(positions: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the quadratics at these positions; with no cross terms if those would be too many."""
    standard = (positions - positions.mean(axis=0)) / positions.std(axis=0)
    left, right = np.triu_indices(standard.shape[1])
    squares = standard[:, left] * standard[:, right] if len(left) < len(positions) / 5 else standard**2
    return linalg.orth(np.column_stack([np.ones(len(positions)), standard, squares]))


class Population:
    """What a fit of the training rows says of the effects: draws of those it saw, and the spread of the others."""

    def __init__(self, refit: Fit, training: np.ndarray) -> None:
        self.design = design = refit.design
        self.effects = refit.effects(min(refit.draw_count, MOST_COMPONENTS))
        self.unseen = np.zeros(design.size, bool)
        for block in design.blocks.values():
            if block.kind == "group":
                self.unseen[block.span] = True
        for name in design.parameters:
            predictor = design.predictors[name]
            self.unseen[predictor.matrix[np.unique(predictor.cell[training])].indices] = False


class Group:
    """Some rows, in the coordinates that their parameters depend on: position = basis @ effects[columns]."""

    def __init__(self, design: Design, rows: np.ndarray, counted: np.ndarray) -> None:
        self.design, self.trials, self.counted = design, design.trials.select(rows), counted
        self.maps: dict[str, tuple[np.ndarray, np.ndarray, slice]] = {}
        columns, bases, size = [], [], 0
        for name in design.parameters:
            cells, cell = np.unique(design.predictors[name].cell[rows], return_inverse=True)
            matrix = design.predictors[name].matrix[cells]
            columns.append(np.unique(matrix.indices))
            dense = matrix[:, columns[-1]].toarray()
            bases.append(linalg.orth(dense.T).T)
            self.maps[name] = cell, dense @ bases[-1].T, slice(size, size + len(bases[-1]))
            size += len(bases[-1])
        self.columns, self.basis = np.concatenate(columns), linalg.block_diag(*bases)

    def log_likelihood(self, positions: np.ndarray) -> np.ndarray:
        def at(rows: np.ndarray) -> dict[str, np.ndarray]:
            return {
                name: self.design.predictors[name].link.inverse(
                    matrix[cell[rows if len(matrix) > 1 else rows[:1]]] @ positions[:, span].T
                )
                for name, (cell, matrix, span) in self.maps.items()
            }

        total = np.zeros(len(positions))
        for rows, values in self.design.model.pointwise(self.trials, Draws(len(positions), at, self.design.per_trial)):
            total += values.sum(axis=0, where=self.counted[rows, None])
        return np.where(np.isnan(total), -np.inf, total)

    def filtered_log_likelihood(self, positions: np.ndarray) -> np.ndarray:
        """`log_likelihood` where it takes a particle filter, whose noise over many trials would decide the weights.

        A filter's likelihood is unbiased, so its log is low by half its variance. Two runs at each position measure
        that variance. The noise itself is taken out of what a smooth function of the position leaves unexplained.
        """
        first, second = self.log_likelihood(np.tile(positions, (2, 1))).reshape(2, -1)
        noise = np.mean((first - second) ** 2) / 2
        if not np.isfinite(noise):
            return first
        basis = _smooth_functions(positions)
        smooth_first, smooth_second = (basis @ (basis.T @ each) for each in (first, second))
        rough = shared_deviations(first - smooth_first, second - smooth_second)
        # The smooth part keeps a little of the noise, which raises its exponential.
        kept_noise = (basis**2).sum(axis=1) * noise / 2
        return (smooth_first + smooth_second) / 2 + rough + (noise - kept_noise) / 2

    def log_prior(self, population: Population) -> Callable[[np.ndarray], np.ndarray]:
        """A mixture, over the training draws, of the Normal that each gives the group's own offsets.

        Where those offsets do not reach every direction, as for a pooled parameter, the effects that training saw
        are taken as one Normal.
        """
        unseen, size = population.unseen[self.columns], len(self.basis)
        own, shared = self.basis[:, unseen], np.zeros((size, size))
        means = population.effects[:, self.columns[~unseen]] @ self.basis[:, ~unseen].T
        if not unseen.any() or np.linalg.matrix_rank(own) < size:
            shared, means[:] = np.atleast_2d(np.cov(means.T)), means.mean(axis=0)
        count = min(max(VALUES_AT_ONCE // size**2, FEWEST_COMPONENTS), len(means)) if unseen.any() else 1
        picked = np.linspace(0, len(means) - 1, count).astype(int)
        offsets = self.columns[unseen]
        parts = min(math.ceil(count * (size + len(offsets)) ** 2 / VALUES_AT_ONCE), count)
        roots = [
            np.linalg.cholesky(own @ population.design.offset_covariance(offsets, some) @ own.T + shared)
            for some in np.array_split(population.effects[picked], parts)
        ]
        whitening, means = np.linalg.inv(np.concatenate(roots)), means[picked]
        log_constants = np.log(np.diagonal(whitening, axis1=1, axis2=2)).sum(axis=1) - size / 2 * np.log(2 * np.pi)

        def density(positions: np.ndarray) -> np.ndarray:
            distances, step = np.empty((count, len(positions))), max(VALUES_AT_ONCE // positions.size, 1)
            for some in (slice(first, first + step) for first in range(0, count, step)):
                standard = whitening[some] @ (positions.T - means[some, :, None])
                distances[some] = np.einsum("dip,dip->dp", standard, standard)
            return log_mean_exp(log_constants - distances.T / 2)

        return density

    def integrate(self, population: Population, whole: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
        """The log probability and the effective number of samples. `whole` has the effects of the full fit."""
        start, size = whole[:, self.columns] @ self.basis.T, len(self.basis)
        mean, shape = start.mean(axis=0), np.atleast_2d(np.cov(start.T))
        shape += np.diag(np.diag(shape)) * min(size / len(start), 1)
        log_prior, rounds = self.log_prior(population), []
        by_particles = self.design.model.sampled_paths(self.trials)
        log_likelihood = self.filtered_log_likelihood if by_particles else self.log_likelihood
        for _ in range(ROUNDS):
            root, standard = np.linalg.cholesky(shape), stats.multivariate_t(np.zeros(size), df=6 + size)
            steps = standard.rvs(SAMPLES, rng).reshape(SAMPLES, size)
            positions = mean + steps @ root.T
            logs = log_likelihood(positions) + log_prior(positions)
            logs -= standard.logpdf(steps) - np.log(np.diag(root)).sum()
            if effective_size(logs) > ENOUGH * SAMPLES or not np.isfinite(logs.max()):
                return float(log_mean_exp(logs)), float(effective_size(logs))
            rounds.append(logs)
            # Move the proposal by flattened weights, and less the more dimensions there are to estimate.
            power = next((p for p in 0.7 ** np.arange(40) if effective_size(p * logs) > ENOUGH * SAMPLES), 1e-6)
            weights, share = softmax(power * logs), 1 / (1 + size**2 / (4 * ENOUGH * SAMPLES))
            centred = positions - mean
            mean, shape = mean + share * weights @ centred, shape + share * ((centred.T * weights) @ centred - shape)
        logs = np.concatenate(rounds)
        return float(log_mean_exp(logs)), float(effective_size(logs))
