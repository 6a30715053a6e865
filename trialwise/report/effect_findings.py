"""The words for differences between conditions, and for what they assume."""

from collections.abc import Iterator

import pandas as pd

from trialwise.diagnostics.checks.omitted import omitted_effects
from trialwise.errors import counted
from trialwise.models.protocols import LacksCode
from trialwise.parameters.declarations import Parameter
from trialwise.parameters.formulas.parsing import spelled
from trialwise.report.wording import (
    MOST_LISTED,
    Finding,
    declared,
    described,
    drifting,
    in_words,
    interval,
    listed,
)
from trialwise.results.fit import Fit

OBJECTS_BELOW = 0.05
PAIR = ["parameter", "covariate", "level", "reference"]
MOST_CONDITIONS = 4  # named in one sentence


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
        yield from _differences(fit, contrasts, clear)
        if len(omitted) and len(clear):
            yield Finding("Effects", "That holds only if the parameters below are indeed unaffected.", True)
    if len(others := omitted.drop(objections.index)):
        tested = "The data do not object, which does not show it" if others["p"].notna().all() else "It is untested"
        text = f"The model {'also ' * bool(len(objections))}assumes that there is {_none(others)}. {tested}"
        yield Finding("Effects", f"{text}; {_remedy(fit)} assumes nothing of the kind.")


def _differences(fit: Fit, contrasts: pd.DataFrame, clear: pd.DataFrame) -> Iterator[Finding]:
    """One finding for each pair of levels that clearly differ, the surest first; then one on all the rest."""
    parameters, walks = declared(fit), drifting(fit)
    surest_first = clear.fillna({"given": ""}).sort_values("p_direction", ascending=False, kind="stable")
    alike = [*PAIR, surest_first["mean"] > 0]
    groups = [rows.sort_index() for _, rows in surest_first.groupby(alike, sort=False)]
    for rows in groups[:MOST_LISTED]:
        yield Finding("Effects", _sentence(rows, parameters, walks))
    if untold := sum(map(len, groups[MOST_LISTED:])):
        yield Finding("Effects", f"The table under Estimates marks {counted(untold, 'more difference')} as clear.")
    if len(rest := contrasts.drop(clear.index)):
        yield Finding("Effects", _the_rest(rest, len(contrasts)))


def _sentence(rows: pd.DataFrame, parameters: dict[str, Parameter], walks: set[str]) -> str:
    """Of differences that share a parameter, a pair of levels and a sign."""
    name, covariate, level, reference = (str(rows.iloc[0][column]) for column in PAIR)
    quantity = name + " on the first trial" * (name in walks)
    parts = [each.split(":") for each in (covariate, level, reference)]
    if all(len(each) == 2 for each in parts):
        (first, second), (level, other_level), (reference, other_reference) = parts
        claim = (
            f"the change in {quantity} from {first} {reference} to {level} is "
            f"{'more positive' if rows['mean'].iloc[0] > 0 else 'more negative'} "
            f"with {second} {other_level} than {other_reference}"
        )
        opening = f"The effect of {first} depends on {second}"
    else:
        direction = "higher" if rows["mean"].iloc[0] > 0 else "lower"
        claim = f"{quantity} is {direction} with {covariate} {level} than {reference}"
        opening = f"There is a clear effect of {covariate} on {described(name, parameters)}"
    sizes = [interval(row) + f" where {row['given']}" * bool(row["given"]) for _, row in rows.iterrows()]
    return f"{opening}: {claim}. The difference is {in_words(sizes, most=MOST_CONDITIONS)}."


def _the_rest(rest: pd.DataFrame, total: int) -> str:
    if len(rest) < total:
        text = "No other difference between conditions is clear of zero"
    elif total == 1:
        text = f"The difference in {rest['parameter'].iloc[0]}, {interval(rest.iloc[0])}, is not clear of zero"
    else:
        text = f"None of {total:,} differences between conditions is clear of zero"
    text += ", which does not show that there is none."
    alone = rest[(rest["lower"] > 0) | (rest["upper"] < 0)]
    hints = [
        f"of {covariate} on {in_words(names.unique(), most=MOST_CONDITIONS)}"
        for covariate, names in alone.groupby("covariate", sort=False)["parameter"]
    ]
    if hints and total > 1:
        text += (
            f" Some would count if tested alone, but among {total:,} differences may be chance. They hint at an effect "
            f"{listed(hints)}."
        )
    return text


def _none(omitted: pd.DataFrame) -> str:
    """Such as "no effect of drug on alpha or beta"."""
    parameters = omitted.groupby("term", sort=False)["parameter"].agg(lambda names: in_words(names, "or"))
    terms = parameters.index.to_series().groupby(parameters.to_numpy(), sort=False).agg(" or ".join)
    return ", and ".join(f"no effect of {term} on {names}" for names, term in terms.items())


def _remedy(fit: Fit) -> str:
    written = [term for formula in fit.model.formulas_for(fit.trials).values() for term in formula.common]
    return f'effects="{" + ".join(dict.fromkeys(map(spelled, written)))}"'
