"""The names that a learner's, response's or task's functions see, as expressions."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr, symbol
from trialwise.compiler.tracing.lowering import on_expressions, trace
from trialwise.models.drift import walks
from trialwise.models.state import Noise, State, Values
from trialwise.parameters.declarations import family_of

type Arrays = dict[str, np.ndarray]  # of expressions
FIRST_SIMULATION_STREAM = 256  # the walks' own random numbers come before it


def flag(name: str) -> Expr:
    """An input known to be 0 or 1, so that multiplying by it becomes a mask."""
    return ex.less(0, symbol(name))


def symbols(name: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.array([symbol(f"{name} {index}") for index in range(int(np.prod(shape)))], dtype=object).reshape(shape)


def by_symbol(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """The data for `symbols`, from a number or an array whose first axis is the table's rows."""
    parts = values.reshape(len(values), -1).T if values.ndim else [values]
    return {f"{name} {index}": part for index, part in enumerate(parts)}


def by_family(values: Mapping[str, Expr]) -> dict[str, Any]:
    """Parameters named `weight[1]`, `weight[2]`, ... as one list."""
    families: dict[str, Any] = {}
    for name, value in values.items():
        families[family_of(name)] = [*families.get(family_of(name), []), value] if "[" in name else value
    return families


@dataclass(frozen=True)
class Scope:
    """What `p` holds: `values` change from trial to trial, and `constants` are plain Python."""

    values: Mapping[str, Any]
    constants: Mapping[str, Any]

    def with_values(self, values: Mapping[str, Any]) -> "Scope":
        return replace(self, values={**self.values, **values})

    def without(self, names: Collection[str]) -> "Scope":
        return replace(self, values={name: value for name, value in self.values.items() if name not in names})

    def call(self, function: Callable[..., Any], state: Mapping[str, Any] | None = None, **arguments: Any) -> Arrays:
        """`function(state, p, **arguments)` traced. It returns a State, or one value, named "" here."""

        def traced(state: dict[str, Any], values: dict[str, Any], arguments: dict[str, Any]) -> Mapping[str, Any]:
            result = function(State(**state), Values(**self.constants, **values), **arguments)
            return vars(result) if isinstance(result, State) else {"": result}

        return trace(traced, state or {}, self.values, arguments)


def fresh_noise() -> Noise:
    """For one trial's step: every number that it gives has a stream of its own."""
    streams = iter(range(FIRST_SIMULATION_STREAM, ex.UNIFORM_STREAMS // 2))

    def draw(kind: str, size: int | None) -> Any:
        taken = [stream for _, stream in zip(range(size or 1), streams, strict=False)]
        if len(taken) < (size or 1):
            raise ValueError(f"a trial can draw {ex.UNIFORM_STREAMS // 2 - FIRST_SIMULATION_STREAM} random numbers")
        numbers = [getattr(walks, kind)(stream) for stream in taken]
        return on_expressions(lambda: numbers if size else numbers[0], shape=(size,) if size else ())

    return Noise(draw)
