"""What every registered model must do."""

import functools

import numpy as np
import pandas as pd
import pytest
from contract_cases import Case, own_cases
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import trialwise as tw
from trialwise.models.registry import AGENTS

VARIANTS = {
    "kalman ucb": ("kalman", {"rule": "ucb"}),
    "kalman thompson": ("kalman", {"rule": "thompson"}),
    "kalman hybrid probit": ("kalman", {"rule": "hybrid", "link": "probit"}),
    "shown outcomes": ("q-counterfactual", {"outcomes": ["paid_left", "paid_right"]}),
}
# Where a typical draw from the priors would leave a parameter with little to show for itself.
TRUTHS = {
    "agent-mixture": {
        "q_learning_weight[1]": 7.0,
        "q_learning_weight[2]": 1.0,
        "choice_kernel_weight[1]": -1.0,
        "choice_kernel_weight[2]": 2.0,
    },
    "recu-2023": {"beta": 4.0, "info_weight": 2.0},
    "recu-hybrid": {"alpha": 1.5, "beta": 8.0, "delta_share": 0.5, "habit": -3.0, "habit_rate": 0.15},
    "recu-points-hybrid": {"delta_share": 0.5, "habit": -3.0, "habit_rate": 0.15},
}


def bandit(trials, sessions):
    return tw.tasks.blocks([[0.8, 0.1], [0.2, 0.7], [0.5, 0.5]], trials, block_length=15, sessions=sessions)


def mirrored_bandit(table, truth):
    mirror = table.assign(choice=np.where(table.choice == "left", "right", "left"))
    mirror = mirror.rename(columns={"paid_left": "paid_right", "paid_right": "paid_left"})
    return mirror, {name: -value if name == "bias" else value for name, value in truth.items()}


OWN = own_cases()
BANDITS = {
    label: Case(name, bandit, "test_worked_cases.py::test_worked_case", options, TRUTHS.get(label, {}), mirrored_bandit)
    for label, (name, options) in ({name: (name, {}) for name in AGENTS} | VARIANTS).items()
    if label not in OWN
}
CASES = BANDITS | OWN
every_agent = pytest.mark.parametrize("label", CASES)


def free_parameters(model, case):
    return model.free_parameters(model.as_task(case.task(30, 1)).design)


@functools.cache
def build(label):
    """The model, and true values that are typical of its priors but neither zero nor alike."""
    case = CASES[label]
    model = tw.model(case.name, **case.options)
    free = free_parameters(model, case)
    quantiles = np.resize([0.62, 0.4, 0.7, 0.35, 0.66], len(free))
    truth = {
        n: float(each.link.inverse(each.prior.quantile(q)))
        for (n, each), q in zip(free.items(), quantiles, strict=True)
    }
    return model, truth | case.truth


def simulated(label, trials, sessions, seed=1):
    model, truth = build(label)
    table = model.simulate(CASES[label].task(trials, sessions), seed=seed, **truth)
    return table if label in OWN else table.filter(regex="^(session|trial|choice|reward|paid_.*)$")


@functools.cache
def untidy(label):
    """Sessions of unequal length, with forced trials and empty rewards."""
    table = simulated(label, 30, 8).query("trial <= 20 + session").reset_index(drop=True)
    if "choice" in table:
        table["forced"] = table.index % 7 == 3
    if "reward" in table:
        table["reward"] = table.reward.mask(table.index % 11 == 5)
    return table


@every_agent
def test_the_gradient_equals_finite_differences(label):
    (model, truth), trials = build(label), tw.read_trials(untidy(label))
    likelihood, rng = model.likelihood(trials), np.random.default_rng(0)
    steps = {name: 0.05 * rng.normal(size=len(trials)) for name in model.sampled_paths(trials)}
    values = likelihood.pack(truth | steps)
    totals, gradient = likelihood(values)
    if not steps:
        assert totals.sum() == pytest.approx(
            model.log_likelihood(trials, **truth).sum(), abs=0.05 * bool(model.drifts) + 1e-9
        )
    for name, slots in likelihood.slots.items():
        change = np.zeros(len(values))
        change[slots.positions] = 1e-6 * rng.normal(size=len(slots.positions)) * truth.get(name, 1)
        difference = (likelihood(values + change)[0].sum() - likelihood(values - change)[0].sum()) / 2
        assert gradient @ change == pytest.approx(difference, rel=1e-4, abs=1e-12), name


@pytest.mark.parametrize("label", OWN)
def test_the_likelihood_ratio_of_simulated_histories_averages_one(label):
    """That holds for any other parameters, whatever the task and the response, if simulator and likelihood agree."""
    (model, truth), sessions = build(label), 1500
    trials = tw.read_trials(simulated(label, 20, sessions, seed=2))
    at_truth = model.log_likelihood(trials, **truth)
    for name, each in free_parameters(model, CASES[label]).items():
        nearby = float(each.link.inverse(each.link(truth[name]) + 0.01 * each.prior.scale))
        change = model.log_likelihood(trials, **truth | {name: nearby}) - at_truth
        ratios = np.exp(change.reshape(sessions, -1).sum(axis=1))
        assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios), name


@pytest.mark.parametrize("label", BANDITS)
def test_the_simulator_draws_histories_as_often_as_the_likelihood_says(label):
    (model, truth), agents, pays = build(label), 30_000, np.array([0.7, 0.4])
    table = model.simulate(tw.tasks.constant(pays, trials=3), agents, seed=2, **truth)
    paid = table.filter(like="paid_").to_numpy() if "paid_left" in table else table[["reward"]].to_numpy()
    events = np.column_stack([table.choice.cat.codes, paid]).astype(int)
    _, first, counts = np.unique(events.reshape(agents, -1) @ 2 ** np.arange(events.size // agents), True, False, True)
    rows = (3 * first[:, None] + np.arange(3)).ravel()
    chances = pays if paid.shape[1] == 2 else pays[events[rows, :1]]
    task = stats.bernoulli.logpmf(events[rows, 1:], chances).sum(axis=1)
    expected = agents * np.exp((model.log_likelihood(table.iloc[rows], **truth) + task).reshape(-1, 3).sum(axis=1))
    common = expected > 10
    rare = (agents - counts[common].sum(), agents - expected[common].sum())
    statistic = ((counts - expected) ** 2 / expected)[common].sum() + (rare[0] - rare[1]) ** 2 / max(rare[1], 1)
    assert stats.chi2.sf(statistic, common.sum()) > 1e-3


@pytest.mark.parametrize("label", [label for label, case in CASES.items() if not case.learns_when_missed])
@settings(max_examples=2)
@given(st.lists(st.integers(0, 195), min_size=1, max_size=30))
def test_missed_rows_change_nothing(label, places):
    (model, truth), table = build(label), untidy(label).drop(columns="trial")
    padded = pd.concat([table.iloc[places].assign(missed=True), table.assign(missed=False)]).sort_index(kind="stable")
    missed = padded.pop("missed").to_numpy()
    for column in CASES[label].responses:
        padded[column] = padded[column].mask(missed)
    if "forced" in padded:
        padded["forced"] &= ~missed
    found = model.log_likelihood(padded, **truth)
    assert not found[missed].any()
    np.testing.assert_allclose(found[~missed], model.log_likelihood(table, **truth), atol=1e-10)


@pytest.mark.parametrize("label", [label for label, case in CASES.items() if case.mirror])
def test_swapping_the_arms_mirrors_the_result(label):
    (model, truth), table = build(label), untidy(label)
    mirror, mirrored = CASES[label].mirror(table, truth)
    np.testing.assert_allclose(
        model.log_likelihood(mirror, **mirrored), model.log_likelihood(table, **truth), atol=1e-9
    )


def is_sampled(label):
    """Whether a walk has to be sampled, so that there is no likelihood to maximise."""
    return bool(build(label)[0].sampled_paths(tw.read_trials(untidy(label))))


@every_agent
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_parameters_are_recovered(label):
    model, truth = build(label)
    if is_sampled(label):
        fit = tw.fit(model, simulated(label, 40, 16), seed=1, draws=100, tune=100, chains=1, cores=1, repairs=0)
    else:
        fit = tw.fit(model, simulated(label, *CASES[label].recovery), method="mle", starts=3, seed=1)
        gain = fit.log_likelihood - model.log_likelihood(fit.trials, **truth).sum()
        assert 0 < 2 * gain < stats.chi2.ppf(0.999, len(truth))
    for name, each in free_parameters(model, CASES[label]).items():
        draws = fit.tree["posterior"][name].to_numpy()
        error = abs(each.link(draws).mean() - each.link(truth[name]))
        if is_sampled(label):
            assert error < 3 * each.link(draws).std(), name
            assert each.link(draws).std() < each.prior.scale / 2 or name not in ("beta", "stickiness", "bias"), name
        else:
            # Half the prior's sd; or a tenth of the value, since recu-2023's prior for alpha spans only ±20%.
            assert error < each.prior.scale / 2 or draws.item() == pytest.approx(truth[name], rel=0.1), name


@every_agent
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_a_fit_is_saved_and_loaded(label, tmp_path):
    (model, truth), table = build(label), untidy(label)
    settings = (
        {"method": "particle", "particles": 200, "draws": 20} if is_sampled(label) else {"method": "mle", "starts": 1}
    )
    fit = tw.fit(model, table.query("session <= 2"), seed=1, **settings)
    fit.save(tmp_path / "fit")
    loaded = tw.load_fit(tmp_path / "fit")
    assert type(loaded.model) is type(model)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.latents(), fit.latents(), rtol=1e-5)
    model = model.with_settings(**model.table_constants(fit.trials))  # a fit keeps what it took from its own table
    np.testing.assert_array_equal(loaded.model.log_likelihood(table, **truth), model.log_likelihood(table, **truth))


@pytest.mark.parametrize("label", [label for label in CASES if " " not in label])
def test_every_learner_has_a_chosen_value_and_a_prediction_error(label):
    (model, truth), table = build(label), simulated(label, 24, 1)
    # Held at zero, a walk is left out, and with it the cost of its paths.
    truth = {name: 0.0 if name in model.walk_sds(None) else value for name, value in truth.items()}
    found = model.latents(table, **truth)
    assert found["chosen_value"].notna().mean() > 0.5
    assert found["prediction_error"].notna().any() == ("reward" in table or "input" in table)
