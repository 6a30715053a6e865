"""An output folder that appears whole or not at all, and never costs the user a file."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from trialwise.errors import InputError

MANIFEST = "fit.json"  # lists the folder's files; a folder without it is no result


def check(folder: Path, overwrite: bool) -> None:
    """Refuse a place that cannot be written, or that holds anything but an earlier fit which may be replaced."""
    try:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Choose another folder.")
        present = {each.name for each in folder.iterdir()} if folder.exists() else set()
        if foreign := sorted(present - _listed(folder)):
            raise InputError(f"{folder} holds {foreign[0]!r}, which is no part of a fit. Choose a new or empty folder.")
        if present and not overwrite:
            raise InputError(
                f"{folder} holds an earlier fit. Choose another folder, or pass --overwrite (overwrite=True)."
            )
        nearest = next(each for each in [folder, *folder.absolute().parents] if each.exists())
        os.rmdir(tempfile.mkdtemp(dir=folder.resolve().parent if present else nearest))
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error.strerror}). Choose another folder.") from None


def _listed(folder: Path) -> set[str]:
    try:
        return {MANIFEST, "report.html", *json.loads((folder / MANIFEST).read_text("utf-8"))["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


@contextlib.contextmanager
def staged(target: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """A hidden folder to write in, which becomes the target once the block has ended well."""
    check(Path(target), overwrite)
    folder = Path(target).resolve()
    # An empty folder that exists may be a mount point or somebody's working directory, so it is filled, not replaced.
    fill = folder.exists() and not any(folder.iterdir())
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.partial-", dir=folder if fill else folder.parent) as work:
        new, old = Path(work) / "new", Path(work) / "old"
        new.mkdir()
        yield new
        for path in new.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        if fill:
            if len(list(folder.iterdir())) > 1:
                raise InputError(f"something else wrote to {target} meanwhile. Choose another folder.")
            for path in sorted(new.iterdir(), key=lambda path: path.name == MANIFEST):
                shutil.move(path, folder / path.name)
            return
        check(Path(target), overwrite)
        try:
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
