"""Which picture shows what a fit's model hides."""

from collections.abc import Callable

from matplotlib.figure import Figure

from trialwise.report.figures.session import plot_session
from trialwise.report.figures.states import plot_fit
from trialwise.results.fit import Fit


def latents_figure(fit: Fit) -> tuple[str, Callable[[Fit], Figure]]:
    """Its name, and what draws it. The saved data decide, since the model's code may not be loaded."""
    if "choice" in fit.tree["observed_data"] or "response" in fit.model.options:
        return "session", plot_session
    return "states", plot_fit
