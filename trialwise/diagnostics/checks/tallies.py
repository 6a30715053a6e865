"""Counts over the trials of many simulated players, each in one compiled pass.

The passes are given their memory, since Numba is slow to compile an allocation.
"""

import numpy as np

from trialwise.compiler.machine.native import inner, jit

LAGS = 5
LONGEST_RUN = 21  # longer ones are counted with it
BINS = 10
ALL_LAGS = 4**LAGS - 1  # the bits of a history


def habits(
    choice: np.ndarray, reward: np.ndarray, rows: np.ndarray, flags: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choices and rewards are (table rows, players), taken in the order of `rows`. `flags` says of each of those
    whether it starts a sequence, follows a known outcome by a free choice, has a reward that counts, and counts as
    the end of a run.

    For each player: how often it (lost, won) and then (shifted, stayed); its runs by length; its summed reward.
    """
    players = choice.shape[1]
    pairs, runs = np.zeros((players, 4), np.int64), np.zeros((players, LONGEST_RUN + 1), np.int64)
    total = np.zeros(players)
    _add_habits(choice, reward, rows, flags, threshold, pairs, runs, total, np.zeros(players, np.int64))
    return pairs.reshape(players, 2, 2), runs[:, 1:], total


@jit(_nrt=False)
def _add_habits(
    choice: np.ndarray,
    reward: np.ndarray,
    rows: np.ndarray,
    flags: np.ndarray,
    threshold: float,
    pairs: np.ndarray,
    runs: np.ndarray,
    total: np.ndarray,
    length: np.ndarray,
) -> None:
    players = choice.shape[1]
    for t in range(len(rows)):
        now, before, earned = choice[rows[t]], choice[rows[t - 1]], reward[rows[t - 1]]
        starts, follows, paid = flags[t, 0], flags[t, 1], flags[t, 2]
        run_counts = flags[t - 1, 3]
        for player in range(players):
            stayed = (now[player] == before[player]) & (not starts)
            pairs[player, np.uint64(2 * (earned[player] > threshold) + stayed)] += follows
            runs[player, np.uint64(length[player])] += (not stayed) & run_counts
            length[player] = min(length[player] * stayed + 1, LONGEST_RUN)
        if paid:
            own = reward[rows[t]]
            for player in range(players):
                total[player] += own[player]
    if len(rows) and flags[-1, 3]:
        for player in range(players):
            runs[player, length[player]] += 1


def histories(
    choice: np.ndarray, reward: np.ndarray, rows: np.ndarray, counted: np.ndarray, threshold: float, arms: np.ndarray
) -> np.ndarray:
    """(players, histories, 2): how often an arm was not, or was, chosen after each history of it.

    A history has two bits for each lag, the latest lowest: whether that arm was chosen, and whether the trial won.
    """
    players = choice.shape[1]
    counts, history = np.zeros((players, 2 * 4**LAGS), np.int32), np.zeros((len(arms), players), np.int64)
    _add_histories(choice, reward, rows, counted, threshold, arms, counts, history)
    return counts.reshape(players, 4**LAGS, 2)


@jit(_nrt=False)
def _add_histories(
    choice: np.ndarray,
    reward: np.ndarray,
    rows: np.ndarray,
    counted: np.ndarray,
    threshold: float,
    arms: np.ndarray,
    counts: np.ndarray,
    history: np.ndarray,
) -> None:
    players = choice.shape[1]
    for t in range(len(rows)):
        now, earned = choice[rows[t]], reward[rows[t]]
        for index in range(len(arms)):
            own, arm, weight = history[index], arms[index], counted[t]
            for player in range(players):
                chosen = now[player] == arm
                counts[player, np.uint64(2 * own[player] + chosen)] += weight
                own[player] = (4 * own[player] + chosen + 2 * (earned[player] > threshold)) & ALL_LAGS


def add_predictions(
    chances: np.ndarray, facts: np.ndarray, uniforms: np.ndarray, binned: np.ndarray, stays: np.ndarray
) -> None:
    """Draw a choice on each row for each run, from `chances`, (arms, rows, draws), and count it.

    `facts` has each row's real choice, the one before, and the kind of outcome between them, or -1 for none.
    `binned` sums, by an arm's mean chance: its cases, that chance, then the hits of the data and of each run.
    `stays` sums, by the kind of outcome: its cases, then the stays of the data and of each run.
    """
    _add_predictions(chances, facts, uniforms, binned, stays, np.empty(1 + uniforms.shape[1]))


@jit(_nrt=False)
def _add_predictions(
    chances: np.ndarray,
    facts: np.ndarray,
    uniforms: np.ndarray,
    binned: np.ndarray,
    stays: np.ndarray,
    chosen: np.ndarray,
) -> None:
    arms, (rows, runs), draws = len(chances), uniforms.shape, chances.shape[2]
    for row in range(rows):
        left = uniforms[row]
        chosen[0] = facts[row, 0]
        for run in range(runs):
            chosen[1 + run] = 0.0
        for arm in range(arms - 1):
            for first in range(0, runs, draws):
                _spend(left[first : first + draws], chances[arm, row], chosen[1 + first :])
        for arm in range(arms == 2, arms):
            mean = _mean(chances[arm, row])
            own = binned[min(int(mean * BINS), BINS - 1)]
            own[0], own[1] = own[0] + 1, own[1] + mean
            _count(own[2:], chosen, arm)
        if facts[row, 2] >= 0:
            stays[facts[row, 2], 0] += 1
            _count(stays[facts[row, 2], 1:], chosen, facts[row, 1])


@inner(_nrt=False)
def _spend(left: np.ndarray, chances: np.ndarray, chosen: np.ndarray) -> None:
    for run in range(len(left)):
        left[run] -= chances[run]
        chosen[run] += left[run] > 0


@inner(_nrt=False, fastmath={"reassoc"})
def _mean(chances: np.ndarray) -> float:
    """A draw with no chance to give, as where its state has overflowed, counts as 0."""
    total = 0.0
    for draw in range(len(chances)):
        total += chances[draw] if chances[draw] > 0 else 0.0
    return total / len(chances)


@inner(_nrt=False)
def _count(counts: np.ndarray, chosen: np.ndarray, arm: int) -> None:
    for run in range(len(chosen)):
        counts[run] += chosen[run] == arm
