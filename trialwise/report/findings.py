"""The report's words: what was found, and a methods paragraph."""

from collections.abc import Iterator
from importlib.metadata import version

import pandas as pd

from trialwise.models import catalogue
from trialwise.models.protocols import LacksCode
from trialwise.parameters.declarations import setting_for
from trialwise.report.effect_findings import effects
from trialwise.report.verdicts import fitted_apart
from trialwise.report.wording import Finding, interval, listed
from trialwise.results.fit import Fit
from trialwise.results.posterior import LARGEST_R_HAT, SMALLEST_ESS
from trialwise.results.storage.saving import LIBRARIES

FITTED_BY = {
    "nuts": "the No-U-Turn sampler (nutpie)",
    "pymc": "a sampler of our choice in PyMC",
    "smc": "sequential Monte Carlo with tempering",
    "particle": "a self-organising particle filter, each subject apart",
    "mle": "maximum likelihood",
}
WITH_JUMPS = "Hamiltonian Monte Carlo with jumps between modes"
CONTRASTS = (
    "A term's contrasts are centred, exchangeable between its levels and per sd of a numeric covariate; where a term "
    "has several, they are Normal with its contrast sd. A difference was called clear if it was so in a simultaneous "
    "95% band over all differences."
)


def convergence(name: str, fit: Fit) -> Finding:
    if fit.converged:
        return Finding("Convergence", f"{name} converged.")
    text = " ".join([f"{name} did not converge, so none of its numbers should be relied on.", *fit.problems])
    return Finding("Convergence", text, True)


def estimates(fit: Fit, sensitivity: pd.DataFrame | None) -> Iterator[Finding]:
    summary = fit.summary().set_index("parameter")
    if "median" in summary:
        yield from fitted_apart(fit)
        yield from _curiosity(fit)
        return
    vague = summary.index[~summary["informed"].astype("string").fillna("True").eq("True")]
    names = {name: name for name in summary.index.drop(vague) if ":" not in name}
    if "curiosity" in names and "drift" in summary.index and "curiosity_start" not in summary.index:
        names["curiosity"] = "curiosity on the first trial"  # as saved before format 3
    first = sorted(names, key=lambda name: name != "curiosity")
    centres = [f"{names[name]} {interval(summary.loc[name])}" for name in first]
    if centres:
        kind = "Maximum likelihood" if fit.method == "mle" else "Means and 95% intervals"
        yield Finding("Estimates", f"{kind}: {listed(centres)}.")
    yield from _curiosity(fit)
    yield from effects(fit)
    if len(vague):
        text = f"The data did not inform {listed(list(vague), ', ')}: what is shown there is mostly the prior."
        yield Finding("Priors", text, True)
    if sensitivity is not None and len(leaning := sensitivity.index[sensitivity["diagnosis"] != ""].difference(vague)):
        yield Finding("Priors", f"Sensitive to the priors: {listed(list(leaning), ', ')}.")


def _curiosity(fit: Fit) -> Iterator[Finding]:
    if verdict := fit.curiosity_verdict:
        yield Finding("Curiosity", verdict, not fit.info.get("rivals", {}).get("survives"))


def methods(name: str, fit: Fit) -> str:
    model = fit.model
    sizes = fit.tree["posterior"].sizes
    scored = fit.tree["observed_data"].sizes["row"]
    title = f"{model.name} ({model.source})" if model.source else model.name
    if name != model.name:
        title += f", here {name},"
    jumps = _jumps(fit)
    by_pymc = fit.method == "pymc"
    seed = "" if by_pymc else f", with seed {fit.info['seed']}"
    sentences = [
        f"We fitted the model {title} to {scored:,} scored trials of {len(fit.trials.subjects):,} subject(s), "
        f"by {WITH_JUMPS if jumps else FITTED_BY[fit.method]}{seed}.",
        jumps,
        "Any terms that were added to the model in PyMC are not described here." if by_pymc else "",
    ]
    if responses := catalogue.response_names(model):
        sentences.append(f"Response model: {', then '.join(responses)}.")
    sentences += [model.conventions, catalogue.reward_note(model)]
    if options := catalogue.notable_options(model):
        sentences.append(f"Options: {'; '.join(f'{key} = {_plainly(value)}' for key, value in options.items())}.")
    if not isinstance(model, LacksCode):
        sentences += _parameters(fit)
    if fit.method == "mle":
        sentences.append(f"Parameters were estimated per {fit.info['per']}.")
    else:
        sentences.append(f"Estimates rest on {sizes['chain']} chain(s) of {sizes['draw']:,} draws.")
    if fit.method in ("nuts", "pymc"):
        sentences.append(
            f"Convergence required no divergence, R-hat up to {LARGEST_R_HAT} and a bulk effective sample size of "
            f"{SMALLEST_ESS} for every population parameter."
        )
    sentences.append(f"The fit {'converged' if fit.converged else 'did not converge'}.")
    versions = fit.info.get("versions") or {each: version(each) for each in LIBRARIES}
    sentences.append(f"Software: {', '.join(f'{key} {value}' for key, value in versions.items())}.")
    return " ".join(filter(None, sentences))


def _jumps(fit: Fit) -> str:
    """The sentence for a fit whose last attempt jumped between modes, and so has no draw of NUTS; else nothing."""
    last = (fit.info.get("attempts") or [{}])[-1]
    if not last.get("with_jumps"):
        return ""
    modes = []
    if last.get("peak_jumps"):
        modes.append("the modes of the whole posterior")
    if last.get("subject_jumps", True):
        modes.append("each subject's modes (Neal's ensemble MCMC)")
    return (
        "The No-U-Turn sampler (nutpie) mixed poorly or left modes unweighed, so its draws were discarded; those "
        "reported come from Hamiltonian trajectories of random length, alternating with jumps that leave the "
        f"posterior unchanged, between {' and between '.join(modes)}."
    )


def _plainly(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) and value else str(value)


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
        "Formulas, on the link scale": "; ".join(_formulas(fit)),
        f"With {'correlated ' * model.correlated}Normal offsets by subject on the link scale": ", ".join(varying),
        "Priors": "; ".join(f"{', '.join(names)} ~ {prior}" for prior, names in priors.items()),
    }
    return [f"{title}: {text}." for title, text in parts.items() if text] + [CONTRASTS] * bool(fit.design.shown)


def _formulas(fit: Fit) -> list[str]:
    """Those that say more than the default, with the terms that the design added."""
    formulas = {} if fit.info["per"] else fit.model.formulas_for(fit.trials)
    added = fit.design.added_terms
    return [
        f"{name} ~{formula.text.partition('~')[2]}" + f" + {added.get(name)}" * (name in added)
        for name, formula in formulas.items()
        if formula.common or setting_for(name, fit.model.formulas)
    ]
