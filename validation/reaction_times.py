"""Reaction times: python validation/reaction_times.py [real] [ranges] [contaminants] [calibration] [curiosity]"""

import os
import sys
import time
from pathlib import Path

import pandas as pd

import trialwise as tw

DATA = Path(os.environ.get("SHARED", Path(__file__).parents[2] / "shared")) / "data" / "tasks"
QUIET = {"cores": 1, "progress": False}
SHORT = QUIET | {"chains": 2, "draws": 400, "tune": 200}
OBSERVED = ["subject", "trial", "choice", "reward", "rt"]


def report(model, trials, **settings):
    """A default fit: its time, convergence, estimates and the checks that it misses."""
    start = time.process_time()
    fit = tw.fit(model, trials, seed=1, **QUIET, **settings)
    print(f"\n{time.process_time() - start:.1f} CPU s, {len(fit.info['attempts'])} attempt(s): {fit}", flush=True)
    checks = tw.predictive_checks(fit)
    print(checks.summary().query("missed").to_string(), checks.skipped, sep="\n", flush=True)


def conflict():
    report("ddm", DATA / "conflict_rt.csv.gz")


def monkeys():
    trials = tw.read_trials(DATA / "monkeys_rt.csv.gz", choice="correct")
    report("ddm", trials, formulas=["drift_rate ~ coherence + (coherence|subject)"])


def selection():
    trials = tw.read_trials(DATA / "selection_rt.csv.gz", context="pair")
    report("q-learning", trials, response="ddm")
    report("q-learning", trials, response="ddm", fixed={"forgetting": 0, "stickiness": 0, "value0": 0.5})


def pairs():
    table = pd.read_csv(DATA / "pairs_rt.csv.gz")
    table["reward"] = table["better_reward"].where(table["chose_better"] == 1, table["worse_reward"])
    report("q-learning", tw.read_trials(table, offered={0: "worse_option", 1: "better_option"}), response="ddm")


def real():
    for each in (conflict, monkeys, selection, pairs):
        each()


def ranges():
    report("ddm", DATA / "conflict_rt.csv.gz", free=["drift_rate_sd", "start_range", "non_decision_range"])


def contaminants(runs=20):
    """5% of trials become a random choice at a random time, or a fast guess, which is not the model's own lapse."""
    truth = {"alpha": 0.4, "beta": 2.5, "boundary": 1.6, "non_decision": 0.35}
    model = tw.model("q-learning", response="ddm", fixed={"forgetting": 0, "stickiness": 0, "bias": 0})
    for longest, free in ((5.0, []), (0.3, []), (0.3, ["lapse_fast"])):
        dirty, summaries = model.with_settings(longest_time=longest), []
        for run in range(runs):
            table = dirty.simulate(tw.tasks.blocks(trials=1000), seed=run, lapse=0.05, **truth)
            fit = tw.fit(model, table[OBSERVED], free=free, seed=run, **SHORT)
            summaries.append(fit.summary().set_index("parameter").loc[list(truth)])
        found = pd.concat(summaries)
        true = found.index.map(truth)
        errors = (100 * (found["mean"] / true - 1)).groupby("parameter").agg(["mean", "sem", "std"])
        errors["covered"] = 100 * ((found["lower"] <= true) & (true <= found["upper"])).groupby("parameter").mean()
        print(f"\nError in %, with contaminants from 0 to {longest} s and free={free}\n{errors.round(1)}", flush=True)


def calibration(runs=100):
    model = tw.model("q-learning", response="ddm", longest_time=5)
    result = tw.calibrate(
        model, tw.tasks.blocks(trials=200), runs=runs, seed=1, chains=2, draws=400, tune=200, progress=False
    )
    print(result.summary().to_string(), f"passed: {result.passed}", sep="\n")


def curiosity(agents=16):
    """Each agent is fitted alone, with its times and without."""
    truth = {"alpha": 0.3, "volatility": 0.4, "beta": 2.0, "info_weight": 2.0, "drift": 0.3}
    truth |= {"boundary": 2.0, "non_decision": 0.3, "lapse": 0.02}
    models = {"times": tw.model("recu", response="ddm"), "choices": tw.model("recu")}
    rows = []
    for agent in range(agents):
        table = models["times"].simulate(tw.tasks.blocks(trials=1000), seed=agent, **truth)
        for name, model in models.items():
            fit = tw.fit(model, table[OBSERVED], seed=agent, **SHORT)
            mean, lower, upper = (fit.latents()[f"curiosity_{part}"] for part in ("mean", "lower", "upper"))
            row = {"agent": agent, "from": name, "converged": fit.converged, "band": (upper - lower).mean()}
            row["error"] = ((mean - table["curiosity"]) ** 2).mean() ** 0.5
            rows.append(row | {"covered": table["curiosity"].between(lower, upper).mean()})
    found = pd.DataFrame(rows)
    bands = found.pivot(index="agent", columns="from", values="band")
    narrower = 100 * (1 - bands["times"] / bands["choices"])
    print(found.drop(columns="agent").groupby("from").mean().round(3))
    print("narrower with times, in %", narrower.agg(["median", "min", "max"]).round(), sep="\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("real", "ranges", "contaminants", "calibration", "curiosity"):
        globals()[name]()
