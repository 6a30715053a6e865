"""One self-contained page about one or several fits of a table."""

import base64
import contextlib
import inspect
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.data.files import write_whole
from trialwise.diagnostics.check_plots import plot_comparison
from trialwise.diagnostics.checks.predictive import FEWEST_RUNS, MISSED_AT, predictive_checks
from trialwise.diagnostics.checks.sensitivity import prior_sensitivity
from trialwise.diagnostics.comparison import ranking as comparison
from trialwise.diagnostics.comparison.scores import PARTICLE_DRAWS, Score
from trialwise.diagnostics.curiosity.null_test import check_rivals
from trialwise.errors import InputError
from trialwise.models.protocols import LacksCode
from trialwise.report import findings, verdicts
from trialwise.report.figures.forest import plot_forest
from trialwise.report.figures.latents import latents_figure
from trialwise.report.wording import Finding
from trialwise.results.fit import Fit

SIGNATURE = '<meta name="generator" content="trialwise">'
MOST_ROWS = 200  # of a table on the page
AFFORDABLE = 20_000_000  # trials × draws that one check may work through


@dataclass
class Part:
    """What the page holds of one fit. Pictures are PNG files, by name."""

    name: str
    fit: Fit
    findings: list[Finding] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    pictures: dict[str, bytes] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.skipped[what] = str(error)


def write_report(
    fits: comparison.Fits,
    path: str | os.PathLike[str],
    method: str | None = None,
    pictures: Mapping[str, bytes] | None = None,
) -> Path:
    """Write one HTML page of findings, estimates, checks, comparison and methods.

    Parameters
    ----------
    fits : dict or list of Fit
        Of one table.
    path : str or path
        An earlier report there is replaced, and no other file.
    method : str, optional
        How several fits are compared: by default loo, or bic if all are by maximum likelihood.
    pictures : dict of bytes, optional
        PNG files already made of a single fit; `session`, `states` and `forest` are then not drawn again.

    Returns
    -------
    Path

    Examples
    --------
    >>> tw.write_report([fit], "report.html")  # doctest: +SKIP
    """
    fits, path = comparison.named(fits), Path(path)
    check_place(path)
    comparison.require_comparable(fits)
    compared, left_out = _compared(fits, method)
    order = dict.fromkeys([*(() if compared is None else compared.index), *fits])
    parts = [_part(str(name), fits[name], dict(pictures or {}) if len(fits) == 1 else {}) for name in order]
    opening = [findings.convergence(part.name, part.fit) for part in parts]
    opening += [Finding("Data", each, True) for each in parts[0].fit.trials.oddities()]
    if compared is not None:
        opening += verdicts.best_model(compared)
    opening += [Finding("Best model", each, True) for each in left_out]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"cell": _cell, "base64": lambda png: base64.b64encode(png).decode()}
    page = environment.get_template("report.html.jinja").render(
        trials=parts[0].fit.trials,
        parts=parts,
        opening=opening,
        compared=compared,
        comparison_picture=compared is not None and compared["converged"].sum() > 1 and png(plot_comparison(compared)),
        methods=findings.methods,
        comparison_methods=verdicts.comparison_methods,
        dedent=inspect.cleandoc,
        most_rows=MOST_ROWS,
        missed_at=MISSED_AT,
    )
    write_whole(path, page)
    return path


def check_place(path: Path) -> None:
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(
            f"{path} cannot be written: {path.parent} is no folder that takes files. Choose another place."
        )
    if path.exists():
        if not path.is_file():
            raise InputError(f"{path} is no file. Name one, such as {path / 'report.html'}.")
        with path.open("rb") as file:
            if (head := file.read(1000)) and SIGNATURE.encode() not in head:
                raise InputError(f"{path} exists and is no trialwise report. Choose another name.")


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", metadata={"Software": None})
    return buffer.getvalue()


def _compared(fits: dict[str, Fit], method: str | None) -> tuple[pd.DataFrame | None, list[str]]:
    """The comparison, and why any fit is not in it. Only a method that the user asked for may fail."""
    if len(fits) == 1:
        return None, []
    if method:
        return comparison.ranked(fits, comparison.score_fits(fits, method), method), []
    method, left_out = comparison.usual_method(fits), []
    scores: dict[str, Score] = {}
    for name, fit in fits.items():
        try:
            scores |= comparison.score_fits({name: fit}, method)
        except InputError as error:
            left_out.append(f"Not compared: {error}")
    return comparison.ranked({name: fits[name] for name in scores}, scores, method) if scores else None, left_out


def _part(name: str, fit: Fit, pictures: dict[str, bytes]) -> Part:
    if fit.info["per"] and "median" not in fit.summary() and not isinstance(fit.model, LacksCode):
        fit = Fit(fit.model, fit.trials, fit.tree, fit.info)  # before format 3, the saved summary held means
    part, affordable = Part(name, fit, pictures=pictures), AFFORDABLE // len(fit.trials)
    subjects = fit.estimates()
    subjects = subjects.drop(columns=[each for each in subjects if str(each).endswith(("_sd", "_lower", "_upper"))])
    part.tables = {"summary": fit.summary().dropna(axis=1, how="all"), "contrasts": fit.contrasts(), "units": subjects}
    with part.attempt("latents"):
        figure_name, plot = latents_figure(fit)
        pictures[figure_name] = pictures.get(figure_name) or png(plot(fit))
    if len(fit.trials.subjects) > 1 and "forest" not in pictures:
        with part.attempt("estimates by subject"):
            pictures["forest"] = png(plot_forest(fit, shrinkage=False))
    if fit.method != "mle":
        with part.attempt("prior sensitivity"):
            draws = min(affordable // 50, PARTICLE_DRAWS) if fit.by_particles else min(affordable, 2000)
            part.tables["sensitivity"] = prior_sensitivity(fit, max(draws, 100))
    with part.attempt("the test of curiosity against its rivals"):
        check_rivals(fit)
    if fit.converged:
        part.findings += findings.estimates(fit, part.tables.get("sensitivity"))
    with part.attempt("predictive checks"):
        checks = predictive_checks(fit, runs=int(np.clip(affordable, FEWEST_RUNS, 200)))
        part.tables["checks"], part.skipped = checks.summary(), part.skipped | checks.skipped
        if checks.curves:
            pictures["checks"] = png(checks.plot())
            part.findings += verdicts.misses(checks) if fit.converged else ()
    if "checks" not in part.tables:
        part.findings.append(Finding("Checks", f"None was run: {part.skipped['predictive checks']}", True))
    return part


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.1f}" if 100 <= abs(value) < 1e12 else f"{value:.4g}"
    return str(value)
