"""What a fit says of new offsets before their trials are seen: a mixture, with one Normal for each of its draws."""

import numpy as np

from trialwise.parameters.extended import ExtendedDesign
from trialwise.results.sample import evenly


class FittedPrior:
    """`picks`, of shape (subjects, chains), say which of the fit's draws each subject has in each chain.

    Effects are those of the extended design, (size, chains).
    """

    def __init__(self, design: ExtendedDesign, fitted_effects: np.ndarray) -> None:
        self.design, self.count = design, len(fitted_effects)
        fitted = design.fitted
        sources, self._source = np.unique(design.source, return_inverse=True)
        self._values = fitted_effects[:, sources].T
        self._sds = fitted.offset_sds(sources, fitted_effects).T
        # For each correlated parameter, the new subjects' offsets.
        self._correlated = np.array(
            [np.flatnonzero(design.is_new & block.locate(design.source)[0]) for block in fitted.correlated], int
        )
        self._factor = fitted.correlation_factor(fitted_effects)
        self._inverse_factor = np.linalg.inv(self._factor)

    def even_picks(self, chains: int) -> np.ndarray:
        return np.tile(evenly(self.count, chains), (len(self.design.trials.subjects), 1))

    def _picked(self, by_source: np.ndarray, picks: np.ndarray) -> np.ndarray:
        return by_source[self._source[:, None], picks[self.design.subject]]

    def fitted_effects(self, picks: np.ndarray) -> np.ndarray:
        """With every new offset at zero."""
        return self._picked(self._values, picks) * ~self.design.is_new[:, None]

    def sds(self, picks: np.ndarray) -> np.ndarray:
        """With 1 for the fitted effects."""
        return np.where(self.design.is_new[:, None], self._picked(self._sds, picks), 1.0)

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        standard = rng.normal(size=(self.design.size, picks.shape[1]))
        if self._correlated.size:
            standard[self._correlated] = self._mixed(self._factor, standard, picks)[0]
        return self.fitted_effects(picks) + standard * self.sds(picks) * self.design.is_new[:, None]

    def log_density(self, effects: np.ndarray, picks: np.ndarray) -> np.ndarray:
        """Each new offset's share of it, up to a constant, and 0 for the fitted effects."""
        sds = self.sds(picks)
        standard = effects * self.design.is_new[:, None] / sds
        if self._correlated.size:
            standard[self._correlated], diagonal = self._mixed(self._inverse_factor, standard, picks)
            sds[self._correlated] /= diagonal
        return -(standard**2) / 2 - np.log(sds)

    def _mixed(self, matrices: np.ndarray, values: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The correlated offsets' values times each draw's matrix, and that matrix's diagonal."""
        own = matrices[picks[self.design.subject[self._correlated[0]]]]
        return np.einsum("scij,jsc->isc", own, values[self._correlated]), np.einsum("scii->isc", own)
