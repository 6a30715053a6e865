"""Scores from refits: whole sessions or subjects left out, or the future."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from trialwise.data import Trials
from trialwise.data.groups import earlier_in_group, summing
from trialwise.diagnostics.batches import quiet_fit, run_batch
from trialwise.diagnostics.comparison.scores import PARTICLE_DRAWS, Score, scored_rows
from trialwise.diagnostics.comparison.unseen import Group, Population
from trialwise.errors import InputError, counted
from trialwise.results.fit import Fit
from trialwise.results.pointwise import effective_size, log_mean_exp

PLAIN_DRAWS = 2000
PLAIN_ENOUGH = 100  # effective draws; with fewer, a group is integrated by importance sampling
DOUBTFUL = 10  # effective samples
Fold = tuple[np.ndarray, np.ndarray]  # the training rows as a mask, and each row's held-out group or -1


def folds_of(trials: Trials, rows: np.ndarray, method: str, count: int, seed: int) -> list[Fold]:
    """`rows` are the scored ones."""
    if method == "future":
        return _future(trials, rows, count)
    group = trials.subject if method == "subjects" else trials.session
    present, first = np.unique(group[rows], return_index=True)
    if len(present) < 2:
        raise InputError(f"{trials.source} has a single {method[:-1]}, so none can be left out. Use 'loo' or 'future'.")
    # Dealing a subject's sessions out in turn leaves it some in every training set.
    owner = trials.subject[rows[first]] * (method == "sessions")
    dealt = present[np.lexsort((np.random.default_rng(seed).random(len(present)), owner))]
    held = [np.isin(group, dealt[fold::count]) for fold in range(min(count, len(present)))]
    return [(~each, np.where(each, group, -1)) for each in held]


def _future(trials: Trials, rows: np.ndarray, count: int) -> list[Fold]:
    """The later half of each subject's trials, in stretches; each is predicted from all before it."""
    if trials.unknown_session_order:
        raise InputError(f"{trials.source}: 'future' needs the sessions' order, but {trials.unknown_session_order}")
    scored = np.bincount(rows, minlength=len(trials))
    before = earlier_in_group(trials, trials.subject, scored)
    total = np.maximum(np.bincount(trials.subject, scored).astype(int), 1)[trials.subject]
    stretch = (2 * before - total) * count // total
    if not (stretch[rows] >= 0).any():
        raise InputError(f"{trials.source} has too few trials a subject to predict their future. Use 'loo'.")
    return [
        (stretch < each, np.where(stretch == each, trials.subject, -1))
        for each in np.unique(stretch[rows])
        if each >= 0
    ]


def held_out(fit: Fit, folds: list[Fold], **batch: Any) -> Score:
    if fit.info.get("extension"):
        raise InputError("it was extended in PyMC, and a refit would leave that out. Use 'loo'.")
    if fit.info["per"] and fit.design.unit.any():
        raise InputError(
            f"it has no population, each {fit.info['per']} being fitted apart. Fit by 'nuts', or use 'loo'."
        )
    # Workers are sent the draws, but no pointwise values.
    fit = Fit(fit.model, fit.trials, fit.tree.drop_nodes(["log_likelihood", "subjects"], errors="ignore"), fit.info)
    results = run_batch(functools.partial(_score_fold, fit, folds), len(folds), description="Refitting", **batch)
    values = np.full(len(fit.trials), np.nan)
    for result in results:
        values[result["rows"]] = result["values"]
    doubts = [f"A refit did not converge. {each['problems'][0]}" for each in results if each["problems"]][:1]
    converged = not doubts
    if poor := sum(each["poor"] for each in results):
        doubts.append(
            f"Under {DOUBTFUL} effective samples bear on {counted(poor, 'held-out group')}, so the score may be low."
        )
    return Score(values, doubts=doubts, converged=converged)


def _score_fold(fit: Fit, folds: list[Fold], number: int, rng: np.random.Generator) -> dict[str, Any]:
    training, group = folds[number]
    model, trials = fit.model, fit.trials
    options = fit.info["method_options"] if fit.method == "nuts" else {}
    spans_sessions = len(model.sequences(trials)) < len(trials.sequences())
    if spans_sessions:
        # Later sessions start from what the held-out ones taught, so those stay in the history, unscored.
        unscored = replace(trials, forced=trials.forced | ~training)
        refit = quiet_fit(model, unscored, rng, training=np.ones(len(trials), bool), **options)
    else:
        refit = quiet_fit(model, trials, rng, training=training, **options)
    rows = scored_rows(fit)[group[scored_rows(fit)] >= 0]
    member_of_row = np.full(len(trials), -1)
    member_of_row[rows] = member = np.unique(group[rows], return_inverse=True)[1]
    history = _History(fit)
    values, joint = _plain(refit, trials, history.leading_to(rows), member_of_row)
    totals, sizes = log_mean_exp(joint), effective_size(joint)
    if len(narrow := np.flatnonzero(sizes < PLAIN_ENOUGH)):
        population, whole = Population(refit, training), fit.effects(min(fit.draw_count, 4000))
        for index in narrow:
            own = history.leading_to(rows[member == index])
            total, size = Group(refit.design, own, member_of_row[own] == index).integrate(population, whole, rng)
            if size > sizes[index]:
                totals[index], sizes[index] = total, size
    # The trials' own scores, shifted so that each group's add up to its joint score.
    values = np.nan_to_num(values[rows], neginf=0)
    values += ((totals - np.bincount(member, values)) / np.bincount(member))[member]
    return {"rows": rows, "values": values, "problems": refit.problems, "poor": int((sizes < DOUBTFUL).sum())}


class _History:
    def __init__(self, fit: Fit) -> None:
        self.sequences = sequences = fit.model.sequences(fit.trials)
        self.position = sequences.by_row(np.arange(len(sequences.rows)))
        self.sequence = sequences.by_row(sequences.numbers)

    def leading_to(self, rows: np.ndarray) -> np.ndarray:
        """These rows, and all that come before them in their sequences."""
        last = np.full(len(self.sequences), -1)
        np.maximum.at(last, self.sequence[rows], self.position[rows])
        spans = [
            self.sequences.rows[self.sequences.starts[each] : last[each] + 1] for each in np.flatnonzero(last >= 0)
        ]
        return np.sort(np.concatenate(spans))


def _plain(refit: Fit, trials: Trials, rows: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the refit's own draws: each row's score, and each group's log-likelihood, (groups, draws)."""
    draws = refit.draws(min(refit.draw_count, PARTICLE_DRAWS if refit.by_particles else PLAIN_DRAWS))
    values, joint = np.zeros(len(trials)), np.zeros((group.max() + 1, draws.count))
    for own, chunk in refit.model.pointwise(trials.select(rows), draws.on(rows)):
        kept = group[rows[own]] >= 0
        own, chunk = rows[own][kept], chunk[kept]
        values[own] = log_mean_exp(chunk)
        present, member = np.unique(group[own], return_inverse=True)
        joint[present] += summing(member, len(present)) @ chunk
    return values, joint
