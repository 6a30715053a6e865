# %% [markdown]
# # A two-step study, from file to report
#
# Do patients plan less than controls? We simulate a study in which they do, save it as a lab's software might, and
# then analyse the file.

# %%
import os
import tempfile
from pathlib import Path

import numpy as np

import trialwise as tw

QUICK = os.environ.get("TRIALWISE_QUICK") == "1"
PEOPLE = 20 if QUICK else 60
folder = Path(tempfile.mkdtemp())

rng = np.random.default_rng(1)
is_patient = np.arange(PEOPLE) % 2 == 1
truth = {
    "alpha": rng.beta(6, 5, PEOPLE),
    "eligibility": rng.beta(6, 4, PEOPLE),
    "beta_mb": rng.normal(np.where(is_patient, 1.5, 4.0), 1.0),
    "beta_mf": rng.normal(2.0, 0.6, PEOPLE),
    "beta2": rng.lognormal(1.2, 0.3, PEOPLE),
    "stickiness": rng.normal(0.6, 0.4, PEOPLE),
}
played = tw.model("two-step").simulate(
    tw.tasks.two_step(trials=200), PEOPLE, seed=1, **{name: each[:, None] for name, each in truth.items()}
)
played["group"] = np.where(is_patient[played["subject"] - 1], "patient", "control")
played = played.rename(columns={"choice": "rocket", "state": "planet", "choice2": "alien"})
columns = ["subject", "group", "trial", "rocket", "planet", "alien", "reward", "p11", "p12", "p21", "p22"]
played[columns].to_csv(folder / "study.csv", index=False)

# %% [markdown]
# ## Read the file
#
# One row holds both choices of a trial. The first rocket must be the one that mostly flies to the first planet; a
# table where it is not is refused. `p11` to `p22` are each alien's chance of paying, which only the checks use.

# %%
trials = tw.read_trials(folder / "study.csv", choice="rocket", state="planet", choice2="alien")
print(trials.describe())

# %% [markdown]
# ## Fit, with the groups in the model
#
# The groups may differ in every parameter. Otherwise a difference in, say, the learning rate would turn up as one in
# planning.

# %%
fit = tw.fit("two-step", trials, effects="group", seed=1)
print(fit.contrasts().round(2).to_string())

# %% [markdown]
# Only `beta_mb`, the weight of planning, truly differs: by 2.5.
#
# ## Does the model behave as the people did?
#
# A model-free learner repeats what was rewarded. A planner does so only after a common transition, and after a rare
# one takes the other rocket. We check the full model, and one that cannot plan.

# %%
habitual = tw.fit("two-step", trials, effects="group", fixed={"beta_mb": 0}, seed=1)
for each in (fit, habitual):
    checks = tw.predictive_checks(each)
    print(checks)
    checks.plot()

# %% [markdown]
# ## The report

# %%
tw.plot_session(fit, subject=1)
print(tw.write_report({"hybrid": fit, "model-free": habitual}, folder / "report.html"))
