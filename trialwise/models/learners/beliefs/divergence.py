"""The information that an outcome gave: the Kullback-Leibler divergence of the new belief from the old, in nats."""

from typing import Any

import pytensor.tensor as pt


def normal_divergence(mean: Any, variance: Any, new_mean: Any, new_variance: Any) -> Any:
    ratio = new_variance / variance
    return (ratio - 1 - pt.log(ratio) + (new_mean - mean) ** 2 / variance) / 2
