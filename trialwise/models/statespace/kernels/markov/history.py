"""An observed chain of any order, with gaps summed out.

A step's nodes are the histories that agree with what was observed, so a step with no gap nearby has one node and
one edge. Steps with the same recent symbols share one pattern of edges. All sums are in logs.
"""

import math
from typing import Any

import numpy as np

from trialwise.models.statespace.kernels.passes import DATA, FIRST_SLOT, POINTWISE, STEPS, Program, integers_at
from trialwise.models.statespace.kernels.vectors import array, kernel

INITIAL, STARTS, TRANSITION, COUNTS, NODES, SHARES, SYMBOLS, PAIRS, PATH, NOISE = range(FIRST_SLOT, FIRST_SLOT + 10)
# A pattern: its edges, its number of nodes, and the slot of its edges' probabilities (0 if they are certain).
FIRST, LAST, SIZE, TABLE, PATTERN = range(5)
# An edge: its two nodes, its probability's entry, the symbols of the step before and of this one, and the history.
SOURCE, TARGET, ENTRY, BEFORE, SYMBOL, HISTORY, EDGE = range(7)


def _completions(window: np.ndarray, levels: int) -> np.ndarray:
    """Every way to fill the window's gaps, in order."""
    gaps = np.flatnonzero(window < 0)
    filled = np.tile(window, (levels ** len(gaps), 1))
    filled[:, gaps] = np.indices((levels,) * len(gaps)).reshape(len(gaps), len(filled)).T
    return filled


def _number(digits: np.ndarray, levels: int) -> np.ndarray:
    return digits @ levels ** np.arange(digits.shape[1])[::-1]


def _edges(window: np.ndarray, step: int, order: int, levels: int) -> tuple[int, np.ndarray]:
    """`window` ends with this step's symbol. The first `order` steps reveal, in turn, a start drawn whole."""
    if step < order:
        known = np.concatenate([window[len(window) - step - 1 :], np.full(order - step - 1, -1)])
        filled = _completions(known, levels)
        source = _number(filled[:, (known < 0) | (np.arange(order) == step)], levels) * (step > 0)
        history, symbol = _number(filled, levels), filled[:, step]
        columns = [source, np.arange(len(filled)), history, filled[:, step - 1], symbol, history]
        return INITIAL * (step == 0), np.column_stack(columns)
    if step == 0:
        window = np.array([0, window[1]])  # order 0 keeps one symbol of history, and has none yet
    filled, gaps = _completions(window, levels), window < 0
    source, target = _number(filled[:, :-1][:, gaps[:-1]], levels), _number(filled[:, 1:][:, gaps[1:]], levels)
    entry, history = _number(filled[:, -order - 1 :], levels), _number(filled[:, len(window) - order :], levels)
    return TRANSITION, np.column_stack([source, target, entry, filled[:, -2], filled[:, -1], history])


class Trellis:
    """The patterns of some sequences. `symbols` are in order of time, with -1 for a gap."""

    def __init__(self, symbols: np.ndarray, starts: np.ndarray, order: int, levels: int) -> None:
        self.levels, span = levels, max(order, 1)
        step = np.minimum(np.arange(len(symbols)) - np.repeat(starts[:-1], np.diff(starts)), span)
        earlier = [np.where(step >= lag, np.roll(symbols, lag), -1) for lag in range(span, -1, -1)]
        key = step
        for column in earlier:
            key = key * (levels + 1) + column + 1
        _, examples, self.pattern = np.unique(key, return_index=True, return_inverse=True)
        windows = np.column_stack([column[examples] for column in earlier])
        # Complete windows are most of them, and have one edge each.
        complete = (windows >= 0).all(axis=1)
        plain = windows[complete]
        entry, history = _number(plain[:, -order - 1 :], levels), _number(plain[:, span + 1 - order :], levels)
        edges = [np.column_stack([0 * entry, 0 * entry, entry, plain[:, -2], plain[:, -1], history])]
        self.patterns = np.empty((len(windows), PATTERN), np.int64)
        self.patterns[complete] = np.arange(len(plain))[:, None] * [1, 1, 0, 0] + [0, 1, 1, TRANSITION]
        count = len(plain)
        for at in np.flatnonzero(~complete):
            table, more = _edges(windows[at], step[examples[at]], order, levels)
            self.patterns[at] = count, count + len(more), more[:, TARGET].max() + 1, table
            edges.append(more)
            count += len(more)
        self.edges = np.concatenate(edges).astype(np.int64)
        self.most_nodes = int(np.add.reduceat(self.patterns[self.pattern, SIZE], starts[:-1]).max())


class Histories:
    """Adds the passes to a program of width 1 whose DATA is each step's pattern."""

    def __init__(self, program: Program, trellis: Trellis, initial: int, transition: int) -> None:
        self.program, self.levels = program, trellis.levels
        self.settings = trellis.patterns, trellis.edges, trellis.levels
        program.alias(INITIAL, initial)
        program.alias(TRANSITION, transition)
        program.region(1, trellis.most_nodes + 1, NODES)
        program.region(1, trellis.most_nodes + 1, SHARES)

    def filter(self, best: bool = False) -> None:
        self.program.add(_forward, *self.settings, best)

    def count(self) -> None:
        """Add the expected starts and transitions to STARTS and COUNTS."""
        self.program.add(_backward, *self.settings, True, False)

    def pairs(self) -> np.ndarray:
        """Row t has the joint probabilities of the symbols on rows t - 1 and t."""
        self.program.clear(self.program.region(self.levels**2, slot=PAIRS), self.levels**2)
        self.program.add(_backward, *self.settings, False, True)
        return self.program.output(PAIRS, self.levels**2)

    def symbols(self, smoothed: bool) -> np.ndarray:
        self.program.clear(self.program.region(self.levels, slot=SYMBOLS), self.levels)
        if smoothed:
            self.program.add(_backward, *self.settings, False, False)
        self.program.add(_by_symbol, *self.settings, smoothed)
        return self.program.output(SYMBOLS, self.levels)

    def path(self, rng: np.random.Generator | None, filtered: bool = False) -> np.ndarray:
        """The symbol and the history on each step: the best path without `rng`, and otherwise a drawn one.

        If `filtered`, each step is drawn on its own, given only the steps up to it.
        """
        program = self.program
        program.region(2, slot=PATH)
        if rng is not None:
            program.table(rng.random((program.repeats, len(program.packing.rows), 1)), "step", NOISE)
        program.add(_trace_back, *self.settings, rng is not None, filtered)
        return program.output(PATH, 2, whole=True)


@kernel
def _step(job: Any, settings: Any, t: int) -> Any:
    pattern = integers_at(settings[0] + 8 * PATTERN * int(array(job, DATA)[t, 0]))
    return pattern[FIRST], pattern[LAST], pattern[SIZE], pattern[TABLE]


@kernel
def _edge(settings: Any, number: int) -> Any:
    return integers_at(settings[1] + 8 * EDGE * number)


@kernel
def _log_probability(job: Any, table: int, t: int, edge: Any) -> float:
    return math.log(array(job, table)[t, edge[ENTRY]]) if table else 0.0


@kernel
def _log_sum(a: float, b: float) -> float:
    top = max(a, b)
    return top if min(a, b) == -math.inf else top + math.log1p(math.exp(min(a, b) - top))


@kernel
def _node_count(job: Any, settings: Any) -> int:
    count = 1
    for t in range(job[STEPS]):
        count += _step(job, settings, t)[2]
    return count


def _forward(job: Any, settings: Any) -> None:
    """NODES gets each node's log probability given the steps so far or, for the best path, its score."""
    nodes, pointwise, best = array(job, NODES), array(job, POINTWISE), settings[3]
    nodes[0], before, here = 0.0, 0, 1
    for t in range(job[STEPS]):
        first, last, size, table = _step(job, settings, t)
        for node in range(here, here + size):
            nodes[node] = -math.inf
        for number in range(first, last):
            edge = _edge(settings, number)
            score, node = nodes[before + edge[SOURCE]] + _log_probability(job, table, t, edge), here + edge[TARGET]
            nodes[node] = max(nodes[node], score) if best else _log_sum(nodes[node], score)
        total = nodes[here]
        for node in range(here + 1, here + size):
            total = _log_sum(total, nodes[node])
        for node in range(here, here + size):
            nodes[node] = nodes[node] - total if size > 1 else 0.0
        pointwise[t, 0], before, here = total, here, here + size


@kernel
def _arrival(job: Any, table: int, t: int, edge: Any, before: int, here: int) -> float:
    """The probability of having come by this edge, given its target."""
    nodes = array(job, NODES)
    score = nodes[before + edge[SOURCE]] + _log_probability(job, table, t, edge)
    return math.exp(score - array(job, POINTWISE)[t, 0] - nodes[here + edge[TARGET]]) if score > -math.inf else 0.0


def _backward(job: Any, settings: Any) -> None:
    """SHARES gets each node's probability given the whole sequence."""
    nodes, shares = array(job, NODES), array(job, SHARES)
    levels, counting, pairing = settings[2], settings[3], settings[4]
    end = _node_count(job, settings)
    here = end - _step(job, settings, job[STEPS] - 1)[2]
    for node in range(end):
        shares[node] = math.exp(nodes[node]) if node >= here else 0.0
    for t in range(job[STEPS] - 1, -1, -1):
        first, last, _, table = _step(job, settings, t)
        before = here - (_step(job, settings, t - 1)[2] if t else 1)
        for number in range(first, last):
            edge = _edge(settings, number)
            share = (
                shares[here + edge[TARGET]] * _arrival(job, table, t, edge, before, here) if last > first + 1 else 1.0
            )
            shares[before + edge[SOURCE]] += share
            if counting and table:
                array(job, table + 1)[t, edge[ENTRY]] += share
            if pairing and t:
                array(job, PAIRS)[t, edge[BEFORE] * levels + edge[SYMBOL]] += share
        here = before


def _by_symbol(job: Any, settings: Any) -> None:
    nodes, shares, symbols, here = array(job, NODES), array(job, SHARES), array(job, SYMBOLS), 1
    for t in range(job[STEPS]):
        first, _, size, _ = _step(job, settings, t)
        for number in range(first, first + size):  # a step's first edges lead to each of its nodes once
            edge = _edge(settings, number)
            node = here + edge[TARGET]
            symbols[t, edge[SYMBOL]] += shares[node] if settings[3] else math.exp(nodes[node])
        here += size


def _trace_back(job: Any, settings: Any) -> None:
    nodes, path, noisy, filtered = array(job, NODES), array(job, PATH), settings[3], settings[4]
    here, target = _node_count(job, settings), -1
    for t in range(job[STEPS] - 1, -1, -1):
        first, last, size, table = _step(job, settings, t)
        here -= size
        before = here - (_step(job, settings, t - 1)[2] if t else 1)
        left, top, chosen = array(job, NOISE)[t, 0] if noisy else 0.0, 0.0, first
        for number in range(first, last):
            edge = _edge(settings, number)
            if last == first + 1 or 0 <= target != edge[TARGET]:
                continue
            weight = _arrival(job, table, t, edge, before, here)
            weight *= math.exp(nodes[here + edge[TARGET]]) if target < 0 else 1.0
            if weight > top and left >= 0.0:
                chosen = number
                top, left = (0.0, left - weight) if noisy else (weight, left)
        edge = _edge(settings, chosen)
        path[t, 0], path[t, 1], target = edge[SYMBOL], edge[HISTORY], -1 if filtered else edge[SOURCE]
