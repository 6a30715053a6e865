"""What the state-space models share of draws, forecasts and simulation."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials
from trialwise.data.cells import listed
from trialwise.errors import InputError, whole_number
from trialwise.models.base import Latents
from trialwise.models.statespace import forecasts
from trialwise.models.statespace.arrays import Arrays
from trialwise.models.statespace.columns import with_observed
from trialwise.models.statespace.designs import design_of
from trialwise.models.statespace.kernels.passes import POINTWISE
from trialwise.models.statespace.scoring import Scoring, squeezed
from trialwise.models.statespace.series import Series, draw_count
from trialwise.parameters.declarations import Draws

CELLS = 2**22  # rows times draws that are worked on at once
EXPLODED = 1e100  # where a replicate with unstable dynamics stops growing, so that its statistics stay finite
Results = dict[Any, np.ndarray]  # each of shape (draws, rows, ...)


def _chunks(sequences: Sequences, draws: Draws) -> Iterator[Sequences]:
    """Whole sequences. Fewer at a time if any parameter changes by row, since `draws` then gives them all so."""
    cells = draws.count * (max(len(draws.at(sequences.rows[:1])) // 2, 1) if draws.per_trial else 1)
    edges = np.unique(sequences.starts[:-1] // max(2 * CELLS // cells, 1), return_index=True)[1]
    for first, last in zip(edges, [*edges[1:], len(sequences)], strict=True):
        starts = sequences.starts[first : last + 1]
        yield Sequences(sequences.rows[starts[0] : starts[-1]], starts - starts[0])


class StateSpace(Scoring):
    # What a model supplies.

    @abstractmethod
    def _hidden_draws(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> Results:
        """Keyed by (name of the latent, whether it is smoothed)."""

    @abstractmethod
    def _next_draws(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> np.ndarray:
        """One-step-ahead draws of the observed columns. Here and below, rows are in order of time."""

    @abstractmethod
    def _ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, draws: int, rng: np.random.Generator) -> Results:
        """The predictive distributions on unobserved rows, (sequences, steps), for some of `draws` draws in all."""

    @abstractmethod
    def _generate(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        """Free-running observations for one draw, and the true latents."""

    # Draws.

    def _draw_arrays(self, draws: Draws, rows: np.ndarray, sequences: Sequences) -> Callable[[slice], Arrays]:
        by_sequence = draws.at(rows[sequences.starts[:-1]])
        by_row = draws.at(rows) if draws.per_trial else {}

        changing = {name for name, spec in self.specs.items() if draws.per_trial.intersection(spec.free_names)}
        for name, spec in self.specs.items():  # intercepts are computed from their slopes, place by place
            if spec.centring and changing & {name, spec.centring.slopes}:
                changing |= {name, spec.centring.slopes}

        def arrays(some: slice) -> Arrays:
            values, count = {}, len(range(draws.count)[some])
            for spec in self.specs.values():
                source = by_row if spec.name in changing else by_sequence
                for name in spec.free_names:
                    values[name] = np.broadcast_to(source[name], (len(source[name]), draws.count))[:, some].T
            return {n: np.broadcast_to(a, (count, *a.shape[1:])) for n, a in self._from_scalars(values).items()}

        return arrays

    def _over_draws(
        self, trials: Trials, draws: Draws, compute: Callable[[Self, Series, Arrays], Results]
    ) -> Iterator[tuple[np.ndarray, Results]]:
        """Chunks of whole sequences, in order of time, with what `compute` gives for all the draws."""
        model, whole = self._bind(trials)
        for chunk in _chunks(whole.sequences, draws):
            series = model._series(whole.values[chunk.rows], Sequences.of_lengths(chunk.lengths))
            yield chunk.rows, model._in_slices(series, draws, chunk.rows, compute)

    def _draws_at_once(self, series: Series) -> int:
        widest = max(each.free.size // each.shape[0] for each in self.specs.values())
        return max(CELLS // series.packing.rows.size // widest, 1)

    def _repeated(self, series: Series, arrays: Arrays, draws: int) -> Iterator[Arrays]:
        size = self._draws_at_once(series)
        for done in range(0, whole_number("draws", draws, 1, max(2**28 // len(series), 1)), size):
            yield {name: np.broadcast_to(a, (min(size, draws - done), *a.shape[1:])) for name, a in arrays.items()}

    def _in_slices(self, series: Series, draws: Draws, rows: np.ndarray, compute: Callable[..., Results]) -> Results:
        arrays = self._draw_arrays(draws, rows, series.sequences)
        size = self._draws_at_once(series)
        results: Results = {}
        for some in (slice(at, at + size) for at in range(0, draws.count, size)):
            for key, part in compute(self, series, arrays(some)).items():
                if key not in results:  # a row's draws lie together, as every summary wants them
                    results[key] = np.empty((part.shape[1], draws.count, *part.shape[2:]), part.dtype).swapaxes(0, 1)
                results[key][some] = part
        return results

    def _gathered(
        self, trials: Trials, draws: Draws, compute: Callable[[Self, Series, Arrays], np.ndarray]
    ) -> np.ndarray:
        """Shape (table rows, draws, ...)."""
        result = None
        for rows, part in self._over_draws(trials, draws, lambda *given: {0: compute(*given)}):
            if result is None:
                result = np.empty((len(trials), draws.count, *part[0].shape[2:]), part[0].dtype)
            result[rows] = part[0].swapaxes(0, 1)
        assert result is not None
        return result

    def _draws_in_lanes(self, series: Series, arrays: Arrays) -> tuple[Series, Arrays]:
        """Where a few short sequences would leave lanes idle: copies of them, which take the draws in turn."""
        count, lengths = draw_count(arrays), series.sequences.lengths
        copies = 1 if series.packing.has_cuts else min(series.width // len(lengths), count)
        if copies < 2:
            return series, arrays
        padded, dealt = np.arange(-(-count // copies) * copies), {}
        for name, array in arrays.items():
            if array.shape[1] == 1:
                array = np.repeat(array, len(lengths), axis=1)
            array = array.take(padded, axis=0, mode="clip")
            dealt[name] = array.reshape(-1, copies * array.shape[1], *array.shape[2:])
        return self._series(np.tile(series.values, (copies, 1)), Sequences.of_lengths(np.tile(lengths, copies))), dealt

    def _scores(self, series: Series, arrays: Arrays) -> np.ndarray:
        program = self._scoring(*self._draws_in_lanes(series, arrays))
        values = program.output(POINTWISE, 1).reshape(-1, len(series))[: draw_count(arrays)]
        program.run()
        values[np.isnan(values)] = -np.inf
        values[:, series.unscored] = 0.0
        return values

    def pointwise(self, trials: Trials, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        chunks = self._over_draws(trials, draws, lambda model, *given: {0: model._scores(*given)})
        return ((rows, results[0].T) for rows, results in chunks)

    def total_log_likelihoods(self, trials: Trials, draws: Draws) -> np.ndarray:
        # Summing each slice at once spares turning it into (rows, draws), which costs half as much as the recursion.
        chunks = self._over_draws(trials, draws, lambda model, *given: {0: model._scores(*given).sum(1, keepdims=True)})
        return np.sum([results[0][:, 0] for _, results in chunks], axis=0)

    def predict(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        return squeezed(self._gathered(trials, draws, lambda model, *given: model._next_draws(*given, rng)))

    def latent_draws(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> Iterator[Latents]:
        for rows, results in self._over_draws(trials, draws, lambda model, *given: model._hidden_draws(*given, rng)):
            smoothed = {name: each.T for (name, is_smoothed), each in results.items() if is_smoothed}
            filtered = {name: each.T for (name, is_smoothed), each in results.items() if not is_smoothed}
            yield Latents(rows, smoothed, filtered)

    def replicate(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> Iterator[Trials]:
        def generate(model: Self, series: Series, arrays: Arrays) -> np.ndarray:
            singles = ({name: a[at : at + 1] for name, a in arrays.items()} for at in range(draw_count(arrays)))
            with np.errstate(over="ignore", invalid="ignore"):
                values = np.array([model._generate(series, each, rng)[0] for each in singles])
            return np.nan_to_num(values, nan=EXPLODED).clip(-EXPLODED, EXPLODED)

        columns = self._bind(trials)[0]._columns()
        for values in self._gathered(trials, draws, generate).swapaxes(0, 1):
            yield with_observed(trials, columns, values)

    def degeneracies(self, trials: Trials, draws: Draws) -> list[str]:
        """A variance that has collapsed, at the median of the draws, in any sequence."""
        model, series = self._bind(trials)
        if not model._floors():
            return []
        rows = series.sequences.first_rows
        medians = {name: np.median(each, axis=1) for name, each in draws.at(rows).items()}
        table = pd.DataFrame({name: np.broadcast_to(each, len(rows)) for name, each in medians.items()}, rows)
        table = table.assign(subject=trials.subject[rows]).dropna().drop_duplicates()
        arrays = model._from_scalars({name: table[name].to_numpy()[:, None] for name in medians})
        arrays = {name: np.broadcast_to(each[:, 0], (len(table), *each.shape[2:])) for name, each in arrays.items()}
        collapsed = {
            trials.subjects[subject]
            for place, subject in enumerate(table["subject"])
            if model._widened({name: each[place] for name, each in arrays.items()}) is not None
        }
        whose = f" for subject {listed(sorted(collapsed))}" * (len(trials.subjects) > 1)
        problem = (
            f"A variance has collapsed{whose}: some observations are fitted exactly, so the likelihood is set by a "
            "floor or the prior, not by the data. Use fewer states, fix that sd, or model repeated values as levels."
        )
        return [problem] * bool(collapsed)

    # Forecasts.

    def _forecast(
        self,
        trials: Trials,
        whole: Series,
        chunks: Iterable[Sequences],
        steps: int,
        covariates: Any,
        level: float,
        compute: Callable,
    ) -> pd.DataFrame:
        """`compute(series, rows, future)` gives the distributions for series that run `steps` past the table."""
        steps = whole_number("steps", steps, 1, max(forecasts.MAX_ROWS // len(whole.sequences), 1))
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, not {level!r}.")
        coming, tables = forecasts.future_covariates(self.options.get("covariates") or [], covariates, steps), []
        for chunk in chunks:
            rows, longer, future = forecasts.extended(chunk, steps)
            values, observed = whole.values[rows], len(self.options["observed"])
            values[future], values[future, observed:] = np.nan, coming
            results = compute(self._series(values, longer), rows, future)
            tables.append(forecasts.table(trials, chunk.first_rows, self._columns(), results, steps, level))
        return pd.concat(tables, ignore_index=True)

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
        model, trials, series, arrays = self._at(trials, parameters)
        self.log_likelihood(trials, **parameters)

        def compute(longer: Series, rows: np.ndarray, future: np.ndarray) -> Results:
            own = {name: array[:, rows] if array.shape[1] > 1 else array for name, array in arrays.items()}
            return model._ahead(longer, own, future, 1, np.random.default_rng(seed))

        return model._forecast(trials, series, [series.sequences], steps, covariates, level, compute)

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
        model, series = self._bind(trials)

        def compute(longer: Series, rows: np.ndarray, future: np.ndarray) -> Results:
            return model._in_slices(
                longer, draws, rows, lambda _, own, arrays: model._ahead(own, arrays, future, draws.count, rng)
            )

        return model._forecast(trials, series, _chunks(series.sequences, draws), steps, covariates, level, compute)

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
            model._series(values, Sequences.of_lengths(sequences.lengths)), arrays, np.random.default_rng(seed)
        )
        back = np.argsort(order)
        names = [design.column(each.name).name if design.has(each.name) else each.name for each in columns]
        written = {
            name: each.written(observed[back, at]) for at, (name, each) in enumerate(zip(names, columns, strict=True))
        }
        return design.table.assign(**written | {"true_" * (n in written) + n: each[back] for n, each in hidden.items()})
