"""Coordinates in which the chains' new offsets are close to independent standard Normals."""

import numpy as np
import pandas as pd
from scipy import sparse

from trialwise.parameters.extended import ExtendedDesign

FITTED, SUBJECT, SESSION = range(3)  # the tiers of effects; each is regressed on those before it
WIDENING = 1.3  # a proposal narrower than the posterior would seldom reach its tails


class Blocks:
    """The new offsets that move together: all of one session, or all the others of one subject."""

    def __init__(self, design: ExtendedDesign) -> None:
        self.tier = np.where(design.is_new, np.where(design.session < 0, SUBJECT, SESSION), FITTED)
        self.new_tiers = np.unique(self.tier[design.is_new])
        new = pd.DataFrame({"subject": design.subject, "session": design.session})[design.is_new]
        members = [new.index[each] for each in new.groupby(list(new)).indices.values()]
        self.by_size = [
            np.array([each for each in members if len(each) == size]) for size in sorted({*map(len, members)})
        ]
        # For each offset, the sum over its trials of what the earlier tiers add to the same parameter.
        gram = sparse.coo_array(
            sum(each.matrix.T @ (each.matrix * np.bincount(each.cell)[:, None]) for each in design.predictors.values())
        )
        is_earlier = self.tier[gram.col] < self.tier[gram.row]
        self.regressors = sparse.csr_array((gram.data * is_earlier, (gram.row, gram.col)), gram.shape)


class Proposal:
    """offsets = stretch²·mean + stretch·root @ standardised, fitted to the chains' effects and sds, (size, chains).

    The mean is a regression on the earlier tiers: where the trials fix a sum of offsets, one falls as another rises.
    The stretch is how a Normal posterior's width follows its prior's sd: in proportion where the trials say nothing,
    and not at all where they say everything.
    """

    def __init__(self, blocks: Blocks, effects: np.ndarray, sds: np.ndarray) -> None:
        self._blocks = blocks
        regressors = blocks.regressors @ effects
        regressors -= regressors.mean(axis=1, keepdims=True)
        scale = 1 / np.maximum(regressors.std(axis=1, keepdims=True), 1e-12)
        slopes = []
        for members in blocks.by_size:
            x = regressors[members] * scale[members]
            inverse = np.linalg.pinv(x @ x.mT, rcond=1e-8, hermitian=True)
            slopes.append(effects[members] @ x.mT @ inverse * scale[members].mT)
        self._regression = self._block_diagonal(slopes) @ blocks.regressors
        centre = effects.mean(axis=1, keepdims=True)
        self._intercept = centre - self._regression @ centre

        self._typical_variance = (sds**2).mean(axis=1, keepdims=True)
        unexplained = ((effects - self._mean(effects)) ** 2).mean(axis=1, keepdims=True)
        self._known = np.clip(1 - unexplained / self._typical_variance, 0, 1)
        residuals, roots = self._residuals(effects, self.stretch(sds)), []
        for members in blocks.by_size:
            covariance = residuals[members] @ residuals[members].mT / effects.shape[1]
            roots.append(WIDENING * np.linalg.cholesky(covariance + 1e-14 * np.eye(members.shape[1])))
        self._root = self._block_diagonal(roots)
        self._whitening = self._block_diagonal([np.linalg.inv(each) for each in roots])

    def _block_diagonal(self, matrices: list[np.ndarray]) -> sparse.csr_array:
        whole = sparse.csr_array(self._blocks.regressors.shape)
        for members, each in zip(self._blocks.by_size, matrices, strict=True):
            rows, columns = np.broadcast_arrays(members[:, :, None], members[:, None, :])
            whole += sparse.csr_array((each.ravel(), (rows.ravel(), columns.ravel())), whole.shape)
        return whole

    def _mean(self, effects: np.ndarray) -> np.ndarray:
        return self._intercept + self._regression @ effects

    def _residuals(self, effects: np.ndarray, stretch: np.ndarray) -> np.ndarray:
        return effects / stretch - stretch * self._mean(effects)

    def stretch(self, sds: np.ndarray) -> np.ndarray:
        ratio = sds**2 / self._typical_variance
        return np.sqrt(ratio / (self._known * ratio + 1 - self._known))

    def standardised(self, effects: np.ndarray, stretch: np.ndarray) -> np.ndarray:
        return self._whitening @ self._residuals(effects, stretch)

    def restored(self, standardised: np.ndarray, stretch: np.ndarray, earlier: np.ndarray, first: int) -> np.ndarray:
        """The effects, of which the tiers before the `first` are those of `earlier`."""
        effects, residuals = earlier, self._root @ standardised
        for tier in self._blocks.new_tiers[self._blocks.new_tiers >= first]:
            offsets = stretch * (stretch * self._mean(effects) + residuals)
            effects = np.where(self._blocks.tier[:, None] == tier, offsets, effects)
        return effects
