"""`compare`: which of several fits of one table predicts it best."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.data.cells import Labels
from trialwise.diagnostics.comparison import choices_alone, scores
from trialwise.diagnostics.comparison.group_selection import select_models
from trialwise.diagnostics.comparison.held_out import folds_of, held_out
from trialwise.diagnostics.comparison.scores import Score, scored_rows
from trialwise.errors import ConvergenceWarning, InputError, unknown, whole_number
from trialwise.results.fit import Fit

METHODS = {
    "loo": "Pareto-smoothed leave-one-trial-out cross-validation",
    "waic": "the widely applicable information criterion",
    "sessions": "cross-validation over whole sessions",
    "subjects": "cross-validation over whole subjects",
    "future": "leave-future-out cross-validation",
    "evidence": "log evidence",
    "aic": "Akaike's information criterion (as −AIC/2)",
    "bic": "the Bayesian information criterion (as −BIC/2)",
}
NOT_CONVERGED = "It did not converge."
REFITTING = ("sessions", "subjects", "future")
FEWEST_UNITS = 5  # subjects or sessions, for standard errors to be taken over them
Fits = Mapping[str, Fit] | Sequence[Fit]


def compare(fits: Fits, method: str = "loo", **options: Any) -> pd.DataFrame:
    """Rank fits of one table by how well they predict trials that they have not seen.

    Parameters
    ----------
    fits : dict or list of Fit
        A list takes its models' names.
    method : str
        "loo", "waic" or "evidence"; "sessions", "subjects" or "future", which refit; for maximum likelihood, "aic" or
        "bic".
    **options
        `draws` for loo and waic. `folds`, `seed`, `executor` and `progress` for the methods that refit.
        `choices_only=True`, with loo, scores the choices alone, so that models with and without times can meet.

    Returns
    -------
    DataFrame
        One row a fit, best first: `elpd`, the log probability of unseen trials, its `elpd_diff` from the best, and
        their standard errors `se` and `dse`. A fit that did not converge comes last, with no `rank`.

    Examples
    --------
    >>> tw.compare({"ReCU": tw.fit("recu", "rat.csv"), "Q": tw.fit("q-learning", "rat.csv")})  # doctest: +SKIP
    """
    fits = named(fits)
    table = ranked(fits, score_fits(fits, method, **options), method)
    table.attrs["choices_only"] = bool(options.get("choices_only"))
    if len(unranked := table.index[~table["converged"]]):
        warnings.warn(f"Not ranked, having not converged: {', '.join(map(str, unranked))}.", ConvergenceWarning, 2)
    return table


def pointwise_scores(fit: Fit, method: str = "loo", **options: Any) -> pd.DataFrame:
    """Each trial's share of a fit's score in `compare`.

    Parameters
    ----------
    fit : Fit
    method, **options
        As in `compare`.

    Returns
    -------
    DataFrame
        One row a trial, with the table's keys, `elpd`, and under loo `pareto_k`.

    Examples
    --------
    >>> tw.pointwise_scores(fit).groupby("session")["elpd"].sum()  # doctest: +SKIP
    """
    (score,) = score_fits(named([fit]), method, **options).values()
    return fit.trials.keyed({"elpd": score.values} | ({} if score.pareto_k is None else {"pareto_k": score.pareto_k}))


def named(fits: Fits) -> dict[str, Fit]:
    """A list of fits takes its models' names."""
    given = list(fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Sequence) else ())
    if not given or not all(isinstance(each, Fit) for each in given):
        raise InputError('give fits by name, as in {"ReCU": fit, "Q": other}. Open a folder with tw.load_fit.')
    result = dict(fits) if isinstance(fits, Mapping) else {each.model.name: each for each in given}
    if len(result) < len(given):
        raise InputError('two fits are of the same model. Name them, as in {"full": fit, "reduced": other}.')
    return result


def usual_method(fits: Mapping[str, Fit]) -> str:
    return "bic" if all(each.method == "mle" for each in fits.values()) else "loo"


def _observations(fit: Fit, choices_only: bool) -> set[Any]:
    """What a fit explains besides choices, whatever the columns are called."""
    left_out = choices_alone.measure_columns(fit) if choices_only else []
    columns = [each for each in map(fit.trials.column, fit.model.observed_columns()) if each.name not in left_out]
    labels = [None if each.name == fit.trials.roles.get("choice") else Labels.of(each) for each in columns]
    return {each and (tuple(each.texts), each.codes.astype(np.int64).tobytes()) for each in labels}


def require_comparable(fits: Mapping[str, Fit], choices_only: bool = False) -> None:
    counted = choices_alone.chosen_rows if choices_only else scored_rows
    (name, first), *others = fits.items()
    for other, fit in others:
        pair = f"{name!r} and {other!r}"
        if fit.trials.fingerprint() != first.trials.fingerprint():
            tables = " and ".join(f"{each.trials.source}, {len(each.trials):,} rows" for each in (first, fit))
            raise InputError(f"{pair} are fits of different data ({tables}). Fit both to one table, read the same way.")
        if _observations(fit, choices_only) != _observations(first, choices_only):
            columns = " and ".join("+".join(each.model.observed_columns()) for each in (first, fit))
            way_out = "Fit both to the same values."
            if _observations(fit, True) == _observations(first, True) != set():
                way_out = "Rank them by their choices alone, with choices_only=True (trialwise compare --choices-only)."
            raise InputError(f"{pair} are fits of different data (columns {columns}). {way_out}")
        if len(apart := np.setxor1d(counted(first), counted(fit))):
            raise InputError(
                f"{pair} score different trials ({len(counted(first)):,} and {len(counted(fit)):,}; first at "
                f"{first.trials.where(int(apart[0]))}). Give both the settings that decide which trials count."
            )


def score_fits(
    fits: Mapping[str, Fit],
    method: str,
    *,
    draws: int | None = None,
    choices_only: bool = False,
    folds: int = 5,
    seed: int = 0,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> dict[str, Score]:
    if method not in METHODS:
        raise unknown("method of comparison", method, METHODS)
    whole_number("folds", folds, 1 if method == "future" else 2)
    whole_number("draws", scores.FEWEST_DRAWS if draws is None else draws, scores.FEWEST_DRAWS)
    whole_number("seed", seed, 0)
    if choices_only and method != "loo":
        raise InputError(f"the choices alone are scored by 'loo', not {method!r}. Use that, on fits by 'nuts'.")
    require_comparable(fits, choices_only)
    for name, fit in fits.items():
        if fit.method == "mle" and method not in ("aic", "bic"):
            raise InputError(
                f"{name!r} is a maximum-likelihood fit, and {method} needs a posterior. Compare by 'bic' or 'aic', "
                "or fit by 'nuts'."
            )
    first = next(iter(fits.values()))
    split = folds_of(first.trials, scored_rows(first), method, folds, seed) if method in REFITTING else []

    def score(fit: Fit) -> Score:
        if choices_only:
            return choices_alone.loo(fit, draws)
        if method in REFITTING:
            return held_out(fit, split, seed=seed, executor=executor, progress=progress)
        if method in ("loo", "waic"):
            return getattr(scores, method)(fit, draws)
        return scores.evidence(fit) if method == "evidence" else scores.criterion(fit, method)

    result = {}
    for name, fit in fits.items():
        try:
            result[name] = score(fit)
        except InputError as error:
            raise InputError(f"{name!r}: {error}") from None
    return result


def _clusters(trials: Trials, rows: np.ndarray, grains: set[str]) -> tuple[str, np.ndarray]:
    """The widest units that the scores resolve and that are enough to show a spread, and each row's."""
    for unit, resolving in (("subject", {"trial", "subject"}), ("session", {"trial"})):
        cluster = np.unique(getattr(trials, unit)[rows], return_inverse=True)[1]
        if grains <= resolving and cluster.max() + 1 >= FEWEST_UNITS:
            return unit, cluster
    return ("trial", np.arange(len(rows))) if grains == {"trial"} else ("all", np.zeros(len(rows), int))


def _not_converged(fit: Fit) -> list[str]:
    return [] if fit.converged else [NOT_CONVERGED, *fit.problems]


def ranked(fits: Mapping[str, Fit], found: Mapping[str, Score], method: str) -> pd.DataFrame:
    trials = next(iter(fits.values())).trials
    rows = np.flatnonzero(~np.isnan([each.values for each in found.values()]).all(axis=0))
    grains = {each.grain for each in found.values()}

    def summed(groups: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({name: np.bincount(groups, each.values[rows]) for name, each in found.items()})

    unit, cluster = _clusters(trials, rows, grains)
    sums = summed(cluster)
    by_subject = summed(np.unique(trials.subject[rows], return_inverse=True)[1])
    sound = pd.Series({name: fit.converged and found[name].converged for name, fit in fits.items()})
    elpd = sums.sum(skipna=False)
    order = elpd[sound].sort_values(ascending=False, kind="stable").index
    with np.errstate(invalid="ignore"):  # an impossible trial scores -inf
        behind = sums[order].sub(sums[order[0]], axis=0) if len(order) else sums[order]
        table = pd.DataFrame(
            {
                "rank": pd.Series(range(1, len(order) + 1), order, "Int64"),
                "elpd": elpd,
                "se": sums.std() * len(sums) ** 0.5,
                "elpd_diff": behind.sum(skipna=False),
                "dse": behind.std() * len(sums) ** 0.5,
            },
            [*order, *elpd.index[~sound]],
        )
    table = table.join(pd.DataFrame([each.columns for each in found.values()], list(found)))
    details: dict[str, Any] = {"method": method, "trials": len(rows), "unit": unit, "units": len(sums)}
    details["subjects"] = len(by_subject)
    if len(by_subject) > 1 and "all" not in grains and len(order) > 1:
        selection = select_models(by_subject[order])
        table, details = table.join(selection), details | selection.attrs
    table["converged"] = sound
    table["warning"] = pd.Series(
        {name: " ".join([*_not_converged(fit), *found[name].doubts]) for name, fit in fits.items()}
    )
    table.attrs = details
    return table.rename_axis("model")
