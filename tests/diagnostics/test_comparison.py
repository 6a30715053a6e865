import copy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import trialwise as tw
from trialwise.diagnostics.comparison.ranking import ranked
from trialwise.diagnostics.comparison.scores import Score
from trialwise.errors import ConvergenceWarning
from trialwise.report import verdicts


def rivals(subjects, sessions, lead, seed):
    """The comparison of two made-up scores, one of which leads by `lead` a trial. Sessions differ in their lead."""
    rng = np.random.default_rng(seed)
    session = np.arange(subjects * sessions * 50) // 50
    table = pd.DataFrame({"subject": session // sessions, "session": session % sessions, "choice": session % 2})
    fit = SimpleNamespace(trials=tw.read_trials(table), converged=True)
    difference = lead + rng.normal(0, 0.5, len(table)) + rng.normal(0, 0.2, session.max() + 1)[session] * (sessions > 1)
    scores = {"a": Score(difference), "b": Score(np.zeros(len(table)))}
    return ranked(dict.fromkeys(scores, fit), scores, "loo"), table.assign(difference=difference)


@pytest.mark.parametrize(
    ("subjects", "sessions", "unit", "keys"),
    [(5, 2, "subject", ["subject"]), (2, 3, "session", ["subject", "session"]), (2, 1, "trial", None)],
)
def test_standard_errors_are_taken_over_the_widest_units_that_are_enough(subjects, sessions, unit, keys):
    compared, table = rivals(subjects, sessions, 0.5, seed=0)
    sums = table.groupby(keys or table.index)["difference"].sum()
    assert compared.attrs["unit"] == unit
    assert compared.loc["b", ["elpd_diff", "dse"]].tolist() == pytest.approx([-sums.sum(), stats.sem(sums) * len(sums)])


def test_two_subjects_can_show_a_lead_and_equal_models_seldom_do():
    def verdict(lead, seed):
        return next(verdicts.best_model(rivals(2, 6, lead, seed)[0])).text

    assert all(verdict(0.4, seed).startswith("a is best") for seed in range(10))
    assert "holds for these 2 subjects" in verdict(0.4, 0)
    assert sum("is best" in verdict(0, seed) for seed in range(100)) <= 10


def test_few_subjects_still_have_their_frequencies(fits):
    table = tw.compare(fits)
    assert table["rank"].tolist() == [1, 2] and table.attrs["unit"] == "session"
    assert table.loc["sticky", "frequency"] == pytest.approx(5 / 6, abs=0.01)


def test_a_fit_that_did_not_converge_is_never_ranked(fits):
    broken = copy.copy(fits["sticky"])
    broken.info = broken.info | {"converged": False}
    with pytest.warns(ConvergenceWarning, match="broken"):
        table = tw.compare({"broken": broken, "slippery": fits["slippery"]})
    assert list(table.index) == ["slippery", "broken"]
    assert table.loc["broken", "elpd"] > table.loc["slippery", "elpd"]
    assert table.loc["broken", ["rank", "elpd_diff", "dse"]].isna().all() and "frequency" not in table
    with pytest.warns(ConvergenceWarning):
        assert tw.compare({"broken": broken})["rank"].isna().all()


def test_fits_of_different_data_are_refused_by_name(fits, sticky):
    table = sticky.table.copy()
    table.loc[7, "reward"] = 1 - table.loc[7, "reward"]
    with pytest.raises(tw.InputError, match="'sticky' and 'edited' are fits of different data"):
        tw.compare(fits | {"edited": tw.fit("biased-coin", table, seed=1)})


def test_fits_of_other_columns_or_other_trials_are_refused_by_name():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.integers(2, size=80), "b": rng.integers(2, size=80)})
    a, b = (tw.fit("markov", table, "mle", seed=1, observed=name) for name in "ab")
    with pytest.raises(tw.InputError, match=r"'a' and 'b' are fits of different data \(columns a and b\)"):
        tw.compare({"a": a, "b": b}, "bic")
    fewer = copy.copy(a)
    fewer.tree = a.tree.copy()
    fewer.tree["observed_data"] = a.tree["observed_data"].to_dataset().isel(row=slice(1, None))
    with pytest.raises(tw.InputError, match="'a' and 'fewer' score different trials"):
        tw.compare({"a": a, "fewer": fewer}, "bic")


def test_maximum_likelihood_is_compared_by_criteria_alone(fits, sticky):
    maximum = tw.fit("biased-coin", sticky, "mle", seed=1)
    share = pd.Series(sticky.choice).groupby(sticky.subject).mean()
    likelihood = -500 * stats.bernoulli(share).entropy().sum()
    assert tw.compare([maximum], "aic")["elpd"].iloc[0] == pytest.approx(likelihood - 4, abs=1e-3)
    assert tw.compare([maximum], "bic")["elpd"].iloc[0] == pytest.approx(likelihood - 2 * np.log(500), abs=1e-3)
    with pytest.raises(tw.InputError, match="'coin' is a maximum-likelihood fit"):
        tw.compare(fits | {"coin": maximum})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lo"}, "Did you mean 'loo'"),
        ({"method": "evidence"}, "'sticky': nuts gives no evidence"),
        ({"method": "bic"}, "for maximum-likelihood fits"),
        ({"method": "sessions", "folds": 1}, "folds must be"),
        ({"method": "sessions", "executor": 4}, "executor must be"),
        ({"draws": 3}, "draws must be"),
    ],
)
def test_bad_options_say_the_way_out(fits, options, message):
    with pytest.raises(tw.InputError, match=message):
        tw.compare(fits, **options)


def test_selection_with_certain_subjects_is_a_dirichlet_of_their_counts():
    counts = np.array([9, 5, 2])
    found = tw.select_models(np.repeat(np.eye(3), counts, axis=0) * 500 - 4000)
    draws = np.random.default_rng(0).dirichlet(counts + 1, 400_000)
    np.testing.assert_allclose(found["frequency"], (counts + 1) / 19)
    np.testing.assert_allclose(found["exceedance"], np.bincount(draws.argmax(axis=1)) / len(draws), atol=0.003)
    frequencies = np.random.default_rng(1).dirichlet(np.ones(3), 400_000)
    differing, equal = logsumexp(np.log(frequencies) @ counts) - np.log(len(frequencies)), -16 * np.log(3)
    risk = 1 / (1 + np.exp(differing - equal))
    np.testing.assert_allclose(found["protected_exceedance"], (1 - risk) * found["exceedance"] + risk / 3, atol=0.003)


def test_one_extreme_subject_does_not_carry_the_group():
    evidence = pd.DataFrame({"a": [0.0] * 12, "b": [-5.0] * 11 + [1000.0]})
    assert tw.select_models(evidence).loc["a", "protected_exceedance"] > 0.95


@given(st.integers(0, 999), st.integers(1, 900), st.integers(2, 6))
def test_selection_gives_probabilities_whatever_the_order_and_level(seed, subjects, models):
    rng = np.random.default_rng(seed)
    evidence = 3 * rng.normal(size=(subjects, models))
    found = tw.select_models(evidence)
    np.testing.assert_allclose(found.sum(), 1)
    np.testing.assert_allclose(
        tw.select_models(evidence[:, ::-1] - 1e4 * rng.random((subjects, 1)))[::-1], found, atol=1e-6
    )
