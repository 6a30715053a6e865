"""A regression's formula as columns. Those that hold a latent have one value for each of the fit's draws."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.data.sequences import nested
from trialwise.diagnostics.signals.joining import Recording
from trialwise.errors import InputError
from trialwise.parameters.formulas.codings import Coding
from trialwise.parameters.formulas.covariates import is_numeric
from trialwise.parameters.formulas.parsing import Component, Formula
from trialwise.parameters.formulas.terms import Terms

MOST_COLUMNS = 100
MOST_ARMS_CONTROLLED = 8  # the ones chosen most


@dataclass(frozen=True, eq=False)
class Factor:
    """One column of a term's component."""

    label: str
    values: np.ndarray  # one for each row of the signals; for a latent, the mean over draws
    draws: np.ndarray | None = None  # (the trials' rows, draws)
    centre: float | None = None  # what was subtracted, where this is one latent as it stands

    def is_constant_within(self, rows: np.ndarray | slice, group: np.ndarray) -> bool:
        """`rows` are sorted by their `group`."""
        return self.draws is None and not np.diff(self.values[rows])[np.diff(group) == 0].any()


type Column = tuple[Factor, ...]  # their product


def label_of(column: Column) -> str:
    return ":".join(factor.label for factor in column)


def covariate_frame(formula: Formula, recording: Recording, latents: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """The formula's covariates on each row of the signals, with each latent at its mean."""
    columns = {}
    for name in formula.covariates:
        if name in latents:
            columns[name] = pd.Series(latents[name].mean(axis=1)[recording.trial_row])
        else:
            columns[name] = recording.column(name)
    return pd.DataFrame(columns).replace([np.inf, -np.inf], np.nan)


def columns_of(
    formula: Formula, frame: pd.DataFrame, trial_row: np.ndarray, latents: Mapping[str, np.ndarray]
) -> list[Column]:
    """`frame` has no gap. An interaction brings its parts with it, and numbers are centred."""
    frame = frame.apply(lambda each: each.astype(float) if is_numeric(each) else _as_levels(each))
    terms = Terms(formula, frame)
    if (count := sum(map(terms.size, terms.common))) > MOST_COLUMNS:
        raise InputError(f"formula {formula.text!r} has {count:,} slopes, past the limit of {MOST_COLUMNS}. Use by=.")
    factors = {}
    for component, coding in terms.codings.items():
        if latents.keys() & {*component.covariates}:
            draws = _by_draw(component, coding, frame, trial_row, latents)
            if not np.isfinite(draws).all():
                raise InputError(f"formula {formula.text!r}: {component.name} is not finite in every draw. Change it.")
            centre = frame[component.name].mean() if component.is_column else None
            parts = [(each.mean(axis=1)[trial_row], each, centre) for each in draws - (centre or 0.0)]
        else:
            parts = [(each, None, None) for each in coding.shown(frame).toarray().T]
        factors[component] = [Factor(label, *part) for label, part in zip(coding.labels, parts, strict=True)]
    return [column for term in terms.common for column in itertools.product(*map(factors.__getitem__, term))]


def _as_levels(column: pd.Series) -> pd.Series:
    return column.astype("category").cat.remove_unused_categories().cat.as_ordered()


def _by_draw(
    component: Component, coding: Coding, frame: pd.DataFrame, trial_row: np.ndarray, latents: Mapping[str, np.ndarray]
) -> np.ndarray:
    """(columns, the trials' rows, draws), and 0 on rows with no signal."""
    used, example = np.unique(trial_row, return_index=True)
    own = {name: latents[name] for name in component.covariates if name in latents}
    rows, count = next(iter(own.values())).shape
    result = np.zeros((len(coding.labels), rows, count))
    if component.is_column:
        result[0, used] = own[component.name][used]
        return result
    by_trial = frame[list(component.covariates)].iloc[example]
    for name in by_trial.columns.difference(list(own)):
        if (by_trial[name].to_numpy()[np.searchsorted(used, trial_row)] != frame[name].to_numpy()).any():
            raise InputError(
                f"{component.name} joins a latent to {name!r}, which differs between signals. Multiply them with *."
            )
    for draw in range(count):
        drawn = by_trial.assign(**{name: each[used, draw] for name, each in own.items()})
        result[:, used, draw] = coding.shown(drawn).toarray().T
    return result


def control_columns(trials: Trials, controls: Collection[str], place: np.ndarray) -> np.ndarray:
    """For each of the trials' rows: the reward, the choice and each arm's own reward; then those of the row before."""
    reward = np.nan_to_num(trials.reward)[:, None]
    counts = np.bincount(trials.choice[trials.choice >= 0])
    chosen = trials.choice[:, None] == np.argsort(-counts, kind="stable")[:MOST_ARMS_CONTROLLED]
    events = {("reward",): reward, ("choice",): chosen, ("reward", "choice"): chosen * reward}
    columns = [each for names, each in events.items() if {*names} <= {*controls}]
    if "previous" in controls:
        order = np.lexsort((place, trials.session))
        before = np.empty_like(order)
        before[order] = np.roll(order, 1)
        columns += [each[before] * (place > 0)[:, None] for each in events.values()]
    return np.hstack([np.empty((len(trials), 0)), *columns])


def places_in_session(trials: Trials) -> np.ndarray:
    """How many trials of its session come before each row. Contexts that count their own trials go in turn."""
    moment = nested(trials.session, trials.time)
    if not pd.Index(moment).is_unique:
        moment = nested(nested(trials.session, trials.context), trials.time)
    return pd.Series(moment).groupby(trials.session).rank(method="first").to_numpy(np.int64) - 1
