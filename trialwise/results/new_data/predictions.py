"""Each trial's probabilities, averaged over draws of the parameters."""

from typing import Any

import numpy as np

from trialwise.data import Trials
from trialwise.models.protocols import HasStates, WeighsArms
from trialwise.parameters.declarations import Draws
from trialwise.results.pointwise import log_mean_exp


def log_likelihoods(model: Any, trials: Trials, draws: Draws, wanted: np.ndarray) -> np.ndarray:
    """(wanted rows, draws), and 0 for a row that is not scored."""
    place = np.cumsum(wanted) - 1
    result = np.zeros((wanted.sum(), draws.count))
    for rows, values in model.pointwise(trials, draws):
        kept = wanted[rows]
        result[place[rows[kept]]] = values[kept]
    return np.where(np.isnan(result), -np.inf, result)


def log_scores(model: Any, trials: Trials, draws: Draws) -> np.ndarray:
    result = np.zeros(len(trials))
    for rows, values in model.pointwise(trials, draws):
        result[rows] = log_mean_exp(values)
    return result


def arm_probabilities(
    model: Any, trials: Trials, draws: Draws, weights: np.ndarray | None = None, wanted: np.ndarray | None = None
) -> np.ndarray:
    """(rows, arms), and NaN on a miss. With `weights`, (wanted rows, draws), only the wanted rows are filled."""
    result = np.full((len(trials), len(trials.arms)), np.nan)
    if not _weighs_arms(model):
        return result
    for rows, chances in model.choice_probabilities(trials, draws):
        if weights is None or wanted is None:
            result[rows] = chances.mean(axis=1)
            continue
        kept = wanted[rows]
        own = weights[np.searchsorted(np.flatnonzero(wanted), rows[kept])]
        result[rows[kept]] = np.einsum("rd,rda->ra", own, chances[kept])
    return result


def as_columns(model: Any, trials: Trials, probabilities: np.ndarray, log_score: np.ndarray) -> dict[str, np.ndarray]:
    log_score = np.where(model.scored(trials), log_score, np.nan)
    by_arm = dict(zip(trials.arms, probabilities.T, strict=True)) if _weighs_arms(model) else {}
    if isinstance(model, HasStates) and len(model.observed_columns()) == 1:  # type: ignore[attr-defined]
        by_arm = _of_two_levels(model, trials, log_score)
    return {f"choice_probability_{arm}": each for arm, each in by_arm.items()} | {"log_score": log_score}


def _weighs_arms(model: Any) -> bool:
    return isinstance(model, WeighsArms) and model.has_choice


def _of_two_levels(model: Any, trials: Trials, log_score: np.ndarray) -> dict[str, np.ndarray]:
    """A state-space model gives the probability of what was observed, which of two levels says it all."""
    levels: list[Any] = next(iter(model.observed_levels().values()), [])
    if len(levels) != 2:
        return {}
    is_second = model.observed(trials) == 1
    second = np.where(is_second, np.exp(log_score), -np.expm1(log_score))
    return {levels[0]: 1 - second, levels[1]: second}
