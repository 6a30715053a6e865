"""Which agents a mixture takes, and with what options."""

import re
from collections.abc import Mapping
from typing import Any

from trialwise.errors import InputError
from trialwise.models.agent import Agent
from trialwise.models.learners.options import listed
from trialwise.models.learners.outcomes import SeesOutcomes
from trialwise.models.registry import built_in

MOST_AGENTS = 8
BY_INPUT = ("inputs", "labels")  # options of the mixture that each agent needs its share of


def entries_of(agents: Any) -> list[dict[str, Any]]:
    """Each as its "model" and options."""
    if not 1 <= len(listed(agents)) <= MOST_AGENTS:
        raise InputError(
            f"agent-mixture: agents must name 1 to {MOST_AGENTS} agents, such as q-learning,choice-kernel."
        )
    return [dict(entry) if isinstance(entry, Mapping) else {"model": entry} for entry in listed(agents)]


def make_parts(options: Mapping[str, Any]) -> dict[str, Agent]:
    """The agents of a mixture with these options, by their parameters' prefix."""
    parts: dict[str, Agent] = {}
    for entry in entries_of(options["agents"]):
        part = _made(entry)
        shares = {name: _share_of(options[name], part) for name in BY_INPUT}
        if options["carry_over"] and part.own_inputs():
            shares["carry_over"] = options["carry_over"]  # which it may refuse
        label = re.sub(r"\W", "_", part.name).lower()
        while label in parts:
            label += "2"
        parts[label] = part.with_settings(**shares) if any(shares.values()) else part
    _refuse_clashes(list(parts.values()))
    return parts


def linear_weights(part: Agent) -> tuple[str, ...]:
    """The parameters, if the agent names any, that weigh the terms of its preference. Each state has its own."""
    return getattr(part, "linear_weights", ())


def own_options(kind: type[Agent]) -> set[str]:
    """Those that the mixture does not set for all. The scale of an agent that reads no rewards is of its amounts."""
    own = kind.default_options().keys() - SeesOutcomes.default_options().keys()
    return own if kind.needs_rewards else own | {"reward_scale"}


def _made(entry: dict[str, Any]) -> Agent:
    """Text names only built-in models, so saved settings run no file."""
    which = entry.pop("model", "")
    kind = built_in(which) if isinstance(which, str) else which
    if not (isinstance(kind, type) and issubclass(kind, Agent)) or kind.mixture is not Agent.mixture:
        raise InputError(f"agent-mixture: {which!r} cannot be mixed. Give the name or class of a single agent.")
    for option in entry.keys() - own_options(kind):
        raise InputError(f"agent-mixture: {kind.name} takes no {option!r} here. Give it to the mixture itself.")
    part = kind(**entry)
    if reason := why_not_mixed(part):
        raise InputError(f"agent-mixture: {kind.name} cannot be mixed, as {reason}")
    return part


def why_not_mixed(agent: Agent) -> str:
    """With the way out; empty if it can be."""
    if not agent.has_choice:
        return "it predicts a report, and the states weigh preferences among arms. Fit it alone, and compare."
    if agent.responses[0].measures():
        return "its response is its own. Mix biased-coin, whose bias is then a drift rate, and give response='ddm'."
    if agent.learns() and type(agent).sequences is not Agent.sequences:
        return "it splits a session, and the states need all its trials in order. Let a parameter drift."
    if [stage.learn for stage in agent.stages] not in (["learn"], [None, "learn"]) or not agent.stages[-1].choice:
        return "a mixture has one choice or two, and then learns once, in the method learn."
    return ""


def _share_of(by_input: Any, part: Agent) -> dict[str, Any] | None:
    given = by_input if isinstance(by_input, Mapping) else {}  # the mixture refuses anything else
    return {name: value for name, value in given.items() if name in part.own_inputs()} or None


def _refuse_clashes(parts: list[Agent]) -> None:
    staged = [part.name for part in parts if len(part.stages) > 1]
    if len(staged) > 1:
        raise InputError(
            f"agent-mixture: only one agent can make the second choice, and {' and '.join(staged)} both do. "
            "Name it once: each state has its own weights within it."
        )
    declared: dict[str, Any] = {}
    for part in parts:
        for name, each in part.own_inputs().items():
            if declared.setdefault(name, each) != each:
                raise InputError(
                    f"agent-mixture: {part.name} cannot be mixed with an agent that means something else by {name!r}. "
                    "Fit each alone, and compare."
                )
