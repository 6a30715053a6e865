"""What a run of an agent can put out on each trial."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from trialwise.models.play import choice
from trialwise.models.play.wiring import CHOICE, LOG_LIKELIHOOD, REWARD, SCORED, Trial, flag
from trialwise.recursion import expression as ex
from trialwise.recursion.step import Step

Moments = dict[str, ex.Expr]


def step_with(trial: Trial, outputs: Callable[..., Moments]) -> Step:
    return trial.step(ex.symbol(CHOICE), ex.symbol(REWARD), functools.partial(outputs, trial))


def _log_likelihood(trial: Trial, log_likelihood: ex.Expr, moments: Moments, labels: Any = ()) -> Moments:
    return {LOG_LIKELIHOOD: log_likelihood}


def _weight(trial: Trial, *_: Any, labels: Any = ()) -> Moments:
    return {"weight": ex.select(flag(SCORED), trial.probabilities(ex.symbol(CHOICE)).sum(), 1)}


def _arms(trial: Trial, *_: Any, labels: Any) -> Moments:
    averaged = (ex.exp(trial.score(ex.wrap(arm))[0]) for arm in range(trial.arms))
    return {f"arm {arm}": each for arm, each in enumerate(averaged if trial.integrated else trial.arm_probabilities())}


def _latents(trial: Trial, *_: Any, labels: Any) -> Moments:
    return trial.latents(labels)


def _walks(trial: Trial, log_likelihood: ex.Expr, moments: Moments, labels: Any) -> Moments:
    """Each walk's value, or for an integrated one its moments after the choice and how it moves on."""
    outputs = {walk.value: ex.symbol(walk.value) for walk in trial.walks} | moments
    for walk in trial.integrated:
        outputs |= {f"keep {walk.value}": trial.keep(walk), f"sd {walk.value}": trial.values[walk.sd]}
    return outputs


def _grid(trial: Trial, log_likelihood: ex.Expr, moments: Moments, labels: Any) -> Moments:
    """What the exact filter of one walk needs: the leads where the walk is zero, and their slopes."""
    (walk,), chosen = trial.integrated, ex.symbol(CHOICE)
    slopes = trial.slopes(chosen)[0]
    leads = np.array(choice.leads(trial.logits[0], chosen)) - slopes * ex.symbol(walk.value)
    outputs = {LOG_LIKELIHOOD: log_likelihood, "lapse": trial.values["lapse"], "sd": trial.values[walk.sd]}
    outputs["variance"] = list(moments.values())[-1]
    return (
        outputs | {f"lead {i}": each for i, each in enumerate(leads)} | {f"slope {i}": s for i, s in enumerate(slopes)}
    )


def _with_weight(outputs: Callable[..., Moments]) -> Callable[..., Moments]:
    return lambda trial, *rest, labels: _weight(trial) | outputs(trial, *rest, labels=labels)


OUTPUTS: dict[str, Callable[..., Moments]] = {
    "log likelihood": _log_likelihood,
    "arms": _arms,
    "latents": _latents,
    "walks": _walks,
    "grid": _grid,
    "weight": _weight,
    "weight and arms": _with_weight(_arms),
    "weight and latents": _with_weight(_latents),
    "weight and walks": _with_weight(_walks),
}
