"""Simulation studies on a user's own design: what parameter recovery, model recovery and calibration share."""

import functools
import hashlib
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.metadata import version
from types import CodeType
from typing import Any, cast

import numpy as np
import pandas as pd

from trialwise.data import Trials, read_trials
from trialwise.diagnostics.batches import run_batch
from trialwise.errors import InputError, unknown
from trialwise.inference.fitting import method_options
from trialwise.models import registry, tasks
from trialwise.models.base import Model
from trialwise.models.protocols import PlaysTask
from trialwise.parameters.declarations import Draws, Parameter
from trialwise.parameters.design import Design
from trialwise.parameters.priors import REAL, Link, as_prior
from trialwise.results.fit import Fit

BATCH_OPTIONS = ("seed", "executor", "folder", "progress")


class Source:
    """Makes tables with known parameters: a fit's posterior draws, or a model's priors, with `truth` laid over them.

    `design` is a table or a task; a fit brings its own table, and may be given a task to play on it.
    """

    def __init__(self, model: Any, design: Any = None, truth: Mapping[str, Any] | None = None) -> None:
        self.task = design if isinstance(design, tasks.Task) else None
        self.posterior = model.effects(min(model.draw_count, 1000)) if isinstance(model, Fit) else None
        if isinstance(model, Fit):
            if design is not None and self.task is None:
                raise InputError("a fit is simulated on its own table. Leave the table out, or pass fit.model.")
            self.trials, self.model, self.per = model.trials, model.model, model.info["per"]
        elif design is None:
            raise InputError("a model needs a design to simulate: a table of trials, or one of trialwise.tasks.")
        else:
            self.trials, self.per = self.task.design if self.task else read_trials(design), None
            self.model = self._settled(registry.model(model))
        if isinstance(self.model, PlaysTask):
            self.task = self.model.task_on(self.trials, self.task)
        elif self.task:
            raise InputError(f"{self.model.name} plays no task. Give a table like the one to be fitted.")
        links = settable(self.design())
        self.truth: dict[str, Any] = {}
        for name, value in (truth or {}).items():
            if name not in links:
                raise unknown("parameter", name, links, f"truth of {self.model.name}")
            link = links[name]
            if isinstance(value, numbers.Real) and not link.lower < float(value) < link.upper:
                raise InputError(f"truth of {name} must lie between {link.lower:g} and {link.upper:g}, not {value:g}.")
            self.truth[name] = value if isinstance(value, numbers.Real) else as_prior(value, name).within(link)

    def _settled(self, model: Any) -> Any:
        """A task's own table has no rewards yet, and a model takes its reward scale from them."""
        if self.task is None or self.trials.reward.any() or not isinstance(model, PlaysTask):
            return model.for_table(self.trials)
        if self.task.levels:
            rewards = np.resize(np.array(self.task.levels, float), len(self.trials))
        else:
            parameters = cast(Model, model).free_parameters(self.trials)
            typical = Draws.single({name: each.link.inverse(each.prior.centre) for name, each in parameters.items()})
            rewards = model.play(self.trials, typical, np.random.default_rng(0), self.task)["reward"][:, 0]
        return cast(Model, model).for_table(replace(self.trials, reward=rewards))

    def design(self) -> Design:
        return Design(self.model, self.trials, self.per)

    def draw(self, design: Design, rng: np.random.Generator) -> tuple[np.ndarray, Trials]:
        """The true effects, of shape (1, size), and a table simulated from them."""
        if self.posterior is None:
            effects = design.draw_prior(1, rng)
        else:
            effects = np.nan_to_num(self.posterior[[rng.integers(len(self.posterior))]])
        drawn = effects.copy()
        shown = {}
        for name, value in self.truth.items():
            block = design.blocks.get(name)
            if not isinstance(value, numbers.Real):
                value = value.link.inverse(value.quantile(rng.random(block.size if block else None)))
            if block:
                effects[0, block.span] = block.link(value)
            else:
                shown[name] = float(value)
        for block in design.blocks.values():
            if block.scale:
                new, old = (design.predictors[block.scale].values(each.T) for each in (effects, drawn))
                effects[0, block.span] *= (new / old)[block.scale_cells, 0]
        effects[0] = design.with_shown_effects(effects[0], shown)
        task = {"task": self.task} if self.task else {}
        return effects, next(self.model.replicate(self.trials, design.draws(effects), rng, **task))

    def identity(self) -> dict[str, Any]:
        """All that decides what is simulated."""
        digest = hashlib.sha256(self.trials.fingerprint().encode())
        arrays = [pd.util.hash_pandas_object(self.trials.table).to_numpy(), self.posterior]
        for array in [*arrays, *(self.task.values.values() if self.task else ())]:
            digest.update(b"" if array is None else np.ascontiguousarray(array).tobytes())
        task = self.task and {"code": _own_code(self.task), "settings": _settings_of(self.task)}
        truth = {name: repr(value) for name, value in sorted(self.truth.items())}
        return {"model": identity_of(self.model), "data": digest.hexdigest(), "task": task, "truth": truth}


def settable(design: Design) -> dict[str, Link]:
    """All that `truth` may name, with each one's range."""
    links = {name: each.link for name, each in design.blocks.items() if each.prior and "contrast" not in each.kind}
    return links | {name: REAL for shown in design.shown.values() for name in shown.names}


def identity_of(model: Model) -> dict[str, Any]:
    """Its settings; for a user's class also the code of its methods, so that an edited model starts a new batch."""
    return registry.describe(model) | {"code": _own_code(model, *getattr(model, "responses", ()))}


def _own_code(*instances: object) -> str:
    """A digest of the methods and parameters of those of their classes that a user wrote."""
    own = [kind for each in instances for kind in type(each).__mro__ if not kind.__module__.startswith("trialwise.")]
    parts = [each for kind in own for each in vars(kind).values()]
    code = [_code(each.__code__) for each in parts if hasattr(each, "__code__")]
    code += [repr(each) for each in parts if isinstance(each, Parameter)]
    return hashlib.sha256(repr(code).encode()).hexdigest()


def _settings_of(task: tasks.Task) -> str:
    return repr({name: value for name, value in vars(task).items() if name not in ("design", "values")})


def _code(code: CodeType) -> Any:
    constants = [_code(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return code.co_code, code.co_names, [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants]


def run_study(job: Callable[..., Any], runs: int, identity: dict[str, Any], options: dict[str, Any]) -> list[Any]:
    """`job(number, rng, **fit_options)` for each run. `options` are those of the batch, and the rest go to the fits."""
    batch = {name: options[name] for name in BATCH_OPTIONS if name in options}
    fitting = {name: value for name, value in sorted(options.items()) if name not in batch}
    settings = identity | {
        "version": version("trialwise"),
        "options": {n: v for n, v in fitting.items() if n != "cores"},
    }
    if batch.get("executor") is not None and "cores" in method_options(fitting.get("method", "nuts")):
        fitting.setdefault("cores", 1)  # the executor has the cores
    return run_batch(functools.partial(job, **fitting), runs, settings=settings, **batch)
