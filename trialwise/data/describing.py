"""Say what was understood of a table, and what looks odd in it."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pandas as pd

from trialwise.data.cells import Labels, listed, parse_numbers, shortened, squeezed
from trialwise.data.roles import BLOCK_NAMES, how_to_map
from trialwise.data.table import TrialTable
from trialwise.errors import InputError, counted

_PRACTICE = re.compile(r"(?<![a-z])prac", re.IGNORECASE)


def describe(trials: TrialTable) -> str:
    counts = [counted(len(trials), "trial"), counted(len(trials.subjects), "subject")]
    counts.append(counted(int(trials.session.max(initial=-1)) + 1, "session"))
    if "context" in trials.roles:
        counts.append(f"{counted(len(np.unique(trials.context)), 'context')} ({len(trials.sequences()):,} sequences)")
    roles = [role if role == name else f"{role} = {name}" for role, name in trials.roles.items()]
    lines = [("Roles", listed(roles) or "none recognised")]
    inputs = [name if name == column else f"{name} = {column}" for name, column in trials.inputs.items() if column]
    if inputs:
        lines.append(("Inputs", listed(inputs, 12)))
    if trials.arms:
        missed, *chosen = np.bincount(trials.choice + 1, minlength=len(trials.arms) + 1)
        arms = listed((f"{arm} ({count:,})" for arm, count in zip(trials.arms, chosen, strict=True)), 12)
        lines.append(("Arms", f"{arms}; {missed:,} missed, {trials.forced.sum():,} forced"))
    if "reward" in trials.roles:
        lines.append(("Rewards", _rewards(trials)))
    others = [name for name in trials.table.columns if name not in trials.roles.values()]
    if others:
        lines.append(("Covariates", listed(others, 15)))
    lines += [("Note", note) for note in trials.notes]
    lines += [("Odd", oddity) for oddity in oddities(trials)]
    return "\n".join([f"{trials.source}: {', '.join(counts)}", *(f"  {head + ':':<12}{text}" for head, text in lines)])


def _rewards(trials: TrialTable) -> str:
    known = ~np.isnan(trials.reward)
    levels, counts = np.unique(trials.reward[known], return_counts=True)
    if len(levels) > 6:
        text = f"{len(levels):,} levels from {levels[0]:g} to {levels[-1]:g}, mean {trials.reward[known].mean():.3g}"
    else:
        text = ", ".join(f"{level:g} ({count:,})" for level, count in zip(levels, counts, strict=True)) or "none"
    empty = (~known & (trials.choice >= 0)).sum() if trials.arms else (~known).sum()
    return text + (f"; {empty:,} empty" if empty else "")


def oddities(trials: TrialTable) -> Iterator[str]:
    """What is worth a look before the table is fitted."""
    alike: dict[str, list[str]] = {}
    for subject in trials.subjects:
        alike.setdefault(subject.casefold().lstrip("0"), []).append(subject)
    twins = [" and ".join(names) for names in alike.values() if len(names) > 1]
    if twins:
        yield f"Subjects {listed(twins)} are spelled almost alike, and are counted apart."
    if "session" not in trials.roles and "trial" not in trials.roles:
        for name in trials.table.columns:
            if squeezed(name) in BLOCK_NAMES and 1 < trials.table[name].nunique() < len(trials):
                way_out = how_to_map("session", name)
                yield f"Learning runs on from one {name!r} to the next. To start each afresh: {way_out}."
    yield from _odd_covariates(trials)
    if trials.arms:
        yield from _odd_choices(trials)
        yield from _odd_rewards(trials)
    try:
        trials.schedule()
    except InputError as error:
        yield str(error)


def _odd_covariates(trials: TrialTable) -> Iterator[str]:
    covariates = trials.table.drop(columns=list(trials.roles.values()))
    empty = [name for name, column in covariates.items() if column.isna().all()]
    if empty:
        yield f"No value in {counted(len(empty), 'column')}: {listed(empty)}."
    practice = None
    for _, column in covariates.drop(columns=empty).items():
        practice = practice or _practice(column)
        if column.dtype.kind == "O":
            values, wrong = parse_numbers(column)
            if 0 < 4 * wrong.sum() < np.isfinite(values).sum():
                yield str(trials.origin.bad_cell(int(np.argmax(wrong)), column, "is no number, so the column is text."))
    if practice:
        yield practice


def _practice(column: pd.Series) -> str | None:
    """Practice is marked by a label, by a flag, or by the counter of its own loop."""
    is_named_so = _PRACTICE.search(str(column.name))
    if not is_named_so and column.dtype.kind != "O":
        return None
    labels = Labels.of(column)
    if is_named_so:
        is_flag = {text.casefold() for text in labels.texts} <= {"", "0", "1", "true", "false", "yes", "no"}
        unmarked = ("", "0", "false", "no") if is_flag else ("",)
        marked = labels.spread((text.casefold() not in unmarked for text in labels.texts), bool)
    else:
        marked = labels.spread((len(text) < 30 and bool(_PRACTICE.search(text)) for text in labels.texts), bool)
    if marked.all() or not marked.any():
        return None
    name = shortened(str(column.name))
    return f"Column {name!r} seems to mark {counted(marked.sum(), 'row')} as practice. keep= (--keep) leaves rows out."


def _odd_choices(trials: TrialTable) -> Iterator[str]:
    def by_arm(group: np.ndarray) -> np.ndarray:
        """Free choices of each arm in each group."""
        free, arms = (trials.choice >= 0) & ~trials.forced, len(trials.arms)
        size = (group.max(initial=-1) + 1) * arms
        return np.bincount(group[free] * arms + trials.choice[free], minlength=size).reshape(-1, arms)

    subjects = np.array(trials.subjects)
    chosen = by_arm(trials.subject)
    missed = np.bincount(trials.subject, trials.choice < 0) / np.bincount(trials.subject)
    stuck = ((chosen > 0).sum(axis=1) == 1) & (chosen.sum(axis=1) > 1)
    for mask, what in (
        (stuck, "never switched arms"),
        (chosen.sum(axis=1) == 0, "made no free choice"),
        (missed > 0.25, "missed over a quarter of the trials"),
    ):
        if mask.any():
            yield f"{'Subject' if mask.sum() == 1 else 'Subjects'} {listed(subjects[mask])} {what}."
    sessions = by_arm(trials.session)
    rows = np.flatnonzero((((sessions > 0).sum(axis=1) == 1) & (sessions.sum(axis=1) >= 30))[trials.session])
    rows = rows[~stuck[trials.subject[rows]]]
    if len(rows):
        count = counted(len(np.unique(trials.session[rows])), "session")
        yield f"{count} of 30 or more choices without a switch; the first is at {trials.where(rows[0])}."
    counts = chosen.sum(axis=0)
    stray = np.flatnonzero((counts > 0) & (counts < 0.04 * counts.sum() / len(counts)))
    if len(stray) and len(counts) > 2:
        yield (
            f"Arm {listed(trials.arms[arm] for arm in stray)} is hardly ever chosen; the first is at "
            f"{trials.where(int(np.argmax(trials.choice == stray[0])))}. If it is a slip, give missed= (--missed)."
        )
    never = [arm for position, arm in enumerate(trials.arms) if not (trials.choice == position).any()]
    if never:
        yield f"Arm {listed(never)} was never chosen."


def _odd_rewards(trials: TrialTable) -> Iterator[str]:
    known = ~np.isnan(trials.reward)
    if not known.any():
        yield from filter(None, [trials.absent_rewards()])
        return
    rewards, choices = trials.reward[known], trials.choice[known]
    levels, counts = np.unique(rewards, return_counts=True)
    if len(levels) == 1:
        blanks = " Empty cells are unknown rewards, not 0." if (~known & (trials.choice >= 0)).any() else ""
        yield f"Every reward is {levels[0]:g}.{blanks}"
        return
    outlier = _outlier(trials)
    by_subject = _mixed_coding(trials, trials.subject, lambda row: f"subject {trials.subjects[trials.subject[row]]}")
    mixed = by_subject or _mixed_coding(trials, trials.session, lambda row: f"the session at {trials.where(row)}")
    if outlier or mixed:
        yield from filter(None, [outlier, mixed])
    elif (rare := _rare_level(levels, counts)) is not None:
        first = trials.where(int(np.argmax(trials.reward == rare)))
        yield f"The reward {rare:g} is rare and may be a code, for unknown_reward=; the first is at {first}."
    tries = np.bincount(choices, minlength=len(trials.arms))
    wins = np.bincount(choices, rewards > levels[0], minlength=len(trials.arms))
    barren = np.array(trials.arms)[(tries >= 10) & (wins == 0)]
    if len(barren):
        yield f"Arm {listed(barren)} never paid. If it is the code for a miss, give missed= (--missed)."


def _rare_level(levels: np.ndarray, counts: np.ndarray) -> float | None:
    """A third level beside two common ones, or a -1 that stands apart below all the others."""
    if len(levels) == 3 and counts.min() < 0.01 * counts.sum():
        return levels[counts.argmin()]
    stands_apart = len(levels) > 2 and levels[0] == -1 and (levels[1] > 0 or len(levels) == 3)
    return -1 if stands_apart and counts[0] < 0.05 * counts.sum() else None


def _outlier(trials: TrialTable) -> str | None:
    """Models divide rewards by the largest, so a few far ones shrink all the others."""
    sizes = np.nan_to_num(np.abs(trials.reward))
    nonzero = np.sort(sizes[sizes > 0])
    if len(nonzero) < 5:
        return None
    usual = nonzero[-2 - max(len(nonzero) // 100, min(len(nonzero) // 15, 2))]
    if nonzero[-1] <= 4 * usual:
        return None
    row = int(sizes.argmax())
    return (
        f"The reward {trials.reward[row]:g} at {trials.where(row)} is an outlier, {nonzero[-1] / usual:.3g} times the "
        "usual largest. Rewards are divided by it, which rescales beta. If it is an error, give unknown_reward= "
        "(--unknown-reward); if not, consider the model's reward_scale."
    )


def _mixed_coding(trials: TrialTable, group: np.ndarray, name_of_row: Callable[[int], str]) -> str | None:
    """Whether some groups' rewards have other levels, or other units, than the rest's."""
    rewards = pd.Series(trials.reward).dropna()
    grouped = rewards.groupby(group[rewards.index])
    spans = grouped.agg(["min", "max", "nunique", "size"]).assign(row=grouped.idxmax())
    spans = spans[(spans["nunique"] > 1) & (spans["size"] >= 10)]
    if len(spans) < 2:
        return None
    sizes = spans.loc[spans["size"] >= 20, ["min", "max"]].abs().max(axis=1)
    binary = spans[spans["nunique"] == 2]
    if 2 * len(binary) >= len(spans) and len(binary.drop_duplicates(["min", "max"])) > 1:
        kinds = [
            f"{low:g}/{high:g} for {name_of_row(rows.iloc[0])}"
            + (f" and {len(rows) - 1:,} more" if len(rows) > 1 else "")
            for (low, high), rows in islice(binary.groupby(["min", "max"])["row"], 4)
        ]
    elif sizes.max() >= 20 * sizes.min() and _outlier(trials) is None:
        ends = spans.loc[[sizes.idxmin(), sizes.idxmax()], ["min", "max", "row"]].itertuples(index=False)
        kinds = [f"{low:g} to {high:g} for {name_of_row(row)}" for low, high, row in ends]
    else:
        return None
    return f"Rewards are coded differently: {'; '.join(kinds)}. Models take them at face value: recode them alike."
