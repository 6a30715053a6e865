"""Fits saved in earlier formats, with the model that they were fitted with."""

from typing import Any

import xarray as xr

from trialwise.models.formulas import parse_formula
from trialwise.models.parameters import family_of


def migrate(version: int, record: dict[str, Any], tree: xr.DataTree) -> None:
    """Bring the model's record, and the draws, up to the present format, in place."""
    if version < 2:
        _from_format_1(record, tree)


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
