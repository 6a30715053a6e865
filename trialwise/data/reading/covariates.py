"""Add the columns of a second table that has one row a subject, or one row a subject's session."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data.cells import Labels, listed, typed
from trialwise.data.reading.sources import gather
from trialwise.data.roles import USUAL_NAMES, Request, find_roles, match_column
from trialwise.data.trials import Trials
from trialwise.errors import InputError


def add_covariates(trials: Trials, source: Any, request: Request) -> Trials:
    trials.require("subject", by="a table of covariates")
    raw = gather(source, Request({}, decimal=request.decimal, encoding=request.encoding))
    name = "the covariates" if isinstance(source, pd.DataFrame) else raw.source
    given: dict[str, object] = dict.fromkeys(USUAL_NAMES, False)
    for role in {"subject", "session"} & trials.roles.keys():
        given[role] = match_column(trials.roles[role], raw.frame.columns)
    if given["subject"] is None and (own := match_column("id", raw.frame.columns)):
        given["subject"] = find_roles(raw.frame, given, name).get("subject", own)
    keys = find_roles(raw.frame, given, name)
    if "subject" not in keys:
        raise InputError(
            f"{name} has no subject column among {listed(raw.frame.columns)}. Call it {trials.roles['subject']!r}."
        )

    def texts(column: pd.Series) -> np.ndarray:
        labels = Labels.of(column)
        return labels.spread(labels.texts, object)

    def spelled(key: tuple[str, ...]) -> str:
        return listed(f"{role} {text!r}" for role, text in zip(keys, key, strict=True))

    rows: dict[tuple[str, ...], int] = {}
    for row, key in enumerate(zip(*(texts(raw.frame[column]) for column in keys.values()), strict=True)):
        if rows.setdefault(key, row) != row and any(key):
            raise InputError(
                f"{raw.origin.where(row)}: a second row for {spelled(key)}. Keep one row of covariates each."
            )
    first_rows = np.unique(trials.session, return_index=True)[1]
    needed = list(zip(*(texts(trials.column(role).iloc[first_rows]) for role in keys), strict=True))
    for key in needed:
        if key not in rows:
            has = listed(dict.fromkeys(known[0] for known in rows))
            raise InputError(
                f"{name} has no row for {spelled(key)}; its subjects are {has}. Add one, spelled the same."
            )
    positions = np.array([rows[key] for key in needed])[trials.session]
    added = {}
    for column in raw.frame.columns.drop(list(keys.values())):
        if match_column(column, trials.table.columns):
            raise InputError(f"{name}: column {column!r} is in {trials.source} too. Rename or remove one of them.")
        added[column] = typed(raw.frame[column]).iloc[positions].reset_index(drop=True)
    table = pd.concat([trials.table, pd.DataFrame(added)], axis=1)
    return replace(
        trials, table=table, notes=(*trials.notes, f"From {name}, by {' and '.join(keys)}: {listed(added)}.")
    )
