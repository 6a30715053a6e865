"""Forward-backward for a hidden chain, given each state's log evidence on each step.

Probabilities are rescaled on every step while all transitions are far from zero: each state is then refilled
on each step, so what underflows cannot matter later. Otherwise the filter is kept in logs.

A sequence that is cut into lanes is swept again, each lane starting where its neighbour ended, until the new
values meet the old ones. A chain that forgets meets them within a few steps, and none needs more sweeps than lanes.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from trialwise.models.statespace.kernels.passes import (
    AS_PROBABILITIES,
    CUT,
    FIRST_SLOT,
    FRESH,
    NOTE,
    POINTWISE,
    REMAINING,
    STEPS,
    Program,
)
from trialwise.models.statespace.kernels.vectors import (
    WIDTH,
    absolute,
    anywhere,
    array,
    exp,
    from_next_lane,
    from_previous_lane,
    kernel,
    log,
    maximum,
    unrolled,
    where,
    wide,
)

INITIAL, STARTS, TRANSITION, COUNTS, LOGS, EVIDENCE, FILTERED, PREDICTED, ROW, OWN_SLOTS = range(
    FIRST_SLOT, FIRST_SLOT + 10
)
SMOOTHED = EVIDENCE  # the evidence is spent by then
SAFE_TRANSITION = 1e-100
UNROLLED = (2, 3, 4)  # with so few states, counting a loop costs as much as its arithmetic
MET = 1e-13
LOWEST = -1e300  # stands in for the log of zero where it is subtracted
NEGLIGIBLE = -45.0  # a log share of a sum that cannot change it


@functools.cache
def _as_pass(body: Any, known_states: int) -> Callable[..., None]:
    def run(job: Any, settings: Any) -> None:
        body(job, settings, known_states)

    def run_any(job: Any, settings: Any) -> None:
        body(job, settings, settings[0])

    chosen = run if known_states else run_any
    chosen.__qualname__ = f"{body.__name__}_{known_states}"  # compiled code is stored by name
    return chosen


class Chain:
    """Adds the chain's passes to a program. EVIDENCE must get the densities before `filter`."""

    def __init__(self, program: Program, states: int, initial: int, transition: int) -> None:
        self.program, self.states = program, states
        program.alias(INITIAL, initial)
        program.alias(TRANSITION, transition)
        program.region(states * states, slot=LOGS, varying=program.varies(transition))
        program.region(states, slot=EVIDENCE)
        program.region(states, 1, ROW)

    def add(self, body: Any, *settings: Any) -> None:
        self.program.add(_as_pass(body, self.states * (self.states in UNROLLED)), self.states, *settings)

    def remember(self, every_step: bool) -> None:
        """A single row stays in the fastest cache, but a further sweep needs every step to compare with."""
        self.program.region(self.states, slot=FILTERED, varying=every_step or self.program.packing.has_cuts)

    def filter(self, kept: bool = False, smoothing: bool = False, in_logs: bool = False) -> None:
        self.remember(kept or smoothing)
        self.program.region(self.states, slot=PREDICTED, varying=smoothing)
        self.add(_filter, in_logs)

    def smooth(self, counting: bool) -> None:
        """With `counting`, add the expected starts and transitions to STARTS and COUNTS."""
        self.add(_smooth, counting)

    def filtered(self) -> np.ndarray:
        """After any smoothing."""
        self.program.add(_leave_logs, self.states)
        return self.program.output(FILTERED, self.states)

    def smoothed(self) -> np.ndarray:
        return self.program.output(SMOOTHED, self.states)

    def pairs(self) -> np.ndarray:
        """Smooths. Row t has the joint probabilities of the states on rows t - 1 and t."""
        self.program.region(self.states, slot=STARTS, varying=False)
        self.program.clear(self.program.region(self.states**2, slot=COUNTS), self.states**2)
        self.smooth(counting=True)
        return self.program.output(COUNTS, self.states**2)


@kernel
def begin(job: Any, states: int, in_logs: bool) -> None:
    """Fold the start into the first evidence, and guess what precedes each lane."""
    initial, evidence, filtered = wide(array(job, INITIAL)), wide(array(job, EVIDENCE)), wide(array(job, FILTERED))
    transition, logs, fresh = wide(array(job, TRANSITION)), wide(array(job, LOGS)), wide(array(job, FRESH))[0]
    if in_logs and job[AS_PROBABILITIES]:
        job[AS_PROBABILITIES] = False
        for at in range(states * job[STEPS]):
            evidence[at] = log(evidence[at])
    for k in range(states):
        start = where(fresh > 0.0, initial[k], 1.0)
        evidence[k] = evidence[k] * start if job[AS_PROBABILITIES] else evidence[k] + log(start)
        filtered[-1, k] = 0.0 if in_logs else 1.0 / states
    if in_logs:
        for at in range(states * states * (job[STEPS] if transition.stride else 1)):
            logs[at] = log(transition[at])


@kernel
def hand_on(filtered: Any, steps: int, states: int) -> None:
    for k in range(states):
        filtered[-1, k] = from_previous_lane(filtered[steps - 1, k])


@unrolled
def largest(values: Any, t: int, states: int) -> Any:
    top = values[t, 0]
    for k in range(1, states):
        top = maximum(top, values[t, k])
    return top


@unrolled
def store_logs(filtered: Any, row: Any, log_total: Any, t: int, states: int, sweep: int) -> bool:
    """Keep `row` less `log_total` as step t. Returns whether that differs from what an earlier sweep left."""
    moved = sweep == 0
    for k in range(states):
        new = row[k] - log_total
        moved = moved or anywhere(absolute(new - filtered[t, k]) > MET * (1.0 - maximum(new, filtered[t, k])))
        filtered[t, k] = new
    return moved


@kernel
def _step_in_logs(job: Any, states: int, t: int, sweep: int) -> bool:
    logs, row, fresh = wide(array(job, LOGS)), wide(array(job, ROW)), wide(array(job, FRESH))[0] > 0.0
    evidence, filtered, predicted = wide(array(job, EVIDENCE)), wide(array(job, FILTERED)), wide(array(job, PREDICTED))
    shift, total = largest(evidence, t, states), 0.0
    for k in range(states):
        top, share = LOWEST, 0.0
        for j in range(states):
            top = maximum(top, filtered[t - 1, j] + logs[t, j * states + k])
        for j in range(states):
            term = filtered[t - 1, j] + logs[t, j * states + k] - top
            if anywhere(term > NEGLIGIBLE):
                share += exp(term)
        arriving = top + log(share)
        predicted[t, k] = arriving = arriving if t else where(fresh, 0.0, arriving)
        row[k] = arriving + (evidence[t, k] - shift)
    top = largest(row, 0, states)
    for k in range(states):
        row[k] -= top
        total += exp(row[k])
    log_total = log(total)
    wide(array(job, POINTWISE))[t, 0] = shift + top + log_total
    return store_logs(filtered, row, log_total, t, states, sweep)


@unrolled
def _rescaled_sweep(job: Any, states: int, sweep: int) -> bool:
    """Returns whether it got to the end without meeting the last sweep."""
    transition, row, fresh = wide(array(job, TRANSITION)), wide(array(job, ROW)), wide(array(job, FRESH))[0] > 0.0
    evidence, filtered, predicted = wide(array(job, EVIDENCE)), wide(array(job, FILTERED)), wide(array(job, PREDICTED))
    pointwise, as_probabilities = wide(array(job, POINTWISE)), job[AS_PROBABILITIES]
    for t in range(job[STEPS]):
        shift = 0.0 if as_probabilities else largest(evidence, t, states)
        total, moved = 0.0, sweep == 0
        for k in range(states):
            arriving = filtered[t - 1, 0] * transition[t, k]
            for j in range(1, states):
                arriving += filtered[t - 1, j] * transition[t, j * states + k]
            predicted[t, k] = arriving = arriving if t else where(fresh, 1.0, arriving)
            row[k] = joint = arriving * (evidence[t, k] if as_probabilities else exp(evidence[t, k] - shift))
            total += joint
        scale = 1.0 / total
        for k in range(states):
            new = row[k] * scale
            moved = moved or anywhere(absolute(new - filtered[t, k]) > MET * new)
            filtered[t, k] = new
        pointwise[t, 0] = shift + log(total)
        if not moved:
            return False
    return True


@unrolled
def _filter(job: Any, settings: Any, states: int) -> None:
    in_logs, steps, transition = settings[1] > 0, job[STEPS], wide(array(job, TRANSITION))
    for at in range(settings[0] ** 2 * (steps if transition.stride else 1)):
        in_logs = in_logs or anywhere(transition[at] < SAFE_TRANSITION)
    job[NOTE] = in_logs
    begin(job, settings[0], in_logs)
    for sweep in range(WIDTH if job[CUT] else 1):
        if not (in_logs or _rescaled_sweep(job, states, sweep)):
            return
        for t in range(steps * in_logs):
            if not _step_in_logs(job, settings[0], t, sweep):
                return
        hand_on(wide(array(job, FILTERED)), steps, states)


@unrolled
def _sweep_back(job: Any, states: int, in_logs: bool, counting: bool, may_meet: bool) -> bool:
    """Smooth each step from the next. Returns whether it met the last sweep."""
    transition, logs, counts = wide(array(job, TRANSITION)), wide(array(job, LOGS)), wide(array(job, COUNTS))
    filtered, predicted, smoothed = wide(array(job, FILTERED)), wide(array(job, PREDICTED)), wide(array(job, SMOOTHED))
    row, remaining, fresh = wide(array(job, ROW)), wide(array(job, REMAINING))[0], wide(array(job, FRESH))[0]
    for t in range(job[STEPS] - 1, -1, -1):
        counted, moved = where(remaining > t, 1.0 if t else 1.0 - fresh, 0.0), not may_meet
        for k in range(states):
            row[k] = smoothed[t, k] if in_logs else smoothed[t, k] / predicted[t, k]
        for j in range(states):
            total, before = 0.0, filtered[t - 1, j]
            for k in range(states):
                at = j * states + k
                if in_logs:
                    term = before + logs[t, at] - maximum(predicted[t, k], LOWEST)
                    pair = exp(term) * row[k] if anywhere(term > LOWEST) else 0.0
                else:
                    pair = before * transition[t, at] * row[k]
                total += pair
                if counting:
                    counts[t, at] += counted * pair
            moved = moved or anywhere(absolute(total - smoothed[t - 1, j]) > 0.1 * MET)
            smoothed[t - 1, j] = total
        if not moved:
            return True
    return False


@unrolled
def _smooth(job: Any, settings: Any, states: int) -> None:
    counting, last = settings[1] > 0, job[STEPS] - 1
    filtered, smoothed, starts = wide(array(job, FILTERED)), wide(array(job, SMOOTHED)), wide(array(job, STARTS))
    fresh, remaining = wide(array(job, FRESH))[0], wide(array(job, REMAINING))[0]
    for k in range(settings[0]):
        smoothed[last, k] = exp(filtered[last, k]) if job[NOTE] else filtered[last, k]
    sweep, final = 0, not job[CUT]
    while True:
        if job[NOTE]:
            met = _sweep_back(job, settings[0], True, counting and final, sweep > 0 and not final)
        else:
            met = _sweep_back(job, states, False, counting and final, sweep > 0 and not final)
        if final or (met and not counting):
            break
        total = 0.0  # the one thing that a sweep never forgets, so rounding must not leave it off 1
        for k in range(settings[0]):
            total += smoothed[-1, k]
        for k in range(settings[0]):
            smoothed[last, k] = where(remaining > last + 1, from_next_lane(smoothed[-1, k] / total), smoothed[last, k])
        sweep += 1
        final = met or sweep == WIDTH - 1
    for k in range(settings[0] * counting):
        starts[k] += where(remaining > 0.0, fresh * smoothed[k], 0.0)


def _leave_logs(job: Any, settings: Any) -> None:
    filtered = wide(array(job, FILTERED))
    for at in range(settings[0] * job[STEPS] * job[NOTE]):
        filtered[at] = exp(filtered[at])
