"""Drifting psychometric weights on one rat's 10,000 trials, against PsyTrack: CPU time, and how far the paths differ.

Each finds the three steps' sds that make the choices likeliest, and then the paths with their sds.
"""

import time

import numpy as np
import pandas as pd
import psytrack
from common import SHARED, one_core, show

import trialwise as tw

ROUNDS = 3
NAMES = ("bias", "weight[s1]", "weight[s2]")


def theirs(table):
    data = {"y": table["choice"].to_numpy(), "inputs": {name: table[[name]].to_numpy() for name in ("s1", "s2")}}
    start = {"sigInit": 2**4, "sigma": [2**-4] * 3, "sigDay": None}
    steps, _, paths, errors = psytrack.hyperOpt(data, start, {"bias": 1, "s1": 1, "s2": 1}, ["sigma"])
    return steps["sigma"], paths, errors["W_std"]


def ours(table):
    model = tw.model("psychometric", covariates=["s1", "s2"], drifting=["weight", "bias"], fixed={"stickiness": 0})
    fit = tw.fit(model, table, method="mle", seed=1)
    steps = fit.summary().set_index("parameter").iloc[:, 0][["drift_bias", "drift_weight_s1", "drift_weight_s2"]]
    return steps.to_numpy(), fit.latents()[list(NAMES)].to_numpy().T


def run():
    table = pd.read_csv(SHARED / "data" / "tasks" / "rat_sounds.csv.gz")
    times, results = {theirs: [], ours: []}, {}
    with one_core():
        for _ in range(ROUNDS):
            for function, own in times.items():
                began = time.process_time()
                results[function] = function(table)
                own.append(time.process_time() - began)
    rows = zip(range(1, ROUNDS + 1), times[theirs], times[ours], strict=True)
    show("CPU s", [{"round": n, "PsyTrack": peer, "trialwise": own, "ratio": peer / own} for n, peer, own in rows])
    (their_steps, their_paths, sd), (steps, paths) = results[theirs], results[ours]
    distance = abs(paths - their_paths) / sd
    rms = np.sqrt((distance**2).mean(axis=1))
    columns = {"weight": NAMES, "their step": their_steps, "ours": steps, "rms": rms, "largest": distance.max(axis=1)}
    show("Steps, and the paths' distance in PsyTrack's sds", columns)


if __name__ == "__main__":
    run()
