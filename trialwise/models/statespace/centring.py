"""Intercepts that are sampled where the data are.

An intercept is the prediction where every regressor is zero, which may be far from any row. A prior on it then also
constrains the slopes, and by an amount that depends on the regressors' origin. So the scalar that takes the prior,
the formula and the subjects' offsets is the prediction at the regressors' means, and the intercept follows from it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from trialwise.models.statespace.kernels.passes import STEPS, Program, integers_at
from trialwise.models.statespace.kernels.vectors import array, kernel, like, wide

AT_MEAN = "at_mean"


def at_mean_name(intercept: str) -> str:
    """`weights[0,at_mean]` for `weights[0,intercept]`, and `intercept[0,at_mean]` for `intercept[0]`."""
    labels = intercept.removesuffix("]")
    return f"{labels.removesuffix(',intercept') if labels.startswith('weights') else labels},{AT_MEAN}]"


@dataclass(frozen=True, eq=False)
class Centring:
    """For an array that holds intercepts: intercept = scalar − Σ slope × its regressor's mean."""

    entries: np.ndarray  # which of the array's entries are sampled so
    slopes: str  # the array that holds their slopes, which may be the same one
    owners: np.ndarray  # for each entry of that, the flat position of its intercept
    means: np.ndarray  # and the mean of its regressor

    @cached_property
    def terms(self) -> Any:
        """Sparse, (entries of the intercepts' array, entries of the slopes')."""
        owners, means = (each.ravel() for each in np.broadcast_arrays(self.owners, self.means))
        used = np.flatnonzero(self.entries.ravel()[owners] & (means != 0))
        return sparse.coo_array((means[used], (owners[used], used)), (self.entries.size, len(owners)))

    def shift(self, slopes: np.ndarray, leading: int = 0) -> np.ndarray:
        """Each scalar less its intercept. `slopes` has `leading` axes before its own, and so has the result."""
        flat = slopes.reshape(-1, self.terms.shape[1])
        return (self.terms.tocsr() @ flat.T).T.reshape(*slopes.shape[:leading], *self.entries.shape)

    def add_intercepts(self, program: Program, scalars: int, slopes: int) -> tuple[int, list[Any]]:
        """Add the pass that fills the array. Returns its slot, and the pass that hands its gradient back."""
        varying = program.varies(scalars) or program.varies(slopes)
        slot = program.region(self.entries.size, varying=varying)
        program.region(self.entries.size, slot=slot + 1, varying=varying)
        means = program.table(np.append(self.terms.data, 0.0)[None, None], "all")
        owners, positions = (each.astype(np.int64) for each in (self.terms.row, self.terms.col))
        settings = [slot, scalars, slopes, self.entries.size, self.terms.nnz, owners, positions, means]
        function = _intercepts_wide if program.width > 1 else _intercepts_narrow
        program.add(function, *settings, False)
        return slot, [function, *settings, True]


@kernel
def _intercepts(job: Any, settings: Any, result: Any) -> None:
    by_result = like(result, array(job, settings[0] + 1))
    scalars, by_scalar = like(result, array(job, settings[1])), like(result, array(job, settings[1] + 1))
    slopes, by_slope = like(result, array(job, settings[2])), like(result, array(job, settings[2] + 1))
    size, terms = settings[3], settings[4]
    owners, positions = integers_at(settings[5]), integers_at(settings[6])
    means = array(job, settings[7])
    backward = settings[8]
    for t in range(job[STEPS] if result.stride else 1):
        if backward:
            for at in range(size):
                by_scalar[t, at] += by_result[t, at]
            for term in range(terms):
                by_slope[t, positions[term]] -= by_result[t, owners[term]] * means[term]
        else:
            for at in range(size):
                result[t, at] = scalars[t, at]
                by_result[t, at] = 0.0
            for term in range(terms):
                result[t, owners[term]] -= slopes[t, positions[term]] * means[term]


def _intercepts_wide(job: Any, settings: Any) -> None:
    _intercepts(job, settings, wide(array(job, settings[0])))


def _intercepts_narrow(job: Any, settings: Any) -> None:
    _intercepts(job, settings, array(job, settings[0]))
