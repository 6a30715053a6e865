"""The words for differences between conditions, and for what they assume."""

from collections.abc import Iterator

import pandas as pd

from trialwise.diagnostics.checks.omitted import omitted_effects
from trialwise.models.protocols import LacksCode
from trialwise.parameters.formulas.parsing import spelled
from trialwise.report.wording import Finding, interval, listed
from trialwise.results.fit import Fit

OBJECTS_BELOW = 0.05


def effects(fit: Fit) -> Iterator[Finding]:
    contrasts = fit.contrasts()
    if contrasts.empty:
        return
    has_code = not isinstance(fit.model, LacksCode)
    omitted = omitted_effects(fit) if has_code else pd.DataFrame(columns=["parameter", "term", "p"])
    objections = omitted[omitted["p"] < OBJECTS_BELOW]
    # Fits saved before format 3 have no simultaneous band, so Bonferroni's stands in for it.
    clear = contrasts[contrasts.get("clear", (1 - contrasts["p_direction"]) * len(contrasts) < 0.025)]
    if len(objections):
        text = (
            "No difference between conditions can be trusted yet. The model assumes that there is "
            f"{_none(objections)}, and the data object (p = {objections['p'].min():.2g}). An effect left out of one "
            f"parameter turns up in another: fit again with {_remedy(fit)}."
        )
        yield Finding("Effects", text, True)
    else:
        drifting = {walk.parameter for walk in fit.model.walks(fit.model.parameters(fit.trials))} if has_code else set()
        text = _differences(contrasts, clear, drifting)
        rests_on_omissions = bool(len(omitted) and len(clear))
        caution = " That holds only if the parameters below are indeed unaffected." * rests_on_omissions
        yield Finding("Effects", text + caution, rests_on_omissions)
    if len(others := omitted.drop(objections.index)):
        tested = "The data do not object, which does not show it" if others["p"].notna().all() else "It is untested"
        text = f"The model {'also ' * bool(len(objections))}assumes that there is {_none(others)}. {tested}"
        yield Finding("Effects", f"{text}; {_remedy(fit)} assumes nothing of the kind.")


def _differences(contrasts: pd.DataFrame, clear: pd.DataFrame, drifting: set[str]) -> str:
    lines = [_sentence(row, drifting) for _, row in clear.sort_values("p_direction", ascending=False).iterrows()]
    if len(contrasts) == 1:
        return f"{lines[0]}." if lines else "The one difference between conditions is not clear of zero."
    count = f"{len(clear)} are" if len(clear) > 1 else "one is" if len(clear) else "none is"
    text = (
        f"Of {len(contrasts)} differences between conditions, {count} clear of zero in a 95% band that holds them all"
    )
    text += f"{': ' * bool(lines)}{listed(lines)}."
    if alone := int(((contrasts["lower"] > 0) | (contrasts["upper"] < 0)).sum()) - len(clear):
        text += f" Another {alone} would be so if taken alone, as happens by chance among so many."
    return text


def _sentence(row: pd.Series, drifting: set[str]) -> str:
    quantity = row["parameter"] + " on the first trial" * (row["parameter"] in drifting)
    given = f" (given {row['given']})" if row.fillna("")["given"] else ""
    parts = [str(row[name]).split(":") for name in ("covariate", "level", "reference")]
    if all(len(each) == 2 for each in parts):
        (first, second), (level, other_level), (reference, other_reference) = parts
        return (
            f"the change in {quantity} from {first} {reference} to {level} differs between {second} {other_level} and "
            f"{other_reference}{given}, by {interval(row)}"
        )
    return (
        f"{quantity} is {'higher' if row['mean'] > 0 else 'lower'} with {row['covariate']} {row['level']} "
        f"than {row['reference']}{given}, a difference of {interval(row)}"
    )


def _none(omitted: pd.DataFrame) -> str:
    """Such as "no effect of drug on alpha, beta"."""
    parameters = omitted.groupby("term", sort=False)["parameter"].agg(", ".join)
    terms = parameters.index.to_series().groupby(parameters.to_numpy(), sort=False).agg(" or ".join)
    return ", and ".join(f"no effect of {term} on {names}" for names, term in terms.items())


def _remedy(fit: Fit) -> str:
    written = [term for formula in fit.model.formulas_for(fit.trials).values() for term in formula.common]
    return f'effects="{" + ".join(dict.fromkeys(map(spelled, written)))}"'
