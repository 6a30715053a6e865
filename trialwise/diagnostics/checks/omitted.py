"""Effects that a fit assumes to be absent, and whether the data object.

An effect left out of one parameter turns up in another. The likelihood's gradient toward the missing term, averaged
over the posterior, tells with no refit: it is a score test, taken over subjects to allow for their differences.
"""

import copy

import numpy as np
import pandas as pd
from scipy import sparse, stats

from trialwise.data import Trials
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design
from trialwise.results.fit import Fit

DRAWS = 96
FEWEST_CLUSTERS, STRETCHES = 5, 20


def omitted_effects(fit: Fit) -> pd.DataFrame:
    """One row for each parameter that lacks a term which another has: `parameter`, `term` and `p`.

    p is corrected for the number of rows (Bonferroni), and NaN where the table is too small to tell.
    """
    design = fit.design
    terms, own = _terms(design)
    missing = [
        (name, term) for name in fit.model.open_to_effects(fit.trials) for term in terms if term not in own[name]
    ]
    table = pd.DataFrame(missing, columns=["parameter", "term"])
    if not missing:
        return table.assign(p=[])
    gradients = _gradients(fit, {name for name, term in missing if _varies_within_sequences(design, terms[term])})
    cluster = _clusters(fit.trials)
    p = [_score_test(gradients[name], terms[term], cluster) for name, term in missing]
    return table.assign(p=np.minimum(np.multiply(p, len(p)), 1))


def _terms(design: Design) -> tuple[dict[str, sparse.csr_array], dict[str, set[str]]]:
    """The columns of every term by row, and the terms that each parameter has."""
    columns: dict[str, sparse.csr_array] = {}
    own = {}
    for name in design.parameters:
        layout = design.predictors[name].layout
        own[name] = set(layout.terms if layout else ())
        if layout:
            columns |= {term: layout.common[:, span][layout.cell] for term, span in layout.terms.items()}
    return columns, own


def _varies_within_sequences(design: Design, columns: sparse.csr_array) -> bool:
    return design.varies(columns @ np.sqrt(np.arange(1, columns.shape[1] + 1)))


def _gradients(fit: Fit, by_trial: set[str]) -> dict[str, np.ndarray]:
    """The posterior mean gradient by each parameter's link-scale value on each row, or on a sequence's first."""
    design = copy.copy(fit.design)
    design.per_trial |= by_trial
    objective = Objective(design)
    effects = fit.effects(min(fit.draw_count, DRAWS))
    by_slot = np.zeros(objective.likelihood.size)
    for each in effects:
        by_slot += objective.by_slot(each)[1] / len(effects)
    slots = objective.likelihood.slots
    return {
        name: np.bincount(slots[name].rows, by_slot[slots[name].positions], len(fit.trials))
        for name in design.parameters
    }


def _clusters(trials: Trials) -> np.ndarray:
    """Subjects; where they are few, sessions; where those are few too, stretches of trials."""
    for unit in (trials.subject, trials.session):
        if unit.max() + 1 >= FEWEST_CLUSTERS:
            return unit
    sequences = trials.sequences()
    return sequences.by_row(np.arange(len(trials)) * STRETCHES // len(trials))


def _score_test(gradient: np.ndarray, columns: sparse.csr_array, cluster: np.ndarray) -> float:
    """Hotelling's test that the clusters' scores have a mean of zero."""
    by_cluster = sparse.csr_array((gradient, (cluster, np.arange(len(cluster)))))
    scores = (by_cluster @ columns).toarray() - by_cluster.sum(axis=1)[:, None] * columns.mean(axis=0)
    scores = scores[scores.any(axis=1)]
    count, size = scores.shape
    if count < size + 2:
        return np.nan
    mean = scores.mean(axis=0)
    distance = count * mean @ np.linalg.pinv(np.atleast_2d(np.cov(scores.T))) @ mean
    return float(stats.f.sf(distance * (count - size) / size / (count - 1), size, count - size))
