"""Single precision for sampling: where it is taken, where it is refused, and that it is the same function."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest

import trialwise as tw
from trialwise.compiler.loops import gradient
from trialwise.inference.density.laplace import Laplace
from trialwise.inference.density.peaks import find_peaks
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design

Q = {"alpha": 0.3, "forgetting": 0.1, "beta": 3.0}


class Offset(tw.Agent):
    """A delta rule whose values have `offset` added, which the choice then cancels."""

    offset = 0.0
    alpha = tw.Rate("learning rate")
    beta = tw.Positive("inverse temperature")

    def start(self, p):
        return tw.State(value=p.each_arm(self.offset))

    def preference(self, state, p):
        return p.beta * state.value

    def learn(self, state, p, chosen, reward):
        return tw.State(value=state.value + chosen * p.alpha * (reward + self.offset - state.value))


class LargeOffset(Offset):
    offset = 1e5


class Overflowing(Offset):
    """Its odds pass the largest single-precision number on the way to an ordinary logit."""

    def preference(self, state, p):
        return pt.log(1 + pt.exp(p.beta * state.value + 100))


def bandit(subjects, trials, **values):
    table = tw.model("q-learning").simulate(tw.tasks.blocks(trials=trials), subjects, seed=1, **Q | values)
    return table[["subject", "choice", "reward"]]


def choose(model, table):
    """The objective, what it gives for sampling, and draws that the choice has not seen."""
    trials = tw.read_trials(table)
    objective = Objective(Design(model.for_table(trials), trials))
    draws = find_peaks(Laplace(objective), np.random.default_rng(0))[0].draws
    return objective, objective.for_sampling(draws[:16]), draws[16:36]


def simulated(model, task, subjects, **values):
    return model, model.simulate(task, subjects, seed=1, **values)


def diffusion():
    return simulated(tw.model("ddm"), tw.tasks.blocks(trials=600), 10, drift_rate=0.8, boundary=1.5, non_decision=0.3)


def hgf():
    return simulated(tw.model("hgf"), tw.tasks.volatile(), 20, omega2=-3.0, omega3=-5.0, beta=2.0)


def wandering_curiosity():
    """Its walk is narrow enough for the few nodes on some trials, and too wide on others."""
    values = {"alpha": 0.3, "volatility": 0.4, "beta": 4.0, "info_weight": 1.0, "drift": 0.5}
    return simulated(tw.model("recu"), tw.tasks.blocks(trials=400), 32, **values)


SAFE = {
    "a wide walk": wandering_curiosity,
    "q-learning": lambda: (tw.model("q-learning"), bandit(20, 300)),
    "recu": lambda: (tw.model("recu"), bandit(20, 300)),
    "a long sequence": lambda: (tw.model("q-learning"), bandit(1, 100_000)),
    "a rate near 1": lambda: (tw.model("q-learning", fixed={"alpha": 1 - 1e-9}), bandit(20, 300, alpha=1.0)),
    "own code": lambda: (tw.model(Offset), bandit(20, 300)),
    "diffusion": diffusion,
    "hgf": hgf,
}


@pytest.mark.parametrize("case", SAFE)
def test_single_precision_is_taken_where_it_gives_the_same_posterior(case):
    objective, single, draws = choose(*SAFE[case]())
    assert (objective.precision, single.precision) == ("double", "single")
    assert objective.likelihood.function != single.likelihood.function
    errors = []
    for effects in draws:
        (totals, by_slot), (exact_totals, exact_by_slot) = single.by_slot(effects), objective.by_slot(effects)
        errors.append(totals.sum() - exact_totals.sum())
        exact = objective.by_effect(exact_by_slot)
        np.testing.assert_allclose(single.by_effect(by_slot), exact, atol=1e-3 * np.abs(exact).max())
    assert np.std(errors) < 0.02
    assert np.abs(errors).max() < 0.05


def slow_learner():
    """Steps of a millionth, which a large beta shows, on values near a half."""
    priors = {"alpha": "LogitNormal(-14, 0.5)", "beta": "LogNormal(11, 0.5)"}
    model = tw.model("q-learning", priors=priors, fixed={"forgetting": 0, "value0": 0.5})
    return model, bandit(1, 20_000, alpha=1e-6, beta=6e4, forgetting=0.0, value0=0.5)


def far_from_zero():
    """Reports that vary by about 1 around ten million."""
    model = tw.model("rescorla-wagner", response="normal")
    rng = np.random.default_rng(0)
    outcome = 1e7 + rng.normal(size=6000)
    report = pd.Series(outcome).ewm(alpha=0.3).mean().shift().bfill() + rng.normal(size=6000)
    return model, pd.DataFrame({"reward": outcome, "report": report})


UNSAFE = {
    "cancellation": lambda: (tw.model(LargeOffset), bandit(20, 300)),
    "overflow": lambda: (tw.model(Overflowing), bandit(20, 300)),
    "a rate near 0": slow_learner,
    "other units": far_from_zero,
}


@pytest.mark.parametrize("case", UNSAFE)
def test_single_precision_is_refused_where_it_would_distort_the_posterior(case):
    objective, chosen, draws = choose(*UNSAFE[case]())
    assert chosen is objective
    assert np.isfinite([objective.by_slot(effects)[0].sum() for effects in draws]).all()


def test_a_small_table_or_a_state_space_model_compiles_nothing_more(monkeypatch):
    monkeypatch.setattr(gradient, "SINGLE", None)
    for model, table in [(tw.model("q-learning"), bandit(2, 300)), (tw.model("markov"), bandit(20, 300))]:
        objective, chosen, _ = choose(model, table)
        assert chosen is objective


def test_single_precision_leaves_the_thread_its_subnormal_numbers():
    likelihood = tw.model("q-learning").likelihood(tw.read_trials(bandit(2, 30))).in_single()
    likelihood(likelihood.pack(dict.fromkeys(likelihood.slots, 0.5)))
    assert (np.array([1e-308]) / 1000).view(np.int64)[0] > 0
