"""The hidden chain's passes on evidence that was computed elsewhere."""

from typing import Any

import numpy as np

from trialwise.compiler.loops.packing import Packing
from trialwise.data import Sequences
from trialwise.models.statespace.kernels.markov.chain import EVIDENCE, Chain
from trialwise.models.statespace.kernels.passes import DATA, STEPS, Program
from trialwise.models.statespace.kernels.vectors import WIDTH, array, where, wide


def posteriors(evidence: np.ndarray, initial: np.ndarray, transition: np.ndarray) -> np.ndarray:
    """Filtered and smoothed probabilities, each shaped like the log `evidence`: (sequences, steps, states).

    `initial` has a row for each sequence, and `transition` a matrix for the move into each step.
    """
    count, steps, states = evidence.shape
    packing = Packing(Sequences.of_lengths(np.full(count, steps)), WIDTH, cutting=True)
    program = Program(packing, packing.data(evidence.reshape(-1, states)))
    moves = program.parameter(transition.reshape(1, count * steps, -1))
    chain = Chain(program, states, program.parameter(initial[None]), moves)
    program.add(_copy_evidence, states)
    chain.filter(smoothing=True)
    chain.smooth(counting=False)
    both = chain.filtered(), chain.smoothed()
    program.run()
    return np.reshape(both, (2, *evidence.shape))


def _copy_evidence(job: Any, settings: Any) -> None:
    data, evidence = wide(array(job, DATA)), wide(array(job, EVIDENCE))
    for t in range(job[STEPS]):
        for k in range(settings[0]):
            evidence[t, k] = where(data[t, k] < np.inf, data[t, k], 0.0)  # NaN lies past the end of a sequence
