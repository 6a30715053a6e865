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
STEPS = ("drift_bias", "drift_weight_s1", "drift_weight_s2")


def theirs(table):
    data = {"y": table["choice"].to_numpy(), "inputs": {name: table[[name]].to_numpy() for name in ("s1", "s2")}}
    start = {"sigInit": 2**4, "sigma": [2**-4] * 3, "sigDay": None}
    steps, _, paths, errors = psytrack.hyperOpt(data, start, {"bias": 1, "s1": 1, "s2": 1}, ["sigma"])
    return steps["sigma"], paths, errors["W_std"]


def ours(table, method="mle", **fixed):
    model = tw.model("psychometric", covariates=["s1", "s2"], drifting=["weight", "bias"])
    return tw.fit(model, table, method, seed=1, fixed={"stickiness": 0} | fixed)


def timed(function, *arguments):
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def run():
    table, times = pd.read_csv(SHARED / "data" / "tasks" / "rat_sounds.csv.gz"), []
    with one_core():
        for _ in range(ROUNDS):
            (their_steps, their_paths, sd), peer = timed(theirs, table)
            fit, fitting = timed(ours, table)
            _, smoothing = timed(fit.latents)
            times.append({"PsyTrack": peer, "fit": fitting, "paths": smoothing, "ratio": peer / (fitting + smoothing)})
    show("CPU s, a row a round", times)
    steps = fit.summary().set_index("parameter")["mean"][list(STEPS)]
    show("Steps", {"weight": NAMES, "theirs": their_steps, "ours": steps.to_numpy()})
    alike = ours(table, **dict(zip(STEPS, their_steps, strict=True)))
    print(f"Their steps lower our log-likelihood by {fit.log_likelihood - alike.log_likelihood:.2f}")
    for label, each in {"our steps": fit, "their steps": alike, "the posterior": ours(table, "nuts")}.items():
        paths = each.latents()
        distance = abs(paths[[f"{name}_mean" for name in NAMES]].to_numpy().T - their_paths) / sd
        columns = {"weight": NAMES, "rms": np.sqrt((distance**2).mean(axis=1)), "largest": distance.max(axis=1)}
        columns["share past 0.25"] = (distance > 0.25).mean(axis=1)
        show(f"The paths' distance in PsyTrack's sds, at {label}", columns)


if __name__ == "__main__":
    run()
