"""Whether intervals and p-values mean what they say, on simulated agents.

python validation/intervals.py [effects] [sticky] [null] [paths]
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import trialwise as tw

QUICK = {"draws": 300, "tune": 200, "chains": 2, "cores": 1, "repairs": 0, "progress": False}


def effects(runs=100, subjects=24):
    """A drug changes ln beta by 0.4 and logit alpha not at all."""
    dosed, truth, covered = np.arange(subjects) % 2, pd.Series({"alpha:drug": 0.0, "beta:drug": 0.4}), []
    for seed in range(runs):
        noise = np.random.default_rng(seed).normal(size=(5, subjects, 1))
        table = tw.model("q-learning").simulate(
            tw.tasks.blocks(trials=200, block_length=40),
            subjects,
            seed,
            alpha=expit(-0.7 + 0.4 * noise[0]),
            beta=np.exp(1.1 + truth["beta:drug"] * dosed[:, None] + 0.3 * noise[1]),
            forgetting=expit(-1.5 + 0.4 * noise[2]),
            stickiness=0.3 + 0.3 * noise[3],
            bias=0.2 * noise[4],
        )
        formulas = [f"{name} ~ drug + (1|subject)" for name in ("alpha", "beta")]
        fit = tw.fit(
            "q-learning", table.assign(drug=dosed[table["subject"] - 1]), formulas=formulas, seed=seed, **QUICK
        )
        found = fit.summary().set_index("parameter").loc[truth.index]
        covered.append((found["lower"] < truth) & (truth < found["upper"]))
    print(f"Of {runs} cohorts, the 95% interval covers the truth in:\n{pd.DataFrame(covered).sum().to_string()}")


def incurious(seed, stickiness):
    values = {"alpha": 0.4, "volatility": 0.4, "beta": 3.5, "info_weight": 0, "stickiness": stickiness}
    return tw.model("recu-constant").simulate(tw.tasks.blocks(trials=400), seed=seed, **values)


def sticky(runs=100):
    rows = [
        tw.fit("recu", incurious(seed, 1.0), seed=seed, **QUICK).summary().set_index("parameter").loc["info_weight"]
        for seed in range(runs)
    ]
    found = pd.DataFrame(rows)
    curious, averse = (found["lower"] > 0).sum(), (found["upper"] < 0).sum()
    print(f"Of {runs} sticky agents with no curiosity: {curious} curious, {averse} incurious")


def null(agents=200, runs=99):
    p = []
    for seed in range(agents):
        fit = tw.fit("recu", incurious(seed, seed % 2), "particle", particles=2000, seed=seed, progress=False)
        without = tw.fit("recu-constant", fit.trials, fixed={"info_weight": 0}, seed=seed, **QUICK | {"chains": 1})
        p.append(tw.null_test(fit, runs, seed, rivals=False, null_fit=without, progress=False).p_less)
    for name, own in {"all": p, "not sticky": p[::2], "sticky": p[1::2]}.items():
        tenths = np.histogram(np.subtract(own, 1e-9), 10, (0, 1))[0]
        print(f"p_less, {name}: by tenths {tenths}, Kolmogorov-Smirnov p {stats.kstest(own, 'uniform').pvalue:.2f}")


def paths(agents=12):
    values, rows = {"alpha": 0.3, "beta": 4, "drift_alpha": 0.06, "drift_beta": 0.04, "stickiness": 0.3}, []
    for seed in range(agents):
        table = tw.model("q-drift").simulate(tw.tasks.blocks(trials=800, block_length=40), seed=seed, **values)
        for method, options in {"nuts": QUICK, "particle": {"particles": 50_000, "progress": False}}.items():
            latents = tw.fit("q-drift", table, method, seed=seed, **options).latents(208)
            for name in ("alpha", "beta"):
                inside = (latents[f"{name}_lower"] < table[name]) & (table[name] < latents[f"{name}_upper"])
                rows.append(
                    {
                        "method": method,
                        "path": name,
                        "covered": inside.mean(),
                        "r": latents[f"{name}_mean"].corr(table[name]),
                    }
                )
    print(pd.DataFrame(rows).groupby(["method", "path"]).mean())


if __name__ == "__main__":
    import warnings

    from trialwise.errors import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)  # the runs are short on purpose
    for check in (effects, sticky, null, paths):
        if check.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            check()
