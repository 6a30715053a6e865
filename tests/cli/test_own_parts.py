"""A user's response and task, from their file to the command line, a saved fit and its report."""

import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from trialwise.cli import main
from trialwise.models import registry
from trialwise.report.methods.text import methods_text

PARTS = """
import pytensor.tensor as pt
import trialwise as tw

class Lapsing(tw.Response):
    def probabilities(self, logits, p):
        return 0.2 + 0.6 * pt.special.softmax(logits)

class PaysLeft(tw.Task):
    def answer(self, state, p, chosen, noise):
        return tw.State(reward=chosen[0])

class Unfinished(tw.Task):
    pass

class Cued(tw.Agent):
    cue = tw.Number("which arm is lit")
    gain = tw.Real("pull of the cue")

    def preference(self, state, p):
        return p.gain * p.cue * pt.arange(2)
"""


def run(*arguments):
    return main([str(each) for each in arguments])


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "parts.py"
    path.write_text(PARTS)
    return path


@pytest.fixture(scope="module")
def table(parts):
    path = parts.with_name("trials.csv")
    own = ["--response", f"{parts}:Lapsing", "--task", f"{parts}:PaysLeft", "--task-option", "cue=1"]
    assert run("simulate", "--model", "biased-coin", *own, "--fix", "bias=-30", "--seed", 1, "--out", path) == 0
    return path


@pytest.fixture(scope="module")
def folder(parts, table):
    out = parts.with_name("fit")
    own = ["--response", parts, "--method", "mle", "--seed", 1]
    assert run("fit", table, "--model", "biased-coin", *own, "--fix", "stickiness=0", "--out", out) in (0, 3)
    return out


def test_the_simulation_has_the_users_response_and_task(table):
    played = pd.read_csv(table)
    assert (played["choice"] == "right").mean() == pytest.approx(0.2, abs=0.04)
    assert played["reward"].eq(played["choice"] == "left").all()


def test_the_saved_fit_computes_only_with_the_users_response(parts, table, folder):
    bare = tw.load_fit(folder)
    assert "The response model was Lapsing." in methods_text(bare)
    with pytest.raises(tw.InputError, match="your own response Lapsing"):
        list(bare.pointwise())
    with pytest.raises(tw.InputError, match="your own response Lapsing"):
        tw.load_fit(folder, model="biased-coin")

    right = 0.2 + 0.6 / (1 + np.exp(-bare.estimates()["bias"].item()))
    expected = np.log(np.where(pd.read_csv(table)["choice"] == "right", right, 1 - right)).sum()
    response = tw.load_fit(folder, model=str(parts)).model.options["response"]
    for code in (str(parts), f"{parts}:Lapsing", response):
        assert sum(each.sum() for _, each in tw.load_fit(folder, model=code).pointwise()) == pytest.approx(expected)
    assert run("report", folder, "--own", f"{folder}={parts}:Lapsing") == 0
    assert "loading a fit runs no code" not in (folder / "report.html").read_text("utf-8")


def test_one_file_serves_a_learner_and_a_response(parts, table, folder, tmp_path):
    response = tw.load_fit(folder, model=str(parts)).model.options["response"]
    tw.fit(f"{parts}:Cued", table, "mle", response=response, fixed={"bias": 0}, seed=1).save(tmp_path / "fit")
    model = tw.load_fit(tmp_path / "fit", model=str(parts)).model
    assert (model.name, type(model.responses[0]).__name__) == ("Cued", "Lapsing")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--response", "softmux"], "Did you mean 'softmax'"),
        (["--response", "{}:Lapsin"], "Did you mean 'Lapsing'"),
        (["--option", "response={}:Lapsing"], "unknown response"),
        (["--task", "{}"], "defines PaysLeft, Unfinished. Name one"),
        (["--task", "{}:Unfinished"], "Define answer"),
    ],
)
def test_a_wrong_part_is_named(parts, tmp_path, capsys, flags, message):
    flags = [each.format(parts) for each in flags]
    assert run("simulate", "--model", "biased-coin", *flags, "--out", tmp_path / "out.csv") == 2
    assert message in capsys.readouterr().err


def test_declared_inputs_are_shown_and_decide_what_suits_a_table(parts, table, capsys, monkeypatch):
    assert run("models", f"{parts}:Cued") == 0
    assert "cue a number which arm is lit" in " ".join(capsys.readouterr().out.split())
    monkeypatch.setattr(registry, "AGENTS", ["cued"])
    monkeypatch.setattr(registry, "built_in", {"cued": registry.model_class(f"{parts}:Cued")}.get)
    assert "cued" in registry.suited(tw.read_trials(table))
    assert "cued" not in registry.suited(tw.read_trials(pd.read_csv(table).drop(columns="cue")))


@pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")
def test_curiosity_is_not_tested_under_another_response(parts, table, folder):
    response = tw.load_fit(folder, model=str(parts)).model.options["response"]
    fit = tw.fit("recu-constant", pd.read_csv(table)[:60], "mle", response=response, starts=1, seed=1)
    for test in (tw.null_test, lambda fit: tw.null_test(fit, rivals=False), tw.what_curiosity_follows):
        with pytest.raises(tw.InputError, match=r"under the softmax, and .* has the response Lapsing"):
            test(fit)
    assert "rivals" not in fit.info


def test_the_methods_name_changed_options_and_jumps_alone(table):
    fit = tw.fit("biased-coin", table, "mle", seed=1)
    plain = methods_text(fit)
    assert "The response model was softmax: P(arm)" in plain
    assert not any(noise in plain for noise in ("We set", "None", "divided", "jumps"))
    assert "We set carry_over to True." in methods_text(tw.fit("biased-coin", table, "mle", carry_over=True, seed=1))
    fit.info["attempts"] = [{"with_jumps": False}, {"with_jumps": True, "peak_jumps": True, "subject_jumps": False}]
    assert "unchanged, between the modes of the whole posterior." in methods_text(fit)
