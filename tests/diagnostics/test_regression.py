"""tw.regress against plain least squares, Student's t, and signals for which the claim is false."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter

import trialwise as tw
from trialwise.cli import main
from trialwise.diagnostics.signals.pooling import described, pooled
from trialwise.diagnostics.signals.slopes import Slope, _variances

KEYS = ["subject", "session", "trial"]
MODEL = tw.model("q-learning", fixed={"forgetting": 0, "stickiness": 0, "bias": 0})


@pytest.fixture(scope="module")
def table():
    played = MODEL.simulate(tw.tasks.blocks(trials=200, sessions=2), 6, seed=1, alpha=0.25, beta=4.0)
    return played.assign(group=np.where(played["subject"] > 3, "lesion", "control"))


@pytest.fixture(scope="module")
def fit(table):
    return tw.fit(MODEL, table[[*KEYS, "choice", "reward", "group"]], seed=1, draws=500)


def noise(rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=rows) + lfilter([0.2], [1, -0.98], rng.normal(size=rows))


def neurons(rows, count):
    return pd.concat([rows.assign(neuron=number) for number in range(count)], ignore_index=True)


@pytest.fixture(scope="module")
def photometry(table):
    return table[KEYS].assign(y=2 * table["prediction_error"] + noise(len(table)))


def test_with_white_noise_and_no_control_it_is_least_squares(fit, table):
    data = neurons(table[:200], 60).assign(y=lambda rows: np.random.default_rng(0).normal(rows["reward"]))
    found = tw.regress(fit, "y ~ reward", data, by="neuron", controls=[])
    plain = [stats.linregress(own["reward"], own["y"]) for _, own in data.groupby("neuron")]
    error = np.mean([each.stderr for each in plain])
    assert (found["mean"] - [each.slope for each in plain]).abs().mean() < 0.2 * error
    assert (found["upper"] - found["lower"]).mean() == pytest.approx(2 * 1.97 * error, rel=0.05)


@given(st.integers(0, 1000), st.integers(15, 40))
def test_the_variance_is_that_over_every_shift(seed, half):
    weights, residuals = (each - each.mean() for each in np.random.default_rng(seed).normal(size=(2, 2 * half + 1)))
    shifted = [weights @ np.roll(residuals, shift) for shift in range(len(weights))]
    found = _variances(weights[:, None], residuals, np.full((len(weights), 1), len(weights) ** -0.5))[0, 0]
    assert found == pytest.approx(np.var(shifted))


@given(st.integers(0, 1000), st.integers(2, 12), st.floats(0.01, 100))
def test_equally_precise_subjects_give_students_test(seed, count, variance):
    means = np.random.default_rng(seed).normal(0.5, 1, count)
    (slope,) = pooled([Slope(each, variance, 50, np.ones(2), np.zeros(2)) for each in means], np.ones((count, 1)))
    found, plain = described(slope), stats.ttest_1samp(means, 0)
    assert [found["p"], found["lower"], found["upper"]] == pytest.approx([plain.pvalue, *plain.confidence_interval()])


@pytest.mark.parametrize("follows", ["nothing", "reward", "choice", "time"])
def test_neurons_that_drift_or_follow_something_else_are_not_value_neurons(fit, table, follows):
    data = neurons(table[:200], 150)
    others = {"reward": data["reward"], "choice": data["choice"] == "right", "time": np.exp(-data["trial"] / 20)}
    data["y"] = noise(len(data)) + 4 * others.get(follows, 0)
    found = tw.regress(fit, "y ~ value_right", data[[*KEYS, "neuron", "y"]], by="neuron", draws=20)
    assert (found["p"] < 0.05).mean() < 0.09
    assert (
        np.mean([stats.linregress(own["value_right"], own["y"]).pvalue < 0.05 for _, own in data.groupby("neuron")])
        > 0.25
    )


def test_the_last_outcome_is_told_from_a_value(fit, table):
    last = (table["reward"] * (table["choice"] == "right")).shift(fill_value=0)
    data = table[KEYS].assign(last=2 * last + noise(len(table)), value=3 * table["value_right"] + noise(len(table)))
    last, value = (tw.regress(fit, f"{name} ~ value_right", data).iloc[0] for name in ("last", "value"))
    assert max(last["p"], value["p_beyond_previous"]) < 0.01 < 0.05 < last["p_beyond_previous"]


def test_slopes_that_differ_around_zero_are_no_effect(fit, table):
    slopes = np.array([-3, 2, -1, 4, 1, -2])[table["subject"] - 1]
    data = table[KEYS].assign(y=slopes * table["prediction_error"] + 0.2 * noise(len(table)))
    assert tw.regress(fit, "y ~ prediction_error", data)["p"].item() > 0.5
    assert (tw.regress(fit, "y ~ prediction_error", data, by="subject")["q"] < 0.001).all()


def test_groups_are_compared_across_subjects(fit, table):
    slopes = np.array([1.0, 1.4, 0.6, 3.0, 2.5, 3.5])
    data = table[KEYS].assign(y=slopes[table["subject"] - 1] * table["reward"] + 1e-3 * noise(len(table)))
    found = tw.regress(fit, "y ~ reward * group", data).set_index("term")
    assert list(found.index) == ["reward", "reward:group[lesion]"]
    np.testing.assert_allclose(found["mean"], [1, 2], atol=0.01)
    assert found["p"].iloc[1] == pytest.approx(stats.ttest_ind(slopes[:3], slopes[3:]).pvalue, rel=0.02)


def test_the_interval_holds_the_fits_uncertainty(fit, table):
    """With almost no noise, only doubt about the learning rate keeps the true slope inside."""
    draws = fit.latent_draws("value_right", 40)["value_right"].to_numpy()[:, :200]
    data = neurons(table[KEYS][:200], 40).assign(y=lambda rows: 2 * draws.ravel() + 1e-3 * noise(len(rows)))
    found = tw.regress(fit, "y ~ value_right", data, by="neuron")
    assert ((found["lower"] < 2) & (found["upper"] > 2)).mean() >= 0.85
    assert found["mean"].std() > 0.02


def test_counts_in_log_rate_and_a_silent_neuron(fit, table):
    data = neurons(table, 2)
    rate = data["neuron"] * np.exp(1 + 0.8 * (data["value_right"] - data["value_left"]) + 0.2 * noise(len(data)))
    data = data[[*KEYS, "neuron"]].assign(count=np.random.default_rng(0).poisson(rate))
    silent, found = tw.regress(
        fit, "count ~ I(value_right - value_left)", data, "neuron", family="poisson"
    ).itertuples()
    assert np.isnan(silent.p)
    assert 0.5 < found.lower < 0.8 < found.upper < 1.1


def test_single_neurons_are_found_in_log_rate(fit, table):
    data = neurons(table[:200], 40)
    rate = np.exp(1.5 + 1.5 * data["value_right"] + 0.3 * noise(len(data)))
    data = data[[*KEYS, "neuron"]].assign(count=np.random.default_rng(0).poisson(rate))
    found = tw.regress(fit, "count ~ value_right", data, "neuron", family="poisson")
    assert (found["p"] < 0.05).mean() > 0.8
    assert ((found["lower"] < 1.5) & (found["upper"] > 1.5)).mean() > 0.85


def test_order_spelling_and_units_change_nothing(fit, photometry):
    found = tw.regress(fit, "y ~ prediction_error", photometry).iloc[0]
    assert found["mean"] == pytest.approx(2, rel=0.15)
    other = photometry.sample(frac=1, random_state=0).astype({"subject": str, "trial": float})
    again = tw.regress(fit, "y ~ prediction_error", other.assign(y=1e-9 * (other["y"] + 1e3)).set_index(KEYS)).iloc[0]
    assert [again["p"], 1e9 * again["upper"]] == pytest.approx([found["p"], found["upper"]], rel=1e-4)


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ value_left", lambda d: d.assign(trial=d["trial"] - 1), "row 0: .* has no subject 1, session 1, trial 0"),
        ("y ~ value_left", lambda d: d.drop(columns="session"), "no column 'session'.*never by position"),
        ("y ~ value_left", lambda d: d["y"].to_numpy(), "never matched to trials by position"),
        ("y ~ value_left", lambda d: neurons(d, 2), "are both for subject 1, session 1, trial 1.*by="),
        ("y ~ value_left", lambda d: d.assign(y="high"), "column 'y': 'high' is no number"),
        ("y ~ value_left", lambda d: d.assign(y=np.nan), "no row of the signals has the signal"),
        ("y ~ curiosity", lambda d: d, "unknown latent of q-learning, or column, 'curiosity'.*prediction_error"),
        ("z ~ value_left", lambda d: d, "unknown signal 'z'"),
        ("y ~ group", lambda d: d, "no term changes within a session"),
        ("y ~ value_left + (1|subject)", lambda d: d, "get slopes of their own"),
        ("y ~ reward + chosen_value + prediction_error", lambda d: d, "a sum of the others"),
    ],
)
def test_bad_input_is_named(fit, photometry, formula, change, message):
    with pytest.raises(tw.InputError, match=message):
        tw.regress(fit, formula, change(photometry))


def test_the_command_writes_the_table_the_figure_and_the_methods(fit, photometry, tmp_path, capsys):
    fit.save(tmp_path / "fit")
    neurons(photometry, 3).to_csv(tmp_path / "cells.csv", index=False)
    arguments = ["regress", str(tmp_path / "fit"), "y ~ prediction_error", "--data", str(tmp_path / "cells.csv")]
    assert main([*arguments, "--by", "neuron"]) == 0
    expected = tw.regress(fit, "y ~ prediction_error", photometry)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "fit-regression.csv")["mean"], expected["mean"].item())
    assert "across the 3 signals" in (tmp_path / "fit-regression.txt").read_text("utf-8")
    assert (tmp_path / "fit-regression.pdf").read_bytes().startswith(b"%PDF")
    assert main([*arguments, "--overwrite"]) == 2
    assert "--by" in capsys.readouterr().err
    points = tw.plot_regression(expected).axes[1].lines[1].get_ydata()
    assert len(points) == 6
    assert np.mean(points) == pytest.approx(expected["mean"].item(), rel=0.1)


def test_real_neurons_do_not_follow_another_sessions_values(shared):
    folder = shared / "data" / "tasks"
    fit = tw.fit(MODEL, folder / "rat_spikes_trials.csv.gz", "mle", seed=1, starts=2)
    spikes = pd.read_csv(folder / "rat_spikes.csv.gz")
    strangers = spikes.assign(subject=(spikes["subject"] + 10) % 52 + 1).merge(fit.trials.keys())
    own, other = (
        tw.regress(fit, "after_tone ~ value_1 + value_2", each, "neuron", draws=2) for each in (spikes, strangers)
    )
    assert (other["p"] < 0.05).mean() <= 0.07 < 2 * 0.05 < (own["p"] < 0.05).mean()
