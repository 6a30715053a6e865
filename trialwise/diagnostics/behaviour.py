"""What is checked of an agent: statistics of its play, and of its predictions one trial ahead."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from trialwise.data import Trials
from trialwise.diagnostics.curves import FREE_RUNNING, ONE_STEP, Curve, ratio
from trialwise.models.agent import Agent
from trialwise.models.design import Design
from trialwise.models.tasks import Task

AROUND_SWITCH = np.arange(-5, 21)
RUN_EDGES = np.array([1, 2, 3, 4, 5, 7, 11, 21])
RUN_LABELS = ["1", "2", "3", "4", "5–6", "7–10", "11–20", "21+"]
LAGS = 5
WEIGHT_PRIOR_SD = 3.0  # keeps the regression finite where a history never goes both ways
BINS = 10
VALUES_AT_ONCE = 4_000_000


class Play:
    """A table's trials in order of time, misses left out. Choices and rewards are arrays of (players, trials)."""

    def __init__(self, trials: Trials) -> None:
        sequences = trials.sequences().where(trials.choice >= 0)
        self.rows, self.arms = sequences.rows, len(trials.arms)
        self.step = np.arange(len(self.rows)) - np.repeat(sequences.starts[:-1], sequences.lengths)
        self.length, self.free = np.repeat(sequences.lengths, sequences.lengths), ~trials.forced[self.rows]
        reward = trials.reward[self.rows]
        self.known = ~np.isnan(reward)
        # A win is the larger of two levels, or more points than the table's mean.
        self.threshold = float(ratio(reward[self.known].sum(), self.known.sum()))

    def curves(self, choice: np.ndarray, reward: np.ndarray, task: Task) -> Iterator[Curve]:
        won, paid = reward > self.threshold, self.known & self.free
        yield self._switches(choice, task.offers[self.rows])
        yield self._staying(choice, won)
        yield self._runs(choice)
        yield from self._regression(choice, won)
        rate = ratio(reward.sum(axis=1, where=paid), paid.sum())
        yield Curve("reward rate", FREE_RUNNING, "", "mean reward", ["free trials"], rate[:, None])

    def _switches(self, choice: np.ndarray, offers: np.ndarray) -> Curve:
        index, alone = np.arange(len(offers)), (offers == offers.max(axis=1, keepdims=True)).sum(axis=1) == 1
        # Through a block with no single best arm, the last best one stands.
        best = np.where(alone, offers.argmax(axis=1), -1)[np.maximum.accumulate(index * (alone | (self.step == 0)))]
        switches = np.flatnonzero((best != np.roll(best, 1)) & (self.step > 0))
        shares = []
        for offset in AROUND_SWITCH:
            own = switches[(self.step[switches] + offset >= 0) & (self.step[switches] + offset < self.length[switches])]
            own = own[self.free[own + offset]]
            shares.append(ratio((choice[:, own + offset] == best[own]).sum(axis=1), len(own)))
        titles = "trials from the switch", "P(new best arm)"
        return Curve("choices around block switches", FREE_RUNNING, *titles, list(AROUND_SWITCH), np.transpose(shares))

    def _staying(self, choice: np.ndarray, won: np.ndarray) -> Curve:
        counted, stayed = (self.free & (self.step > 0))[1:] & self.known[:-1], choice[:, 1:] == choice[:, :-1]
        pairs = (counted & won[:, :-1], stayed), (counted & ~won[:, :-1], ~stayed)
        shares = np.transpose([ratio((after & did).sum(axis=1), after.sum(axis=1)) for after, did in pairs])
        return Curve("win-stay and lose-shift", FREE_RUNNING, "", "probability", ["win-stay", "lose-shift"], shares)

    def _runs(self, choice: np.ndarray) -> Curve:
        begins, counts = (choice != np.roll(choice, 1, axis=1)) | (self.step == 0), []
        for each in begins:
            lengths = np.diff(np.flatnonzero(each), append=len(each))
            counts.append(np.add.reduceat(np.bincount(lengths, minlength=RUN_EDGES[-1] + 1), RUN_EDGES) / len(lengths))
        return Curve("run lengths", FREE_RUNNING, "run of", "share of runs", RUN_LABELS, np.array(counts))

    def _regression(self, choice: np.ndarray, won: np.ndarray) -> Iterator[Curve]:
        """A logistic regression of choosing an arm on whether each recent win and loss was on it (+1) or not (−1).

        Five trials have only 4⁵ histories, so each player's trials are counted into those first.
        """
        counted = self.free & (self.step >= LAGS)
        for lag in range(1, LAGS + 1):
            counted &= np.roll(self.known, lag)
        counts = np.zeros((len(choice), 2 * 4**LAGS))
        for arm in range(self.arms == 2, self.arms):
            code = (choice == arm).astype(np.int16)
            outcome = code + 2 * won.astype(np.int16)
            for lag in range(1, LAGS + 1):
                code[:, lag:] += outcome[:, :-lag] << (2 * lag - 1)
            counts += [np.bincount(each[counted], minlength=counts.shape[1]) for each in code]
        weights = _logistic(counts[:, 1::2], counts[:, 1::2] + counts[:, ::2]) * (1 if counted.any() else np.nan)
        for name, own in (("wins", weights[:, :LAGS]), ("losses", weights[:, LAGS:-1])):
            yield Curve(f"regression on past {name}", FREE_RUNNING, "lag", "weight", range(1, LAGS + 1), own)


def _logistic(chosen: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Newton's method for all players at once, from counts of shape (players, histories)."""
    outcomes = np.arange(4**LAGS)[:, None] >> 2 * np.arange(LAGS) & 3
    sign, won = 2.0 * (outcomes & 1) - 1, outcomes >> 1
    seen = total.any(axis=0)
    x, chosen, total = np.c_[sign * won, sign * (1 - won), np.ones(4**LAGS)][seen], chosen[:, seen], total[:, seen]
    size = x.shape[1]
    products, weights = (x[:, :, None] * x[:, None]).reshape(-1, size**2), np.zeros((len(total), size))
    for _ in range(50):
        chance = expit(weights @ x.T)
        curvature = ((total * chance * (1 - chance)) @ products).reshape(-1, size, size)
        gradient = (chosen - total * chance) @ x - weights / WEIGHT_PRIOR_SD**2
        step = np.linalg.solve(curvature + np.eye(size) / WEIGHT_PRIOR_SD**2, gradient[..., None])[..., 0]
        weights += step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
        if np.abs(step).max() < 1e-4:
            break
    return weights


def free_running(
    agent: Agent, design: Design, effects: np.ndarray, task: Task, rng: np.random.Generator
) -> list[Curve]:
    trials, play = design.trials, Play(design.trials)
    parts = [list(play.curves(trials.choice[None, play.rows], trials.reward[None, play.rows], task))]
    size = max(VALUES_AT_ONCE // len(trials) // 16, 1) * 16
    for first in range(0, len(effects), size):
        played = agent.play(trials, design.draws(effects[first : first + size]), rng, task)
        choice, reward = (np.ascontiguousarray(played[name][play.rows].T) for name in ("choice", "reward"))
        parts.append(list(play.curves(choice, reward, task)))
    return [replace(own[0], values=np.vstack([each.values for each in own])) for own in zip(*parts, strict=True)]


def one_step(agent: Agent, design: Design, effects: np.ndarray, runs: int, rng: np.random.Generator) -> list[Curve]:
    """Choices drawn for each trial given the real history. Each draw serves for one or more of the runs."""
    trials, play = design.trials, Play(design.trials)
    later, earlier = play.rows[1:][play.step[1:] > 0], play.rows[:-1][play.step[1:] > 0]
    previous, after = np.full((2, len(trials)), -1)
    previous[later], reward = trials.choice[earlier], trials.reward[earlier]
    after[later] = np.where(np.isnan(reward), 2, reward <= play.threshold)
    hits, stays = np.zeros((BINS, 1 + runs)), np.zeros((3, 1 + runs))
    cases, predicted, following = np.zeros(BINS), np.zeros(BINS), np.zeros(3)
    for rows, chances in agent.choice_probabilities(trials, design.draws(effects)):
        rows, chances = rows[design.scored[rows]], np.nan_to_num(chances[design.scored[rows]])
        choices, draw = np.zeros((len(rows), 1 + runs), np.int8), np.arange(runs) % len(effects)
        choices[:, 0], left = trials.choice[rows], rng.random((len(rows), runs))
        for arm in range(play.arms - 1):
            left -= chances[:, draw, arm]
            choices[:, 1:] += left > 0
        for arm in range(play.arms == 2, play.arms):
            mean = chances[..., arm].mean(axis=1)
            member = 1.0 * (np.minimum((mean * BINS).astype(int), BINS - 1) == np.arange(BINS)[:, None])
            hits, cases = hits + member @ (choices == arm), cases + member.sum(axis=1)
            predicted += member @ mean
        member = 1.0 * (after[rows] == np.arange(3)[:, None])
        stays, following = stays + member @ (choices == previous[rows, None]), following + member.sum(axis=1)
    x_title = f"predicted P({trials.arms[1] if play.arms == 2 else 'arm'})"
    outcomes = ["a win", "a loss", "no outcome"]
    return [
        Curve("calibration", ONE_STEP, x_title, "share chosen", list(ratio(predicted, cases)), ratio(hits.T, cases)),
        Curve("staying", ONE_STEP, "after", "P(same choice)", outcomes, ratio(stays.T, following)),
    ]
