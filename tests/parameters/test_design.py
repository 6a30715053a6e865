"""Priors, formulas, and the two statements of the posterior: in PyMC, and compiled."""

import pickle

import numpy as np
import pandas as pd
import plain_agents
import pymc as pm
import pytensor
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import trialwise as tw
from trialwise.data import Sequences
from trialwise.inference.density.compiled import Density
from trialwise.inference.density.laplace import Laplace
from trialwise.inference.density.start import starting_points
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design
from trialwise.parameters.formulas.wavelets import haar_basis
from trialwise.parameters.priors import FAMILIES, as_prior, saved
from trialwise.results import posterior

PRIORS = [
    *(pm.Normal.dist(1, 2), pm.LogNormal.dist(1, 0.5), pm.LogitNormal.dist(-1, 0.7), pm.HalfNormal.dist(3)),
    *(pm.Uniform.dist(-1, 4), pm.Beta.dist(2, 5), pm.Gamma.dist(3, 0.5), pm.InverseGamma.dist(3, 2)),
    *(pm.Exponential.dist(4), pm.Weibull.dist(2, 3), pm.StudentT.dist(4, mu=1, sigma=2), pm.HalfStudentT.dist(4, 2)),
    *(pm.Cauchy.dist(-1, 2), pm.HalfCauchy.dist(2), pm.Laplace.dist(1, 2), pm.Logistic.dist(1, 2)),
    *(pm.TruncatedNormal.dist(1, 2, lower=0.5, upper=3), pm.Truncated.dist(pm.Gamma.dist(3, 0.5), upper=5)),
]


@pytest.mark.parametrize("distribution", PRIORS, ids=lambda each: type(each.owner.op).__name__)
def test_a_pymc_prior_keeps_its_density_through_saving(distribution):
    prior = as_prior(saved(as_prior(distribution, "x")), "x")
    x = prior.quantile(np.array([0.05, 0.3, 0.6, 0.95]))
    ours = prior.log_density(x) - prior.link.log_slope(x) - prior.log_mass
    np.testing.assert_allclose(ours, pm.logp(distribution, prior.link.inverse(x)).eval(mode="FAST_COMPILE"), atol=1e-4)


def test_every_family_is_tested():
    assert {as_prior(each, "x").family for each in PRIORS} == set(FAMILIES)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4))
def test_the_wavelets_are_orthonormal(lengths):
    sequences = Sequences(np.arange(sum(lengths)), np.r_[0, np.cumsum(lengths)])
    basis = haar_basis(sequences, sum(lengths))[0].toarray()
    np.testing.assert_allclose(basis @ basis.T, np.eye(sum(lengths)), atol=1e-12)


@pytest.fixture(scope="module")
def table():
    table, rng = plain_agents.random_table(0, (14,) * 8, untidy=True), np.random.default_rng(1)
    subject = table["session"] // 2
    return table.assign(
        subject=subject,
        drug=np.where(subject % 2, "zolpidem", "vehicle"),
        age=20.0 + 3 * subject**2,
        laser=rng.integers(2, size=len(table)),
        cue=rng.choice(list("xyz"), len(table)),
    )


def test_formulas_mean_what_they_say(table):
    formulas = ["alpha ~ drug * laser + (1 + laser|subject) + (1|cue)", "beta ~ age + (1|subject:session)", "bias ~ 1"]
    model = tw.model("q-learning", formulas=formulas, fixed={"forgetting": 0.1, "stickiness": 0}, grouping="as-written")
    design = Design(model, tw.read_trials(table))
    effects = np.random.default_rng(0).normal(0, 0.1, design.size)
    v, drug = posterior.as_dataset(design, effects[None, None]).squeeze(), table["drug"] == "zolpidem"

    def offsets(name, labels):
        return v[name].to_series()[labels.astype(str)].to_numpy()

    laser, both = table["laser"], v["alpha:drug[zolpidem]:laser"].item()
    # The centre is the mean of the four conditions, and a subject's slope turns about it.
    alpha = np.log(v["alpha"] / (1 - v["alpha"])).item() + (drug - 0.5) * v["alpha:drug[zolpidem]"].item()
    alpha += (laser - 0.5) * (v["alpha:laser"].item() + offsets("alpha:offset(laser|subject)", table["subject"]))
    alpha += (drug * laser - 0.25) * both
    alpha += offsets("alpha:offset(subject)", table["subject"]) + offsets("alpha:offset(cue)", table["cue"])
    age, session = (
        table["age"][table["choice"].notna()],
        table["subject"].astype(str) + ":" + table["session"].astype(str),
    )
    beta = v["beta"].item() * np.exp(
        (table["age"] - age.mean()) * v["beta:age"].item() + offsets("beta:offset(subject:session)", session)
    )
    expected = plain_agents.q_learning(table, expit(alpha), 0.1, beta, bias=v["bias"].item()).sum()
    assert Objective(design).by_slot(effects)[0].sum() == pytest.approx(expected)
    assert str(design.blocks["beta:contrast(age)"].prior) == "StudentT(4, 0, 0.5)"
    assert v["beta:contrast(age)"].item() == pytest.approx(v["beta:age"].item() * age.std(ddof=0))
    assert str(design.blocks["alpha:sd(subject)"].prior) == "HalfNormal(0.6)"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (
            "recu",
            {"formulas": ["info_weight ~ drug + cue + (1|subject/session)"], "priors": {"alpha": "Uniform(0, 2)"}},
        ),
        (
            "q-learning",
            {"correlated": True, "priors": {"alpha": "Normal(0.3, 0.2)", "beta:sd(subject)": "Gamma(2, 4)"}},
        ),
        ("q-learning", {"priors": {"alpha": pm.Gumbel.dist(0.3, 0.2), "beta:sd(subject)": pm.Wald.dist(0.5, 1)}}),
    ],
)
def test_the_compiled_density_is_the_pymc_models(table, name, settings):
    model, trials, rng = tw.model(name, **settings), tw.read_trials(table), np.random.default_rng(0)
    design, built = Design(model, trials), pm.model.transform.remove_value_transforms(model.to_pymc(trials))
    objective, theirs = Objective(design), built.compile_logp(mode="FAST_COMPILE")
    density = Density(objective, coordinates := Laplace(objective)(starting_points(objective, rng)[0]))
    differences = []
    for x in 0.5 * rng.normal(size=(3, design.size)):
        effects, steps = density.effects(x), 1e-5 * np.eye(design.size)
        point = posterior.as_dataset(design, effects[None, None]).isel(chain=0, draw=0)
        jacobian = np.array([density.effects(x + step) - density.effects(x - step) for step in steps]) / 2e-5
        links = sum(block.link.log_slope(effects[block.span]).sum() for block in design.blocks.values())
        value = (
            theirs({name: point[name].to_numpy() for name in design.blocks}) + links + np.linalg.slogdet(jacobian)[1]
        )
        np.testing.assert_allclose(coordinates.position(objective, effects), x, atol=1e-9)
        differences.append(density(x)[0] - value)
        slopes = [(density(x + step)[0] - density(x - step)[0]) / 2e-5 for step in steps]
        np.testing.assert_allclose(density(x)[1], slopes, atol=1e-5)
    assert np.ptp(differences) < 1e-6


def test_the_gradient_through_sampled_paths(table):
    objective, rng = Objective(Design(tw.model("q-drift"), tw.read_trials(table))), np.random.default_rng(0)
    density = Density(objective, Laplace(objective)(starting_points(objective, rng)[0]))
    x, direction = 0.5 * rng.normal(size=(2, density.size))
    difference = (density(x + 1e-6 * direction)[0] - density(x - 1e-6 * direction)[0]) / 2e-6
    assert density(x)[1] @ direction == pytest.approx(difference, rel=1e-6)


def test_prior_draws_have_the_stated_sds_and_lkj_correlations(table):
    design = Design(tw.model("q-learning", correlated=True), tw.read_trials(table))
    drawn = posterior.as_dataset(design, design.draw_prior(20_000, np.random.default_rng(0))[None])
    assert drawn["beta:offset(subject)"].std() == pytest.approx(0.5, rel=0.03)
    for name in ("alpha:correlation(forgetting)", "stickiness:correlation(bias)"):
        assert drawn[name].var() == pytest.approx(1 / (2 * 2 + 5 - 1), rel=0.04)


def test_to_pymc_is_an_ordinary_model(table):
    own = table[table["subject"] == 0]
    model = tw.model("q-learning", fixed={"forgetting": 0.1, "stickiness": 0, "bias": 0})
    built = model.to_pymc(own)
    assert "Pointwise" not in pytensor.dprint(built.compile_logp(mode="FAST_COMPILE").f, file="str")
    with built:
        trace = pm.sample(60, tune=100, chains=1, random_seed=1, progressbar=False, compute_convergence_checks=False)
        pointwise = pm.compute_log_likelihood(trace, progressbar=False).log_likelihood["choice"]
        predicted = pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False).posterior_predictive[
            "choice"
        ]
    alpha, beta = (trace.posterior[name][0, 5].item() for name in ("alpha", "beta"))
    expected = plain_agents.q_learning(own, alpha, 0.1, beta)[own["choice"].notna() & ~own["forced"]]
    np.testing.assert_allclose(pointwise[0, 5], expected)
    agreement = (predicted == trace.observed_data["choice"]).mean()
    assert float(agreement) == pytest.approx(float(np.exp(pointwise).mean()), abs=0.05)
    assert pickle.loads(pickle.dumps(built["choice"].owner.op.pointwise.total)).likelihood.size > 0


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("alpha ~ drugg", {}, "unknown column 'drugg'. Did you mean 'drug'"),
        ("alpah ~ drug", {}, "unknown parameter 'alpah'"),
        ("alpha ~ age", {"age": lambda own: own["age"].mask(own.index == 14)}, "column 'age': empty"),
        ("alpha ~ drug + cage", {"cage": lambda own: own["drug"] + "s"}, r"cage\[zolpidems\] is confounded with drug"),
        ("alpha ~ (1|subject)", {"subject": 1}, "has a single subject"),
        ("alpha ~ age", {"age": 3}, "same on every trial"),
        ("alpha ~ 0 + drug", {}, "its intercept"),
        ("alpha ~ print(age)", {}, "unknown function 'print'"),
        ("alpha ~ log(laser)", {}, "not finite"),
        ("alpha ~ (drug", {}, "cannot be read"),
    ],
)
def test_bad_formulas_are_named(table, formula, change, message):
    with pytest.raises(tw.InputError, match=message):
        tw.fit("q-learning", table.assign(**change), formulas=[formula])


def test_the_model_prints_its_parameters():
    text = repr(tw.model("q-learning", formulas=["alpha ~ drug"], priors={"beta": pm.Gamma.dist(2, 0.5)}))
    lines = pd.Series(text.splitlines()).str.split().str.join(" ").tolist()
    assert "alpha logit LogitNormal(-1, 1.2) alpha ~ drug" in lines
    assert any(line.startswith("beta log Gamma(2, 0.5)") for line in lines)
