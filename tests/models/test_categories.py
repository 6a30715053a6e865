import numpy as np

from trialwise.models.categories import category_at, draw_categories

WEIGHTS = np.array([0.0, 3.0, 0.0, 1.0, 4.0, 0.0])


def test_categories_come_in_proportion_to_their_weights_compiled_or_not():
    drawn = draw_categories(np.tile(WEIGHTS, (20_000, 1)), np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(drawn, minlength=6) / len(drawn), WEIGHTS / 8, rtol=0.06)
    points = 8 * np.random.default_rng(0).random(len(drawn))
    assert [category_at(WEIGHTS, point) for point in points] == drawn.tolist()


def test_a_point_on_either_end_gives_a_category_with_weight():
    assert [category_at(WEIGHTS, point) for point in (0.0, 8.0)] == [1, 4]
