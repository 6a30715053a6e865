import numpy as np
import pandas as pd
import pytest

import trialwise as tw


@pytest.fixture(scope="session")
def study():
    """Ten Q-learners. A drug lowers every one's learning rate, and the odd ones have a lesion that halves beta."""
    task = tw.tasks.blocks(trials=150, sessions=4, block_length=30)
    dosed = task.design.table["session"].to_numpy() % 2 == 0
    tables = []
    for number in range(10):
        values = {"alpha": np.where(dosed, 0.15, 0.6), "beta": 2.5 if number % 2 else 5.0}
        table = tw.model("q-learning").simulate(task, seed=number, forgetting=0.1, stickiness=0.6, **values)
        labels = {"group": ["control", "lesion"][number % 2], "drug": np.where(dosed, "on", "off")}
        tables.append(
            table[["session", "trial", "choice", "reward", "p_left", "p_right"]].assign(subject=number, **labels)
        )
    return pd.concat(tables, ignore_index=True).assign(age=lambda table: 20.0 + table["subject"] ** 2)


@pytest.fixture(scope="session")
def study_fit(study):
    return tw.fit("q-learning", study, effects="drug + group", fixed={"forgetting": 0.1, "bias": 0}, seed=1)
