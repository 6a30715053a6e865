"""Pictures of comparisons, predictive checks, recovery and calibration."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from trialwise.diagnostics.curves import Curve
from trialwise.diagnostics.style import GREY, INK, band, colour, panels, plain

COLUMNS, MOST_PANELS, MOST_TICKS = 4, 24, 12
FINE, FLAGGED = colour(0), colour(1)


def _grid(count: int) -> tuple[Figure, list[Any]]:
    count = min(count, MOST_PANELS)
    rows = -(-count // COLUMNS)
    columns = -(-count // rows)
    figure, axes = panels(rows, columns, 2.6 * columns + 0.3, 2.0)
    for panel in axes.flat[count:]:
        panel.set_visible(False)
    return figure, list(axes.flat[:count])


def _titles(panel: Any, title: str, x: str, y: str, flagged: bool = False) -> None:
    panel.set_title(plain(title), fontsize=9, color=FLAGGED if flagged else INK)
    panel.set_xlabel(plain(x), fontsize=8)
    panel.set_ylabel(plain(y), fontsize=8)


def plot_checks(curves: Sequence[Curve], summary: pd.DataFrame) -> Figure:
    """The data in black over the simulations' median and 95% range, which are orange where the check was missed."""
    figure, axes = _grid(len(curves))
    for panel, curve in zip(axes, curves, strict=False):
        table, missed = curve.table(), bool(summary.loc[curve.name, "missed"])
        shade, x = FLAGGED if missed else FINE, table["point"].tolist()
        if isinstance(x[0], str):
            width = 8 if len(x) <= 4 else 80  # more labels than that are slanted instead
            labels = [plain(textwrap.fill(each, width, break_long_words=False, break_on_hyphens=False)) for each in x]
            x = list(range(len(x)))
            panel.bar(x, table["upper"] - table["lower"], 0.55, table["lower"], color=shade, alpha=0.25)
            panel.plot(x, table["predicted"], "_", color=shade, markersize=12)
            shown = slice(None, None, -(-len(x) // MOST_TICKS))
            panel.set_xticks(x[shown], labels[shown], rotation=45 * (len(x) > 4))
            panel.set_xlim(-0.8, len(x) - 0.2)
            panel.use_sticky_edges = False
        else:
            band(panel, x, table["predicted"], table["lower"], table["upper"], shade)
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=3))
        panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        panel.plot(x, table["observed"], "o", color=INK, markersize=3)
        title = f"{textwrap.fill(curve.name, 30)}\n{curve.kind}{', missed' * missed}"
        _titles(panel, title, curve.x_title, curve.y_title, missed)
    return figure


def plot_comparison(table: pd.DataFrame) -> Figure:
    """How far each ranked fit of `compare` is behind the best, with 95% intervals."""
    table = table[table["converged"]]
    figure, ((panel,),) = panels(1, width=7, height=0.4 + 0.3 * len(table))
    reach = special.stdtrit(max(table.attrs["units"] - 1, 1), 0.975) * table["dse"].fillna(0)
    panel.axvline(0, color=GREY, linewidth=0.6)
    panel.errorbar(table["elpd_diff"], range(len(table)), xerr=reach, fmt="o", color=FINE)
    panel.set_yticks(range(len(table)), [plain(each) for each in table.index])
    panel.set_ylim(len(table) - 0.5, -0.5)
    _titles(panel, "", f"difference from the best, in nats ({table.attrs['method']})", "")
    return figure


def plot_recovery(table: pd.DataFrame) -> Figure:
    """Estimates against the truth, with 95% intervals. Runs that did not converge are orange crosses."""
    groups = table.groupby(["level", "parameter"], sort=False)
    figure, axes = _grid(len(groups))
    for panel, ((level, name), own) in zip(axes, groups, strict=False):
        good, bad = own[own["converged"]], own[~own["converged"]]
        panel.vlines(good["true"], good["lower"], good["upper"], color=FINE, alpha=0.2, linewidth=0.8)
        panel.plot(good["true"], good["estimate"], "o", color=FINE, markersize=2.5)
        panel.plot(bad["true"], bad["estimate"], "x", color=FLAGGED, markersize=3.5)
        panel.axline((own["true"].median(),) * 2, (own["true"].max() * 1.01 + 1e-9,) * 2, color=GREY, linewidth=0.7)
        _titles(panel, name if level == "population" else f"{name}, by {level}", "true", "estimated")
    return figure


def plot_matrices(matrices: Mapping[str, pd.DataFrame]) -> Figure:
    size = max(each.shape[1] for each in matrices.values())
    figure, (axes,) = panels(1, len(matrices), (1.8 + 0.6 * size) * len(matrices), 0.9 + 0.55 * size)
    for panel, (title, matrix) in zip(axes, matrices.items(), strict=True):
        panel.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (row, column), share in np.ndenumerate(matrix.to_numpy()):
            text = "" if np.isnan(share) else f"{share:.2f}"
            panel.text(column, row, text, ha="center", va="center", fontsize=9, color="white" if share > 0.6 else INK)
        panel.set_xticks(range(matrix.shape[1]), map(plain, matrix.columns), rotation=30, ha="right")
        panel.set_yticks(range(len(matrix)), map(plain, matrix.index))
        _titles(panel, title, "best", "simulated")
    return figure


def plot_ranks(table: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    """Histograms of the truth's rank, over the range that 99% of uniform bars stay in."""
    from scipy.stats import binom

    figure, axes = _grid(len(summary))
    for panel, (name, own) in zip(axes, table.groupby("parameter", sort=False), strict=False):
        flagged = not summary.loc[name, "uniform"]
        panel.axhspan(*binom.interval(0.99, len(own), 0.1), color=GREY, alpha=0.2, linewidth=0)
        panel.hist(own["quantile"], np.linspace(0, 1, 11), color=FLAGGED if flagged else FINE, alpha=0.75, rwidth=0.9)
        _titles(panel, f"{name}, p = {summary.loc[name, 'p']:.2g}", "rank of the truth", "runs", flagged)
    return figure
