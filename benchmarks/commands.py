"""Whole commands by the clock, on all cores, against a NumPyro script. Or the rat's against an earlier commit:

git worktree add ../baseline 9163bbc && uv sync --project ../baseline
python benchmarks/commands.py ../baseline/.venv/bin/python
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import SHARED, show

SIMULATED, RAT, MICE, QUAKES = (
    SHARED / "data" / name for name in ("simulated_q.csv", "rat.csv", "mice.csv.gz", "earthquakes.csv")
)
PEER = f"""
import sys, numpyro
numpyro.set_host_device_count(4)
sys.path.insert(0, {str(SHARED / "peers")!r})
import jax, pandas, q_numpyro
table = pandas.read_csv({str(SIMULATED)!r}).pivot(index="trial", columns="subject").astype(float)
kernel = numpyro.infer.NUTS(q_numpyro.model)
mcmc = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=1000, num_chains=4, progress_bar=False)
mcmc.run(jax.random.key(1), table["choice"].to_numpy(), table["reward"].to_numpy())
mcmc.print_summary()
"""


# The command, with its test against rivals timed apart where there is one.
TIMED_APART = """
import os, sys, time
from trialwise.cli import fit, main

test = getattr(fit, "_test_rivals", None)

def timed(result):
    result.summary()  # which the test would compute first, and the command needs anyway
    clock, cpu = time.perf_counter(), time.process_time()
    test(result)
    with open(os.environ["RIVALS_TIME"], "w") as file:
        print(time.perf_counter() - clock, time.process_time() - cpu, file=file)

fit._test_rivals = timed
sys.exit(main())
"""


def fit_the_rat(python, cache, seed):
    """Seconds by the clock and of CPU: for the command less its test against rivals, then for that test."""
    with tempfile.TemporaryDirectory() as elsewhere:
        record = Path(elsewhere, "rivals")
        record.write_text("0 0")
        command = [python, "-c", TIMED_APART, "fit", RAT, "--model", "recu", "--out", "rat", "--seed", str(seed)]
        environment = os.environ | {"TRIALWISE_CACHE": str(cache), "RIVALS_TIME": str(record)}
        before = os.times()
        subprocess.run(command, cwd=elsewhere, env=environment, check=True, capture_output=True)
        spent = os.times_result(np.subtract(os.times(), before))
        rivals = np.loadtxt(record)
    return np.array([*([spent.elapsed, spent.children_user + spent.children_system] - rivals), *rivals])


def against(baseline, rounds=5):
    """The best of some rounds, in each of which both start from an empty cache. They take turns."""
    pythons = {"before": Path(baseline).absolute(), "now": sys.executable}
    times = {(cache, commit): [] for cache in ("cold", "warm") for commit in pythons}
    for seed in range(rounds):
        with tempfile.TemporaryDirectory() as caches:
            for (_, commit), each in times.items():
                each.append(fit_the_rat(pythons[commit], Path(caches, commit), seed))
    rows = []
    for cache in ("cold", "warm"):
        before, now = (np.min(times[cache, commit], axis=0) for commit in pythons)
        for column, measure in enumerate(("clock", "CPU")):
            rows.append(
                {
                    "cache": cache,
                    "seconds of": measure,
                    "before": before[column],
                    "now": now[column],
                    "share": now[column] / before[column],
                    "test against rivals": now[2 + column],
                }
            )
    show("fit rat.csv, recu", rows)


def seconds(*arguments, **environment):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, env=os.environ | environment
    )
    return time.perf_counter() - began


def run():
    with tempfile.TemporaryDirectory() as name:
        folder, times = Path(name), {}

        def command(*arguments, repeats=2, cache="cache"):
            call = functools.partial(seconds, "-m", "trialwise", *arguments, TRIALWISE_CACHE=str(folder / cache))
            return min(call() for _ in range(repeats))

        def fit(file, model, out, *rest, **how):
            return command(
                "fit", file, "--model", model, "--out", folder / out, "--overwrite", "--seed", 1, *rest, **how
            )

        times["fit rat.csv, recu, nothing compiled"] = fit(RAT, "recu", "rat", repeats=1)
        times["fit rat.csv, recu"] = fit(RAT, "recu", "rat")
        for method in ("smc", "particle", "mle"):
            times[f"fit rat.csv, recu, {method}"] = fit(RAT, "recu", method, "--method", method)
        counts = QUAKES, "hmm", "quakes", "--option", "emission=poisson", "--option", "observed=count"
        times["fit earthquakes.csv, hmm, nothing compiled"] = fit(*counts, repeats=1, cache="empty")
        times["fit earthquakes.csv, hmm"] = fit(*counts, cache="empty")
        same_model = SIMULATED, "q-learning", "simulated", "--fix", "forgetting=0", "--fix", "value0=0.5"
        times["fit simulated_q.csv, q-learning"] = fit(*same_model, repeats=3)
        times["the same fit as a NumPyro script"] = min(seconds("-c", PEER) for _ in range(2))
        times["fit mice.csv.gz, q-learning"] = fit(MICE, "q-learning", "mice")
        fit(MICE, "rescorla-wagner", "other", repeats=1)
        for label, fits, table in (("rat", ("rat", "smc"), RAT), ("mice", ("mice", "other"), MICE)):
            fits = [folder / each for each in fits]
            times[f"compare, two fits of the {label}"] = command("compare", *fits)
            times[f"report, the same ({label})"] = command("report", *fits, "--out", folder / "report.html")
            times[f"inspect {table.name}"] = command("inspect", table)
        times["null-test, rat"] = command("null-test", folder / "rat", "--overwrite", "--no-rivals")
        for subjects in (1, 200):
            settings = "--model", "recu", "--subjects", subjects, "--out", folder / "simulated.csv", "--overwrite"
            times[f"simulate, {subjects} × 1,000"] = command("simulate", *settings)
        times["demo"] = command("demo", "--out", folder / "demo", "--overwrite")
        times |= {each: command(each) for each in ("models", "--help")}
    show("Commands", [{"command": name, "seconds": value} for name, value in times.items()])


if __name__ == "__main__":
    if sys.argv[1:]:
        against(sys.argv[1])
    else:
        run()
