"""The report's words: what was found, and a methods paragraph."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import NamedTuple

import pandas as pd
from scipy import special

from trialwise.diagnostics.comparison import METHODS, NOT_CONVERGED
from trialwise.diagnostics.curves import rounded
from trialwise.diagnostics.predictive import Checks
from trialwise.inference.posterior import LARGEST_R_HAT, SMALLEST_ESS
from trialwise.inference.result import Fit
from trialwise.inference.storage import LIBRARIES
from trialwise.models.own import Absent

NEGLIGIBLE = 4.0  # nats; below this a difference's standard error is itself unreliable (Sivula et al. 2020)
MOST_LISTED = 8
FITTED_BY = {
    "nuts": "the No-U-Turn sampler (nutpie)",
    "smc": "sequential Monte Carlo with tempering",
    "particle": "a self-organising particle filter, each subject apart",
    "mle": "maximum likelihood",
}


class Finding(NamedTuple):
    topic: str
    text: str
    worrying: bool = False


def _listed(items: list[str], separator: str = "; ") -> str:
    return separator.join(items[:MOST_LISTED] + [f"and {len(items) - MOST_LISTED} more"] * (len(items) > MOST_LISTED))


def _interval(row: pd.Series) -> str:
    mean, lower, upper = map(rounded, row[["mean", "lower", "upper"]])
    return f"{mean} ({lower} to {upper})" if pd.notna(row["lower"]) else mean


def convergence(name: str, fit: Fit) -> Finding:
    if fit.converged:
        return Finding("Convergence", f"{name} converged.")
    text = " ".join([f"{name} did not converge, so none of its numbers should be relied on.", *fit.problems])
    return Finding("Convergence", text, True)


def best_model(table: pd.DataFrame) -> Iterator[Finding]:
    ranked = table[table["converged"]]
    if len(unranked := table.index[~table["converged"]]):
        yield Finding("Best model", f"Not ranked, having not converged: {_listed(list(map(str, unranked)))}.", True)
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
    tied = _listed(list(map(str, close)), ", ")
    verdict = f"scores best, but cannot be told from {tied}" if tied else "is best"
    text = f"{best} {verdict}. In {METHODS[details['method']]}, it leads {_listed(leads)}."
    if "frequency" in ranked:
        top = ranked.loc[ranked["frequency"].idxmax()]
        text += (
            f" If subjects differ in their model, {top.name} is the commonest ({top['frequency']:.0%}), with a"
            f" protected exceedance probability of {top['protected_exceedance']:.3f}."
        )
    return text


def estimates(fit: Fit, sensitivity: pd.DataFrame | None) -> Iterator[Finding]:
    summary, contrasts = fit.summary().set_index("parameter"), fit.contrasts()
    vague = summary.index[~summary["informed"].astype("string").fillna("True").eq("True")]
    centres = [f"{name} {_interval(row)}" for name, row in summary.drop(vague).iterrows() if ":" not in name]
    if centres:
        kind = "Maximum likelihood" if fit.method == "mle" else "Means and 95% intervals"
        yield Finding("Estimates", f"{kind}: {_listed(centres)}.")
    if len(contrasts):
        clear = contrasts[(contrasts["lower"] > 0) | (contrasts["upper"] < 0)]
        lines = [
            f"{row['parameter']} is {'higher' if row['mean'] > 0 else 'lower'} with {row['covariate']} {row['level']} "
            f"than {row['reference']}{f' (given {given})' if (given := row.fillna('')['given']) else ''}, "
            f"a difference of {_interval(row)}"
            for _, row in clear.sort_values("p_direction", ascending=False, kind="stable").iterrows()
        ]
        count = f"Of {len(contrasts)} difference(s) between conditions, {len(clear) or 'none'} had a 95% interval"
        yield Finding("Effects", f"{count} clear of zero{': ' * bool(lines)}{_listed(lines)}.")
    if len(vague):
        text = f"The data did not inform {_listed(list(vague), ', ')}: what is shown there is mostly the prior."
        yield Finding("Priors", text, True)
    if sensitivity is not None and len(leaning := sensitivity.index[sensitivity["diagnosis"] != ""].difference(vague)):
        yield Finding("Priors", f"Sensitive to the priors: {_listed(list(leaning), ', ')}.")


def misses(checks: Checks) -> Iterator[Finding]:
    summary = checks.summary()
    missed = [f"{name} ({furthest})" for name, furthest in summary.loc[summary["missed"], "furthest"].items()]
    if missed:
        yield Finding("Checks", f"The model missed {len(missed)} of {len(summary)} checks: {_listed(missed)}.", True)
    else:
        yield Finding("Checks", f"Simulations from the model match the data on all {len(summary)} checks.")
    if checks.skipped:
        yield Finding("Checks", f"Not checked: {_listed(list(checks.skipped), ', ')}. The reasons are under Checks.")


def methods(name: str, fit: Fit) -> str:
    model, trials, sizes = fit.model, fit.trials, fit.tree["posterior"].sizes
    scored, source = fit.tree["observed_data"].sizes["row"], f" ({model.source})" * bool(model.source)
    sentences = [
        f"We fitted the model {model.name}{source}{f', here {name},' * (name != model.name)} to {scored:,} scored "
        f"trials of {len(trials.subjects):,} subject(s), by {FITTED_BY[fit.method]}, with seed {fit.info['seed']}.",
        model.conventions,
    ]
    options = [f"{key} = {value}" for key, value in model.options.items() if value and not isinstance(value, dict)]
    sentences += [f"Options: {'; '.join(options)}."] * bool(options)
    if not isinstance(model, Absent):
        sentences += _parameters(fit)
    if fit.method == "mle":
        sentences.append(f"Parameters were estimated per {fit.info['per']}.")
    else:
        sentences.append(f"Estimates rest on {sizes['chain']} chain(s) of {sizes['draw']:,} draws.")
    if fit.method == "nuts":
        sentences.append(
            f"Convergence required no divergence, R-hat up to {LARGEST_R_HAT} and a bulk effective sample size of "
            f"{SMALLEST_ESS} for every population parameter."
        )
    sentences.append(f"The fit {'converged' if fit.converged else 'did not converge'}.")
    versions = fit.info.get("versions") or {each: version(each) for each in LIBRARIES}
    sentences.append(f"Software: {', '.join(f'{key} {value}' for key, value in versions.items())}.")
    return " ".join(filter(None, sentences))


def _parameters(fit: Fit) -> list[str]:
    model, blocks = fit.model, fit.design.blocks.values()
    priors: dict[str, list[str]] = {}
    for block in blocks:
        if block.prior and fit.method != "mle":
            priors.setdefault(str(block.prior), []).append(block.name)
    held = [
        f"{name} = {each.follows or format(each.fixed, 'g')}"
        for name, each in model.parameters(fit.trials).items()
        if name not in fit.design.parameters
    ]
    varying = dict.fromkeys(each.parameter for each in blocks if each.name.endswith(":offset(subject)"))
    parts = {
        "Held": "; ".join(held),
        "Formulas, on the link scale": "; ".join(each.text for each in model.formulas.values()),
        f"With {'correlated ' * model.correlated}Normal offsets by subject on the link scale": ", ".join(varying),
        "Priors": "; ".join(f"{', '.join(names)} ~ {prior}" for prior, names in priors.items()),
    }
    return [f"{title}: {text}." for title, text in parts.items() if text]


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
