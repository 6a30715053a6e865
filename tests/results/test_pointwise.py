"""Scores under a particle filter's noise, and the log-likelihoods that ArviZ gets."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from trialwise.diagnostics.comparison.unseen import Group
from trialwise.models.play import particles
from trialwise.results.pointwise import shared_deviations


@given(st.integers(0, 999), st.floats(0, 3))
def test_two_noisy_measurements_give_the_true_variance(seed, noise):
    rng = np.random.default_rng(seed)
    true = rng.normal(size=(50, 1000))
    first, second = true + noise * rng.normal(size=(2, *true.shape))
    assert shared_deviations(first, second).var(axis=1).mean() == pytest.approx(1, abs=0.03 + 0.02 * noise**2)


@pytest.fixture(scope="module")
def drifting():
    task = tw.tasks.blocks(trials=150, sessions=4, block_length=30)
    held = {"drift_alpha": 0.1, "drift_beta": 0.15, "stickiness": 0}
    table = tw.model("q-drift").simulate(task, seed=0, alpha=0.3, beta=5, **held)[["session", "choice", "reward"]]
    return tw.fit("q-drift", table, "particle", fixed=held, particles=20_000, draws=256, seed=1)


def with_particles(monkeypatch, count):
    monkeypatch.setattr(particles, "count", lambda player, draws: count)


def test_scores_with_few_particles_are_those_with_many(drifting, monkeypatch):
    with_particles(monkeypatch, 256)
    exact = tw.compare([drifting], "waic")["elpd"].item()
    with_particles(monkeypatch, 16)
    raw = np.vstack([chunk for _, chunk in drifting.pointwise()])
    charged = np.log(np.exp(raw).mean(axis=1)).sum() - raw.var(axis=1, ddof=1).sum()
    assert exact - charged > 3
    for method in ("loo", "waic"):
        assert abs(tw.compare([drifting], method)["elpd"].item() - exact) < (exact - charged) / 4


def test_a_held_out_groups_likelihood_is_not_lowered_by_the_filter(drifting, monkeypatch):
    rows = np.arange(len(drifting.trials))
    group = Group(drifting.design, rows, np.ones(len(rows), bool))
    positions = drifting.effects()[:, group.columns] @ group.basis.T
    with_particles(monkeypatch, 512)
    exact = group.log_likelihood(positions)
    with_particles(monkeypatch, 32)
    raw, smoothed = group.log_likelihood(positions) - exact, group.filtered_log_likelihood(positions) - exact
    assert raw.mean() < -0.8
    assert abs(smoothed.mean()) < abs(raw.mean()) / 3
    assert smoothed.std() < raw.std() / 2


def test_arviz_takes_a_trial_that_no_parameter_bears_on():
    table = tw.model("q-learning").simulate(tw.tasks.blocks(trials=60), seed=0, alpha=0.4, forgetting=0.1, beta=3)
    fit = tw.fit("q-learning", table[["choice", "reward"]], fixed={"bias": 0}, seed=1, cores=1)
    found = az.loo(fit.idata, pointwise=True)
    assert found.elpd_i[0].item() == pytest.approx(np.log(0.5))
    assert found.elpd == pytest.approx(tw.compare([fit])["elpd"].item(), abs=0.02)


def test_rows_line_up_with_a_filtered_and_shuffled_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"trial": range(90), "y": rng.normal(size=90) + 9 * (np.arange(90) // 15 % 2)})
    table = table[table["trial"] % 7 > 0].sample(frac=1, random_state=0)
    fit = tw.fit("hmm", table, "mle", observed="y", seed=1)
    given = {"initial": 0.5, "transition": 0.5, "mean": [0, 9], "sd": 1}
    for output in (tw.pointwise_scores(fit, "bic"), fit.model.latents(table, **given), fit.latents()):
        assert output["trial"].equals(table["trial"])
    assert table.assign(state=fit.viterbi()).eval("state == (y > 4.5)").all()
    level = tw.model("lds", observed="y", initial="diffuse", fixed={"transition": 1})
    assert level.latents(table, transition_sd=1, emission_sd=1).index.equals(table.index)
