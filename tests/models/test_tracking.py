"""The trackers and the continuous report, against plain loops and the authors' own answers."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, log_expit

import trialwise as tw
from trialwise.models.responses.update import Update

HGF = {"omega2": -2.0, "omega3": -3.0, "beta": 1.5}
HELICOPTER = {"hazard": 0.2, "surprise_sensitivity": 0.6, "underestimation": 0.7}
UPDATE = {"report_sd": 3.0, "noise_growth": 0.2, "perseveration": 0.6, "reach": 15.0, "tail_freedom": 5.0}


@pytest.fixture(scope="module")
def guesses():
    """With missed choices, and trials on which nothing was shown."""
    table = tw.tasks.volatile(trials=120).design.table[["input"]].astype(float)
    table["choice"] = np.random.default_rng(1).integers(2, size=120).astype(float)
    table.loc[5::17, "choice"] = np.nan
    table.loc[3::23, "input"] = np.nan
    return table


@pytest.fixture(scope="module")
def buckets():
    rng = np.random.default_rng(2)
    table = tw.tasks.helicopter(trials=80).design.table[["reward", "true_mean", "noise_sd"]].round()
    table["report"] = (table["true_mean"].shift(fill_value=150) + rng.normal(0, 9, 80)).round()
    table["report"] = table["report"].mask(rng.random(80) < 0.3).ffill().bfill()
    table.loc[20, "report"] = np.nan
    table.loc[30, "reward"] = np.nan
    return table


def of_choices(table, log_odds):
    return np.nan_to_num(log_expit((2 * table["choice"] - 1) * np.array(log_odds)))


def of_reports(table, means, sd):
    return np.r_[0, np.nan_to_num(stats.norm.logpdf(table["report"], means, sd))[1:]]


def plain_hgf(inputs, omega2, omega3):
    """The log-odds before each input, up to where the top precision turns negative."""
    mu2, sigma2, mu3, sigma3, held = 0.0, 1.0, 1.0, 1.0, []
    for u in inputs:
        held.append(mu2)
        if np.isnan(u):
            continue
        m, v = expit(mu2), np.exp(mu3 + omega2)
        s = sigma2 + v
        sigma2 = 1 / (1 / s + m * (1 - m))
        move = sigma2 * (u - m)
        w, d = v / s, (sigma2 + move**2) / s - 1
        sigma3 = 1 / (1 / (sigma3 + np.exp(omega3)) + w * (w + (2 * w - 1) * d) / 2)
        if sigma3 < 0:
            break
        mu2, mu3 = mu2 + move, mu3 + sigma3 * w * d / 2
    return np.array(held)


def test_the_binary_hgf_against_a_plain_loop(guesses):
    expected = of_choices(guesses, 1.5 * plain_hgf(guesses["input"], -2, -3))
    np.testing.assert_allclose(tw.model("hgf").log_likelihood(guesses, **HGF), expected)


def test_rewards_or_the_right_arms_name_tell_the_input_as_well(guesses):
    table = guesses.dropna(subset="choice")
    model, sides = tw.model("hgf"), {0: "left", 1: "right"}
    paid = (10.0 * (table["choice"] == table["input"])).where(table["input"].notna())
    for other in (table[["choice"]].assign(reward=paid), table.apply(lambda column: column.map(sides))):
        np.testing.assert_allclose(model.log_likelihood(other, **HGF), model.log_likelihood(table, **HGF))


@pytest.mark.parametrize("omega3", [-6.0, -4.0, -2.0])
def test_the_edge_of_a_negative_precision_is_a_slope_that_costs_probability(omega3):
    model, values = tw.model("hgf"), {"omega3": omega3, "beta": 1.5, "stickiness": 0, "bias": 0}
    table = model.simulate(tw.tasks.volatile(), seed=1, **HGF)[["input", "choice"]]
    grid, inputs = np.arange(-3, 2, 0.02), table["input"].to_numpy(float)
    edge = next(omega2 for omega2 in grid if len(plain_hgf(inputs, omega2, omega3)) < len(table))
    exact = model.latents(table, omega2=edge - 0.25, **values)
    np.testing.assert_allclose(exact["mean"], plain_hgf(inputs, edge - 0.25, omega3))
    assert not exact["strain"].any()

    likelihood = model.likelihood(tw.read_trials(table))
    totals = np.array([likelihood(likelihood.pack(values | {"omega2": omega2}))[0].sum() for omega2 in grid])
    assert abs(np.diff(totals)).max() < 8
    assert totals[grid > edge + 0.5].max() < totals.max() - 10
    assert totals[-1] == pytest.approx(len(table) * np.log(0.5), abs=10)  # a failed filter guesses


def test_mice_that_learn_faster_than_the_filter_can_do_not_stall_the_sampler(shared):
    mice = tw.read_trials(shared / "data" / "mice.csv.gz").table
    fit = tw.fit("hgf", mice[mice.groupby("subject")["session"].rank("dense") <= 2], seed=2, cores=1)
    assert fit.converged
    assert fit.tree["sample_stats"]["n_steps"].mean() < 100


def test_an_agent_on_the_brink_is_fitted_with_no_divergence():
    table = tw.model("hgf").simulate(tw.tasks.volatile(), seed=1, omega2=-1.5, omega3=-5.0, beta=1.0)
    assert tw.fit("hgf", table, seed=1, cores=1, repairs=0).converged


def test_the_binary_trackers_latents_at_the_outcome(guesses):
    held = plain_hgf([*guesses["input"], 0], -2, -3)
    chance, move = expit(held[:-1]), np.diff(held)
    error = guesses["input"] - chance
    chosen_value = np.where(guesses["choice"] == 1, chance, 1 - chance) + 0 * guesses["choice"]
    was_right = 1 - abs(guesses["choice"] - guesses["input"])
    expected = {"chosen_value": chosen_value, "prediction_error": was_right - chosen_value}
    expected |= {"input_prediction_error": error, "mean_update": move + 0 * error, "learning_rate": move / error}
    np.testing.assert_allclose(tw.model("hgf").latents(guesses, **HGF)[list(expected)], pd.DataFrame(expected))
    paid = guesses[["choice"]].assign(reward=10 * was_right)
    found = tw.model("hgf").latents(paid, **HGF)
    np.testing.assert_allclose(found["prediction_error"], paid["reward"] - found["chosen_value"])


def test_the_continuous_trackers_latents_at_the_outcome(buckets):
    means = plain_volatile_kalman([*buckets["reward"], 0], 0, 300, 50, 300, lambda u, m, k, s: k * (u - m))
    values = {"volatility_rate": 0.2, "volatility0": 50, "noise_variance": 300, "mean0": 0, "variance0": 300}
    found = tw.model("volatile-kalman-continuous").latents(buckets, **values, report_sd=20)
    error = buckets["reward"] - means[:-1]
    np.testing.assert_allclose(found[["chosen_value", "prediction_error"]].T, [means[:-1], error])
    np.testing.assert_allclose(found["learning_rate"] * error, np.diff(means) + 0 * error)
    found = tw.model("change-point").latents(buckets, **HELICOPTER, **UPDATE).drop(20)
    np.testing.assert_allclose(found["prediction_error"], (buckets["reward"] - buckets["report"]).drop(20))


@settings(max_examples=200)
@given(st.floats(-30, 30), st.floats(-30, 30))
def test_the_hgf_is_finite_everywhere(hgf_likelihoods, low, high):
    binary, continuous = hgf_likelihoods
    for likelihood, values in (
        (binary, HGF | {"omega2": low, "omega3": high, "stickiness": 0, "bias": 0}),
        (continuous, {"omega1": low, "omega2": high, "noise_variance": 300, "report_sd": 10}),
    ):
        assert all(np.isfinite(each).all() for each in likelihood(likelihood.pack(values)))


@pytest.fixture(scope="module")
def hgf_likelihoods(guesses, buckets):
    pairs = ("hgf", guesses), ("hgf-continuous", buckets)
    return [tw.model(name).likelihood(tw.read_trials(table)) for name, table in pairs]


def test_the_continuous_hgf_against_a_plain_loop(buckets):
    mu1, pi1, mu2, pi2, means = buckets["reward"].mean(), 1 / buckets["reward"].var(ddof=0), 1.0, 10.0, []
    for u in buckets["reward"]:
        means.append(mu1)
        if np.isnan(u):
            continue
        v = np.exp(mu2 + 7)
        predicted = 1 / (1 / pi1 + v)
        pi1 = predicted + 1 / 900
        move = (u - mu1) / 900 / pi1
        w, d = v * predicted, (1 / pi1 + move**2) * predicted - 1
        pi2 = 1 / (1 / pi2 + np.exp(-4)) + w * (w + (2 * w - 1) * d) / 2
        mu1, mu2 = mu1 + move, mu2 + w * d / 2 / pi2
    found = tw.model("hgf-continuous").log_likelihood(buckets, omega1=7, omega2=-4, noise_variance=900, report_sd=20)
    np.testing.assert_allclose(found, of_reports(buckets, means, 20))


def plain_volatile_kalman(inputs, m, w, v, noise, step):
    """With the volatility's error in its shorter form, move² + k·(w − v)."""
    means = []
    for u in inputs:
        means.append(m)
        if not np.isnan(u):
            k = (w + v) / (w + v + noise)
            move = step(u, m, k, w + v)
            m, w, v = m + move, (1 - k) * (w + v), v + 0.2 * (move**2 + k * (w - v))
    return np.array(means)


def test_the_binary_volatile_kalman_against_a_plain_loop(guesses):
    means = plain_volatile_kalman(guesses["input"], 0, 0.3, 0.5, 0.3, lambda u, m, k, s: np.sqrt(s) * (u - expit(m)))
    values = {"volatility_rate": 0.2, "volatility0": 0.5, "noise_variance": 0.3}
    found = tw.model("volatile-kalman").log_likelihood(guesses, **values, beta=2)
    np.testing.assert_allclose(found, of_choices(guesses, 2 * means))
    rated = guesses[["input"]].assign(report=np.linspace(0, 100, 120))
    model = tw.model("volatile-kalman", response="normal")
    found = model.log_likelihood(rated, **values, intercept=5, slope=90, report_sd=30)
    np.testing.assert_allclose(found, stats.norm.logpdf(rated["report"], 5 + 90 * expit(means), 30))


def test_the_continuous_volatile_kalman_against_a_plain_loop(buckets):
    means = plain_volatile_kalman(buckets["reward"], 0, 300, 50, 300, lambda u, m, k, s: k * (u - m))
    values = {"volatility_rate": 0.2, "volatility0": 50, "noise_variance": 300, "mean0": 0, "variance0": 300}
    found = tw.model("volatile-kalman-continuous").log_likelihood(buckets, **values, report_sd=20)
    np.testing.assert_allclose(found, of_reports(buckets, means, 20))


def test_the_change_point_learner_against_a_plain_loop(buckets):
    variance, tau, noise, expected = 100.0, 0.5, 18.0**2, [0.0]
    position = step = np.nan
    for row, following in zip(buckets.itertuples(), buckets["report"][1:], strict=False):
        position = position + step if np.isnan(row.report) else row.report
        step, error = 0.0, row.reward - position
        if not np.isnan(error):
            jump = 0.2 * 300**-0.6
            omega = jump / (jump + 0.8 * stats.norm.pdf(error, 0, np.sqrt(noise + variance)) ** 0.6)
            step = (omega + tau - omega * tau) * error
            variance = omega * noise + (1 - omega) * tau * noise + omega * (1 - omega) * (error * (1 - tau)) ** 2
            variance /= np.exp(0.7)
            tau = variance / (variance + noise)
        stay = expit(np.log(0.6 / 0.4) - abs(step) / 15)
        moved = (1 - stay) * stats.t.pdf(following, 5, position + step, 3 + 0.2 * abs(step))
        expected.append(np.log(stay if following == position else moved))
    found = tw.model("change-point", outcome_range=300).log_likelihood(buckets, **HELICOPTER, **UPDATE)
    np.testing.assert_allclose(found, np.nan_to_num(expected))


def test_the_change_point_learner_does_not_depend_on_the_units(buckets):
    model = tw.model("change-point")
    small = UPDATE | {"report_sd": 3 / 256, "reach": 15 / 256}
    gain = model.log_likelihood(buckets / 256, **HELICOPTER, **small)
    gain -= model.log_likelihood(buckets, **HELICOPTER, **UPDATE)
    np.testing.assert_allclose(gain, np.log(256) * model.scored(tw.read_trials(buckets)))


def test_a_value_drives_a_report():
    model, values = tw.model("rescorla-wagner", response="normal", noise="student-t"), {"CS+": 0.0, "CS-": 0.0}
    truth = {"alpha": 0.3, "intercept": 2.0, "slope": 5.0, "report_sd": 0.5, "tail_freedom": 3.0}
    table, means = model.simulate(tw.tasks.conditioning(trials=4000), seed=1, **truth), []
    for row in table.itertuples():
        means.append(2 + 5 * values[row.stimulus])
        values[row.stimulus] += 0.3 * (row.reward - values[row.stimulus])
    np.testing.assert_allclose(model.log_likelihood(table, **truth), stats.t.logpdf(table["report"], 3, means, 0.5))
    assert stats.kstest(table["report"] - means, stats.t(3, 0, 0.5).cdf).pvalue > 0.01


def curves(model, table):
    model, trials = tw.model(model), tw.read_trials(table)
    played = {name: each[:, None] for name, each in model.recorded(trials).items()}
    return {each.name: each.values[0] for each in model.statistics(trials, played)}


def test_the_curves_by_hand():
    table = pd.DataFrame({"input": [1, 1, 0, 0, 1, 1], "choice": [0, 1, 1, 0, None, 0]})
    np.testing.assert_array_equal(curves("hgf", table)["predictions after runs"][3:7], [np.nan, 0, 0.5, 1])
    outcomes, reports = np.random.default_rng(0).normal(size=200), [0.0]
    for outcome in outcomes[:-1]:
        reports.append(reports[-1] + 0.3 * (outcome - reports[-1]))
    rates = curves("hgf-continuous", {"input": outcomes, "report": reports})["learning rate by error"]
    np.testing.assert_allclose(rates[:4], 0.3)
    table = {"stimulus": list("ababab"), "reward": [1, 0, 0, 1, 1, 0], "report": [0, 1, 8, 2, 3, 9]}
    found = curves(tw.model("rescorla-wagner", response="normal"), table)
    assert found["reports to a over time"].tolist() == [0, 8, 3]
    assert found["reports after outcomes"][0] == (8 + 9) / 2 - (2 + 3) / 2


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("hgf", {"input": [0, 0.5, 1]}, "row 1, column 'input'.*none of 0, 1.*-continuous"),
        ("hgf", {"input": None}, "needs a column 'input'"),
        ("hgf-continuous", {"input": None}, "needs a column 'input'"),
        ("hgf-continuous", {"report": None}, "needs a column 'report'"),
        ("change-point", {"noise_sd": [1, None, 1]}, "row 1, column 'noise_sd': empty"),
        ("change-point", {"noise_sd": [1, 1, -1]}, "row 2, column 'noise_sd'.*outside"),
        ("change-point", {"visible": [0, 1, 0]}, "row 1, column 'true_mean'"),
    ],
)
def test_bad_inputs_are_named(name, change, message):
    table = pd.DataFrame({"input": [0, 1, 1], "choice": [0, 1, 0], "report": [1, 2, 3], "noise_sd": 1} | change)
    with pytest.raises(tw.InputError, match=message):
        tw.fit(name, table.dropna(axis=1, how="all"), method="mle")


@pytest.mark.parametrize(
    ("task", "name", "value"),
    [
        ("volatile", "block_lengths", []),
        ("volatile", "probability", "high"),
        ("helicopter", "hazard", [0.1, 0.2]),
        ("conditioning", "probabilities", [0.5]),
        ("psychometric", "levels", []),
    ],
)
def test_a_tasks_bad_setting_is_named(task, name, value):
    with pytest.raises(tw.InputError, match=name):
        getattr(tw.tasks, task)(**{name: value})


def read(shared, name):
    return pd.read_csv(shared / "data" / "tasks" / f"{name}.csv.gz")


def test_the_reference_trajectories(shared):
    table = read(shared, "hgf_binary")
    found = tw.model("hgf").latents(table, omega2=-2.5, omega3=-6, beta=1)
    names = ["mean", "variance", "volatility", "volatility_variance"]
    np.testing.assert_allclose(found[names][1:], table[["mu2", "sa2", "mu3", "sa3"]][:-1], atol=5.1e-5)
    table = read(shared, "hgf_continuous").assign(report=1.0)
    values = {"omega1": -13, "omega2": -2, "noise_variance": 1e-4, "mean0": 1.04, "variance0": 1e-4, "report_sd": 1}
    found = tw.model("hgf-continuous").latents(table, **values)[names] ** [1, -1, 1, -1]
    np.testing.assert_allclose(found[1:], table[["mu1", "pi1", "mu2", "pi2"]][:-1], rtol=1e-9)


def test_tapas_aic(shared):
    values = {"omega2": -2.3736, "omega3": -6.3210, "beta": 6.5660, "variance0": 0.1}
    total = tw.model("hgf").log_likelihood(read(shared, "hgf_binary"), **values).sum()
    assert 2 * 3 - 2 * total == pytest.approx(92.3396, abs=1e-3)


class AsPublished(Update):
    """With the authors' guards against underflow, which decide the score of an outlier."""

    def log_density(self, logits, p, chosen):
        moved = super().log_density(logits, p, chosen)
        scale = self.scale(logits, p)
        # SciPy's density in units of the smallest double, to which each of its three steps rounds.
        units = pt.round(pt.exp(pt.minimum(1074 * np.log(2) - ((p.report - logits[0]) / scale) ** 2 / 2, 30)))
        units = pt.round(pt.round(units / np.sqrt(2 * np.pi)) / scale)
        moved = pt.switch(units > 0, moved, np.log(1e-10))
        stayed = -1.5 * (30 + self.step(logits)) + pt.switch(pt.eq(p.report, logits[1]), 0, np.log(1e-10))
        return pt.maximum(moved, stayed) + pt.log1p(pt.exp(-abs(moved - stayed)))


def test_the_helicopter_fits(shared):
    table, fits = read(shared, "helicopter"), read(shared, "helicopter_fits").set_index("subject")
    names = {"omikron_0": "report_sd", "omikron_1": "noise_growth", "h": "hazard", "s": "surprise_sensitivity"}
    names |= {"u": "underestimation", "q": "reward_bias", "sigma_h": "cue_sd"}
    values = {ours: fits.loc[table["subject"], theirs].to_numpy() for theirs, ours in names.items()}
    model = tw.model("change-point", response=AsPublished, noise="normal", fixed={"perseveration": 0, "reach": 1})
    totals = pd.Series(model.log_likelihood(table, **values)).groupby(table["subject"]).sum()
    errors = (totals + stats.norm.logpdf(fits["u"], 0, 5) - fits["logpost"]).abs()
    assert errors.drop([1, 8, 15, 16, 44]).max(skipna=False) < 1e-6


def test_a_tracker_does_not_run_stimuli_together():
    table = tw.tasks.conditioning(trials=20).design.table.assign(report=np.arange(20))
    with pytest.raises(tw.InputError, match=r"several stimuli.*context='stimulus'"):
        tw.fit("hgf", table, response="normal")
    assert tw.model("hgf", response="normal").scored(tw.read_trials(table, context="stimulus")).all()


def test_reports_that_are_predicted_exactly_do_not_take_the_noise_to_zero():
    table = tw.tasks.conditioning(trials=60).design.table
    table["report"] = 10 * table.groupby("stimulus")["reward"].shift(fill_value=0)
    fit = tw.fit("rescorla-wagner", table, "mle", response="normal", fixed={"alpha": 1}, seed=1)
    assert fit.tree["posterior"]["report_sd"].item() == pytest.approx(table["report"].std(ddof=0) / 10, rel=0.01)


def test_the_checks_pass_the_true_learner_and_miss_a_wrong_one():
    model = tw.model("rescorla-wagner", response="normal")
    table = model.simulate(tw.tasks.conditioning(), seed=1, alpha=0.1, intercept=10, slope=70, report_sd=5)
    right, wrong = (tw.fit(model, table, "mle", seed=1, fixed=fixed) for fixed in ({}, {"alpha": 0.6}))
    assert not tw.predictive_checks(right).summary()["missed"].any()
    missed = tw.predictive_checks(wrong).summary()["missed"]
    assert missed[["reports to CS+ over time", "reports after outcomes", "runs of errors in report"]].all()
    reports = tw.plot_session(right).axes[0].lines[0]
    np.testing.assert_allclose(reports.get_ydata(), table["report"])
