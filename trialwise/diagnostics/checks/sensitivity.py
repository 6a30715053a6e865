"""How much each estimate leans on the priors, by power-scaling (Kallioinen et al. 2024)."""

import itertools

import numpy as np
import pandas as pd

from trialwise.diagnostics.comparison.scores import PARTICLE_DRAWS
from trialwise.errors import InputError, whole_number
from trialwise.results import posterior
from trialwise.results.fit import Fit

POWERS = 0.99, 1.01
SENSITIVE = 0.05  # the paper's threshold
FEWEST_DRAWS = 100
NOISE_PARAMETERS, NOISE_MARGIN = 8, 2.0


def prior_sensitivity(fit: Fit, draws: int | None = None) -> pd.DataFrame:
    """How far each population parameter moves when the prior, or the likelihood, counts a little more or less.

    The priors of centres, effects and sds are scaled, on their link scales; offsets keep theirs.

    Parameters
    ----------
    fit : Fit
    draws : int, optional
        The most draws that the likelihood is computed for.

    Returns
    -------
    DataFrame
        One row a parameter: its sensitivity to the `prior` and to the `likelihood`, and a `diagnosis` where the first
        is 0.05 or more, and twice what Monte Carlo error gives.

    Examples
    --------
    >>> tw.prior_sensitivity(fit)  # doctest: +SKIP
    """
    if fit.draw_count < FEWEST_DRAWS:
        raise InputError(f"prior sensitivity needs a posterior of {FEWEST_DRAWS} draws or more. Fit by 'nuts'.")
    draws = (PARTICLE_DRAWS if fit.by_particles else 4000) if draws is None else draws
    whole_number("draws", draws, FEWEST_DRAWS)
    design, effects = fit.design, fit.effects(min(fit.draw_count, 4000))
    priors = [each.prior.log_density(effects[:, each.span]) for each in design.blocks.values() if each.prior]
    log_prior = np.hstack(priors).sum(axis=1)
    scalars = _scalars(fit, effects)
    table = pd.DataFrame({"prior": _sensitivity(scalars, log_prior)})
    # Set against other draws' priors, a parameter shows the sensitivity that Monte Carlo error alone gives.
    some = dict(itertools.islice(scalars.items(), NOISE_PARAMETERS))
    noise = _sensitivity(some, np.roll(log_prior, len(log_prior) // 2)).mean()
    count = min(draws, fit.draw_count)
    totals = fit.model.total_log_likelihoods(fit.trials, fit.draws(count))
    table["likelihood"] = _sensitivity(_scalars(fit, fit.effects(count)), totals)
    leaning = table["prior"] >= max(SENSITIVE, NOISE_MARGIN * noise)
    table["diagnosis"] = np.select(
        [leaning & (table["likelihood"] < SENSITIVE), leaning], ["mostly the prior", "prior and data both matter"], ""
    )
    return table.rename_axis("parameter")


def _scalars(fit: Fit, effects: np.ndarray) -> dict[str, np.ndarray]:
    scalars = posterior.population(fit.design, posterior.as_dataset(fit.design, effects[None]))
    return {name: each for name, each in scalars.items() if np.ptp(each) > 1e-12 * np.abs(each).max()}


def _sensitivity(scalars: dict[str, np.ndarray], log_density: np.ndarray) -> pd.Series:
    from arviz_stats.base import array_stats

    # So small a power leaves the weights nearly equal, with no tail to smooth.
    less, more = (np.exp((power - 1) * (log_density - log_density.mean()))[None] for power in POWERS)
    return pd.Series(
        {name: float(array_stats.power_scale_sense(x, less, more, *POWERS)) for name, x in scalars.items()}
    )
