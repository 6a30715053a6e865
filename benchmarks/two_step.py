"""The two-step model's value and gradient on one core, against JAX scans."""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from common import one_core, show

import trialwise as tw

jax.config.update("jax_enable_x64", True)
POINT = {"alpha": 0.4, "eligibility": 0.6, "beta_mb": 3.0, "beta_mf": 2.0, "beta2": 4.0, "stickiness": 0.5, "bias": 0.1}


def log_likelihood(p, data, unroll, recompute):
    """All subjects side by side, with no indexing, and with the logarithms taken outside the scan."""

    def step(carry, trial):
        first1, first2, q11, q12, q21, q22 = carry
        choice, state, choice2, reward = trial
        planned = 0.4 * (jnp.maximum(q21, q22) - jnp.maximum(q11, q12))
        lead = p["beta_mb"] * planned + p["beta_mf"] * (first2 - first1)
        here1, here2 = jnp.where(state, q21, q11), jnp.where(state, q22, q12)
        reached = jnp.where(choice2, here2, here1)
        error = reward - reached
        first_step = p["alpha"] * (reached - jnp.where(choice, first2, first1) + p["eligibility"] * error)
        learned = reached + p["alpha"] * error
        carry = (
            first1 + ~choice * first_step,
            first2 + choice * first_step,
            jnp.where(~state & ~choice2, learned, q11),
            jnp.where(~state & choice2, learned, q12),
            jnp.where(state & ~choice2, learned, q21),
            jnp.where(state & choice2, learned, q22),
        )
        return carry, (lead, here2 - here1)

    start = (jnp.zeros_like(p["alpha"]),) * 6
    _, (lead, lead2) = jax.lax.scan(jax.checkpoint(step) if recompute else step, start, data, unroll=unroll)
    side, side2 = 2.0 * data[0] - 1, 2.0 * data[2] - 1
    last = jnp.concatenate([jnp.zeros_like(side[:1]), side[:-1]])
    first = jax.nn.log_sigmoid(side * (lead + p["stickiness"] * last + p["bias"]))
    return (first + jax.nn.log_sigmoid(side2 * p["beta2"] * lead2)).sum()


def cpu_times(functions, rounds=20, calls=10):
    """The least CPU time of a call to each. They take turns."""
    best = np.full(len(functions), np.inf)
    for _ in range(rounds):
        for index, function in enumerate(functions):
            began = time.process_time()
            for _ in range(calls):
                function()
            best[index] = min(best[index], (time.process_time() - began) / calls)
    return best


def compared(subjects, length):
    model = tw.model("two-step")
    table = model.simulate(tw.tasks.two_step(trials=length), subjects, seed=1, **POINT)
    likelihood = model.likelihood(tw.read_trials(table))
    values = likelihood.pack(POINT)
    totals, gradient = likelihood(values)
    columns = [*(table[name] == "2" for name in ("choice", "state", "choice2")), table["reward"]]
    data = tuple(jnp.asarray(each.to_numpy().reshape(subjects, length).T) for each in columns)
    point = {name: jnp.full(subjects, value) for name, value in POINT.items()}
    peers = []
    for unroll, recompute in [(1, False), (1, True), (4, False), (4, True)]:
        peer = functools.partial(log_likelihood, data=data, unroll=unroll, recompute=recompute)
        peer = jax.jit(jax.value_and_grad(peer))
        total, by_name = peer(point)
        np.testing.assert_allclose(total, totals.sum(), rtol=1e-9)
        np.testing.assert_allclose(by_name["alpha"].sum(), gradient[likelihood.slots["alpha"].positions].sum(), 1e-7)
        peers.append(lambda peer=peer: jax.block_until_ready(peer(point)))
    ours, *others = cpu_times([lambda: likelihood(values), *peers]) * 1e9 / len(table)
    return {
        "input": f"{subjects} × {length}",
        "ours, ns a trial": ours,
        "peer": min(others),
        "ratio": min(others) / ours,
    }


def run():
    with one_core():
        show("The two-step model against the best of four JAX scans", [compared(197, 125), compared(20, 200)])


if __name__ == "__main__":
    run()
