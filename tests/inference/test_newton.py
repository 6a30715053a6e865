"""The optimiser that all units share, and the compiled link that it climbs through."""

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from trialwise.inference.objective import naturals
from trialwise.inference.optimise.newton import climb
from trialwise.parameters.priors import Link

SHIFTS = np.random.default_rng(0).normal(size=(6, 2))


def valleys(x):
    """Rosenbrock's, with each unit's maximum at its own shift plus one."""
    return -rosen((x - SHIFTS).T), -np.array([rosen_der(each) for each in x - SHIFTS])


@pytest.mark.parametrize("guess", [None, np.tile(np.eye(2), (6, 1, 1))], ids=["measured", "BFGS"])
def test_each_unit_reaches_its_own_maximum(guess):
    maxima = climb(valleys, np.zeros((6, 2)), np.array([1.0, 3.0]), guess=guess)
    assert maxima.settled.all()
    np.testing.assert_allclose(maxima.points, SHIFTS + 1, atol=2e-3)


def test_a_unit_held_at_a_bound_settles_at_the_best_point_there():
    maxima = climb(valleys, SHIFTS, np.ones(2), bounds=(-np.inf, np.array([1.0, np.inf])))
    first = np.minimum(SHIFTS[:, 0] + 1, 1)
    assert 0 < (first == 1).sum() < 6
    assert maxima.settled.all()
    np.testing.assert_allclose(maxima.points.T, [first, SHIFTS[:, 1] + (first - SHIFTS[:, 0]) ** 2], atol=2e-3)


@pytest.mark.parametrize("link", [Link(), Link(2.0), Link(upper=-1.0), Link(-3.0, 0.5)])
def test_the_compiled_inverse_link_is_the_links_own(link):
    x = np.linspace(-8, 8, 33)
    values, derivatives = naturals(x, np.full(33, link.lower), np.full(33, link.upper))
    np.testing.assert_allclose(values, link.inverse(x), rtol=1e-12)
    np.testing.assert_allclose(derivatives, (link.inverse(x + 1e-5) - link.inverse(x - 1e-5)) / 2e-5, rtol=1e-5)
