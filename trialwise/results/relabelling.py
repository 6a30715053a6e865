"""One order for interchangeable states across draws."""

import numpy as np

from trialwise.parameters.design import Design


def relabel(design: Design, effects: np.ndarray) -> np.ndarray:
    """Give interchangeable states the same labels in every draw. Effects are (..., size)."""
    flat, names = effects.reshape(-1, design.size), list(design.parameters)
    centres = {name: design.blocks[name].link.inverse(flat[:, design.blocks[name].span.start]) for name in names}
    order = design.model.relabelling(design.trials, centres)
    if order is None:
        return effects
    everything = np.arange(design.size)
    blocks = [block for block in design.blocks.values() if block.kind != "correlation"]
    own = [np.concatenate([everything[block.span] for block in blocks if block.parameter == name]) for name in names]
    correlated = [names.index(block.parameter) for block in design.correlated]
    result = flat.copy()
    for pattern in np.unique(order, axis=0):
        if any(len(own[to]) != len(own[source]) for to, source in enumerate(pattern)):
            continue
        draws = np.flatnonzero((order == pattern).all(axis=1))
        sources = np.concatenate([own[source] for source in pattern])
        result[np.ix_(draws, np.concatenate(own))] = flat[np.ix_(draws, sources)]
        rows = [correlated.index(pattern[each]) for each in correlated]
        if rows != sorted(rows):
            result[draws] = _with_correlations_in_order(design, result[draws], rows)
    return result.reshape(effects.shape)


def relabel_within(design: Design, effects: np.ndarray, modes: np.ndarray) -> np.ndarray:
    """`relabel` the draws of each mode, (draws, size), on their own: one mode's states need not match another's."""
    result = effects.copy()
    for mode in np.unique(modes):
        result[modes == mode] = relabel(design, effects[modes == mode])
    return result


def _with_correlations_in_order(design: Design, effects: np.ndarray, rows: list[int]) -> np.ndarray:
    """Effects, (draws, size), whose loadings give the correlation matrix with its rows and columns in this order."""
    # The QR of the reordered factor gives the new one without squaring its condition number.
    factor = np.linalg.qr(design.correlation_factor(effects)[:, rows].swapaxes(1, 2), mode="r").swapaxes(1, 2)
    factor *= np.sign(np.diagonal(factor, axis1=1, axis2=2))[:, None]
    for block in design.blocks.values():
        if block.kind == "correlation":
            row = factor[:, block.size]
            effects[:, block.span] = row[:, : block.size] / row[:, [block.size]]
    return effects
