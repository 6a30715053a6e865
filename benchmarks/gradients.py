"""Value and gradient on one core, against NumPyro and JAX.

We run in the precision that a fit would sample in, and the peer in whichever is faster.
"""

import functools

import jax
import jax_recu
import numpy as np
from common import RECU, SHARED, best_times, by_subject, cohort, numpyro_peer, one_core, show
from numpyro.infer.util import initialize_model

import trialwise as tw
from trialwise.inference.density.compiled import Density
from trialwise.inference.density.laplace import Laplace
from trialwise.inference.density.peaks import find_peaks
from trialwise.inference.objective import Objective
from trialwise.models.responses.choice_rule import COARSE
from trialwise.parameters.design import Design

Q = {"alpha": 0.3, "forgetting": 0.0, "beta": 3.0, "stickiness": 0.3}
PRECISIONS = {"double": np.float64, "single": np.float32}
SCANS = [{}, {"recompute": True}, {"unroll": 4}]


def row(name, trials, precision, ours, peers):
    """`peers` has some functions for each precision."""
    each = 1e9 / len(trials)
    ours, *others = best_times(ours, *peers["double"], *peers["single"])
    double, single = map(min, np.split(np.array(others), 2))
    return {
        "input": name,
        "our precision": precision,
        "ours, ns a trial": ours * each,
        "peer, double": double * each,
        "peer, single": single * each,
        "ratio": min(double, single) / ours,
    }


def as_sampled(model, trials):
    """The objective that a fit would sample, and its coordinates."""
    objective = Objective(Design(model, trials))
    peak = find_peaks(Laplace(objective), np.random.default_rng(0))[0]
    return objective.for_sampling(peak.draws[:16]), peak.coordinates


def compiled(function, point):
    """A call for the value and gradient at the point, in JAX's present precision."""
    executable = jax.jit(jax.value_and_grad(function)).lower(point).compile()
    return lambda: jax.block_until_ready(executable(point))


def q_learning(name, trials):
    """The whole log posterior on both sides: four parameters a subject, and their population."""
    objective, coordinates = as_sampled(tw.model("q-learning", fixed={"forgetting": 0, "value0": 0.5}), trials)
    density = Density(objective, coordinates)
    model, peers = numpyro_peer(), {}
    for precision in PRECISIONS:
        with jax.enable_x64(precision == "double"):
            data = tuple(map(jax.numpy.asarray, by_subject(trials)))
            built = initialize_model(jax.random.key(0), model, model_args=data)
            peers[precision] = [compiled(built.potential_fn, built.param_info.z)]
            assert peers[precision][0]()[0].dtype == PRECISIONS[precision]
    return row(name, trials, objective.precision, functools.partial(density, np.zeros(density.size)), peers)


def recu(name, trials):
    likelihood = as_sampled(tw.model("recu"), trials)[0].likelihood
    ours = functools.partial(likelihood, likelihood.pack(RECU))
    peers, unsafe = {}, []
    for precision, dtype in PRECISIONS.items():
        with jax.enable_x64(precision == "double"):
            choice, reward = (each.astype(dtype) for each in by_subject(trials))
            point = {name: jax.numpy.full(choice.shape[1], value, dtype) for name, value in RECU.items()}
            function = functools.partial(jax_recu.log_likelihood, choice=choice, reward=reward)
            peers[precision] = [compiled(functools.partial(function, **scan), point) for scan in SCANS]
            if precision == "single":
                unsafe = [compiled(functools.partial(function, rule=COARSE, **scan), point) for scan in SCANS]
            for peer in peers[precision]:
                assert peer()[0].dtype == dtype
                np.testing.assert_allclose(peer()[0], ours()[0].sum(), rtol=1e-5)
    # We take six nodes only on trials where they are enough. The peer's sixteen serve any parameters, as ours do.
    on_few_nodes = min(best_times(*unsafe)) * 1e9 / len(trials)
    return row(name, trials, likelihood.precision, ours, peers) | {"peer, always six nodes": on_few_nodes}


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
