"""The words for a comparison of models, for subjects fitted apart, and for predictive checks."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from trialwise.diagnostics.checks.predictive import Checks
from trialwise.diagnostics.comparison.ranking import METHODS, NOT_CONVERGED
from trialwise.diagnostics.comparison.scores import floor_doubts
from trialwise.diagnostics.curves import FREE_RUNNING, rounded
from trialwise.errors import counted
from trialwise.report.wording import MOST_LISTED, Finding, in_words, listed
from trialwise.results.fit import Fit

MOST_DETAILED = 3  # missed checks whose size a finding gives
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
    tied = in_words(close, "or", MOST_LISTED)
    verdict = f"scores best, but cannot be told from {tied}" if tied else "is best"
    opening = "On the choices alone, " * bool(details.get("choices_only"))
    text = f"{opening}{best} {verdict}. In {METHODS[details['method']]}, it leads {in_words(leads, most=MOST_LISTED)}."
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
    missed = summary[summary["missed"]].sort_values("p", kind="stable")
    if len(missed):
        text = f"The model missed {len(missed)} of {counted(len(summary), 'check')}"
        details = [f"“{name}” ({furthest})" for name, furthest in missed["furthest"].items()]
        details[MOST_DETAILED:] = [f"“{name}”" for name in missed.index[MOST_DETAILED:]]
        yield Finding("Checks", f"{text}. It does not reproduce {in_words(details, 'or', MOST_LISTED)}.", True)
    elif (summary["kind"] == FREE_RUNNING).any():
        where = " in any condition" * (len(checks.levels) > 1)
        text = f"None of {counted(len(summary), 'check')} found a misfit{where}: simulations from the fit behave as the"
        yield Finding("Checks", f"{text} data do. Other models may pass them too.")
    else:
        text = f"Only {counted(len(summary), 'weak check')} could be run, one trial ahead. No misfit was found, but a"
        yield Finding("Checks", f"{text} wrong model often passes those, so this one is largely untested.", True)
    if checks.skipped:
        yield Finding("Checks", f"Not checked: {in_words(checks.skipped, most=MOST_LISTED)}. Checks, below, says why.")


def comparison_methods(table: pd.DataFrame) -> str:
    details = table.attrs
    source = " (Vehtari et al. 2017)" if details["method"] in ("loo", "waic") else ""
    if details.get("choices_only"):
        text = (
            f"The choices alone were scored by {METHODS[details['method']]}{source}: each trial was left out whole, "
            "and only its choice predicted."
        )
    else:
        text = (
            f"Models were scored by {METHODS[details['method']]}{source}, on the likelihood one trial ahead with any "
            "latent path integrated out."
        )
    if details["units"] > 1:
        text += f" Standard errors take the {details['units']:,} {details['unit']}s as independent."
    if "frequency" in table:
        text += (
            " Model frequencies and protected exceedance probabilities (Stephan et al. 2009; Rigoux et al. 2014) have "
            "each subject's score in the place of its log evidence."
        )
    return text
