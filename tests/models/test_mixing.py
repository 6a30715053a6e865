"""Mixtures of the agents that have inputs, stages or a task of their own."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import trialwise as tw

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")
SHARED = ("stickiness", "bias", "lapse")
TASKS = {
    "working-memory": tw.tasks.working_memory(sessions=2),
    "orl": tw.tasks.iowa(),
    "hgf": tw.tasks.volatile(trials=60),
    "prospect": tw.tasks.gambles(trials=60),
    "discounting": tw.tasks.delays(trials=60),
}


@pytest.mark.parametrize("name", TASKS)
def test_a_mixture_whose_states_agree_is_the_agent_itself(name):
    alone, label = tw.model(name), name.replace("-", "_")
    free = alone.free_parameters(TASKS[name].design)
    values = {key: each.link.inverse(each.prior.quantile(0.6)) for key, each in free.items() if key not in SHARED}
    table = alone.simulate(TASKS[name], seed=1, **values)
    table.loc[5, "choice"] = np.nan
    given = {f"{label}_{key}": value for key, value in values.items()} | {f"{label}_weight": 1, "switch_odds": 0.1}
    mixed = tw.model("agent-mixture", agents=name).for_table(tw.read_trials(table))
    np.testing.assert_allclose(mixed.log_likelihood(table, **given), alone.log_likelihood(table, **values))
    names = ["chosen_value", "prediction_error"]
    np.testing.assert_allclose(mixed.latents(table, **given)[names], alone.latents(table, **values)[names])


def forward(chances, stay):
    """The log-likelihood of each row, from its probability in each of two states."""
    hidden, found = np.full(2, 0.5), []
    for chance in chances:
        found.append(np.log(hidden @ chance))
        hidden = hidden * chance / (hidden @ chance)
        hidden = stay * hidden + (1 - stay) * hidden[::-1]
    return np.array(found)


def test_each_state_weighs_planning_and_habit_its_own_way():
    learning = {"alpha": 0.5, "eligibility": 0.6, "beta2": 4.0}
    agent = tw.model("two-step")
    table = agent.simulate(tw.tasks.two_step(trials=80), seed=1, beta_mb=3, beta_mf=2, **learning)
    kernel, leads = 0.0, []
    for choice in table["choice"].cat.codes:
        leads.append(kernel)
        kernel += 0.3 * (2 * choice - 1 - kernel)
    states = [{"beta_mb": 6, "beta_mf": 0, "bias": 0 * np.array(leads)}, {"beta_mb": 1, "beta_mf": 4, "bias": leads}]
    chances = np.exp([agent.log_likelihood(table, **learning, **each) for each in states]).T
    given = {f"two_step_{name}": value for name, value in learning.items()} | {"switch_odds": 0.25}
    given |= {"two_step_beta_mb": [6, 1], "two_step_beta_mf": [0, 4]}
    given |= {"choice_kernel_weight": [0, 1], "choice_kernel_kernel_rate": 0.3}
    found = tw.model("agent-mixture", agents="choice-kernel,two-step").log_likelihood(table, **given)
    np.testing.assert_allclose(found, forward(chances, 0.8))


def test_each_state_has_its_own_psychometric_weights():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"choice": rng.integers(2, size=50), "loud": rng.normal(size=50), "b": rng.normal(size=50)})
    model = tw.model(
        "agent-mixture", agents=[{"model": "psychometric", "covariates": ["a", "b"]}], inputs={"a": "loud"}
    )
    weights = {"1,a": 2.0, "1,b": -1.0, "2,a": 0.3, "2,b": 0.5}
    given = {f"psychometric_weight[{index}]": value for index, value in weights.items()}
    leads = table[["loud", "b"]].to_numpy() @ [[2, 0.3], [-1, 0.5]]
    expected = forward(expit(leads * (2 * table[["choice"]].to_numpy() - 1)), 0.8)
    np.testing.assert_allclose(model.log_likelihood(table, **given, switch_odds=0.25), expected)


def test_a_miss_teaches_the_tracker_alone():
    table = pd.DataFrame({"choice": [1, None, 0], "input": [1, 1, 1], "reward": [1, None, 0]})
    given = {"hgf_omega2": -3, "hgf_omega3": -6, "q_learning_alpha": 0.5, "q_learning_forgetting": 0.5}
    model = tw.model("agent-mixture", agents="hgf,q-learning")
    found = model.latents(table, **given, hgf_weight=1, q_learning_weight=1, switch_odds=0.1)
    assert found["q_learning_value_1"].tolist() == [0, 0.5, 0.5]
    np.testing.assert_allclose(found["hgf_mean"], tw.model("hgf").latents(table, omega2=-3, omega3=-6, beta=1)["mean"])


def test_switching_planners_are_recovered_checked_and_saved(tmp_path):
    model = tw.model("agent-mixture", agents="two-step", fixed={"stickiness": 0, "bias": 0})
    truth = {"two_step_alpha": 0.6, "two_step_eligibility": 0.9, "two_step_beta2": 4, "switch_odds": 0.02}
    weights = {"two_step_beta_mb": [10, 0], "two_step_beta_mf": [0, 6]}
    table = model.simulate(tw.tasks.two_step(sessions=40), seed=1, **truth, **weights)
    fit = tw.fit(model, table[["session", "choice", "state", "choice2", "reward"]], "mle", starts=4, seed=1)
    found = fit.summary().set_index("parameter")["mean"].filter(regex="beta_m").sort_index()
    np.testing.assert_allclose(found, [10, 0, 0, 6], atol=1.5)
    assert not tw.predictive_checks(fit).summary().loc["stay probability by reward and transition", "missed"]
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(tw.load_fit(tmp_path / "fit").latents(), fit.latents(), rtol=1e-5)


def test_a_fit_keeps_the_scale_of_its_amounts():
    table = tw.model("discounting").simulate(TASKS["discounting"], seed=1, discount_rate=0.02, beta=8)
    model = tw.model("agent-mixture", agents="discounting").for_table(tw.read_trials(table))
    given = {"discounting_weight": 5, "discounting_discount_rate": 0.02, "switch_odds": 0.1}
    small = table.filter(like="amount_").max(axis=1) < table.filter(like="amount_").max(axis=None)
    np.testing.assert_allclose(model.log_likelihood(table[small], **given), model.log_likelihood(table, **given)[small])


def test_an_agents_own_refusals_stand():
    with pytest.raises(tw.InputError, match="Leave out carry_over"):
        tw.model("agent-mixture", agents="working-memory", carry_over=True).for_table(TASKS["working-memory"].design)
    with pytest.raises(tw.InputError, match="reward_scale="):
        tw.fit("agent-mixture", pd.DataFrame({"choice": list("ABCD"), "reward": [1, -2, 1, 1]}), agents="orl")


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        ("go-no-go", "splits a session"),
        ("change-point", "predicts a report"),
        ("ddm", "Mix biased-coin"),
        ("two-step,two-step", "only one agent"),
        ("working-memory,psychometric", "something else by 'stimulus'"),
    ],
)
def test_the_rest_are_refused_with_the_reason(agents, message):
    with pytest.raises(tw.InputError, match=message):
        tw.model("agent-mixture", agents=agents)
