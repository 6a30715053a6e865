"""Roles, order, arms and rewards, from DataFrames."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from trialwise.data import Trials, read_trials
from trialwise.errors import InputError

NAN = np.nan


def read(keywords=None, **columns):
    return read_trials(pd.DataFrame(columns), **(keywords or {}))


def runs(trials, carry_over=False):
    return [rows.tolist() for rows in trials.sequences(carry_over)]


@st.composite
def cohorts(draw):
    """Ragged sessions with interleaved contexts, in time order."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = [
        (subject, session, random.choice(["x", "y"]), trial, random.choice(["left", "right"]), 10 * random.integers(3))
        for subject in ["m2", "m10", "m11"][: draw(st.integers(1, 3))]
        for session in [1, 2, 10][: random.integers(1, 4)]
        for trial in range(1, random.integers(8, 14))
    ]
    return pd.DataFrame(rows, columns=["subject", "session", "context", "trial", "choice", "reward"]), random


def lived(trials, carry_over):
    """What an agent goes through, which is all that a likelihood can depend on."""
    sequences = trials.sequences(carry_over).where(trials.choice >= 0)
    return [list(zip(trials.choice[rows], trials.reward[rows], strict=True)) for rows in sequences]


@given(cohorts(), st.booleans())
def test_order_labels_and_added_misses_change_nothing(cohort, carry_over):
    table, random = cohort
    keys = ["subject", "context"] if carry_over else ["subject", "session", "context"]
    groups = table.assign(subject=table.subject.str[1:].astype(int)).groupby(keys)
    expected = [list(zip(group.choice == "right", group.reward, strict=True)) for _, group in groups]
    misses = table.sample(5, random_state=random).assign(choice="no response", trial=lambda rows: rows.trial + 0.5)
    for labels in (["left", "right"], ["L", "R"], [0, 1], [1, 2], [-1, 1], ["a", "b"], [False, True]):
        relabelled = table.assign(choice=table.choice.map(dict(zip(["left", "right"], labels, strict=True))))
        mixed = pd.concat([relabelled.astype({"choice": object}), misses]).sample(frac=1, random_state=random)
        assert lived(read_trials(mixed.astype({"session": str})), carry_over) == expected


@given(cohorts())
def test_saving_and_selecting_keep_everything(tmp_path_factory, cohort):
    table, random = cohort
    table = table.assign(
        dose=pd.Categorical(table.trial % 2, [1, 0]), age=pd.cut(table.trial, 2), forced=table.trial == 1
    )
    table.loc[2, "choice"] = None
    trials = read_trials(table.sample(frac=1, random_state=random))
    path = tmp_path_factory.mktemp("saved") / "trials.parquet"
    trials.save(path)
    loaded = Trials.load(path)
    pd.testing.assert_frame_equal(loaded.table, trials.table)
    assert (loaded.fingerprint(), loaded.describe()) == (trials.fingerprint(), trials.describe())
    assert (runs(loaded, True), loaded.where(3)) == (runs(trials, True), trials.where(3))

    last = trials.subjects[-1]
    alone = trials.select(trials.table.subject.to_numpy() == last)
    assert alone.subjects == (last,) and alone.session.min() == alone.subject.max() == 0
    assert lived(alone, False) == lived(read_trials(table[table.subject == last]), False)


def test_a_damaged_saved_table_is_refused(tmp_path):
    read(choice=[0, 1]).save(tmp_path / "trials.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "trials.parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        Trials.load(tmp_path / "cut.parquet")


def test_the_fingerprint_follows_the_data_and_not_the_covariates():
    prints = [
        read(**{"choice": [0, 1], "reward": [1, 0]} | change).fingerprint()
        for change in (
            {},
            {"rt": [3, 4]},
            {"choice": [1, 0]},
            {"reward": [1, NAN]},
            {"forced": [1, 0]},
            {"trial": [2, 1]},
        )
    ]
    assert prints[0] == prints[1] and len(set(prints)) == 5


def test_usual_names_in_any_case():
    trials = read(
        **{"subjID": [1, 1], "Trial Nr": [2, 1], "RESPONSE": ["R", "l"], "Reward (ul)": ["yes", "No"], "id": [7, 7]}
    )
    assert trials.roles == {"subject": "subjID", "trial": "Trial Nr", "choice": "RESPONSE", "reward": "Reward (ul)"}
    assert (trials.arms, trials.choice.tolist(), trials.reward.tolist()) == (("l", "R"), [1, 0], [1, 0])
    assert read(id=[1, 2, 3], response=[0.3, 0.4, 1.2]).roles == {}


@pytest.mark.parametrize(
    ("choices", "keywords", "arms", "expected"),
    [
        (["Left", "R", "left", " right ", "left."], {}, ("left", "right"), [0, 1, 0, 1, 0]),
        (["a", "", "NA", "None", "miss", "No Response", None, "b"], {}, ("a", "b"), [0, *[-1] * 6, 1]),
        ([10, 2, 9, 8, 11], {"missed": []}, ("2", "8", "9", "10", "11"), [3, 0, 2, 1, 4]),
        ([1.0, NAN, 2.0], {}, ("1", "2"), [0, -1, 1]),
        ([1, 0, 2], {"missed": 0}, ("1", "2"), [0, -1, 1]),
        ([1, 0, 2], {"arms": [1, 2]}, ("1", "2"), [0, -1, 1]),
        ([1, 0, 2], {"arms": [0, 1, 2]}, ("0", "1", "2"), [1, 0, 2]),
        ([1, 0], {"arms": {1: "left", 0: "right"}}, ("left", "right"), [0, 1]),
        (["right", "right"], {}, ("left", "right"), [1, 1]),
        (["go", "none"], {"arms": ["go", "none"]}, ("go", "none"), [0, 1]),
        (pd.Categorical(["b"], ["a", "b", "c"]), {}, ("a", "b", "c"), [1]),
    ],
)
def test_arms_and_misses(choices, keywords, arms, expected):
    trials = read(keywords, choice=choices)
    assert (trials.arms, trials.choice.tolist()) == (arms, expected)


@pytest.mark.parametrize(
    ("choices", "code"),
    [
        ([1, 0, 2], 0),
        ([0, 1, -1], -1),
        ([1, 2, 99], 99),
        ([1, 99], 99),
        ([1, 2, 3, 4, 0], 0),
        (["left", "right", "x"], "'x'"),
    ],
)
def test_a_possible_miss_code_is_asked_about(choices, code):
    with pytest.raises(InputError, match=f"missed={code} .*arms="):
        read(choice=choices)


def test_the_schedule_names_the_arms():
    trials = read(choice=[0, 2], p_0=[0.1, 0.1], P_1=[0.2, 0.2], p_2=[0.3, 0.4], p_value=[5, 5])
    assert trials.arms == ("0", "1", "2")
    assert_array_equal(trials.schedule(), [[0.1, 0.2, 0.3], [0.1, 0.2, 0.4]])
    assert_array_equal(read(choice=[-1, 1], p_right=[0.2] * 2, p_left=[0.7] * 2).schedule()[0], [0.7, 0.2])
    assert read(choice=[0, 1]).schedule() is None
    with pytest.raises(InputError, match=r"row 1, column 'p_left': '80.0' is no probability"):
        read(choice=["left", "right"], p_left=[0.2, 80], p_right=[0.2, 0.2]).schedule()


@pytest.mark.parametrize(
    ("keywords", "columns", "expected"),
    [
        ({}, {"reward": ["TRUE", "false", "junk", ""]}, [1, 0, NAN, NAN]),
        ({"rewarded": [1, 2]}, {"reward": [1, 2, 1, 0]}, [1, 1, NAN, 0]),
        ({"rewarded": "win"}, {"outcome": ["Win", "loss", "", "NA"]}, [1, 0, NAN, NAN]),
        ({"reward": {1: "a", 2: "b"}}, {"a": [5, 6, 7, 8], "b": [1, 2, 3, 4]}, [5, 2, NAN, 8]),
        ({}, {"reward_1": [5, 6, 7, 8], "reward_2": [1, 2, 3, 4]}, [5, 2, NAN, 8]),
        ({"reward": {1: "reward", 2: "reward"}}, {"reward": [1, 2, 0, 0]}, [1, 2, NAN, 0]),
        ({}, {"gain": [100, 50, 0, 100], "loss": [0, -250, 0, 25]}, [100, -200, NAN, 75]),
    ],
)
def test_rewards(keywords, columns, expected):
    trials = read(keywords, choice=[1, 2, None, 1], **columns)
    assert_array_equal(trials.reward, expected)
    assert_array_equal(trials.numbers("reward"), expected)


def test_forced_and_free():
    assert read(choice=[0, 1, 0], forced=["yes", "", "0"]).forced.tolist() == [True, False, False]
    assert read({"free": "kind"}, choice=[0, 1, 0], kind=[1, 0, 1]).forced.tolist() == [False, True, False]
    assert read({"forced": "kind"}, choice=[0, 1], kind=["Free", "Forced"]).forced.tolist() == [False, True]


def test_a_block_is_the_session_only_where_trials_restart():
    assert runs(read(block=[1, 1, 2, 2], trial=[1, 2, 1, 2])) == [[0, 1], [2, 3]]
    assert runs(read(block=[1, 1, 2, 2], trial=[1, 2, 3, 4])) == [[0, 1, 2, 3]]
    assert runs(read(block=[1, 1, 2, 2])) == [[0, 1, 2, 3]]
    within = read(session=[1] * 4, block=[2, 2, 1, 1], trial=[1, 2, 1, 2])
    assert runs(within) == [[2, 3, 0, 1]] and list(within.keys()) == ["session", "block", "trial"]
    with pytest.raises(InputError, match="duplicate"):  # One mistyped number is no restart.
        read(block=np.repeat([1, 2, 3], 3), trial=[1, 2, 3, 4, 5, 6, 1, 8, 9])


@pytest.mark.parametrize(
    "sessions",
    [
        ["2", "9", "10"],
        ["day2", "day9", "day10"],
        ["2023-12-30", "2024-01-02", "2024-01-10"],
        ["30/12/2023", "02/01/2024", "10/01/2024"],
        ["12/30/2023", "1/2/2024", "1/10/2024"],
        ["30.12.2023", "01.02.2024", "02.01.2025"],
        ["30 Dec 2023", "2 Feb 2024", "1 Apr 2024"],
        pd.to_datetime(["2023-12-30", "2024-01-02", "2024-01-10"]),
        pd.Categorical(["pre", "drug", "post"], ["pre", "drug", "post"], ordered=True),
    ],
)
def test_sessions_sort_by_time(sessions):
    table = pd.DataFrame({"session": sessions}).iloc[[2, 0, 1]]
    assert runs(read_trials(table), carry_over=True) == [[1, 2, 0]]


def test_sessions_without_an_order_of_their_own_follow_the_rows():
    assert runs(read(session=["pre", "pre", "post"]), carry_over=True) == [[0, 1, 2]]
    assert runs(read(session=["02/01/2024", "01/02/2024"]), carry_over=True) == [[0, 1]]
    shuffled = read(session=["02/01/2024", "01/02/2024", "02/01/2024"], trial=[2, 1, 1])
    assert sorted(runs(shuffled)) == [[1], [2, 0]]
    with pytest.raises(InputError, match="day or the month"):
        shuffled.sequences(carry_over=True)


def test_keys():
    trials = read(Mouse=["007", "7", "007"], choice=[0, 1, 1])
    assert trials.keys().to_dict("list") == {"Mouse": ["007", "7", "007"], "trial": [1, 1, 2]}
    indexed = pd.DataFrame({"subject": [1, 1], "trial": [2, 1], "choice": [0, 1]}).set_index(["subject", "trial"])
    assert runs(read_trials(indexed)) == [[1, 0]]


def test_rows_with_neither_number_nor_choice_are_misses():
    trials = read(trial=[NAN, 0, 1, NAN], choice=[None, "left", "right", None])
    assert [rows.tolist() for rows in trials.sequences().where(trials.choice >= 0)] == [[1, 2]]


def test_the_users_frame_and_the_trials_are_independent():
    table = pd.DataFrame({"choice": ["left", "miss", "right"], "reward": [1.0, 1.0, 0.0], 3: [1.0, 2.0, 3.0]})
    before = table.copy()
    trials = read_trials(table)
    pd.testing.assert_frame_equal(table, before)
    table.iloc[0, 1:] = 9.0
    assert (trials.reward[0], trials.numbers("3")[0]) == (1, 1)
    assert read_trials(trials) is trials


@pytest.mark.parametrize(
    ("keywords", "columns", "message"),
    [
        ({}, {"choice": []}, "has no trials"),
        ({"subject": "Mose"}, {"Mouse": [1]}, "unknown column 'Mose'. Did you mean 'Mouse'"),
        ({}, {"choice": [0], "Response": [1]}, "'choice' and 'Response' could each be the choice"),
        ({}, {"choice": [0, 1], "reward": [1, "lots"]}, "row 1, column 'reward': 'lots' is no number"),
        ({}, {"choice": [0, 1], "reward": [1, np.inf]}, "row 1, column 'reward': 'inf'"),
        ({}, {"choice": [1, 2, 1], "reward": [1, 2, 0]}, r"rewarded=\[1, 2\]"),
        ({}, {"choice": ["l", "r", "l"], "reward": [-1, 1, 0]}, r"rewarded=\[-1, 1\]"),
        ({}, {"choice": [1, 2, 3], "reward": [1, 0, NAN]}, "3 may be an arm.*always empty"),
        ({"rewarded": 5}, {"choice": [1, 2], "reward": [1, 0]}, "never holds 5"),
        ({"arms": ["left", "rihgt"]}, {"choice": ["left", "right"]}, "'right' is none of the arms"),
        ({}, {"choice": ["square"]}, "only the choice square"),
        ({}, {"choice": range(1, 102)}, "limit of 100 arms"),
        ({}, {"choice": [0, 1], "forced": [0, 2]}, "row 1, column 'forced'"),
        ({}, {"subject": ["a", None]}, "row 1, column 'subject': an empty cell"),
        ({}, {"trial": [1, "two"]}, "'two' is no trial number"),
        (
            {},
            {"subject": ["a"] * 3, "trial": [1, 2, 1]},
            "row 2: duplicate of the table, row 0; both are subject a, trial 1",
        ),
    ],
)
def test_bad_input_gets_one_line(keywords, columns, message):
    with pytest.raises(InputError, match=message) as caught:
        read(keywords, **columns)
    assert "\n" not in str(caught.value)


def test_a_missing_role_says_how_to_name_it():
    with pytest.raises(InputError, match=r"recu needs a reward column.*--column reward=COLUMN"):
        read(choice=[0, 1], juice=[1, 0]).require("choice", "reward", by="recu")


def test_the_description_tells_what_is_odd():
    text = read(
        mouse=["a"] * 5 + ["A"] * 5,
        choice=["left"] * 6 + ["right"] * 3 + ["miss"],
        reward=[0, 1] * 5,
        rt=[*range(9), "slow"],
    ).describe()
    for fact in ("10 trials, 2 subjects", "left (6), right (3); 1 missed", "0 (5), 1 (4)", "Subject a never switched"):
        assert fact in text
    assert "A and a are spelled almost alike" in text and "row 9, column 'rt': 'slow'" in text


def test_a_sparse_column_reads_as_a_dense_one():
    table = pd.DataFrame({"choice": ["left", "right", "left"], "reward": pd.arrays.SparseArray([0.0, 1.0, 0.0])})
    assert_array_equal(read_trials(table).reward, [0, 1, 0])
