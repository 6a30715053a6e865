"""The likelihoods of units with parameters of their own: subjects, sessions or simulated agents, one to a lane."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from trialwise.data import Trials
from trialwise.inference.objective import naturals
from trialwise.inference.optimise import newton
from trialwise.models.base import Model
from trialwise.parameters.declarations import Parameter

PRIOR_NUDGE = 1e-3  # on the link scale


def stacked(trials: Trials, copies: int, **arrays: Any) -> Trials:
    """The table repeated, each copy's subjects and sessions apart from the others'."""
    copy, rows = np.divmod(np.arange(copies * len(trials)), len(trials))
    apart: dict[str, Any] = {
        name: getattr(trials, name)[rows] + copy * (getattr(trials, name).max() + 1) for name in ("subject", "session")
    }
    return replace(trials.select(rows), subjects=trials.subjects * copies, **apart, **arrays)


def bounds(parameter: Parameter) -> tuple[float, float]:
    """How far a search goes on the link scale. Without a prior, a likelihood can rise for ever toward an edge."""
    centre, scale = parameter.prior.centre, parameter.prior.scale
    reach = {"logit": (-16, 16), "log": (centre - 16, centre + 6 * max(scale, 1))}
    return reach.get(parameter.link.name, (centre - 20 * scale, centre + 20 * scale))


def natural_values(parameters: Iterable[Parameter], x: np.ndarray) -> dict[str, np.ndarray]:
    """By name, from link-scale values with a row for each parameter."""
    return {each.name: each.link.inverse(row) for each, row in zip(parameters, x, strict=True)}


class Units:
    """The log-likelihood of each unit's rows, at link-scale values of shape (units, parameters)."""

    def __init__(self, model: Model, trials: Trials, unit: np.ndarray, with_prior: bool = False) -> None:
        self.parameters = list(model.free_parameters(trials).values())
        self.likelihood = model.likelihood(trials)
        self.count = int(unit.max()) + 1
        self.with_prior = with_prior
        self.scale = np.array([each.prior.scale for each in self.parameters])
        self.low, self.high = np.transpose([bounds(each) for each in self.parameters])
        self._total_unit = unit[self.likelihood.total_rows]
        # A cell is one parameter of one unit. They are listed parameter by parameter.
        self._slot_cell = np.empty(self.likelihood.size, np.int64)
        for index, each in enumerate(self.parameters):
            slots = self.likelihood.slots[each.name]
            self._slot_cell[slots.positions] = index * self.count + unit[slots.rows]
        self._lower = np.repeat([float(each.link.lower) for each in self.parameters], self.count)
        self._upper = np.repeat([float(each.link.upper) for each in self.parameters], self.count)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's log density and its gradient; -inf and zeros where either is not finite."""
        values, derivatives = naturals(x.T.ravel(), self._lower, self._upper)
        totals, by_slot = self.likelihood(values[self._slot_cell])
        log_density = np.bincount(self._total_unit, totals, self.count)
        by_cell = np.bincount(self._slot_cell, by_slot, x.size) * derivatives
        gradient = by_cell.reshape(-1, self.count).T
        if self.with_prior:
            for index, each in enumerate(self.parameters):
                below, here, above = each.prior.log_density(x[:, index] + PRIOR_NUDGE * np.arange(-1, 2)[:, None])
                log_density += here
                gradient[:, index] += (above - below) / (2 * PRIOR_NUDGE)
        broken = ~(np.isfinite(log_density) & np.isfinite(gradient).all(axis=1))
        log_density[broken] = -np.inf
        gradient[broken] = 0
        return log_density, gradient

    def climb(
        self, start: np.ndarray, tolerance: float = newton.GAIN_TOLERANCE, iterations: int = newton.MOST_ITERATIONS
    ) -> newton.Maxima:
        return newton.climb(self, start, self.scale, (self.low, self.high), tolerance, iterations)
