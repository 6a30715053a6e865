"""One session: choices, rewards, the schedule, and what went on inside."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from trialwise.data import Trials
from trialwise.diagnostics.style import ACCENT, GREY, band, colour, panels, plain
from trialwise.errors import unknown
from trialwise.results.fit import Fit

RESTATED_BY_BELIEF = ("mean", "precision")
MOST_PANELS = 8
MOST_POINTS = 4000


def plot_session(fit: Fit, subject: Any = None, session: Any = None, context: Any = None) -> Figure:
    """One session's choices, rewards and schedule, over the smoothed latents with their 95% bands.

    A session of over 4,000 trials is shown by evenly spaced ones.

    Parameters
    ----------
    fit : Fit
    subject, session, context : optional
        As the table names them. By default the first.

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
    latents = fit.latents().iloc[rows]
    has_choice = "choice" in fit.tree["observed_data"]
    arms = trials.arms if has_choice else tuple((fit.model.options["labels"] or {}).get("stimulus", ()))
    groups = _groups(latents.columns[trials.keys().shape[1] :], arms)
    left_out = ["choice_probability"]  # it is in the top panel
    if "belief" in groups:
        left_out += RESTATED_BY_BELIEF
    shown = [name for name in groups if name not in left_out][:MOST_PANELS]
    schedule = trials.schedule()
    figure, axes = panels(1 + (schedule is not None) + len(shown), height=1.25, sharex=True)
    free = iter(axes[:, 0])
    if has_choice:
        _choices(next(free), trials, rows, x, latents)
    else:
        _reports(next(free), fit, rows, x)
    if schedule is not None:
        panel = next(free)
        for index, chances in enumerate(schedule[rows].T):
            panel.step(x, chances, where="mid", color=colour(index), linewidth=1.2)
        panel.set_ylabel("reward\nschedule", fontsize=9)
        panel.set_ylim(-0.05, 1.05)
    for panel, group in zip(free, shown, strict=False):
        _latent(panel, group, groups[group], x, latents, arms)
    if not has_choice and len(arms) > 1:
        lines = [Line2D([], [], color=colour(index)) for index in range(len(arms))]
        figure.legend(
            lines, [plain(arm) for arm in arms], loc="outside lower right", ncols=8, fontsize=8, frameon=False
        )
    axes[-1, 0].set_xlabel("trial")
    keys = [
        f"{role} {trials.column(role).iloc[rows[0]]}"
        for role in ("subject", "session", "context")
        if role in trials.roles
    ]
    verdict = "" if fit.converged else " (not converged)"
    figure.suptitle(plain(", ".join([f"{fit.model.name} on {trials.source}", *keys]) + verdict), fontsize=11)
    figure.align_ylabels()
    return figure


def _groups(columns: pd.Index, arms: tuple[str, ...]) -> dict[str, list[tuple[str, str | None]]]:
    """The latents that share a panel, such as value_left and value_right, each with its arm."""
    groups: dict[str, list[tuple[str, str | None]]] = {}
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
        panel.vlines(x[own], arm - half, arm + half, color=colour(arm), linewidth=float(np.clip(300 / len(x), 0.4, 3)))
    panel.plot(x[choice < 0], np.full((choice < 0).sum(), -0.3), "x", color=GREY, markersize=3)
    if len(trials.arms) == 2 and (name := f"choice_probability_{trials.arms[1]}_filtered_mean") in latents:
        panel.plot(x, latents[name], color=GREY, linewidth=0.7)
    panel.set_yticks(range(len(trials.arms)), [plain(arm) for arm in trials.arms])
    panel.set_ylabel("choice", fontsize=9)
    note = "; grey: the model's probability of the upper arm" if len(trials.arms) == 2 else ""
    panel.set_title(f"long ticks: rewarded{note}", fontsize=8, loc="right", color=GREY)


def _reports(panel: Any, fit: Fit, rows: np.ndarray, x: np.ndarray) -> None:
    """What was measured where nothing is chosen, and behind it the outcomes."""
    measured = fit.tree["observed_data"]["observed"].reindex(row=rows)
    panel.plot(x, measured[:, 0], ".", color=ACCENT, markersize=4)
    panel.set_ylabel("report", fontsize=9)
    outcomes = fit.trials.reward[rows]
    if not np.isnan(outcomes).all():
        behind = panel.twinx()
        behind.plot(x, outcomes, "_", color=GREY, markersize=3)
        behind.set_ylabel("outcome", fontsize=9, color=GREY)


def _latent(panel: Any, group: str, members: list, x: np.ndarray, latents: pd.DataFrame, arms: tuple[str, ...]) -> None:
    for name, arm in members:
        mean, lower, upper = (latents[f"{name}_{part}"] for part in ("mean", "lower", "upper"))
        shade = ACCENT if arm is None else colour(arms.index(arm))
        band(panel, x, mean, lower, upper, shade, "smoothed")
        if arm is None and not mean.equals(latents[f"{name}_filtered_mean"]):
            panel.plot(x, latents[f"{name}_filtered_mean"], color=shade, linewidth=0.7, linestyle=":", label="filtered")
            panel.legend(fontsize=7, frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.92))
    if group == "confidence":
        panel.set_yscale("log")
    if group in ("info_weight", "curiosity"):
        panel.axhline(0, color=GREY, linewidth=0.6)
    panel.set_ylabel(plain(group).replace("_", "\n" if len(group) > 12 else " "), fontsize=9)
