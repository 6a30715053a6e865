"""Default hierarchical fits of the real task data: python validation/battery.py [MODEL ...]

For each: the CPU time on one core, whether it converged, and each predictive check.
"""

import sys
import time
from pathlib import Path

import trialwise as tw

DATA = Path(__file__).parents[2] / "shared" / "data" / "tasks"
IOWA = "iowa", {"choice": "deck"}
STUDIES = {
    "two-step": ("two_step", {"choice": "choice1", "state": "state2"}),
    "go-no-go": ("go_no_go", {"choice": "go", "context": "stimulus"}),
    "working-memory": ("working_memory", {}),
    "pvl-delta": IOWA,
    "pvl-decay": IOWA,
    "orl": IOWA,
}


def study(name):
    file, roles = STUDIES[name]
    trials = tw.read_trials(DATA / f"{file}.csv.gz", **roles)
    began = time.process_time()
    fit = tw.fit(name, trials, seed=1, cores=1)
    print(f"\n{name}: {time.process_time() - began:.0f} CPU s, converged: {fit.converged}", *fit.problems)
    print(f"{len(fit.info['attempts'])} attempt(s)", fit.summary().round(3).to_string(), sep="\n")
    print(tw.predictive_checks(fit), flush=True)
    return fit


if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        study(name)
