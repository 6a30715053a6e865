"""Whole commands by the clock, on all cores, against a NumPyro script."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import SHARED, show

SIMULATED, RAT = SHARED / "data" / "simulated_q.csv", SHARED / "data" / "rat.csv"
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


def seconds(*arguments, **environment):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, env=os.environ | environment
    )
    return time.perf_counter() - began


def run():
    with tempfile.TemporaryDirectory() as folder:

        def command(*arguments):
            return seconds("-m", "trialwise", *arguments, TRIALWISE_CACHE=folder)

        def fit(file, model, *rest):
            return command(
                "fit", file, "--model", model, "--out", Path(folder) / "out", "--overwrite", "--seed", 1, *rest
            )

        same_model = SIMULATED, "q-learning", "--fix", "forgetting=0", "--fix", "value0=0.5"
        times = {"fit rat.csv, recu, nothing compiled": fit(RAT, "recu")}
        times["fit rat.csv, recu"] = min(fit(RAT, "recu") for _ in range(2))
        times["fit simulated_q.csv, q-learning"] = min(fit(*same_model) for _ in range(3))
        times["the same fit as a NumPyro script"] = min(seconds("-c", PEER) for _ in range(2))
        times |= {
            " ".join(each[:1]): min(command(*each) for _ in range(2))
            for each in (["--help"], ["models"], ["inspect", RAT])
        }
    show("Commands", [{"command": name, "seconds": value} for name, value in times.items()])


if __name__ == "__main__":
    run()
