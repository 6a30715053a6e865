"""Default fits of the real cohorts: convergence, time and memory.

python validation/cohorts.py [NAME...] [--save FOLDER]
"""

import argparse
import multiprocessing
import resource
import time
from pathlib import Path

import pandas as pd

import trialwise as tw

DATA = Path(__file__).parents[2] / "shared" / "data"
SESSIONS = [
    f"{name} ~ (1|subject) + (1|subject:session)" for name in ("alpha", "forgetting", "beta", "stickiness", "bias")
]
CASES = {
    "mice_sessions": ("q-learning", "mice.csv.gz", {"formulas": SESSIONS}, 1),
    "drug": ("recu", "mice_drug.csv.gz", {"effects": "phase * group"}, 1),
    "placebo": ("q-learning", "people_placebo.csv", {"effects": "condition", "fixed": {"bias": 0}}, 1),
    "short_blocks": ("q-learning", "people_two_arms.csv", {}, 1),
    "mice_q_tenfold": ("q-learning", "mice.csv.gz", {}, 10),
}


def run(name, folder):
    model, file, settings, copies = CASES[name]
    table = DATA / file
    if name == "placebo":
        table = tw.read_trials(table, session="condition", context="pair", choice="ACC", missed=-1)
    if copies > 1:
        table = pd.concat(
            [pd.read_csv(table).assign(subject=lambda own, n=n: own["subject"] + f"-{n}") for n in range(copies)]
        )
    began = time.process_time()
    fit = tw.fit(model, table, seed=1, **settings)
    fitted = time.process_time()
    fit.latents()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"\n{name}: converged {fit.converged}; fit {fit.info['seconds']:.0f} s ({fitted - began:.0f} CPU s), latents "
        f"{time.process_time() - fitted:.0f} CPU s; peak {peak:.2f} GB"
    )
    print(fit.info["attempts"], fit.info.get("grid_check", ""), fit, fit.contrasts().to_string(), sep="\n", flush=True)
    if folder and copies == 1:
        fit.save(folder / name, overwrite=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--save", type=Path)
    arguments = parser.parse_args()
    for each in arguments.names:
        # A process each, so that the peak memory is that fit's own.
        process = multiprocessing.get_context("spawn").Process(target=run, args=(each, arguments.save))
        process.start()
        process.join()
