"""`regress`: does this signal follow that latent?"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from trialwise.cores import one_blas_thread
from trialwise.data import Trials
from trialwise.data.cells import listed
from trialwise.diagnostics.signals import describing, regressors
from trialwise.diagnostics.signals.joining import Recording, joined
from trialwise.diagnostics.signals.pooling import described
from trialwise.diagnostics.signals.series import Estimate, Series
from trialwise.errors import ConvergenceWarning, InputError, unknown, whole_number
from trialwise.models.given import as_list
from trialwise.parameters.formulas.parsing import Formula, parse_formula
from trialwise.progress import track
from trialwise.results.fit import Fit
from trialwise.results.latent_table import FILTERED

CONTROLS = ("reward", "choice", "previous", "time")
USUAL_CONTROLS = ("reward", "choice", "time")
FAMILIES = ("normal", "poisson")
COLUMNS = ["term", "mean", "lower", "upper", "p", "q", "p_beyond_previous", "trials", "subjects"]


def regress(
    fit: Fit,
    formula: str,
    data: Any = None,
    by: str | Sequence[str] | None = None,
    *,
    family: str = "normal",
    controls: Sequence[str] = USUAL_CONTROLS,
    draws: int = 100,
    seed: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Regress a measured signal on a fit's latents, with a p that holds for signals that drift.

    Parameters
    ----------
    fit : Fit
    formula : str
        Such as "dopamine ~ prediction_error * group". A term is a latent, or else a column of `data` or of the fit's
        table. Every session has a baseline of its own, so a term that is constant within sessions has no row.
    data : DataFrame or path, optional
        One row for each signal and trial, with the fitted table's keys (subject, session, trial), by which it is
        joined. Trials may be missing. By default the signal is a column of the fitted table.
    by : str or list of str, optional
        The columns that tell signals apart, such as "neuron". The subjects that share a signal are pooled.
    family : {"normal", "poisson"}
        The first gives slopes in the signal's own units, and suits counts too. The second gives them in log rate,
        from the sessions that have 100 counts or more.
    controls : list of str
        What must not pass for a latent: the trial's "reward" and "choice", and "time" in the session. Add
        "previous" for the reward and choice of the trial before.
    draws : int
        Of the latents, by which the fit's uncertainty widens the interval.
    seed : int, optional
        It changes nothing: the null is summed over every shift, and the latents are drawn with the fit's own seed.
    progress : bool, optional

    Returns
    -------
    DataFrame
        One row a `term` and signal: the slope's `mean`, its 95% interval from `lower` to `upper`, `p`, the false
        discovery rate `q` among the signals, and how many `trials` and `subjects` it rests on. A value is largely the
        last outcome, and `p_beyond_previous` asks whether the signal follows more of it than that. A silent neuron's
        numbers are NaN. `attrs["methods"]` describes the analysis, and `tw.plot_regression` draws it.

    Examples
    --------
    >>> slopes = tw.regress(fit, "count ~ value_left + reward", data=spikes, by="neuron")  # doctest: +SKIP
    >>> slopes.query("term == 'value_left' and q < 0.05")  # doctest: +SKIP
    """
    by = as_list(by)
    controls = as_list(controls)
    _check_arguments(fit, by, family, controls)
    parsed = _parsed(formula, fit)
    recording = joined(fit.trials, data)
    level, levels = recording.levels(by)
    signal = recording.numbers(_signal_name(parsed))
    if family == "poisson":
        recording.refuse(signal < 0, _signal_name(parsed), "is no count. Use family='normal'.")
    latents = _latents(fit, parsed, recording, whole_number("draws", draws, 2))
    controls = [name for name in _possible_controls(fit.trials, bool(latents)) if name in controls]
    series, rows = _series(recording, signal, level, parsed, latents, controls, family)
    with one_blas_thread():
        found, stricter = zip(*map(series.estimates, track(rows, "Regressing", progress)), strict=True)
    table = _table(levels, series, rows, found, stricter)
    table.attrs = {
        "signal": _signal_name(parsed),
        "by": by,
        "family": family,
        "methods": describing.methods(parsed, fit, found, controls, family, draws if latents else 0),
        **(describing.for_figure(series, found[0]) if len(found) == 1 else {}),
    }
    if not fit.converged:
        warnings.warn("The fit did not converge, so its latents may be wrong.", ConvergenceWarning, stacklevel=2)
    return table


def _check_arguments(fit: Fit, by: list[str], family: str, controls: list[str]) -> None:
    if not isinstance(fit, Fit):
        raise InputError("regress takes a fit first. Make one with tw.fit, or open a folder with tw.load_fit.")
    if family not in FAMILIES:
        raise unknown("family", family, FAMILIES)
    for name in {*controls} - {*CONTROLS}:
        raise unknown("control", name, CONTROLS, "any other column goes in the formula")
    for name in {*by} & {*COLUMNS}:
        raise InputError(f"by={name!r}: the result has a column of that name. Rename yours.")


def _parsed(text: str, fit: Fit) -> Formula:
    if "~" not in str(text):
        raise InputError(f"formula {text!r} needs a signal, ~ and terms, like 'dopamine ~ prediction_error'.")
    formula = parse_formula(text)
    if formula.groups:
        raise InputError(f"formula {text!r}: subjects and sessions get slopes of their own. Drop {formula.groups[0]}.")
    if not formula.common:
        raise InputError(f"formula {text!r} has no term. Add a latent: {listed(fit.latent_names())}.")
    if (name := _signal_name(formula)) in formula.covariates:
        raise InputError(f"formula {text!r} has {name} on both sides. Drop the term, or rename the signal.")
    if name in fit.model.observed_columns():
        raise InputError(
            f"{fit.model.name} was fitted to {name!r}, so its latents would follow that by construction. Read the "
            "slopes in the fit's summary, or regress on a fit that has not seen this signal."
        )
    return formula


def _signal_name(formula: Formula) -> str:
    return formula.parameter.strip("`")


def _latents(fit: Fit, formula: Formula, recording: Recording, draws: int) -> dict[str, np.ndarray]:
    """Those that the formula names, each (the trials' rows, draws)."""
    known = fit.latent_names()
    named = [name for name in formula.covariates if name.removesuffix(FILTERED) in known]
    for name in formula.covariates:
        if name not in named and not recording.has(name):
            raise unknown(f"latent of {fit.model.name}, or column,", name, [*known, *recording.names()], formula.text)
    return {str(name): each.to_numpy().T for name, each in fit.latent_draws(named, draws).items()} if named else {}


def _possible_controls(trials: Trials, has_latents: bool) -> list[str]:
    events = [name for name in ("reward", "choice") if has_latents and name in trials.roles]
    return [*events, *["previous"] * bool(events), "time"]


def _series(
    recording: Recording,
    signal: np.ndarray,
    level: np.ndarray,
    formula: Formula,
    latents: dict[str, np.ndarray],
    controls: list[str],
    family: str,
) -> tuple[Series, list[np.ndarray]]:
    """The rows that have the signal and every term; and each signal's among them, in order of time."""
    trials = recording.trials
    frame = regressors.covariate_frame(formula, recording, latents)
    place = regressors.places_in_session(trials)
    kept = np.lexsort((place[recording.trial_row], trials.session[recording.trial_row], level))
    kept = kept[(frame.notna().all(axis=1).to_numpy() & ~np.isnan(signal))[kept]]
    if not len(kept):
        raise InputError(f"no row of {recording.cells.source} has the signal and every term of {formula.text!r}.")
    row = recording.trial_row[kept]
    session = trials.session[row]
    columns = regressors.columns_of(formula, frame.iloc[kept].reset_index(drop=True), row, latents)
    baseline = level[kept] * (session.max() + 1) + session
    columns = [each for each in columns if not all(part.is_constant_within(slice(None), baseline) for part in each)]
    if not columns:
        raise InputError(
            f"formula {formula.text!r}: no term changes within a session, and each session has its own baseline. "
            "Add one that does, as in prediction_error * group."
        )
    series = Series(
        signal=signal[kept],
        trial_row=row,
        subject=trials.subject[row],
        session=session,
        place=place[row],
        columns=columns,
        controls=regressors.control_columns(trials, controls, place),
        previous=regressors.control_columns(trials, {"previous"} & {*_possible_controls(trials, bool(latents))}, place),
        with_time="time" in controls,
        log_link=family == "poisson",
    )
    return series, np.split(np.arange(len(kept)), np.searchsorted(level[kept], np.arange(level.max()) + 1))


def _table(
    levels: pd.DataFrame,
    series: Series,
    rows: list[np.ndarray],
    found: Sequence[list[Estimate]],
    stricter: Sequence[list[Estimate]],
) -> pd.DataFrame:
    terms = list(map(regressors.label_of, series.columns))
    records = []
    for own, estimates, strict in zip(rows, found, stricter, strict=True):
        slopes = {each.term: described(each.slope) for each in estimates}
        for each in strict:
            slopes.setdefault(each.term, {})["p_beyond_previous"] = described(each.slope)["p"]
        sizes = {"trials": len(own), "subjects": len(np.unique(series.subject[own]))}
        records += [{"term": term} | slopes.get(term, {}) | sizes for term in terms]
    table = pd.DataFrame(records, columns=COLUMNS)
    tested = table["p"].dropna().groupby(table["term"])
    if untold := [term for term in terms if term not in tested.groups]:
        raise InputError(
            f"{listed(untold)}: no slope can be told, for any signal. The signal or the term is constant, the term is "
            "a sum of the others or of time, or there are too few trials, counts or subjects. "
            "Drop a term, or a control."
        )
    table["q"] = tested.transform(stats.false_discovery_control)
    return pd.concat([levels.loc[levels.index.repeat(len(terms))].reset_index(drop=True), table], axis=1)
