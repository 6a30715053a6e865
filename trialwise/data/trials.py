"""`Trials`: the table, with the ways to describe, save and load it."""

import os
from dataclasses import fields

from trialwise.data.describing import describe, oddities
from trialwise.data.storage import load, save
from trialwise.data.table import TrialTable


class Trials(TrialTable):
    """What `read_trials` understood of a table. Each array has one entry a row, in the user's order.

    Examples
    --------
    >>> trials = tw.read_trials({"choice": ["left", "right", None], "reward": [1, 0, None]})
    >>> trials.arms, trials.choice.tolist()
    (('left', 'right'), [0, 1, -1])
    """

    def describe(self) -> str:
        """What was understood, and anything odd, in a few lines."""
        return describe(self)

    def oddities(self) -> list[str]:
        """The lines that `describe` marks as odd."""
        return list(oddities(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one Parquet file, from which `Trials.load` restores this without interpreting anything again."""
        save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Trials":
        """Restore what `save` wrote."""
        stored = load(path)
        return cls(**{field.name: getattr(stored, field.name) for field in fields(stored) if field.init})
