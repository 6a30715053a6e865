# %% [markdown]
# # Hidden states: from a Markov chain to the hierarchical GLM-HMM
#
# Mice run down a maze, see cues on both sides, and turn toward the side with more. On some trials a laser silences
# part of the striatum (Bolkan, Stone et al.; github.com/irisstone/glmhmm). Do the mice follow one strategy, or switch
# among several? Each model below adds one idea to the last.
#
# Without the real file, mice with three known strategies are simulated instead.

# %%
import os
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise as tw
from trialwise.report.figures import states as state_plots

QUICK = os.environ.get("TRIALWISE_QUICK") == "1"
REAL = (
    Path(globals().get("__file__", "hidden_states.ipynb")).resolve().parent.parent.parent
    / "shared/data/mice_maze.csv.gz"
)
rng = np.random.default_rng(1)

if REAL.exists():
    table, covariates = pd.read_csv(REAL), ["cues", "laser", "previous_choice", "previous_rewarded_choice"]
else:
    covariates = ["cues", "laser"]
    design = pd.DataFrame({"session": np.repeat(range(10), 200), "cues": rng.normal(size=2000)})
    design["laser"] = rng.choice([-1, 0, 1], 2000, p=[0.1, 0.8, 0.1])
    strategies = np.array([[-1.5, 0.4, 0.5], [1.5, 0.6, 0.5], [0.0, 2.0, 1.5]])
    table = tw.model("hmm", states=3, observed="choice", covariates=covariates).simulate(
        design,
        subjects=8,
        seed=1,
        initial=1 / 3,
        transition=0.97 * np.eye(3) + 0.01,
        weights=strategies + rng.normal(0, 0.3, (8, 3, 3)),
    )
if QUICK:
    table = table[table["subject"].isin(table["subject"].unique()[:3])].groupby("subject").head(800)
trials = tw.read_trials(table)
print(trials.describe())

# %% [markdown]
# ## A Markov chain
#
# The simplest memory: the next choice depends on the last few. Order 0 is a coin. `per="all"` fits one set of
# parameters to all the mice.

# %%
pooled = {"method": "mle", "per": "all", "seed": 1}
fits = {f"chain of order {order}": tw.fit("markov", trials, order=order, **pooled) for order in (0, 1, 2)}
state_plots.plot_diagram(fits["chain of order 2"])

# %% [markdown]
# ## A hidden Markov model
#
# A chain of order n needs 2ⁿ rows to remember n trials. A hidden state remembers for as long as it lasts. Here each
# state has its own bias.

# %%
fits["hidden biases"] = tw.fit("hmm", trials, states=2, emission="categorical", **pooled)
print(fits["hidden biases"])

# %% [markdown]
# ## The GLM-HMM
#
# Neither model looks at the cues. Give each state a logistic regression instead; with one state that is the ordinary
# psychometric fit. A lower BIC is better.

# %%
for states in (1, 2, 3):
    fits[f"GLM-HMM, {states}-state"] = tw.fit("hmm", trials, states=states, covariates=covariates, **pooled)
print(
    pd.DataFrame({name: {"log_likelihood": fit.log_likelihood, "bic": fit.info["bic"]} for name, fit in fits.items()}).T
)

# %% [markdown]
# The trellis shows every state on each trial. The Viterbi path is the most probable path as a whole, which need not
# pass through the most probable state of each trial.

# %%
state_plots.plot_trellis(fits["GLM-HMM, 3-state"], sequence=0, steps=60)

# %% [markdown]
# ## The hierarchical GLM-HMM
#
# Pooling hides differences between mice, and fitting each alone gives states that cannot be compared. By default NUTS
# gives each mouse its own weights around the population's, and all of them the same transitions. A mouse's states can
# often be matched to the population's in more than one way, and the sampler visits each in proportion to its
# probability. On the full table this takes about two minutes on two cores.

# %%
model = tw.model("hmm", states=3, emission="logistic", observed="choice", covariates=covariates)
small = {"draws": 100, "tune": 100, "chains": 2, "repairs": 0} if QUICK else {}
fit = tw.fit(model, trials, seed=1, **small)
summary = fit.summary().set_index("parameter")
print(summary.filter(regex=r"^(weights|transition)\[[^:]*$", axis=0)[["mean", "lower", "upper", "r_hat"]])

# %% [markdown]
# States are sorted by their weight on the first covariate, so the last follows the cues most. How strongly does each
# mouse follow them there, and what share of its trials does it spend in each state?

# %%
print(fit.estimates()[["subject", "weights[2,cues]", "weights[2,cues]_lower", "weights[2,cues]_upper"]])
print(fit.latents().groupby("subject")[[f"state_{k}_mean" for k in range(3)]].mean())
state_plots.plot_fit(fit, sequence=0)

# %% [markdown]
# ## What next
#
# The chance of each choice on the next three trials of the first session, if the cues favour the second side:

# %%
coming = dict.fromkeys(covariates, 0.0) | {"cues": 1.0}
print(fit.forecast(steps=3, covariates=coming).head(3))

# %% [markdown]
# To ask whether the laser also moves mice between states, give the transitions a formula. `laser` is signed by
# hemisphere, so take its size: `model.with_settings(formulas=["transition ~ abs(laser)"])`. An effect
# such as `transition[2,0]:abs(laser)` is then the change in the log odds of moving from 2 to 0, against staying.
