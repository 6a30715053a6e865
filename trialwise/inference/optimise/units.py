"""Many small optimisations at once, one for each subject, session or simulated agent, side by side in the lanes."""

from dataclasses import replace
from typing import Any

import numpy as np

from trialwise.data import Trials
from trialwise.inference.objective import naturals
from trialwise.models.base import Model
from trialwise.parameters.declarations import Parameter

MOST_ITERATIONS = 150
GAIN_TOLERANCE = 1e-7
STEP = 1e-5


def stacked(trials: Trials, copies: int, **arrays: Any) -> Trials:
    """The table repeated, each copy's subjects and sessions apart from the others'."""
    rows, copy = np.tile(np.arange(len(trials)), copies), np.repeat(np.arange(copies), len(trials))
    apart: dict[str, Any] = {
        name: getattr(trials, name)[rows] + copy * (getattr(trials, name).max() + 1) for name in ("subject", "session")
    }
    return replace(trials.select(rows), subjects=trials.subjects * copies, **apart, **arrays)


def bounds(parameter: Parameter) -> tuple[float, float]:
    """How far a search goes on the link scale. Without a prior, a likelihood can rise for ever toward an edge."""
    centre, scale = parameter.prior.centre, parameter.prior.scale
    reach = {"logit": (-16, 16), "log": (centre - 16, centre + 6 * max(scale, 1))}
    return reach.get(parameter.link.name, (centre - 20 * scale, centre + 20 * scale))


class Units:
    """The log-likelihood of each unit's rows, at link-scale values of shape (units, parameters)."""

    def __init__(self, model: Model, trials: Trials, unit: np.ndarray, with_prior: bool = False) -> None:
        self.parameters = list(model.free_parameters(trials).values())
        self.likelihood, self.count, self.with_prior = model.likelihood(trials), int(unit.max()) + 1, with_prior
        self.total_unit = unit[self.likelihood.total_rows]
        self.place = np.empty(self.likelihood.size, np.int64)
        for index, each in enumerate(self.parameters):
            slots = self.likelihood.slots[each.name]
            self.place[slots.positions] = index * self.count + unit[slots.rows]
        self.scale = np.array([each.prior.scale for each in self.parameters])
        self.ranges = np.repeat(
            [[each.link.lower, each.link.upper] for each in self.parameters], self.count, axis=0
        ).T.astype(float, order="C")
        self.low, self.high = np.transpose([bounds(each) for each in self.parameters])

    def natural(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return {each.name: each.link.inverse(column) for each, column in zip(self.parameters, x.T, strict=True)}

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = naturals(x.T.ravel(), *self.ranges)
        totals, by_slot = self.likelihood(values[self.place])
        value = np.bincount(self.total_unit, totals, self.count)
        gradient = (np.bincount(self.place, by_slot, x.size) * slopes).reshape(-1, self.count).T
        for index, each in enumerate(self.parameters if self.with_prior else ()):
            low, middle, high = each.prior.log_density(x[:, index] + 1e-3 * np.arange(-1, 2)[:, None])
            value, gradient[:, index] = value + middle, gradient[:, index] + (high - low) / 2e-3
        broken = ~(np.isfinite(value) & np.isfinite(gradient).all(axis=1))
        value[broken], gradient[broken] = -np.inf, 0
        return value, gradient

    def climb(
        self, x: np.ndarray, tolerance: float = GAIN_TOLERANCE, iterations: int = MOST_ITERATIONS
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Damped Newton steps within the bounds: the points reached, their values, and which have settled."""
        x, damping, settled = np.clip(x, self.low, self.high), np.ones(self.count), np.zeros(self.count, bool)
        with np.errstate(all="ignore"):
            value, gradient = self(x)
            for _ in range(iterations):
                # In units of each prior's sd. Taking eigenvalues' sizes leads away from saddles.
                nudges = np.diag(STEP * self.scale)
                open_ = np.flatnonzero(~settled)
                hessian = (
                    np.stack([(self(x + each)[1] - gradient)[open_] for each in nudges], axis=1) * self.scale / STEP
                )
                free = ~((x <= self.low) & (gradient < 0) | (x >= self.high) & (gradient > 0))[open_]
                hessian = (hessian + hessian.transpose(0, 2, 1)) / 2 * free[:, :, None] * free[:, None, :]
                sizes, vectors = np.linalg.eigh(hessian)
                along = np.einsum("upk,up->uk", vectors, gradient[open_] * self.scale * free)
                gain = (along**2 / (np.abs(sizes) + 1e-7)).sum(axis=1)
                settled[open_] = (gain < tolerance) | (damping[open_] > 1e10)
                if settled.all():
                    break
                waiting = ~settled
                for _ in range(2):
                    step = np.einsum(
                        "upk,uk->up", vectors, np.clip(along / (np.abs(sizes) + damping[open_, None]), -2, 2)
                    )
                    trial = x.copy()
                    trial[open_] = np.clip(x[open_] + step * self.scale, self.low, self.high)
                    new_value, new_gradient = self(trial)
                    better = waiting & (new_value > value)
                    settled |= better & (new_value - value < tolerance / 100) & (damping < 1e-3)
                    x[better], value[better], gradient[better] = trial[better], new_value[better], new_gradient[better]
                    damping[better] = np.maximum(damping[better] / 6, 1e-9)
                    waiting &= ~better
                    damping[waiting] = np.maximum(damping[waiting] * 12, 1e-3)
                if settled.all():
                    break
        return x, value, settled & np.isfinite(value)
