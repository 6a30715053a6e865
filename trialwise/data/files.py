"""Files that appear whole or not at all, and the files that other programs leave in a folder."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from trialwise.errors import InputError

PARTIAL = ".partial-"
_LITTER = re.compile(
    r"""
    \.DS_Store | \._.* | \.localized | Icon\r             # Finder
    | Thumbs\.db | desktop\.ini                           # Explorer
    | \.directory | \.ipynb_checkpoints | \.nfs[0-9a-f]+  # Dolphin, Jupyter, a network drive
    | ~\$.* | \.~lock\..*\#                               # Excel's and LibreOffice's marks on an open file
    | (\..*)?\.partial-\w+                                # a write of ours that was killed, or is under way
    """,
    re.VERBOSE | re.IGNORECASE,
)


def contents(folder: Path) -> set[str]:
    """The names in a folder, without what programs leave there unasked. An absent folder has none."""
    return {name for name in os.listdir(folder) if not _LITTER.fullmatch(name)} if folder.exists() else set()


def partial_in(folder: Path) -> Path:
    """An unused hidden name. On Windows, what `tempfile` makes stays private to its owner even once it is moved."""
    return folder / f"{PARTIAL}{secrets.token_hex(6)}"


@contextlib.contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which becomes the target once the block has ended well. Otherwise the target stays."""
    if Path(target).exists() and not Path(target).is_file():
        yield Path(target)  # a pipe or a device is written to, never replaced
        return
    path = Path(target).resolve()
    partial = partial_in(path.parent)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # no earlier file, or a drive without permissions
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        if error.errno is not None:
            error.filename = os.fspath(target)
            del error.filename2
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: str | os.PathLike[str], content: str | bytes | memoryview) -> None:
    """The file appears complete, or stays as it was. Text is UTF-8."""
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def check_writable(path: Path) -> None:
    """Refuse a file that `replacing` could not put in place. The nearest folder that exists is tried."""
    if path.exists() and not path.is_file():
        return
    try:
        probe = partial_in(next(folder for folder in path.resolve().parents if folder.exists()))
        probe.mkdir()
        probe.rmdir()
    except OSError as error:
        raise InputError(f"{path.parent} cannot be written ({error.strerror}). Choose another folder.") from None
    try:
        if path.exists():
            path.rename(path)  # does nothing, but Windows refuses it for a file that Excel has open
    except PermissionError:
        raise InputError(f"{path} is open in another program. Close it, or choose another place.") from None
