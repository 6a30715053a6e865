"""Each kind of sentence, on data where it is true and on data where it would be false."""

import re

import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from trialwise.report import findings
from trialwise.report.methods.text import call
from trialwise.report.wording import interval

COLUMNS = ["subject", "session", "trial", "choice", "reward"]


def said(fit):
    return " ".join(each.text for each in [*findings.estimates(fit), *findings.prediction(fit)])


def learners(subjects=5, trials=300, **values):
    values = {"alpha": 0.4, "forgetting": 0.1, "beta": 3.0} | values
    return tw.model("q-learning").simulate(tw.tasks.blocks(trials=trials), subjects, seed=2, **values)[COLUMNS]


def test_planted_effects_are_told_with_their_direction_and_no_other_is(study_fit):
    text = said(study_fit)
    assert "alpha is lower with drug on than off" in text and "beta is lower with group lesion than control" in text
    assert len(re.findall("is (lower|higher) with", text)) == 2
    assert "is drawn back to its last choice" in text
    assert re.search(r"Subjects clearly differ in beta \(from 2\.\d+ to [45]\.\d+\)\.", text)
    assert "fixed preference" not in text


def test_alike_subjects_with_no_habit_and_a_sham_label_yield_no_claim():
    table = learners(6).assign(sham=lambda table: table["subject"] % 2)
    text = said(tw.fit("q-learning", table, effects="sham", fixed={"forgetting": 0.1}, seed=1))
    assert "None of 4 differences" in text and "do not clearly tell stickiness or bias from zero" in text
    assert "No two subjects can be told apart" in text
    assert not re.search("is drawn|prefers|clearly differ|higher with|lower with|can trade|fixed preference", text)


def test_switching_a_side_and_a_subject_who_guesses_are_told():
    table = learners(stickiness=-0.7, bias=-0.6)
    guesses = np.random.default_rng(0).choice(["left", "right"], len(table), p=[0.65, 0.35])
    table["choice"] = np.where(table["subject"] == 3, guesses, table["choice"])
    fit = tw.fit("q-learning", table, fixed={"forgetting": 0.1}, seed=1)
    text = said(fit)
    assert "is drawn away from its last choice" in text and "prefers arm left to right" in text
    assert "For 1 of 5 subjects (3), it does not clearly predict better" in text
    right = table["choice"] == "right"
    hits = ((fit.latents()["choice_probability_right_mean"] > 0.5) == right).mean()
    commonest = right.groupby(table["subject"]).mean().map(lambda share: max(share, 1 - share)).mean()
    assert f"chosen on {hits:.0%} of" in text and f"would get {commonest:.0%}" in text


def test_a_slow_learners_rate_trades_against_beta():
    task = tw.tasks.blocks(trials=15, sessions=100)
    table = tw.model("q-learning").simulate(task, seed=1, alpha=0.03, forgetting=0.0, beta=8.0)
    fit = tw.fit("q-learning", table, fixed={"forgetting": 0, "stickiness": 0, "bias": 0}, seed=1)
    assert "can trade alpha against beta (r = -0." in said(fit)


def test_a_visit_lasts_as_long_as_the_runs_do():
    fit = tw.fit("markov", pd.DataFrame({"s": list("AAAAAAAAAABBBB" * 200)}), observed="s", seed=1)
    lengths = re.search(r"about (\S+) \(.*\) steps in state A and (\S+) \(.*\) steps in state B", said(fit)).groups()
    assert [*map(float, lengths)] == pytest.approx([10, 4], rel=0.03)


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((0.1084, 0.0568, 0.1615), "0.11 (0.06 to 0.16)"),
        ((0.2, 0.0004, 0.4), "0.20 (0.0004 to 0.40)"),
        ((1234.5, 1100.2, 1400.9), "1,234 (1,100 to 1,401)"),
        ((0.31234, np.nan, np.nan), "0.312"),
    ],
)
def test_an_interval_is_rounded_by_its_width(values, text):
    assert interval(pd.Series(values, ["mean", "lower", "upper"])) == text


def test_the_methods_of_a_study_give_its_rule_grouping_priors_and_sources(study_fit):
    text = tw.methods_text(study_fit)
    for fact in (
        "6,000 trials of 10 subjects in 40 sessions",
        "its preference, plus stickiness if it was the last choice.",
        "softmax(logits)",
        "reset at the start of each session",
        "No trial was missed",
        "forgetting at 0.1",
        "~ drug + group + (1|subject) for every free parameter",
        "we added (0 + drug|subject) + (1|subject:session)",
        "LogitNormal(-1, 1.2) for alpha",
        "HalfNormal(0.5) for beta and stickiness",
        "Ito & Doya (2009)",
        "Journal of Machine Learning Research",
    ):
        assert fact in text
    assert not re.search(r"\(s\)|Held|context|forced|random walk|correlated|jumps|rivals", text)


def test_the_methods_count_misses_forced_trials_and_contexts():
    table = learners(1, 200).assign(session=np.arange(200) // 100, pair=np.arange(200) % 2)
    table = table.assign(forced=table.index < 7, choice=table["choice"].mask(table.index == 50))
    table["reward"] = table["reward"].mask(table.index.isin([50, 60, 61]))
    fit = tw.fit("q-learning", tw.read_trials(table, context="pair"), "mle", carry_over=True, starts=1, seed=1)
    text = tw.methods_text(fit)
    for fact in (
        "200 trials of 1 subject in 2 sessions, of which 192 were scored",
        "1 missed trial was left out",
        "7 forced trials were learned from",
        "After 2 choices with no recorded reward",
        "Each context (column 'pair')",
        "ran on from each of a subject's sessions",
    ):
        assert fact in text
    assert not re.search("reset|prior|No trial was missed|R-hat", text)


def test_the_printed_call_repeats_a_saved_fit(tmp_path):
    settings = {"priors": {"alpha": "Beta(2, 5)"}, "fixed": {"bias": 0}, "free": ["lapse"], "draws": 700}
    tw.fit("q-learning", learners(1), seed=5, **settings).save(tmp_path / "fit")
    fit = tw.load_fit(tmp_path / "fit")
    again = eval(call(fit), {"tw": tw, "trials": fit.trials})
    np.testing.assert_array_equal(again.effects(), fit.effects())


@pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")
def test_few_draws_do_not_make_a_well_known_parameter_sensitive_to_its_prior(study):
    settings = {"effects": "drug + group", "fixed": {"forgetting": 0.1}, "priors": {"bias": "Normal(0.4, 0.05)"}}
    fit = tw.fit("q-learning", study, seed=1, chains=1, draws=300, repairs=0, **settings)
    table = tw.prior_sensitivity(fit)
    assert table.loc["bias", "diagnosis"] != ""
    well_known = table.loc[["alpha", "stickiness"]]  # 12,000 draws give 0.04 and 0.03; beta's 0.09 is a real one
    assert (well_known["prior"] > 0.05).any() and (well_known["diagnosis"] == "").all()
