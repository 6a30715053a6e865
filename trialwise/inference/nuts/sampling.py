"""The chains of one fit, carried from each attempt to the next.

A repair goes on from where each chain stopped. To start afresh would lose any mode that the next run did not find.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from trialwise.cores import run_chains
from trialwise.inference.chains import Chain, Run, thinned
from trialwise.inference.density.compiled import Density
from trialwise.inference.density.laplace import Laplace
from trialwise.inference.density.peaks import (
    DRAWS_A_STRETCH,
    STRETCHES,
    Peak,
    find_peaks,
    group_chains,
    lost,
    population_effects,
    stretches,
    unvisited,
)
from trialwise.inference.nuts import nutpie_run
from trialwise.inference.nuts.attempts import Attempt
from trialwise.inference.nuts.jumping import MOST_TUNING, JumpingSampler
from trialwise.inference.nuts.peak_jumps import PeakJumps
from trialwise.inference.nuts.proposals import FreshPoints, OtherModes
from trialwise.inference.nuts.subject_jumps import Jumps
from trialwise.inference.nuts.subject_modes import Modes, Subjects, only_subjects_vary
from trialwise.inference.objective import Objective
from trialwise.progress import showing
from trialwise.results.relabelling import relabel, relabel_within

# Of a jump from a lesser peak to the main one. Below it, chains would seldom enter that peak whatever its mass.
SMALLEST_JUMP_CHANCE = 0.02
NEGLIGIBLE = 0.02  # a share of the draws
RIVAL_WITHIN = 6.0  # nats of a subject's best mode
PRECISION_POINTS = 16
SHORT_TRAJECTORIES = 0.75  # of the usual duration, where fresh points do most of the work


class Sampling:
    def __init__(
        self, objective: Objective, count: int, cores: int | None, rng: np.random.Generator, progress: bool
    ) -> None:
        self.objective, self.design = objective, objective.design
        self.count, self.cores, self.rng, self.progress = count, cores, rng, progress
        self.laplace = Laplace(objective)
        self.peaks = find_peaks(self.laplace, rng)
        self.chains: list[Chain] = []
        self.effects = np.empty((count, 0, self.design.size))  # the chains' draws, with their states labelled alike
        self.has_labels = False
        self.sampled = objective  # in the precision of the present attempt
        self.expected_length = 0  # of a chain, as far as can be told, for the progress bar
        self._modes: Modes | None = None
        self._fresh_points: FreshPoints | None = None
        self._fresh_points_may_serve = True
        self._subjects_jump = False
        self._groups: list[list[int]] = []  # of chains that share a mode
        self._unvisited: list[Peak] = []
        self._stretches: list[np.ndarray] = []  # of the chains of earlier attempts
        self._peak_jumps: PeakJumps | None = None  # once the chains jump between several peaks

    @property
    def has_rival_peaks(self) -> bool:
        """Whether there are modes that the chains have no way to move between."""
        return self._peak_jumps is None and len(self._groups) + len(self._unvisited) > 1

    @functools.cached_property
    def has_rival_subject_modes(self) -> bool:
        """Asked once, since the search is expensive and needs only a rough idea of the population."""
        return self.subject_modes().any_rival(RIVAL_WITHIN)

    def statistics(self) -> dict[str, np.ndarray]:
        return {name: np.array([each.statistics[name] for each in self.chains]) for name in self.chains[0].statistics}

    def run(self, attempt: Attempt) -> Generator[None]:
        """Sample, and pause at each of the attempt's looks with the draws so far in `effects`."""
        # The peaks that chains jump between stay as they are, so that none is lost for having been little visited.
        if self.chains and self._peak_jumps is None:
            self._learn_from_draws(attempt)
        self._subjects_jump = attempt.subject_jumps
        starts = [each.effects[-1].copy() for each in self.chains]
        self.sampled = self.objective
        if not attempt.double_precision:
            self.sampled = self._for_sampling(np.concatenate([peak.draws for peak in self.peaks]))
        with nutpie_run.spare_cores(self.sampled, self.peaks[0].coordinates.centre, self.count, self.cores) as shared:
            if attempt.with_jumps:
                # Jumps between peaks are asked about later, when those cores are gone.
                sampler = self._jumping_sampler(attempt, self.sampled if attempt.peak_jumps else shared)
                tune = min(attempt.tune, MOST_TUNING)
                yield from self._extend(attempt, tune, lambda number, run: sampler.chain(starts[number], run))
            else:
                yield from self._run_nuts(attempt, starts, shared)

    def _learn_from_draws(self, following: Attempt) -> None:
        """Take the peaks from the draws, note where the chains have stayed, and give the chains the common labels."""
        groups = self._groups if following.peak_jumps else [list(range(self.count))]
        flat = (self.effects[group].reshape(-1, self.design.size) for group in groups)
        self.peaks = [Peak.around(self.laplace, draws) for draws in flat] + self._unvisited
        # A chain that was given up early may still have been on its way in, which is no mode.
        if self.effects.shape[1] >= STRETCHES * DRAWS_A_STRETCH:
            stayed = stretches(self.effects)
            # The jumps begin where the chains end. If they never return, it had little mass, however long NUTS stayed.
            if following.subject_jumps and not self._subjects_jump:
                population = population_effects(self.design)
                ends = self.effects[:, -self.effects.shape[1] // STRETCHES :, population]
                stayed = [stayed[index] for index in lost(ends, np.median(stayed, axis=1)[:, population])]
            self._stretches += stayed
        self.chains = [Chain(own, each.statistics) for own, each in zip(self.effects, self.chains, strict=True)]

    def _for_sampling(self, draws: np.ndarray) -> Objective:
        return self.objective.for_sampling(thinned(draws, PRECISION_POINTS))

    def imprecise(self) -> bool:
        """Whether the chains have gone where the precision that they sample in fails its check."""
        if self.sampled is self.objective:
            return False
        return self._for_sampling(self.effects.reshape(-1, self.design.size)) is self.objective

    def subject_modes(self) -> Modes:
        """Found once for each set of draws, since the search is expensive."""
        if self._modes is None:
            self._modes = Modes(self.objective, self.effects.reshape(-1, self.design.size), self.rng, self.sampled)
        return self._modes

    def fresh_points(self) -> FreshPoints | None:
        """For the subjects to jump to, unless they have once proved inefficient."""
        # Between the ways to match a subject's states, a jump that keeps the place crosses far more often.
        if self.has_labels and self.has_rival_subject_modes:
            return None
        if self._fresh_points is None and self._fresh_points_may_serve:
            fresh = FreshPoints(self.subject_modes(), Subjects(self.sampled), self.rng)
            self._fresh_points_may_serve = fresh.are_efficient
            self._fresh_points = fresh if fresh.are_efficient else None
        return self._fresh_points

    def _jumping_sampler(self, attempt: Attempt, objective: Objective) -> JumpingSampler:
        peak_jumps = PeakJumps(objective, self.peaks if attempt.peak_jumps else self.peaks[:1])
        self._peak_jumps = peak_jumps if attempt.peak_jumps else None
        if not attempt.subject_jumps:
            return JumpingSampler(peak_jumps, None)
        proposals = self.fresh_points() or OtherModes(self.subject_modes())
        shortening = SHORT_TRAJECTORIES if self._fresh_points and only_subjects_vary(self.design) else 1.0
        return JumpingSampler(peak_jumps, Jumps(Subjects(self.sampled), proposals), attempt.lengthening * shortening)

    def _run_nuts(self, attempt: Attempt, starts: list[np.ndarray], objective: Objective) -> Generator[None]:
        densities = [Density(objective, peak.coordinates) for peak in self.peaks]

        def chain(number: int, run: Run) -> Generator[Chain]:
            peak = number % len(self.peaks)
            if starts:
                position = self.peaks[peak].coordinates.position(self.objective, starts[number])
            else:
                position = nutpie_run.dispersed_position(densities[peak], run.rng)
            return nutpie_run.sample(densities[peak], position, run)

        yield from self._extend(attempt, attempt.tune, chain)

    def _extend(self, attempt: Attempt, tune: int, sample: Callable[[int, Run], Generator[Chain]]) -> Generator[None]:
        """Bring every chain to each length in turn: a kept one by adding to it, any other by running it anew."""
        kept = {number: self.chains[number] for number in attempt.kept_chains}
        held = [len(kept[number].effects) if number in kept else 0 for number in range(self.count)]
        lengths = [each for each in attempt.looks(self.count) if each >= max(held)]
        stopped = threading.Event()
        description = "Sampling with jumps" if attempt.with_jumps else "Sampling"
        with showing(None, description, self.progress) as bar, contextlib.ExitStack() as running:
            streams = []
            for number, rng in enumerate(self.rng.spawn(self.count)):
                lacking = [each - held[number] for each in lengths if each > held[number]]
                run = Run(lacking, tune, attempt.target_accept, attempt.max_tree_depth, rng, stopped, bar.advance)
                streams.append(running.enter_context(contextlib.closing(sample(number, run))))

            def chain(length: int, number: int) -> Chain:
                if length == held[number]:
                    return kept[number]
                fresh = next(streams[number])
                return kept[number].followed_by(fresh) if number in kept else fresh

            for length in lengths:
                expected = min(max(length, self.expected_length), attempt.draws)
                bar.total = sum(tune + expected - each for each in held if expected > each)
                self.chains, self.effects = [], self.effects[:, :0].copy()
                self.chains = run_chains(functools.partial(chain, length), self.count, self.cores, stopped)
                self._take_stock()
                yield

    def _take_stock(self) -> None:
        """Label the draws alike, and see which modes they are in."""
        self._modes = self._fresh_points = None
        if self._peak_jumps is not None:
            drawn = np.concatenate([each.effects for each in self.chains])
            labelled = relabel_within(self.design, drawn, self.statistics()["peak"].ravel())
            self.effects = labelled.reshape(self.count, -1, self.design.size)
            return
        centres = [peak.coordinates.centre for peak in self.peaks]
        landmarks = np.array([*centres, *(np.median(each, axis=0) for each in self._stretches)])
        # These go through the same relabelling as the draws, to be comparable with them.
        found = np.concatenate([landmarks, *(each.effects for each in self.chains)])
        shape = self.count, -1, self.design.size
        drawn = found[len(landmarks) :].reshape(shape)  # shared with the chains, to hold the draws only once
        self.chains = [Chain(own, each.statistics) for own, each in zip(drawn, self.chains, strict=True)]
        labelled = relabel(self.design, found)
        self.has_labels = labelled is not found
        self.effects = labelled[len(landmarks) :].reshape(shape)

        population = population_effects(self.design)
        watched = self.effects[..., population]
        at_peaks, at_stretches = np.split(labelled[: len(landmarks), population], [len(centres)])
        self._groups = group_chains(watched)
        self._unvisited = [self.peaks[index] for index in unvisited(watched, self._groups, at_peaks)]
        left_behind = [self._stretches[index] for index in lost(watched, at_stretches)]
        if left_behind:
            groups = group_chains(np.array(left_behind)[..., population])
            together = (np.concatenate([left_behind[index] for index in group]) for group in groups)
            self._unvisited += [Peak.around(self.laplace, draws) for draws in together]

    def _peak_shares(self) -> np.ndarray:
        peak = self.statistics()["peak"].ravel()
        return np.bincount(peak, minlength=len(self.peaks)) / len(peak)

    def peak_details(self) -> dict[str, Any]:
        return {} if self._peak_jumps is None else {"peak_shares": self._peak_shares().tolist()}

    def peak_problem(self) -> list[str]:
        if not (self.has_rival_peaks or self._jumps_fall_short()):
            return []
        return [
            "The posterior has rival modes whose weights could not be told, so the intervals may leave one out. "
            "Fix a parameter or narrow its prior to choose between them, or simplify the model."
        ]

    def _jumps_fall_short(self) -> bool:
        if self._peak_jumps is None:
            return False
        shares = self._peak_shares()
        main = int(shares.argmax())
        others = (each for each in range(len(shares)) if each != main)
        if any(self._peak_jumps.chance_of_jump(each, main) < SMALLEST_JUMP_CHANCE for each in others):
            return True
        return 1 - shares[main] > NEGLIGIBLE and self._share_under_other_labels() > NEGLIGIBLE

    def _share_under_other_labels(self) -> float:
        """Of draws that are not labelled as most in their peak. A peak that is visited under two counts double."""
        peak = self.statistics()["peak"].ravel()
        centres = [self.design.blocks[name].span.start for name in self.design.parameters]
        drawn = np.concatenate([each.effects[:, centres] for each in self.chains])
        moved = drawn != self.effects[..., centres].reshape(drawn.shape)
        usual = sum(np.unique(moved[peak == each], axis=0, return_counts=True)[1].max() for each in np.unique(peak))
        return 1 - usual / len(peak)
