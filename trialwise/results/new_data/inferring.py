"""New offsets inferred trial by trial, so that each trial is predicted before it is learned from."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import log_softmax, logsumexp

from trialwise.data import Trials
from trialwise.data.groups import earlier_in_group, summing
from trialwise.parameters.extended import ExtendedDesign
from trialwise.results.new_data import predictions
from trialwise.results.new_data.chains import IMPOSSIBLE, Chains
from trialwise.results.new_data.prior import FittedPrior
from trialwise.results.pointwise import effective_size

DRAWS = 1000
FIRST_STAGE = 16  # trials
LEAST_GROWTH, MOST_GROWTH = 1.01, 1.7  # of a subject's trials, from one stage to the next
MOST_LENGTHENING = 3  # of a stage against the last, since what is predicted past its end is lost work
EFFECTIVE_TO_PREDICT = DRAWS / 5
MOST_POWERS = 40
EFFECTIVE_AT_A_POWER = 0.75 * EFFECTIVE_TO_PREDICT  # so that one power takes in most stages
# How many times over the chains are to be renewed, and the most sweeps for that.
BETWEEN_POWERS, BETWEEN_STAGES, AT_THE_END = (0.5, 2), (0.75, 3), (12.0, 120)
FEWEST_RENEWALS, FEWEST_EFFECTIVE = 1.0, 50  # below these, a subject's draws are doubtful
ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Inferred:
    effects: np.ndarray  # (size, draws), given all of each subject's trials
    probabilities: np.ndarray  # (rows, arms), given the earlier ones
    log_score: np.ndarray
    doubtful: list[str]  # subjects


def infer(design: ExtendedDesign, fitted_effects: np.ndarray, is_new: np.ndarray, rng: np.random.Generator) -> Inferred:
    """`is_new` marks the rows that the fit has not seen. A subject with no new offset keeps the fit's draws."""
    trials = design.trials
    has_offsets = np.bincount(design.subject, design.is_new) > 0
    count = DRAWS if has_offsets.any() else min(DRAWS, len(fitted_effects))
    whole = Inferred(
        np.empty((design.size, count)), np.empty((len(trials), len(trials.arms))), np.empty(len(trials)), []
    )
    part_of_subject = np.where(has_offsets, np.cumsum(np.bincount(trials.subject) * has_offsets) // ROWS_AT_ONCE, -1)
    for number in np.unique(part_of_subject):
        rows = part_of_subject[trials.subject] == number
        own = design if rows.all() else ExtendedDesign(design.fitted, trials.select(rows))
        prior = FittedPrior(own, fitted_effects)
        part = _as_fitted(prior, count) if number < 0 else _in_stages(prior, is_new[rows], rng)
        whole.effects[part_of_subject[design.subject] == number] = part.effects
        whole.probabilities[rows] = part.probabilities
        whole.log_score[rows] = part.log_score
        whole.doubtful.extend(part.doubtful)
    return whole


def _as_fitted(prior: FittedPrior, count: int) -> Inferred:
    design = prior.design
    effects = prior.fitted_effects(prior.even_picks(count))
    given = design.model, design.trials, design.draws(effects.T)
    return Inferred(effects, predictions.arm_probabilities(*given), predictions.log_scores(*given), [])


def _in_stages(prior: FittedPrior, is_new: np.ndarray, rng: np.random.Generator) -> Inferred:
    """The chains predict a stage's trials, and only then move to the posterior that includes them.

    Where the likelihood takes a particle filter, its noise would stop the moves, so there is one stage and none.
    """
    design, trials = prior.design, prior.design.trials
    counted = design.scored & is_new
    earlier = earlier_in_group(trials, trials.subject, counted)
    can_move = not design.model.sampled_paths(trials)
    last = pd.Series(earlier).groupby(trials.subject).max().to_numpy()

    chains = Chains(prior, DRAWS, rng)
    probabilities, log_score = np.empty((len(trials), len(trials.arms))), np.empty(len(trials))

    def stage(start: np.ndarray, stop: np.ndarray) -> _Stage:
        rows = np.flatnonzero(earlier < stop[trials.subject])
        return _Stage(design, rows, counted[rows], current=(earlier >= start[trials.subject])[rows])

    start = np.zeros_like(last)
    stop = np.full_like(last, FIRST_STAGE) if can_move else last + 1
    while (start <= last).any():
        ahead = stage(start, stop)
        rows = ahead.rows[ahead.current]
        probabilities[rows], log_score[rows], effective = ahead.predict(chains.effects)
        if not can_move:
            is_doubtful = ahead.weigh(chains)
            break
        # A subject's stage ends early where few chains are left to predict by. The next predicts those rows anew.
        worn = rows[(effective < EFFECTIVE_TO_PREDICT) & (earlier[rows] > LEAST_GROWTH * start[trials.subject[rows]])]
        np.minimum.at(stop, trials.subject[worn], earlier[worn])
        is_doubtful = stage(start, stop).temper(chains, is_last=bool((stop > last).all()))
        length = np.minimum((MOST_GROWTH - 1) * stop, MOST_LENGTHENING * (stop - start)).astype(int)
        start = np.minimum(stop, last + 1)
        stop = start + np.maximum(length, FIRST_STAGE)
    return Inferred(chains.effects, probabilities, log_score, list(itertools.compress(trials.subjects, is_doubtful)))


@dataclass(frozen=True)
class _Stage:
    """Each subject's rows up to some trial. The `current` ones among them have not been learned from yet."""

    design: ExtendedDesign
    rows: np.ndarray
    counted: np.ndarray
    current: np.ndarray

    @functools.cached_property
    def _trials(self) -> Trials:
        return self.design.trials.select(self.rows)

    def _log_likelihood(self, effects: np.ndarray, powers: np.ndarray) -> np.ndarray:
        """By session, with each row's likelihood to its power."""
        design = self.design
        session = np.where(self.counted & (powers > 0), design.trials.session[self.rows], -1)
        total = np.zeros((design.trials.session.max() + 1, effects.shape[1]))
        for rows, values in design.model.pointwise(self._trials, design.draws(effects.T).on(self.rows)):
            total += summing(session[rows], len(total), powers[rows]) @ values
        return np.where(np.isnan(total), -np.inf, total)

    def temper(self, chains: Chains, is_last: bool) -> np.ndarray:
        """Bring in the current rows' likelihood by rising powers. Returns which subjects were poorly sampled."""
        subject = self.design.trials.subject[self.rows]
        remaining = np.ones(len(self.design.trials.subjects))
        for _ in range(MOST_POWERS):
            gain = self._log_likelihood(chains.effects, 1.0 * self.current)
            remaining -= chains.take_in(gain, remaining, EFFECTIVE_AT_A_POWER)[0]
            if not remaining.any():
                break
            powers = 1 - self.current * remaining[subject]
            chains.mix(functools.partial(self._log_likelihood, powers=powers), *BETWEEN_POWERS)
        whole = functools.partial(self._log_likelihood, powers=np.ones(len(self.rows)))
        renewals = chains.mix(whole, *(AT_THE_END if is_last else BETWEEN_STAGES))
        return (renewals < FEWEST_RENEWALS) | (remaining > 0)

    def weigh(self, chains: Chains) -> np.ndarray:
        """The same by importance sampling alone."""
        gain = self._log_likelihood(chains.effects, 1.0 * self.current)
        return chains.take_in(gain, np.ones(len(self.design.trials.subjects)), 0)[1] < FEWEST_EFFECTIVE

    def predict(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The current rows' probabilities, log scores and effective numbers of chains.

        For each row the chains are weighted by the current rows before it.
        """
        model, trials, current = self.design.model, self._trials, self.current
        draws = self.design.draws(effects.T).on(self.rows)
        values = predictions.log_likelihoods(model, trials, draws, current)
        evidence = np.fmax(values, IMPOSSIBLE) * self.counted[current, None]
        # Weights from several sessions, each with offsets of its own, would rest on a single chain.
        unit = (trials.session if (self.design.session >= 0).any() else trials.subject)[current]
        order = np.lexsort((trials.time[current], trials.session[current]))
        log_weights = np.zeros_like(values)
        for own in np.split(order, np.flatnonzero(np.diff(unit[order])) + 1):
            log_weights[own[1:]] = np.cumsum(evidence[own[:-1]], axis=0)
        log_weights = log_softmax(log_weights, axis=1)
        probabilities = predictions.arm_probabilities(model, trials, draws, np.exp(log_weights), current)
        return probabilities[current], logsumexp(log_weights + values, axis=1), effective_size(log_weights)
