"""Q-learning and ReCU against plain loops, published numbers and finite differences."""

import numpy as np
import pandas as pd
import plain_agents
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_agents import random_table

import trialwise as tw
from trialwise.compiler import expression as ex
from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.step import Step
from trialwise.models.learners.curious import information
from trialwise.models.play import grid

Q = {"alpha": 0.3, "forgetting": 0.15, "beta": 4.0, "stickiness": 0.4, "bias": -0.2}
RECU = {"alpha": 0.4, "volatility": 0.5, "beta": 3.0, "info_weight": -1.5, "stickiness": 0.3, "bias": 0.2}
seeds, lengths = st.integers(0, 10_000), st.lists(st.integers(8, 40), min_size=1, max_size=5)


@given(seeds, lengths, st.sampled_from([2, 3]), st.sampled_from([0, 0.1]))
def test_q_learning_matches_a_plain_loop(seed, lengths, arms, lapse):
    table = random_table(seed, lengths, arms, untidy=True)
    values = Q | {"alpha": np.random.default_rng(seed).random(len(table)), "alpha_unrewarded": 0.1, "value0": 0.4}
    ours = tw.model("q-learning").log_likelihood(table, **values, lapse=lapse)
    np.testing.assert_allclose(ours, plain_agents.q_learning(table, **values, lapse=lapse), atol=1e-12)


@pytest.mark.parametrize(
    ("arms", "drift", "lapse", "reversion"), [(2, 0, 0, 0), (2, 0.5, 0, 0), (3, 0.5, 0.1, 0), (2, 1, 0, 0.1)]
)
def test_recu_matches_quadrature_and_a_dense_grid(arms, drift, lapse, reversion):
    table, values = random_table(1, (60, 25), arms, untidy=True), RECU | {"drift": drift, "lapse": lapse}
    model = tw.model("recu", mean_reverting=bool(reversion))
    values |= {"reversion": reversion} if reversion else {}
    expected, mean, sd = plain_agents.recu(table, **values)
    np.testing.assert_allclose(model.log_likelihood(table, **values), expected, atol=0.01)
    if drift:
        latents, made = model.latents(table, **values), table["choice"].notna()
        np.testing.assert_allclose((latents["info_weight"] - RECU["info_weight"])[made], mean[made], atol=0.15)
        np.testing.assert_allclose(latents["info_weight_sd"][made], sd[made], rtol=0.06, atol=1e-4)


def test_the_exact_grid_matches_a_dense_one():
    table, values = random_table(2, (80,), untidy=True), RECU | {"drift": 1.2}
    exact, _ = grid.log_likelihoods(*tw.model("recu")._at(table, values))
    assert exact[0] == pytest.approx(plain_agents.recu(table, **values)[0].sum(), abs=0.01)


@given(seeds, st.sampled_from(["q-learning", "recu", "q-drift"]), st.sampled_from([0.003, 50]))
def test_row_order_labels_units_and_missed_rows_change_nothing(seed, name, unit):
    table, rng = random_table(seed, (20, 12)).assign(trial=lambda own: 2 * own["trial"]), np.random.default_rng(seed)
    values = {"recu": RECU | {"drift": 0.3}, "q-learning": Q}.get(name, Q | {"drift_alpha": 0.1, "drift_beta": 0.1})
    expected = tw.model(name).log_likelihood(table, **values)
    misses = table.sample(5, random_state=seed).assign(trial=lambda own: own["trial"] + 1, choice=None)
    changed = pd.concat([table.astype({"choice": object}), misses], ignore_index=True)
    changed = changed.assign(choice=changed["choice"].map({"left": "A", "right": "B"}), reward=changed["reward"] * unit)
    order = rng.permutation(len(changed))
    result = tw.model(name).log_likelihood(changed.iloc[order], **values)[np.argsort(order)]
    np.testing.assert_allclose(result, np.r_[expected, np.zeros(5)], atol=1e-12)


def test_a_missed_row_keeps_its_place_among_the_latents():
    table = random_table(3, (12,))
    table.loc[[4, 10, 11], "choice"] = np.nan
    latents = tw.model("q-learning").latents(table, **Q)[["value_left", "value_right"]]
    whole = table.assign(choice=table["choice"].fillna("left")).drop(4)
    expected = tw.model("q-learning").latents(whole, **Q)[["value_left", "value_right"]].to_numpy()
    np.testing.assert_allclose(latents, expected[[0, 1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 9]])


def test_carry_over_joins_sessions_and_contexts_part_them():
    table = random_table(4, (15, 15))
    joined = table.assign(session=0, trial=np.arange(30))
    carried = tw.model("q-learning", carry_over=True).log_likelihood(table, **Q)
    np.testing.assert_allclose(carried, plain_agents.q_learning(joined, **Q))
    interleaved = tw.model("q-learning").log_likelihood(joined.assign(context=np.arange(30) % 2), **Q)
    np.testing.assert_allclose(interleaved, plain_agents.q_learning(joined.assign(session=np.arange(30) % 2), **Q))


MODELS = [
    ("q-learning", {"free": ["lapse", "alpha_unrewarded", "value0"]}),
    ("q-learning", {"drifting": ["bias", "stickiness"]}),
    ("q-drift", {"mean_reverting": True}),
    ("recu", {"free": ["precision0", "lapse"]}),
    ("recu-constant", {}),
    ("recu-2023", {}),
    ("recu-reward", {}),
]


@pytest.mark.parametrize(("name", "options"), MODELS)
@pytest.mark.parametrize(("arms", "sessions"), [(2, 1), (3, 7)])
def test_gradients_match_finite_differences(name, options, arms, sessions):
    trials, model = tw.read_trials(random_table(5, (40,) * sessions, arms, untidy=True)), tw.model(name, **options)
    rng, likelihood = np.random.default_rng(0), model.likelihood(trials, per_trial={"beta"})
    centres = {n: p.link.inverse(p.prior.centre - 0.3) for n, p in model.free_parameters(trials).items()}
    values = likelihood.pack(dict.fromkeys(likelihood.slots, 0.02) | centres) * rng.uniform(0.9, 1.1, likelihood.size)
    slopes = likelihood(values)[1]
    for slots in likelihood.slots.values():
        step = np.zeros(likelihood.size)
        step[slots.positions] = 1e-6 * rng.normal(size=len(slots.positions))
        difference = (likelihood(values + step)[0] - likelihood(values - step)[0]).sum() / 2
        assert slopes @ step == pytest.approx(difference, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "options"), [("q-learning", {}), ("recu", {}), ("recu-constant", {}), ("recu", {"equations": "paper"})]
)
@pytest.mark.parametrize("reward", [0, 1])
def test_value_and_gradient_stay_finite_at_extremes_and_after_5000_choices_of_one_arm(name, options, reward):
    table = pd.DataFrame({"choice": ["left"] * 5000 + ["right", "left"] * 3, "reward": [reward] * 5000 + [0, 1] * 3})
    trials, model, rng = tw.read_trials(table), tw.model(name, **options), np.random.default_rng(0)
    likelihood, parameters = model.likelihood(trials), model.free_parameters(trials)
    for _ in range(40):
        values = {
            n: p.link.inverse(p.prior.centre + p.prior.scale * rng.choice([-6, 0, 6])) for n, p in parameters.items()
        }
        totals, slopes = likelihood(likelihood.pack(values))
        assert np.isfinite(totals).all(), values
        assert np.isfinite(slopes).all(), values


def test_sampled_walks_are_integrated_out_by_the_likelihood():
    table, rng = random_table(6, (8,)), np.random.default_rng(0)
    walks = np.cumsum(np.pad(rng.normal(0, 0.5, (2, 3000, 7)), [(0, 0), (0, 0), (1, 0)]), axis=2)
    paths = zip(1 / (1 + np.exp(-walks[0])), 4 * np.exp(walks[1]), strict=True)
    average = np.mean([np.exp(plain_agents.q_learning(table, alpha, 0.1, beta).sum()) for alpha, beta in paths])
    ours = tw.model("q-drift").log_likelihood(table, alpha=0.5, forgetting=0.1, beta=4, drift_alpha=0.5, drift_beta=0.5)
    assert ours.sum() == pytest.approx(np.log(average), abs=0.1)


def test_two_integrated_walks_match_a_particle_filter():
    from trialwise.models.play import scoring

    model = tw.model("recu", drifting=["bias"])
    player, draws = model._at(random_table(7, (100,)), RECU | {"drift": 0.4, "drift_bias": 0.15})
    assert len(player.integrated) == 2
    integrated = sum(each.sum() for _, each in scoring.pointwise(player, draws))
    player.integrated = []
    assert sum(each.sum() for _, each in scoring.pointwise(player, draws)) == pytest.approx(integrated, abs=0.2)


def test_expected_reward_and_information_match_the_exact_values(shared):
    exact = pd.read_csv(shared / "reference" / "information_gain.csv")
    step = Step(outputs=dict(zip("qI", information.exact(ex.symbol("mean"), ex.symbol("variance")), strict=True)))
    for sign in (1, -1):
        ours = Forward(step)({"mean": sign * exact["mean"], "variance": exact["variance"]}, 1, len(exact))[0]
        np.testing.assert_allclose(0.5 + sign * (ours["q"][0] - 0.5), exact["reward_probability"], atol=2e-4, rtol=0)
        np.testing.assert_allclose(ours["I"][0], exact["information"], atol=5e-4, rtol=0)


def test_beliefs_match_the_authors(shared):
    saved = pd.read_csv(shared / "reference" / "paper_simulation.csv")
    model = tw.model("recu-constant", equations="paper")
    ours = model.latents(shared / "data" / "paper_simulation.csv", alpha=0.05, volatility=0.4, beta=1.5, info_weight=0)
    columns = ["mean_left", "mean_right", "precision_left", "precision_right"]
    np.testing.assert_allclose(ours[columns], saved[columns], atol=1e-10, rtol=0)


def test_the_rats_log_likelihoods(shared):
    for values in pd.read_csv(shared / "reference" / "rat_recu_log_likelihood.csv").to_dict("records"):
        equations, expected = values.pop("equations"), values.pop("log_likelihood")
        tolerance = 0.15 if equations == "stable" else 1.5 if values["drift"] else 1e-6
        total = tw.model("recu", equations=equations).log_likelihood(shared / "data" / "rat.csv", **values).sum()
        assert total == pytest.approx(expected, abs=tolerance)


def test_trepkas_session_log_likelihoods(shared):
    mice, fits = (
        pd.read_csv(shared / "data" / "mice.csv.gz"),
        pd.read_csv(shared / "reference" / "mice_session_fits.csv"),
    )
    by_row = mice.merge(fits, how="left", on=["subject", "session"])
    values = {name: by_row[name] for name in ("alpha", "alpha_unrewarded", "forgetting", "beta")}
    by_row["ours"] = tw.model("q-learning").log_likelihood(mice, **values, value0=0.5)
    totals = by_row.groupby(["subject", "session"]).agg({"ours": "sum", "log_likelihood": "first"})
    assert len(totals) == 469
    np.testing.assert_allclose(totals["ours"], totals["log_likelihood"], atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (Q | {"alpah": 0.1}, "Did you mean 'alpha'"),
        (Q | {"alpha": 1.5}, r"alpha must be finite and within \[0, 1\]"),
        (Q | {"alpha": [0.1, 0.2]}, "one for each of 30 rows"),
        ({"alpha": 0.1}, "needs a value for forgetting, beta"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(tw.InputError, match=message):
        tw.model("q-learning").log_likelihood(random_table(0), **values)
