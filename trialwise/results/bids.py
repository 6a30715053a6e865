"""Latents as BIDS events files, from which an fMRI design is built."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.data.cells import Labels
from trialwise.data.files import write_whole
from trialwise.errors import InputError, unknown

LONGEST_RUN = 36_000  # seconds; a later onset is in milliseconds, or counts from elsewhere
type Duration = float | str


def events_by_file(
    trials: Trials,
    onsets: str | Mapping[str, str],
    duration: Duration | Mapping[str, Duration],
    task: str,
    run: str | None,
) -> dict[Path, pd.DataFrame]:
    """Each file's onset, duration and trial_type, in order of onset. The index is the row of the table."""
    if not re.fullmatch(r"[0-9A-Za-z]+", task):
        raise InputError(f"BIDS takes only letters and digits as the task's name, not {task!r}.")
    onsets = {"trial": onsets} if isinstance(onsets, str) else onsets
    durations = duration if isinstance(duration, Mapping) else dict.fromkeys(onsets, duration)
    for kind in durations.keys() - onsets.keys():
        raise unknown("event", kind, onsets, "duration")
    paths = _paths(trials, task, run)
    parts = []
    for kind, column in onsets.items():
        if not re.fullmatch(r"\w[\w -]*", kind):
            raise InputError(f"An event's name takes letters, digits, spaces, - and _, not {kind!r}.")
        times = {"onset": _onsets(trials, column, paths), "duration": _durations(trials, durations.get(kind, 0.0))}
        parts.append(pd.DataFrame(times | {"trial_type": kind, "path": paths}).dropna(subset="onset"))
    events = pd.concat(parts).sort_values("onset", kind="stable")
    return {Path(str(path)): own.drop(columns="path") for path, own in events.groupby("path")}


def _paths(trials: Trials, task: str, run: str | None) -> pd.Series:
    run = run or ("run" if trials.has("run") else None)
    subject = "sub-" + _labels(trials, "subject", "sub") if "subject" in trials.roles else "sub-01"
    folder, stem = subject, subject
    if "session" in trials.roles and not (run and trials.column(run).name == trials.roles["session"]):
        session = "ses-" + _labels(trials, "session", "ses")
        folder, stem = folder + "/" + session, stem + "_" + session
    stem = stem + f"_task-{task}"
    if run:
        index = _labels(trials, run, "run")
        if not (is_whole := index.str.isdigit()).all():
            raise trials.origin.bad_cell(int(is_whole.argmin()), trials.column(run), "is no run's number. Correct it.")
        stem = stem + "_run-" + index
    return pd.Series(folder + "/func/" + stem + "_events.tsv", range(len(trials)))


def _labels(trials: Trials, column: str, entity: str) -> pd.Series:
    """With letters and digits alone, which must still tell them apart."""
    own = Labels.of(trials.column(column))
    labels = [re.sub(rf"^{entity}-|[^0-9A-Za-z]", "", text) for text in own.texts]
    folded = pd.Series(labels).str.lower()  # many drives ignore case
    if (clashes := folded.duplicated() | (folded == "")).any():
        problem = "has no BIDS label of its own, as only letters and digits count. Rename it."
        raise trials.origin.bad_cell(own.first_row(own.texts[clashes.argmax()]), trials.column(column), problem)
    return pd.Series(own.spread(labels, object))


def _onsets(trials: Trials, column: str, paths: pd.Series) -> np.ndarray:
    onsets = trials.numbers(column)
    if (late := np.abs(onsets) > LONGEST_RUN).any():
        problem = "is no onset in seconds from the run's first volume. Convert the column."
        raise trials.origin.bad_cell(int(late.argmax()), trials.column(column), problem)
    in_time = pd.DataFrame({"onset": onsets, "path": paths, "context": trials.context})
    in_time = in_time.iloc[np.lexsort((trials.time, trials.session))].dropna()
    if (falls := in_time.groupby(["path", "context"])["onset"].diff() < 0).any():
        problem = "is before the last trial's onset. If a new run starts here, name the runs' column with run= (--run)."
        raise trials.origin.bad_cell(int(falls.idxmax()), trials.column(column), problem)
    return onsets


def _durations(trials: Trials, duration: Duration) -> np.ndarray | float:
    if not isinstance(duration, str):
        if not duration >= 0:
            raise InputError(f"duration is seconds, 0 or more, or a column of them; not {duration!r}.")
        return float(duration)
    is_rt = trials.has("rt") and trials.column("rt").name == trials.column(duration).name
    seconds = trials.rt if is_rt else trials.numbers(duration)
    if (negative := seconds < 0).any():
        raise trials.origin.bad_cell(int(negative.argmax()), trials.column(duration), "is no duration. Correct it.")
    return seconds


def refuse_existing(folder: Path, files: Mapping[Path, pd.DataFrame]) -> None:
    """The folder may be a data set, whose own events must not be lost."""
    for path in (folder / name for file in files for name in (file, file.with_suffix(".json"))):
        if path.exists():
            raise InputError(f"{path} exists. Choose another folder, or pass overwrite=True (--overwrite).")


def write(folder: Path, files: Mapping[Path, pd.DataFrame], means: pd.DataFrame, model: str) -> list[Path]:
    """`means` has one row a trial and one column a latent. Each file gets a sidecar that describes its columns."""
    means = means.rename(columns=lambda name: f"latent_{name}" if name in ("onset", "duration", "trial_type") else name)
    descriptions = {"trial_type": "The moment within the trial."}
    descriptions |= {str(name): f"The trial's {name} under the model {model}: its mean, not centred." for name in means}
    sidecar = json.dumps({name: {"Description": text} for name, text in descriptions.items()}, indent=2)
    for name, events in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        table = pd.concat([events, means.iloc[events.index].set_axis(events.index)], axis=1)
        write_whole(path, table.to_csv(sep="\t", na_rep="n/a", index=False, lineterminator="\n"))
        write_whole(path.with_suffix(".json"), sidecar)
    return [folder / name for name in files]
