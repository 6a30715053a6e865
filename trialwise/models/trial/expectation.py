"""What a learner expects each option to pay, whether or not it says so itself."""

import math
from collections.abc import Mapping

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ZERO, Expr, symbol
from trialwise.models.definition import Definition
from trialwise.models.trial.scope import symbols
from trialwise.models.trial.wiring import REWARD, Passage, Trial

HELD, LARGER, OTHERWISE = 0.4, 0.6, 0.3  # to try a state with: its value, a larger reward, and every other number


def expected_rewards(trial: Trial, passage: Passage) -> np.ndarray:
    """One expression an option of the rewarded stage, or one for all, in the units in which the learner sees rewards.

    Without `expected_reward`, it is the state named `value`, or else the one state that follows a delta rule. A
    learner that rewards teach nothing expects 0. Of any other it is unknown: NaN.
    """
    agent, outcome = trial.agent, passage.outcome
    if type(agent).expected_reward is not Definition.expected_reward:
        return outcome.scope.call(agent.expected_reward, outcome.state)[""]
    shape = outcome.chosen.shape if outcome.chosen.size else ()
    fitting = [name for name, value in outcome.state.items() if value.shape == shape]
    if "value" in fitting and outcome.stage == 0:
        return outcome.state["value"]
    chosen = symbols("chosen", outcome.chosen.shape)
    learned = trial.learn(outcome.stage, trial.recorded.outcome.scope, trial.state, chosen, symbol(REWARD))
    if REWARD not in ex.symbols_in(each for value in learned.values() for each in value.flat):
        return np.array(ZERO)
    found = [name for name in fitting if _follows_delta_rule(trial.state[name].flat[0], learned[name].flat[0], chosen)]
    return outcome.state[found[0]] if len(found) == 1 else np.array(ex.wrap(math.nan))


def _follows_delta_rule(before: Expr, after: Expr, chosen: np.ndarray) -> bool:
    """Whether a larger reward raises the first option's state, and one equal to that state teaches it nothing."""
    untaught = {before: HELD} | dict.fromkeys(chosen, 0.0)
    taught = untaught | dict.fromkeys(chosen[:1], 1.0)
    matched = _evaluated(after, taught | {symbol(REWARD): HELD})
    exceeded = _evaluated(after, taught | {symbol(REWARD): LARGER})
    faded = _evaluated(after, untaught | {symbol(REWARD): 0.0})  # every arm may decay, chosen or not
    return exceeded > matched and (math.isclose(matched, HELD) or math.isclose(matched, faded))


def _evaluated(root: Expr, given: Mapping[Expr, float]) -> float:
    """NaN where that takes a function which only compiled code has."""
    known = {node: ex.wrap(value) for node, value in given.items()}
    for node in ex.in_order([root], stop=given):
        if node in known:
            continue
        operands = [known[each] for each in ex.operands(node)]
        if node.op in ("symbol", "constant"):
            known[node] = ex.wrap(OTHERWISE) if node.op == "symbol" else node
        elif node.op in ("stated", "block"):
            known[node] = operands[0]
        elif node.op == "select":
            known[node] = ex.select(*operands)
        else:
            known[node] = ex.apply(node.op, *operands, detail=node.detail)
    return known[root].detail if known[root].op == "constant" else math.nan
