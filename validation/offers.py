"""Default fits of the real tables with options on offer, and what a trial costs as the options grow in number."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise as tw

TASKS = Path(__file__).parents[2] / "shared" / "data" / "tasks"
SELECTION_CHANCES = {"A": 0.8, "B": 0.2, "C": 0.7, "D": 0.3, "E": 0.6, "F": 0.4}
OFFERED = {0: "worse_option", 1: "better_option"}


def selection() -> tuple[tw.Trials, tw.Task]:
    table = pd.read_csv(TASKS / "selection_rt.csv.gz")
    table = table.assign(better_option=table["pair"].str[0], worse_option=table["pair"].str[1])
    table = table.assign(**{f"p_{arm}": table[column].map(SELECTION_CHANCES) for arm, column in OFFERED.items()})
    trials = tw.read_trials(table, choice="chose_better", offered=OFFERED)
    return trials, tw.tasks.from_trials(trials)


def pairs() -> tuple[tw.Trials, tw.Task]:
    rewards = {0: "worse_reward", 1: "better_reward"}
    trials = tw.read_trials(
        TASKS / "pairs_rt.csv.gz", choice="chose_better", session="block", offered=OFFERED, reward=rewards
    )
    return trials, tw.tasks.from_trials(trials, payoffs=list(rewards.values()))


def nanoseconds_a_trial(options: int | None, subjects: int = 32, length: int = 2000) -> float:
    """For q-learning's value and gradient: the best of 50 calls, in CPU time."""
    rng, size = np.random.default_rng(0), subjects * length
    table = pd.DataFrame({"subject": np.arange(size) // length, "choice": rng.choice(["left", "right"], size)})
    table["reward"] = rng.integers(2, size=size)
    if options:
        table["offered_left"] = rng.integers(options, size=size)
        table["offered_right"] = (table["offered_left"] + rng.integers(1, options, size=size)) % options
    likelihood = tw.model("q-learning").likelihood(tw.read_trials(table))
    point, seconds = np.full(likelihood.size, 0.3), []
    for _ in range(50):
        began = time.thread_time()
        likelihood(point)
        seconds.append(time.thread_time() - began)
    return min(seconds) / size * 1e9


if __name__ == "__main__":
    for options in (None, 4, 50, 500):
        print(f"{options or 'no'} options: {nanoseconds_a_trial(options):.1f} ns a trial")
    both_shown = tw.model("q-counterfactual", outcomes=["worse_reward", "better_reward"], free=["value0"])
    for read, model in ((selection, tw.model("q-learning")), (pairs, both_shown)):
        trials, task = read()
        began = time.process_time()
        fit = tw.fit(model, trials, seed=1, cores=1, progress=False)
        print(f"\n{read.__name__}: {time.process_time() - began:.1f} CPU s, converged: {fit.converged}")
        print(fit.summary().to_string())
        print(tw.predictive_checks(fit, task), flush=True)
