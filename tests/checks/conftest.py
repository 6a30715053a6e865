import numpy as np
import pytest

import trialwise as tw

NAMES = ["<script>alert(1)</script>", "=1+1", "$x_$", "plain"]


@pytest.fixture(scope="package")
def sticky():
    """Four sticky Q-learners with awkward names, two sessions each."""
    task = tw.tasks.blocks(trials=250, sessions=2, block_length=40)
    beta = np.array([[2.0], [2.5], [3.0], [3.5]])
    table = tw.model("q-learning").simulate(task, 4, seed=3, alpha=0.4, forgetting=0.1, beta=beta, stickiness=1.2)
    table = table[["subject", "session", "trial", "choice", "reward", "p_left", "p_right"]]
    return tw.read_trials(table.assign(subject=np.array(NAMES)[table["subject"] - 1]))


@pytest.fixture(scope="package")
def fits(sticky):
    """With and without stickiness. Forgetting is held, since it can stand in for stickiness."""
    held = {"forgetting": 0.1}
    return {
        "sticky": tw.fit("q-learning", sticky, seed=1, draws=600, fixed=held),
        "slippery": tw.fit("q-learning", sticky, seed=1, draws=600, fixed=held | {"stickiness": 0}),
    }
