"""The models through formulas, samplers, PyMC, storage, pictures and the command line."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from models.statespace.test_em import TRUTHS
from models.statespace.test_hmm import STICKY
from scipy import stats
from scipy.special import expit
from statespace_oracles import Paths

import trialwise as tw
from trialwise.cli import main
from trialwise.models.statespace import base
from trialwise.parameters.declarations import Draws
from trialwise.report.figures import states as state_plots

QUICK = {"seed": 1, "cores": 1, "chains": 2, "draws": 500, "repairs": 0}
pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


def test_importing_the_models_leaves_pymc_alone():
    code = "import sys, trialwise.models.statespace; sys.exit('pymc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_chain_has_its_conjugate_posterior():
    symbols = np.random.default_rng(0).choice(3, 60, p=[0.6, 0.3, 0.1])
    counts = pd.crosstab(symbols[:-1], symbols[1:]).to_numpy()
    model = tw.model("markov", fixed={"initial": [1 / 3] * 3}, dirichlet={"transition": 2})
    fit = tw.fit(model, pd.DataFrame({"y": symbols}), seed=1, cores=1, chains=2)
    draws, exact = (
        fit.idata.posterior["transition"].to_numpy().reshape(-1, 3, 3),
        [stats.dirichlet(row + 2) for row in counts],
    )
    np.testing.assert_allclose(draws.mean(axis=0), [each.mean() for each in exact], atol=0.015)
    np.testing.assert_allclose(draws.var(axis=0), [each.var() for each in exact], rtol=0.2)


@pytest.mark.parametrize("family", ["gaussian", "mixture"])
def test_relabelling_undoes_shuffles_that_sorting_by_the_mean_cannot(family):
    rng, model = np.random.default_rng(0), tw.model("hmm", states=3, emission=family, observed="y")
    trials = tw.read_trials(pd.DataFrame({"y": rng.normal(size=20)}))
    shape = (3, 2) if family == "mixture" else (3,)
    mean, sd = (
        np.zeros(shape) + (np.array([-4, 4]) if family == "mixture" else 0),
        np.geomspace(0.1, 10, np.prod(shape)).reshape(shape),
    )
    transition, rows = rng.dirichlet([3] * 3, 3), []
    for _ in range(60):
        order, parts = rng.permutation(3), (rng.permutation(2),) if family == "mixture" else ()
        index = np.ix_(order, *parts)
        arrays = {"mean": mean[index] + rng.normal(0, 0.1, shape), "sd": sd[index] * rng.lognormal(0, 0.05, shape)}
        arrays |= {"proportions": 0.5} if parts else {}
        rows.append(model.scalars(trials, initial=1 / 3, transition=transition[np.ix_(order, order)], **arrays))
    draws = pd.DataFrame(rows)[list(model.free_parameters(trials))]
    order = model.relabelling(trials, {name: column.to_numpy() for name, column in draws.items()})
    aligned = pd.DataFrame(np.take_along_axis(draws.to_numpy(), order, axis=1), columns=draws.columns)
    assert np.log(aligned.filter(like="sd")).std().max() < 0.1 and aligned.filter(like="transition").std().max() < 1e-12


def test_priors_that_tell_states_apart_decide_their_labels():
    table = tw.model("hmm").simulate(200, seed=0, **STICKY, mean=[0, 6], sd=1)[["y"]]
    fit = tw.fit("hmm", table, priors={"mean[0]": "Normal(6, 1)", "mean[1]": "Normal(0, 1)"}, **QUICK)
    assert fit.idata.posterior["mean[0]"].mean() == pytest.approx(6, abs=0.3)


def test_a_laser_that_moves_the_transitions():
    laser = np.random.default_rng(0).integers(2, size=4000)
    leaving = expit(-3 + 1.5 * laser)
    transition = np.stack([np.column_stack([1 - leaving, leaving]), np.tile([0.1, 0.9], (4000, 1))], axis=1)
    model = tw.model("hmm", observed="y", formulas=["transition ~ laser"])
    table = model.simulate(
        pd.DataFrame({"laser": laser}), seed=0, initial=[1, 0], transition=transition, mean=[0, 4], sd=1
    )
    found = tw.fit(model, table, **QUICK).summary().set_index("parameter")
    for name, truth in (("transition[0,1]:laser", 1.5), ("transition[1,0]:laser", 0)):
        assert abs(found["mean"][name] - truth) < 3 * found["sd"][name] < 0.6


def test_subjects_share_their_labels_in_a_hierarchical_glm_hmm():
    rng = np.random.default_rng(0)
    weights = np.array([[0.0, 3], [1.5, 0]]) + rng.normal(0, 0.4, (6, 2, 2))
    model = tw.model("hmm", covariates="x", observed="y")
    table = model.simulate(
        pd.DataFrame({"x": rng.normal(size=700)}),
        6,
        seed=0,
        initial=0.5,
        transition=[[0.97, 0.03], [0.03, 0.97]],
        weights=weights,
    )
    fit = tw.fit(model, table, **QUICK | {"draws": 200, "tune": 200})
    estimates = fit.estimates()
    assert (estimates["weights[1,x]"] > estimates["weights[0,x]"] + 1).all()
    assert np.corrcoef(estimates["weights[0,intercept]"], weights[:, 1, 0])[0, 1] > 0.6
    assert (fit.latents()["state_0_mean"].round() == table.state).mean() > 0.8


def test_pymc_sees_the_same_likelihood():
    table = pd.DataFrame({"a": [0.1, np.nan, 2, 3], "b": [1.0, 2, np.nan, 0]})
    model = tw.model("hmm", observed="a,b", fixed=STICKY | {"covariance": [np.eye(2)] * 2})
    built = model.to_pymc(table)
    point = dict(zip(built.initial_point(), [0.0, 1.0, 2.0, 0.5], strict=True))
    evidence = np.nansum(stats.norm.logpdf(table.to_numpy()[:, None], [[0, 1], [2, 0.5]]), axis=2)
    found = built.compile_logp(built.observed_RVs, sum=False, mode="FAST_COMPILE")(point)[0]
    np.testing.assert_allclose(found, Paths(*STICKY.values(), evidence).pointwise)


@pytest.mark.parametrize("family", TRUTHS)
def test_forecasts_and_one_step_draws_match_long_simulations(family):
    """Simulations start from the filter at the one observed row."""
    model = tw.model(
        "hmm", emission=family, observed="y", covariates=["x"] * (family == "logistic"), fixed=STICKY | TRUTHS[family]
    )
    design = pd.DataFrame({"trial": range(4), "x": [1.0, -1, 0.5, 2], "y": [1.0, np.nan, np.nan, np.nan]})
    start = tw.read_trials(design[:1])
    moved = model.filter(start)[0]
    later = model.simulate(design, 20_000, seed=0, initial=moved).y.to_numpy().reshape(-1, 4)[:, 1:]
    forecast = model.forecast(start, steps=3, covariates=design[1:] if family == "logistic" else None, level=0.8)
    np.testing.assert_allclose(forecast["mean"], later.mean(axis=0), atol=0.06 * later.std())
    np.testing.assert_allclose(forecast["sd"], later.std(axis=0), rtol=0.05)
    for limit, share in ((forecast["lower"], 0.1), (forecast["upper"], 0.9)):
        assert ((later < limit.to_numpy()).mean(axis=0) < share + 0.02).all()
        assert ((later <= limit.to_numpy()).mean(axis=0) > share - 0.02).all()
    drawn = model.predict(tw.read_trials(design.fillna(1.0)), Draws.of({}, 20_000), np.random.default_rng(0))[1]
    assert (drawn.mean(), drawn.std()) == pytest.approx((later[:, 0].mean(), later[:, 0].std()), abs=0.05 * later.std())


def test_draws_are_scored_one_by_one_with_each_subjects_own_values(monkeypatch):
    monkeypatch.setattr(base, "CELLS", 1000)  # several chunks
    rng, model = np.random.default_rng(0), tw.model("hmm", observed="y", fixed=STICKY)
    table = model.simulate([30, 400, 2], 2, seed=0, mean=[0, 2], sd=1).sample(frac=1, random_state=0)
    trials = tw.read_trials(table)
    values = {name: rng.uniform(0.5, 2, (2, 5))[trials.subject] for name in model.free_parameters(trials)}
    found = np.empty((len(trials), 5))
    for rows, chunk in model.pointwise(trials, Draws.of(values, 5)):
        found[rows] = chunk
    for draw in range(5):
        np.testing.assert_allclose(
            found[:, draw], model.log_likelihood(trials, **{n: v[:, draw] for n, v in values.items()})
        )
    np.testing.assert_allclose(model.total_log_likelihoods(trials, Draws.of(values, 5)), found.sum(axis=0))
    first = {name: each[:, :1] for name, each in values.items()}
    pd.testing.assert_frame_equal(
        model.forecast_draws(trials, Draws.of({n: np.tile(v, 5) for n, v in first.items()}, 5), 2, rng),
        model.forecast(trials, steps=2, **{name: each[:, 0] for name, each in first.items()}),
    )


def test_replicates_keep_the_design_and_its_gaps():
    table = pd.DataFrame({"choice": ["left", "right", None, "right"] * 25, "forced": [1, 0, 0, 0] * 25, "reward": 1})
    trials = tw.read_trials(table)
    model = tw.model("markov", order=0, fixed={"transition": [1, 0]})
    (replicate,) = model.replicate(trials, Draws.of({}, 1), np.random.default_rng(0))
    assert (
        replicate.choice.tolist()
        == [0, 0, -1, 0] * 25
        == tw.read_trials(replicate.table, arms=trials.arms).choice.tolist()
    )


@pytest.mark.parametrize("name", ["markov", "hmm", "lds"])
def test_the_command_line_saves_a_fit_that_forecasts_and_draws(tmp_path, name):
    table = tw.model("hmm", emission="poisson", observed="count").simulate([60, 40], 2, seed=0, **STICKY, rate=[0.3, 2])
    table.to_csv(tmp_path / "counts.csv", index=False)
    options = ["--option", "observed=count", *["--option", "emission=poisson"] * (name == "hmm"), "--method", "mle"]
    assert main(["fit", str(tmp_path / "counts.csv"), "--model", name, "--out", str(tmp_path / "out"), *options]) == 0
    fit = tw.load_fit(tmp_path / "out")
    forecast = fit.forecast(steps=3)
    assert (
        len(forecast) == 12
        and (forecast["lower"] <= forecast["mean"]).all()
        and (forecast["mean"] <= forecast["upper"]).all()
    )
    assert fit.latents().filter(like="state_0").notna().all(axis=None)
    assert state_plots.plot_states(fit, sequence=3).axes[0].collections[0].get_offsets().shape == (40, 2)
    if name != "lds":
        path = state_plots.plot_trellis(fit, steps=10).axes[0].lines[0].get_ydata()
        np.testing.assert_array_equal(path, fit.viterbi()[:10])


def test_rounding_in_fixed_rows_does_not_tell_states_apart():
    fixed = {"initial": [1 / 3] * 3, "transition": 0.7 * np.eye(3) + 0.1, "sd": 1}
    model, trials = tw.model("hmm", states=3, fixed=fixed), tw.read_trials(pd.DataFrame({"y": [0.0, 1, 2]}))
    means = np.array([[0.0, 1, 2], [2, 0, 1], [1, 2, 0], [2, 1, 0]])
    order = model.relabelling(trials, {f"mean[{k}]": means[:, k] for k in range(3)})
    assert (np.take_along_axis(means, order, axis=1) == [0, 1, 2]).all()
