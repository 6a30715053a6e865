"""Hamiltonian trajectories that alternate with jumps between modes: the posterior's own, and each subject's.

Data can often be explained in several ways: by other hidden states, or by forgetting in place of stickiness. NUTS
crosses between those once in hundreds of draws, or never. This sampler takes over from such a run.
"""

import itertools
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from trialwise.inference.chains import Chain, Run
from trialwise.inference.nuts.peak_jumps import PeakJumps
from trialwise.inference.nuts.subject_jumps import Jumps

DURATION = 2.6  # of a trajectory on average, in posterior sds
DIVERGENCE = 1000.0  # an error in the energy
MOST_TUNING = 200


class JumpingSampler:
    @np.errstate(all="ignore")
    def __init__(self, peak_jumps: PeakJumps, subject_jumps: Jumps | None, lengthening: float = 1.0) -> None:
        self.lengthening = lengthening
        self.peak_jumps = peak_jumps
        self.subject_jumps = subject_jumps
        self.scales = []
        for peak, density in zip(peak_jumps.peaks, peak_jumps.densities, strict=True):
            positions = np.array([peak.coordinates.position(density.objective, each) for each in peak.draws])
            gradients = np.array([density(each)[1] for each in positions])
            scale = np.sqrt(positions.std(axis=0) / gradients.std(axis=0))
            self.scales.append(np.nan_to_num(scale, nan=1.0).clip(1e-3, 1e3))

    def _trajectory(
        self, peak: int, start: np.ndarray, step_size: float, run: Run, lengthening: float = 1.0
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if run.stopped.is_set():
            raise KeyboardInterrupt
        density = self.peak_jumps.densities[peak]
        rng = run.rng
        wanted = max(round(lengthening * DURATION * rng.uniform(0.5, 1.5) / step_size), 1)
        steps = min(wanted, 2**run.max_tree_depth)
        stride = step_size * rng.uniform(0.7, 1.1) * self.scales[peak]
        log_density, gradient = density(start)
        momentum = rng.normal(size=len(start))
        energy = 0.5 * momentum @ momentum - log_density
        end = start
        error = 0.0
        for _ in range(steps):
            momentum += 0.5 * stride * gradient
            end = end + stride * momentum
            log_density, gradient = density(end)
            momentum += 0.5 * stride * gradient
            error = float(0.5 * momentum @ momentum - log_density - energy)
            if not error < DIVERGENCE:
                error = np.inf
                break
        before, after = (self.peak_jumps.log_membership(density.effects(each))[peak] for each in (start, end))
        accepted = after - before - error > -rng.exponential()
        statistics = {
            "diverging": error == np.inf,
            "energy": energy + (error if accepted else 0.0),
            "n_steps": steps,
            "step_size": step_size,
            "acceptance_rate": float(np.exp(-max(error, 0.0))),
            "reached_max_treedepth": steps < wanted,
        }
        return end if accepted else start, statistics

    def chain(self, effects: np.ndarray, run: Run) -> Generator[Chain]:
        """Carry on from these effects."""
        iterations = itertools.islice(self._iterations(effects, run), run.tune, None)
        drawn: list[tuple[np.ndarray, dict[str, Any]]] = []
        for length in run.lengths:
            with np.errstate(all="ignore"):
                drawn += itertools.islice(iterations, length - len(drawn))
            draws, records = zip(*drawn, strict=True)
            yield Chain(np.array(draws), {name: np.array([each[name] for each in records]) for name in records[0]})

    def _iterations(self, effects: np.ndarray, run: Run) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
        """Each draw and its statistics, warm-up included. Each peak has its own step size."""
        step_sizes = np.full(len(self.scales), len(effects) ** -0.25)
        # A peak that the chain would seldom visit needs its step size too, so each is tuned from a draw of its own.
        for index, each in enumerate(self.peak_jumps.peaks if len(step_sizes) > 1 else ()):
            position = each.coordinates.position(self.peak_jumps.objective, each.draws[-1])
            for iteration in range(run.tune // 2):
                position, statistics = self._trajectory(index, position, step_sizes[index], run)
                step_sizes[index] *= _adjustment(statistics["acceptance_rate"], iteration, run)
        for iteration in itertools.count():
            peak, position = self.peak_jumps.place(effects, run.rng)
            lengthening = self.lengthening if iteration >= run.tune else 1.0  # short ones find the step size as well
            position, statistics = self._trajectory(peak, position, step_sizes[peak], run, lengthening)
            if iteration < run.tune:
                step_sizes[peak] *= _adjustment(statistics["acceptance_rate"], iteration, run)
            statistics["peak"] = self.peak_jumps.jump(peak, position, run.rng)
            effects = self.peak_jumps.densities[statistics["peak"]].effects(position)
            if self.subject_jumps:
                effects, statistics["jumps"] = self.subject_jumps(effects, run.rng)
            run.advance(1)
            yield effects, statistics


def _adjustment(acceptance_rate: float, iteration: int, run: Run) -> float:
    """Of the step size. It is relative to the rate of rejection, so that a target near 1 is reached as fast."""
    shortfall = (run.target_accept - acceptance_rate) / (1 - run.target_accept)
    return float(np.exp(-min(shortfall, 5) * 0.6 / (iteration + 10) ** 0.8))
