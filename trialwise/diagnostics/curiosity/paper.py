"""The example agents and choice maps of Konaka & Honda (2023), in the paper's own c, P₀ and β."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.errors import InputError
from trialwise.models import tasks
from trialwise.models.learners.curious.recu import ReCU
from trialwise.parameters.declarations import Draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEARNING = {"alpha": 0.05, "volatility": 0.4, "precision0": 0.1, "drift": 0.0, "stickiness": 0.0, "bias": 0.0}
DESIRED = tuple(each / 100 for each in range(50, 100))


def weights(curiosity: Any, desired_reward_probability: Any, beta: float) -> dict[str, Any]:
    """Our `beta` and `info_weight` from the paper's c, P₀ and β. Choices fix only these two products."""
    desired = np.asarray(desired_reward_probability, dtype=float)
    if not ((desired >= 0.5) & (desired < 1)).all() or not beta >= 0:
        raise InputError("desired_reward_probability must be at least 0.5 and below 1, and beta not negative.")
    return {"beta": beta * np.log(desired / (1 - desired)), "info_weight": beta * np.asarray(curiosity, dtype=float)}


def example_agent(
    curiosity: Any = 1.0,
    desired_reward_probability: float = 0.8,
    beta: float = 2.0,
    task: tasks.Task | None = None,
    subjects: int = 1,
    seed: Any = None,
) -> pd.DataFrame:
    """A simulated table with the true latents. c may be one value a trial. The default task is a constant 0.8/0.2."""
    agent, values = ReCU(equations="paper", fixed=LEARNING), weights(curiosity, desired_reward_probability, beta)
    table = agent.simulate(task or tasks.constant([0.8, 0.2]), subjects, seed, **values)
    return table.assign(c=table["info_weight"] / beta)


def choice_map(
    probabilities: Sequence[float] = (0.0, 0.5),
    curiosity: Any = tuple(range(-10, 11)),
    desired_reward_probability: Any = DESIRED,
    beta: float = 1.0,
    trials: int = 99,
    runs: int = 300,
    seed: Any = None,
) -> pd.DataFrame:
    """The share of right choices, `share_right`, for each pair of c and P₀."""
    agent, task = ReCU(equations="paper", fixed=LEARNING), tasks.constant(probabilities, trials)
    rng, desired, rows = np.random.default_rng(seed), np.atleast_1d(desired_reward_probability), []
    for c in np.atleast_1d(curiosity):
        draws = Draws.of(weights(c, np.repeat(desired, runs), beta), len(desired) * runs)
        shares = agent.play(task.design, draws, rng, task)["choice"].reshape(trials, -1, runs).mean(axis=(0, 2))
        rows.append(pd.DataFrame({"curiosity": float(c), "desired_reward_probability": desired, "share_right": shares}))
    return pd.concat(rows, ignore_index=True)


def plot_choice_map(shares: pd.DataFrame, title: str = "") -> "Figure":
    from trialwise.diagnostics.style import panels

    grid = shares.pivot(index="curiosity", columns="desired_reward_probability", values="share_right")
    figure, ((panel,),) = panels(1, width=4.8, height=3)
    mesh = panel.pcolormesh(grid.columns, grid.index, grid, cmap="RdBu_r", vmin=0, vmax=1)
    figure.colorbar(mesh, label="share of right choices")
    panel.set(xlabel="desired reward probability P₀", ylabel="curiosity c", title=title)
    return figure


def plot_agent(table: pd.DataFrame, title: str = "") -> "Figure":
    """The first agent of a simulated table: its beliefs against the schedule, confidence, information and choices."""
    from trialwise.diagnostics.style import colour, panels

    own = table[table["subject"] == table["subject"].iloc[0]]
    figure, axes = panels(4, height=1.2, sharex=True)
    for index, arm in enumerate(own["choice"].cat.categories):
        series = [own[f"{name}_{arm}"] for name in ("belief", "confidence", "expected_information")]
        for panel, values in zip(
            axes.flat, [*series, (own["choice"] == arm).rolling(25, 1, center=True).mean()], strict=True
        ):
            panel.plot(values.to_numpy(), color=colour(index), linewidth=1, label=arm)
        axes[0, 0].plot(own[f"p_{arm}"].to_numpy(), color=colour(index), linewidth=0.8, linestyle="--")
    labels = ["belief\n(dashed: true)", "confidence", "expected\ninformation", "share of\nchoices"]
    for panel, label in zip(axes.flat, labels, strict=True):
        panel.set_ylabel(label, fontsize=9)
    axes[0, 0].set_title(title, fontsize=10)
    axes[1, 0].legend(frameon=False, fontsize=8, ncols=2)
    axes[-1, 0].set_xlabel("trial")
    return figure
