"""A statistic of the data beside the same statistic of simulated data, and whether the two agree."""

import functools
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

FREE_RUNNING, ONE_STEP = "free-running", "one-step"


def ratio(top: Any, bottom: Any) -> np.ndarray:
    """NaN, with no warning, where there is nothing to count."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.divide(top, bottom)


def rounded(value: float) -> str:
    """Three figures, with 1260 in the place of 1.26e+03."""
    return f"{float(f'{value:.3g}'):g}"


@dataclass(frozen=True)
class Curve:
    name: str
    kind: str
    x_title: str
    y_title: str
    points: Sequence[Any]  # numbers are joined by a line when plotted, and text is not
    values: np.ndarray  # (1 + runs, points): the data first, then each simulation
    levels: Sequence[str] = ()  # in a check that is split, each point's level

    def at_level(self, label: str) -> "Curve":
        """As one level's part of a split check."""
        return replace(self, levels=[label] * len(self.points)) if label else self

    def usable(self) -> np.ndarray:
        finite = np.isfinite(self.values)
        usable = finite[0] & (finite[1:].mean(axis=0) > 0.5)
        # In a split check, a share that is zero in every simulation too is one of another level's trials.
        return usable & self.values.any(axis=0) if self.levels else usable

    @functools.cached_property
    def _table(self) -> pd.DataFrame:
        usable = self.usable()
        values = self.values[:, usable]
        lower, middle, upper = np.nanquantile(values[1:], [0.025, 0.5, 0.975], axis=0)
        keys = {"level": self.levels} if self.levels else {}
        keys["point"] = self.points
        columns = {name: np.array(list(each), object)[usable] for name, each in keys.items()}
        columns |= {"observed": values[0], "predicted": middle, "lower": lower, "upper": upper}
        return pd.DataFrame({"check": self.name, **columns})

    def table(self) -> pd.DataFrame:
        return self._table.copy()

    def verdict(self) -> tuple[float, str]:
        """How often a simulation lies as far from the others as the data do, over the whole curve; and where."""
        values = self.values[:, self.usable()]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            spread = np.nanstd(values, axis=0) + 1e-9 * np.nanmax(np.abs(values), axis=0)
            squares = np.nan_to_num(((values - np.nanmean(values, axis=0)) / spread) ** 2)
        distance = squares.sum(axis=1)
        worst = self._table.iloc[int(squares[0].argmax())]
        place = worst["point"] if isinstance(worst["point"], str) else rounded(worst["point"])
        where = f"{self.x_title} {place}".strip() + (f" in {worst['level']}" if self.levels else "")
        observed, lower, upper = (rounded(worst[name]) for name in ("observed", "lower", "upper"))
        return float((distance >= distance[0]).mean()), f"{where}: {observed} observed, {lower} to {upper} simulated"


def joined(curves: Iterable[Curve]) -> list[Curve]:
    """The levels' parts of each check as one curve, so that a split adds no chances of a false alarm."""
    by_name: dict[str, list[Curve]] = {}
    for curve in curves:
        by_name.setdefault(curve.name, []).append(curve)
    return [
        replace(
            parts[0],
            points=[point for part in parts for point in part.points],
            values=np.hstack([part.values for part in parts]),
            levels=[level for part in parts for level in part.levels],
        )
        for parts in by_name.values()
    ]
