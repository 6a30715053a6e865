"""hBayesDM's files, with its headers and made-up rows."""

import numpy as np
import pytest

from trialwise.data import read_trials


@pytest.fixture
def read(tmp_path):
    def read(*lines, **keywords):
        path = tmp_path / "exampleData.txt"
        path.write_text("\n".join(lines).replace(" ", "\t") + "\n")
        return read_trials(path, **keywords)

    return read


def values(trials, *names):
    return [trials.numbers(name).tolist() for name in names]


@pytest.mark.parametrize("sign", ["", "-"])
def test_risk_with_a_loss_of_either_sign(read, sign):
    trials = read("gain loss cert gamble subjID", f"7 {sign}3 0 1 2", "20 0 9 0 2")
    assert trials.choice.tolist() == [1, 0]
    assert values(trials, "amount_0", "amount_1", "otherwise_1", "chance_1") == [[0, 9], [7, 20], [-3, 0], [0.5, 0.5]]
    assert "reward" not in trials.roles


def test_delays_however_their_names_are_spelled(read):
    trials = read("subjID trial delayLater amountLater delaySooner amountSooner choice", "1 1 30 14 0 9 1")
    assert values(trials, "amount_0", "amount_1", "delay_0", "delay_1") == [[9], [14], [0], [30]]


def test_two_step(read):
    rows = [f"1 {second} {1 + second % 2} {second} 1" for second in (1, 2, 3, 4)]
    trials = read("subjID trial level1_choice level2_choice reward", *rows)
    assert values(trials, "choice", "state", "choice2") == [[2, 1, 2, 1], [1, 1, 2, 2], [1, 2, 1, 2]]
    assert read_trials(trials.table).fingerprint() == trials.fingerprint()


def test_go_no_go(read):
    trials = read("trialNum cue keyPressed success outcome subjID", "1 3 1 1 0 1", "2 4 0 1 -1 1", "3 3 0 0 -1 1")
    assert (trials.choice.tolist(), trials.context.tolist(), trials.reward.tolist()) == (
        [1, 0, 0],
        [0, 1, 0],
        [0, -1, -1],
    )


def test_iowa(read):
    trials = read("trial choice gain loss subjID", "1 1 100 -250 5", "2 2 100 0 5", "3 3 50 0 5", "4 4 50 -50 5")
    assert (trials.arms, trials.reward.tolist()) == (("1", "2", "3", "4"), [-150, 100, 50, 0])


@pytest.mark.parametrize(("pair", "coded"), [(34, True), (43, False)])
def test_selection(read, pair, coded):
    trials = read("subjID type choice reward", "1 12 1 1", f"1 {pair} 0 0")
    assert values(trials, "offered_1", "offered_0") == [[1, pair // 10], [2, pair % 10]]
    assert (trials.choice.tolist(), trials.accuracy_coded) == ([1, 0], coded)


def test_timed_selection(read):
    trials = read('"subjID" "iter" "cond" "prob" "choice" "RT" "feedback"', "1 1 1 0.8 1 0.9 1", "1 1 2 0.7 2 1.4 0")
    assert (trials.choice.tolist(), len(trials.sequences()), trials.accuracy_coded) == ([1, 0], 2, True)
    np.testing.assert_allclose(trials.schedule(), [[0.2, 0.8], [0.3, 0.7]])


def test_hgf(read):
    trials = read("subjID trialNum u y", "1 1 1 0", "1 2 0 1")
    assert values(trials, "choice", "input") == [[0, 1], [1, 0]]


def test_the_users_word_wins_and_other_codes_are_no_layout(read):
    lines = "cue keyPressed outcome", "1 1 0", "2 0 1"
    assert "context" not in read(*lines, context=False).roles
    assert not read(*lines, choice=False).notes
    assert not read("subjID type choice reward", "1 1 1 1", "1 2 0 0").has("offered_1")
