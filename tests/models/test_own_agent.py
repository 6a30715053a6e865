"""A user's own agent: from a class or a file, in other processes, in a saved fit, and with mistakes in it."""

import json
import subprocess
import sys
import textwrap

import cloudpickle
import numpy as np
import pytensor.tensor as pt
import pytest
from click.testing import CliRunner

import trialwise as tw
from trialwise.cli.models import command
from trialwise.models import registry

DELTA = """\
import math
import numpy as np
import pytensor.tensor as pt
import trialwise as tw

class Delta(tw.Agent):
    '''The delta rule.'''
    alpha = tw.Rate("learning rate")
    beta = tw.Positive("inverse temperature")

    def start(self, p):
        return tw.State(value=p.each_arm(0.0))

    def preference(self, state, p):
        return p.beta * state.value

    def learn(self, state, p, chosen, reward):
"""
RIGHT = "return tw.State(value=state.value + chosen * p.alpha * (reward - state.value))"
VALUES = {"alpha": 0.3, "beta": 3.0}


@pytest.fixture(scope="module")
def trials():
    return tw.read_trials(tw.model("rescorla-wagner").simulate(tw.tasks.blocks(trials=200), seed=1, **VALUES))


def written(folder, learn=RIGHT, more=""):
    path = folder / "mine.py"
    path.write_text(DELTA + textwrap.indent(learn, " " * 8) + "\n" + more)
    return f"{path}:Delta"


@pytest.mark.parametrize(
    "learn",
    [
        RIGHT,
        "arm = chosen.argmax()\nreturn tw.State(value=state.value[arm].inc(p.alpha * (reward - state.value[arm])))",
        "goal = pt.where(reward == 1, 1, 0)\n"
        "return tw.State(value=pt.where(chosen != 0, state.value + p.alpha * (goal - state.value), state.value))",
        "new = [state.value[i] + chosen[i] * p.alpha * (reward - state.value[i]) for i in range(p.arms)]\n"
        "return tw.State(value=np.array(new))",
        "state.value += chosen * p.alpha * (reward - state.value)",
    ],
    ids=["arithmetic", "indexing", "equality", "loop", "in place"],
)
def test_every_spelling_of_the_delta_rule_equals_ours(tmp_path, trials, learn):
    found = tw.model(written(tmp_path, learn)).log_likelihood(trials, **VALUES)
    np.testing.assert_allclose(found, tw.model("rescorla-wagner").log_likelihood(trials, **VALUES), atol=1e-12)
    assert (pt.scalar() == 1) is False  # PyTensor is left as it was


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        ("if reward > 0:\n    return state", r"line 18, in learn: Python's if.*pt\.switch"),
        ("if reward == 1:\n    return state", r"line 18, in learn: Python's if"),
        ("return tw.State(value=max(state.value))", r"line 18, in learn: .*pt\.maximum"),
        ("return tw.State(value=state.value[np.argmax(chosen)])", "line 18, in learn: NumPy's argmax"),
        ("return tw.State(value=np.where(chosen, 1, 0))", "line 18, in learn: NumPy's where"),
        ("return tw.State(value=np.maximum(chosen, 0))", r"line 18, in learn: .*pt\.maximum"),
        ("return tw.State(value=math.exp(reward))", "line 18, in learn: math and float"),
        ("return tw.State(value=state.value[chosen])", r"line 18, in learn: .*\(chosen \* x\)\.sum\(\)"),
        ("state.value[0] = reward", "line 18, in learn: a tensor cannot be changed in place"),
        ("return tw.State(value=p.alhpa)", "line 18, in learn: unknown parameter 'alhpa'. Did you mean 'alpha'"),
        ("return tw.State(value=state.values)", "line 18, in learn: unknown state 'values'. Did you mean 'value'"),
        ("return tw.State(value=rewrad)", "line 18, in learn: NameError: name 'rewrad'"),
        ("return tw.State(value=pt.i0(chosen))", "line 18, in learn: the operation I0"),
        ("return tw.State(values=chosen)", "learn returns 'values', which start does not"),
        ("return state.value + chosen", r"must return State\("),
        ("return {'value': chosen}", r"must return State\("),
        ("return (", "mine.py cannot be run.*SyntaxError.*line 18"),
    ],
)
def test_a_mistake_is_one_line_that_says_where(tmp_path, trials, learn, message):
    with pytest.raises(tw.InputError, match=message) as error:
        tw.model(written(tmp_path, learn)).log_likelihood(trials, **VALUES)
    assert "\n" not in str(error.value)


def test_naming_a_file_wrongly(tmp_path):
    path = written(tmp_path).removesuffix(":Delta")
    assert tw.model(path).name == "Delta"
    written(tmp_path, more="class Half(tw.Agent): ...")
    (tmp_path / "empty.py").write_text("import trialwise")
    (tmp_path / "broken.py").write_text("\nimport no_such_package")
    for name, message in {
        f"{path}:Delt": "Did you mean 'Delta'",
        path: "defines Delta, Half. Name one",
        f"{path}:Half": "Half is incomplete. Define preference",
        f"{tmp_path}/absent.py:Delta": "absent.py: No such file",
        f"{tmp_path}/empty.py:Delta": "defines no model",
        f"{tmp_path}/broken.py:Delta": "broken.py, line 2: ModuleNotFoundError",
    }.items():
        with pytest.raises(tw.InputError, match=message):
            tw.model(name)


def test_an_edited_file_is_read_again(tmp_path, trials):
    first = tw.model(written(tmp_path)).log_likelihood(trials, **VALUES)
    second = tw.model(written(tmp_path, RIGHT.replace("p.alpha", "p.alpha / 2"))).log_likelihood(
        trials, alpha=0.6, beta=3
    )
    np.testing.assert_allclose(first, second)


def test_the_model_reaches_a_process_that_lacks_the_file(tmp_path, trials):
    model = tw.model(written(tmp_path), fixed=VALUES)
    (tmp_path / "mine.py").unlink()
    worker = (
        "import pickle, sys; model, trials = pickle.load(sys.stdin.buffer); print(model.log_likelihood(trials).sum())"
    )
    done = subprocess.run(
        [sys.executable, "-c", worker], input=cloudpickle.dumps((model, trials)), capture_output=True, check=True
    )
    assert float(done.stdout) == pytest.approx(model.log_likelihood(trials).sum())


def test_a_saved_fit_opens_for_its_numbers_without_the_file_being_run(tmp_path, trials):
    name = written(tmp_path, more=f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    fit = tw.fit(name, trials, method="mle", seed=1, starts=2)
    fit.save(tmp_path / "fit")
    (tmp_path / "ran").unlink()
    loaded = tw.load_fit(tmp_path / "fit")
    assert loaded.summary().equals(fit.summary()) and loaded.estimates().equals(fit.estimates())
    np.testing.assert_allclose(loaded.latents().value_left_mean, fit.latents().value_left_mean, rtol=1e-5)
    assert loaded.idata["posterior"]["alpha"].item() == fit.idata["posterior"]["alpha"].item()
    with pytest.raises(tw.InputError, match=r"load_fit\(folder, model="):
        loaded.model.log_likelihood(trials, **VALUES)
    assert not (tmp_path / "ran").exists()
    again = tw.load_fit(tmp_path / "fit", model=name)
    assert sum(values.sum() for _, values in again.pointwise()) == pytest.approx(fit.log_likelihood)


def test_a_users_class_never_comes_back_as_one_of_ours(tmp_path):
    class Subclass(tw.models.QLearning): ...

    class Namesake(tw.models.QLearning):
        name = "q-learning"

    for model in (Subclass(), Namesake(), tw.model("agent-mixture", agents=[Namesake, "rflr"])):
        restored = registry.restore(json.loads(json.dumps(registry.describe(model))))
        assert type(restored) is registry.Absent and restored.name == model.name


def test_a_record_that_names_a_file_does_not_run_it(tmp_path):
    name = written(tmp_path, more=f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    for record in ({"name": name, "settings": {}}, {"name": "agent-mixture", "settings": {"agents": [name]}}):
        with pytest.raises(tw.InputError, match="unknown model"):
            registry.restore(record)
    assert not (tmp_path / "ran").exists()


def test_the_models_command_shows_a_users_agent(tmp_path):
    output = CliRunner().invoke(command, [written(tmp_path)]).output
    assert output.startswith("Delta: The delta rule.") and "LogitNormal(-1, 1.2)" in output
