"""Each subject's estimates beside the population's, and how far pooling moved them."""

import warnings

import numpy as np
from matplotlib.figure import Figure

from trialwise.diagnostics.style import ACCENT, GREY, colour, panels, plain
from trialwise.errors import InputError
from trialwise.inference.fitting import ConvergenceWarning
from trialwise.inference.fitting import fit as fit_model
from trialwise.results.fit import Fit

MOST_SUBJECTS, COLUMNS, MOST_PANELS = 60, 4, 16


def plot_forest(fit: Fit, shrinkage: bool = True) -> Figure:
    """Each subject's means and 95% intervals beside the population's. A cohort is shown by at most 60 subjects.

    Parameters
    ----------
    fit : Fit
    shrinkage : bool
        Also show each subject's own maximum likelihood, if the model has one.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tw.plot_forest(fit).savefig("subjects.pdf")  # doctest: +SKIP
    """
    estimates, summary = fit.estimates("subject"), fit.summary().set_index("parameter")
    shown = np.unique(np.linspace(0, len(estimates) - 1, MOST_SUBJECTS).round().astype(int))
    names = [name for name in summary.index if name in estimates and estimates[name].notna().any()][:MOST_PANELS]
    band, label = ["lower", "upper"], "population"
    if "median" in summary:
        band, label = ["lower_quartile", "upper_quartile"], "median and quartiles"
    alone = None
    if shrinkage and fit.info["per"] is None:
        model = fit.model.without_terms()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            try:
                some = fit.trials.select(np.isin(fit.trials.subject, shown))
                alone = fit_model(model, some, "mle", seed=0, progress=False, starts=2).estimates()
            except InputError:
                alone = None
    estimates, y, columns = estimates.iloc[shown], np.arange(len(shown)), min(len(names), COLUMNS + (len(names) == 5))
    figure, axes = panels(-(-len(names) // columns), columns, 2.3 * columns + 0.8, 0.9 + 0.13 * len(y), sharey=True)
    for panel, name in zip(axes.flat, names, strict=False):
        lower, upper = (estimates.get(f"{name}_{part}", estimates[name]) for part in ("lower", "upper"))
        centre = summary.loc[name, "mean"]
        panel.axvspan(*summary.loc[name, band].astype(float).fillna(centre), color=ACCENT, alpha=0.12, linewidth=0)
        panel.axvline(centre, color=ACCENT, linewidth=0.8, label=label)
        panel.hlines(y, lower, upper, color=colour(0), linewidth=1.2)
        panel.plot(estimates[name], y, "o", color=colour(0), markersize=3, label="subject")
        if alone is not None and name in alone:
            # A lone maximum can be absurdly far out; it is then drawn at the edge.
            reach = 0.6 * (upper.max() - lower.min())
            own = alone[name].clip(lower.min() - reach, upper.max() + reach)
            panel.hlines(y, own, estimates[name], color=GREY, linewidth=0.5, linestyle=":", zorder=0)
            panel.plot(own, y, "o", color=colour(1), fillstyle="none", markersize=3.5, label="subject fitted alone")
        panel.set_title(plain(name), fontsize=9)
    for panel in axes.flat[len(names) :]:
        panel.set_visible(False)
    axes[0, 0].set_yticks(y, [plain(each) for each in estimates.iloc[:, 0]])
    axes[0, 0].set_ylim(len(y) - 0.3, -0.7)
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=8, frameon=False
    )
    return figure
