"""The worst population ESS a CPU second, warm-up included, against NumPyro. Neither side's compiling is counted."""

import time

import jax
import numpy as np
import numpyro
from arviz_stats.base import array_stats
from common import SHARED, by_subject, numpyro_peer, one_core, show
from numpyro.infer import MCMC, NUTS

import trialwise as tw

numpyro.enable_x64()


def peer_rate(model, iterations):
    def sample(count):
        # The bar makes each iteration a call of its own; as one call, XLA's memory grows with the run.
        mcmc = MCMC(
            NUTS(model, max_tree_depth=10 if count > 2 else 1), num_warmup=count, num_samples=count, progress_bar=True
        )
        began = time.process_time()
        mcmc.run(jax.random.key(1))
        return jax.block_until_ready(mcmc.get_samples()), time.process_time() - began

    compiling = sample(2)[1]
    draws, seconds = sample(iterations)
    population = np.concatenate([draws["mu"], draws["sigma"]], axis=1).T[:, None]
    return array_stats.ess(population, method="bulk").min() / (seconds - compiling)


def our_rate(model, trials):
    tw.fit(model, trials, seed=0, progress=False)
    began = time.process_time()
    fit = tw.fit(model, trials, seed=1, progress=False)
    return fit.summary()["ess_bulk"].min() / (time.process_time() - began)


def run():
    simulated = tw.read_trials(SHARED / "data" / "simulated_q.csv")
    peer, data = numpyro_peer(), by_subject(simulated)
    with one_core():
        ours = our_rate(tw.model("q-learning", fixed={"forgetting": 0, "value0": 0.5}), simulated)
        theirs = peer_rate(lambda: peer(*data), 1000)
    show("Effective draws a CPU second", [{"ours": ours, "NumPyro": theirs, "ratio": ours / theirs}])


if __name__ == "__main__":
    run()
