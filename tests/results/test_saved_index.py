"""The index of the user's DataFrame survives a fit, and its saving."""

import datetime

import numpy as np
import pandas as pd
import pytest

import trialwise as tw

ROWS = 6
INDEXES = [
    pd.Index([9, 4, 7, 7, 0, 2], name="row"),
    pd.Index(list("fedcba"), name=0),
    pd.date_range("2024-03-30", periods=ROWS, tz="Europe/Paris"),
    pd.period_range("2024-01", periods=ROWS, freq="M"),
    pd.interval_range(0, ROWS),
    pd.Index([datetime.date(2024, 1, day + 1) for day in range(ROWS)]),
    pd.Index([1, "1", 2.5, ("a", 1), None, np.int64(3)]),
    pd.CategoricalIndex([5, 5, 10, 10, 0, 0]),
    pd.MultiIndex.from_product([["b", "a"], [3, 1, 2]], names=["mouse", None]),
]


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: f"{type(index).__name__} of {index.inferred_type}")
def test_any_index_is_saved(index, tmp_path):
    trials = tw.read_trials(pd.DataFrame({"choice": [0, 1] * 3, "reward": [1, 1, 0] * 2}, index))
    trials.save(tmp_path / "trials.parquet")
    again = tw.Trials.load(tmp_path / "trials.parquet")
    assert list(again.index) == list(index)
    assert again.index.names == index.names
    pd.testing.assert_frame_equal(again.table, trials.table)


def test_latents_can_be_assigned_back_to_a_filtered_and_shuffled_table(tmp_path):
    whole = tw.model("rescorla-wagner").simulate(tw.tasks.blocks(trials=40), 3, 1, alpha=0.3, beta=3)
    table = whole.loc[whole["subject"] > 1, ["subject", "trial", "choice", "reward"]].sample(frac=1, random_state=1)
    fit = tw.fit("rescorla-wagner", table, method="mle", seed=1, fixed={"alpha": 0.3})
    fit.save(tmp_path / "fit")
    recomputed = tw.load_fit(tmp_path / "fit")
    recomputed.tables.clear()
    for each in (fit, tw.load_fit(tmp_path / "fit"), recomputed):
        joined = table.assign(value=each.latents()["value_left_mean"])
        np.testing.assert_allclose(joined["value"], whole.loc[table.index, "value_left"])
