"""What is read from a fit on another table."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.cores import one_blas_thread
from trialwise.data.cells import listed
from trialwise.data.reading.alike import read_like
from trialwise.errors import ConvergenceWarning
from trialwise.parameters.design import unit_of_rows
from trialwise.parameters.extended import ExtendedDesign
from trialwise.results import apart, latent_table, tables
from trialwise.results.new_data import predictions
from trialwise.results.new_data.inferring import DRAWS, Inferred, infer
from trialwise.results.new_data.overlap import overlap, with_history
from trialwise.results.sample import Sample, evenly

MOST_FITTED_DRAWS = 4000


class _Extension(Sample):
    """Draws of an extended design."""

    def __init__(self, fit: Sample, design: ExtendedDesign, inferred: Inferred) -> None:
        super().__init__(fit.model, design.trials, xr.DataTree(), {"seed": fit.info["seed"], "per": None})
        self.design, self.inferred = design, inferred

    @property
    def draw_count(self) -> int:
        return self.inferred.effects.shape[1]

    def effects(self, count: int | None = None) -> np.ndarray:
        return self.inferred.effects.T[evenly(self.draw_count, count or self.draw_count)]


class Applied:
    """A fit applied to a table. `fit.applied_to` makes one, and its methods are those of a fit.

    Attributes
    ----------
    trials : Trials
        The table, as it was read.
    problems : list of str
        Why the new subjects' draws should not be trusted, if so.

    Examples
    --------
    >>> applied = fit.applied_to("new_mice.csv")  # doctest: +SKIP
    >>> applied.estimates(), applied.latents(), applied.predict()  # doctest: +SKIP
    """

    def __init__(self, fit: Sample, table: Any) -> None:
        self.model = fit.model
        self.trials = read_like(fit.trials, table)
        self.problems: list[str] = []
        shared = overlap(fit.model, fit.trials, self.trials)
        self._in_sample = shared.fitted_row >= 0
        if shared.is_unchanged:
            self._sample, self._rows = fit, shared.fitted_row
            return
        design = ExtendedDesign(fit.design, with_history(self.trials, fit.trials, shared.history))
        is_new = np.concatenate([~self._in_sample, np.zeros(len(shared.history), bool)])
        fitted_effects = fit.effects(min(fit.draw_count, MOST_FITTED_DRAWS))
        with one_blas_thread():
            inferred = infer(design, fitted_effects, is_new, np.random.default_rng(fit.info["seed"]))
        self._sample, self._rows = _Extension(fit, design, inferred), np.arange(len(self.trials))
        if inferred.doubtful:
            self.problems.append(
                f"The parameters of {listed(inferred.doubtful)} were poorly sampled. Fit again with them included."
            )
            warnings.warn(self.problems[0], ConvergenceWarning, stacklevel=3)

    def estimates(self, per: str | None = None) -> pd.DataFrame:
        """As `Fit.estimates`, for the table's subjects or sessions, given all their trials."""
        sample = self._sample
        per = per or sample.info["per"] or "subject"
        table = (apart if sample.info["per"] else tables).estimates(sample, per)
        units = np.unique(unit_of_rows(sample.trials, per)[self._rows])
        return table.iloc[units].reset_index(drop=True)

    def latents(self, draws: int | None = None) -> pd.DataFrame:
        """As `Fit.latents`. A subject's parameters rest on all its trials."""
        values = latent_table.latents(self._sample, draws).iloc[self._rows, self._sample.trials.keys().shape[1] :]
        return self.trials.keyed(values)

    def latent_names(self) -> list[str]:
        """As `Fit.latent_names`."""
        return latent_table.latent_names(self._sample)

    def latent_draws(self, names: str | Sequence[str] | None = None, draws: int = 200) -> xr.Dataset:
        """As `Fit.latent_draws`."""
        values = latent_table.latent_draws(self._sample, names, draws)
        return latent_table.as_dataset(self.trials, {name: each[self._rows] for name, each in values.items()}, draws)

    def predict(self) -> pd.DataFrame:
        """As `Fit.predict`."""
        columns = predictions.as_columns(self.model, self._sample.trials, *self._predictions)
        return self.trials.keyed(
            {name: each[self._rows] for name, each in columns.items()} | {"in_sample": self._in_sample}
        )

    @functools.cached_property
    def _predictions(self) -> tuple[np.ndarray, np.ndarray]:
        sample = self._sample
        if isinstance(sample, _Extension):
            return sample.inferred.probabilities, sample.inferred.log_score
        given = self.model, sample.trials, sample.draws(min(sample.draw_count, DRAWS))
        return predictions.arm_probabilities(*given), predictions.log_scores(*given)
