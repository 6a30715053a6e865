"""One-step checks of an agent that makes no choice: its measures, drawn for each trial given the real history."""

from collections.abc import Iterator

import numpy as np

from trialwise.diagnostics.checks.splits import Split
from trialwise.diagnostics.curves import ONE_STEP, Curve, ratio
from trialwise.models.agent import Agent
from trialwise.models.responses.report_curves import means_by
from trialwise.parameters.design import Design

BINS = 10
LAGS = range(1, 6)


def one_step(
    agent: Agent, design: Design, effects: np.ndarray, split: Split, rng: np.random.Generator
) -> Iterator[Curve]:
    trials = design.trials
    drawn = agent.predict(trials, design.draws(effects), rng)
    observed = agent.observed(trials)
    for index, name in enumerate(agent.observed_names()):
        sequences = agent.sequences(trials).where(design.scored & ~np.isnan(observed[:, index]))
        values = np.column_stack([observed[sequences.rows, index], drawn[sequences.rows, :, index]])
        # With the data among them, so that data and draws are measured alike. A median, since noise may have no mean.
        predicted = np.median(values, axis=1)
        signs = np.sign(values - predicted[:, None]).astype(np.float32)
        for label, within in split:
            if (own := within[sequences.rows]).any():
                yield _calibration(name, predicted[own], values[own]).at_level(label)
                yield _runs_of_errors(name, signs, np.where(own, sequences.steps, 0)).at_level(label)


def _calibration(name: str, predicted: np.ndarray, values: np.ndarray) -> Curve:
    bins = np.searchsorted(np.quantile(predicted, np.arange(1, BINS) / BINS), predicted)
    points = means_by(bins, BINS, predicted[:, None])[0]
    titles = f"predicted {name}", f"mean {name}"
    return Curve(f"calibration of {name}", ONE_STEP, *titles, list(points), means_by(bins, BINS, values))


def _runs_of_errors(name: str, signs: np.ndarray, reach: np.ndarray) -> Curve:
    """`reach` says how many trials back each may be paired."""
    pairs = ((signs[lag:] * signs[:-lag])[reach[lag:] >= lag] for lag in LAGS)
    runs = [ratio(each.sum(axis=0), len(each)) for each in pairs]
    titles = "lag", "agreement of the errors' signs"
    return Curve(f"runs of errors in {name}", ONE_STEP, *titles, LAGS, np.transpose(runs))
