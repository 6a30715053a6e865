# %% [markdown]
# # Learning with reaction times
#
# A choice says which arm was ahead. Its time also says by how much. We simulate people who learn and decide by a
# diffusion, more carefully when told to be accurate, and fit them with their fast guesses left in.

# %%
import os

import numpy as np

import trialwise as tw

QUICK = os.environ.get("TRIALWISE_QUICK") == "1"
subjects, length = (3, 200) if QUICK else (10, 400)

careful = np.arange(length) // 20 % 2
table = tw.model("q-learning", response="ddm").simulate(
    tw.tasks.blocks(trials=length),
    subjects=subjects,
    seed=1,
    alpha=0.4,
    forgetting=0.1,
    beta=2.5,
    boundary=1.3 * np.exp(0.3 * careful),
    non_decision=0.3,
    lapse=0.03,
)
table = table[["subject", "trial", "choice", "reward", "p_left", "p_right", "rt"]]
table["careful"] = np.tile(careful, subjects)
table["rt"] = (1000 * table["rt"]).round()  # as a rig would log it; milliseconds are recognised

# %% [markdown]
# `response="ddm"` puts a diffusion on any learner, and its parameters take formulas. The effect of `careful` is on the
# log of the boundary, where we put 0.3.

# %%
timed = tw.fit("q-learning", table, response="ddm", formulas=["boundary ~ careful"], seed=1)
print(timed)

# %% [markdown]
# The checks show the times for each choice, and at each level of the columns that the formulas name.

# %%
checks = tw.predictive_checks(timed)
print(checks)
checks.plot()

# %% [markdown]
# This fit gives a density of choices and times, and a softmax a probability of choices, so `compare` refuses the pair.
# They can meet on the choices alone.

# %%
plain = tw.fit("q-learning", table, seed=1)
ranking = tw.compare({"with times": timed, "without": plain}, choices_only=True)
print(ranking[["elpd", "elpd_diff", "dse"]])
