"""What a table shares with the fitted one: the trials that the fit has seen, and those that lead up to the new ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Trials, read_trials
from trialwise.data.cells import Labels
from trialwise.data.origin import Origin
from trialwise.errors import InputError
from trialwise.models.base import Model

# Trials may be numbered from 1 again on another day. They are the fitted ones if this share of them agree.
AGREEMENT = 0.95
TELLING = 20  # trials; a shorter session could agree by chance, and goes with its subject


@dataclass(frozen=True)
class Overlap:
    fitted_row: np.ndarray  # for each row of the table; -1 where the trial is new
    is_unchanged: bool  # whether every trial is a fitted one, with the same cells
    history: np.ndarray  # the fitted rows that the table lacks, and that bear on what its learners hold


def overlap(model: Model, fitted: Trials, trials: Trials) -> Overlap:
    if len(fitted.subjects) > 1:
        trials.require("subject", by="a fit of several subjects")
    old, new = _keys(fitted, trials), _keys(trials, fitted)
    fitted_row = new.merge(old.reset_index().drop_duplicates(list(old)), how="left")["index"].fillna(-1).to_numpy(int)
    matched = np.flatnonzero(fitted_row >= 0)
    agrees = _are_equal(model.observed(trials)[matched], model.observed(fitted)[fitted_row[matched]])
    agrees &= _are_equal(trials.reward[matched], fitted.reward[fitted_row[matched]])
    is_long = np.bincount(trials.session[matched], minlength=trials.session.max() + 1)[trials.session] >= TELLING
    is_renumbered = ~(_mostly(agrees, trials.subject, matched) | (is_long & _mostly(agrees, trials.session, matched)))
    is_renumbered &= np.isin(trials.session, trials.session[matched])
    fitted_row = np.where(is_renumbered, -1, fitted_row)

    run = ["subject"] if model.options.get("carry_over") else ["subject", "session"]
    runs = pd.MultiIndex.from_frame(new[run])
    continued = runs.difference(runs[is_renumbered])
    bears = pd.MultiIndex.from_frame(old[run]).isin(continued)
    bears[fitted_row[fitted_row >= 0]] = False
    is_unchanged = bool((fitted_row >= 0).all()) and _has_same_cells(trials, fitted, fitted_row)
    return Overlap(fitted_row, is_unchanged, np.flatnonzero(bears))


def _mostly(agrees: np.ndarray, unit: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """For each row, whether the matched rows of its subject or session agree with the fitted ones."""
    return (np.bincount(unit[matched], agrees - AGREEMENT, unit.max() + 1) >= 0)[unit]


def _keys(trials: Trials, other: Trials) -> pd.DataFrame:
    """As text. A key that either table lacks is left empty, but for the trial, which is then counted."""
    shared = sorted({"subject", "session", "context"} & trials.roles.keys() & other.roles.keys())
    columns = {role: trials.column(role) for role in shared}
    if trials.block and other.block:
        columns["block"] = trials.table[trials.block]
    columns["trial"] = trials.keys().iloc[:, -1]
    labels = {role: Labels.of(column) for role, column in columns.items()}
    texts = {role: each.spread(each.texts, object) for role, each in labels.items()}
    return pd.DataFrame({"subject": "", "session": ""} | texts)


def _are_equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    equal = np.isclose(first, second, equal_nan=True)
    return equal if equal.ndim == 1 else equal.all(axis=1)


def _has_same_cells(trials: Trials, fitted: Trials, fitted_row: np.ndarray) -> bool:
    """A user may change a covariate or an input, to ask what the model would then expect."""
    shared = [column for column in trials.table if column in fitted.table]
    ours, theirs = trials.table[shared], fitted.table[shared].iloc[fitted_row].reset_index(drop=True)
    same_choices = np.array_equal(trials.choice, fitted.choice[fitted_row])
    return same_choices and ours.equals(theirs)


def with_history(trials: Trials, fitted: Trials, history: np.ndarray) -> Trials:
    """The table, followed by these fitted rows."""
    if not len(history):
        return trials
    earlier = fitted.select(history)
    renamed = {column: trials.roles[role] for role, column in earlier.roles.items() if role in trials.roles}
    rows = earlier.table.rename(columns=renamed).reindex(columns=trials.table.columns)
    for role in trials.roles.keys() - earlier.roles.keys():
        if role not in ("subject", "forced"):
            raise InputError(f"{trials.source} continues {fitted.source}, which has no {role} column. Drop this one's.")
        rows[trials.roles[role]] = trials.column(role).iloc[0] if role == "subject" else False
    roles: dict[str, Any] = {role: trials.roles.get(role, False) for role in ("subject", "session", "trial", "context")}
    order = read_trials(
        pd.concat([trials.table, rows], ignore_index=True), choice=False, reward=False, forced=False, **roles
    )
    return replace(
        order,
        choice=np.concatenate([trials.choice, earlier.choice]),
        reward=np.concatenate([trials.reward, earlier.reward]),
        forced=np.concatenate([trials.forced, earlier.forced]),
        roles=trials.roles | order.roles,
        source=trials.source,
        origin=Origin.joined([trials.origin, earlier.origin]),
        arms=trials.arms,
        inputs=trials.inputs,
        accuracy_coded=trials.accuracy_coded,
    )
