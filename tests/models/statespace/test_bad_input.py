import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from trialwise.errors import InputError

TABLE = pd.DataFrame({"y": [0.0, 1, 2, 1], "z": [1.0, 0, np.nan, 1]})
CHAIN = {"initial": [1, 0], "transition": [[0.9, 0.1], [0.0, 1.0]]}
GAUSSIAN = CHAIN | {"mean": [0, 1], "sd": 1}
SYSTEM = {
    "initial_mean": [0, 0],
    "initial_covariance": 1,
    "transition": 1,
    "transition_covariance": 1,
    "emission_covariance": 1,
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": [[0.9, 0.1], [0.3, 0.6]]}, r"transition\[1\] sums to 0.9, not 1"),
        ({"initial": [0.7, 0.7]}, "initial sums to 1.4"),
        ({"transition": [[1.1, -0.1], [0, 1]]}, r"transition\[0,1\] must be"),
        ({"transition": [0.5, 0.5]}, r"transition has shape \(2,\), but this model needs \(2, 2\)"),
        ({"mean": [0, 1, 2]}, r"mean has shape \(3,\)"),
        ({"mean": [0, np.nan]}, r"needs a value for mean\[1\]"),
        ({"mean": [0, np.inf]}, r"mean\[1\] must be finite"),
        ({"mean": "high"}, "mean must be a number"),
        ({"sd": [1, -1]}, r"sd\[1\] must not be negative"),
        ({"sd": [0, 1]}, r"sd\[0\].*above 0"),
        ({"means": [0, 1]}, "Did you mean 'mean'"),
    ],
)
def test_parameters_of_a_hidden_markov_model(change, message):
    with pytest.raises(InputError, match=message):
        tw.model("hmm", observed="y").log_likelihood(TABLE, **GAUSSIAN | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition_covariance": [[1, 2], [2, 1]]}, "transition_covariance is not positive semi-definite"),
        ({"transition_covariance": [[1e-12, 2e-12], [2e-12, 1e-12]]}, "transition_covariance is not positive semi"),
        ({"initial_covariance": [[0, 1e-3], [1e-3, 1]]}, "initial_covariance is not positive semi"),
        ({"emission_covariance": [[1, 0.5], [0, 1]]}, "emission_covariance is not symmetric"),
        ({"emission_covariance": -1}, "emission_covariance .* 0 or more"),
        ({"emission": np.ones((3, 2))}, r"emission has shape \(3, 2\)"),
        ({"emission_covariance": 0, "transition_covariance": 0}, "row 1.*impossible"),
    ],
)
def test_parameters_of_a_linear_system(change, message):
    with pytest.raises(InputError, match=message):
        tw.model("lds", states=2, observed="y,z").log_likelihood(TABLE, **SYSTEM | change)


@pytest.mark.parametrize("count", ["-1", "2.5", "many"])
def test_a_bad_count_names_its_line(tmp_path, count):
    (path := tmp_path / "counts.csv").write_text(f"year,count\n1,3\n2,{count}\n3,0\n")
    with pytest.raises(InputError, match=r"counts.csv, line 3, column 'count'"):
        tw.fit("hmm", path, emission="poisson", observed="count", method="mle")


@pytest.mark.parametrize(
    "method", ["log_likelihood", "filter", "smooth", "pair_posteriors", "viterbi", "draw_paths", "forecast", "em"]
)
@pytest.mark.parametrize("length", [2, 300])
@pytest.mark.parametrize("name", ["hmm", "markov"])
def test_impossible_data_name_their_line(tmp_path, method, length, name):
    pd.DataFrame({"y": [0] * length + [1] * length + [0] + [1] * length}).to_csv(
        path := tmp_path / "back.csv", index=False
    )
    model, more = (
        (tw.model(name), {})
        if name == "markov"
        else (tw.model(name, emission="categorical"), {"probabilities": np.eye(2)})
    )
    with pytest.raises(InputError, match=rf"line {2 * length + 2}: this observation is impossible"):
        getattr(model, method)(path, **CHAIN, **more)


@pytest.mark.parametrize("method", ["mle", "nuts"])
def test_a_fit_to_impossible_data(method):
    with pytest.raises(InputError, match=r"row 3.*impossible"):
        tw.fit("markov", TABLE, observed="y", topology="left-to-right", method=method)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("hmm", {}, "which of y, z"),
        ("hmm", {"observed": "w"}, "unknown column 'w'"),
        ("hmm", {"states": 0}, "states must be"),
        ("hmm", {"states": 10**6}, "states must be"),
        ("hmm", {"emission": "gauss"}, "Did you mean 'gaussian'"),
        ("hmm", {"emission": "poisson", "covariates": "z"}, "covariates is an option of"),
        ("hmm", {"observed": "y", "covariates": "z"}, "'z'|two levels"),
        ("hmm", {"observed": "y", "fixed": {"rate": 1}}, "unknown parameter 'rate'"),
        ("hmm", {"observed": "y", "priors": {"transition": "Beta(2, 2)"}}, "Dirichlet"),
        ("hmm", {"observed": "y", "dirichlet": {"transitions": 2}}, "Did you mean 'transition'"),
        ("hmm", {"observed": "y", "topology": "left-to-right", "fixed": {"transition": 0.5}}, "topology forbids"),
        (
            "hmm",
            {"observed": "y", "initial": "stationary", "fixed": {"transition": np.eye(2)}},
            "stationary start needs",
        ),
        ("markov", {"observed": "y", "order": 12}, "past the limit"),
        ("markov", {"observed": "y", "levels": [0, 1]}, "row 2.*not among the model's levels"),
        ("lds", {"initial": "stationary"}, "'free' or 'diffuse'"),
    ],
)
def test_settings(name, settings, message):
    with pytest.raises(InputError, match=message):
        tw.fit(name, TABLE, method="mle", **settings)


def test_a_simulation_of_no_sequences():
    with pytest.raises(InputError, match="a sequence's length must be a whole number"):
        tw.model("hmm").simulate([], **GAUSSIAN)
