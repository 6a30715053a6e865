"""Can this design recover a model's parameters, and tell models apart?"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.diagnostics.batches import quiet_fit
from trialwise.diagnostics.comparison.ranking import score_fits
from trialwise.diagnostics.recovery.studies import Source, run_study
from trialwise.errors import InputError, unknown, whole_number
from trialwise.parameters.design import Design
from trialwise.results import posterior, tables
from trialwise.results.fit import Fit
from trialwise.results.relabelling import relabel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNDECIDED = "undecided"
# How each method of fitting is compared, unless the user says.
CRITERIA = {"nuts": "loo", "smc": "evidence", "particle": "evidence", "mle": "bic"}


@dataclass(frozen=True)
class Recovery:
    table: pd.DataFrame  # run, level, unit, parameter, true, estimate, lower, upper, converged

    def summary(self) -> pd.DataFrame:
        """Over the runs that converged: rank correlation with the truth, bias, RMSE, and coverage of 95% intervals."""

        def measures(own: pd.DataFrame) -> pd.Series:
            kept = own[own["converged"]]
            error, bounded = kept["estimate"] - kept["true"], kept.dropna(subset="lower")
            varies = min(kept["true"].nunique(), kept["estimate"].nunique()) > 1
            found = {
                "correlation": kept["true"].corr(kept["estimate"], "spearman") if varies else np.nan,
                "bias": error.mean(),
                "rmse": (error**2).mean() ** 0.5,
                "coverage": bounded["true"].between(bounded["lower"], bounded["upper"]).mean(),
            }
            return pd.Series(
                found | {"runs": kept["run"].nunique(), "failed": own["run"].nunique() - kept["run"].nunique()}
            )

        table = self.table.groupby(["level", "parameter"], sort=False).apply(measures)
        return table.astype({"runs": int, "failed": int}).reset_index("level")

    def plot(self) -> "Figure":
        from trialwise.diagnostics.check_plots import plot_recovery

        return plot_recovery(self.table)

    def __repr__(self) -> str:
        return self.summary().to_string(float_format="{:.3g}".format)


def recover_parameters(
    model: Any, design: Any = None, runs: int = 100, truth: Mapping[str, Any] | None = None, **options: Any
) -> Recovery:
    """Simulate a design with known parameters, fit it, and repeat.

    Parameters
    ----------
    model : str, model or Fit
        The true parameters are drawn from a model's priors, or from a fit's posterior.
    design : Task or table, optional
        What is simulated. A fit brings its own table, and may be given a task to play on it.
    runs : int
    truth : dict, optional
        For some parameters, a number or a distribution to use instead.
    **options
        `seed`, `executor` (to spread the runs over), `folder` (to keep them in and resume from) and `progress`. Any
        other, such as `method`, goes to `tw.fit`.

    Returns
    -------
    Recovery
        With `table`, `summary()` (correlation, bias, RMSE and coverage) and `plot()`.

    Examples
    --------
    >>> tw.recover_parameters("q-learning", tw.tasks.blocks(), truth={"beta": 4}).summary()  # doctest: +SKIP
    """
    source = Source(model, design, truth)
    if isinstance(model, Fit):
        options.setdefault("method", "nuts" if model.method == "pymc" else model.method)
        if options["method"] == "mle":
            options.setdefault("per", source.per or "subject")
    results = run_study(functools.partial(_recover, source), runs, {"recovery": source.identity()}, options)
    return Recovery(pd.DataFrame([row for rows in results for row in rows]))


def labelled_like(design: Design, true: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The truth and then the draws, with interchangeable states named alike in all."""
    return relabel(design, np.vstack([true, draws])[None])[0]


def _recover(source: Source, number: int, rng: np.random.Generator, **options: Any) -> list[dict[str, Any]]:
    design = source.design()
    effects, trials = source.draw(design, rng)
    fit = quiet_fit(source.model, trials, rng, **options)
    if not design.per or not design.unit.any():
        alike = fit.design.size == design.size and fit.draw_count > 1
        effects = labelled_like(design, effects, fit.effects(200) if alike else effects)[:1]
    design.trials = trials  # a task's own table lacks what the response measures
    truth = Fit.of(design, "truth", {"posterior": posterior.as_dataset(design, effects[None])}, [], {})
    truth.path_averages = None  # the simulated paths are not kept, so their averages have no truth
    per = fit.info["per"] or "subject"
    rows: list[tuple[Any, ...]] = []
    true, found = tables.estimates(truth, per), fit.estimates(per)
    if len(found) == 1 or fit.info["per"] is design.per is None:
        known = tables.summary(truth).set_index("parameter")["mean"]
        for each in fit.summary().query("parameter in @known.index").itertuples():
            rows.append(("population", "", each.parameter, known[each.parameter], each.mean, each.lower, each.upper))
    if len(found) > 1:
        keys = [name for name in true if name in (*trials.roles.values(), "subject")]
        units = found[keys].astype(str).agg(":".join, axis=1)
        for name in true.columns.drop(keys):
            bounds = (found.get(f"{name}_{part}", found[name] * np.nan) for part in ("lower", "upper"))
            rows += [
                (per, unit, name, *rest) for unit, *rest in zip(units, true[name], found[name], *bounds, strict=True)
            ]
    names = "level", "unit", "parameter", "true", "estimate", "lower", "upper"
    return [{"run": number, **dict(zip(names, row, strict=True)), "converged": fit.converged} for row in rows]


@dataclass(frozen=True)
class ModelRecovery:
    table: pd.DataFrame  # run, simulated, fitted, elpd, converged

    def winners(self) -> pd.DataFrame:
        """Each run's best fit. It is `undecided` where the one that scores best did not converge."""
        best = self.table.loc[self.table.groupby(["simulated", "run"], sort=False)["elpd"].idxmax()]
        return best[["simulated", "run"]].assign(best=best["fitted"].where(best["converged"], UNDECIDED))

    def _counts(self) -> pd.DataFrame:
        winners, names = self.winners(), list(self.table["fitted"].unique())
        undecided = [UNDECIDED] * bool((winners["best"] == UNDECIDED).any())
        return pd.crosstab(winners["simulated"], winners["best"]).reindex(
            names, columns=names + undecided, fill_value=0
        )

    @property
    def confusion(self) -> pd.DataFrame:
        """P(best model | simulated model). Rows sum to one."""
        return self._counts().div(self._counts().sum(axis=1), axis=0)

    @property
    def inversion(self) -> pd.DataFrame:
        """P(simulated model | best model), all being equally likely beforehand. Columns sum to one."""
        return self._counts() / self._counts().sum()

    def plot(self) -> "Figure":
        from trialwise.diagnostics.check_plots import plot_matrices

        return plot_matrices({"P(best | simulated)": self.confusion, "P(simulated | best)": self.inversion})

    def __repr__(self) -> str:
        return self.confusion.to_string(float_format="{:.2f}".format)


def recover_models(
    models: Mapping[str, Any] | Sequence[Any],
    design: Any = None,
    runs: int = 20,
    truth: Mapping[str, Mapping[str, Any]] | None = None,
    criterion: str | None = None,
    **options: Any,
) -> ModelRecovery:
    """Simulate a design from each model, fit every model to each table, and see which wins.

    Parameters
    ----------
    models : list or dict
        Two or more models or fits; a dict names them.
    design : Task or table, optional
        As in `recover_parameters`.
    runs : int
        Tables simulated from each model.
    truth : dict, optional
        For any model by its name, a `truth` as in `recover_parameters`.
    criterion : str, optional
        A method of `compare`. By default the one that suits the method of fitting.
    **options
        As in `recover_parameters`.

    Returns
    -------
    ModelRecovery
        With `table`, the matrices `confusion` and `inversion`, `winners()` and `plot()`.

    Examples
    --------
    >>> tw.recover_models(["q-learning", "recu"], tw.tasks.blocks()).confusion  # doctest: +SKIP
    """
    whole_number("runs", runs, 1)
    given = list(models.values() if isinstance(models, Mapping) else [models] if isinstance(models, str) else models)
    own = (each if isinstance(each, str) else getattr(getattr(each, "model", each), "name", "") for each in given)
    names = [str(each) for each in (models if isinstance(models, Mapping) else own)]
    if len({*names} - {UNDECIDED}) < max(len(given), 2):
        raise InputError('model recovery needs two or more models with different names, as in {"a": model, ...}.')
    for name in {*(truth or ())} - {*names}:
        raise unknown("model", name, names, "truth")
    sources = {name: Source(each, design, (truth or {}).get(name)) for name, each in zip(names, given, strict=True)}
    criterion = criterion or CRITERIA.get(options.get("method", "nuts"), "loo")
    identity = {"models": {name: each.identity() for name, each in sources.items()}, "criterion": criterion}
    results = run_study(functools.partial(_contest, sources, criterion), runs * len(names), identity, options)
    return ModelRecovery(pd.DataFrame([row for rows in results for row in rows]))


def _contest(
    sources: dict[str, Source], criterion: str, number: int, rng: np.random.Generator, **options: Any
) -> list[dict[str, Any]]:
    run, simulated = number // len(sources), list(sources)[number % len(sources)]
    trials = sources[simulated].draw(sources[simulated].design(), rng)[1]
    fits = {name: quiet_fit(each.model, trials, rng, **options) for name, each in sources.items()}
    return [
        {"run": run, "simulated": simulated, "fitted": name, "elpd": float(np.nansum(score.values))}
        | {"converged": fits[name].converged and score.converged}
        for name, score in score_fits(fits, criterion, progress=False).items()
    ]
