"""Default fits of the real tables with no learning: CPU time, convergence, and each predictive check that misses."""

import sys
import time
from pathlib import Path

import trialwise as tw

TASKS = Path(__file__).parents[2] / "shared" / "data" / "tasks"
SOUNDS = {"covariates": ["s1", "s2"]}
GAMBLES = {"amount": {0: "certain", 1: "gain"}, "chance": {1: 0.5}, "otherwise": {1: "loss"}, "session": "condition"}
DELAYS = {"amount": {0: "sooner_amount", 1: "later_amount"}, "delay": {0: "sooner_months", 1: "later_months"}}
FITS = {
    "gambles": ("gambles", GAMBLES, tw.model("prospect")),
    "delays": ("delays", DELAYS, tw.model("discounting")),
    "sounds": ("rat_sounds", {}, tw.model("psychometric", **SOUNDS)),
    "drifting": ("rat_sounds", {}, tw.model("psychometric", **SOUNDS, drifting=["weight", "bias"])),
}

if __name__ == "__main__":
    for label in sys.argv[1:] or FITS:
        file, reading, model = FITS[label]
        trials = tw.read_trials(TASKS / f"{file}.csv.gz", **reading)
        began = time.process_time()
        fit = tw.fit(model, trials, seed=1, cores=1)
        print(f"\n{label}: {time.process_time() - began:.1f} CPU s, converged: {fit.converged}")
        print(fit.summary().to_string())
        print(tw.predictive_checks(fit), flush=True)
