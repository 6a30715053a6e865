"""What is checked of an agent: statistics of its play, and of its predictions one trial ahead."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from trialwise.data import Trials
from trialwise.diagnostics.checks import tallies
from trialwise.diagnostics.checks.tallies import BINS, LAGS, LONGEST_RUN
from trialwise.diagnostics.curves import FREE_RUNNING, ONE_STEP, Curve, ratio
from trialwise.models.agent import Agent
from trialwise.models.tasks import Task
from trialwise.parameters.design import Design

AROUND_SWITCH = np.arange(-5, 21)
RUN_EDGES = np.array([1, 2, 3, 4, 5, 7, 11, LONGEST_RUN])
RUN_LABELS = ["1", "2", "3", "4", "5–6", "7–10", "11–20", "21+"]
WEIGHT_PRIOR_SD = 3.0  # keeps the regression finite where a history never goes both ways
VALUES_AT_ONCE = 4_000_000
Around = list[tuple[np.ndarray, np.ndarray]]  # at each distance from a switch: the table's rows, and their new best arm


class Play:
    """A table's trials in order of time, misses left out. Choices and rewards are (table rows, players)."""

    def __init__(self, trials: Trials) -> None:
        sequences = trials.sequences().where(trials.choice >= 0)
        self.rows, self.arms = sequences.rows, len(trials.arms)
        self.step = sequences.steps
        self.length, self.free = np.repeat(sequences.lengths, sequences.lengths), ~trials.forced[self.rows]
        reward = trials.reward[self.rows]
        self.known = ~np.isnan(reward)
        # A win is the larger of two levels, or more points than the table's mean.
        self.threshold = float(ratio(reward[self.known].sum(), self.known.sum()))

    def curves(self, choice: np.ndarray, reward: np.ndarray, around: Around, task_pays: bool = True) -> Iterator[Curve]:
        if around:
            shares = np.transpose([ratio((choice[at] == best[:, None]).sum(axis=0), len(at)) for at, best in around])
            titles = "trials from the switch", "P(new best arm)"
            yield Curve("choices around block switches", FREE_RUNNING, *titles, list(AROUND_SWITCH), shares)
        paid, follows = self.known & self.free, self.free & (self.step > 0) & np.roll(self.known, 1)
        flags = np.column_stack([self.step == 0, follows, paid])
        pairs, runs, total = tallies.habits(choice, reward, self.rows, flags, self.threshold)
        shares = np.add.reduceat(runs, RUN_EDGES - 1, axis=1) / runs.sum(axis=1, keepdims=True)
        yield Curve("run lengths", FREE_RUNNING, "run of", "share of runs", RUN_LABELS, shares)
        if not (task_pays and self.known.any()):
            return
        shares = ratio(pairs[:, [1, 0], [1, 0]], pairs.sum(axis=2)[:, ::-1])
        yield Curve("win-stay and lose-shift", FREE_RUNNING, "", "probability", ["win-stay", "lose-shift"], shares)
        yield from self._regression(choice, reward)
        yield Curve("reward rate", FREE_RUNNING, "", "mean reward", ["free trials"], ratio(total, paid.sum())[:, None])

    def around_switches(self, task: Task) -> Around:
        if task.offers is None:
            return []
        offers = task.offers[self.rows]
        index, alone = np.arange(len(offers)), (offers == offers.max(axis=1, keepdims=True)).sum(axis=1) == 1
        # Through a block with no single best arm, the last best one stands.
        best = np.where(alone, offers.argmax(axis=1), -1)[np.maximum.accumulate(index * (alone | (self.step == 0)))]
        switches = np.flatnonzero((best != np.roll(best, 1)) & (self.step > 0))
        around = []
        for offset in AROUND_SWITCH:
            own = switches[(self.step[switches] + offset >= 0) & (self.step[switches] + offset < self.length[switches])]
            own = own[self.free[own + offset]]
            around.append((self.rows[own + offset], best[own].astype(np.int8)))
        return around

    def _regression(self, choice: np.ndarray, reward: np.ndarray) -> Iterator[Curve]:
        """A logistic regression of choosing an arm on whether each recent win and loss was on it (+1) or not (−1).

        Five trials have only 4⁵ histories, so each player's trials are counted into those first.
        """
        counted = self.free & (self.step >= LAGS)
        for lag in range(1, LAGS + 1):
            counted &= np.roll(self.known, lag)
        arms = np.arange(self.arms == 2, self.arms)
        counts = tallies.histories(choice, reward, self.rows, counted, self.threshold, arms).astype(float)
        weights = _logistic(counts[..., 1], counts.sum(axis=2)) * (1 if counted.any() else np.nan)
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
    around = play.around_switches(task)

    def curves(played: dict[str, np.ndarray]) -> list[Curve]:
        own = (Curve(each.name, FREE_RUNNING, *each[1:]) for each in agent.statistics(trials, played))
        is_bandit = agent.bandit_checks and agent.has_choice
        general = play.curves(played["choice"], played["reward"], around, task.pays) if is_bandit else ()
        return [*general, *own]

    recorded = {name: each[:, None].copy() for name, each in agent.recorded(trials).items()}
    parts = [curves(recorded)]
    size = max(VALUES_AT_ONCE // len(trials) // 16, 1) * 16
    for first in range(0, len(effects), size):
        played = agent.play(trials, design.draws(effects[first : first + size]), rng, task)
        parts.append(curves(recorded | played))
    return [replace(own[0], values=np.vstack([each.values for each in own])) for own in zip(*parts, strict=True)]


def one_step_measures(agent: Agent, design: Design, effects: np.ndarray, rng: np.random.Generator) -> list[Curve]:
    """The response's own statistics where no task can be played: each trial is drawn given the real history."""
    trials, names = design.trials, agent.observed_names()
    if not (agent.has_choice and agent.responses[0].measures()) or agent.draws_latents(trials):
        return []
    drawn, recorded = agent.predict(trials, design.draws(effects), rng), agent.recorded(trials)
    played = {name: np.column_stack([recorded[name], drawn[..., index]]) for index, name in enumerate(names)}
    return [Curve(each.name, ONE_STEP, *each[1:]) for each in Agent.statistics(agent, trials, played)]


def one_step(agent: Agent, design: Design, effects: np.ndarray, runs: int, rng: np.random.Generator) -> list[Curve]:
    """Choices drawn for each trial given the real history. Each draw serves for one or more of the runs."""
    trials, play = design.trials, Play(design.trials)
    later, earlier = play.rows[1:][play.step[1:] > 0], play.rows[:-1][play.step[1:] > 0]
    facts, reward = np.full((len(trials), 3), -1), trials.reward[earlier]
    facts[:, 0], facts[later, 1] = trials.choice, trials.choice[earlier]
    facts[later, 2] = np.where(np.isnan(reward), 2, reward <= play.threshold)
    binned, stays = np.zeros((BINS, 3 + runs)), np.zeros((3, 2 + runs))
    for rows, chances in agent.choice_probabilities(trials, design.draws(effects)):
        chances, scored = chances.transpose(2, 0, 1), design.scored[rows]
        rows, chances = (rows, chances) if scored.all() else (rows[scored], chances[:, scored])
        tallies.add_predictions(
            np.ascontiguousarray(chances), facts[rows], rng.random((len(rows), runs)), binned, stays
        )
    (predicted, *hits), stayed = ratio(binned.T[1:], binned[:, 0]), ratio(stays.T[1:], stays[:, 0])
    x_title = f"predicted P({trials.arms[1] if play.arms == 2 else 'arm'})"
    outcomes = ["a win", "a loss", "no outcome"]
    calibration = Curve("calibration", ONE_STEP, x_title, "share chosen", list(predicted), np.array(hits))
    staying = Curve("staying", ONE_STEP, "after", "P(same choice)", outcomes, stayed)
    return [calibration, staying] if agent.bandit_checks else [calibration]
