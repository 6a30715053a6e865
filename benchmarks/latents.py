"""CPU seconds for a large cohort's latents, and the size of latents.csv. It runs on earlier commits too."""

import sys
import tempfile
import time
import warnings
from pathlib import Path

from common import SHARED

import trialwise as tw

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    trials = tw.read_trials(SHARED / "data" / "mice.csv.gz")
    for name in sys.argv[1:] or ["q-learning"]:
        # The latents cost the same whether or not the draws have converged.
        fit = tw.fit(name, trials, seed=1, chains=1, draws=420, tune=40, repairs=0, progress=False)
        fit.latents(draws=2)  # compiles
        for made_first in (fit.summary, fit.estimates, lambda fit=fit: fit.log_likelihood):
            made_first()
        with tempfile.TemporaryDirectory() as folder:
            began = time.process_time()
            columns = fit.latents().shape[1]
            computed = time.process_time()
            fit.save(folder)
            saved = time.process_time()
            megabytes = (Path(folder) / "latents.csv").stat().st_size / 1e6
        times = f"made in {computed - began:.1f} s, saved in {saved - computed:.1f} s"
        print(f"{name}: {columns} columns, {times}, {megabytes:.0f} MB")
