"""What the command line adds to a fit's folder: its figures and its report."""

from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from trialwise.report.figures.forest import plot_forest
from trialwise.report.figures.latents import latents_figure
from trialwise.report.page import write_report
from trialwise.report.parts import png
from trialwise.results.fit import Fit
from trialwise.results.storage.saving import SavedFit, Steps

type Plots = dict[str, Callable[[Fit], Figure]]


def report_steps(saved: SavedFit, further_plots: Plots) -> Steps:
    """A step for each figure, then one for the report, which shows those that were drawn."""
    fit = saved.fit
    pictures: dict[str, bytes] = {}

    def add_figure(name: str, plot: Callable[[Fit], Figure]) -> None:
        pictures[name] = png(plot(fit))
        saved.add(f"{name}.png", lambda path: path.write_bytes(pictures[name]))

    def add_report() -> None:
        saved.add("report.html", lambda path: write_report({fit.model.name: fit}, path, pictures=pictures))

    plots = further_plots | _plots(fit)
    figures = {f"{name} figure": partial(add_figure, name, plot) for name, plot in plots.items()}
    return {**figures, "report": add_report}


def _plots(fit: Fit) -> Plots:
    name, plot = latents_figure(fit)
    plots: Plots = {name: plot}
    if len(fit.trials.subjects) > 1:
        plots["forest"] = plot_forest
    return plots
