"""Ordinary PyTensor code in a step, compiled, against PyTensor's own values and gradients."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trialwise.compiler.derivatives import pull_back
from trialwise.compiler.expression import symbol, wrap
from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.step import Step
from trialwise.compiler.tracing.lowering import trace
from trialwise.errors import InputError

PYTHON = pytensor.compile.mode.Mode(linker="py", optimizer=None)


def square(x, y):
    return pt.outer(x, y) + pt.diag(y)[::-1] + pt.eye(3)


# Functions of two vectors of three, in groups that are compiled together.
CASES = {
    "softmax": lambda x, y: [
        pt.special.softmax(x, axis=-1),
        pt.special.softmax(square(x, y), axis=0),
        pt.special.log_softmax(x, axis=-1),
        pt.logsumexp(x),
        pt.logsumexp(square(x, y), axis=1, keepdims=True),
        pt.logaddexp(x, y),
    ],
    "reductions": lambda x, y: [
        *(x.max(), x.min(), x.mean(), x.var(), x.std(), x.prod(), x.cumsum(), x.cumprod(), pt.linalg.norm(x)),
        *(square(x, y).max(axis=0), square(x, y).sum(axis=1), square(x, y).mean(), pt.diff(x), x[:0].sum()),
    ],
    "order": lambda x, y: [
        *(x.argmax(), x.argmin(), square(x, y).argmax(), square(x, y).argmax(axis=0), pt.sort(x), pt.argsort(x)),
        *(pt.sort(square(x, y), axis=0), pt.argsort(square(x, y), axis=1), y[pt.argsort(x)]),
    ],
    "products": lambda x, y: [
        *(x @ y, pt.dot(square(x, y), x), square(x, y) @ square(y, x).T, pt.einsum("ij,j->i", square(x, y), y)),
        *(pt.linalg.solve(square(x, y), x), pt.linalg.inv(square(x, y)), pt.linalg.det(square(x, y))),
    ],
    "shapes": lambda x, y: [
        *(pt.stack([x, y]), pt.stack([x[0], 1.5]), pt.concatenate([x, y[1:]]), pt.roll(x, 1), x[::-1], pt.tile(x, 2)),
        *(pt.repeat(x, 2), x[[2, 0, 0]], pt.tril(square(x, y)), pt.diag(square(x, y)), pt.zeros_like(x) + y[-1]),
        *(pt.full((2,), x[0]), pt.stack([x, y], axis=1).reshape((2, 3)), x * pt.arange(x.shape[0])),
    ],
    "updates": lambda x, y: [
        *(x[0].set(y[1]), pt.set_subtensor(x[1:], 0), pt.inc_subtensor(x[:2], y[1:]), x[[0, 0, 2]].inc(y)),
        *(square(x, y)[:, 1].inc(x[0]), x[y > 0].set(0), x[y > 0].inc(y[0]), pt.zeros(3)[1].inc(x[0])),
    ],
    "computed indices": lambda x, y: [
        *(y[x.argmax()], y[x.argmax() - 1], y[x.argmax()].set(x[0]), y[x.argmax()].inc(x[0] * y[x.argmin()])),
        *(square(x, y)[x.argmax(), y.argmax()], square(x, y)[:, x.argmax()], square(x, y)[x.argmax()].inc(y)),
        *(pt.eye(3)[x.argmax()], y[(x[0] > 0).astype("int64")], pt.as_tensor([0.5, 2.0, 7.0])[y.argmax()]),
    ],
    "conditions": lambda x, y: [
        *(pt.where(x > y, x, y * y), pt.clip(x, -0.5, 0.7), pt.maximum(x, y), pt.sign(x), abs(x)),
        *((x > 0) & (y > 0), (x > 0) | (y > 0), ~(x > 0), (x > 0) ^ (y > 0), (x > 0) + (y > 0), (x > 0).sum()),
        *((x > 0).any(), (x > 0).all(), pt.any(x), pt.all(x), pytensor.ifelse(x[0] > 0, x, y), pt.isinf(x)),
        pt.switch(x > 0, pt.log(abs(x)), y),
    ],
    "rounding": lambda x, y: [
        *(pt.round(3 * x), pt.round(3 * x, "half_away_from_zero"), pt.floor(x), pt.ceil(x), (3 * x).astype("int64")),
        *(x % y, x // y, (-1.5) ** pt.floor(3 * x).astype("int64"), pytensor.gradient.zero_grad(x) * y),
    ],
    "functions": lambda x, y: [
        *(pt.tanh(x), pt.sigmoid(x), pt.softplus(x), pt.log1p(x * x), pt.expm1(x), pt.erf(x), pt.erfc(x), pt.tan(x)),
        *(pt.erfcx(x), pt.erfcx(30 + x), pt.arctanh(pt.sin(x) / 2), pt.arcsinh(x), pt.log1mexp(-abs(x)), abs(x) ** y),
        *(pt.gammaln(abs(x)), pt.digamma(abs(x)), x**3, 2**x, pt.special.xlogy(abs(x), abs(y)), pt.arctan(x)),
    ],
}


def flat(results):
    return pt.concatenate([pt.as_tensor(each).astype("float64").flatten() for each in results])


def compiled(function, points):
    """For each row of (x, y): the results, and the gradient of their sum weighted by 1, 2, 3, ..."""
    inputs = np.array([symbol(str(index)) for index in range(6)])
    results = trace(lambda v: {"": flat(function(v["x"], v["y"]))}, {"x": inputs[:3], "y": inputs[3:]})[""]
    derivatives = pull_back([(each, wrap(weight)) for weight, each in enumerate(results, 1)], list(inputs))
    step = Step(outputs={str(index): each for index, each in enumerate([*results, *derivatives.values()])})
    outputs, _ = Forward(step)({str(i): points[:, [i]] for i in range(6)}, len(points), 1)
    table = np.hstack(list(outputs.values()))
    return table[:, :-6], table[:, -6:]


@pytest.mark.parametrize("group", CASES)
@pytensor.config.change_flags(mode=PYTHON)  # so that inner graphs are not compiled either
def test_values_and_gradients_equal_pytensors(group):
    both = pt.vector(shape=(6,))
    results = flat(CASES[group](both[:3], both[3:]))
    derivatives = pytensor.grad((results * pt.arange(1, results.size + 1)).sum(), both)
    reference = pytensor.function([both], [results, derivatives], mode=PYTHON)
    points = np.random.default_rng(1).normal(size=(20, 6))
    values, gradients = compiled(CASES[group], points)
    for point, value, gradient in zip(points, values, gradients, strict=True):
        expected, expected_gradient = reference(point)
        np.testing.assert_allclose(value, expected, rtol=1e-9, atol=1e-11)
        np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-7, atol=1e-9)


def test_softmax_and_logsumexp_hold_at_extremes():
    def function(x, y):
        return [pt.special.softmax(x, axis=-1), pt.logsumexp(x), pt.logaddexp(y[0], y[1])]

    values, gradients = compiled(function, np.array([[1000.0, 1000, -np.inf, -2000, -2000, 0]]))
    np.testing.assert_allclose(values[0], [0.5, 0.5, 0, 1000 + np.log(2), -2000 + np.log(2)])
    np.testing.assert_allclose(gradients[0], [1.75, 2.25, 0, 2.5, 2.5, 0])


@given(st.lists(st.integers(-200, 200).filter(bool), min_size=6, max_size=6))
def test_whole_numbers_and_ties_follow_numpy(numbers):
    def function(x, y, maths=pt):
        return [
            x % y,
            x // y,
            (x * y) // y,
            maths.round(x / 2),
            maths.argmax(x % 2),
            maths.argsort(x % 2, kind="stable"),
        ]

    point = np.array(numbers, dtype=float)
    expected = np.hstack(function(point[:3], point[3:], np))
    np.testing.assert_array_equal(compiled(function, point[None])[0][0], expected)


def test_a_long_chain_of_operations_is_no_limit():
    def function(x, y):
        total = x[0]
        for _ in range(1100):
            total = total + 1.0
        return [total]

    assert compiled(function, np.ones((1, 6)))[0] == 1101


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x, y: pt.i0(x), "operation I0 cannot be compiled"),
        (lambda x, y: pt.linalg.cholesky(square(x, y)), "operation Cholesky"),
        (lambda x, y: x[y > 0].sum(), "operation AdvancedSubtensor with a mask"),
        (lambda x, y: x[: y.argmax()].sum(), "operation Subtensor with a mask or slice"),
        (lambda x, y: x + pt.random.normal(), "cannot draw random numbers"),
        (lambda x, y: x * pytensor.shared(2.0, "gain"), "outside variable gain"),
        (lambda x, y: pytensor.scan(lambda a: 2 * a, x, return_updates=False), "operation Scan"),
        (lambda x, y: x[[0, 5]], "out of bounds"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_cannot_be_compiled_is_named(function, named):
    with pytest.raises(InputError, match=named) as error:
        compiled(lambda x, y: [function(x, y)], np.ones((1, 6)))
    assert "\n" not in str(error.value)
