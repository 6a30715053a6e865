"""The Fit: draws, and what is read from them."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.inference import apart, latent_table, tables
from trialwise.inference.pointwise import log_likelihood_group
from trialwise.inference.saving import save
from trialwise.models.base import Model, added_lines
from trialwise.models.design import Design, at_start, storable
from trialwise.models.parameters import Draws

if TYPE_CHECKING:
    from trialwise.inference.path_averages import PathAverages

LARGEST_POINTWISE = 60_000_000  # data points × draws; `idata` has no log_likelihood group beyond it
UNTESTED = (
    "This fit's curiosity has not been tested against forgetting and habit, which can fake it. "
    "Run tw.null_test(fit), or trialwise null-test."
)


class Fit:
    def __init__(self, model: Model, trials: Trials, tree: xr.DataTree, info: dict[str, Any]) -> None:
        self.model = model.showing(info["added_terms"]) if info.get("added_terms") else model
        self.trials, self.tree, self.info = trials, tree, info
        # Tables already made or saved, by name; a saved one is a function that reads it.
        self.tables: dict[str, pd.DataFrame | Callable[[], pd.DataFrame | None]] = {}

    @classmethod
    def of(
        cls, design: Design, method: str, groups: dict[str, xr.Dataset], problems: list[str], details: dict[str, Any]
    ) -> "Fit":
        observed, rows = design.model.observed(design.trials)[design.scored], np.flatnonzero(design.scored)
        data = xr.Dataset({design.model.observed_name: (("row", "column")[: observed.ndim], observed)}, {"row": rows})
        info = {"method": method, "per": design.per, **details}
        info["added_terms"] = design.added_terms
        result = cls(design.model, design.trials, xr.DataTree.from_dict(groups | {"observed_data": data}), info)
        result.design = design
        some = design.draws(result.effects(min(result.draw_count, 25)))
        info["problems"] = [*problems, *design.model.degeneracies(design.trials, some)]
        info["converged"] = not info["problems"]
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("model", "trials", "tree", "info")} | {"tables": {}}

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else " ".join(["NOT CONVERGED.", *self.problems])
        notes = [
            *added_lines(self.model.added_terms),
            self.info.get("grid_check", {}).get("note"),
            self.curiosity_verdict,
        ]
        shown = self.summary().dropna(axis=1, how="all").astype(object).fillna(np.nan)
        table = shown.to_string(index=False, float_format=lambda value: f"{value:.4g}", na_rep="")
        title = f"{self.model.name} on {self.trials.source} by {self.method}: {verdict}"
        return "\n".join([title, table, *filter(None, notes)])

    @property
    def method(self) -> str:
        return self.info["method"]

    @property
    def converged(self) -> bool:
        return self.info["converged"]

    @property
    def problems(self) -> list[str]:
        return self.info["problems"]

    @property
    def curiosity_verdict(self) -> str | None:
        """Whether the curiosity survives its rivals, or that this is untested. None if there is no curiosity."""
        if "rivals" in self.info:
            return self.info["rivals"]["verdict"]
        return UNTESTED if self.model.reports_curiosity and "curiosity" in {*self.summary()["parameter"]} else None

    @property
    def log_evidence(self) -> float | None:
        return self.info.get("log_evidence")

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
        picked = np.linspace(0, self.draw_count - 1, count or self.draw_count).round().astype(int)
        chain, draw = np.divmod(picked, posterior.sizes["draw"])
        return self.design.effects_from(
            {name: posterior[storable(name)].to_numpy()[chain, draw][None] for name in self.design.blocks}
        )[0]

    def draws(self, count: int | None = None) -> Draws:
        return self._draws_of(self.effects(count))

    def _draws_of(self, effects: np.ndarray) -> Draws:
        paths = None
        if "smoother" in self.tree:
            from trialwise.inference.smoother import Paths

            paths = Paths(self.design, self.tree.children["smoother"].to_dataset(), effects, self.info["seed"])
        return self.design.draws(effects, paths)

    @functools.cached_property
    def path_averages(self) -> "PathAverages | None":
        """Of the quantities that drift, if there are any."""
        if not self.design.drifting_quantities:
            return None
        from trialwise.inference.path_averages import PathAverages, affordable_draws

        effects = self.effects(affordable_draws(self.design, self.draw_count))
        return PathAverages(self.design, effects, self._draws_of, np.random.default_rng(self.info["seed"]))

    def pointwise(self, count: int | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of scored rows with their one-step-ahead log-likelihood, (rows, draws), every path integrated out."""
        for rows, values in self.model.pointwise(self.trials, self.draws(count)):
            scored = self.design.scored[rows]
            yield (rows, values) if scored.all() else (rows[scored], values[scored])

    @property
    def idata(self) -> xr.DataTree:
        """For ArviZ. The log_likelihood group is computed on first use, for a fit of ordinary size."""
        self.add_log_likelihood(LARGEST_POINTWISE)
        with contextlib.suppress(InputError):  # a user's model, opened without its file
            self._add_path_averages()
        return self.tree

    def _add_path_averages(self) -> None:
        draws = self.tree.children["posterior"]
        if {*self.design.drifting_quantities} <= {*draws} or not self.path_averages:
            return
        if len(self.path_averages.effects) == self.draw_count:
            unit = self.design.per if self.design.per in draws.dims else None
            averages = self.path_averages.by_unit(self.design.unit) if unit else self.path_averages.overall()
            dimensions = ("chain", "draw", unit) if unit else ("chain", "draw")
            for name, each in averages.items():
                draws[name] = xr.Variable(dimensions, each.T.reshape([draws.sizes[dim] for dim in dimensions]))

    def add_log_likelihood(self, largest: int) -> None:
        size = self.tree["observed_data"].sizes["row"] * self.draw_count
        if "log_likelihood" in self.tree or size > largest:
            return
        try:
            if self.by_particles and size > largest / 10:
                return
            self.tree["log_likelihood"] = log_likelihood_group(self)
        except InputError:  # a user's model, opened without its file
            return

    def _table(self, name: str, make: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        table = self.tables.get(name)
        table = table() if callable(table) else table
        self.tables[name] = table = make() if table is None else table
        return table.copy(deep=name != "latents")

    def summary(self) -> pd.DataFrame:
        """One row a population parameter: centres on their natural scale, effects and sds on the link scale."""
        return self._table("summary", lambda: (apart if self.info["per"] else tables).summary(self))

    def estimates(self, per: str | None = None) -> pd.DataFrame:
        """One row a subject or session, one column a parameter, with its sd and 95% interval beside it."""
        per = per or self.info["per"] or "subject"
        return self._table(f"estimates per {per}", lambda: (apart if self.info["per"] else tables).estimates(self, per))

    def contrasts(self) -> pd.DataFrame:
        """Differences between conditions on the natural scale, with the probability of their direction."""
        from trialwise.inference.contrasts import contrasts

        return self._table("contrasts", lambda: contrasts(self))

    def latents(self, draws: int | None = None) -> pd.DataFrame:
        """One row a trial: each latent's mean, sd and 95% band over parameters and paths, smoothed and filtered."""
        return (
            latent_table.latents(self, draws) if draws else self._table("latents", lambda: latent_table.latents(self))
        )

    def _state_space(self, method: str, purpose: str) -> Any:
        if not hasattr(self.model, method):
            raise InputError(f"{self.model.name} has no {purpose}; hmm does. For an agent, use simulate or latents.")
        return functools.partial(getattr(self.model, method), self.trials, self.draws(min(self.draw_count, 1000)))

    def forecast(self, steps: int = 10, **keywords: Any) -> pd.DataFrame:
        """The next observations of each sequence, with 95% intervals."""
        rng = np.random.default_rng(self.info["seed"])
        return self._state_space("forecast_draws", "forecast")(steps, rng, **keywords)

    def viterbi(self) -> Any:
        """The most probable path of hidden states."""
        return self._state_space("viterbi_draws", "discrete states")()

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the fit's files. `overwrite` replaces an earlier fit, and nothing else."""
        save(self, folder, overwrite)
