"""Draws of a design's effects as named variables, and whether they have converged."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.parameters.declarations import family_of
from trialwise.parameters.design import Design, at_start, storable

LARGEST_R_HAT, SMALLEST_ESS = 1.01, 400
SUSPECTS = 32
SAMPLE = ("chain", "draw")


def as_dataset(design: Design, effects: np.ndarray) -> xr.Dataset:
    """Every block on its natural scale, and what is derived from them."""
    coords: dict[str, Any] = {name: np.arange(size) for name, size in zip(SAMPLE, effects.shape, strict=False)}
    variables = {}
    for name, block in design.blocks.items():
        values = block.link.inverse(effects[..., block.span])
        variables[name] = ((*SAMPLE, block.dimension), values) if block.dimension else (SAMPLE, values[..., 0])
        if block.dimension:
            coords[block.dimension] = block.labels
        variables |= {label: (SAMPLE, each) for label, each in design.shown_effects(name, effects).items()}
    if design.correlated:
        factor = design.correlation_factor(effects)
        for row, column in zip(*np.tril_indices(len(design.correlated), -1), strict=True):
            name = f"{design.correlated[column].parameter}:correlation({design.correlated[row].parameter})"
            variables[name] = SAMPLE, (factor[..., row, :] * factor[..., column, :]).sum(axis=-1)
    dataset = xr.Dataset(variables, coords)
    dataset = dataset.assign(derived(design, {name: dataset[name] for name in design.parameters}))
    return dataset.rename({name: storable(str(name)) for name in dataset.variables if "/" in str(name)})


def derived(design: Design, values: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """What the model derives from these values. For a quantity that drifts, that is only where it starts."""
    found = design.model.derived(design.trials, values)
    return {at_start(name) if name in design.drifting_quantities else name: each for name, each in found.items()}


def elements(name: str, variable: xr.DataArray, leading: tuple[str, ...] = SAMPLE) -> Iterator[tuple[str, np.ndarray]]:
    """Each scalar of a variable, labelled like `mean[0]`, with only the leading dimensions left."""
    rest = [dimension for dimension in variable.dims if dimension not in leading]
    values = variable.transpose(*rest, *leading).to_numpy()
    for index in np.ndindex(values.shape[: len(rest)]):
        labels = ",".join(str(variable[dimension].to_numpy()[i]) for dimension, i in zip(rest, index, strict=True))
        yield f"{name}[{labels}]" if rest else name, values[index]


def population(design: Design, posterior: xr.Dataset) -> dict[str, np.ndarray]:
    """The scalars that a summary lists, each (chain, draw). Without pooling, the mean over subjects or sessions."""
    hidden = design.model.hidden()
    scalars: dict[str, np.ndarray] = {}
    for stored in posterior.data_vars:
        name = str(stored).replace(storable("/"), "/")
        block = design.blocks.get(name)
        if (
            block is None
            or block.kind in ("effect", "sd")
            or (block.kind == "centre" and family_of(block.name) not in hidden)
        ):
            # Making a DataArray takes time in proportion to the dataset's variables, of which each effect is one.
            if posterior.variables[stored].dims == SAMPLE:
                scalars[name] = posterior.variables[stored].to_numpy()
                continue
            variable = posterior[stored]
            scalars.update(elements(name, variable.mean(design.per) if design.per in variable.dims else variable))
    return scalars


def describe(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The mean, sd and central 95% along the last axis."""
    ordered, count = np.sort(draws, axis=-1), draws.shape[-1]
    result = {"mean": ordered.mean(axis=-1)}
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        centred = ordered - result["mean"][..., None]
        result["sd"] = np.sqrt(np.einsum("...i,...i->...", centred, centred) / (count - 1))
        for name, share in (("lower", 0.025), ("upper", 0.975)):
            below, fraction = divmod(share * (count - 1), 1)
            low, high = ordered[..., int(below)], ordered[..., min(int(below) + 1, count - 1)]
            result[name] = low + fraction * (high - low) if count > 1 else result["sd"]
    return result


def mixing(scalars: dict[str, np.ndarray]) -> pd.DataFrame:
    """The bulk effective sample size and R-hat of each scalar; a single chain is set against itself by halves."""
    from arviz_stats.base import array_stats

    draws, table = np.stack(list(scalars.values())), pd.DataFrame(np.nan, list(scalars), ["ess_bulk", "r_hat"])
    varying = np.ptp(draws, axis=(1, 2)) > 1e-13 * np.abs(draws).max(axis=(1, 2))
    if draws.shape[2] > 3 and varying.any():
        draws = draws[varying]
        table.loc[varying, "ess_bulk"] = array_stats.ess(draws, method="bulk")
        halves = np.concatenate(np.split(draws[..., : draws.shape[2] // 2 * 2], 2, axis=2), axis=1)
        table.loc[varying, "r_hat"] = array_stats.rhat(draws if draws.shape[1] > 1 else halves)
    return table


def mixing_of_suspects(scalars: dict[str, np.ndarray]) -> pd.DataFrame:
    """`mixing` of only the few scalars whose chains differ most, if that is enough to show that some are unmixed."""
    if len(scalars) > 4 * SUSPECTS:
        draws = np.stack(list(scalars.values()))
        half = draws.shape[2] // 2
        halves = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
        deviations = np.abs(halves - halves.mean(axis=(1, 2), keepdims=True))
        shares = [each.mean(axis=2).var(axis=1) / (each.var(axis=(1, 2)) + 1e-300) for each in (halves, deviations)]
        suspects = np.array(list(scalars))[np.argsort(np.maximum(*shares))[-SUSPECTS:]]
        table = mixing({name: scalars[name] for name in suspects})
        if len(unmixed(table)):
            return table
    return mixing(scalars)


def unmixed(table: pd.DataFrame) -> pd.DataFrame:
    return table[(table["r_hat"] > LARGEST_R_HAT) | (table["ess_bulk"] < SMALLEST_ESS)]


def mixing_problem(table: pd.DataFrame) -> list[str]:
    if (poor := unmixed(table).sort_values("ess_bulk")).empty:
        return []
    listed = ", ".join(
        f"{name} (R-hat {row.r_hat:.3f}, ESS {row.ess_bulk:.0f})" for name, row in poor.head(6).iterrows()
    )
    cause = (
        "The chains disagree, so the posterior likely has several modes: fix a parameter or narrow its prior."
        if poor["r_hat"].max() > 1.1
        else "The chains move slowly, likely as the data barely tell these apart: draw more, or simplify the model."
    )
    return [f"Poorly sampled: {listed}{' and more' if len(poor) > 6 else ''}. {cause}"]
