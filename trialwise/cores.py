"""The cores that this process may use, and the threads on them."""

import contextlib
import functools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from threadpoolctl import ThreadpoolController

MOST_THREADS = 8  # for work that holds Python's lock part of the time
WAKE_EVERY = 0.2  # seconds; on Windows, a wait with no timeout ignores Ctrl-C
_thread_pools = functools.cache(ThreadpoolController)


def available_cores() -> int:
    """On a cluster a job is often confined to a few of the machine's cores."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread() -> Any:
    """A context. Our matrices are small, and idle BLAS threads spin on the cores that other work needs."""
    return _thread_pools().limit(limits=1, user_api="blas")


def as_finished[T](futures: list[Future[T]]) -> Iterator[Future[T]]:
    """Like `as_completed`, but Ctrl-C ends the wait on every system."""
    finished = queue.SimpleQueue[Future[T]]()
    for future in futures:
        future.add_done_callback(finished.put)
    for _ in futures:
        found = None
        while found is None:
            with contextlib.suppress(queue.Empty):
                found = finished.get(timeout=WAKE_EVERY)
        yield found


def _result[T](future: Future[T]) -> T:
    return next(as_finished([future])).result()


def in_threads[T](function: Callable[..., T], arguments: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    """`function(*each)`, in order. Unlike Executor.map it reads only a little ahead, so memory stays bounded."""
    threads = min(available_cores(), MOST_THREADS)
    pool, jobs = ThreadPoolExecutor(threads), deque[Future[T]]()
    try:
        for each in arguments:
            jobs.append(pool.submit(function, *each))
            if len(jobs) > 4 * threads:
                yield _result(jobs.popleft())
        yield from map(_result, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def run_chains[T](chain: Callable[[int], T], count: int, cores: int | None, stopped: threading.Event) -> list[T]:
    """`chain(number)` for each number, a thread a core. After Ctrl-C or an error, `stopped` is set."""
    with ThreadPoolExecutor(cores or available_cores()) as pool:
        try:
            running = [pool.submit(chain, number) for number in range(count)]
            for each in as_finished(running):
                each.result()  # the first error stops the other chains
        except BaseException:
            stopped.set()
            raise
    return [each.result() for each in running]
