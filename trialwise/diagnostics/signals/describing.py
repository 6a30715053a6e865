"""What a regression's result carries beside its table, as plain data: its methods, and what its figure shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from trialwise.diagnostics.signals.series import Estimate, Series
from trialwise.parameters.formulas.parsing import Formula
from trialwise.results.fit import Fit

BINS = 6
DISCOVERY_RATE = 0.05
MOST_PRINTED = 30  # rows
CONTROL_WORDS = {
    "reward": "the trial's reward",
    "choice": "the choice",
    "previous": "the same events of the trial before",
    "time": "time in the session (a linear trend and decaying exponentials)",
}
FAMILY_WORDS = {"normal": "a linear regression", "poisson": "a quasi-Poisson regression with a log link"}
TESTS = {
    "trial": "Within a recording, each slope was tested by t against its variance over all circular shifts of the "
    "residuals, a null that keeps the autocorrelation of both the signal and the regressor.",
    **{
        unit: f"Slopes were estimated for each {unit} and pooled as random effects across {unit}s (Paule–Mandel "
        "variance, Hartung–Knapp test)."
        for unit in ("session", "subject")
    },
}


def methods(
    formula: Formula, fit: Fit, found: Sequence[list[Estimate]], controls: list[str], family: str, draws: int
) -> str:
    """`draws` is 0 where the formula names no latent."""
    held = ["a baseline for each session", *map(CONTROL_WORDS.__getitem__, controls)]
    if {"reward", "choice"} <= {*controls}:
        held.insert(3, "their interaction")
    sentences = [
        f"The signal was analysed by {FAMILY_WORDS[family]}, {formula.text}, with {_in_turn(held)} as covariates.",
        "The signal and the regressors were prewhitened by the noise spectrum of each session.",
    ]
    if draws and fit.draw_count > 1:
        sentences.append(
            f"Latents were the posterior means of the {fit.model.name} model, and the 95% intervals include their "
            f"uncertainty, from {draws} posterior draws."
        )
    elif draws:
        sentences.append(f"Latents were those of the {fit.model.name} model at its point estimates, taken as known.")
    units = {estimate.unit for each in found for estimate in each}
    sentences += [text for unit, text in TESTS.items() if unit in units]
    if (tested := sum(map(bool, found))) > 1:
        sentences.append(
            f"For each term, the false discovery rate across the {tested:,} signals was controlled by the "
            "Benjamini–Hochberg procedure."
        )
    return " ".join(sentences)


def _in_turn(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def overview(result: pd.DataFrame) -> str:
    """The table, or for many signals how many follow each term."""
    if len(result) <= MOST_PRINTED:
        return result.to_string(index=False, float_format="{:.3g}".format)
    return "\n".join(
        f"{term}: {(own['q'] < DISCOVERY_RATE).sum():,} of {own['p'].count():,} signals at a false discovery rate of "
        f"{DISCOVERY_RATE:.0%}, and {(own['p'] < 0.05).sum():,} at p < 0.05."
        for term, own in result.groupby("term", sort=False)
    )


def for_figure(series: Series, estimates: list[Estimate]) -> dict[str, Any]:
    """Of a lone signal: each unit's slopes, and the signal in bins of each term that is one latent."""
    lone = [column[0] for column in series.columns if len(column) == 1]
    return {
        "slopes": {each.term: each.parts for each in estimates if len(each.parts) > 1},
        "unit": estimates[0].unit,
        "curves": {each.label: _curve(series, each.values + each.centre) for each in lone if each.centre is not None},
    }


def _curve(series: Series, latent: np.ndarray) -> dict[str, list[float]]:
    """The signal less its session's mean, averaged within subjects and then over them."""
    frame = pd.DataFrame({"x": latent, "y": series.signal, "subject": series.subject})
    frame["y"] -= frame["y"].groupby(series.session).transform("mean")
    frame["bin"] = np.searchsorted(np.quantile(latent, np.linspace(0, 1, BINS + 1)[1:-1]), latent)
    bins = frame.groupby(["bin", "subject"]).mean().groupby("bin")
    return {"x": bins["x"].mean().tolist(), "y": bins["y"].mean().tolist(), "se": bins["y"].sem().fillna(0).tolist()}
