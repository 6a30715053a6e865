"""Files as labs save them."""

import bz2
import csv
import gzip
import lzma
import zipfile
from datetime import UTC, datetime

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from trialwise.cli.inspect import command as inspect
from trialwise.data import limits, read_trials
from trialwise.data.writing import write_csv
from trialwise.errors import InputError

TEXT = "subject,trial,choice,reward,group\n007,1,left,0.5,Jörg\n007,2,,,Jörg\n007,3,right,1250.5,Jörg\n12,1,right,0,b\n"
TABLE = pd.DataFrame(list(csv.DictReader(TEXT.splitlines()))).assign(trial=[1, 2, 3, 1], reward=[0.5, None, 1250.5, 0])
SEMICOLONS = TEXT.replace(",", ";")
CHOICE, REWARD = np.array([1.0, 2, 2, 1]), np.array([0.0, 1, 0, 1])


@pytest.fixture
def write(tmp_path):
    def write(content, name="trials.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def assert_is_the_sample(trials):
    assert (trials.subjects, trials.arms) == (("007", "12"), ("left", "right"))
    assert trials.choice.tolist() == [0, -1, 1, 1]
    assert_array_equal(trials.reward, [0.5, np.nan, 1250.5, 0])
    assert trials.column("group").tolist() == ["Jörg", "Jörg", "Jörg", "b"]


SPELLINGS = {
    "plain.csv": TEXT,
    "windows.csv": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old_mac.csv": TEXT.replace("\n", "\r"),
    "marked.csv": TEXT.encode("utf-8-sig"),
    "unicode.txt": TEXT.replace(",", "\t").encode("utf-16"),
    "decomposed.csv": TEXT.replace("ö", "o\u0308", 1),
    "decimal_comma.csv": SEMICOLONS.replace(".", ","),
    "thousands_points.csv": SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
    "thousands_commas.csv": TEXT.replace("1250.5", '"1,250.5"'),
    "spaced.csv": TEXT.replace(",", ", ").replace("left", '"left"'),
    "aligned.txt": TEXT.replace(",,,", ",NA,NA,").replace(",", "   "),
    "titled.csv": "Reversal task\nExported,2024-01-09\nSubject,all\n\n" + TEXT,
    "gaps.csv": TEXT.replace("\n12", "\n\n,,,,\n  \n12") + ",,,,\n\n",
    "joined.csv": TEXT.replace("\n12", "\nsubject,trial,choice,reward,group\n12"),
    "trailing.csv": TEXT.replace("\n", ",\n").replace(",\n", "\n", 1),
    "row_names.csv": "".join(f"{at}," * bool(at) + line for at, line in enumerate(TEXT.splitlines(keepends=True))),
    "packed.CSV.GZ": gzip.compress(TEXT.encode()),
    "packed.tsv.bz2": bz2.compress(TEXT.replace(",", "\t").encode()),
    "packed.csv.xz": lzma.compress(TEXT.encode()),
    "packed.csv.zst": pa.compress(TEXT.encode(), "zstd", asbytes=True),
    "lines.jsonl": TABLE.to_json(orient="records", lines=True),
    "list.json": TABLE.to_json(orient="records", indent=1),
    "table.parquet": TABLE.to_parquet(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_trials(write, name):
    assert_is_the_sample(read_trials(write(SPELLINGS[name], name)))


def test_a_zip_of_one_table(tmp_path):
    TABLE.to_csv(tmp_path / "a.csv.zip", index=False)
    assert_is_the_sample(read_trials(tmp_path / "a.csv.zip"))


def test_odd_words_in_utf8_stay_as_they_are(write):
    trials = read_trials(write("subject,choice\n" + "Dië Bôbô-Leçdüvü,1\n" * 12))
    assert trials.subjects == ("Dië Bôbô-Leçdüvü",)


def test_a_long_file_agrees_with_pandas(tmp_path):
    random, rows = np.random.default_rng(0), 200_000
    table = pd.DataFrame(
        {"subject": np.arange(rows) // 700, "choice": random.integers(1, 3, rows), "rt": random.random(rows)}
    )
    table = table.assign(cue=random.choice(["a", "bb", "c"], rows), reward=random.integers(0, 2, rows).astype(float))
    table.loc[rows - 5, ["rt", "reward"]] = np.nan
    table.to_csv(tmp_path / "long.csv", index=False, float_format="%.17g")
    pd.testing.assert_frame_equal(read_trials(tmp_path / "long.csv").table, table)


def test_empty_rows_are_time_steps_unless_a_key_counts_time(write):
    assert_array_equal(read_trials(write("y\n1.5\n\n3\n\n\n")).numbers("y"), [1.5, np.nan, 3])
    assert_array_equal(read_trials(write("x,y\n4,1\n,\n\n  \n3,2\n")).numbers("y"), [1, np.nan, 2])
    yearly = read_trials(write("year,y\n1,5\n2,\n,\n3,5\n4,6\n5,7\n"))
    assert_array_equal(yearly.numbers("y"), [5, np.nan, 5, 6, 7])


def test_numbers_that_can_be_read_two_ways_are_not_guessed(write):
    path = write("choice;reward\n0;1,250\n1;2,500\n")
    with pytest.raises(InputError, match="line 2, column 'reward': '1,250' can be read in two ways"):
        read_trials(path)
    assert [read_trials(path, decimal=mark).reward[0] for mark in ",."] == [1.25, 1250]
    assert read_trials(write("choice;reward\n0;1,250\n1;963\n")).reward.tolist() == [1250, 963]
    with pytest.raises(InputError, match="points may mark decimals or thousands"):
        read_trials(write("choice;reward\n0;1.250\n1;963\n"))
    assert read_trials(write("choice;reward;rt\n0;1,250;0,5\n1;2,500;1\n")).reward[0] == 1.25
    assert read_trials(write("choice,p_left,p_right\nleft,90%,12.5 %\n")).schedule().tolist() == [[0.9, 0.125]]


@pytest.mark.parametrize("text", ["1,0,1\n1,1,0\n", "m1,left,1\nm1,right,0\n", "1 0 1\n1 1 0\n"])
def test_columns_without_names_count_from_one(write, text):
    trials = read_trials(write(text, "bare.txt"), subject=1, choice=2, reward=3)
    assert (trials.choice.tolist(), trials.reward.tolist()) == ([0, 1], [1, 0])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "\n\n", "no trials"),
        ("a.csv", "choice,reward\n", "no trials"),
        ("a.csv", "choice,reward\n,\n", "no trials"),
        ("a.csv", 'Title\n\nchoice,reward,note\n0,1,"two\nlines"\n\n1,0\n1,x,\n', "a.csv, line 8, column 'reward'"),
        ("a.csv", "choice,reward\n0,1\n1,0,5\n0,1\n", "line 3: 3 cells"),
        ("a.csv", 'choice,reward,note\n0,1,"oops\n1,0,\n1,1,\n', "line 2: a quote"),
        ("a.csv", "choice,reward,choice\n0,1,1\n", "could each be the choice"),
        ("a.csv", "choice,reward\na,1\nb,1\nTotal,2\n", "line 4.*totals"),
        ("a.csv", "choice,rt\n,(ms)\na,300\nb,400\n", "line 2.*units"),
        ("a.csv.gz", gzip.compress(TEXT.encode())[:-12], "damaged"),
        ("a.csv", TABLE.to_parquet(), "no text"),
        ("a.xlsx", TEXT, "damaged or misnamed"),
        ("a.mat", TEXT, "damaged or misnamed"),
        ("a.pkl", "x", "would run code"),
        ("a.jsonl", '{"choice": 1}\n\n{"choice":\n', "line 3"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_a_bad_file_gets_one_line(write, name, content, message):
    with pytest.raises(InputError, match=message) as caught:
        read_trials(write(content, name))
    assert "\n" not in str(caught.value)


def test_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["water restricted"]}).to_excel(book, sheet_name="Read me", index=False)
        TABLE.to_excel(book, sheet_name="Day 1", index=False, startrow=2, startcol=1)
    trials = read_trials(path)
    assert_is_the_sample(trials)
    assert trials.where(0) == "book.xlsx, sheet Day 1, row 4"
    with pd.ExcelWriter(path, mode="a") as book:
        TABLE[:1].to_excel(book, sheet_name="Day 2", index=False)
    with pytest.raises(InputError, match="Day 1, Day 2 could each"):
        read_trials(path)
    assert len(read_trials(path, sheet="day 2")) == 1


def struct_array(*elements):
    return np.array([tuple(each.values()) for each in elements], dtype=[(key, object) for key in elements[0]])


def cells(*items):
    return np.fromiter(items, object)


@pytest.mark.parametrize(
    ("variables", "keywords", "sessions"),
    [
        ({"choice": CHOICE, "reward": REWARD[:, None], "licks": np.arange(9), "mouse": "m1"}, {}, 1),
        ({"data": {"c": CHOICE, "r": REWARD, "settings": {"reward": 3.0}}}, {"choice": "c", "reward": "r"}, 1),
        ({"choice": cells("left", "right", "right", "left"), "reward": REWARD}, {}, 1),
        ({"M": np.column_stack([REWARD, CHOICE])}, {"choice": 2, "reward": 1}, 1),
        ({"M": np.column_stack([REWARD, CHOICE]), "N": np.eye(3)}, {"choice": 2, "reward": 1, "sheet": "M"}, 1),
        ({"t": struct_array(*({"choice": c, "reward": r} for c, r in zip(CHOICE, REWARD, strict=True)))}, {}, 1),
        (
            {
                "t": struct_array(
                    *({"choice": c, "reward": r, "licks": np.arange(3)} for c, r in zip(CHOICE, REWARD, strict=True))
                )
            },
            {},
            1,
        ),
        (
            {"s": struct_array(*({"who": "a", "choice": CHOICE[at], "reward": REWARD[at]} for at in (slice(3), 3)))},
            {"subject": "who"},
            2,
        ),
        ({"choice": cells(CHOICE[:2], CHOICE[2:]), "reward": cells(REWARD[:2], REWARD[2:]), "version": 2}, {}, 2),
    ],
)
def test_matlab(tmp_path, variables, keywords, sessions):
    scipy.io.savemat(tmp_path / "a.mat", variables, do_compression=True)
    trials = read_trials(tmp_path / "a.mat", **keywords)
    assert (trials.choice.tolist(), trials.reward.tolist()) == ([0, 1, 1, 0], REWARD.tolist())
    assert len(trials.sequences()) == sessions


def test_matlab_7_3(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        struct = file.create_group("data")
        struct.attrs["MATLAB_class"] = np.bytes_("struct")
        for name, values in (("choice", CHOICE), ("reward", REWARD)):
            struct.create_dataset(name, data=values[None]).attrs["MATLAB_class"] = np.bytes_("double")
    with open(tmp_path / "a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    trials = read_trials(tmp_path / "a.mat")
    assert (trials.choice.tolist(), trials.reward.tolist()) == ([0, 1, 1, 0], REWARD.tolist())


def test_numpy(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, choice=np.array([b"left", b"right"]), reward=[True, False], settings={"pickled": 1})
    assert read_trials(path).arms == ("left", "right")
    np.savez(path, choice=np.array(["left", None]), reward=[1, 0])
    with pytest.raises(InputError, match="choice cannot be read without pickle"):
        read_trials(path)
    np.savez(path, choice=CHOICE, reward=REWARD[:3])
    with pytest.raises(InputError, match="reward has 3 entries, but there are 4 trials"):
        read_trials(path)


def test_nwb(tmp_path):
    pynwb = pytest.importorskip("pynwb", reason="needs the nwb extra")
    for day in (10, 9):
        recording = pynwb.NWBFile(
            "task", "id", datetime(2024, 1, day, tzinfo=UTC), subject=pynwb.file.Subject(subject_id="007")
        )
        recording.add_trial_column("choice", "side")
        recording.add_trial_column("reward", "water")
        for start, choice in enumerate(["left", "none", "right"]):
            recording.add_trial(float(start), start + 0.5, choice=choice, reward=day == 9)
        with pynwb.NWBHDF5IO(tmp_path / f"{'ab'[day == 9]}.nwb", "w") as file:
            file.write(recording)
    trials = read_trials(tmp_path)
    assert (trials.subjects, trials.choice.tolist()) == (("007",), [0, -1, 1] * 2)
    assert_array_equal(trials.reward[trials.sequences(carry_over=True).rows], [1, np.nan, 1, 0, np.nan, 0])


def test_a_folder_with_a_pattern_and_covariates(write, tmp_path):
    for name, reward in (("007_day10", 3), ("007_day2", 2), ("12_day1", 1)):
        write(f"trial,{'choice' if reward > 1 else 'Choice'},reward\n1,left,{reward}\n2,right,0\n", f"{name}.csv")
    write("Mouse,drug,age\n12,saline,3\n007,none,4\n99,saline,5\n", "animals.csv")
    write("to do", "notes.txt")
    trials = read_trials(tmp_path, pattern="{subject}_day{session}", covariates=tmp_path / "animals.csv")
    assert trials.subjects == ("007", "12")
    assert [trials.reward[rows].tolist() for rows in trials.sequences(carry_over=True)] == [[2, 0, 3, 0], [1, 0]]
    assert trials.column("drug").tolist() == ["none"] * 4 + ["saline"] * 2
    assert trials.where(3) == "007_day10.csv, line 3" and "notes.txt" in trials.describe()
    with pytest.raises(InputError, match="whose each file is"):
        read_trials(tmp_path / "*_day*.csv")
    for table, message in (
        ({"subject": [7, 12]}, "no row for subject '007'"),
        ({"subject": ["12", "12"]}, "second row"),
    ):
        with pytest.raises(InputError, match=message):
            read_trials(tmp_path, pattern="{subject}_day{session}.csv", covariates=pd.DataFrame(table))


def test_covariates_in_the_home_folder_are_not_taken_for_trials(write, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    write("choice,reward\nleft,1\nright,0\n", "m1.csv")
    write("subject,drug\nm1,saline\n", "animals.csv")
    trials = read_trials("~", pattern="{subject}", covariates="~/animals.csv")
    assert trials.column("drug").tolist() == ["saline"] * 2


def test_each_file_of_a_subject_is_a_session(write, tmp_path):
    paths = [write("choice,reward\n0,1\n1,0\n", name) for name in ("m1/a.csv", "m1/b.csv", "m2/a.csv")]
    trials = read_trials(tmp_path, pattern="{subject}/*")
    assert (trials.subjects, trials.session.tolist()) == (("m1", "m2"), [0, 0, 1, 1, 2, 2])
    write("side,reward\n0,1\n", "m1/b.csv")
    with pytest.raises(InputError, match=r"m1/b.csv has no column 'choice'"):
        read_trials(paths, pattern="{subject}/{session}")


def test_input_past_a_limit_is_refused(write, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 100_000)
    zeros = np.zeros(200_000)
    np.savez_compressed(tmp_path / "a.npz", choice=zeros)
    scipy.io.savemat(tmp_path / "a.mat", {"data": {"choice": zeros}}, do_compression=True)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("sheet.xml", zeros.tobytes())
    write(gzip.compress(b"y\n" + b"0\n" * 500_000), "a.csv.gz")
    for name in ("a.npz", "a.mat", "a.xlsx", "a.csv.gz"):
        with pytest.raises(InputError, match="expands past the limit"):
            read_trials(tmp_path / name)
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    for source in (write(TEXT), TABLE, write(TABLE.to_parquet(), "a.parquet")):
        with pytest.raises(InputError, match="4 rows is past the limit of 3"):
            read_trials(source)


def test_inspect(write):
    path = write("who;side;a;b;choice\nm1;1;5;0;x\nm1;0;5;0;x\nm1;2;5;7;x\n")
    arguments = [
        "--column",
        "subject=who",
        "--column",
        "choice=side",
        "--column",
        "reward:1=a",
        "--column",
        "reward:2=b",
    ]
    for extra, arms in ((["--missed", "0"], "1 (1), 2 (1)"), (["--arms", "2=left,1=right"], "left (1), right (1)")):
        output = CliRunner().invoke(inspect, [str(path), *arguments, *extra], catch_exceptions=False).output
        assert f"{arms}; 1 missed" in output and "5 (1), 7 (1)" in output
    assert "Did you mean 'choice'" in str(CliRunner().invoke(inspect, [str(path), "--column", "chose=side"]).exception)


def written(frame, path):
    write_csv(frame, path)
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_written_text_cannot_run_in_a_spreadsheet(tmp_path):
    frame = pd.DataFrame(
        {"=head": ["=1+1", "-1", "@x", None], "n": [-1.5, np.nan, 2, 3], "c": pd.Categorical(["+a,b"] * 4)}
    )
    assert written(frame, tmp_path / "out.csv") == [
        ["'=head", "n", "c"],
        ["'=1+1", "-1.5", "'+a,b"],
        ["-1", "", "'+a,b"],
        ["'@x", "2", "'+a,b"],
        ["", "3", "'+a,b"],
    ]


@given(st.lists(st.tuples(st.text('ab,"\n é', min_size=1), st.floats(allow_nan=False)), min_size=1))
def test_written_values_come_back_exactly(tmp_path_factory, rows):
    back = written(pd.DataFrame(rows), tmp_path_factory.mktemp("written") / "out.csv")
    assert [(text, float(value)) for text, value in back[1:]] == rows
