"""What a learner or a response offers to predictive checks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Statistic(NamedTuple):
    """One curve, computed alike for the data and for each simulation."""

    name: str
    x_title: str
    y_title: str
    points: Sequence[Any]  # numbers are joined by a line when plotted, and text is not
    values: np.ndarray  # (players, points)
