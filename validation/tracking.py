"""The trackers' default fits, with their time, convergence and predictive checks. python validation/tracking.py NAME

`helicopter` is Bruckner et al.'s 129 people. `continuous` has simulated reports of the reference's exchange rates.
`cohort` is 20 simulated HGF agents, and `brink` is one; their posteriors reach the edge of a negative precision.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise as tw

TASKS = Path(__file__).parents[2] / "shared" / "data" / "tasks"


def cohort():
    rng = np.random.default_rng(0)
    truth = {"omega2": rng.normal(-2, 0.6, (20, 1)), "omega3": -5.0, "beta": rng.lognormal(0.7, 0.3, (20, 1))}
    return tw.model("hgf").simulate(tw.tasks.volatile(), subjects=20, seed=1, **truth)


def continuous():
    rates = pd.read_csv(TASKS / "hgf_continuous.csv.gz")[["input"]].dropna().assign(report=1.0)
    truth = {"omega1": -13, "omega2": -2, "noise_variance": 1e-4, "report_sd": 0.003}
    return tw.model("hgf-continuous").simulate(rates, seed=1, **truth)[["input", "report"]]


def brink():
    return tw.model("hgf").simulate(tw.tasks.volatile(), seed=1, omega2=-1.5, omega3=-5.0, beta=1.0)


FITS = {
    "helicopter": ("change-point", lambda: TASKS / "helicopter.csv.gz"),
    "hgf": ("hgf", lambda: TASKS / "hgf_binary.csv.gz"),
    "continuous": ("hgf-continuous", continuous),
    "cohort": ("hgf", cohort),
    "brink": ("hgf", brink),
}


def run(name):
    model, table = FITS[name]
    trials = tw.read_trials(table())
    began = time.process_time()
    fit = tw.fit(model, trials, seed=1, cores=1)
    print(
        f"\n{name}: {time.process_time() - began:.1f} CPU s, {len(fit.info['attempts'])} attempt(s)",
        fit,
        sep="\n",
        flush=True,
    )
    print(tw.predictive_checks(fit), flush=True)
    return fit


if __name__ == "__main__":
    for name in sys.argv[1:] or FITS:
        run(name)
