"""Tables and options that do not suit a model, more than two arms, and mixtures of any agents."""

import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from trialwise.models.registry import AGENTS
from trialwise.parameters.declarations import Draws

RNG = np.random.default_rng(0)
FOUR_ARMS = pd.DataFrame({"choice": RNG.choice(list("abcd"), 60), "reward": RNG.integers(2, size=60)})
TWO_ARMS = FOUR_ARMS.assign(choice=RNG.choice(["left", "right"], 60))
# ReCU's variants are slow to compile, and share its code.
DISTINCT = [name for name in AGENTS[: AGENTS.index("agent-mixture") + 1] if not name.startswith("recu-")]
POINTS = TWO_ARMS.assign(reward=RNG.normal(0, 10, 60).round())


def typical(model, table):
    free = model.free_parameters(tw.read_trials(table))
    values = {name: each.link.inverse(each.prior.quantile(0.6)) for name, each in free.items()}
    return {name: 0.0 if name.startswith("drift") else value for name, value in values.items()}


def score(model, table):
    return model.log_likelihood(table, **typical(model, table))


@pytest.mark.parametrize(
    ("name", "options", "table", "message"),
    [
        ("reversal-belief", {}, FOUR_ARMS, "is for two arms"),
        ("kalman", {"rule": "hybrid"}, FOUR_ARMS, "rule=hybrid is for two arms"),
        ("agent-mixture", {"agents": "reversal-belief,rflr"}, FOUR_ARMS, "reversal-belief is for two arms"),
        ("beta-bernoulli", {}, POINTS, "beta-bernoulli needs two"),
        ("agent-mixture", {"agents": "ewa,rflr"}, POINTS, "needs two"),
    ],
)
def test_an_unsuitable_table_is_refused_with_the_models_that_fit(name, options, table, message):
    with pytest.raises(tw.InputError, match=message) as error:
        score(tw.model(name, **options), table)
    named = str(error.value).partition("Models that fit this table: ")[2].removesuffix(".").split(", ")
    assert "q-learning" in named and "reversal-belief" not in named
    assert all(np.isfinite(score(tw.model(each), table)).all() for each in named)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("kalman", {"rule": "thomson"}, "Did you mean 'thompson'"),
        ("kalman", {"link": "cloglog"}, "unknown link"),
        ("lagged-regression", {"lags": 0}, "lags must be a whole number from 1 to 50"),
        ("lagged-regression", {"lags": 2.5}, "lags must be a whole number"),
        ("pearce-hall", {"reward_floor": 3}, "reward_floor must be 0 or -1"),
        ("q-counterfactual", {"outcomes": "a,b,c"}, "one column for each of the arms left, right"),
        ("q-counterfactual", {"outcomes": "other"}, "other"),
        ("agent-mixture", {"states": 100}, "states must be a whole number from 1 to 6"),
        ("agent-mixture", {"agents": []}, "agents must name"),
        ("agent-mixture", {"agents": "q-lerning"}, "Did you mean 'q-learning'"),
        ("agent-mixture", {"agents": "agent-mixture"}, "cannot be mixed"),
        ("agent-mixture", {"agents": [{"model": "rflr", "carry_over": True}]}, "Give it to the mixture itself"),
    ],
)
def test_a_bad_option_is_refused(name, options, message):
    with pytest.raises(tw.InputError, match=message):
        score(tw.model(name, **options), TWO_ARMS)


@pytest.mark.parametrize("name", [name for name in DISTINCT if name != "reversal-belief"])
def test_four_arms_can_be_put_in_any_order(name):
    model = tw.model(name, fixed={"bias": 0})
    reordered = tw.read_trials(FOUR_ARMS, arms=list("cadb"))
    np.testing.assert_allclose(score(model, reordered), score(model, FOUR_ARMS), atol=1e-10)


@pytest.mark.parametrize("name", [name for name in DISTINCT if name not in ("agent-mixture", "biased-coin")])
def test_a_mixture_whose_states_agree_is_the_agent_itself(name):
    alone, mixed, label = tw.model(name), tw.model("agent-mixture", agents=name), name.replace("-", "_")
    held = {key.removeprefix(f"{label}_"): each.fixed for key, each in mixed.parameters().items() if each.fixed}
    held = {key: value for key, value in held.items() if key in alone.free_parameters()}
    assert len(held) == 1
    values = {key: value for key, value in typical(alone, TWO_ARMS).items() if key not in ("bias", "stickiness")}
    prefixed = {
        (f"drift_{label}_{key[6:]}" if key.startswith("drift_") else f"{label}_{key}"): value
        for key, value in values.items()
    }
    given = {f"{label}_weight": 1, "switch_odds": 0.1, **prefixed}
    np.testing.assert_allclose(
        mixed.log_likelihood(TWO_ARMS, **given),
        alone.log_likelihood(TWO_ARMS, **values),
    )


def test_relabelling_undoes_any_permutation_of_the_states():
    model, trials = tw.model("agent-mixture", agents="rflr,biased-coin", states=3), tw.read_trials(FOUR_ARMS)
    names = list(model.free_parameters(trials))
    centres = {name: RNG.uniform(0.1, 0.9, 12) for name in names}
    order = model.relabelling(trials, centres)
    after = dict(zip(names, np.take_along_axis(np.column_stack(list(centres.values())), order, axis=1).T, strict=True))
    assert len(np.unique(order, axis=0)) > 2
    assert after["rflr_weight[1]"].mean() > after["rflr_weight[2]"].mean() > after["rflr_weight[3]"].mean()
    before, relabelled = (next(model.pointwise(trials, Draws.of(each, 12)))[1] for each in (centres, after))
    np.testing.assert_allclose(relabelled, before)
    assert model.with_settings(fixed={"rflr_weight[2]": 0}).relabelling(trials, centres) is None


def test_a_simulated_agent_sees_the_range_that_its_table_will_show():
    model, values = tw.model("q-counterfactual"), {"alpha": 0.4, "beta": 3}
    table = tw.model("q-counterfactual", reward_scale=10).simulate(tw.tasks.points([2, -1], 3, 50), seed=1, **values)
    found = model.with_settings(reward_scale=10).latents(table, **values)
    np.testing.assert_allclose(found.value_left, table.value_left)


@pytest.mark.parametrize("outcomes", ["other", "a,b"])
def test_replicated_tables_carry_their_own_shown_outcomes(outcomes):
    model, values = (
        tw.model("q-counterfactual", outcomes=outcomes),
        {"alpha": 0.4, "beta": 3, "stickiness": 0, "bias": 0},
    )
    table = model.simulate(tw.tasks.constant([0.6, 0.4], 40), seed=1, **values)
    np.testing.assert_allclose(model.latents(table, **values).value_left, table.value_left)
    (copy,) = model.replicate(tw.read_trials(table), Draws.single(values), np.random.default_rng(2))
    column = outcomes.split(",")[0]
    assert (copy.table[column] != table[column]).any()
    if outcomes == "a,b":
        np.testing.assert_array_equal(np.where(copy.choice, copy.table.b, copy.table.a), copy.reward)
