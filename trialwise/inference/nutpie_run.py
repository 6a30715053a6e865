"""One run of nutpie on a compiled density."""

import contextlib
import copy
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.inference.cores import available_cores
from trialwise.inference.density import Density
from trialwise.inference.objective import Objective

FEW_UNKNOWNS = 30
SHARE = 4e-4  # seconds of work below which another thread costs more than it gives
STATISTICS = ("diverging", "energy", "depth", "n_steps", "step_size", "mean_tree_accept", "maxdepth_reached")


@contextlib.contextmanager
def spare_cores(objective: Objective, effects: np.ndarray, chains: int, cores: int | None) -> Iterator[Objective]:
    """Where cores outnumber chains, each chain's likelihood is shared out among threads. The draws do not change."""
    threads, values = (cores or available_cores()) // chains, objective.cells(effects)[0][objective.slot_cell]
    if (
        threads < 2
        or (seconds := min(timeit.repeat(lambda: objective.likelihood(values), number=1, repeat=2))) < 2 * SHARE
    ):
        yield objective
        return
    threads, shared = min(threads, int(seconds / SHARE)), copy.copy(objective)
    with ThreadPoolExecutor(chains * (threads - 1)) as pool:
        shared.likelihood = objective.likelihood.threaded(threads, pool)
        yield shared


def sample(
    density: Density, rng: np.random.Generator, progress: bool, settings: dict[str, Any]
) -> tuple[np.ndarray, xr.Dataset]:
    import nutpie
    from nutpie.compile_pymc import CompiledPyMCModel

    size = density.size
    # Chains start further apart than the posterior is wide, where that is affordable, so that R-hat can see modes.
    width = 1.5 if size <= FEW_UNKNOWNS else 0.7
    compiled = CompiledPyMCModel(
        dims={"effects": ("effect",)},
        compiled_logp_func=SimpleNamespace(address=density.function),
        compiled_expand_func=SimpleNamespace(address=density.expand),
        initial_point_func=lambda seed: width * np.random.default_rng(seed).normal(size=size),
        shared_data={},
        shared_var_keys={},
        user_data=density.arguments.table,
        n_expanded=size,
        shape_info=(["effects"], [slice(size)], [(size,)]),
        logp_func=density,  # kept alive for as long as any thread samples
        expand_func=None,
        _n_dim=size,
        _shapes={"effects": (size,)},
        _coords={"effect": pd.Index(np.arange(size))},
    )
    # The blocking call swallows Ctrl-C and returns half-filled chains.
    sampler = nutpie.sample(
        compiled, seed=int(rng.integers(2**63)), save_warmup=False, progress_bar=progress, blocking=False, **settings
    )
    trace = _wait(sampler)
    return trace.posterior["effects"].to_numpy(), trace.sample_stats.to_dataset()[list(STATISTICS)].drop_attrs()


def _wait(sampler: Any) -> xr.DataTree:
    try:
        return sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
