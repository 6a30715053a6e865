"""`fit`: one call for every model and method."""

import importlib
import inspect
import math
import secrets
import time
import warnings
from typing import Any

import numpy as np

from trialwise.cores import one_blas_thread
from trialwise.data import read_trials
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models import registry
from trialwise.parameters.design import Design
from trialwise.progress import watched
from trialwise.results.fit import Fit

# Each method's module, which is imported only when it is used.
METHODS = {"nuts": "nuts.fitting", "smc": "smc.fitting", "particle": "particle.fitting", "mle": "optimise.mle"}
# The least and the most of each option. Each method adds limits of its own, on its time and memory.
RANGES = {
    "draws": (4, 4_000_000),
    "tune": (1, math.inf),
    "chains": (1, math.inf),
    "cores": (1, 10_000),
    "starts": (1, 10_000),
    "particles": (16, math.inf),
    "repairs": (0, 100),
    "seed": (0, math.inf),
}


class ConvergenceWarning(UserWarning):
    """The fit keeps its draws, but they should not be trusted."""


def _method(method: str) -> Any:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    return getattr(importlib.import_module(f"trialwise.inference.{METHODS[method]}"), f"fit_{method}")


def method_options(method: str) -> list[str]:
    own = inspect.signature(_method(method)).parameters.values()
    return [each.name for each in own if each.kind is each.KEYWORD_ONLY] + ["per"] * (method == "mle")


def fit(
    model: Any, trials: Any, method: str = "nuts", seed: int | None = None, progress: bool | None = None, **options: Any
) -> Fit:
    """Fit a model, or a model's name, to a table. The same seed gives the same numbers.

    nuts: draws, tune, chains, cores, target_accept, repairs. smc: draws, chains, cores. particle: particles, draws.
    mle: per ("subject", "session" or "all"), starts. Any other keyword is a setting of the model.
    """
    began, own = time.perf_counter(), method_options(method)
    model = registry.model(model, **{name: value for name, value in options.items() if name not in own})
    options = {name: value for name, value in options.items() if name in own and value is not None}
    for name, value in [*options.items(), ("seed", 0 if seed is None else seed)]:
        if name in RANGES:
            whole_number(name, value, *RANGES[name])
    if not (isinstance(accept := options.get("target_accept", 0.8), float) and 0 < accept < 1):
        raise InputError(f"target_accept must lie between 0 and 1, not {accept!r}.")
    if "starts" in options and "starts" in model.options:
        model = model.with_settings(starts=options["starts"])
    trials, seed = read_trials(trials), secrets.randbelow(2**31) if seed is None else int(seed)
    per = options.pop("per", "subject") if method in ("mle", "particle") else None
    design = Design(model.for_table(trials), trials, per)
    shown = watched() if progress is None else progress
    with one_blas_thread():
        result = _method(method)(design, np.random.default_rng(seed), shown, **options)
    recorded = {name: np.asarray(value).item() for name, value in options.items() if np.ndim(value) == 0}
    result.info |= {"seed": seed, "method_options": recorded, "seconds": time.perf_counter() - began}
    if not result.converged:
        warnings.warn(" ".join(["The fit did not converge.", *result.problems]), ConvergenceWarning, stacklevel=2)
    return result
