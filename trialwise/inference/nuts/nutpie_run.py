"""One chain of nutpie on a compiled density."""

import contextlib
import copy
import threading
import timeit
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trialwise.cores import WAKE_EVERY, available_cores
from trialwise.inference.chains import Chain, Run
from trialwise.inference.density.compiled import Density
from trialwise.inference.objective import Objective

FEW_UNKNOWNS = 30
SHARE = 4e-4  # seconds of work below which another thread costs more than it gives
LARGEST_DROP = 5.0  # nats for each unknown, from the peak to a chain's start
MOST_HALVINGS = 30
# On a Normal posterior any step would be accepted, and one near π only mirrors the point.
LARGEST_STEP = 1.2
MOMENT = 0.002  # seconds
REPORT_EVERY = 10  # milliseconds; a chain runs on for about this long after it has drawn enough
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
    # nutpie's first mass matrix is the size of the gradient, which one sd from a Normal's peak is the right one.
    position = rng.normal(size=density.size)
    position = 1.5 * position if density.size <= FEW_UNKNOWNS else np.sign(position)
    lowest = density(np.zeros(density.size))[0] - LARGEST_DROP * (density.size + 10)
    for _ in range(MOST_HALVINGS):
        log_density, gradient = density(position)
        if log_density > lowest and np.isfinite(gradient).all():
            break
        position /= 2
    return position


def sample(density: Density, position: np.ndarray, run: Run) -> Generator[Chain]:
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
    watch = _Watch(run)
    sampler = nutpie.sample(
        compiled,
        draws=run.lengths[-1],
        tune=run.tune,
        chains=1,
        cores=1,
        target_accept=run.target_accept,
        maxdepth=run.max_tree_depth,
        # The Normal part of the density is integrated exactly, so only the rest limits the step size. With few
        # unknowns steps are long anyway, and such a chain would stick in a heavy tail.
        exact_normal_trajectory=size > FEW_UNKNOWNS,
        max_step_size=LARGEST_STEP,
        seed=int(run.rng.integers(2**63)),
        return_raw_trace=True,
        progress_bar=False,
        progress_callback=watch.report,
        progress_rate=REPORT_EVERY,
        blocking=False,
    )
    try:
        drawn = None
        for length in run.lengths:
            while drawn is None or len(drawn.effects) < length:
                drawn = _drawn(sampler, watch, run.tune + length, size)
            yield drawn.first(length)
    finally:
        sampler.cancel()


class _Watch:
    """How far a chain has come. nutpie reports from a thread of its own."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.iterations = 0
        self.changed = threading.Condition()

    def report(self, chains: list[Any]) -> None:
        with self.changed:
            self.run.advance(chains[0].finished_draws - self.iterations)
            self.iterations = chains[0].finished_draws
            self.changed.notify()

    def wait_for(self, iterations: int) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.iterations >= iterations, WAKE_EVERY)


def _drawn(sampler: Any, watch: _Watch, iterations: int, size: int) -> Chain:
    """The draws after at least this many iterations. The sampler is left paused."""
    run = watch.run
    trace = None
    sampler.resume()
    while trace is None and (watch.iterations < iterations or iterations == run.tune + run.lengths[-1]):
        if run.stopped.is_set():
            raise KeyboardInterrupt
        # This raises the sampler's error, if it has one.
        with contextlib.suppress(TimeoutError):
            trace = sampler.wait(timeout=MOMENT)
        watch.wait_for(iterations)
    if trace is None:
        sampler.pause()
        trace = sampler.inspect()
    (draws,), (statistics,) = trace.get_arrow_trace()
    effects = pa.record_batch(draws)["effects"].flatten().to_numpy().reshape(-1, size)
    by_name = pa.record_batch(statistics)
    columns = {ours: by_name[theirs].to_numpy(zero_copy_only=False) for ours, theirs in STATISTICS.items()}
    return Chain(effects[run.tune :], {name: each[run.tune :] for name, each in columns.items()})
