"""Reaction times: python validation/reaction_times.py [real] [contaminants] [calibration] [curiosity]"""

import os
import sys
import time
from pathlib import Path

import pandas as pd

import trialwise as tw

DATA = Path(os.environ.get("SHARED", Path(__file__).parents[2] / "shared")) / "data" / "tasks"
QUIET = {"cores": 1, "progress": False}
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


def contaminants(runs=20):
    """5% of trials become a random choice at a random time, or a fast guess, which is not the model's own lapse."""
    truth = {"alpha": 0.4, "beta": 2.5, "boundary": 1.6, "non_decision": 0.35}
    held = {"forgetting": 0, "stickiness": 0, "bias": 0}
    model = tw.model("q-learning", response="ddm", fixed=held)
    for label, longest in {"0 to 5 s": 5.0, "0 to 0.3 s": 0.3}.items():
        dirty, estimates = model.with_settings(longest_time=longest), []
        for run in range(runs):
            table = dirty.simulate(tw.tasks.blocks(trials=1000), seed=run, lapse=0.05, **truth)
            summary = tw.fit(model, table[OBSERVED], seed=run, chains=2, draws=300, tune=200, **QUIET).summary()
            estimates.append(summary.set_index("parameter").loc[list(truth), "mean"])
        errors = 100 * (pd.DataFrame(estimates) / pd.Series(truth) - 1)
        print(
            f"\nError in %, with contaminants from {label}\n{errors.agg(['mean', 'sem', 'std']).round(2)}", flush=True
        )


def calibration(runs=100):
    model = tw.model("q-learning", response="ddm", longest_time=5)
    result = tw.calibrate(
        model, tw.tasks.blocks(trials=200), runs=runs, seed=1, chains=2, draws=400, tune=200, progress=False
    )
    print(result.summary().to_string(), f"passed: {result.passed}", sep="\n")


def curiosity(agents=20):
    """The smoothed walk at the true parameters. A diffusion's choices are a softmax of boundary × its logits."""
    learner = {"alpha": 0.3, "volatility": 0.4, "lapse": 0.02}
    weights = {"beta": 2.0, "info_weight": 2.0, "drift": 0.3}
    timed, plain = tw.model("recu", response="ddm"), tw.model("recu")
    for boundary in (1.5, 2.5):
        truth = learner | weights | {"boundary": boundary, "non_decision": 0.3}
        table = timed.simulate(tw.tasks.blocks(trials=1000), subjects=agents, seed=1, **truth)
        scaled = learner | {name: boundary * value for name, value in weights.items()}
        decoded = {
            "times": timed.latents(table[OBSERVED], **truth),
            "choices": plain.latents(table[OBSERVED], **scaled),
        }
        for name, latents in decoded.items():
            error, sd = latents["curiosity"] - table["curiosity"], latents["curiosity_sd"]
            covered = (error.abs() <= 1.96 * sd + 1e-9).mean()
            print(f"boundary {boundary}, {name}: sd {sd.mean():.3f}, error {error.std():.3f}, covered {covered:.3f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("real", "contaminants", "calibration", "curiosity"):
        globals()[name]()
