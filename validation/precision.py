"""What single precision costs in accuracy and saves in time, on the real tables: python validation/precision.py"""

import functools
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise as tw
from trialwise.inference.density.laplace import Laplace
from trialwise.inference.density.peaks import find_peaks
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design

DATA = Path(__file__).parents[2] / "shared" / "data"
CASES = [
    ("q-learning", "mice.csv.gz"),
    ("recu", "mice.csv.gz"),
    ("q-learning", "people_four_arms.csv.gz"),
    ("recu-points", "people_two_arms.csv"),
    ("two-step", "tasks/two_step.csv.gz"),
]


def nanoseconds(objective: Objective, effects: np.ndarray) -> float:
    values = objective.cells(effects)[0][objective.slot_cell]
    seconds = timeit.repeat(functools.partial(objective.likelihood, values), number=1, repeat=20)
    return 1e9 * min(seconds) / len(objective.trials)


def compared(name: str, file: str) -> dict[str, object]:
    trials = tw.read_trials(DATA / file)
    objective = Objective(Design(tw.model(name).for_table(trials), trials))
    draws = find_peaks(Laplace(objective), np.random.default_rng(0))[0].draws
    chosen = objective.for_sampling(draws[:16])
    error_sd, gradient_error = objective.errors_of(chosen, draws[16:80])
    return {
        "model": name,
        "table": file,
        "precision": chosen.precision,
        "sd of the error, nats": error_sd,
        "gradient's error": gradient_error,
        "double, ns a trial": nanoseconds(objective, draws[0]),
        "as chosen": nanoseconds(chosen, draws[0]),
    }


if __name__ == "__main__":
    print(pd.DataFrame([compared(*case) for case in CASES]).to_string(index=False, float_format="{:.2g}".format))
