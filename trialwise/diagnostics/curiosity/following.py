"""What curiosity follows: its cross-correlation with the information that the arms promise."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.signal import savgol_filter

from trialwise.diagnostics.curiosity.decoding import MOST_RUNS, against_simulated, decoder
from trialwise.errors import InputError, whole_number
from trialwise.models import tasks
from trialwise.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIRST_TRIAL = 50
DERIVATIVE_WINDOW = 7  # trials
FEWEST_PAIRS = 20
SERIES = ("curiosity", "rate of change")


@dataclass(frozen=True)
class Following:
    table: pd.DataFrame  # series, lag, r, null_lower, null_upper; at a positive lag, information comes first

    def __repr__(self) -> str:
        return self.table[self.table["lag"] == 0].to_string(index=False, float_format="{:.2f}".format)

    def plot(self) -> "Figure":
        from trialwise.diagnostics.style import ACCENT, GREY, LARGE_TYPE, SMALL_TYPE, panels

        figure, (axes,) = panels(1, 2, height=2.4, sharey=True)
        for panel, (series, own) in zip(axes, self.table.groupby("series"), strict=True):
            panel.fill_between(own["lag"], own["null_lower"], own["null_upper"], color=GREY, alpha=0.3, linewidth=0)
            panel.plot(own["lag"], own["r"], color=ACCENT)
            panel.axhline(0, color=GREY, linewidth=0.6)
            panel.set_title("curiosity" if series == SERIES[0] else "curiosity's rate of change", fontsize=LARGE_TYPE)
            panel.set_xlabel("lag in trials (positive: information leads)")
        axes[0].set_ylabel("r with expected information")
        axes[0].legend(["95% of null agents", "observed"], frameon=False, fontsize=SMALL_TYPE)
        return figure


def what_curiosity_follows(
    fit: Fit,
    lags: int = 40,
    runs: int = 500,
    seed: int | None = None,
    task: tasks.Task | None = None,
    progress: bool | None = None,
) -> Following:
    """Correlate curiosity, and its rate of change, with the information that the arms promise.

    Correlations start at trial 50 of each session, and are averaged over sessions. The decoded path is itself a
    function of the information, so the band comes from posterior agents whose curiosity drifts with no regard to
    information, decoded in the same way.

    Parameters
    ----------
    fit : Fit
        Of a ReCU model whose curiosity drifts, with the softmax response.
    lags : int
        In trials, either way. At a positive lag, information comes first.
    runs, seed : int
        How many agents are simulated for the band, and their seed.
    task : Task, optional
        What they play, where the table has no schedule.
    progress : bool, optional
        Whether to show a bar.

    Returns
    -------
    Following
        With `table` (series, lag, r, null_lower, null_upper) and `plot()`.

    Examples
    --------
    >>> tw.what_curiosity_follows(tw.fit("recu", "rat.csv")).plot()  # doctest: +SKIP
    """
    whole_number("runs", runs, 1, MOST_RUNS)
    whole_number("lags", lags, 0)
    model = decoder(fit, "this analysis")
    task = model.task_on(fit.trials, task)
    player = model.player(fit.trials)
    if not any(walk.parameter == "info_weight" for walk in player.walks):
        raise InputError(f"curiosity is constant under {model.name}, so it follows nothing. Fit recu or recu-2023.")
    sessions = [rows for rows in player.sequences if len(rows) >= FIRST_TRIAL + lags + FEWEST_PAIRS]
    if not sessions:
        raise InputError(f"this needs a session of {FIRST_TRIAL + lags + FEWEST_PAIRS} trials. Use fewer lags.")
    statistic = functools.partial(_correlations, sessions, lags)
    shown = progress is not False
    observed, null = against_simulated(model, fit, task, statistic, runs, np.random.default_rng(seed), shown)
    lower, upper = np.nanquantile(null, [0.025, 0.975], axis=0).reshape(2, -1)
    index = pd.MultiIndex.from_product([SERIES, range(-lags, lags + 1)], names=["series", "lag"])
    table = pd.DataFrame({"r": observed.ravel(), "null_lower": lower, "null_upper": upper}, index)
    return Following(table.reset_index())


def _correlations(sessions: list[np.ndarray], lags: int, curiosity: np.ndarray, information: np.ndarray) -> np.ndarray:
    """(agents, series, lags)."""
    total = np.zeros((curiosity.shape[1], len(SERIES), 2 * lags + 1))
    for rows in sessions:
        rate_of_change = savgol_filter(curiosity[rows], DERIVATIVE_WINDOW, 1, deriv=1, axis=0)
        leader = information[rows[FIRST_TRIAL - 1 :]]
        followers = np.stack([curiosity[rows], rate_of_change])[:, FIRST_TRIAL - 1 :]
        for lag in range(-lags, lags + 1):
            pairs = len(leader) - abs(lag)
            x = leader[max(-lag, 0) :][:pairs]
            y = followers[:, max(lag, 0) :][:, :pairs]
            x = x - x.mean(axis=0)
            y = y - y.mean(axis=1, keepdims=True)
            norms = np.sqrt((x * x).sum(axis=0) * (y * y).sum(axis=1) + 1e-300)
            total[:, :, lag + lags] += ((x * y).sum(axis=1) / norms).T
    return total / len(sessions)
