"""A subject that the fit has not seen, against a refit that includes it."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise as tw

DATA = Path(__file__).parents[2] / "shared" / "data"
SAMPLING = {"seed": 1, "cores": 1, "draws": 1000, "progress": False}


def studies():
    """Each with its model, its table and the subjects to leave out, one at a time."""
    people = tw.read_trials(DATA / "people_two_arms.csv").table
    yield "44 people, q-learning", tw.model("q-learning"), people, people["subject"].unique()[:3]
    mice = tw.read_trials(DATA / "mice.csv.gz").table
    early = mice[mice.groupby("subject")["session"].rank("dense") <= 3]
    yield (
        "16 mice, 3 sessions each, correlated",
        tw.model("q-learning", correlated=True),
        early,
        early["subject"].unique()[:4],
    )
    rng, model = np.random.default_rng(0), tw.model("rescorla-wagner", fixed={"stickiness": 0, "bias": 0})
    log_beta = rng.normal(1.2, 0.4, (12, 1)) + np.repeat(rng.normal(0, 0.3, (12, 8)), 100, axis=1)
    table = model.simulate(tw.tasks.blocks(trials=100, sessions=8), 12, seed=1, alpha=0.3, beta=np.exp(log_beta))
    table["drug"] = table["session"] % 2
    yield "12 simulated, slopes and session offsets", model.with_settings(effects="drug"), table, [12]


def main() -> None:
    rows = []
    for name, model, table, subjects in studies():
        refit = tw.fit(model, table, **SAMPLING)
        parameters = list(refit.design.parameters)
        sds = [f"{each}_sd" for each in parameters]
        for subject in subjects:
            is_new = table["subject"] == subject
            fit = tw.fit(model, table[~is_new], **SAMPLING)
            began = time.process_time()
            applied = fit.applied_to(table[is_new])
            seconds = time.process_time() - began
            found, wanted = applied.estimates().iloc[0], refit.estimates().set_index("subject").loc[subject]
            differences = (found[parameters] - wanted[parameters]).abs() / wanted[sds].to_numpy()
            ratios = found[sds] / wanted[sds]
            rows.append(
                {
                    "study": name,
                    "trials": is_new.sum(),
                    "largest difference, sd": differences.max(),
                    "least sd ratio": ratios.min(),
                    "most": ratios.max(),
                    "log score": applied.predict()["log_score"].sum(),
                    "in sample": refit.predict(table[is_new])["log_score"].sum(),
                    "CPU s": seconds,
                    "converged": fit.converged and refit.converged and not applied.problems,
                }
            )
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
