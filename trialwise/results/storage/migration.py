"""Fits saved in earlier formats, with the model that they were fitted with."""

from typing import Any

import xarray as xr

from trialwise.parameters.declarations import family_of
from trialwise.parameters.formulas.parsing import parse_formula, spelled


def migrate(version: int, record: dict[str, Any], tree: xr.DataTree) -> None:
    """Bring the model's record, and the draws, up to the present format, in place."""
    if version < 2:
        _from_format_1(record, tree)
    if version < 3:
        _from_format_2(record["settings"])
        if "log_likelihood" in tree and not record.get("own"):
            del tree["log_likelihood"]  # it had ties that az.loo refuses, and is computed again on first use


def _from_format_1(record: dict[str, Any], tree: xr.DataTree) -> None:
    """A GLM-HMM's transitions then varied by subject without a formula that said so."""
    settings, ending = record["settings"], ":offset(subject)"
    if record["name"] == "hmm" and "logistic" in str(settings["emission"]):
        given = {parse_formula(text).parameter for text in settings["formulas"]}
        varying = [str(name).removesuffix(ending) for name in tree["posterior"].data_vars if str(name).endswith(ending)]
        settings["formulas"] += [
            f"{name} ~ (1|subject)"
            for name in varying
            if family_of(name) == "transition" and not given & {name, "transition"}
        ]


def _from_format_2(settings: dict[str, Any]) -> None:
    """Formulas then got no further groups, and had their priors on the user's own coding."""
    settings["formulas"] = [_as_fitted(text) for text in settings["formulas"]]
    settings |= {"grouping": "as-written", "coding": "format-2"}


def _as_fitted(text: str) -> str:
    """An expression was fitted as formulae prints it, without its inner parentheses."""
    from formulae import model_description

    formula = parse_formula(text)
    fitted = {each.text: model_description(each.text).common_terms[-1].name for each in formula.components}
    changed = {old: new for old, new in fitted.items() if old.count("(") > new.count("(") > 0}
    if not changed:
        return text
    terms = " + ".join([*map(spelled, formula.common), *map(str, formula.groups)])
    for old, new in changed.items():
        terms = terms.replace(old, new)
    return f"{formula.parameter} ~ {terms}"
