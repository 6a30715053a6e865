"""A model laid over a table: its unknowns as one vector of effects, and each parameter's linear predictor."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, unknown
from trialwise.models.base import Model
from trialwise.models.formulas import Formula
from trialwise.models.layout import Layout, factor_codes, lay_out
from trialwise.models.parameters import Draws, Parameter, family_of, setting_for
from trialwise.models.priors import POSITIVE, REAL, Link, Prior
from trialwise.models.wavelets import haar_basis

TRIALS_TO_HALF_CENTRE = 50  # an offset that bears on this many trials is about as well known as its group's sd
UNITS = ("subject", "session", "all")
LKJ_SHAPE = 2.0


@dataclass(frozen=True, eq=False)
class Block:
    """One variable of the posterior. It has a `prior`, or is Normal around zero with an sd from `scale`."""

    name: str
    parameter: str
    kind: Literal["centre", "effect", "sd", "correlation", "group", "path"]
    span: slice
    prior: Prior | None = None
    dimension: str | None = None
    labels: Any = None
    scale: str | None = None  # the predictor that gives the sd
    scale_cells: Any = None  # and its cell, for each effect
    trials_each: Any = None  # how many trials each effect bears on

    @property
    def link(self) -> Link:
        return self.prior.link if self.prior else REAL

    @property
    def centring(self) -> Any:
        """A guess at how far the data fix each effect, from 0 to 1, before any fit."""
        return self.trials_each / (self.trials_each + TRIALS_TO_HALF_CENTRE) if self.kind == "group" else 0.0

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start


@dataclass(frozen=True, eq=False)
class Predictor:
    """value[row] = link.inverse(matrix @ effects)[cell[row]]; rows that are alike share a cell."""

    link: Link
    cell: np.ndarray
    matrix: Any
    layout: Layout | None = None

    def values(self, effects: np.ndarray, cells: np.ndarray | None = None) -> np.ndarray:
        """(cells, draws), from effects of shape (size, draws)."""
        return self.link.inverse((self.matrix if cells is None else self.matrix[cells]) @ effects)


class Design:
    """With `per`, each subject or session (or "all" as one) has parameters of its own and no formula applies."""

    def __init__(self, model: Model, trials: Trials, per: str | None = None) -> None:
        self.model, self.trials, self.per = model, trials, per
        self.scored = model.scored(trials)
        self.parameters = model.free_parameters(trials)
        if not self.scored.any():
            raise InputError(f"{trials.source} has no trial to score: all are missed, forced or empty.")
        if not self.parameters:
            raise InputError(f"every parameter of {model.name} is fixed. Free one, or use log_likelihood.")
        self.blocks: dict[str, Block] = {}
        self.predictors: dict[str, Predictor] = {}
        self.size = 0
        self.correlated: list[Block] = []
        self.paths: dict[str, str] = {}
        self._sequences = model.sequences(trials)
        if per is None:
            self._add_formulas()
            self._add_paths(self._sequences.where(trials.choice >= 0))
        else:
            self._add_units(per)
        for predictor in self.predictors.values():
            predictor.matrix.resize(predictor.matrix.shape[0], self.size)
        self.per_trial = frozenset(name for name in self.parameters if self._varies(self.predictors[name].cell))

    def _varies(self, cell: np.ndarray) -> bool:
        sequences = self._sequences
        return bool((cell[sequences.rows] != np.repeat(cell[sequences.first_rows], sequences.lengths)).any())

    def _add(self, name: str, parameter: str, kind: Any, size: int = 1, **details: Any) -> Block:
        name = name.replace("/", "∕")  # netCDF reads a slash as a path
        self.blocks[name] = Block(name, parameter, kind, slice(self.size, self.size + size), **details)
        self.size += size
        return self.blocks[name]

    def _add_units(self, per: str) -> None:
        if per not in UNITS:
            raise unknown("unit for per=", per, UNITS)
        if self.model.formulas or self.model.correlated:
            raise InputError("this method fits each subject on its own, so it takes no formula. Use method='nuts'.")
        factors = {"subject": ["subject"], "session": ["subject", "session"], "all": []}[per]
        self.unit, labels = factor_codes(self.trials, [name for name in factors if name in self.trials.roles])
        if self._varies(self.unit):
            raise InputError(f"with carry_over a subject's sessions are one sequence, so per={per!r} cannot be fitted.")
        count = len(labels)
        shape = {"dimension": per, "labels": labels} if count > 1 else {}
        for name, each in self.parameters.items():
            block = self._add(name, name, "centre", count, prior=each.prior, **shape)
            self.predictors[name] = Predictor(each.link, self.unit, _picking(block.span.start + np.arange(count)))

    def _add_formulas(self) -> None:
        layouts: dict[Any, Layout] = {}
        needed = self.scored | (self.trials.choice >= 0)
        laid, entries, groups = {}, {}, []
        for name, each in self.parameters.items():
            default = Formula.default(name, each.by_subject and len(self.trials.subjects) > 1)
            formula = setting_for(name, self.model.formulas) or default
            key = formula.common, formula.groups
            laid[name] = layout = layouts[key] = layouts.get(key) or lay_out(formula, self.trials, needed)
            first = self._add(name, name, "centre", prior=each.prior).span.start
            for label, spread in layout.spreads.items():
                prior = self._prior(each, label, Prior.of("Normal", 0, each.prior.scale / 2 / spread), REAL)
                self._add(f"{name}:{label}", name, "effect", prior=prior)
            entries[name] = [(first + index, column) for index, column in enumerate(layout.common.T)]
            for group in layout.groups:
                default_sd = Prior.of("HalfNormal", each.prior.scale / 2 / group.spread)
                if each.spread and group.label == "subject":
                    default_sd = each.spread
                prior = self._prior(each, f"sd({group.label})", default_sd, POSITIVE)
                sd = self._add(f"{name}:sd({group.label})", name, "sd", prior=prior)
                self.predictors[sd.name] = Predictor(sd.link, np.zeros(0, int), _picking(np.array([sd.span.start])))
                groups.append((name, group, sd.name))
        for name in self.model.priors:
            if ":" in name and name not in {*self.blocks, *map(_by_family, self.blocks.values())}:
                raise unknown("effect", name, self.blocks, "priors")
        together = [name for name, group, _ in groups if group.label == "subject"] if self.model.correlated else []
        if self.model.correlated and len(together) < 2:
            raise InputError("correlated=True needs several subjects and at least two parameters with (1|subject).")
        for index, name in enumerate(together[1:], 1):
            self._add(
                f"{name}:loadings", name, "correlation", index, dimension=f"loading{index}", labels=together[:index]
            )
        for name, group, sd_name in groups:
            size, counts = len(group.levels), np.bincount(group.codes[laid[name].cell], self.scored)
            details = {"scale": sd_name, "scale_cells": np.zeros(size, int), "trials_each": counts}
            block = self._add(
                f"{name}:offset({group.label})",
                name,
                "group",
                size,
                dimension=group.factor,
                labels=group.levels,
                **details,
            )
            entries[name].append((block.span.start + group.codes, group.column))
            self.correlated += [block] * (name in together and group.label == "subject")
        for name, layout in laid.items():
            cells = len(layout.common)
            columns = np.column_stack([np.broadcast_to(column, cells) for column, _ in entries[name]])
            values = np.column_stack([value for _, value in entries[name]])
            matrix = sparse.csr_array((values.ravel(), columns.ravel(), np.arange(cells + 1) * columns.shape[1]))
            matrix.eliminate_zeros()
            self.predictors[name] = Predictor(self.parameters[name].link, layout.cell, matrix, layout)

    def _prior(self, parameter: Parameter, label: str, default: Prior, domain: Link) -> Prior:
        priors = self.model.priors
        given = priors.get(f"{parameter.name}:{label}") or priors.get(f"{family_of(parameter.name)}:{label}")
        return (given or default).within(domain)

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
            if self._varies(self.predictors[sd].cell):
                raise InputError(f"{sd} cannot change within a session. Give it covariates of subjects or sessions.")
            cells = self.predictors[sd].cell[sequences.first_rows][sequence]
            details = {"scale": sd, "scale_cells": cells, "trials_each": spans}
            block = self._add(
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
        count, predictors = effects.shape[1], {name: self.predictors[name] for name in self.parameters}
        whole = {name: each.values(effects) for name, each in predictors.items() if each.matrix.shape[0] * count < 4e6}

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

    def draw_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Effects of shape (count, size)."""
        effects, standard = np.zeros((count, self.size)), rng.normal(size=(count, self.size))
        for block in self.blocks.values():
            if block.prior:
                effects[:, block.span] = block.prior.quantile(rng.random((count, block.size)))
            elif block.kind == "correlation":
                freedom = self.correlation_exponent - block.size
                effects[:, block.span] = standard[:, block.span] / np.sqrt(rng.chisquare(freedom, (count, 1)))
        if self.correlated:
            spans = [block.span for block in self.correlated]
            mixed = self.correlation_factor(effects) @ np.stack([standard[:, span] for span in spans], axis=1)
            for index, span in enumerate(spans):
                standard[:, span] = mixed[:, index]
        for block in self.blocks.values():
            if block.scale:
                sd = self.predictors[block.scale].values(effects.T)[block.scale_cells].T
                effects[:, block.span] = sd * standard[:, block.span]
        return effects

    @property
    def correlation_exponent(self) -> float:
        """The LKJ prior gives each row y of loadings the density (1 + |y|²) to the power of minus half this."""
        return len(self.correlated) + 2 * LKJ_SHAPE - 1

    def correlation_factor(self, effects: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the correlation between subject effects: rows of (loadings, 1), normalised."""
        factor = np.tile(np.eye(len(self.correlated)), (*effects.shape[:-1], 1, 1))
        for block in self.blocks.values():
            if block.kind == "correlation":
                factor[..., block.size, : block.size] = effects[..., block.span]
        return factor / np.linalg.norm(factor, axis=-1, keepdims=True)

    def effects_from(self, variables: Mapping[str, Any]) -> np.ndarray:
        """From named variables on their natural scale, each (chain, draw, ...), to (chain, draw, size)."""
        parts = []
        for name, block in self.blocks.items():
            value = np.asarray(variables[name])
            value = np.clip(value, np.nextafter(block.link.lower, np.inf), np.nextafter(block.link.upper, -np.inf))
            parts.append(block.link(value).reshape(*value.shape[:2], -1))
        return np.concatenate(parts, axis=-1)


def unit_keys(trials: Trials, unit: np.ndarray, per: str) -> pd.DataFrame:
    """The columns that name each subject or session."""
    first = np.unique(unit, return_index=True)[1]
    roles = [role for role in ("subject", "session")[: (UNITS.index(per) + 1) % 3] if role in trials.roles]
    keys = trials.table[[trials.roles[role] for role in roles]].iloc[first].reset_index(drop=True)
    if "subject" not in roles and per != "all":
        keys.insert(0, "subject", trials.subjects[0])
    return keys


def _picking(positions: np.ndarray) -> Any:
    return sparse.csr_array((np.ones(len(positions)), positions, np.arange(len(positions) + 1)))


def _by_family(block: Block) -> str:
    return block.name.replace(block.parameter, family_of(block.parameter), 1)
