"""The diffusion beside hddm-wfpt and HSSM, in CPU time: python benchmarks/diffusion.py [density] [sampling]

HSSM has its own pins of PyMC and JAX, so the peers run in the Python that PEER_PYTHON names, which must have
hssm, hddm-wfpt and nutpie. Both fit a drift rate, boundary, start and non-decision time for each of Cavanagh et al.'s
14 people, with 5% of lapses over 20 s, which is HSSM's default.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

CONFLICT = Path(os.environ.get("SHARED", Path(__file__).parents[2] / "shared")) / "data/tasks/conflict_rt.csv.gz"
VALUES = {"drift_rate": 0.45, "boundary": 2.0, "start_point": 0.45, "non_decision": 0.35}
TIMES = VALUES["non_decision"] + np.geomspace(1e-3, 30, 200)
SDS = (0.0, 1.0)
DRAWS = 300  # of each of HSSM's two chains, after as many to tune: three CPU minutes


def fastest(function, trials):
    """Nanoseconds a trial."""
    best = np.inf
    for _ in range(30):
        start = time.process_time()
        for _ in range(10):
            function()
        best = min(best, time.process_time() - start)
    return best / 10 / trials * 1e9


def their_density():
    from hddm_wfpt import wfpt

    data = pd.read_csv(CONFLICT)
    v, a, z, t = VALUES.values()
    signed = (data["rt"] * (2 * data["response"] - 1)).to_numpy(copy=True)
    logs = [wfpt.pdf_array(np.r_[-TIMES, TIMES], v, sd, a, z, 0, t, 0, 1e-250, True).tolist() for sd in SDS]
    value = lambda: wfpt.wiener_like(signed, v, 0, a, z, 0, t, 0, 1e-4, p_outlier=0.05, w_outlier=0.1)  # noqa: E731
    return {"logs": logs, "ns": fastest(value, len(data))}


def their_sampling():
    import arviz as az
    import hssm

    data = pd.read_csv(CONFLICT).rename(columns={"subject": "participant_id"})
    data = data.assign(response=2 * data["response"] - 1)[["participant_id", "response", "rt"]]
    start = time.process_time()
    model = hssm.HSSM(data, global_formula="y ~ 1 + (1|participant_id)", link_settings="log_logit")
    found = model.sample(
        "nutpie", chains=2, cores=1, draws=DRAWS, tune=DRAWS, random_seed=1, idata_kwargs={"log_likelihood": False}
    )
    seconds = time.process_time() - start
    names = [name for name in found.posterior.data_vars if name.endswith(("Intercept", "sigma"))]
    summary = az.summary(found, var_names=names)
    return {"seconds": seconds, "ess": float(summary["ess_bulk"].min()), "r_hat": float(summary["r_hat"].max())}


def peer(name):
    command = [os.environ["PEER_PYTHON"], __file__, f"their_{name}"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def density():
    import trialwise as tw

    theirs = peer("density")
    table = pd.DataFrame({"choice": np.repeat([0, 1], len(TIMES)), "rt": np.tile(TIMES, 2)})
    logs = [tw.model("ddm").log_likelihood(table, **VALUES, drift_rate_sd=sd) for sd in SDS]
    print(f"largest difference in the log: {np.abs(np.subtract(logs, theirs['logs'])).max():.1e}")
    trials = tw.read_trials(CONFLICT)
    likelihood = tw.model("ddm").for_table(trials).likelihood(trials)
    point = np.zeros(likelihood.size)
    for name, slots in likelihood.slots.items():
        point[slots.positions] = VALUES.get(name, 0.05)
    ours = fastest(lambda: likelihood(point), len(trials))
    print(f"ns a trial: {ours:.1f} with the gradient; hddm-wfpt {theirs['ns']:.0f} for the value")


def sampling():
    import trialwise as tw

    start = time.process_time()
    summary = tw.fit("ddm", CONFLICT, fixed={"lapse": 0.05}, longest_time=20, seed=1, cores=1).summary()
    ours = {"seconds": time.process_time() - start, "ess": summary["ess_bulk"].min(), "r_hat": summary["r_hat"].max()}
    table = pd.DataFrame({"trialwise": ours, "HSSM": peer("sampling")}).T
    print(table.assign(ess_a_second=table["ess"] / table["seconds"]))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("density", "sampling"):
        if (result := globals()[name]()) is not None:
            print(json.dumps(result))
