"""The columns that only some models read, such as reaction times and amounts, under the names that models declare."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches

from trialwise.data.cells import label, number, parse_numbers
from trialwise.data.reading.choices import Choices
from trialwise.data.roles import INPUT_NAMES, find_column, match_column, plain_name, usual_role
from trialwise.data.times import MILLISECOND, seconds_per_unit
from trialwise.data.trials import Trials
from trialwise.errors import InputError, unknown


def refuse_misspelt(inputs: Mapping[str, object], keywords: Iterable[str]) -> None:
    """A user's model may declare any name, so a name is wrong where it is nearly one of ours, or maps no column."""
    known = [*keywords, *INPUT_NAMES]
    for name, value in inputs.items():
        if name in INPUT_NAMES:
            continue
        meant = get_close_matches(name.casefold(), known, n=1, cutoff=0.7)
        if usual_role(name) in ("subject", "session", "trial", "choice"):
            meant = [str(usual_role(name))]
        if meant:
            raise InputError(
                f"unknown keyword or role {name!r}. Did you mean {meant[0]!r}? If it is an input of your own model, "
                f"give that model inputs={{{name!r}: COLUMN}}."
            )
        if value is None or isinstance(value, bool) or not isinstance(value, str | int | Mapping):
            raise unknown("keyword or role", name, known)


def named_columns(inputs: Mapping[str, object]) -> dict[str, object]:
    """Without the constants, which would be taken for columns' positions while the file is read."""
    return {
        name: {arm: each for arm, each in value.items() if number(label(each)) is None}
        if isinstance(value, Mapping)
        else value
        for name, value in inputs.items()
    }


def with_inputs(trials: Trials, given: Mapping[str, object], choices: Choices) -> Trials:
    inputs = _by_usual_names(trials, given)
    constants: dict[str, float] = {}
    for name, value in given.items():
        place = f"{trials.source}, {name}="
        if value is False:
            inputs |= dict.fromkeys([name, *(f"{name}_{arm}" for arm in trials.arms)], "")
        elif isinstance(value, Mapping):
            for arm, column in value.items():
                key = f"{name}_{trials.arms[choices.position(arm, place)]}"
                constant = number(label(column))
                if constant is None or match_column(column, trials.table.columns):
                    inputs[key] = find_column(column, trials.table.columns, place)
                else:
                    inputs[key] = key + "_" * trials.has(key)
                    constants[inputs[key]] = constant
        elif value is not None:
            inputs[name] = find_column(value, trials.table.columns, place)
    notes = list(trials.notes)
    if inputs.get("rt") and seconds_per_unit(parse_numbers(trials.table[inputs["rt"]])[0]) == MILLISECOND:
        notes.append(f"{inputs['rt']!r} is in milliseconds. Models of reaction times take it in seconds.")
    table = trials.table.assign(**constants) if constants else trials.table
    return replace(trials, table=table, inputs=inputs, notes=tuple(notes))


def _by_usual_names(trials: Trials, given: Mapping[str, object]) -> dict[str, str]:
    """Two candidates are no error here, as most models read neither. One that needs the input asks for it."""
    free = {column: plain_name(column) for column in trials.table.columns if column not in trials.roles.values()}
    found = {}
    for name, usual in INPUT_NAMES.items():
        exact = match_column(name, free)
        candidates = [exact] if exact else [column for column, plain in free.items() if plain in usual]
        if usual and len(candidates) == 1 and given.get(name) is None:
            found[name] = candidates[0]
    return found
