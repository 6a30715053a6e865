"""Saving and opening fits, and never losing or faking a result."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from trialwise.inference import storage

SAVED = Path(__file__).parent / "saved_fits"


@pytest.fixture(scope="module")
def fit():
    table = tw.model("q-learning").simulate(
        tw.tasks.blocks(trials=30, sessions=2), 3, 1, alpha=0.3, forgetting=0.1, beta=3
    )
    table["subject"] = table["subject"].map({1: "007", 2: "=1+1", 3: "a/b"})
    table["drug"] = np.where(table["session"] == 1, "0 mg/kg", "5 mg/kg")
    settings = {"formulas": ["beta ~ drug + (1|subject)"], "priors": {"alpha": "Beta(2, 3)"}}
    return tw.fit("q-learning", table.drop(columns=["value_left", "value_right"]), seed=1, draws=300, **settings)


def test_a_fit_opens_whole(fit, tmp_path):
    fit.save(tmp_path / "a")
    again = tw.load_fit(tmp_path / "a")
    for table in ("summary", "estimates", "contrasts", "latents"):
        pd.testing.assert_frame_equal(getattr(again, table)(), getattr(fit, table)(), check_dtype=False)
    assert again.idata.identical(fit.idata)
    assert repr(again.model) == repr(fit.model)
    pd.testing.assert_frame_equal(again.latents(32), fit.latents(32))
    again.save(tmp_path / "b")
    assert {each.name for each in (tmp_path / "b").iterdir()} == {each.name for each in (tmp_path / "a").iterdir()}
    assert "\n'=1+1," in (tmp_path / "a" / "estimates.csv").read_text()


@pytest.mark.parametrize(("name", "by_subject"), [("glm_hmm_format_1", True), ("glm_hmm_format_2", False)])
def test_a_saved_glm_hmm_keeps_the_transitions_that_it_was_fitted_with(name, by_subject, tmp_path):
    tw.load_fit(SAVED / name).save(tmp_path)
    for fit in map(tw.load_fit, (SAVED / name, tmp_path)):
        fit.tables.clear()
        assert (fit.estimates()["transition[0,1]"].round(9).nunique() > 1) == by_subject
        pd.testing.assert_frame_equal(fit.estimates(), pd.read_csv(SAVED / name / "estimates.csv"), check_dtype=False)
        assert sum(values.sum(axis=0) for _, values in fit.pointwise()).mean() == pytest.approx(fit.log_likelihood)


def test_a_saved_agent_still_opens():
    fit = tw.load_fit(folder := SAVED / "recu_format_1")
    written = pd.read_csv(folder / "summary.csv")
    assert str(fit.model.priors["alpha"]) == "Gamma(2, 4)"
    np.testing.assert_allclose(fit.summary()["mean"], written["mean"])
    fit.tables.clear()
    np.testing.assert_allclose(fit.summary()["mean"], written["mean"])
    pointwise = np.concatenate([values for _, values in fit.pointwise()])
    assert pointwise.sum(axis=0).mean() == pytest.approx(fit.log_likelihood, abs=0.05)
    np.testing.assert_allclose(
        fit.latents()["belief_left_mean"], pd.read_csv(folder / "latents.csv")["belief_left_mean"], atol=0.02
    )


def test_only_an_earlier_fit_is_replaced_and_only_when_asked(fit, tmp_path):
    fit.save(tmp_path)
    with pytest.raises(tw.InputError, match="earlier fit"):
        fit.save(tmp_path)
    fit.save(tmp_path, overwrite=True)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tw.InputError, match=r"notes\.txt"):
        fit.save(tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_save_that_fails_leaves_what_was_there(fit, tmp_path, failure):
    def fail(_):
        raise failure

    fit.save(tmp_path / "old")
    (tmp_path / "empty").mkdir()
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for name in ("old", "empty", "new"):
        with pytest.raises(type(failure)):
            storage.save(fit, tmp_path / name, overwrite=True, extras=fail)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(format_version=99), "later trialwise"),
        (lambda record: record.pop("tables"), "damaged"),
        (lambda record: record["options"].update(formulas=["beta ~ __import__('os')"]), "formula"),
    ],
)
def test_a_folder_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    folder = shutil.copytree(SAVED / "recu_format_1", tmp_path / "fit")
    record = json.loads((folder / "fit.json").read_text())
    change(record)
    (folder / "fit.json").write_text(json.dumps(record))
    with pytest.raises(tw.InputError, match=message):
        tw.load_fit(folder)
