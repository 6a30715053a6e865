"""The look that all plots share."""

from typing import Any

from matplotlib.figure import Figure

# Okabe and Ito's palette, which survives colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F00", "#000000")
INK, GREY, ACCENT = "#222222", "#8C8C8C", "#5E3C99"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def panels(rows: int, columns: int = 1, width: float = 9.0, height: float = 1.5, **keywords: Any) -> tuple[Figure, Any]:
    """A figure and its axes as a (rows, columns) array. `height` is that of one row, in inches."""
    figure = Figure(figsize=(width, height * rows + 0.7), dpi=110, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **keywords)
    for each in axes.flat:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=8)
    return figure, axes


def plain(text: object) -> str:
    """A user's text, kept from being read as mathematics."""
    return str(text).replace("$", r"\$")


def band(axes: Any, x: Any, middle: Any, lower: Any, upper: Any, shade: str, label: str | None = None) -> None:
    axes.fill_between(x, lower, upper, color=shade, alpha=0.2, linewidth=0)
    axes.plot(x, middle, color=shade, linewidth=1.2, label=label)
