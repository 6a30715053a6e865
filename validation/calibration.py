"""Simulation-based calibration of the default sampler: three models, two cohorts, and a likelihood that is wrong.

python validation/calibration.py [RUNS] [FOLDER to resume from, which also gets the plots]
"""

import contextlib
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import trialwise as tw
from trialwise.inference import objective
from trialwise.inference.nuts import attempts
from trialwise.models.learners.values.q_learning import QLearning


class Misprinted(QLearning):
    """Forgets at the learning rate times the forgetting rate, as a slip of the pen might have it."""

    def learn(self, state, p, chosen, reward):
        change = chosen * (reward - state.value) - (1 - chosen) * p.forgetting * state.value
        return tw.State(value=state.value + p.alpha * change)


TASK = tw.tasks.blocks([0.8, 0.2], trials=200, block_length=25)
# Large enough for single precision.
COHORT = tw.model("rescorla-wagner").simulate(tw.tasks.blocks(trials=350), 16, seed=0, alpha=0.3, beta=3.0)
SERIES = pd.DataFrame({"y": np.random.default_rng(0).normal(size=200)})  # it sets the length and the priors' scale
STUDIES = {
    "q-learning": {"model": "q-learning", "design": TASK},
    "misprinted": {"model": Misprinted, "design": TASK, "simulator": "q-learning"},
    "recu": {"model": "recu", "design": TASK},
    "cohort": {"model": "rescorla-wagner", "design": COHORT},
    "jumping cohort": {"model": "rescorla-wagner", "design": COHORT},
    # The prior often gives two states that cannot be told apart, and repairs of those fits take minutes in all.
    "hmm": {"model": tw.model("hmm", states=2, emission="gaussian"), "design": SERIES, "draws": 250, "repairs": 0},
}
SAMPLER = {"cores": 1}


@contextlib.contextmanager
def as_if_large():
    """The sampler of a large cohort, for one that is small enough to fit 200 times."""
    with mock.patch.object(objective, "MUCH_WORK", 0), mock.patch.object(attempts, "MOST_GRADIENTS_A_DRAW", 0):
        yield


if __name__ == "__main__":
    runs, as_expected = int(sys.argv[1]) if sys.argv[1:] else 200, []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(sys.argv[2] if sys.argv[2:] else temporary)
        for name, study in STUDIES.items():
            with as_if_large() if name == "jumping cohort" else contextlib.nullcontext():
                result = tw.calibrate(**study, runs=runs, seed=1, folder=folder / name, **SAMPLER)
            result.plot().savefig(folder / f"{name}.png")
            print(f"{name}: {result}\n", flush=True)
            as_expected.append(result.passed == ("simulator" not in study))
    sys.exit(not all(as_expected))
