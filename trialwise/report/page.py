"""One self-contained page about one or several fits of a table."""

import base64
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.data.files import check_writable, contents, write_whole
from trialwise.diagnostics.check_plots import plot_comparison
from trialwise.diagnostics.checks.predictive import MISSED_AT
from trialwise.diagnostics.comparison import ranking
from trialwise.errors import InputError
from trialwise.report import findings, verdicts
from trialwise.report.comparisons import Comparisons
from trialwise.report.methods import text as methods
from trialwise.report.parts import Part, png
from trialwise.report.wording import Finding

SIGNATURE = '<meta name="generator" content="trialwise">'
MOST_ROWS = 200  # of a table on the page


def write_report(
    fits: ranking.Fits,
    path: str | os.PathLike[str],
    method: str | None = None,
    pictures: Mapping[str, bytes] | None = None,
    figures: str | os.PathLike[str] | None = None,
) -> Path:
    """Write one HTML page of findings, estimates, checks, comparison and methods.

    Parameters
    ----------
    fits : dict or list of Fit
        Of one table.
    path : str or path
        An earlier report there is replaced, and no other file.
    method : str, optional
        How several fits are compared: by default loo, or bic if all are by maximum likelihood. Fits with and
        without times are compared on their choices alone.
    pictures : dict of bytes, optional
        PNG files already made of a single fit; `session`, `states` and `forest` are then not drawn again.
    figures : str or path, optional
        A new or empty folder, in which each figure that is drawn is also saved as a PDF.

    Returns
    -------
    Path

    Examples
    --------
    >>> tw.write_report([fit], "report.html")  # doctest: +SKIP
    """
    fits, path = ranking.named(fits), Path(path)
    check_place(path)
    if figures is not None:
        _check_folder(Path(figures))
    comparisons = Comparisons.of(fits, method)
    order = dict.fromkeys([*(name for table in comparisons.tables for name in table.index), *fits])
    parts = [Part.of(str(name), fits[name], dict(pictures or {}) if len(fits) == 1 else {}) for name in order]
    rankings = {
        "choices" if table.attrs["choices_only"] else "comparison": plot_comparison(table)
        for table in comparisons.tables
        if table["converged"].sum() > 1
    }
    write_whole(path, _page(parts, comparisons, {name: png(each) for name, each in rankings.items()}))
    if figures is not None:
        # A fit's name is the user's text and may be no file name, so several fits go by their place on the page.
        for place, part in enumerate(parts, 1):
            _save(part.figures, Path(figures), f"{place}-" * (len(parts) > 1))
        _save(rankings, Path(figures))
    return path


def _page(parts: list[Part], comparisons: Comparisons, pictures: dict[str, bytes]) -> str:
    opening = [findings.convergence(part.name if len(parts) > 1 else "The fit", part.fit) for part in parts]
    opening += [Finding("Data", each, True) for each in parts[0].fit.trials.oddities()]
    if len(parts) > 1:
        opening += dict.fromkeys(finding for table in comparisons.tables for finding in verdicts.best_model(table))
    opening += [Finding("Best model", f"Not compared: {each}", True) for each in comparisons.left_out]
    described = [methods.Methods.of(part.fit, part.name) for part in parts]
    scoring = list(map(verdicts.comparison_methods, comparisons.tables))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined, optimized=False
    )
    environment.filters |= {"cell": _cell, "base64": lambda png: base64.b64encode(png).decode()}
    return environment.get_template("report.html.jinja").render(
        trials=parts[0].fit.trials,
        parts=parts,
        opening=opening,
        comparisons=comparisons,
        pictures=pictures,
        methods=described,
        call=methods.call,
        scoring=scoring,
        references=methods.references([*(text for each in described for text in each.paragraphs), *scoring]),
        most_rows=MOST_ROWS,
        missed_at=MISSED_AT,
    )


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


def _check_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or contents(folder)):
        raise InputError(f"{folder} exists and is no empty folder. Choose a new one for the figures.")
    check_writable(folder / "figure.pdf")


def _save(figures: dict[str, Figure], folder: Path, prefix: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(buffer := io.BytesIO(), format="pdf")
        write_whole(folder / f"{prefix}{name}.pdf", buffer.getvalue())


def _cell(value: Any, column: str) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float) and column in ("r_hat", "p_direction"):
        return f"{value:.3f}"
    if isinstance(value, float):
        return f"{value:,.1f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"
    return str(value)
