"""Curiosity net of its rivals, and the verdict on whether a fit's curiosity survives them."""

from typing import Any

import numpy as np
from scipy import optimize, stats

from trialwise.cores import one_blas_thread
from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.inference.optimise.population_mean import PopulationMean, population_mean
from trialwise.models.agent import Agent
from trialwise.models.learners.curious.rivals import rivals_for
from trialwise.models.protocols import WeighsInformation
from trialwise.results.fit import Fit

LEVEL = 0.05
MOST_ARMS = 16  # the rivals' step grows with the arms, and past this it takes long to compile
RIVALS = "forgetting, habit and other ways to learn"


def net_curiosity(model: Agent, trials: Trials, rng: np.random.Generator) -> dict[str, Any]:
    """The population's curiosity beside every rival, with its 95% interval and two-sided p, as plain data."""
    if len(trials.arms) > MOST_ARMS:
        raise InputError(
            f"the test against rivals takes up to {MOST_ARMS} arms, and {trials.source} has {len(trials.arms)}."
        )
    rivals = rivals_for(model, trials)
    try:
        with one_blas_thread():
            found = population_mean(rivals, trials, rng, is_a_finding=lambda each: _p(each) < LEVEL)
    except np.linalg.LinAlgError as reason:
        raise InputError(f"the rivals of curiosity could not be fitted to {trials.source}: {reason}.") from None
    index = found.names.index("info_weight")
    weight = float(found.mean[index])
    error = float(np.sqrt(found.covariance[index, index]))
    # Curiosity is in units of reward, which the fit may have scaled otherwise.
    unit = 1.0 if model.binary_rewards else rivals.options["reward_scale"] / model.options["reward_scale"]
    lower, estimate, upper = (unit * _curiosity_quantile(found, share) for share in (LEVEL / 2, 0.5, 1 - LEVEL / 2))
    return {
        "estimate": estimate,
        "lower": lower,
        "upper": upper,
        "p": _p(found),
        "info_weight": weight,
        "info_weight_error": error,
        "degrees_of_freedom": found.degrees_of_freedom,
        "modes": found.modes,
    }


def _p(found: PopulationMean) -> float:
    index = found.names.index("info_weight")
    return float(
        2 * stats.t.sf(abs(found.mean[index]) / found.covariance[index, index] ** 0.5, found.degrees_of_freedom)
    )


def _curiosity_quantile(found: PopulationMean, share: float) -> float:
    """Of info_weight/beta. info_weight is widened to its t interval, so that the interval and p always agree."""
    pair = [found.names.index("info_weight"), found.names.index("beta")]
    weight, log_beta = found.mean[pair]
    weight_sd, log_beta_sd = np.sqrt(np.diag(found.covariance)[pair])
    correlation = found.covariance[pair[0], pair[1]] / (weight_sd * log_beta_sd)
    weight_sd *= stats.t.isf(LEVEL / 2, found.degrees_of_freedom) / stats.norm.isf(LEVEL / 2)

    nodes, masses = np.polynomial.hermite_e.hermegauss(40)
    betas = np.exp(log_beta + log_beta_sd * nodes)
    given_beta = stats.norm(weight + correlation * weight_sd * nodes, weight_sd * np.sqrt(1 - correlation**2))
    reach = (abs(weight) + 20 * weight_sd) / betas.min()
    return float(
        optimize.brentq(lambda c: np.average(given_beta.cdf(c * betas), weights=masses) - share, -reach, reach)
    )


def judged(fit: Fit, net: dict[str, Any]) -> dict[str, Any]:
    """`net`, with whether the fit's own curiosity survives, and a verdict to print."""
    figures = f"{net['estimate']:.2f} (95% interval {net['lower']:.2f} to {net['upper']:.2f}, p = {net['p']:.2g})"
    direction = "seek" if net["estimate"] > 0 else "shun"
    clear = net["p"] < LEVEL
    own = fit.summary().set_index("parameter")["mean"].get("curiosity", net["estimate"])
    survives = bool(clear and own * net["estimate"] > 0)
    if survives:
        verdict = (
            f"survives its rivals: net of {RIVALS} it is {figures}, "
            f"so these choices {direction} information in a way that none of those explains."
        )
    elif clear:
        verdict = f"changes sign against its rivals: net of {RIVALS} it is {figures}, so do not trust this fit's own."
    else:
        verdict = (
            f"does not survive its rivals: net of {RIVALS} it is {figures}, "
            "so these choices do not show that information is sought or shunned."
        )
    verdict = f"Average curiosity {verdict}"
    if net["modes"] > 1:
        verdict += (
            f" The rivals explain the choices about equally well in {net['modes']} ways, which the interval spans."
        )
    if _compares_conditions(fit):
        assert isinstance(fit.model, WeighsInformation)
        verdict += (
            " This test says nothing of differences between conditions: those are net of forgetting and habit only "
            f"in a fit of {fit.model.hybrid} with effects=."
        )
    return net | {"survives": survives, "verdict": verdict}


def _compares_conditions(fit: Fit) -> bool:
    blocks = fit.design.blocks.values()
    return any(block.kind in ("effect", "contrast") and block.parameter in ("info_weight", "beta") for block in blocks)
