"""The two records that an agent's functions see."""

from types import SimpleNamespace
from typing import Any

from trialwise.errors import unknown


class State(SimpleNamespace):
    """What an agent remembers, by name. `learn` need only return what it changes."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(str(unknown("state", name, vars(self))))


class Values(SimpleNamespace):
    """This trial's parameters and declared columns by name, and the number of `arms`."""

    def each_arm(self, value: Any) -> Any:
        """A vector with this value for every arm."""
        import pytensor.tensor as pt

        return pt.ones(self.arms) * value

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(str(unknown("parameter", name, vars(self))))
