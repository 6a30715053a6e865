"""Free-running simulation of a chain, and of an autoregression along it."""

import numpy as np

from trialwise.compiler.machine.native import jit
from trialwise.models.categories import category_at


@jit
def walk(
    initial: np.ndarray, transition: np.ndarray, place: np.ndarray, step: np.ndarray, uniform: np.ndarray, order: int
) -> np.ndarray:
    """Symbols for rows in order of time, each `step` into its sequence and with the matrix `transition[place]`.

    `initial` has a row for each sequence, over its first `order` symbols.
    """
    histories, levels = transition.shape[1:]
    symbols, history, sequence = np.empty(len(step), np.int64), 0, -1
    for row in range(len(step)):
        if step[row] == 0:
            sequence += 1
            history = category_at(initial[sequence], uniform[row])
        if step[row] < order:
            symbols[row] = history // levels ** (order - 1 - step[row]) % levels
        else:
            symbols[row] = category_at(transition[place[row], history], uniform[row])
            history = (history * levels + symbols[row]) % histories
    return symbols


@jit
def autoregress(values: np.ndarray, coefficients: np.ndarray, which: np.ndarray, running: np.ndarray) -> None:
    """To each running row of `values`, in turn, add `coefficients[which]` (lags, to, from) times the rows before."""
    for row in range(len(values)):
        if running[row]:
            for lag in range(coefficients.shape[1]):
                for i in range(values.shape[1]):
                    for j in range(values.shape[1]):
                        values[row, i] += coefficients[which[row], lag, i, j] * values[row - lag - 1, j]
