"""The figure of a regression."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.diagnostics.signals.describing import DISCOVERY_RATE
from trialwise.diagnostics.style import GREY, INK, Width, colour, columns_for, inches, label, panels, plain
from trialwise.errors import InputError

MOST_NAMED = 12  # signals, on an axis


def plot_regression(result: pd.DataFrame, width: Width = None) -> Figure:
    """Draw what `tw.regress` found, at the width of a journal's column or page.

    One signal is shown against each latent, beside each subject's slopes. Several signals are shown as their slopes in
    order, coloured where the false discovery rate is under 5%.

    Parameters
    ----------
    result : DataFrame
        From `tw.regress`, or some of its rows.
    width : {"single", "double"} or float, optional
        One or both of a journal's columns, or millimetres.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tw.plot_regression(tw.regress(fit, "dopamine ~ prediction_error")).savefig("figure.pdf")  # doctest: +SKIP
    """
    if "signal" not in getattr(result, "attrs", {}) or result["p"].isna().all():
        raise InputError("plot_regression takes the table that tw.regress returned, with at least one slope.")
    details = result.attrs
    terms = dict(list(result.dropna(subset="p").groupby("term", sort=False)))
    curves = {term: each for term, each in details.get("curves", {}).items() if term in terms}
    count = len(curves) + len(terms)
    size = inches(width, count if "curves" in details else 2 * count)
    across = columns_for(count, size)
    figure, grid = panels(-(-count // across), across, width=size, height=1.4)
    free = iter(grid.flat)
    signal = details["signal"]
    slope = f"slope of {'log ' * (details['family'] == 'poisson')}{signal}"
    for term, own in terms.items():
        if term in curves:
            _curve(next(free), curves[term], str(term), signal)
        axes = next(free)
        axes.axhline(0, color=GREY, linewidth=0.6)
        if "curves" in details:
            _one_signal(axes, own.iloc[0], details["slopes"].get(term, []), details["unit"], slope)
        else:
            _signals_in_order(axes, own, details["by"], slope)
    for axes in free:
        axes.set_visible(False)
    return figure


def _curve(axes: Any, curve: dict[str, list[float]], term: str, signal: str) -> None:
    axes.errorbar(curve["x"], curve["y"], curve["se"], color=colour(0), marker="o", markersize=3, linewidth=1)
    label(axes, x=term, y=f"{signal} − session mean")


def _one_signal(axes: Any, row: pd.Series, slopes: list[float], unit: str, y: str) -> None:
    axes.plot(np.linspace(-0.2, 0.2, len(slopes)), slopes, "o", color=colour(0), markersize=3, alpha=0.6, mew=0)
    axes.plot([1, 1], [row["lower"], row["upper"]], color=INK, linewidth=1.2)
    axes.plot(1, row["mean"], "o", color=INK, markersize=4)
    ticks = {0: f"{unit}s", 1: "pooled"} if slopes else {1: "95% interval"}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(min(ticks) - 0.6, 1.6)
    label(axes, f"p = {row['p']:.2g}", row["term"], y)


def _signals_in_order(axes: Any, rows: pd.DataFrame, by: list[str], y: str) -> None:
    is_few = len(rows) <= MOST_NAMED
    rows = rows if is_few else rows.sort_values("mean")
    places = np.arange(len(rows))
    found = (rows["q"] < DISCOVERY_RATE).to_numpy()
    shades = np.where(found, colour(1), GREY)
    axes.vlines(places, rows["lower"], rows["upper"], shades, linewidth=1.2 if is_few else 0.4)
    axes.scatter(places, rows["mean"], 12 if is_few else 1, shades, linewidths=0, zorder=3)
    if is_few:
        axes.set_xticks(places, [plain(":".join(map(str, each))) for each in rows[by].itertuples(index=False)])
    title = f"{rows['term'].iloc[0]}: {found.sum():,} of {len(rows):,} at q < {DISCOVERY_RATE}"
    label(axes, title, ":".join(by) + ("" if is_few else ", in order of slope"), y)
