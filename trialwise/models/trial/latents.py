"""A trial's latents: what the learner holds before the outcome, and what it makes of the outcome."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, ZERO, Expr, symbol
from trialwise.errors import InputError
from trialwise.models.responses.choice_rule import one_hot
from trialwise.models.state import State
from trialwise.models.trial.expectation import expected_rewards
from trialwise.models.trial.scope import Arrays, flag
from trialwise.models.trial.wiring import MADE, SCORED, Named, Passage, Trial

AT_OUTCOME = (  # the names that learners share; the first four are every learner's
    "chosen_value",
    "unchosen_value",
    "prediction_error",
    "choice_surprise",
    "learning_rate",
    "chosen_uncertainty",
    "information_gain",
)
HAS_REWARD = "has a reward"
REWARD_SCALE, REWARD_ORIGIN = "reward scale", "reward origin"  # table's reward = origin + scale × learner's


class Units(NamedTuple):
    """Those in which rewards are reported, and whether the trial has one."""

    origin: Expr
    scale: Expr
    has_reward: Expr


TABLES_UNITS = Units(symbol(REWARD_ORIGIN), symbol(REWARD_SCALE), flag(HAS_REWARD))
LEARNERS_UNITS = Units(ZERO, ONE, ONE)  # an empty reward is then 0, so that no gradient meets a NaN


def all_latents(
    trial: Trial, labels: Sequence[str], passage: Passage | None = None, units: Units = TABLES_UNITS
) -> Named:
    """Where the learner's `report` has a name of its own for one at the outcome, that stands."""
    passage = passage or trial.recorded
    held = before_outcome(trial, labels, passage)
    return held | {name: each for name, each in at_outcome(trial, labels, passage, units).items() if name not in held}


def before_outcome(trial: Trial, labels: Sequence[str], passage: Passage | None = None) -> Named:
    """The agent's report, its drifting parameters and its choice probabilities."""
    passage = passage or trial.recorded
    reported = passage.scope.call(lambda state, p: State(**trial.agent.report(state, p)), trial.state)
    named = _by_element(trial, reported, labels)
    named |= {walk.parameter: trial.values[walk.parameter] for walk in trial.walks}
    if not trial.agent.has_choice:
        predicted = passage.predictions[0].logits
        return named | ({"prediction": predicted.item()} if predicted.size == 1 else {})
    # Of two arms' probabilities, the second says it all.
    for label, chance in list(zip(labels, passage.predictions[0].probabilities(), strict=True))[trial.arms == 2 :]:
        named[f"choice_probability_{label}"] = chance
    return named


def at_outcome(trial: Trial, labels: Sequence[str], passage: Passage, units: Units) -> Named:
    """Those that every learner has, and the learner's own. Each is NaN where what it speaks of did not happen."""
    agent, outcome = trial.agent, passage.outcome
    reward = _only_if(units.has_reward * outcome.made, outcome.reward)
    scope = outcome.scope.with_values({"reward_unit": units.scale})
    reported = scope.call(
        lambda state, p, seen, paid: State(**agent.report_outcome(state, p, seen, paid)),
        outcome.state,
        seen=outcome.chosen,
        paid=reward,
    )
    own = _by_element(trial, reported, labels)
    common = _values_and_error(trial, passage, reward, units)
    if agent.has_choice:
        chance = passage.predictions[0].probabilities() @ one_hot(passage.actions[0].chosen, trial.arms)
        common["choice_surprise"] = _only_if(flag(SCORED) * passage.actions[0].made, -ex.log(chance))
    if agent.learns_when_missed:
        return common | own
    # A missed trial is otherwise skipped, and `play.latents` knows by this flag what not to fill in there.
    made = passage.actions[0].made if agent.runs_without_choice() else flag(MADE)
    return {name: _only_if(made, value) for name, value in (common | own).items()}


def _values_and_error(trial: Trial, passage: Passage, reward: Expr, units: Units) -> Named:
    outcome, expected = passage.outcome, expected_rewards(trial, passage)
    if expected.shape not in ((), outcome.chosen.shape):
        raise InputError(
            f"{trial.agent.name}: expected_reward must give one value an arm or one number, not shape {expected.shape}."
        )
    origin, scale = units.origin, units.scale
    chosen_value = outcome.chosen @ expected if expected.ndim else expected.item()
    named = {"chosen_value": origin + scale * chosen_value}
    if trial.agent.has_choice:
        others = (1 - outcome.chosen) * (trial.offering.available if trial.offering else 1)
        named["unchosen_value"] = origin + scale * (others * expected).sum() / others.sum()
    named["prediction_error"] = scale * (reward - chosen_value)
    return {name: _only_if(outcome.made, value) for name, value in named.items()}


def _by_element(trial: Trial, arrays: Arrays, labels: Sequence[str]) -> Named:
    named: Named = {}
    for name, value in arrays.items():
        is_by_arm = value.shape == (trial.arms,)
        parts = labels if is_by_arm else range(value.size)
        names = [f"{name}_{part}" for part in parts] if value.ndim else [name]
        if trial.offering and is_by_arm:
            value = trial.offering.blanked(value)
        named |= dict(zip(names, value.flat, strict=True))
    return named


def _only_if(condition: Expr, value: Expr) -> Expr:
    return ex.select(condition, value, math.nan)
