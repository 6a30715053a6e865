"""The tables of a fit whose subjects or sessions were fitted apart, and so have no population."""

from typing import TYPE_CHECKING

import pandas as pd

from trialwise.inference import tables

if TYPE_CHECKING:
    from trialwise.inference.result import Fit


def summary(fit: "Fit") -> pd.DataFrame:
    return tables.summary(fit)


def estimates(fit: "Fit", per: str) -> pd.DataFrame:
    return tables.estimates(fit, per)
