# %% [markdown]
# # ReCU or Q-learning?
#
# Does an animal weigh information as well as reward, or is plain value learning enough? We ask it of one rat and of
# sixteen mice, then ask whether the winner behaves like the animals, and whether the design could have told the
# models apart at all.
#
# The data are downloaded on first use: the rat is from Ito & Doya (2009), the mice from Trepka et al. (2021).
# With TRIALWISE_QUICK=1, small simulated stand-ins take their place.

# %%
import os
import tempfile
from pathlib import Path

import trialwise as tw

QUICK = os.environ.get("TRIALWISE_QUICK") == "1"
MODELS = {"ReCU": "recu", "Q-learning": "q-learning"}


def load(name, subjects):
    if not QUICK:
        return tw.datasets.load(name)
    task = tw.tasks.blocks(trials=200, block_length=25)
    table = tw.model("q-learning").simulate(task, subjects, seed=1, alpha=0.4, forgetting=0.2, beta=4)
    return tw.read_trials(table)


# %% [markdown]
# ## The rat
#
# A drifting curiosity could be bent to fit any choices, so the likelihood *given the fitted path* would prove
# nothing. `compare` integrates the path out: each choice is predicted from the trials before it.

# %%
rat = load("rat", subjects=1)
rat_fits = {name: tw.fit(model, rat, seed=1) for name, model in MODELS.items()}
print(tw.compare(rat_fits).to_string())

# %% [markdown]
# `elpd` is the log probability of unseen trials, `elpd_diff` the distance from the best, and `dse` its standard error.
# On the real rat ReCU leads by about 3 ± 2 nats, which decides nothing. A stricter test refits on the early trials and
# predicts the later ones.

# %%
print(tw.compare(rat_fits, "future", folds=2 if QUICK else 5).to_string())

# %% [markdown]
# ## The mice
#
# From five animals up, standard errors are taken over animals. `frequency` and `protected_exceedance` allow each
# mouse its own model. The real ReCU fit takes some minutes.

# %%
mice = load("mice", subjects=3)
mice_fits = {name: tw.fit(model, mice, seed=1) for name, model in MODELS.items()}
ranking = tw.compare(mice_fits)
print(ranking.to_string())

# %% [markdown]
# On the real mice it is Q-learning that leads, by 974 ± 484 nats over 189,199 trials. The mice differ so much that
# this is only two standard errors: about 13 of the 16 follow Q-learning, and the protected exceedance probability is
# 0.93. These data give no reason to prefer ReCU.
#
# ## Best is not the same as good
#
# Let agents drawn from the winner's posterior play the same sessions themselves.

# %%
checks = tw.predictive_checks(mice_fits[ranking.index[0]])
print(checks)
checks.plot()

# %% [markdown]
# Q-learning earns as much as the real mice, and misses the other seven checks. The mice stay after 85% of their wins
# and the agents after 82%, and the last win weighs 1.6 with the mice against 1.2.
#
# ## Could the rat's design have told?
#
# Simulate the rat's own session from each posterior, fit both models to each simulation, and count the winners.

# %%
recovery = tw.recover_models(rat_fits, runs=2 if QUICK else 20, method="particle", particles=16_000)
print(recovery.confusion)
recovery.plot()

# %% [markdown]
# For the real rat, ReCU wins all 20 of its own simulations, but also 7 of Q-learning's 20. In 391 trials a narrow win
# for ReCU is therefore weak evidence.
#
# ## One page for a reviewer

# %%
print(tw.write_report(rat_fits, Path(tempfile.mkdtemp()) / "rat.html"))
