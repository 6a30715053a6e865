"""A study that is only planned: so many subjects, in groups and conditions, who each play one task."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import limits
from trialwise.data.groups import earlier_in_group
from trialwise.data.sequences import dense, nested
from trialwise.errors import InputError
from trialwise.models.tasks import Task

type Factors = dict[str, list[str]]


def checked_factors(argument: str, factors: Mapping[str, Sequence[Any]] | None) -> Factors:
    example = f"{argument}={{'drug': ['vehicle', 'muscimol']}}"
    if not isinstance(factors or {}, Mapping):
        raise InputError(f"{argument} takes each factor's levels by its name, as in {example}.")
    for name, levels in (factors or {}).items():
        if not isinstance(levels, list | tuple) or len({*map(str, levels)}) < max(len(levels), 2):
            raise InputError(f"{argument}: {name!r} needs a list of two or more different levels, as in {example}.")
    return {name: list(map(str, levels)) for name, levels in (factors or {}).items()}


def cohort(task: Task, subjects: int, trials: int | None, between: Factors, within: Factors) -> Task:
    """Subjects are dealt to the groups in turn. Each plays the whole task in every condition, as new sessions.

    `trials` cuts each session short. If the task has several subjects of its own, theirs are the tasks, in turn.
    """
    design = task.design
    groups, conditions = (list(itertools.product(*each.values())) for each in (between, within))
    for name in [*between, *within]:
        if design.has(name) or name == "subject" or name in between.keys() & within.keys():
            raise InputError(f"the study already has a column {name!r}. Give that factor another name.")
    if between and subjects < 2 * len(groups):
        raise InputError(
            f"subjects counts all {len(groups)} groups together, and each needs two; {subjects} is too few."
        )
    place = earlier_in_group(design, design.session)
    if trials and trials > place.max() + 1:
        raise InputError(f"the task has {place.max() + 1} trials a session. Make it with trials={trials}.")
    kept = place < (trials or len(design))
    total = int(kept.sum()) * subjects * len(conditions) // len(design.subjects)
    limits.check_shape("the task × subjects", total, 1)
    own_rows = [np.flatnonzero(kept & (design.subject == each)) for each in range(len(design.subjects))]
    parts = [own_rows[each % len(own_rows)] for each in range(subjects) for _ in conditions]
    rows = np.concatenate(parts)
    part = np.repeat(np.arange(len(parts)), [len(each) for each in parts])
    subject, condition = np.divmod(part, len(conditions))
    session = dense(nested(part, design.session[rows]))

    roles = {"subject": "subject", "session": "session"} | design.roles
    first_session = pd.Series(session).groupby(subject).transform("min").to_numpy()
    columns = {roles["subject"]: subject + 1, roles["session"]: session - first_session + 1}
    columns |= _factor_columns(between, subject % len(groups)) | _factor_columns(within, condition)
    selected = design.select(rows)
    planned = copy.copy(task)
    planned.values = {name: each[rows] if each.ndim else each for name, each in task.values.items()}
    planned.design = replace(
        selected,
        table=selected.table.assign(**columns),
        roles=roles,
        subject=subject,
        subjects=tuple(str(each + 1) for each in range(subjects)),
        session=session,
        index=None,
    )
    return planned


def _factor_columns(factors: Factors, cell: np.ndarray) -> dict[str, Any]:
    """`cell` numbers the combinations of levels."""
    codes = np.unravel_index(cell, [len(levels) for levels in factors.values()]) if factors else ()
    return {
        name: pd.Categorical.from_codes(own, levels, ordered=True)
        for (name, levels), own in zip(factors.items(), codes, strict=True)
    }
