"""MATLAB and NumPy files: find the variables that have one entry a trial."""

import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from trialwise.data import limits
from trialwise.data.cells import listed
from trialwise.data.formats.frames import check_hdf5_size, check_zip_size, counted_from_one, from_frame
from trialwise.data.origin import Origin, RawTable
from trialwise.data.roles import Request, usual_role
from trialwise.errors import InputError, unknown

_MOST_COLUMNS_OF_A_VARIABLE = 20  # A wider matrix beside the choices is a recording, not a covariate.


def read_numpy(path: Path, name: str, request: Request) -> RawTable:
    if path.suffix.lower() == ".npy":
        return from_variables({path.stem: np.load(path, allow_pickle=False)}, name, request)
    check_zip_size(path, name)
    variables, skipped = {}, []
    with np.load(path, allow_pickle=False) as archive:
        for key in archive.files:
            try:
                variables[key] = archive[key]
            except ValueError:
                skipped.append(key)
    problem = f"{listed(skipped)} cannot be read without pickle, which would run code from the file."
    if skipped and (not variables or any(usual_role(key) or request.names(key) for key in skipped)):
        raise InputError(f"{name}: {problem} Save arrays of numbers or of str.")
    raw = from_variables(variables, name, request)
    return replace(raw, notes=(*raw.notes, problem)) if skipped else raw


def read_matlab(path: Path, name: str, request: Request) -> RawTable:
    import h5py
    from pymatreader import read_mat

    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            check_hdf5_size(file, path, name)
    else:
        _check_compressed_variables(path, name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about MATLAB objects, which the message below covers.
        variables = read_mat(path)
    return from_variables({key: variables[key] for key in sorted(variables) if key[0] not in "_#"}, name, request)


def _check_compressed_variables(path: Path, name: str) -> None:
    """In the old format, each compressed variable begins with its expanded size."""
    with open(path, "rb") as file:
        mark = file.read(128)[126:]
        order: Literal["little", "big"] = "little" if mark == b"IM" else "big"
        total = 0
        while mark in (b"IM", b"MI") and len(tag := file.read(8)) == 8:
            end = file.tell() + int.from_bytes(tag[4:], order)
            if int.from_bytes(tag[:4], order) == 15:  # miCOMPRESSED
                total += int.from_bytes(zlib.decompressobj().decompress(file.read(1024), 8)[4:], order)
            file.seek(end)
    limits.check_expansion(name, path.stat().st_size, total)


def from_variables(variables: Mapping[str, Any], name: str, request: Request) -> RawTable:
    leaves = dict(_leaves(variables, ""))
    if request.sheet is not None:
        inside = {key: value for key, value in leaves.items() if f"{key}.".startswith(f"{request.sheet}.")}
        if not inside:
            raise unknown("variable", request.sheet, leaves, name)
        leaves = inside
    structs = {key: value for key, value in leaves.items() if isinstance(value, list)}
    arrays = {key: value for key, value in leaves.items() if key not in structs}
    relevant = [
        key for key, records in structs.items() if any(_relevance(field, request) for field in set().union(*records))
    ]
    has_vectors = any(value.ndim and _relevance(key, request) > 2 for key, value in arrays.items())
    if structs and not has_vectors and (relevant or not any(value.ndim for value in arrays.values())):
        if len(relevant or structs) > 1:
            raise _which_variable(name, relevant or list(structs))
        key = (relevant or list(structs))[0]
        labels = {key: value for key, value in arrays.items() if not value.ndim and "." not in key}
        return _from_records(structs[key], labels, key, name, request)
    columns, left_out = _columns(arrays, name, request)
    notes = [f"Left out, as they have not one entry a trial: {listed(left_out)}."] if left_out else []
    return replace(counted_from_one(pd.DataFrame(columns), name), notes=tuple(notes))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each array under its dotted path. Struct arrays, and cells of structs, are lists of {field: array}."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, Mapping):
        for key, field in value.items():
            yield from _leaves(field, f"{path}.{key}" if path else str(key))
        # A struct array arrives as one list a field, and so do cell arrays with one vector a session.
        lists = {key: field for key, field in value.items() if isinstance(field, list) and field}
        ragged = [len(field) for field in lists.values() if not _is_flat(field) and not isinstance(field[0], Mapping)]
        if not ragged:
            return
        length = max(ragged, key=ragged.count)
        value = [{key: field[at] for key, field in lists.items() if len(field) == length} for at in range(length)]
    if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
        records = [{key: leaf for key, leaf in _leaves(item, "") if not isinstance(leaf, list)} for item in value]
        if any(records):
            yield path or "cell", records
    elif isinstance(value, list):
        if _is_flat(value):
            yield path, np.array([np.ravel(item)[0] if np.size(item) else None for item in value], object)
    elif (array := np.asarray(value)).dtype.kind in "iufbUSM" and array.size and np.squeeze(array).ndim <= 2:
        yield path, np.squeeze(np.char.decode(array) if array.dtype.kind == "S" else array)


def _is_flat(items: list[Any]) -> bool:
    return all(np.isscalar(item) or (isinstance(item, np.ndarray) and item.size <= 1) for item in items)


def _relevance(path: str, request: Request) -> int:
    """How surely this variable has one entry a trial, by its role: above 2 for choices and rewards, 0 with no role."""
    leaf = path.rpartition(".")[2]
    named = request.columns.get(path.casefold()) or request.columns.get(leaf.casefold())
    return {"choice": 5, "reward": 3, None: 0}.get(named or usual_role(leaf), 1) + bool(named)


def _columns(arrays: dict[str, np.ndarray], name: str, request: Request) -> tuple[dict[str, Any], list[str]]:
    """The variables of the trials' length as columns, with single values repeated; and the names of the others."""
    vectors = {key: value for key, value in arrays.items() if value.ndim == 1}
    matrices = [key for key, value in arrays.items() if value.ndim == 2]
    best = max((_relevance(key, request) for key in vectors), default=0)
    by_position = any(text.isdigit() for text in request.columns)
    if matrices and (by_position or not vectors):
        if len(matrices) > 1:
            raise _which_variable(name, matrices)
        limits.check_shape(name, *arrays[matrices[0]].shape)
        return {str(at): column for at, column in enumerate(arrays[matrices[0]].T, 1)}, []
    if not vectors:
        raise InputError(
            f"{name} has no vector or matrix of trials. MATLAB tables and strings cannot be read: use writetable."
        )
    leading = {key: len(value) for key, value in vectors.items() if _relevance(key, request) == best}
    if len(set(leading.values())) > 1:
        sizes = listed(f"{key} ({length})" for key, length in leading.items())
        raise InputError(
            f"{name}: {sizes} differ in length. Name the trials' variables, as in choice= (--column), or sheet=."
        )
    length = next(iter(leading.values()))
    parents = {key.rpartition(".")[0] for key in leading} | {""}
    columns: dict[str, Any] = {}
    left_out = []
    for key, value in arrays.items():
        parent, _, leaf = key.rpartition(".")
        if value.shape == (length,):
            columns[key] = value
        elif value.ndim == 2 and length in value.shape and value.size <= length * _MOST_COLUMNS_OF_A_VARIABLE:
            columns |= {
                f"{key}_{at}": column for at, column in enumerate(value.T if len(value) == length else value, 1)
            }
        elif value.ndim:
            left_out.append(key)
        elif usual_role(leaf) in ("subject", "session") or (parent in parents and not usual_role(leaf)):
            columns[key] = np.broadcast_to(value, length)
    leaves = [key.rpartition(".")[2] for key in columns]
    short = [
        leaf if leaves.count(leaf) == 1 and not request.names(key) else key
        for key, leaf in zip(columns, leaves, strict=True)
    ]
    for key in left_out:
        role = usual_role(key.rpartition(".")[2])
        if request.names(key) or (role in ("choice", "reward") and key in vectors and not request.finds(role, short)):
            raise InputError(
                f"{name}: {key} has {len(arrays[key])} entries, but there are {length} trials. Make them agree."
            )
    limits.check_shape(name, length, len(columns))
    return dict(zip(short, columns.values(), strict=True)), left_out


def _from_records(
    records: list[dict[str, np.ndarray]], labels: dict[str, np.ndarray], variable: str, name: str, request: Request
) -> RawTable:
    """A struct array with one element a trial, or one element a session."""
    best = max(_relevance(field, request) for field in set().union(*records))
    per_trial = {key for record in records for key, value in record.items() if value.ndim == 1}
    best = best if best > 2 else max((_relevance(key, request) for key in per_trial), default=best)
    if not any(_relevance(key, request) == best for key in per_trial):
        rows = [{key: value.item() for key, value in (labels | record).items() if not value.ndim} for record in records]
        origin = Origin.single(f"{name}, {variable} element", np.arange(len(rows)) + 1)
        return from_frame(pd.DataFrame(rows), name, origin)
    frames, origins = [], []
    for position, record in enumerate(records, 1):
        place = f"{name}, {variable}({position})"
        leading = [value for key, value in record.items() if _relevance(key, request) == best and key in per_trial]
        if not leading:
            continue  # A session without trials.
        if not any(value.ndim for value in leading):  # MATLAB cannot tell one trial from a single value.
            record = {key: value.reshape(1) if value.size == 1 else value for key, value in record.items()}
        frame = pd.DataFrame(_columns(labels | record, place, request)[0])
        frames.append(frame.assign(element=position) if "element" not in frame else frame)
        origins.append(Origin.single(f"{place}, trial", np.arange(len(frame)) + 1))
    stacked = pd.concat(frames, ignore_index=True)
    # A variable that only happens to have the trials' length in a few sessions is no column.
    counts = pd.Series([key for frame in frames for key in frame.columns]).value_counts()
    stacked = stacked[[key for key in stacked.columns if counts[key] > len(frames) / 2 or _relevance(key, request)]]
    notes = []
    if not request.names("element"):
        has_sessions = request.finds("session", stacked.columns)
        numbered_within = any(usual_role(key.rpartition(".")[2]) == "session" for key in per_trial)
        role = "session" if not has_sessions else "subject" if numbered_within else None
        if role and not request.finds(role, stacked.columns):
            stacked = stacked.rename(columns={"element": role})
            notes.append(f"Each element of {variable} is a {role}. If not, give it a role, as in subject='element'.")
    return replace(from_frame(stacked, name, Origin.joined(origins)), notes=tuple(notes))


def _which_variable(name: str, variables: list[str]) -> InputError:
    return InputError(f"{name}: {listed(variables)} could each hold the trials. Name one with sheet= (--sheet).")
