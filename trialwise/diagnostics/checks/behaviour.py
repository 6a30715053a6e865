"""What is checked of an agent: statistics of its play, and of its predictions one trial ahead."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from trialwise.compiler.loops.forward import WIDTH
from trialwise.data import Trials
from trialwise.diagnostics.checks import tallies
from trialwise.diagnostics.checks.splits import Split
from trialwise.diagnostics.checks.tallies import BINS, LAGS, LONGEST_RUN
from trialwise.diagnostics.curves import FREE_RUNNING, ONE_STEP, Curve, ratio
from trialwise.models.agent import Agent
from trialwise.models.inputs import Played
from trialwise.models.statistics import Statistic
from trialwise.models.tasks import Task
from trialwise.parameters.design import Design

AROUND_SWITCH = np.arange(-5, 21)
RUN_EDGES = np.array([1, 2, 3, 4, 5, 7, 11, LONGEST_RUN])
RUN_LABELS = ["1", "2", "3", "4", "5–6", "7–10", "11–20", "21+"]
OUTCOMES = ["a win", "a loss", "no outcome"]
WEIGHT_PRIOR_SD = 3.0  # keeps the regression finite where a history never goes both ways
VALUES_AT_ONCE = 4_000_000
Around = list[tuple[np.ndarray, np.ndarray]]  # at each distance from a switch: the table's rows, and their new best arm


class Play:
    """A table's trials in order of time, misses left out. Choices and rewards are (table rows, players).

    With a mask `within`, only those trials count. The others still make their history.
    """

    def __init__(self, trials: Trials, within: np.ndarray | None = None) -> None:
        within = np.ones(len(trials), bool) if within is None else within
        made = trials.choice >= 0
        sequences = trials.sequences().where(made & _sessions_with(trials, within))
        self.rows, self.arms = sequences.rows, len(trials.arms)
        self.step = sequences.steps
        self.length = np.repeat(sequences.lengths, sequences.lengths)
        self.within = within[self.rows]
        self.free = self.within & ~trials.forced[self.rows]
        self.known = ~np.isnan(trials.reward[self.rows])
        # A win is the larger of two levels, or more points than the table's mean.
        self.threshold = float(ratio(np.nansum(trials.reward[made]), np.isfinite(trials.reward[made]).sum()))

    def curves(self, choice: np.ndarray, reward: np.ndarray, around: Around, task_pays: bool = True) -> Iterator[Curve]:
        if around:
            shares = np.transpose([ratio((choice[at] == best[:, None]).sum(axis=0), len(at)) for at, best in around])
            titles = "trials from the switch", "P(new best arm)"
            yield Curve("choices around block switches", FREE_RUNNING, *titles, list(AROUND_SWITCH), shares)
        paid = self.known & self.free
        follows = self.free & (self.step > 0) & np.roll(self.known, 1)
        flags = np.column_stack([self.step == 0, follows, paid, self.within])
        pairs, runs, total = tallies.habits(choice, reward, self.rows, flags, self.threshold)
        shares = ratio(np.add.reduceat(runs, RUN_EDGES - 1, axis=1), runs.sum(axis=1, keepdims=True))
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
        alone = (offers == offers.max(axis=1, keepdims=True)).sum(axis=1) == 1
        # Through a block with no single best arm, the last best one stands.
        last_clear = np.maximum.accumulate(np.arange(len(offers)) * (alone | (self.step == 0)))
        best = np.where(alone, offers.argmax(axis=1), -1)[last_clear]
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


def _sessions_with(trials: Trials, within: np.ndarray) -> np.ndarray:
    """The rows of the sessions that have a row of this mask."""
    return np.bincount(trials.session, within)[trials.session] > 0


class Level:
    """One level's trials as a model's own statistics take them.

    They get its sessions whole, so that histories stay true. Other levels' trials there are marked as forced and have
    no measures, and so do not count.
    """

    def __init__(self, agent: Agent, trials: Trials, within: np.ndarray) -> None:
        sessions = _sessions_with(trials, within)
        self.rows = slice(None) if sessions.all() else sessions
        self.others = ~within[self.rows]
        kept = trials if sessions.all() else trials.select(sessions)
        self.trials = replace(kept, forced=kept.forced | self.others)
        self.measures = [name for response in agent.responses for name in response.measures()]

    def curves(
        self, statistics: Callable[[Trials, Played], Iterator[Statistic]], played: Played, kind: str
    ) -> list[Curve]:
        own = {name: each[self.rows] for name, each in played.items()}
        if self.others.any():
            own |= {name: np.where(self.others[:, None], np.nan, own[name]) for name in self.measures if name in own}
        return [Curve(each.name, kind, *each[1:]) for each in statistics(self.trials, own)]


def _logistic(chosen: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Newton's method for all players at once, from counts of shape (players, histories)."""
    outcomes = np.arange(4**LAGS)[:, None] >> 2 * np.arange(LAGS) & 3
    sign, won = 2.0 * (outcomes & 1) - 1, outcomes >> 1
    seen = total.any(axis=0)
    x = np.c_[sign * won, sign * (1 - won), np.ones(4**LAGS)][seen]
    chosen, total = chosen[:, seen], total[:, seen]
    size = x.shape[1]
    products = (x[:, :, None] * x[:, None]).reshape(-1, size**2)
    weights = np.zeros((len(total), size))
    for _ in range(50):
        chance = expit(weights @ x.T)
        curvature = ((total * chance * (1 - chance)) @ products).reshape(-1, size, size)
        gradient = (chosen - total * chance) @ x - weights / WEIGHT_PRIOR_SD**2
        step = np.linalg.solve(curvature + np.eye(size) / WEIGHT_PRIOR_SD**2, gradient[..., None])[..., 0]
        weights += step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
        if np.abs(step).max() < 1e-4:
            break
    return weights


def simulations(
    agent: Agent, design: Design, effects: np.ndarray, task: Task, rng: np.random.Generator
) -> Iterator[Played]:
    """The data as one player, and then the draws' play, a batch at a time."""
    trials = design.trials
    recorded = {name: each[:, None].copy() for name, each in agent.recorded(trials).items()}
    yield recorded
    size = max(VALUES_AT_ONCE // len(trials) // WIDTH, 1) * WIDTH
    for first in range(0, len(effects), size):
        yield recorded | agent.play(trials, design.draws(effects[first : first + size]), rng, task)


def free_running(
    agent: Agent, design: Design, effects: np.ndarray, task: Task, split: Split, rng: np.random.Generator
) -> list[Curve]:
    is_bandit = agent.bandit_checks and agent.has_choice
    levels = []
    for label, within in split:
        play = Play(design.trials, within)
        levels.append((label, play, play.around_switches(task), Level(agent, design.trials, within)))

    def curves(played: Played) -> Iterator[Curve]:
        for label, play, around, level in levels:
            general = play.curves(played["choice"], played["reward"], around, task.pays) if is_bandit else ()
            own = level.curves(agent.statistics, played, FREE_RUNNING)
            yield from (curve.at_level(label) for curve in [*general, *own])

    parts = [list(curves(played)) for played in simulations(agent, design, effects, task, rng)]
    return [replace(own[0], values=np.vstack([each.values for each in own])) for own in zip(*parts, strict=True)]


def one_step_measures(
    agent: Agent, design: Design, effects: np.ndarray, split: Split, rng: np.random.Generator
) -> list[Curve]:
    """The response's own statistics where no task can be played: each trial is drawn given the real history."""
    trials, names = design.trials, agent.observed_names()
    if not (agent.has_choice and agent.responses[0].measures()) or agent.draws_latents(trials):
        return []
    drawn, recorded = agent.predict(trials, design.draws(effects), rng), agent.recorded(trials)
    played = {name: np.column_stack([recorded[name], drawn[..., index]]) for index, name in enumerate(names)}
    statistics = partial(Agent.statistics, agent)
    return [
        curve.at_level(label)
        for label, within in split
        for curve in Level(agent, trials, within).curves(statistics, played, ONE_STEP)
    ]


def one_step(
    agent: Agent, design: Design, effects: np.ndarray, runs: int, split: Split, rng: np.random.Generator
) -> Iterator[Curve]:
    """Choices drawn for each trial given the real history. Each draw serves for one or more of the runs."""
    trials = design.trials
    facts = _choices_and_before(trials)
    binned = np.zeros((len(split.labels), BINS, 3 + runs))
    stays = np.zeros((len(split.labels), len(OUTCOMES), 2 + runs))
    level = np.where(agent.responds(trials), split.codes, -1)
    for rows, chances in agent.choice_probabilities(trials, design.draws(effects)):
        for code in range(len(split.labels)):
            own = level[rows] == code
            by_arm = np.ascontiguousarray((chances if own.all() else chances[own]).transpose(2, 0, 1))
            tallies.add_predictions(by_arm, facts[rows[own]], rng.random((own.sum(), runs)), binned[code], stays[code])
    x_title = f"predicted P({trials.arms[1] if len(trials.arms) == 2 else 'arm'})"
    for label, own_bins, own_stays in zip(split.labels, binned, stays, strict=True):
        predicted, *hits = ratio(own_bins.T[1:], own_bins[:, 0])
        yield Curve("calibration", ONE_STEP, x_title, "share chosen", list(predicted), np.array(hits)).at_level(label)
        if agent.bandit_checks:
            stayed = ratio(own_stays.T[1:], own_stays[:, 0])
            yield Curve("staying", ONE_STEP, "after", "P(same choice)", OUTCOMES, stayed).at_level(label)


def _choices_and_before(trials: Trials) -> np.ndarray:
    """(rows, 3): the choice, the one before, and the place in OUTCOMES of what came between; -1 for none."""
    play = Play(trials)
    follows = play.step[1:] > 0
    later, earlier = play.rows[1:][follows], play.rows[:-1][follows]
    facts = np.full((len(trials), 3), -1)
    facts[:, 0] = trials.choice
    facts[later, 1] = trials.choice[earlier]
    facts[later, 2] = np.where(np.isnan(trials.reward[earlier]), 2, trials.reward[earlier] <= play.threshold)
    return facts
