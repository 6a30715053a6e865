"""CPU time to a converged default fit, against an earlier commit, and how far the two posteriors differ.

git worktree add ../baseline 9163bbc && uv sync --project ../baseline
python benchmarks/fits.py ../baseline/.venv/bin/python [NAME...]
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import SHARED, show

import trialwise as tw

SEEDS = 1, 2, 3, 4, 5  # ours stops when it has converged, so its time depends on the seed
MAZE = ["cues", "laser", "previous_choice", "previous_rewarded_choice"]
CASES = {
    "mice_q": ("mice.csv.gz", "q-learning", {}),
    "mice_recu": ("mice.csv.gz", "recu", {}),
    "people": ("people_four_arms.csv.gz", "q-learning", {}),
    "maze": (
        "mice_maze.csv.gz",
        "hmm",
        {"states": 3, "emission": "logistic", "observed": "choice", "covariates": MAZE},
    ),
}


def fit_here(name, seed):
    """Print one fit's time and summary. A few draws on two subjects come first, so that compiling is not counted."""
    file, model, settings = CASES[name]
    trials = tw.read_trials(SHARED / "data" / file)
    with warnings.catch_warnings(action="ignore"):
        tw.fit(model, trials.select(np.flatnonzero(trials.subject < 2)), draws=10, tune=10, repairs=0, **settings)
    began = time.process_time()
    fit = tw.fit(model, trials, seed=seed, cores=1, progress=False, **settings)
    seconds = time.process_time() - began
    summary = fit.summary().to_dict()
    times = {"seconds": seconds, "with summary": time.process_time() - began}
    print(json.dumps(times | {"converged": fit.converged, "summary": summary}))


def fit_with(python, name, seed):
    with tempfile.TemporaryDirectory() as elsewhere:
        command = [Path(python).absolute(), Path(__file__).absolute(), "--here", name, str(seed)]
        result = json.loads(subprocess.run(command, cwd=elsewhere, stdout=subprocess.PIPE, check=True).stdout)
    return result | {"summary": pd.DataFrame(result["summary"]).set_index("parameter")}


def compared(name, before, now):
    old, new = before["summary"], now["summary"]
    if "curiosity_start" in new.index.difference(old.index):  # the first trial's, which was called `curiosity`
        old = old.rename(index={"curiosity": "curiosity_start"})
    new = new.loc[new.index.intersection(old.index)]
    distance = (new["mean"] - old["mean"]).abs() / old["sd"]
    error = np.sqrt(1 / old["ess_bulk"] + 1 / new["ess_bulk"])
    return {
        "fit": name,
        "before, s": before["seconds"],
        "now, s": now["seconds"],
        "ratio": before["seconds"] / now["seconds"],
        "with the summary": before["with summary"] / now["with summary"],
        "converged": (before["converged"], now["converged"]),
        "smallest ESS": (int(old["ess_bulk"].min()), int(new["ess_bulk"].min())),
        "largest shift, sd": distance.max(),
        "in Monte Carlo errors": (distance / error).max(),
    }


if __name__ == "__main__":
    if sys.argv[1] == "--here":
        fit_here(sys.argv[2], int(sys.argv[3]))
    else:
        for name in sys.argv[2:] or CASES:
            before = fit_with(sys.argv[1], name, SEEDS[0])
            show("Default fits", [compared(name, before, fit_with(sys.executable, name, seed)) for seed in SEEDS])
