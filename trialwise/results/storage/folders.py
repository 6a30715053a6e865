"""A fit's folder: it takes its files all at once or not at all, and never costs the user a file."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from trialwise.data.files import PARTIAL, check_writable, contents, partial_in
from trialwise.errors import InputError
from trialwise.results.storage.record import MANIFEST


class Destination:
    """A folder that may take a fit. Making one refuses any other, and notes what the fit may replace."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self.folder = folder
        try:
            self._look(overwrite)
        except OSError as error:
            raise InputError(f"{folder} cannot be written ({error.strerror}). Choose another folder.") from None

    def _look(self, overwrite: bool) -> None:
        folder = self.folder
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Choose another folder.")
        self._replaceable = contents(folder)
        self._manifest = _manifest_of(folder)
        self._leftovers = list(folder.glob(f"{PARTIAL}*"))
        # A run that was killed while it moved files in or out has left their lists in its hidden folder.
        lists = [folder, *(each / part for each in self._leftovers for part in ("old", "new"))]
        ours = {name for each in lists for name in _listed(each) if (folder / name).is_file()}
        if foreign := sorted(self._replaceable - ours):
            raise InputError(f"{folder} holds {foreign[0]!r}, which is no part of a fit. Choose a new or empty folder.")
        if MANIFEST in self._replaceable and not overwrite:
            raise InputError(
                f"{folder} holds an earlier fit. Choose another folder, or pass --overwrite (overwrite=True)."
            )
        for name in sorted({MANIFEST, *self._replaceable}):
            check_writable(folder / name)

    @contextlib.contextmanager
    def staged(self) -> Iterator[Path]:
        """A hidden folder to write in. Its files take the place of the earlier fit once the block has ended well.

        The folder itself is never moved: it may be a mount point, a working directory, or shown in Explorer.
        """
        is_new = not self.folder.exists()
        work = partial_in(self.folder)
        try:
            (work / "new").mkdir(parents=True)
            (work / "old").mkdir()
            yield work / "new"
            self._exchange(work / "old", work / "new")
        except BaseException:
            shutil.rmtree(work / "new", ignore_errors=True)
            # Only empty folders go: an earlier file that could not be moved back stays in `old`.
            for each in [work / "old", work, *([self.folder] if is_new else [])]:
                with contextlib.suppress(OSError):
                    each.rmdir()
            raise
        for each in [work, *self._leftovers]:
            with contextlib.suppress(OSError):
                (shutil.rmtree if each.is_dir() else os.remove)(each)

    def _exchange(self, old: Path, new: Path) -> None:
        present = contents(self.folder)
        if present - self._replaceable or _manifest_of(self.folder) not in (None, self._manifest):
            raise FileExistsError("something else wrote to it meanwhile")
        # The manifest leaves first and arrives last, so a folder that has one is whole.
        leaving = sorted(present, key=lambda name: (name != MANIFEST, name))
        arriving = sorted(contents(new), key=lambda name: (name == MANIFEST, name))
        with contextlib.ExitStack() as undo:
            for name in leaving:
                (self.folder / name).rename(old / name)
                undo.callback((old / name).rename, self.folder / name)
            # Of two runs that get here together, only one can create this file.
            (self.folder / arriving[0]).touch(exist_ok=False)
            for name in arriving:
                undo.callback((self.folder / name).unlink, missing_ok=True)
                (new / name).replace(self.folder / name)
            undo.pop_all()


def _manifest_of(folder: Path) -> bytes | None:
    return (folder / MANIFEST).read_bytes() if (folder / MANIFEST).is_file() else None


def _listed(folder: Path) -> set[str]:
    try:
        return {MANIFEST, "report.html", *map(str, json.loads((folder / MANIFEST).read_bytes())["files"])}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def unused_beside(folder: Path) -> Path:
    """Make NAME-2, or NAME-3 and so on if that is taken."""
    folder, number = folder.resolve(), 2
    while True:
        sibling = folder.parent / f"{folder.name}-{number}"
        try:
            sibling.mkdir()
        except FileExistsError:
            number += 1
        else:
            return sibling
