"""The log posterior's gradient on the mice through `model.observe`, against that of `tw.fit`, in CPU time."""

import time

import numpy as np
import pymc as pm
from common import SHARED, one_core, show

import trialwise as tw
from trialwise.inference.density.compiled import Density
from trialwise.inference.density.laplace import Coordinates
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design

ROUNDS, CALLS = 15, 20


def by_hand(model, trials):
    """The default hierarchy as a user would write it: each parameter has a centre, an sd and one value a subject."""
    with pm.Model() as built:
        tensors = {}
        for name, each in model.free_parameters(trials).items():
            centre = pm.Normal(name, each.prior.centre, each.prior.scale)
            sd = pm.HalfNormal(f"{name}_sd", each.prior.scale / 2)
            own = pm.Normal(f"{name}_subject", centre, sd, shape=len(trials.subjects))
            tensors[name] = each.link.inverse(own, pm.math)[trials.subject]
        model.observe("choice", trials, **tensors)
    return built


def through_pymc(built):
    """The function that PyMC's own NUTS calls, at the priors' centres."""
    function, start = built.logp_dlogp_function(ravel_inputs=True), built.initial_point()
    function.set_extra_values({})
    point = np.concatenate([start[each.name].ravel() for each in built.value_vars])
    return lambda: function(point)


def through_fit(model, trials):
    objective = Objective(Design(model.for_table(trials), trials))
    density = Density(objective, Coordinates.without_fit(objective))
    point = np.zeros(density.size)
    for block in objective.design.blocks.values():
        point[block.span] = block.prior.centre if block.prior else 0
    return lambda: density(point)


def cpu_times(*functions):
    """The median of each, in milliseconds a call. They take turns, so that a noisy machine treats them alike."""
    times = np.empty((ROUNDS, len(functions)))
    for turn, index in np.ndindex(times.shape):
        began = time.process_time()
        for _ in range(CALLS):
            log_density, gradient = functions[index]()
        times[turn, index] = (time.process_time() - began) / CALLS
        assert np.isfinite(log_density + gradient.sum())
    return 1e3 * np.median(times, axis=0)


def run():
    mice, rows = tw.read_trials(SHARED / "data" / "mice.csv.gz"), []
    with one_core():
        for name in ("q-learning", "recu"):
            model = tw.model(name)
            fitted, observed = cpu_times(through_fit(model, mice), through_pymc(by_hand(model, mice)))
            rows.append({"model": name, "tw.fit, ms": fitted, "observe, ms": observed, "ratio": observed / fitted})
    show(f"One gradient on the mice, {len(mice):,} trials", rows)


if __name__ == "__main__":
    run()
