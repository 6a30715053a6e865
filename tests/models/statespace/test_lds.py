import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statespace_oracles import Joint, assert_gradient

from trialwise.data import read_trials
from trialwise.models.statespace import LinearDynamical


def system(rng, states, columns, rank=None, correlated=True, diffuse=False):
    def covariance(size, rank):
        root = rng.normal(size=(size, rank))
        return root @ root.T

    dynamics = rng.normal(size=(states, states))
    p = {
        "transition": dynamics / abs(np.linalg.eigvals(dynamics)).max() * rng.uniform(0.6, 1),
        "transition_offset": rng.normal(size=states),
        "transition_covariance": covariance(states, states + 1 if rank is None else rank),
        "emission": rng.normal(size=(columns, states)),
        "emission_offset": rng.normal(size=columns),
        "emission_covariance": covariance(columns, columns * correlated) + np.diag(rng.uniform(0.3, 1, columns)),
    }
    return (
        p
        if diffuse
        else p | {"initial_mean": rng.normal(size=states), "initial_covariance": covariance(states, states)}
    )


def setting(values, states, diffuse=False, **options):
    names = [f"x{i}" for i in range(values.shape[1])]
    model = LinearDynamical(states=states, observed=names, initial="diffuse" if diffuse else "free", **options)
    return model, read_trials(pd.DataFrame(values, columns=names).assign(trial=range(len(values))))


def assert_agrees(values, p, tolerance=1e-8):
    (steps, columns), states, joint = values.shape, p["transition"].shape[-1], Joint(values, **p)
    model, trials = setting(values, states, joint.flat)
    mean, covariance, total = joint.given(values.size)
    time, close = np.arange(steps), {"atol": tolerance, "rtol": tolerance}
    smoothed, filtered, pointwise = (each(trials, **p) for each in (model.smooth, model.filter, model.log_likelihood))
    np.testing.assert_allclose(smoothed.mean, mean, **close)
    np.testing.assert_allclose(smoothed.covariance, covariance[time, :, time], **close)
    np.testing.assert_allclose(model.pair_posteriors(trials, **p)[1:], covariance[time[1:], :, time[:-1]], **close)
    spent = np.flatnonzero(~np.isnan(values))[states - 1] + 1 if joint.flat else 0
    np.testing.assert_allclose(pointwise.sum(), total - joint.given(spent)[2], **close)
    for t in range(steps)[:: max(steps // 8, 1)]:
        if (t + 1) * columns >= spent:
            mean, covariance, so_far = joint.given((t + 1) * columns)
            np.testing.assert_allclose(filtered.mean[t], mean[t], **close)
            np.testing.assert_allclose(filtered.covariance[t], covariance[t, :, t], **close)
            np.testing.assert_allclose(pointwise[t + 1 :].sum(), total - so_far, **close)
        else:
            assert np.isinf(filtered.sd[t]).any() and not model.scored(trials)[t]


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    states=st.integers(1, 5),
    columns=st.integers(1, 3),
    steps=st.integers(1, 8),
    rank=st.integers(0, 5),
    correlated=st.booleans(),
)
def test_agrees_with_one_joint_gaussian(seed, states, columns, steps, rank, correlated):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((steps, columns)) < 0.25, np.nan, rng.normal(size=(steps, columns)))
    assert_agrees(values, system(rng, states, columns, rank, correlated))


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), states=st.integers(1, 3), columns=st.integers(1, 3), correlated=st.booleans())
def test_a_diffuse_start_agrees_with_a_flat_prior(seed, states, columns, correlated):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((10, columns)) < 0.2, np.nan, rng.normal(size=(10, columns)))
    p = system(rng, states, columns, correlated=correlated, diffuse=True)
    p["transition"] = stats.ortho_group.rvs(states + 1, random_state=rng)[1:, 1:] * 0.3 + np.diag(
        np.linspace(1, -0.8, states)
    )
    assert_agrees(values, p, 1e-5)


@pytest.mark.parametrize("rank", [0, 1, 3])
@pytest.mark.parametrize("correlated", [False, True])
def test_long_sequences_whose_covariances_settle_and_are_disturbed(rank, correlated):
    rng = np.random.default_rng(rank)
    values = rng.normal(size=(140, 2))
    values[80], values[110:, 0] = np.nan, np.nan
    assert_agrees(values, system(rng, 3, 2, rank, correlated))


def test_parameters_for_each_row():
    rng = np.random.default_rng(1)
    systems = [system(rng, 2, 2) for _ in range(7)]
    assert_agrees(rng.normal(size=(7, 2)), {name: np.array([each[name] for each in systems]) for name in systems[0]})


def test_a_moving_average_observed_without_noise():
    p = {"transition": np.array([[0.5, 1], [0, 0]]), "transition_covariance": np.outer([1, 0.4], [1, 0.4])}
    p |= {"emission": [[1, 0]], "emission_covariance": 0.0, "initial_mean": [0, 0], "initial_covariance": np.eye(2)}
    assert_agrees(np.random.default_rng(0).normal(size=(80, 1)), p)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.parametrize("diffuse", [False, True])
def test_the_unit_of_the_data_changes_nothing(factor, diffuse):
    rng = np.random.default_rng(2)
    values, p = rng.normal(size=(200, 2)), system(rng, 2, 2, diffuse=diffuse)
    scaled = {n: v * factor ** (2 if "covariance" in n else n.endswith(("mean", "offset"))) for n, v in p.items()}
    (model, plain), (_, other) = setting(values, 2, diffuse), setting(values * factor, 2, diffuse)
    expected = model.log_likelihood(plain, **p) - 2 * np.log(factor) * model.scored(plain)
    np.testing.assert_allclose(model.log_likelihood(other, **scaled), expected, atol=1e-9)
    np.testing.assert_allclose(model.smooth(other, **scaled).mean / factor, model.smooth(plain, **p).mean, atol=1e-9)
    np.testing.assert_allclose(model.smooth(other, **scaled).sd / factor, model.smooth(plain, **p).sd, rtol=1e-9)


def test_tiny_data_under_a_vague_start():
    values = 1e-6 * np.random.default_rng(0).normal(size=(30, 1))
    p = {"transition": 1, "transition_covariance": 1e-13, "emission_covariance": 1e-12}
    (vague, trials), diffuse = setting(values, 1), setting(values, 1, diffuse=True)[0]
    start = {"initial_mean": 0, "initial_covariance": 1e7}
    np.testing.assert_allclose(vague.log_likelihood(trials, **p, **start)[1:], diffuse.log_likelihood(trials, **p)[1:])
    np.testing.assert_allclose(vague.smooth(trials, **p, **start).sd, diffuse.smooth(trials, **p).sd)


def test_a_state_that_is_never_seen_stays_unknown():
    values = np.random.default_rng(0).normal(size=(9, 1))
    model, trials = setting(values, 2, diffuse=True)
    smoothed = model.smooth(trials, transition=1, transition_covariance=1, emission=[1, 0], emission_covariance=1)
    alone = Joint(values, transition=1, transition_covariance=1, emission=[[1]], emission_covariance=1).given(9)[0]
    np.testing.assert_allclose(smoothed.mean[:, 0], alone[:, 0])
    assert np.isnan(smoothed.mean[:, 1]).all() and np.isinf(smoothed.sd[:, 1]).all()


@pytest.mark.parametrize("diffuse", [False, True])
@pytest.mark.parametrize("diagonal", [[], ["emission_covariance"]])
def test_gradient(diffuse, diagonal):
    rng = np.random.default_rng(3)
    values = rng.normal(size=(90, 2))
    values[0, 1] = values[5] = values[70, 0] = np.nan
    model, trials = setting(values, 3, diffuse, diagonal=diagonal, free=["emission", "transition_offset"])
    assert_gradient(model, trials, rng)
    assert_gradient(model, trials, rng, per_trial=["transition[0,1]", "emission_sd[x0]", "emission_offset[x1]"])


@pytest.mark.parametrize("diffuse", [False, True])
def test_drawn_paths_and_forecasts_match_the_joint_gaussian(diffuse):
    rng = np.random.default_rng(4)
    values, p = rng.normal(size=(6, 2)), system(rng, 2, 2, rank=1, diffuse=diffuse)
    values[4:] = np.nan
    joint = Joint(values, **p)
    mean, covariance, _ = joint.given(12)
    model, trials = setting(values, 2, diffuse)
    paths = model.draw_paths(trials, draws=20_000, seed=0, **p).reshape(-1, 12)
    sd = np.sqrt(np.diag(covariance := covariance.reshape(12, 12)))
    assert abs((paths.mean(axis=0) - mean.ravel()) / sd).max() < 0.03
    assert abs((np.cov(paths.T) - covariance) / sd / sd[:, None]).max() < 0.04
    forecast = model.forecast(trials.select(np.arange(4)), steps=2, **p)
    centre = (joint.loadings @ mean.ravel() + joint.offset)[8:]
    spread = np.sqrt(np.diag(joint.loadings @ covariance @ joint.loadings.T + joint.noise))[8:]
    expected = [centre, spread, *stats.norm.interval(0.95, centre, spread)]
    np.testing.assert_allclose(forecast[["mean", "sd", "lower", "upper"]].T, expected, rtol=1e-7)


def test_simulations_have_the_joint_gaussian_moments():
    p = system(np.random.default_rng(5), 2, 2, rank=1)
    joint = Joint(np.zeros((3, 2)), **p)
    table = LinearDynamical(states=2, observed="a,b").simulate([3] * 20_000, seed=0, **p)
    values, covariance = (
        table[["a", "b"]].to_numpy().reshape(-1, 6),
        joint.loadings @ joint.covariance @ joint.loadings.T + joint.noise,
    )
    sd = np.sqrt(np.diag(covariance))
    assert abs((values.mean(axis=0) - joint.loadings @ joint.mean - joint.offset) / sd).max() < 0.03
    assert abs((np.cov(values.T) - covariance) / sd / sd[:, None]).max() < 0.04
