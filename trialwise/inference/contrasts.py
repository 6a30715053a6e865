"""Differences between conditions, for the typical subject, on each parameter's natural scale."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.inference import posterior
from trialwise.models.design import Design
from trialwise.models.parameters import family_of

if TYPE_CHECKING:
    from trialwise.inference.result import Fit

COLUMNS = ["parameter", "covariate", "level", "reference", "given", "mean", "sd", "lower", "upper", "p_direction"]
MOST_CONDITIONS = 512  # past this, the other covariates stay at their first level
MOST_LEVELS_IN_PAIRS = 6  # past this, each level is set against the first alone


def contrasts(fit: "Fit") -> pd.DataFrame:
    """Each pair of a covariate's levels, at each combination of the covariates that the difference depends on."""
    design, rows = fit.design, []
    layouts = [layout for name in design.parameters if (layout := design.predictors[name].layout)]
    conditions = {name: levels for layout in layouts for name, levels in layout.conditions.items()}
    effects = fit.effects(min(fit.draw_count, 4000)) if conditions else np.empty(0)
    for covariate, levels in conditions.items():
        others = {name: each for name, each in conditions.items() if name != covariate}
        if len(levels) * np.prod([len(each) for each in others.values()]) > MOST_CONDITIONS:
            others = {name: each[:1] for name, each in others.items()}
        grid = pd.DataFrame(itertools.product(levels, *others.values()), columns=[covariate, *others])
        pairs = itertools.combinations(range(len(levels)), 2)
        pairs_shown = [pair for pair in pairs if len(levels) <= MOST_LEVELS_IN_PAIRS or pair[0] == 0]
        for name, values in _values(design, effects, grid).items():
            values = values.reshape(len(levels), *map(len, others.values()), -1)
            for first, second in pairs_shown:
                for given, draws in _distinct(values[second] - values[first], others):
                    direction = max((draws > 0).mean(), (draws < 0).mean())
                    labels = name, covariate, _text(levels[second]), _text(levels[first]), given
                    rows += [(*labels, *map(float, posterior.describe(draws).values()), direction)] * bool(draws.any())
    table = pd.DataFrame(rows, columns=COLUMNS)
    return table.iloc[np.argsort(pd.factorize(table["parameter"])[0], kind="stable")].reset_index(drop=True)


def _values(design: Design, effects: np.ndarray, grid: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each reported quantity, (conditions, draws), with every group's offset at zero."""
    centres = {}
    for name, parameter in design.parameters.items():
        layout, first = design.predictors[name].layout, design.blocks[name].span.start
        assert layout
        common = layout.common_at(grid)
        linear = common @ effects[:, first : first + common.shape[1]].T
        centres[name] = xr.DataArray(parameter.link.inverse(linear), dims=("condition", "draw"))
    shown = {name: each for name, each in centres.items() if family_of(name) not in design.model.hidden()}
    named = (shown | design.model.derived(design.trials, centres)).items()
    return dict(each for name, variable in named for each in posterior.elements(name, variable, ("condition", "draw")))


def _distinct(differences: np.ndarray, others: dict[str, list]) -> list[tuple[str, np.ndarray]]:
    differences = np.where(np.abs(differences) < 1e-12, 0, differences)
    matter = [not np.allclose(differences, differences.take([0], axis)) for axis in range(len(others))]
    found = []
    for index in np.ndindex(
        *(size if matters else 1 for size, matters in zip(differences.shape, matter, strict=False))
    ):
        shown = zip(others.items(), index, matter, strict=True)
        found.append(
            (", ".join(f"{name}={_text(levels[i])}" for (name, levels), i, m in shown if m), differences[index])
        )
    return found


def _text(level: Any) -> str:
    return f"{level:.4g}" if isinstance(level, float) else str(level)
