"""Columns that only some models read: times, second stages, options on offer and declared inputs."""

import numpy as np
import pandas as pd
import pytest

from trialwise.data import Trials, read_trials
from trialwise.errors import InputError

PLAIN = pd.DataFrame({"subject": [1, 1, 2, 2], "choice": ["left", "right", "right", "left"], "reward": [1, 0, 1, 1]})
SECONDS = np.array([0.4, 0.9, 1.3, 0.6])


@pytest.mark.parametrize("name", ["rt", "RT", "reaction_time", "Response Time (ms)", "key_resp.rt"])
@pytest.mark.parametrize("factor", [1, 1000])
def test_times_are_found_and_seen_in_seconds_while_the_table_keeps_its_own(name, factor):
    trials = read_trials(PLAIN.assign(**{name: SECONDS * factor}))
    np.testing.assert_allclose(trials.rt, SECONDS)
    np.testing.assert_allclose(trials.numbers(name), SECONDS * factor)
    assert ("milliseconds" in trials.describe()) == (factor == 1000)


@pytest.mark.parametrize(
    ("times", "message"),
    [([0.4, -0.9, 1.3, 0.6], "row 1, column 'RT'.*negative"), ([0.4, 0.9, 1300, 600], "row 2, column 'RT'.*one unit")],
)
def test_bad_times_are_refused_only_when_they_are_read(times, message):
    trials = read_trials(PLAIN.assign(RT=times))
    with pytest.raises(InputError, match=message):
        _ = trials.rt


def test_such_columns_change_nothing_else():
    trials = read_trials(PLAIN.assign(reaction_time="slow", response_time=1, state2=[1, 2, 9, None], stim="a"))
    assert trials.inputs == {"state": "state2", "stimulus": "stim"}
    assert trials.roles == read_trials(PLAIN).roles
    assert trials.fingerprint() == read_trials(PLAIN).fingerprint()


def test_declared_inputs_are_mapped_and_saved(tmp_path):
    table = PLAIN.assign(Light=[1, 2, 3, 4], sure=5, risky=9)
    trials = read_trials(table, cue="Light", amount={"L": "sure", "R": "risky"}, chance={"right": 0.25})
    trials.save(tmp_path / "trials.parquet")
    for each in (trials, Trials.load(tmp_path / "trials.parquet")):
        assert [each.numbers(name)[1] for name in ("cue", "amount_left", "amount_right", "chance_right")] == [
            *(2, 5, 9, 0.25)
        ]
        assert not each.has("chance_left")


def test_a_column_given_as_the_report_is_not_the_choice():
    assert not read_trials({"response": [1, 2, 3], "outcome": [2, 3, 4]}, report="response").arms


@pytest.mark.parametrize(
    "keywords",
    [
        {"subjet": "subject"},
        {"trail": "subject"},
        {"amout": {"left": "reward"}},
        {"mouse": "subject"},
        {"header": True},
        {"sep": ";"},
        {"amount": {"up": "reward"}},
    ],
)
def test_a_misspelt_keyword_is_an_error(keywords):
    with pytest.raises(InputError, match="unknown"):
        read_trials(PLAIN, **keywords)


def test_the_choice_may_name_the_arm_or_the_option():
    table = PLAIN.assign(offered_left=list("ABCA"), offered_right=["B", "C", "A", None])
    by_option = read_trials(table.assign(choice=list("ACAA")))
    assert by_option.fingerprint() == read_trials(table).fingerprint()
    with pytest.raises(InputError, match="row 1, column 'choice': 'A' was not on offer"):
        read_trials(table.assign(choice=list("AAAA")))


@pytest.mark.parametrize(
    ("name", "values", "coded"),
    [
        ("chose_better", [0, 1], True),
        ("key_resp.corr", [0, 1], True),
        ("choice", ["correct", "error"], True),
        ("choice", [0, 1], False),
        ("corridor", ["left", "right"], False),
    ],
)
def test_accuracy_coding(name, values, coded):
    assert read_trials({name: values}, choice=name).accuracy_coded == coded
    assert read_trials({name: values}, choice=name, accuracy_coded=not coded).accuracy_coded != coded


@pytest.mark.parametrize(("subject", "lower"), [("subj_idx", 0), ("participant_id", -1)])
def test_hddms_and_hssms_tables(subject, lower):
    table = {subject: 7, "split_by": [0, 1, 0, 1], "trial": [1, 1, 2, 2], "response": [1.0, lower, 1, 1]}
    trials = read_trials(table | {"rt": SECONDS, "feedback": [1, 0, 0, 1], "q_init": 0.5})
    assert trials.choice.tolist() == [1, 0, 1, 1]
    assert trials.reward.tolist() == [1, 0, 0, 1]
    assert (trials.subjects, len(trials.sequences())) == (("7",), 2)
    np.testing.assert_array_equal(trials.rt, SECONDS)


@pytest.mark.parametrize("withheld", ["nogo", "No-Go", "no_go"])
def test_go_is_the_second_arm(withheld):
    assert read_trials({"choice": ["go", withheld]}).arms == (withheld, "go")
