"""Each parameter by condition: the population's estimate, over each subject's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.diagnostics import style
from trialwise.diagnostics.checks.splits import By, Split, column_names, is_continuous
from trialwise.diagnostics.style import Margins, Ticks, Width
from trialwise.errors import InputError, unknown
from trialwise.models.given import as_list
from trialwise.models.responses.report_curves import means_by
from trialwise.parameters.formulas.covariates import combined
from trialwise.report.conditions import covariates, is_between_subjects
from trialwise.report.figures.courses import affordable_draws
from trialwise.report.wording import drifting
from trialwise.results import posterior
from trialwise.results.contrasts import typical_values
from trialwise.results.fit import Fit
from trialwise.results.tables import unit_draws

MOST_PANELS = 12
CURVE_POINTS = 20  # along a continuous covariate
MOST_AVERAGED = 64  # combinations of the covariates that are not shown
SUBJECT_DRAWS = 1000


def plot_effect(fit: Fit, parameters: str | Sequence[str] | None = None, by: By = None, width: Width = None) -> Figure:
    """Parameters by condition: the typical subject's mean and 95% interval, over each subject's own.

    All are on the natural scale. A subject's points are pooled toward the population, so they scatter less than the
    subjects do: take the test from `fit.contrasts()`, never from the points.

    Parameters
    ----------
    fit : Fit
        Made with `effects=` or `formulas=`.
    parameters : str or list of str, optional
        By default all that depend on `by`, up to 12.
    by : str or list of str, optional
        One or two of the model's covariates: the first runs along the axis, and the second is in colour. By default
        its first two. Any others are averaged over.
    width : {"single", "double"} or float, optional
        A journal's column of 89 mm, both at 183 mm, or millimetres. By default what suits the number of panels.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> tw.plot_effect(fit, "alpha", by=["drug", "group"]).savefig("alpha.pdf")  # doctest: +SKIP
    """
    columns = _shown_covariates(fit, by)
    names = _shown_parameters(fit, parameters, columns)
    inches = style.inches(width, len(names))
    cells = _Cells.of(fit, columns)
    population = _population(fit, cells, names)
    subjects = _subjects(fit, cells, names) if len(fit.trials.subjects) > 1 else {}

    across = style.columns_for(len(names), inches, narrowest=max(1.7, 0.7 + 0.2 * cells.count))
    margins = Margins(top=0.1)
    levels = [label.removeprefix(f"{columns[0]} ") for label in cells.along.labels]
    ticks = None if cells.continuous else Ticks.fitted(levels, inches / across - margins.left - margins.right)
    margins = margins._replace(bottom=margins.bottom + (ticks.extra_height if ticks else 0))
    shades = style.colours(len(cells.series.labels))
    keys = style.level_keys(cells.beside.labels, "o")
    figure, axes = style.sheet(len(names), across, inches, 1.5, margins, keys)
    draw: Callable[..., None] = style.band if cells.continuous else _draw_intervals
    for panel, name in zip(axes, names, strict=True):
        for series, shade in enumerate(shades):
            if name in subjects:
                _draw_subjects(panel, subjects[name][subjects[name]["series"] == series], shade)
            own = population[name][population[name]["series"] == series]
            draw(panel, own["x"], own["mean"], own["lower"], own["upper"], shade)
        if ticks:
            ticks.set_on(panel)
            panel.set_xlim(-0.6, len(cells.along.labels) - 0.4)
        style.label(panel, x=columns[0], y=name + ", first trial" * (name in drifting(fit)))
    return figure


def _shown_covariates(fit: Fit, by: By) -> list[str]:
    known = covariates(fit)
    if by is None and not known:
        raise InputError("this fit compares no conditions. Fit by 'nuts' with effects=, such as effects='drug'.")
    if by is None:
        return sorted(known[:2], key=lambda name: _place(fit, name))
    names = column_names(by)
    if not 1 <= len(names) <= 2:
        raise InputError(f"by takes one or two columns here, not {len(names)}. Any others are averaged over.")
    by_column = {fit.trials.column(name).name: name for name in known}
    for name in names:
        if fit.trials.column(name).name not in by_column:
            raise InputError(
                f"the model has no effect of {name}, so it has pooled any such difference away. "
                f"Fit by 'nuts' with effects={' + '.join([*known, name])!r}."
            )
    return [by_column[fit.trials.column(name).name] for name in names]


def _place(fit: Fit, name: str) -> tuple[bool, bool]:
    """A continuous covariate belongs on the axis, and after it one along which a subject's points can be joined."""
    return not is_continuous(fit.trials.column(name)), is_between_subjects(fit.trials, name)


def _shown_parameters(fit: Fit, parameters: str | Sequence[str] | None, columns: list[str]) -> list[str]:
    contrasts = fit.contrasts()
    affected = list(dict.fromkeys(contrasts.loc[contrasts["covariate"].isin(columns), "parameter"]))
    for name in as_list(parameters):
        if name not in affected:
            raise unknown("parameter", name, affected, f"among those with an effect of {' or '.join(columns)}")
    return as_list(parameters) or sorted(affected, key=lambda name: name != "curiosity")[:MOST_PANELS]


@dataclass(frozen=True, eq=False)
class _Cells:
    """The scored trials, by their level along the axis and by their series, which has a colour."""

    frame: pd.DataFrame  # the model's covariates, with those shown first
    along: Split
    beside: Split  # the second covariate's levels, which stand side by side
    series: Split
    subject: np.ndarray
    continuous: bool  # along the axis

    @classmethod
    def of(cls, fit: Fit, shown: list[str]) -> "_Cells":
        trials = fit.trials.select(fit.design.scored)
        frame = pd.DataFrame({name: trials.column(name) for name in [*shown, *covariates(fit)]})
        along, beside = Split.of(trials, shown[:1]), Split.of(trials, shown[1:])
        continuous = is_continuous(frame[shown[0]])
        # Groups alone on the axis keep the colours that they have in other figures.
        are_groups = len(shown) == 1 and not continuous and is_between_subjects(trials, shown[0])
        return cls(frame, along, beside, along if are_groups else beside, trials.subject, continuous)

    @property
    def count(self) -> int:
        return 1 if self.continuous else len(self.along.labels) * len(self.beside.labels)

    def x(self) -> np.ndarray:
        """Each trial's place on the axis."""
        if self.continuous:
            return self.frame.iloc[:, 0].to_numpy(float)
        return self.along.codes + style.offsets(len(self.beside.labels), span=0.8)[self.beside.codes]


def _conditions(cells: _Cells) -> pd.DataFrame:
    """The shown covariates at each point of the population's, indexed by its series and its place on the axis."""
    shown = [*cells.along.columns, *cells.beside.columns]
    points = []
    for series, (_, rows) in enumerate(cells.series):
        own = cells.frame.loc[rows, shown].set_axis(cells.x()[rows])
        own = own.assign(**{name: own[name].mean() for name in shown[1:] if is_continuous(cells.frame[name])})
        if cells.continuous:
            x = np.linspace(own.index.min(), own.index.max(), CURVE_POINTS)
            own = own.iloc[[0] * CURVE_POINTS].assign(**{shown[0]: x}).set_axis(x)
        points.append(pd.concat({series: own[~own.index.duplicated()].sort_index()}, names=["series", "x"]))
    return pd.concat(points)


def _population(fit: Fit, cells: _Cells, names: list[str]) -> dict[str, pd.DataFrame]:
    """For each parameter, one row a point, with its `series`, `x`, `mean`, `lower` and `upper`."""
    conditions = _conditions(cells)
    others = cells.frame.drop(columns=conditions.columns)
    others = others.assign(**{name: each.mean() for name, each in others.items() if is_continuous(each)})
    others = others.drop_duplicates() if others.shape[1] else others[:1]
    others = others.sample(min(len(others), MOST_AVERAGED), random_state=0)
    values = typical_values(fit, conditions.merge(others, how="cross"))
    averages = {name: values[name].reshape(len(conditions), len(others), -1).mean(axis=1) for name in names}
    return {
        name: pd.DataFrame(posterior.describe(each), conditions.index).reset_index() for name, each in averages.items()
    }


def _subjects(fit: Fit, cells: _Cells, names: list[str]) -> dict[str, pd.DataFrame]:
    """Likewise with one row a `subject` and cell, for the parameter's average over those trials."""
    scored = fit.design.scored
    unit, example = combined([cells.subject, cells.series.codes, cells.along.codes], len(cells.subject))
    table = pd.DataFrame({"subject": cells.subject[example], "series": cells.series.codes[example]})
    table["x"] = np.bincount(unit, cells.x()) / np.bincount(unit)
    if not cells.continuous:
        # Left of the population's interval, each subject in a lane of its own.
        lane = np.random.default_rng(0).uniform(0.0, 0.45, cells.subject.max() + 1)[table["subject"]]
        table["x"] += (lane - 0.65) * 0.5 / len(cells.beside.labels)
    units = np.full(len(scored), len(example))  # the last one collects the trials that are not scored
    units[scored] = unit
    draws = unit_draws(fit, units, SUBJECT_DRAWS)
    if paths := [name for name in fit.design.drifting_quantities if name in names and name in fit.latent_names()]:
        by_trial = fit.latent_draws(paths, affordable_draws(fit))
        draws |= {name: means_by(unit, len(example), by_trial[name].to_numpy().T[scored]).T for name in paths}
    return {name: table.assign(**posterior.describe(draws[name][: len(example)])) for name in names if name in draws}


def _draw_subjects(panel: Any, subjects: pd.DataFrame, shade: str) -> None:
    # One line, broken between subjects, draws far quicker than one line each.
    breaks = np.flatnonzero(np.diff(subjects["subject"])) + 1
    x, y = (np.insert(subjects[column].to_numpy(), breaks, np.nan) for column in ("x", "mean"))
    opacity = float(np.clip(1.6 / np.sqrt(len(breaks) + 1), 0.1, 0.6))
    panel.plot(x, y, "o-", color=shade, alpha=opacity, markersize=2.5, markeredgewidth=0, linewidth=0.4)
    # Pooling bunches the means around their group's, so that by themselves they make any two groups look apart.
    panel.vlines(subjects["x"], subjects["lower"], subjects["upper"], color=shade, alpha=opacity / 2, linewidth=0.5)


def _draw_intervals(panel: Any, x: Any, mean: Any, lower: Any, upper: Any, shade: str) -> None:
    panel.vlines(x, lower, upper, color=shade, linewidth=1.6, zorder=3)
    panel.plot(x, mean, "o", color=shade, markersize=5, markeredgecolor=style.INK, markeredgewidth=0.6, zorder=4)
