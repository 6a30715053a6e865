"""How far a particle filter's noise moves the scores of `q-drift`, on 3,292 trials of one mouse.

python validation/score_noise.py [PARTICLES]

The reference scores the same draws with many particles (2,048 by default; the library takes 128 here).
"""

import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import trialwise as tw
from trialwise.diagnostics.comparison.scores import PARTICLE_DRAWS, smoothed_loo
from trialwise.diagnostics.comparison.unseen import Group
from trialwise.models.play import particles
from trialwise.results.pointwise import log_mean_exp, scoring_chunks

MICE = Path(__file__).parents[2] / "shared" / "data" / "mice.csv.gz"


def scores(fit, chunks):
    began = time.process_time()
    values = np.vstack([chunk.copy() for _, chunk in chunks])
    waic = log_mean_exp(values) - values.var(axis=1, ddof=1)
    seconds = time.process_time() - began
    return {"loo": smoothed_loo(values)[0].sum(), "waic": waic.sum(), "CPU s": seconds}, values.sum(axis=0)


if __name__ == "__main__":
    table = pd.read_csv(MICE).query("subject == 'BB041' and session <= 8")
    with warnings.catch_warnings(action="ignore"):
        fit = tw.fit("q-drift", table, "particle", seed=1)
    rows = {}
    rows["as filtered"], totals = scores(fit, fit.pointwise(PARTICLE_DRAWS))
    rows["noise removed"] = scores(fit, scoring_chunks(fit, PARTICLE_DRAWS))[0]
    with mock.patch.object(particles, "FEWEST", int(sys.argv[1]) if sys.argv[1:] else 2048):
        rows["reference"], exact = scores(fit, fit.pointwise(PARTICLE_DRAWS))
    # What a held-out group's score rests on: the likelihood of all its trials together, averaged over draws.
    group = Group(fit.design, np.arange(len(table)), np.ones(len(table), bool))
    smoothed = group.filtered_log_likelihood(fit.effects(PARTICLE_DRAWS)[:, group.columns] @ group.basis.T)
    for row, each in zip(rows.values(), (totals, smoothed, exact), strict=True):
        row |= {"mean total": each.mean(), "sd of totals": each.std(), "joint": log_mean_exp(each)}
    print(pd.DataFrame(rows).T.round(2).to_string())
