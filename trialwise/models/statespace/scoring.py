"""What the state-space models share of tables, the likelihood and its maximum."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np

from trialwise.compiler.likelihood import Likelihood
from trialwise.data import Sequences, Trials, read_trials
from trialwise.errors import InputError, whole_number
from trialwise.models.base import Maximum
from trialwise.models.statespace.arrays import Arrays
from trialwise.models.statespace.centring import AT_MEAN
from trialwise.models.statespace.em import Climb, Climbable, climb, search
from trialwise.models.statespace.kernels.constraints import FreeValues
from trialwise.models.statespace.kernels.passes import POINTWISE, Program
from trialwise.models.statespace.series import Series, remembered


class Scoring(Climbable):
    # What a model supplies. Methods that take `series` belong to a model that `_adapted` has fitted to its table.

    @abstractmethod
    def _series(self, values: np.ndarray, sequences: Sequences) -> Series: ...

    @abstractmethod
    def _add_gradient(self, series: Series, program: Program, slots: dict[str, int]) -> Any:
        """Add the passes that fill POINTWISE, and the slot after each parameter's with its gradient."""

    def _arranged(self, arrays: Arrays, for_sampling: bool) -> Arrays:
        """An answer of EM, as it is reported or as a sampler starts from it."""
        return arrays

    # Tables.

    def _covariates(self, trials: Trials, needed: np.ndarray) -> list[np.ndarray]:
        columns = [trials.numbers(name) for name in self.covariate_columns()]
        for name, values in zip(self.covariate_columns(), columns, strict=True):
            if (wrong := np.isnan(values) & needed).any():
                problem = "is a covariate of an observed row. Fill it in, or empty the observation too."
                raise trials.origin.bad_cell(int(wrong.argmax()), trials.column(name), problem)
        return columns

    def _bind(
        self, trials: Trials, given: Mapping[str, Any] | None = None, measured: bool = True
    ) -> tuple[Self, Series]:
        """Scalars have a meaning only once the columns are `measured`; whole arrays need none of that."""
        measured = measured or self.options["scales"] is not None

        def prepare() -> tuple[list[str], tuple[Self, Series]]:
            model = self._adapted(trials, given or {})
            model = model.for_table(trials) if measured else model
            observed = [column.read(trials) for column in model._columns()]
            values = np.column_stack([*observed, *model._covariates(trials, ~np.isnan(observed).all(axis=0))])
            names = [*model.options["observed"], *model.covariate_columns()]
            return names, (model, model._series(values, trials.sequences()))

        shapes = [
            (n, v if isinstance(v, str) else getattr(v, "shape", None) or _shape(v)) for n, v in (given or {}).items()
        ]
        return remembered(trials, (self, measured, *shapes), prepare)

    def _at(self, trials: Any, given: Mapping[str, Any]) -> tuple[Self, Trials, Series, Arrays]:
        trials = read_trials(trials)
        model, series = self._bind(trials, given, measured=any(AT_MEAN in name for name in given))
        return model, trials, series, model._given(given, {len(trials): slice(None)})

    def _run(self, trials: Trials, series: Series, program: Program) -> np.ndarray:
        """Run a program of one draw that has filtered. Returns the pointwise log-likelihood."""
        pointwise = program.output(POINTWISE, 1)[0, :, 0]
        program.run()
        if not np.isfinite(pointwise.sum()):
            rows = series.sequences.rows
            row = rows[np.argmin(np.isfinite(pointwise[rows]))]
            raise InputError(
                f"{trials.where(row)}: this observation is impossible under the model, given the rows before it. "
                "Correct it, or remove a zero from the parameters."
            )
        return pointwise

    def scored(self, trials: Trials) -> np.ndarray:
        return self._bind(trials)[1].scored.copy()

    def observed(self, trials: Trials) -> np.ndarray:
        """A level is its position; NaN is missing."""
        model, series = self._bind(trials)
        return squeezed(series.values[:, : len(model.options["observed"])].copy())

    # The likelihood.

    def log_likelihood(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """One-step-ahead, one value a row. A parameter has its natural shape, or that for each row."""
        model, trials, series, arrays = self._at(trials, parameters)
        pointwise = self._run(trials, series, model._scoring(series, arrays))
        pointwise[series.unscored] = 0.0
        return pointwise

    def scalars(self, trials: Any, /, **parameters: Any) -> dict[str, float]:
        """The free parameters, as formulas and samplers see them, that give these arrays."""
        model = self._bind(read_trials(trials), parameters)[0]
        return model._to_scalars({name: array[0, 0] for name, array in model._given(parameters, {}).items()})

    def free_scalars(self, trials: Trials, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        from trialwise.models.statespace.tensors import free_scalars  # PyTensor is slow to import

        return free_scalars(self, trials, given)

    def _likelihood(self, series: Series, per_trial: Collection[str]) -> Likelihood:
        program = Program(series.packing, series.packed)
        free = FreeValues(program, set(per_trial))
        slots = {name: free.add(spec.constraint) for name, spec in self.specs.items()}
        backward = []
        for name, spec in self.specs.items():
            if spec.centring and spec.centred_entries:
                slots[name], last = spec.centring.add_intercepts(program, slots[name], slots[spec.centring.slopes])
                backward.append(last)
        self._add_gradient(series, program, slots)
        for each in backward:
            program.add(*each)
        return free.finish()

    def likelihood(self, trials: Trials, per_trial: Collection[str] = ()) -> Likelihood:
        model, series = self._bind(trials)
        return model._likelihood(series, per_trial)

    # Maximum likelihood.

    def em(self, trials: Any, /, steps: int = 100, **parameters: Any) -> Climb:
        """Up to `steps` steps of EM from these parameters. Entries that the model fixes stay as they are."""
        trials = read_trials(trials)
        model, series = self._bind(trials, parameters)
        arrays = {name: array[0, 0] for name, array in model._given(parameters, {}).items()}
        for name, spec in model.specs.items():
            arrays[name] = spec.filled(arrays[name])
        result = climb(model, series, arrays, whole_number("steps", steps, 0, 1e9), 0.0)
        if not np.isfinite(result.log_likelihoods[0]):
            self.log_likelihood(trials, **arrays)
        return result

    def _search(self, trials: Trials, rng: np.random.Generator, thorough: bool) -> tuple[Self, Climb]:
        model = self.for_table(trials)
        series = model._bind(trials)[1]
        if not series.scored.any():
            raise InputError(
                f"{trials.source}: {', '.join(model.options['observed'])} has too few observations to fit."
            )
        best = search(model, series, rng, thorough)
        if not np.isfinite(best.log_likelihoods[-1]):
            model.log_likelihood(trials, **best.parameters)
        return model, best

    def maximise(self, trials: Trials, rng: np.random.Generator) -> Maximum | None:
        model, best = self._search(trials, rng, thorough=True)
        values = model._to_scalars(model._arranged(best.parameters, for_sampling=False))
        for name, each in model.free_parameters(trials).items() if model.priors else ():
            if not each.link.lower <= values[name] <= each.link.upper:
                return None  # EM knows nothing of a prior's bounds
        return Maximum(values, float(best.log_likelihoods[-1]), best.converged)

    def starting_values(self, trials: Trials, rng: np.random.Generator) -> dict[str, float]:
        model, best = self._search(trials, rng, thorough=False)
        values = model._to_scalars(model._arranged(best.parameters, for_sampling=True))
        for name, each in model.free_parameters(trials).items():
            # The likelihood may peak on an edge that the posterior never visits.
            low, high = each.link.inverse(each.prior.quantile([0.002, 0.998]))
            inside = each.link.lower < values[name] < each.link.upper
            if each.link.name != "none" or not inside:
                values[name] = float(np.clip(values[name], low, high))
        return values


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value), *_shape(value[0])) if isinstance(value, list | tuple) and value else ()


def squeezed(values: np.ndarray) -> np.ndarray:
    return values[..., 0] if values.shape[-1] == 1 else values
