"""A chain's stationary distribution, and its gradient back to the transitions."""

from typing import Any

import numpy as np

from trialwise.models.statespace.kernels.passes import Program
from trialwise.models.statespace.kernels.vectors import array, kernel, like, matrix, where, wide


@kernel
def _stationary(job: Any, settings: Any, initial: Any) -> None:
    """By state reduction (Grassmann, Taksar and Heyman), which subtracts nothing.

    State s leads by its m-th transition to (s·choices + m) mod states: the next history of a chain of any order.
    """
    transition, work = like(initial, array(job, settings[1])), like(initial, array(job, settings[2]))
    states, choices, backward = settings[3], settings[4], settings[5]
    for s in range(states):
        for k in range(states):
            work[s, k] = 0.0
        for m in range(choices):
            work[s, (s * choices + m) % states] = transition[s * choices + m]
    for n in range(states - 1, 0, -1):
        leaving = 0.0
        for k in range(n):
            leaving += work[n, k]
        work[n, n] = leaving
        for s in range(n):
            work[s, n] /= leaving
            for k in range(n):
                work[s, k] += work[s, n] * work[n, k]
    share, worth = matrix(work, states, 1), matrix(work, states + 1, 1)
    share[0] = total = 1.0
    for n in range(1, states):
        share[n] = 0.0
        for s in range(n):
            share[n] += share[s] * work[s, n]
        total += share[n]
    for s in range(states):
        initial[s] = share[s] / total
    if not backward:
        return
    # The worth h of being in each state solves (I - A) h = g - mean(g), where g is the gradient by `initial`.
    starts, counts = like(initial, array(job, settings[0] + 1)), like(initial, array(job, settings[1] + 1))
    mean = 0.0
    for s in range(states):
        mean += starts[s]
    for s in range(states):
        worth[s] = where(initial[s] > 0.0, starts[s] / initial[s], 0.0) - mean
    for n in range(states - 1, 0, -1):
        for s in range(n):
            worth[s] += work[s, n] * worth[n]
    worth[0] = 0.0
    for n in range(1, states):
        for k in range(n):
            worth[n] += work[n, k] * worth[k]
        worth[n] /= work[n, n]
    for at in range(states * choices):
        counts[at] += transition[at] * initial[at // choices] * worth[at % states]


def _stationary_wide(job: Any, settings: Any) -> None:
    _stationary(job, settings, wide(array(job, settings[0])))


def _stationary_narrow(job: Any, settings: Any) -> None:
    _stationary(job, settings, array(job, settings[0]))


def add_stationary(program: Program, initial: int, transition: int, shape: tuple[int, int], backward: bool) -> None:
    """Set `initial` from `transition`; `backward`, also move its counts onto those of `transition`."""
    function = _stationary_wide if program.width > 1 else _stationary_narrow
    program.add(function, initial, transition, program.region(shape[0], shape[0] + 2), *shape, backward)


def stationary(transition: np.ndarray, starts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """For matrices of shape (count, states, choices): their stationary distributions, and the counts of
    transitions that have the same gradient as the given counts of `starts`."""
    count, states, choices = transition.shape
    program = Program.bare(1, count)
    initial, counts = np.empty((count, 1, states)), np.zeros((count, 1, states * choices))
    initial_slot, transition_slot = program.table(initial, "all"), program.table(transition[:, None], "all")
    program.table(counts, "all", transition_slot + 1)
    if starts is not None:
        program.table(starts[:, None], "all", initial_slot + 1)
    add_stationary(program, initial_slot, transition_slot, (states, choices), starts is not None)
    program.run()
    return initial[:, 0], counts.reshape(transition.shape)
