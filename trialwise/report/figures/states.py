"""Pictures of a fitted Markov chain, hidden Markov model or linear dynamical system."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.ticker import MaxNLocator

from trialwise.diagnostics.style import (
    GREY,
    INK,
    LARGE_TYPE,
    SINGLE_COLUMN,
    SMALL_TYPE,
    band,
    colour,
    panels,
    plain,
    tidy,
)
from trialwise.errors import InputError
from trialwise.models.protocols import HasDiscreteStates, HasStates, LacksCode
from trialwise.results.fit import Fit

MOST_NODES = 10
MOST_PANELS = 4
MOST_STEPS = 1500
FAINTEST = 0.005  # a less likely move gets no arrow; a tenth of this, where the state is seldom left at all


def _transition(fit: Fit) -> tuple[np.ndarray, list[str], list[str]]:
    """The summary's matrix, with the labels of its rows and columns."""
    if not isinstance(fit.model, HasDiscreteStates):
        raise InputError(f"{fit.model.name} has no discrete states to draw. Fit hmm or markov.")
    spec = fit.model.specs["transition"]
    summary = fit.summary().set_index("parameter")["mean"]
    entries = [summary.get(spec.entry(index), spec.template[index]) for index in np.ndindex(spec.shape)]
    before, after = ([plain(label) for label in labels] for labels in spec.axes.values())
    return np.nan_to_num(entries).reshape(spec.shape), before, after


def _rows(fit: Fit, sequence: int, start: int, steps: int) -> tuple[np.ndarray, np.ndarray, str]:
    """Some rows of one sequence, their step numbers, and a title."""
    trials, sequences = fit.trials, fit.trials.sequences()
    if not 0 <= sequence < len(sequences):
        raise InputError(f"sequence must be from 0 to {len(sequences) - 1}, not {sequence}.")
    rows = sequences.rows[sequences.starts[sequence] : sequences.starts[sequence + 1]][max(start, 0) :][: max(steps, 0)]
    if not len(rows):
        raise InputError(
            f"sequence {sequence} has {sequences.lengths[sequence]} steps. Choose start and steps within it."
        )
    roles = [role for role in ("subject", "session", "context") if role in trials.roles]
    title = ", ".join(f"{role} {plain(trials.column(role).iloc[rows[0]])}" for role in roles)
    return rows, max(start, 0) + 1 + np.arange(len(rows)), title


def _probabilities(fit: Fit, rows: np.ndarray) -> np.ndarray:
    assert isinstance(fit.model, HasStates)
    _, labels = fit.model.specs["transition"].axes.values()
    return fit.latents().iloc[rows][[f"state_{label}_mean" for label in labels]].to_numpy()


def _draw_diagram(axes: Any, matrix: np.ndarray, before: list[str], after: list[str]) -> None:
    count, choices = matrix.shape
    if count > MOST_NODES or count < choices:
        _draw_matrix(axes, matrix, before, after)
        return
    # Clockwise around a circle; an odd number has its second node at the top.
    turn = 0.5 - 2 / count if count % 2 else 0.0
    angles = np.pi * (1 - 2 * np.arange(count) / count - turn)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    radius = min(0.22, 1.6 / count)
    loop_labels = places * (1 + 2.8 * radius)
    for source, place in enumerate(places):
        shade = colour(source)
        axes.add_patch(Circle(place, radius, color=shade, alpha=0.35, linewidth=0))
        font_size = np.clip(60 / len(before[source]), SMALL_TYPE - 1, LARGE_TYPE)
        axes.text(*place, before[source], ha="center", va="center", fontsize=font_size)
        faintest = FAINTEST / 10 if matrix[source].max() > 0.95 else FAINTEST
        for choice in np.flatnonzero(matrix[source] >= faintest):
            target = (source * choices + choice) % count  # in a chain of higher order, a node is a history
            if target == source:
                sides = angles[source] + np.array([0.5, -0.5])
                ends = place + radius * np.column_stack([np.cos(sides), np.sin(sides)])
                arrow = Arrow(ends[0], ends[1], bend=-2.2, label=loop_labels[source])
            else:
                arrow = _arrow_between(place, places[target], radius)
            _draw_arrow(axes, arrow, matrix[source, choice], shade)
    left, bottom = loop_labels.min(axis=0) - 1.1 * radius
    right, top = loop_labels.max(axis=0) + 1.1 * radius
    axes.set(xlim=(min(left, -1), max(right, 1)), ylim=(min(bottom, -0.5), max(top, 0.5)), aspect="equal")
    axes.axis("off")


def _draw_matrix(axes: Any, matrix: np.ndarray, before: list[str], after: list[str]) -> None:
    image = axes.imshow(matrix, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest")
    for axis, labels in ((axes.xaxis, after), (axes.yaxis, before)):
        _set_ticks(axis, labels, most=20)
    axes.set(xlabel="to", ylabel="from")
    tidy(axes.figure.colorbar(image, label="probability", shrink=0.7).ax)


def _set_ticks(axis: Any, labels: list[str], most: int) -> None:
    every = math.ceil(len(labels) / most)
    axis.set_ticks(range(0, len(labels), every), labels[::every])


class Arrow(NamedTuple):
    tail: np.ndarray
    head: np.ndarray
    bend: float
    label: np.ndarray  # where its probability is written


def _arrow_between(source: np.ndarray, target: np.ndarray, radius: float) -> Arrow:
    """From rim to rim, a little to one side, so that the arrow back has room."""
    along = (target - source) / np.linalg.norm(target - source)
    aside = np.array([along[1], -along[0]])
    tail = source + radius * (0.94 * along + 0.34 * aside)
    head = target - radius * (0.94 * along - 0.34 * aside)
    return Arrow(tail, head, bend=0.12, label=0.75 * tail + 0.25 * head + 0.045 * np.linalg.norm(head - tail) * aside)


def _draw_arrow(axes: Any, arrow: Arrow, chance: float, shade: str) -> None:
    style: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 11, "linewidth": 0.7 + 2 * chance, "color": shade}
    axes.add_patch(
        FancyArrowPatch(tuple(arrow.tail), tuple(arrow.head), connectionstyle=f"arc3,rad={arrow.bend}", **style)
    )
    digits = 2 if 0.1 <= chance <= 0.99 else 3
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    axes.text(*arrow.label, f"{chance:.{digits}f}", ha="center", va="center", fontsize=SMALL_TYPE, bbox=box)


def _draw_trellis(axes: Any, fit: Fit, rows: np.ndarray, x: np.ndarray) -> None:
    matrix, _, labels = _transition(fit)
    chances, states = _probabilities(fit, rows), np.arange(len(labels))
    if len(matrix) == len(labels) <= MOST_NODES:
        moves = np.argwhere(matrix > 0)
        lines = [[(t, j), (t + 1, k)] for t in x[:-1] for j, k in moves]
        axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.4, alpha=0.4, zorder=0))
    axes.plot(x, fit.viterbi()[rows], color=INK, linewidth=1.8, zorder=1)
    for k in range(len(labels)):
        axes.scatter(x, np.full(len(x), k), 5 + 75 * chances[:, k], colour(k), linewidths=0, zorder=2)
    axes.set_yticks(states, labels)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="step", ylabel="state", ylim=(-0.4, len(labels) - 0.6))
    axes.set_title("Viterbi path; a node's area is its probability", fontsize=LARGE_TYPE)


def _draw_states(every: Any, fit: Fit, rows: np.ndarray, x: np.ndarray) -> None:
    """One panel for each observed column, then the states."""
    model: Any = fit.model
    names = model.observed_columns()[:MOST_PANELS]
    continuous = not isinstance(fit.model, HasDiscreteStates)
    values = model.observed(fit.trials).reshape(len(fit.trials), -1)[rows]
    shades = GREY if continuous else [colour(k) for k in fit.viterbi()[rows]]
    for axes, name, column in zip(every, names, values.T, strict=False):
        if levels := model.observed_levels().get(name):
            _set_ticks(axes.yaxis, [plain(each) for each in levels], most=8)
            axes.set_ylim(-0.5, len(levels) - 0.5)
        else:
            axes.plot(x, column, color=GREY, linewidth=0.5, zorder=0)
        axes.scatter(x, column, 9, shades, linewidths=0)
        axes.set_ylabel(plain(name))
    if continuous:
        latents = fit.latents().iloc[rows]
        for k, axes in enumerate(every[len(names) :]):
            mean, lower, upper = (latents[f"state_{k}_{part}"] for part in ("mean", "lower", "upper"))
            band(axes, x, mean, lower, upper, colour(k))
            axes.set_ylabel(f"state {k}\n(95% band)")
    else:
        chances, labels = _probabilities(fit, rows), _transition(fit)[2]
        edges, stacked = np.append(x - 0.5, x[-1] + 0.5), np.vstack([chances, chances[-1:]]).T
        every[-1].stackplot(
            edges, stacked, colors=list(map(colour, range(len(labels)))), step="post", alpha=0.75, linewidth=0
        )
        every[-1].set(ylim=(0, 1))
        every[-1].set_ylabel("probability")
        if len(labels) <= MOST_NODES:
            every[-1].legend(
                labels,
                title="state",
                title_fontsize=SMALL_TYPE,
                loc="center left",
                bbox_to_anchor=(1, 0.5),
                frameon=False,
                fontsize=SMALL_TYPE,
            )
    for axes in every:
        axes.set_xlim(x[0] - 0.5, x[-1] + 0.5)
        axes.tick_params(labelbottom=axes is every[-1])
    every[-1].set_xlabel("step")


def _panel_count(fit: Fit) -> int:
    model = fit.model
    if isinstance(model, LacksCode):
        model.refuse()
    if not isinstance(model, HasStates):
        raise InputError(f"{model.name} has no states to draw. Fit hmm, markov or lds.")
    columns = min(len(fit.model.observed_columns()), MOST_PANELS)
    if isinstance(model, HasDiscreteStates):
        return columns + 1
    return columns + min(model.specs["transition"].shape[0], MOST_PANELS)


def plot_diagram(fit: Fit) -> Figure:
    """The states and the probabilities of moving between them. Many states are drawn as a matrix."""
    figure, axes = panels(1, width=SINGLE_COLUMN, height=2.6)
    _draw_diagram(axes[0, 0], *_transition(fit))
    return figure


def plot_trellis(fit: Fit, sequence: int = 0, start: int = 0, steps: int = 40) -> Figure:
    """Every state on each step, the moves allowed between them, and the Viterbi path."""
    rows, x, title = _rows(fit, sequence, start, steps)
    figure, axes = panels(1, height=1.2 + 0.3 * min(len(_transition(fit)[2]), 20))
    _draw_trellis(axes[0, 0], fit, rows, x)
    figure.suptitle(title, fontsize=LARGE_TYPE)
    return figure


def plot_states(fit: Fit, sequence: int = 0, start: int = 0, steps: int = MOST_STEPS) -> Figure:
    """The data, coloured by the Viterbi path, over each state's probability; or over a smoothed state and its band."""
    rows, x, title = _rows(fit, sequence, start, steps)
    figure, axes = panels(_panel_count(fit))
    _draw_states(axes[:, 0], fit, rows, x)
    figure.suptitle(title, fontsize=LARGE_TYPE)
    return figure


def plot_fit(fit: Fit, sequence: int = 0) -> Figure:
    """All the pictures that suit the model, for one sequence."""
    count = _panel_count(fit)
    if not isinstance(fit.model, HasDiscreteStates):
        return plot_states(fit, sequence)
    rows, x, title = _rows(fit, sequence, 0, MOST_STEPS)
    figure, axes = panels(count + 1, height=1.1 + 1.8 / (count + 1), height_ratios=[1] * count + [3.2])
    _draw_states(axes[:-1, 0], fit, rows, x)
    below = axes[-1, 0].get_subplotspec().subgridspec(1, 2, width_ratios=[1, 1])
    axes[-1, 0].remove()
    _draw_diagram(figure.add_subplot(below[0]), *_transition(fit))
    trellis = figure.add_subplot(below[1])
    tidy(trellis)
    _draw_trellis(trellis, fit, rows[:20], x[:20])
    figure.suptitle(title, fontsize=LARGE_TYPE)
    return figure
