"""A fit applied to another table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plain_agents import q_learning, random_table
from scipy.special import expit, log_expit, logit, logsumexp

import trialwise as tw

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")
COLUMNS = ["subject", "session", "trial", "choice", "reward"]
QUICK = {"seed": 1, "draws": 250, "chains": 2, "cores": 1, "repairs": 0}


def coins(chances, trials, seed, first=0):
    """`chances` of choosing right are (subjects, sessions)."""
    subject, session, trial = np.indices((*np.shape(chances), trials)).reshape(3, -1)
    right = np.random.default_rng(seed).random(len(trial)) < np.asarray(chances)[subject, session]
    keys = {"subject": subject + first, "session": session, "trial": trial}
    return pd.DataFrame(keys | {"choice": np.where(right, "right", "left")})


@pytest.fixture(scope="module")
def coin_fit():
    return tw.fit("biased-coin", coins(expit(np.linspace(-1, 1, 6))[:, None], 60, seed=0), **QUICK)


@pytest.fixture(scope="module")
def learners():
    task, beta = tw.tasks.blocks(trials=60, sessions=4, block_length=20), np.linspace(2, 5, 6)[:, None]
    table = tw.model("q-learning").simulate(task, 6, seed=2, alpha=0.4, forgetting=0.1, beta=beta)[COLUMNS]
    return table.assign(drug=np.where(table["session"] % 2, "saline", "dosed"), dose=table["trial"] / 60)


@pytest.fixture(scope="module")
def drug_fit(learners):
    fixed = {"forgetting": 0.1, "bias": 0, "stickiness": 0}
    training = learners.query("subject < 6 and session < 4")
    return tw.fit("q-learning", training, fixed=fixed, formulas=["beta ~ drug + dose"], correlated=True, **QUICK)


def flat(fit, name):
    return fit.tree["posterior"][name].to_numpy().ravel()


def prior_of_a_new_bias(coin_fit):
    grid = np.linspace(-6, 6, 1201)
    sd = flat(coin_fit, "bias:sd(subject)")
    log_prior = logsumexp(-(((grid[:, None] - flat(coin_fit, "bias")) / sd) ** 2) / 2 - np.log(sd), axis=1)
    return grid, log_prior


def test_a_new_subjects_posterior_and_predictions_match_quadrature(coin_fit):
    new = coins([[0.9]], 150, seed=1, first=99)
    grid, log_prior = prior_of_a_new_bias(coin_fit)
    each = log_expit(np.where(new["choice"] == "right", 1, -1)[:, None] * grid)
    joint = log_prior + np.vstack([0 * grid, each.cumsum(axis=0)])
    posterior = np.exp(joint[-1] - logsumexp(joint[-1]))
    mean = posterior @ grid
    spread = np.sqrt(posterior @ (grid - mean) ** 2)

    applied = coin_fit.applied_to(new)
    found, predicted = applied.estimates().iloc[0], applied.predict()
    assert abs(found["bias"] - mean) < 0.12 * spread
    assert found["bias_sd"] == pytest.approx(spread, rel=0.1)
    assert_allclose(predicted["log_score"], np.diff(logsumexp(joint, axis=1)), atol=0.08)
    assert predicted["log_score"].sum() == pytest.approx(logsumexp(joint[-1]) - logsumexp(joint[0]), abs=0.5)
    assert not predicted["in_sample"].any()


def test_new_sessions_offsets_match_quadrature():
    rng = np.random.default_rng(0)
    chances = expit(rng.normal(0, 0.7, (8, 1)) + rng.normal(0, 0.5, (8, 5)))
    fit = tw.fit("biased-coin", coins(chances, 60, 0), formulas=["bias ~ (1|subject) + (1|subject:session)"], **QUICK)
    new = coins([[0.85, 0.6, 0.9, 0.7, 0.8, 0.95]], 80, seed=1, first=99)
    rights = (new["choice"] == "right").groupby(new["session"]).sum().to_numpy()[:, None]
    grid = np.linspace(-4, 5, 181)
    likelihood = np.exp(rights * log_expit(grid) + (80 - rights) * log_expit(-grid) + 40)  # (sessions, grid)
    total, first_moment, second_moment = 0.0, 0.0, 0.0
    names = "bias", "bias:sd(subject)", "bias:sd(subject:session)"
    for centre, between, within in zip(*(flat(fit, name) for name in names), strict=True):
        kernel = np.exp(-(((grid[:, None] - grid) / within) ** 2) / 2) / within
        by_session = likelihood @ kernel + 1e-300
        weights = by_session.prod(axis=0) * np.exp(-(((grid - centre) / between) ** 2) / 2) / between
        total += weights.sum()
        first_moment += (likelihood * grid) @ kernel / by_session @ weights
        second_moment += (likelihood * grid**2) @ kernel / by_session @ weights
    mean = first_moment / total
    spread = np.sqrt(second_moment / total - mean**2)
    found = fit.applied_to(new).estimates("session")
    assert (abs(found["bias"] - mean) < 0.15 * spread).all()
    assert_allclose(found["bias_sd"], spread, rtol=0.1)


@pytest.mark.parametrize("which", ["subject == 6", "subject == 2 and session == 4"])
def test_a_prediction_owes_nothing_to_its_own_choice_or_a_later_one(drug_fit, learners, which):
    new = learners.query(which)
    changed, cut = new.copy(), len(new) - 25
    changed.iloc[cut:, 3] = np.where(new["choice"].iloc[cut:] == "left", "right", "left")
    first, second = drug_fit.predict(new), drug_fit.predict(changed)
    chances = ["choice_probability_left", "choice_probability_right"]
    assert_allclose(first[chances][: cut + 1], second[chances][: cut + 1], rtol=1e-12)
    assert not np.allclose(first[chances][cut + 1 :], second[chances][cut + 1 :])
    chosen = np.where(new["choice"] == "left", *first[chances].to_numpy().T)
    assert_allclose(np.exp(first["log_score"]), chosen)


def test_a_new_subjects_offsets_are_correlated_as_the_fit_says():
    """Its one free choice has no last choice, so it bears on stickiness only through the correlation with bias."""
    traits = np.linspace(-1.5, 1.5, 20)[:, None]
    model = tw.model("biased-coin", free=["stickiness"], correlated=True)
    table = model.simulate(tw.tasks.blocks(trials=150), 20, seed=1, bias=traits, stickiness=0.6 * traits)[COLUMNS]
    fit = tw.fit(model, table, **QUICK)
    first, second = np.random.default_rng(0).normal(size=(2, 400, 1))
    correlation = flat(fit, "stickiness:correlation(bias)")
    bias = flat(fit, "bias") + flat(fit, "bias:sd(subject)") * first
    standard = correlation * first + np.sqrt(1 - correlation**2) * second
    stickiness = flat(fit, "stickiness") + flat(fit, "stickiness:sd(subject)") * standard
    shift = np.average(stickiness, weights=expit(bias)) - stickiness.mean()
    found = fit.applied_to(table[:1].assign(subject=99, choice="right")).estimates()["stickiness"].item()
    assert shift > 0.15
    assert found == pytest.approx(flat(fit, "stickiness").mean() + shift, abs=0.06)


def test_fitted_trials_are_marked_and_are_not_learned_from_twice(coin_fit):
    old = coin_fit.trials.table
    both = pd.concat([old, coins([[0.5]], 30, seed=1, first=99)], ignore_index=True)
    applied = coin_fit.applied_to(both)
    assert applied.predict()["in_sample"].tolist() == [True] * len(old) + [False] * 30
    pd.testing.assert_frame_equal(applied.estimates()[:6], coin_fit.estimates(), atol=0.02, rtol=0)
    assert coin_fit.predict()["in_sample"].all()
    # The same subjects on another day, numbered alike.
    assert not coin_fit.predict(coins(np.full((6, 1), 0.5), 60, seed=5))["in_sample"].any()


def test_formulas_keep_their_fitted_coding_on_a_table_with_one_level(drug_fit):
    old = drug_fit.trials.table
    part = old.query("subject == 3 and drug == 'dosed' and trial < 20")
    # A changed reward on the last trial makes it another table, and changes no prediction.
    edited = part.assign(reward=part["reward"].mask(part["trial"] == 19, np.nan), extra=1)
    assert_allclose(drug_fit.predict(edited)["log_score"], drug_fit.predict()["log_score"].iloc[part.index], atol=1e-9)


@pytest.mark.parametrize("carry_over", [False, True])
def test_later_trials_go_on_from_what_the_fitted_ones_taught(carry_over):
    table = random_table(0, (40, 40, 40), untidy=True)
    fit = tw.fit("q-learning", table[:60], "mle", carry_over=carry_over)
    values = fit.estimates().iloc[0][list(fit.design.parameters)].fillna(0).to_dict()
    wanted = q_learning(table.assign(session=0) if carry_over else table, **values)
    found = fit.predict(table[60:])
    assert_allclose(found["log_score"].fillna(0), wanted[60:], atol=1e-6)
    assert found["log_score"].isna().equals((table["choice"].isna() | table["forced"])[60:])
    assert found.index.equals(table.index[60:])


@pytest.mark.parametrize("subjects", ["subject < 6 and session < 4", "subject > 4"])
def test_results_have_the_index_of_the_table_given(drug_fit, learners, subjects):
    table = learners.query(subjects)
    untidy = table.set_index(["subject", "session", "trial"], drop=False).sample(frac=1, random_state=0)
    plain, applied = drug_fit.applied_to(table), drug_fit.applied_to(untidy)
    order = table.index[pd.MultiIndex.from_frame(table[COLUMNS[:3]]).get_indexer(untidy.index)]
    for name, column in (("latents", "value_left_mean"), ("predict", "log_score")):
        found = getattr(applied, name)()
        assert list(found.index) == list(untidy.index)
        assert_allclose(found[column], getattr(plain, name)()[column][order], atol=1e-6)
    assert list(applied.latent_draws("value_left", 2)["row"].to_numpy()) == list(untidy.index)


def test_some_of_the_fitted_trials_have_the_latents_that_they_had(drug_fit):
    rewarded = drug_fit.trials.table.query("reward == 1")
    pd.testing.assert_frame_equal(
        drug_fit.latents(rewarded), drug_fit.latents().iloc[rewarded.index].set_axis(rewarded.index)
    )


def test_a_table_is_read_as_the_fitted_one_was(tmp_path):
    table = random_table(1, (50, 20), arms=3).rename(columns={"choice": "poke", "reward": "water"})
    table = table.assign(water=40 * table["water"], context=range(70))
    trials = tw.read_trials(table[:50], choice="poke", reward="water", context=False, arms=["c", "a", "b"])
    fit = tw.fit("rescorla-wagner", trials, "mle")
    new = table[50:].assign(poke="b")
    new.to_csv(tmp_path / "new.csv", index=False)
    found = fit.predict(tmp_path / "new.csv")
    assert_allclose(np.exp(found["log_score"]), found["choice_probability_b"])
    assert found["choice_probability_b"].nunique() > 3
    other_order = tw.read_trials(new, choice="poke", reward="water", context=False, arms=["b", "a"])
    assert_allclose(fit.predict(other_order)["log_score"], found["log_score"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(choice=t["choice"].astype(str).mask(t["trial"] == 5, "up")), r"'choice': 'up' is none of"),
        (lambda t: tw.read_trials(t.assign(choice=t["trial"] % 2)), "none of the fitted arms, left, right"),
        (lambda t: t.assign(drug="ketamine"), r"row .*'drug': 'ketamine' is a level.*dosed, saline"),
        (lambda t: t.assign(dose="high"), r"'dose': 'high' is no number"),
        (lambda t: t.drop(columns="drug"), "unknown column 'drug'"),
        (lambda t: t.drop(columns="subject"), "needs a subject column"),
        (lambda t: t.assign(reward=t["reward"] + 1), "neither of the fitted rewards"),
    ],
)
def test_bad_tables_are_refused_by_name(drug_fit, learners, change, message):
    with pytest.raises(tw.InputError, match=message):
        drug_fit.predict(change(learners.query("subject == 6")))


def test_a_new_subject_needs_a_population(learners):
    apart = tw.fit("rescorla-wagner", learners.query("subject < 3 and session == 1"), "mle")
    assert apart.predict(learners.query("subject == 2 and session == 2"))["log_score"].notna().all()
    with pytest.raises(tw.InputError, match="subject 6 is new, and each subject was fitted apart"):
        apart.predict(learners.query("subject == 6"))
    alone = tw.fit("rescorla-wagner", learners.query("subject == 1"), "mle")
    with pytest.raises(tw.InputError, match="the fit is of one subject"):
        alone.latents(learners.query("subject == 6"))


@pytest.mark.parametrize("folder", sorted(path.parent for path in Path(__file__).parent.glob("saved_fits/*/fit.json")))
def test_a_saved_fit_of_any_format_predicts_its_own_trials_by_either_route(folder):
    fit = tw.load_fit(folder)
    table = fit.trials.table
    retyped = table.assign(
        **{name: table[name].astype(np.float32) for name in table.select_dtypes("number").columns[-1:]}
    )
    assert_allclose(fit.predict(retyped)["log_score"], fit.predict()["log_score"], atol=1e-4)


def test_a_subject_who_changes_late_is_followed_all_the_way(coin_fit):
    """The last trials move the posterior by many of its sds, and so many leave the population no say."""
    new = coins([[0.15, 0.15, 0.95, 0.95]], 150, seed=1, first=99)
    found, share = coin_fit.applied_to(new).estimates().iloc[0], (new["choice"] == "right").mean()
    sd = 1 / np.sqrt(len(new) * share * (1 - share))
    assert found["bias"] == pytest.approx(logit(share), abs=0.2 * sd)
    assert found["bias_sd"] == pytest.approx(sd, rel=0.1)


def test_the_score_of_a_subject_who_changes_at_the_very_end_matches_quadrature(coin_fit):
    """Chains that were only reweighted through those trials would lag behind, and score too low."""
    new = coins([[0.97] * 22 + [0.03] * 2], 50, seed=1, first=99)
    grid, log_prior = prior_of_a_new_bias(coin_fit)
    likelihood = log_expit(np.where(new["choice"] == "right", 1, -1)[:, None] * grid).sum(axis=0)
    exact = logsumexp(log_prior + likelihood) - logsumexp(log_prior)
    assert coin_fit.predict(new)["log_score"].sum() == pytest.approx(exact, abs=1)
