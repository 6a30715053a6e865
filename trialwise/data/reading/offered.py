"""Choices where options move between the arms. The choice column may name the arm, or the option that stood there."""

import re
from collections.abc import Mapping

import numpy as np

from trialwise.data.cells import Labels, identity, is_miss, label, listed, several
from trialwise.data.origin import RawTable
from trialwise.data.reading.choices import Choices, in_arm_order, read_choices
from trialwise.data.roles import find_column


def offered_columns(raw: RawTable, given: object) -> dict[str, str]:
    """Each arm's column of options, or nothing if the table has none."""
    if isinstance(given, Mapping):
        columns = {label(arm): find_column(name, raw.frame.columns, raw.source) for arm, name in given.items()}
    else:
        matches = (re.fullmatch(r"offered_(.+)", name, re.IGNORECASE) for name in raw.frame.columns)
        columns = {match[1]: match[0] for match in matches if match and given is not False}
    return {arm: columns[arm] for arm in in_arm_order(columns)} if len(columns) > 1 else {}


def read_offered_choices(raw: RawTable, name: str, offered: dict[str, str], arms: object, missed: object) -> Choices:
    chosen = Labels.of(raw.frame[name])
    misses = {identity(code) for code in several(missed)}
    codes = ["" if is_miss(text) or identity(text) in misses else identity(text) for text in chosen.texts]
    named = set(codes) - {""}
    places = {identity(arm) for arm in offered}
    if named <= places:
        return read_choices(raw, name, list(offered) if arms is None else arms, missed)

    made = chosen.spread(map(bool, codes), bool)
    code_of = {code: position for position, code in enumerate(codes)}
    option = chosen.spread((code_of[code] for code in codes), np.int64)
    shown = [Labels.of(raw.frame[column]) for column in offered.values()]
    stood = np.column_stack(
        [each.spread((code_of.get(identity(text), -1) for text in each.texts), np.int64) for each in shown]
    )
    matches = (stood == option[:, None]) & made[:, None]
    names_an_arm = chosen.spread((code in places for code in codes), bool)
    if matches.any(axis=1).sum() <= names_an_arm.sum():
        return read_choices(raw, name, arms, missed)

    for wrong, problem in (
        (made & ~matches.any(axis=1), "was not on offer in {}. Correct it, or give it as missed= (--missed)."),
        (matches.sum(axis=1) > 1, "stands in more than one of {}. Give the arm that was chosen, not the option."),
    ):
        if wrong.any():
            raise raw.origin.bad_cell(int(wrong.argmax()), raw.frame[name], problem.format(listed(offered.values())))
    choice = np.where(made, matches.argmax(axis=1), -1).astype(np.int8)
    note = f"{name!r} names the option, and is read as the arm at which that stood."
    return Choices(tuple(offered), choice, tuple(offered), [note])
