"""CPU seconds for a formula with many factor levels, and for a comparison by refits. It runs on earlier commits too."""

import tempfile
import time
import warnings

import numpy as np

import trialwise as tw


def timed(name, function):
    began = time.process_time()
    result = function()
    print(f"{name:45}{time.process_time() - began:7.2f}", flush=True)
    return result


def cohort(subjects, trials, sessions):
    task = tw.tasks.blocks(trials=trials, sessions=sessions)
    beta = np.exp(np.random.default_rng(0).normal(1, 0.3, (subjects, 1)))
    table = tw.model("q-learning").simulate(task, subjects, seed=1, alpha=0.3, forgetting=0.1, beta=beta)
    return table[["subject", "session", "trial", "choice", "reward"]]


def many_levels():
    table = cohort(1, 400, 100)
    table["item"] = [f"item {each}" for each in np.random.default_rng(0).integers(2000, size=len(table))]
    fit = timed("fit, 2,000 levels", lambda: tw.fit("biased-coin", table, formulas=["bias ~ item"], seed=1, cores=1))
    timed("its summary", fit.summary)
    timed("its contrasts", fit.contrasts)
    with tempfile.TemporaryDirectory() as folder:
        timed("saving it", lambda: fit.save(folder))
        timed("opening it", lambda: tw.load_fit(folder))


def refits():
    table = cohort(20, 200, 5)
    fits = {name: tw.fit(name, table, seed=1, cores=1) for name in ("q-learning", "rescorla-wagner")}
    for method in ("sessions", "subjects", "future"):
        timed(f"compare two models by {method}", lambda method=method: tw.compare(fits, method, progress=False))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tw.fit("biased-coin", cohort(2, 50, 1), seed=1, cores=1)  # compiles
    many_levels()
    refits()
