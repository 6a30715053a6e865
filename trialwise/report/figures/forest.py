"""Each subject's estimates beside the population's, and how far pooling moved them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.data import Trials
from trialwise.diagnostics import style
from trialwise.diagnostics.checks.splits import By, Split
from trialwise.diagnostics.style import ACCENT, GREY, INK, Key, Margins, Width, plain
from trialwise.errors import ConvergenceWarning, InputError
from trialwise.inference.fitting import fit as fit_model
from trialwise.report.conditions import factors, is_between_subjects
from trialwise.results.fit import Fit

MOST_SUBJECTS, MOST_PANELS = 60, 16
ROW_HEIGHT = 0.11  # inches


def plot_forest(fit: Fit, shrinkage: bool = True, by: By = None, width: Width = None) -> Figure:
    """Each subject's means and 95% intervals beside the population's. A cohort is shown by at most 60 subjects.

    Parameters
    ----------
    fit : Fit
    shrinkage : bool
        Also show each subject's own maximum likelihood, if the model has one.
    by : str or list of str, optional
        Columns that give each subject's group, by which subjects are sorted and coloured. By default the model's own.
    width : {"single", "double"} or float, optional
        A journal's column of 89 mm, both at 183 mm, or millimetres. By default what suits the number of panels.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tw.plot_forest(fit, by="genotype").savefig("subjects.pdf")  # doctest: +SKIP
    """
    estimates, summary = fit.estimates("subject"), fit.summary().set_index("parameter")
    group, labels = _groups(fit.trials, factors(fit, between_subjects=True) if by is None else by)
    picked = np.unique(np.linspace(0, len(estimates) - 1, MOST_SUBJECTS).round().astype(int))
    shown = np.argsort(group, kind="stable")[picked]
    names = [name for name in summary.index if name in estimates and estimates[name].notna().any()][:MOST_PANELS]
    inches = style.inches(width, len(names))
    band, centre_label = ["lower", "upper"], "population"
    if "median" in summary:
        band, centre_label = ["lower_quartile", "upper_quartile"], "median and quartiles"
    alone = _fitted_alone(fit, shown) if shrinkage and fit.info["per"] is None else pd.DataFrame()
    estimates = estimates.iloc[shown]
    y = np.arange(len(shown))

    palette = style.colours(len(labels))
    keys = [Key(label or "subject", shade, "o") for label, shade in zip(labels, palette, strict=True)]
    keys += [Key(centre_label, ACCENT)] + [Key("subject fitted alone", INK, "o", "", "none")] * bool(len(alone))
    subjects = [style.shortened(each, 30) for each in estimates.iloc[:, 0]]
    margins = Margins(left=0.1, right=0.12, bottom=0.32, figure_left=style.text_width(subjects) + 0.05)
    narrowest = max(1.2, style.text_width(names, style.LARGE_TYPE) + 0.1)
    columns = style.columns_for(len(names), inches - margins.figure_left, narrowest)
    figure, axes = style.sheet(len(names), columns, inches, 0.2 + ROW_HEIGHT * len(y), margins, keys)
    for index, (panel, name) in enumerate(zip(axes, names, strict=True)):
        lower, upper = (estimates.get(f"{name}_{part}", estimates[name]) for part in ("lower", "upper"))
        centre = summary.loc[name, "mean"]
        panel.axvspan(*summary.loc[name, band].astype(float).fillna(centre), color=ACCENT, alpha=0.12, linewidth=0)
        panel.axvline(centre, color=ACCENT, linewidth=0.8)
        panel.hlines(y, lower, upper, color=[palette[each] for each in group[shown]], linewidth=1.0)
        for code, shade in enumerate(palette):
            own = group[shown] == code
            panel.plot(estimates[name][own], y[own], "o", color=shade, markersize=2.8)
        if name in alone:
            _draw_alone(panel, alone[name], estimates[name], lower.min(), upper.max())
        panel.set_yticks(*((y, map(plain, subjects)) if index % columns == 0 else ([],)))
        panel.set_ylim(len(y) - 0.3, -0.7)
        style.label(panel, name)
    return figure


def _groups(trials: Trials, by: By) -> tuple[np.ndarray, list[str]]:
    """Each subject's group, and the groups' labels."""
    split = Split.of(trials, by)
    for name in split.columns:
        if not is_between_subjects(trials, name):
            raise InputError(f"by: {name} changes within a subject, so it is no group. Show it with tw.plot_effect.")
    group = pd.Series(split.codes).groupby(trials.subject).max().to_numpy()
    if (group < 0).any():
        return np.where(group < 0, len(split.labels), group), [*split.labels, "no group"]
    return group, split.labels


def _fitted_alone(fit: Fit, subjects: np.ndarray) -> pd.DataFrame:
    """One row for each of these subjects; or none, where the model has no maximum likelihood."""
    model = fit.model.without_terms()
    some = fit.trials.select(np.isin(fit.trials.subject, subjects))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        try:
            estimates = fit_model(model, some, "mle", seed=0, progress=False, starts=2).estimates()
        except InputError:
            return pd.DataFrame()
    return estimates.set_axis(np.sort(subjects)).loc[subjects]


def _draw_alone(panel: Any, alone: pd.Series, pooled: pd.Series, lowest: float, highest: float) -> None:
    # A lone maximum can be absurdly far out; it is then drawn at the edge.
    reach = 0.6 * (highest - lowest)
    x, y = alone.clip(lowest - reach, highest + reach), np.arange(len(alone))
    panel.hlines(y, x, pooled, color=GREY, linewidth=0.5, linestyle=":", zorder=0)
    panel.plot(x, y, "o", color=INK, fillstyle="none", markersize=3, markeredgewidth=0.5)
