"""One order for interchangeable states across draws."""

import numpy as np

from trialwise.models.design import Design


def relabel(design: Design, effects: np.ndarray) -> np.ndarray:
    """Give interchangeable states the same labels in every draw. Effects are (chain, draw, size)."""
    flat, names = effects.reshape(-1, design.size), list(design.parameters)
    centres = {name: design.blocks[name].link.inverse(flat[:, design.blocks[name].span.start]) for name in names}
    order = design.model.relabelling(design.trials, centres)
    if order is None:
        return effects
    everything = np.arange(design.size)
    own = [
        np.concatenate(
            [everything[b.span] for b in design.blocks.values() if b.parameter == name and b.kind != "correlation"]
        )
        for name in names
    ]
    result = flat.copy()
    for pattern in np.unique(order, axis=0):
        if all(len(own[to]) == len(own[source]) for to, source in enumerate(pattern)):
            draws = np.flatnonzero((order == pattern).all(axis=1))[:, None]
            result[draws, np.concatenate(own)] = flat[draws, np.concatenate([own[source] for source in pattern])]
    return result.reshape(effects.shape)
