"""The models described from their own data, for the terminal and for the docs."""

import inspect
import textwrap

from trialwise.models.agent import Agent
from trialwise.models.base import Model
from trialwise.models.registry import MODELS, built_in
from trialwise.models.responses.base import CHOICE_RULE
from trialwise.models.responses.softmax import Softmax
from trialwise.parameters.declarations import Parameter

WIDTH = 116


def summary(kind: type[Model]) -> str:
    """The first paragraph of the class's own docstring."""
    return " ".join(inspect.cleandoc(kind.__doc__ or "").split("\n\n")[0].split())


def needs(kind: type[Model]) -> str:
    if not issubclass(kind, Agent):
        return "observed columns"
    rewards = "two reward levels" if kind.binary_rewards else "any rewards" if kind.needs_rewards else "choices only"
    return rewards + ", two arms" * kind.two_arms


def _options(model: Model) -> str:
    """Those that every agent has are left to the manual."""
    shared = [*Agent.defaults, "reward_levels"] if isinstance(model, Agent) else []
    return ", ".join(f"{name}={value!r}" for name, value in model.options.items() if name not in shared)


def _setting(parameter: Parameter) -> str:
    if parameter.fixed is None and not parameter.follows:
        return str(parameter.prior)
    return f"= {parameter.follows or format(parameter.fixed, 'g')}; if freed, {parameter.prior}"


def _equations(model: Model) -> str:
    return textwrap.dedent(model.equations).strip()


def _columns(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def overview() -> str:
    rows = [(name, needs(built_in(name)), summary(built_in(name))) for name in MODELS]
    return "\n".join(_columns([("model", "takes", "what it is"), *rows]))


def details(model: Model) -> str:
    facts = {"Takes": needs(type(model)), "Options": _options(model), "Conventions": model.conventions}
    rows = [(name, _setting(each), each.meaning) for name, each in model.parameters().items()]
    paragraphs = [
        f"{model.name}: {summary(type(model))}".removesuffix(": "),
        textwrap.indent(_equations(model), "  "),
        "\n".join(_columns([("parameter", "prior", "meaning"), *rows])),
        "\n".join(
            textwrap.fill(f"{title}: {text}", WIDTH, subsequent_indent="  ")
            for title, text in (facts | {"Source": model.source}).items()
            if text
        ),
    ]
    return "\n\n".join(filter(None, paragraphs))


def markdown() -> str:
    """The catalogue in docs/models.md."""
    lines = ["| model | takes | what it is |", "|---|---|---|"]
    lines += [f"| [`{name}`](#{name}) | {needs(built_in(name))} | {summary(built_in(name))} |" for name in MODELS]
    for name in MODELS:
        model = built_in(name)()
        lines += ["", f"### {name}", "", summary(type(model)), "", "```text", _equations(model), "```", ""]
        lines += ["| parameter | prior | meaning |", "|---|---|---|"]
        for label, each in model.parameters().items():
            usual = label in CHOICE_RULE and _setting(each) == _setting(getattr(Softmax, label))
            lines += [] if usual else [f"| `{label}` | {_setting(each)} | {each.meaning} |"]
        options = f"Options: `{_options(model)}`." if _options(model) else ""
        for text in filter(None, [model.conventions, options, f"Source: {model.source.removesuffix('.')}."]):
            lines += ["", textwrap.fill(text, WIDTH, break_on_hyphens=False)]
    return "\n".join(lines)
