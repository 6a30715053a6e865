"""Answers from the literature, on real data."""

import numpy as np
import pytest

import trialwise as tw


def means(fit):
    return fit.summary().set_index("parameter")["mean"]


@pytest.mark.parametrize(
    ("states", "initial", "log_likelihood", "expected"),
    [
        (
            2,
            "free",
            -341.8787,
            {"rate[0]": 15.421, "rate[1]": 26.018, "transition[0,1]": 0.071626, "transition[1,0]": 0.11903},
        ),
        (3, "free", -328.5275, {}),
        (2, "stationary", -342.3183, {}),
        (3, "stationary", -329.4603, {"rate[0]": 13.146, "rate[1]": 19.721, "rate[2]": 29.714}),
    ],
)
def test_earthquakes(shared, states, initial, log_likelihood, expected):
    model = tw.model("hmm", states=states, emission="poisson", observed="count", initial=initial)
    fit = tw.fit(model, shared / "data/earthquakes.csv", method="mle", seed=1)
    assert fit.converged and fit.log_likelihood == pytest.approx(log_likelihood, abs=5e-5)
    assert means(fit)[list(expected)].to_dict() == pytest.approx(expected, rel=5e-5)


def test_speed(shared):
    model = tw.model("hmm", states=2, emission={"log_rt": "gaussian", "correct": "categorical"})
    pointwise = model.log_likelihood(
        shared / "data/speed.csv",
        initial=[0, 1],
        transition=[[0.899, 0.101], [0.084, 0.916]],
        mean=[5.52, 6.39],
        sd=[0.202, 0.24],
        probabilities=[[0.472, 0.528], [0.098, 0.902]],
    )
    assert pointwise.sum() == pytest.approx(-296.115107, abs=1e-6)


def test_hmm_example(shared):
    priors = {"mean[0]": "Normal(3, 1)", "mean[1]": "Normal(10, 1)"}
    model = tw.model("hmm", states=2, fixed={"sd": 1, "initial": [0.5, 0.5]}, priors=priors)
    fit = tw.fit(model, shared / "data/hmm_example.csv", seed=1, cores=1)
    found = fit.summary().set_index("parameter").loc[["mean[0]", "mean[1]", "transition[0,0]", "transition[1,1]"]]
    mean, sd = np.array([3.022, 8.827, 0.667, 0.927]), np.array([0.224, 0.111, 0.101, 0.028])
    assert fit.converged and (abs(found["mean"] - mean) < 0.1 * sd).all()
    np.testing.assert_allclose(found["sd"], sd, rtol=0.07)


def test_nile(shared):
    model = tw.model("lds", states=1, observed=["volume"], initial="diffuse", fixed={"transition": 1})
    found = means(tw.fit(model, shared / "data/nile.csv", method="mle", seed=1))
    assert found["emission_covariance[volume,volume]"] == pytest.approx(15_099, abs=1)
    assert found["transition_covariance[0,0]"] == pytest.approx(1_469, abs=0.5)


def test_seals(shared):
    model = tw.model("lds", states=1, observed="SJF,SJI,EBays,PSnd", diagonal=["emission_covariance"])
    published = {
        "initial_mean": 6.22810 + 0.05537,
        "initial_covariance": 0.00642,
        "transition": 1,
        "transition_offset": 0.05537,
        "transition_covariance": 0.00642,
        "emission": 1,
        "emission_offset": [0, 0.79583, 0.27528, -0.54335],
        "emission_covariance": np.diag([0.02883, 0.03063, 0.01661, 0.01168]),
    }
    assert model.log_likelihood(shared / "data/seals.csv", **published).sum() == pytest.approx(21.62931, abs=1e-5)
