"""What the state-space models share of options and parameters."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from trialwise.data import Trials
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models.base import Model
from trialwise.models.statespace.arrays import Arrays, ArraySpec, fitted_to, numbers
from trialwise.models.statespace.centring import at_mean_name
from trialwise.models.statespace.columns import Column, Scale, default_observed, names_of, scale_of
from trialwise.parameters.declarations import Parameter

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
    def _specs(self) -> list[ArraySpec]:
        """With the user's fixed entries."""

    def _from_table(self, trials: Trials | None, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options that are still open, from the table and the shapes of the `given` parameters."""
        if self.options["observed"]:
            return {}
        covariates = self.covariate_columns()
        return {"observed": ["y" if trials is None else default_observed(trials, self.name, covariates)]}

    def _complete(self, arrays: Arrays) -> Arrays:
        """With the arrays that follow from the declared ones."""
        return arrays

    # Options.

    def observed_levels(self) -> dict[str, list[Any]]:
        """The levels of each observed column that has them."""
        return dict(self.options.get("levels") or {})

    def covariate_columns(self) -> list[str]:
        return list(self.options.get("covariates") or ())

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
            measured += [Column(name) for name in model.covariate_columns()]
            model = model.with_settings(
                scales={each.name: list(scale_of(each.read(trials), trials.sequences())) for each in measured}
            )
        return model._naming_scalars()

    def _naming_scalars(self) -> Self:
        """With what is said of an intercept in `formulas` and `free` said of the scalar that stands for it."""
        renamed = {name: at_mean_name(name) for spec in self.specs.values() for name in spec.centred_entries}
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
    def specs(self) -> dict[str, ArraySpec]:
        specs = {spec.name: spec for spec in self._specs()}
        self._refuse_unknown(self.fixed, specs, whole_entries=True)
        return specs

    def _refuse_unknown(self, names: Collection[str], specs: Mapping[str, ArraySpec], whole_entries: bool) -> None:
        known = [alias for spec in specs.values() for alias in spec.aliases()]
        if any("[" in name for name in names):
            for spec in specs.values():
                for index in np.ndindex(spec.shape):
                    known += (
                        spec.fixable_names(index) if whole_entries else [spec.entry(index), spec.scalar_name(index)]
                    )
        for name in names:
            if name not in known:
                raise unknown("parameter", name, dict.fromkeys(filter(None, known)), self.name)

    # Scalars.

    def _described(self, trials: Trials | None) -> Self:
        return self._adapted(None, {}) if trials is None else self.for_table(trials)

    def declared(self, trials: Trials | None) -> list[Parameter]:
        return [each for spec in self._described(trials).specs.values() for each in spec.declared()]

    def fixed_values(self, trials: Trials | None) -> Mapping[str, Any]:
        return {
            name: float(spec.constants[index])
            for spec in self._adapted(trials, {}).specs.values()
            for index in np.ndindex(spec.shape)
            if not spec.free[index] and (name := spec.scalar_name(index))
        }

    def degrees_of_freedom(self, trials: Trials) -> int:
        return sum(spec.degrees_of_freedom for spec in self._adapted(trials, {}).specs.values())

    def hidden(self) -> Collection[str]:
        return [name for spec in self._adapted(None, {}).specs.values() for name in spec.hidden_scalars()]

    def derived(self, trials: Trials, centres: dict[str, "xr.DataArray"]) -> dict[str, "xr.DataArray"]:
        import xarray as xr

        model = self.for_table(trials)
        derived: dict[str, xr.DataArray] = {}
        for spec in model.specs.values():
            derived |= model._intercepts(spec, centres)
            if spec.free_names and spec.reported_whole:
                values = xr.broadcast(*(centres[name] for name in spec.free_names))
                array = spec.from_scalars([each.transpose(*values[0].dims).to_numpy() for each in values])
                axes = {axis: list(labels) for axis, labels in spec.axes.items()}
                derived[spec.name] = xr.DataArray(array, {**values[0].coords, **axes}, (*values[0].dims, *axes))
        return derived

    def _intercepts(self, spec: ArraySpec, centres: dict[str, "xr.DataArray"]) -> dict[str, "xr.DataArray"]:
        """Those of an array's intercepts that are sampled at the means, back at the user's origin."""
        if spec.centring is None:
            return {}
        slopes, terms = self.specs[spec.centring.slopes].constraint, spec.centring.terms
        intercepts = {name: centres[at_mean_name(name)] for name in spec.centred_entries}
        for owner, position, mean in zip(terms.row, terms.col, terms.data, strict=True):
            name = spec.entry(tuple(map(int, np.unravel_index(owner, spec.shape))))
            slope = centres[slopes.names[position]] if slopes.names[position] else slopes.constants[position]
            intercepts[name] = intercepts[name] - mean * slope
        return intercepts

    # Arrays.

    def _shifts(self, arrays: Arrays, leading: int) -> Arrays:
        """For each array with centred intercepts: its scalars less its entries."""
        return {
            name: spec.centring.shift(arrays[spec.centring.slopes], leading)
            for name, spec in self.specs.items()
            if spec.centring and spec.centred_entries
        }

    def _at_means(self, arrays: Arrays) -> Arrays:
        """Arrays of their natural shape, with each centred intercept moved to its regressors' means."""
        return arrays | {name: arrays[name] + shift for name, shift in self._shifts(arrays, 0).items()}

    def _from_scalars(self, values: Mapping[str, np.ndarray]) -> Arrays:
        """From each free scalar, of shape (draws, places)."""
        arrays = {name: spec.from_scalars([values[n] for n in spec.free_names]) for name, spec in self.specs.items()}
        return self._complete(arrays | {name: arrays[name] - shift for name, shift in self._shifts(arrays, 2).items()})

    def _to_scalars(self, arrays: Arrays) -> dict[str, float]:
        arrays = self._at_means(arrays)
        return {n: value for name, spec in self.specs.items() for n, value in spec.free_values(arrays[name]).items()}

    def _values_among(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A caller's keywords without the kind of start, which `_adapted` has read. Unknown names are refused."""
        values = {name: value for name, value in given.items() if not (name == "initial" and isinstance(value, str))}
        self._refuse_unknown(values, self.specs, whole_entries=False)
        return values

    def _given(self, given: Mapping[str, Any], places: Mapping[int, Any]) -> Arrays:
        """The arrays of one draw, from a caller's arrays or scalars and what is fixed."""
        given = self._values_among(given)
        # An intercept may be given as it stands, which wins, or by its scalar.
        centred = [name for spec in self.specs.values() for name in spec.centred_entries]
        by_scalar = {name for name in centred if name not in given and at_mean_name(name) in given}
        if by_scalar and self.options["scales"] is None:
            raise InputError(f"this model has not seen the means of a table. Give {min(by_scalar)}, or use fit.model.")
        given |= {at_mean_name(name): given[name] for name in centred if name in given}
        arrays, missing = {}, []
        for name, spec in self.specs.items():
            whole = spec.alias_in(given)
            array = spec.shaped(whole, given[whole], places) if whole else _from_entries(spec, given, places)
            if np.isnan(array).any():
                array = np.where(np.isnan(array), spec.template, array)
                array = array if spec.fallback is None else np.where(np.isnan(array), spec.fallback, array)
                if (absent := np.isnan(array)).any():
                    missing.append(spec.place(absent) if whole else spec.aliases()[-1 if spec.inner == 1 else 0])
                    continue
            arrays[name] = spec.checked(array)[None]
        if missing:
            raise InputError(f"{self.name} needs a value for {', '.join(missing)}. Pass each as a keyword.")
        for name, shift in self._shifts(arrays, 2).items() if by_scalar else ():
            moved = np.zeros(self.specs[name].shape, bool)
            for entry, index in self.specs[name].centred_entries.items():
                moved[index] = entry in by_scalar and name not in given
            arrays[name] = arrays[name] - moved * shift
        return self._complete(arrays)


def _from_entries(spec: ArraySpec, given: Mapping[str, Any], places: Mapping[int, Any]) -> np.ndarray:
    """An array from single entries, named as a fit names them; its template if some free one is not there."""
    if not any("[" in name for name in given):
        return spec.template[None]
    indices = list(np.ndindex(spec.shape))
    names = [name for at in indices if not spec.free[at] for name in (spec.entry(at), spec.scalar_name(at))]
    if overriding := {name: given[name] for name in names if name in given}:
        spec = spec.holding(overriding)
    if not given.keys() >= set(spec.free_names):
        if not all(spec.entry(at) in given for at in indices):
            return spec.template[None]
        entries = [fitted_to(n, numbers(n, given[n]), (), places) for n in map(spec.entry, indices)]
        return np.stack(np.broadcast_arrays(*entries), axis=-1).reshape(-1, *spec.shape)
    values = []
    for at, name in zip(indices, spec.constraint.names, strict=True):
        if name:
            values.append(value := fitted_to(name, numbers(name, given[name]), (), places)[None])
            if not ((value >= (domain := spec.scalar(at).domain).lower) & (value <= domain.upper)).all():
                raise InputError(f"{name} must be a number within [{domain.lower:g}, {domain.upper:g}].")
    return spec.from_scalars(values)[0]
