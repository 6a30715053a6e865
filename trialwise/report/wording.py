"""What findings and methods are made of."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from trialwise.diagnostics.curves import rounded
from trialwise.models.protocols import LacksCode
from trialwise.parameters.declarations import Parameter
from trialwise.results.fit import Fit

MOST_LISTED = 8


class Finding(NamedTuple):
    topic: str
    text: str
    worrying: bool = False


def listed(items: list[str], separator: str = "; ") -> str:
    return separator.join(items[:MOST_LISTED] + [f"and {len(items) - MOST_LISTED} more"] * (len(items) > MOST_LISTED))


def in_words(items: Iterable[object], last: str = "and", most: int | None = None) -> str:
    """Such as "alpha, beta and bias". Past `most`, the others are counted."""
    words = list(map(str, items))
    if most is not None and len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} others"]
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def interval(row: pd.Series) -> str:
    """A mean with its interval, to about two figures of the interval's width."""
    width = row["upper"] - row["lower"]
    if not (pd.notna(width) and 1e-5 < width < 1e6):
        mean, lower, upper = map(rounded, row[["mean", "lower", "upper"]])
        return f"{mean} ({lower} to {upper})" if pd.notna(width) else mean
    decimals = max(1 - math.floor(math.log10(width)), 0)
    # A small bound keeps a figure, so that its side of zero shows.
    mean, lower, upper = (
        f"{each:,.{decimals}f}" if round(each, decimals) else f"{each:.1g}" for each in row[["mean", "lower", "upper"]]
    )
    return f"{mean} ({lower} to {upper})"


def declared(fit: Fit) -> dict[str, Parameter]:
    """The model's parameters, or none where its code is not loaded."""
    return {} if isinstance(fit.model, LacksCode) else fit.model.parameters(fit.trials)


def drifting(fit: Fit) -> set[str]:
    """The parameters that take a walk, whose estimates are those of the first trial."""
    return {walk.parameter for walk in fit.model.walks(declared(fit))}


def meaning(parameter: Parameter | None) -> str:
    """Its first clause, such as "inverse temperature"."""
    return parameter.meaning.partition(":")[0].partition(";")[0].partition(",")[0] if parameter else ""


def described(name: str, parameters: dict[str, Parameter]) -> str:
    """Such as "alpha (learning rate)"."""
    words = meaning(parameters.get(name))
    return f"{name} ({words})" if words else name
