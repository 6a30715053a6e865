"""Sequential Monte Carlo from the prior to the posterior by tempering, which also gives the log evidence.

The scheme is that of `pm.sample_smc`, which calls the likelihood once a particle. Here particles fill the lanes.
"""

import itertools
import threading

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from trialwise.errors import InputError
from trialwise.inference import posterior
from trialwise.inference.cores import run_chains
from trialwise.inference.correction import correct
from trialwise.inference.density import Density
from trialwise.inference.laplace import Coordinates
from trialwise.inference.metropolis import moves
from trialwise.inference.objective import Objective
from trialwise.inference.progress import track
from trialwise.inference.relabelling import relabel
from trialwise.inference.result import Fit
from trialwise.models.design import Design
from trialwise.models.play.particles import systematic

LARGEST_EVIDENCE_SPREAD = 1.0  # the sd between chains, in nats
KEPT_SHARE = 0.5  # of the particles, in effective number, at each rise in temperature
FORGOTTEN = 0.15  # the correlation with where they were, below which particles have moved enough
MOST_MOVES, WALK_EVERY = 40, 4
MOST_UNKNOWNS = 2000  # a move takes time as their cube


def fit_smc(
    design: Design,
    rng: np.random.Generator,
    progress: bool,
    *,
    draws: int = 2000,
    chains: int = 4,
    cores: int | None = None,
) -> Fit:
    if design.size > MOST_UNKNOWNS:
        raise InputError(f"{design.size:,} unknowns is past SMC's limit of {MOST_UNKNOWNS:,}. Use method='nuts'.")
    tempering = _Tempering(design)
    results = run_chains(
        lambda number, own, stopped: tempering.chain(draws, own, stopped, progress and number == chains - 1),
        chains,
        cores,
        rng,
    )
    effects, evidence = map(np.array, zip(*results, strict=True))
    effects = relabel(design, effects)
    kept, check = correct(design, effects, rng)
    effects = effects if kept is None else np.take_along_axis(effects, kept[..., None], axis=1)
    dataset = posterior.as_dataset(design, effects)
    problems = posterior.mixing_problem(posterior.mixing(posterior.population(design, dataset)))
    if evidence.std() > LARGEST_EVIDENCE_SPREAD:
        problems.append(f"The chains' log evidences differ by {np.ptp(evidence):.1f}. Draw more, or use method='nuts'.")
    exact = check["log_ratio"] if check and len(design.trials.subjects) == 1 else 0.0
    details = {
        "log_evidence": float(logsumexp(evidence) - np.log(chains) + exact),
        "log_evidence_se": float(evidence.std(ddof=min(1, chains - 1)) / np.sqrt(chains)),
    }
    groups = {"posterior": dataset, "sample_stats": xr.Dataset({"log_marginal_likelihood": ("chain", evidence)})}
    return Fit.of(design, "smc", groups, problems, details | ({"grid_check": check} if check else {}))


class _Tempering:
    """Particles are the columns of x. Each carries its log prior and its log-likelihood."""

    def __init__(self, design: Design) -> None:
        self.design, self.objective = design, Objective(design)
        self.coordinates = Coordinates.without_fit(self.objective)
        self.prior = Density(self.objective, self.coordinates, prior_only=True)

    def _assess(self, x: np.ndarray) -> np.ndarray:
        design, (prior, effects) = self.design, self.prior.at_each(x.T)
        if design.paths:  # the model's totals would integrate them out
            likelihood = np.array([self.objective.by_slot(each)[0].sum() for each in effects])
        else:
            likelihood = design.model.total_log_likelihoods(design.trials, design.draws(effects))
        both = np.array([prior, likelihood])
        return np.where(np.isfinite(both), both, -np.inf)

    @np.errstate(all="ignore")
    def chain(
        self, count: int, rng: np.random.Generator, stopped: threading.Event, progress: bool
    ) -> tuple[np.ndarray, float]:
        """Draws of the effects, and the log evidence."""
        x = np.transpose([self.coordinates.position(self.objective, e) for e in self.design.draw_prior(count, rng)])
        carried, power, evidence, ancestors = self._assess(x), 0.0, 0.0, np.empty(count, np.int64)
        if not np.isfinite(carried.sum(axis=0)).any():
            raise InputError(
                f"{self.design.model.name} gives {self.design.trials.source} no probability. "
                "Check the fixed values and priors."
            )

        def target(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            both = self._assess(points)
            return both[0] + power * both[1], both

        for _ in track(itertools.count(), "Tempering", progress):
            if power == 1:
                break
            rise = _rise(carried[1], 1 - power)
            power = 1.0 if rise == 1 - power else power + rise
            evidence += logsumexp(rise * carried[1]) - np.log(count)
            systematic(softmax(rise * carried[1]), rng.random(), ancestors)
            start, carried = x[:, ancestors], carried[:, ancestors]
            moving = moves(target, start, carried[0] + power * carried[1], carried, rng, WALK_EVERY)
            for _ in range(MOST_MOVES):
                x, carried, _ = next(moving)
                if stopped.is_set():
                    raise KeyboardInterrupt
                if not _correlations(start, x).max() > max(FORGOTTEN, 3 / np.sqrt(count)):
                    break
        return self.prior.at_each(x.T)[1][rng.permutation(count)], evidence


def _rise(log_likelihood: np.ndarray, most: float) -> float:
    """The largest rise in the likelihood's power that keeps enough of the particles that are possible at all."""
    possible = log_likelihood[np.isfinite(log_likelihood)]
    below, low, high = possible - possible.max(), -700.0, np.log(most)

    def enough(log_rise: float) -> bool:
        weights = np.exp(np.exp(log_rise) * below)
        return weights.sum() ** 2 >= KEPT_SHARE * len(weights) * (weights @ weights)

    if enough(high):
        return most
    while high - low > 0.01:
        low, high = ((low + high) / 2, high) if enough((low + high) / 2) else (low, (low + high) / 2)
    return float(np.exp(low))


def _correlations(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return ((before - before.mean(axis=1, keepdims=True)) * after).mean(axis=1) / before.std(axis=1) / after.std(axis=1)
