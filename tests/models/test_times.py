"""Responses with a reaction time, against long series, SciPy's distributions and quadrature."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import trialwise as tw
from trialwise.models.tasks.base import Replay

pytestmark = pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")
DDM = {"drift_rate": 0.8, "boundary": 1.6, "start_point": 0.4, "non_decision": 0.3}
RANGES = {"drift_rate_sd": 0.9, "start_range": 0.3, "non_decision_range": 0.25}
RACE = {"urgency": 1.2, "boundary": 1.4, "non_decision": 0.3, "bias": [0.9, -1.8]}
RATES = 1.2 + np.array([0, 0.9, -1.8]) + 0.3


def table(choice, rt, arms=2):
    choice, rt = np.broadcast_arrays(choice, rt)
    return tw.read_trials(pd.DataFrame({"choice": choice, "rt": rt}), arms=list(range(arms)))


def long_series(choice, rt, drift_rate, boundary, start_point, non_decision, drift_rate_sd=0.0):
    """The log density, from hundreds of terms of whichever series keeps its digits."""
    v, w = np.where(choice, -drift_rate, drift_rate), np.where(choice, 1 - start_point, start_point)
    t, a, s = np.atleast_1d(rt) - non_decision, boundary, drift_rate_sd
    u, k, j = t / a**2, np.arange(-100, 101)[:, None], np.arange(1, 201)[:, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        short = np.log(((w + 2 * k) * np.exp((w**2 - (w + 2 * k) ** 2) / (2 * u))).sum(0) / np.sqrt(2 * np.pi * u**3))
        long = np.log(np.pi * (j * np.exp((1 - j**2) * np.pi**2 * u / 2) * np.sin(j * np.pi * w)).sum(0))
    g = np.where(u < 1, short - w**2 / (2 * u), long - np.pi**2 * u / 2)
    drift = (s**2 * a**2 * w**2 - 2 * v * a * w - v**2 * t) / (2 * (1 + s**2 * t))
    return g - np.log(a**2 * np.sqrt(1 + s**2 * t)) + drift


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(0.3, 5), st.floats(0.01, 0.99), st.sampled_from([0.0, 0.5, 2.5]))
def test_the_density_is_that_of_a_long_series(drift_rate, boundary, start_point, sd):
    rt, choice = np.tile(0.3 + np.geomspace(1e-3, 30, 100), 2), np.repeat([0, 1], 100)
    values = DDM | {"drift_rate": drift_rate, "boundary": boundary, "start_point": start_point, "drift_rate_sd": sd}
    found = tw.model("ddm").log_likelihood(table(choice, rt), **values)
    np.testing.assert_allclose(found, long_series(choice, rt, **values), atol=1e-8, rtol=0)


def test_a_learner_sets_the_drift_rate_by_hand():
    trials = pd.DataFrame({"choice": [1, 1, 0, 1], "reward": [1, 0, 1, 1], "rt": [900, 0, 1400, None]})
    values = {"boundary": 1.6, "start_point": 0.5, "non_decision": 0.3}
    found = tw.model("q-learning", response="ddm").log_likelihood(
        trials, alpha=0.5, beta=2, forgetting=0, lapse=0.1, **values
    )
    guess = 0.1 / 2 / 1.4
    first, third = np.exp(long_series(np.array([1, 0]), np.array([0.9, 1.4]), np.array([0, 0.5]), **values))
    untimed = 0.05 + 0.9 / (1 + np.exp(0.5 * 1.6))
    np.testing.assert_allclose(np.exp(found), [guess + 0.9 * first, guess, guess + 0.9 * third, untimed])


def test_ranges_against_a_fine_grid():
    rt = np.array([0.2, 0.25, 0.33, 0.42, 0.45, 0.6, 2.0])
    found = tw.model("ddm").log_likelihood(table(0, rt), **DDM, **RANGES)
    nodes, weights = np.polynomial.legendre.leggauss(40)
    for time, value in zip(rt, found, strict=True):
        half = (min(time, 0.425) - 0.175) / 2
        delays = 0.175 + half * (nodes + 1)
        grid = np.exp([long_series(0, time, 0.8, 1.6, 0.4 + 0.15 * node, delays, 0.9) for node in nodes])
        assert value == pytest.approx(np.log(weights @ grid @ weights * half / 0.25 / 2), abs=5e-3)


def test_the_race_by_scipy():
    rt, choice = np.tile([0.4, 0.9, 3.0], 3), np.repeat([0, 1, 2], 3)
    rates = RATES + 1
    runners = [stats.invgauss(1 / (rate * 1.4), scale=1.4**2) for rate in rates]
    expected = sum(np.where(choice == arm, it.logpdf(rt - 0.3), it.logsf(rt - 0.3)) for arm, it in enumerate(runners))
    found = tw.model("biased-coin", response="race").log_likelihood(table(choice, rt, 3), **RACE | {"urgency": 2.2})
    np.testing.assert_allclose(found, expected)


def test_the_plain_model_gives_each_racing_arm_its_rate():
    trials, values = table([0, 1, 2], 0.9, 3), dict(RACE)
    expected = tw.model("biased-coin", response="race").log_likelihood(trials, **values)
    values["drift_rate"] = values.pop("bias")
    np.testing.assert_allclose(tw.model("ddm", response="race").log_likelihood(trials, **values), expected)


def test_the_ballistic_race_by_quadrature():
    rt, choice = np.tile([0.45, 0.9, 3.0], 3), np.repeat([0, 1, 2], 3)
    nodes, weights = np.polynomial.legendre.leggauss(60)
    needed = (1.4 - 0.7 * (nodes + 1) / 2) / (rt - 0.3)[:, None]
    arrive = [stats.norm.pdf(needed, rate) * needed @ weights / 2 / (rt - 0.3) for rate in RATES]
    run = [stats.norm.cdf(needed, rate) @ weights / 2 for rate in RATES]
    expected = np.where(choice == np.arange(3)[:, None], arrive, run).prod(axis=0) / (1 - stats.norm.sf(RATES).prod())
    found = tw.model("biased-coin", response="lba").log_likelihood(table(choice, rt, 3), **RACE, start_range=0.5)
    np.testing.assert_allclose(found, np.log(expected))


CASES = {
    "ddm": ("ddm", {}, DDM | {"lapse": 0.1}, 2),
    "ranges": ("ddm", {}, DDM | RANGES, 2),
    "race": ("biased-coin", {"response": "race"}, RACE, 3),
    "lba": ("biased-coin", {"response": "lba"}, RACE | {"start_range": 0.5, "urgency": 0.6}, 3),
    "deadline": ("ddm", {"deadline": 1.2}, DDM | {"lapse": 0.1, "lapse_missed": 0.05}, 2),
    "fast guesses": ("ddm", {}, DDM | {"lapse": 0.1, "lapse_fast": 0.7}, 2),
}


@pytest.mark.parametrize("case", CASES)
def test_the_density_sums_to_one_and_is_what_the_sampler_draws(case):
    name, options, values, arms = CASES[case]
    model, end = tw.model(name, longest_time=2.0, **options), options.get("deadline", 1e6)
    grid = np.unique(np.r_[np.linspace(0, 3, 6001), 0.3 - 1e-9, 2 + 1e-9, np.geomspace(3, 1e6, 3000)].clip(max=end))
    densities = np.exp(
        model.log_likelihood(table(np.arange(arms).repeat(len(grid)), np.tile(grid, arms), arms), **values)
    )
    reached = integrate.cumulative_trapezoid(densities.reshape(arms, -1), grid, initial=0)
    untimed = table([*range(arms), np.nan, 0], [*[np.nan] * arms, np.nan, 1.0], arms)
    alone = np.exp(model.log_likelihood(untimed, **values))
    missed = alone[arms] * model.responses[0].censors()
    assert reached[:, -1].sum() + missed == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(alone[:arms], reached[:, -1] / (1 - missed), atol=2e-4)

    played = model.simulate(Replay(table(np.zeros(1000, int), 1.0, arms)), subjects=100, seed=1, **values)
    assert played["choice"].isna().mean() == pytest.approx(missed, abs=0.004)
    for arm in range(arms):
        own = np.sort(played["rt"][played["choice"] == str(arm)])
        np.testing.assert_allclose(np.searchsorted(own, grid) / len(played), reached[arm], atol=0.005)


@pytest.mark.parametrize("sd", [0.0, 0.9])
@pytest.mark.parametrize("deadline", [0.45, 0.93, 0.95, 4.0])
def test_a_late_or_missed_response_is_censored(deadline, sd):
    values = DDM | {"drift_rate_sd": sd}
    found = tw.model("ddm", deadline=deadline).log_likelihood(table([0, np.nan, 1], [0.4, np.nan, 5.0]), **values)
    late = integrate.quad(lambda t: np.exp(long_series(np.arange(2), [t, t], **values)).sum(), deadline, 60)[0]
    np.testing.assert_allclose(found, [long_series(0, 0.4, **values)[0], np.log(late), np.log(late)], atol=1e-6)


@pytest.mark.parametrize("case", ["ranges", "race", "lba"])
def test_a_missed_deadline_has_the_probability_of_all_later_times(case):
    name, options, values, arms = CASES[case]
    values = {key: value for key, value in values.items() if key != "drift_rate_sd"}  # slow to compile; tested above
    grid = np.r_[np.linspace(0.8, 5, 1000, endpoint=False), np.geomspace(5, 1e5, 501)]
    later = table(np.arange(arms).repeat(len(grid)), np.tile(grid, arms), arms)
    densities = np.exp(tw.model(name, longest_time=2.0, **options).log_likelihood(later, **values))
    found = tw.model(name, deadline=0.8, **options).log_likelihood(table([0, np.nan], [0.5, np.nan], arms), **values)
    assert np.exp(found[1]) == pytest.approx(integrate.simpson(densities.reshape(arms, -1), grid).sum(), abs=3e-4)


@pytest.mark.parametrize("response", ["ddm", "race", "lba"])
def test_gradients_on_dirty_times(response):
    rt = np.array([0.0, 0.05, 0.31, 0.5, 1.1, 2.5, 30.0, 0.8])
    trials = table(np.arange(8) % 2, rt)
    likelihood = tw.model("biased-coin", response=response).for_table(trials).likelihood(trials)
    point = np.zeros(likelihood.size)
    for name, slots in likelihood.slots.items():
        point[slots.positions] = (DDM | {"lapse": 0.05}).get(name, 0.6)
    steps = 1e-6 * np.eye(len(point))
    differences = [(likelihood(point + step)[0] - likelihood(point - step)[0]).sum() / 2e-6 for step in steps]
    np.testing.assert_allclose(likelihood(point)[1], differences, rtol=1e-5, atol=1e-6)


def test_the_monkey(shared):
    data = pd.read_csv(shared / "data/tasks/monkeys_rt.csv.gz").query("subject == 1 and 0.1 < rt < 1.65")
    values = {"boundary": 1.47809, "non_decision": 0.317882, "start_point": 0.5, "lapse": 0.02}
    found = tw.model("ddm", longest_time=2).log_likelihood(
        table(data["correct"].astype(int), data["rt"]), drift_rate=11.002888 * data["coherence"].to_numpy(), **values
    )
    assert found.sum() == pytest.approx(-216.88, abs=0.005)


@pytest.mark.parametrize(
    ("trials", "options", "message"),
    [
        ({"choice": [1, 2, 3], "rt": 1.0}, {}, "race"),
        ({"choice": [0, 1, 0]}, {}, "needs a column 'rt'"),
        ({"choice": [0, 1, 0], "rt": [0.5, -0.4, 0.6]}, {}, "row 1.*'rt'"),
        ({"choice": [0, 1, 0], "rt": [500, 400, 600]}, {"deadline": 2000}, "deadline in seconds"),
        ({"choice": [0, 1, 0], "rt": 1.0}, {"deadline": -1}, "positive number"),
        ({"choice": [0, 1] * 40, "subject": [1] * 40 + [2] * 40, "rt": [0.5] * 40 + [500] * 40}, {}, "seconds"),
    ],
)
def test_bad_input(trials, options, message):
    with pytest.raises(tw.InputError, match=message):
        tw.fit("ddm", pd.DataFrame(trials), **options)


def test_a_drifting_drift_rate_is_integrated_out():
    trials = table([1, 0, 1], [0.7, 1.5, 0.6])
    found = tw.model("ddm", drifting=["drift_rate"]).log_likelihood(trials, **DDM, drift_drift_rate=0.7)
    z, weights = np.polynomial.hermite_e.hermegauss(40)
    weights /= weights.sum()
    second = np.exp(long_series(0, np.full(40, 1.5), **DDM | {"drift_rate": 0.8 + 0.7 * z})) * weights
    rates = (0.8 + 0.7 * z[:, None] + 0.7 * z).ravel()
    third = np.exp(long_series(1, np.full(1600, 0.6), **DDM | {"drift_rate": rates})).reshape(40, 40)
    np.testing.assert_allclose(np.exp(found[1:]), [second.sum(), second @ third @ weights / second.sum()], rtol=1e-6)


@pytest.fixture(scope="module")
def fits():
    values = {"alpha": 0.4, "beta": 2.5, "forgetting": 0.1, "non_decision": 0.3}
    hard = np.arange(1200) % 2
    played = tw.model("q-learning", response="ddm").simulate(
        tw.tasks.blocks(trials=1200), seed=1, boundary=1.2 + 0.6 * hard, lapse=0.05, **values
    )
    trials = played[["choice", "reward", "rt", "p_left", "p_right"]].assign(hard=hard)
    short = {"seed": 1, "draws": 300, "tune": 200, "chains": 4, "cores": 1}
    return {
        "right": tw.fit("q-learning", trials, response="ddm", formulas=["boundary ~ hard"], **short),
        "wrong": tw.fit("q-learning", trials, response="ddm", formulas=["bias ~ hard"], **short),
        "plain": tw.fit("q-learning", trials, **short),
    }


def test_checks_by_condition_find_a_missing_effect(fits):
    right, wrong = (tw.predictive_checks(fits[name], runs=100).summary()["missed"] for name in ("right", "wrong"))
    assert wrong["rt for left by hard"]
    assert not right.any()


def test_times_are_checked_where_no_task_can_be_played(fits):
    trials = fits["right"].trials.table.drop(columns=["p_left", "p_right"])
    fit = tw.fit("q-learning", trials, response="ddm", formulas=["bias ~ hard"], seed=1, draws=100, tune=150, repairs=0)
    check = tw.predictive_checks(fit, runs=100).summary().loc["rt for left by hard"]
    assert check["missed"] and check["kind"] == "one-step"


def test_times_meet_choices_only_on_the_choices(fits):
    pair = {name: fits[name] for name in ("right", "plain")}
    with pytest.raises(tw.InputError, match="choices_only=True"):
        tw.compare(pair)
    found = tw.compare(pair, choices_only=True)["elpd"]
    assert found["plain"] == pytest.approx(tw.compare([fits["plain"]])["elpd"].item())
    fit, total = fits["right"], 0.0
    chances = fit.model.choice_probabilities(fit.trials, fit.draws())
    for (rows, joint), (_, by_arm) in zip(fit.pointwise(), chances, strict=True):
        own = by_arm[np.arange(len(rows)), :, fit.trials.choice[rows]]
        total += np.log(np.average(own, axis=1, weights=np.exp(-joint))).sum()
    assert found["right"] == pytest.approx(total, abs=0.05)


def test_an_arm_that_is_not_on_offer_does_not_race():
    rows = pd.DataFrame({"choice": ["a", "c", "c"], "rt": [0.5, 1.1, 0.1], "reward": [1, 0, 1]})
    model = tw.model("q-learning", response="race")
    values = {"alpha": 0.5, "beta": 2, "forgetting": 0, "urgency": 1, "boundary": 1, "non_decision": 0.2, "lapse": 0.1}
    offered = rows.assign(offered_a="x", offered_b=None, offered_c="y")
    np.testing.assert_allclose(model.log_likelihood(offered, **values), model.log_likelihood(rows, **values))


def test_times_that_are_all_zero_are_refused():
    with pytest.raises(tw.InputError, match=r"every reaction time .* is 0"):
        tw.fit("ddm", pd.DataFrame({"choice": [0, 1] * 10, "rt": 0.0}))
