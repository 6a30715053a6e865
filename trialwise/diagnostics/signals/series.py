"""One signal's rows, cut into the units between which its slope may differ, and those into stretches of time."""

from dataclasses import dataclass

import numpy as np

from trialwise.diagnostics.signals.pooling import pooled
from trialwise.diagnostics.signals.regressors import Column, Factor, label_of
from trialwise.diagnostics.signals.slopes import Slope, slopes_of
from trialwise.diagnostics.signals.whitening import baseline_columns, whitened

SHORTEST_STRETCH = 60  # trials, to tell the noise's spectrum; shorter sessions are joined
FEWEST_SESSIONS = 5  # of a lone subject, for the test to be taken over them


@dataclass(frozen=True)
class Estimate:
    """One term of one signal."""

    term: str
    slope: Slope
    unit: str  # what it was tested across: "subject", "session" or "trial"
    parts: list[float]  # each unit's own slope, where the term is their mean


@dataclass(frozen=True)
class Series:
    """The usable rows of all signals. Every array has one entry for each, but `controls` is by `trial_row`."""

    signal: np.ndarray
    trial_row: np.ndarray
    subject: np.ndarray
    session: np.ndarray
    place: np.ndarray  # in the session
    columns: list[Column]
    controls: dict[frozenset[str], np.ndarray]
    log_link: bool

    def estimates(self, rows: np.ndarray, controls: list[str]) -> list[Estimate]:
        """Of the signal in these rows, which are in order of session and time."""
        if not len(rows):
            return []
        unit, units = self._units(rows)
        rows = np.concatenate([stretch for each in units for stretch in each])
        number = np.repeat(np.arange(len(units)), [sum(map(len, each)) for each in units])
        factors = {factor for column in self.columns for factor in column}
        between = {factor for factor in factors if factor.is_constant_within(rows, number)}
        # In prediction_error:group, each subject has a slope on the first, and those are regressed on the second.
        families: dict[Column, list[Column]] = {}
        for column in self.columns:
            families.setdefault(tuple(factor for factor in column if factor not in between), []).append(column)
        families.pop((), None)
        by_unit = [self._slopes(stretches, list(families), controls) if families else {} for stretches in units]
        estimates = []
        for index, (within, columns) in enumerate(families.items()):
            told = [number for number, each in enumerate(by_unit) if index in each]
            slopes = [by_unit[number][index] for number in told]
            examples = np.array([units[number][0][0] for number in told], int)
            design = np.column_stack([_product({*column} - {*within}, examples) for column in columns])
            for column, slope in zip(columns, pooled(slopes, design), strict=False):
                parts = [float(each.mean) for each in slopes] if len(columns) == 1 else []
                estimates.append(Estimate(label_of(column), slope, unit if len(told) > 1 else "trial", parts))
        return estimates

    def _units(self, rows: np.ndarray) -> tuple[str, list[list[np.ndarray]]]:
        subjects = [self._stretches(each) for each in _runs(rows, self.subject)]
        if len(subjects) == 1 and len(subjects[0]) >= FEWEST_SESSIONS:
            return "session", [[stretch] for stretch in subjects[0]]
        return "subject", subjects

    def _stretches(self, rows: np.ndarray) -> list[np.ndarray]:
        stretches: list[np.ndarray] = []
        for session in _runs(rows, self.session):
            if stretches and len(stretches[-1]) < SHORTEST_STRETCH:
                session = np.concatenate([stretches.pop(), session])
            stretches.append(session)
        if len(stretches) > 1 and len(stretches[-1]) < SHORTEST_STRETCH:
            stretches[-2:] = [np.concatenate(stretches[-2:])]
        return stretches

    def _slopes(self, stretches: list[np.ndarray], columns: list[Column], controls: list[str]) -> dict[int, Slope]:
        held = [each for names, each in self.controls.items() if names <= {*controls}]
        parts, draws = [], []
        for rows in stretches:
            if not np.ptp(self.signal[rows]):
                continue
            draws.append(np.stack(np.broadcast_arrays(*(self._by_draw(column, rows) for column in columns))))
            regressors = np.hstack([draws[-1].mean(axis=2).T, *(each[self.trial_row[rows]] for each in held)])
            baseline = baseline_columns(self.session[rows], self.place[rows], "time" in controls)
            parts.append(whitened(self.signal[rows], regressors, baseline, self.log_link))
        return slopes_of(parts, np.concatenate(draws, axis=1)) if parts else {}

    def _by_draw(self, column: Column, rows: np.ndarray) -> np.ndarray:
        values = np.ones((len(rows), 1))
        for factor in column:
            values = values * (
                factor.values[rows, None] if factor.draws is None else factor.draws[self.trial_row[rows]]
            )
        return values


def _product(factors: set[Factor], rows: np.ndarray) -> np.ndarray:
    return np.prod([np.ones(len(rows)), *(factor.values[rows] for factor in factors)], axis=0)


def _runs(rows: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)
