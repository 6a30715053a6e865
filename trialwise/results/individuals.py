"""Individual differences: each subject's draws, and test-retest reliability."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from trialwise.data import Trials
from trialwise.data.cells import Labels
from trialwise.data.groups import summing
from trialwise.errors import InputError
from trialwise.parameters.design import Design, storable
from trialwise.results import posterior, tables
from trialwise.results.sample import Sample

PRIOR_DRAWS, PRIOR_BINS = 100_000, 50
MOST_LEVELS = 100


def subject_draws(fit: Sample, by: str | None = None) -> xr.Dataset:
    trials, draws = fit.trials, fit.tree["posterior"]
    coordinates = {name: draws[name].to_numpy() for name in posterior.SAMPLE} | {"subject": np.array(trials.subjects)}
    cell = trials.subject
    if by is not None:
        level, labels = _levels(trials, by)
        coordinates[by] = np.array(labels)
        cell = cell.astype(np.int64) * len(labels) + level
    occurring, unit = np.unique(cell, return_inverse=True)
    values = tables.unit_draws(fit, unit, fit.draw_count)
    if by is None and fit.path_averages and len(fit.path_averages.effects) == fit.draw_count:
        values |= fit.path_averages.by_unit(unit)
    shape = tuple(map(len, coordinates.values()))
    variables = {}
    for name, each in values.items():
        whole = np.full((fit.draw_count, np.prod(shape[2:])), np.nan)
        whole[:, occurring] = each.T
        variables[storable(name)] = tuple(coordinates), whole.reshape(shape)
    return xr.Dataset(variables, coordinates)


def _levels(trials: Trials, by: str) -> tuple[np.ndarray, list[str]]:
    column = trials.column(by)
    if column.name == trials.roles.get("subject"):
        raise InputError("by= is a column of conditions or occasions within which to take each subject, such as visit.")
    if column.isna().any():
        raise trials.origin.bad_cell(int(column.isna().argmax()), column, "is no level. Fill it in, and fit again.")
    level, values = pd.factorize(column, sort=True)
    if len(values) > MOST_LEVELS:
        raise InputError(f"by={by!r} has {len(values):,} levels, past the limit of {MOST_LEVELS}. Name a condition.")
    labels = Labels.of(pd.Series(values))
    return labels.codes[level], labels.texts


def reliability(fit: Sample, by: str) -> pd.DataFrame:
    design, trials = fit.design, fit.trials
    occasion = _levels(trials, by)[0]
    visits = pd.Series(occasion).groupby(trials.subject).nunique()
    if (visits > 1).sum() < 3:
        raise InputError(
            f"Reliability needs three subjects with several levels of {by!r}, and {trials.source} lacks them."
        )
    rng, effects, rows = np.random.default_rng(fit.info["seed"]), fit.effects(), {}
    for name in design.parameters if not design.per else ():
        weights = _variance_weights(design, name, occasion)
        if weights is None:
            continue
        sds = [design.blocks[each] for each in weights.index]
        found = _correlation(weights, np.column_stack([sd.link.inverse(effects[:, sd.span.start]) for sd in sds]))
        prior = [sd.link.inverse(sd.prior.quantile(rng.random(PRIOR_DRAWS))) for sd in sds if sd.prior]
        rows[name] = posterior.describe(_under_flat_prior(found, _correlation(weights, np.column_stack(prior))))
    if not rows:
        term = by if len(np.unique(occasion)) == 2 or trials.column(by).dtype.kind not in "iuf" else f"C({by})"
        raise InputError(
            f"In this fit no parameter of a subject is free to differ between the levels of {by!r}, which reliability "
            f'is about. Fit by NUTS with effects="{term}" (--effects).'
        )
    return pd.DataFrame(rows).T.astype(float).rename_axis("parameter").reset_index()


def _variance_weights(design: Design, name: str, occasion: np.ndarray) -> pd.DataFrame | None:
    """How much each sd's square adds to a subject's `variance` on one occasion, and to its `covariance` across two.

    None where the formula ties the occasions together, as a slope does three.
    """
    predictor, subject = design.predictors[name], design.trials.subject
    cells, cell = np.unique(np.column_stack([subject, occasion]), axis=0, return_inverse=True)
    shares = sparse.csr_array((1 / np.bincount(cell)[cell], (cell, predictor.cell)))
    means = sparse.csr_array(shares @ predictor.matrix[: shares.shape[1]])  # (subjects' occasions, effects)
    visits = np.bincount(cells[:, 0])
    retested = visits[cells[:, 0]] > 1
    means, owner = means[retested], cells[retested, 0]
    by_subject = summing(owner)
    # An offset that all subjects share, such as a stimulus's, is no individual difference.
    is_individual = (by_subject @ abs(means) > 0).sum(axis=0) < (visits > 1).sum()
    squares = means.power(2).sum(axis=0) * is_individual
    products = (by_subject @ means).power(2).sum(axis=0) * is_individual - squares
    blocks = [block for block in design.blocks.values() if block.kind == "group" and block.parameter == name]
    offsets = np.concatenate([np.arange(0), *(np.arange(design.size)[block.span] for block in blocks)])
    fullest = means[owner == visits.argmax()][:, offsets[is_individual[offsets]]].toarray()
    if not fullest.size or np.linalg.matrix_rank(fullest) < len(fullest):
        return None
    weights = {
        "variance": [squares[block.span].sum() / len(owner) for block in blocks],
        "covariance": [products[block.span].sum() / (visits @ (visits - 1)) for block in blocks],
    }
    return pd.DataFrame(weights, [block.scale for block in blocks])


def _correlation(weights: pd.DataFrame, sds: np.ndarray) -> np.ndarray:
    return sds**2 @ weights["covariance"].to_numpy() / (sds**2 @ weights["variance"].to_numpy())


def _under_flat_prior(draws: np.ndarray, prior_draws: np.ndarray) -> np.ndarray:
    """The sds' priors lean toward a high correlation, which weak data would hand back. So the draws are reweighted."""
    edges = np.quantile(prior_draws, np.linspace(0, 1, PRIOR_BINS + 1))
    draws = np.sort(draws)
    # The bins are equally probable, so the prior's density is the inverse of their width.
    weights = np.interp(draws, (edges[1:] + edges[:-1]) / 2, np.diff(edges)) + 1e-300
    shares = np.cumsum(weights) / weights.sum()
    return draws[np.searchsorted(shares, (np.arange(len(draws)) + 0.5) / len(draws))]
