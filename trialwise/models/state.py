"""What the functions of a learner, a response and a task are handed."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from trialwise.errors import unknown


class State(SimpleNamespace):
    """Named values: what a learner or task remembers, what a response drew, or what a task answered.

    A function that updates a state need only return what it changes.

    Examples
    --------
    >>> tw.State(value=p.each_arm(0.0), losses=0.0)  # doctest: +SKIP
    """

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(str(unknown("state", name, vars(self))))


class Values(SimpleNamespace):
    """This trial's parameters and inputs by name, and the number of `arms`."""

    has_offers = False  # if options are on offer, `available` is 1 for each arm that has one

    def each_arm(self, value: Any) -> Any:
        """A vector with this value for every arm."""
        import pytensor.tensor as pt

        return pt.ones(self.arms) * value

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(str(unknown("parameter", name, vars(self))))


class Noise:
    """Random numbers for a simulation. Each call gives new ones: a single number, or a vector of `size`."""

    def __init__(self, draw: Callable[[str, int | None], Any]) -> None:
        self._draw = draw

    def uniform(self, size: int | None = None) -> Any:
        """Between 0 and 1, ends excluded."""
        return self._draw("uniform", size)

    def normal(self, size: int | None = None) -> Any:
        """With mean 0 and sd 1."""
        return self._draw("normal", size)

    def category(self, probabilities: Any) -> Any:
        """An index, drawn with these probabilities."""
        return (probabilities[:-1].cumsum() < self.uniform()).sum()


def attributes_of[T](owner: object, kind: type[T]) -> dict[str, T]:
    """The class attributes of one kind, such as parameters, in the order of their first declaration."""
    attributes = {name: value for base in type(owner).__mro__[::-1] for name, value in vars(base).items()}
    return {name: value for name, value in attributes.items() if isinstance(value, kind)}


def prefixed(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """Under the names that they have in a learner which is made of several, such as `kalman_value`."""
    return {f"{prefix}_{name}": value for name, value in named.items()}


def unprefixed(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """Those that have the prefix, without it."""
    start = f"{prefix}_"
    return {name.removeprefix(start): value for name, value in named.items() if name.startswith(start)}
