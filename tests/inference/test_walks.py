"""Posteriors of drifting models on simulated data, against sums over plain grids."""

import numpy as np
import plain_agents
import pytest
from scipy import stats
from scipy.special import expit, softmax

import trialwise as tw
from trialwise.parameters.design import Design
from trialwise.results.correction import corrected

RECU = {"alpha": 0.5, "volatility": 0.4, "beta": 3.0, "info_weight": 2.0, "drift": 0.5}


def simulated(model, trials, seed, **values):
    return model.simulate(tw.tasks.blocks(trials=trials, block_length=20), seed=seed, **values).assign(forced=False)


def held(*free):
    return {name: value for name, value in RECU.items() if name not in free} | {"stickiness": 0, "bias": 0}


def test_recus_posterior_is_that_of_a_grid_over_two_parameters():
    model = tw.model("recu", fixed=held("beta", "info_weight"))
    table = simulated(model, 50, seed=1, beta=3.0, info_weight=2.0)
    log_beta, weight = np.mgrid[-2:3.5:12j, -16:16:11j].reshape(2, -1)
    log_joint = stats.norm.logpdf(log_beta, np.log(3), 1) + stats.norm.logpdf(weight, 0, 5)
    for at, (beta, info_weight) in enumerate(zip(np.exp(log_beta), weight, strict=True)):
        log_joint[at] += plain_agents.recu(table, **RECU | {"beta": beta, "info_weight": info_weight})[0].sum()
    mass = softmax(log_joint)

    posterior = tw.fit(model, table, seed=1, cores=1).tree["posterior"]
    for draws, grid in ((np.log(posterior["beta"]), log_beta), (posterior["info_weight"], weight)):
        sd = np.sqrt(mass @ grid**2 - (mass @ grid) ** 2)
        assert float(draws.mean()) == pytest.approx(mass @ grid, abs=0.1 * sd)
        assert float(draws.std()) == pytest.approx(sd, rel=0.1)


def test_ifeps_smoothed_path_is_that_of_a_grid_over_the_walk_and_its_start():
    model = tw.model("recu", fixed=held("info_weight"))
    table = simulated(model, 120, seed=2, info_weight=2.0)
    starts = np.linspace(-15, 15, 21)
    log_likelihood, walk, walk_sd = np.stack(
        [plain_agents.recu(table, **RECU | {"info_weight": each}) for each in starts], axis=1
    )
    mass = softmax(log_likelihood.sum(axis=1) + stats.norm.logpdf(starts, 0, 5))
    paths = starts[:, None] + walk
    mean = mass @ paths
    sd = np.sqrt(mass @ (walk_sd**2 + (paths - mean) ** 2))

    fit = tw.fit(model, table, "particle", seed=1, particles=20_000)
    latents = fit.latents(2000)
    assert "smoother" in fit.tree
    np.testing.assert_allclose((latents["info_weight_mean"] - mean) / sd, 0, atol=0.15)
    np.testing.assert_allclose(latents["info_weight_sd"], sd, rtol=0.1)
    # Without the backward pass the path would be far off.
    assert np.abs((latents["info_weight_filtered_mean"] - mean) / sd).max() > 0.5


def test_reweighting_gives_the_exact_posterior_where_a_normal_cannot_hold_the_walk():
    """A coin whose log-odds take steps so large that one choice leaves them far from Normal."""
    model = tw.model("biased-coin", drifting=["bias"], priors={"drift_bias": "LogNormal(1, 1)"}, fixed={"bias": 0})
    table = model.simulate(tw.tasks.blocks(trials=10, sessions=60), seed=1, drift_bias=3.0)
    signs = 2 * table["choice"].cat.codes.to_numpy().reshape(60, 10) - 1
    log_drifts = np.linspace(-1, 4, 26)
    log_prior = stats.norm.logpdf(log_drifts, 1, 1)
    log_joint = log_prior.copy()
    walk = np.arange(-120, 121) / 10  # in sds of a step
    moves = softmax(-((walk - walk[:, None]) ** 2) / 2, axis=1)
    for at, drift in enumerate(np.exp(log_drifts)):
        mass = np.tile(1.0 * (walk == 0), (60, 1))
        for sign in signs.T:
            mass = (mass * expit(sign[:, None] * drift * walk)) @ moves
        log_joint[at] += np.log(mass.sum(axis=1)).sum()
    mass = softmax(log_joint)
    mean = mass @ log_drifts
    sd = np.sqrt(mass @ log_drifts**2 - mean**2)

    # Evenly spread draws of the posterior that a sampler would see, under the Normal approximation.
    approximate = softmax(log_prior + [model.log_likelihood(table, drift_bias=np.exp(x)).sum() for x in log_drifts])
    draws = np.interp((np.arange(100) + 0.5) / 100, approximate.cumsum() - approximate / 2, log_drifts)
    reweighted, _ = corrected(Design(model, tw.read_trials(table)), draws[None, :, None], np.random.default_rng(0))
    assert abs(draws.mean() - mean) > 0.25 * sd
    assert reweighted.mean() == pytest.approx(mean, abs=0.07 * sd)
    assert reweighted.std() == pytest.approx(sd, rel=0.1)
