"""Tables that could be misread without a word, and clean ones that only resemble them."""

import struct
from datetime import date, timedelta
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from trialwise.data import limits, read_trials
from trialwise.errors import InputError

CHOICE, REWARD = [1.0, 2, 2, 1, 2], [0.0, 1, 0, 1, 1]


def with_rewards(rewards, keywords=None, **columns):
    return read_trials({"choice": np.resize(["a", "b"], len(rewards)), "reward": rewards} | columns, **(keywords or {}))


@pytest.mark.parametrize(
    ("rewards", "code"),
    [([0, 1], 999), ([0, 1], 9), ([-1, 1], -99), ([-1, 0, 1], 255), (range(1, 301), -99), (range(100), 9999)],
)
def test_a_missing_value_code_among_rewards_is_asked_about(rewards, code):
    column = [*rewards, code]
    with pytest.raises(InputError, match=rf"row {len(rewards)}, .*unknown_reward={code} "):
        with_rewards(column)
    assert_array_equal(with_rewards(column, {"unknown_reward": code}).reward, [*rewards, np.nan])
    assert with_rewards(column, {"unknown_reward": []}).reward.tolist() == column


@pytest.mark.parametrize(
    ("keywords", "columns"),
    [
        ({"rewarded": 1}, {"outcome": [1, 1, 2, 99]}),
        ({}, {"reward_a": [0] * 4, "reward_b": [0, 1, 0, 99]}),
        ({}, {"gain": [0, 1, 0, 99], "loss": [0] * 4}),
    ],
)
def test_a_code_is_found_however_the_reward_is_given(keywords, columns):
    table = {"choice": list("abbb")} | columns
    with pytest.raises(InputError, match="unknown_reward=99 "):
        read_trials(table, **keywords)
    assert_array_equal(read_trials(table, **keywords, unknown_reward=99).reward[1:], [1, 0, np.nan])


@pytest.mark.parametrize("rewards", [range(1, 100), [0, 99], [0, 255], [1, 3, 9], [-99, 0, 99], [-9, 0, 4, 30]])
def test_rewards_that_only_resemble_codes_are_read(rewards):
    assert with_rewards(list(rewards)).reward.tolist() == list(rewards)


def test_one_far_reward_is_odd():
    points = np.random.default_rng(0).integers(1, 101, 200)
    assert with_rewards(points).oddities() == []
    assert with_rewards([100, 50, -150, 50, -1150, 50, 100, 25, -25, 100] * 10).oddities() == []  # the Iowa decks
    points[17] = 3000
    [line] = with_rewards(points).oddities()
    assert "3000 at the table, row 17 is an outlier" in line


def test_a_stray_key_and_a_rare_minus_one_are_odd():
    assert "Arm k is hardly ever chosen" in read_trials({"choice": [*"fj" * 100, "k"]}).describe()
    assert read_trials({"choice": [*"fjjjk" * 40]}).oddities() == []
    for rewards in ([0, 1, 1] * 30 + [-1, -1], [*range(10, 100), -1]):
        assert "reward -1 is rare" in with_rewards(rewards).describe()
    assert with_rewards([0, 1, -1] * 30).oddities() == []


def test_different_reward_codings_are_odd():
    wins, halves = np.random.default_rng(0).integers(2, size=80), np.repeat([1, 2], 40)
    signed = np.where(halves == 1, wins, 2 * wins - 1)
    assert "-1/1 for subject 2; 0/1 for subject 1" in with_rewards(signed, subject=halves).describe()
    assert "-1/1 for the session at" in with_rewards(signed, session=halves).describe()
    points = np.arange(80) % 40 + 1
    in_two_units = with_rewards(points / np.where(halves == 1, 100, 1), subject=halves)
    assert "0.01 to 0.4 for subject 1; 1 to 40 for subject 2" in in_two_units.describe()
    for alike in (wins, points, np.arange(80) % 3 - 1, np.where(halves == 1, wins, 0)):
        assert "coded differently" not in with_rewards(alike, subject=halves).describe()


@pytest.mark.parametrize("name", ["Participant Private ID", "Participant.Public.ID", "PROLIFIC_PID", "workerId"])
def test_a_platforms_column_is_the_subject(name):
    table = {name: list("xxyy"), "choice": [0, 1, 0, 1], "sona_id": [None] * 4}
    assert read_trials(table).subjects == ("x", "y")
    with pytest.raises(InputError, match=r"row 2.*another subject"):
        read_trials(table | {"participant": [0] * 4})
    assert read_trials(table | {"participant": [0] * 4}, subject="participant").subjects == ("0",)


def test_an_unknown_column_about_participants_is_asked_about():
    table = {"choice": [0, 1] * 6}
    for column in ({"participant_uuid": list("xy") * 6}, {"Subject Initials": ["AB"] * 6 + ["CD"] * 6}):
        with pytest.raises(InputError, match="another subject"):
            read_trials(table | column)
        assert len(read_trials(table | column, subject=False).subjects) == 1
    harmless = {"participant_key": list("fj") * 6, "subject_age": 30, "participant_score": np.arange(12) // 2}
    assert len(read_trials(table | harmless).subjects) == 1


def test_two_files_with_one_session_number(tmp_path):
    def write(**second):
        first = pd.DataFrame(
            {"subject": "P1", "session": "001", "trial": [0, 1], "choice": [0, 1], "date": "2024-03-07"}
        )
        first.to_csv(tmp_path / "P1_a.csv", index=False)
        first.assign(**second).to_csv(tmp_path / "P1_b.csv", index=False)

    write(date="2024-02-28")
    for keywords in ({}, {"trial": False}):
        with pytest.raises(InputError, match=r"P1_a.csv and P1_b.csv are both subject P1, session 001.*'date'"):
            read_trials(tmp_path, **keywords)
    assert read_trials(tmp_path, session="date").session.tolist() == [1, 1, 0, 0]
    assert read_trials(tmp_path, pattern="P1_{session}").session.tolist() == [0, 0, 1, 1]
    assert read_trials(tmp_path, pattern="P1_{run}", session="session").sequences().lengths.tolist() == [4]
    write(trial=[2, 3])
    assert read_trials(tmp_path).sequences().rows.tolist() == [0, 1, 2, 3]


@given(
    st.dates(date(2015, 1, 1), date(2030, 1, 1)),
    st.lists(st.integers(0, 400), min_size=2, max_size=6, unique=True),
    st.sampled_from(["%m%d%y", "%d%m%y", "%y%m%d", "%m%d%Y", "%d%m%Y", "%Y%m%d", "m1_%m%d%y", "m01_%m_%d_%y"]),
    st.booleans(),
)
def test_dates_in_digits_are_put_in_order_or_asked_about(start, days, form, as_numbers):
    labels = {(start + timedelta(day)).strftime(form): day for day in days}
    if as_numbers and form[0] == "%":
        labels = {int(text): day for text, day in labels.items()}
    trials = read_trials({"session": sorted(labels), "day_of_study": [labels[key] for key in sorted(labels)]})
    if trials.unknown_session_order is None:
        assert trials.numbers("day_of_study")[trials.sequences(carry_over=True).rows].tolist() == sorted(days)


@pytest.mark.parametrize(
    "sessions",
    [
        ["122823", "010424"],
        [122823, 10424],
        ["281223", "040124", "150124"],
        ["m1_122823", "m1_010424"],
        ["231228", "240104", "240129"],
        ["12282023", "01042024"],
        ["20231228", "20240104"],
        [45288, 45295],
        [100001, 100002],
    ],
)
def test_dates_in_digits_that_have_one_likely_order(sessions):
    trials = read_trials({"session": sessions[::-1]})
    assert trials.sequences(carry_over=True).rows.tolist() == list(range(len(sessions)))[::-1]


@pytest.mark.parametrize(
    ("name", "witness"),
    [
        ("Response.corr", {"Response.keys": ["f", "None", "j", "f"]}),
        ("Stim.ACC", {"Stim.RT": [300, 0, 410, 380]}),
        ("correct", {"response": ["f", None, "j", "f"]}),
    ],
)
def test_an_accuracy_column_does_not_hide_misses(name, witness):
    table = {name: [1, 0, 0, 1]} | witness
    assert read_trials(table, choice=name).choice.tolist() == [1, -1, 0, 1]
    assert read_trials(table, choice=name, missed=[]).choice.tolist() == [1, 0, 0, 1]


def test_to_withhold_a_response_may_be_correct():
    trials = read_trials({"key.corr": [1, 0, 1, 0], "key.keys": ["None", "None", "space", "space"]}, choice="key.corr")
    assert trials.choice.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("word", ["déjà", "é", "£0.10", "Größe", "“não” – 5 €"])
def test_western_windows_text_is_read(tmp_path, word):
    (tmp_path / "a.csv").write_bytes(("choice,subject\n" + f"0,{word}\n" * 50).encode("cp1252"))
    assert read_trials(tmp_path / "a.csv").subjects == (word,)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("マウス1", "cp932"), ("左", "cp932"), ("小鼠", "gbk"), ("мышь", "cp1251"), ("Jörg", "mac_roman")],
)
def test_other_encodings_are_asked_about(tmp_path, word, encoding):
    (tmp_path / "a.csv").write_bytes(("choice,subject\n" + f"0,{word}\n" * 50).encode(encoding))
    with pytest.raises(InputError, match=r"a.csv, line 2: .*encoding="):
        read_trials(tmp_path / "a.csv")
    assert read_trials(tmp_path / "a.csv", encoding=encoding).subjects == (word,)
    with pytest.raises(InputError, match="not 'japanese windows'"):
        read_trials(tmp_path / "a.csv", encoding="japanese windows")


def test_ibls_name_for_parquet(tmp_path):
    pd.DataFrame({"choice": CHOICE, "reward": REWARD}).to_parquet(tmp_path / "_ibl_trials.table.pqt")
    assert_is_the_sample(read_trials(tmp_path))


def assert_is_the_sample(trials):
    assert (trials.choice + 1).tolist() == CHOICE and trials.reward.tolist() == REWARD
    assert len(trials.sequences()) == 1


MATRIX = np.column_stack([np.ones(5), CHOICE, REWARD])
NAMES = np.array(["subject", "choice", "reward"], object)
CELLS = np.array([["s1", choice, reward] for choice, reward in zip(CHOICE, REWARD, strict=True)], object)
BY_POSITION = {"choice": 2, "reward": 3}


@pytest.mark.parametrize(
    ("variables", "keywords"),
    [
        ({"data": MATRIX, "columns": NAMES}, {}),
        ({"data": MATRIX, "columns": NAMES}, BY_POSITION),
        ({"data": MATRIX, "columns": NAMES, "other": np.eye(3)}, {"sheet": "data"}),
        ({"data": MATRIX.T, "columns": NAMES.astype(str), "onsets": np.arange(40)}, {}),
        ({"run": {"data": MATRIX, "labels": np.array(list("scr"), object)}}, {"choice": "c", "reward": "r"}),
        ({"data": CELLS}, BY_POSITION),
        ({"data": CELLS, "header": NAMES}, {}),
        ({"results": {"data": np.vstack([NAMES, CELLS])}}, {}),
    ],
)
def test_matlab_tables_in_matrices_and_cells(tmp_path, variables, keywords):
    scipy.io.savemat(tmp_path / "a.mat", variables)
    assert_is_the_sample(read_trials(tmp_path / "a.mat", **keywords))


def test_a_matrix_is_not_passed_over_for_a_short_vector(tmp_path):
    for variables in ({"data": MATRIX, "settings": [0.8, 0.2]}, {"data": CELLS}):
        scipy.io.savemat(tmp_path / "a.mat", variables)
        assert read_trials(tmp_path / "a.mat").table.shape == (5, 3)


def write_7_3(path, **variables):
    """Each variable is its MATLAB class and its values."""
    with h5py.File(path, "w", userblock_size=512) as file:

        def write(key, kind, values):
            file.create_dataset(key, data=np.atleast_2d(values).T).attrs["MATLAB_class"] = np.bytes_(kind)
            return file[key].ref

        for key, (kind, values) in variables.items():
            if kind == "cell":
                references = np.empty(values.shape, h5py.ref_dtype)
                for at, cell in np.ndenumerate(values):
                    content = ("char", np.uint16([*map(ord, cell)])) if isinstance(cell, str) else ("double", cell)
                    references[at] = write(f"#refs#/{key}{at}", *content)
                values = references
            write(key, kind, values)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def test_a_cell_table_in_matlab_7_3(tmp_path):
    write_7_3(tmp_path / "a.mat", data=("cell", np.vstack([NAMES, CELLS])))
    assert_is_the_sample(read_trials(tmp_path / "a.mat"))


HANDLE = np.uint32([0xDD000000, 2, 1, 1, 1, 1])


def write_with_object(path, name, kind, **vectors):
    """The older format, in which an object is an element of class 17 around its handle."""

    def element(code, content):
        return struct.pack("<II", code, len(content)) + content + bytes(-len(content) % 8)

    handle = element(6, struct.pack("<II", 13, 0)) + element(5, struct.pack("<ii", 6, 1))
    handle += element(1, b"") + element(6, HANDLE.tobytes())
    texts = b"".join(element(1, text.encode()) for text in (name, "MCOS", kind))
    scipy.io.savemat(path, vectors)
    with open(path, "ab") as file:
        file.write(element(14, element(6, struct.pack("<II", 17, 0)) + texts + element(14, handle)))


def write_with_object_7_3(path, name, kind, **vectors):
    write_7_3(path, **{name: (kind, HANDLE)}, **{key: ("double", values) for key, values in vectors.items()})


@pytest.mark.parametrize("write", [write_with_object, write_with_object_7_3])
def test_matlab_objects_are_never_read_as_numbers(tmp_path, write):
    path = tmp_path / "a.mat"
    for name, kind, vectors in (
        ("T", "table", {}),
        ("T", "table", {"settings": [0.8, 0.2]}),
        ("choice", "string", {"reward": REWARD}),
        ("subject", "string", {"choice": CHOICE}),
    ):
        write(path, name, kind, **vectors)
        with pytest.raises(InputError, match=f"{name} cannot be read.*writetable"):
            read_trials(path)
    write(path, "started", "datetime", choice=CHOICE, reward=REWARD)
    assert_is_the_sample(read_trials(path))
    assert "started cannot be read" in read_trials(path).describe()


def test_a_string_that_matlab_itself_saved():
    path = Path(scipy.io.matlab.__file__).parent / "tests/data/testmatlabstring_7_WIN64.mat"
    if not path.exists():
        pytest.skip("this SciPy has no such sample")
    with pytest.raises(InputError, match="cellstr"):
        read_trials(path)


@pytest.mark.parametrize(
    ("limit", "allowed", "words"),
    [("MAX_ROWS", 5, "rows"), ("MAX_COLUMNS", 3, "columns"), ("MAX_CELLS", 15, "cells")],
)
@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "jsonl", "mat", "npz"])
def test_each_limit_on_shape_holds_exactly_in_each_format(tmp_path, monkeypatch, kind, limit, allowed, words):
    table, path = pd.DataFrame(MATRIX, columns=NAMES), tmp_path / f"a.{kind}"
    {
        "csv": lambda: table.to_csv(path, index=False),
        "xlsx": lambda: table.to_excel(path, index=False),
        "parquet": lambda: table.to_parquet(path),
        "jsonl": lambda: table.to_json(path, orient="records", lines=True),
        "mat": lambda: scipy.io.savemat(path, table.to_dict("list")),
        "npz": lambda: np.savez(path, **table),
    }[kind]()
    monkeypatch.setattr(limits, limit, allowed)
    assert_is_the_sample(read_trials(path))
    monkeypatch.setattr(limits, limit, allowed - 1)
    with pytest.raises(InputError, match=f"{words} is past the limit"):
        read_trials(path)


def test_the_limits_on_arms_files_and_bytes(tmp_path, monkeypatch):
    assert read_trials({"choice": range(1, 101)}).choice.tolist() == list(range(100))
    for subject in "abc":
        (tmp_path / f"{subject}.csv").write_text("choice\n0\n1\n")
    for limit, allowed in (("MAX_FILES", 3), ("MAX_BYTES", (tmp_path / "a.csv").stat().st_size)):
        monkeypatch.setattr(limits, limit, allowed - 1)
        with pytest.raises(InputError, match="past the limit"):
            read_trials(tmp_path, pattern="{subject}")
        monkeypatch.setattr(limits, limit, allowed)
        assert len(read_trials(tmp_path, pattern="{subject}")) == 6
