"""A model's likelihood inside the user's own PyMC model."""

import numpy as np
import pandas as pd
import plain_agents
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import trialwise as tw
from trialwise.models.pymc.rows import ByRow

QUICKLY = {"mode": "FAST_COMPILE"}


@pytest.fixture(scope="module")
def table():
    table = plain_agents.random_table(0, (9, 12, 10, 11, 8, 10), untidy=True)
    return table.assign(subject=table["session"] // 2)


def densities(built, point):
    """Of the observed variable: summed, which is the compiled gradient's loop, and by terms, which is another."""
    summed = built.compile_logp(built.observed_RVs, **QUICKLY)(point)
    return summed, built.compile_logp(built.observed_RVs, sum=False, **QUICKLY)(point)[0]


TENSORS = {
    "by subject": (lambda x, t: x[t.subject], False),
    "by session, through a link": (lambda x, t: pt.sigmoid(x[t.subject] + 2 * x[t.session]), False),
    "a column of a matrix": (lambda x, t: x.reshape((-1, 2))[t.subject][:, 1], False),
    "two indices": (lambda x, t: x.reshape((-1, 6))[t.subject, t.session], False),
    "a design matrix": (lambda x, t: np.eye(3)[t.subject] @ x[:3], False),
    "a class of subjects": (lambda x, t: x[(x[:3] > 0.5).astype(int)[t.subject]], False),
    "stacked": (lambda x, t: pt.stack([x[t.subject], x[t.session]], axis=1)[:, 1], False),
    "by trial": (lambda x, t: x, True),
    "by subject but for one row": (lambda x, t: x[t.subject + (np.arange(len(t)) == 5)], True),
    "with a covariate": (lambda x, t: x[t.subject] * np.linspace(0.1, 1, len(t)), True),
    "accumulated": (lambda x, t: pt.cumsum(x[t.subject]), True),
    "reversed": (lambda x, t: x[t.subject][::-1], True),
    "rolled": (lambda x, t: pt.roll(x[t.subject], 1), True),
    "transposed": (lambda x, t: (x[t.subject][:, None] * x[None]).T[:, 0], True),
    "masked": (lambda x, t: x[np.ones(len(t), bool)], True),
    "an index that can be reset": (lambda x, t: x[pytensor.shared(t.subject)], True),
}


@pytest.mark.parametrize("kind", TENSORS)
def test_a_tensor_is_read_once_a_sequence_only_where_that_is_sure(table, kind):
    trials = tw.read_trials(table)
    make, varies = TENSORS[kind]
    x = pytensor.shared(np.random.default_rng(0).random(len(trials)))
    by_row = ByRow(make(x, trials), ())
    assert by_row.varies(trials.sequences()) == varies
    whole = by_row.tensor.eval(**QUICKLY)
    for rows in (np.array([40, 3, 3, 17]), np.array([22])):
        np.testing.assert_allclose(by_row.at(rows).eval(**QUICKLY), whole[rows])


def test_observe_is_the_plain_loop_with_its_gradient(table):
    trials, ramp = tw.read_trials(table), np.linspace(0, 1, len(table))
    with pm.Model() as built:
        alpha, slope = pm.Flat("alpha", shape=3), pm.Flat("slope")
        tw.model("q-learning").observe(
            "y", trials, alpha=alpha[trials.subject], beta=2 + slope * ramp, forgetting=0.1, bias=0.3
        )

    def plain(x):
        return plain_agents.q_learning(table, x[:3][table["subject"]], 0.1, 2 + x[3] * ramp, bias=0.3)

    x = np.array([0.2, 0.5, 0.7, 1.5])
    point = {"alpha": x[:3], "slope": x[3]}
    summed, terms = densities(built, point)
    assert summed == pytest.approx(plain(x).sum())
    np.testing.assert_allclose(terms, plain(x)[table["choice"].notna() & ~table["forced"]])
    differences = [(plain(x + step).sum() - plain(x - step).sum()) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(built.compile_dlogp(**QUICKLY)(point), differences, atol=1e-6)
    assert built["y"].owner.op.bridge.per_trial == {"beta"}
    summed, terms = densities(built, point | {"alpha": np.array([0.2, 1.1, 0.7])})
    assert summed == terms.max() == -np.inf


def test_numbers_alone_are_observed_too(table):
    with pm.Model() as built:
        tw.model("q-learning").observe("y", table, alpha=0.3, beta=2.0, forgetting=0.1)
    summed, terms = densities(built, {})
    assert summed == pytest.approx(terms.sum()) == plain_agents.q_learning(table, 0.3, 0.1, 2.0).sum()


class Timed(tw.Response):
    """A softmax choice, and an exponential time."""

    rt = tw.Number("reaction time", lower=0)
    pace = tw.Positive("responses a second")

    def probabilities(self, logits, p):
        return pt.special.softmax(logits)

    def log_density(self, logits, p, chosen):
        return (chosen * pt.special.log_softmax(logits)).sum() + pt.log(p.pace) - p.pace * p.rt

    def sample(self, logits, p, noise):
        return tw.State(choice=noise.category(self.probabilities(logits, p)), rt=-pt.log(noise.uniform()) / p.pace)


def test_a_response_of_ones_own_is_observed(table):
    timed = table.assign(rt=np.linspace(0.2, 2, len(table)))
    trials, pace = tw.read_trials(timed), np.array([1.0, 2.0, 50.0])
    with pm.Model() as built:
        model = tw.model("q-learning", response=Timed)
        model.observe("y", trials, alpha=0.3, beta=2.0, forgetting=0.1, pace=pm.Flat("pace", shape=3)[trials.subject])
    expected = plain_agents.q_learning(table, 0.3, 0.1, 2.0) + stats.expon.logpdf(
        timed["rt"], scale=1 / pace[table["subject"]]
    )
    summed, terms = densities(built, {"pace": pace})
    np.testing.assert_allclose(terms, expected[table["choice"].notna() & ~table["forced"]])
    assert summed == pytest.approx(terms.sum())
    times = pm.draw(pm.do(built, {"pace": pace})["y"], 20, random_seed=1, **QUICKLY)[..., 1]
    assert (times * pace[trials.subject[built.coords["y_row"],]]).mean() == pytest.approx(1, abs=0.1)


STICKY = np.array([[0.9, 0.1], [0.3, 0.7]])
FULL = np.array([[1.0, 0.4, -0.3], [0.4, 2.0, 0.5], [-0.3, 0.5, 1.5]])
SUBJECT = np.repeat([0, 1], 7)
CHAIN = {"initial": np.array([0.4, 0.6]), "transition": np.stack([STICKY, STICKY[::-1]])[SUBJECT]}


@pytest.mark.parametrize(
    ("name", "options", "arrays"),
    [
        ("hmm", {"observed": "a"}, CHAIN | {"mean": np.linspace(-1, 1, 28).reshape(14, 2), "sd": np.array([1, 2.0])}),
        ("hmm", {"observed": "a,b,c"}, CHAIN | {"mean": FULL[:2], "covariance": np.stack([FULL, FULL @ FULL])}),
        ("hmm", {"observed": "k", "emission": "logistic", "covariates": ["b"]}, CHAIN | {"weights": STICKY}),
        ("markov", {"observed": "k"}, CHAIN),
        (
            "lds",
            {"observed": "a,b,c", "states": 2},
            {"initial_mean": STICKY[0], "initial_sd": STICKY[1], "transition": np.array(0.8), "emission": FULL[:, :2]}
            | {"transition_covariance": FULL[:2, :2], "emission_covariance": FULL, "emission_offset": FULL[0]},
        ),
    ],
)
def test_state_space_arrays_may_be_tensors(name, options, arrays):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(2, 1, (14, 3)), columns=list("abc"))
    trials = tw.read_trials(table.assign(subject=SUBJECT, k=rng.integers(2, size=14)))
    model = tw.model(name, **options)
    expected = model.log_likelihood(trials, **arrays)
    for wrap in (lambda key, each: pm.Flat(key, shape=each.shape), lambda key, each: each):
        with pm.Model() as built:
            model.observe("y", trials, **{key: wrap(key, each) for key, each in arrays.items()})
        summed, terms = densities(built, {each.name: arrays[each.name] for each in built.free_RVs})
        assert summed == pytest.approx(expected.sum())
        np.testing.assert_allclose(terms, expected[built.coords["y_row"],])


def test_probabilities_that_do_not_sum_to_one_are_impossible():
    with pm.Model() as built:
        transition = pm.Flat("transition", shape=(2, 2))
        table = pd.DataFrame({"k": [0, 1, 1, 0, 1]})
        tw.model("markov", observed="k").observe("y", table, transition=transition, initial=[0.5, 0.5])
    assert densities(built, {"transition": STICKY})[0] == pytest.approx(np.log(0.5 * 0.1 * 0.7 * 0.3 * 0.1))
    assert densities(built, {"transition": 2 * STICKY})[0] == -np.inf


def test_a_sampled_walk_has_one_density(table):
    model = tw.model("q-learning", drifting=["alpha"], fixed={"forgetting": 0.1, "stickiness": 0, "bias": 0})
    exported, rng = model.to_pymc(table), np.random.default_rng(0)
    point = {name: each + rng.normal(size=each.shape) for name, each in exported.initial_point().items()}
    summed, terms = densities(exported, point)
    assert summed == pytest.approx(terms.sum())

    whole = plain_agents.random_table(1, (30,))
    with pm.Model() as built:
        model.observe("y", whole, alpha=0.5, beta=3.0, drift_alpha=0.4)
    steps = rng.normal(size=30)
    summed, terms = densities(built, {"y_alpha:steps": steps})
    alpha = 1 / (1 + np.exp(-0.4 * np.r_[0, steps[:-1].cumsum()]))
    assert summed == pytest.approx(terms.sum()) == plain_agents.q_learning(whole, alpha, 0.1, 3.0).sum()


def test_another_observed_value_is_refused(table):
    built = tw.model("q-learning").to_pymc(table[table["subject"] == 0])
    choices = built.rvs_to_values[built["choice"]].data
    with pytest.raises(tw.InputError, match="not that table's"):
        pm.observe(built, {"choice": 1 - choices}).logp()
    value = pt.lvector()
    density = pm.logp(built["choice"], value).sum()
    assert np.isfinite(density.eval({value: choices}, **QUICKLY))
    with pytest.raises(tw.InputError, match="not that table's"):
        density.eval({value: 1 - choices}, **QUICKLY)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: {"alpha": pm.Beta("alpha", 2, 2, shape=3)}, r"alpha\[trials.subject\]"),
        (lambda: {"alpah": 0.3}, "Did you mean 'alpha'"),
        (lambda: {"alpha": 1.3}, "within"),
        (dict, "needs a value for alpha"),
    ],
)
def test_bad_parameters_are_named(table, given, message):
    with pm.Model(), pytest.raises(tw.InputError, match=message):
        tw.model("q-learning").observe("y", table, beta=3.0, forgetting=0.0, **given())


def test_what_log_likelihood_lets_a_caller_leave_out_may_be_left_out(table):
    model, timed = tw.model("rescorla-wagner", response="ddm"), table.assign(rt=np.linspace(0.4, 1.5, len(table)))
    model = model.with_settings(free=["start_point"])
    given = {"beta": 2.0, "boundary": 1.5, "non_decision": 0.2}
    with pm.Model() as built:
        model.observe("y", timed, alpha=pm.Beta("alpha", 2, 2), **given)
    summed, _ = densities(built, {"alpha_logodds__": 0.0})
    assert summed == pytest.approx(model.log_likelihood(timed, alpha=0.5, start_point=0.5, **given).sum())
