"""Whether default fits find effects that are not there, and those that are.

python validation/random_labels.py [CASE...] [--runs 12] [--as-written]

Random labels on real animals have no effect, so about 5% of 95% intervals should exclude zero. The planted cases give
simulated agents, who differ by subject and session, an effect of 0.3 on ln beta and none on the other parameters.
--as-written fits `parameter ~ label + (1|subject)` with no further groups.
"""

import argparse
import functools
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import trialwise as tw
from trialwise.errors import ConvergenceWarning

DATA = Path(__file__).parents[2] / "shared" / "data"
CENTRES = {"alpha": -0.8, "beta": 1.3, "forgetting": -1.0, "stickiness": 0.2, "bias": 0.0}  # on the link scale
PLANTED = 0.3


@functools.cache
def mice():
    """Ten mice, and of each the first 400 trials of six sessions."""
    table = pd.read_csv(DATA / "mice.csv.gz").query("trial <= 400")
    table = table[table.groupby("subject")["session"].rank(method="dense") <= 6]
    return table[table["subject"].isin(table["subject"].unique()[:10])]


def labels(table, level, rng):
    """Half of each subject's sessions, half of the subjects, or any trial."""
    if level == "trial":
        return rng.integers(2, size=len(table))
    units = table[["subject", "session"][: 1 + (level == "session")]].drop_duplicates()
    units = units.iloc[rng.permutation(len(units))]
    place = units.groupby("subject").cumcount() if level == "session" else np.arange(len(units))
    flipped = rng.integers(2, size=len(units))[pd.factorize(units["subject"])[0]] * (level == "session")
    return table.merge(units.assign(label=(place + flipped) % 2), how="left")["label"].to_numpy()


def real_mice(level, rng):
    return mice().assign(label=labels(mice(), level, rng)), {}


def people(level, rng):
    table = pd.read_csv(DATA / "people_placebo.csv").rename(columns={"Participant": "subject", "condition": "session"})
    table = table.assign(label=labels(table, level, rng))
    return tw.read_trials(table, choice="ACC", missed=[-1], context="pair"), {"bias": 0}


def planted(level, rng):
    task = tw.tasks.blocks(trials=400, sessions=6, block_length=40)
    sessions = task.design.table[["session"]]
    parts = []
    design = pd.concat([sessions.assign(subject=subject) for subject in range(10)], ignore_index=True)
    for subject, own in design.assign(label=labels(design, level, rng)).groupby("subject"):
        label, values = own["label"].to_numpy(), {}
        for name, centre in CENTRES.items():
            effect = PLANTED * (name == "beta") + rng.normal(0, 0.1) * (level != "subject")
            by_session = rng.normal(0, 0.2, 6)[own["session"] - 1]
            values[name] = centre + rng.normal(0, 0.2) + by_session + effect * (label - 0.5)
        values |= {"alpha": expit(values["alpha"]), "forgetting": expit(values["forgetting"])}
        values["beta"] = np.exp(values["beta"])
        played = tw.model("q-learning").simulate(task, seed=rng, **values)
        parts.append(played[["session", "trial", "choice", "reward"]].assign(subject=subject, label=label))
    return pd.concat(parts, ignore_index=True), {}


CASES = {
    f"{source.__name__}_by_{level}": functools.partial(source, level)
    for source, levels in [
        (real_mice, ("session", "subject", "trial")),
        (people, ("session", "subject")),
        (planted, ("session", "subject")),
    ]
    for level in levels
}


def run(case, seed, as_written):
    table, fixed = CASES[case](np.random.default_rng(seed))
    names = [name for name in CENTRES if name not in fixed]
    terms = {"formulas": [f"{name} ~ label + (1|subject)" for name in names], "grouping": "as-written"}
    began = time.process_time()
    fit = tw.fit("q-learning", table, fixed=fixed, seed=seed, cores=1, **terms if as_written else {"effects": "label"})
    found = fit.summary().set_index("parameter").loc[[f"{name}:label" for name in names]]
    truth = PLANTED * (found.index == "beta:label") * case.startswith("planted")
    wrong = (found["lower"] > truth) | (found["upper"] < truth)
    return {
        "fits": 1,
        "converged": int(fit.converged),
        "intervals": len(found),
        "miss the truth": wrong.sum(),
        "planted found": (found["lower"] > 0)[truth > 0].sum(),
        "planted covered": (~wrong)[truth > 0].sum(),
        "CPU s": round(time.process_time() - began),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--as-written", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # they are counted
    for case in arguments.cases:
        results = pd.DataFrame([run(case, seed, arguments.as_written) for seed in range(arguments.runs)])
        print(case, results.sum().to_dict(), flush=True)
