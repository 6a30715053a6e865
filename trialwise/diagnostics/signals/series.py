"""One signal's rows, cut into the units between which its slope may differ, and those into stretches of time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trialwise.diagnostics.signals.pooling import pooled
from trialwise.diagnostics.signals.regressors import Column, Factor, label_of
from trialwise.diagnostics.signals.slopes import Slope, slopes_of
from trialwise.diagnostics.signals.whitening import baseline_columns, whitened

SHORTEST_STRETCH = 60  # trials, to tell the noise's spectrum; shorter sessions are joined
FEWEST_COUNTS = 100  # in a stretch, for a slope in log rate; with fewer, its p is too small
FEWEST_SESSIONS = 5  # of a lone subject, for the test to be taken over them
# Columns under the part of them that changes within units. For prediction_error:group, each subject has a slope on the
# error, and those slopes are regressed on the group.
type Families = dict[Column, list[Column]]


@dataclass(frozen=True)
class Estimate:
    """One term of one signal."""

    term: str
    slope: Slope
    unit: str  # what it was tested across: "subject", "session" or "trial"
    parts: list[float]  # each unit's own slope, where the term is their mean


@dataclass(frozen=True)
class Series:
    """The usable rows of all signals. Every array has one entry for each, but the controls are by `trial_row`."""

    signal: np.ndarray
    trial_row: np.ndarray
    subject: np.ndarray
    session: np.ndarray
    place: np.ndarray  # in the session
    columns: list[Column]
    controls: np.ndarray
    previous: np.ndarray  # the further controls of the stricter test
    with_time: bool
    log_link: bool

    def estimates(self, rows: np.ndarray) -> tuple[list[Estimate], list[Estimate]]:
        """Of the signal in these rows, which are in order of session and time: as asked, and by the stricter test."""
        if not len(rows):
            return [], []
        unit, units = self._units(rows)
        families = self._families(units)
        if not families:
            return [], []
        first_rows = np.array([stretches[0][0] for stretches in units])
        usual, stricter = zip(*(self._slopes(stretches, list(families)) for stretches in units), strict=True)
        return _pooled(families, usual, first_rows, unit), _pooled(families, stricter, first_rows, unit)

    def _families(self, units: list[list[np.ndarray]]) -> Families:
        rows = np.concatenate([stretch for each in units for stretch in each])
        unit = np.repeat(np.arange(len(units)), [sum(map(len, each)) for each in units])
        families: Families = {}
        for column in self.columns:
            within = tuple(factor for factor in column if not factor.is_constant_within(rows, unit))
            if within:
                families.setdefault(within, []).append(column)
        return families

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

    def _slopes(self, stretches: list[np.ndarray], columns: list[Column]) -> tuple[dict[int, Slope], dict[int, Slope]]:
        """Of one unit: without and with the controls of the trial before."""
        parts, by_stretch = [], []
        for rows in stretches:
            signal = self.signal[rows]
            if not np.ptp(signal) or (self.log_link and signal.sum() < FEWEST_COUNTS):
                continue
            by_stretch.append(np.stack(np.broadcast_arrays(*(self._by_draw(column, rows) for column in columns))))
            own = self.trial_row[rows]
            regressors = np.hstack([by_stretch[-1].mean(axis=2).T, self.controls[own], self.previous[own]])
            baseline = baseline_columns(self.session[rows], self.place[rows], self.with_time)
            parts.append(whitened(signal, regressors, baseline, self.log_link))
        if not parts:
            return {}, {}
        draws = np.concatenate(by_stretch, axis=1)
        usual = slopes_of([each.with_first(len(columns) + self.controls.shape[1]) for each in parts], draws)
        return usual, slopes_of(parts, draws) if self.previous.size else {}

    def _by_draw(self, column: Column, rows: np.ndarray) -> np.ndarray:
        values = np.ones((len(rows), 1))
        for factor in column:
            values = values * (
                factor.values[rows, None] if factor.draws is None else factor.draws[self.trial_row[rows]]
            )
        return values


def _pooled(
    families: Families, by_unit: Sequence[dict[int, Slope]], first_rows: np.ndarray, unit: str
) -> list[Estimate]:
    estimates = []
    for index, (within, columns) in enumerate(families.items()):
        has_slope = np.array([index in each for each in by_unit])
        slopes = [each[index] for each in by_unit if index in each]
        design = np.column_stack([_product({*column} - {*within}, first_rows[has_slope]) for column in columns])
        parts = [float(each.mean) for each in slopes] if len(columns) == 1 else []
        for column, slope in zip(columns, pooled(slopes, design), strict=False):
            estimates.append(Estimate(label_of(column), slope, unit if len(slopes) > 1 else "trial", parts))
    return estimates


def _product(factors: set[Factor], rows: np.ndarray) -> np.ndarray:
    return np.prod([np.ones(len(rows)), *(factor.values[rows] for factor in factors)], axis=0)


def _runs(rows: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)
