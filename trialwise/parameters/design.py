"""A model laid over a table: its unknowns as one vector of effects, and each parameter's linear predictor."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, unknown
from trialwise.parameters.declarations import Draws, Parameter, family_of
from trialwise.parameters.declared import Declared
from trialwise.parameters.formulas.covariates import factor_codes
from trialwise.parameters.formulas.former_layout import lay_out_as_formerly
from trialwise.parameters.formulas.layout import Group, Layout, lay_out
from trialwise.parameters.formulas.wavelets import haar_basis
from trialwise.parameters.priors import POSITIVE, REAL, Link, Prior

TRIALS_TO_HALF_CENTRE = 50  # an offset that bears on this many trials is about as well known as its group's sd
UNITS = ("subject", "session", "all")
LKJ_SHAPE = 2.0
TAIL_FREEDOM = 4  # of the Student's t on effects, which lets one condition differ a lot from the rest


@dataclass(frozen=True, eq=False)
class Block:
    """One variable of the posterior. It has a `prior`, or is Normal around zero with an sd from `scale`."""

    name: str
    parameter: str
    kind: Literal["centre", "contrast", "contrast sd", "effect", "sd", "correlation", "group", "path"]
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
        if self.trials_each is None or self.kind == "path":
            return 0.0
        return self.trials_each / (self.trials_each + TRIALS_TO_HALF_CENTRE)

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
    common: np.ndarray | None = None  # where the intercept and the layout's common columns stand among the effects

    def values(self, effects: np.ndarray, cells: np.ndarray | None = None) -> np.ndarray:
        """(cells, draws), from effects of shape (size, draws)."""
        return self.link.inverse((self.matrix if cells is None else self.matrix[cells]) @ effects)

    def at(self, conditions: pd.DataFrame, effects: np.ndarray) -> np.ndarray:
        """The same for other values of the covariates, with every group's offset at zero."""
        assert self.layout and self.common is not None
        return self.link.inverse(effects[self.common[0]] + self.layout.common_at(conditions) @ effects[self.common[1:]])


@dataclass(frozen=True, eq=False)
class ShownEffects:
    """One parameter's effects in the user's coding: `matrix @ effects[positions]`."""

    names: list[str]
    positions: np.ndarray
    matrix: np.ndarray
    scales: np.ndarray  # of the prior that the contrasts give each


class Design[M: Declared]:
    """With `per`, each subject or session (or "all" as one) has parameters of its own and no formula applies."""

    def __init__(self, model: M, trials: Trials, per: str | None = None) -> None:
        self.model, self.trials, self.per = model, trials, per
        self.scored = model.scored(trials)
        self.parameters = model.free_parameters(trials)
        if not self.scored.any():
            raise InputError(f"{trials.source} has no trial to score: all are missed, forced or empty.")
        if not self.parameters:
            raise InputError(f"every parameter of {model.name} is fixed. Free one, or use log_likelihood.")
        self.blocks: dict[str, Block] = {}
        self.predictors: dict[str, Predictor] = {}
        self.shown: dict[str, ShownEffects] = {}
        self.added_terms: dict[str, str] = {}  # by parameter, the terms that the user did not write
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
        self.per_trial = frozenset(name for name in self.parameters if self.varies(self.predictors[name].cell))

    def varies(self, cell: np.ndarray) -> bool:
        """Whether some sequence has several of these values, which are one a row."""
        sequences = self._sequences
        return bool((cell[sequences.rows] != np.repeat(cell[sequences.first_rows], sequences.lengths)).any())

    def _add(self, name: str, parameter: str, kind: Any, size: int = 1, **details: Any) -> Block:
        if name in self.blocks:
            raise InputError(f"two of the model's variables would be called {name!r}. Rename that column.")
        self.blocks[name] = Block(name, parameter, kind, slice(self.size, self.size + size), **details)
        self.size += size
        return self.blocks[name]

    def _add_units(self, per: str) -> None:
        if per not in UNITS:
            raise unknown("unit for per=", per, UNITS)
        if self.model.formulas or self.model.effects or self.model.correlated:
            raise InputError("this method fits each subject on its own, so it takes no formula. Use method='nuts'.")
        factors = {"subject": ["subject"], "session": ["subject", "session"], "all": []}[per]
        self.unit, labels = factor_codes(self.trials, [name for name in factors if name in self.trials.roles])
        if self.varies(self.unit):
            raise InputError(f"with carry_over a subject's sessions are one sequence, so per={per!r} cannot be fitted.")
        count = len(labels)
        shape = {"dimension": per, "labels": labels} if count > 1 else {}
        for name, each in self.parameters.items():
            block = self._add(name, name, "centre", count, prior=each.prior, **shape)
            self.predictors[name] = Predictor(each.link, self.unit, _picking(block.span.start + np.arange(count)))

    def _add_formulas(self) -> None:
        layouts = self._layouts()
        sds: list[tuple[str, Group, str]] = []
        common = {}
        for name, layout in layouts.items():
            common[name] = self._add_common(self.parameters[name], layout)
            sds += [(name, group, self._add_sd(self.parameters[name], group)) for group in layout.groups]
        self._refuse_unknown_priors()
        correlated = self._add_correlations([name for name, group, _ in sds if group.label == "subject"])
        columns = {name: [np.ones((layout.common.shape[0], 1)), layout.common] for name, layout in layouts.items()}
        positions = {name: [each] for name, each in common.items()}
        for name, group, sd in sds:
            block = self._add_offsets(name, group, sd, layouts[name].cell)
            columns[name].append(group.matrix)
            positions[name].append(np.arange(self.size)[block.span])
            if name in correlated and group.label == "subject":
                self.correlated.append(block)
        for name, layout in layouts.items():
            matrix = sparse.hstack(columns[name], format="csr") @ _picking(np.concatenate(positions[name]))
            matrix.sort_indices()
            link = self.parameters[name].link
            self.predictors[name] = Predictor(link, layout.cell, sparse.csr_array(matrix), layout, common[name])

    def _layouts(self) -> dict[str, Layout]:
        model, needed = self.model, self.scored | (self.trials.choice >= 0)
        layouts: dict[str, Layout] = {}
        made: dict[Any, Layout] = {}
        for name, formula in model.formulas_for(self.trials).items():
            add_groups = model.grouping == "by-design" and bool(formula.common or formula.groups)
            if (key := (formula.common, formula.groups)) not in made:
                made[key] = (
                    lay_out_as_formerly(formula, self.trials, needed)
                    if model.coding == "format-2"
                    else lay_out(formula, self.trials, needed, add_groups)
                )
            layouts[name] = layout = made[key]
            if any(self._given_prior(self.parameters[name], label) for label in layout.spreads):
                layouts[name] = layout.as_effects()
            if layout.added:
                self.added_terms[name] = " + ".join(layout.added)
        return layouts

    def _add_common(self, parameter: Parameter, layout: Layout) -> np.ndarray:
        """The centre and the effects that all groups share. Returns their positions."""
        name, scale = parameter.name, parameter.prior.scale / 2
        blocks = [self._add(name, name, "centre", prior=parameter.prior)]
        if layout.to_effects is None:
            family = ("Normal",) if self.model.coding == "format-2" else ("StudentT", TAIL_FREEDOM)
            for label, spread in layout.spreads.items():
                prior = self._given_prior(parameter, label) or Prior.of(*family, 0, scale / spread)
                blocks.append(self._add(f"{name}:{label}", name, "effect", prior=prior))
        else:
            blocks += [self._add_contrasts(name, term, at.stop - at.start, scale) for term, at in layout.terms.items()]
        positions = np.concatenate([np.arange(self.size)[block.span] for block in blocks])
        if layout.to_effects is not None:
            names = [f"{name}:{label}" for label in layout.spreads]
            scales = Prior.of("StudentT", TAIL_FREEDOM, 0, scale).scale / np.array([*layout.spreads.values()])
            self.shown[name] = ShownEffects(names, positions[1:], layout.to_effects, scales)
        return positions

    def _add_contrasts(self, parameter: str, term: str, size: int, scale: float) -> Block:
        name = f"{parameter}:contrast({term})"
        if size == 1:
            return self._add(name, parameter, "contrast", prior=Prior.of("StudentT", TAIL_FREEDOM, 0, scale))
        # Independent t's would favour some differences over others. Normals that share an sd have the same tails.
        prior = Prior.of("InverseGamma", TAIL_FREEDOM, TAIL_FREEDOM * scale)
        sd = self._add_scale(f"{parameter}:contrast sd({term})", parameter, "contrast sd", prior)
        shape = {"dimension": f"contrast({term})", "labels": np.arange(size)}
        details = {"scale_cells": np.zeros(size, int), "trials_each": np.full(size, self.scored.sum() / size)}
        return self._add(name, parameter, "contrast", size, scale=sd, **shape, **details)

    def _add_scale(self, name: str, parameter: str, kind: str, prior: Prior) -> str:
        block = self._add(name, parameter, kind, prior=prior)
        self.predictors[block.name] = Predictor(block.link, np.zeros(0, int), _picking(np.array([block.span.start])))
        return block.name

    def _add_sd(self, parameter: Parameter, group: Group) -> str:
        default = Prior.of("HalfNormal", parameter.prior.scale / 2 / group.spread)
        if parameter.spread and group.label == "subject":
            default = parameter.spread
        prior = (self._given_prior(parameter, f"sd({group.label})") or default).within(POSITIVE)
        return self._add_scale(f"{parameter.name}:sd({group.label})", parameter.name, "sd", prior)

    def _add_correlations(self, parameters: list[str]) -> list[str]:
        """Among these parameters' offsets by subject, if the model asks for it. Returns those that are correlated."""
        if not self.model.correlated:
            return []
        if len(parameters) < 2:
            raise InputError("correlated=True needs several subjects and at least two parameters with (1|subject).")
        for index, name in enumerate(parameters[1:], 1):
            shape = {"dimension": f"loading{index}", "labels": parameters[:index]}
            self._add(f"{name}:loadings", name, "correlation", index, **shape)
        return parameters

    def _add_offsets(self, parameter: str, group: Group, sd: str, cell: np.ndarray) -> Block:
        width, dimension, labels = group.columns.shape[1], group.factor, group.levels
        if width > 1:
            dimension, labels = group.label, [f"{level}[{index}]" for level in labels for index in range(width)]
        elif dimension != "subject" and dimension in self._taken_names:
            dimension += " level"
        trials_each = np.repeat(np.bincount(group.codes[cell], self.scored) / width, width)
        details = {"scale": sd, "scale_cells": np.zeros(len(labels), int), "trials_each": trials_each}
        name = f"{parameter}:offset({group.label})"
        return self._add(name, parameter, "group", len(labels), dimension=dimension, labels=labels, **details)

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
        parameters, shifts = self.model.parameters(self.trials), {**dict.fromkeys(self.parameters, 0.1), **shifts}
        values = {
            name: xr.DataArray(parameters[name].link.inverse(parameters[name].prior.centre + shift))
            for name, shift in shifts.items()
        }
        return self.model.derived(self.trials, values)

    def _given_prior(self, parameter: Parameter, label: str) -> Prior | None:
        priors = self.model.priors
        return priors.get(f"{parameter.name}:{label}") or priors.get(f"{family_of(parameter.name)}:{label}")

    def _refuse_unknown_priors(self) -> None:
        known = {block.name: block.parameter for block in self.blocks.values() if block.kind in ("effect", "sd")}
        known |= {name: parameter for parameter, shown in self.shown.items() for name in shown.names}
        by_family = {name.replace(parameter, family_of(parameter), 1) for name, parameter in known.items()}
        for name in self.model.priors:
            if ":" in name and name not in {*known, *by_family}:
                raise unknown("effect", name, known, "priors")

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

    def shown_effects(self, parameter: str, effects: np.ndarray) -> dict[str, np.ndarray]:
        """One parameter's effects in the user's coding, from effects of shape (..., size)."""
        if (shown := self.shown.get(parameter)) is None:
            return {}
        return dict(zip(shown.names, np.moveaxis(effects[..., shown.positions] @ shown.matrix.T, -1, 0), strict=True))

    def with_shown_effects(self, effects: np.ndarray, values: Mapping[str, float]) -> np.ndarray:
        """Effects of shape (size,), moved so that these shown ones take these values and the others keep theirs."""
        effects = effects.copy()
        for parameter, shown in self.shown.items():
            wanted = [values.get(name, now) for name, now in self.shown_effects(parameter, effects).items()]
            effects[shown.positions] = np.linalg.solve(shown.matrix, np.array(wanted))
        return effects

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


def at_start(quantity: str) -> str:
    """The name of a drifting quantity's value on the first trial."""
    return f"{quantity}_start"


def storable(name: str) -> str:
    """A name as the posterior holds it: netCDF reads a slash as a path."""
    return name.replace("/", "∕")
