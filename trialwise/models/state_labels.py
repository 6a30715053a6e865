"""One labelling of interchangeable states for all draws of a posterior."""

from collections.abc import Callable

import numpy as np

MOST_ROUNDS = 20
# From cost[new label, old label], the allowed order of the old labels with the least total.
Assignment = Callable[[np.ndarray], np.ndarray]


def any_order(cost: np.ndarray) -> np.ndarray:
    """The assignment for states that are all interchangeable."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(cost)[1]


def rising(key: np.ndarray, assign: Assignment) -> np.ndarray:
    """The allowed order that comes nearest to sorting the states by their key."""
    ranks = np.argsort(np.argsort(key, kind="stable"))
    return assign(-np.outer(np.arange(len(key)), ranks))


def common_orders(profiles: np.ndarray, keys: np.ndarray, assign: Assignment = any_order) -> np.ndarray:
    """(draws, states): the old label of each new one.

    `profiles`, (draws, states, features), tell the states apart. Each draw's are matched to the draws' common centre
    until that settles. The centre's states are then numbered by rising `keys`, (draws, states).
    """
    draws = np.arange(len(profiles))[:, None]
    orders = np.array([rising(key, assign) for key in keys])
    centre = profiles[-1, orders[-1]]
    variance = profiles.var(axis=(0, 1))
    for _ in range(MOST_ROUNDS):
        costs = ((centre[:, None] - profiles[:, None]) ** 2 / (variance + 1e-300)).sum(axis=-1)
        previous = orders
        orders = np.array([assign(cost) for cost in costs])
        if (orders == previous).all():
            break
        matched = profiles[draws, orders]
        centre = matched.mean(axis=0)
        variance = matched.var(axis=0).mean(axis=0)
    return orders[:, rising(keys[draws, orders].mean(axis=0), assign)]
