"""Gather the rows of a table."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data.origin import Origin, RawTable
from trialwise.data.trials import Trials
from trialwise.errors import InputError


def gather(source: Any, pattern: str | None, sheet: str | None, decimal: str | None, wanted: list[str]) -> RawTable:
    if isinstance(source, pd.DataFrame):
        name, frame = "the table", source.reset_index(drop=True).rename(columns=str)
        origin = Origin.single("the table, row", np.arange(len(frame)))
    else:
        name, frame = Path(source).name, pd.read_csv(source, dtype=str, keep_default_na=False)
        origin = Origin.single(f"{name}, line", np.arange(len(frame)) + 2)
    if frame.empty:
        raise InputError(f"{name} has no trials.")
    return RawTable(frame, name, origin)


def add_covariates(trials: Trials, covariates: Any, decimal: str | None) -> Trials:
    raise NotImplementedError
