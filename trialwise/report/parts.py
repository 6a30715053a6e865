"""What a report holds of one fit: its findings, tables and pictures."""

import contextlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.diagnostics.checks.predictive import FEWEST_RUNS, predictive_checks
from trialwise.diagnostics.checks.sensitivity import prior_sensitivity
from trialwise.diagnostics.comparison.scores import PARTICLE_DRAWS
from trialwise.diagnostics.curiosity.null_test import check_rivals
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.protocols import LacksCode
from trialwise.report import findings, verdicts
from trialwise.report.conditions import covariates, factors
from trialwise.report.figures.courses import plot_latent, plot_learning
from trialwise.report.figures.effect import plot_effect
from trialwise.report.figures.forest import plot_forest
from trialwise.report.figures.latents import latents_figure
from trialwise.report.wording import Finding, declared, meaning
from trialwise.results.fit import Fit

AFFORDABLE = 20_000_000  # trials × draws that one check may work through


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


@dataclass
class Part:
    """Pictures are PNG files, by name. `figures` has those that were drawn here, and were not given."""

    name: str
    fit: Fit
    pictures: dict[str, bytes]
    figures: dict[str, Figure] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # checks that were not made, and why
    not_drawn: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, fit: Fit, pictures: dict[str, bytes]) -> "Part":
        if fit.info["per"] and "median" not in fit.summary() and not isinstance(fit.model, LacksCode):
            fit = Fit(fit.model, fit.trials, fit.tree, fit.info)  # before format 3, the saved summary held means
        part = cls(name, fit, pictures, tables=_tables(fit))
        for figure_name, plot in _plots(fit).items():
            part._draw(figure_name, partial(plot, fit))
        part._add_findings()
        part._add_checks()
        return part

    @contextlib.contextmanager
    def _attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.skipped[what] = str(error)

    def _draw(self, name: str, plot: Callable[[], Figure]) -> None:
        if name in self.pictures:
            return
        try:
            self.figures[name] = plot()
        except InputError as error:
            self.not_drawn[name] = str(error)
        else:
            self.pictures[name] = png(self.figures[name])

    def _add_findings(self) -> None:
        fit, affordable = self.fit, AFFORDABLE // len(self.fit.trials)
        if fit.method != "mle":
            with self._attempt("prior sensitivity"):
                draws = min(affordable // 50, PARTICLE_DRAWS) if fit.by_particles else min(affordable, 2000)
                self.tables["sensitivity"] = prior_sensitivity(fit, max(draws, 100))
        with self._attempt("the test of curiosity against its rivals"):
            check_rivals(fit)
        if fit.converged:
            self.findings += findings.estimates(fit, self.tables.get("sensitivity"))
            with self._attempt("the share of choices predicted"):
                self.findings += findings.prediction(fit)

    def _add_checks(self) -> None:
        fit = self.fit
        with self._attempt("predictive checks"):
            runs = int(np.clip(AFFORDABLE // len(fit.trials), FEWEST_RUNS, 200))
            checks = predictive_checks(fit, runs=runs, by=factors(fit))
            self.tables["checks"] = checks.summary()
            self.skipped |= checks.skipped
            if checks.curves:
                self._draw("checks", checks.plot)
                self.findings += verdicts.misses(checks) if fit.converged else ()
        if "checks" not in self.tables:
            self.findings.append(Finding("Checks", f"None was run: {self.skipped['predictive checks']}", True))


def _plots(fit: Fit) -> dict[str, Callable[[Fit], Figure]]:
    plots = dict([latents_figure(fit)])
    if covariates(fit):
        plots["effects"] = plot_effect
    if len(fit.trials.subjects) > 1:
        plots["forest"] = partial(plot_forest, shrinkage=False)
        if isinstance(fit.model, Agent) and fit.model.needs_rewards and fit.model.learns():
            plots["learning"] = plot_learning
        if fit.model.reports_curiosity and "curiosity" in fit.design.drifting_quantities:
            plots["curiosity"] = plot_latent
    return plots


def _tables(fit: Fit) -> dict[str, pd.DataFrame]:
    summary = fit.summary().dropna(axis=1, how="all")
    if "ess_bulk" in summary:
        summary["ess_bulk"] = summary["ess_bulk"].round().astype("Int64")
    is_centre = ~summary["parameter"].str.contains(":")
    centres, parameters = summary[is_centre], declared(fit)
    if any(meanings := [meaning(parameters.get(name)) for name in centres["parameter"]]):
        centres.insert(1, "meaning", meanings)
    contrasts = fit.contrasts()
    units = fit.estimates()
    return {
        "centres": centres,
        "effects": summary[~is_centre],
        "contrasts": contrasts.drop(columns=["sd", *["given"] * (not contrasts["given"].fillna("").any())]),
        "units": units.drop(columns=[each for each in units if str(each).endswith(("_sd", "_lower", "_upper"))]),
    }
