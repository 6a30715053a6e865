"""Does a signal fitted with the choices narrow the parameters and the decoded path, and do the intervals still cover?

`python validation/joint_signal.py [STUDIES [CURIOUS_ANIMALS]]`. The signals' noise is unlike the model's.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import trialwise as tw
from trialwise.errors import ConvergenceWarning

STUDIES, CURIOUS_ANIMALS = [*map(int, sys.argv[1:]), *(60, 2)[len(sys.argv) - 1 :]]
TRIALS = 400
HELD = {"stickiness": 0, "bias": 0}
BEHAVIOUR = ["trial", "choice", "reward"]
SHORT = {"draws": 500, "chains": 2, "tune": 300, "cores": 1, "progress": False}
rng = np.random.default_rng(1)


def noise() -> np.ndarray:
    """Heavy-tailed noise, a fast and a slow fluctuation, and bleaching."""
    fast, slow = (lfilter([np.sqrt(1 - each**2)], [1, -each], rng.normal(size=TRIALS)) for each in (0.6, 0.98))
    return 0.4 * rng.standard_t(5, TRIALS) + 0.5 * fast + slow + 3 * np.exp(-np.arange(TRIALS) / 150)


def learning_rates() -> None:
    model = tw.model("q-learning", fixed=HELD | {"forgetting": 0})
    rows = []
    for run in range(STUDIES):
        alpha = 1 / (1 + np.exp(-rng.normal(-1, 0.7)))
        table = model.simulate(tw.tasks.blocks(trials=TRIALS), seed=run, alpha=alpha, beta=3.0)
        follows_error = table.assign(y=3 * table["prediction_error"] + noise())
        follows_reward = table.assign(y=3 * table["reward"] + table["reward"].shift(fill_value=0) + noise())
        joint = model.with_settings(signal="y ~ prediction_error")
        independent = joint.with_settings(fixed=model.fixed | {"signal_autocorrelation": 0, "signal_drift": 0})
        cases = {
            "choices alone": (model, follows_error, np.nan),
            "signal follows the error": (joint, follows_error, 3.0),
            "signal follows rewards alone": (joint, follows_reward, 0.0),
            "the same, with noise taken as independent": (independent, follows_reward, 0.0),
        }
        for case, (fitted, own, slope) in cases.items():
            fit = tw.fit(fitted, own[[*BEHAVIOUR, "y"]], seed=run, **SHORT)
            summary = fit.summary().set_index("parameter")
            for name in summary.index.intersection(["alpha", "signal_prediction_error"]):
                lower, upper = summary.loc[name, ["lower", "upper"]]
                covered = lower < (alpha if name == "alpha" else slope) < upper
                rows.append((name, case, upper - lower, covered, fit.converged))
    table = pd.DataFrame(rows, columns=["parameter", "case", "width", "covered", "converged"])
    print(
        f"{STUDIES} animals of {TRIALS} trials\n",
        table.groupby(["parameter", "case"], sort=False).mean().round(3).to_string(),
    )


def curiosity() -> None:
    model = tw.model("recu", fixed=HELD | {"alpha": 0.5, "volatility": 0.4})
    rows = []
    for run in range(CURIOUS_ANIMALS):
        task = tw.tasks.blocks(trials=TRIALS)
        table = model.simulate(task, seed=run, beta=3.0, info_weight=rng.normal(0, 3), drift=0.5)
        true = table["curiosity"]
        cases = {
            "choices alone": (None, noise()),
            "signal follows curiosity": ("y ~ curiosity", 2 * true + noise()),
            "signal only drifts": ("y ~ curiosity", noise()),
        }
        for case, (signal, values) in cases.items():
            began = time.process_time()
            fit = tw.fit(model, table[BEHAVIOUR].assign(y=values), signal=signal, seed=run, cores=1, progress=False)
            lower, upper = np.quantile(fit.latent_draws("curiosity")["curiosity"], [0.025, 0.975], axis=0)
            covered = true.between(lower, upper).mean()
            rows.append((case, (upper - lower).mean(), covered, fit.converged, time.process_time() - began))
    table = pd.DataFrame(rows, columns=["case", "width", "covered", "converged", "CPU s"])
    print(
        f"the path of curiosity, {CURIOUS_ANIMALS} animals\n",
        table.groupby("case", sort=False).mean().round(3).to_string(),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    learning_rates()
    curiosity()
