"""The default null test on agents with and without curiosity.

python validation/curiosity.py [null] [strangers] [power] [designs] [mice] [horizon]
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise as tw
from trialwise.diagnostics.curiosity.net_curiosity import LEVEL, net_curiosity
from trialwise.models.tasks import Bandit

HORIZON = Path(__file__).parents[2] / "shared" / "data" / "tasks" / "horizon.csv.gz"
# Each subject's parameters are drawn evenly from these ranges.
CHOICE_RULE = {"stickiness": (-0.2, 1), "bias": (-0.3, 0.3)}
Q = {"alpha": (0.2, 0.6), "beta": (2, 6)}
RECU = {"alpha": (0.3, 1), "volatility": (0.2, 0.6), "beta": (3, 6)}
INCURIOUS = {
    "forgetting": ("q-learning", Q | {"forgetting": (0.1, 0.5)}),
    "uneven rates": ("q-asymmetric", Q | {"alpha": (0.4, 0.7), "alpha_unrewarded": (0.08, 0.25), "forgetting": (0, 0)}),
    "habit": ("q-choice-kernel", Q | {"forgetting": (0, 0.2), "kernel_rate": (0.05, 0.4), "kernel_weight": (0.5, 2)}),
    "reversal-belief": (
        "reversal-belief",
        {
            "reversal": (0.02, 0.15),
            "reliability": (0.7, 0.9),
            "reliability_unrewarded": (0.55, 0.8),
            "beta": (1.5, 3.5),
        },
    ),
    "rflr": ("rflr", {"beta": (1, 2.5), "tau": (1, 3)}),
    "pearce-hall": ("pearce-hall", Q | {"alpha": (0.4, 0.9), "associability_rate": (0.1, 0.5)}),
    "kalman": ("kalman", {"diffusion_variance": (0.0003, 0.007), "beta": (2, 6)}),
    "recu": ("recu-constant", RECU | {"info_weight": (0, 0)}),
}
# Agents with no curiosity that the test does not hold among its rivals.
STRANGERS = {
    "q-drift": ("q-drift", Q | {"drift_alpha": (0.02, 0.08), "drift_beta": (0.02, 0.06)}),
    "win-stay-lose-shift": ("win-stay-lose-shift", None),
    "q-counterfactual": ("q-counterfactual", None),
    "ewa": ("ewa", None),
    "agent-mixture": ("agent-mixture", None),
}
# Subjects, sessions, and trials a session.
SIZES = {"400 trials": (1, 1, 400), "16,000 trials": (1, 32, 500), "16 × 400": (16, 1, 400), "8 × 2,000": (8, 4, 500)}


def tested(name, ranges, subjects, task, rng):
    """With no ranges, parameters come from the middle half of the agent's priors."""
    model = tw.model(name)
    if ranges is None:
        values = {
            label: each.link.inverse(each.prior.quantile(rng.uniform(0.25, 0.75, (subjects, 1))))
            for label, each in model.free_parameters().items()
        }
    else:
        values = {label: rng.uniform(*ends, (subjects, 1)) for label, ends in (CHOICE_RULE | ranges).items()}
    table = model.simulate(task, subjects, rng.integers(2**31), **values)
    trials = tw.read_trials(table.filter(["subject", "session", "trial", "forced", "choice", "reward"]))
    return net_curiosity(tw.model("recu").for_table(trials), trials, rng)


def rejections(kinds, repeats, seed):
    rng = np.random.default_rng(seed)
    rows = []
    for size, (subjects, sessions, trials) in SIZES.items():
        task = tw.tasks.blocks(trials=trials, sessions=sessions)
        for kind, agent in kinds.items():
            rows += [{"size": size, "kind": kind} | tested(*agent, subjects, task, rng) for _ in range(repeats)]
    table = pd.DataFrame(rows).eval(f"rejected = p < {LEVEL}")
    print(f"Rejected, of {repeats} a cell")
    print(table.pivot_table("rejected", "kind", "size", "sum", margins=True, sort=False))
    print("Mean info_weight", table.pivot_table("info_weight", "kind", "size", sort=False).round(1), sep="\n")
    print(f"{table.rejected.sum()} of {len(table)} rejected: {table.rejected.mean():.1%}")


def null():
    rejections(INCURIOUS, 10, seed=1)


def strangers():
    rejections(STRANGERS, 4, seed=2)


def power(repeats=20):
    rng = np.random.default_rng(3)
    task = tw.tasks.blocks(trials=500, sessions=32)
    for weight in (6, -6):
        agent = RECU | {"info_weight": (weight, weight)}
        table = pd.DataFrame([tested("recu-constant", agent, 1, task, rng) for _ in range(repeats)])
        found = ((table.p < LEVEL) & (table.info_weight * weight > 0)).sum()
        print(f"info_weight {weight:+}: found in {found} of {repeats}; mean estimate {table.info_weight.mean():.2f}")


def with_forced(task, run, every, rng):
    """In each stretch of `every` trials, the first `run` are forced to one arm, picked at random."""
    index = np.arange(len(task))
    arms = rng.choice(task.design.arms, len(task))[index // every]
    return Bandit(tw.read_trials(task.design.table.assign(forced=index % every < run, choice=arms)), task.offers)


def designs(repeats=10):
    """The error of info_weight net of the rivals, for 4,000 trials spent in different ways."""
    rng = np.random.default_rng(4)
    usual = tw.tasks.blocks(trials=500, sessions=8)
    plans = {
        "free play, 8 sessions of 500": usual,
        "free play, 1 session of 4,000": tw.tasks.blocks(trials=4000),
        "free play, 80 sessions of 50": tw.tasks.blocks(trials=50, block_length=25, sessions=80),
        "free play, 400 games of 10": tw.tasks.blocks(trials=10, block_length=5, sessions=400),
        "every 4th trial forced": with_forced(usual, 1, 4, rng),
        "5 in 20 forced to one arm": with_forced(usual, 5, 20, rng),
        "10 in 20 forced to one arm": with_forced(usual, 10, 20, rng),
        "games of 10, the first 4 forced to one arm": with_forced(
            tw.tasks.blocks(trials=10, block_length=5, sessions=400), 4, 10, rng
        ),
        "free play, 32 sessions of 500": tw.tasks.blocks(trials=500, sessions=32),
    }
    agent = RECU | {"info_weight": (3, 3)}
    for label, task in plans.items():
        table = pd.DataFrame([tested("recu-constant", agent, 1, task, rng) for _ in range(repeats)])
        print(
            f"{label}: standard error {table.info_weight_error.median():.2f}, mean estimate of 3 is "
            f"{table.info_weight.mean():.1f}, found in {(table.p < LEVEL).sum()} of {repeats}"
        )


def mice():
    """Their rivals have modes that fit about equally well, so the result must not hang on which a seed finds."""
    trials = tw.read_trials(HORIZON.parents[1] / "mice.csv.gz")
    for seed in range(5):
        print(net_curiosity(tw.model("recu").for_table(trials), trials, np.random.default_rng(seed)), flush=True)


def horizon():
    """People are known to seek information when more choices lie ahead (Wilson et al. 2014)."""
    first_free = pd.read_csv(HORIZON).query("trial <= 5").astype({"horizon": "category"})
    formulas = [f"{name} ~ horizon + (1 + horizon|subject)" for name in ("info_weight", "beta", "stickiness")]
    # A game has one scored choice, which can inform neither a drift nor an offset of its own.
    model = tw.model("recu-points", formulas=formulas, grouping="as-written", fixed={"drift": 0})
    fit = tw.fit(model, first_free, seed=1, cores=1, progress=False)
    print(fit, fit.contrasts().to_string(), sep="\n")


if __name__ == "__main__":
    for check in (null, strangers, power, designs, mice, horizon):
        if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
            began = time.process_time()
            check()
            print(f"{check.__name__}: {time.process_time() - began:.0f} CPU s\n", flush=True)
