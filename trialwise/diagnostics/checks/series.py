"""What is checked of a chain, an HMM or a linear system: marginals, autocorrelation and one-step residuals."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from trialwise.diagnostics.checks.splits import Split
from trialwise.diagnostics.curves import FREE_RUNNING, ONE_STEP, Curve, ratio
from trialwise.models.protocols import HasStates
from trialwise.parameters.design import Design

PERCENTILES = [1, 5, 10, 25, 50, 75, 90, 95, 99]
LAGS = range(1, 11)
BINS = 10
CLEAR_DEPENDENCE = 4.0  # standard errors
PREDICTIONS = 20_000_000  # values held at once


class Series:
    """One observed column in order of time, on the rows where it is a data point and `within` holds."""

    def __init__(self, design: Design, name: str, observed: np.ndarray, within: np.ndarray | bool = True) -> None:
        sequences = design.model.sequences(design.trials)
        self.name, self.rows = name, sequences.rows
        levels = design.model.observed_levels() if isinstance(design.model, HasStates) else {}
        self.levels = [str(each) for each in levels.get(name, ())]
        self.present = (design.scored & within & ~np.isnan(observed))[self.rows]
        step = sequences.steps
        self.pairs = [self.present[lag:] & self.present[:-lag] & (step[lag:] >= lag) for lag in LAGS]
        self.observed = observed

    def marginal(self, by_row: np.ndarray) -> np.ndarray:
        values = by_row[self.rows[self.present]]
        if self.levels:
            return np.bincount(values.astype(int), minlength=len(self.levels)) / len(values)
        return np.percentile(values, PERCENTILES)

    def memory(self, by_row: np.ndarray) -> np.ndarray:
        """Autocorrelation; for levels, how much more often than by chance two are the same (Cohen's kappa)."""
        values = by_row[self.rows]
        if not self.levels:
            return self.autocorrelation(values[self.present])
        same = [((values[lag:] == values[:-lag]) & own).sum() for lag, own in zip(LAGS, self.pairs, strict=True)]
        chance = (self.marginal(by_row) ** 2).sum()
        return ratio(ratio(same, self._pair_counts()) - chance, 1 - chance)

    def _pair_counts(self) -> list[int]:
        return [int(np.count_nonzero(each)) for each in self.pairs]

    def autocorrelation(self, values: np.ndarray) -> np.ndarray:
        """Of one value for each data point. No pair spans two sequences."""
        centred = np.zeros(len(self.rows))
        centred[self.present] = values - values.mean()
        sums = [(centred[lag:] * own) @ centred[:-lag] for lag, own in zip(LAGS, self.pairs, strict=True)]
        return ratio(ratio(sums, self._pair_counts()), values.var())

    def feeds(self, covariates: np.ndarray) -> np.ndarray:
        """Which covariates, (table rows, covariates), follow the last observation given their own last values."""
        before, after = self.rows[:-1][self.pairs[0]], self.rows[1:][self.pairs[0]]
        known = np.column_stack([np.ones(len(before)), covariates[before]])
        both = np.column_stack([self.observed[before], covariates[after]])
        residuals = both - known @ np.linalg.lstsq(known, both)[0]
        sizes = np.linalg.norm(residuals, axis=0)
        # What the last values explain wholly, as they do a trial's number, leaves only rounding error.
        sizes[sizes <= 1e-9 * np.linalg.norm(both, axis=0)] = np.inf
        correlations = residuals[:, 0] @ residuals[:, 1:] / sizes[0] / sizes[1:]
        return np.abs(correlations) * len(before) ** 0.5 > CLEAR_DEPENDENCE

    def free_running(self, statistics: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[Curve]:
        marginals, memories = map(np.array, zip(*statistics, strict=True))
        titles = ("level", "share") if self.levels else ("percentile", self.name)
        yield Curve(f"distribution of {self.name}", FREE_RUNNING, *titles, self.levels or PERCENTILES, marginals)
        yield Curve(f"autocorrelation of {self.name}", FREE_RUNNING, "lag", "correlation", LAGS, memories)

    def residuals(self, predicted: np.ndarray, runs: int, rng: np.random.Generator) -> Iterator[Curve]:
        """Where each observation falls among its predictions, ties split at random: uniform if they are right."""
        rows = self.rows[self.present]
        below, tied = ((test(predicted, self.observed[:, None])).sum(axis=1)[rows] for test in (np.less, np.equal))
        shares, memories = [], []
        for run in range(1 + runs):
            uniform = rng.random(len(rows))
            place = uniform if run else (below + uniform * (tied + 1)) / (predicted.shape[1] + 1)
            shares.append(np.bincount((place * BINS).astype(int), minlength=BINS) / len(rows))
            memories.append(self.autocorrelation(ndtri(place)))
        middles, title = list((np.arange(BINS) + 0.5) / BINS), "predictive quantile"
        yield Curve(f"residuals of {self.name}", ONE_STEP, title, "share", middles, np.array(shares))
        name = f"residual autocorrelation of {self.name}"
        yield Curve(name, ONE_STEP, "lag", "correlation", LAGS, np.array(memories))


def beyond_simulation(design: Design) -> dict[str, str]:
    """The checks that a right model would miss, since simulations keep a covariate that was made from the data."""
    model, trials = design.model, design.trials
    names = design.model.covariate_columns() if isinstance(design.model, HasStates) else []
    if not names:
        return {}
    covariates = np.column_stack([trials.numbers(name) for name in names])
    skipped = {}
    for name, observed in zip(model.observed_columns(), model.observed(trials).reshape(len(trials), -1).T, strict=True):
        if fed := list(np.array(names)[Series(design, name, observed).feeds(covariates)]):
            skipped[f"autocorrelation of {name}"] = (
                f"a simulation cannot recompute {', '.join(fed)}, which earlier values of {name} bear on."
            )
    return skipped


def series_curves(
    design: Design, effects: np.ndarray, residuals: bool, split: Split, rng: np.random.Generator
) -> Iterator[Curve]:
    model, trials = design.model, design.trials
    observed = model.observed(trials).reshape(len(trials), -1).T
    parts = {
        (index, label): series
        for index, name in enumerate(model.observed_columns())
        for label, within in split
        if (series := Series(design, name, observed[index], within)).present.any()
    }
    found = {key: [(each.marginal(each.observed), each.memory(each.observed))] for key, each in parts.items()}
    for table in model.replicate(trials, design.draws(effects), rng):
        values = model.observed(table).reshape(len(trials), -1).T
        for (index, label), each in parts.items():
            found[index, label].append((each.marginal(values[index]), each.memory(values[index])))
    for (index, label), each in parts.items():
        yield from (curve.at_level(label) for curve in each.free_running(found[index, label]))
    if residuals:
        count = min(max(PREDICTIONS // observed.size, 20), len(effects))
        draws = design.draws(effects[rng.permutation(len(effects))[:count]])
        predicted = model.predict(trials, draws, rng).reshape(len(trials), count, -1)
        for (index, label), each in parts.items():
            yield from (curve.at_level(label) for curve in each.residuals(predicted[..., index], len(effects), rng))
