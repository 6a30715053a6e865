"""What the state-space models share of likelihoods, draws, forecasts and simulation."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials, read_trials
from trialwise.errors import InputError
from trialwise.models.base import Latents, Maximum
from trialwise.models.parameters import Draws
from trialwise.models.statespace import forecasts
from trialwise.models.statespace.arrays import Arrays
from trialwise.models.statespace.batch import Batch, in_order, remembered
from trialwise.models.statespace.columns import whole_number, with_observed
from trialwise.models.statespace.designs import design_of
from trialwise.models.statespace.em import Climb, climb, search
from trialwise.models.statespace.settings import ArrayModel
from trialwise.recursion.constraints import FreeValues
from trialwise.recursion.likelihood import Likelihood
from trialwise.recursion.passes import POINTWISE, Program

CELLS = 2**22  # rows times draws that are worked on at once
Results = dict[Any, np.ndarray]  # each of shape (draws, rows, ...)


class StateSpace(ArrayModel):
    # What a model supplies. Methods with a batch belong to a model that `_adapted` has fitted to its table.

    @abstractmethod
    def _batch(self, values: np.ndarray, sequences: Sequences) -> Batch: ...

    @abstractmethod
    def _add_gradient(self, batch: Batch, program: Program, slots: dict[str, int]) -> Any:
        """Add the passes that fill POINTWISE, and the slot after each parameter's with its gradient."""

    @abstractmethod
    def _scoring(self, batch: Batch, arrays: Arrays) -> Program:
        """A program that fills POINTWISE."""

    @abstractmethod
    def _improve(self, batch: Batch, arrays: Arrays) -> tuple[float, Arrays]:
        """A step of EM on arrays of their natural shape: their log-likelihood, and the next arrays."""

    @abstractmethod
    def _guess(self, batch: Batch, attempt: int, rng: np.random.Generator) -> Arrays: ...

    @abstractmethod
    def _hidden_draws(self, batch: Batch, arrays: Arrays, rng: np.random.Generator) -> Results:
        """Keyed by (name of the latent, whether it is smoothed)."""

    @abstractmethod
    def _next_draws(self, batch: Batch, arrays: Arrays, rng: np.random.Generator) -> np.ndarray:
        """One-step-ahead draws of the observed columns. Here and below, rows are in order of time."""

    @abstractmethod
    def _ahead(self, batch: Batch, arrays: Arrays, rows: np.ndarray, draws: int, rng: np.random.Generator) -> Results:
        """The predictive distributions on unobserved rows, (sequences, steps), for some of `draws` draws in all."""

    @abstractmethod
    def _generate(self, batch: Batch, arrays: Arrays, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        """Free-running observations for one draw, and the true latents."""

    def _arranged(self, arrays: Arrays, for_sampling: bool) -> Arrays:
        """An answer of EM, as it is reported or as a sampler starts from it."""
        return arrays

    def _attempts(self, batch: Batch) -> int:
        return self.options["starts"]

    def _floors(self) -> dict[str, float]:
        """The smallest value that a fit gives to each sd."""
        return {}

    def _widened(self, arrays: Arrays) -> Arrays | None:
        """If some variance has collapsed onto its observations: the arrays with an ordinary one in its place."""
        return None

    # Tables.

    def _covariates(self, trials: Trials, needed: np.ndarray) -> list[np.ndarray]:
        columns = [trials.numbers(name) for name in self.options.get("covariates") or ()]
        for name, values in zip(self.options.get("covariates") or (), columns, strict=True):
            if (wrong := np.isnan(values) & needed).any():
                problem = "is a covariate of an observed row. Fill it in, or empty the observation too."
                raise trials.origin.bad_cell(int(wrong.argmax()), trials.column(name), problem)
        return columns

    def _bind(
        self, trials: Trials, given: Mapping[str, Any] | None = None, measured: bool = False
    ) -> tuple[Self, Batch]:
        def prepare() -> tuple[list[str], tuple[Self, Batch]]:
            model = self._adapted(trials, given or {})
            model = model.for_table(trials) if measured else model
            observed = [column.read(trials) for column in model._columns()]
            values = np.column_stack([*observed, *model._covariates(trials, ~np.isnan(observed).all(axis=0))])
            names = [*model.options["observed"], *(model.options.get("covariates") or ())]
            return names, (model, model._batch(values, trials.sequences()))

        shapes = [
            (n, v if isinstance(v, str) else getattr(v, "shape", None) or _shape(v)) for n, v in (given or {}).items()
        ]
        return remembered(trials, (self, measured, *shapes), prepare)

    def _at(self, trials: Any, given: Mapping[str, Any]) -> tuple[Self, Trials, Batch, Arrays]:
        trials = read_trials(trials)
        model, batch = self._bind(trials, given)
        return model, trials, batch, model._given(given, {len(trials): slice(None)})

    def _refuse_impossible(self, trials: Trials, batch: Batch, pointwise: np.ndarray) -> None:
        if not np.isfinite(pointwise.sum()):
            row = batch.sequences.rows[np.argmin(np.isfinite(pointwise.ravel()[batch.sequences.rows]))]
            raise InputError(
                f"{trials.where(row)}: this observation is impossible under the model, given the rows before it. "
                "Correct it, or remove a zero from the parameters."
            )

    def _run(self, trials: Trials, batch: Batch, program: Program) -> np.ndarray:
        """Run a program of one draw that has filtered. Returns the pointwise log-likelihood."""
        pointwise = program.output(POINTWISE, 1)[0, :, 0]
        program.run()
        self._refuse_impossible(trials, batch, pointwise)
        return pointwise

    def scored(self, trials: Trials) -> np.ndarray:
        return self._bind(trials)[1].scored

    def observed(self, trials: Trials) -> np.ndarray:
        """A level is its position; NaN is missing."""
        model, batch = self._bind(trials)
        return _squeezed(batch.values[:, : len(model.options["observed"])].copy())

    # The likelihood.

    def log_likelihood(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """One-step-ahead, one value a row. A parameter has its natural shape, or that for each row."""
        model, trials, batch, arrays = self._at(trials, parameters)
        pointwise = self._run(trials, batch, model._scoring(batch, arrays))
        pointwise[batch.unscored] = 0.0
        return pointwise

    def scalars(self, trials: Any, /, **parameters: Any) -> dict[str, float]:
        """The free parameters, as formulas and samplers see them, that give these arrays."""
        model = self._bind(read_trials(trials), parameters)[0]
        return model._to_scalars({name: array[0, 0] for name, array in model._given(parameters, {}).items()})

    def _likelihood(self, batch: Batch, per_trial: Collection[str]) -> Likelihood:
        program = Program(batch.plan, batch.packed)
        free = FreeValues(program, set(per_trial))
        slots = {name: free.add(block.constraint) for name, block in self.blocks.items()}
        self._add_gradient(batch, program, slots)
        return free.finish()

    def likelihood(self, trials: Trials, per_trial: Collection[str] = ()) -> Likelihood:
        model, batch = self._bind(trials)
        return model._likelihood(batch, per_trial)

    # Maximum likelihood.

    def em(self, trials: Any, /, steps: int = 100, **parameters: Any) -> Climb:
        """Up to `steps` steps of EM from these parameters. Entries that the model fixes stay as they are."""
        trials = read_trials(trials)
        model, batch = self._bind(trials, parameters, measured=True)
        arrays = {name: array[0, 0] for name, array in model._given(parameters, {}).items()}
        for name, block in model.blocks.items():
            arrays[name] = np.where(block.free, arrays[name], block.template)
        result = climb(model, batch, arrays, whole_number("steps", steps, 0, 1e9), 0.0)
        if not np.isfinite(result.log_likelihoods[0]):
            self.log_likelihood(trials, **arrays)
        return result

    def _search(self, trials: Trials, rng: np.random.Generator, thorough: bool) -> tuple[Self, Climb]:
        model = self.for_table(trials)
        batch = model._bind(trials)[1]
        if not batch.scored.any():
            raise InputError(
                f"{trials.source}: {', '.join(model.options['observed'])} has too few observations to fit."
            )
        best = search(model, batch, rng, thorough)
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

    # Draws.

    def _draw_arrays(self, draws: Draws, rows: np.ndarray, sequences: Sequences) -> Callable[[slice], Arrays]:
        by_sequence = draws.at(rows[sequences.starts[:-1]])
        by_row = draws.at(rows) if draws.per_trial else {}

        def arrays(some: slice) -> Arrays:
            values, count = {}, len(range(draws.count)[some])
            for block in self.blocks.values():
                source = by_row if draws.per_trial.intersection(block.free_names) else by_sequence
                for name in block.free_names:
                    values[name] = np.broadcast_to(source[name], (len(source[name]), draws.count))[:, some].T
            return {n: np.broadcast_to(a, (count, *a.shape[1:])) for n, a in self._from_scalars(values).items()}

        return arrays

    def _over_draws(
        self, trials: Trials, draws: Draws, compute: Callable[[Self, Batch, Arrays], Results]
    ) -> Iterator[tuple[np.ndarray, Results]]:
        """Chunks of whole sequences, in order of time, with what `compute` gives for all the draws."""
        model, whole = self._bind(trials)
        starts = whole.sequences.starts
        edges = np.unique(starts[:-1] // max(2 * CELLS // draws.count, 1), return_index=True)[1]
        for first, last in zip(edges, [*edges[1:], len(starts) - 1], strict=True):
            rows = whole.sequences.rows[starts[first] : starts[last]]
            batch = model._batch(whole.values[rows], in_order(np.diff(starts[first : last + 1])))
            yield rows, model._in_slices(batch, draws, rows, compute)

    def _draws_at_once(self, batch: Batch) -> int:
        return max(
            CELLS // batch.plan.rows.size // max(each.free.size // each.shape[0] for each in self.blocks.values()), 1
        )

    def _repeated(self, batch: Batch, arrays: Arrays, draws: int) -> Iterator[Arrays]:
        size = self._draws_at_once(batch)
        for done in range(0, whole_number("draws", draws, 1, max(2**28 // len(batch), 1)), size):
            yield {name: np.broadcast_to(a, (min(size, draws - done), *a.shape[1:])) for name, a in arrays.items()}

    def _in_slices(self, batch: Batch, draws: Draws, rows: np.ndarray, compute: Callable[..., Results]) -> Results:
        arrays = self._draw_arrays(draws, rows, batch.sequences)
        size = self._draws_at_once(batch)
        parts = [compute(self, batch, arrays(slice(at, at + size))) for at in range(0, draws.count, size)]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def _gathered(
        self, trials: Trials, draws: Draws, compute: Callable[[Self, Batch, Arrays], np.ndarray]
    ) -> np.ndarray:
        """Shape (table rows, draws, ...)."""
        result = None
        for rows, part in self._over_draws(trials, draws, lambda *given: {0: compute(*given)}):
            if result is None:
                result = np.empty((len(trials), draws.count, *part[0].shape[2:]), part[0].dtype)
            result[rows] = part[0].swapaxes(0, 1)
        assert result is not None
        return result

    def pointwise(self, trials: Trials, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        def compute(model: Self, batch: Batch, arrays: Arrays) -> Results:
            program = model._scoring(batch, arrays)
            values = program.output(POINTWISE, 1)[..., 0]
            program.run()
            values[np.isnan(values)], values[:, batch.unscored] = -np.inf, 0.0
            return {0: values}

        return ((rows, results[0].T) for rows, results in self._over_draws(trials, draws, compute))

    def predict(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        return _squeezed(self._gathered(trials, draws, lambda model, *given: model._next_draws(*given, rng)))

    def latent_draws(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> Iterator[Latents]:
        for rows, results in self._over_draws(trials, draws, lambda model, *given: model._hidden_draws(*given, rng)):
            smoothed, filtered = (
                {n: a.T for (n, kind), a in results.items() if kind == each} for each in (True, False)
            )
            yield Latents(rows, smoothed, filtered)

    def replicate(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> Iterator[Trials]:
        model, whole = self._bind(trials)
        order = whole.sequences.rows
        batch = model._batch(whole.values[order], in_order(whole.sequences.lengths))
        arrays, back = model._draw_arrays(draws, order, batch.sequences), np.argsort(order)
        for draw in range(draws.count):
            values = model._generate(batch, arrays(slice(draw, draw + 1)), rng)[0]
            yield with_observed(trials, model._columns(), values[back])

    # Forecasts.

    def _forecast(
        self, trials: Trials, model: Self, whole: Batch, steps: int, covariates: Any, level: float, compute: Callable
    ) -> pd.DataFrame:
        """`compute(batch, rows, future)` gives the distributions for a batch that runs `steps` past the table."""
        steps = whole_number("steps", steps, 1, max(forecasts.MAX_ROWS // len(whole.sequences), 1))
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, not {level!r}.")
        rows, sequences, future = forecasts.extended(whole.sequences, steps)
        values, observed = whole.values[rows], len(model.options["observed"])
        values[future] = np.nan
        values[future, observed:] = forecasts.future_covariates(
            model.options.get("covariates") or [], covariates, steps
        )
        results = compute(model._batch(values, sequences), rows, future)
        return forecasts.table(trials, model._columns(), results, steps, level)

    def forecast(
        self,
        trials: Any,
        /,
        steps: int = 1,
        covariates: Any = None,
        level: float = 0.95,
        seed: Any = 0,
        **parameters: Any,
    ) -> pd.DataFrame:
        """The next steps of each sequence: one row a sequence, step and column, with mean, sd, lower and upper."""
        model, trials, batch, arrays = self._at(trials, parameters)
        self.log_likelihood(trials, **parameters)

        def compute(longer: Batch, rows: np.ndarray, future: np.ndarray) -> Results:
            own = {name: array[:, rows] if array.shape[1] > 1 else array for name, array in arrays.items()}
            return model._ahead(longer, own, future, 1, np.random.default_rng(seed))

        return self._forecast(trials, model, batch, steps, covariates, level, compute)

    def forecast_draws(
        self,
        trials: Trials,
        draws: Draws,
        steps: int,
        rng: np.random.Generator,
        covariates: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """As `forecast`, mixed over draws of the parameters."""
        model, batch = self._bind(trials)

        def compute(longer: Batch, rows: np.ndarray, future: np.ndarray) -> Results:
            return model._in_slices(
                longer, draws, rows, lambda _, *given: model._ahead(*given, future, draws.count, rng)
            )

        return self._forecast(trials, model, batch, steps, covariates, level, compute)

    # Simulation.

    def simulate(self, task: Any, /, subjects: int = 1, seed: Any = None, **parameters: Any) -> pd.DataFrame:
        """`task` is a number of steps, a list of sessions' lengths, or a table whose rows and covariates to keep.

        A parameter has its natural shape, or that for each row or each subject. The table also holds the true states.
        """
        subjects = whole_number("subjects", subjects, 1, 1e6)
        design = design_of(task, subjects)
        known = self.options["observed"] or "choice" in design.roles
        model = self._adapted(design if known else None, parameters)
        sequences, size = design.sequences(), len(design) // subjects
        order = sequences.rows
        arrays = model._given(parameters, {subjects: order // size, size: order % size, len(design): order})
        columns = model._columns()
        real = [each.read(design) if design.has(each.name) else np.full(len(design), np.nan) for each in columns]
        values = np.column_stack([*real, *model._covariates(design, np.ones(len(design), bool))])[order]
        observed, hidden = model._generate(
            model._batch(values, in_order(sequences.lengths)), arrays, np.random.default_rng(seed)
        )
        back = np.argsort(order)
        names = [design.column(each.name).name if design.has(each.name) else each.name for each in columns]
        written = {
            name: each.written(observed[back, at]) for at, (name, each) in enumerate(zip(names, columns, strict=True))
        }
        return design.table.assign(**written | {"true_" * (n in written) + n: each[back] for n, each in hidden.items()})


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value), *_shape(value[0])) if isinstance(value, list | tuple) and value else ()


def _squeezed(values: np.ndarray) -> np.ndarray:
    return values[..., 0] if values.shape[-1] == 1 else values
