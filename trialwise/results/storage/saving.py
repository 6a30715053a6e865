"""Writing a fit to its folder: first the draws, which may have taken hours, then what can be computed from them."""

import contextlib
import io
import os
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from trialwise.data.files import replacing, write_whole
from trialwise.data.writing import write_csv
from trialwise.errors import InputError
from trialwise.models import registry
from trialwise.results.latent_table import without_repeats
from trialwise.results.storage import record
from trialwise.results.storage.folders import Destination, unused_beside
from trialwise.results.storage.packing import packed
from trialwise.results.storage.record import DRAWS, FORMAT_VERSION, LATENTS, MANIFEST, TRIALS
from trialwise.results.tabulated import Tabulated

LARGEST_SAVED_POINTWISE = 4_000_000  # data points × draws; a larger log_likelihood group is computed when asked for
LIBRARIES = ("trialwise", "pymc", "pytensor", "nutpie", "arviz", "numba", "numpy")

type Steps = dict[str, Callable[[], object]]


class SavedFit[F: Tabulated]:
    """A fit on disk. Making one saves the draws, in another folder if need be; from then on it always opens.

    `folder` is where it is, and `displaced` says why, if that is not the destination.
    """

    def __init__(self, fit: F, destination: Destination) -> None:
        self.fit = fit
        self.displaced = ""
        self._versions = {name: version(name) for name in LIBRARIES}
        self._tables: dict[str, Any] = {}  # converted once, since the record is written again for each file
        if callable(fit.tables.get("latents")):
            # They may be waiting in the very folder that is about to be replaced.
            with contextlib.suppress(InputError):
                fit.tables["latents"] = fit.tables["latents"]()  # type: ignore[operator, assignment]
        try:
            self._save_draws(destination)
        except OSError as error:
            self.displaced = f"{destination.folder} could not take the fit ({error.strerror or error})"
            self._save_elsewhere(destination.folder)

    def _save_elsewhere(self, wanted: Path) -> None:
        try:
            self._save_in_new(unused_beside(wanted))
        except (OSError, InputError):
            # The folder for temporary files is often on another drive, which may have room.
            self._save_in_new(Path(tempfile.mkdtemp(prefix="trialwise-fit-")))

    def _save_in_new(self, folder: Path) -> None:
        try:
            self._save_draws(Destination(folder, overwrite=False))
        except BaseException:
            with contextlib.suppress(OSError):
                folder.rmdir()
            raise

    def _save_draws(self, destination: Destination) -> None:
        with destination.staged() as new:
            self._write_draws(new / DRAWS)
            self.fit.trials.save(new / TRIALS)
            self._checksums = {name: [record.file_checksum(new / name)] for name in (DRAWS, TRIALS)}
            self._write_record(new)
        self.folder = destination.folder

    def _write_draws(self, path: Path) -> None:
        tree = self.fit.tree.drop_nodes("subjects", errors="ignore")  # it is quick to make again
        if "log_likelihood" in tree and tree["log_likelihood"].nbytes > 8.1 * LARGEST_SAVED_POINTWISE:
            del tree["log_likelihood"]
        tree["posterior"] = packed(tree["posterior"].to_dataset())
        # Built in memory: HDF5 can crash the interpreter when the disk fills under it.
        write_whole(path, tree.to_netcdf(engine="h5netcdf"))

    def _write_with_log_likelihood(self, path: Path) -> None:
        """The saved draws and one more group, which is far quicker than to write them all again."""
        file = io.BytesIO((self.folder / DRAWS).read_bytes())
        self.fit.tree["log_likelihood"].to_dataset().to_netcdf(file, "a", group="log_likelihood", engine="h5netcdf")
        write_whole(path, file.getbuffer())

    def _write_record(self, folder: Path) -> None:
        model = registry.describe(self.fit.model)
        fields = {
            "format_version": FORMAT_VERSION,
            "model": model.pop("name"),
            "options": model.pop("settings"),
            "model_details": model,
            "versions": self._versions,
            **self.fit.info,
            "files": sorted(self._checksums),
            "file_checksums": self._checksums,
        }
        # The CSV files guard text against spreadsheets; these are the exact tables.
        manifest = record.encode(fields, self._tables).encode()
        write_whole(folder / MANIFEST, manifest)
        self._manifest = manifest

    def is_in_place(self) -> bool:
        """False if the folder was deleted or given to another run since."""
        try:
            return (self.folder / MANIFEST).read_bytes() == self._manifest
        except OSError:
            return False

    def _update_record(self) -> None:
        if not self.is_in_place():
            raise FileExistsError(f"something else changed {self.folder} meanwhile")
        self._write_record(self.folder)

    def add(self, name: str, write: Callable[[Path], object]) -> None:
        """Add the file that `write` makes at the path which it is given."""
        with replacing(self.folder / name) as path:
            write(path)
            # The record goes first, and accepts the file both before and after, so a run may be killed at any moment.
            self._checksums.setdefault(name, []).append(record.file_checksum(path))
            self._update_record()

    def complete(self, further: Steps) -> dict[str, Exception]:
        """Add the tables, then take the further steps. Gives the errors of those that failed."""
        steps = self._table_steps() | further
        failures = attempt(steps)
        if not self.is_in_place():
            self.displaced = f"something else changed {self.folder} meanwhile"
            self._save_elsewhere(self.folder)
            failures = attempt(steps)
        return failures

    def _table_steps(self) -> Steps:
        return {
            "summary": lambda: self._add_table("summary", "summary.csv", self.fit.summary()),
            "estimates": self._add_estimates,
            "contrasts": lambda: self._add_table("contrasts", "contrasts.csv", self.fit.contrasts()),
            "log-likelihood": self._add_log_likelihood,
            "latents": lambda: self.add(LATENTS, partial(write_csv, without_repeats(self.fit.latents()))),
        }

    def _add_table(self, key: str, name: str, table: pd.DataFrame) -> None:
        self._tables[key] = record.as_columns(table)
        if len(table):
            self.add(name, partial(write_csv, table))

    def _add_estimates(self) -> None:
        fit = self.fit
        per = fit.info["per"] or "subject"
        self._add_table(f"estimates per {per}", "estimates.csv", fit.estimates())
        if per != "session" and ("estimates per session" in fit.tables or _varies_by_session(fit)):
            self._add_table("estimates per session", "session_estimates.csv", fit.estimates("session"))

    def _add_log_likelihood(self) -> None:
        fit = self.fit
        if "log_likelihood" not in fit.tree:
            fit.add_log_likelihood(LARGEST_SAVED_POINTWISE)
            if "log_likelihood" in fit.tree:
                self.add(DRAWS, self._write_with_log_likelihood)
        fit.info["log_likelihood"] = fit.log_likelihood
        self._update_record()


def _varies_by_session(fit: Tabulated) -> bool:
    if fit.info["per"] or ("estimates per subject" in fit.tables and "design" not in vars(fit)):
        return False
    cells = (fit.design.predictors[name].cell for name in fit.design.parameters)
    several = fit.trials.session.max() >= len(fit.trials.subjects)
    return several and any((pd.Series(cell).groupby(fit.trials.subject).nunique() > 1).any() for cell in cells)


def attempt(steps: Steps) -> dict[str, Exception]:
    """Take every step, whatever became of those before it. Gives the errors, by step."""
    failures = {}
    for name, step in steps.items():
        try:
            step()
        except Exception as error:
            failures[name] = error
    return failures


def save(fit: Tabulated, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Any error after the draws are on disk says where they are."""
    saved = SavedFit(fit, Destination(Path(folder), overwrite))
    for error in saved.complete({}).values():
        error.add_note(f"The draws are saved in {saved.folder}, which tw.load_fit opens.")
        raise error
    if saved.displaced:
        raise InputError(f"{saved.displaced}. The fit is saved in {saved.folder} instead.")
