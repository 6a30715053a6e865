"""CPU seconds of each public call, on a small table and on large ones of awkward shapes. Compiling is not counted.

python benchmarks/calls.py [SHAPE...]

NUTS runs one chain of 100 + 100 iterations, and what follows uses its 100 draws.
"""

import io
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from common import RECU, one_core, show

import trialwise as tw
from trialwise.compiler.machine import store
from trialwise.data.writing import write_csv
from trialwise.report.figures import states as state_plots

Q = {"alpha": 0.3, "forgetting": 0.1, "beta": 3.0, "stickiness": 0.3}
HMM = {"initial": 1 / 3, "transition": 0.85 * np.eye(3) + 0.05, "mean": [0, 2, 5], "sd": 1}
LDS = {"initial_mean": 0, "initial_covariance": 1, "transition": 0.9, "transition_sd": 0.5, "emission_sd": 1}
SHORT = {"chains": 1, "tune": 100, "draws": 100, "repairs": 0}
# Model, parameters, task, subjects.
SHAPES = {
    "small": (tw.model("recu"), RECU, tw.tasks.blocks(trials=400), 1),
    "2,000 blocks": (tw.model("q-learning"), Q, tw.tasks.blocks(trials=10, sessions=100), 20),
    "200,000 in one": (tw.model("q-learning"), Q, tw.tasks.blocks(trials=200_000), 1),
    "uneven": (tw.model("recu"), RECU, tw.tasks.blocks(trials=3000, sessions=12), 4),
    "ten arms": (tw.model("q-learning"), Q, tw.tasks.wandering(500, arms=10), 20),
    "1,000 subjects": (tw.model("q-learning"), Q, tw.tasks.blocks(trials=100), 1000),
    "hmm": (tw.model("hmm", states=3, observed="y"), HMM, [500] * 40, 1),
    "lds": (tw.model("lds", observed="y"), LDS, 20_000, 1),
}


def table_of(shape, path):
    model, values, task, subjects = SHAPES[shape]
    table = model.simulate(task, subjects, 1, **values).filter(regex="^(subject|session|trial|choice|reward|p_.*|y)$")
    write_csv(table[table["trial"] <= 3000 / table["session"] ** 2] if shape == "uneven" else table, path)
    return path


def calls(shape, folder):
    """Yields each call's label and a function, and is sent that function's result."""
    model, values, task, subjects = SHAPES[shape]
    agent, path = isinstance(model, tw.Agent), table_of(shape, folder / "trials.csv")
    yield "simulate", lambda: model.simulate(task, subjects, 1, **values)
    trials = yield "read_trials", lambda: tw.read_trials(path)
    yield "log_likelihood", lambda: model.log_likelihood(trials, **values)
    yield "model.latents", lambda: model.latents(trials, **values)
    yield "to_pymc", lambda: model.to_pymc(trials)
    yield "fit, mle", lambda: tw.fit(model, trials, "mle", seed=1)
    if agent:
        yield "fit, 10,000 particles", lambda: tw.fit(model, trials, "particle", seed=1, particles=10_000)
    if subjects == 1:
        yield "fit, smc, 200 draws", lambda: tw.fit(model, trials, "smc", seed=1, draws=200, chains=1)
    fit = yield "fit, nuts", lambda: tw.fit(model, trials, seed=1, **SHORT)
    yield "summary, estimates, contrasts", lambda: (fit.tables.clear(), fit.summary(), fit.estimates(), fit.contrasts())
    yield "fit.latents", lambda: (fit.tables.pop("latents", None), fit.latents())
    if agent:
        yield "fit.latent_draws, 100", lambda: fit.latent_draws(["prediction_error"], draws=100)
        signal = trials.keyed({"signal": np.random.default_rng(1).normal(size=len(trials))})
        yield "regress, one signal", lambda: tw.regress(fit, "signal ~ prediction_error", data=signal)
        newcomer = pd.read_csv(path, nrows=400).query("subject == 1").assign(subject="new")
        if subjects > 1:
            yield "fit.predict, a new subject", lambda: fit.predict(newcomer)
        yield "plot_learning", lambda: tw.plot_learning(fit).savefig(io.BytesIO())
    else:
        yield "forecast", fit.forecast
    if model.name == "hmm":
        yield "viterbi", fit.viterbi
    yield "compare, loo", lambda: tw.compare([fit], "loo")
    yield "compare, waic", lambda: tw.compare([fit], "waic")
    yield "compare, future", lambda: tw.compare([fit], "future", folds=2)
    for method, groups in (("sessions", trials.session), ("subjects", trials.subject)):
        if groups.any():
            yield f"compare, {method}", lambda method=method: tw.compare([fit], method, folds=2)
    yield "predictive_checks", lambda: tw.predictive_checks(fit, seed=1)
    yield "prior_checks", lambda: tw.prior_checks(model, trials, seed=1)
    yield "prior_sensitivity", lambda: tw.prior_sensitivity(fit)
    yield "recover_parameters, 1 run", lambda: tw.recover_parameters(fit, runs=1, **SHORT)
    if agent:
        yield "recover_models, 1 run", lambda: tw.recover_models([model, "biased-coin"], trials, 1, **SHORT)
    if shape == "small":
        yield "calibrate, 10 runs", lambda: tw.calibrate(model, trials, 10, **SHORT)
        yield "paper.choice_map", tw.paper.choice_map
    if model.name == "recu":
        yield "null_test, 20 runs", lambda: tw.null_test(fit, 20, seed=1, rivals=False)
        yield "what_curiosity_follows, 20 runs", lambda: tw.what_curiosity_follows(fit, runs=20, seed=1)
    yield (
        "plot_session, plot_fit",
        lambda: (tw.plot_session if agent else state_plots.plot_fit)(fit).savefig(io.BytesIO()),
    )
    yield "plot_forest", lambda: tw.plot_forest(fit).savefig(io.BytesIO())
    yield "write_report", lambda: tw.write_report([fit], folder / "report.html")
    yield "save", lambda: fit.save(folder / "fit", overwrite=True)
    yield "load_fit", lambda: tw.load_fit(folder / "fit")


def timed(shape):
    times, result = {}, None
    with tempfile.TemporaryDirectory() as folder:
        steps = calls(shape, Path(folder))
        while True:
            try:
                label, function = steps.send(result)
            except StopIteration:
                return times
            for _ in range(2):
                with mock.patch.object(store, "write", wraps=store.write) as compiled:
                    began = time.process_time()
                    result = function()
                    times[label] = time.process_time() - began
                if not compiled.called:
                    break


def run(*shapes):
    warnings.simplefilter("ignore")  # the runs are too short to converge
    with one_core():
        timed("small")  # for the imports
        columns = {shape: timed(shape) for shape in shapes or SHAPES}
    show("CPU seconds", pd.DataFrame(columns).rename_axis("call").reset_index())


if __name__ == "__main__":
    run(*sys.argv[1:])
