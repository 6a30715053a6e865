"""An attempt at sampling, what came of it, when to end it, and the choice of the next."""

import math
from dataclasses import dataclass, replace

from trialwise.results.posterior import SMALLEST_ESS

MOST_GROWTH = 4  # repairs take at most this many times the draws first asked for
MOST_GROWTH_WITH_JUMPS = 12
LEAST_REPAIR_TUNE, MOST_REPAIR_TUNE = 150, 1600
MAX_TREE_DEPTH, DEEPEST_TREE = 10, 12
MOST_SATURATED = 0.01  # the share of trajectories that may be cut short at the largest tree depth
FEW_DIVERGENCES = 0.0025  # a share of the draws
NEARLY_MIXED = 1.04  # R-hat
AIMED_ESS = 1000
STUCK_BELOW = 0.1  # effective draws a draw; slower than this, subjects are likely caught in modes of their own
MOST_GRADIENTS_A_DRAW = 11  # what a draw with jumps costs, which is then as good as two of NUTS
LEAST_JUMPS_TUNE = 30
LONG_TRAJECTORIES = 7.0  # times the usual duration; on real mice, the most effective draws a gradient

# In draws of all chains. The early looks can only end an attempt that is failing.
EARLY_LOOKS, FEWEST_DRAWS = (200, 400), 1000
SHORTEST_CHAIN = 50  # that is judged
LOOK_GROWTH = 1.2
# Among several looks, one may overestimate the effective sample size by luck.
ESS_TO_STOP = 1.25 * SMALLEST_ESS
DRAWS_TO_TELL_MODES = 500  # of a chain; before that, slow chains pass for chains in different modes


@dataclass(frozen=True)
class Attempt:
    draws: int  # that each chain ends with, at most
    tune: int
    target_accept: float
    max_tree_depth: int = MAX_TREE_DEPTH
    stops_early: bool = False  # once the draws are good enough, or plainly will not be
    fewest_draws: int = 0  # of each chain, before it is first judged
    double_precision: bool = False  # whether or not single precision passes its check
    subject_jumps: bool = False
    peak_jumps: bool = False
    renewed_jumps: bool = False  # the subjects' jumps come from draws that were themselves made with jumps
    lengthening: float = 1.0  # of the trajectories that alternate with jumps
    kept_chains: tuple[int, ...] = ()  # these keep their draws, and add what they lack

    @property
    def with_jumps(self) -> bool:
        return self.subject_jumps or self.peak_jumps

    def looks(self, chains: int) -> list[int]:
        """The lengths at which the chains are judged. They are fixed in advance, so a seed gives the same draws."""
        if not self.stops_early:
            return [self.draws]
        lengths = sorted({max(math.ceil(each / chains), SHORTEST_CHAIN) for each in (*EARLY_LOOKS, FEWEST_DRAWS)})
        while lengths[-1] < self.draws:
            lengths.append(math.ceil(lengths[-1] * LOOK_GROWTH))
        return [*(each for each in lengths if self.fewest_draws <= each < self.draws), self.draws]


@dataclass(frozen=True)
class Outcome:
    draws: int  # of each chain
    divergences: tuple[int, ...]  # of each chain
    saturated: float = 0.0  # the share of trajectories cut short
    largest_r_hat: float = 1.0
    smallest_ess: float = math.inf
    unmixed: bool = False  # whether some row of the summary misses a limit
    rival_peaks: bool = False  # modes of the posterior that no chain moved between
    rival_subject_modes: bool = False  # the same within some subject
    subjects_have_states: bool = False  # that are interchangeable, and may be matched in several ways
    imprecise: bool = False  # the chains went where single precision fails its check
    expensive: bool = False  # the subjects' jumps would finish sooner, though they start from nothing

    @property
    def total_draws(self) -> int:
        return self.draws * len(self.divergences)

    @property
    def faulty_trajectories(self) -> bool:
        return any(self.divergences) or self.saturated > MOST_SATURATED or self.imprecise

    @property
    def few_divergences(self) -> bool:
        """So few that the chains which had none are kept. An early look counts against the draws still to come."""
        return sum(self.divergences) <= FEW_DIVERGENCES * max(self.total_draws, FEWEST_DRAWS)

    @property
    def calls_for_jumps(self) -> bool:
        """Of the subjects, however well the chains have mixed."""
        return self.expensive or self.rival_subject_modes

    @property
    def sound(self) -> bool:
        return not (self.faulty_trajectories or self.unmixed or self.rival_peaks or self.calls_for_jumps)

    @property
    def stuck(self) -> bool:
        return self.unmixed and self.smallest_ess < STUCK_BELOW * self.total_draws


@dataclass(frozen=True)
class Limits:
    asked_draws: int
    storable_draws: int
    subjects_can_jump: bool
    has_ridges: bool = False  # whether several parameters vary by session, so that their sds can trade off
    is_large_cohort: bool = False  # whether a gradient is expensive, and subjects' jumps would move every offset


def long_enough(outcome: Outcome) -> bool:
    """Whether more draws would mend nothing."""
    mixed = not (outcome.unmixed or outcome.rival_peaks) and outcome.smallest_ess >= ESS_TO_STOP
    return mixed and outcome.total_draws >= FEWEST_DRAWS


def needs_peak_jumps(attempt: Attempt, outcome: Outcome) -> bool:
    """Chains that match subjects' states differently pass for chains in rival peaks, until those subjects can jump."""
    awaits_subjects = outcome.rival_subject_modes or (outcome.stuck and not attempt.renewed_jumps)
    return outcome.rival_peaks and not (outcome.subjects_have_states and awaits_subjects)


def failing(attempt: Attempt, outcome: Outcome, limits: Limits) -> bool:
    """Whether a repair is called for that more of the same draws cannot stand in for."""
    if needs_peak_jumps(attempt, outcome):
        return outcome.draws >= DRAWS_TO_TELL_MODES
    needs_jumps = limits.subjects_can_jump and not attempt.subject_jumps
    # Jumps that were made from a short run may lack a mode that they have since led to.
    needs_renewing = attempt.subject_jumps and not attempt.renewed_jumps and outcome.total_draws >= FEWEST_DRAWS
    # To run one chain again at the end costs less than to carry all on with smaller steps.
    faulty = outcome.imprecise or outcome.saturated > MOST_SATURATED or not outcome.few_divergences
    return faulty or outcome.calls_for_jumps or (outcome.stuck and (needs_jumps or needs_renewing))


def slower_than_jumps(attempt: Attempt, outcome: Outcome, gradients_a_draw: float, limits: Limits) -> bool:
    """Whether NUTS is worth giving up at an early look, if fresh points suit the subjects."""
    is_early = attempt.stops_early and not attempt.with_jumps and outcome.total_draws < FEWEST_DRAWS
    return limits.is_large_cohort and is_early and not outcome.rival_peaks and gradients_a_draw > MOST_GRADIENTS_A_DRAW


def repairs_spent(last: Attempt, outcome: Outcome) -> float:
    """A run that was given up early cost little, and may have shown only one of its faults."""
    return 0.5 if last.stops_early and outcome.draws < DRAWS_TO_TELL_MODES else 1.0


def next_attempt(last: Attempt, outcome: Outcome, limits: Limits) -> Attempt | None:
    """The attempt that answers each fault of the last, or None where it had none."""
    if outcome.sound:
        return None
    starts_jumping = outcome.calls_for_jumps or (limits.subjects_can_jump and outcome.stuck and not last.subject_jumps)
    new_jumps = starts_jumping or (outcome.stuck and last.subject_jumps and not last.renewed_jumps)
    # Jumps reach what a trajectory cannot, so a rare divergence before them is no reason for small steps.
    diverged = any(outcome.divergences) and not (new_jumps and outcome.few_divergences)
    saturated = outcome.saturated > MOST_SATURATED
    following = replace(
        last,
        target_accept=1 - (1 - last.target_accept) / 4 if diverged else last.target_accept,
        max_tree_depth=DEEPEST_TREE if saturated else last.max_tree_depth,
        # An overflow shows as a divergence that small steps do not cure.
        double_precision=last.double_precision or outcome.imprecise or (diverged and last.target_accept > 0.9),
        subject_jumps=last.subject_jumps or starts_jumping,
        fewest_draws=0,
        renewed_jumps=last.subject_jumps,
        peak_jumps=last.peak_jumps or needs_peak_jumps(last, outcome),
    )
    if limits.has_ridges and following.subject_jumps:
        # Thousands of offsets turn a trajectory back long before the population has crossed such a ridge.
        following = replace(following, lengthening=LONG_TRAJECTORIES)
    same_sampler = (following.subject_jumps, following.peak_jumps) == (last.subject_jumps, last.peak_jumps)

    draws = last.draws
    if last.stops_early:
        draws = max(draws, _most_draws(following, limits))
    # How slowly one sampler mixed says little about another, and nothing where its chains were in different modes.
    elif outcome.unmixed and not outcome.rival_peaks:
        growth = min(max(AIMED_ESS / outcome.smallest_ess, 1.5), MOST_GROWTH) if same_sampler else 2
        growth = 1 if following.lengthening > last.lengthening else growth
        draws = min(int(last.draws * growth), _most_draws(last, limits))

    nearly_mixed = not outcome.unmixed or (outcome.largest_r_hat < NEARLY_MIXED and draws > outcome.draws)
    if same_sampler and outcome.few_divergences and nearly_mixed and not (saturated or outcome.imprecise):
        sound = tuple(chain for chain, count in enumerate(outcome.divergences) if not count)
        # Draws can pass a look and fall short once they are reweighted, so the same ones must not be judged again.
        fewest = 2 * outcome.draws if outcome.unmixed and not diverged else 0
        return replace(following, draws=draws, fewest_draws=fewest, kept_chains=sound)
    if following.subject_jumps and not (diverged or following.peak_jumps):
        # They have only a step size to learn.
        return replace(following, draws=draws, tune=max(last.tune // 2, LEAST_JUMPS_TUNE), kept_chains=())
    least_tune = LEAST_REPAIR_TUNE if last.stops_early else 0
    tune = max(last.tune, least_tune, min(2 * last.tune, MOST_REPAIR_TUNE))
    return replace(following, draws=draws, tune=tune, kept_chains=())


def _most_draws(attempt: Attempt, limits: Limits) -> int:
    growth = MOST_GROWTH_WITH_JUMPS if attempt.with_jumps else MOST_GROWTH
    return min(limits.asked_draws * growth, limits.storable_draws)
