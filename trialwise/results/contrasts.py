"""Differences between conditions, for the typical subject, on each parameter's natural scale."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from trialwise.parameters.declarations import family_of
from trialwise.parameters.design import Design
from trialwise.results import posterior
from trialwise.results.sample import Sample

LABELS = ["parameter", "covariate", "level", "reference", "given"]
COLUMNS = [*LABELS, "mean", "sd", "lower", "upper", "p_direction", "clear"]
MOST_CONDITIONS = 512  # past this, the other covariates stay at their first level
MOST_LEVELS_IN_PAIRS = 6  # past this, each level is set against the first alone
MOST_DRAWS = 4000
Conditions = dict[str, list]  # each covariate's levels, the reference first


class Contrast(NamedTuple):
    labels: tuple[str, ...]
    draws: np.ndarray


def contrasts(fit: Sample) -> pd.DataFrame:
    """Each pair of a covariate's levels, at each combination of the covariates that the difference depends on.

    Where two covariates interact, also the differences of those differences.
    """
    design = fit.design
    layouts = [layout for name in design.parameters if (layout := design.predictors[name].layout)]
    conditions = {name: levels for layout in layouts for name, levels in layout.conditions.items()}
    terms = [dict.fromkeys(term) for layout in layouts for term in layout.interactions]
    pairs = {frozenset(pair): pair for term in terms for pair in itertools.combinations(term, 2)}
    if not conditions:
        return _table([])
    found: list[Contrast] = []
    for compared in [*((name,) for name in conditions), *pairs.values()]:
        own = {name: conditions[name] for name in compared}
        others = {name: levels for name, levels in conditions.items() if name not in own}
        if math.prod(map(len, conditions.values())) > MOST_CONDITIONS:
            others = {name: levels[:1] for name, levels in others.items()}
        grid = pd.DataFrame(itertools.product(*(own | others).values()), columns=[*own, *others])
        for name, values in typical_values(fit, grid).items():
            if len(compared) == 1 or _interact(design, name, compared):
                found += _differences(name, values.reshape(*map(len, (own | others).values()), -1), own, others)
    return _table(found)


def _interact(design: Design, quantity: str, covariates: tuple[str, ...]) -> bool:
    """Without a term for it, a difference of differences would show only how the link bends."""
    names = [quantity] if quantity in design.parameters else design.parameters
    layouts = [layout for name in names if (layout := design.predictors[name].layout)]
    return any({*covariates} <= {*term} for layout in layouts for term in layout.interactions)


def typical_values(fit: Sample, grid: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each reported quantity, (conditions, draws), with every group's offset at zero."""
    design, averages = fit.design, fit.path_averages
    effects = averages.effects if averages else fit.effects(min(fit.draw_count, MOST_DRAWS))
    centres = {
        name: xr.DataArray(design.predictors[name].at(grid, effects.T), dims=("condition", "draw"))
        for name in design.parameters
    }
    shown = {name: each for name, each in centres.items() if family_of(name) not in design.model.hidden()}
    named = (shown | design.model.derived(design.trials, centres)).items()
    leading = ("condition", "draw")
    values = dict(each for name, variable in named for each in posterior.elements(name, variable, leading))
    return values | (averages.at(grid) if averages else {})


def _differences(name: str, values: np.ndarray, own: Conditions, others: Conditions) -> Iterator[Contrast]:
    """`values` has an axis for each of the covariates compared, then for each of the others, then the draws."""
    rounding = 1e-11 * np.abs(values).mean()
    for pairs in itertools.product(*(_pairs(len(levels)) for levels in own.values())):
        difference = values
        for first, second in pairs:
            difference = difference[second] - difference[first]
        reference, level = (
            ":".join(_text(levels[at]) for levels, at in zip(own.values(), side, strict=True))
            for side in zip(*pairs, strict=True)
        )
        for given, draws in _distinct(difference, others, rounding):
            if (np.abs(draws) > rounding).any():
                yield Contrast((name, ":".join(own), level, reference, given), draws)


def _pairs(levels: int) -> list[tuple[int, int]]:
    if levels > MOST_LEVELS_IN_PAIRS:
        return [(0, level) for level in range(1, levels)]
    return list(itertools.combinations(range(levels), 2))


def _distinct(differences: np.ndarray, others: Conditions, rounding: float) -> Iterator[tuple[str, np.ndarray]]:
    """The differences at each combination of those other covariates that change them."""
    matter = [np.ptp(differences, axis=axis).max() > rounding for axis in range(len(others))]
    sizes = [len(levels) if matters else 1 for levels, matters in zip(others.values(), matter, strict=True)]
    for index in np.ndindex(*sizes):
        shown = zip(others.items(), index, matter, strict=True)
        given = ", ".join(f"{name}={_text(levels[at])}" for (name, levels), at, matters in shown if matters)
        yield given, differences[index]


def _table(found: list[Contrast]) -> pd.DataFrame:
    if not found:
        return pd.DataFrame(columns=COLUMNS)
    draws = np.stack([each.draws for each in found])
    table = pd.DataFrame([each.labels for each in found], columns=LABELS).assign(**posterior.describe(draws))
    table["p_direction"] = np.maximum((draws > 0).mean(axis=1), (draws < 0).mean(axis=1))
    table["clear"] = clear_simultaneously(draws)
    return table.iloc[np.argsort(pd.factorize(table["parameter"])[0], kind="stable")].reset_index(drop=True)


def clear_simultaneously(draws: np.ndarray) -> np.ndarray:
    """Which rows of (quantities, draws) keep zero outside a band that holds all of them at once in 95% of draws."""
    count = draws.shape[1]
    ranks = stats.rankdata(draws, axis=1)
    depth = np.minimum(ranks, count + 1 - ranks).min(axis=0)  # how near each draw comes to an edge, at worst
    outside = np.quantile(depth, 0.05, method="lower")
    clear = np.minimum((draws <= 0).sum(axis=1), (draws >= 0).sum(axis=1)) < outside
    if outside > 1:
        return clear
    # With so many quantities the band is wider than the draws, and only their sds can say by how much.
    mean, sd = draws.mean(axis=1), draws.std(axis=1) + 1e-300
    furthest = (np.abs(draws - mean[:, None]) / sd[:, None]).max(axis=0)
    return clear & (np.abs(mean) / sd > np.quantile(furthest, 0.95))


def _text(level: Any) -> str:
    return f"{level:.4g}" if isinstance(level, float) else str(level)
