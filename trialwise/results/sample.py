"""Draws of one model's parameters on one table: what every table of a fit is made from."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.data import Trials
from trialwise.models.base import Model
from trialwise.parameters.declarations import Draws
from trialwise.parameters.design import Design, at_start, storable

if TYPE_CHECKING:
    from trialwise.results.path_averages import PathAverages


def evenly(available: int, count: int) -> np.ndarray:
    """The positions of so many draws, spread over those available."""
    return np.linspace(0, available - 1, count).round().astype(int)


class Sample:
    """`tree` has the draws in ArviZ's groups, and `info` says in plain data how they were made."""

    def __init__(self, model: Model, trials: Trials, tree: xr.DataTree, info: dict[str, Any]) -> None:
        self.model = model.showing(info["added_terms"]) if info.get("added_terms") else model
        self.trials, self.tree, self.info = trials, tree, info
        # Tables already made or saved, by name; a saved one is a function that reads it.
        self.tables: dict[str, pd.DataFrame | Callable[[], pd.DataFrame | None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("model", "trials", "tree", "info")} | {"tables": {}}

    @property
    def log_likelihood(self) -> float:
        """The maximum, or the posterior mean of the one-step-ahead total."""
        if "log_likelihood" not in self.info:
            count = min(self.draw_count, 16 if self.by_particles else int(np.clip(4e7 / len(self.trials), 100, 1000)))
            self.info["log_likelihood"] = float(sum(chunk.sum() for _, chunk in self.pointwise(count)) / count)
        return self.info["log_likelihood"]

    @functools.cached_property
    def design(self) -> Design:
        design = Design(self.model, self.trials, self.info["per"])
        # A fit of format 1 or 2 has only the first trial's value, under the plain name, and opens as it was saved.
        saved = self.tree["posterior"]
        design.drifting_quantities = [name for name in design.drifting_quantities if at_start(name) in saved]
        return design

    @functools.cached_property
    def by_particles(self) -> bool:
        """Whether the one-step-ahead likelihood needs a particle filter for each draw."""
        return bool(self.model.sampled_paths(self.trials))

    @property
    def draw_count(self) -> int:
        return self.tree["posterior"].sizes["chain"] * self.tree["posterior"].sizes["draw"]

    def effects(self, count: int | None = None) -> np.ndarray:
        """The design's effects for all draws, chain after chain, or for `count` spread evenly: (draws, size)."""
        posterior = self.tree["posterior"]
        picked = evenly(self.draw_count, count or self.draw_count)
        chain, draw = np.divmod(picked, posterior.sizes["draw"])
        return self.design.effects_from(
            {name: posterior[storable(name)].to_numpy()[chain, draw][None] for name in self.design.blocks}
        )[0]

    def draws(self, count: int | None = None) -> Draws:
        return self._draws_of(self.effects(count))

    def _draws_of(self, effects: np.ndarray) -> Draws:
        paths = None
        if "smoother" in self.tree:
            from trialwise.results.smoother import Paths

            paths = Paths(self.design, self.tree.children["smoother"].to_dataset(), effects, self.info["seed"])
        return self.design.draws(effects, paths)

    @functools.cached_property
    def path_averages(self) -> "PathAverages | None":
        """Of the quantities that drift, if there are any."""
        if not self.design.drifting_quantities:
            return None
        from trialwise.results.path_averages import PathAverages, affordable_draws

        effects = self.effects(affordable_draws(self.design, self.draw_count))
        return PathAverages(self.design, effects, self._draws_of, np.random.default_rng(self.info["seed"]))

    def pointwise(self, count: int | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of scored rows with their one-step-ahead log-likelihood, (rows, draws), every path integrated out."""
        for rows, values in self.model.pointwise(self.trials, self.draws(count)):
            scored = self.design.scored[rows]
            yield (rows, values) if scored.all() else (rows[scored], values[scored])

    def table(self, name: str, make: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """The table of this name, made only once."""
        table = self.tables.get(name)
        table = table() if callable(table) else table
        self.tables[name] = table = make() if table is None else table
        return table.copy(deep=name != "latents")
