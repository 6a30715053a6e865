"""Progress: a bar in a terminal or a notebook, and now and then a line in a log or a pipe."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field

FIRST_LINE, LONGEST_SILENCE = 10.0, 120.0  # seconds; between those, each wait is as long as all before it


@dataclass
class Progress:
    """Any thread may advance it. `total` may be revised, and is None where it is unknown."""

    total: int | None
    show: Callable[[int, int | None], None] = lambda done, total: None
    done: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def advance(self, count: int = 1) -> None:
        with self._lock:
            self.done += count
            self.show(self.done, self.total)


class _Lines:
    def __init__(self, description: str) -> None:
        self.description = description
        self.began = time.monotonic()
        self.due = FIRST_LINE

    def __call__(self, done: int, total: int | None) -> None:
        elapsed = time.monotonic() - self.began
        if elapsed < self.due or not done:
            return
        self.due = elapsed + min(elapsed, LONGEST_SILENCE)
        state = f"{done:,} steps in {_duration(elapsed)}"
        if total:
            left = elapsed * max(total - done, 0) / done
            state = f"{min(done / total, 1):.0%} in {_duration(elapsed)}, about {_duration(left)} left"
        print(f"{self.description}: {state}", file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


@contextlib.contextmanager
def showing(total: int | None, description: str, shown: bool | None) -> Iterator[Progress]:
    """Only `shown=False` is silent."""
    if shown is False:
        yield Progress(total)
    elif not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield Progress(total, _Lines(description))
    else:
        from rich import progress
        from rich.console import Console

        with progress.Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(description, total=total)
            yield Progress(total, lambda done, total: bar.update(task, completed=done, total=total))


def track[T](items: Iterable[T], description: str, shown: bool | None) -> Iterator[T]:
    with showing(len(items) if isinstance(items, Sized) else None, description, shown) as progress:
        for each in items:
            yield each
            progress.advance()
