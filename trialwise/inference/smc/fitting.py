"""Sequential Monte Carlo from the prior to the posterior by tempering, which also gives the log evidence.

The scheme is that of `pm.sample_smc`, which calls the likelihood once a particle. Here particles fill the lanes.
"""

import itertools
import threading

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from trialwise.cores import run_chains
from trialwise.errors import InputError
from trialwise.inference.chains import refuse_too_many
from trialwise.inference.density.compiled import Density
from trialwise.inference.density.laplace import Coordinates, Laplace
from trialwise.inference.density.peaks import covers, find_peaks, nearest, population_effects
from trialwise.inference.metropolis import moves
from trialwise.inference.objective import Objective
from trialwise.models.play.particles import systematic
from trialwise.parameters.design import Design
from trialwise.progress import track
from trialwise.results import posterior
from trialwise.results.correction import corrected
from trialwise.results.fit import Fit
from trialwise.results.relabelling import relabel, relabel_within

LARGEST_EVIDENCE_SPREAD = 1.0  # the sd between chains, in nats
KEPT_SHARE = 0.5  # of the particles, in effective number, at each rise in temperature
FORGOTTEN = 0.15  # the correlation with where they were, below which particles have moved enough
MOST_MOVES = 40
WALK_EVERY = 4  # moves; the others are independent proposals
SMALLEST_LOG_RISE = -700.0
RIVAL_WITHIN = 4.0  # nats of mass below the best peak; a peak with that much should hold some particles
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
    refuse_too_many(design.size, draws, chains)
    tempering = _Tempering(design)
    # Only independent populations can show each other wrong, so a single chain is made of two.
    sizes = [draws] * chains if chains > 1 else [draws // 2, draws - draws // 2]

    generators, stopped = rng.spawn(len(sizes)), threading.Event()

    def population(number: int) -> tuple[np.ndarray, float]:
        return tempering.chain(sizes[number], generators[number], stopped, progress and number == len(sizes) - 1)

    particles, log_evidences = zip(*run_chains(population, len(sizes), cores, stopped), strict=True)
    effects, problems = _labelled(tempering.objective, np.concatenate(particles), rng)
    effects, check = corrected(design, effects.reshape(chains, draws, design.size), rng)
    check.pop("kept", None)  # no statistic belongs to a single particle
    dataset = posterior.as_dataset(design, effects)
    problems += posterior.mixing_problem(posterior.mixing(posterior.population(design, dataset)))

    evidence = np.array(log_evidences)
    if evidence.std() > LARGEST_EVIDENCE_SPREAD:
        problems.append(f"The chains' log evidences differ by {np.ptp(evidence):.1f}. Draw more, or use method='nuts'.")
    pooled = logsumexp(evidence) - np.log(len(evidence))
    details = {
        "log_evidence": float(pooled + check.get("log_ratio", 0.0)),  # of the exact likelihood to the approximate
        "log_evidence_se": float(evidence.std(ddof=1) / np.sqrt(len(evidence))),
    }
    by_chain = evidence if chains > 1 else [pooled]
    groups = {"posterior": dataset, "sample_stats": xr.Dataset({"log_marginal_likelihood": ("chain", by_chain)})}
    return Fit.of(design, "smc", groups, problems, details | ({"grid_check": check} if check else {}))


def _labelled(objective: Objective, particles: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """The particles with their states labelled alike within each mode, and the problem if they lost a mode."""
    design = objective.design
    peaks = find_peaks(Laplace(objective), rng)
    rivals = np.array([peak.coordinates.centre for peak in peaks if peak.log_mass > peaks[0].log_mass - RIVAL_WITHIN])
    # The peaks go through the same relabelling as the draws, to be comparable with them.
    found = np.concatenate([rivals, particles])
    labelled = relabel(design, found)
    has_labels = labelled is not found
    rivals, effects = np.split(labelled, [len(rivals)])
    problems = _lost_peak_problem(design, effects, rivals)
    if has_labels and len(rivals) > 1:
        effects = relabel_within(design, effects, nearest(design, effects, rivals))
    return effects, problems


def _lost_peak_problem(design: Design, effects: np.ndarray, centres: np.ndarray) -> list[str]:
    """Tempering can pass a narrow mode by in every chain alike, which no comparison of chains would show."""
    population = population_effects(design)
    if all(covers(effects[:, population], centre) for centre in centres[:, population]):
        return []
    return ["A search found a mode of the posterior that the particles missed. Draw more, or use method='nuts'."]


class _Tempering:
    """Particles are the columns of x. Their `terms` are two rows: the log prior and the log-likelihood."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.objective = Objective(design)
        self.coordinates = Coordinates.without_fit(self.objective)
        self.prior = Density(self.objective, self.coordinates, prior_only=True)

    def _terms(self, x: np.ndarray) -> np.ndarray:
        design = self.design
        log_prior, effects = self.prior.at_each(x.T)
        if design.paths:  # the model's totals would integrate them out
            log_likelihood = np.array([self.objective.by_slot(each)[0].sum() for each in effects])
        else:
            log_likelihood = design.model.total_log_likelihoods(design.trials, design.draws(effects))
        terms = np.array([log_prior, log_likelihood])
        return np.where(np.isfinite(terms), terms, -np.inf)

    @np.errstate(all="ignore")
    def chain(
        self, count: int, rng: np.random.Generator, stopped: threading.Event, progress: bool
    ) -> tuple[np.ndarray, float]:
        """Draws of the effects, and the log evidence."""
        x = np.transpose([self.coordinates.position(self.objective, e) for e in self.design.draw_prior(count, rng)])
        terms = self._terms(x)
        if not np.isfinite(terms.sum(axis=0)).any():
            raise InputError(
                f"{self.design.model.name} gives {self.design.trials.source} no probability. "
                "Check the fixed values and priors."
            )
        power = log_evidence = 0.0
        ancestors = np.empty(count, np.int64)
        for _ in track(itertools.count(), "Tempering", progress):
            if power == 1:
                break
            _, log_likelihood = terms
            rise = _rise(log_likelihood, 1 - power)
            power = 1.0 if rise == 1 - power else power + rise
            log_evidence += logsumexp(rise * log_likelihood) - np.log(count)
            systematic(softmax(rise * log_likelihood), rng.random(), ancestors)
            x, terms = self._move(x[:, ancestors], terms[:, ancestors], power, rng, stopped)
        # Left in order, copies of one particle stay side by side, where the effective sample size sees them.
        _, effects = self.prior.at_each(x.T)
        return effects, log_evidence

    def _move(
        self, start: np.ndarray, terms: np.ndarray, power: float, rng: np.random.Generator, stopped: threading.Event
    ) -> tuple[np.ndarray, np.ndarray]:
        """Metropolis moves at this power of the likelihood, until the particles have forgotten their start."""

        def tempered(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            log_prior, log_likelihood = terms
            return log_prior + power * log_likelihood, terms

        by_chance = 3 / np.sqrt(start.shape[1])
        moving = moves(lambda x: tempered(self._terms(x)), start, *tempered(terms), rng, WALK_EVERY)
        for _ in range(MOST_MOVES):
            x, terms, _ = next(moving)
            if stopped.is_set():
                raise KeyboardInterrupt
            if not _correlations(start, x).max() > max(FORGOTTEN, by_chance):
                break
        return x, terms


def _rise(log_likelihood: np.ndarray, most: float) -> float:
    """The largest rise in the likelihood's power that keeps enough of the particles that are possible at all."""
    possible = log_likelihood[np.isfinite(log_likelihood)]
    relative = possible - possible.max()

    def keeps_enough(log_rise: float) -> bool:
        weights = np.exp(np.exp(log_rise) * relative)
        return weights.sum() ** 2 >= KEPT_SHARE * len(weights) * (weights @ weights)

    low, high = SMALLEST_LOG_RISE, np.log(most)
    if keeps_enough(high):
        return most
    while high - low > 0.01:
        middle = (low + high) / 2
        if keeps_enough(middle):
            low = middle
        else:
            high = middle
    return float(np.exp(low))


def _correlations(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    covariances = ((before - before.mean(axis=1, keepdims=True)) * after).mean(axis=1)
    return covariances / before.std(axis=1) / after.std(axis=1)
