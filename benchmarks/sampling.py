"""The worst population ESS a CPU second, warm-up included, against NumPyro. Neither side's compiling is counted."""

import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from arviz_stats.base import array_stats
from common import SHARED, by_subject, numpyro_peer, one_core, show
from numpyro.infer import MCMC, NUTS

import trialwise as tw

numpyro.enable_x64()
CENTRES, SCALES = np.array([-1, -1, 1.1, 0, 0]), np.array([1.2, 1.2, 1, 1, 1])
BUCKETS = 4  # of sessions by length, so that little of the peer's work is padding


def mice_model(buckets, subjects):
    """Our default q-learning in the manner of the tuned peer: a scan over trials, sessions side by side."""
    mu = numpyro.sample("mu", dist.Normal(CENTRES, SCALES))[:, None]
    sigma = numpyro.sample("sigma", dist.HalfNormal(SCALES / 2))[:, None]
    theta = numpyro.sample("theta", dist.Normal(mu, sigma).expand([5, subjects]))  # centred, which suits the mice
    for index, (subject, choice, reward, present) in enumerate(buckets):
        alpha, forgetting, beta, stickiness, bias = theta[:, subject]
        rates, sign = (jax.nn.sigmoid(alpha), jax.nn.sigmoid(forgetting)), 2 * choice - 1

        def step(q, trial, rates=rates):
            taken, outcome = trial
            return q + taken * rates[0] * (outcome - q) - (1 - taken) * rates[1] * q, q[1] - q[0]

        chosen = np.stack([1 - choice, choice], axis=1)
        lead = jax.lax.scan(step, jnp.zeros(chosen.shape[1:]), (chosen, reward))[1]
        logit = jnp.exp(beta) * lead + stickiness * np.concatenate([0 * sign[:1], sign[:-1]]) + bias
        numpyro.factor(f"choices {index}", (present * jax.nn.log_sigmoid(sign * logit)).sum())


def bucketed(trials):
    sequences = trials.sequences()
    for members in np.array_split(np.argsort(sequences.lengths), BUCKETS):
        step = np.arange(sequences.lengths[members].max())[:, None]
        rows = sequences.rows[sequences.starts[members] + np.minimum(step, sequences.lengths[members] - 1)]
        yield (
            trials.subject[rows[0]],
            trials.choice[rows].astype(float),
            trials.reward[rows],
            step < sequences.lengths[members],
        )


def peer_rate(model, iterations):
    def sample(count):
        # The bar makes each iteration a call of its own; as one call, XLA's memory grows past 20 GB on the mice.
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


def spare_cores(trials):
    """One chain of `recu` by the clock, on one core and on all."""
    fits = [tw.fit("recu", trials, seed=1, chains=1, tune=60, draws=40, repairs=0, cores=each) for each in (1, None)]
    alone, shared = (each.info["seconds"] for each in fits)
    show("Threads within a chain", [{"one core, s": alone, "all cores, s": shared, "ratio": alone / shared}])


def run(iterations=150):
    """The peer runs one chain, of `iterations` warm-up and as many draws on the mice; we run our defaults."""
    simulated, mice = (tw.read_trials(SHARED / "data" / name) for name in ("simulated_q.csv", "mice.csv.gz"))
    peer, data, buckets = numpyro_peer(), by_subject(simulated), list(bucketed(mice))
    with warnings.catch_warnings(action="ignore"):  # the runs are too short to converge
        tw.fit("recu", simulated, seed=1, chains=1, tune=10, draws=10, repairs=0)
        spare_cores(mice)
    with one_core():
        small = our_rate(tw.model("q-learning", fixed={"forgetting": 0, "value0": 0.5}), simulated)
        large = our_rate("q-learning", mice)
        for name, ours, model, count in [
            ("simulated_q.csv", small, lambda: peer(*data), 1000),
            ("mice", large, lambda: mice_model(buckets, len(mice.subjects)), iterations),
        ]:
            theirs = peer_rate(model, count)
            show(
                "Effective draws a CPU second",
                [{"input": name, "ours": ours, "NumPyro": theirs, "ratio": ours / theirs}],
            )


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
