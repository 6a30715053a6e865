"""Hand a file to the reader of its format."""

from importlib import import_module
from pathlib import Path

from trialwise.data import limits
from trialwise.data.cells import shortened
from trialwise.data.formats.names import COMPRESSIONS, split_name
from trialwise.data.origin import RawTable
from trialwise.data.roles import Request
from trialwise.errors import InputError

# Extension -> module and function. Only the one that is needed is imported.
_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".tab"), ("text", "read_delimited")),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), ("text", "read_json")),
    **dict.fromkeys((".xlsx", ".xlsm"), ("workbook", "read_workbook")),
    **dict.fromkeys((".parquet", ".parq", ".pq", ".pqt"), ("frames", "read_parquet")),
    **dict.fromkeys((".npz", ".npy"), ("arrays", "read_numpy")),
    ".mat": ("arrays", "read_matlab"),
    ".nwb": ("frames", "read_nwb"),
}
_REFUSED = {
    **dict.fromkeys((".pkl", ".pickle", ".psydat"), "opening a pickle would run code from it"),
    **dict.fromkeys((".xls", ".ods", ".numbers", ".rds", ".rdata", ".sav", ".h5"), "this format is not read"),
}


def is_table(path: Path) -> bool:
    return split_name(path)[1] in _READERS and not path.name.startswith((".", "~$")) and path.is_file()


def read_file(path: Path, name: str, request: Request) -> RawTable:
    """`name` is what messages call the file."""
    extension = split_name(path)[1]
    if extension in _REFUSED:
        raise InputError(f"{name}: {_REFUSED[extension]}. Save the table as CSV or xlsx.")
    module, function = _READERS.get(extension, _READERS[".csv"])
    if module != "text" and path.suffix.lower() in COMPRESSIONS:
        raise InputError(f"{name}: only text files are read compressed. Unpack it first.")
    reader = getattr(import_module(f"{__package__}.{module}"), function)
    try:
        if path.is_file() and path.stat().st_size == 0:
            raise InputError(f"{name} is empty: it has no trials. Export it again.")
        if extension != ".nwb":  # Of these only the trials table is read, and the recordings may be huge.
            limits.check_bytes(name, path.stat().st_size)
        return reader(path, name, request)
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path}: no such file. Check the name and the folder.") from None
    except PermissionError:
        raise InputError(f"{path}: no permission to read it. Close it in other programs, or copy it.") from None
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise InputError(
            f"{name}: cannot be read as {extension or 'a table'} ({shortened(str(error) or type(error).__name__)}). "
            "It may be damaged or misnamed: export it again."
        ) from error
