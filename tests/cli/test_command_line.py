import io
import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import trialwise as tw
from trialwise.cli import main
from trialwise.inference.fitting import METHODS
from trialwise.models.registry import MODELS

GOOD = "choice,reward\n" + "left,1\nleft,0\nright,1\nright,1\nleft,0\n" * 4


def run(*arguments):
    return main([str(each) for each in arguments])


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "trials.csv"
    assert run("simulate", "--model", "recu", "--fix", "info_weight=3", "--trials", 80, "--seed", 1, "--out", path) == 0
    return path


def test_simulate_fit_and_test_against_the_null(table, tmp_path):
    out = tmp_path / "out"
    assert (
        run(
            "fit", table, "--model", "recu", "--out", out, "--seed", 1, "--fix", "bias=0", "--prior", "beta=Gamma(3, 1)"
        )
        == 0
    )
    record, latents = json.loads((out / "fit.json").read_text()), pd.read_csv(out / "latents.csv")
    assert (record["converged"], record["seed"], record["options"]["fixed"]) == (True, 1, {"bias": 0})
    assert list(pd.read_csv(out / "summary.csv"))[:7] == [
        "parameter",
        "mean",
        "sd",
        "lower",
        "upper",
        "ess_bulk",
        "r_hat",
    ]
    assert record["rivals"]["verdict"]
    assert list(latents["trial"]) == list(range(1, 81))
    assert (latents["curiosity_lower"] < latents["curiosity_mean"]).all()
    assert {"posterior.nc", "estimates.csv", "session.png", "report.html"} <= set(record["files"])
    assert run("null-test", out, "--runs", 19, "--seed", 1) == 0
    assert len(json.loads((tmp_path / "out-null.json").read_text())["null"]) == 19


def test_the_demo_decodes_its_agent(tmp_path, capsys):
    assert run("demo", "--out", tmp_path) == 0
    assert float(capsys.readouterr().out.split("r = ")[1][:4]) > 0.7
    assert (tmp_path / "decode.png").read_bytes().startswith(b"\x89PNG")


def test_a_fit_that_does_not_converge_keeps_its_draws_and_exits_3(table, tmp_path, capsys):
    assert run("fit", table, "--model", "q-learning", "--out", tmp_path / "out", "--option", "draws=10") == 3
    assert json.loads((tmp_path / "out" / "fit.json").read_text())["converged"] is False
    assert "Poorly sampled" in capsys.readouterr().err


def test_effects_reach_the_model(tmp_path, monkeypatch):
    (tmp_path / "in.csv").write_text(GOOD)
    monkeypatch.setattr("trialwise.cli.fit.run", lambda model, trials, **settings: settings)
    monkeypatch.setattr("trialwise.cli.fit.finish", lambda settings, destination: settings.get("effects", "none"))
    arguments = ["fit", tmp_path / "in.csv", "--model", "recu", "--out", tmp_path / "out"]
    assert run(*arguments, "--effects", "phase * group") == "phase * group"
    assert run(*arguments) == "none"


@pytest.mark.parametrize(("asked", "written"), [("", "utf-8"), ("cp1252", "cp1252")])
def test_every_model_can_be_piped_in_a_windows_code_page(monkeypatch, asked, written):
    monkeypatch.setenv("PYTHONIOENCODING", asked)
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert [run("models", name) for name in MODELS] == [0] * len(MODELS)
    pipe.flush()
    assert ("α" if written == "utf-8" else r"\u03b1") in pipe.buffer.getvalue().decode(written)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--model", "q-learning", "--trials", 10**12],
        ["--model", "q-learning", "--subjects", 10**9],
        ["--model", "q-learning", "--task-option", f"sessions={10**9}"],
        ["--model", "markov", "--trials", 10**8],
    ],
)
def test_a_table_too_long_to_read_is_not_simulated(tmp_path, capsys, arguments):
    assert run("simulate", *arguments, "--out", tmp_path / "out.csv") == 2
    assert "past the limit" in capsys.readouterr().err


def test_too_many_arms_are_not_simulated(tmp_path, capsys):
    task = ["--task", "wandering", "--task-option", f"arms={10**9}"]
    assert run("simulate", "--model", "q-learning", *task, "--out", tmp_path / "out.csv") == 2
    assert "from 2 to 100" in capsys.readouterr().err


def test_the_readmes_examples_run(table, tmp_path, monkeypatch):
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)), names := {})
    assert names["fit"].converged
    (command,) = re.findall(r"^uv run trialwise (fit .*)$", readme, re.MULTILINE)
    assert run(*shlex.split(command)) == 0


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("choice\nleft\nright\n", [], "needs a reward column"),
        (GOOD + "left,lots\n", [], "line 22"),
        (GOOD + "left,2\n", [], "line 22, column 'reward': 2 is a third reward level"),
        ("choice,reward\n", [], "in.csv"),
        ("", [], "in.csv"),
        (GOOD, ["--model", "rekU"], "unknown model"),
        (GOOD, ["--fix", "alpah=1"], "Did you mean 'alpha'"),
        (GOOD, ["--fix", "alpha=fast"], "must be a number"),
        (GOOD, ["--fix", "alpha"], "NAME=VALUE"),
        (GOOD, ["--method", "mcmc"], "unknown method"),
        (GOOD, ["--option", "draws=many"], "whole number"),
        (GOOD, ["--option", "equation=paper"], "Did you mean 'equations'"),
        (GOOD, ["--prior", "alpha=Gamma(2)"], "Gamma takes"),
        (GOOD, ["--formula", "alpha ~ (1|subject)"], "one subject"),
        (GOOD, ["--method", "particle", "--option", "particles=1000000000"], "limit"),
        *[(GOOD, ["--method", each, "--option", f"draws={10**12}"], "draws") for each in METHODS],
        *[(GOOD, ["--option", f"{each}={10**12}"], each) for each in ("tune", "chains", "cores", "repairs")],
        (GOOD, ["--method", "mle", "--option", f"starts={10**12}"], "starts"),
        (GOOD, ["--out", "in.csv/below"], "cannot be written"),
        (GOOD, ["--out", "."], "no part of a fit"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(tmp_path, monkeypatch, capsys, content, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(content)
    assert run("fit", "in.csv", "--model", "recu", "--out", "out", *arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [each.name for each in tmp_path.iterdir()] == ["in.csv"]


# Sends itself a signal half a second after it reaches the function named, and dawdles there if that is the saving.
STOPPED = """
import signal, sys, threading, time
from trialwise.cli import main
from trialwise.inference.nuts import nutpie_run
from trialwise.results.storage import saving
module, name, seconds = {"sampling": (nutpie_run, "_drawn", 0), "saving": (saving, "write_csv", 60)}[sys.argv[1]]
original = getattr(module, name)
def stopped(*arguments):
    threading.Timer(0.5, signal.raise_signal, [getattr(signal, sys.argv[2])]).start()
    for _ in range(10 * seconds):
        time.sleep(0.1)
    return original(*arguments)
setattr(module, name, stopped)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(sys.argv[3:]))
"""


@pytest.mark.parametrize(("phase", "stop"), [("sampling", "SIGINT"), ("sampling", "SIGTERM"), ("saving", "SIGTERM")])
def test_a_stopped_fit_leaves_its_finished_draws_or_nothing(table, tmp_path, phase, stop):
    """SIGTERM has no handler, so on every system it ends the process with no cleaning up."""
    draws = 1_000_000 if phase == "sampling" else 300
    arguments = ["fit", table, "--model", "q-learning", "--out", tmp_path / "out", "--option", f"draws={draws}"]
    status = subprocess.run([sys.executable, "-c", STOPPED, phase, stop, *arguments], timeout=600).returncode
    killed = 3 if sys.platform == "win32" else -signal.SIGTERM
    assert status == (130 if stop == "SIGINT" else killed)
    if phase == "sampling":
        assert not (tmp_path / "out").exists()
    else:
        assert not (tmp_path / "out" / "summary.csv").exists()
        assert len(tw.load_fit(tmp_path / "out").latents()) == 80


def test_the_light_commands_import_no_pymc(table):
    script = "import sys; from trialwise.cli import main\n"
    script += "for each in (['--help'], ['models'], ['inspect', sys.argv[1]]): assert main(each) == 0\n"
    subprocess.run([sys.executable, "-c", script + "assert 'pymc' not in sys.modules", table], check=True)
