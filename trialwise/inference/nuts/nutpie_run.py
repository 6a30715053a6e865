"""One chain of nutpie on a compiled density."""

import contextlib
import copy
import threading
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.cores import WAKE_EVERY, available_cores
from trialwise.inference.chains import Chain, Run
from trialwise.inference.density.compiled import Density
from trialwise.inference.objective import Objective

FEW_UNKNOWNS = 30
SHARE = 4e-4  # seconds of work below which another thread costs more than it gives
LARGEST_DROP = 5.0  # nats for each unknown, from the peak to a chain's start
MOST_HALVINGS = 30
# ArviZ's names, and nutpie's.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "tree_depth": "depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "acceptance_rate": "mean_tree_accept",
    "reached_max_treedepth": "maxdepth_reached",
}


@contextlib.contextmanager
def spare_cores(objective: Objective, effects: np.ndarray, chains: int, cores: int | None) -> Iterator[Objective]:
    """Where cores outnumber chains, each chain's likelihood is shared out among threads. The draws do not change."""
    threads = (cores or available_cores()) // chains
    if threads > 1:
        values = objective.cells(effects)[0][objective.slot_cell]
        seconds = min(timeit.repeat(lambda: objective.likelihood(values), number=1, repeat=2))
        threads = min(threads, int(seconds / SHARE))
    if threads < 2:
        yield objective
        return
    shared = copy.copy(objective)
    with ThreadPoolExecutor(chains * (threads - 1)) as pool:
        shared.likelihood = objective.likelihood.threaded(threads, pool)
        yield shared


def dispersed_position(density: Density, rng: np.random.Generator) -> np.ndarray:
    """A start further from the peak than the posterior is wide, where that is affordable, but not over a cliff."""
    position = (1.5 if density.size <= FEW_UNKNOWNS else 0.7) * rng.normal(size=density.size)
    lowest = density(np.zeros(density.size))[0] - LARGEST_DROP * (density.size + 10)
    for _ in range(MOST_HALVINGS):
        log_density, gradient = density(position)
        if log_density > lowest and np.isfinite(gradient).all():
            break
        position /= 2
    return position


def sample(density: Density, position: np.ndarray, run: Run) -> Chain:
    """nutpie cannot give its chains their own starts or coordinates, so each is a sampler to itself."""
    import nutpie
    from nutpie.compile_pymc import CompiledPyMCModel

    size = density.size
    compiled = CompiledPyMCModel(
        dims={"effects": ("effect",)},
        compiled_logp_func=SimpleNamespace(address=density.function),
        compiled_expand_func=SimpleNamespace(address=density.expand),
        # nutpie refuses a start at which some element of the gradient is exactly zero.
        initial_point_func=lambda seed: position + 1e-6 * np.random.default_rng(seed).normal(size=size),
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
    reported = 0

    def report(chains: list[Any]) -> None:
        nonlocal reported
        run.advance(chains[0].finished_draws - reported)
        reported = chains[0].finished_draws

    sampler = nutpie.sample(
        compiled,
        draws=run.draws,
        tune=run.tune,
        chains=1,
        cores=1,
        target_accept=run.target_accept,
        maxdepth=run.max_tree_depth,
        seed=int(run.rng.integers(2**63)),
        save_warmup=False,
        progress_bar=False,
        progress_callback=report,
        blocking=False,
    )
    trace = _wait(sampler, run.stopped)
    statistics = {ours: trace.sample_stats[theirs].to_numpy()[0] for ours, theirs in STATISTICS.items()}
    return Chain(trace.posterior["effects"].to_numpy()[0], statistics)


def _wait(sampler: Any, stopped: threading.Event) -> xr.DataTree:
    while not stopped.is_set():
        with contextlib.suppress(TimeoutError):
            return sampler.wait(timeout=WAKE_EVERY)
    sampler.cancel()
    raise KeyboardInterrupt
