import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plain_agents import random_table

import trialwise as tw
from trialwise.cli import main

ONSETS = {"cue": "cue_time", "outcome": "feedback_time"}


@pytest.fixture(scope="module")
def table():
    table = random_table(0, (20, 20, 20, 20), untidy=True)
    table = table.assign(subject=np.where(table["session"] < 2, "sub-01", "p_2"), session=table["session"] % 2 + 1)
    table = table.assign(cue_time=table["trial"] * 6.0, rt=np.where(table["choice"].isna(), np.nan, 450))
    return table.assign(feedback_time=(table["cue_time"] + 2.5).where(table["choice"].notna())).sample(
        frac=1, random_state=0
    )


@pytest.fixture(scope="module")
def fit(table):
    return tw.fit("rescorla-wagner", table, "mle")


def test_each_run_has_its_events_in_order_with_their_trials_latents(fit, table, tmp_path):
    paths = fit.write_events(tmp_path, ONSETS, "bandit", run="session", duration={"cue": "rt"})
    assert [path.relative_to(tmp_path).as_posix() for path in paths] == [
        f"sub-{subject}/func/sub-{subject}_task-bandit_run-{run}_events.tsv"
        for subject in ("01", "p2")
        for run in (1, 2)
    ]
    events = pd.read_csv(paths[-1], sep="\t", na_values="n/a", keep_default_na=False)
    assert list(events)[:3] == ["onset", "duration", "trial_type"]
    assert events["onset"].is_monotonic_increasing
    own = table.query("subject == 'p_2' and session == 2").sort_values("trial")
    cues, outcomes = (events[events["trial_type"] == kind] for kind in ONSETS)
    assert_allclose(cues["duration"], own["rt"] / 1000)
    made = own.index[own["choice"].notna()]
    assert_allclose(outcomes["onset"], own["feedback_time"][made])
    assert_allclose(outcomes["prediction_error"], fit.latents()["prediction_error_mean"][made])
    assert list(json.loads(paths[-1].with_suffix(".json").read_text())) == list(events)[2:]
    with pytest.raises(tw.InputError, match="exists"):
        fit.write_events(tmp_path, ONSETS, "bandit", run="session")


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (lambda t: t, {"latents": ["curiosity"]}, "unknown latent 'curiosity'"),
        (lambda t: t, {"task": "../x"}, "letters and digits"),
        (lambda t: t, {"duration": -1}, "0 or more"),
        (lambda t: t.assign(cue_time=t["cue_time"] * 1000), {}, "'cue_time'.*no onset in seconds"),
        (lambda t: t.assign(cue_time=t["cue_time"] % 60), {}, "'cue_time'.*a new run"),
        (lambda t: t.assign(run="first"), {}, "no run's number"),
    ],
)
def test_bad_input_writes_nothing(fit, table, tmp_path, change, keywords, message):
    with pytest.raises(tw.InputError, match=message):
        fit.write_events(tmp_path, ONSETS, table=change(table), **{"task": "bandit"} | keywords)
    assert not list(tmp_path.iterdir())


def test_subjects_whose_labels_would_merge_are_refused(table, tmp_path):
    fit = tw.fit("rescorla-wagner", table.replace({"subject": {"sub-01": "p-2"}}), "mle")
    with pytest.raises(tw.InputError, match="no BIDS label of its own"):
        fit.write_events(tmp_path, ONSETS, "bandit")


def test_events_and_predictions_from_the_command_line(fit, table, tmp_path, capsys):
    saved, new, out = (str(tmp_path / name) for name in ("fit", "new.csv", "out"))
    fit.save(saved)
    arguments = ["--onset", "outcome=feedback_time", "--duration", "outcome=1", "--latent", "prediction_error"]
    assert main(["events", saved, *arguments, "--task", "bandit", "--out", str(tmp_path / "bids")]) == 0
    events = pd.read_csv(tmp_path / "bids/sub-01/ses-2/func/sub-01_ses-2_task-bandit_events.tsv", sep="\t")
    assert list(events) == ["onset", "duration", "trial_type", "prediction_error"]

    later = table.assign(session=table["session"] + 2)
    later.to_csv(new, index=False)
    assert main(["predict", saved, new, "--out", out]) == 0
    assert "new trials" in capsys.readouterr().out
    assert_allclose(pd.read_csv(f"{out}/predictions.csv")["log_score"], fit.predict()["log_score"])
    assert len(pd.read_csv(f"{out}/latents.csv")) == len(table)
    assert main(["predict", saved, new, "--out", out]) == 2
    assert main(["predict", saved, new, "--out", saved, "--overwrite"]) == 2
    assert main(["predict", saved, new, "--out", out, "--overwrite", "--keep", "session=3"]) == 0
    assert len(pd.read_csv(f"{out}/predictions.csv")) == len(table) / 2
