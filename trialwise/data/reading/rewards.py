"""From columns of outcomes to one reward a trial, and from a column of flags to forced trials."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.data.cells import EMPTY, NO_NUMBER, Labels, identity, listed, number, parse_numbers, several, squeezed
from trialwise.data.origin import RawTable
from trialwise.data.reading.choices import Choices
from trialwise.data.roles import find_column, match_column
from trialwise.errors import InputError

_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero"), 1.0) | dict.fromkeys(
    ("false", "f", "no", "n", "falsch", "faux", "falso"), 0.0
)
_REWARD_WORDS = _TRUTH | {"reward": 1.0, "rewarded": 1.0, "noreward": 0.0, "unrewarded": 0.0, "notrewarded": 0.0}
_MISSING_VALUE_CODES = (9, 77, 88, 99, 255, 666, 777, 888, 998, 999, 8888, 9998, 9999, 65535, 99999, 999999)


@dataclass(frozen=True)
class Coding:
    """What the caller said of the values in columns of outcomes."""

    rewarded: object = None
    unknown: object = None


def read_rewards(raw: RawTable, name: str, used: np.ndarray, coding: Coding) -> np.ndarray:
    """The column's rewards on the rows that are `used`, and NaN on the others, whatever those hold."""
    column = raw.frame[name]
    if coding.unknown is not None:
        labels = Labels.of(column)
        codes = {identity(code) for code in several(coding.unknown)}
        used = used & labels.spread((identity(text) not in codes for text in labels.texts), bool)
    values, wrong = parse_numbers(column)
    if coding.unknown is None:
        _refuse_missing_value_codes(raw, column, np.where(used, values, np.nan), coding.rewarded)
    if coding.rewarded is not None:
        return np.where(used, _from_codes(raw, name, coding.rewarded), np.nan)
    if (wrong & used).any():
        rows = np.flatnonzero(wrong & used)
        labels = Labels.of(column.iloc[rows])
        values = values.copy()
        values[rows] = labels.spread((_REWARD_WORDS.get(squeezed(text), np.nan) for text in labels.texts), float)
        unread = rows[np.isnan(values[rows])]
        if len(unread):
            problem = (
                "is no number. Correct it, list the values that mean a reward with rewarded= (--rewarded), "
                "or give it as unknown_reward= (--unknown-reward)."
            )
            raise raw.origin.bad_cell(int(unread[0]), column, problem)
    return np.where(used, values, np.nan)


def _refuse_missing_value_codes(raw: RawTable, column: pd.Series, values: np.ndarray, rewarded: object) -> None:
    """Stop at 999 and its kind, where it lies far from the other rewards or is the only one below zero."""
    levels = pd.unique(values)
    levels = levels[np.isfinite(levels)]
    is_code = np.isin(np.abs(levels), _MISSING_VALUE_CODES)
    declared = {identity(code) for code in several(rewarded)}
    for code in levels[is_code]:
        others = levels[~is_code | (np.abs(levels) < abs(code))]
        if len(others) < 2 or identity(code) in declared:
            continue
        if abs(code) > 3 * np.abs(others).max() or (code < -9 and others.min() >= 0):
            raise raw.origin.bad_cell(
                int(np.argmax(values == code)),
                column,
                f"may be a reward or the code for a missing one, as the others run from {others.min():g} to "
                f"{others.max():g}. If a code, give unknown_reward={code:.0f} (--unknown-reward={code:.0f}); "
                "if a reward, unknown_reward=[] (--unknown-reward=).",
            )


def _from_codes(raw: RawTable, name: str, rewarded: object) -> np.ndarray:
    labels = Labels.of(raw.frame[name])
    codes = {identity(code) for code in several(rewarded)}
    found = {identity(text) for text in labels.texts if text.casefold() not in EMPTY}
    if len(found) > 1 and not codes & found:
        raise InputError(
            f"{raw.source}: column {name!r} never holds {listed(several(rewarded))}, given as rewarded= (--rewarded). "
            f"It holds {listed(sorted(labels.texts))}."
        )
    return labels.spread(
        (identity(text) in codes if identity(text) in found else np.nan for text in labels.texts), float
    )


def rewards_by_arm(raw: RawTable, columns: Mapping[object, object], choices: Choices, coding: Coding) -> np.ndarray:
    names = {}
    for arm, name in columns.items():
        position = choices.position(arm, f"{raw.source}, reward columns")
        names[position] = find_column(name, raw.frame.columns, raw.source)
    reward = np.full(len(raw.frame), np.nan)
    for position, arm in enumerate(choices.arms):
        chosen = choices.choice == position
        if position in names:
            reward[chosen] = read_rewards(raw, names[position], chosen, coding)[chosen]
        elif chosen.any():
            raise InputError(f"{raw.source}: arm {arm!r} has no reward column. Add it (--column reward:{arm}=COLUMN).")
    return reward


def columns_named_after_arms(raw: RawTable, choices: Choices) -> dict[object, object] | None:
    """Columns such as reward_left and reward_right, if every arm has one."""
    columns = {squeezed(name): name for name in raw.frame.columns}
    for form in ("reward{}", "{}reward", "outcome{}"):
        names = [columns.get(squeezed(form.format(arm))) for arm in choices.arms]
        if None not in names and len(set(names)) == len(names):
            return dict(zip(choices.arms, names, strict=True))
    return None


def gain_less_loss(raw: RawTable, used: np.ndarray, coding: Coding) -> np.ndarray | None:
    """The net outcome of hBayesDM's gambling and four-armed files, in which a loss may have either sign."""
    gain, loss = (match_column(name, raw.frame.columns) for name in ("gain", "loss"))
    if gain is None or loss is None:
        return None
    return read_rewards(raw, gain, used, coding) - np.abs(read_rewards(raw, loss, used, coding))


def refuse_side_codes(raw: RawTable, name: str, reward: np.ndarray, choices: Choices) -> None:
    """Stop where each arm only ever pays its own number: that is how rigs record which side paid."""
    low, high = np.nanmin(reward, initial=0), np.nanmax(reward, initial=0)
    if high - low < 2:
        return
    paid = np.flatnonzero(np.nan_to_num(reward))
    values, arms = reward[paid], choices.choice[paid]
    if not len(paid) or values.min() == values.max():
        return
    counting = np.arange(1.0, len(choices.arms) + 1)
    own_codes = np.array([number(code) for code in choices.codes], float)
    # Without a single 0, -1 for one arm and 1 for the other is a task in which one arm always wins.
    if (values.min() > 0 or (reward == 0).any()) and any(
        np.array_equal(values, codes[arms]) for codes in (own_codes, counting, counting[::-1], 2 * counting - 3)
    ):
        codes = [f"{value:g}" for value in np.unique(values)]
        raise InputError(
            f"{raw.source}, column {name!r}: the values {listed(codes)} only ever name the chosen arm, so they look "
            f"like codes, not sizes. Give rewarded=[{listed(codes)}] (--rewarded={','.join(codes)}); if they are "
            f"sizes, name the column for each arm: reward={{ARM: {name!r}, ...}} (--column reward:ARM=COLUMN)."
        )


def read_forced(raw: RawTable, name: str, role: str, used: np.ndarray) -> np.ndarray:
    """From a column that marks the forced trials, or (role "free") the free ones."""
    column: pd.Series = raw.frame[name]
    labels = Labels.of(column)
    yes = float(role == "forced")
    meanings = {text: value if yes else 1 - value for text, value in (_TRUTH | {"1": 1.0, "0": 0.0}).items()}
    meanings |= {"forced": 1.0, "instructed": 1.0, "free": 0.0}
    if role == "forced" or "1" not in labels.texts or "0" not in labels.texts:
        meanings |= dict.fromkeys(NO_NUMBER, 1 - yes)  # People mark the special trials and leave the rest blank.
    flags = labels.spread((meanings.get(text.casefold(), np.nan) for text in labels.texts), float)
    wrong = np.isnan(flags) & used
    if wrong.any():
        problem = f"does not say whether the trial was {role}. Use 1 and 0, true and false, or forced and free."
        raise raw.origin.bad_cell(int(np.argmax(wrong)), column, problem)
    return flags == 1
