"""CPU seconds of each public call, on a small table and on large ones of awkward shapes. Compiling is not counted.

NUTS runs one chain of 100 + 100 iterations, and what follows uses its 100 draws.
"""

import io
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from common import RECU, show

import trialwise as tw
from trialwise.data.writing import write_csv

Q = {"alpha": 0.3, "forgetting": 0.1, "beta": 3.0, "stickiness": 0.3}
# Model, parameters, task, subjects.
SHAPES = {
    "small": ("recu", RECU, tw.tasks.blocks(trials=400), 1),
    "2,000 blocks": ("q-learning", Q, tw.tasks.blocks(trials=10, sessions=100), 20),
    "200,000 in one": ("q-learning", Q, tw.tasks.blocks(trials=200_000), 1),
    "uneven": ("recu", RECU, tw.tasks.blocks(trials=3000, sessions=12), 4),
    "ten arms": ("q-learning", Q, tw.tasks.wandering(500, arms=10), 20),
    "1,000 subjects": ("q-learning", Q, tw.tasks.blocks(trials=100), 1000),
}


def calls(name, values, task, subjects, folder, uneven):
    """Yields each call's label and a function, and is sent that function's result."""
    model = tw.model(name)
    table = yield "simulate", lambda: model.simulate(task, subjects, 1, **values)
    table = table.filter(regex="^(subject|session|trial|choice|reward|p_.*)$")
    write_csv(table[table["trial"] <= 3000 / table["session"] ** 2] if uneven else table, folder / "trials.csv")
    trials = yield "read_trials", lambda: tw.read_trials(folder / "trials.csv")
    yield "log_likelihood", lambda: model.log_likelihood(trials, **values)
    yield "model.latents", lambda: model.latents(trials, **values)
    yield "to_pymc", lambda: model.to_pymc(trials)
    yield "fit, mle", lambda: tw.fit(model, trials, "mle", seed=1)
    yield "fit, 2,000 particles", lambda: tw.fit(model, trials, "particle", seed=1, particles=2000)
    fit = yield "fit, nuts", lambda: tw.fit(model, trials, seed=1, chains=1, tune=100, draws=100, repairs=0)
    yield "summary", fit.summary
    yield "estimates", fit.estimates
    yield "fit.latents", fit.latents
    yield "loo", lambda: tw.pointwise_scores(fit, "loo")
    yield "waic", lambda: tw.pointwise_scores(fit, "waic")
    yield "predictive_checks", lambda: tw.predictive_checks(fit, seed=1)
    yield "prior_checks", lambda: tw.prior_checks(model, trials, seed=1)
    yield "prior_sensitivity", lambda: tw.prior_sensitivity(fit)
    yield "plot_session", lambda: tw.plot_session(fit).savefig(io.BytesIO())
    yield "plot_forest", lambda: tw.plot_forest(fit).savefig(io.BytesIO())
    yield "write_report", lambda: tw.write_report({name: fit}, folder / "report.html")
    yield "save", lambda: fit.save(folder / "fit", overwrite=True)
    yield "load_fit", lambda: tw.load_fit(folder / "fit")


def timed(name, values, task, subjects, uneven=False):
    times, result = {}, None
    with tempfile.TemporaryDirectory() as folder:
        steps = calls(name, values, task, subjects, Path(folder), uneven)
        while True:
            try:
                label, function = steps.send(result)
            except StopIteration:
                return times
            began = time.process_time()
            result = function()
            times[label] = time.process_time() - began


def run(*shapes):
    warnings.simplefilter("ignore")  # the runs are too short to converge
    for name, values, arms in [("recu", RECU, 2), ("q-learning", Q, 10)]:
        timed(name, values, tw.tasks.wandering(30, arms=arms), 8)
    columns = {shape: timed(*SHAPES[shape], uneven=shape == "uneven") for shape in shapes or SHAPES}
    labels = next(iter(columns.values()))
    show(
        "CPU seconds",
        [{"call": each} | {shape: np.round(times[each], 3) for shape, times in columns.items()} for each in labels],
    )


if __name__ == "__main__":
    run(*sys.argv[1:])
