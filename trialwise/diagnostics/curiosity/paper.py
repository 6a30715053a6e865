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
    """Our `beta` and `info_weight` from the paper's c, P₀ and β. Choices fix only these two products.

    Parameters
    ----------
    curiosity : float or array
        The paper's c.
    desired_reward_probability : float or array
        Its P₀, from 0.5 to below 1.
    beta : float
        Its β.

    Returns
    -------
    dict
        `beta` and `info_weight`, as keywords for `simulate`.

    Examples
    --------
    >>> float(tw.paper.weights(3, 0.8, 2)["info_weight"])
    6.0
    """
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
    """Simulate the paper's example agent.

    Parameters
    ----------
    curiosity, desired_reward_probability, beta
        As in `weights`. The curiosity may be one value a trial.
    task : Task, optional
        By default a constant 0.8 and 0.2.
    subjects, seed : int

    Returns
    -------
    DataFrame
        The simulated table, with the true latents and `c`.

    Examples
    --------
    >>> table = tw.paper.example_agent(curiosity=3, seed=1)  # doctest: +SKIP
    """
    agent = ReCU(equations="paper", fixed=LEARNING)
    values = weights(curiosity, desired_reward_probability, beta)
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
    """The share of right choices for each pair of c and P₀.

    Parameters
    ----------
    probabilities : pair of float
        Of a reward on the left and on the right.
    curiosity, desired_reward_probability : list of float
        The values of c and of P₀.
    beta : float
        The paper's β.
    trials, runs, seed : int
        The trials that each agent plays, the agents for each pair, and their seed.

    Returns
    -------
    DataFrame
        With `curiosity`, `desired_reward_probability` and `share_right`.

    Examples
    --------
    >>> shares = tw.paper.choice_map((0.0, 0.5), seed=1)  # doctest: +SKIP
    """
    agent = ReCU(equations="paper", fixed=LEARNING)
    task = tasks.constant(probabilities, trials)
    rng = np.random.default_rng(seed)
    desired = np.atleast_1d(desired_reward_probability)
    rows = []
    for c in np.atleast_1d(curiosity):
        draws = Draws.of(weights(c, np.repeat(desired, runs), beta), len(desired) * runs)
        shares = agent.play(task.design, draws, rng, task)["choice"].reshape(trials, -1, runs).mean(axis=(0, 2))
        rows.append(pd.DataFrame({"curiosity": float(c), "desired_reward_probability": desired, "share_right": shares}))
    return pd.concat(rows, ignore_index=True)


def plot_choice_map(shares: pd.DataFrame, title: str = "") -> "Figure":
    """The share of right choices as a colour, over c and P₀.

    Parameters
    ----------
    shares : DataFrame
        From `choice_map`.
    title : str

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tw.paper.plot_choice_map(tw.paper.choice_map())  # doctest: +SKIP
    """
    from trialwise.diagnostics.style import SINGLE_COLUMN, panels, tidy

    grid = shares.pivot(index="curiosity", columns="desired_reward_probability", values="share_right")
    figure, ((panel,),) = panels(1, width=SINGLE_COLUMN, height=2.2)
    mesh = panel.pcolormesh(grid.columns, grid.index, grid, cmap="RdBu_r", vmin=0, vmax=1)
    tidy(figure.colorbar(mesh, label="share of right choices").ax)
    panel.set(xlabel="desired reward probability P₀", ylabel="curiosity c", title=title)
    return figure


def plot_agent(table: pd.DataFrame, title: str = "") -> "Figure":
    """The first agent of a simulated table: its beliefs against the schedule, confidence, information and choices.

    Parameters
    ----------
    table : DataFrame
        From `example_agent`.
    title : str

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tw.paper.plot_agent(tw.paper.example_agent())  # doctest: +SKIP
    """
    from trialwise.diagnostics.style import LARGE_TYPE, SMALL_TYPE, colour, panels

    own = table[table["subject"] == table["subject"].iloc[0]]
    figure, axes = panels(4, height=1.2, sharex=True)
    for index, arm in enumerate(own["choice"].cat.categories):
        series = [own[f"{name}_{arm}"] for name in ("belief", "confidence", "expected_information")]
        series.append((own["choice"] == arm).rolling(25, 1, center=True).mean())
        for panel, values in zip(axes.flat, series, strict=True):
            panel.plot(values.to_numpy(), color=colour(index), linewidth=1, label=arm)
        axes[0, 0].plot(own[f"p_{arm}"].to_numpy(), color=colour(index), linewidth=0.8, linestyle="--")
    labels = ["belief\n(dashed: true)", "confidence", "expected\ninformation", "share of\nchoices"]
    for panel, label in zip(axes.flat, labels, strict=True):
        panel.set_ylabel(label)
    axes[0, 0].set_title(title, fontsize=LARGE_TYPE)
    axes[1, 0].legend(frameon=False, fontsize=SMALL_TYPE, ncols=2)
    axes[-1, 0].set_xlabel("trial")
    return figure
