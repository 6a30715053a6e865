"""Value and gradient on one core, against NumPyro and JAX."""

import functools

import jax
import jax_recu
import numpy as np
from common import RECU, SHARED, best_times, by_subject, cohort, numpyro_peer, one_core, show
from numpyro.infer.util import initialize_model

import trialwise as tw
from trialwise.inference.density.compiled import Density
from trialwise.inference.density.laplace import Laplace
from trialwise.inference.density.start import starting_effects
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design

Q = {"alpha": 0.3, "forgetting": 0.0, "beta": 3.0, "stickiness": 0.3}


def row(name, trials, ours, peer):
    each = 1e9 / len(trials)
    return {"input": name, "ours, ns a trial": ours * each, "peer": peer * each, "ratio": peer / ours}


def q_learning(name, trials):
    """The whole log posterior on both sides: four parameters a subject, and their population."""
    model = tw.model("q-learning", fixed={"forgetting": 0, "value0": 0.5})
    objective = Objective(Design(model, trials))
    density = Density(objective, Laplace(objective)(starting_effects(objective, np.random.default_rng(0))))
    x = np.zeros(density.size)
    built = initialize_model(jax.random.key(0), numpyro_peer(), model_args=by_subject(trials))
    peer, point = jax.jit(jax.value_and_grad(built.potential_fn)), built.param_info.z
    return row(name, trials, *best_times(lambda: density(x), lambda: jax.block_until_ready(peer(point))))


def recu(name, trials):
    likelihood = tw.model("recu").likelihood(trials)
    values, (choice, reward) = likelihood.pack(RECU), by_subject(trials)
    point = {name: jax.numpy.full(choice.shape[1], value) for name, value in RECU.items()}
    peers = []
    for unroll, recompute in [(1, False), (1, True), (4, False)]:
        function = functools.partial(
            jax_recu.log_likelihood, choice=choice, reward=reward, unroll=unroll, recompute=recompute
        )
        peer = jax.jit(jax.value_and_grad(function))
        np.testing.assert_allclose(peer(point)[0], likelihood(values)[0].sum(), rtol=1e-8)
        peers.append(lambda peer=peer: jax.block_until_ready(peer(point)))
    ours, *others = best_times(lambda: likelihood(values), *peers)
    return row(name, trials, ours, min(others))


def run():
    with one_core():
        inputs = {
            "simulated_q.csv, 20 × 500": tw.read_trials(SHARED / "data" / "simulated_q.csv"),
            "250 × 800": cohort("q-learning", 250, 800, **Q),
            "1 × 391": cohort("q-learning", 1, 391, **Q),
            "1 × 20,000": cohort("q-learning", 1, 20_000, **Q),
        }
        show("Q-learning against NumPyro", [q_learning(*each) for each in inputs.items()])
        show("ReCU against the best of three JAX scans", [recu(*each) for each in inputs.items()])


if __name__ == "__main__":
    run()
