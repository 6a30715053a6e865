"""How an agent chooses, and how it lives through the table: resets, contexts, misses and forced trials."""

from collections.abc import Iterator

import numpy as np

from trialwise.data import Trials
from trialwise.errors import counted
from trialwise.models import catalogue
from trialwise.models.agent import Agent
from trialwise.models.responses.base import Response
from trialwise.models.responses.signal import SIGNAL
from trialwise.report.wording import in_words


def choice_rule(agent: Agent, trials: Trials) -> Iterator[str]:
    first, *later = zip(catalogue.response_names(agent), agent.responses, strict=True)
    if agent.has_choice:
        whose = "In the first choice, an" if len(agent.stages) > 1 else "An"
        yield f"{whose} arm's logit was {_logit(agent, trials)}."
    yield _response(*first)
    for name, response in later:
        if response is agent.signal:
            yield response.description
        elif name == first[0]:
            yield "A later choice followed the same rule, with its preferences alone as the logits."
        else:
            yield _response(name, response, "A further")


def _logit(agent: Agent, trials: Trials) -> str:
    used = [name for name, each in agent.parameters(trials).items() if each.fixed != 0]
    parts = ["its preference"]
    if "stickiness" in used:
        parts.append("stickiness if it was the last choice")
    if "bias" in used:
        parts.append(f"bias if it was arm {trials.arms[1]}")
    if any(name.startswith("bias[") for name in used):
        parts.append(f"its bias against arm {trials.arms[0]}")
    return ", plus ".join(parts)


def _response(name: str, response: Response, which: str = "The") -> str:
    rule = response.description or " ".join((type(response).__doc__ or "").split("\n\n")[0].split())
    return f"{which} response model was {name}" + (f": {rule}" if rule else ".")


def course_of_trials(agent: Agent, trials: Trials) -> Iterator[str]:
    yield from _resets(agent, trials)
    yield from _unusual_trials(agent, trials)
    if agent.offered(trials) is not None:
        yield "What the agent learned belonged to the option on offer, not to the arm at which it stood."
        yield "A trial with a lone option was not scored."
    if trials.accuracy_coded:
        yield "Choices were coded by accuracy, so an arm was no place."
    for declared in agent.inputs(trials).values():
        if declared.name != SIGNAL and declared.is_in(trials):
            columns = [trials.column(name).name for name in declared.columns(trials).values()]
            if columns != [declared.name]:
                yield f"The input {declared.name} was read from {in_words(map(repr, columns))}."


def _resets(agent: Agent, trials: Trials) -> Iterator[str]:
    if agent.options["carry_over"]:
        yield "The agent's state ran on from each of a subject's sessions into the next."
    elif trials.session.max() >= len(trials.subjects):
        yield "The agent's state was reset at the start of each session."
    else:
        yield "The agent's state was never reset within a subject."
    if trials.block and not trials.has("new_block"):
        yield f"It ran on through the blocks of column {trials.block!r}."
    if trials.context.any():
        yield (
            f"Each context (column {trials.roles['context']!r}) was a problem of its own, with its own state and last "
            "choice, and the same parameters."
        )


def _were(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'was' if count == 1 else 'were'}"


def _unusual_trials(agent: Agent, trials: Trials) -> Iterator[str]:
    if not agent.has_choice:
        if unscored := int((~agent.scored(trials)).sum()):
            yield f"{_were(unscored, 'trial')} learned from, but not scored."
        return
    made = trials.choice >= 0
    misses = _were(int((~made).sum()), "missed trial")
    if made.all():
        yield "No trial was missed."
    elif agent.responses[0].censors():
        yield f"{misses} scored as responses that did not come in time."
    elif agent.learns_when_missed:
        yield f"{misses} not scored, but the agent learned from what was shown."
    else:
        yield f"{misses} left out, and changed nothing in the agent."
    if forced := int((made & trials.forced).sum()):
        yield f"{_were(forced, 'forced trial')} learned from and set the last choice, which was not scored."
    if agent.needs_rewards and (unpaid := int((made & np.isnan(trials.reward)).sum())):
        yield f"After {counted(unpaid, 'choice')} with no recorded reward, the agent treated every arm as unchosen."
