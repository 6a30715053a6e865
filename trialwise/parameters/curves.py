"""A log density of one variable as polynomial pieces: plain numbers, which can be saved and compiled."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialwise.errors import InputError

DEGREE = 7
TOLERANCE = 1e-8  # nats, at the peak
DEPTH = 1e4  # nats below the peak at which a density counts as zero
NARROWEST = 1e-10  # a piece this narrow, relative to where it is, holds a jump and becomes a straight line
FAR_TAIL, NARROWEST_THERE = 40, 0.01  # nats below the peak; there a jump is mostly the density's own rounding
MOST_PIECES = 2000
# Chebyshev points of [0, 1]. A piece passes through every second one, ends included, and is checked at the others.
_POINTS = (1 - np.cos(np.linspace(0, np.pi, 2 * DEGREE + 1))) / 2
_POWERS = np.vander(_POINTS, DEGREE + 1, increasing=True)


@dataclass(frozen=True)
class Curve:
    """Each piece is a polynomial in the share of the way between its edges. The outer two are lines, and go on."""

    edges: tuple[float, ...]
    coefficients: tuple[float, ...]  # DEGREE + 1 for each piece, from the constant up

    @functools.cached_property
    def packed(self) -> np.ndarray:
        """The edges, then the coefficients."""
        return np.array(self.edges + self.coefficients)

    def __call__(self, x: Any, maths: Any = np) -> Any:
        edges, coefficients = np.split(self.packed, [len(self.edges)])
        piece = maths.searchsorted(edges[1:-1], x, side="right")
        share = (x - maths.take(edges, piece)) / maths.take(np.diff(edges), piece)
        value = 0.0
        for column in coefficients.reshape(-1, DEGREE + 1).T[::-1]:
            value = value * share + maths.take(column, piece)
        return value

    @classmethod
    def through(cls, log_density: Callable[[np.ndarray], np.ndarray], mode: float, low: float, high: float) -> "Curve":
        """Follow a log density between `low` and `high`, halving each piece until it agrees."""
        peak = log_density(np.array([mode]))[0]
        floor = peak - DEPTH
        edges = np.unique(np.clip(mode + 1e-4 * np.sinh(np.arange(-40, 41)), low, high))
        pending = np.column_stack([edges[:-1], edges[1:]])
        found: list[tuple[list[float], np.ndarray, bool]] = []  # each piece's ends, polynomial, and if it has mass
        while len(pending):
            if len(found) + len(pending) > MOST_PIECES:
                raise InputError("its density is too rough to follow.")
            left, width = pending[:, :1], np.diff(pending)
            values = log_density((left + width * _POINTS).ravel()).reshape(len(pending), -1)
            values = np.where(np.isfinite(values), np.maximum(values, floor), floor)
            coefficients = np.linalg.solve(_POWERS[::2], values[:, ::2].T).T
            error = np.abs(coefficients @ _POWERS.T - values).max(axis=1)
            depth = peak - values.max(axis=1)
            holds_jump = (width < NARROWEST * np.maximum(np.abs(left), 1))[:, 0]
            holds_jump |= (depth > FAR_TAIL) & (width < NARROWEST_THERE * np.abs(left - mode))[:, 0]
            coefficients[holds_jump] = _lines(values[holds_jump, 0], values[holds_jump, -1])
            done = holds_jump | (error <= _allowed_error(depth))
            found += zip(pending[done].tolist(), coefficients[done], values[done].max(axis=1) > floor, strict=True)
            start, stop = pending[~done].T
            middle = (start + stop) / 2
            pending = np.concatenate([np.column_stack([start, middle]), np.column_stack([middle, stop])])
        spans, polynomials, has_mass = map(np.array, zip(*sorted(found, key=lambda each: each[0]), strict=True))
        kept = slice(has_mass.argmax(), len(has_mass) - has_mass[::-1].argmax())
        return cls._with_tails(np.append(spans[kept, 0], spans[kept, 1][-1]), polynomials[kept])

    @classmethod
    def _with_tails(cls, edges: np.ndarray, pieces: np.ndarray) -> "Curve":
        """Each tail is a line that falls as the last piece on its side does."""
        starts, stops = pieces[[0, -1], 0], pieces[[0, -1]].sum(axis=1)
        fall = np.abs(stops - starts)
        before, after = _lines(np.array([starts[0] - fall[0], stops[1]]), np.array([starts[0], stops[1] - fall[1]]))
        edges = np.r_[2 * edges[0] - edges[1], edges, 2 * edges[-1] - edges[-2]]
        return cls(tuple(edges.tolist()), tuple(np.r_[before, pieces.ravel(), after].tolist()))

    def __post_init__(self) -> None:
        # Compiled code reads these without checks, and they may come from a file.
        whole = len(self.edges) > 1 and len(self.coefficients) == (len(self.edges) - 1) * (DEGREE + 1)
        if not (whole and np.isfinite(self.packed).all() and (np.diff(self.edges) > 0).all()):
            raise InputError("a saved prior's table is damaged.")


def _allowed_error(depth: np.ndarray) -> np.ndarray:
    """Far below the peak less is asked, as a density's own rounding errors grow there."""
    depth = np.maximum(depth, 0)
    return np.minimum(TOLERANCE * np.exp(np.minimum(depth / 2, 50)), 0.01 * (1 + depth))


def _lines(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    return np.column_stack([start, stop - start, np.zeros((len(start), DEGREE - 1))])
