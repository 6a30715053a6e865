"""The report's words: what was found, and a methods paragraph."""

from collections.abc import Iterator
from importlib.metadata import version

import pandas as pd

from trialwise.diagnostics.wording import Finding, interval, listed
from trialwise.inference.posterior import LARGEST_R_HAT, SMALLEST_ESS
from trialwise.inference.result import Fit
from trialwise.inference.storage import LIBRARIES
from trialwise.models.own import Absent

FITTED_BY = {
    "nuts": "the No-U-Turn sampler (nutpie)",
    "smc": "sequential Monte Carlo with tempering",
    "particle": "a self-organising particle filter, each subject apart",
    "mle": "maximum likelihood",
}


def convergence(name: str, fit: Fit) -> Finding:
    if fit.converged:
        return Finding("Convergence", f"{name} converged.")
    text = " ".join([f"{name} did not converge, so none of its numbers should be relied on.", *fit.problems])
    return Finding("Convergence", text, True)


def estimates(fit: Fit, sensitivity: pd.DataFrame | None) -> Iterator[Finding]:
    summary, contrasts = fit.summary().set_index("parameter"), fit.contrasts()
    vague = summary.index[~summary["informed"].astype("string").fillna("True").eq("True")]
    centres = [f"{name} {interval(row)}" for name, row in summary.drop(vague).iterrows() if ":" not in name]
    if centres:
        kind = "Maximum likelihood" if fit.method == "mle" else "Means and 95% intervals"
        yield Finding("Estimates", f"{kind}: {listed(centres)}.")
    if len(contrasts):
        clear = contrasts[(contrasts["lower"] > 0) | (contrasts["upper"] < 0)]
        lines = [
            f"{row['parameter']} is {'higher' if row['mean'] > 0 else 'lower'} with {row['covariate']} {row['level']} "
            f"than {row['reference']}{f' (given {given})' if (given := row.fillna('')['given']) else ''}, "
            f"a difference of {interval(row)}"
            for _, row in clear.sort_values("p_direction", ascending=False, kind="stable").iterrows()
        ]
        count = f"Of {len(contrasts)} difference(s) between conditions, {len(clear) or 'none'} had a 95% interval"
        yield Finding("Effects", f"{count} clear of zero{': ' * bool(lines)}{listed(lines)}.")
    if len(vague):
        text = f"The data did not inform {listed(list(vague), ', ')}: what is shown there is mostly the prior."
        yield Finding("Priors", text, True)
    if sensitivity is not None and len(leaning := sensitivity.index[sensitivity["diagnosis"] != ""].difference(vague)):
        yield Finding("Priors", f"Sensitive to the priors: {listed(list(leaning), ', ')}.")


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
