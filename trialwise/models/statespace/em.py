"""Maximum likelihood: EM from several starts, finished by a quasi-Newton search on the exact gradient."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from trialwise.models.statespace.arrays import Arrays
from trialwise.models.statespace.batch import Batch
from trialwise.models.statespace.kernels.passes import Program
from trialwise.models.statespace.m_step import MOST_CORRELATED

if TYPE_CHECKING:
    from trialwise.models.statespace.scoring import Scoring

TRIAL_STEPS, FINAL_STEPS, FINALISTS = 25, 200, 3


@dataclass(frozen=True)
class Climb:
    parameters: Arrays  # in their natural shapes
    log_likelihoods: np.ndarray  # at the start and after each step
    converged: bool


def level_of(model: "Scoring", batch: Batch, arrays: Arrays) -> float:
    whole = model._complete({name: arrays[name][None, None] for name in model.blocks})
    return level if np.isfinite(level := model._scoring(batch, whole).total()) else -np.inf


def climb(model: "Scoring", batch: Batch, arrays: Arrays, steps: int, tolerance: float) -> Climb:
    """EM, until a step gains less than `tolerance`.

    A stationary start, a diffuse one or a partly fixed covariance has no exact M-step. Its step is halved until
    the likelihood rises, which keeps probabilities and covariances valid.
    """
    with np.errstate(all="ignore"):
        level, proposal = model._improve(batch, arrays)
        history, converged = [level], False
        while len(history) <= steps and np.isfinite(level) and not converged:
            for _ in range(12):
                last = len(history) == steps
                reached, following = (level_of(model, batch, proposal), {}) if last else model._improve(batch, proposal)
                if reached >= level - 1e-13 * abs(level):
                    break
                proposal = {name: (arrays[name] + proposal[name]) / 2 for name in proposal}
            converged = not reached > level + tolerance
            if reached >= level:
                arrays, level, proposal = proposal, reached, following
                history.append(level)
    return Climb({name: arrays[name] for name in model.blocks}, np.array(history), converged)


def polish(model: "Scoring", batch: Batch, start: Climb) -> Climb:
    """EM crawls near a maximum, above all near one on an edge."""
    from scipy.optimize import minimize

    values, floors = model._to_scalars(start.parameters), model._floors()
    if not values:
        return Climb(start.parameters, start.log_likelihoods, True)
    likelihood, declared = model._likelihood(batch, ()), {each.name: each for each in model.declared(None)}
    links, owner = [declared[name].link for name in values], np.empty(likelihood.size, np.int64)
    for at, name in enumerate(values):
        owner[likelihood.slots[name].positions] = at
    positive, bounded = (np.array([link.name == kind for link in links]) for kind in ("log", "logit"))
    unit = np.where(positive | bounded, 1.0, [declared[name].prior.arguments[-1] for name in values])
    origin = np.array(
        [link(max(v, 1e-300) if link.name == "log" else v) for link, v in zip(links, values.values(), strict=True)]
    )
    margin = np.log(
        [
            floors.get(name, MOST_CORRELATED / 5 if link.name == "logit" else 1e-300)
            for name, link in zip(values, links, strict=True)
        ]
    )
    highest = np.where(bounded, np.log(2) - margin, 300.0)
    lowest = np.where(bounded, -highest, margin)
    limits = np.where(
        positive | bounded,
        [np.minimum(lowest - origin, 0), np.maximum(highest - origin, 0)],
        np.array([[-np.inf], [np.inf]]),
    )
    best: list[Any] = [start.log_likelihoods[-1], None]

    def loss(shift: np.ndarray) -> tuple[float, np.ndarray]:
        x = origin + unit * shift
        natural = np.where(positive, np.exp(x), np.where(bounded, np.tanh(x / 2), x))
        totals, gradient = likelihood(natural[owner])
        slope = np.bincount(owner, gradient) * np.where(
            positive, natural, np.where(bounded, (1 - natural**2) / 2, unit)
        )
        if not np.isfinite(totals.sum() + slope.sum()):
            return abs(best[0]) + 1e3, np.zeros(len(x))
        if totals.sum() > best[0]:
            best[:] = totals.sum(), natural
        return start.log_likelihoods[-1] - totals.sum(), -slope

    options = {"maxiter": 3000, "maxfun": 6000, "ftol": 1e-12, "gtol": 1e-7, "maxcor": 30}
    with np.errstate(all="ignore"):
        result = minimize(loss, np.zeros(len(values)), jac=True, method="L-BFGS-B", bounds=limits.T, options=options)
    converged = result.status != 1  # a line search that fails has met the likelihood's rounding
    if best[1] is None:
        return Climb(start.parameters, start.log_likelihoods, converged)
    arrays = model._from_scalars(dict(zip(values, best[1][:, None, None], strict=True)))
    return Climb(
        {name: arrays[name][0, 0] for name in model.blocks}, np.append(start.log_likelihoods, best[0]), converged
    )


def search(model: "Scoring", batch: Batch, rng: np.random.Generator, thorough: bool) -> Climb:
    """The best of several starts. A collapsed variance has no bound on its likelihood, so it is judged widened."""

    def merit(each: Climb) -> float:
        if (widened := model._widened(each.parameters)) is None:
            return each.log_likelihoods[-1]
        return level_of(model, batch, widened)

    def finish(each: Climb) -> Climb:
        each = climb(model, batch, each.parameters, FINAL_STEPS, 1e-4)
        return polish(model, batch, each) if thorough and np.isfinite(each.log_likelihoods[-1]) else each

    guesses = (model._guess(batch, attempt, rng) for attempt in range(model._attempts(batch)))
    ranked = sorted((climb(model, batch, each, TRIAL_STEPS, 1e-4) for each in guesses), key=merit, reverse=True)
    # Two starts at one height are on one hill.
    levels = np.array([np.inf, *(each.log_likelihoods[-1] for each in ranked)])
    finalists = [
        each for each, near in zip(ranked, np.isclose(levels[1:], levels[:-1], 0, 1e-3), strict=True) if not near
    ]
    best = max(map(finish, finalists[:FINALISTS]), key=merit)
    if not thorough and (widened := model._widened(best.parameters)) is not None:
        return replace(best, parameters=widened)
    return best


class Expectations:
    """A program for one set of arrays, which sums the gradient of each over the whole batch."""

    def __init__(self, batch: Batch, arrays: Arrays) -> None:
        self.program: Program
        self.program, self.slots = batch.program({name: array[None, None] for name, array in arrays.items()})
        self.by_lane = {name: np.zeros((*array.shape, batch.width)) for name, array in arrays.items()}
        for name, slope in self.by_lane.items():
            self.program.table(slope[None, None], "all", self.slots[name] + 1)

    def run(self) -> tuple[float, Arrays]:
        level = self.program.total()
        return level if np.isfinite(level) else -np.inf, {
            name: each.sum(axis=-1) for name, each in self.by_lane.items()
        }
