"""Whatever goes wrong after sampling, the draws can be opened and the user's files stay."""

import errno
import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import trialwise as tw
from trialwise.cli import main
from trialwise.data.files import contents, write_whole
from trialwise.results.storage.folders import Destination

LITTER = [".DS_Store", "._fit.json", "Thumbs.db", "desktop.ini", "~$summary.xlsx", ".out.partial-x1y2z3ab"]
on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows refuses to move an open file")
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@pytest.fixture(scope="module")
def fits():
    """Two fits with different numbers: the run's own, and somebody else's."""
    task = tw.tasks.blocks(trials=30)
    tables = [tw.model("rescorla-wagner").simulate(task, 2, seed, alpha=0.3, beta=3) for seed in (1, 2)]
    return [tw.fit("rescorla-wagner", each[["subject", "choice", "reward"]], "mle", seed=1) for each in tables]


def fresh(fit):
    """As it leaves the sampler, with nothing computed from it."""
    tree = fit.tree.copy().drop_nodes("log_likelihood", errors="ignore")
    return tw.Fit(fit.model, fit.trials, tree, dict(fit.info))


def holds(folder, fit):
    found = tw.load_fit(folder)
    return found.tree["posterior"].equals(fit.tree["posterior"]) and found.latents().equals(fit.latents())


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def command(fits, tmp_path, monkeypatch):
    """Runs `trialwise fit --out out` with `meanwhile` in place of the sampling. Figures and the page are blank."""
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("choice,reward\nleft,1\nright,0\n")
    for name in ("figures.latents.plot_session", "outputs.plot_forest", "outputs.png"):
        monkeypatch.setattr(f"trialwise.report.{name}", lambda _: b"")
    monkeypatch.setattr("trialwise.report.outputs.write_report", lambda _, path, **__: path.write_text("page"))

    def run(*arguments, meanwhile=lambda: None):
        def sample(*_, **__):
            meanwhile()
            return fresh(fits[0])

        monkeypatch.setattr("trialwise.cli.fit.run", sample)
        return main(["fit", "in.csv", "--model", "rescorla-wagner", "--out", "out", *arguments])

    return run


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


FULL_DISK = OSError(errno.ENOSPC, "No space left on device")
STAGES = [
    "trialwise.diagnostics.curiosity.null_test.check_rivals",
    "trialwise.Fit.__repr__",
    "trialwise.Fit.summary",
    "trialwise.Fit.estimates",
    "trialwise.Fit.contrasts",
    "trialwise.Fit.add_log_likelihood",
    "trialwise.Fit.latents",
    "trialwise.results.storage.saving.write_csv",
    "trialwise.report.figures.latents.plot_session",
    "trialwise.report.outputs.plot_forest",
    "trialwise.report.outputs.write_report",
]


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(("error", "status"), [(ValueError("odd"), 1), (FULL_DISK, 1), (KeyboardInterrupt(), 130)])
def test_a_fault_at_any_stage_leaves_the_draws(command, fits, capsys, stage, error, status):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, raising(error))
        assert command() == status
    assert "draws are saved in out" in capsys.readouterr().err
    assert holds("out", fits[0])
    pd.testing.assert_frame_equal(tw.load_fit("out").summary(), fits[0].summary(), check_dtype=False)
    assert Path("out/report.html").exists() == (status == 1 and "write_report" not in stage)


def test_save_says_where_the_draws_are_when_the_latents_fail(fits, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError, match="draws are saved"):
        patch.setattr(tw.Fit, "latents", raising(MemoryError()))
        fresh(fits[0]).save(tmp_path)
    assert holds(tmp_path, fits[0])


def test_what_finder_and_explorer_leave_is_no_obstacle(command, fits):
    def browse():
        Path("out").mkdir(exist_ok=True)
        for name in LITTER:
            Path("out", name).write_text("theirs")

    assert command(meanwhile=browse) == 0
    assert command("--overwrite", meanwhile=browse) == 0
    assert holds("out", fits[0])


@pytest.mark.parametrize("arguments", [[], ["--overwrite"]])
def test_a_folder_that_another_run_took_keeps_both_fits(command, fits, capsys, arguments):
    if arguments:
        fits[0].save("out")
    Path("out-2").mkdir()
    assert command(*arguments, meanwhile=lambda: fits[1].save("out", overwrite=True)) == 1
    assert "out-3 instead" in capsys.readouterr().err
    assert holds("out", fits[1])
    assert holds("out-3", fits[0])
    assert Path("out-3/report.html").exists()


def test_a_folder_taken_after_the_draws_were_saved_keeps_both_fits(command, fits, monkeypatch):
    intrusions = [lambda: fits[1].save("out", overwrite=True), lambda: None]
    monkeypatch.setattr("trialwise.report.figures.latents.plot_session", lambda _: intrusions.pop(0)())
    assert command() == 1
    assert holds("out", fits[1])
    assert not Path("out/report.html").exists()
    assert holds("out-2", fits[0])


@pytest.mark.parametrize("name", ["out", "out/summary.csv"])
def test_a_file_that_the_user_put_there_meanwhile_stays(command, fits, name):
    def put():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("mine")

    assert command("--overwrite", meanwhile=put) == 1
    assert Path(name).read_text() == "mine"
    assert holds("out-2", fits[0])


def test_a_full_drive_sends_the_fit_to_another(command, fits, tmp_path, monkeypatch, capsys):
    other_drive = tmp_path / "other"
    other_drive.mkdir()
    fits[1].save("out")
    before = files_in(tmp_path / "out")
    write_bytes = Path.write_bytes

    def write(path, content):
        if other_drive not in path.resolve().parents:
            write_bytes(path, content[:10])
            raise FULL_DISK
        return write_bytes(path, content)

    monkeypatch.setattr(tempfile, "tempdir", str(other_drive))
    monkeypatch.setattr(Path, "write_bytes", write)
    assert command("--overwrite") == 1
    (folder,) = other_drive.iterdir()
    assert str(folder) in capsys.readouterr().err
    assert holds(folder, fits[0])
    assert files_in(tmp_path / "out") == before
    assert not Path("out-2").exists()


def test_a_run_killed_at_any_move_leaves_a_fit_or_a_free_folder(fits, tmp_path):
    folder, moments = tmp_path / "out", []

    def with_copy(move):
        def copy_and_move(*paths):
            moments.append(shutil.copytree(folder, tmp_path / str(len(moments)), copy_function=shutil.copy))
            return move(*paths)

        return copy_and_move

    fits[1].save(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "rename", with_copy(Path.rename))
        patch.setattr(Path, "replace", with_copy(Path.replace))
        fresh(fits[0]).save(folder, overwrite=True)
    finished = [(moment / "fit.json").exists() for moment in moments]
    assert 0 < sum(finished) < len(moments)
    for moment, is_finished in zip(moments, finished, strict=True):
        assert not is_finished or holds(moment, fits[0]) or holds(moment, fits[1])
        with Destination(moment, overwrite=is_finished).staged() as new:
            (new / "fit.json").write_text("{}")
        assert os.listdir(moment) == ["fit.json"]


def test_an_earlier_fit_is_put_back_if_one_of_its_files_cannot_be_moved(command, fits, tmp_path, monkeypatch):
    def rename(path, target):
        if path.name == "summary.csv" and target.parent.name == "old":
            raise PermissionError(errno.EACCES, "It is being used by another process")
        return os.rename(path, target)

    fits[1].save("out")
    before = files_in(tmp_path / "out")
    monkeypatch.setattr(Path, "rename", rename)
    assert command("--overwrite") == 1
    assert files_in(tmp_path / "out") == before
    assert holds("out-2", fits[0])


@on_windows
def test_a_file_open_in_excel_is_refused_at_once_or_costs_nothing(command, fits, capsys):
    fits[1].save("out")
    with open("out/summary.csv"), open("in.csv"):
        assert command("--overwrite") == 2
        assert main(["simulate", "--model", "recu", "--out", "in.csv", "--overwrite"]) == 2
    assert capsys.readouterr().err.count("open in another program") == 2
    opened = []
    assert command("--overwrite", meanwhile=lambda: opened.append(Path("out/summary.csv").open())) == 1  # noqa: SIM115
    opened[0].close()
    assert holds("out", fits[1])
    assert holds("out-2", fits[0])


def test_a_full_disk_leaves_the_earlier_table(tmp_path, monkeypatch, capsys):
    (path := tmp_path / "trials.csv").write_text("earlier")
    monkeypatch.setattr("pyarrow.csv.write_csv", raising(OSError(*FULL_DISK.args)))
    assert main(["simulate", "--model", "rescorla-wagner", "--out", str(path), "--overwrite"]) == 1
    assert "trials.csv" in capsys.readouterr().err
    assert files_in(tmp_path) == {path: b"earlier"}


@on_posix
def test_results_have_the_permissions_of_any_new_file(fits, tmp_path):
    (tmp_path / "plain").mkdir()
    (tmp_path / "plain" / "file").touch()
    fits[0].save(tmp_path / "out")
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "plain").stat().st_mode
    modes = {(tmp_path / "out" / name).stat().st_mode for name in contents(tmp_path / "out")}
    assert modes == {(tmp_path / "plain" / "file").stat().st_mode}


@on_posix
def test_a_link_a_private_file_and_a_pipe_stay_what_they_are(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    write_whole(tmp_path / "link", "new")
    assert (tmp_path / "private").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "private").stat().st_mode) == 0o600
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_whole(tmp_path / "pipe", "through")
        assert reader.read() == "through"
