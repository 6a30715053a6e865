"""Checks of an agent's options."""

from collections.abc import Collection

from trialwise.errors import unknown
from trialwise.models.base import Model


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
