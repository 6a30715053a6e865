"""Pictures of comparisons, predictive checks, recovery and calibration."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from trialwise.diagnostics import style
from trialwise.diagnostics.curves import Curve
from trialwise.diagnostics.style import GREY, INK, Margins, Ticks, Width, band, colour, label, panels, plain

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
    is_crowded = len(levels) > 2 and inches > style.SINGLE_COLUMN
    columns = style.columns_for(len(curves), inches, narrowest=2.3 if is_crowded else 1.7)

    y_titles = [textwrap.fill(curve.y_title, LONGEST_Y_TITLE) for curve in curves]
    usual = Margins()
    left = usual.left + _extra_lines(y_titles)
    room = inches / columns - left - usual.right
    letters = int((room + 0.3) * style.CHARACTERS_PER_INCH)
    titles = [f"{textwrap.fill(curve.name, letters, break_on_hyphens=False)}\n{curve.kind}" for curve in curves]
    ticks = {curve.name: Ticks.fitted(names, room) for curve in curves if (names := _categories(curve))}
    bottom = usual.bottom + max((each.extra_height for each in ticks.values()), default=0)
    margins = Margins(left=left, top=usual.top + _extra_lines(titles), bottom=bottom)

    figure, axes = style.sheet(len(curves), columns, inches, 1.15, margins, style.level_keys(levels, "o"))
    for panel, curve, title, y_title in zip(axes, curves, titles, y_titles, strict=True):
        _draw_check(panel, curve, levels)
        if curve.name in ticks:
            ticks[curve.name].set_on(panel)
        is_missed = bool(missed[curve.name])
        label(panel, title + ", missed" * is_missed, curve.x_title, y_title, MISSED if is_missed else INK)
    return figure


def _extra_lines(texts: list[str]) -> float:
    """The inches that the tallest takes beyond one line."""
    return style.LINE_HEIGHT * max(text.count("\n") for text in texts)


def _draw_check(panel: Any, curve: Curve, levels: Sequence[str]) -> None:
    table, categories = curve.table(), _categories(curve)
    bar_width = 0.65 / len(levels)
    panel.use_sticky_edges = False
    for level, shade, offset in zip(levels, style.colours(len(levels)), style.offsets(len(levels)), strict=True):
        own = table[table["level"] == level] if level else table
        if categories:
            x = np.array([categories.index(each) for each in own["point"]]) + offset
            panel.bar(x, own["upper"] - own["lower"], bar_width, own["lower"], color=shade, alpha=0.25)
            panel.hlines(own["predicted"], x - bar_width / 2, x + bar_width / 2, shade, linewidth=1.0)
        else:
            x = own["point"].to_numpy(float)
            band(panel, x, own["predicted"], own["lower"], own["upper"], shade)
        panel.plot(x, own["observed"], "o", color=shade if level else INK, markersize=2, zorder=3)
    if categories:
        panel.set_xlim(-0.6, len(categories) - 0.4)
    else:
        panel.locator_params("x", integer=True, min_n_ticks=3)


def _categories(curve: Curve) -> list[str]:
    """The points that are text and are shown, in the curve's order."""
    shown = {*itertools.compress(curve.points, curve.usable())}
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
