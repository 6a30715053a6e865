"""What the state-space models share of options and parameters."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from trialwise.data import Trials
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models.base import Model
from trialwise.models.statespace.arrays import Arrays, Block, Probabilities, fitted_to, numbers
from trialwise.models.statespace.centring import at_mean_name
from trialwise.models.statespace.columns import Column, Scale, default_observed, names_of, scale_of
from trialwise.models.statespace.covariance import Covariance
from trialwise.parameters.declarations import Parameter, family_of

if TYPE_CHECKING:
    import xarray as xr


class ArrayModel(Model):
    """A model whose parameters are arrays, sized by its options. Some options are filled in from a table."""

    defaults = {"observed": None, "initial": "free", "starts": 10, "scales": None}
    special_start: ClassVar[str]

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        options = self.options
        options["observed"] = names_of("observed", options["observed"]) or None
        options["starts"] = whole_number("starts", options["starts"], 1, 1000)
        if not isinstance(options["initial"], str) or options["initial"] not in ("free", self.special_start):
            raise InputError(
                f"initial must be 'free' or {self.special_start!r}. To hold the start at some values, use fixed=."
            )

    # What a model supplies.

    @abstractmethod
    def _columns(self) -> list[Column]: ...

    @abstractmethod
    def _blocks(self) -> list[Block]:
        """With the user's fixed entries."""

    def _from_table(self, trials: Trials | None, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options that are still open, from the table and the shapes of the `given` parameters."""
        if self.options["observed"]:
            return {}
        covariates = self.options.get("covariates") or ()
        return {"observed": ["y" if trials is None else default_observed(trials, self.name, covariates)]}

    def _complete(self, arrays: Arrays) -> Arrays:
        """With the arrays that follow from the blocks."""
        return arrays

    # Options.

    def _adapted(self, trials: Trials | None, given: Mapping[str, Any]) -> Self:
        start = given.get("initial", given.get("initial_mean"))
        changes = self._from_table(trials, {**self.fixed, **given})
        if start is not None and (kind := start if isinstance(start, str) else "free") != self.options["initial"]:
            changes["initial"] = kind
        return self.with_settings(**changes) if changes else self

    def for_table(self, trials: Trials) -> Any:
        model = self._adapted(trials, {})
        if model.options["scales"] is None:
            measured = [column for column in model._columns() if not column.levels]
            measured += [Column(name) for name in model.options.get("covariates") or ()]
            model = model.with_settings(
                scales={each.name: list(scale_of(each.read(trials), trials.sequences())) for each in measured}
            )
        return model._naming_scalars()

    def _naming_scalars(self) -> Self:
        """With what is said of an intercept in `formulas` and `free` said of the scalar that stands for it."""
        renamed = {name: at_mean_name(name) for block in self.blocks.values() for name in block.centred_entries}
        if not renamed.keys() & {*self.formulas, *self.free}:
            return self
        formulas = [each.text.replace(name, renamed.get(name, name), 1) for name, each in self.formulas.items()]
        return self.with_settings(formulas=formulas, free=[renamed.get(name, name) for name in self.free])

    def parameters(self, trials: Trials | None = None) -> dict[str, Parameter]:
        return Model.parameters(self._described(trials)._naming_scalars(), trials)

    def _scale(self, *names: str) -> Scale:
        """Each field is an array over the columns."""
        return Scale(*np.array([(self.options["scales"] or {}).get(name, Scale()) for name in names]).reshape(-1, 4).T)

    @cached_property
    def blocks(self) -> dict[str, Block]:
        blocks = {block.name: block for block in self._blocks()}
        self._refuse_unknown(self.fixed, blocks, whole_entries=True)
        return blocks

    def _refuse_unknown(self, names: Collection[str], blocks: Mapping[str, Block], whole_entries: bool) -> None:
        known = [alias for block in blocks.values() for alias in block.aliases()]
        if any("[" in name for name in names):
            for block in blocks.values():
                for index in np.ndindex(block.shape):
                    scalar = block.scalar_name(index)
                    is_sd = isinstance(block, Covariance) and family_of(scalar) == block.sd
                    known += [block.entry(index), *[scalar] * (is_sd or not whole_entries)]
        for name in names:
            if name not in known:
                raise unknown("parameter", name, dict.fromkeys(filter(None, known)), self.name)

    # Scalars.

    def _described(self, trials: Trials | None) -> Self:
        return self._adapted(None, {}) if trials is None else self.for_table(trials)

    def declared(self, trials: Trials | None) -> list[Parameter]:
        return [each for block in self._described(trials).blocks.values() for each in block.declared()]

    def fixed_values(self, trials: Trials | None) -> Mapping[str, Any]:
        return {
            name: float(block.constants[index])
            for block in (self._adapted(trials, {})).blocks.values()
            for index in np.ndindex(block.shape)
            if not block.free[index] and (name := block.scalar_name(index))
        }

    def degrees_of_freedom(self, trials: Trials) -> int:
        """The weights of a row of probabilities are one more than its freedom."""
        blocks = self._adapted(trials, {}).blocks.values()
        rows = sum(int(each.free.any(axis=-1).sum()) for each in blocks if isinstance(each, Probabilities))
        return sum(len(each.free_names) for each in blocks) - rows

    def hidden(self) -> Collection[str]:
        blocks = self._adapted(None, {}).blocks.values()
        weights = [
            each.name + ending for each in blocks if isinstance(each, Probabilities) for ending in ("", "_reference")
        ]
        return [*weights, *(each.correlation for each in blocks if isinstance(each, Covariance) and each.full)]

    def derived(self, trials: Trials, centres: dict[str, "xr.DataArray"]) -> dict[str, "xr.DataArray"]:
        import xarray as xr

        model = self.for_table(trials)
        derived: dict[str, xr.DataArray] = {}
        for block in model.blocks.values():
            derived |= model._intercepts(block, centres)
            if block.free_names and (
                isinstance(block, Probabilities) or (isinstance(block, Covariance) and block.full)
            ):
                values = xr.broadcast(*(centres[name] for name in block.free_names))
                array = block.from_scalars([each.transpose(*values[0].dims).to_numpy() for each in values])
                axes = {axis: list(labels) for axis, labels in block.axes.items()}
                derived[block.name] = xr.DataArray(array, {**values[0].coords, **axes}, (*values[0].dims, *axes))
        return derived

    def _intercepts(self, block: Block, centres: dict[str, "xr.DataArray"]) -> dict[str, "xr.DataArray"]:
        """Those of the block's intercepts that are sampled at the means, back at the user's origin."""
        if block.centring is None:
            return {}
        slopes, terms = self.blocks[block.centring.slopes].constraint, block.centring.terms
        intercepts = {name: centres[at_mean_name(name)] for name in block.centred_entries}
        for owner, position, mean in zip(terms.row, terms.col, terms.data, strict=True):
            name = block.entry(tuple(map(int, np.unravel_index(owner, block.shape))))
            slope = centres[slopes.names[position]] if slopes.names[position] else slopes.constants[position]
            intercepts[name] = intercepts[name] - mean * slope
        return intercepts

    # Arrays.

    def _shifts(self, arrays: Arrays, leading: int) -> Arrays:
        """For each array with centred intercepts: its scalars less its entries."""
        return {
            name: block.centring.shift(arrays[block.centring.slopes], leading)
            for name, block in self.blocks.items()
            if block.centring and block.centred_entries
        }

    def _at_means(self, arrays: Arrays) -> Arrays:
        """Arrays of their natural shape, with each centred intercept moved to its regressors' means."""
        return arrays | {name: arrays[name] + shift for name, shift in self._shifts(arrays, 0).items()}

    def _from_scalars(self, values: Mapping[str, np.ndarray]) -> Arrays:
        """From each free scalar, of shape (draws, places)."""
        arrays = {
            name: block.from_scalars([values[n] for n in block.free_names]) for name, block in self.blocks.items()
        }
        return self._complete(arrays | {name: arrays[name] - shift for name, shift in self._shifts(arrays, 2).items()})

    def _to_scalars(self, arrays: Arrays) -> dict[str, float]:
        arrays = self._at_means(arrays)
        return {n: value for name, block in self.blocks.items() for n, value in block.free_values(arrays[name]).items()}

    def _given(self, given: Mapping[str, Any], places: Mapping[int, Any]) -> Arrays:
        """The arrays of one draw, from a caller's arrays or scalars and what is fixed."""
        given = {name: value for name, value in given.items() if not (name == "initial" and isinstance(value, str))}
        self._refuse_unknown(given, self.blocks, whole_entries=False)
        # An intercept may be given as it stands, which wins, or by its scalar.
        centred = [name for block in self.blocks.values() for name in block.centred_entries]
        by_scalar = {name for name in centred if name not in given and at_mean_name(name) in given}
        if by_scalar and self.options["scales"] is None:
            raise InputError(f"this model has not seen the means of a table. Give {min(by_scalar)}, or use fit.model.")
        given |= {at_mean_name(name): given[name] for name in centred if name in given}
        arrays, missing = {}, []
        for name, block in self.blocks.items():
            whole = [alias for alias in block.aliases() if alias in given]
            if len(whole) > 1:
                raise InputError(f"give {whole[0]} or {whole[1]}, not both.")
            array = block.shaped(whole[0], given[whole[0]], places) if whole else _from_entries(block, given, places)
            if np.isnan(array).any():
                array = np.where(np.isnan(array), block.template, array)
                array = array if block.fallback is None else np.where(np.isnan(array), block.fallback, array)
                if (absent := np.isnan(array)).any():
                    missing.append(block.place(absent) if whole else block.aliases()[-1 if block.inner == 1 else 0])
                    continue
            arrays[name] = block.checked(array)[None]
        if missing:
            raise InputError(f"{self.name} needs a value for {', '.join(missing)}. Pass each as a keyword.")
        for name, shift in self._shifts(arrays, 2).items() if by_scalar else ():
            moved = np.zeros(self.blocks[name].shape, bool)
            for entry, index in self.blocks[name].centred_entries.items():
                moved[index] = entry in by_scalar and name not in given
            arrays[name] = arrays[name] - moved * shift
        return self._complete(arrays)


def _from_entries(block: Block, given: Mapping[str, Any], places: Mapping[int, Any]) -> np.ndarray:
    """A block from single entries, named as a fit names them; its template if some free one is not there."""
    if not any("[" in name for name in given):
        return block.template[None]
    indices = list(np.ndindex(block.shape))
    names = [name for at in indices if not block.free[at] for name in (block.entry(at), block.scalar_name(at))]
    if overriding := {name: given[name] for name in names if name in given}:
        block = block.holding(overriding)
    if not given.keys() >= set(block.free_names):
        if not all(block.entry(at) in given for at in indices):
            return block.template[None]
        entries = [fitted_to(n, numbers(n, given[n]), (), places) for n in map(block.entry, indices)]
        return np.stack(np.broadcast_arrays(*entries), axis=-1).reshape(-1, *block.shape)
    values = []
    for at, name in zip(indices, block.constraint.names, strict=True):
        if name:
            values.append(value := fitted_to(name, numbers(name, given[name]), (), places)[None])
            if not ((value >= (domain := block.scalar(at).domain).lower) & (value <= domain.upper)).all():
                raise InputError(f"{name} must be a number within [{domain.lower:g}, {domain.upper:g}].")
    return block.from_scalars(values)[0]
