"""Sparse products in compiled code, against dense ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from trialwise.compiler.machine.native import Arguments, jit, pointer
from trialwise.inference.density import matrices
from trialwise.inference.density.compiled import Density
from trialwise.inference.density.laplace import Laplace
from trialwise.inference.density.start import starting_points
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design


@jit
def products(address, segment, vector, weights, product, transposed):
    matrix = matrices.matrix_at(pointer(address, np.int64), 0)
    for row in range(len(weights)):
        product[row] = matrices.dot(matrix, row, vector)
        matrices.spread(matrix, row, weights[row], transposed)
    for number in range(segment[-1] + 1):
        matrices.add_runs(matrix, number, vector, product)
        matrices.spread_runs(matrix, number, weights, transposed)


@given(rows=st.integers(1, 90), gaps=st.sampled_from([0, 0.03, 0.5, 1]), seed=st.integers(0, 99))
def test_runs_and_loose_entries_make_up_the_matrix(rows, gaps, seed):
    rng, columns = np.random.default_rng(seed), rows + 5
    pattern = np.eye(rows, columns, 5) + np.eye(rows, columns, -3) + (np.arange(columns) < 2)
    pattern += rng.random(pattern.shape) < 0.02
    dense = rng.normal(size=pattern.shape) * (pattern > 0) * (rng.random(pattern.shape) >= gaps)
    segment = np.cumsum(rng.random(rows) < 0.02)
    parts = matrices.parts_of(dense, segment)
    for first, *_, length, _ in parts[matrices.RUNS]:
        assert segment[first] == segment[first + length - 1]
    if not gaps and np.bincount(segment).max() >= matrices.SHORTEST_RUN:
        assert len(parts[matrices.RUNS]) >= 2

    vector, weights = rng.normal(size=columns), rng.normal(size=rows)
    product, transposed, arguments = np.zeros(rows), np.zeros(columns), Arguments(*parts)
    products(arguments.address, segment, vector, weights, product, transposed)
    np.testing.assert_allclose(product, dense @ vector, atol=1e-12)
    np.testing.assert_allclose(transposed, weights @ dense, atol=1e-12)


def test_a_cohorts_density_goes_through_runs():
    task = tw.tasks.blocks(trials=30, sessions=2)
    table = tw.model("q-learning").simulate(task, 40, seed=1, alpha=0.3, forgetting=0.1, beta=3.0)
    trials = tw.read_trials(table.assign(group=np.where(table["subject"] > 20, "a", "b")))
    model = tw.model("q-learning", formulas=["beta ~ group + (1|subject/session)"], correlated=True)
    objective, rng = Objective(Design(model, trials)), np.random.default_rng(0)
    coordinates = Laplace(objective)(starting_points(objective, rng)[0])
    density, prior = Density(objective, coordinates), Density(objective, coordinates, prior_only=True)
    x, direction = 0.5 * rng.normal(size=(2, density.size))
    np.testing.assert_allclose(coordinates.position(objective, density.effects(x)), x, atol=1e-9)
    assert density(x)[0] - prior(x)[0] == pytest.approx(objective.by_slot(density.effects(x))[0].sum())
    difference = (density(x + 1e-6 * direction)[0] - density(x - 1e-6 * direction)[0]) / 2e-6
    assert density(x)[1] @ direction == pytest.approx(difference, rel=1e-6)
