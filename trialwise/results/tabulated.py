"""What is read from the draws, and saved with them."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from trialwise.errors import InputError, unknown
from trialwise.models.given import as_list
from trialwise.results import apart, bids, individuals, latent_table, tables
from trialwise.results.contrasts import contrasts
from trialwise.results.new_data.applied import Applied
from trialwise.results.pointwise import log_likelihood_group
from trialwise.results.sample import Sample

LARGEST_POINTWISE = 60_000_000  # data points × draws; `idata` has no log_likelihood group beyond it


class Tabulated(Sample):
    @property
    def idata(self) -> xr.DataTree:
        """For ArviZ. For a fit of ordinary size it gains the groups log_likelihood and subjects on first use.

        The second is `subject_draws()`.
        """
        self.add_log_likelihood(LARGEST_POINTWISE)
        with contextlib.suppress(InputError):  # a user's model, opened without its file
            self._add_path_averages()
            self._add_subjects()
        return self.tree

    def _add_subjects(self) -> None:
        cells = sum(self.design.predictors[name].matrix.shape[0] for name in self.design.parameters)
        if "subjects" not in self.tree and cells * self.draw_count <= LARGEST_POINTWISE:
            self.tree["subjects"] = self.subject_draws()

    def _add_path_averages(self) -> None:
        draws = self.tree.children["posterior"]
        if {*self.design.drifting_quantities} <= {*draws} or not self.path_averages:
            return
        if len(self.path_averages.effects) == self.draw_count:
            unit = self.design.per if self.design.per in draws.dims else None
            averages = self.path_averages.by_unit(self.design.unit) if unit else self.path_averages.overall()
            dimensions = ("chain", "draw", unit) if unit else ("chain", "draw")
            for name, each in averages.items():
                draws[name] = xr.Variable(dimensions, each.T.reshape([draws.sizes[dim] for dim in dimensions]))

    def add_log_likelihood(self, largest: int) -> None:
        size = self.tree["observed_data"].sizes["row"] * self.draw_count
        if "log_likelihood" in self.tree or size > largest:
            return
        try:
            if self.by_particles and size > largest / 10:
                return
            self.tree["log_likelihood"] = log_likelihood_group(self)
        except InputError:  # a user's model, opened without its file
            return

    def summary(self) -> pd.DataFrame:
        """The estimates for the population.

        Returns
        -------
        DataFrame
            One row a `parameter`, with its `mean` and 95% interval from `lower` to `upper`. Centres are on their
            natural scale, effects and sds on the link scale. Subjects that were fitted apart have their median and
            quartiles.

        Examples
        --------
        >>> fit.summary().set_index("parameter").loc["alpha", "mean"]  # doctest: +SKIP
        """
        return self.table("summary", lambda: (apart if self.info["per"] else tables).summary(self))

    def estimates(self, per: str | None = None) -> pd.DataFrame:
        """The estimates for each subject or session.

        Parameters
        ----------
        per : str, optional
            "subject" or "session". By default what was fitted apart, or else "subject".

        Returns
        -------
        DataFrame
            One row a subject or session, and one column a parameter, with its sd and 95% interval beside it.

        Examples
        --------
        >>> fit.estimates("session")  # doctest: +SKIP
        """
        per = per or self.info["per"] or "subject"
        return self.table(f"estimates per {per}", lambda: (apart if self.info["per"] else tables).estimates(self, per))

    def subject_draws(self, by: str | None = None) -> xr.Dataset:
        """Each subject's parameters on their natural scale, draw by draw.

        Parameters
        ----------
        by : str, optional
            A column of conditions. Without it, a parameter that varies within a subject is averaged over its trials.

        Returns
        -------
        xarray.Dataset
            With dimensions (chain, draw, subject), and then `by`. It is NaN where a subject lacks a condition.

        Examples
        --------
        >>> alpha = fit.subject_draws(by="drug")["alpha"]  # doctest: +SKIP
        """
        return individuals.subject_draws(self, by)

    def reliability(self, by: str = "session") -> pd.DataFrame:
        """Test-retest reliability within the model, which the noise of each subject's estimates does not shrink.

        Parameters
        ----------
        by : str
            The column that tells the occasions apart. The fit needs it among its `effects` or in a formula.

        Returns
        -------
        DataFrame
            One row a `parameter`: the correlation between subjects' true values on two occasions, on the link scale
            and under a flat prior, with its `mean`, `sd` and 95% interval from `lower` to `upper`.

        Examples
        --------
        >>> tw.fit("q-learning", "retest.csv", effects="visit").reliability("visit")  # doctest: +SKIP
        """
        return individuals.reliability(self, by)

    def contrasts(self) -> pd.DataFrame:
        """Differences between conditions, on the natural scale.

        Returns
        -------
        DataFrame
            One row a difference: its `mean` and 95% interval, `p_direction` (the probability of its sign), and whether
            it is `clear` of zero in a 95% band that holds all the differences.

        Examples
        --------
        >>> tw.fit("q-learning", "mice.csv", effects="drug").contrasts()  # doctest: +SKIP
        """
        return self.table("contrasts", lambda: contrasts(self))

    def latents(self, table: Any = None, draws: int | None = None) -> pd.DataFrame:
        """The hidden quantities on each trial, over the uncertainty in parameters and paths.

        Parameters
        ----------
        table : DataFrame, path or Trials, optional
            By default the fitted one. For another, see `applied_to`.
        draws : int, optional
            How many posterior draws to use, in place of the usual number.

        Returns
        -------
        DataFrame
            One row a trial, with the table's index and keys, and each latent's mean, sd and 95% band, smoothed and
            filtered.

        Examples
        --------
        >>> fit.latents()["curiosity_mean"].plot()  # doctest: +SKIP
        """
        if isinstance(table, Integral):
            table, draws = None, int(table)
        if table is not None:
            return self.applied_to(table).latents(draws)
        return latent_table.latents(self, draws) if draws else self.table("latents", lambda: latent_table.latents(self))

    def latent_names(self) -> list[str]:
        """The latents that this model has on this table.

        Examples
        --------
        >>> "prediction_error" in fit.latent_names()  # doctest: +SKIP
        True
        """
        return latent_table.latent_names(self)

    def latent_draws(self, names: str | Sequence[str] | None = None, draws: int = 200) -> xr.Dataset:
        """Latents draw by draw, to carry the fit's uncertainty into another analysis.

        Parameters
        ----------
        names : str or list of str, optional
            By default all of `latent_names()`. They are smoothed; add "_filtered" to a name for its filtered draws.
        draws : int
            How many, spread evenly over the posterior. A draw has the same parameters and path for every latent.

        Returns
        -------
        xarray.Dataset
            With dimensions (draw, row), in the table's order. `row` has the table's index, and its keys beside it.

        Examples
        --------
        >>> errors = fit.latent_draws(["prediction_error"], draws=200)["prediction_error"]  # doctest: +SKIP
        """
        return latent_table.as_dataset(self.trials, latent_table.latent_draws(self, names, draws), draws)

    def applied_to(self, table: Any) -> Applied:
        """Apply the fit to new sessions or new subjects, with no refit.

        A subject or session that the fit has not seen gets offsets of its own, inferred from its trials under the
        fitted population, as if its subject alone had joined the fit. Subjects and sessions are known by their labels.

        Parameters
        ----------
        table : DataFrame, path or Trials
            It is read with the fitted table's arms and columns. If that took keywords such as `rewarded`, pass
            `tw.read_trials(table, ...)`.

        Returns
        -------
        Applied
            With `estimates()`, `latents()`, `latent_draws()` and `predict()`.

        Raises
        ------
        InputError
            For an arm or a formula's level that was not fitted, or a new subject where the fit has no population.

        Examples
        --------
        >>> fit.applied_to("new_mice.csv").estimates()  # doctest: +SKIP
        """
        return Applied(self, table)

    def predict(self, table: Any = None) -> pd.DataFrame:
        """Each trial's choice, predicted one step ahead.

        A new trial is predicted from the fit and from its own subject's earlier trials, never from itself or a later
        one. A trial that was fitted has shaped the parameters, so its score is too high, and `in_sample` marks it.

        Parameters
        ----------
        table : DataFrame, path or Trials, optional
            By default the fitted one. For another, see `applied_to`.

        Returns
        -------
        DataFrame
            One row a trial, with the table's index and keys, `choice_probability_ARM`, `log_score` and `in_sample`.
            `log_score` is the log probability of all that the model explains, such as a choice with its time. It is
            empty on missed and forced trials.

        Examples
        --------
        >>> fit.predict("next_week.csv")["log_score"].mean()  # doctest: +SKIP
        """
        return self.applied_to(self.trials if table is None else table).predict()

    def write_events(
        self,
        folder: str | os.PathLike[str],
        onsets: str | Mapping[str, str],
        task: str,
        *,
        latents: str | Sequence[str] | None = None,
        duration: bids.Duration | Mapping[str, bids.Duration] = 0.0,
        run: str | None = None,
        table: Any = None,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write the latents' means as BIDS events files, one for each subject, session and run.

        Parameters
        ----------
        folder : str or path
            It gets `sub-1/ses-1/func/sub-1_ses-1_task-TASK_run-1_events.tsv` and the like, each with a sidecar.
        onsets : str or dict
            The column of onsets, in seconds from the run's first volume; or `{trial_type: column}` for several events
            a trial. A trial with no onset has no such event.
        task : str
            The task's name in the data set.
        latents : str or list of str, optional
            By default all.
        duration : float, str or dict
            Seconds, or a column of them; or either by trial type.
        run : str, optional
            The column of the runs' numbers; by default one called run. Give "session" if the sessions are the runs.
        table : DataFrame, path or Trials, optional
            Another table than the fitted one; see `applied_to`.
        overwrite : bool
            Replace events files that exist.

        Returns
        -------
        list of pathlib.Path

        Examples
        --------
        >>> fit.write_events("events", {"cue": "cue_time", "outcome": "feedback_time"}, "bandit")  # doctest: +SKIP
        """
        source = self if table is None else self.applied_to(table)
        files = bids.events_by_file(source.trials, onsets, duration, task, run)
        if not overwrite:
            bids.refuse_existing(Path(folder), files)
        means = latent_table.means(source.latents().iloc[:, source.trials.keys().shape[1] :])
        names = list(means) if latents is None else as_list(latents)
        for name in (name for name in names if name not in means):
            raise unknown("latent", name, means, self.model.name)
        return bids.write(Path(folder), files, means[names], self.model.name)
