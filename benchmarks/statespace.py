"""Hidden Markov models against hmmlearn and dynamax, and the Kalman recursions against statsmodels.

Times are nanoseconds a step, the best of interleaved calls, on one core and in float64. trialwise is timed through
its public methods, on a table that is already read. Each answer is checked against a peer's before it is timed.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import best_times, one_core

import trialwise as tw

STEPS = 100_000


def nanoseconds(**functions):
    return {name: 1e9 * best / STEPS for name, best in zip(functions, best_times(*functions.values()), strict=True)}


def hmmlearn_tasks(values, p):
    from hmmlearn.hmm import GaussianHMM

    def built():
        model = GaussianHMM(len(p["mean"]), implementation="scaling", init_params="", n_iter=1, covars_prior=0)
        model.startprob_, model.transmat_ = p["initial"], p["transition"]
        model.means_, model.covars_ = p["mean"][:, None], p["sd"][:, None] ** 2
        return model

    model, data = built(), (values.reshape(-1, 1), [values.shape[1]] * len(values))
    return {
        "likelihood": partial(model.score, *data),
        "posteriors": partial(model.predict_proba, *data),
        "Viterbi": partial(model.predict, *data),
        "EM step": lambda: built().fit(*data).means_[:, 0],
    }


def dynamax_tasks(values, p):
    """Its recursions on hand-written densities, which is quicker than its model classes."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

    def over_sequences(recursion, p, values):
        def one(y):
            return recursion(p["initial"], p["transition"], jax.scipy.stats.norm.logpdf(y[:, None], p["mean"], p["sd"]))

        return jax.vmap(one)(values) if len(values) > 1 else jax.tree.map(lambda x: x[None], one(values[0]))

    def likelihood(p, values):
        return over_sequences(hmm_filter, p, values).marginal_loglik.sum()

    def em_step(p, values):
        posterior = over_sequences(hmm_smoother, p, values)
        weights, y = posterior.smoothed_probs, values[..., None]
        moments = [(weights * y**power).sum(axis=(0, 1)) for power in range(3)]
        return moments, posterior.trans_probs.sum(axis=0), weights[:, 0].sum(axis=0)

    tasks = {
        "likelihood": likelihood,
        "posteriors": lambda *given: over_sequences(hmm_smoother, *given).smoothed_probs,
        "Viterbi": partial(over_sequences, hmm_posterior_mode),
        "EM step": em_step,
        "gradient": jax.value_and_grad(likelihood),
    }
    given = jax.device_put((p, values))
    return {name: lambda f=jax.jit(task): jax.block_until_ready(f(*given)) for name, task in tasks.items()}  # noqa: B008


def hmm_rows(states, sequences):
    transition = np.full((states, states), 0.1 / (states - 1))
    np.fill_diagonal(transition, 0.9)
    p = {
        "initial": np.full(states, 1 / states),
        "transition": transition,
        "mean": 2.0 * np.arange(states),
        "sd": np.ones(states),
    }
    model = tw.model("hmm", states=states, emission="gaussian", observed="y")
    trials = tw.read_trials(model.simulate([STEPS // sequences] * sequences, seed=0, **p))
    values = trials.numbers("y").reshape(sequences, -1)
    likelihood = model.likelihood(trials)
    flat = likelihood.pack(model.scalars(trials, **p))
    ours = {
        "likelihood": lambda: model.log_likelihood(trials, **p).sum(),
        "posteriors": lambda: model.smooth(trials, **p),
        "Viterbi": lambda: model.viterbi(trials, **p),
        "EM step": lambda: model.em(trials, steps=1, **p).parameters["mean"],
        "gradient": lambda: likelihood(flat),
    }
    peers = {"hmmlearn": hmmlearn_tasks(values, p), "dynamax": dynamax_tasks(values, p)}
    for task, function in ours.items():
        if task in peers["hmmlearn"]:
            np.testing.assert_allclose(function(), peers["hmmlearn"][task](), rtol=1e-9, atol=1e-9)
        times = nanoseconds(trialwise=function, **{name: own[task] for name, own in peers.items() if task in own})
        yield {"case": f"HMM, {states} states, {sequences} x {STEPS // sequences}", "task": task, **times}


def kalman_rows(states, columns, missing):
    from statsmodels.tsa.statespace.kalman_smoother import (
        SMOOTHER_STATE,
        SMOOTHER_STATE_AUTOCOV,
        SMOOTHER_STATE_COV,
        KalmanSmoother,
    )

    rng, names = np.random.default_rng(0), [f"y{i}" for i in range(columns)]
    p = {
        "initial_mean": np.zeros(states),
        "initial_covariance": np.eye(states),
        "transition": 0.9 * np.linalg.qr(rng.normal(size=(states, states)))[0],
        "transition_covariance": 0.3 * np.eye(states) + 0.1,
        "emission": rng.normal(size=(columns, states)),
        "emission_covariance": np.eye(columns) + 0.2,
    }
    model = tw.model("lds", states=states, observed=names)
    values = np.where(rng.random((STEPS, columns)) < missing, np.nan, model.simulate(STEPS, seed=0, **p)[names])
    trials = tw.read_trials(pd.DataFrame(values, columns=names).assign(trial=range(STEPS)))
    matrices = {"design": p["emission"], "obs_cov": p["emission_covariance"], "transition": p["transition"]}
    peer = KalmanSmoother(columns, states, selection=np.eye(states), state_cov=p["transition_covariance"], **matrices)
    peer.bind(np.ascontiguousarray(values))
    peer.initialize_known(p["initial_mean"], p["initial_covariance"])
    wanted = SMOOTHER_STATE | SMOOTHER_STATE_COV | SMOOTHER_STATE_AUTOCOV
    for task, ours, theirs in (
        ("likelihood", lambda: model.log_likelihood(trials, **p).sum(), peer.loglike),
        ("smoother", lambda: model.smooth(trials, **p).mean, lambda: peer.smooth(wanted).smoothed_state.T),
    ):
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-7, atol=1e-7)
        case = f"Kalman, {states} states, {columns} columns, {missing:.0%} missing"
        yield {"case": case, "task": task, **nanoseconds(trialwise=ours, statsmodels=theirs)}


def run():
    with one_core(), warnings.catch_warnings(action="ignore"):
        rows = [row for states in (4, 16) for sequences in (1, 200) for row in hmm_rows(states, sequences)]
        rows += [
            row for size in ((1, 1), (4, 2), (4, 4)) for missing in (0, 0.1) for row in kalman_rows(*size, missing)
        ]
    table = pd.DataFrame(rows)
    table["ratio"] = table[["hmmlearn", "dynamax", "statsmodels"]].min(axis=1) / table["trialwise"]
    print(table.to_string(index=False, float_format="{:.1f}".format, na_rep=""))
    return table


if __name__ == "__main__":
    run()
