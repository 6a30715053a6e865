"""Many fits as one batch: with progress, on any executor, and resumed after a stop."""

import contextlib
import json
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from trialwise.cores import as_finished
from trialwise.data.files import contents, write_whole
from trialwise.errors import InputError, whole_number
from trialwise.inference import fitting
from trialwise.progress import track
from trialwise.results.fit import Fit

MANIFEST = "batch.json"
Job = Callable[[int, np.random.Generator], Any]


@contextlib.contextmanager
def _unwarned() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fitting.ConvergenceWarning)
        yield


def quiet_fit(model: Any, trials: Any, rng: np.random.Generator, **options: Any) -> Fit:
    """One fit of a batch, which records whether it converged instead of warning."""
    with _unwarned():
        return fitting.fit(model, trials, seed=int(rng.integers(2**31)), progress=False, **options)


def run_batch(
    job: Job,
    count: int,
    *,
    seed: int = 0,
    executor: Executor | None = None,
    folder: str | os.PathLike[str] | None = None,
    settings: Any = None,
    progress: bool | None = None,
    description: str = "Fitting",
) -> list[Any]:
    """`job(number, rng)` for each number below `count`. Its random numbers depend on the seed and the number alone.

    With `folder`, each result (which must suit JSON) is kept as it arrives, and is not computed again. `settings`
    says what the batch is, so that a folder is never continued with another.
    """
    whole_number("runs", count, 1)
    whole_number("seed", seed, 0)
    if executor is not None and not isinstance(executor, Executor):
        raise InputError("executor must be a concurrent.futures.Executor. For Dask, pass client.get_executor().")
    place = None if folder is None else Path(folder)
    results = {} if place is None else _resume(place, {"seed": int(seed), "settings": settings}, count)
    waiting = [number for number in range(count) if number not in results]
    # Warning filters and thread limits are global, so this also undoes what overlapping jobs leave of them.
    with _unwarned(), threadpool_limits(1), contextlib.closing(_finished(job, waiting, seed, executor)) as finished:
        for _ in track(waiting, description, progress):
            number, results[number] = next(finished)
            if place is not None:
                _write(place / f"run-{number}.json", results[number])
    return [results[number] for number in range(count)]


def _finished(job: Job, numbers: list[int], seed: int, executor: Executor | None) -> Any:
    if executor is None:
        yield from (_run(job, number, seed) for number in numbers)
        return
    # Plain pickle cannot carry a model that was defined in a notebook or loaded from a file.
    packed = cloudpickle.dumps(job)
    futures = [executor.submit(_run_packed, packed, number, seed) for number in numbers]
    try:
        yield from (future.result() for future in as_finished(futures))
    finally:
        for future in futures:
            future.cancel()


def _run(job: Job, number: int, seed: int) -> tuple[int, Any]:
    # The matrices are small, and their rounding must not depend on how many threads a worker has.
    with threadpool_limits(1):
        return number, job(number, np.random.default_rng([seed, number]))


def _run_packed(packed: bytes, number: int, seed: int) -> tuple[int, Any]:
    return _run(cloudpickle.loads(packed), number, seed)


def _as_json(value: Any) -> str:
    return json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each))


def _write(path: Path, value: Any) -> None:
    try:
        write_whole(path, _as_json(value))
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Correct that; the batch resumes.") from None


def _resume(folder: Path, identity: Any, count: int) -> dict[int, Any]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        present = {name for name in contents(folder) if not name.startswith(".")}
        if not present:
            _write(folder / MANIFEST, identity)
        elif MANIFEST not in present:
            raise InputError(f"{folder} holds {min(present)!r} and no batch. Choose a new or empty folder.")
        elif (folder / MANIFEST).read_bytes() != _as_json(identity).encode():
            raise InputError(f"{folder} holds a batch of other models, data, options or seed. Choose another folder.")
    except OSError as error:
        raise InputError(f"{folder} cannot be used ({error.strerror}). Choose another folder.") from None
    results = {}
    for number in range(count):
        with contextlib.suppress(OSError, ValueError):  # absent, or cut short by a power failure: run it again
            results[number] = json.loads((folder / f"run-{number}.json").read_bytes())
    return results
