"""The Fit: draws, and what is read from them."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.data import read_trials
from trialwise.errors import ConvergenceWarning, InputError, whole_number
from trialwise.models import registry
from trialwise.models.printing import added_lines
from trialwise.models.protocols import Forecasts, HasStates
from trialwise.parameters.design import Design
from trialwise.results.from_pymc import adopted
from trialwise.results.storage.saving import save
from trialwise.results.tabulated import Tabulated

UNTESTED = (
    "This fit's curiosity has not been tested against forgetting and habit, which can fake it. "
    "Run tw.null_test(fit), or trialwise null-test."
)
FORECAST_DRAWS = 1000


class Fit(Tabulated):
    """A model fitted to a table. `tw.fit`, `tw.load_fit` and `Fit.from_idata` make one.

    Its tables are `summary()`, `estimates()`, `contrasts()` and `latents()`.

    Attributes
    ----------
    model : Model
        With what it took from the table written into its settings.
    trials : Trials
    idata : xarray.DataTree
        The draws, for ArviZ.
    converged : bool
        If False, `problems` says why, and no number should be relied on.
    info : dict
        How the draws were made, as plain data.

    Examples
    --------
    >>> fit = tw.fit("q-learning", "mice.csv", seed=1)  # doctest: +SKIP
    >>> fit.summary()  # doctest: +SKIP
    >>> fit.save("results")  # doctest: +SKIP
    """

    @classmethod
    def from_idata(cls, model: Any, trials: Any, idata: xr.DataTree, seed: int = 0) -> "Fit":
        """Make a fit of PyMC's draws of `model.to_pymc(trials)`, extended or not, by any sampler.

        Convergence is judged as for `tw.fit`. Variables of your own with up to 100 elements are kept, summarised
        and judged too.

        Parameters
        ----------
        model : Model or str
            The model that was exported, with the same settings.
        trials : Trials, DataFrame or path
            The table that it was exported for.
        idata : xarray.DataTree
            What the sampler returned. It is not changed.
        seed : int
            For what the fit draws itself, such as hidden paths.

        Returns
        -------
        Fit

        Raises
        ------
        InputError
            If the draws are for other settings or data, or of a model built with `observe`.

        Examples
        --------
        >>> with model.to_pymc(trials) as built:  # doctest: +SKIP
        ...     pm.Normal("earlier study", built["beta"], 0.5, observed=3.2)
        ...     idata = pm.sample()
        >>> fit = tw.Fit.from_idata(model, trials, idata)  # doctest: +SKIP
        """
        trials = read_trials(trials)
        seed = whole_number("seed", seed, 0)
        design = Design(registry.model(model).for_table(trials), trials)
        groups, problems, details = adopted(design, idata, np.random.default_rng(seed))
        seconds = float(idata.children["posterior"].attrs.get("sampling_time", np.nan))
        fit = cls.of(
            design, "pymc", groups, problems, details | {"seed": seed, "method_options": {}, "seconds": seconds}
        )
        if not fit.converged:
            warnings.warn(" ".join(["The fit did not converge.", *fit.problems]), ConvergenceWarning, stacklevel=2)
        return fit

    @classmethod
    def of(
        cls, design: Design, method: str, groups: dict[str, xr.Dataset], problems: list[str], details: dict[str, Any]
    ) -> "Fit":
        """For a method of fitting: its draws in ArviZ's groups, what went wrong, and details for `info`."""
        rows = np.flatnonzero(design.scored)
        observed = design.model.observed(design.trials)[rows]
        data = xr.Dataset({design.model.observed_name: (("row", "column")[: observed.ndim], observed)}, {"row": rows})
        info = {"method": method, "per": design.per, **details}
        info["added_terms"] = design.added_terms
        result = cls(design.model, design.trials, xr.DataTree.from_dict(groups | {"observed_data": data}), info)
        result.design = design
        some = design.draws(result.effects(min(result.draw_count, 25)))
        info["problems"] = [*problems, *design.model.degeneracies(design.trials, some)]
        info["converged"] = not info["problems"]
        return result

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else " ".join(["NOT CONVERGED.", *self.problems])
        notes = [
            *added_lines(self.model.added_terms),
            self.info.get("grid_check", {}).get("note"),
            self.curiosity_verdict,
        ]
        shown = self.summary().dropna(axis=1, how="all").astype(object).fillna(np.nan)
        table = shown.to_string(index=False, float_format=lambda value: f"{value:.4g}", na_rep="")
        title = f"{self.model.name} on {self.trials.source} by {self.method}: {verdict}"
        return "\n".join([title, table, *filter(None, notes)])

    @property
    def method(self) -> str:
        return self.info["method"]

    @property
    def converged(self) -> bool:
        return self.info["converged"]

    @property
    def problems(self) -> list[str]:
        return self.info["problems"]

    @property
    def curiosity_verdict(self) -> str | None:
        """Whether the curiosity survives its rivals, or that this is untested. None if there is no curiosity."""
        if "rivals" in self.info:
            return self.info["rivals"]["verdict"]
        return UNTESTED if self.model.reports_curiosity and "curiosity" in {*self.summary()["parameter"]} else None

    @property
    def log_evidence(self) -> float | None:
        return self.info.get("log_evidence")

    def _lacks(self, purpose: str) -> InputError:
        return InputError(f"{self.model.name} has no {purpose}; hmm does. For an agent, use simulate or latents.")

    def forecast(self, steps: int = 10, **keywords: Any) -> pd.DataFrame:
        """The next observations of each sequence, for a state-space model.

        Parameters
        ----------
        steps : int
            How far ahead.
        **keywords
            `covariates`, a table of their coming values; and `level`, the intervals' mass, by default 0.95.

        Returns
        -------
        pandas.DataFrame
            One row a sequence, step and column, with mean, sd, lower and upper.

        Examples
        --------
        >>> tw.fit("lds", table, observed="pupil").forecast(steps=5)  # doctest: +SKIP
        """
        if not isinstance(self.model, Forecasts):
            raise self._lacks("forecast")
        draws = self.draws(min(self.draw_count, FORECAST_DRAWS))
        rng = np.random.default_rng(self.info["seed"])
        return self.model.forecast_draws(self.trials, draws, steps, rng, **keywords)

    def viterbi(self) -> Any:
        """The most probable path of hidden states, for a state-space model.

        Returns
        -------
        numpy.ndarray
            One state a row; for a linear dynamical system, the state's smoothed mean.

        Examples
        --------
        >>> table["state"] = tw.fit("hmm", table, observed="speed").viterbi()  # doctest: +SKIP
        """
        if not isinstance(self.model, HasStates):
            raise self._lacks("discrete states")
        return self.model.viterbi_draws(self.trials, self.draws(min(self.draw_count, FORECAST_DRAWS)))

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the fit's draws, trials and tables, which `tw.load_fit` opens. They hold no code.

        Parameters
        ----------
        folder : str or path
            It is made if need be.
        overwrite : bool
            Replace an earlier fit there, and nothing else.

        Examples
        --------
        >>> fit.save("results")  # doctest: +SKIP
        """
        save(self, folder, overwrite)
