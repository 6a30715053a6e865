"""A fit's summary and estimates as tables."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from trialwise.parameters.declarations import family_of
from trialwise.parameters.design import Design, unit_keys, unit_of_rows
from trialwise.parameters.priors import REAL, Link
from trialwise.results import posterior
from trialwise.results.sample import Sample

VALUES_AT_ONCE = 10_000_000
# A posterior this wide and this near, in sds of its prior, has learned next to nothing.
UNINFORMED_WIDTH, UNINFORMED_SHIFT = 0.8, 0.5


def summary(fit: Sample) -> pd.DataFrame:
    design, dataset = fit.design, fit.tree["posterior"].to_dataset()
    scalars = posterior.population(design, dataset.drop_vars(design.drifting_quantities, errors="ignore"))
    table = pd.DataFrame(posterior.describe(np.stack([each.ravel() for each in scalars.values()])), list(scalars))
    # Particles and maxima are no chains.
    table = table.assign(ess_bulk=np.nan, r_hat=np.nan) if design.per else table.join(posterior.mixing(scalars))
    if fit.path_averages:
        averages = fit.path_averages.overall()
        table = pd.concat([table, pd.DataFrame(posterior.describe(np.stack([*averages.values()])), [*averages])])
    table["informed"] = pd.array([None] * len(table), "boolean")
    for name, (link, centre, scale) in _priors(design).items():
        if name in scalars and fit.draw_count > 1:
            values = link(scalars[name])
            width, shift = values.std() / scale, abs(np.median(values) - centre) / scale
            table.loc[name, "informed"] = not (width > UNINFORMED_WIDTH and shift < UNINFORMED_SHIFT)
    return table.rename_axis("parameter").reset_index()


def _priors(design: Design) -> dict[str, tuple[Link, float, float]]:
    """The link of each scalar that has a prior, and the prior's centre and scale there."""
    hidden = design.model.hidden()
    priors = {
        name: (block.link, block.prior.centre, block.prior.scale)
        for name, block in design.blocks.items()
        if block.prior and block.size == 1 and (block.kind != "centre" or family_of(name) not in hidden)
    }
    for shown in design.shown.values():
        priors |= {name: (REAL, 0.0, scale) for name, scale in zip(shown.names, shown.scales, strict=True)}
    return priors


def unit_draws(fit: Sample, unit: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Each reported parameter's average over each unit's rows, (units, draws), from at most `count` draws."""
    design = fit.design
    counts = np.bincount(unit)
    effects = np.ascontiguousarray(fit.effects(min(fit.draw_count, count)).T)
    values = {}
    for name in design.parameters:
        predictor = design.predictors[name]
        shares = sparse.csr_array((1 / counts[unit], (unit, predictor.cell)), (len(counts), predictor.matrix.shape[0]))
        parts = np.array_split(effects, -(-effects.shape[1] * shares.shape[1] // VALUES_AT_ONCE), axis=1)
        values[name] = xr.DataArray(
            np.hstack([shares @ predictor.values(each) for each in parts]), dims=("unit", "draw")
        )
    shown = {name: each for name, each in values.items() if family_of(name) not in fit.model.hidden()}
    shown |= posterior.derived(design, values)
    return dict(
        each for name, variable in shown.items() for each in posterior.elements(name, variable, ("unit", "draw"))
    )


def estimates(fit: Sample, per: str) -> pd.DataFrame:
    """Where a parameter varies within a unit, its average over the unit's trials."""
    trials = fit.trials
    unit = unit_of_rows(trials, per)
    shown = unit_draws(fit, unit, max(VALUES_AT_ONCE // 4 // (unit.max() + 1), 400))
    if fit.path_averages:
        shown |= fit.path_averages.by_unit(unit)
    columns: dict[str, np.ndarray] = {}
    extra: dict[str, np.ndarray] = {}
    for label, draws in shown.items():
        described = posterior.describe(draws)
        columns[label] = described.pop("mean")
        extra |= {f"{label}_{part}": each for part, each in described.items() if fit.draw_count > 1}
    if "maxima" in fit.tree and per == fit.design.per:
        extra = {str(name): each.to_numpy() for name, each in fit.tree["maxima"].data_vars.items()}
    return pd.concat([unit_keys(trials, unit, per), pd.DataFrame(columns | extra)], axis=1)
