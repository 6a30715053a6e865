"""From a model's formulas to blocks of effects with their default priors: centres, contrasts, sds and offsets."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from trialwise.data import Trials
from trialwise.errors import InputError, unknown
from trialwise.parameters.blocks import Block, Predictor, ShownEffects, picking
from trialwise.parameters.declarations import Parameter, family_of
from trialwise.parameters.declared import Declared
from trialwise.parameters.formulas.former_layout import lay_out_as_formerly
from trialwise.parameters.formulas.layout import Group, Layout, lay_out
from trialwise.parameters.hierarchy import Hierarchy
from trialwise.parameters.priors import POSITIVE, Prior

TAIL_FREEDOM = 4  # of the Student's t on effects, which lets one condition differ a lot from the rest


@dataclass
class FormulaBlocks:
    """Adds to `hierarchy` what the formulas call for."""

    hierarchy: Hierarchy
    model: Declared
    trials: Trials
    parameters: dict[str, Parameter]
    scored: np.ndarray
    taken_names: Callable[[], Collection[Any]]  # which a grouping column's dimension must avoid
    shown: dict[str, ShownEffects] = field(default_factory=dict)
    added_terms: dict[str, str] = field(default_factory=dict)

    def add_all(self) -> None:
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
            positions[name].append(np.arange(self.hierarchy.size)[block.span])
            if name in correlated and group.label == "subject":
                self.hierarchy.correlated.append(block)
        for name, layout in layouts.items():
            matrix = sparse.hstack(columns[name], format="csr") @ picking(np.concatenate(positions[name]))
            matrix.sort_indices()
            link = self.parameters[name].link
            self.hierarchy.predictors[name] = Predictor(
                link, layout.cell, sparse.csr_array(matrix), layout, common[name]
            )

    def _layouts(self) -> dict[str, Layout]:
        model = self.model
        needed = self.scored | self.model.happened(self.trials)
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
        name = parameter.name
        scale = parameter.prior.scale / 2
        blocks = [self.hierarchy.add(name, name, "centre", prior=parameter.prior)]
        if layout.to_effects is None:
            family = ("Normal",) if self.model.coding == "format-2" else ("StudentT", TAIL_FREEDOM)
            for label, spread in layout.spreads.items():
                prior = self._given_prior(parameter, label) or Prior.of(*family, 0, scale / spread)
                blocks.append(self.hierarchy.add(f"{name}:{label}", name, "effect", prior=prior))
        else:
            blocks += [self._add_contrasts(name, term, at.stop - at.start, scale) for term, at in layout.terms.items()]
        positions = np.concatenate([np.arange(self.hierarchy.size)[block.span] for block in blocks])
        if layout.to_effects is not None:
            names = [f"{name}:{label}" for label in layout.spreads]
            scales = Prior.of("StudentT", TAIL_FREEDOM, 0, scale).scale / np.array([*layout.spreads.values()])
            self.shown[name] = ShownEffects(names, positions[1:], layout.to_effects, scales)
        return positions

    def _add_contrasts(self, parameter: str, term: str, size: int, scale: float) -> Block:
        name = f"{parameter}:contrast({term})"
        if size == 1:
            return self.hierarchy.add(name, parameter, "contrast", prior=Prior.of("StudentT", TAIL_FREEDOM, 0, scale))
        # Independent t's would favour some differences over others. Normals that share an sd have the same tails.
        prior = Prior.of("InverseGamma", TAIL_FREEDOM, TAIL_FREEDOM * scale)
        sd = self._add_scale(f"{parameter}:contrast sd({term})", parameter, "contrast sd", prior)
        shape = {"dimension": f"contrast({term})", "labels": np.arange(size)}
        details = {"scale_cells": np.zeros(size, int), "trials_each": np.full(size, self.scored.sum() / size)}
        return self.hierarchy.add(name, parameter, "contrast", size, scale=sd, **shape, **details)

    def _add_scale(self, name: str, parameter: str, kind: str, prior: Prior) -> str:
        block = self.hierarchy.add(name, parameter, kind, prior=prior)
        self.hierarchy.predictors[block.name] = Predictor(
            block.link, np.zeros(0, int), picking(np.array([block.span.start]))
        )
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
            self.hierarchy.add(f"{name}:loadings", name, "correlation", index, **shape)
        return parameters

    def _add_offsets(self, parameter: str, group: Group, sd: str, cell: np.ndarray) -> Block:
        width = group.columns.shape[1]
        dimension, labels = group.factor, group.levels
        if width > 1:
            dimension, labels = group.label, [f"{level}[{index}]" for level in labels for index in range(width)]
        elif dimension != "subject" and dimension in self.taken_names():
            dimension += " level"
        trials_each = np.repeat(np.bincount(group.codes[cell], self.scored) / width, width)
        details = {"scale": sd, "scale_cells": np.zeros(len(labels), int), "trials_each": trials_each}
        name = f"{parameter}:offset({group.label})"
        return self.hierarchy.add(name, parameter, "group", len(labels), dimension=dimension, labels=labels, **details)

    def _given_prior(self, parameter: Parameter, label: str) -> Prior | None:
        priors = self.model.priors
        return priors.get(f"{parameter.name}:{label}") or priors.get(f"{family_of(parameter.name)}:{label}")

    def _refuse_unknown_priors(self) -> None:
        known = {
            block.name: block.parameter for block in self.hierarchy.blocks.values() if block.kind in ("effect", "sd")
        }
        known |= {name: parameter for parameter, shown in self.shown.items() for name in shown.names}
        by_family = {name.replace(parameter, family_of(parameter), 1) for name, parameter in known.items()}
        for name in self.model.priors:
            if ":" in name and name not in {*known, *by_family}:
                raise unknown("effect", name, known, "priors")
