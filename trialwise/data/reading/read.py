"""`read_trials`: from files or a DataFrame to Trials."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data.cells import listed, typed
from trialwise.data.origin import RawTable
from trialwise.data.reading import rewards
from trialwise.data.reading.choices import Choices, miss_or_arm, read_choices
from trialwise.data.reading.covariates import add_covariates
from trialwise.data.reading.ordering import find_order
from trialwise.data.reading.sources import gather, pattern_roles
from trialwise.data.roles import USUAL_NAMES, Request, find_roles, how_to_map
from trialwise.data.trials import Trials
from trialwise.errors import InputError

type Column = str | int | bool | None


def read_trials(
    source: Any,
    *,
    subject: Column = None,
    session: Column = None,
    trial: Column = None,
    choice: Column = None,
    reward: Column | Mapping[Any, str | int] = None,
    forced: Column = None,
    free: Column = None,
    context: Column = None,
    arms: Any = None,
    missed: Any = None,
    rewarded: Any = None,
    pattern: str | None = None,
    covariates: Any = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> Trials:
    """Read a table with one row a trial.

    Parameters
    ----------
    source
        A DataFrame, a file, a folder, a wildcard or a list of files. Trials pass through as they are.
    subject, session, trial, choice, reward, forced, context
        The column for each role, where its name is not a usual one; False if there is none. Columns without names
        count from 1. `reward` may be `{arm: column}`.
    free
        In place of `forced`: a column that marks the free trials.
    arms
        The choices that are arms, in order, or `{code: name}`. Any other choice is a miss.
    missed
        The choice, or choices, that mean a miss, besides empty cells and words such as "no response".
    rewarded
        The values of the reward column that mean a reward. They become 1, and the others 0.
    pattern
        Takes columns from the files' names, as in `"{subject}_day{session}.csv"`.
    covariates
        A second table, with one row a subject (or a subject's session), whose columns are added.
    sheet
        The sheet of a workbook, or the variable of a .mat or .npz file, where there are several.
    decimal
        "." or ",": the decimal mark, for a table that does not show whether 1,234 is above or below two.
    """
    given = {"subject": subject, "session": session, "trial": trial, "choice": choice, "reward": reward}
    given |= {"forced": forced, "free": free, "context": context}
    if isinstance(source, Trials):
        if any(value is not None for value in (*given.values(), arms, missed, rewarded, pattern, covariates, sheet)):
            raise InputError("These trials are already read. Give the keywords with the file, or with trials.table.")
        return source
    if forced and free:
        raise InputError("Give forced= or free=, not both.")
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal= is '.' or ',', not {decimal!r}.")
    given |= {role: field for role, field in pattern_roles(pattern).items() if given[role] is None}
    raw = gather(source, Request(given, sheet, decimal), pattern, leave_out=covariates)
    trials = _understand(raw, given, arms, missed, rewarded)
    return trials if covariates is None else add_covariates(trials, covariates, decimal)


def _understand(raw: RawTable, given: Mapping[str, object], arms: object, missed: object, rewarded: object) -> Trials:
    roles = find_roles(raw.frame, given, raw.source)
    if "choice" in roles:
        choices = read_choices(raw, roles["choice"], arms, missed)
    elif arms is not None or missed is not None or isinstance(given["reward"], Mapping):
        raise _no_column(raw, "choice")
    else:
        choices = Choices((), np.full(len(raw.frame), -1, np.int8), (), [])
    played = choices.choice >= 0 if choices.arms else np.ones(len(raw.frame), bool)
    order = find_order(raw, roles, given["session"] is None, played)
    roles, columns, notes = order.roles, dict(order.columns), [*raw.notes, *order.notes, *choices.notes]
    if choices.arms:
        columns[roles["choice"]] = choices.as_column()

    def set_column(role: str, values: np.ndarray) -> None:
        """Put the understood values in the role's column, or in a new one if they were derived from others."""
        name = role
        while name in raw.frame.columns:
            name += "_"
        columns[roles.setdefault(role, name)] = values

    reward: np.ndarray | None
    if "reward" in roles:
        reward = rewards.read_rewards(raw, roles["reward"], played, rewarded)
        if choices.arms and rewarded is None:
            rewards.refuse_side_codes(raw, roles["reward"], reward, choices)
        if choices.arms and arms is None and missed is None:
            _refuse_arm_without_outcomes(raw, roles["choice"], choices, reward)
    else:
        reward = _derived_reward(raw, given["reward"], choices, rewarded, notes)
    if reward is not None:
        set_column("reward", reward)
    elif rewarded is not None:
        raise _no_column(raw, "reward")

    forced = np.zeros(len(raw.frame), bool)
    if "forced" in roles:
        set_column("forced", forced := rewards.read_forced(raw, roles["forced"], "forced", played))
    elif "free" in roles:
        notes.append(f"Trials are forced where {roles['free']!r} does not mark them as free.")
        set_column("forced", forced := rewards.read_forced(raw, roles.pop("free"), "free", played))

    table = {name: columns.pop(name) if name in columns else typed(column) for name, column in raw.frame.items()}
    return Trials(
        table=pd.DataFrame(table | columns, copy=False),
        roles={role: roles[role] for role in USUAL_NAMES if role in roles},
        source=raw.source,
        arms=choices.arms,
        choice=choices.choice,
        reward=np.full(len(raw.frame), np.nan) if reward is None else reward,
        forced=forced,
        subject=order.subject,
        subjects=order.subjects,
        session=order.session,
        context=order.context,
        time=order.time,
        origin=raw.origin,
        block=order.block,
        unknown_session_order=order.unknown_session_order,
        notes=tuple(notes),
        index=raw.index,
    )


def _derived_reward(
    raw: RawTable, given: object, choices: Choices, rewarded: object, notes: list[str]
) -> np.ndarray | None:
    if given is False or not choices.arms:
        return None
    by_arm = given if isinstance(given, Mapping) else rewards.columns_named_after_arms(raw, choices)
    if by_arm is not None:
        notes.append(f"The reward is the chosen arm's column: {listed(f'{arm} in {by_arm[arm]}' for arm in by_arm)}.")
        return rewards.rewards_by_arm(raw, by_arm, choices, rewarded)
    net = rewards.gain_less_loss(raw, choices.choice >= 0) if rewarded is None else None
    if net is not None:
        notes.append("The reward is the gain less the loss.")
    return net


def _refuse_arm_without_outcomes(raw: RawTable, name: str, choices: Choices, reward: np.ndarray) -> None:
    """A third "arm" whose reward is always empty, while the others have theirs, is most likely a miss."""
    if len(choices.arms) < 3:
        return
    chosen = np.bincount(choices.choice + 1, minlength=len(choices.arms) + 1)[1:]
    known = np.bincount(choices.choice + 1, ~np.isnan(reward), minlength=len(choices.arms) + 1)[1:]
    suspects = np.flatnonzero((chosen > 0) & (known == 0))
    if len(suspects) == 1 and known.sum() > 0.9 * (chosen.sum() - chosen[suspects[0]]):
        where = raw.origin.where(int(np.argmax(choices.choice == suspects[0])))
        raise miss_or_arm(where, name, choices.arms[suspects[0]], choices.arms, ", as its reward is always empty")


def _no_column(raw: RawTable, role: str) -> InputError:
    return InputError(
        f"{raw.source}: none of {listed(raw.frame.columns, 20)} is known as the {role}. "
        f"Name it with {how_to_map(role)}."
    )
