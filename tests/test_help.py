"""help() on a public name gives its arguments, its result and an example."""

import doctest
import inspect
import re

import pytest

import trialwise as tw

NO_NAMED_ARGUMENTS = ("Fit", "Trials", "InputError", "ConvergenceWarning", "State")  # users do not make the first three
SET_BY_THE_LEARNER = {"name", "source", "on_every_row"}  # of a declared input


def public_names():
    names = {name: getattr(tw, name) for name in tw.__all__ if not inspect.ismodule(getattr(tw, name))}
    names |= {f"tasks.{name}": getattr(tw.tasks, name) for name in tw.tasks.__all__}
    for prefix in ("paper", "datasets"):
        module = getattr(tw, prefix)
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and not name.startswith("_"):
                names[f"{prefix}.{name}"] = function
    return names | {f"Fit.{name}": getattr(tw.Fit, name) for name in ("summary", "estimates", "contrasts", "latents")}


def sections(text):
    _, *parts = re.split(r"^(\w+)\n-{3,}\n", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("name", public_names())
def test_help_gives_the_arguments_the_result_and_an_example(name):
    public = public_names()[name]
    text = inspect.cleandoc(public.__doc__ or "")
    found = sections(text)
    assert ">>>" in found.get("Examples", "")
    if inspect.isfunction(public):
        assert "Returns" in found
    if name not in NO_NAMED_ARGUMENTS:
        headings = re.findall(r"^\S[^:\n]*", found.get("Parameters", ""), flags=re.MULTILINE)
        described = set(re.findall(r"\w+", " ".join(headings)))
        described |= SET_BY_THE_LEARNER if name in ("Label", "Number") else {"self"}
        arguments = inspect.signature(public).parameters.values()
        assert {each.name for each in arguments if each.kind is not each.VAR_KEYWORD} <= described

    examples = doctest.DocTestParser().get_doctest(text, {"tw": tw}, name, None, None)
    if any(example.want for example in examples.examples):
        assert doctest.DocTestRunner().run(examples).failed == 0
