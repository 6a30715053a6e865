"""A fitted design laid over another table, with the coding that it was fitted with."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from trialwise.data import Trials
from trialwise.data.cells import label, listed
from trialwise.errors import InputError
from trialwise.parameters.blocks import Predictor
from trialwise.parameters.design import UNIT_ROLES, Design
from trialwise.parameters.formulas.covariates import combined, covariate_frame_like, factor_codes
from trialwise.parameters.formulas.layout import Factor, Group
from trialwise.parameters.hierarchy import Hierarchy

FITTED = -1  # in place of a new level's number


class ExtendedDesign(Design[Any]):
    """Each subject has its own copy of every effect that its trials depend on, as if it alone had joined the fit.

    For each effect: `subject`; `source`, its position among the fitted effects; and whether it `is_new`, the offset of
    a level that the fit has not seen. Its source is then the same offset of the first fitted level. `session` is the
    one that a new offset belongs to, or -1 if it bears on more.
    """

    def __init__(self, fitted: Design[Any], trials: Trials) -> None:
        Hierarchy.__init__(self)
        self.fitted, self.model, self.trials, self.per = fitted, fitted.model, trials, None
        self.parameters, self.drifting_quantities, self.paths = fitted.parameters, fitted.drifting_quantities, {}
        self.scored = self.model.scored(trials)
        self._sequences = self.model.sequences(trials)
        self._needed = self.scored | self.model.happened(trials)
        self._refuse_subjects_without_population()

        cells, parts = {}, []
        for name in self.parameters:
            cells[name], entries = self._apart(name) if fitted.per else self._by_formula(name)
            parts.append(entries.assign(parameter=name))
        entries = pd.concat(parts, ignore_index=True)
        effects = entries.groupby(["subject", "source", "level"])
        entries["effect"] = effects.ngroup()
        first = effects["session"].first().reset_index()
        self.subject, self.source, self.session = (first[key].to_numpy() for key in ("subject", "source", "session"))
        self.is_new = first["level"].to_numpy() != FITTED
        self.size = len(first)
        for name, cell in cells.items():
            own = entries[entries["parameter"] == name]
            matrix = sparse.csr_array((own["value"], (own["cell"], own["effect"])), (cell.max() + 1, self.size))
            self.predictors[name] = Predictor(fitted.predictors[name].link, cell, matrix)
        self.per_trial = frozenset(name for name, cell in cells.items() if self.varies(cell))

    def _refuse_subjects_without_population(self) -> None:
        fitted, trials = self.fitted.trials, self.trials
        if len(fitted.subjects) > 1 or self.fitted.per == "all":
            return
        both_named = "subject" in fitted.roles and "subject" in trials.roles
        if len(trials.subjects) > 1 or (both_named and trials.subjects != fitted.subjects):
            raise InputError(
                f"{trials.source} has the subjects {listed(trials.subjects)}, and the fit is of one subject "
                f"({fitted.subjects[0]}), so it has no population for others. Fit several subjects together."
            )

    def _apart(self, name: str) -> tuple[np.ndarray, pd.DataFrame]:
        """Where subjects or sessions were fitted apart, only those have parameters."""
        fitted, trials = self.fitted, self.trials
        roles = [role for role in UNIT_ROLES[str(fitted.per)] if role in fitted.trials.roles]
        roles = [role for role in roles if role != "subject" or len(fitted.trials.subjects) > 1]
        trials.require(*roles, by=f"a fit of each {fitted.per}")
        unit, labels = factor_codes(trials, roles)
        known = _places(labels, factor_codes(fitted.trials, roles)[1])
        if (known < 0).any():
            raise InputError(
                f"{trials.where(int(np.argmax(known[unit] < 0)))}: the {fitted.per} {labels[known.argmin()]} is new, "
                f"and each {fitted.per} was fitted apart, so there is no population to infer it from. "
                "Fit with method='nuts', or fit the new table."
            )
        cell, example = combined([trials.subject, unit], len(trials))
        source = fitted.blocks[name].span.start + known[unit[example]]
        return cell, self._entries(example, np.arange(len(example)), source, 1.0)

    def _by_formula(self, name: str) -> tuple[np.ndarray, pd.DataFrame]:
        fitted, trials = self.fitted, self.trials
        predictor, formula = fitted.predictors[name], self.model.formulas_for(fitted.trials)[name]
        assert predictor.layout
        assert predictor.common is not None
        fitted_needed = fitted.scored | self.model.happened(fitted.trials)
        frame, codes = covariate_frame_like(formula, fitted.trials, fitted_needed, trials, self._needed)
        groups = predictor.layout.groups
        factors = [Factor.found(group.factor_columns, trials, self._needed, formula) for group in groups]
        cell, example = combined([trials.subject, *codes, *(each.codes for each in factors)], len(trials))
        cells = frame.iloc[example]

        common = sparse.hstack([np.ones((len(cells), 1)), predictor.layout.common_at(cells)], format="coo")
        parts = [self._entries(example, common.row, predictor.common[common.col], common.data)]
        parts += [self._offsets(name, *each, cells, example) for each in zip(groups, factors, strict=True)]
        entries = pd.concat(parts)
        if (wrong := entries["cell"][~np.isfinite(entries["value"])]).size:
            where = trials.where(example[wrong.iloc[0]])
            raise InputError(f"{where}: a term of formula {formula.text!r} is not finite. Correct its column.")
        return cell, entries

    def _offsets(self, name: str, group: Group, factor: Factor, cells: pd.DataFrame, example: np.ndarray) -> Any:
        block, columns = self.fitted.blocks[f"{name}:offset({group.label})"], group.columns_at(cells).tocoo()
        rows = example[columns.row]
        known = _places(factor.levels, group.levels)[factor.codes[rows]]
        source = block.span.start + np.maximum(known, 0) * columns.shape[1] + columns.col
        entries = self._entries(example, columns.row, source, columns.data)
        # By the labels' order, so that any part of the table has its effects in the same order as the whole.
        number = np.argsort(np.argsort(factor.levels))
        entries["level"] = np.where(known < 0, number[factor.codes[rows]], FITTED)
        crossed = combined([factor.codes, self.trials.session], len(self.trials))[1]
        is_session = len(crossed) == len(factor.levels) == self.trials.session.max() + 1
        if is_session and group.factor != "subject" and not self.varies(factor.codes):
            entries["session"] = np.where(known < 0, self.trials.session[rows], -1)
        return entries

    def _entries(self, example: np.ndarray, cell: np.ndarray, source: np.ndarray, value: Any) -> pd.DataFrame:
        """Of a predictor's matrix. `example` has a row of the table for each cell."""
        subject = self.trials.subject[example[cell]]
        columns = {"cell": cell, "subject": subject, "source": source, "value": value}
        return pd.DataFrame(columns | {"level": FITTED, "session": -1})


def _places(labels: list[str], known: list[str]) -> np.ndarray:
    """-1 for a label that is not known. Session 3 and session 3.0 are the same."""

    def spelled(text: str) -> tuple[str, ...]:
        return tuple(map(label, text.split(":")))

    place = {spelled(text): index for index, text in enumerate(known)}
    return np.array([place.get(spelled(text), -1) for text in labels])
