"""Quantities that drift, such as curiosity, averaged along their paths, draw by draw.

A drifting parameter is its value on the first trial, but people ask about the session.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from trialwise.data.groups import summing
from trialwise.models.play.paths import smoothed_walks
from trialwise.parameters.declarations import Draws
from trialwise.parameters.design import Design

AFFORDABLE, MOST_KEPT, VALUES_AT_ONCE = 1e9, 2.5e7, 2e6  # trials × draws; sessions × draws; one sequence × draws
FEWEST_DRAWS = 400


def affordable_draws(design: Design, available: int) -> int:
    """All of them, but for a huge table, or where each draw costs a particle filter."""
    filtered = design.per and design.model.sampled_paths(design.trials)
    most = 0 if filtered else min(AFFORDABLE / len(design.trials), MOST_KEPT / (design.trials.session.max() + 1))
    return min(available, max(int(most), FEWEST_DRAWS))


class PathAverages:
    """For `effects` of shape (draws, size), which `draws_of` turns into parameter values and any fitted paths.

    A subject's average is that of its own trials. The population's is the typical subject's: each walk is regressed
    on the formulas' terms, and joins its parameter on the link scale.
    """

    def __init__(
        self, design: Design, effects: np.ndarray, draws_of: Callable[[np.ndarray], Draws], rng: np.random.Generator
    ) -> None:
        self.design, self.effects = design, effects
        model, trials = design.model, design.trials
        self._parameters = model.parameters(trials)
        self._made = model.happened(trials)
        self._regression = _Regression(design, self._made)
        sessions, drifting = trials.session.max() + 1, [walk.parameter for walk in model.walks(self._parameters)]
        self._totals = {name: np.zeros((sessions, len(effects))) for name in design.drifting_quantities}
        self._coefficients = {name: np.zeros((self._regression.size, len(effects))) for name in drifting}
        mean_walks = {name: np.zeros(len(trials)) for name in drifting}

        size = max(int(VALUES_AT_ONCE / model.sequences(trials).lengths.max()), 16)
        for part in (slice(first, first + size) for first in range(0, len(effects), size)):
            draws = draws_of(effects[part])
            for rows, walks in smoothed_walks(model, trials, draws, rng, at_mean=len(effects) == 1):
                present, session = np.unique(trials.session[rows], return_inverse=True)
                for name, values in self._quantities(draws.at(rows), walks).items():
                    self._totals[name][present, part] += summing(session) @ values
                for name, walk in walks.items():
                    self._coefficients[name][:, part] += self._regression.projection(rows) @ walk
                    mean_walks[name][rows] += walk.sum(axis=1) / len(effects)
        for name, walk in mean_walks.items():
            self._coefficients[name] += self._regression.sampling_error(walk, len(effects), rng)

    def _quantities(self, values: dict[str, Any], walks: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From the parameters' natural values and their walks, each with a last axis of draws."""
        values = dict(values)
        for name, walk in walks.items():
            parameter = self._parameters[name]
            start = values.get(parameter.follows or name, parameter.fixed)
            values[name] = parameter.domain.inverse(parameter.domain(start) + walk)
        arrays = np.broadcast_arrays(*values.values())
        named = {name: xr.DataArray(each, dims=("row", "draw")) for name, each in zip(values, arrays, strict=True)}
        derived = self.design.model.derived(self.design.trials, named)
        return {name: derived[name].to_numpy() for name in self._totals}

    def by_unit(self, unit: np.ndarray) -> dict[str, np.ndarray]:
        """(units, draws), where `unit` gives each row's subject or session."""
        first_rows = np.unique(self.design.trials.session, return_index=True)[1]
        trials = np.bincount(unit, self._made)[:, None]
        with np.errstate(invalid="ignore"):
            return {name: summing(unit[first_rows]) @ totals / trials for name, totals in self._totals.items()}

    def at(self, conditions: pd.DataFrame) -> dict[str, np.ndarray]:
        """(conditions, draws), for the typical subject."""
        values = {name: self.design.predictors[name].at(conditions, self.effects.T) for name in self.design.parameters}
        columns = self._regression.columns_at(conditions)
        return self._quantities(values, {name: columns @ each for name, each in self._coefficients.items()})

    def overall(self) -> dict[str, np.ndarray]:
        """(draws,): a single subject's own average, or the population's centre."""
        design = self.design
        if len(design.trials.subjects) == 1 or design.per:
            averages = self.by_unit(np.zeros(len(design.trials), int))
        else:
            blocks = [design.blocks[name] for name in design.parameters]
            centres = {each.name: each.link.inverse(self.effects[:, each.span].T) for each in blocks}
            averages = self._quantities(centres, {name: each[:1] for name, each in self._coefficients.items()})
        return {name: each[0] for name, each in averages.items()}


class _Regression:
    """Least squares on an intercept and all the formulas' common columns, in which each subject counts alike."""

    def __init__(self, design: Design, made: np.ndarray) -> None:
        trials = design.trials
        layouts = (design.predictors[name].layout for name in design.parameters)
        self._layouts = list({id(layout): layout for layout in layouts if layout}.values())
        self._columns = _with_intercept([each.common[each.cell] for each in self._layouts], len(trials))
        self.size = self._columns.shape[1]
        self._weights = made / np.maximum(np.bincount(trials.subject, made), 1)[trials.subject]
        moments = (self._columns.T @ (self._columns * self._weights[:, None])).toarray()
        self._inverse = np.linalg.pinv(moments, rcond=1e-10, hermitian=True)  # formulas may share a term
        self._unit = trials.subject if len(trials.subjects) > 1 else trials.session

    def columns_at(self, conditions: pd.DataFrame) -> sparse.csr_array:
        return _with_intercept([each.common_at(conditions) for each in self._layouts], len(conditions))

    def projection(self, rows: np.ndarray) -> np.ndarray:
        """What takes values on these rows to their part of the coefficients."""
        return (self._columns[rows] @ self._inverse).T * self._weights[rows]

    def sampling_error(self, walk: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws, (columns, count), of how the coefficients would differ with other subjects, or one's other sessions.

        Walks wander apart by chance. Without this, that alone would be reported as a difference between groups.
        """
        by_unit = summing(self._unit)
        means = by_unit @ (self._columns * self._weights[:, None])
        freedom = len(np.unique(self._unit[self._weights > 0])) - np.linalg.matrix_rank(means.toarray(), rtol=1e-3)
        if by_unit.shape[0] < 2:
            return np.zeros((self.size, count))
        freedom = max(freedom, 2)
        residuals = walk - self._columns @ (self._inverse @ (self._columns.T @ (self._weights * walk)))
        influence = by_unit @ (self._columns * (self._weights * residuals)[:, None]) @ self._inverse
        root = np.linalg.qr(influence, mode="r")
        # A cluster-robust covariance, with the tails of Student's t.
        return root.T @ rng.normal(size=(len(root), count)) * np.sqrt(len(influence) / rng.chisquare(freedom, count))


def _with_intercept(parts: list[sparse.csr_array], rows: int) -> sparse.csr_array:
    return sparse.hstack([sparse.csr_array(np.ones((rows, 1))), *parts], format="csr")
