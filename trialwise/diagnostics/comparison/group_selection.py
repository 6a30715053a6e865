"""Random-effects model selection: subjects may follow different models (Stephan et al. 2009; Rigoux et al. 2014)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from trialwise.errors import InputError


def select_models(log_evidence: Any) -> pd.DataFrame:
    """How common each model is among subjects, and the chance that it is the commonest.

    Parameters
    ----------
    log_evidence : DataFrame or array
        One row a subject and one column a model.

    Returns
    -------
    DataFrame
        One row a model: `frequency`, `exceedance` and `protected_exceedance`. The last allows for all being equally
        common, the chance of which is `attrs["omnibus_risk"]`.

    Examples
    --------
    >>> tw.select_models({"a": [0, 0, 0], "b": [-50, -50, -50]})["frequency"].round(2).tolist()
    [0.8, 0.2]
    """
    table = pd.DataFrame(log_evidence)
    evidence, models = table.to_numpy(float), table.shape[1]
    if models < 2 or not len(table) or not np.isfinite(evidence.max(axis=1)).all():
        raise InputError("model selection needs a log evidence for each subject (row) under two or more models.")
    evidence = evidence - evidence.max(axis=1, keepdims=True)
    counts = np.ones(models)  # of the Dirichlet distribution over the models' frequencies
    for _ in range(100_000):
        previous, counts = counts, 1 + special.softmax(evidence + special.digamma(counts), axis=1).sum(axis=0)
        if np.abs(counts - previous).max() < 1e-9:
            break
    log_frequency = special.digamma(counts) - special.digamma(counts.sum())
    divergence = (
        special.gammaln(counts.sum())
        - special.gammaln(counts).sum()
        - special.gammaln(models)
        + (counts - 1) @ log_frequency
    )
    differing = special.logsumexp(evidence + log_frequency, axis=1).sum() - divergence
    equal = special.logsumexp(evidence - np.log(models), axis=1).sum()
    risk, exceedance = float(special.expit(equal - differing)), _exceedance(counts)
    result = pd.DataFrame(
        {
            "frequency": counts / counts.sum(),
            "exceedance": exceedance,
            "protected_exceedance": (1 - risk) * exceedance + risk / models,
        },
        table.columns,
    )
    result.attrs["omnibus_risk"] = risk
    return result


def _exceedance(counts: np.ndarray) -> np.ndarray:
    """A Dirichlet's largest share is the largest of independent Gamma variables, which is one integral."""
    width = np.sqrt(counts.max())
    x = np.linspace(max(counts.max() - 9 * width, 0), counts.max() + 9 * width + 25, 8001)
    below = special.gammainc(counts[:, None], x)
    middle = (below[:, 1:] + below[:, :-1]) / 2
    chances = np.array([np.diff(own) @ np.delete(middle, at, axis=0).prod(axis=0) for at, own in enumerate(below)])
    return chances / chances.sum()
