"""The best path of a hidden chain, and paths drawn from its posterior. Cut sequences are swept as in `chain`."""

import math
from typing import Any

import numpy as np

from trialwise.models.statespace.kernels.markov.chain import (
    EVIDENCE,
    FILTERED,
    LOGS,
    OWN_SLOTS,
    ROW,
    Chain,
    begin,
    hand_on,
    largest,
    store_logs,
)
from trialwise.models.statespace.kernels.passes import CUT, FRESH, POINTWISE, REMAINING, STEPS
from trialwise.models.statespace.kernels.vectors import (
    WIDTH,
    anywhere,
    array,
    from_next_lane,
    maximum,
    part,
    unrolled,
    where,
    wide,
)

PATH, ENDS, NOISE, HANDED, POINTERS = range(OWN_SLOTS, OWN_SLOTS + 5)


def best_path(chain: Chain) -> np.ndarray:
    """Viterbi's. POINTWISE is left finite if there is any path."""
    program = chain.program
    chain.remember(every_step=False)
    program.region(1, slot=PATH)
    program.region(1, 1, ENDS)
    if program.packing.has_cuts:
        program.region(chain.states, slot=POINTERS)
    else:
        program.places[POINTERS] = program.places[EVIDENCE]  # which a single sweep reads only once
    chain.add(_best_scores)
    chain.add(_follow_pointers)
    return program.output(PATH, 1, whole=True)[..., 0]


def drawn_path(chain: Chain, rng: np.random.Generator) -> np.ndarray:
    program = chain.program
    chain.filter(kept=True, in_logs=True)
    program.table(rng.gumbel(size=(program.repeats, len(program.packing.rows), chain.states, WIDTH)), "step", NOISE)
    program.region(1, slot=PATH)
    program.region(chain.states**2, 1, HANDED)
    program.add(_draw_backwards, chain.states)
    return program.output(PATH, 1, whole=True)[..., 0]


@unrolled
def _best_scores(job: Any, settings: Any, states: int) -> None:
    """The log probability of the best path into each state, less the best of all, and where that path came from."""
    logs, row, fresh = wide(array(job, LOGS)), wide(array(job, ROW)), wide(array(job, FRESH))[0] > 0.0
    evidence, scores, pointers = wide(array(job, EVIDENCE)), wide(array(job, FILTERED)), wide(array(job, POINTERS))
    pointwise, ends, remaining = wide(array(job, POINTWISE)), wide(array(job, ENDS)), wide(array(job, REMAINING))[0]
    begin(job, settings[0], True)
    for sweep in range(WIDTH if job[CUT] else 1):
        for t in range(job[STEPS]):
            shift, top = largest(evidence, t, states), -math.inf
            for k in range(states):
                arriving, source = scores[t - 1, 0] + logs[t, k], 0.0
                for j in range(1, states):
                    other = scores[t - 1, j] + logs[t, j * states + k]
                    source, arriving = where(other > arriving, j, source), maximum(other, arriving)
                score = (arriving if t else where(fresh, 0.0, arriving)) + (evidence[t, k] - shift)
                row[k], pointers[t, k], top = score, source, maximum(top, score)
            pointwise[t, 0] = top
            if anywhere(remaining == t + 1):
                for k in range(settings[0] - 1, -1, -1):
                    ends[0] = where((remaining == t + 1) & (row[k] == top), k, ends[0])
            if not store_logs(scores, row, top, t, states, sweep):
                return
        hand_on(scores, job[STEPS], states)


@unrolled
def _follow_pointers(job: Any, settings: Any, states: int) -> None:
    pointers, path = wide(array(job, POINTERS)), wide(array(job, PATH))
    end, remaining = wide(array(job, ENDS))[0], wide(array(job, REMAINING))[0]
    before = end
    for sweep in range(WIDTH if job[CUT] else 1):
        before = from_next_lane(before)
        for t in range(job[STEPS] - 1, -1, -1):
            state = where(remaining > t + 1, before, end)
            if sweep and not anywhere((state != path[t, 0]) & (remaining > t)):
                return
            path[t, 0], before = state, pointers[t, 0]
            for k in range(1, states):
                before = where(state == k, pointers[t, k], before)


def _draw_backwards(job: Any, settings: Any) -> None:
    """The best state under Gumbel noise, given the one that follows, is a draw."""
    states, steps, remaining = settings[0], job[STEPS], wide(array(job, REMAINING))[0]
    filtered, logs, path = wide(array(job, FILTERED)), wide(array(job, LOGS)), wide(array(job, PATH))
    noise, handed = wide(array(job, NOISE)), wide(array(job, HANDED))  # the moves into the next lane
    for at in range(states * states):
        handed[at] = from_next_lane(logs[at])
    for sweep in range(WIDTH if job[CUT] else 1):
        following = from_next_lane(path[0]) if sweep else 0.0 * remaining
        for t in range(steps - 1, -1, -1):
            target, top, best = where(remaining > t + 1, following, -1.0), -math.inf, 0.0
            moves = part(logs, (t + 1, 0)) if t + 1 < steps else handed
            for j in range(states):
                score = 0.0
                for k in range(states):
                    score = where(target == k, moves[j * states + k], score)
                score += filtered[t, j] + noise[t, j]
                best, top = where(score > top, j, best), maximum(score, top)
            if sweep and not anywhere(best != path[t, 0]):
                return
            path[t, 0] = following = best
