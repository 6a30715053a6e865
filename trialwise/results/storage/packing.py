"""A factor's many effects as one variable in posterior.nc. netCDF takes time as the square of its variables' number."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from trialwise.results.posterior import SAMPLE

MOST_APART = 100
ENDING = "[all]"
EFFECT = "effects of "  # starts the name of a packed variable's last dimension


def packed(draws: xr.Dataset) -> xr.Dataset:
    """Each long run of variables such as `beta:item[7]` becomes `beta:item[all]`, which has their names as labels."""

    def term(name: Any) -> str:
        return name.partition("[")[0] if ":" in name and draws.variables[name].dims == SAMPLE else name

    variables: dict[Any, Any] = {}
    coordinates: dict[Any, Any] = dict(draws.coords)
    for stem, run in itertools.groupby(draws.data_vars, term):
        own = {name: draws.variables[name] for name in run}
        if len(own) > MOST_APART and EFFECT + stem not in coordinates:
            coordinates[EFFECT + stem] = list(own)
            variables[stem + ENDING] = (*SAMPLE, EFFECT + stem), np.stack([each.values for each in own.values()], -1)
        else:
            variables |= own
    return xr.Dataset(variables, coordinates, draws.attrs)


def unpacked(draws: xr.Dataset) -> xr.Dataset:
    variables: dict[Any, Any] = {}
    coordinates = dict(draws.coords)
    for name in draws.data_vars:
        variable, dimension = draws.variables[name], EFFECT + str(name).removesuffix(ENDING)
        if dimension in variable.dims:
            names = coordinates.pop(dimension).to_numpy().tolist()
            variables |= {each: (SAMPLE, variable.values[..., index]) for index, each in enumerate(names)}
        else:
            variables[name] = variable
    return xr.Dataset(variables, coordinates, draws.attrs)
