"""tw.power against studies that are simulated and fitted by hand, and with no effect to find.

`python validation/power.py [STUDIES]`
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import trialwise as tw

STUDIES = int(sys.argv[1]) if sys.argv[1:] else 100
SUBJECTS = 12
TASK = tw.tasks.blocks(trials=150)
MODEL = tw.model("q-learning", fixed={"forgetting": 0, "bias": 0, "stickiness": 0})
COMMON = {"alpha": 0.3, "alpha:sd(subject)": 0.4, "beta": 4.0, "beta:sd(subject)": 0.3}
COLUMNS = ["subject", "trial", "choice", "reward"]
rng = np.random.default_rng(1)


def play(alpha: np.ndarray, beta: np.ndarray) -> pd.DataFrame:
    return MODEL.simulate(TASK, SUBJECTS, seed=rng, alpha=expit(alpha)[:, None], beta=np.exp(beta)[:, None])[COLUMNS]


def subjects() -> tuple[np.ndarray, np.ndarray]:
    return rng.normal(logit(0.3), 0.4, SUBJECTS), rng.normal(np.log(4), 0.3, SUBJECTS)


def lower_bound(table: pd.DataFrame, name: str, **settings: object) -> float:
    fit = tw.fit(MODEL, table, seed=int(rng.integers(2**31)), cores=1, progress=False, **settings)
    return fit.summary().set_index("parameter").loc[name, "lower"]


def groups_differ() -> bool:
    alpha, beta = subjects()
    table = play(alpha + np.resize([-0.4, 0.4], SUBJECTS), beta)
    table["group"] = np.where(table["subject"] % 2, "control", "lesion")
    return lower_bound(table, "alpha:group[lesion]", effects="group") > 0


def conditions_differ() -> bool:
    alpha, beta = subjects()
    change = rng.normal(0.25, 0.15, SUBJECTS)
    halves = play(alpha, beta - change / 2).assign(drug="off"), play(alpha, beta + change / 2).assign(drug="on")
    table = pd.concat(half.assign(session=number) for number, half in enumerate(halves))
    return lower_bound(table, "beta:drug[on]", formulas=["beta ~ drug"]) > 0


def population_exceeds() -> bool:
    return lower_bound(play(*subjects()), "beta") > 3.2


def report(title: str, effect: str, by_hand: object, model: object, truth: dict, runs: int, **plan: object) -> None:
    began = time.process_time()
    table = tw.power(model, TASK, SUBJECTS, COMMON | truth, runs=runs, cores=1, progress=False, **plan)
    row = table.set_index("effect").loc[effect]
    text = f"{title}: power {row['power']:.2f} ({row['lower']:.2f} to {row['upper']:.2f})"
    text += (
        f", {row['unconverged']:.0f} of {runs} unconverged, {(time.process_time() - began) / runs:.2f} CPU s a study"
    )
    print(text + (f"; by hand {np.mean([by_hand() for _ in range(runs)]):.2f}" if by_hand else ""))


groups = {"between": {"group": ["control", "lesion"]}}
report("between groups", "alpha:group[lesion]", groups_differ, MODEL, {"alpha:group[lesion]": 0.8}, STUDIES, **groups)
drugged = MODEL.with_settings(formulas=["beta ~ drug"])
truth = {"beta:drug[on]": 0.25, "beta:sd(drug[on]|subject)": 0.15}
report("within subjects", "beta:drug[on]", conditions_differ, drugged, truth, STUDIES, within={"drug": ["off", "on"]})
report("the population's beta", "beta", population_exceeds, MODEL, {}, STUDIES, against={"beta": 3.2})
report("no effect", "alpha:group[lesion]", None, MODEL, {"alpha:group[lesion]": 0}, 2 * STUDIES, **groups)
