# %% [markdown]
# # The ReCU paper, redone
#
# Konaka & Honda (2023), *Decoding reward–curiosity conflict in decision-making from irrational behaviors*, from its
# simulated agents to its rat. The last section lists where our numbers differ from the published ones, and why.

# %%
import os

import numpy as np

import trialwise as tw
from trialwise.diagnostics.curiosity.demo import plot_decode

QUICK = os.environ.get("TRIALWISE_QUICK") == "1"  # small sizes, and a simulated rat
PARTICLES, RUNS = (5000, 40) if QUICK else (100_000, 1000)

# %% [markdown]
# ## Example agents
#
# The agent believes in a reward probability for each arm, with some confidence. It prefers an arm for the reward that
# it expects, and, in proportion to its curiosity c, for the information that the outcome would give. `tw.paper` takes
# the paper's own c, P₀ and β. Confidence falls while an arm goes unchosen, which draws a curious agent back to it.

# %%
agent = tw.paper.example_agent(curiosity=1, task=tw.tasks.cosine(), seed=1)
tw.paper.plot_agent(agent, "c = 1, reward probabilities in antiphase")

# %%
tasks = {"constant": tw.tasks.constant([0.8, 0.2]), "cosine": tw.tasks.cosine(), "wandering": tw.tasks.wandering()}
for name, task in tasks.items():
    rates = {c: tw.paper.example_agent(c, task=task, subjects=50, seed=1)["reward"].mean() for c in (-1, 0, 1, 3)}
    print(f"{name}: reward rate", ", ".join(f"{rate:.2f} at c = {c}" for c, rate in rates.items()))

# %% [markdown]
# ## Choice maps
#
# The left arm never pays and the right one pays half the time. Both motives favour the right arm, unless the agent
# shuns information. With arms of 0.5 and 1 the motives conflict: a curious agent gives up the sure reward.

# %%
tw.paper.plot_choice_map(tw.paper.choice_map((0, 0.5), runs=RUNS // 4, seed=1), "arms 0 and 0.5")

# %%
tw.paper.plot_choice_map(tw.paper.choice_map((0.5, 1), runs=RUNS // 4, seed=1), "arms 0.5 and 1")

# %% [markdown]
# ## Decoding a known curiosity
#
# iFEP is `method="particle"`, and `recu-2023` is the model as published. Choices fix only the products βc and βR, so we
# set the decode against βc, our `info_weight`.

# %%
trials = 400 if QUICK else 1500
c = 3 - 9 * np.sin(2 * np.pi * np.arange(trials) / 750)
known = tw.paper.example_agent(c, 1 / (1 + np.exp(-1)), beta=1.5, task=tw.tasks.wandering(trials), seed=1)
decoded = tw.fit("recu-2023", known, method="particle", particles=PARTICLES, seed=1)
plot_decode(decoded, known["info_weight"].to_numpy(), "info_weight")

# %% [markdown]
# ## The rat
#
# 391 free choices from Ito & Doya (2009), downloaded from the paper's repository on first use.

# %%
if QUICK:
    rat = tw.read_trials(tw.paper.example_agent(-1, task=tw.tasks.blocks(trials=200), seed=1))
else:
    rat = tw.datasets.load("rat")
published = tw.fit("recu-2023", rat, method="particle", particles=PARTICLES, seed=1)
print(published, f"log evidence {published.log_evidence:.1f}", sep="\n")
tw.plot_session(published)

# %% [markdown]
# Under the published model, the rat's curiosity is mostly negative. But an animal that merely repeats its choices
# looks just like one that avoids the uncertain arm. `recu` fits stickiness and bias too, learns the size of the drift,
# and uses equations that stay valid when an arm goes unchosen for long.

# %%
ours = tw.fit("recu", rat, method="particle", particles=PARTICLES, seed=1) if QUICK else tw.fit("recu", rat, seed=1)
band = ours.latents()
print(
    ours, f"The band includes zero on {(band['curiosity_lower'] * band['curiosity_upper'] < 0).mean():.0%} of trials."
)
tw.plot_session(ours)

# %% [markdown]
# **Under `recu`, the rat's 95% band for curiosity includes zero throughout.** The estimate leans negative, but these
# 391 choices do not show that the rat shuns information.
#
# ## The null test
#
# The paper's question is `rivals=False`. Agents with no curiosity, and the rat's own stickiness and bias, play the
# rat's task and are decoded as it is.

# %%
for fit in (published, ours):
    test = tw.null_test(fit, runs=RUNS, seed=1, rivals=False)
    print(fit.model.name, test, sep="\n")
test.plot()

# %% [markdown]
# The paper's null agents have no stickiness. To test against such agents, pass their fit:

# %%
plain = tw.fit("recu-2023", rat, fixed={"info_weight": 0, "drift": 0}, seed=1)
print(tw.null_test(published, runs=RUNS, seed=1, null_fit=plain))

# %% [markdown]
# ## What choices can show
#
# The arm that has long gone unchosen is the most informative one. So any other reason to avoid it reads as negative
# curiosity: forgetting its value, habit, or learning more from wins. This Q-learner has no curiosity at all:

# %%
task = tw.tasks.blocks(trials=500, sessions=4)
forgetful = tw.model("q-learning").simulate(task, seed=1, alpha=0.4, forgetting=0.25, beta=4)
fooled = tw.fit("recu-constant", forgetful, "particle", particles=PARTICLES, seed=1)
print(fooled.summary().query("parameter == 'curiosity'"))

# %% [markdown]
# The default null test therefore estimates curiosity beside whole rival learners. Neither the Q-learner's curiosity nor
# the rat's survives it.

# %%
for fit in (fooled, ours):
    print(tw.null_test(fit))

# %% [markdown]
# Choices can show that uncertain arms are sought or shunned more than these rivals explain. They cannot show that the
# motive is information, nor rule out a learner that nobody has tried. And it takes thousands of trials: 4,000 leave a
# standard error of 2 to 3 on `info_weight`, whether they are free or partly forced, in long sessions or short. Only more
# trials or more subjects narrow it much. `docs/models.md` has the measurements.
#
# ## What curiosity follows
#
# The paper finds that curiosity rises when the arms promise much information. We find the same correlation, but the
# decoded path is itself a function of that information. The band shows what agents give whose curiosity wanders with no
# regard to it.

# %%
following = tw.what_curiosity_follows(published, runs=RUNS // 2, seed=1)
print(following)
following.plot()

# %% [markdown]
# ## The rival: drifting Q-learning
#
# The paper holds that likelihood cannot choose between the two, since drifting parameters let either fit anything. That
# is true given a fitted path. The evidence integrates the paths out, and so can.

# %%
rivals = {
    name: tw.fit(name, rat, "particle", particles=PARTICLES, seed=1) for name in ("recu", "q-drift", "q-learning")
}
print(tw.compare(rivals | {"recu-2023": published}, method="evidence")[["elpd"]])
tw.plot_session(rivals["q-drift"])

# %% [markdown]
# ## Where we differ from the paper
#
# For the real rat, with seed 1:
#
# | | The paper | Here | Why |
# |---|---|---|---|
# | Null test, agents with no stickiness | p = 0.004 | p = 0.001 | The same finding. The authors' code doubles the volatility in one arm's expected reward, lets rewards into the weights, and smooths a trial off. |
# | Null test, agents with the rat's stickiness and bias | not run | p = 0.12 under `recu-2023`, 0.09 under `recu` | Sticky agents decode as incurious too. |
# | Null test against forgetting, habit and other learners | not run | curiosity −0.7 (−2.8 to 0.7), two-sided p = 0.3 | These rivals shun the idle arm too. |
# | Curiosity's rate of change against information | positive | r = 0.62, inside a null band of −0.4 to 1.0 | Decoding makes such correlations by itself. |
# | ReCU against drifting Q-learning | cannot be told apart | log evidence −240 for `recu`, −245 for `q-drift`, −261 for `recu-2023` | Paths are integrated out. The fixed drift and narrow priors cost the published model 20 nats. |
# | The smoother | includes the beliefs | leaves them out | Going backwards through them inverts a contraction, which blows up. |
#
# The other p-values are for the left tail. The choice maps agree with the authors'; see `docs/validation.md`.
