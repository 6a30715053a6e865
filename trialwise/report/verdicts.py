"""The words for a comparison of models, for subjects fitted apart, and for predictive checks."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from trialwise.diagnostics.checks.predictive import Checks
from trialwise.diagnostics.comparison.ranking import METHODS, NOT_CONVERGED
from trialwise.diagnostics.comparison.scores import floor_doubts
from trialwise.diagnostics.curves import FREE_RUNNING, rounded
from trialwise.report.wording import Finding, listed
from trialwise.results.fit import Fit

NEGLIGIBLE = 4.0  # nats; below this a difference's standard error is itself unreliable (Sivula et al. 2020)


def best_model(table: pd.DataFrame) -> Iterator[Finding]:
    ranked = table[table["converged"]]
    if len(unranked := table.index[~table["converged"]]):
        yield Finding("Best model", f"Not ranked, having not converged: {listed(list(map(str, unranked)))}.", True)
    if len(ranked) < 2:
        yield Finding("Best model", "None can be named: that takes two fits that converged.", True)
    else:
        yield Finding("Best model", _lead(ranked))
    for name, warning in table["warning"].items():
        if warning and not warning.startswith(NOT_CONVERGED):  # a fit's own problems are a finding already
            yield Finding("Best model", f"{name}: {warning}", True)


def _lead(ranked: pd.DataFrame) -> str:
    details = ranked.attrs
    best, others = ranked.index[0], ranked.iloc[1:]
    reach = special.stdtrit(max(details["units"] - 1, 1), 0.975) * others["dse"].fillna(0)
    if "monte_carlo_se" in ranked:
        noise = ranked["monte_carlo_se"].fillna(0)
        reach = np.hypot(reach, 2 * np.hypot(noise[best], noise.iloc[1:]))
    close = others.index[~(-others["elpd_diff"] > reach.clip(lower=NEGLIGIBLE))]
    leads = [
        f"{name} by {-row['elpd_diff']:,.1f}" + (f" ± {row['dse']:,.1f}" if pd.notna(row["dse"]) else "") + " nats"
        for name, row in others.iterrows()
    ]
    tied = listed(list(map(str, close)), ", ")
    verdict = f"scores best, but cannot be told from {tied}" if tied else "is best"
    text = f"{best} {verdict}. In {METHODS[details['method']]}, it leads {listed(leads)}."
    if details["subjects"] > 1 and details["unit"] != "subject":
        text += f" That holds for these {details['subjects']} subjects, who are too few to speak for others."
    if "frequency" in ranked:
        top = ranked.loc[ranked["frequency"].idxmax()]
        text += (
            f" If subjects differ in their model, {top.name} is the commonest ({top['frequency']:.0%}), with a"
            f" protected exceedance probability of {top['protected_exceedance']:.3f}."
        )
    return text


def fitted_apart(fit: Fit) -> Iterator[Finding]:
    """The estimates of a fit whose summary has medians."""
    summary = fit.summary().set_index("parameter")
    units, count = f"{fit.info['per']}s", len(fit.estimates())
    vague = summary["informed"].astype("string").fillna("True").ne("True")
    # Where half are at a bound, so may the median be.
    sound = summary[(2 * summary["at_bound"] < summary["estimated"]) & ~vague]
    described = [f"{name} {rounded(row['median'])}{_quartiles(row)}" for name, row in sound.iterrows()]
    if described and count == 1:
        yield Finding("Estimates", f"Maximum likelihood: {listed(described)}.")
    elif described:
        yield Finding(
            "Estimates",
            f"Medians and quartiles of {count:,} {units} fitted apart: {listed(described)}. These describe the "
            "separate estimates, noise and all. For the population and its interval, fit by 'nuts'.",
        )
    flaws = {
        "At a bound or without one, so that the size means nothing": summary["at_bound"],
        "Not estimated, since the data do not bear on it": count - summary["estimated"],
    }
    for flaw, counts in flaws.items():
        names = [f"{name}{f' ({n:,} of {count:,} {units})' * (count > 1)}" for name, n in counts.items() if n]
        if names:
            yield Finding("Estimates", f"{flaw}: {listed(names)}.", True)
    for doubt in floor_doubts(fit):
        yield Finding("Estimates", doubt, True)
    if vague.any():
        names = list(summary.index[vague])
        yield Finding("Priors", f"For most {units}, {listed(names, ', ')} is little more than the prior.", True)


def _quartiles(row: pd.Series) -> str:
    if pd.isna(row["lower_quartile"]):
        return ""
    return f" ({rounded(row['lower_quartile'])} to {rounded(row['upper_quartile'])})"


def misses(checks: Checks) -> Iterator[Finding]:
    summary = checks.summary()
    missed = [f"{name} ({furthest})" for name, furthest in summary.loc[summary["missed"], "furthest"].items()]
    if missed:
        yield Finding("Checks", f"The model missed {len(missed)} of {len(summary)} checks: {listed(missed)}.", True)
    elif (summary["kind"] == FREE_RUNNING).any():
        text = f"None of {len(summary)} checks found a misfit: {listed(list(summary.index))}."
        yield Finding("Checks", f"{text} Other models may pass them too.")
    else:
        text = f"Only {len(summary)} weak check(s), one trial ahead, could be run. They found no misfit, but a wrong"
        yield Finding("Checks", f"{text} model often passes them, so this one is largely untested.", True)
    if checks.skipped:
        yield Finding("Checks", f"Not checked: {listed(list(checks.skipped), ', ')}. The reasons are under Checks.")


def comparison_methods(table: pd.DataFrame) -> str:
    details = table.attrs
    text = f"Models were scored by {METHODS[details['method']]}, on the likelihood one trial ahead with any latent path"
    text += " integrated out."
    if details["units"] > 1:
        text += f" Standard errors take the {details['units']:,} {details['unit']}s as independent."
    if "frequency" in table:
        text += (
            " Model frequencies and protected exceedance probabilities follow Stephan et al. (2009) and Rigoux et al."
        )
        text += " (2014), with each subject's score in the place of its log evidence."
    return text
