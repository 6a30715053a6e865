"""Sequential Monte Carlo over the subjects' new offsets: many chains, which are resampled and moved in turn.

Each subject's chains tend to the posterior of a fit that it alone had joined. The fit's own draws stand for the
population, and a chain moves among them too.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from trialwise.data.groups import summing
from trialwise.results.new_data.prior import FittedPrior
from trialwise.results.new_data.proposal import FITTED, SESSION, SUBJECT, Blocks, Proposal
from trialwise.results.pointwise import effective_size

LONGEST_STEP, SHORTEST_STEP = 0.9, 0.05  # 1 would be a fresh draw from the proposal
WANTED_ACCEPTANCE = 0.35
PICKS_COUNT = 2  # the population's draw bears on a subject less than its own offsets do, and needs fewer renewals
IMPOSSIBLE = -1e9  # in place of the log of 0, so that weights stay numbers where every chain has it
type LogLikelihood = Callable[[np.ndarray], np.ndarray]  # from effects, (size, chains), to (sessions, chains)


class Chains:
    def __init__(self, prior: FittedPrior, count: int, rng: np.random.Generator) -> None:
        self._prior, self._rng = prior, rng
        self._design = design = prior.design
        subjects, sessions = len(design.trials.subjects), design.trials.session.max() + 1
        self._picks = prior.even_picks(count)
        self.effects = prior.draw(self._picks, rng)
        self._blocks = Blocks(design)
        self._subject_of_session = np.zeros(sessions, int)
        self._subject_of_session[design.trials.session] = design.trials.subject
        # For each tier: the unit that is accepted as one, of each effect and of each session.
        self._units = {
            SUBJECT: (design.subject, self._subject_of_session),
            SESSION: (design.session, np.arange(sessions)),
        }
        self._steps = {SUBJECT: np.full(subjects, LONGEST_STEP), SESSION: np.full(sessions, LONGEST_STEP)}
        self._by_session = np.zeros((sessions, count))  # the log-likelihood, while they mix

    def take_in(
        self, by_session: np.ndarray, most: np.ndarray, least_effective: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Resample each subject's chains by a power of this further likelihood, (sessions, chains), given in logs.

        The power is `most`, or as much less as keeps so many chains effective. Returns it, and their number.
        """
        gain = summing(self._subject_of_session, len(most)) @ np.fmax(by_session, IMPOSSIBLE)
        power = most.copy()
        while (is_uneven := (effective := effective_size(power[:, None] * gain)) < least_effective).any():
            power[is_uneven] *= 0.7
        places = (np.arange(gain.shape[1]) + self._rng.random()) / gain.shape[1]
        shares = np.cumsum(softmax(power[:, None] * gain, axis=1), axis=1)
        kept = np.array([np.searchsorted(each[:-1], places) for each in shares])
        self._picks = np.take_along_axis(self._picks, kept, axis=1)
        self.effects = np.take_along_axis(self.effects, kept[self._design.subject], axis=1)
        return power, effective

    def mix(self, log_likelihood: LogLikelihood, renewals: float, most_sweeps: int) -> np.ndarray:
        """Move until most subjects' effects have been renewed so many times over, and all half as often.

        Returns each subject's count.
        """
        self._by_session = log_likelihood(self.effects)
        renewed = np.zeros(self._design.size)
        for _ in range(most_sweeps):
            proposal = Proposal(self._blocks, self.effects, self._prior.sds(self._picks))
            for tier in self._blocks.new_tiers:
                in_tier = self._blocks.tier == tier
                renewed[in_tier] += self._move_offsets(tier, proposal, log_likelihood)[self._units[tier][0][in_tier]]
            in_tier = self._blocks.tier == FITTED
            renewed[in_tier] += PICKS_COUNT * self._move_picks(proposal, log_likelihood)[self._design.subject[in_tier]]
            least = np.full(len(self._picks), np.inf)
            np.minimum.at(least, self._design.subject, renewed)
            if np.median(least) >= renewals and least.min() >= renewals / 2:
                break
        return least

    def _move_offsets(self, tier: int, proposal: Proposal, log_likelihood: LogLikelihood) -> np.ndarray:
        """A Crank-Nicolson step, which leaves the proposal's Normal as it is. Returns how far it renewed each unit."""
        steps = self._steps[tier]
        step = (steps[self._units[tier][0]] * (self._blocks.tier == tier))[:, None]
        stretch = proposal.stretch(self._prior.sds(self._picks))
        before = proposal.standardised(self.effects, stretch)
        after = np.sqrt(1 - step**2) * before + step * self._rng.normal(size=before.shape)
        proposed = proposal.restored(after, stretch, self.effects, tier)
        acceptance = self._accept(tier, proposed, self._picks, (after**2 - before**2) / 2, log_likelihood).mean(axis=1)
        self._steps[tier] = np.clip(steps * np.exp(acceptance - WANTED_ACCEPTANCE), SHORTEST_STEP, LONGEST_STEP)
        return acceptance * (1 - np.sqrt(1 - steps**2))

    def _move_picks(self, proposal: Proposal, log_likelihood: LogLikelihood) -> np.ndarray:
        """To any of the fit's draws, with the standardised offsets kept. Returns the share of chains that moved."""
        picks = self._rng.integers(self._prior.count, size=self._picks.shape)
        before, after = (proposal.stretch(self._prior.sds(each)) for each in (self._picks, picks))
        standardised = proposal.standardised(self.effects, before)
        proposed = proposal.restored(standardised, after, self._prior.fitted_effects(picks), SUBJECT)
        accepted = self._accept(SUBJECT, proposed, picks, np.log(after / before), log_likelihood)
        self._picks = np.where(accepted, picks, self._picks)
        return accepted.mean(axis=1)

    def _accept(
        self, tier: int, effects: np.ndarray, picks: np.ndarray, correction: np.ndarray, target: LogLikelihood
    ) -> np.ndarray:
        """Metropolis's rule for each unit of the tier. `correction` is the proposal's log ratio, by effect."""
        of_effect, of_session = self._units[tier]
        units = len(self._steps[tier])
        by_session = target(effects)
        by_effect = self._prior.log_density(effects, picks) - self._prior.log_density(self.effects, self._picks)
        with np.errstate(invalid="ignore"):
            log_ratio = summing(of_session, units) @ (by_session - self._by_session)
        log_ratio += summing(of_effect, units) @ (by_effect + correction)
        accepted = log_ratio > -self._rng.standard_exponential(log_ratio.shape)
        self.effects = np.where(accepted[of_effect] & (of_effect >= 0)[:, None], effects, self.effects)
        self._by_session = np.where(accepted[of_session], by_session, self._by_session)
        return accepted
