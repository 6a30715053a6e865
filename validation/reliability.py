"""Test-retest reliability within the model, against the correlation of separate estimates, where the truth is known."""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import trialwise as tw

SUBJECTS, TRIALS = 60, 120
MODEL = tw.model("rescorla-wagner", fixed={"stickiness": 0, "bias": 0})


def study(correlation: float, seed: int) -> list[dict]:
    rng = np.random.default_rng(seed)
    alpha, beta = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], (2, SUBJECTS)).repeat(TRIALS, 2)
    task = tw.tasks.blocks(trials=TRIALS, sessions=2, block_length=30)
    table = MODEL.simulate(task, SUBJECTS, seed, alpha=expit(-0.5 + 0.8 * alpha), beta=np.exp(1 + 0.4 * beta))
    fit = tw.fit(MODEL, table, effects="session", seed=seed, cores=1, progress=False)
    separate = tw.fit(MODEL, table, "mle", per="session", seed=seed).estimates()
    rows = fit.reliability().to_dict("records")
    for row in rows:
        # By ranks, which spares them the estimates that run to a bound.
        by_session = separate.pivot(index="subject", columns="session", values=row["parameter"])
        row |= {"truth": correlation, "separate": by_session.corr("spearman").iloc[0, 1], "converged": fit.converged}
        row["covered"] = row["lower"] < correlation < row["upper"]
    return rows


def main(studies: int) -> None:
    warnings.simplefilter("ignore")
    rows = [row for correlation in (0.8, 0.0) for seed in range(studies) for row in study(correlation, seed)]
    columns = ["mean", "lower", "upper", "separate", "covered", "converged"]
    print(f"Means over {studies} studies of {SUBJECTS} subjects, with two sessions of {TRIALS} trials")
    print(pd.DataFrame(rows).groupby(["truth", "parameter"])[columns].mean().round(2).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
