"""Published files, against plain readings of the same bytes."""

import functools
import hashlib
import threading
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from trialwise.data import datasets, read_trials
from trialwise.errors import InputError


@pytest.mark.parametrize(
    ("name", "subjects", "sequences", "arms"),
    [
        ("rat.csv", 1, 1, 2),
        ("mice.csv.gz", 16, 469, 2),
        ("mice_drug.csv.gz", 39, 679, 2),
        ("people_two_arms.csv", 44, 880, 2),
        ("people_four_arms.csv.gz", 965, 965, 4),
        ("simulated_q.csv", 20, 20, 2),
        ("speed.csv", 1, 3, 0),
        ("seals.csv", 1, 1, 0),
        ("hmm_example.csv", 1, 1, 0),
    ],
)
def test_tidy_files_need_no_keywords(shared, name, subjects, sequences, arms):
    trials = read_trials(shared / "data" / name)
    assert (len(trials.subjects), len(trials.sequences()), len(trials.arms)) == (subjects, sequences, arms)
    expected = pd.read_csv(shared / "data" / name)
    pd.testing.assert_frame_equal(trials.table, expected, check_dtype=False, check_categorical=False)


def test_psychopy(shared):
    path = shared / "data/untidy/psychopy_reversal.csv"
    trials, table = read_trials(path), pd.read_csv(path)
    assert_array_equal(trials.choice, table.response.map({"left": 0, "right": 1, "no response": -1}))
    assert_array_equal(trials.reward, table.rewarded.where(table.response != "no response"))
    assert_array_equal(trials.numbers("response_time").round(9), table.response_time.round(9))


def test_foraging(shared):
    path = shared / "data/untidy/foraging.npz"
    for keywords, message in (({}, "missed=0"), ({"missed": 0}, "rewarded=")):
        with pytest.raises(InputError, match=message):
            read_trials(path, **keywords)
    trials = read_trials(path, missed=0, rewarded=[1, 2])
    with np.load(path) as arrays:
        assert_array_equal(trials.choice, arrays["choice"] - 1)
        assert_array_equal(trials.reward, np.where(arrays["choice"] == 0, np.nan, arrays["reward"] > 0))


def test_headerless(shared):
    path = shared / "data/untidy/headerless.mat"
    trials = read_trials(path, session=1, context=2, choice=6, reward={1: 4, 0: 5}, free=7)
    matrix = scipy.io.loadmat(path)["M"]
    assert_array_equal(trials.choice, matrix[:, 5])
    assert_array_equal(trials.reward, np.where(matrix[:, 5] == 1, matrix[:, 3], matrix[:, 4]))
    assert_array_equal(trials.forced, matrix[:, 6] == 0)
    assert len(trials.sequences()) == len(np.unique(matrix[:, :2], axis=0))


def test_placebo(shared):
    path = shared / "data/people_placebo.csv"
    trials = read_trials(path, session="condition", context="pair", choice="ACC", missed=-1)
    assert_array_equal(trials.choice, pd.read_csv(path).ACC)
    assert len(trials.sequences()) == 29 * 3 * 3


@pytest.mark.parametrize(
    ("name", "original", "keywords", "tidy"),
    [
        ("rat", "animal_data.mat", {"choice": "a", "reward": "o", "arms": {1: "left", 0: "right"}}, "rat.csv"),
        (
            "mice",
            "all_stats_cohen.mat",
            {"choice": "c", "reward": "r", "arms": {-1: "left", 1: "right"}},
            "mice.csv.gz",
        ),
    ],
)
def test_the_authors_files(shared, monkeypatch, name, original, keywords, tidy):
    folder = shared / "data/original"
    direct, expected = read_trials(folder / original, **keywords), read_trials(shared / "data" / tidy)
    for array in ("choice", "reward", "subject", "session"):
        assert_array_equal(getattr(direct, array), getattr(expected, array))
    monkeypatch.setenv("TRIALWISE_DATA", str(folder))
    monkeypatch.setitem(datasets.DATASETS, name, replace(datasets.info(name), url=f"offline:/{original}"))
    loaded = datasets.load(name)
    pd.testing.assert_frame_equal(loaded.table, expected.table)
    assert datasets.info(name).citation in loaded.describe()


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The file behind a data set "toy" on a local server. Downloads go to tmp_path / "kept"."""
    path = tmp_path / "toy.mat"
    scipy.io.savemat(path, {"c": [1, 2, 2]})
    server = HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    toy = replace(
        datasets.info("rat"),
        url=f"http://127.0.0.1:{server.server_port}/toy.mat",
        sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
        tidy=lambda variables: pd.DataFrame({"choice": variables["c"]}),
    )
    monkeypatch.setitem(datasets.DATASETS, "toy", toy)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TRIALWISE_DATA", raising=False)
    monkeypatch.setattr("pooch.os_cache", lambda project: tmp_path / "kept")
    yield path
    server.shutdown()
    server.server_close()


def test_a_download_is_kept_and_a_damaged_copy_is_fetched_again(published, tmp_path):
    assert datasets.load("toy").choice.tolist() == [0, 1, 1]
    (tmp_path / "kept/data/toy.mat").write_bytes(b"damaged")
    assert len(datasets.load("toy")) == 3
    published.unlink()
    assert len(datasets.load("toy")) == 3


def test_a_wrong_or_failed_download_leaves_nothing(published, tmp_path):
    published.write_bytes(b"something else")
    with pytest.raises(InputError, match="hash differs"):
        datasets.load("toy")
    published.unlink()
    with pytest.raises(InputError, match="TRIALWISE_DATA"):
        datasets.load("toy")
    assert not list((tmp_path / "kept/data").iterdir())


def test_the_users_own_file_is_never_overwritten(published, tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/toy.mat").write_bytes(b"mine")
    monkeypatch.setenv("TRIALWISE_DATA", str(tmp_path / "own"))
    with pytest.raises(InputError, match="not the published file"):
        datasets.load("toy")
    assert (tmp_path / "own/toy.mat").read_bytes() == b"mine"
