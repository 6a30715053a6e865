"""Logs with several rows a trial, laid out as each platform writes them."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import trialwise as tw
from trialwise.cli.inspect import command as inspect
from trialwise.data import read_trials
from trialwise.errors import InputError

SIDES, REWARDS = ["left", "right", "right", "left", "right"], [1, 0, 1, 1, 0]
PLAYED = list(zip(SIDES, REWARDS, strict=True))


def played(trials):
    return [(trials.arms[arm].lower(), reward) for arm, reward in zip(trials.choice, trials.reward, strict=True)]


def saved(tmp_path, rows, name="log.csv", **keywords):
    pd.DataFrame(rows).to_csv(tmp_path / name, index=False, **keywords)
    return tmp_path / name


def jspsych():
    rows = [{"task": "welcome", "stimulus": '<p class="big">Hello,\nand welcome</p>', "response": " "}]
    for phase, trials in (("practice", [("left", 0)]), ("main", PLAYED), ("transfer", [("left", 1)])):
        for side, reward in trials:
            rows.append({"task": "fixation", "stimulus": "+"})
            rows.append({"task": "choice", "phase": phase, "response": side, "rt": 512})
            rows.append({"task": "feedback", "outcome": reward})
    rows.append({"task": "survey", "response": '{"age":"31","comment":"fun, thanks"}'})
    return [row | {"trial_index": index, "PROLIFIC_PID": "5f3a"} for index, row in enumerate(rows)]


def test_jspsych(tmp_path):
    (tmp_path / "log.json").write_text(json.dumps(jspsych()))
    keep = {"task": "choice", "phase": "main"}
    for source in (saved(tmp_path, jspsych(), quoting=1), tmp_path / "log.json", pd.DataFrame(jspsych())):
        trials = read_trials(source, keep=keep, later={"reward": {"task": "feedback"}})
        assert (played(trials), trials.subjects) == (PLAYED, ("5f3a",))
        assert "Kept 5 of 23 rows" in trials.describe() and "fixation (7)" in trials.describe()
        with pytest.raises(InputError, match="second value after one trial"):
            read_trials(source, keep=keep, later="outcome")
        everything = read_trials(source, keep={"task": "choice"}, later="outcome")
        assert played(everything)[1:-1] == PLAYED and "mark 1 row as practice" in everything.describe()


def test_choices_without_rewards_are_refused_with_the_way_in():
    rows = [row for row in jspsych() if row["task"] in ("choice", "feedback")]
    with pytest.raises(InputError, match=r"None of the 7 choices .*--keep task=choice.*--later outcome"):
        read_trials(pd.DataFrame(rows)).require_rewards(by="q-learning")
    read_trials({"choice": [0, 1], "reward": [None, 0]}).require_rewards(by="q-learning")


def test_the_key_that_ends_the_feedback_is_no_arm():
    with pytest.raises(InputError, match=r"always empty.*keep="):
        read_trials({"response": ["f", "enter", "j", "enter"], "reward": [None, 1, None, 0]})


def test_psychopy(tmp_path):
    rows = [{"start.keys": "space"}, {"practice.thisN": 0, "resp": "left", "reward": 0}, {}]
    rows += [{"trials.thisN": count, "resp": side, "reward": reward} for count, (side, reward) in enumerate(PLAYED)]
    path = saved(tmp_path, rows, encoding="utf-8-sig")
    with pytest.raises(InputError, match=r"line 3.*keep='trials\.thisN' \(--keep trials\.thisN\)"):
        read_trials(path)
    trials = read_trials(path, keep="trials.thisN")
    assert played(trials) == PLAYED and trials.where(0) == "log.csv, line 5"
    assert pd.read_csv(path).loc[trials.keys().index, "resp"].tolist() == SIDES


def test_gorilla(tmp_path):
    for person in (101, 102):
        rows = [{"Trial Number": "BEGIN TASK"}]
        for count, (side, reward) in enumerate(PLAYED, 1):
            rows.append({"Trial Number": count, "Zone Type": "fixation", "Correct": 0})
            rows.append({"Trial Number": count, "Zone Type": "response_keyboard", "Response": side, "Correct": reward})
        ids = {"Participant Public ID": "BLIND", "Participant Private ID": person}
        path = saved(tmp_path, [{"Event Index": at} | ids | row for at, row in enumerate(rows)], f"{person}.csv")
        path.write_text(path.read_text() + "END OF FILE\n")
    with pytest.raises(InputError, match="--keep"):
        read_trials(path)
    trials = read_trials(tmp_path, keep={"Zone Type": "response_keyboard"}, reward="Correct")
    assert (played(trials), trials.subjects, len(trials.sequences())) == (PLAYED * 2, ("101", "102"), 2)


def test_e_prime(tmp_path):
    lines = ["C:\\study\\merged.emrg", "Subject\tSession\tTrial\tProcedure[Trial]\tStim.RESP\tReward"]
    lines += ["7\t1\t1\tPracProc\tleft\t0", "7\t1\t2\tRestProc\t\t"]
    lines += [f"7\t1\t{count}\tTrialProc\t{side}\t{reward}" for count, (side, reward) in enumerate(PLAYED, 1)]
    (tmp_path / "export.txt").write_text("\n".join(lines), "utf-16")
    trials = read_trials(tmp_path / "export.txt", choice="Stim.RESP", keep={"Procedure[Trial]": "TrialProc"})
    assert played(trials) == PLAYED


def test_a_feeder_from_the_command_line(tmp_path):
    events = "Pellet Left LeftWithPellet Pellet Right RightinTimeout Right Pellet Left Pellet Pellet Right"
    path = saved(tmp_path, {"Event": [*events.split(), "LeftShort"], "Device_Number": 4})
    with pytest.raises(InputError, match=r"keep=.*reward_event="):
        read_trials(path, choice="Event")
    arguments = [str(path), "--column", "choice=Event", "--keep", "Event=Left,Right", "--reward-event", "Event=Pellet"]
    output = CliRunner().invoke(inspect, arguments, catch_exceptions=False).output
    assert "Left (2), Right (3); 0 missed" in output and "0 (2), 1 (3)" in output and "Pellet (5)" in output


def test_later_and_keep_from_the_command_line(tmp_path):
    arguments = ["--keep", "task=choice", "--keep", "phase=main", "--keep", "rt", "--later", "outcome:task=feedback"]
    output = CliRunner().invoke(inspect, [str(saved(tmp_path, jspsych())), *arguments], catch_exceptions=False).output
    assert "5 trials" in output and "0 (2), 1 (3)" in output


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from("xy"), st.sampled_from(["left", "right", "pellet", "door"])),
        max_size=25,
    )
)
def test_a_reward_goes_to_the_trial_before_it_as_in_a_plain_loop(rows):
    rows = [("a", "x", "left"), ("a", "x", "right"), ("a", "x", "pellet"), *rows]
    expected, waiting, last_subject = [], False, None
    for subject, phase, event in rows:
        waiting, last_subject = waiting and subject == last_subject, subject
        if event in ("left", "right"):
            waiting = phase == "x"
            expected += [0] * waiting
        elif event == "pellet" and waiting:
            expected[-1] = 1
    log = pd.DataFrame(rows, columns=["subject", "phase", "choice"]).astype({"choice": "category"})
    keep, pellets = {"choice": ["left", "right"], "phase": "x"}, {"choice": "pellet"}
    assert read_trials(log, keep=keep, reward_event=pellets).reward.tolist() == expected
    fetched = read_trials(log.assign(reward=1), keep=keep, later={"reward": pellets})
    assert_array_equal(fetched.reward, np.where(expected, 1, np.nan))


def test_a_reward_does_not_cross_into_another_file(tmp_path):
    saved(tmp_path, {"choice": ["left", "pellet", "right"]}, "a.csv")
    saved(tmp_path, {"choice": ["pellet", "left"]}, "b.csv")
    saved(tmp_path, {"choice": ["door"]}, "c.csv")
    trials = read_trials(tmp_path, subject=False, keep={"choice": ["l", "r"]}, reward_event={"choice": "pellet"})
    assert (trials.reward.tolist(), trials.session.tolist()) == ([1, 0, 0], [0, 0, 1])
    assert "No trial is left of c.csv" in trials.describe()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"keep": {"tsk": "choice"}}, "unknown column 'tsk'. Did you mean 'task'"),
        ({"keep": {"task": "decision"}}, r"never holds 'decision'.*choice \(7\)"),
        ({"keep": {"response": ["left", "rihgt"]}}, "never holds 'rihgt'"),
        ({"keep": {"task": "feedback", "phase": "main"}}, "no row meets all"),
        ({"keep": np.ones(23, bool)}, "keep= takes"),
        ({"later": "outcome"}, "which rows are trials"),
        ({"keep": "response", "reward_event": {"task": "choice"}}, "both a trial and"),
        ({"keep": "response", "reward_event": "outcome", "reward": "rt"}, "leave out reward="),
    ],
)
def test_a_mistaken_option_gets_one_line(keywords, message):
    with pytest.raises(InputError, match=message) as caught:
        read_trials(pd.DataFrame(jspsych()), **keywords)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "relabel",
    [
        lambda table: table,
        lambda table: table.sample(frac=1, random_state=0)[:5],
        lambda table: table.set_axis([3, 3, 1, 1, 0, 0]),
        lambda table: table.set_axis(list("uvwxyz")),
        lambda table: table.set_index(["subject", "trial"]),
        lambda table: table.set_index("subject", drop=False),
    ],
)
def test_outputs_line_up_with_the_users_frame(relabel):
    table = pd.DataFrame({"subject": list("aaabbb"), "trial": [1, 2, 3] * 2, "choice": [0, 1] * 3, "x": range(6)})
    table = relabel(table)
    trials = read_trials(table)
    output = trials.keyed({"copy": trials.numbers("x")})
    assert table.assign(copy=output["copy"]).eval("copy == x").all()
    assert output.groupby("subject").size().sum() == len(table)
    assert trials.keys().index.equals(table.index) and trials.table.index.equals(pd.RangeIndex(len(table)))
    assert trials.select(np.array([3, 0])).keys().index.equals(table.index[[3, 0]])
    assert read_trials(table, keep={"choice": 1}).keys().index.equals(table.index[table.choice == 1])


def test_the_layouts_in_the_docs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text("utf-8")
    examples = re.findall(r"```csv\n(.*?)```\n```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 5
    monkeypatch.chdir(tmp_path)
    for table, call in examples:
        Path(call.split('"')[1]).write_text(table)
        trials = eval(call, {"tw": tw})
        assert (trials.choice.tolist(), trials.reward.tolist()) == ([1, 0], [1, 0])


@pytest.mark.parametrize(
    "page",
    ["x" * 400_000, "<p>a; b</p>\n" * 90, "Hello, and, well, welcome, to this, task, of ours,\nnow, go, on"],
    ids=len,
)
def test_a_cell_may_hold_a_whole_page(tmp_path, page):
    rows = jspsych()
    rows[0]["stimulus"] = page
    trials = read_trials(saved(tmp_path, rows), keep={"task": "choice"}, later="outcome")
    assert played(trials)[1:-1] == PLAYED
