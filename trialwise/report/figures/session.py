"""One session: choices, rewards, the schedule, and what went on inside."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from trialwise.data import Trials
from trialwise.diagnostics import style
from trialwise.diagnostics.style import ACCENT, GREY, SMALL_TYPE, Key, Margins, Width, band, colour, plain
from trialwise.errors import unknown
from trialwise.models.given import as_list
from trialwise.models.trial.latents import AT_OUTCOME
from trialwise.results.fit import Fit

RESTATED_BY_BELIEF = ("mean", "precision", "expected_reward")
MOST_PANELS = 6  # of what is held before the outcome
MOST_POINTS = 4000
MOST_KEYS = 8
KEY_ROLES = ("subject", "session", "context")

type Groups = dict[str, list[tuple[str, str | None]]]


def plot_session(
    fit: Fit,
    subject: Any = None,
    session: Any = None,
    context: Any = None,
    latents: str | Sequence[str] | None = None,
    width: Width = "double",
) -> Figure:
    """One session's choices, rewards and schedule, over the smoothed latents with their 95% bands.

    A session of over 4,000 trials is shown by evenly spaced ones.

    Parameters
    ----------
    fit : Fit
    subject, session, context : optional
        As the table names them. By default the first.
    latents : str or list of str, optional
        Those to show, such as "value" or "prediction_error". By default up to seven.
    width : {"single", "double"} or float
        A journal's column of 89 mm, both at 183 mm, or millimetres.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tw.plot_session(fit, subject="m3", session=2).savefig("session.pdf")  # doctest: +SKIP
    """
    trials = fit.trials
    session_rows = _rows(trials, subject, session, context)
    every = math.ceil(len(session_rows) / MOST_POINTS)
    rows = session_rows[::every]
    x = np.arange(1, len(session_rows) + 1, every)
    table = fit.latents().iloc[rows]
    has_choice = "choice" in fit.tree["observed_data"]
    arms = trials.arms if has_choice else tuple((fit.model.options["labels"] or {}).get("stimulus", ()))
    groups = _chosen(_groups(table.columns[trials.keys().shape[1] :], arms), as_list(latents), table)
    schedule = trials.schedule()
    inches = style.inches(width, len(groups))
    keys = [f"{role} {trials.column(role).iloc[rows[0]]}" for role in KEY_ROLES if role in trials.roles]
    title = ", ".join([f"{fit.model.name} on {trials.source}", *keys]) + " (not converged)" * (not fit.converged)
    title = textwrap.fill(title, int(inches * style.CHARACTERS_PER_INCH))
    tick_width = max(style.text_width(style.shortened(arm, 12) for arm in trials.arms), 0.33)
    margins = Margins(
        left=tick_width + 0.4,
        right=0.15 if has_choice else 0.55,
        top=0.13,
        bottom=0.03,
        figure_top=0.08 + 0.14 * len(title.splitlines()),
        figure_bottom=0.33,
    )
    legend = [Key(arm, colour(index)) for index, arm in enumerate(arms) if 1 < len(arms) <= MOST_KEYS]
    figure, axes = style.sheet(1 + (schedule is not None) + len(groups), 1, inches, 0.72, margins, legend)
    figure.suptitle(plain(title), fontsize=style.LARGE_TYPE, y=1 - 0.05 / figure.get_figheight())
    free = iter(axes)
    if has_choice:
        _choices(next(free), trials, rows, x, table)
    else:
        _reports(next(free), fit, rows, x)
    if schedule is not None:
        _schedule(next(free), x, schedule[rows])
    for panel, (group, members) in zip(free, groups.items(), strict=True):
        _latent(panel, group, members, x, table, arms)
        if group == "signal_prediction":
            _signal(panel, fit, rows, x)
    inner_width = inches - margins.left - margins.right
    for panel in axes:
        panel.set_xlim(0, len(session_rows) + 1)
        panel.yaxis.set_label_coords(-(tick_width + 0.1) / inner_width, 0.5)
    for panel in axes[:-1]:
        panel.set_xticks([])
    axes[-1].set_xlabel("trial")
    return figure


def _chosen(groups: Groups, names: list[str], latents: pd.DataFrame) -> Groups:
    for name in set(names) - groups.keys():
        raise unknown("latent", name, groups)
    # The top panel has the choice's probability, and most latents at the outcome restate the values.
    left_out = ("choice_probability", "signal_log_likelihood", *AT_OUTCOME, *RESTATED_BY_BELIEF * ("belief" in groups))
    usual = [name for name in groups if name not in left_out][:MOST_PANELS]
    at_outcome = ["prediction_error", *["learning_rate"] * (len(usual) < MOST_PANELS - 1)]
    usual += [name for name in at_outcome if f"{name}_mean" in latents and latents[f"{name}_mean"].std() > 1e-9]
    return {name: groups[name] for name in names or usual}


def _schedule(panel: Any, x: np.ndarray, schedule: np.ndarray) -> None:
    for index, chances in enumerate(schedule.T):
        panel.step(x, chances, where="mid", color=colour(index), linewidth=1.0)
    panel.set_ylabel("reward\nschedule")
    panel.set_ylim(-0.05, 1.05)


def _groups(columns: pd.Index, arms: tuple[str, ...]) -> Groups:
    """The latents that share a panel, such as value_left and value_right, each with its arm."""
    groups: Groups = {}
    for column in columns:
        if column.endswith("_mean") and not column.endswith("_filtered_mean"):
            name = column.removesuffix("_mean")
            arm = max((each for each in arms if name.endswith(f"_{each}")), key=len, default=None)
            groups.setdefault(name.removesuffix(f"_{arm}"), []).append((name, arm))
    return groups


def _rows(trials: Trials, subject: Any, session: Any, context: Any) -> np.ndarray:
    sequences = trials.sequences()
    wanted = np.ones(len(sequences), bool)
    for role, value in (("subject", subject), ("session", session), ("context", context)):
        if value is not None:
            labels = trials.column(role).iloc[sequences.first_rows].astype(str).to_numpy()
            if not (wanted & (labels == str(value))).any():
                raise unknown(role, value, dict.fromkeys(labels[wanted]))
            wanted &= labels == str(value)
    first = int(wanted.argmax())
    return sequences.rows[sequences.starts[first] : sequences.starts[first + 1]]


def _choices(panel: Any, trials: Trials, rows: np.ndarray, x: np.ndarray, latents: pd.DataFrame) -> None:
    choice, reward = trials.choice[rows], trials.reward[rows]
    known = trials.reward[~np.isnan(trials.reward)]
    size = np.nan_to_num((reward - known.min()) / (np.ptp(known) or 1)) if len(known) else np.zeros(len(rows))
    for arm in range(len(trials.arms)):
        own = choice == arm
        half = 0.05 + 0.15 * size[own]
        panel.vlines(
            x[own],
            arm - half,
            arm + half,
            color=colour(arm),
            linewidth=float(np.clip(35 * panel.figure.get_figwidth() / len(x), 0.3, 2.5)),
        )
    panel.plot(x[choice < 0], np.full((choice < 0).sum(), -0.3), "x", color=GREY, markersize=3)
    if len(trials.arms) == 2 and (name := f"choice_probability_{trials.arms[1]}_filtered_mean") in latents:
        panel.plot(x, latents[name], color=GREY, linewidth=0.7)
    panel.set_yticks(range(len(trials.arms)), [plain(style.shortened(arm, 12)) for arm in trials.arms])
    panel.set_ylabel("choice")
    notes = ["long ticks: rewarded"] * bool(len(known))
    notes += [f"grey: the model's P({style.shortened(trials.arms[-1], 12)})"] * (len(trials.arms) == 2)
    _note(panel, "; ".join(notes))


def _note(panel: Any, text: str) -> None:
    panel.text(1, 1, plain(text), transform=panel.transAxes, ha="right", va="bottom", size=SMALL_TYPE, color=GREY)


def _reports(panel: Any, fit: Fit, rows: np.ndarray, x: np.ndarray) -> None:
    """What was measured where nothing is chosen, and behind it the outcomes."""
    measured = fit.tree["observed_data"]["observed"].reindex(row=rows)
    panel.plot(x, measured[:, 0], ".", color=ACCENT, markersize=4)
    panel.set_ylabel("report")
    outcomes = fit.trials.reward[rows]
    if not np.isnan(outcomes).all():
        behind = panel.twinx()
        style.tidy(behind)
        behind.plot(x, outcomes, "_", color=GREY, markersize=3)
        behind.set_ylabel("outcome", color=GREY)


def _signal(panel: Any, fit: Fit, rows: np.ndarray, x: np.ndarray) -> None:
    (measured,) = fit.tree["observed_data"].data_vars.values()  # the signal is its last column
    panel.plot(x, measured.reindex(row=rows)[:, -1], "o", color=GREY, markersize=1.2, zorder=0)
    _note(panel, "grey: the measured signal")


def _latent(panel: Any, group: str, members: list, x: np.ndarray, latents: pd.DataFrame, arms: tuple[str, ...]) -> None:
    for name, arm in members:
        mean, lower, upper = (latents[f"{name}_{part}"] for part in ("mean", "lower", "upper"))
        shade = ACCENT if arm is None else colour(arms.index(arm))
        if group in AT_OUTCOME:  # each stands alone, and a miss has none
            panel.vlines(x, lower, upper, color=shade, alpha=0.3, linewidth=0.6)
            panel.plot(x, mean, "o", color=shade, markersize=1.2)
            continue
        band(panel, x, mean, lower, upper, shade)
        if arm is None and not mean.equals(latents[f"{name}_filtered_mean"]):
            panel.plot(x, latents[f"{name}_filtered_mean"], color=shade, linewidth=0.7, linestyle=":")
            _note(panel, "dotted: from the trials so far")
    if group == "confidence":
        # A log axis with plain numbers: typesetting its powers would take longer than the rest of the panel.
        panel.set_yscale("log")
        panel.yaxis.set_major_locator(LogLocator(numticks=4))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
    if group in ("info_weight", "curiosity", "prediction_error"):
        panel.axhline(0, color=GREY, linewidth=0.6)
    panel.set_ylabel(plain(textwrap.fill(group.replace("_", " "), 12, break_long_words=False)))
