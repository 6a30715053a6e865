"""`fit`: one call for every model and method."""

import inspect
import math
import pkgutil
import secrets
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialwise.cores import one_blas_thread
from trialwise.data import read_trials
from trialwise.errors import ConvergenceWarning, InputError, unknown, whole_number
from trialwise.models import registry
from trialwise.parameters.design import Design
from trialwise.results.fit import Fit


@dataclass(frozen=True)
class Method:
    """A way to fit. Its function takes a design, a random generator, whether to show progress, and its options."""

    function: str  # within this package; imported only when it is used
    per: str | None = None  # the units that it fits apart, if it fits no population
    design_options: tuple[str, ...] = ()  # the keywords of `Design` that the user may set
    model_options: tuple[str, ...] = ()  # its options that also reach a model with a setting of that name

    def load(self) -> Callable[..., Fit]:
        return pkgutil.resolve_name(f"trialwise.inference.{self.function}")


METHODS = {
    "nuts": Method("nuts.fitting:fit_nuts"),
    "smc": Method("smc.fitting:fit_smc"),
    "particle": Method("particle.fitting:fit_particle", per="subject"),
    "mle": Method("optimise.mle:fit_mle", per="subject", design_options=("per",), model_options=("starts",)),
}
# The least and the most of each option. Each method adds limits of its own, on its time and memory.
RANGES = {
    "draws": (4, 4_000_000),
    "tune": (1, math.inf),
    "chains": (1, math.inf),
    "cores": (1, 10_000),
    "starts": (1, math.inf),
    "particles": (16, math.inf),
    "repairs": (0, 100),
    "seed": (0, math.inf),
}
SHARES = ("target_accept",)  # options that lie between 0 and 1


def method_options(method: str) -> list[str]:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    arguments = inspect.signature(METHODS[method].load()).parameters.values()
    return [*(each.name for each in arguments if each.kind is each.KEYWORD_ONLY), *METHODS[method].design_options]


def _check_ranges(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name in RANGES:
            whole_number(name, value, *RANGES[name])
        if name in SHARES and not (isinstance(value, float) and 0 < value < 1):
            raise InputError(f"{name} must lie between 0 and 1, not {value!r}.")


def fit(
    model: Any, trials: Any, method: str = "nuts", seed: int | None = None, progress: bool | None = None, **options: Any
) -> Fit:
    """Fit a model to a table of trials.

    Parameters
    ----------
    model : str or Model
        A built-in model's name, such as "q-learning", or a model.
    trials : path, DataFrame or Trials
        Anything that `read_trials` takes.
    method : {"nuts", "smc", "particle", "mle"}
        "nuts" samples the hierarchical posterior. "smc" does too, for smaller models, and gives the log evidence.
        "particle" is the iFEP particle filter and "mle" is maximum likelihood; both fit each subject apart.
    seed : int, optional
        The same seed gives the same numbers. By default one is drawn, and kept in `fit.info["seed"]`.
    progress : bool, optional
        False hides it. It is a bar in a terminal or a notebook, and elsewhere a line now and then, after 10 s.
    **options
        The method's options, below. Any other keyword is a setting of the model, such as `effects` or `fixed`.

    Other Parameters
    ----------------
    draws : int
        Of each chain: 2000 for smc and 4000 for particle. Without it, nuts stops once its draws are good enough.
    chains : int, default 4
        For nuts and smc.
    cores : int, optional
        For nuts and smc; by default all that are available. The draws do not depend on it.
    tune : int
        For nuts, the warm-up iterations of each chain: 100 with up to 30 unknowns, 400 with a sampled walk, else 60.
    target_accept : float
        For nuts: 0.9 with up to 30 unknowns, and 0.85 with more.
    repairs : int, default 3
        For nuts, how many repairs may follow an attempt that did not converge. One given up early counts as half.
    particles : int, default 100000
        For particle.
    per : {"subject", "session", "all"}, default "subject"
        For mle, what has parameters of its own.
    starts : int, default 16
        For mle, how many points the search starts from. A model that is fitted by EM has its own default.

    Returns
    -------
    Fit
        The draws, with their summary, estimates and latents.

    Warns
    -----
    ConvergenceWarning
        If the draws should not be trusted. `fit.problems` says why.

    Examples
    --------
    >>> import trialwise as tw
    >>> task = tw.tasks.blocks(trials=200)
    >>> table = tw.model("q-learning").simulate(task, subjects=8, seed=1, alpha=0.3, forgetting=0.1, beta=3)
    >>> fit = tw.fit("q-learning", table, seed=1)
    >>> summary = fit.summary()
    >>> maxima = tw.fit("q-learning", table, "mle", fixed={"bias": 0}).estimates()
    """
    began = time.perf_counter()
    own = method_options(method)
    chosen = METHODS[method]
    model = registry.model(model, **{name: value for name, value in options.items() if name not in own})
    options = {name: value for name, value in options.items() if name in own and value is not None}
    seed = secrets.randbelow(2**31) if seed is None else seed
    _check_ranges(options | {"seed": seed})
    seed = int(seed)
    if shared := options.keys() & chosen.model_options & model.options.keys():
        model = model.with_settings(**{name: options[name] for name in shared})

    trials = read_trials(trials)
    for_design = {name: options.pop(name) for name in chosen.design_options if name in options}
    design = Design(model.for_table(trials), trials, **({"per": chosen.per} | for_design))
    with one_blas_thread():
        result = chosen.load()(design, np.random.default_rng(seed), progress is not False, **options)
    recorded = {name: np.asarray(value).item() for name, value in options.items() if np.ndim(value) == 0}
    result.info |= {"seed": seed, "method_options": recorded, "seconds": time.perf_counter() - began}
    if not result.converged:
        warnings.warn(" ".join(["The fit did not converge.", *result.problems]), ConvergenceWarning, stacklevel=2)
    return result
