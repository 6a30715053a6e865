"""Does the three-state hierarchical GLM-HMM converge on the maze data by default, and how long does it take?

python validation/statespace_maze.py [SEED [FORMULA...]]
"""

import sys
import time
from pathlib import Path

import trialwise as tw

COVARIATES = ["cues", "laser", "previous_choice", "previous_rewarded_choice"]

if __name__ == "__main__":
    trials = tw.read_trials(Path(__file__).parents[2] / "shared/data/mice_maze.csv.gz")
    model = tw.model(
        "hmm", states=3, emission="logistic", observed="choice", covariates=COVARIATES, formulas=sys.argv[2:]
    )
    began = time.process_time()
    fit = tw.fit(model, trials, seed=int(sys.argv[1]) if sys.argv[1:] else 1)
    summary = fit.summary()
    print(fit, *fit.info["attempts"], sep="\n")
    print(f"{fit.info['seconds']:.0f} s, {time.process_time() - began:.0f} s of CPU")
    print(f"largest R-hat {summary['r_hat'].max():.4f}, smallest ESS {summary['ess_bulk'].min():.0f}")
    sys.exit(not fit.converged)
