"""What is reported of effects and of drifting curiosity, on agents for which the truth is known."""

import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from trialwise.diagnostics.checks.omitted import omitted_effects
from trialwise.report.effect_findings import effects

pytestmark = pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")
SHORT = {"seed": 1, "draws": 300, "tune": 200, "chains": 2, "repairs": 0}
KNOWN = {"alpha": 0.5, "volatility": 0.4, "beta": 3.0}


def by_subject(fit, name):
    return fit.estimates().set_index("subject")[name]


@pytest.fixture(scope="module")
def sticky_on_drug():
    """The drug changes only stickiness."""
    task = tw.tasks.blocks(trials=300, sessions=4)
    dosed = task.design.table["session"].to_numpy() % 2
    table = tw.model("recu-constant").simulate(task, 10, 1, **KNOWN, info_weight=0.0, stickiness=1.2 * dosed)
    return table[["subject", "session", "choice", "reward"]].assign(drug=table["session"] % 2)


def test_an_effect_on_the_wrong_parameter_is_not_reported(sticky_on_drug):
    fit = tw.fit("recu-constant", sticky_on_drug, formulas=["info_weight ~ drug"], fixed=KNOWN, **SHORT)
    assert fit.contrasts().set_index("parameter").loc["curiosity", "upper"] < 0
    p = omitted_effects(fit).set_index("parameter")["p"]
    assert p["stickiness"] < 0.01 < 0.05 < p["bias"]
    first, second = effects(fit)
    assert first.worrying
    assert "no effect of drug on stickiness, and the data object" in first.text
    assert 'effects="drug"' in first.text
    assert "no effect of drug on bias" in second.text
    assert "is lower" not in first.text + second.text


def test_effects_on_every_parameter_find_the_right_one(sticky_on_drug):
    fit = tw.fit("recu-constant", sticky_on_drug, effects="drug", fixed=KNOWN, **SHORT)
    contrasts = fit.contrasts().set_index("parameter")
    assert list(contrasts.index[contrasts["clear"]]) == ["stickiness"]
    assert contrasts.loc["stickiness", "lower"] < 1.2 < contrasts.loc["stickiness", "upper"]
    finding, rest = effects(fit)
    assert "stickiness is higher with drug 1 than 0" in finding.text
    assert rest.text.startswith("No other difference")


def test_differences_between_sessions_are_no_effect_of_a_label_on_them():
    rng, task = np.random.default_rng(0), tw.tasks.constant([0.5, 0.5], trials=300, sessions=6)
    session = task.design.table["session"].to_numpy() - 1
    played = (tw.model("biased-coin").simulate(task, seed=rng, bias=rng.normal(size=6)[session]) for _ in range(6))
    table = pd.concat([each.assign(subject=number) for number, each in enumerate(played)], ignore_index=True)
    found = {"by-design": 0, "as-written": 0}
    for _ in range(10):
        labels = np.array([rng.permutation([0, 0, 0, 1, 1, 1]) for _ in range(6)])
        labelled = table.assign(sham=labels[table["subject"], table["session"] - 1])
        for grouping in found:
            settings = {"formulas": ["bias ~ sham + (1|subject)"], "fixed": {"stickiness": 0}, "grouping": grouping}
            found[grouping] += tw.fit("biased-coin", labelled, **settings, **SHORT).contrasts()["clear"].item()
    assert found["by-design"] <= 1 < 5 <= found["as-written"]


@pytest.mark.parametrize(("method", "options"), [("nuts", SHORT), ("particle", {"particles": 4000, "seed": 1})])
def test_curiosity_is_the_average_of_its_path(method, options):
    path = np.linspace(4, -10, 2000)
    table = tw.model("recu").simulate(tw.tasks.blocks(trials=2000), seed=2, **KNOWN, info_weight=path, drift=0)
    fit = tw.fit("recu", table, method, fixed=KNOWN | {"stickiness": 0, "bias": 0, "drift": 0.3}, **options)
    summary = fit.summary().set_index("parameter")
    assert summary.loc["curiosity", "lower"] < path.mean() / 3 < summary.loc["curiosity", "upper"] < 0
    assert summary.loc["curiosity_start", "mean"] > 0
    assert summary.loc["curiosity", "mean"] == pytest.approx(fit.latents()["curiosity_mean"].mean(), abs=0.05)
    assert fit.estimates()["curiosity"].item() == pytest.approx(summary.loc["curiosity", "mean"], abs=0.02)
    assert fit.idata.posterior["curiosity"].mean() == pytest.approx(summary.loc["curiosity", "mean"], abs=0.02)


def cohort_of_paths(ends):
    model, task = tw.model("recu"), tw.tasks.blocks(trials=600)
    parts = [
        model.simulate(task, seed=number, **KNOWN, info_weight=np.linspace(0, end, 600), drift=0).assign(subject=number)
        for number, end in enumerate(ends)
    ]
    table = pd.concat(parts, ignore_index=True)
    fixed = KNOWN | {"stickiness": 0, "bias": 0, "drift": 0.6}
    return tw.fit("recu", table.assign(group=table["subject"] % 2), effects="group", fixed=fixed, **SHORT)


def test_groups_that_start_alike_and_drift_apart_differ_in_curiosity():
    fit = cohort_of_paths([-8, 8] * 8)
    contrasts = fit.contrasts().set_index("parameter")
    assert 0 < contrasts.loc["curiosity", "lower"] < 8 / 3 < contrasts.loc["curiosity", "upper"]
    assert not contrasts.loc["info_weight", "clear"]
    assert by_subject(fit, "curiosity").corr(fit.latents().groupby("subject")["curiosity_mean"].mean()) > 0.995


def test_a_difference_between_a_few_wandering_paths_is_as_uncertain_as_in_a_t_test():
    fit = cohort_of_paths([-20, 25, 15, -12, -25, 20, 10, -8])
    each = by_subject(fit, "curiosity")
    error = np.sqrt((each[::2].var() + each[1::2].var()) / 4)
    assert 0.9 < fit.contrasts().set_index("parameter").loc["curiosity", "sd"] / error < 1.8
