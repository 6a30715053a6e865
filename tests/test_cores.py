import itertools
import signal
import threading
import time

import pytest

from trialwise.cores import MOST_THREADS, in_threads, run_chains


def test_results_keep_their_order_when_early_work_is_slow():
    def square(number):
        time.sleep(0.02 * (number < 2))
        return number**2

    assert list(in_threads(square, zip(range(100)))) == [number**2 for number in range(100)]


def test_only_a_little_of_the_input_is_read_ahead():
    numbers = itertools.count()
    assert next(in_threads(abs, zip(itertools.islice(numbers, 10_000)))) == 0
    assert next(numbers) <= 4 * MOST_THREADS + 1


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(in_threads(divmod, [(1, 1), (1, 0)]))


def test_ctrl_c_stops_the_chains_at_once():
    """Run in the chain's thread, as on Windows, the signal's handler does not wake a main thread that is waiting."""
    told_to_stop, stopped = [], threading.Event()

    def chain(number):
        time.sleep(0.1)
        signal.raise_signal(signal.SIGINT)
        told_to_stop.append(stopped.wait(20))

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_chains(chain, 1, 1, stopped)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert told_to_stop == [True]
