import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import trialwise as tw
from trialwise.cli import main
from trialwise.diagnostics.recovery import power as planning
from trialwise.diagnostics.recovery.cohorts import cohort

MODEL = tw.model("q-learning", fixed={"forgetting": 0, "bias": 0, "stickiness": 0})
TASK = tw.tasks.blocks(trials=150)
GROUPS = {"group": ["sham", "lesion"]}


def test_each_subject_is_in_one_group_and_has_every_condition():
    task = tw.tasks.blocks(trials=80, sessions=2, block_length=20)
    planned = cohort(task, 5, 30, GROUPS, {"drug": ["off", "on"]})
    table = planned.design.table
    assert table.groupby("subject")["group"].agg(set).tolist() == [{"sham"}, {"lesion"}] * 2 + [{"sham"}]
    assert table.groupby(["subject", "drug"]).size().tolist() == [60] * 10
    assert (
        tw.read_trials(table).sequences().lengths.tolist() == planned.design.sequences().lengths.tolist() == [30] * 20
    )
    np.testing.assert_array_equal(planned.offers, np.tile(task.offers[:30], (20, 1)))


def test_the_simulated_subjects_have_the_values_asked_for(monkeypatch):
    tables = []
    fit = planning.quiet_fit
    monkeypatch.setattr(
        planning, "quiet_fit", lambda model, trials, *rest: tables.append(trials) or fit(model, trials, *rest)
    )
    truth = {"alpha": {"sham": 0.5, "lesion": 0.1}, "alpha:sd(subject)": 0, "beta": 5, "beta:sd(subject)": 0}
    found = tw.power(MODEL, tw.tasks.blocks(trials=1000), 4, truth, runs=1).set_index("effect")
    assert found.loc["alpha:group[lesion]", "true"] == pytest.approx(logit(0.1) - logit(0.5))
    maxima = tw.fit(MODEL, tables[0], "mle", seed=1, starts=2).estimates()
    np.testing.assert_allclose(maxima[["alpha", "beta"]], [[0.5, 5], [0.1, 5]] * 2, rtol=0.3)


def test_power_grows_with_the_study_and_is_low_with_no_effect(tmp_path):
    truth = {"alpha:group[lesion]": 1.5, "alpha:sd(subject)": 0.3, "beta:group[lesion]": 0, "beta": 4}
    plan = {"between": GROUPS, "trials": [15, 150], "runs": 6, "folder": tmp_path}
    table = tw.power(MODEL, TASK, 12, truth, **plan)
    effect, none, centre = (
        table[table["effect"] == name] for name in ("alpha:group[lesion]", "beta:group[lesion]", "beta")
    )
    assert effect["power"].iloc[0] <= 0.5 < 0.8 < effect["clear"].iloc[1] <= effect["power"].iloc[1]
    assert none["power"].mean() < 0.2
    assert centre["power"].isna().all()
    assert centre["width"].is_monotonic_decreasing
    pd.testing.assert_frame_equal(tw.power(MODEL, TASK, 12, truth, **plan), table)


def test_a_session_is_cut_short_in_time_whatever_the_order_of_its_rows():
    task = tw.tasks.from_trials(TASK.design.table.iloc[::-1], baited=False)
    assert set(cohort(task, 2, 30, {}, {}).design.table["trial"]) == set(range(1, 31))


@pytest.mark.parametrize("name", ["two-step", "go-no-go", "pvl-delta", "discounting"])
def test_other_tasks_are_laid_over_a_cohort(name):
    model = tw.model(name)
    task = getattr(tw.tasks, model.usual_task)()
    source = planning.Source(model, cohort(task, 4, 40, GROUPS, {}))
    trials = source.draw(source.design(), np.random.default_rng(0))[1]
    assert trials.table.groupby("group").size().tolist() == [80, 80]
    assert len(np.unique(trials.choice)) > 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth": {}}, "needs the effect to find"),
        ({"truth": {"alhpa": 0.3}}, "Did you mean 'alpha'"),
        ({"truth": {"alpha": 1.5}}, "from 0 to 1"),
        ({"truth": {"alpha": {"a": 0.2, "b": 0.3}}, "between": GROUPS}, "each level of one factor"),
        ({"model": MODEL.with_settings(effects="drug")}, "names 'drug', which the task lacks"),
        ({"between": GROUPS, "subjects": 3}, "each needs two"),
        ({"between": {"group": ["sham"]}}, "two or more different levels"),
        ({"trials": [100, 500]}, "Make it with trials=500"),
        ({"subjects": 10**7}, "limit"),
        ({"method": "mle"}, "no interval for an effect"),
        ({"against": {"beta": 1}}, "unknown entry of truth 'beta'"),
        ({"model": tw.model("hmm")}, "plays no task"),
    ],
)
def test_a_bad_plan_is_refused(change, message):
    with pytest.raises(tw.InputError, match=message):
        tw.power(**{"model": MODEL, "task": TASK, "truth": {"alpha": 0.3}} | change)


def test_the_command_gives_the_same_table(tmp_path):
    held = [part for name in MODEL.fixed for part in ("--fix", f"{name}=0")]
    plan = [
        "--subjects",
        "6",
        "--trials",
        "150",
        "--within",
        "drug=off,on",
        "--truth",
        "beta=off:2,on:5",
        "--runs",
        "2",
    ]
    assert main(["power", "--model", "q-learning", *held, *plan, "--out", str(tmp_path / "power.csv")]) == 0
    expected = tw.power(MODEL, TASK, 6, {"beta": {"off": 2, "on": 5}}, within={"drug": ["off", "on"]}, runs=2)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "power.csv")["width"], expected["width"])
