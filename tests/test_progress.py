import pytest

from trialwise import progress


def lines(monkeypatch, capsys, steps, seconds_each, shown=None):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    for _ in progress.track(range(steps), "Sampling", shown):
        clock[0] += seconds_each
    return capsys.readouterr().err.splitlines()


def test_a_log_gets_a_few_lines_with_the_time_left(monkeypatch, capsys):
    written = lines(monkeypatch, capsys, 1000, 1.0)
    assert written[0] == "Sampling: 1% in 10 s, about 16 min left"
    assert written[-1] == "Sampling: 100% in 17 min, about 0 s left"
    assert len(written) == 12  # at 10, 20, 40, 80 and 160 s, then every 120


@pytest.mark.parametrize(("seconds_each", "shown"), [(0.005, None), (1.0, False)])
def test_short_or_hidden_work_is_silent(monkeypatch, capsys, seconds_each, shown):
    assert lines(monkeypatch, capsys, 1000, seconds_each, shown) == []
