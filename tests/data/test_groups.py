"""Sums and counts over groups of rows."""

import numpy as np
import pandas as pd

import trialwise as tw
from trialwise.data.groups import earlier_in_group, summing


def test_rows_are_summed_by_group_with_their_weights():
    group, values = np.array([2, -1, 0, 2]), np.array([1.0, 10, 100, 1000])
    assert (summing(group) @ values).tolist() == [100, 0, 1001]
    assert (summing(group, 4, np.array([5.0, 1, 2, 0])) @ values).tolist() == [200, 0, 5, 0]


def test_earlier_rows_are_counted_in_time_and_not_in_the_tables_order():
    table = pd.DataFrame({"session": [2, 1, 2, 1, 1], "trial": [2, 3, 1, 1, 2], "choice": list("ababa")})
    trials = tw.read_trials(table)
    assert earlier_in_group(trials, trials.session).tolist() == [1, 2, 0, 0, 1]
    assert earlier_in_group(trials, trials.subject, trials.choice == 0).tolist() == [2, 1, 1, 0, 0]
