"""Exact jumps of the whole vector of effects between the posterior's peaks.

The chain's state is the effects and a peak, whose probability given the effects is its `membership`. Summing over
peaks gives the posterior back, however rough they are. A jump keeps the place within a peak, and changes the peak.
"""

import numpy as np
from scipy.special import log_softmax, softmax

from trialwise.inference.density.compiled import Density
from trialwise.inference.density.peaks import Peak, population_effects
from trialwise.inference.objective import Objective
from trialwise.models.categories import draw_categories


class PeakJumps:
    def __init__(self, objective: Objective, peaks: list[Peak]) -> None:
        self.objective = objective
        self.peaks = peaks
        self.densities = [Density(objective, peak.coordinates) for peak in peaks]
        self.log_volumes = [np.log(peak.coordinates.width).sum() for peak in peaks]
        self.population = population_effects(objective.design)
        self.means = np.array([peak.draws[:, self.population].mean(axis=0) for peak in peaks])
        self.sds = np.array([peak.draws[:, self.population].std(axis=0) + 1e-9 for peak in peaks])

    def log_membership(self, effects: np.ndarray) -> np.ndarray:
        """Of each peak, given the effects."""
        if len(self.peaks) == 1:
            return np.zeros(1)
        standard = (effects[self.population] - self.means) / self.sds
        return log_softmax(-(0.5 * standard**2 + np.log(self.sds)).sum(axis=1))

    def place(self, effects: np.ndarray, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        """A draw of the peak given the effects, and the position in its coordinates."""
        peak = int(draw_categories(np.exp(self.log_membership(effects)), rng))
        return peak, self.peaks[peak].coordinates.position(self.objective, effects)

    def _log_density(self, peak: int, position: np.ndarray) -> float:
        density = self.densities[peak]
        value = density(position)[0] + self.log_volumes[peak] + self.log_membership(density.effects(position))[peak]
        return value if np.isfinite(value) else -np.inf

    def jump(self, peak: int, position: np.ndarray, rng: np.random.Generator) -> int:
        """A draw of the peak given the position."""
        if len(self.peaks) == 1:
            return peak
        log_densities = np.array([self._log_density(each, position) for each in range(len(self.peaks))])
        if not np.isfinite(log_densities[peak]):
            return peak
        return int(draw_categories(softmax(log_densities), rng))

    @np.errstate(all="ignore")
    def chance_of_jump(self, origin: int, target: int) -> float:
        """The mean, over the origin's typical draws, of the target's probability against the origin's."""
        positions = (self.peaks[origin].coordinates.position(self.objective, each) for each in self.peaks[origin].draws)
        log_odds = np.array([self._log_density(target, each) - self._log_density(origin, each) for each in positions])
        return float(np.nan_to_num(1 / (1 + np.exp(-log_odds))).mean())
