"""What one trial costs each agent of a bandit, value and gradient together: python benchmarks/agents.py"""

import time

import numpy as np

import trialwise as tw
from trialwise.models.registry import agents_for


class OwnDeltaRule(tw.Agent):
    """rescorla-wagner as a user might write it, with an index."""

    alpha = tw.Rate("learning rate")
    beta = tw.Positive("inverse temperature")

    def start(self, p):
        return tw.State(value=p.each_arm(0.0))

    def preference(self, state, p):
        return p.beta * state.value

    def learn(self, state, p, chosen, reward):
        value = state.value[chosen.argmax()]
        return tw.State(value=value.inc(p.alpha * (reward - value)))


VARIANTS = [
    *(("kalman", {"rule": rule}) for rule in ("ucb", "thompson", "hybrid")),
    ("kalman", {"rule": "hybrid", "link": "probit"}),
    (OwnDeltaRule, {}),
]


def nanoseconds(model, trials):
    """CPU time a trial at the priors' centres, the best of many calls."""
    likelihood = model.likelihood(trials)
    centres = {name: each.link.inverse(each.prior.centre) for name, each in model.free_parameters(trials).items()}
    values = likelihood.pack(dict.fromkeys(model.sampled_paths(trials), 0.0) | centres)
    times = []
    for _ in range(40):
        start = time.thread_time()
        totals, gradient = likelihood(values)
        times.append(time.thread_time() - start)
    assert np.isfinite(totals).all() and np.isfinite(gradient).all()
    return 1e9 * min(times) / len(trials)


def run():
    """256 sessions of 400 simulated trials, with two arms."""
    task = tw.tasks.blocks(trials=400, sessions=16)
    trials = tw.read_trials(tw.model("q-learning").simulate(task, 16, seed=1, alpha=0.3, forgetting=0.2, beta=4))
    print("| agent | free parameters | ns a trial |\n|---|---|---|")
    for name, options in [*((name, {}) for name in agents_for(trials)), *VARIANTS]:
        model = tw.model(name, **options)
        label = " ".join([f"`{model.name}`", *options.values()])
        print(f"| {label} | {len(model.free_parameters(trials))} | {nanoseconds(model, trials):.1f} |", flush=True)


if __name__ == "__main__":
    run()
