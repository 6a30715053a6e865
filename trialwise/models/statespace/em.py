"""Maximum likelihood: EM from several starts, finished by a quasi-Newton search on the exact gradient."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trialwise.compiler.likelihood import Likelihood
from trialwise.models.statespace.arrays import Arrays
from trialwise.models.statespace.kernels.passes import Program
from trialwise.models.statespace.m_step import MOST_CORRELATED
from trialwise.models.statespace.series import Series
from trialwise.models.statespace.settings import ArrayModel

TRIAL_STEPS, FINAL_STEPS, FINALISTS = 25, 200, 3
MOST_HALVINGS = 12


@dataclass(frozen=True)
class Climb:
    parameters: Arrays  # in their natural shapes
    log_likelihoods: np.ndarray  # at the start and after each step
    converged: bool


class Climbable(ArrayModel):
    """What the search needs of a model."""

    @abstractmethod
    def _likelihood(self, series: Series, per_trial: Collection[str]) -> Likelihood: ...

    @abstractmethod
    def _scoring(self, series: Series, arrays: Arrays) -> Program:
        """A program that fills POINTWISE."""

    @abstractmethod
    def _improve(self, series: Series, arrays: Arrays) -> tuple[float, Arrays]:
        """A step of EM on arrays of their natural shape: their log-likelihood, and the next arrays."""

    @abstractmethod
    def _guess(self, series: Series, attempt: int, rng: np.random.Generator) -> Arrays: ...

    def _attempts(self, series: Series) -> int:
        return self.options["starts"]

    def _floors(self) -> dict[str, float]:
        """The smallest value that a fit gives to each sd, and how near to ±1 it takes a correlation."""
        return {}

    def _widened(self, arrays: Arrays) -> Arrays | None:
        """If some variance has collapsed onto its observations: the arrays with an ordinary one in its place."""
        return None


def _total(program: Program) -> float:
    total = program.total()
    return total if np.isfinite(total) else -np.inf


def _log_likelihood(model: Climbable, series: Series, arrays: Arrays) -> float:
    whole = model._complete({name: arrays[name][None, None] for name in model.specs})
    return _total(model._scoring(series, whole))


def climb(model: Climbable, series: Series, arrays: Arrays, steps: int, tolerance: float) -> Climb:
    """EM, until a step gains less than `tolerance`.

    A stationary start, a diffuse one or a partly fixed covariance has no exact M-step. Its step is halved until
    the likelihood rises, which keeps probabilities and covariances valid.
    """
    with np.errstate(all="ignore"):
        log_likelihood, proposal = model._improve(series, arrays)
        history, converged = [log_likelihood], False
        while len(history) <= steps and np.isfinite(log_likelihood) and not converged:
            for _ in range(MOST_HALVINGS):
                if len(history) < steps:
                    reached, following = model._improve(series, proposal)
                else:  # no step follows the last
                    reached, following = _log_likelihood(model, series, proposal), {}
                if reached >= log_likelihood - 1e-13 * abs(log_likelihood):
                    break
                proposal = {name: (arrays[name] + proposal[name]) / 2 for name in proposal}
            converged = not reached > log_likelihood + tolerance
            if reached >= log_likelihood:
                arrays, log_likelihood, proposal = proposal, reached, following
                history.append(log_likelihood)
    return Climb({name: arrays[name] for name in model.specs}, np.array(history), converged)


def polish(model: Climbable, series: Series, start: Climb) -> Climb:
    """EM crawls near a maximum, above all near one on an edge."""
    from scipy.optimize import minimize

    values, floors = model._to_scalars(start.parameters), model._floors()
    if not values:
        return replace(start, converged=True)
    likelihood, declared = model._likelihood(series, ()), {each.name: each for each in model.declared(None)}
    links, owner = [declared[name].link for name in values], np.empty(likelihood.size, np.int64)
    for at, name in enumerate(values):
        owner[likelihood.slots[name].positions] = at
    positive, bounded = (np.array([link.name == kind for link in links]) for kind in ("log", "logit"))
    unit = np.where(positive | bounded, 1.0, [declared[name].prior.arguments[-1] for name in values])
    origin = np.array(
        [link(max(v, 1e-300) if link.name == "log" else v) for link, v in zip(links, values.values(), strict=True)]
    )
    usual_floors = np.where(bounded, MOST_CORRELATED / 5, 1e-300)
    margin = np.log([floors.get(name, usual) for name, usual in zip(values, usual_floors, strict=True)])
    highest = np.where(bounded, np.log(2) - margin, 300.0)
    lowest = np.where(bounded, -highest, margin)
    limits = np.array([np.minimum(lowest - origin, 0), np.maximum(highest - origin, 0)])
    limits[:, ~(positive | bounded)] = [[-np.inf], [np.inf]]
    best: list[Any] = [start.log_likelihoods[-1], None]

    def loss(shift: np.ndarray) -> tuple[float, np.ndarray]:
        x = origin + unit * shift
        natural = np.where(positive, np.exp(x), np.where(bounded, np.tanh(x / 2), x))
        totals, gradient = likelihood(natural[owner])
        gradient = np.bincount(owner, gradient) * np.where(
            positive, natural, np.where(bounded, (1 - natural**2) / 2, unit)
        )
        if not np.isfinite(totals.sum() + gradient.sum()):
            return abs(best[0]) + 1e3, np.zeros(len(x))
        if totals.sum() > best[0]:
            best[:] = totals.sum(), natural
        return start.log_likelihoods[-1] - totals.sum(), -gradient

    options = {"maxiter": 3000, "maxfun": 6000, "ftol": 1e-12, "gtol": 1e-7, "maxcor": 30}
    with np.errstate(all="ignore"):
        result = minimize(loss, np.zeros(len(values)), jac=True, method="L-BFGS-B", bounds=limits.T, options=options)
    converged = result.status != 1  # a line search that fails has met the likelihood's rounding
    if best[1] is None:
        return replace(start, converged=converged)
    arrays = model._from_scalars(dict(zip(values, best[1][:, None, None], strict=True)))
    return Climb(
        {name: arrays[name][0, 0] for name in model.specs}, np.append(start.log_likelihoods, best[0]), converged
    )


def search(model: Climbable, series: Series, rng: np.random.Generator, thorough: bool) -> Climb:
    """The best of several starts. A collapsed variance has no bound on its likelihood, so it is judged widened."""

    def merit(each: Climb) -> float:
        if (widened := model._widened(each.parameters)) is None:
            return each.log_likelihoods[-1]
        return _log_likelihood(model, series, widened)

    def finish(each: Climb) -> Climb:
        each = climb(model, series, each.parameters, FINAL_STEPS, 1e-4)
        return polish(model, series, each) if thorough and np.isfinite(each.log_likelihoods[-1]) else each

    guesses = (model._guess(series, attempt, rng) for attempt in range(model._attempts(series)))
    ranked = sorted((climb(model, series, each, TRIAL_STEPS, 1e-4) for each in guesses), key=merit, reverse=True)
    # Two starts at one height are on one hill.
    heights = np.array([np.inf, *(each.log_likelihoods[-1] for each in ranked)])
    finalists = [
        each for each, near in zip(ranked, np.isclose(heights[1:], heights[:-1], 0, 1e-3), strict=True) if not near
    ]
    best = max(map(finish, finalists[:FINALISTS]), key=merit)
    if not thorough and (widened := model._widened(best.parameters)) is not None:
        return replace(best, parameters=widened)
    return best


class Expectations:
    """A program for one set of arrays, which sums the gradient of each over all the series."""

    def __init__(self, series: Series, arrays: Arrays) -> None:
        self.program: Program
        self.program, self.slots = series.program({name: array[None, None] for name, array in arrays.items()})
        self.by_lane = {name: np.zeros((*array.shape, series.width)) for name, array in arrays.items()}
        for name, gradient in self.by_lane.items():
            self.program.table(gradient[None, None], "all", self.slots[name] + 1)

    def run(self) -> tuple[float, Arrays]:
        """The log-likelihood, and its gradient by each array."""
        log_likelihood = _total(self.program)
        return log_likelihood, {name: each.sum(axis=-1) for name, each in self.by_lane.items()}
