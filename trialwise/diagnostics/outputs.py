"""A fit's folder as the command line writes it: the fit, its figures and its report."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

from trialwise.diagnostics.forest_plot import plot_forest
from trialwise.diagnostics.report import png, write_report
from trialwise.diagnostics.session_plot import plot_session
from trialwise.inference.result import Fit
from trialwise.inference.storage import save
from trialwise.models.agent import Agent


def save_with_report(fit: Fit, folder: Path, overwrite: bool, figures: dict[str, Figure] | None = None) -> None:
    def extras(new: Path) -> None:
        if isinstance(fit.model, Agent):
            own = {"session": plot_session(fit)}
        else:
            from trialwise.diagnostics.state_plots import plot_fit

            own = {"states": plot_fit(fit)}
        if len(fit.trials.subjects) > 1:
            own["forest"] = plot_forest(fit)
        pictures = {name: png(figure) for name, figure in ((figures or {}) | own).items()}
        for name, picture in pictures.items():
            (new / f"{name}.png").write_bytes(picture)
        write_report({fit.model.name: fit}, new / "report.html", pictures=pictures)

    try:
        save(fit, folder, overwrite, extras)
    except OSError:
        raise
    except Exception:
        # The draws may have taken hours, and a failed picture must not cost them.
        save(fit, folder, overwrite)
        print(f"trialwise: the fit is saved in {folder}, but its figures and report failed:", file=sys.stderr)
        raise
