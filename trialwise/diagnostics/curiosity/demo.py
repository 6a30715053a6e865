"""An agent with known curiosity, and its decode set against the truth."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.diagnostics.style import ACCENT, GREY, INK, SMALL_TYPE, band, panels
from trialwise.models import tasks
from trialwise.models.learners.curious.recu import ReCU
from trialwise.results.fit import Fit

TRIALS = 1200


def curious_agent(seed: int) -> pd.DataFrame:
    """Its curiosity swings between seeking and shunning information while the better arm reverses."""
    info_weight = 2 + 7 * np.sin(2 * np.pi * np.arange(TRIALS) / 600)
    task = tasks.blocks([0.8, 0.2], trials=TRIALS, block_length=60)
    return ReCU().simulate(task, seed=seed, alpha=0.4, volatility=0.5, beta=4.0, info_weight=info_weight, drift=0.0)


def plot_decode(fit: Fit, truth: np.ndarray, name: str = "curiosity") -> Figure:
    latents = fit.latents()
    figure, ((panel,),) = panels(1, height=2.4)
    x = np.arange(len(latents)) + 1
    mean, lower, upper = (latents[f"{name}_{part}"] for part in ("mean", "lower", "upper"))
    panel.axhline(0, color=GREY, linewidth=0.6)
    band(panel, x, mean, lower, upper, ACCENT, "decoded from choices alone, with its 95% band")
    panel.plot(x, truth, color=INK, linestyle="--", linewidth=1.2, label="true")
    panel.set(xlabel="trial", ylabel=name)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=SMALL_TYPE)
    return figure
