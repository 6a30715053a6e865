"""An attempt at sampling, what came of it, and the choice of the next."""

from dataclasses import dataclass, replace

MOST_GROWTH = 4  # repairs take at most this many times the draws first asked for
MOST_GROWTH_WITH_JUMPS = 12
MOST_REPAIR_TUNE = 1600
MAX_TREE_DEPTH, DEEPEST_TREE = 10, 12
MOST_SATURATED = 0.01  # the share of trajectories that may be cut short at the largest tree depth
FEW_DIVERGENCES = 0.0025  # a share of the draws; with no more than this, the chains that had none are kept
NEARLY_MIXED = 1.04  # R-hat
AIMED_ESS = 1000
STUCK_BELOW = 0.1  # effective draws a draw; slower than this, subjects are likely caught in modes of their own
LONG_TRAJECTORIES = 7.0  # times the usual duration; on real mice, the most effective draws a gradient


@dataclass(frozen=True)
class Attempt:
    draws: int  # that each chain ends with
    tune: int
    target_accept: float
    max_tree_depth: int = MAX_TREE_DEPTH
    subject_jumps: bool = False
    peak_jumps: bool = False
    lengthening: float = 1.0  # of the trajectories that alternate with jumps
    kept_chains: tuple[int, ...] = ()  # these keep their draws, and add what they lack

    @property
    def with_jumps(self) -> bool:
        return self.subject_jumps or self.peak_jumps


@dataclass(frozen=True)
class Outcome:
    divergences: tuple[int, ...]  # of each chain
    saturated: float = 0.0  # the share of trajectories cut short
    largest_r_hat: float = 1.0
    unmixed_ess: float | None = None  # the smallest among the rows of the summary that miss a limit, if any does
    rival_peaks: bool = False  # modes of the posterior that no chain moved between
    rival_subject_modes: bool = False  # the same within some subject


@dataclass(frozen=True)
class Limits:
    asked_draws: int
    storable_draws: int
    subjects_can_jump: bool
    has_ridges: bool = False  # whether several parameters vary by session, so that their sds can trade off


def next_attempt(last: Attempt, outcome: Outcome, limits: Limits) -> Attempt | None:
    """The attempt that answers each fault of the last, or None where it had none."""
    diverged = any(outcome.divergences)
    saturated = outcome.saturated > MOST_SATURATED
    unmixed = outcome.unmixed_ess is not None
    if not (diverged or saturated or unmixed or outcome.rival_peaks or outcome.rival_subject_modes):
        return None

    following = replace(
        last,
        target_accept=1 - (1 - last.target_accept) / 4 if diverged else last.target_accept,
        max_tree_depth=DEEPEST_TREE if saturated else last.max_tree_depth,
        subject_jumps=last.subject_jumps or (limits.subjects_can_jump and _subjects_are_stuck(last, outcome)),
        peak_jumps=last.peak_jumps or outcome.rival_peaks,
    )
    if limits.has_ridges and following.subject_jumps:
        # Thousands of offsets turn a trajectory back long before the population has crossed such a ridge.
        following = replace(following, lengthening=LONG_TRAJECTORIES)
    same_sampler = (following.subject_jumps, following.peak_jumps) == (last.subject_jumps, last.peak_jumps)
    draws = last.draws
    # How slowly one sampler mixed says little about another, and nothing where its chains were in different modes.
    if outcome.unmixed_ess is not None and not outcome.rival_peaks:
        growth = min(max(AIMED_ESS / outcome.unmixed_ess, 1.5), MOST_GROWTH) if same_sampler else 2
        growth = 1 if following.lengthening > last.lengthening else growth
        most = limits.asked_draws * (MOST_GROWTH_WITH_JUMPS if last.with_jumps else MOST_GROWTH)
        draws = min(int(last.draws * growth), most, limits.storable_draws)

    few_divergences = sum(outcome.divergences) <= FEW_DIVERGENCES * last.draws * len(outcome.divergences)
    nearly_mixed = not unmixed or (outcome.largest_r_hat < NEARLY_MIXED and draws > last.draws)
    if same_sampler and few_divergences and nearly_mixed and not saturated:
        sound = tuple(chain for chain, count in enumerate(outcome.divergences) if not count)
        return replace(following, draws=draws, kept_chains=sound)
    tune = max(last.tune, min(2 * last.tune, MOST_REPAIR_TUNE))
    return replace(following, draws=draws, tune=tune, kept_chains=())


def _subjects_are_stuck(last: Attempt, outcome: Outcome) -> bool:
    total = last.draws * len(outcome.divergences)
    slow = outcome.unmixed_ess is not None and outcome.unmixed_ess < STUCK_BELOW * total
    return slow or outcome.rival_subject_modes
