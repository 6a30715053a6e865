"""A Markov chain of any order over an observed column."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, whole_number
from trialwise.models.categories import draw_categories
from trialwise.models.statespace import em
from trialwise.models.statespace.arrays import Arrays, ArraySpec, numbers
from trialwise.models.statespace.base import Results
from trialwise.models.statespace.chains.discrete import DiscreteStates
from trialwise.models.statespace.columns import Column
from trialwise.models.statespace.forecasts import of_levels
from trialwise.models.statespace.kernels.markov.history import Histories, Trellis
from trialwise.models.statespace.kernels.passes import Program
from trialwise.models.statespace.series import Series, draw_count

MAX_TRANSITIONS = 2**16


class Markov(DiscreteStates):
    """Each symbol depends on the `order` symbols before it; order 0 is independence. Gaps are summed out."""

    name = "markov"
    equations = "(x₁, …, xₙ) ~ initial;  xₜ ~ transition[xₜ₋ₙ, …, xₜ₋₁],  for order n"
    source = "Bishop (2006), Pattern Recognition and Machine Learning, section 13.1"
    conventions = "A row of transition is a history, oldest symbol first. An empty cell is a step with no evidence."
    defaults = {"order": 1}

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.order = self.options["order"] = whole_number("order", self.options["order"], 0, 15)
        if len(self.options["observed"] or ()) > 1:
            raise InputError("markov takes one observed column. Join them into one, or use hmm.")
        if self.order == 0 and (self.options["topology"] != "any" or self.options["largest_jump"]):
            raise InputError("a chain of order 0 has no moves to restrict. Drop topology and largest_jump.")

    def _from_table(self, trials: Trials | None, given: Mapping[str, Any]) -> dict[str, Any]:
        changes = super()._from_table(trials, given)
        shape = numbers("transition", given.get("transition", 0)).shape
        return changes | self._levels(trials, {(changes or self.options)["observed"][0]: shape[-1] if shape else None})

    def _columns(self) -> list[Column]:
        return [Column(name, tuple(levels)) for name, levels in self.options["levels"].items()]

    def state_labels(self) -> list[Any]:
        return list(self._columns()[0].levels)

    def _specs(self) -> list[ArraySpec]:
        levels = self.state_labels()
        if len(levels) ** (self.order + 1) > MAX_TRANSITIONS:
            raise InputError(
                f"order {self.order} over {len(levels)} levels is past the limit of {MAX_TRANSITIONS:,} transitions. "
                "Lower the order, or merge levels."
            )
        histories = [">".join(each) or "any" for each in itertools.product(levels, repeat=self.order)]
        return self._chain_specs({"history": histories}, {"next": levels}, self.order == 1)

    def _series(self, values: np.ndarray, sequences: Sequences) -> Series:
        symbols = np.nan_to_num(values[sequences.rows, 0], nan=-1).astype(np.int64)
        trellis = Trellis(symbols, sequences.starts, self.order, self.specs["transition"].shape[1])
        patterns = np.empty(values.shape)
        patterns[sequences.rows, 0] = trellis.pattern
        return Series(values, sequences, patterns, ~np.isnan(values[:, 0]), 1, trellis)

    def _filtering(self, series: Series, program: Program, slots: dict[str, int], best: bool = False) -> Histories:
        self._tie_start(program, slots, backward=False)
        histories = Histories(program, series.extra, slots["initial"], slots["transition"])
        histories.filter(best)
        return histories

    def _add_gradient(self, series: Series, program: Program, slots: dict[str, int]) -> None:
        self._filtering(series, program, slots).count()
        self._tie_start(program, slots, backward=True)

    def _improve(self, series: Series, arrays: Arrays) -> tuple[float, Arrays]:
        arrays = self._with_start(arrays)
        expected = em.Expectations(series, arrays)
        self._add_gradient(series, expected.program, expected.slots)
        log_likelihood, counts = expected.run()
        return log_likelihood, self._improve_chain(arrays, counts)

    def _attempts(self, series: Series) -> int:
        return 1 if series.scored.all() else super()._attempts(series)

    def _guess(self, series: Series, attempt: int, rng: np.random.Generator) -> Arrays:
        shape = self.specs["transition"].shape
        return self._guess_chain(rng.gamma(2.0, size=shape) if attempt else np.ones(shape))

    def _posteriors(self, series: Series, arrays: Arrays, *wanted: str) -> tuple[Program, list[np.ndarray]]:
        program, slots = series.program(arrays)
        histories = self._filtering(series, program, slots)
        return program, [
            histories.pairs() if each == "pairs" else histories.symbols(each == "smoothed") for each in wanted
        ]

    def _paths(self, series: Series, arrays: Arrays, rng: np.random.Generator | None) -> np.ndarray:
        program, slots = series.program(arrays)
        path = self._filtering(series, program, slots, best=rng is None).path(rng)[..., 0]
        return path.copy() if np.isfinite(program.total()) else np.full_like(path, -1)

    def _next_draws(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> np.ndarray:
        program, slots = series.program(arrays)
        path = self._filtering(series, program, slots).path(rng, filtered=True)
        program.run()
        history, first = np.roll(path[..., 1], 1, axis=1), series.sequences.first_rows
        shape = draw_count(arrays), len(first), self.specs["transition"].shape[0]
        history[:, first] = draw_categories(np.broadcast_to(series.by_row(arrays["initial"], first), shape), rng)
        levels = len(self.state_labels())
        within_start = history // levels ** np.maximum(self.order - 1 - series.step, 0) % levels
        later = draw_categories(series.taken(arrays["transition"], history), rng)
        return np.where(series.step < self.order, within_start, later)[..., None].astype(float)

    def _ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, draws: int, rng: np.random.Generator) -> Results:
        return {(0, of_levels): self._filtered(series, arrays)[:, rows.ravel()]}

    def _generate(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        return self._walk(series, arrays, self.order, rng)[:, None].astype(float), {}
