"""One-step checks of an agent that makes no choice: its measures, drawn for each trial given the real history."""

from collections.abc import Iterator

import numpy as np

from trialwise.diagnostics.curves import ONE_STEP, Curve, ratio
from trialwise.models.agent import Agent
from trialwise.models.responses.report_curves import means_by
from trialwise.parameters.design import Design

BINS = 10
LAGS = range(1, 6)


def one_step(agent: Agent, design: Design, effects: np.ndarray, rng: np.random.Generator) -> Iterator[Curve]:
    trials = design.trials
    sequences = agent.sequences(trials).where(design.scored)
    drawn = agent.predict(trials, design.draws(effects), rng)
    observed = agent.observed(trials)
    for index, name in enumerate(agent.observed_names()):
        values = np.column_stack([observed[sequences.rows, index], drawn[sequences.rows, :, index]])
        # With the data among them, so that data and draws are measured alike. A median, since noise may have no mean.
        predicted = np.median(values, axis=1)
        bins = np.searchsorted(np.quantile(predicted, np.arange(1, BINS) / BINS), predicted)
        points = means_by(bins, BINS, predicted[:, None])[0]
        titles = f"predicted {name}", f"mean {name}"
        yield Curve(f"calibration of {name}", ONE_STEP, *titles, list(points), means_by(bins, BINS, values))
        signs = np.sign(values - predicted[:, None]).astype(np.float32)
        pairs = ((signs[lag:] * signs[:-lag])[sequences.steps[lag:] >= lag] for lag in LAGS)
        runs = [ratio(each.sum(axis=0), len(each)) for each in pairs]
        titles = "lag", "agreement of the errors' signs"
        yield Curve(f"runs of errors in {name}", ONE_STEP, *titles, LAGS, np.transpose(runs))
