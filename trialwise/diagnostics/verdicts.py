"""The words for a comparison of models, and for predictive checks."""

from collections.abc import Iterator

import pandas as pd
from scipy import special

from trialwise.diagnostics.comparison import METHODS, NOT_CONVERGED
from trialwise.diagnostics.predictive import Checks
from trialwise.diagnostics.wording import Finding, listed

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
        if warning not in ("", NOT_CONVERGED):
            yield Finding("Best model", f"{name}: {warning}", True)


def _lead(ranked: pd.DataFrame) -> str:
    details = ranked.attrs
    best, others = ranked.index[0], ranked.iloc[1:]
    reach = special.stdtrit(max(details["units"] - 1, 1), 0.975) * others["dse"].fillna(0)
    close = others.index[~(-others["elpd_diff"] > reach.clip(lower=NEGLIGIBLE))]
    leads = [
        f"{name} by {-row['elpd_diff']:,.1f}" + (f" ± {row['dse']:,.1f}" if pd.notna(row["dse"]) else "") + " nats"
        for name, row in others.iterrows()
    ]
    tied = listed(list(map(str, close)), ", ")
    verdict = f"scores best, but cannot be told from {tied}" if tied else "is best"
    text = f"{best} {verdict}. In {METHODS[details['method']]}, it leads {listed(leads)}."
    if "frequency" in ranked:
        top = ranked.loc[ranked["frequency"].idxmax()]
        text += (
            f" If subjects differ in their model, {top.name} is the commonest ({top['frequency']:.0%}), with a"
            f" protected exceedance probability of {top['protected_exceedance']:.3f}."
        )
    return text


def misses(checks: Checks) -> Iterator[Finding]:
    summary = checks.summary()
    missed = [f"{name} ({furthest})" for name, furthest in summary.loc[summary["missed"], "furthest"].items()]
    if missed:
        yield Finding("Checks", f"The model missed {len(missed)} of {len(summary)} checks: {listed(missed)}.", True)
    else:
        yield Finding("Checks", f"Simulations from the model match the data on all {len(summary)} checks.")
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
