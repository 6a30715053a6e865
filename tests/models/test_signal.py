"""A signal as a second response, against a joint Gaussian and a plain loop."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import trialwise as tw
from trialwise.cli import main
from trialwise.models.registry import built_in

FORMULA = "dopamine ~ prediction_error"
Q = {"alpha": 0.3, "beta": 3.0, "forgetting": 0.0}
NOISE = {"signal_sd": 0.7, "signal_autocorrelation": 0.4, "signal_drift": 0.1}
SIGNAL = NOISE | {
    "signal_prediction_error": 2.0,
    "signal_reward": 0.5,
    "signal_previous_reward": 0.3,
    "signal_choice": -0.2,
}
UNITS = {"signal_centre": 1.0, "signal_spread": 1.5, "signal_typical_change": 1.0}
PLAIN = {"forgetting": 0, "stickiness": 0, "bias": 0}
COLUMNS = ["subject", "session", "trial", "choice", "reward", "dopamine"]


@pytest.fixture(scope="module")
def model():
    return tw.model("q-learning", signal=FORMULA, **UNITS)


@pytest.fixture(scope="module")
def ragged(model):
    """Sessions of unequal length, with misses, forced trials, an empty reward and gaps in the signal."""
    table = model.simulate(tw.tasks.blocks(trials=60, sessions=3), seed=1, **Q, **SIGNAL)[COLUMNS][:-25].copy()
    table["forced"] = table.index % 4 == 1
    table.loc[[0, 30, 59], ["choice", "reward"]] = None
    table.loc[12, "reward"] = None
    table.loc[[5, 6, 60, 100], "dopamine"] = None
    return table


def joint_gaussian(table, carry_over):
    total, value, previous = 0.0, np.zeros(2), 0.0
    for _, own in table.dropna(subset="choice").groupby("session"):
        value, previous, means = value * carry_over, 0.0, []
        for row in own.itertuples():
            arm = int(row.choice == "right")
            error = row.reward - value[arm]
            means.append(1.0 + 2 * error + 0.5 * row.reward + 0.3 * previous - 0.2 * arm)
            value[arm] += 0.3 * np.nan_to_num(error)
            previous = np.nan_to_num(row.reward)
        residuals = own["dopamine"].to_numpy() - means
        time = np.flatnonzero(~np.isnan(residuals))
        covariance = 1500.0**2 + 0.07**2 * np.minimum.outer(time, time) + 0.7**2 * 0.4 ** np.abs(time[:, None] - time)
        total += stats.multivariate_normal(cov=stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))).logpdf(
            residuals[time]
        )
    return total


@pytest.mark.parametrize("carry_over", [False, True])
def test_the_signal_adds_its_joint_gaussian_density(model, ragged, carry_over):
    model = model.with_settings(carry_over=carry_over)
    choices = tw.model("q-learning", carry_over=carry_over).log_likelihood(ragged, **Q)
    own = model.log_likelihood(ragged, **Q, **SIGNAL) - choices
    assert own.sum() == pytest.approx(joint_gaussian(ragged, carry_over))
    reported = model.latents(ragged, **Q, **SIGNAL)["signal_log_likelihood"]
    np.testing.assert_array_equal(reported.isna(), ragged[["choice", "reward", "dopamine"]].isna().any(axis=1))
    np.testing.assert_allclose(reported.fillna(0), own, atol=1e-9)


def test_the_maximum_is_that_of_the_pointwise_sum(model, ragged):
    fit = tw.fit(model, ragged, "mle", fixed=PLAIN | NOISE, seed=1, starts=2)
    best = fit.estimates().iloc[0][list(fit.model.free_parameters())].astype(float).to_dict()
    total = fit.model.log_likelihood(ragged, **best).sum()
    assert fit.log_likelihood == pytest.approx(total)
    for name in best:
        for factor in (0.97, 1.03):
            assert fit.model.log_likelihood(ragged, **best | {name: factor * best[name]}).sum() < total


def test_the_particle_filter_sees_the_signal(model, ragged):
    held = PLAIN | {name: value for name, value in SIGNAL.items() if name != "signal_prediction_error"}
    fit = tw.fit(model, ragged, "particle", fixed=held, particles=4000, draws=200, seed=1)
    slope = fit.summary().set_index("parameter").loc["signal_prediction_error"]
    assert abs(slope["mean"] - 2) < 3 * slope["sd"] < 0.6


def test_what_is_simulated_has_that_density(model):
    table = model.simulate(tw.tasks.blocks(trials=300, sessions=20), seed=2, **Q, **SIGNAL)
    latents = model.latents(table[COLUMNS], **Q, **SIGNAL)
    errors = (table["dopamine"] - latents["signal_prediction"])[table["trial"] > 30]
    assert abs(errors.autocorr()) < 0.04
    assert latents["signal_log_likelihood"][errors.index].mean() == pytest.approx(
        stats.norm(0, errors.std()).entropy() * -1, abs=0.01
    )


@pytest.mark.parametrize(
    "name", ["recu-constant", "kalman", "two-step", "go-no-go", "hgf", "prospect", "agent-mixture"]
)
def test_other_learners_take_a_signal(name):
    plain = built_in(name)()
    model = tw.model(name, signal="y ~ choice_surprise")
    task = getattr(tw.tasks, plain.usual_task)()
    free = plain.free_parameters(task.design)
    values = {key: float(each.link.inverse(each.prior.centre)) for key, each in free.items()}
    signal = {"signal_choice_surprise": 1.0, "signal_sd": 1e-3}
    table = model.simulate(task, seed=1, **values, **signal)
    baseline = table["y"] - table["choice_surprise"]
    assert baseline.groupby(task.design.context).std().max() < 2e-3
    own = model.log_likelihood(table, **values, **signal) - plain.log_likelihood(table, **values)
    assert np.median(own) > 5


def test_a_signal_sharpens_the_decoded_curiosity():
    values = {"alpha": 0.5, "volatility": 0.4, "beta": 3.0, "info_weight": 0.0, "drift": 0.5}
    signal = {"signal_curiosity": 2.0, "signal_sd": 0.5}
    model = tw.model("recu", signal="pupil ~ curiosity")
    table = model.simulate(tw.tasks.blocks(trials=200), seed=1, **values, **signal)
    alone, joint = tw.model("recu").latents(table, **values), model.latents(table, **values, **signal)
    errors = [(each["curiosity"] - table["curiosity"]).abs().mean() for each in (alone, joint)]
    assert errors[1] < errors[0] / 2


def test_it_narrows_the_fit_and_is_never_ranked_against_choices_alone(model, tmp_path):
    table = model.simulate(tw.tasks.blocks(trials=400), seed=3, **Q, **SIGNAL | {"signal_prediction_error": 4.0})
    table = table[COLUMNS].assign(dopamine=lambda own: 1e-3 * own["dopamine"] + 5, forced=table.index % 5 == 0)
    table.to_csv(tmp_path / "trials.csv", index=False)
    held = [part for name in PLAIN for part in ("--fix", f"{name}=0")]
    arguments = ["fit", str(tmp_path / "trials.csv"), "--model", "q-learning", "--out", str(tmp_path / "fit")]
    assert main([*arguments, *held, "--signal", FORMULA, "--seed", "1"]) == 0
    fits = {"joint": tw.load_fit(tmp_path / "fit"), "alone": tw.fit("q-learning", table, fixed=PLAIN, seed=1)}
    joint, alone = (each.summary().set_index("parameter") for each in fits.values())
    assert joint.loc["alpha", "sd"] < alone.loc["alpha", "sd"] / 2
    for name, truth in {"alpha": 0.3, "signal_prediction_error": 4e-3}.items():
        assert abs(joint.loc[name, "mean"] - truth) < 3 * joint.loc[name, "sd"]
    with pytest.raises(tw.InputError, match="choices_only=True"):
        tw.compare(fits)
    ranking = tw.compare(fits, choices_only=True)
    assert ranking.attrs["trials"] == 320
    assert ranking["elpd_diff"].abs().max() < 5
    with pytest.raises(tw.InputError, match="by construction"):
        tw.regress(fits["joint"], FORMULA)


class Counting(tw.Agent):
    def start(self, p):
        return tw.State(wins=p.each_arm(0.0))

    def preference(self, state, p):
        return state.wins / 10

    def learn(self, state, p, chosen, reward):
        return tw.State(wins=state.wins + chosen * reward)


def test_a_latent_that_is_never_known_is_refused(ragged):
    with pytest.raises(tw.InputError, match=r"unknown latent 'prediction_error'.*wins_left"):
        Counting(signal=FORMULA).log_likelihood(ragged, **SIGNAL)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("dopamine", "takes one formula"),
        ("dopamine ~ reward", "must be a sum of latents"),
        ("dopamine ~ prediction_error * drug", "must be a sum of latents"),
        ("dopamine ~ curiosity", "unknown latent 'curiosity'.*prediction_error"),
        ("serotonin ~ prediction_error", "needs a column 'serotonin'"),
        ("flat ~ prediction_error", "'flat' has no two values that differ"),
    ],
)
def test_bad_signals_are_named(ragged, formula, message):
    with pytest.raises(tw.InputError, match=message):
        tw.fit("q-learning", ragged.assign(flat=pd.Series(1.0, ragged.index)), "mle", signal=formula)
