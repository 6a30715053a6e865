"""Time read_trials against pandas.read_csv alone: python benchmarks/reading.py [ROWS]

The times are CPU seconds, best of three, and include putting the trials in order.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.data import read_trials


def cohort(rows):
    random = np.random.default_rng(1)
    row = np.arange(rows)
    p_left = random.choice([0.1, 0.4], rows)
    return pd.DataFrame(
        {
            "subject": np.char.add("m", (row // 20_000).astype(str)),
            "session": row // 500 % 40 + 1,
            "trial": row % 500 + 1,
            "choice": random.choice(["left", "right"], rows),
            "reward": random.integers(0, 2, rows),
            "p_left": p_left,
            "p_right": (0.5 - p_left).round(1),
        }
    )


def tables(rows):
    plain = cohort(rows)
    random = np.random.default_rng(2)
    missed = random.random(rows) < 0.03
    yield "plain.csv", plain
    yield "plain.csv.gz", plain
    yield "shuffled.csv", plain.sample(frac=1, random_state=1)
    numbers = plain.assign(subject=np.arange(rows) // 20_000, choice=random.integers(0, 2, rows))
    yield "numbers_only.csv", numbers.drop(columns=["p_left", "p_right"])
    response_time = np.where(missed, np.nan, random.lognormal(size=rows).round(6))
    yield "misses_and_times.csv", plain.assign(choice=plain.choice.mask(missed, "no response"), rt=response_time)


def best_time(function, *arguments):
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def main(rows=2_000_000):
    print(f"{f'{rows:,} rows':<24}{'pandas':>8}{'trialwise':>11}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables(rows):
            path = Path(folder) / name
            table.to_csv(path, index=False, compression={"method": "infer", "compresslevel": 1})
            theirs = best_time(pd.read_csv, path)
            ours = best_time(lambda file: read_trials(file).sequences(), path)
            print(f"{name:<24}{theirs:>8.2f}{ours:>11.2f}{ours / theirs:>7.2f}")
    small = cohort(400)
    print(f"a DataFrame of 400 rows: {1000 * best_time(read_trials, small):.1f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
