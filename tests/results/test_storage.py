"""Saving and opening fits, and never losing or faking a result."""

import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import trialwise as tw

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


def copy_of(name, tmp_path):
    return shutil.copytree(SAVED / name, tmp_path / "fit", copy_function=shutil.copy)  # Wine 8 cannot run copy2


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


@pytest.mark.parametrize("folder", sorted(SAVED.glob("*_format_*")), ids=lambda folder: folder.name)
def test_a_fit_of_every_format_opens_with_its_saved_tables_and_its_model(folder):
    fit = tw.load_fit(folder)
    saved = fit.tables["latents"]()
    np.testing.assert_allclose(saved.filter(like="_mean"), pd.read_csv(folder / "latents.csv").filter(like="_mean"))
    np.testing.assert_allclose(fit.tables["summary"]["mean"], pd.read_csv(folder / "summary.csv")["mean"])
    total = sum(values.sum(axis=0) for _, values in fit.pointwise())
    assert total.mean() == pytest.approx(fit.log_likelihood, abs=0.05)


def test_only_an_earlier_fit_is_replaced_and_only_when_asked(fit, tmp_path):
    fit.save(tmp_path)
    with pytest.raises(tw.InputError, match="earlier fit"):
        fit.save(tmp_path)
    fit.save(tmp_path, overwrite=True)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tw.InputError, match=r"notes\.txt"):
        fit.save(tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_whatever_is_in_info_is_kept(fit, tmp_path):
    noted = tw.Fit(fit.model, fit.trials, fit.tree, dict(fit.info))
    noted.tables = fit.tables
    noted.info["note"] = {"names": ["inf", None], "gains": [np.float64(0.1), -np.inf, np.nan], "kept": np.True_}
    noted.save(tmp_path)
    np.testing.assert_equal(tw.load_fit(tmp_path).info["note"], noted.info["note"])
    json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)


def flip_a_bit(content, rng):
    changed = bytearray(content)
    changed[rng.integers(len(content))] ^= 1 << rng.integers(8)
    return bytes(changed)


def zero_some_bytes(content, rng):
    start = rng.integers(len(content))
    return (content[:start] + bytes(64) + content[start + 64 :])[: len(content)]


def cut_short(content, rng):
    return content[: rng.integers(len(content))]


def swap_two_rows(content, rng):
    rows = content.split(b"\n")
    first, second = rng.choice(len(rows), 2, replace=False)
    rows[first], rows[second] = rows[second], rows[first]
    return b"\n".join(rows)


def drop_a_row(content, rng):
    rows = content.split(b"\n")
    del rows[rng.integers(len(rows))]
    return b"\n".join(rows)


def assert_same_numbers(fit, other):
    for table in ("summary", "estimates", "contrasts", "latents"):
        found, expected = getattr(fit, table)(), getattr(other, table)()
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_exact=True)
    assert fit.idata.identical(other.idata)
    assert fit.trials.fingerprint() == other.trials.fingerprint()
    assert (repr(fit.model), fit.log_likelihood, fit.converged) == (
        repr(other.model),
        other.log_likelihood,
        other.converged,
    )


@pytest.mark.parametrize(
    ("name", "changes", "can_be_recomputed"),
    [
        ("fit.json", 40, False),
        ("posterior.nc", 40, False),
        ("trials.parquet", 40, False),
        ("latents.csv", 10, True),
        ("summary.csv", 5, True),
        ("estimates.csv", 5, True),
        ("contrasts.csv", 5, True),
    ],
)
def test_a_changed_file_gives_the_same_numbers_or_is_refused_by_name(fit, tmp_path, name, changes, can_be_recomputed):
    fit.save(tmp_path)
    content, rng = (tmp_path / name).read_bytes(), np.random.default_rng(1)
    kinds = itertools.cycle([flip_a_bit, zero_some_bytes, cut_short, swap_two_rows, drop_a_row])
    for change in itertools.islice(kinds, changes):
        (tmp_path / name).write_bytes(change(content, rng))
        try:
            again = tw.load_fit(tmp_path)
        except tw.InputError as refusal:
            assert name in str(refusal)
            assert not can_be_recomputed
        else:
            assert_same_numbers(again, fit)


@pytest.mark.parametrize(
    ("before", "after"),
    [('"format_version": 3', '"format_version": 2'), ("beta ~ drug", "alpha ~ drug"), ('"seed": 1', '"seed": 2')],
)
def test_an_edited_record_is_refused(fit, tmp_path, before, after):
    fit.save(tmp_path)
    (tmp_path / "fit.json").write_text((tmp_path / "fit.json").read_text().replace(before, after))
    with pytest.raises(tw.InputError, match=r"fit\.json was changed"):
        tw.load_fit(tmp_path)


def test_an_edited_table_in_the_record_is_recomputed_and_its_layout_is_free(fit, tmp_path):
    fit.save(tmp_path)
    record = json.loads((tmp_path / "fit.json").read_text())
    record["tables"]["summary"]["mean"]["values"][0] = 7.0
    (tmp_path / "fit.json").write_text(json.dumps(record, indent=4), newline="\r\n")
    assert_same_numbers(tw.load_fit(tmp_path), fit)


class Stubborn(tw.Agent):
    weight = tw.Real("the pull of earlier choices", "Normal(0, 1)")

    def start(self, p):
        return tw.State(count=p.each_arm(0.0))

    def preference(self, state, p):
        return p.weight * state.count

    def learn(self, state, p, chosen, reward):
        return tw.State(count=0.5 * state.count + chosen)


def test_an_own_models_latents_survive_saving_in_place_and_are_refused_once_changed(fit, tmp_path):
    own = tw.fit(Stubborn, fit.trials, method="mle", seed=1)
    own.save(tmp_path)
    tw.load_fit(tmp_path).save(tmp_path, overwrite=True)
    pd.testing.assert_frame_equal(tw.load_fit(tmp_path).latents(), own.latents())
    sort_rows(tmp_path / "latents.csv")
    with pytest.raises(tw.InputError, match=r"latents\.csv"):
        tw.load_fit(tmp_path).latents()
    pd.testing.assert_frame_equal(tw.load_fit(tmp_path, model=Stubborn).latents(), own.latents())


def sort_rows(path):
    header, *rows = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([header, *sorted(rows, reverse=True)]))


@pytest.mark.parametrize("name", ["recu_format_1", "glm_hmm_format_2"])
def test_an_early_formats_sorted_latents_are_recomputed(name, tmp_path):
    folder = copy_of(name, tmp_path)
    assert tw.load_fit(folder).tables["latents"]() is not None
    sort_rows(folder / "latents.csv")
    means = tw.load_fit(folder).latents().filter(regex="(belief|state).*_mean")
    np.testing.assert_allclose(means, pd.read_csv(SAVED / name / "latents.csv")[means.columns], atol=0.02)


@pytest.mark.parametrize("pattern", [r"^[^:]+$", r":offset\("], ids=["a centre", "an offset"])
def test_an_early_formats_zeroed_draws_are_refused(pattern, tmp_path):
    folder = copy_of("glm_hmm_format_2", tmp_path)
    saved = tw.load_fit(folder)
    variables = saved.tree["posterior"].data_vars
    name = next(name for name in variables if re.search(pattern, name) and name.startswith("weight"))
    some_draws = variables[name].to_numpy().tobytes()[16:80]
    content = (folder / "posterior.nc").read_bytes()
    assert some_draws in content
    (folder / "posterior.nc").write_bytes(content.replace(some_draws, bytes(64)))
    with pytest.raises(tw.InputError, match=r"posterior\.nc"):
        tw.load_fit(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(format_version=99), "later trialwise"),
        (lambda record: record.pop("tables"), "damaged"),
        (lambda record: record["options"].update(formulas=["beta ~ __import__('os')"]), "formula"),
    ],
)
def test_a_folder_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    folder = copy_of("recu_format_1", tmp_path)
    record = json.loads((folder / "fit.json").read_text())
    change(record)
    (folder / "fit.json").write_text(json.dumps(record))
    with pytest.raises(tw.InputError, match=message):
        tw.load_fit(folder)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_a_factors_many_effects_are_one_variable_in_the_file_and_open_as_they_were(tmp_path):
    table = pd.DataFrame({"choice": ["a", "b", "b"] * 120, "item": [f"i/{row % 120}" for row in range(360)]})
    fit = tw.fit("biased-coin", table, formulas=["bias ~ item"], seed=1, draws=10, chains=1, repairs=0)
    fit.save(tmp_path)
    assert len(xr.load_datatree(tmp_path / "posterior.nc")["posterior"].data_vars) < 10
    opened = tw.load_fit(tmp_path).tree["posterior"]
    assert opened.identical(fit.tree["posterior"])
    assert list(opened.data_vars) == list(fit.tree["posterior"].data_vars)
