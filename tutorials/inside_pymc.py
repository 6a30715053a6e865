# %% [markdown]
# # A learner inside your own PyMC model
#
# A mouse's learning rate may change smoothly over weeks of training, in a way that no formula names. We give it a
# Gaussian process over days, written in PyMC, and let trialwise supply the likelihood of the choices.

# %%
import os

import numpy as np
import pandas as pd
import pymc as pm

import trialwise as tw

QUICK = os.environ.get("TRIALWISE_QUICK") == "1"

days = np.arange(12 if QUICK else 30)
true_alpha = 0.15 + 0.5 * np.sin(np.pi * days / days.max()) ** 2
model = tw.model("q-learning", fixed={"forgetting": 0})
task = tw.tasks.blocks([0.8, 0.2], trials=300, block_length=30, sessions=len(days))
table = model.simulate(task, seed=1, alpha=np.repeat(true_alpha, 300), beta=5.0)
trials = tw.read_trials(table[["session", "trial", "choice", "reward"]])

# %% [markdown]
# ## Write the model
#
# `observe` takes parameters as `log_likelihood` does, but any may be a tensor. `trials.session` numbers each row's
# session from 0, so `alpha[trials.session]` has one value a row. trialwise sees from that indexing that the value
# holds for a whole session, and reads it once a session.

# %%
with pm.Model(coords={"day": days}):
    length = pm.LogNormal("length", np.log(len(days) / 4), 0.3)
    amplitude = pm.HalfNormal("amplitude", 1.0)
    process = pm.gp.HSGP(m=[10], c=2.0, cov_func=amplitude**2 * pm.gp.cov.Matern52(1, ls=length))
    logit = pm.Normal("centre", -1.0, 1.0) + process.prior("change", days[:, None].astype(float), dims="day")
    alpha = pm.Deterministic("alpha", pm.math.sigmoid(logit), dims="day")
    beta = pm.LogNormal("beta", 1.0, 1.0)
    model.observe("choice", trials, alpha=alpha[trials.session], beta=beta)

    settings = {"draws": 200, "tune": 200, "chains": 2} if QUICK else {}
    idata = pm.sample(random_seed=1, target_accept=0.95, progressbar=False, **settings)

# %% [markdown]
# ## Read it
#
# The draws are PyMC's, so checking them is up to you and ArviZ.

# %%
drawn = idata.posterior["alpha"].stack(sample=("chain", "draw"))
lower, upper = drawn.quantile([0.025, 0.975], "sample").to_numpy()
found = pd.DataFrame({"truth": true_alpha, "mean": drawn.mean("sample"), "lower": lower, "upper": upper}, days)
print(found.rename_axis("day").round(2))
print("divergences:", int(idata.sample_stats["diverging"].sum()))

# %% [markdown]
# The same keywords give the latents, here at the posterior means.

# %%
means = {"alpha": found["mean"].to_numpy()[trials.session], "beta": float(idata.posterior["beta"].mean())}
latents = model.latents(trials, **means)
print("decoded against true value: r =", round(latents["value_right"].corr(table["value_right"]), 3))

# %% [markdown]
# ## The other way round
#
# To keep trialwise's own priors and formulas and only add to them, start from `to_pymc`. Those draws become a whole
# fit, with its verdict, latents, comparison and report. Here an earlier study's estimate of `beta` joins the data.

# %%
with model.to_pymc(trials) as built:
    pm.Normal("earlier_beta", built["beta"], 0.5, observed=4.6)
    idata = pm.sample(random_seed=1, progressbar=False, **({"draws": 600, "chains": 2} if QUICK else {}))
print(tw.Fit.from_idata(model, trials, idata))
