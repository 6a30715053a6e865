"""The rewriting that only single precision gets: it must change no value, and it must save work."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import block
from trialwise.compiler.factoring import factored
from trialwise.compiler.loops import streamlining
from trialwise.compiler.loops.gradient import Gradient
from trialwise.compiler.machine.precision import SINGLE
from trialwise.compiler.step import Step
from trialwise.data import Sequences

A, B, X, Y, C, D = SYMBOLS = [ex.symbol(name) for name in "abxycd"]
KNOWN, STEADY = {"c", "d"}, {"a", "b"}
IN_NUMPY = {
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.divide,
    "negate": np.negative,
    "reciprocal": np.reciprocal,
    "less": np.less,
    "and": np.logical_and,
    "not": np.logical_not,
    "select": np.where,
}
JOINS = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda p, q: p / (1 + q * q),
    lambda p, q: p + ex.less(0, C) * q,
    lambda p, q: p - ex.less(0, D) * q,
    lambda p, q: ex.select(ex.less(0, C), 0, p) - ex.less(0, q) * p,
    lambda p, q: ex.select(ex.less(0, D), ex.select(ex.less(0, p), 1, q), 1),
    lambda p, q: A * p - q * A,
    lambda p, q: X + ex.less(0, C) * (p - B * X),
]


def value_of(root, inputs):
    values = {}
    for node in ex.in_order([root]):
        leaf = inputs.get(node.detail, node.detail)
        values[node] = IN_NUMPY[node.op](*(values[each] for each in node.args)) if node.args else leaf
    return values[root]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(JOINS), st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=12))
def test_factoring_changes_no_value(joins):
    nodes = list(SYMBOLS)
    for join, left, right in joins:
        nodes.append(join(nodes[-1 - left % len(nodes) // 2], nodes[right % len(nodes)]))
    inputs = dict(zip("abxycd", np.random.default_rng(0).uniform(-1, 1, (6, 50)), strict=True))
    roots = [nodes[-1], nodes[-3]]
    for before, after in zip(roots, factored(roots, KNOWN, STEADY), strict=True):
        np.testing.assert_allclose(value_of(after, inputs), value_of(before, inputs), rtol=1e-9, atol=1e-11)


def test_a_difference_that_two_sums_share_is_computed_once():
    roots = factored([A * X + C - A * Y, B * Y - X * B], KNOWN, STEADY)
    assert [node.op for node in ex.in_order(roots)].count("multiply") == 2
    assert sum(node.op == "add" and ex.symbols_in([node]) == {"x", "y"} for node in ex.in_order(roots)) == 1


def test_a_floor_stays_a_floor():
    (root,) = factored([(1 - A * X - A * Y) + 1e-300], KNOWN, STEADY)
    assert value_of(root, {"a": 1.0, "x": 0.25, "y": 0.75}) == 1e-300


def in_single(step, lengths, free, **data):
    """Each sequence's total and derivative, by the one parameter `free`, which has a value for each sequence."""
    sequences = Sequences(np.arange(sum(lengths)), np.r_[0, np.cumsum(lengths)])
    likelihood = Gradient(step).bind(sequences, data, ["a"], (), SINGLE)
    results = likelihood(likelihood.pack({"a": np.repeat(free, lengths)}))
    return [np.bincount(likelihood.total_rows, each)[sequences.first_rows] for each in results]


def test_what_the_table_decides_starts_afresh_in_each_sequence(monkeypatch):
    monkeypatch.setattr(streamlining, "STEPS_AT_ONCE", 7)
    rng = np.random.default_rng(1)
    lengths, a = rng.integers(20, 30, 40), rng.normal(size=40)
    c = rng.integers(2, size=lengths.sum()).astype(np.int8)
    step = Step({"x": ex.ONE}, {"x": X + C}, {"score": ex.select(ex.less(X, 5), A * X, -A * A)})
    totals, derivatives = in_single(step, lengths, a, c=c)
    counts = [1 + np.cumsum(each) - each for each in np.split(c.astype(int), np.cumsum(lengths)[:-1])]
    low, high = np.array([(each[each < 5].sum(), (each >= 5).sum()) for each in counts]).T
    np.testing.assert_allclose([totals, derivatives], [a * low - a * a * high, low - 2 * a * high], atol=1e-4)


@pytest.mark.parametrize(
    ("ours", "theirs", "x"),
    [
        (ex.exp, np.exp, [*np.linspace(-8, 8, 200), -np.inf, -200, 200, np.inf, np.nan]),
        (lambda x: 2 * ex.log(x), lambda x: 2 * np.log(x), [*np.geomspace(1e-30, 1e30, 200), -1, 0, np.inf, np.nan]),
        (lambda x: 2 * ex.log(x), lambda x: 2 * np.log(x), np.linspace(0.5, 2, 200)),
        (lambda x: 1 / ex.sqrt(x), lambda x: x**-0.5, np.geomspace(1e-20, 1e20, 200)),
    ],
)
def test_single_precision_maths_matches_numpy(ours, theirs, x):
    x = np.float32(x)
    totals, _ = in_single(Step(outputs={"y": ours(A)}), np.ones(len(x), int), x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(totals, theirs(x), rtol=1.5e-6)


@pytest.mark.parametrize("lead", [0.0, 80.0])
def test_a_long_product_of_bounded_factors_does_not_overflow(lead):
    totals, derivatives = in_single(Step(outputs={"y": -ex.softplus(A)}), [1000] * 16, [lead] * 16)
    np.testing.assert_allclose(totals, -1000 * np.logaddexp(0, lead), rtol=1e-5)
    np.testing.assert_allclose(derivatives, -1000 * special.expit(lead), rtol=1e-5)


def test_a_shortcut_is_taken_only_where_every_lane_allows_it():
    (y,) = block(lambda a: [a * a], A, shortcut=(ex.less(C, 1), lambda a: [3 * a]))
    c = np.zeros((16, 2))
    c[5, 1] = 2
    totals, derivatives = in_single(Step(outputs={"y": y}), [2] * 16, [5.0] * 16, c=c.ravel())
    assert set(totals) == {3 * 5 + 5 * 5} and set(derivatives) == {3 + 2 * 5}
