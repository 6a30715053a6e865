from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import trialwise as tw

NAMES = ["<script>alert(1)</script>", "=1+1", "$x_$", "plain"]

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and published answers, which may not be redistributed with the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real data sets in ../shared, which are not redistributable")
    return folder


@pytest.fixture(scope="session")
def sticky():
    """Four sticky Q-learners with awkward names, two sessions each."""
    task = tw.tasks.blocks(trials=250, sessions=2, block_length=40)
    beta = np.array([[2.0], [2.5], [3.0], [3.5]])
    table = tw.model("q-learning").simulate(task, 4, seed=3, alpha=0.4, forgetting=0.1, beta=beta, stickiness=1.2)
    table = table[["subject", "session", "trial", "choice", "reward", "p_left", "p_right"]]
    return tw.read_trials(table.assign(subject=np.array(NAMES)[table["subject"] - 1]))


@pytest.fixture(scope="session")
def fits(sticky):
    """With and without stickiness. Forgetting is held, since it can stand in for stickiness."""
    held = {"forgetting": 0.1}
    return {
        "sticky": tw.fit("q-learning", sticky, seed=1, draws=600, fixed=held),
        "slippery": tw.fit("q-learning", sticky, seed=1, draws=600, fixed=held | {"stickiness": 0}),
    }
