"""MATLAB and NumPy files: find the variables that have one entry a trial."""

import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from trialwise.data import limits
from trialwise.data.cells import label, listed
from trialwise.data.formats.frames import check_hdf5_size, check_zip_size, counted_from_one, from_frame
from trialwise.data.formats.grid import known_names
from trialwise.data.origin import Origin, RawTable
from trialwise.data.roles import Request, usual_role
from trialwise.errors import InputError, unknown

_CHOICE_RELEVANCE = 5
_HANDLE = 0xDD000000  # begins the reference to a MATLAB object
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

    cell_shapes: dict[str, tuple[int, ...]] = {}

    def note_cell_shape(key: str, item: Any) -> None:
        if key[0] != "#" and item.attrs.get("MATLAB_class") == b"cell" and min(item.shape) > 1:
            cell_shapes[key] = item.shape

    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            check_hdf5_size(file, path, name)
            file.visititems(note_cell_shape)
    else:
        _check_compressed_variables(path, name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about MATLAB objects, which the message below covers.
        variables = read_mat(path)
    for key, shape in cell_shapes.items():  # In v7.3, pymatreader strings a cell array's columns together.
        *parents, leaf = key.split("/")
        struct = reduce(getitem, parents, variables)
        struct[leaf] = [struct[leaf][row :: shape[-1]] for row in range(shape[-1])]
    objects: list[str] = []
    variables = _without_objects({key: variables[key] for key in sorted(variables) if key[0] not in "_#"}, "", objects)
    if not objects:
        return from_variables(variables, name, request)
    return _beside_objects(variables, list(dict.fromkeys(objects)), name, request)


def _without_objects(value: Any, path: str, objects: list[str]) -> Any:
    """MATLAB's tables, strings, categoricals and dates arrive as None or as handles, which would pass for numbers."""
    is_handle = isinstance(value, np.ndarray) and value.dtype == np.uint32 and value.size and value.flat[0] == _HANDLE
    is_opaque = isinstance(value, Mapping) and ("_TypeSystem" in value or value.keys() == {"s0", "s1", "s2", "arr"})
    if value is None or is_handle or is_opaque:
        objects.append(path)
        return np.empty(0)
    if isinstance(value, Mapping):
        return {key: _without_objects(field, f"{path}.{key}".lstrip("."), objects) for key, field in value.items()}
    if isinstance(value, list):
        return [_without_objects(item, path, objects) for item in value]
    return value


def _beside_objects(variables: Mapping[str, Any], objects: list[str], name: str, request: Request) -> RawTable:
    """The rest of the file, if the trials are surely there and not in an object."""
    problem = f"{listed(objects)} cannot be read, being a MATLAB table, string or other object."
    refusal = InputError(f"{name}: {problem} Export a table with writetable, and convert strings with cellstr.")
    try:
        raw = from_variables(variables, name, request)
    except InputError as error:
        raise InputError(f"{refusal} Of the rest: {error}") from None
    for key in objects:
        role = usual_role(key.rpartition(".")[2])
        if request.names(key) or (role and request.given.get(role) is None and not request.finds(role, raw.frame)):
            raise refusal
    if request.sheet is None and not request.finds("choice", raw.frame):
        raise refusal
    return replace(raw, notes=(*raw.notes, problem))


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
    leaves = dict(_leaves(variables, "", request))
    name_lists = [[label(item) for item in value] for value in leaves.values() if _is_list_of_names(value)]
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
    if table := _from_matrix(arrays, name_lists, name, request):
        return table
    columns, left_out = _columns(arrays, name, request)
    notes = [f"Left out, as they have not one entry a trial: {listed(left_out)}."] if left_out else []
    return replace(counted_from_one(pd.DataFrame(columns), name), notes=tuple(notes))


def _is_list_of_names(value: Any) -> bool:
    is_short = isinstance(value, np.ndarray) and value.ndim == 1 and len(value) <= limits.MAX_COLUMNS
    return is_short and all(isinstance(item, str) for item in value) and len(set(value)) == len(value)


def _from_matrix(
    arrays: dict[str, np.ndarray], name_lists: list[list[str]], name: str, request: Request
) -> RawTable | None:
    """A matrix or cell array with one row a trial, unless the trials are in vectors."""
    matrices = {key: value for key, value in arrays.items() if value.ndim == 2}
    vectors = {key: value for key, value in arrays.items() if value.ndim == 1}
    relevance = max((_relevance(key, request) for key in vectors), default=0)
    by_position = any(text.isdigit() for text in request.columns)
    headers = {key: _header(matrix, name_lists, request) for key, matrix in matrices.items()}
    with_choices = [key for key, header in headers.items() if header and request.finds("choice", header)]
    longest = max(map(len, vectors.values()), default=0)
    if with_choices and relevance < _CHOICE_RELEVANCE:
        candidates = with_choices
    elif by_position or (not relevance and any(len(matrix) > longest for matrix in matrices.values())):
        candidates = list(matrices)
    else:
        candidates = []
    if len(candidates) > 1:
        raise _which_variable(name, candidates)
    if not candidates:
        return None
    matrix, header = matrices[candidates[0]], headers[candidates[0]]
    first_row = 1
    if header and list(map(label, matrix[0])) == header:
        matrix, first_row = matrix[1:], 2
    elif header and len(header) != matrix.shape[1] and not by_position:
        matrix = matrix.T
    limits.check_shape(name, *matrix.shape)
    frame = pd.DataFrame(matrix, columns=header if header and not by_position else range(1, matrix.shape[1] + 1))
    frame = frame.infer_objects()
    for key, value in arrays.items():
        leaf = key.rpartition(".")[2]
        role = usual_role(leaf)
        if not value.ndim and role in ("subject", "session") and not request.finds(role, map(str, frame.columns)):
            frame[leaf] = value.item()
    return from_frame(frame, name, Origin.single(f"{name}, row", np.arange(len(frame)) + first_row))


def _header(matrix: np.ndarray, name_lists: list[list[str]], request: Request) -> list[str] | None:
    """A cell array's first row, if it holds names; or else the list beside the matrix that has a name a column."""
    if _is_list_of_names(matrix[0]):
        top = [label(cell) for cell in matrix[0]]
        if known_names(top, request) or not all(isinstance(cell, str) for cell in matrix[1]):
            return top
    # A list as long as the matrix may as well hold one label a trial.
    fitting = [
        names
        for names in name_lists
        if len(names) == matrix.shape[1] or (len(names) == len(matrix) and known_names(names, request))
    ]
    known = [names for names in fitting if known_names(names, request)] or fitting
    return known[0] if len(known) == 1 else None


def _leaves(value: Any, path: str, request: Request) -> Iterator[tuple[str, Any]]:
    """Each array under its dotted path. Struct arrays, and cells of structs, are lists of {field: array}."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, Mapping):
        for key, field in value.items():
            yield from _leaves(field, f"{path}.{key}" if path else str(key), request)
        # A struct array arrives as one list a field, and so do cell arrays with one vector a session.
        lists = {key: field for key, field in value.items() if isinstance(field, list) and field}
        ragged = [
            len(field)
            for key, field in lists.items()
            if not (_is_flat(field) or isinstance(field[0], Mapping) or _is_cell_table(field, key, request))
        ]
        if not ragged:
            return
        length = max(ragged, key=ragged.count)
        value = [{key: field[at] for key, field in lists.items() if len(field) == length} for at in range(length)]
    if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
        records = [
            {key: leaf for key, leaf in _leaves(item, "", request) if not isinstance(leaf, list)} for item in value
        ]
        if any(records):
            yield path or "cell", records
    elif isinstance(value, list):
        if _is_flat(value):
            yield path, np.array([_single(item) for item in value], object)
        elif _is_cell_table(value, path, request):
            yield path, np.array([[_single(item) for item in row] for row in value], object)
    elif (array := np.asarray(value)).dtype.kind in "iufbUSM" and array.size and np.squeeze(array).ndim <= 2:
        yield path, np.squeeze(np.char.decode(array) if array.dtype.kind == "S" else array)


def _is_flat(items: list[Any]) -> bool:
    return all(np.isscalar(item) or (isinstance(item, np.ndarray) and item.size <= 1) for item in items)


def _is_cell_table(rows: list[Any], path: str, request: Request) -> bool:
    """Whether a cell array has rows and columns. Under a role's name, such rows are sessions."""
    is_grid = all(isinstance(row, list) and len(row) == len(rows[0]) > 1 for row in rows)
    return is_grid and len(rows) > 1 and not _relevance(path, request)


def _single(item: Any) -> Any:
    """A cell's value, or None if it has none or several."""
    if isinstance(item, np.ndarray):
        return item.item() if item.size == 1 else None
    return item if np.isscalar(item) else None


def _relevance(path: str, request: Request) -> int:
    """How surely this variable has one entry a trial, by its role: above 2 for choices and rewards, 0 with no role."""
    leaf = path.rpartition(".")[2]
    named = request.columns.get(path.casefold()) or request.columns.get(leaf.casefold())
    return {"choice": _CHOICE_RELEVANCE, "reward": 3, None: 0}.get(named or usual_role(leaf), 1) + bool(named)


def _columns(arrays: dict[str, np.ndarray], name: str, request: Request) -> tuple[dict[str, Any], list[str]]:
    """The variables of the trials' length as columns, with single values repeated; and the names of the others."""
    vectors = {key: value for key, value in arrays.items() if value.ndim == 1}
    best = max((_relevance(key, request) for key in vectors), default=0)
    if not vectors:
        raise InputError(f"{name} has no vector or matrix of trials. Export them as CSV.")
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
