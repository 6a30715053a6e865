"""The models described from their own data, for the terminal and for the docs."""

import inspect
import textwrap
from typing import Any

from trialwise.models.agent import Agent
from trialwise.models.base import Model
from trialwise.models.inputs import Input, Label
from trialwise.models.printing import aligned
from trialwise.models.registry import MODELS, built_in, has_default
from trialwise.models.responses import RESPONSES, response_class
from trialwise.models.responses.base import CHOICE_RULE
from trialwise.models.responses.softmax import Softmax
from trialwise.parameters.declarations import Parameter

WIDTH = 116


def summary(kind: type[Model]) -> str:
    """The first paragraph of the class's own docstring."""
    return " ".join(inspect.cleandoc(kind.__doc__ or "").split("\n\n")[0].split())


def needs(model: Model) -> str:
    """What a table must hold."""
    if not isinstance(model, Agent):
        return "observed columns"
    parts = ["two reward levels" if model.binary_rewards else "any rewards" if model.needs_rewards else "choices only"]
    if not (model.has_choice or model.needs_rewards):
        parts = ["no choice"]
    if model.two_arms or model.responses[0].two_arms:
        parts.append("two arms")
    parts += [_column_of(each) for each in model.inputs().values() if not has_default(each)]
    return ", ".join(parts)


def _column_of(declared: Input) -> str:
    return f"{declared.name}_<arm>" if declared.per_arm else declared.name


def _input_table(model: Model) -> str:
    if not isinstance(model, Agent) or not model.inputs():
        return ""
    rows: list[tuple[str, ...]] = [("column", "holds", "meaning")]
    for each in model.inputs().values():
        holds = f"one of {len(each.labels)} labels" if isinstance(each, Label) else "a number"
        rows.append((_column_of(each), f"{holds} (optional)" if has_default(each) else holds, each.meaning))
    return "\n".join(aligned(rows))


def response_names(model: Model) -> list[str]:
    """Each stage's response, by its built-in name or else its class's. Empty for a model with no responses."""
    if not isinstance(model, Agent):
        return [model.options["response"]] if "response" in model.options else []
    names = {response_class(name): name for name in RESPONSES}
    return [names.get(type(each), type(each).__name__) for each in model.responses]


def reward_note(model: Model) -> str:
    """What was done to the rewards, if anything."""
    if (scale := model.options.get("reward_scale")) not in (None, 1):
        seen = "amounts" if isinstance(model, Agent) and "amount" in model.inputs() else "rewards"
        return f"The agent sees {seen} divided by {scale:g}."
    if (levels := model.options.get("reward_levels")) and tuple(levels) != (0, 1):
        return f"The agent sees a reward of {levels[1]:g} as 1, and {levels[0]:g} as 0."
    return ""


def notable_options(model: Model) -> dict[str, Any]:
    """Those that were changed, and counts such as an HMM's states. The response and the rewards are told apart."""
    defaults = model.default_options()
    notable = {}
    for name, value in model.options.items():
        if name in ("response", "reward_scale", "reward_levels") or value is None or isinstance(value, dict):
            continue
        changed = value != defaults.get(name) and bool(value or defaults.get(name))
        if changed or (type(value) is int and value > 0):
            notable[name] = value
    return notable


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


def overview() -> str:
    rows = [(name, needs(built_in(name)()), summary(built_in(name))) for name in MODELS]
    return "\n".join(aligned([("model", "takes", "what it is"), *rows]))


def details(model: Model) -> str:
    facts = {
        "Takes": needs(model),
        "Response": " then ".join(response_names(model)),
        "Options": _options(model),
        "Conventions": model.conventions,
    }
    rows = [(name, _setting(each), each.meaning) for name, each in model.parameters().items()]
    paragraphs = [
        f"{model.name}: {summary(type(model))}".removesuffix(": "),
        textwrap.indent(_equations(model), "  "),
        "\n".join(aligned([("parameter", "prior", "meaning"), *rows])),
        _input_table(model),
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
    lines += [f"| [`{name}`](#{name}) | {needs(built_in(name)())} | {summary(built_in(name))} |" for name in MODELS]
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
