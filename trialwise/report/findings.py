"""What a fit found, in sentences: how well it predicts, how the subjects behave and differ, and what stays unknown."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from trialwise.diagnostics.comparison.choices_alone import chosen_rows
from trialwise.diagnostics.curves import rounded
from trialwise.models.agent import Agent
from trialwise.models.protocols import HasDiscreteStates
from trialwise.parameters.design import storable
from trialwise.parameters.priors import REAL
from trialwise.report.effect_findings import effects
from trialwise.report.verdicts import fitted_apart
from trialwise.report.wording import MOST_LISTED, Finding, declared, described, drifting, in_words, interval, listed
from trialwise.results.contrasts import clear_simultaneously
from trialwise.results.fit import Fit

MOST_QUOTED = 3  # estimates in one sentence; the table has all
ENTANGLED_AT = 0.8  # the correlation of two parameters' draws
LEVEL = 0.05


def convergence(name: str, fit: Fit) -> Finding:
    if fit.converged:
        return Finding("Convergence", f"{name} converged.")
    text = " ".join([f"{name} did not converge, so none of its numbers should be relied on.", *fit.problems])
    return Finding("Convergence", text, True)


def estimates(fit: Fit, sensitivity: pd.DataFrame | None = None) -> Iterator[Finding]:
    summary = fit.summary().set_index("parameter")
    if "median" in summary:
        yield from fitted_apart(fit)
        yield from _curiosity(fit, summary)
        return
    is_vague = summary["informed"].astype("string").fillna("True").ne("True")
    centres = summary[~is_vague & ~summary.index.str.contains(":")]
    yield from effects(fit)
    yield from _curiosity(fit, summary)
    yield from _typical(fit, centres)
    yield from _leanings(fit, centres)
    yield from _dwell_times(fit)
    yield from _individuals(fit, list(centres.index))
    yield from _priors(summary.index[is_vague], sensitivity)
    yield from _entangled(fit, list(centres.index))


def prediction(fit: Fit) -> Iterator[Finding]:
    """How well the model predicts the choices one trial ahead, and any subjects of whom it explains nothing."""
    trials, latents = fit.trials, fit.latents()
    # The first arm's probability is what the others leave.
    columns = [f"choice_probability_{arm}_filtered_mean" for arm in trials.arms[1:]]
    if not columns or not {*columns} <= {*latents.columns}:
        return
    rows = chosen_rows(fit)
    others = latents[columns].to_numpy()[rows]
    chances = np.column_stack([np.maximum(1 - others.sum(axis=1), 0), others])
    choice, subject = trials.choice[rows], trials.subject[rows]
    counts = np.zeros((len(trials.subjects), len(trials.arms)))
    np.add.at(counts, (subject, choice), 1)
    favourites = np.isclose(chances, chances.max(axis=1, keepdims=True))
    hits = favourites[np.arange(len(rows)), choice] / np.maximum(favourites.sum(axis=1), 1)
    whose = "each subject's" if len(trials.subjects) > 1 else "the"
    yield Finding(
        "Prediction",
        f"One trial ahead, the model's likeliest arm is the one chosen on {hits.mean():.0%} of the fitted trials. "
        f"Always naming {whose} commonest choice would get {counts.max(axis=1).sum() / len(rows):.0%}.",
    )
    with np.errstate(divide="ignore"):
        by_model = np.bincount(subject, np.log(chances[np.arange(len(rows)), choice]), len(counts))
    by_rates = special.xlogy(counts, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).sum(axis=1)
    # A likelihood-ratio test, since fitting alone gains a little for each parameter.
    freedom = max(_choice_parameter_count(fit) - (len(trials.arms) - 1), 1)
    is_unexplained = counts.any(axis=1) & (2 * (by_model - by_rates) < special.chdtri(freedom, LEVEL))
    if is_unexplained.any():
        yield Finding("Prediction", _unexplained(np.array(trials.subjects)[is_unexplained], len(counts)), True)


def _choice_parameter_count(fit: Fit) -> int:
    if not isinstance(fit.model, Agent):
        return len(fit.summary()["parameter"].str.partition(":")[0].unique())
    of_signal = fit.model.signal.own_parameters(fit.trials) if fit.model.signal else {}
    return len(fit.design.parameters.keys() - of_signal.keys())


def _unexplained(subjects: np.ndarray, total: int) -> str:
    who = (
        f"For {len(subjects):,} of {total:,} subjects ({in_words(subjects, most=MOST_LISTED)}), it"
        if total > 1
        else "It"
    )
    return f"{who} does not clearly predict better than a fixed preference among the arms would."


def _curiosity(fit: Fit, summary: pd.DataFrame) -> Iterator[Finding]:
    if not (verdict := fit.curiosity_verdict):
        return
    if "curiosity" in summary.index and "median" not in summary:
        is_start = "drift" in summary.index and "curiosity_start" not in summary.index  # as saved before format 3
        quantity = "curiosity on the first trial" if is_start else "curiosity"
        verdict = f"Taken at face value, {quantity} is {interval(summary.loc['curiosity'])}. {verdict}"
    yield Finding("Curiosity", verdict, not fit.info.get("rivals", {}).get("survives"))


def _subject(fit: Fit) -> str:
    return "the typical subject" if len(fit.trials.subjects) > 1 else "the subject"


def _signed(fit: Fit) -> list[str]:
    """An agent's parameters for which zero means that something plays no part."""
    if not isinstance(fit.model, Agent):
        return []
    return [name for name, each in declared(fit).items() if each.link == REAL and abs(each.prior.centre) < 1e-6]


def _typical(fit: Fit, centres: pd.DataFrame) -> Iterator[Finding]:
    if isinstance(fit.model, HasDiscreteStates):
        return
    parameters = declared(fit)
    left_out = {*_signed(fit), *drifting(fit), "curiosity", "curiosity_start"}
    names = [name for name in centres.index if name not in left_out][:MOST_QUOTED]
    if clauses := [f"{described(name, parameters)} is {interval(centres.loc[name])}" for name in names]:
        opening = f"For {_subject(fit)}" if len(fit.trials.subjects) > 1 else "In this fit"
        yield Finding("Estimates", f"{opening}, {in_words(clauses)}.")


def _draws(fit: Fit, names: list[str]) -> np.ndarray:
    """(names, draws)"""
    return np.stack([fit.tree["posterior"][storable(name)].to_numpy().ravel() for name in names])


def _leanings(fit: Fit, centres: pd.DataFrame) -> Iterator[Finding]:
    # The sign of the weight of information is for the test against its rivals to tell.
    left_out = drifting(fit) | ({"info_weight"} if fit.model.reports_curiosity else set())
    names = [name for name in _signed(fit) if name in centres.index and name not in left_out]
    if not names:
        return
    is_clear = clear_simultaneously(_draws(fit, names))
    clear = centres.loc[list(itertools.compress(names, is_clear))]
    habits = {name: habit for name, row in clear.iterrows() if (habit := _habit(fit, name, row["mean"] > 0))}
    if clauses := [f"{habit}, with {name} at {interval(clear.loc[name])}" for name, habit in habits.items()]:
        yield Finding("Estimates", f"Beyond what the rest of the model explains, {_subject(fit)} {listed(clauses)}.")
    parameters = declared(fit)
    if clauses := [
        f"{described(name, parameters)} {'above' if row['mean'] > 0 else 'below'} zero, at {interval(row)}"
        for name, row in clear.drop(list(habits)).iterrows()
    ]:
        yield Finding("Estimates", f"The data put {listed(clauses)}.")
    if unclear := list(itertools.compress(names, ~is_clear)):
        yield Finding("Estimates", f"The data do not clearly tell {in_words(unclear, 'or', MOST_LISTED)} from zero.")


def _habit(fit: Fit, name: str, is_positive: bool) -> str | None:
    """What a parameter of the choice rule says of behaviour."""
    habits = {"stickiness": f"is drawn {'back to' if is_positive else 'away from'} its last choice"}
    arms = fit.trials.arms
    for arm in arms[1:]:
        liked, other = (arm, arms[0]) if is_positive else (arms[0], arm)
        habits["bias" if len(arms) == 2 else f"bias[{arm}]"] = f"prefers arm {liked} to {other}"
    return habits.get(name)


def _dwell_times(fit: Fit) -> Iterator[Finding]:
    if not isinstance(fit.model, HasDiscreteStates):
        return
    transition = fit.model.specs["transition"]
    before, after = transition.axes.values()
    if len(before) != len(after):  # in a chain of higher order, staying depends on more than the state
        return
    summary = fit.summary().set_index("parameter")[["mean", "lower", "upper"]]
    stays = {label: transition.entry((index, index)) for index, label in enumerate(after)}
    clauses = [
        f"{interval(1 / (1 - summary.loc[name]))} steps in state {label}"
        for label, name in stays.items()
        if name in summary.index and summary.loc[name, "upper"] < 1
    ]
    if clauses:
        yield Finding("Estimates", f"A visit lasts about {in_words(clauses, most=MOST_LISTED)}.")


def _individuals(fit: Fit, names: list[str]) -> Iterator[Finding]:
    if len(fit.trials.subjects) < 2:
        return
    each = fit.estimates("subject")
    names = [name for name in names if f"{name}_lower" in each]
    apart = [name for name in names if each[f"{name}_lower"].max() > each[f"{name}_upper"].min()]
    ranges = [f"{name} (from {rounded(each[name].min())} to {rounded(each[name].max())})" for name in apart]
    if ranges:
        yield Finding("Subjects", f"Subjects clearly differ in {in_words(ranges, most=MOST_QUOTED)}.")
    elif names:
        text = "No two subjects can be told apart: their intervals overlap for every parameter that the data inform."
        yield Finding("Subjects", text)


def _is_spread(names: pd.Index) -> np.ndarray:
    return np.asarray(names.str.contains(r":(?:sd|correlation)\("), bool)


def _quantities(names: pd.Index) -> str:
    """Rows of the summary in plain words. A parameter's effects are named together, and so are its sds."""
    parameters = names.str.partition(":", expand=False).str[0]
    is_centre, is_spread = ~names.str.contains(":"), _is_spread(names)
    kinds = {"{}": is_centre, "effects on {}": ~is_centre & ~is_spread, "the spread of {}": is_spread}
    phrases = [
        form.format(in_words(parameters[own].unique(), most=MOST_LISTED)) for form, own in kinds.items() if own.any()
    ]
    return ", or ".join(phrases)


def _priors(vague: pd.Index, sensitivity: pd.DataFrame | None) -> Iterator[Finding]:
    """An sd is seldom the question, so a vague one is no worry, and a sensitive one is left to the table."""
    if len(vague):
        text = f"The data say little about {_quantities(vague)}: what is shown there is mostly the prior."
        yield Finding("Limits", text, not _is_spread(vague).all())
    if sensitivity is not None:
        leaning = sensitivity.index[sensitivity["diagnosis"] != ""].difference(vague, sort=False)
        if len(leaning := leaning[~_is_spread(leaning)]):
            yield Finding("Limits", f"Other priors could noticeably move {_quantities(leaning)}.")


def _entangled(fit: Fit, names: list[str]) -> Iterator[Finding]:
    """Of an agent alone: the entries of a row of probabilities are tied by their sum."""
    names = [name for name in names if name in declared(fit)] if isinstance(fit.model, Agent) else []
    if len(names) < 2:
        return
    correlations = np.triu(np.corrcoef(_draws(fit, names).argsort().argsort()), 1)
    pairs = [
        f"{names[first]} against {names[second]} (r = {correlations[first, second]:.2f})"
        for first, second in np.argwhere(np.abs(correlations) > ENTANGLED_AT)
    ]
    if pairs:
        text = f"The fit can trade {in_words(pairs, most=MOST_QUOTED)}, so read each of a pair only beside the other."
        yield Finding("Limits", text)
