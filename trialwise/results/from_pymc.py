"""The draws of `model.to_pymc(trials)`, checked against the design and laid out as a fit has them."""

from typing import Any

import numpy as np
import xarray as xr

from trialwise.errors import InputError, counted
from trialwise.parameters.blocks import Block
from trialwise.parameters.design import Design, storable
from trialwise.results import posterior
from trialwise.results.correction import corrected
from trialwise.results.posterior import SAMPLE
from trialwise.results.relabelling import relabel

LARGEST_EXTENSION = 100  # elements of a variable of the user's own; a larger one would swamp the summary
NEEDS_EXPORT = (
    "Fit.from_idata takes draws of model.to_pymc(trials), for the same model and table. The variables of a model "
    "built with observe mean what you made them mean: read those with ArviZ, and pass them to model.latents."
)


def adopted(
    design: Design, idata: Any, rng: np.random.Generator
) -> tuple[dict[str, xr.Dataset], list[str], dict[str, Any]]:
    """A fit's groups, problems and details."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise InputError("idata must be what pm.sample returns: an xarray DataTree with a posterior group.")
    theirs = idata.children["posterior"].to_dataset()
    _check_observed(design, idata)
    effects = design.effects_from({name: _block_draws(block, theirs) for name, block in design.blocks.items()})
    statistics = xr.Dataset()
    if "sample_stats" in idata.children:
        statistics = _plain(idata.children["sample_stats"].to_dataset(), theirs, largest=1)
    problems = []
    if divergences := sum(int(statistics[name].sum()) for name in {"diverging"} & {*statistics}):
        problems.append(f"{counted(divergences, 'divergent transition')}. Raise target_accept, or narrow the priors.")

    effects, check = corrected(design, relabel(design, effects), rng)
    draws = posterior.as_dataset(design, effects)
    extension = _extension(design, theirs.drop_vars(list(draws.data_vars), errors="ignore"))
    own = _plain(theirs[extension], theirs, LARGEST_EXTENSION)
    if (kept := check.pop("kept", None)) is not None:
        own, statistics = _resampled(own, kept), _resampled(statistics, kept)
    draws = draws.assign(own.data_vars)
    problems += posterior.mixing_problem(posterior.mixing(posterior.population(design, draws)))
    groups = {"posterior": draws} | ({"sample_stats": statistics} if statistics else {})
    if "observed_data" in idata.children:
        extension += [str(name) for name in idata["observed_data"].data_vars if name != design.model.observed_name]
    return groups, problems, {"extension": extension} | ({"grid_check": check} if check else {})


def _check_observed(design: Design, idata: xr.DataTree) -> None:
    if "observed_data" not in idata.children:
        return
    name = design.model.observed_name
    found = idata.children["observed_data"].data_vars.get(name)
    if found is None or f"{name}_row" in found.dims:
        raise InputError(f"these draws are of another PyMC model. {NEEDS_EXPORT}")
    if not np.array_equal(found, np.nan_to_num(design.model.observed(design.trials)[design.scored])):
        raise InputError(
            f"these draws are for other data than {design.trials.source}. Pass the table that was sampled."
        )


def _block_draws(block: Block, theirs: xr.Dataset) -> np.ndarray:
    if (variable := theirs.data_vars.get(storable(block.name))) is None or not {*SAMPLE} <= {*variable.dims}:
        raise InputError(f"the posterior has no {block.name!r} by chain and draw. {NEEDS_EXPORT}")
    variable = variable.transpose(*SAMPLE, ...)
    if variable.shape[2:] != ((block.size,) if block.dimension else ()):
        raise InputError(f"{block.name!r} has shape {variable.shape[2:]} in each draw. {NEEDS_EXPORT}")
    if (dimension := storable(block.dimension or "")) in variable.coords:
        labels = [str(each) for each in block.labels]
        variable = variable.assign_coords({dimension: variable[dimension].to_numpy().astype(str)})
        if {*labels} != {*variable[dimension].to_numpy()}:
            raise InputError(f"{block.name!r} is for other levels of {dimension} than the table's. {NEEDS_EXPORT}")
        variable = variable.sel({dimension: labels})
    values = variable.to_numpy()
    if not (values.size and np.isfinite(values).all()):
        raise InputError(
            f"{block.name!r} has missing draws, as when sampling is interrupted. Select the finished ones."
        )
    if values.min() < block.link.lower or values.max() > block.link.upper:
        raise InputError(f"{block.name!r} has draws that its prior, {block.prior}, rules out. {NEEDS_EXPORT}")
    return values


def _extension(design: Design, rest: xr.Dataset) -> list[str]:
    """The user's own variables, less PyMC's transformed copies. None may be one that other settings would give."""
    names = [str(name) for name in rest.data_vars if not str(name).endswith("__")]
    parameters = {storable(name) for name in design.model.parameters(design.trials)}
    for name in names:
        if name.partition(":")[0] in parameters:
            raise InputError(
                f"the posterior has {name!r}, which {design.model.name} with these settings does not estimate. "
                "Pass the model that was sampled, or rename that variable if it is your own."
            )
    return names


def _plain(group: xr.Dataset, theirs: xr.Dataset, largest: int) -> xr.Dataset:
    """The numeric variables with up to `largest` elements a draw, with chains and draws numbered from zero."""
    sizes = {name: theirs.sizes[name] for name in SAMPLE}
    kept = {
        storable(str(name)): each.drop_attrs().transpose(*SAMPLE, ...)
        for name, each in group.data_vars.items()
        if each.dtype.kind in "biuf"
        and sizes.items() <= each.sizes.items()
        and each.size <= largest * sizes["chain"] * sizes["draw"]
    }
    return xr.Dataset(kept).assign_coords({name: np.arange(size) for name, size in sizes.items()})


def _resampled(group: xr.Dataset, kept: np.ndarray) -> xr.Dataset:
    chain = np.arange(len(kept))[:, None]
    return group.copy(data={name: each.to_numpy()[chain, kept] for name, each in group.data_vars.items()})
