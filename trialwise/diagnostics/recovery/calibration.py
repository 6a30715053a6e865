"""Simulation-based calibration (Talts et al. 2018): truth drawn from the prior ranks uniformly among the draws."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.diagnostics.batches import quiet_fit
from trialwise.diagnostics.recovery.recovering import labelled_like
from trialwise.diagnostics.recovery.studies import Source, run_study
from trialwise.errors import InputError, whole_number
from trialwise.results import posterior
from trialwise.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWS = 99  # spread over the chains, so as to be nearly independent
FALSE_ALARMS = 0.01
FEWEST_RUNS = 10
LIKELIHOOD = "log likelihood"


@dataclass(frozen=True)
class Calibration:
    table: pd.DataFrame  # run, parameter, rank (0 to 99), converged, quantile (the rank, from 0 to 1)

    def summary(self) -> pd.DataFrame:
        """ArviZ's test of each parameter's ranks. `uniform` allows for the number of parameters tested."""
        from arviz_stats.base import array_stats

        groups = self.table.groupby("parameter", sort=False)["quantile"]
        p = groups.agg(lambda each: float(array_stats.uniformity_test(each.to_numpy())[0]))
        return pd.DataFrame({"mean_quantile": groups.mean(), "p": p, "uniform": p >= FALSE_ALARMS / len(p)})

    @property
    def passed(self) -> bool:
        return bool(self.summary()["uniform"].all())

    def plot(self) -> "Figure":
        from trialwise.diagnostics.check_plots import plot_ranks

        return plot_ranks(self.table, self.summary())

    def __repr__(self) -> str:
        converged = self.table.groupby("run")["converged"].all()
        verdict = (
            f"{'Calibrated' if self.passed else 'NOT CALIBRATED'}; {converged.sum()} of {len(converged)} converged"
        )
        return f"{verdict}\n{self.summary().to_string(float_format='{:.3g}'.format)}"


def calibrate(model: Any, design: Any, runs: int = 200, simulator: Any = None, **options: Any) -> Calibration:
    """Check that fitting this model to this design gives honest uncertainty.

    Runs that did not converge stay in, since leaving them out would itself skew the ranks.

    Parameters
    ----------
    model : str or model
        Its priors give the true parameters.
    design : Task or table
    runs : int
    simulator : str or model, optional
        The data come from this model instead, and the parameters that both have are ranked.
    **options
        As in `recover_parameters`.

    Returns
    -------
    Calibration
        With `passed`, the ranks in `table`, `summary()` and `plot()`.

    Examples
    --------
    >>> tw.calibrate("q-learning", tw.tasks.blocks(trials=200)).passed  # doctest: +SKIP
    """
    whole_number("runs", runs, FEWEST_RUNS)
    if isinstance(model, Fit) or isinstance(simulator, Fit):
        raise InputError("calibration draws from the priors. Pass fit.model and fit.trials.")
    fitted, source = Source(model, design), Source(model if simulator is None else simulator, design)
    if not fitted.design().parameters.keys() & source.design().parameters.keys():
        raise InputError(f"{fitted.model.name} and {source.model.name} share no free parameter to rank.")
    method = options.get("method", "nuts")
    if method == "mle" or (method == "particle" and len(source.trials.subjects) > 1):
        raise InputError(f"{method} gives no posterior of the population to calibrate. Use 'nuts'.")
    identity = {"calibration": source.identity(), "fitted": fitted.identity()}
    results = run_study(functools.partial(_ranks, fitted, source), runs, identity, options)
    table = pd.DataFrame([row for rows in results for row in rows])
    # The test is for continuous values and is keen on the tails. Equal ranks are spread evenly over their cell, since
    # spreading them at random would let that noise decide.
    ties = table.groupby(["parameter", "rank"])["run"]
    within = (ties.cumcount() + 0.5) / ties.transform("size")
    return Calibration(table.assign(quantile=(table["rank"] + within) / (DRAWS + 1)))


def _ranks(fitted: Source, source: Source, number: int, rng: np.random.Generator, **options: Any) -> list[Any]:
    design = source.design()
    true, trials = source.draw(design, rng)
    fit = quiet_fit(fitted.model, trials, rng, **options)
    if fit.draw_count < DRAWS:
        raise InputError(f"calibration needs at least {DRAWS} draws a fit, not {fit.draw_count}.")
    # The truth, as the fitted model would have it. What the simulator lacks is filled in, and not ranked.
    draws, shared = fit.effects(DRAWS), fit.design.blocks.keys() & design.blocks.keys()
    natural = {name: each.link.inverse(draws[None, :1, each.span]) for name, each in fit.design.blocks.items()}
    natural |= {name: design.blocks[name].link.inverse(true[None, :, design.blocks[name].span]) for name in shared}
    effects = labelled_like(fit.design, fit.design.effects_from(natural)[0], draws)
    scalars = posterior.population(fit.design, posterior.as_dataset(fit.design, effects[None]))
    if shared == fit.design.blocks.keys():
        # It depends on the data, so it also catches a fit that merely returns the prior (Modrák et al. 2023).
        scalars[LIKELIHOOD] = fit.model.total_log_likelihoods(trials, fit.design.draws(effects))[None]
    else:
        # An effect is shown from its parameter's contrasts, so all of those must be shared.
        lacking = {
            each.parameter for name, each in fit.design.blocks.items() if "contrast" in each.kind and name not in shared
        }
        shown = {
            name for parameter, each in fit.design.shown.items() if parameter not in lacking for name in each.names
        }
        scalars = {name: each for name, each in scalars.items() if name in shared | shown}
    rows = []
    for name, (values,) in scalars.items():
        if np.ptp(values) > 1e-12 * np.abs(values).max() or not np.isfinite(values).all():
            rank = int((values[1:] < values[0]).sum() + rng.integers((values == values[0]).sum() or 1))
            rows.append({"run": number, "parameter": name, "rank": rank, "converged": fit.converged})
    return rows
