"""`read_trials`: from files or a DataFrame to Trials."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data.cells import listed, several, typed
from trialwise.data.origin import RawTable
from trialwise.data.reading import rewards
from trialwise.data.reading.accuracy import is_accuracy_coded
from trialwise.data.reading.choices import Choices, miss_or_arm, read_choices
from trialwise.data.reading.covariates import add_covariates
from trialwise.data.reading.inputs import named_columns, refuse_misspelt, with_inputs
from trialwise.data.reading.layouts import with_layout
from trialwise.data.reading.logs import Log
from trialwise.data.reading.offered import offered_columns, read_offered_choices
from trialwise.data.reading.ordering import find_order, refuse_hidden_subjects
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
    rt: Column = None,
    state: Column = None,
    choice2: Column = None,
    stimulus: Column = None,
    report: Column = None,
    offered: Mapping[Any, str | int] | bool | None = None,
    accuracy_coded: bool | None = None,
    arms: Any = None,
    missed: Any = None,
    rewarded: Any = None,
    unknown_reward: Any = None,
    keep: Any = None,
    later: Any = None,
    reward_event: Any = None,
    pattern: str | None = None,
    covariates: Any = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    **inputs: Column | Mapping[Any, str | float],
) -> Trials:
    """Read a table with one row a trial, or a log with several.

    Parameters
    ----------
    source
        A DataFrame, a file, a folder, a wildcard or a list of files. Trials pass through as they are.
    subject, session, trial, choice, reward, forced, context
        The column for each role, where its name is not a usual one; False if there is none. Columns without names
        count from 1. `reward` may be `{arm: column}`.
    free
        In place of `forced`: a column that marks the free trials.
    rt, state, choice2, stimulus, report
        Likewise, for the models that read them: the reaction time in seconds or milliseconds, the state that the
        choice led to and the choice made there, what was shown, and a continuous response.
    offered
        `{arm: column}`: the option that stands at each arm, where the columns are not called `offered_<arm>`.
    accuracy_coded
        Whether the choices say "correct" or "chose the better one". By default their names tell.
    arms
        The choices that are arms, in order, or `{code: name}`. Any other choice is a miss.
    missed
        The choice, or choices, that mean a miss, besides empty cells and words such as "no response".
    rewarded
        The values of the reward column that mean a reward. They become 1, and the others 0.
    unknown_reward
        The code, or codes, for a reward that was not recorded, such as 999. `[]` says that there is none.
    keep
        The rows that are trials: `{column: value}` or `{column: [values]}`, of which all must hold. A column's name
        alone, or the value `...`, keeps the rows in which it is filled.
    later
        The column, or columns, to take from the rows between a trial's row and the next trial's.
        `{column: rows}` takes it from certain rows only, which are given as in `keep`.
    reward_event
        The rows, given as in `keep`, that mean a reward. It is 1 for a trial that such a row follows, and else 0.
    pattern
        Takes columns from the files' names, as in `"{subject}_day{session}.csv"`.
    covariates
        A second table, with one row a subject (or a subject's session), whose columns are added.
    sheet
        The sheet of a workbook, or the variable of a .mat or .npz file, where there are several.
    decimal
        "." or ",": the decimal mark, for a table that does not show whether 1,234 is above or below two.
    encoding
        Of text files, such as "cp932". UTF-8, UTF-16 and Windows-1252 need none.
    **inputs
        Any other input that a model declares, as `NAME=column` or `NAME={arm: column}`. A number in place of an
        arm's column is its value on every trial.

    Returns
    -------
    Trials
        Its `describe()` says what was understood, and what was left out.

    Examples
    --------
    >>> log = {"event": ["left", "pellet", "right", "left", "pellet"]}
    >>> tw.read_trials(log, choice="event", keep={"event": ["left", "right"]}, reward_event={"event": "pellet"}).reward
    array([1., 0., 1.])
    """
    given = {"subject": subject, "session": session, "trial": trial, "choice": choice, "reward": reward}
    given |= {"forced": forced, "free": free, "context": context}
    refuse_misspelt(inputs, _KEYWORDS)
    inputs |= {"rt": rt, "state": state, "choice2": choice2, "stimulus": stimulus, "report": report}
    inputs["offered"] = offered
    if isinstance(source, Trials):
        keywords = (arms, missed, rewarded, unknown_reward, keep, later, reward_event, pattern, covariates, sheet)
        if any(value is not None for value in (*given.values(), *inputs.values(), *keywords, accuracy_coded)):
            raise InputError("These trials are already read. Give the keywords with the file, or with trials.table.")
        return source
    if forced and free:
        raise InputError("Give forced= or free=, not both.")
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal= is '.' or ',', not {decimal!r}.")
    if encoding is not None:
        try:
            "".encode(encoding)
        except (LookupError, TypeError):
            raise InputError(
                f"encoding= (--encoding) is a name such as 'utf-8' or 'cp932', not {encoding!r}."
            ) from None
    log = Log.of(keep, later, reward_event)
    if log.reward_event and (reward is not None or rewarded is not None):
        raise InputError("reward_event= gives the reward, so leave out reward= and rewarded=.")
    given |= {role: field for role, field in pattern_roles(pattern).items() if given[role] is None}
    named = given | named_columns(inputs) | ({"reward": False} if log.reward_event else {})
    request = Request(named, sheet, decimal, encoding, bool(log.keep))
    raw = gather(source, request, log, pattern, leave_out=covariates)
    if log.reward_event:
        given["reward"] = "reward"
    raw, said = with_layout(raw, given | inputs | {"arms": arms, "accuracy_coded": accuracy_coded})
    arms = said.pop("arms")
    accuracy_coded = said.pop("accuracy_coded")
    inputs = {name: value for name, value in said.items() if name not in given}
    trials, choices = _understand(raw, said, arms, missed, rewards.Coding(rewarded, unknown_reward))
    if covariates is not None:
        trials = add_covariates(trials, covariates, request)
    return _with_coding(with_inputs(trials, inputs, choices), accuracy_coded)


_KEYWORDS = [name for name in inspect.signature(read_trials).parameters if name not in ("source", "inputs")]


def _with_coding(trials: Trials, accuracy_coded: bool | None) -> Trials:
    if not (is_accuracy_coded(trials) if accuracy_coded is None else accuracy_coded):
        return trials
    note = (
        "The choices are accuracy-coded, so an arm is no place, and bias and start_point are fixed unless freed. "
        "If it is one: accuracy_coded=False (--place-coded)."
    )
    return replace(trials, accuracy_coded=True, notes=(*trials.notes, note))


def _understand(
    raw: RawTable, given: Mapping[str, object], arms: object, missed: object, coding: rewards.Coding
) -> tuple[Trials, Choices]:
    roles = find_roles(raw.frame, given, raw.source)
    if "choice" in roles and (offered := offered_columns(raw, given["offered"])):
        choices = read_offered_choices(raw, roles["choice"], offered, arms, missed)
    elif "choice" in roles:
        choices = read_choices(raw, roles["choice"], arms, missed)
    elif arms is not None or missed is not None or isinstance(given["reward"], Mapping):
        raise _no_column(raw, "choice")
    else:
        choices = Choices((), np.full(len(raw.frame), -1, np.int8), (), [])
    played = choices.choice >= 0 if choices.arms else np.ones(len(raw.frame), bool)
    order = find_order(raw, roles, given["session"] is None, played)
    if given["subject"] is None:
        refuse_hidden_subjects(raw, order)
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
    if coding.unknown is not None and several(coding.unknown):
        notes.append(f"Read as unknown rewards: {listed(several(coding.unknown))}.")
    if "reward" in roles:
        reward = rewards.read_rewards(raw, roles["reward"], played, coding)
        if choices.arms and coding.rewarded is None:
            rewards.refuse_side_codes(raw, roles["reward"], reward, choices)
        if choices.arms and arms is None and missed is None:
            _refuse_arm_without_outcomes(raw, roles["choice"], choices, reward)
    else:
        reward = _derived_reward(raw, given["reward"], choices, coding, notes)
    if reward is not None:
        set_column("reward", reward)
    elif coding.rewarded is not None:
        raise _no_column(raw, "reward")

    forced = np.zeros(len(raw.frame), bool)
    if "forced" in roles:
        set_column("forced", forced := rewards.read_forced(raw, roles["forced"], "forced", played))
    elif "free" in roles:
        notes.append(f"Trials are forced where {roles['free']!r} does not mark them as free.")
        set_column("forced", forced := rewards.read_forced(raw, roles.pop("free"), "free", played))

    table = {name: columns.pop(name) if name in columns else typed(column) for name, column in raw.frame.items()}
    trials = Trials(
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
    return trials, choices


def _derived_reward(
    raw: RawTable, given: object, choices: Choices, coding: rewards.Coding, notes: list[str]
) -> np.ndarray | None:
    if given is False or not choices.arms:
        return None
    by_arm = given if isinstance(given, Mapping) else rewards.columns_named_after_arms(raw, choices)
    if by_arm is not None:
        notes.append(f"The reward is the chosen arm's column: {listed(f'{arm} in {by_arm[arm]}' for arm in by_arm)}.")
        return rewards.rewards_by_arm(raw, by_arm, choices, coding)
    net = rewards.gain_less_loss(raw, choices.choice >= 0, coding) if coding.rewarded is None else None
    if net is not None:
        notes.append("The reward is the gain less the loss.")
    return net


def _refuse_arm_without_outcomes(raw: RawTable, name: str, choices: Choices, reward: np.ndarray) -> None:
    """An "arm" whose reward is always empty, while others have theirs, is most likely a miss or another screen."""
    if len(choices.arms) < 3:
        return
    chosen = np.bincount(choices.choice + 1, minlength=len(choices.arms) + 1)[1:]
    known = np.bincount(choices.choice + 1, ~np.isnan(reward), minlength=len(choices.arms) + 1)[1:]
    suspects = np.flatnonzero((chosen > 0) & (known == 0))
    if len(suspects) and known.sum() > 0.9 * (chosen.sum() - chosen[suspects].sum()):
        where = raw.origin.where(int(np.argmax(choices.choice == suspects[0])))
        raise miss_or_arm(where, name, choices.arms[suspects[0]], choices.arms, ", as its reward is always empty")


def _no_column(raw: RawTable, role: str) -> InputError:
    return InputError(
        f"{raw.source}: none of {listed(raw.frame.columns, 20)} is known as the {role}. "
        f"Name it with {how_to_map(role)}."
    )
