"""Subjects fitted apart: medians, bounds, and what the data never touched."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import trialwise as tw
from trialwise.report import findings, verdicts
from trialwise.report.figures import states as state_plots


def coins(rights):
    """One subject for each count of right choices in 20."""
    choices = [["right"] * count + ["left"] * (20 - count) for count in rights]
    return pd.DataFrame({"subject": np.repeat(range(len(rights)), 20), "choice": np.ravel(choices), "reward": 1})


def summary_of(fit):
    return fit.summary().set_index("parameter")


def words(fit):
    return " ".join(each.text for each in verdicts.fitted_apart(fit))


@pytest.mark.parametrize(("rights", "middle"), [([8, 12, 20], [12]), ([12, 20], [12]), ([4, 8, 12, 20], [8, 12])])
def test_a_subject_at_the_edge_is_counted_and_does_not_move_the_summary(rights, middle):
    fit = tw.fit("biased-coin", coins(rights), "mle", seed=1)
    row = summary_of(fit).loc["bias"]
    assert row["mean"] == row["median"] == pytest.approx(logit(np.divide(middle, 20)).mean(), abs=1e-3)
    assert (row["estimated"], row["at_bound"]) == (len(rights), 1)
    assert row[["sd", "lower", "upper"]].isna().all()
    assert f"bias (1 of {len(rights)} subjects)" in words(fit)


def test_a_subjects_sessions_are_joined_by_their_median():
    table = coins([8, 12, 20]).rename(columns={"subject": "session"})
    fit = tw.fit("biased-coin", table, "mle", per="session", seed=1)
    assert fit.estimates("subject")["bias"].item() == pytest.approx(logit(0.6), abs=1e-3)


def test_a_row_that_a_subject_never_visited_is_no_estimate(tmp_path):
    table = pd.DataFrame({"subject": ["a"] * 6 + ["b"] * 6, "s": list("AABABA" + "ACCCCB")})
    fit = tw.fit("markov", table, "mle", observed="s", seed=1)
    fit.save(tmp_path / "fit")
    for each in (fit, tw.load_fit(tmp_path / "fit")):
        estimates = each.estimates()
        assert estimates["transition[C,C]"].isna().tolist() == [True, False]
        assert estimates["transition[B,A]"].isna().tolist() == [False, True]
        assert summary_of(each).loc["transition[C,C]", ["mean", "estimated"]].tolist() == pytest.approx([0.75, 1])
        assert "0.75" in [text.get_text() for text in state_plots.plot_diagram(each).axes[0].texts]
        # A row with a single outcome was visited all the same.
        assert estimates["transition[A,C]"][1] == pytest.approx(1)


@pytest.mark.parametrize("method", ["mle", "particle"])
def test_a_rate_for_losses_is_not_estimated_from_a_subject_who_never_lost(method):
    task = tw.tasks.blocks(trials=200, block_length=25)
    table = tw.model("q-learning").simulate(task, 3, seed=0, alpha=0.4, forgetting=0.1, beta=4)
    table = table[["subject", "choice", "reward"]]
    table.loc[table["subject"] == 2, "reward"] = 1
    options = {"particles": 4000, "draws": 200} if method == "particle" else {}
    fit = tw.fit("q-learning", table, method, free=["alpha_unrewarded"], seed=1, **options)
    estimates, row = fit.estimates(), summary_of(fit).loc["alpha_unrewarded"]
    assert estimates["alpha_unrewarded"].isna().tolist() == [False, True, False]
    assert row["estimated"] == 2
    assert summary_of(fit)[["lower", "upper"]].isna().all(axis=None)
    assert summary_of(fit).loc["bias", "mean"] == estimates["bias"].median()


def test_one_subject_by_particles_keeps_its_posterior():
    fit = tw.fit("biased-coin", coins([14]), "particle", particles=4000, seed=1)
    draws = fit.idata.posterior["bias"].to_numpy()
    found = summary_of(fit).loc["bias", ["mean", "lower", "upper"]].tolist()
    assert found == pytest.approx([draws.mean(), *np.quantile(draws, [0.025, 0.975])])


@pytest.mark.parametrize(
    ("x", "y", "unbounded"),
    [
        (np.arange(12), [0] * 4 + [1] * 8, True),
        ([0] * 6 + [1] * 6, [0, 1] * 3 + [1] * 6, True),  # separated in one cell only
        (np.arange(12), [0, 0, 0, 1, 0] + [1] * 7, False),
    ],
)
def test_weights_that_separate_the_choices_are_marked(x, y, unbounded):
    fit = tw.fit("hmm", pd.DataFrame({"x": x, "y": y}), "mle", states=1, observed="y", covariates="x", seed=1)
    assert ("weights[0,x]" in fit.estimates()["at_bound"].item()) == unbounded
    assert summary_of(fit).loc["weights[0,x]", "at_bound"] == unbounded


@pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")
def test_a_collapsed_variance_stays_with_the_fit(tmp_path):
    noise = np.random.default_rng(0).normal(2, 1, 30)
    table = pd.DataFrame({"y": np.append(np.zeros(20), noise)})
    tw.fit("hmm", table, "mle", seed=1).save(tmp_path / "two")
    fits = {"two": tw.load_fit(tmp_path / "two"), "one": tw.fit("hmm", table, "mle", states=1, seed=1)}
    compared = tw.compare(fits, "bic")
    assert compared.loc["two", "elpd"] > compared.loc["one", "elpd"]
    assert compared["rank"].dropna().to_dict() == {"one": 1}
    assert "variance has collapsed" in compared.loc["two", "warning"]
    assert "variance has collapsed" in findings.convergence("two", fits["two"]).text
    sampled = tw.fit("hmm", table, seed=1, cores=1, chains=2, draws=100, repairs=0)
    assert "variance has collapsed" in " ".join(sampled.problems)


@pytest.mark.parametrize(("method", "option"), [("mle", "starts"), ("particle", "draws"), ("particle", "particles")])
def test_absurd_sizes_are_refused(method, option):
    with pytest.raises(tw.InputError, match=option):
        tw.fit("biased-coin", coins([8]), method, **{option: 10**9})
