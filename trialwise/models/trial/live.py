"""One trial in which the agent responds and a task answers, as a `Step`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, ZERO, Expr, symbol
from trialwise.compiler.step import Step
from trialwise.compiler.tracing.arrays import each
from trialwise.data import Trials
from trialwise.errors import InputError, counted
from trialwise.models.definition import STIMULUS
from trialwise.models.inputs import Input
from trialwise.models.responses import choice_rule
from trialwise.models.stage import Stage
from trialwise.models.tasks.base import Task
from trialwise.models.trial.latents import REWARD_SCALE, all_latents
from trialwise.models.trial.prediction import Prediction
from trialwise.models.trial.scope import Arrays, Scope, flag, fresh_noise, symbols
from trialwise.models.trial.signalled import SignalledTrial
from trialwise.models.trial.wiring import CHOICE, SCORED, TAUGHT, Action, Named, Recorded, Trial, flattened

OUTCOMES = "outcomes"  # what every arm paid, which a learner may be shown
HIGH_REWARD = "high reward"


def live_step(trial: SignalledTrial, task: Task, inputs: Mapping[str, Input], latents: bool) -> Step:
    """Its outputs are `choice`, `reward`, the inputs that were drawn, and if asked the latents."""
    source = _Live(trial, task, inputs)
    passage = trial.through(source)
    source.refuse_replays()
    signal, after_signal = trial.drawn_signal(passage, source.noise)
    outputs = source.outputs | signal | (all_latents(trial, trial.agent.arms(task.design), passage) if latents else {})
    step = trial.step(outputs, passage)
    start = {**step.start, **flattened(source.places, source.start)}
    following = {**step.following, **after_signal, **flattened(source.places, source.state)}
    return Step(start, following, outputs, step.memory).keeping(outputs)


class _Live(Recorded):
    def __init__(self, trial: Trial, task: Task, inputs: Mapping[str, Input]) -> None:
        self.trial, self.task, self.inputs, self.noise = trial, task, inputs, fresh_noise()
        values = {name: symbols(f"task {name}", value.shape[1:]) for name, value in task.values.items()}
        self.scope = Scope(values, {"arms": trial.arms})
        self.start = self.scope.call(lambda _, p: task.start(p))
        self.places = {name: symbols(f"task state {name}", value.shape) for name, value in self.start.items()}
        self.state = dict(self.places)
        self.outputs: Named = {}
        self.supplied: set[str] = set()

    @property
    def _design(self) -> Trials:
        return self.task.design

    def shown(self) -> Arrays:
        return self._take(self.scope.call(lambda state, p: self.task.show(state, p, self.noise), self.state))

    def act(self, stage: Stage, prediction: Prediction, is_first: bool) -> Action:
        drawn = prediction.sample(self.noise)
        if stage.choice is None and not is_first:
            return Action(ZERO, ONE, ZERO, self._reveal(drawn))
        chosen, made = drawn.pop("choice", np.array(ZERO)).item(), ONE
        if stage.choice is None:
            one_hot = prediction.scope.values[STIMULUS] if self.trial.agent.takes_stimulus else np.empty(0, object)
        else:
            if is_first:
                # A forced or missed trial stays so.
                chosen = ex.select(flag(SCORED), chosen, ex.select(prediction.made, symbol(CHOICE), -1))
                made = ONE if prediction.made is ONE else ex.less(-1, chosen)
                self.outputs["choice"] = chosen
            else:
                drawn[stage.choice] = np.array(chosen)
            one_hot = np.array(choice_rule.one_hot(chosen, prediction.logits.shape[1])) * made
        scope = replace(self.scope, constants={"arms": self.trial.arms, "stage": stage.choice})
        answer = scope.call(lambda s, p, taken: self.task.answer(s, p, taken, self.noise), self.state, taken=one_hot)
        revealed = self._reveal(drawn) | self._take(answer)
        return Action(chosen, made, made * flag(TAUGHT) * self._as_seen(self.outputs.get("reward", ZERO)), revealed)

    def _as_seen(self, paid: Any) -> Expr:
        if self.trial.agent.binary_rewards:
            return ex.equal(paid, symbol(HIGH_REWARD))
        return paid / symbol(REWARD_SCALE)

    def _take(self, answer: Arrays) -> Arrays:
        """Note the task's new state and its reward. Returns the learner's inputs among the rest."""
        name = type(self.task).__name__
        if "" in answer:
            raise InputError(f"{name}: start, show and answer must return State(name=value, ...).")
        for key in answer.keys() & self.state.keys():
            if answer[key].shape != self.start[key].shape:
                raise InputError(
                    f"{name}: {key} starts with shape {self.start[key].shape}, then has {answer[key].shape}."
                )
            self.state[key] = answer[key]
        if "reward" in answer:
            if answer["reward"].ndim:
                raise InputError(f"{name}: reward must be one number, such as (chosen * payoffs).sum().")
            self.outputs["reward"] = answer["reward"].item()
        revealed = self._reveal(answer)
        if OUTCOMES in answer and OUTCOMES in self.trial.scope.values:
            self.supplied.add(OUTCOMES)
            # The table says which outcomes the learner is shown; the task, what they are.
            recorded = self.trial.scope.values[OUTCOMES]
            paid = each(_where_shown, [recorded, answer[OUTCOMES]])
            self.outputs |= {f"outcome_{arm}": value for arm, value in zip(self._design.arms, paid, strict=True)}
            seen = each(self._as_seen, [answer[OUTCOMES]])
            revealed[OUTCOMES] = each(_where_shown, [recorded, seen])
        return revealed

    def _reveal(self, drawn: Arrays) -> Arrays:
        revealed = {}
        for name in (name for name in self.inputs if name in drawn):
            keys = self.inputs[name].columns(self._design)
            if drawn[name].size != len(keys):
                raise InputError(
                    f"{name} must be {counted(len(keys), 'number')} in a simulation; a label is its level's index."
                )
            self.outputs |= dict(zip(keys, drawn[name].flat, strict=True))
            revealed[name] = self.inputs[name].from_drawn(drawn[name])
            self.supplied.add(name)
        return revealed

    def refuse_replays(self) -> None:
        agent, task = self.trial.agent, type(self.task).__name__
        depending = [name for name, each in self.inputs.items() if each.after]
        for name in [*depending, *[OUTCOMES] * (OUTCOMES in self.trial.scope.values)]:
            if name not in self.supplied:
                raise InputError(
                    f"{agent.name}'s input {name!r} depends on what is chosen, so it cannot be replayed from the "
                    f"table, and the task {task} does not supply it. Pass a tw.Task whose answer returns {name}."
                )
        if agent.needs_rewards and "reward" not in self.outputs:
            raise InputError(f"{agent.name} learns from rewards, and {task} pays none. Return reward= from its answer.")


def _where_shown(recorded: Expr, drawn: Expr) -> Expr:
    """An outcome that the table leaves empty stays so."""
    return ex.select(ex.equal(recorded, recorded), drawn, recorded)
