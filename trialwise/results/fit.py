"""The Fit: draws, and what is read from them."""

import functools
import os
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.errors import InputError
from trialwise.models.base import added_lines
from trialwise.parameters.design import Design
from trialwise.results.storage.saving import save
from trialwise.results.tabulated import Tabulated

UNTESTED = (
    "This fit's curiosity has not been tested against forgetting and habit, which can fake it. "
    "Run tw.null_test(fit), or trialwise null-test."
)


class Fit(Tabulated):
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
