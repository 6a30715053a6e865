"""A model laid over a table: its unknowns as one vector of effects, and each parameter's linear predictor."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, unknown
from trialwise.parameters.blocks import Predictor, ShownEffects, picking
from trialwise.parameters.declarations import Draws
from trialwise.parameters.declared import Declared
from trialwise.parameters.formulas.covariates import factor_codes
from trialwise.parameters.formulas.wavelets import haar_basis
from trialwise.parameters.hierarchy import Hierarchy
from trialwise.parameters.population import FormulaBlocks
from trialwise.parameters.priors import REAL, Link

UNIT_ROLES = {"subject": ("subject",), "session": ("subject", "session"), "all": ()}
MOST_HELD = 4_000_000  # cells × draws of one parameter; beyond it they are computed as rows ask for them


class Design[M: Declared](Hierarchy):
    """With `per`, each subject or session (or "all" as one) has parameters of its own and no formula applies."""

    def __init__(self, model: M, trials: Trials, per: str | None = None) -> None:
        super().__init__()
        self.model, self.trials, self.per = model, trials, per
        self.scored = model.scored(trials)
        self.parameters = model.free_parameters(trials)
        if not self.scored.any():
            raise InputError(f"{trials.source} has no trial to score: all are missed, forced or empty.")
        if not self.parameters:
            raise InputError(f"every parameter of {model.name} is fixed. Free one, or use log_likelihood.")
        self.shown: dict[str, ShownEffects] = {}
        self.added_terms: dict[str, str] = {}  # by parameter, the terms that the user did not write
        self.paths: dict[str, str] = {}
        self._sequences = model.sequences(trials)
        if per is None:
            formulas = FormulaBlocks(self, model, trials, self.parameters, self.scored, lambda: self._taken_names)
            formulas.add_all()
            self.shown = formulas.shown
            self.added_terms = formulas.added_terms
            self._add_paths(self._sequences.where(model.happened(trials)))
        else:
            self._add_units(per)
        for predictor in self.predictors.values():
            predictor.matrix.resize(predictor.matrix.shape[0], self.size)
        self.per_trial = frozenset(name for name in self.parameters if self.varies(self.predictors[name].cell))

    def varies(self, cell: np.ndarray) -> bool:
        """Whether some sequence has several of these values, which are one a row."""
        sequences = self._sequences
        return bool((cell[sequences.rows] != np.repeat(cell[sequences.first_rows], sequences.lengths)).any())

    def _add_units(self, per: str) -> None:
        require_unit(per)
        if self.model.formulas or self.model.effects or self.model.correlated:
            raise InputError("this method fits each subject on its own, so it takes no formula. Use method='nuts'.")
        self.unit, labels = factor_codes(self.trials, [name for name in UNIT_ROLES[per] if name in self.trials.roles])
        if self.varies(self.unit):
            raise InputError(f"with carry_over a subject's sessions are one sequence, so per={per!r} cannot be fitted.")
        count = len(labels)
        shape = {"dimension": per, "labels": labels} if count > 1 else {}
        for name, each in self.parameters.items():
            block = self.add(name, name, "centre", count, prior=each.prior, **shape)
            self.predictors[name] = Predictor(each.link, self.unit, picking(block.span.start + np.arange(count)))

    @functools.cached_property
    def _taken_names(self) -> set[Any]:
        """What the posterior's other variables and dimensions are called, which a user's column may be too."""
        derived = self._derived_at({})
        dimensions = {dimension for variable in derived.values() for dimension in getattr(variable, "dims", ())}
        fixed = {"chain", "draw", "row", "column", "wavelet", self.model.observed_name}
        return {*self.parameters, *derived, *map(at_start, derived), *dimensions, *fixed}

    @functools.cached_property
    def drifting_quantities(self) -> list[str]:
        """Those of the model's derived quantities that a walk moves."""
        if not (drifting := [walk.parameter for walk in self.model.walks(self.model.parameters(self.trials))]):
            return []
        before = self._derived_at(dict.fromkeys(drifting, 0.1))
        after = self._derived_at({name: 0.3 + 0.1 * index for index, name in enumerate(drifting)})
        return [name for name, value in before.items() if np.ndim(value) == 0 and value != after[name]]

    def _derived_at(self, shifts: Mapping[str, float]) -> dict[str, Any]:
        """With the parameters this far from their priors' centres on the link scale; the other free ones just off."""
        parameters = self.model.parameters(self.trials)
        shifts = {**dict.fromkeys(self.parameters, 0.1), **shifts}
        values = {
            name: xr.DataArray(parameters[name].link.inverse(parameters[name].prior.centre + shift))
            for name, shift in shifts.items()
        }
        return self.model.derived(self.trials, values)

    def _add_paths(self, sequences: Sequences) -> None:
        self.paths = self.model.sampled_paths(self.trials)
        if not self.paths:
            return
        basis, sequence, spans = haar_basis(sequences, len(self.trials))
        for name, sd in self.paths.items():
            if sd not in self.predictors:
                fixed = self.model.parameters(self.trials)[sd].fixed or 0.0
                # A predictor with no effects sits at link.inverse(0), which this link makes the fixed value.
                self.predictors[sd] = Predictor(
                    Link(0.0, 2 * fixed), np.zeros(len(self.trials), int), sparse.csr_array((1, 1))
                )
            if self.varies(self.predictors[sd].cell):
                raise InputError(f"{sd} cannot change within a session. Give it covariates of subjects or sessions.")
            cells = self.predictors[sd].cell[sequences.first_rows][sequence]
            details = {"scale": sd, "scale_cells": cells, "trials_each": spans}
            block = self.add(
                name, name, "path", len(cells), dimension="wavelet", labels=np.arange(len(cells)), **details
            )
            matrix = sparse.csr_array((basis.data, basis.indices + block.span.start, basis.indptr))
            self.predictors[name] = Predictor(REAL, np.arange(len(self.trials)), matrix)

    @functools.cached_property
    def unit_keys(self) -> pd.DataFrame:
        return unit_keys(self.trials, self.unit, self.per or "subject")

    def draws(self, effects: np.ndarray, paths: Callable[[np.ndarray], dict[str, np.ndarray]] | None = None) -> Draws:
        """Parameter values by row, from effects of shape (draws, size)."""
        effects = np.ascontiguousarray(effects.T)
        count = effects.shape[1]
        predictors = {name: self.predictors[name] for name in self.parameters}
        whole = {
            name: each.values(effects) for name, each in predictors.items() if each.matrix.shape[0] * count < MOST_HELD
        }

        def at(rows: np.ndarray) -> dict[str, np.ndarray]:
            values = {}
            for name, predictor in predictors.items():
                cells = predictor.cell[rows]
                cells = cells[:1] if (cells == cells[0]).all() else cells
                values[name] = whole[name][cells] if name in whole else predictor.values(effects, cells)
            return values

        def sampled(rows: np.ndarray) -> dict[str, np.ndarray]:
            return {name: self.predictors[name].values(effects, rows) for name in self.paths}

        return Draws(count, at, self.per_trial, sampled if self.paths else paths)

    def shown_effects(self, parameter: str, effects: np.ndarray) -> dict[str, np.ndarray]:
        """One parameter's effects in the user's coding, from effects of shape (..., size)."""
        if (shown := self.shown.get(parameter)) is None:
            return {}
        values = shown.sparse_matrix @ effects.reshape(-1, self.size)[:, shown.positions].T
        return dict(zip(shown.names, values.reshape(-1, *effects.shape[:-1]), strict=True))

    def with_shown_effects(self, effects: np.ndarray, values: Mapping[str, float]) -> np.ndarray:
        """Effects of shape (size,), moved so that these shown ones take these values and the others keep theirs."""
        effects = effects.copy()
        for parameter, shown in self.shown.items():
            wanted = [values.get(name, now) for name, now in self.shown_effects(parameter, effects).items()]
            effects[shown.positions] = np.linalg.solve(shown.matrix, np.array(wanted))
        return effects

    def effects_from(self, variables: Mapping[str, Any]) -> np.ndarray:
        """From named variables on their natural scale, each (chain, draw, ...), to (chain, draw, size)."""
        parts = []
        for name, block in self.blocks.items():
            value = np.asarray(variables[name])
            value = np.clip(value, np.nextafter(block.link.lower, np.inf), np.nextafter(block.link.upper, -np.inf))
            parts.append(block.link(value).reshape(*value.shape[:2], -1))
        return np.concatenate(parts, axis=-1)


def require_unit(per: str) -> None:
    if per not in UNIT_ROLES:
        raise unknown("unit for per=", per, UNIT_ROLES)


def unit_of_rows(trials: Trials, per: str) -> np.ndarray:
    """Each row's subject or session, or 0 for "all"."""
    require_unit(per)
    return np.zeros(len(trials), int) if per == "all" else getattr(trials, per)


def unit_keys(trials: Trials, unit: np.ndarray, per: str) -> pd.DataFrame:
    """The columns that name each subject or session."""
    first = np.unique(unit, return_index=True)[1]
    roles = [role for role in UNIT_ROLES[per] if role in trials.roles]
    keys = trials.table[[trials.roles[role] for role in roles]].iloc[first].reset_index(drop=True)
    if "subject" not in roles and per != "all":
        keys.insert(0, "subject", trials.subjects[0])
    return keys


def at_start(quantity: str) -> str:
    """The name of a drifting quantity's value on the first trial."""
    return f"{quantity}_start"


def storable(name: str) -> str:
    """A name as the posterior holds it: netCDF reads a slash as a path."""
    return name.replace("/", "∕")
