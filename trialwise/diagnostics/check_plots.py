"""Pictures of comparisons, predictive checks, recovery and calibration."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from trialwise.diagnostics import style
from trialwise.diagnostics.curves import Curve
from trialwise.diagnostics.style import GREY, INK, Key, Margins, Ticks, Width, band, colour, label, panels, plain

MOST_PANELS = 24
LONGEST_Y_TITLE = 25  # characters a line
FINE, FLAGGED = colour(0), colour(1)
MISSED = "#B00020"  # no level has this colour


def _grid(count: int) -> tuple[Figure, list[Any]]:
    count = min(count, MOST_PANELS)
    width = style.inches(None, count)
    return style.sheet(count, style.columns_for(count, width), width, 1.2, Margins())


def plot_checks(curves: Sequence[Curve], missed: pd.Series, levels: Sequence[str], width: Width) -> Figure:
    """The data as points over the simulations' median and 95% range, in one colour a level."""
    curves = curves[:MOST_PANELS]
    inches = style.inches(width, len(curves))
    columns = style.columns_for(len(curves), inches, narrowest=1.7 if len(levels) <= 2 or inches < 4 else 2.3)
    y_titles = {curve.name: textwrap.fill(curve.y_title, LONGEST_Y_TITLE) for curve in curves}
    margins = Margins(left=Margins().left + style.LINE_HEIGHT * max(each.count("\n") for each in y_titles.values()))
    room = inches / columns - margins.left - margins.right
    tables = [curve.table() for curve in curves]
    categories = [_categories(curve, table) for curve, table in zip(curves, tables, strict=True)]
    ticks = [Ticks.fitted(each, room) if each else None for each in categories]
    titles = [
        textwrap.fill(curve.name, int((room + 0.3) * style.CHARACTERS_PER_INCH), break_on_hyphens=False)
        for curve in curves
    ]
    margins = margins._replace(
        top=margins.top + style.LINE_HEIGHT * (1 + max(title.count("\n") for title in titles)),
        bottom=margins.bottom + max((each.extra_height for each in ticks if each), default=0),
    )
    shades = dict(zip(levels, style.colours(len(levels)), strict=True))
    keys = [Key(level, shade, "o") for level, shade in shades.items() if level]
    figure, axes = style.sheet(len(curves), columns, inches, 1.15, margins, keys)
    for panel, curve, table, names, own_ticks, title in zip(
        axes, curves, tables, categories, ticks, titles, strict=True
    ):
        panel.use_sticky_edges = False
        for (level, shade), offset in zip(shades.items(), style.offsets(len(levels)), strict=True):
            own = table[table["level"] == level] if level else table
            x = np.array([names.index(each) + offset if names else each for each in own["point"]], float)
            if names:
                panel.bar(x, own["upper"] - own["lower"], 0.65 / len(levels), own["lower"], color=shade, alpha=0.25)
                panel.hlines(own["predicted"], x - 0.32 / len(levels), x + 0.32 / len(levels), shade, linewidth=1.0)
            else:
                band(panel, x, own["predicted"], own["lower"], own["upper"], shade)
            panel.plot(x, own["observed"], "o", color=shade if level else INK, markersize=2, zorder=3)
        if own_ticks:
            own_ticks.set_on(panel)
            panel.set_xlim(-0.6, len(names) - 0.4)
        else:
            panel.locator_params("x", integer=True, min_n_ticks=3)
        verdict = f"{curve.kind}{', missed' * bool(missed[curve.name])}"
        label(panel, f"{title}\n{verdict}", curve.x_title, y_titles[curve.name], MISSED if missed[curve.name] else INK)
    return figure


def _categories(curve: Curve, table: pd.DataFrame) -> list[str]:
    """The points that are text and are shown, in the curve's order."""
    shown = {*table["point"]}
    return [point for point in dict.fromkeys(curve.points) if isinstance(point, str) and point in shown]


def plot_comparison(table: pd.DataFrame) -> Figure:
    """How far each ranked fit of `compare` is behind the best, with 95% intervals."""
    table = table[table["converged"]]
    figure, ((panel,),) = panels(1, width=style.DOUBLE_COLUMN * 2 / 3, height=0.25 * len(table))
    reach = special.stdtrit(max(table.attrs["units"] - 1, 1), 0.975) * table["dse"].fillna(0)
    panel.axvline(0, color=GREY, linewidth=0.6)
    panel.errorbar(table["elpd_diff"], range(len(table)), xerr=reach, fmt="o", markersize=4, color=FINE)
    panel.set_yticks(range(len(table)), [plain(each) for each in table.index])
    panel.set_ylim(len(table) - 0.5, -0.5)
    label(panel, "", f"difference from the best, in nats ({table.attrs['method']})", "")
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
        label(panel, name if level == "population" else f"{name}, by {level}", "true", "estimated")
    return figure


def plot_matrices(matrices: Mapping[str, pd.DataFrame]) -> Figure:
    size = max(each.shape[1] for each in matrices.values())
    figure, (axes,) = panels(1, len(matrices), (1.8 + 0.6 * size) * len(matrices), 0.9 + 0.55 * size)
    for panel, (title, matrix) in zip(axes, matrices.items(), strict=True):
        panel.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (row, column), share in np.ndenumerate(matrix.to_numpy()):
            text = "" if np.isnan(share) else f"{share:.2f}"
            panel.text(
                column,
                row,
                text,
                ha="center",
                va="center",
                fontsize=style.LARGE_TYPE,
                color="white" if share > 0.6 else INK,
            )
        panel.set_xticks(range(matrix.shape[1]), map(plain, matrix.columns), rotation=30, ha="right")
        panel.set_yticks(range(len(matrix)), map(plain, matrix.index))
        label(panel, title, "best", "simulated")
    return figure


def plot_ranks(table: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    """Histograms of the truth's rank, over the range that 99% of uniform bars stay in."""
    from scipy.stats import binom

    figure, axes = _grid(len(summary))
    for panel, (name, own) in zip(axes, table.groupby("parameter", sort=False), strict=False):
        flagged = not summary.loc[name, "uniform"]
        panel.axhspan(*binom.interval(0.99, len(own), 0.1), color=GREY, alpha=0.2, linewidth=0)
        panel.hist(own["quantile"], np.linspace(0, 1, 11), color=FLAGGED if flagged else FINE, alpha=0.75, rwidth=0.9)
        label(
            panel, f"{name}, p = {summary.loc[name, 'p']:.2g}", "rank of the truth", "runs", FLAGGED if flagged else INK
        )
    return figure
