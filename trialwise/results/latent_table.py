"""A fit's latents as a table."""

import numpy as np
import pandas as pd

from trialwise.errors import whole_number
from trialwise.results import posterior
from trialwise.results.sample import Sample

MOST_DRAWS = 1_000_000
MOST_VALUES = 200_000_000  # of one latent in one sequence: trials × draws


def latents(fit: Sample, count: int | None = None) -> pd.DataFrame:
    trials = fit.trials
    longest = fit.model.sequences(trials).lengths.max()
    if count is None:
        # Work stays near 8e7 values a latent, and one sequence's paths near 2e7.
        affordable = min(8e7 / len(trials), 2e7 / longest)
        count = int(np.clip(affordable, 128, 400 if fit.by_particles else 1008)) // 16 * 16
        count = count if fit.model.draws_latents(trials) else min(count, max(fit.draw_count, 2))
    else:
        whole_number("the latents' draws", count, 2, min(MOST_DRAWS, max(MOST_VALUES // longest, 1008)))
    columns: dict[str, np.ndarray] = {}
    names: dict[str, bool] = {}
    for chunk in fit.model.latent_draws(trials, fit.draws(count), np.random.default_rng(fit.info["seed"])):
        names = {name: name in chunk.filtered for name in chunk.smoothed}
        for name, draws in (chunk.smoothed | {f"{n}_filtered": each for n, each in chunk.filtered.items()}).items():
            for part, values in posterior.describe(draws).items():
                if f"{name}_{part}" not in columns:
                    columns[f"{name}_{part}"] = np.full(len(trials), np.nan)
                columns[f"{name}_{part}"][chunk.rows] = values
    ordered = {
        f"{name}{kind}_{part}": columns[f"{name}{kind if own else ''}_{part}"]
        for name, own in names.items()
        for kind in ("", "_filtered")
        for part in ("mean", "sd", "lower", "upper")
    }
    return trials.keyed(ordered)
