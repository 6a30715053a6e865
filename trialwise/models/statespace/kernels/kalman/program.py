"""The Kalman passes and their working memory, as parts of a program."""

from collections.abc import Sequence

import numpy as np

from trialwise.models.statespace.kernels.kalman import backward as kalman_backward
from trialwise.models.statespace.kernels.kalman import filtering as kalman
from trialwise.models.statespace.kernels.passes import Program, compiled


class KalmanPasses:
    """Adds the filter to a program of width 1. `parameters` are slots, in the order of `kalman.PARAMETERS`."""

    def __init__(
        self, program: Program, parameters: Sequence[int], states: int, elements: int, correlated: bool, diffuse: bool
    ) -> None:
        self.program, self.states = program, states
        size = states + elements * correlated
        half, padded = -(-size // 4) * 4, -(-states // 4) * 4
        self.settings = states, elements, size, half, diffuse, compiled(kalman.covariance_step)
        self.square = np.arange(states)[:, None] * padded + np.arange(states)
        self.square_size, width = states * padded, half * (1 + diffuse)
        for slot, given in zip(kalman.PARAMETERS, parameters, strict=True):
            program.alias(slot, given)
        for slot in kalman.SQUARES:
            program.region(width, max(width, kalman.VECTOR_ROWS), slot)
        for slot in kalman.BY_ELEMENT:
            program.region(kalman.RECORD_SIZE if slot == kalman.RECORD else width, elements, slot)
        for slot, columns in ((kalman.MEANS, states), (kalman.SOURCE, 1), (kalman.UNKNOWN, 1)):
            program.region(columns, slot=slot)
        program.region(self.square_size, slot=kalman.COVARIANCES)
        program.region(self.square_size, slot=kalman.DIFFUSES, varying=diffuse)
        program.add(kalman.kalman_filter, *self.settings)

    def gradient(self) -> None:
        self.program.add(kalman_backward.gradient, *self.settings)

    def smoothed(self, with_covariances: bool) -> list[np.ndarray]:
        """The means and, if wanted, the flat covariances and those of each state with the one before."""
        program, squares = self.program, (kalman.SMOOTHED_COVARIANCES, kalman.LAGGED)
        program.region(self.states, slot=kalman.SMOOTHED_MEANS)
        for slot in squares:
            program.region(self.square_size, slot=slot, varying=with_covariances)
        program.add(kalman_backward.smoother, *self.settings, with_covariances)
        means = program.output(kalman.SMOOTHED_MEANS, self.states)
        return [means, *(program.output(slot, self.square) for slot in squares if with_covariances)]

    def filtered(self, with_covariances: bool) -> list[np.ndarray]:
        """The means and, if wanted, the flat covariances. After any backward pass."""
        self.program.add(kalman.finish_filter, *self.settings, with_covariances)
        means = self.program.output(kalman.MEANS, self.states)
        return [means, self.program.output(kalman.COVARIANCES, self.square)] if with_covariances else [means]
