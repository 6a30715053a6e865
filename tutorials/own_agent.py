# %% [markdown]
# # Your own agent
#
# A foraging animal may not compare arms at all. It may track how well things are going where it is, and leave when
# that falls below a threshold. We write that agent, check that its parameters can be recovered, and set it against
# Q-learning.

# %%
import os
import tempfile
from pathlib import Path

import pytensor.tensor as pt

import trialwise as tw

QUICK = os.environ.get("TRIALWISE_QUICK") == "1"


class Forager(tw.Agent):
    """Stays while its running reward rate is above a threshold."""

    alpha = tw.Rate("how fast the reward rate follows the rewards")
    threshold = tw.Rate("reward rate at which staying and leaving are even")
    beta = tw.Positive("how sharply the threshold divides them")
    stickiness = tw.Real("the threshold already is a pull toward the last choice", fixed=0.0)

    def start(self, p):
        return tw.State(here=p.each_arm(0.0), rate=p.threshold)

    def preference(self, state, p):
        return state.here * p.beta * (state.rate - p.threshold)

    def learn(self, state, p, chosen, reward):
        stayed = (chosen * state.here).sum()
        rate = pt.switch(stayed, state.rate, p.threshold)  # a new arm starts at the threshold
        return tw.State(here=chosen, rate=rate + p.alpha * (reward - rate))


model = tw.model(Forager)
print(model)

# %% [markdown]
# `chosen` is 1 for the chosen arm and 0 for the others, so the same lines serve any number of arms. The functions run
# once, to record their arithmetic, which is why the condition is `pt.switch` and not `if`.
#
# ## Let it play
#
# The simulator comes from the same three functions, and its table holds the true state beside the choices.

# %%
truth = {"alpha": 0.4, "threshold": 0.2, "beta": 8.0, "bias": 0.0}
task = tw.tasks.blocks([0.8, 0.2], trials=300, block_length=40, sessions=8 if QUICK else 24)
table = model.simulate(task, seed=1, **truth)
print(table[["trial", "choice", "reward", "rate", "choice_probability_right"]].head(8))

# %% [markdown]
# ## Recover the parameters
#
# Before trusting a new model on an animal, see that it finds known values.

# %%
settings = {"draws": 500, "tune": 300} if QUICK else {}
fit = tw.fit(model, table, seed=1, **settings)
summary = fit.summary().set_index("parameter")
print(summary.assign(truth=summary.index.map(truth))[["truth", "mean", "lower", "upper"]].round(2))
print("decoded against true reward rate: r =", round(fit.latents()["rate_mean"].corr(table["rate"]), 3))

# %% [markdown]
# ## Set it against a rival
#
# If Q-learning explained these choices as well, the task could not tell the two ideas apart.

# %%
rival = tw.fit("q-learning", table, seed=1, **settings)
print(tw.compare({"forager": fit, "Q-learning": rival}).iloc[:, :5].round(1))

# %% [markdown]
# ## Keep it
#
# A saved fit holds no code. It opens for its numbers anywhere; to compute with it again, pass the class.
#
# With the class in `forager.py`, the command line takes it too:
# `trialwise fit mice.csv --model forager.py:Forager --out fits/forager`.

# %%
with tempfile.TemporaryDirectory() as folder:
    fit.save(Path(folder) / "forager")
    print(tw.load_fit(Path(folder) / "forager").model)
    print(tw.load_fit(Path(folder) / "forager", model=Forager).model.log_likelihood(table, **truth).sum())
