import runpy
from pathlib import Path

import numpy as np
import pytest

import trialwise as tw

VALIDATION = Path(__file__).parents[2] / "validation"


def test_the_hybrid_rule_wins_as_gershman_found(shared):
    script = runpy.run_path(str(VALIDATION / "gershman.py"))
    table = script["selection"](tw.read_trials(shared / "data" / "people_two_arms.csv"), script["AS_PUBLISHED"])
    assert table.protected_exceedance["hybrid"] == pytest.approx(0.9999, abs=1e-4)


def test_the_league_scores_held_out_sessions_with_each_subjects_own_parameters():
    script, model = runpy.run_path(str(VALIDATION / "league.py")), tw.model("biased-coin")
    task = tw.tasks.constant([0.5, 0.5], trials=20, sessions=10)
    train, test = script["split"](tw.read_trials(model.simulate(task, 2, seed=1, bias=[[-1], [1]])))
    assert set(test.table.session) == {5, 10} and len(train) == 320
    share = np.bincount(train.subject, train.choice)[test.subject] / 160
    expected = np.bincount(test.session, np.log(np.where(test.choice, share, 1 - share)))
    found = script["held_out"](tw.fit(model, train, method="mle", seed=1), test, 1)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
