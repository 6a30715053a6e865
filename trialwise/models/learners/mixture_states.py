"""The hidden states of a mixture after the fact: which one held on each trial, and which label each draw gives it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.loops.forward import Forward
from trialwise.data import Sequences
from trialwise.models.base import Latents
from trialwise.models.play.player import Player
from trialwise.models.state_labels import common_orders
from trialwise.models.statespace.kernels.markov.given import posteriors
from trialwise.models.trial.wiring import CHOICE, SCORED, Trial
from trialwise.parameters.declarations import Draws, family_of


def with_states(chunks: Iterator[Latents], player: Player, draws: Draws, states: range) -> Iterator[Latents]:
    """Add each state's probability, given the whole sequence and given the trials up to and including this one."""
    everything = player.agent.sequences(player.trials)
    made = player.happened
    sequence = everything.by_row(everything.numbers)
    place = np.full(len(made), -1)  # of each row, in the last pass
    covered = np.zeros(len(everything), bool)  # the sequences of that pass
    for chunk in chunks:
        if not covered[sequence[chunk.rows]].all():
            covered = np.bincount(sequence[chunk.rows], minlength=len(everything)) > 0
            own = everything.where(covered[sequence] & made)
            place[own.rows] = np.arange(len(own.rows))
            filtered, smoothed = _forward_backward(player, draws, states, own, place)
        for index, z in enumerate(states):
            for latents, found in ((chunk.smoothed, smoothed), (chunk.filtered, filtered)):
                # A missed trial is no evidence, and keeps the prediction.
                latents[f"state_{z}"] = chunk.smoothed[f"predicted_state_{z}"].copy()
                latents[f"state_{z}"][made[chunk.rows]] = found[place[chunk.rows[made[chunk.rows]]], :, index]
        yield chunk


def _forward_backward(player: Player, draws: Draws, states: range, sequences: Sequences, place: np.ndarray) -> Any:
    """Filtered and smoothed probabilities, each (the sequences' rows, draws, states)."""

    def build(trial: Trial) -> Forward:
        outputs = {}
        for z, logits, prior in zip(states, trial.first.logits, np.asarray(trial.first.weights), strict=True):
            evidence = replace(trial.first, logits=logits[None], weights=None).log_density(ex.symbol(CHOICE))
            outputs[f"evidence {z}"] = ex.select(ex.symbol(SCORED), evidence, ex.ZERO)
            outputs[f"predicted {z}"] = prior
            for j in states:
                outputs[f"odds {z} {j}"] = ex.ONE if z == j else trial.values[f"switch_odds[{z},{j}]"]
        return Forward(trial.step(outputs).keeping(outputs))

    result = np.empty((2, len(sequences.rows), draws.count, len(states)))
    for batch in player.batches(draws, sequences=sequences):
        outputs = np.stack(list(batch.run_whole(player.built("states", {}, build)).values()), axis=-1)
        by_state = outputs.reshape(len(outputs), batch.lanes, len(states), -1).swapaxes(0, 1)
        evidence, predicted, odds = by_state[..., 0], by_state[..., 1], by_state[..., 2:]
        # A trial's odds govern the move out of it, and a chain's transition the move into it.
        odds = np.roll(odds, 1, axis=1)
        both = posteriors(evidence, predicted[:, 0], odds / odds.sum(axis=-1, keepdims=True))
        both = both.swapaxes(1, 2).reshape(2, *batch.rows.shape, draws.count, -1)
        result[:, place[batch.rows[batch.present]]] = both[:, batch.present]
    return result


def relabelling(centres: Mapping[str, np.ndarray], by_state: Mapping[str, int], states: range) -> np.ndarray:
    """As `Model.relabelling`. `by_state` has the families whose first few indices are states, with how many."""
    names = list(centres)
    firsts = [name for name in names if by_state.get(family_of(name)) == 1 and state_of(name) == 1]
    by_weight = [[centres[_moved(name, {1: z}, 1)] for z in states] for name in firsts]
    weights = np.transpose(by_weight)  # (draws, states, weights)
    order = common_orders(weights, keys=-weights[..., 0]) + states.start

    def sources(old: np.ndarray) -> list[int]:
        mapping = dict(zip(states, old, strict=True))
        return [names.index(_moved(name, mapping, by_state.get(family_of(name), 0))) for name in names]

    distinct, which = np.unique(order, axis=0, return_inverse=True)
    return np.array([sources(each) for each in distinct])[which.ravel()]


def in_state(name: str, z: int) -> str:
    """`beta[2]` for `beta`, and `weight[2,tone]` for `weight[tone]`."""
    family, _, index = name.partition("[")
    return f"{family}[{z},{index}" if index else f"{family}[{z}]"


def state_of(name: str) -> int:
    return int(re.split(r"[\[,\]]", name)[1])


def _moved(name: str, states: Mapping[int, int], indices: int) -> str:
    """The same element for other states, which are the first few of its indices."""
    if not indices:
        return name
    parts = name.partition("[")[2].removesuffix("]").split(",")
    return f"{family_of(name)}[{','.join([*(str(states[int(z)]) for z in parts[:indices]), *parts[indices:]])}]"
