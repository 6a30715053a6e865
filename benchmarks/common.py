"""Timing, tables and inputs that the benchmarks share."""

import contextlib
import importlib.util
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise as tw

SHARED = Path(__file__).parents[2] / "shared"
TURN = 0.01  # seconds of calls in a row, as a sampler makes them, so that each has its data in the cache
RECU = {"alpha": 0.3, "volatility": 0.4, "beta": 4.0, "info_weight": -1.0, "drift": 0.2, "stickiness": 0.2, "bias": 0.1}


@contextlib.contextmanager
def one_core():
    """Pin this process, and every thread that it has started, to one core."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)

    def pin(allowed):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), allowed)

    pin({max(cores)})
    try:
        yield
    finally:
        pin(cores)


def best_times(*functions, seconds=1.5):
    """The fastest call of each. They take turns, so that a noisy machine treats them alike."""
    best = [np.inf] * len(functions)
    for function in functions:
        function()
    end, rounds = time.perf_counter() + seconds, 0
    while (rounds := rounds + 1) <= 3 or time.perf_counter() < end:
        for index, function in enumerate(functions):
            calls, turn_ends = 0, time.perf_counter() + TURN
            while (calls := calls + 1) <= 3 or time.perf_counter() < turn_ends:
                began = time.perf_counter()
                function()
                best[index] = min(best[index], time.perf_counter() - began)
    return best


def show(title, rows):
    print(f"\n{title}\n{pd.DataFrame(rows).to_string(index=False, float_format='{:.3g}'.format)}", flush=True)


def cohort(model, subjects, trials, **parameters):
    task = tw.tasks.blocks(trials=trials)
    table = tw.model(model).simulate(task, subjects=subjects, seed=1, **parameters)
    return tw.read_trials(table[["subject", "trial", "choice", "reward", "p_left", "p_right"]])


def by_subject(trials):
    """Choices and rewards as (trials, subjects), for sessions of one length."""
    rows = trials.sequences().rows.reshape(len(trials.subjects), -1).T
    return trials.choice[rows].astype(float), trials.reward[rows]


def numpyro_peer():
    """The tuned NumPyro model that lies with the real data."""
    spec = importlib.util.spec_from_file_location("q_numpyro", SHARED / "peers" / "q_numpyro.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.model
