"""Expressions, their derivatives, the compiled loops and the store."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import push_forward
from trialwise.compiler.loops import differentiation, gradient
from trialwise.compiler.loops.families import Families
from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.machine import native
from trialwise.compiler.machine.precision import DOUBLE
from trialwise.compiler.step import Step
from trialwise.data import Sequences

X = ex.symbol("x")
LAYOUTS = [(precision, width) for precision, costs in gradient.COSTS.items() for width in costs]


def evaluate(expression, x):
    return Forward(Step(outputs={"y": expression}))({"x": x}, 1, len(x))[0]["y"][0]


@pytest.mark.parametrize(
    ("ours", "theirs", "x"),
    [
        (ex.exp, np.exp, np.linspace(-30, 30, 10_001)),
        (ex.log, np.log, np.geomspace(1e-300, 1e300, 10_001)),
        (ex.log, np.log, np.linspace(0.5, 2, 10_000)),
        (ex.sigmoid, special.expit, np.linspace(-30, 30, 1001)),
        (lambda x: x**-1.5 + x**3 + x**0.3, lambda x: x**-1.5 + x**3 + x**0.3, np.linspace(0.1, 9, 101)),
    ],
)
def test_vector_maths_matches_numpy(ours, theirs, x):
    np.testing.assert_allclose(evaluate(ours(X), x), theirs(x), rtol=5e-15)


def test_exp_and_log_at_the_edges():
    x = np.array([-np.inf, -800, -1, 0, 800, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(evaluate(ex.exp(X), x), np.exp(x))
        np.testing.assert_allclose(evaluate(ex.log(X), x), np.log(x))


def test_a_branch_not_taken_leaves_no_nan_in_the_gradient():
    (derivative,) = push_forward([ex.select(ex.less(0, X), ex.log(X), 2 * X)], X)
    np.testing.assert_allclose(evaluate(derivative, np.array([-1.0, 0.0, 4.0])), [2, 2, 0.25])


def test_random_numbers_are_normal_and_independent():
    drawn = evaluate(ex.normal(ex.wrap(12345), X, 0), np.arange(200_000.0))
    assert stats.kstest(drawn, "norm").pvalue > 0.01
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.01


A, B, C, Y, S, U = map(ex.symbol, "abcysu")
TWO_RECURSIONS = Step(
    start={"s": B * C, "u": ex.ZERO},
    following={"s": ex.sigmoid(A * S + Y), "u": 0.5 * U + ex.exp(-S * S) * C / (2 + U * U)},
    outputs={"score": U * B - ex.softplus(S * C)},
)


def two_recursions(a, b, c, y):
    s, u, total = b * c[0], 0.0, 0.0
    for c_t, y_t in zip(c, y, strict=True):
        total += u * b - np.log(1 + np.exp(s * c_t))
        s, u = 1 / (1 + np.exp(-a * s - y_t)), 0.5 * u + np.exp(-s * s) * c_t / (2 + u * u)
    return total


@pytest.mark.parametrize("per_trial", [{"c"}, set()], ids=["adjoints", "tangents"])
@pytest.mark.parametrize(("precision", "width"), LAYOUTS, ids=lambda each: getattr(each, "name", each))
@given(lengths=st.lists(st.integers(1, 40), min_size=1, max_size=20), seed=st.integers(0, 99))
def test_every_layout_gives_the_loop_and_its_complex_step_gradient(per_trial, precision, width, lengths, seed):
    rng, size = np.random.default_rng(seed), sum(lengths)
    sequences = Sequences(rng.permutation(size), np.r_[0, np.cumsum(lengths)])
    (a, b, c, y), (da, db, dc) = rng.normal(size=(4, size)), rng.normal(size=(3, size))
    if not per_trial:
        c, dc = (sequences.by_row(each[sequences.numbers]) for each in (c, dc))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(differentiation, "MOST_TANGENTS", 3)
        patch.setattr(gradient, "COSTS", {precision: {width: 1.0}})
        likelihood = gradient.Gradient(TWO_RECURSIONS).bind(sequences, {"y": y}, ["a", "b", "c"], per_trial, precision)
    totals, derivatives = likelihood(likelihood.pack({"a": a, "b": b, "c": c}))
    tolerance = 1e-11 if precision is DOUBLE else 1e-3
    np.testing.assert_allclose(likelihood.totals(likelihood.pack({"a": a, "b": b, "c": c})), totals, atol=tolerance)
    a, b, c = a + 1e-30j * da, b + 1e-30j * db, c + 1e-30j * dc
    expected = np.array([two_recursions(a[rows[0]], b[rows[0]], c[rows], y[rows]) for rows in sequences])
    np.testing.assert_allclose(
        np.bincount(likelihood.total_rows, totals)[sequences.first_rows], expected.real, atol=tolerance
    )
    along = derivatives @ likelihood.pack({"a": da, "b": db, "c": dc})
    assert along == pytest.approx(expected.imag.sum() * 1e30, abs=10 * tolerance)


@given(sizes=st.lists(st.integers(1, 40), min_size=1, max_size=40), seed=st.integers(0, 99))
def test_families_of_lanes_give_what_each_lane_would_alone(sizes, seed):
    """`s` follows from what a family shares, and `u` also from each member's own `c`."""
    rng, family = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    family, count = np.pad(family, (0, -len(family) % 16), "edge"), -(-len(sizes) // 16) * 16
    (a, b), c, y = rng.normal(size=(2, count)), rng.normal(size=len(family)), rng.normal(size=(5, 1))
    common, own = np.zeros((1, count)), np.zeros((1, len(family)))
    families = Families(TWO_RECURSIONS, own=["c"], inherited=["a", "b"])
    found = families({"a": a, "b": b, "c": c, "y": y}, len(y), family, common, own)["score"]
    s = u = 0.0
    for score, y_t in zip(found, y, strict=True):
        np.testing.assert_allclose(score, u * b[family] - np.log1p(np.exp(s * c)), atol=1e-12)
        s, u = special.expit(a[family] * s + y_t), 0.5 * u + np.exp(-s * s) * c / (2 + u * u)
    np.testing.assert_allclose([common[0, family], own[0]], [s, u], atol=1e-12)


SCRIPT = """
import trialwise as tw
from trialwise.models.play.particles import systematic
import numpy as np
table = tw.model("q-learning").simulate(tw.tasks.blocks(trials=50), subjects=9, seed=1, alpha=.3, forgetting=.1, beta=3)
likelihood = tw.model("recu").likelihood(tw.read_trials(table))
totals, derivatives = likelihood(likelihood.pack(dict.fromkeys(likelihood.slots, 0.5)))
single = likelihood.in_single()
single_totals, single_derivatives = single(single.pack(dict.fromkeys(single.slots, 0.5)))
assert np.allclose([single_totals.sum(), single_derivatives.sum()], [totals.sum(), derivatives.sum()], rtol=1e-4)
systematic(np.arange(4.0), 0.5, picked := np.empty(6, np.int64))
evidence = tw.fit("recu-2023", table[:30], "particle", seed=1, particles=2000, draws=10).log_evidence
print(totals.sum(), derivatives.sum(), picked.sum(), evidence)
"""


def start(cache, **environment):
    environment = os.environ | {"TRIALWISE_CACHE": str(cache)} | environment
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE)


def numbers(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return pytest.approx([float(each) for each in output.split()], rel=1e-11)


def test_a_shared_damaged_or_unwritable_store_and_another_cpu_change_nothing(tmp_path):
    first, second = start(tmp_path), start(tmp_path)
    expected = numbers(first).expected
    assert len(expected) == 4
    assert numbers(second) == expected
    stored = sorted((tmp_path / "compiled").iterdir())
    assert len(stored) >= 3
    for index, path in enumerate(stored):
        content = path.read_bytes()
        path.write_bytes([content[:50], content[:200] + b"damage" + content[206:], b""][index % 3])
    (tmp_path / "file").touch()
    for process in [start(tmp_path), start(tmp_path / "file" / "below", NUMBA_CPU_NAME="generic")]:
        assert numbers(process) == expected


def test_stored_code_is_not_reused_once_an_imported_constant_changes(monkeypatch):
    from trialwise.models.statespace.kernels.markov import densities

    before = native._source.__wrapped__(densities.__name__)
    assert native._source.__wrapped__(densities.__name__) == before
    monkeypatch.setattr(densities, "DATA", densities.DATA + 1)
    assert native._source.__wrapped__(densities.__name__) != before
