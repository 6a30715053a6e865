"""The check and correction of a walk's Normal approximation."""

import numpy as np
import pytest
from scipy.special import softmax

import trialwise as tw
from trialwise.models.play import grid
from trialwise.parameters.design import Design
from trialwise.results.correction import corrected

AGENT = {"alpha": 0.05, "volatility": 0.5, "beta": 8.0, "info_weight": -3.0}


def test_a_cohort_is_moved_as_exact_importance_weights_would_move_it():
    model = tw.model("recu-2023")
    trials = tw.read_trials(model.simulate(tw.tasks.blocks(trials=200), 3, seed=1, **AGENT))
    design, rng = Design(model, trials), np.random.default_rng(0)
    effects = 0.2 * rng.normal(size=(600, design.size))
    for name, value in AGENT.items():
        effects[:, design.blocks[name].span] += design.blocks[name].link(value)
    exact, approximate = grid.log_likelihoods(model.player(trials), design.draws(effects))
    expected = (softmax(exact - approximate) @ effects - effects.mean(axis=0)) / 0.2
    moved, found = corrected(design, effects[None], rng)
    assert found["trials_checked"] == 600
    assert found["corrected"]
    np.testing.assert_allclose((moved[0] - effects).mean(axis=0) / 0.2, expected, atol=np.abs(expected).max() / 4)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize("subjects", [1, 2])
def test_a_session_of_one_trial_is_fitted(subjects):
    table = tw.model("recu").simulate(tw.tasks.blocks(trials=30, sessions=2), subjects, 1, **AGENT, drift=0.2)
    table = table.query("session == 1 or trial == 1").filter(["subject", "session", "trial", "choice", "reward"])
    fit = tw.fit("recu", table, seed=1, draws=40, tune=40, chains=1, cores=1, repairs=0)
    assert np.isfinite(fit.info["grid_check"]["largest_shift"])
    assert np.isfinite(fit.latents()["curiosity_mean"]).all()
