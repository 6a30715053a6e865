"""A statistic of the data beside the same statistic of simulated data, and whether the two agree."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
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

    def usable(self) -> np.ndarray:
        finite = np.isfinite(self.values)
        return finite[0] & (finite[1:].mean(axis=0) > 0.5)

    def table(self) -> pd.DataFrame:
        values = self.values[:, self.usable()]
        lower, middle, upper = np.nanquantile(values[1:], [0.025, 0.5, 0.975], axis=0)
        points = pd.Series(self.points, dtype=object)[self.usable()].to_numpy()
        columns = {"observed": values[0], "predicted": middle, "lower": lower, "upper": upper}
        return pd.DataFrame({"check": self.name, "point": points, **columns})

    def verdict(self) -> tuple[float, str]:
        """How often a simulation lies as far from the others as the data do, over the whole curve; and where."""
        values = self.values[:, self.usable()]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            spread = np.nanstd(values, axis=0) + 1e-9 * np.nanmax(np.abs(values), axis=0)
            squares = np.nan_to_num(((values - np.nanmean(values, axis=0)) / spread) ** 2)
        distance, worst = squares.sum(axis=1), self.table().iloc[int(squares[0].argmax())]
        place = worst["point"] if isinstance(worst["point"], str) else rounded(worst["point"])
        where = f"{self.x_title} {place}".strip()
        observed, lower, upper = map(rounded, worst[["observed", "lower", "upper"]])
        return float((distance >= distance[0]).mean()), f"{where}: {observed} observed, {lower} to {upper} simulated"
