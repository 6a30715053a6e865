"""Gather the rows of a table: from a DataFrame, a file, or many files whose names may say whose they are."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import limits
from trialwise.data.cells import Labels, listed, natural, squeezed
from trialwise.data.formats.dispatch import is_table, read_file
from trialwise.data.formats.frames import counted_from_one, from_frame
from trialwise.data.formats.names import split_name
from trialwise.data.origin import Origin, RawTable
from trialwise.data.reading.logs import Log, pick_trials
from trialwise.data.roles import PART_NAMES, USUAL_NAMES, Request, find_roles, how_to_map, match_column
from trialwise.errors import InputError


def gather(
    source: Any, request: Request, log: Log | None = None, pattern: str | None = None, leave_out: Any = None
) -> RawTable:
    """The trials' cells. `leave_out` is a file that is no table of trials, though it may lie among them."""
    files: list[RawTable] = []
    if isinstance(source, pd.DataFrame):
        raw = replace(from_frame(source, "the table"), index=source.index)
    elif isinstance(source, np.ndarray) and source.ndim == 2:
        raw = counted_from_one(pd.DataFrame(source, columns=range(1, source.shape[1] + 1)), "the table")
    elif isinstance(source, Mapping):
        try:
            frame = pd.DataFrame(source)
        except ValueError as error:
            raise InputError(f"the table: give each column one value a trial ({error}).") from None
        raw = replace(from_frame(frame, "the table"), index=frame.index)
    else:
        notes: list[str] = []
        sources = list(source) if isinstance(source, list | tuple) else [source]
        files = _read_files(sources, request, pattern, leave_out, notes)
        raw = files[0] if len(files) == 1 else _stacked(files, request)
        raw = replace(raw, notes=(*notes, *raw.notes))
    if raw.frame.empty:
        raise InputError(f"{raw.source} has no trials: it is empty. Give a table with one row a trial.")
    if log and log.keep:
        raw = pick_trials(raw, log, request.given)
    return _with_sessions(raw, files, request) if len(files) > 1 else raw


def pattern_roles(pattern: str | None) -> dict[str, str]:
    """The roles that a pattern's fields give, which go before any column of the files."""
    return {field: field for field in (_compiled(pattern).groupindex if pattern else ()) if field in USUAL_NAMES}


def _read_files(
    sources: list[Any], request: Request, pattern: str | None, leave_out: Any, notes: list[str]
) -> list[RawTable]:
    found = [path for source in sources for path in _expand(source, pattern, leave_out, notes)]
    paths = sorted(
        {Path(os.path.abspath(path)): path for path in found}.items(), key=lambda pair: natural(str(pair[0]))
    )
    if not paths:
        raise InputError("No file was given. Give a file, a folder or a DataFrame.")
    if len(paths) > limits.MAX_FILES:
        raise InputError(f"{len(paths):,} files is past the limit of {limits.MAX_FILES:,}. Give fewer at a time.")
    root = os.path.commonpath([absolute.parent for absolute, _ in paths])
    parts: list[RawTable] = []
    rows = 0
    for absolute, path in paths:
        raw = read_file(path, absolute.relative_to(root).as_posix(), request)
        parts.append(_with_fields(raw, absolute, pattern) if pattern else raw)
        rows += len(raw.frame)
        limits.check_shape(f"{len(paths):,} files", rows, raw.frame.shape[1])
    return parts


def _expand(source: Any, pattern: str | None, leave_out: Any, notes: list[str]) -> list[Path]:
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read trials from a {type(source).__name__}. Give a path, a list of paths or a DataFrame."
        )
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        paths = list(filter(is_table, path.glob("*/" * (pattern or "").count("/") + "*")))
    elif not os.path.exists(path) and re.search(r"[*?]", str(path)):
        paths = [each for each in map(Path, glob.glob(str(path))) if each.is_file()]
    else:
        return [path]
    if isinstance(leave_out, str | os.PathLike):
        paths = [each for each in paths if each.resolve() != Path(os.path.expanduser(leave_out)).resolve()]
    if not paths:
        raise InputError(f"{source}: no table of trials is there. Files in subfolders need a pattern with a /.")
    others = {each for each in paths if pattern and _fields(each.absolute(), pattern) is None}
    if len(others) == len(paths):
        raise _no_match(min(others).name, pattern)
    if others:
        notes.append(f"Left out, as they do not match the pattern: {listed(sorted(each.name for each in others))}.")
    return [each for each in paths if each not in others]


def _compiled(pattern: str) -> re.Pattern[str]:
    """{name} is a field and * is anything. A regular expression with named groups is taken as it is."""
    pieces = re.split(r"(\{\w+\}|\*)", pattern)
    expression = "".join(
        re.escape(piece) if not odd % 2 else "[^/]*?" if piece == "*" else f"(?P<{piece[1:-1]}>[^/]+?)"
        for odd, piece in enumerate(pieces)
    )
    # A field that comes again, as in {subject}/{subject}_{session}, must repeat its text.
    for field in set(pieces[1::2]) - {"*"}:
        group = f"(?P<{field[1:-1]}>[^/]+?)"
        before, _, after = expression.partition(group)
        expression = before + group + after.replace(group, f"(?P={field[1:-1]})")
    try:
        compiled = re.compile(pattern if "(?P<" in pattern else expression, re.IGNORECASE)
    except re.error as error:
        raise InputError(
            f"The pattern {pattern!r} is not valid ({error}). Write it like '{{subject}}_{{session}}'."
        ) from None
    if not compiled.groupindex:
        raise InputError(f"The pattern {pattern!r} has no field. Write it like '{{subject}}_{{session}}.csv'.")
    return compiled


def _fields(path: Path, pattern: str) -> dict[str, str] | None:
    compiled, depth = _compiled(pattern), pattern.replace("[^/]", "").count("/")
    folders = "".join(f"{part}/" for part in path.parts[-1 - depth : -1])
    match = compiled.fullmatch(folders + split_name(path)[0]) or compiled.fullmatch(folders + path.name)
    return match.groupdict() if match else None


def _no_match(name: str, pattern: str | None) -> InputError:
    return InputError(
        f"{name} does not match the pattern {pattern!r}. In a pattern, {{name}} is a field and * is anything."
    )


def _with_fields(raw: RawTable, path: Path, pattern: str) -> RawTable:
    fields = _fields(path, pattern)
    if fields is None:
        raise _no_match(raw.source, pattern)
    taken = {name: f"{name}_in_file" for name in raw.frame.columns if match_column(name, fields)}
    named = pd.DataFrame(fields, index=raw.frame.index)
    return replace(raw, frame=pd.concat([named, raw.frame.rename(columns=taken)], axis=1))


def _stacked(parts: list[RawTable], request: Request) -> RawTable:
    source = f"{parts[0].source} and {len(parts) - 1:,} more file{'s' if len(parts) > 2 else ''}"
    spellings: dict[str, str] = {}
    frames = []
    for part in parts:
        names = {name: spellings.get(name.casefold(), name) for name in part.frame.columns}
        frames.append(part.frame.rename(columns=names) if len(set(names.values())) == len(names) else part.frame)
        spellings = {name.casefold(): name for name in part.frame.columns} | spellings
    limits.check_shape(source, sum(map(len, frames)), len(spellings))
    frame = from_frame(pd.concat(frames, ignore_index=True), source).frame
    # In a log, only the trials' rows tell the candidates for a role apart.
    roles = {} if request.picks_rows else find_roles(frame, request.given, source)
    for name in [*roles.values(), *filter(request.names, frame.columns)]:
        for part, own in zip(parts, frames, strict=True):
            if name not in own.columns:
                raise InputError(
                    f"{part.source} has no column {name!r}, as other files do. Add it, or leave the file out."
                )
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    notes = notes if len(notes) < 6 else [*notes[:4], f"{len(notes) - 4:,} more notes on single files."]
    return RawTable(frame, source, Origin.joined([part.origin for part in parts]), tuple(notes))


def _with_sessions(raw: RawTable, files: list[RawTable], request: Request) -> RawTable:
    """Settle what becomes of a sequence that would span several files."""
    names = np.array([each.source for each in files])
    file = np.repeat(np.arange(len(files)), [len(each.origin.prefixes) for each in files])[raw.origin.part]
    if len(unused := np.delete(names, np.unique(file))):
        raw = replace(raw, notes=(*raw.notes, f"No trial is left of {listed(unused)}."))
    roles = find_roles(raw.frame, request.given, raw.source)
    keys = [roles[role] for role in ("subject", "session") if role in roles]
    if keys and _two_files(raw.frame, keys, file) is None:
        return raw
    if "subject" not in roles and request.given.get("subject") is not False:
        raise InputError(
            f"{raw.source}: nothing says whose each file is. Give a pattern for their names, such as "
            "pattern='{subject}_{session}' or '{subject}' (--pattern), or subject=False if all are one subject's."
        )
    if "session" not in roles and request.given.get("session") is None:
        sessions = np.array([split_name(Path(name.replace("/", " ")))[0] for name in names])
        frame = raw.frame.rename(columns={"session": "session_in_file"})
        frame.insert(0, "session", sessions[file])
        return replace(raw, frame=frame, notes=(*raw.notes, "Each file is a session."))
    # Files are parts of one session only if something numbers the parts. A new date rather shows a second visit.
    parts = [roles[role] for role in ("context", "trial") if role in roles]
    parts += [name for name in raw.frame.columns if squeezed(name) in PART_NAMES and name not in keys]
    rows = _two_files(raw.frame, keys + parts, file) if "session" in roles else None
    if rows is not None:
        shared = listed(f"{name} {raw.frame[name].iloc[rows[0]]}" for name in keys)
        date = match_column("date", raw.frame.columns) or "COLUMN"
        raise InputError(
            f"{' and '.join(names[file[rows]])} are both {shared}. If they are two sessions, name what tells them "
            f"apart, with {how_to_map('session', date)} or a {{session}} in pattern= (--pattern); if they are parts of "
            "one, put a {run} in the pattern."
        )
    return replace(raw, notes=(*raw.notes, "Some sessions run on through several files."))


def _two_files(frame: pd.DataFrame, keys: list[str], file: np.ndarray) -> np.ndarray | None:
    """Two rows of different files that agree in these columns, if there are any."""
    codes = [Labels.of(frame[name]).codes for name in keys]
    first = pd.Series(np.arange(len(frame))).groupby(codes).transform("first").to_numpy()
    clashes = np.flatnonzero(file != file[first])
    return np.array([first[clashes[0]], clashes[0]]) if len(clashes) else None
