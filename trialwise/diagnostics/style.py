"""The look that all plots share: a journal's widths and type sizes, and text that stays text in a vector file."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from trialwise.errors import InputError

# Okabe and Ito's palette, which survives colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F00", "#000000")
INK, GREY, ACCENT = "#222222", "#8C8C8C", "#5E3C99"
MM_PER_INCH, POINTS_PER_INCH = 25.4, 72
SINGLE_COLUMN, DOUBLE_COLUMN = 89 / MM_PER_INCH, 183 / MM_PER_INCH  # inches
NARROWEST, WIDEST = 50, 1000  # mm
SMALL_TYPE, LARGE_TYPE = 7, 8  # points
LINE_HEIGHT = 0.135  # inches, of small type
CHARACTERS_PER_INCH = 16  # of large type
TEXT_AS_TEXT: dict[Any, Any] = {"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none"}
DPI = 150

type Width = str | float | None


class PrintFigure(Figure):
    """A figure whose text can be edited in a saved PDF, EPS or SVG file."""

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with matplotlib.rc_context(TEXT_AS_TEXT):
            super().savefig(*arguments, **keywords)


class Margins(NamedTuple):
    """The inches that each panel keeps free for its labels, and that the whole figure keeps at its edges."""

    left: float = 0.52
    right: float = 0.1
    top: float = 0.22
    bottom: float = 0.38
    figure_left: float = 0.0
    figure_top: float = 0.0
    figure_bottom: float = 0.0


class Key(NamedTuple):
    """One entry of a legend."""

    label: str
    colour: str
    marker: str = ""
    line: Any = "-"
    fill: Any = "full"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def colours(count: int) -> list[str]:
    """So many that differ."""
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return [matplotlib.colors.to_hex(each) for each in matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def level_keys(labels: Sequence[str], marker: str = "") -> list[Key]:
    """For the levels of `by`. The one level of a whole table has no label, and so no key."""
    return [Key(label, shade, marker) for label, shade in zip(labels, colours(len(labels)), strict=True) if label]


def plain(text: object) -> str:
    """A user's text, kept from being read as mathematics."""
    return str(text).replace("$", r"\$")


def inches(width: Width, count: int) -> float:
    """A width as the user gives it. By default up to two panels take one column of a journal, and more take both."""
    named = {"single": SINGLE_COLUMN, "double": DOUBLE_COLUMN}
    if width is None:
        return SINGLE_COLUMN if count <= 2 else DOUBLE_COLUMN
    if isinstance(width, str) and width in named:
        return named[width]
    if not (isinstance(width, Real) and NARROWEST <= float(width) <= WIDEST):
        raise InputError(f"width must be 'single', 'double' or {NARROWEST} to {WIDEST} millimetres, not {width!r}.")
    return float(width) / MM_PER_INCH


def text_width(texts: Iterable[object], size: float = SMALL_TYPE) -> float:
    """Of the widest line, in inches."""
    font = FontProperties(size=size)
    lines = [line for text in texts for line in str(text).splitlines()]
    widths = (text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines)
    return max(widths, default=0) / POINTS_PER_INCH


def columns_for(count: int, width: float, narrowest: float = 1.7) -> int:
    """As many as fit, and no more than keep the rows even."""
    rows = math.ceil(count / max(int(width / narrowest), 1))
    return math.ceil(count / rows)


def panels(
    rows: int, columns: int = 1, width: float = DOUBLE_COLUMN, height: float = 1.5, **keywords: Any
) -> tuple[Figure, Any]:
    """A figure that finds its own margins, and its axes as (rows, columns). `height` is one row's, in inches."""
    figure = PrintFigure(figsize=(width, height * rows + 0.7), dpi=DPI, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **keywords)
    for each in axes.flat:
        tidy(each)
    return figure, axes


def sheet(
    count: int, columns: int, width: float, height: float, margins: Margins, keys: Sequence[Key] = ()
) -> tuple[Figure, list[Any]]:
    """A figure of `count` panels, each `height` inches tall inside, under a legend of `keys`.

    Its margins are given, which draws in a third of the time that `panels` takes to find them.
    """
    key_columns = columns_for(len(keys), width, text_width(key.label for key in keys) + 0.4) if keys else 1
    header = margins.figure_top + (LINE_HEIGHT * math.ceil(len(keys) / key_columns) + 0.08) * bool(keys)
    cell_width = (width - margins.figure_left) / columns
    cell_height = margins.top + height + margins.bottom
    total = header + cell_height * math.ceil(count / columns) + margins.figure_bottom
    figure = PrintFigure(figsize=(width, total), dpi=DPI)
    figure.set_layout_engine("none")
    for index in range(count):
        row, column = divmod(index, columns)
        left = margins.figure_left + column * cell_width + margins.left
        bottom = total - header - (row + 1) * cell_height + margins.bottom
        inner_width = cell_width - margins.left - margins.right
        panel = figure.add_axes((left / width, bottom / total, inner_width / width, height / total))
        panel.yaxis.set_major_locator(MaxNLocator(5 if height > 1 else 3, steps=[1, 2, 2.5, 5, 10]))
        panel.xaxis.set_major_locator(MaxNLocator(max(round(inner_width / 0.6), 4), steps=[1, 2, 5, 10]))
        panel.ticklabel_format(scilimits=(-3, 5))
        tidy(panel)
    if keys:
        _add_legend(figure, keys, key_columns, 1 - margins.figure_top / total)
    return figure, figure.axes


def _add_legend(figure: Figure, keys: Sequence[Key], columns: int, top: float) -> None:
    handles = [
        Line2D([], [], color=key.colour, marker=key.marker, markersize=3.5, linestyle=key.line, fillstyle=key.fill)
        for key in keys
    ]
    figure.legend(
        handles,
        [plain(key.label) for key in keys],
        loc="upper center",
        bbox_to_anchor=(0.5, top),
        ncols=columns,
        fontsize=SMALL_TYPE,
        frameon=False,
        borderaxespad=0.1,
        columnspacing=1.2,
        handlelength=1.5,
        handletextpad=0.5,
        labelspacing=0.35,
    )


def tidy(panel: Any) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.spines[:].set_linewidth(0.6)
    panel.tick_params(labelsize=SMALL_TYPE, length=2.5, width=0.6, pad=2)
    for axis in (panel.xaxis, panel.yaxis):
        axis.label.set_fontsize(SMALL_TYPE)
        axis.offsetText.set_fontsize(SMALL_TYPE)
        axis.labelpad = 2.5


def label(panel: Any, title: str = "", x: str = "", y: str = "", shade: str = INK) -> None:
    # A title with a place of its own spares measuring the whole panel for one.
    panel.set_title(plain(title), fontsize=LARGE_TYPE, color=shade, y=1, pad=4)
    panel.set_xlabel(plain(x))
    panel.set_ylabel(plain(y))


def band(
    axes: Any, x: Any, middle: Any, lower: Any, upper: Any, shade: str, label: str | None = None, opacity: float = 0.2
) -> None:
    axes.fill_between(x, lower, upper, color=shade, alpha=opacity, linewidth=0)
    axes.plot(x, middle, color=shade, linewidth=1.0, label=label)


def offsets(count: int, span: float = 0.7) -> np.ndarray:
    """Where so many series stand beside one another around a tick."""
    return (np.arange(count) - (count - 1) / 2) * span / count


class Ticks(NamedTuple):
    """Text along an x axis, set so that it does not overlap."""

    places: list[int]
    labels: list[str]
    slanted: bool

    @classmethod
    def fitted(cls, labels: Sequence[str], room: float) -> "Ticks":
        """Upright if the words fit into `room` inches on a few lines, and otherwise slanted and thinned."""
        places = list(range(len(labels)))
        letters = max(int(room / len(labels) * CHARACTERS_PER_INCH), 1)
        stacked = [textwrap.fill(each, letters, break_long_words=False, break_on_hyphens=False) for each in labels]
        for lines in (list(labels), stacked):
            if text_width(lines) + 0.03 < room / len(labels):
                return cls(places, lines, slanted=False)
        every = math.ceil(len(labels) * LINE_HEIGHT / room)
        return cls(places[::every], [shortened(each) for each in labels[::every]], slanted=True)

    @property
    def extra_height(self) -> float:
        """Beyond that of one upright line, in inches."""
        if self.slanted:
            return text_width(self.labels) * math.sqrt(0.5)
        return 0.9 * LINE_HEIGHT * max(each.count("\n") for each in self.labels)

    def set_on(self, panel: Any) -> None:
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if self.slanted else {}
        panel.set_xticks(self.places, map(plain, self.labels), **slant)


def shortened(text: object, most: int = 20) -> str:
    """Cut in the middle, since long names often differ only at their ends."""
    text = str(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
