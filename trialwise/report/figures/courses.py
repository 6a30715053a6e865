"""Performance and latents over a session's trials, by group or condition. Each subject counts alike."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from trialwise.data import Trials
from trialwise.diagnostics import style
from trialwise.diagnostics.checks import behaviour
from trialwise.diagnostics.checks.splits import By, Split
from trialwise.diagnostics.style import GREY, Key, Margins, Width
from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.inputs import Played
from trialwise.models.protocols import LacksCode
from trialwise.models.responses.report_curves import means_by
from trialwise.models.tasks import Task
from trialwise.report.conditions import factors
from trialwise.results.fit import Fit

LEARNING_BINS, LATENT_BINS = 20, 60
RUNS = 96
LATENT_VALUES = 10_000_000  # trials × draws
MOST_TRACES = 40  # subjects whose own line is drawn

type ByLevel = list[tuple[np.ndarray, np.ndarray]]  # means and standard errors, each (players, points)


@dataclass(frozen=True, eq=False)
class Bins:
    """Rows of a table, each at a point on an axis. A row may stand at several."""

    title: str
    x: np.ndarray
    rows: np.ndarray
    point: np.ndarray  # for each of `rows`

    @classmethod
    def by_trial(cls, trials: Trials, most: int, kept: np.ndarray) -> "Bins":
        """Stretches of trials from a sequence's start, for as long as a quarter of the sequences last."""
        sequences = trials.sequences()
        length = int(np.quantile(sequences.lengths, 0.75, method="higher"))
        stretch = np.arange(length) // math.ceil(length / most)
        shown = (sequences.steps < length) & kept[sequences.rows]
        middles = np.bincount(stretch, np.arange(1, length + 1)) / np.bincount(stretch)
        title = f"trial of a {'context' if 'context' in trials.roles else 'session'}"
        return cls(title, middles, sequences.rows[shown], stretch[sequences.steps[shown]])

    def by_subject(self, trials: Trials, values: np.ndarray, within: np.ndarray) -> np.ndarray:
        """Means as (players, subjects, points), from values of shape (`rows`, players) and a mask of the table."""
        own = within[self.rows]
        shape = len(trials.subjects), len(self.x)
        cell = np.ravel_multi_index((trials.subject[self.rows[own]], self.point[own]), shape)
        return means_by(cell, math.prod(shape), values[own]).reshape(-1, *shape)


def _across_subjects(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their mean and its standard error, each (players, points). A lone subject's error is NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(means, axis=1), np.nanstd(means, axis=1, ddof=1) / np.sqrt(np.isfinite(means).sum(axis=1))


@dataclass(frozen=True, eq=False)
class Performance:
    """One learning curve."""

    title: str
    bins: Bins
    column: str  # of what is played
    target: np.ndarray | None = None  # the arm that counts on each of the bins' rows; None takes the column as it is

    def values(self, played: Played) -> np.ndarray:
        values = played[self.column][self.bins.rows]
        return values if self.target is None else np.where(values < 0, np.nan, values == self.target[:, None])


def plot_learning(fit: Fit, by: By = None, width: Width = None, seed: int = 0) -> Figure:
    """Learning curves: the data's mean and standard error over subjects, on the model's median and 95% range.

    With a schedule, they show the choice of the best arm over a session and around block switches. Otherwise they
    show accuracy, the reward, or the report. The model plays the task itself where it can. Where it cannot, it
    predicts each trial from the real history, and says nothing of rewards.

    Parameters
    ----------
    fit : Fit
        Of an agent.
    by : str or list of str, optional
        Columns of the table, in the model or not. By default the model's own conditions; `[]` pools all trials.
    width : {"single", "double"} or float, optional
        A journal's column of 89 mm, both at 183 mm, or millimetres.
    seed : int
        For the simulations.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tw.plot_learning(fit, by="group").savefig("learning.pdf")  # doctest: +SKIP
    """
    agent, trials = _agent(fit), fit.trials
    split = Split.of(trials, factors(fit) if by is None else by)
    try:
        task = agent.task_on(trials)
    except InputError:
        task = None
    curves = _performances(fit, agent, task)
    inches = style.inches(width or ("single" if len(curves) == 1 else "double"), len(curves))
    data, *simulated = (
        [_by_level(curve, trials, split, played) for curve in curves]
        for played in _players(fit, agent, task, curves[0].column, np.random.default_rng(seed))
    )
    keys = [*style.level_keys(split.labels), Key("data", GREY, "o", line="")]
    keys += [Key("model" if task else "model, one trial ahead", GREY)] * bool(simulated)
    columns = style.columns_for(len(curves), inches, narrowest=2.2)
    figure, axes = style.sheet(len(curves), columns, inches, 1.4, Margins(top=0.08), keys)
    for index, (panel, curve) in enumerate(zip(axes, curves, strict=True)):
        _draw_learning(panel, curve.bins.x, data[index], [batch[index] for batch in simulated])
        style.label(panel, x=curve.bins.title, y=curve.title)
    return figure


def _draw_learning(panel: Any, x: np.ndarray, data: ByLevel, batches: list[ByLevel]) -> None:
    for level, shade in enumerate(style.colours(len(data))):
        if batches:
            runs = np.vstack([batch[level][0] for batch in batches])
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                lower, middle, upper = np.nanquantile(runs, [0.025, 0.5, 0.975], axis=0)
            style.band(panel, x, middle, lower, upper, shade, opacity=min(0.2, 0.4 / len(data)))
        (mean,), (error,) = data[level]
        panel.vlines(x, mean - error, mean + error, color=shade, linewidth=0.5)
        panel.plot(x, mean, "o" if batches else "o-", color=shade, markersize=1.8, linewidth=0.8)


def _agent(fit: Fit) -> Agent:
    if isinstance(fit.model, LacksCode):
        fit.model.refuse()
    if not isinstance(fit.model, Agent):
        raise InputError(f"{fit.model.name} is no agent, and has no learning curve. Try tw.plot_latent.")
    return fit.model


def _by_level(curve: Performance, trials: Trials, split: Split, played: Played) -> ByLevel:
    values = curve.values(played)
    return [_across_subjects(curve.bins.by_subject(trials, values, within)) for _, within in split]


def _performances(fit: Fit, agent: Agent, task: Task | None) -> list[Performance]:
    trials = fit.trials
    scored = agent.responds(trials)
    if agent.has_choice and task is not None and task.offers is not None:
        curves = list(_best_choices(agent, trials, task, scored))
        if curves:
            return curves
    bins = Bins.by_trial(trials, LEARNING_BINS, scored)
    if not agent.has_choice:
        measure = agent.observed_names()[0]
        return [Performance(f"mean {measure}", bins, measure)]
    if trials.accuracy_coded:
        title = f"P({trials.roles['choice']} = {trials.arms[1]})"
        return [Performance(title, bins, "choice", np.ones(len(bins.rows), int))]
    if np.isnan(trials.reward).all():
        raise InputError(f"a learning curve needs rewards, a schedule or accuracy, and {trials.source} has none.")
    return [Performance("mean reward", bins, "reward")]


def _best_choices(agent: Agent, trials: Trials, task: Task, scored: np.ndarray) -> Iterator[Performance]:
    offers = np.nan_to_num(np.asarray(task.offers), nan=-np.inf)
    has_best = (offers == offers.max(axis=1, keepdims=True)).sum(axis=1) == 1
    if (has_best & scored).any():
        bins = Bins.by_trial(trials, LEARNING_BINS, has_best & scored)
        yield Performance("P(best arm)", bins, "choice", offers.argmax(axis=1)[bins.rows])
    # Where options change places from trial to trial, a change of the best arm is no new block.
    if agent.bandit_checks and agent.offered(trials) is None:
        rows, best = zip(*behaviour.Play(trials).around_switches(task), strict=True)
        point = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        if len(point):
            bins = Bins("trials from the switch", behaviour.AROUND_SWITCH, np.concatenate(rows), point)
            yield Performance("P(new best arm)", bins, "choice", np.concatenate(best))


def _players(fit: Fit, agent: Agent, task: Task | None, column: str, rng: np.random.Generator) -> Iterator[Played]:
    """The data, and then batches of simulations, if any can give this column."""
    effects = np.nan_to_num(fit.effects(RUNS))
    if task is not None:
        yield from behaviour.simulations(agent, fit.design, effects, task, rng)
        return
    yield {column: agent.recorded(fit.trials)[column][:, None]}
    if column in agent.observed_names():
        drawn = agent.predict(fit.trials, fit.design.draws(effects), rng).reshape(len(fit.trials), RUNS, -1)
        yield {column: drawn[..., agent.observed_names().index(column)]}


def plot_latent(fit: Fit, latent: str = "curiosity", by: By = None, width: Width = None) -> Figure:
    """A latent over a session's trials: each group's mean with its 95% band, over each subject's own mean.

    The band holds both the uncertainty of the decode and the spread between subjects, point by point.

    Parameters
    ----------
    fit : Fit
    latent : str
        As in `fit.latents()`, without `_mean`.
    by : str or list of str, optional
        Columns of the table. By default the model's own conditions; `[]` pools all trials.
    width : {"single", "double"} or float, optional
        A journal's column of 89 mm, both at 183 mm, or millimetres.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tw.plot_latent(fit, "curiosity", by="group").savefig("curiosity.pdf")  # doctest: +SKIP
    """
    trials = fit.trials
    split = Split.of(trials, factors(fit) if by is None else by)
    inches = style.inches(width, 1)
    bins = Bins.by_trial(trials, LATENT_BINS, np.ones(len(trials), bool))
    draws = fit.latent_draws([latent], affordable_draws(fit))[latent].to_numpy().T[bins.rows]
    figure, (panel,) = style.sheet(1, 1, inches, 1.6, Margins(top=0.08), style.level_keys(split.labels))
    for (_, within), shade in zip(split, style.colours(len(split.labels)), strict=True):
        means = bins.by_subject(trials, draws, within)
        means = means[:, np.isfinite(means[0]).any(axis=1)]  # the level's own subjects
        if 1 < means.shape[1] <= MOST_TRACES / len(split.labels):
            panel.plot(bins.x, means.mean(axis=0).T, color=shade, linewidth=0.4, alpha=0.45)
        centre, reach = _mean_and_reach(means)
        style.band(panel, bins.x, centre, centre - reach, centre + reach, shade)
    if panel.dataLim.ymin < 0 < panel.dataLim.ymax:
        panel.axhline(0, color=GREY, linewidth=0.5, zorder=0)
    style.label(panel, x=bins.title, y=latent.replace("_", " "))
    return figure


def affordable_draws(fit: Fit) -> int:
    """Of a latent on every trial. They fill whole vectors of lanes."""
    return int(np.clip(LATENT_VALUES / len(fit.trials), 32, 208)) // 16 * 16


def _mean_and_reach(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A group's mean and the half-width of its 95% band, by Rubin's rules, from (draws, subjects, points).

    Pooling draws subjects together, so the spread of their means alone would give far too narrow a band.
    """
    centre, error = _across_subjects(means)
    sampling = np.nan_to_num(error**2).mean(axis=0)
    total = sampling + centre.var(axis=0)
    subjects = np.isfinite(means[0]).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        freedom = np.where(sampling > 0, (subjects - 1) * (total / sampling) ** 2, np.inf)  # Satterthwaite's
    return centre.mean(axis=0), special.stdtrit(freedom, 0.975) * np.sqrt(total)
