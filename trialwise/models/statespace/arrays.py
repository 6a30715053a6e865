"""A model's arrays: as users give them, and as the independent scalars that formulas and samplers see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from trialwise.errors import InputError
from trialwise.models.base import Model
from trialwise.models.statespace.centring import Centring, at_mean_name
from trialwise.models.statespace.kernels.constraints import PLAIN, SIMPLEX, Constraint
from trialwise.parameters.declarations import Parameter
from trialwise.parameters.priors import POSITIVE, REAL, Link, Prior

# Arrays by name. Inside the package each has two leading axes: draws, and places (one, a sequence, or a row).
Arrays = dict[str, np.ndarray]
Axes = dict[str, Sequence[Any]]
Index = tuple[int, ...]
ROUNDING = 1e-6
SMALLEST = 1e-30  # a fitted probability or rate stays this far from zero


@dataclass(frozen=True, eq=False)
class ArraySpec:
    """Describes one of a model's arrays: its axes, its prior, and which entries are fixed.

    This one holds plain numbers. `prior` is a family and its arguments, which broadcast to the array.
    """

    name: str
    meaning: str
    axes: Axes
    prior: tuple[Any, ...]
    domain: Link = REAL
    by_subject: bool = True
    fallback: float | None = None  # stands in where a caller gives no value
    square: bool = False  # a number stands for that multiple of the identity
    held: np.ndarray | None = field(default=None, repr=False)
    centring: Centring | None = None
    kind = PLAIN

    @cached_property
    def shape(self) -> Index:
        return tuple(map(len, self.axes.values()))

    @cached_property
    def template(self) -> np.ndarray:
        """The fixed entries, with NaN for the free ones."""
        return np.full(self.shape, np.nan) if self.held is None else self.held

    @cached_property
    def free(self) -> np.ndarray:
        return np.isnan(self.template)

    @property
    def inner(self) -> int:
        return 1

    def filled(self, array: np.ndarray) -> np.ndarray:
        """The fixed entries, with those of `array` for the free ones."""
        return np.where(self.free, array, self.template)

    def entry(self, index: Index, family: str = "") -> str:
        labels = ",".join(str(axis[at]) for axis, at in zip(self.axes.values(), index, strict=False))
        return f"{family or self.name}[{labels}]" if labels else family or self.name

    def scalar_name(self, index: Index) -> str:
        """Empty where the entry follows from others."""
        return at_mean_name(self.entry(index)) if self.centring and self.centring.entries[index] else self.entry(index)

    @cached_property
    def centred_entries(self) -> dict[str, Index]:
        """The intercepts that are sampled at their regressors' means."""
        indices = np.argwhere(self.centring.entries).tolist() if self.centring else []
        return {self.entry(tuple(index)): tuple(index) for index in indices}

    def centred(self, centring: Centring, model: Model) -> "ArraySpec":
        """With this centring, but for the entries that the user has tied to the origin by a value or a prior."""
        if model.coding == "format-2":
            return replace(self, centring=replace(centring, entries=np.zeros(self.shape, bool)))
        named = {name.partition(":")[0] for name in model.priors}
        entries = np.broadcast_to(centring.entries, self.shape) & self.free & (self.name not in model.priors)
        for index in np.ndindex(self.shape):
            entries[index] &= self.entry(index) not in named
        return replace(self, centring=replace(centring, entries=entries))

    def scalar(self, index: Index) -> Parameter:
        family, *arguments = self.prior
        prior = Prior.of(family, *(np.broadcast_to(each, self.shape)[index] for each in arguments))
        return Parameter(self.meaning, prior.within(self.domain), self.domain, by_subject=self.by_subject)

    def declared(self) -> Iterator[Parameter]:
        for index in np.ndindex(self.shape):
            if name := self.scalar_name(index):
                yield replace(self.scalar(index), name=name)

    def scalars(self, natural: np.ndarray) -> np.ndarray:
        """The scalars that give this array, in its own shape."""
        return natural

    @cached_property
    def constants(self) -> np.ndarray:
        return self.template

    @cached_property
    def constraint(self) -> Constraint:
        names = [self.scalar_name(index) if self.free[index] else "" for index in np.ndindex(self.shape)]
        return Constraint(self.kind, self.inner, names, np.nan_to_num(self.constants).ravel())

    @cached_property
    def free_names(self) -> list[str]:
        return [name for name in self.constraint.names if name]

    def free_values(self, natural: np.ndarray) -> dict[str, float]:
        named = zip(self.constraint.names, self.scalars(natural).ravel().tolist(), strict=True)
        return {name: value for name, value in named if name}

    def from_scalars(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """The array, after the leading axes of `values`, which are its free scalars in order."""
        if not values:
            return self.template[None, None]
        stacked = np.stack(np.broadcast_arrays(*values), axis=-1, dtype=float)
        return self.constraint.apply(stacked.reshape(-1, len(values))).reshape(*stacked.shape[:-1], *self.shape)

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.free_names)

    @property
    def reported_whole(self) -> bool:
        """Whether a fit gives the array itself, because its scalars are not its entries."""
        return False

    def hidden_scalars(self) -> list[str]:
        """The families of scalars that mean little on their own, and that summaries leave out."""
        return []

    def comparable(self, array: np.ndarray) -> np.ndarray:
        """The array on a scale where a difference means as much anywhere, for telling states apart."""
        return array

    def aliases(self) -> tuple[str, ...]:
        """The names under which a user may give the whole array."""
        return (self.name,)

    def alias_in(self, given: Mapping[str, Any]) -> str | None:
        """The name under which the whole array is given, if it is."""
        names = [alias for alias in self.aliases() if alias in given]
        if len(names) > 1:
            raise InputError(f"give {names[0]} or {names[1]}, not both.")
        return names[0] if names else None

    def fixable_names(self, index: Index) -> list[str]:
        """The names under which a user may give one entry."""
        return [self.entry(index)]

    def shaped(self, name: str, value: Any, places: Mapping[int, Any]) -> np.ndarray:
        """A user's value with shape (1 or rows, *shape). `places` spreads a leading axis of some length over rows."""
        array = numbers(name, value)
        if self.square and array.ndim == 0:
            return np.where(np.eye(self.shape[-1], dtype=bool), array, np.zeros((1, *self.shape)))
        return fitted_to(name, array, self.shape, places)

    def checked(self, array: np.ndarray) -> np.ndarray:
        """`array` is from `shaped`, and its NaN entries are still to be fitted."""
        if self.domain.lower < array.min() and array.max() < self.domain.upper:
            return array
        above = array >= self.domain.lower
        if (wrong := ~np.isnan(array) & ~(np.isfinite(array) & above & (array <= self.domain.upper))).any():
            limits = f" and within [{self.domain.lower:g}, {self.domain.upper:g}]" if self.domain != REAL else ""
            raise InputError(f"{self.place(wrong)} must be finite{limits}, not {array[wrong][0]:g}.")
        return array

    def place(self, wrong: np.ndarray, family: str = "") -> str:
        row, *index = np.argwhere(wrong)[0]
        return self.entry(tuple(index), family) + (f" for row {row}" if len(wrong) > 1 else "")

    def holding(self, given: Mapping[str, Any], default: np.ndarray | None = None) -> "ArraySpec":
        """With the entries that `given` fixes, whole or by name, and otherwise those of `default`."""
        held = (self.template if default is None else default).copy()
        for name in self.aliases():
            if name in given:
                own = self.shaped(name, given[name], {})[0]
                held = np.where(np.isnan(own), self.template, own)
        if any("[" in name for name in given):
            for index in np.ndindex(self.shape):
                self.hold_entry(held, index, given)
        return replace(self, held=self.checked(held[None])[0])

    def hold_entry(self, held: np.ndarray, index: Index, given: Mapping[str, Any]) -> None:
        if (name := self.entry(index)) in given:
            held[index] = fitted_to(name, numbers(name, given[name]), (), {})[0]


@dataclass(frozen=True, eq=False)
class Probabilities(ArraySpec):
    """Rows that sum to one. The scalars are weights, since independent Gamma weights make a Dirichlet row.

    Where there is a `reference`, one weight of each row is the same for all subjects and takes no formula, so
    that an effect on another is a change in log odds against it.
    """

    domain: Link = POSITIVE
    reference: str = ""  # "diagonal" or "first"
    kind = SIMPLEX

    @property
    def inner(self) -> int:
        return self.shape[-1]

    @property
    def degrees_of_freedom(self) -> int:
        """The weights of a row are one more than its freedom."""
        return len(self.free_names) - int(self.free.any(axis=-1).sum())

    @property
    def reported_whole(self) -> bool:
        return True

    def hidden_scalars(self) -> list[str]:
        return [self.name, f"{self.name}_reference"]

    def is_reference(self, index: Index) -> bool:
        if not self.reference:
            return False
        free = self.free[index[:-1]]
        return index[-1] == (index[0] if self.reference == "diagonal" and free[index[0]] else free.argmax())

    def scalar_name(self, index: Index) -> str:
        return self.entry(index, f"{self.name}_reference" if self.free[index] and self.is_reference(index) else "")

    def scalar(self, index: Index) -> Parameter:
        return replace(super().scalar(index), by_subject=self.by_subject and not self.is_reference(index))

    def scalars(self, natural: np.ndarray) -> np.ndarray:
        shares = np.where(self.free, np.maximum(natural, SMALLEST), 0.0)
        typical = (self.free * self.prior[1]).sum(axis=-1, keepdims=True)
        return np.where(self.free, shares * typical / shares.sum(axis=-1, keepdims=True).clip(SMALLEST), natural)

    def shaped(self, name: str, value: Any, places: Mapping[int, Any]) -> np.ndarray:
        array = numbers(name, value)
        # A history of several symbols may be one axis, or one axis a symbol.
        split = array.size == np.prod(self.shape) and len(set(array.shape)) == 1 and array.ndim > len(self.shape)
        return array.reshape(1, *self.shape) if split else super().shaped(name, array, places)

    def checked(self, array: np.ndarray) -> np.ndarray:
        if array.min() >= 0 and abs((total := array.sum(axis=-1, keepdims=True)) - 1).max() <= ROUNDING:
            return array / total
        free = np.isnan(super().checked(array))
        total, count = np.nansum(array, axis=-1), free.sum(axis=-1)
        if (wrong := (total > 1 + ROUNDING) | ((total < 1 - ROUNDING) & (count == 0))).any():
            raise InputError(f"{self.place(wrong)} sums to {total[wrong][0]:.7g}, not 1. Divide it by its sum.")
        determined = (count == 1) | (total > 1 - 1e-12)
        array = np.where(
            free & determined[..., None], np.maximum(1 - total, 0)[..., None] * (count == 1)[..., None], array
        )
        return array / np.nan_to_num(array.sum(axis=-1, keepdims=True), nan=1.0)

    def from_counts(self, counts: np.ndarray, old: np.ndarray) -> np.ndarray:
        """The most likely rows. A zero stays, and so does a row with no counts."""
        counts = np.where(self.free, counts, 0.0)
        total = counts.sum(axis=-1, keepdims=True)
        left = 1 - np.nansum(self.template, axis=-1, keepdims=True)
        return np.where(
            self.free & (total > 1e-200) & (old != 0), np.maximum(left * counts / total.clip(1e-200), SMALLEST), old
        )


def numbers(name: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a number or a rectangular array of numbers, not {str(value)[:60]!r}."
        ) from None


def fitted_to(name: str, array: np.ndarray, shape: Index, places: Mapping[int, Any]) -> np.ndarray:
    """With a leading axis of one or of rows. Axes of length one may be left out, and a number fills the array."""
    if array.shape == shape:
        return array[None]
    given, wanted = (tuple(length for length in each if length != 1) for each in (array.shape, shape))
    if array.ndim == 0:
        return np.full((1, *shape), array)
    if given == wanted:
        return array.reshape(1, *shape)
    if given[1:] == wanted and given and given[0] in places:
        return array.reshape(-1, *shape)[places[given[0]]]
    by_row = f", or {(max(places), *shape)} for one a row" if places else ""
    raise InputError(f"{name} has shape {array.shape}, but this model needs {shape}{by_row}.")
