# %% [markdown]
# # From choices and photometry to a figure and its methods
#
# Does dopamine report the prediction error? We simulate mice on a bandit, with two fibres each. One follows the error.
# The other follows only the reward, and both drift and bleach as real recordings do.

# %%
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, special, stats

import trialwise as tw

QUICK = os.environ.get("TRIALWISE_QUICK") == "1"
MICE, SESSIONS = (6, 1) if QUICK else (10, 3)
folder = Path(tempfile.mkdtemp())

rng = np.random.default_rng(1)
model = tw.model("q-learning", fixed={"forgetting": 0, "bias": 0})
task = tw.tasks.blocks(trials=250, sessions=SESSIONS)
alpha = special.expit(rng.normal(-0.8, 0.4, (MICE, 1)))
played = model.simulate(task, MICE, seed=1, alpha=alpha, beta=3.0, stickiness=0.5)


def recorded(response: pd.Series) -> pd.Series:
    gain = rng.lognormal(0, 0.2, MICE)[played["subject"] - 1]
    drift = signal.lfilter([0.15], [1, -0.98], rng.normal(size=len(played)))
    return gain * response + drift + 2 * np.exp(-played["trial"] / 100) + rng.normal(0, 0.6, len(played))


keys = ["subject", "session", "trial"]
behaviour = played[[*keys, "choice", "reward"]]
photometry = played[keys].assign(
    accumbens=recorded(2 * played["prediction_error"]), tail=recorded(2 * played["reward"])
)
photometry = photometry.sample(frac=0.9, random_state=1)  # some trials are lost, and the rest are in no order

# %% [markdown]
# ## Fit the choices
#
# The fit never sees the signal, so its latents are a fair prediction of it.

# %%
fit = tw.fit(model, behaviour, seed=1)
print(fit)

# %% [markdown]
# ## A plain regression finds the error in both fibres
#
# The error is the reward less what was expected, so anything that follows the reward correlates with it.

# %%
merged = photometry.merge(fit.latents())
for fibre in ("accumbens", "tail"):
    print(f"{fibre}: r = {stats.pearsonr(merged['prediction_error_mean'], merged[fibre]).statistic:.2f}")

# %% [markdown]
# ## `tw.regress` tells them apart
#
# It joins the tables by their keys, holds the trial's reward and choice constant, allows for drift, and tests across
# mice. The true slopes are about 2 and 0.

# %%
fibres = photometry.melt(keys, var_name="fibre", value_name="dopamine")
print(tw.regress(fit, "dopamine ~ prediction_error", fibres, by="fibre").round(4).to_string())

# %% [markdown]
# ## The figure and the methods
#
# The PDF is one journal column wide, and its text can be edited.

# %%
result = tw.regress(fit, "accumbens ~ prediction_error", photometry)
tw.plot_regression(result).savefig(folder / "figure.pdf")
(folder / "methods.txt").write_text(f"{tw.methods_text(fit)}\n\n{result.attrs['methods']}\n", "utf-8")
print((folder / "methods.txt").read_text("utf-8"))
print(f"The figure and the methods are in {folder}.")

# %% [markdown]
# ## Let the signal inform the fit
#
# Once a signal is known to follow a latent, it says much about each mouse's learning rate.

# %%
joint = tw.fit(model, behaviour.merge(photometry, how="left"), signal="accumbens ~ prediction_error", seed=1)
rates = {"choices": fit.estimates(), "choices and dopamine": joint.estimates()}
table = pd.concat({name: each[["alpha", "alpha_sd"]] for name, each in rates.items()}, axis=1)
print(table.round(3).to_string(), "\ntrue:", alpha.ravel().round(3))
