"""What every finding is made of."""

from typing import NamedTuple

import pandas as pd

from trialwise.diagnostics.curves import rounded

MOST_LISTED = 8


class Finding(NamedTuple):
    topic: str
    text: str
    worrying: bool = False


def listed(items: list[str], separator: str = "; ") -> str:
    return separator.join(items[:MOST_LISTED] + [f"and {len(items) - MOST_LISTED} more"] * (len(items) > MOST_LISTED))


def interval(row: pd.Series) -> str:
    mean, lower, upper = map(rounded, row[["mean", "lower", "upper"]])
    return f"{mean} ({lower} to {upper})" if pd.notna(row["lower"]) else mean
