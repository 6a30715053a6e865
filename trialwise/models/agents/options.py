"""Checks of an agent's options."""

from collections.abc import Collection
from numbers import Integral

from trialwise.errors import InputError, unknown
from trialwise.models.base import Model


def whole_number(model: Model, option: str, least: int, most: int) -> int:
    value = model.options[option]
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{model.name}: {option} must be a whole number from {least} to {most}, not {value!r}.")
    return int(value)


def one_of(model: Model, option: str, allowed: Collection[str]) -> str:
    value = model.options[option]
    if not isinstance(value, str) or value not in allowed:
        raise unknown(option, value, allowed, model.name)
    return value


def listed(value: object) -> list:
    """An option that holds several things: a list, one thing, or names between commas as on the command line."""
    if isinstance(value, str):
        return [each.strip() for each in value.split(",")]
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
