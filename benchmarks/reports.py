"""CPU seconds for a report, and for the null test on a cohort."""

import tempfile
import time
from pathlib import Path

from common import SHARED

import trialwise as tw

DATA = SHARED / "data"
RUNS = 10


def cpu_seconds(call):
    began = time.process_time()
    call()
    return time.process_time() - began


def report():
    rat = tw.fit("recu", DATA / "rat.csv", seed=1, cores=1, draws=1000)
    with tempfile.TemporaryDirectory() as folder:
        times = [cpu_seconds(lambda: tw.write_report([rat], Path(folder) / "report.html")) for _ in range(4)]
    print(f"the rat's report, with its latents and compiled code at hand: {min(times[1:]):.2f}")


def null_tests():
    # The tests' cost does not depend on how the fit was made, so it is made the cheapest way.
    mice = tw.read_trials(DATA / "mice.csv.gz")
    fit = tw.fit("recu", mice, "mle", starts=1, seed=1)
    null_fit = tw.fit("recu-constant", mice, "mle", fixed={"info_weight": 0}, starts=1, seed=1)
    fit.summary()
    test = {"seed": 1, "null_fit": null_fit}
    tw.null_test(fit, 1, **test)
    seconds = cpu_seconds(lambda: tw.null_test(fit, RUNS, **test))
    print(f"the mice, each agent of the paper's null test: {seconds / (RUNS + 1):.2f}")
    print(f"the mice, against rivals: {cpu_seconds(lambda: tw.null_test(fit)):.1f}")


if __name__ == "__main__":
    report()
    null_tests()
