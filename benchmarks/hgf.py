"""The binary HGF's value and gradient on one core, against pyhgf."""

import pyhgf.model  # before JAX, so that its flag for fast gradients takes effect

# isort: split
import jax
import jax.numpy as jnp
import numpy as np
from common import SHARED, best_times, one_core, show

import trialwise as tw

VALUES = {"omega2": -2.5, "omega3": -6.0, "beta": 2.0}


def peer(inputs, choices):
    """pyhgf's own step with the classic updates, scanned, mapped over subjects and compiled whole."""
    network = (
        pyhgf.model.Network(volatility_updates="standard", mean_field_updates=True)
        .add_nodes(kind="binary-state")
        .add_nodes(value_children=0, mean=0.0, precision=1.0)
        .add_nodes(volatility_children=1, mean=1.0, precision=1.0)
        .create_belief_propagation_fn()
    )

    def subject(values, own_inputs, own_choices):
        attributes = jax.tree.map(jnp.asarray, network.attributes)
        attributes[1]["tonic_volatility"] = values["omega2"]
        attributes[2]["tonic_volatility"] = values["omega3"]
        ones = np.ones(len(own_inputs))
        observations = (own_inputs[:, None],), (ones.astype(int),), ones, None
        _, path = jax.lax.scan(network.scan_fn, attributes, observations)
        return jax.nn.log_sigmoid((2 * own_choices - 1) * values["beta"] * path[1]["expected_mean"]).sum()

    return jax.jit(jax.value_and_grad(lambda values: jax.vmap(subject)(values, inputs, choices).sum()))


def row(name, table):
    trials = tw.read_trials(table)
    likelihood = tw.model("hgf", fixed={"stickiness": 0, "bias": 0}).likelihood(trials)
    values, subjects = likelihood.pack(VALUES), len(trials.subjects)
    theirs = peer(trials.numbers("input").reshape(subjects, -1), trials.choice.reshape(subjects, -1).astype(float))
    point = {name: jnp.full(subjects, value) for name, value in VALUES.items()}
    (total, gradient), (our_totals, our_gradient) = theirs(point), likelihood(values)
    np.testing.assert_allclose(total, our_totals.sum(), rtol=1e-8)
    for parameter, slots in likelihood.slots.items():
        np.testing.assert_allclose(gradient[parameter].sum(), our_gradient[slots.positions].sum(), rtol=1e-6)
    ours, other = best_times(lambda: likelihood(values), lambda: jax.block_until_ready(theirs(point)))
    each = 1e9 / len(trials)
    return {"input": name, "ours, ns a trial": ours * each, "pyhgf": other * each, "ratio": other / ours}


def run():
    jax.config.update("jax_enable_x64", True)
    tables = {"hgf_binary, 1 × 320": SHARED / "data" / "tasks" / "hgf_binary.csv.gz"}
    for subjects in (30, 200):
        tables[f"{subjects} × 320"] = tw.model("hgf").simulate(tw.tasks.volatile(), subjects, seed=1, **VALUES)
    with one_core():
        show("The binary HGF against pyhgf", [row(*each) for each in tables.items()])


if __name__ == "__main__":
    run()
