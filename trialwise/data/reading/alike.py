"""Reading a table as an earlier one was read, so that a fit of that one applies to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from trialwise.data.cells import listed
from trialwise.data.reading.read import read_trials
from trialwise.data.reading.sources import gather
from trialwise.data.roles import USUAL_NAMES, Request, usual_role
from trialwise.data.trials import Trials
from trialwise.errors import InputError

READ_IT_YOURSELF = "If the fitted table was read with keywords such as arms= or rewarded=, read this one with them too."


def read_like(earlier: Trials, source: Any) -> Trials:
    """With the earlier table's arms, in their order, and its columns in their roles."""
    trials = source if isinstance(source, Trials) else _read(earlier, source)
    return replace(_with_arms(trials, earlier.arms), accuracy_coded=earlier.accuracy_coded)


def _read(earlier: Trials, source: Any) -> Trials:
    columns = gather(source, Request({})).frame.columns
    # A column that took no role there, despite its name, takes none here.
    usual = {usual_role(column) for column in earlier.table.columns if column in columns}
    keywords: dict[str, Any] = {role: False for role in USUAL_NAMES if role in usual and role != "free"}
    keywords |= {role: None if column not in columns else column for role, column in earlier.roles.items()}
    if earlier.arms:
        # With the misses declared, a choice that is no arm is refused. Otherwise it would pass for a miss.
        keywords |= {"arms": list(earlier.arms), "missed": [""]}
    try:
        trials = read_trials(source, **keywords)
    except InputError as error:
        raise InputError(f"{error} It is read as the fitted table was. {READ_IT_YOURSELF}") from None
    _refuse_other_reward_codes(earlier, trials)
    inputs = {name: column for name, column in earlier.inputs.items() if not column or column in trials.table}
    return replace(trials, inputs=trials.inputs | inputs)


def _refuse_other_reward_codes(earlier: Trials, trials: Trials) -> None:
    levels = np.unique(earlier.reward[~np.isnan(earlier.reward)])
    other = ~(np.isin(trials.reward, levels) | np.isnan(trials.reward))
    if len(levels) == 2 and other.any():
        problem = f"is neither of the fitted rewards, {levels[0]:g} and {levels[1]:g}. {READ_IT_YOURSELF}"
        raise trials.origin.bad_cell(int(other.argmax()), trials.column("reward"), problem)


def _with_arms(trials: Trials, arms: tuple[str, ...]) -> Trials:
    if trials.arms == arms or not arms:
        return trials
    place = np.array([*(arms.index(arm) if arm in arms else -2 for arm in trials.arms), -1], np.int8)
    choice = place[trials.choice]
    if (choice == -2).any():
        problem = f"is none of the fitted arms, {listed(arms)}. Rename it with arms={{CODE: NAME}}, or fit anew."
        raise trials.origin.bad_cell(int(np.argmax(choice == -2)), trials.column("choice"), problem)
    return replace(trials, arms=arms, choice=choice)
